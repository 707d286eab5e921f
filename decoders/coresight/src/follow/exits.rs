//! The ways in which the held block ends: a branch, an exception, the end of the trace.
//!
//! An exception is reported as perf reports it: as a branch from the last instruction that ran.

use unspool_flow::{Address, BlockRef, Branch, Cause, Code, Event, Flags, Isa, Kind, Note, Offset, Sink};

use super::{Breaks, DueChanges, Follower, HeldBlock, Target, ThreadContext};

pub(super) const EXCEPTION_RETURN: Flags = Flags::BRANCH.union(Flags::RETURN).union(Flags::INTERRUPT);

/// What kind of exception was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exception {
    SystemCall,
    /// A system call, or a call to a hypervisor or monitor. The instruction tells which.
    Call,
    Fault,
    Interrupt,
    /// It has no return address.
    Reset,
    TransactionFailure,
}

impl HeldBlock {
    /// Whether an exception ended it, so that only the trace can say what follows.
    pub(super) fn is_preempted(&self) -> bool {
        !self.exit.is_empty() && self.exit != EXCEPTION_RETURN
    }
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// Makes the part of the held block that has run a block of its own. After that, none of it has run or all has.
    pub(super) fn cut(&mut self) {
        let Some(held) = self.state.held.as_mut().filter(|held| held.left != 0) else { return };
        let ran = self.walker.graphs.shape(held.block).instructions() - held.left;
        if ran != 0 {
            match self.walker.graphs.part(held.block, ran) {
                Ok(part) => (held.block, held.left) = (part, 0),
                Err(cause) => {
                    self.state.held = None;
                    self.gap(cause, self.walker.address());
                }
            }
        }
    }

    /// The address and length of the newest instruction. The held block must have been cut.
    pub(super) fn last_instruction(&self) -> Option<(Address, u8)> {
        let decoded = self.walker.graphs.block(self.state.held.filter(|held| held.left == 0)?.block);
        Some((decoded.address + decoded.last(), decoded.shape.size() - decoded.last() as u8))
    }

    /// Where the code alone says that a block leads.
    fn implied(&self, held: HeldBlock) -> Option<(Address, Isa)> {
        let (graphs, isa) = (self.walker.graphs, self.walker.cursor.isa);
        let shape = graphs.shape(held.block);
        if held.is_preempted() || held.taken && !shape.is_direct() {
            return None;
        } else if held.left != 0 {
            return Some((graphs.address(held.block), isa));
        }
        let address = graphs.destination(held.block, held.taken);
        Some(match (held.taken && shape.kind() == Kind::ExchangeCall, isa) {
            (true, Isa::T32) => (Address(address.0 & !3), Isa::A32),
            (true, _) => (address, Isa::T32),
            (false, _) => (address, isa),
        })
    }

    /// If the held block is owed an address that has not come, takes it from the return stack.
    fn predict_return(&mut self) {
        if let (None, Some(held)) = (self.state.target, self.state.held)
            && held.taken
            && !held.is_preempted()
            && !self.walker.graphs.shape(held.block).is_direct()
        {
            self.state.target = self.state.returns.pop();
        }
    }

    /// Where the next instruction is, now that it is certain that no address is coming.
    pub(super) fn next_instruction(&mut self) -> Option<(Address, Isa)> {
        self.cut();
        self.predict_return();
        self.stated().or_else(|| self.implied(self.state.held?))
    }

