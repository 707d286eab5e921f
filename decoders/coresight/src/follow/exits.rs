//! The ways in which the held block ends: a branch, an exception, the end of the trace.
//!
//! An exception is reported as perf reports it: as a branch from the last instruction that ran.

use unspool_flow::{Address, BlockRef, Branch, Cause, Code, Event, Flags, Isa, Kind, Note, Offset, Sink};

use super::{Breaks, Context, Due, Follower, Held, Target};

pub(super) const EXCEPTION_RETURN: Flags = Flags::BRANCH.union(Flags::RETURN).union(Flags::INTERRUPT);

/// What kind of exception was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exception {
    SystemCall,
    /// A system call, or a call to a hypervisor or monitor. The instruction tells which.
    Call,
    Fault,
    Interrupt,
    TransactionFailure,
}

impl Held {
    /// Whether an exception ended it, so that only the trace can say what follows.
    pub(super) fn is_preempted(&self) -> bool {
        !self.exit.is_empty() && self.exit != EXCEPTION_RETURN
    }
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// Makes the part of the held block that has run a block of its own. After that, none of it has run or all has.
    pub(super) fn cut(&mut self) {
        let Some(held) = self.trail.held.as_mut().filter(|held| held.left != 0) else { return };
        let ran = self.walker.graphs.node(held.site).shape().instructions() - held.left;
        if ran != 0 {
            match self.walker.graphs.part(held.site, ran) {
                Ok(part) => (held.site, held.left) = (part, 0),
                Err(cause) => {
                    self.trail.held = None;
                    self.gap(cause, self.walker.address());
                }
            }
        }
    }

    /// The address and length of the newest instruction. The held block must have been cut.
    pub(super) fn last_instruction(&self) -> Option<(Address, u8)> {
        let block = self.walker.graphs.block(self.trail.held.filter(|held| held.left == 0)?.site);
        Some((block.address + block.last(), block.shape.size() - block.last() as u8))
    }

    /// Where the code alone says that a block leads.
    fn implied(&self, held: Held) -> Option<(Address, Isa)> {
        let (graphs, isa) = (self.walker.graphs, self.walker.cursor.isa);
        let shape = graphs.node(held.site).shape();
        if held.is_preempted() || held.taken && !shape.is_direct() {
            return None;
        } else if held.left != 0 {
            return Some((graphs.address(held.site), isa));
        }
        let address = graphs.destination(held.site, held.taken);
        Some(match (held.taken && shape.kind() == Kind::ExchangeCall, isa) {
            (true, Isa::T32) => (Address(address.0 & !3), Isa::A32),
            (true, _) => (address, Isa::T32),
            (false, _) => (address, isa),
        })
    }

    /// If the held block is owed an address that has not come, takes it from the return stack.
    fn predict_return(&mut self) {
        if let (None, Some(held)) = (self.trail.target, self.trail.held)
            && held.taken
            && !held.is_preempted()
            && !self.walker.graphs.node(held.site).shape().is_direct()
        {
            self.trail.target = self.trail.returns.pop();
        }
    }

    /// Where the next instruction is, now that it is certain that no address is coming.
    pub(super) fn next_instruction(&mut self) -> Option<(Address, Isa)> {
        self.cut();
        self.predict_return();
        self.stated().or_else(|| self.implied(self.trail.held?))
    }

    /// Hands the held block to the sink. Returns whether the cursor now stands at what follows it.
    /// If not, any target that the trace has stated is left for the flow to begin at.
    pub(super) fn release(&mut self) -> bool {
        self.cut();
        self.tell_remarks();
        self.predict_return();
        let Some(held) = self.trail.held else { return false };
        let shape = self.walker.graphs.node(held.site).shape();
        if held.taken && shape.pushes() && self.rules.return_stack {
            self.trail.returns.push(held.site, self.walker.cursor.isa);
        }
        let follows_link = !held.taken || shape.is_direct() && shape.kind() != Kind::ExchangeCall;
        if self.trail.target.is_none() && follows_link && held.exit.is_empty() && held.left == 0 {
            self.trail.held = None;
            self.walker.step(held.site, held.taken);
            return true;
        }
        let (implied, stated) = (self.implied(held), self.stated());
        let Some((address, isa)) = implied.or(stated) else {
            let from = self.end(Flags::TRACE_END, Address::NONE);
            self.gap(Cause::Mismatch, from);
            return false;
        };
        if stated.is_some_and(|stated| stated != (address, isa)) {
            // What the code leads to has not run.
            let from = self.end(Flags::TRACE_END, Address::NONE);
            self.gap(Cause::Mismatch, from);
            return false;
        }
        self.leave(held, address, isa);
        if let Some(Target::After(caller, _)) = self.trail.target.take().filter(|_| implied.is_none())
            && caller.is_block()
        {
            // Entering it this way gives the edge its link, which the quick walk needs.
            self.walker.cursor.site = caller.follow(self.walker.graphs.node(caller).edge(false));
        }
        true
    }

    /// Reports the held block as leading to `address`, and goes there.
    fn leave(&mut self, held: Held, address: Address, isa: Isa) {
        if held.exit.is_empty() {
            self.trail.held = None;
            if held.left == 0 {
                self.walker.step(held.site, held.taken);
            }
            self.walker.cursor.isa = isa;
            return self.walker.go(address);
        }
        self.walker.cursor.isa = isa;
        if held.exit == EXCEPTION_RETURN && self.follows_system_call(address) {
            self.trail.held = Some(Held { exit: Flags::BRANCH | Flags::RETURN | Flags::SYSTEM, ..held });
        }
        self.end(Flags::empty(), address);
    }

    /// Reports the held block with its last instruction as an event, and returns the address of that.
    fn end(&mut self, more: Flags, to: Address) -> Address {
        let (from, length) = self.last_instruction().unwrap_or((self.walker.address(), 0));
        let Some(held) = self.trail.held.take() else { return Address::NONE };
        let mut flags = held.exit;
        if held.left == 0 {
            self.walker.step(held.site, false);
            if flags.is_empty() {
                flags = self.walker.graphs.node(held.site).shape().flags();
            }
        }
        let mut branch = Branch::new(from, to, flags | more | self.walker.cursor.mode);
        (branch.length, branch.back) = (length, std::mem::take(&mut self.trail.back));
        self.walker.branch(branch);
        from
    }

    fn follows_system_call(&mut self, address: Address) -> bool {
        self.walker.look_up(address).is_ok_and(|site| self.is_system_call(site, self.walker.graphs.block(site).offset))
    }

    /// Whether the instruction that ends at `end`, in the region of `site`, is SVC.
    fn is_system_call(&self, site: BlockRef, end: Offset) -> bool {
        let region = self.walker.graphs.region(site);
        let before = |length: u64| region.code(Offset(end.0.checked_sub(length)?));
        match (region.isa, before(2), before(4)) {
            (Isa::T32, Some([_, 0xdf, ..]), _) => true,
            (Isa::A32, _, Some(&[_, _, _, top, ..])) => top & 0xf == 0xf && top != 0xff,
            (Isa::A64, _, Some(&[low, _, high, 0xd4, ..])) => low & 0x1f == 1 && high < 0x20,
            _ => false,
        }
    }