    /// Hands the held block to the sink. Returns whether the cursor now stands at what follows it.
    /// If not, any target that the trace has stated is left for the flow to begin at.
    pub(super) fn release(&mut self) -> bool {
        self.cut();
        self.report_pending();
        self.predict_return();
        let Some(held) = self.state.held else { return false };
        let shape = self.walker.graphs.shape(held.block);
        if held.taken && shape.pushes() && self.rules.return_stack {
            self.state.returns.push(held.block, self.walker.cursor.isa);
        }
        let follows_link = !held.taken || shape.is_direct() && shape.kind() != Kind::ExchangeCall;
        if self.state.target.is_none() && follows_link && held.exit.is_empty() && held.left == 0 {
            self.state.held = None;
            self.walker.step(held.block, held.taken);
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
        if let Some(Target::After(caller, _)) = self.state.target.take().filter(|_| implied.is_none())
            && caller.is_block()
        {
            // Entering it this way gives the edge its link, which the quick walk needs.
            self.walker.cursor.block = caller.follow(self.walker.graphs.node(caller).edge(false));
        }
        true
    }

    /// Reports the held block as leading to `address`, and goes there.
    fn leave(&mut self, held: HeldBlock, address: Address, isa: Isa) {
        if held.exit.is_empty() {
            self.state.held = None;
            if held.left == 0 {
                self.walker.step(held.block, held.taken);
            }
            self.walker.cursor.isa = isa;
            return self.walker.go(address);
        }
        self.walker.cursor.isa = isa;
        if held.exit == EXCEPTION_RETURN && self.follows_system_call(address) {
            self.state.held = Some(HeldBlock { exit: Flags::BRANCH | Flags::RETURN | Flags::SYSTEM, ..held });
        }
        self.end(Flags::empty(), address);
    }

    /// Reports the held block with its last instruction as an event, and returns the address of that.
    fn end(&mut self, more: Flags, to: Address) -> Address {
        let (from, length) = self.last_instruction().unwrap_or((self.walker.address(), 0));
        let Some(held) = self.state.held.take() else { return Address::NONE };
        let mut flags = held.exit;
        if held.left == 0 {
            self.walker.step(held.block, false);
            if flags.is_empty() {
                flags = self.walker.graphs.shape(held.block).flags();
            }
        }
        let mut branch = Branch::new(from, to, flags | more | self.walker.cursor.mode);
        (branch.length, branch.back) = (length, std::mem::take(&mut self.state.back));
        self.walker.branch(branch);
        from
    }

    fn follows_system_call(&mut self, address: Address) -> bool {
        self.walker
            .look_up(address)
            .is_ok_and(|block| self.is_system_call(block, self.walker.graphs.block(block).offset))
    }

    /// Whether the instruction that ends at `end`, in the region of `block`, is SVC.
    fn is_system_call(&self, block: BlockRef, end: Offset) -> bool {
        let region = self.walker.graphs.region(block);
        let mut buffer = [0; 4];
        let start = end.0.checked_sub(if region.isa == Isa::T32 { 2 } else { 4 });
        match (region.isa, start.and_then(|start| region.read(Offset(start), &mut buffer))) {
            (Isa::T32, Some([_, 0xdf, ..])) => true,
            (Isa::A32, Some(&[_, _, _, top, ..])) => top & 0xf == 0xf && top != 0xff,
            (Isa::A64, Some(&[low, _, high, 0xd4, ..])) => low & 0x1f == 1 && high < 0x20,
            _ => false,
        }
    }

    /// An exception is taken after the newest instruction. The next address is its handler's.
    pub fn exception(&mut self, exception: Exception) {
        if self.state.held.is_some_and(|held| held.is_preempted()) && self.state.target.is_some() {
            // The exception before has reached its handler, of which nothing has run.
            self.arrive().into_iter().for_each(|block| self.hold_part(block, 0));
        }
        let next = self.next_instruction();
        self.state.target = None;
        let Some(held) = self.state.held else { return };
        let decoded = self.walker.graphs.block(held.block);
        let mut preempted = None;
        if let Some(((to, _), (from, length))) = next.zip(self.last_instruction())
            && held.taken
            && !held.is_preempted()
        {
            let own = if decoded.shape.is(Kind::RegisterJump) { Flags::BRANCH } else { decoded.shape.flags() };
            let mut branch = Branch::new(from, to, if held.exit.is_empty() { own } else { held.exit });
            branch.length = length;
            preempted = Some(Note::Preempted(branch));
        }
        let end = decoded.offset + decoded.shape.size().into();
        let flags = match exception {
            Exception::SystemCall => Flags::CALL | Flags::SYSTEM,
            Exception::Call if held.left == 0 && self.is_system_call(held.block, end) => Flags::CALL | Flags::SYSTEM,
            Exception::Call | Exception::Fault => Flags::CALL | Flags::INTERRUPT,
            Exception::Interrupt | Exception::Reset => Flags::CALL | Flags::INTERRUPT | Flags::ASYNC,
            Exception::TransactionFailure => Flags::TX_ABORT | Flags::ASYNC,
        };
        if exception == Exception::Reset {
            self.state.back = Address::NONE;
        } else if !held.is_preempted() {
            self.state.back = next.map_or(Address::NONE, |(address, _)| address);
        }
        self.state.held = Some(HeldBlock { exit: flags | Flags::BRANCH, ..held });
        preempted.into_iter().for_each(|note| self.note(note));
    }

    /// An atom has come where an exception's handler was due. The flow then goes on at the return address, as in
    /// `AnalyzeException` of Arm's manual.
    pub(super) fn pass_untraced_handler(&mut self) {
        let back = self.state.back;
        let awaits_handler = self.state.held.is_some_and(|held| held.is_preempted() && held.exit.contains(Flags::CALL));
        if awaits_handler && self.state.target.is_none() && back != Address::NONE {
            self.pause();
            self.go(back, self.walker.cursor.isa);
        }
    }

    /// The newest instruction, a taken branch, returned from an exception.
    pub fn exception_return(&mut self) {
        if let Some(held) = self.state.held.as_mut().filter(|held| held.taken && held.exit.is_empty()) {
            held.exit = EXCEPTION_RETURN;
        }
    }

    /// Tracing has paused. It goes on at the next address.
    pub fn pause(&mut self) -> Address {
        self.cut();
        self.report_pending();
        self.state.target = None;
        self.state.due |= DueChanges::CONTEXT | DueChanges::FORGET_RETURNS;
        self.end(Flags::TRACE_END, Address::NONE)
    }

    /// Tracing goes on after a pause. `anew` says that it does with an A-sync, as when the trace unit was switched on.
    pub fn resume(&mut self, anew: bool) {
        self.cut();
        // A kernel stops its own trace in the scheduler, and goes on from there once it has switched it on again.
        let is_switched = anew && self.walker.cursor.context.world & 3 != 0;
        let is_break = self.state.held.filter(|held| held.exit.is_empty() && !is_switched).is_some_and(|held| {
            let shape = self.walker.graphs.shape(held.block);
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
        self.state.restated = None;
        self.gap(cause, address);
    }

    /// What follows has nothing to do with the trace so far, after which more may have been lost.
    pub fn restart(&mut self, loss: Option<Cause>) {
        match loss {
            Some(cause) => self.lose(cause),
            None => self.resume(true),
        }
        let state = &mut *self.state;
        (state.context, state.mode, state.upcoming, state.restated) =
            (ThreadContext::default(), Flags::empty(), None, None);
    }

    /// The stream has ended. As in perf, that makes no branch.
    pub fn finish(&mut self) {
        self.cut();
        self.report_pending();
        let Some(held) = self.state.held.filter(|held| held.left == 0) else { return };
        let (implied, stated) = (self.implied(held), self.stated());
        match implied.or(stated).filter(|_| held.exit.is_empty()) {
            Some(_) if stated.is_some() && implied.is_some() && stated != implied => drop(self.release()),
            Some((address, isa)) => self.leave(held, address, isa),
            None => self.walker.step(held.block, false),
        }
        self.state.held = None;
        self.walker.event(Event::Changed);
    }
}