    /// An exception is taken after the newest instruction. The next address is its handler's.
    pub fn exception(&mut self, exception: Exception) {
        if self.trail.held.is_some_and(|held| held.is_preempted()) && self.trail.target.is_some() {
            // The exception before has reached its handler, of which nothing has run.
            self.arrive().into_iter().for_each(|site| self.hold_part(site, 0));
        }
        let next = self.next_instruction();
        self.trail.target = None;
        let Some(held) = self.trail.held else { return };
        let block = self.walker.graphs.block(held.site);
        let mut preempted = None;
        if let Some(((to, _), (from, length))) = next.zip(self.last_instruction())
            && held.taken
            && !held.is_preempted()
        {
            let own = if block.shape.is(Kind::RegisterJump) { Flags::BRANCH } else { block.shape.flags() };
            let mut branch = Branch::new(from, to, if held.exit.is_empty() { own } else { held.exit });
            branch.length = length;
            preempted = Some(Note::Preempted(branch));
        }
        let end = block.offset + block.shape.size().into();
        let flags = match exception {
            Exception::SystemCall => Flags::CALL | Flags::SYSTEM,
            Exception::Call if held.left == 0 && self.is_system_call(held.site, end) => Flags::CALL | Flags::SYSTEM,
            Exception::Call | Exception::Fault => Flags::CALL | Flags::INTERRUPT,
            Exception::Interrupt => Flags::CALL | Flags::INTERRUPT | Flags::ASYNC,
            Exception::TransactionFailure => Flags::TX_ABORT | Flags::ASYNC,
        };
        if !held.is_preempted() {
            self.trail.back = next.map_or(Address::NONE, |(address, _)| address);
        }
        self.trail.held = Some(Held { exit: flags | Flags::BRANCH, ..held });
        preempted.into_iter().for_each(|note| self.note(note));
    }

    /// The newest instruction, a taken branch, returned from an exception.
    pub fn exception_return(&mut self) {
        if let Some(held) = self.trail.held.as_mut().filter(|held| held.taken && held.exit.is_empty()) {
            held.exit = EXCEPTION_RETURN;
        }
    }

    /// Tracing has paused. It goes on at the next address.
    pub fn pause(&mut self) -> Address {
        self.cut();
        self.tell_remarks();
        self.trail.target = None;
        self.trail.due |= Due::CONTEXT | Due::FORGET_RETURNS;
        self.end(Flags::TRACE_END, Address::NONE)
    }

    /// Tracing goes on after a pause. `anew` says that it does with an A-sync, as when the trace unit was switched on.
    pub fn resume(&mut self, anew: bool) {
        self.cut();
        // A kernel stops its own trace in the scheduler, and goes on from there once it has switched it on again.
        let is_switched = anew && self.walker.cursor.cue.world & 3 != 0;
        let is_break = self.trail.held.filter(|held| held.exit.is_empty() && !is_switched).is_some_and(|held| {
            let shape = self.walker.graphs.node(held.site).shape();
            match self.rules.breaks {
                Breaks::Never => false,
                Breaks::OffBranches => !held.taken || shape.is_conditional(),
                Breaks::Always => true,
            }
        });
        let address = self.pause();
        if is_break {
            self.gap(Cause::Unrecorded, address);
        }
    }

    /// Some trace is missing, or makes no sense.
    #[cold]
    pub fn lose(&mut self, cause: Cause) {
        let address = self.pause();
        self.trail.restated = None;
        self.gap(cause, address);
    }

    /// What follows has nothing to do with the trace so far, after which more may have been lost.
    pub fn restart(&mut self, loss: Option<Cause>) {
        match loss {
            Some(cause) => self.lose(cause),
            None => self.resume(true),
        }
        let trail = &mut *self.trail;
        (trail.context, trail.mode, trail.upcoming, trail.restated) = (Context::default(), Flags::empty(), None, None);
    }

    /// The stream has ended. As in perf, that makes no branch.
    pub fn finish(&mut self) {
        self.cut();
        self.tell_remarks();
        let Some(held) = self.trail.held.filter(|held| held.left == 0) else { return };
        let (implied, stated) = (self.implied(held), self.stated());
        match implied.or(stated).filter(|_| held.exit.is_empty()) {
            Some(_) if stated.is_some() && implied.is_some() && stated != implied => drop(self.release()),
            Some((address, isa)) => self.leave(held, address, isa),
            None => self.walker.step(held.site, false),
        }
        self.trail.held = None;
        self.walker.event(Event::Changed);
    }
}
