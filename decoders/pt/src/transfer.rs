//! The packets that state an address: TIP, TIP.PGE, TIP.PGD and FUP; and OVF, which takes it away.

use unspool_flow::{
    Address, Block, BlockRef, Branch, Cause, Code, Event, Flags, Kind, LoopGuard, Note, Reason, Shape, Sink,
};

use crate::decoder::{Announced, Flow, Run};
use crate::outcomes::TntQueue;
use crate::{Depth, Ip, Packet};

impl<C: Code, S: Sink> Run<'_, C, S> {
    pub(crate) fn on_tip(&mut self, ip: Ip) {
        if self.state.flow == Flow::On && self.config.depth == Depth::Instructions {
            let walked = self.walk::<true>();
            return self.finish_tip(walked, ip);
        }
        let target = self.expand(ip);
        match (self.state.flow, target) {
            (Flow::Interrupted { abort }, _) => self.interrupt(target.unwrap_or(Address::NONE), abort, Flags::empty()),
            (Flow::On, Some(target)) => {
                self.date_event();
                self.arrive(None);
                self.walker.go(target);
                self.visit(target);
            }
            (Flow::Off, Some(target)) if self.config.depth == Depth::Instructions => {
                self.lose(Cause::Mismatch);
                self.resume(target, true);
            }
            (_, Some(target)) => self.resume(target, ip.is_whole()),
            (_, None) => {}
        }
    }

    /// `walked` is the block that ends in the TIP's branch.
    #[inline(always)]
    pub(crate) fn finish_tip(&mut self, walked: Result<BlockRef, Cause>, ip: Ip) {
        let target = self.expand(ip);
        let (site, target) = match (walked, target) {
            (Ok(site), Some(target)) => (site, target),
            (walked, target) => return self.lose_at_tip(walked.err().unwrap_or(Cause::Mismatch), target, ip),
        };
        let shape = self.walker.graphs.node(site).shape();
        self.stack(site, shape);
        let near = matches!(shape.kind(), Kind::Jump | Kind::Call | Kind::Return);
        if !(near && self.state.announced == Announced::default() && self.state.asides.is_empty()) {
            return self.take_far_branch(site, shape, target);
        }
        if self.state.outcomes.is_empty() {
            self.date_exit(shape);
            self.walker.step(site, true);
            self.walker.go(target);
        } else {
            self.walker.step(site, true);
            self.walker.go(target);
            self.take_deferring_outcomes();
        }
    }

    /// Goes on with the outcomes that a TIP was deferred behind.
    #[inline(never)]
    fn take_deferring_outcomes(&mut self) {
        self.state.deferral.is_seen |= !self.state.outcomes.is_empty();
        if !self.state.outcomes.is_empty()
            && let Err(cause) = self.walk::<false>()
        {
            self.lose(cause);
        }
    }

    #[cold]
    fn lose_at_tip(&mut self, cause: Cause, target: Option<Address>, ip: Ip) {
        // With outcomes left, the flow was lost at their packet, and this one is the first after the gap.
        let is_after_gap = !self.state.outcomes.is_empty();
        self.lose(cause);
        if let Some(target) = target {
            self.resume(target, is_after_gap && ip.is_whole());
        }
    }

    /// An indirect branch that may change the privilege level, the mode or the machine.
    #[inline(never)]
    fn take_far_branch(&mut self, site: BlockRef, shape: Shape, to: Address) {
        let block = self.walker.graphs.block(site);
        let from = block.address + block.last();
        self.release_asides(from, false);
        self.date_exit(shape);
        if from >= self.config.kernel_start && to < self.config.kernel_start {
            self.estimate_time(shape.instructions());
            self.walker.event_before_exit(shape, Event::Changed);
        }
        let flags = shape.flags() | self.walker.cursor.mode | self.toggle();
        if self.state.announced.guest.is_some() {
            self.walker.step_out(site, Address::NONE, flags);
            self.change_machine(to, flags);
        } else if flags.contains(Flags::INTERRUPTS_TOGGLED) {
            self.walker.step_out(site, to, flags);
            self.arrive(Some(Branch::new(from, to, flags)));
        } else {
            self.walker.step(site, true);
            self.arrive(None);
        }
        self.walker.go(to);
        self.take_deferring_outcomes();
    }

    /// [`Flags::INTERRUPTS_TOGGLED`] if the announced mode does that.
    pub(crate) fn toggle(&self) -> Flags {
        let were_on = !self.walker.cursor.mode.contains(Flags::INTERRUPTS_OFF);
        match self.state.announced.mode {
            Some((_, on)) if self.config.traces_interrupt_flag && on != were_on => Flags::INTERRUPTS_TOGGLED,
            _ => Flags::empty(),
        }
    }

    /// Applies what was announced for the target of a transfer, `by` which the interrupt flag may have changed.
    pub(crate) fn arrive(&mut self, by: Option<Branch>) {
        let toggled = !self.toggle().is_empty();
        let Announced { mode, guest } = std::mem::take(&mut self.state.announced);
        if let Some((isa, enabled)) = mode {
            if let Some(branch) = by.filter(|_| toggled) {
                self.walker.event(Event::Note(branch.from, Note::Interrupts { enabled, by }));
            }
            self.walker.cursor.mode.set(Flags::INTERRUPTS_OFF, self.config.traces_interrupt_flag && !enabled);
            if std::mem::replace(&mut self.walker.cursor.isa, isa) != isa {
                self.walker.cursor.site = self.walker.cursor.site.stale();
                self.state.returns.make_stale();
            }
            if let Some(branch) = by.filter(|_| toggled) {
                self.walker.go(branch.to);
                self.walker.event(Event::Changed);
            }
        }
        if let Some(guest) = guest {
            self.walker.cursor.cue.guest = guest;
            self.rescope(Reason::Restated);
        }
    }

    /// The second half of a branch between host and guest. No branch has an address of each.
    fn change_machine(&mut self, to: Address, flags: Flags) {
        let branch = Branch::new(Address::NONE, to, flags);
        self.arrive(Some(branch));
        self.walker.branch(branch);
    }

    /// Completes the asynchronous transfer that a FUP began.
    fn interrupt(&mut self, to: Address, abort: bool, end: Flags) {
        let from = self.walker.address();
        let leaves_guest = self.state.announced.guest == Some(false);
        let kind = match to {
            _ if abort => Flags::TX_ABORT,
            Address::NONE => Flags::ASYNC | Flags::TRACE_END,
            _ if leaves_guest => Flags::CALL | Flags::ASYNC | Flags::VM_EXIT,
            _ => Flags::CALL | Flags::ASYNC | Flags::INTERRUPT,
        };
        let flags = kind | end | self.toggle() | self.walker.cursor.mode & Flags::INTERRUPTS_OFF;
        self.date_event();
        self.visit(from);
        self.state.flow = Flow::On;
        if self.state.announced.guest.is_some() && to != Address::NONE {
            self.walker.branch(Branch::new(from, Address::NONE, flags));
            self.change_machine(to, flags);
        } else {
            let branch = Branch::new(from, to, flags);
            self.walker.branch(branch);
            self.arrive(Some(branch));
        }
        self.walker.go(to);
        if to == Address::NONE || !end.is_empty() {
            self.switch_off();
            self.state.left_at = if to == Address::NONE { from } else { to };
        } else {
            self.visit(to);
        }
    }

    /// In a quick decode, reports an address that a packet stated.
    pub(crate) fn visit(&mut self, address: Address) {
        if !matches!(self.config.depth, Depth::Addresses | Depth::SyncMarks) {
            return;
        }
        if self.is_ambiguous(address) {
            self.lose(Cause::Ambiguous);
        } else {
            self.walker.event(Event::Note(address, Note::Visit));
        }
    }

    /// Moves to the scope that `address` points to, and says whether it is still unknown which code is there.
    fn is_ambiguous(&mut self, address: Address) -> bool {
        self.rescope_at(address);
        self.walker.confirm(address) == Err(Cause::Ambiguous)
    }

    pub(crate) fn on_enable(&mut self, ip: Ip) {
        let target = self.expand(ip);
        self.release_asides(self.last_address(), false);
        self.state.cycles.restart(&self.state.clock, self.config);
        if !matches!(self.state.flow, Flow::Lost { .. }) {
            self.state.flow = if target.is_some() { Flow::Off } else { Flow::Lost { missing_code: false } };
        }
        if let Some(target) = target {
            self.resume(target, ip.is_whole());
        }
    }

    /// Picks the flow up at `address`.
    ///
    /// After missing code, an address that has none either is passed over as part of the same gap. But one that is
    /// `stated_whole` is tried, and so makes a gap of its own, as it does in perf.
    fn resume(&mut self, address: Address, stated_whole: bool) {
        if self.walker.address() != Address::NONE {
            self.walker.event(Event::Changed);
        }
        self.walker.go(Address::NONE);
        self.state.outcomes = TntQueue::EMPTY;
        let toggle = self.toggle();
        self.date_event();
        if address < self.config.kernel_start {
            self.estimate_time(0);
        }
        self.rescope(Reason::Resumed);
        let branch = Branch::new(Address::NONE, address, Flags::TRACE_BEGIN | toggle | self.walker.cursor.mode);
        self.arrive(Some(branch));
        let seeking_code = self.state.flow == Flow::Lost { missing_code: true } && !stated_whole;
        let is_ambiguous = self.is_ambiguous(address);
        let needs_code = self.config.depth == Depth::Instructions;
        if seeking_code && (is_ambiguous || needs_code && self.walker.look_up(address).is_err()) {
            return self.walker.go(Address::NONE);
        }
        if is_ambiguous {
            // A branch to it would name one of the candidates.
            self.walker.go(address);
            return self.lose(Cause::Ambiguous);
        }
        let Some(outcomes) = self.bits_after(address) else { return self.walker.go(Address::NONE) };
        (self.state.flow, self.state.outcomes) = (Flow::On, outcomes);
        self.walker.branch(branch);
        self.date_event();
        self.visit(address);
        self.take_deferring_outcomes();
    }

    pub(crate) fn on_disable(&mut self, ip: Ip) {
        let target = self.expand(ip);
        match self.state.flow {
            Flow::Interrupted { abort } => self.interrupt(target.unwrap_or(Address::NONE), abort, Flags::TRACE_END),
            Flow::On if self.config.depth == Depth::Instructions => match self.walk_out(target) {
                Ok(left_at) => {
                    self.switch_off();
                    self.state.left_at = left_at;
                }
                Err(cause) => self.lose(cause),
            },
            Flow::Lost { missing_code: true } if !ip.is_whole() => {}
            Flow::On | Flow::Lost { .. } => {
                if let Some(target) = target {
                    self.date_event();
                    self.walker.branch(Branch::new(Address::NONE, target, Flags::TRACE_BEGIN | Flags::TRACE_END));
                }
                self.switch_off();
            }
            Flow::Off | Flow::Overflowed | Flow::Unsynced => self.switch_off(),
        }
    }

    pub(crate) fn switch_off(&mut self) {
        let address = self.walker.address();
        if address != Address::NONE {
            self.walker.event(Event::Changed);
            self.walker.go(Address::NONE);
        }
        (self.state.flow, self.state.left_at) = (Flow::Off, address);
    }

    /// Walks to the instruction that turned tracing off, and returns the last address known.
    fn walk_out(&mut self, target: Option<Address>) -> Result<Address, Cause> {
        if !self.state.outcomes.is_empty() {
            return Err(Cause::Mismatch);
        }
        // A write to CR3 that leaves tracing on has a PIP.
        let by_cr3 = target.is_none() && self.state.pip_at != Some(self.walker.cursor.instructions);
        let mut guard = LoopGuard::default();
        loop {
            let site = self.enter(&mut guard)?;
            let block = self.walker.graphs.block(site);
            if let Some((count, from)) = by_cr3.then(|| self.find_cr3_write(site, &block)).flatten() {
                self.walker.step_part(site, count)?;
                self.date_event();
                self.walker.branch(Branch::new(from, Address::NONE, Flags::TRACE_END));
                return Ok(from);
            }
            match self.exit_target(site, block.shape, target) {
                Some(to) => return Ok(self.leave(site, &block, to)),
                None if block.shape.is_conditional() => {
                    return self.stop_at_exit(site, block.shape).and(Err(Cause::Mismatch));
                }
                None => self.pass(site, block.shape),
            }
        }
    }

    /// Where a block's branch went, if it is the one that left the traced code for `target`.
    fn exit_target(&mut self, site: BlockRef, shape: Shape, target: Option<Address>) -> Option<Address> {
        if shape.kind() == Kind::Plain {
            return None;
        }
        if !shape.is_direct() {
            return Some(target.unwrap_or(Address::NONE));
        }
        let ways: &[bool] = if shape.is_conditional() { &[true, false] } else { &[true] };
        let graphs = self.walker.graphs;
        let leaves = |to: &Address| target.map_or_else(|| self.walker.is_filtered_out(*to), |target| target == *to);
        ways.iter().map(|taken| graphs.destination(site, *taken)).find(leaves)
    }

    fn leave(&mut self, site: BlockRef, block: &Block, to: Address) -> Address {
        let from = block.address + block.last();
        self.release_asides(from, false);
        self.stack(site, block.shape);
        self.date_exit(block.shape);
        self.walker.step_out(site, to, Flags::TRACE_END);
        if to == Address::NONE { from } else { to }
    }

    /// How many of a block's instructions end with its first MOV to CR3, and the address of that.
    fn find_cr3_write(&self, site: BlockRef, block: &Block) -> Option<(u8, Address)> {
        let code = self.walker.graphs.region(site).code(block.offset)?;
        block.instructions().zip(1..).find_map(|((start, length), count)| {
            let bytes = code.get(start as usize..)?.get(..length.into())?;
            matches!(bytes, [0x0f, 0x22, 0xd8..=0xdf] | [0x41, 0x0f, 0x22, 0xd8..=0xdf])
                .then_some((count, block.address + start))
        })
    }

    pub(crate) fn on_fup(&mut self, ip: Ip) {
        let Some(address) = self.expand(ip) else { return self.release_asides(self.last_address(), true) };
        let (alone, abort) = (self.state.asides.own_the_fup(), self.state.asides.is_abort());
        let flow = self.state.flow;
        match flow {
            Flow::Overflowed if self.config.errata.apl12 && self.is_off_ahead() => return self.switch_off(),
            Flow::Overflowed if self.config.depth != Depth::Events => {
                self.resume(address, true);
                return self.release_asides(address, true);
            }
            Flow::Lost { .. } if self.config.depth != Depth::Events => {
                self.resume(address, ip.is_whole());
                // With no code there, the TIP that follows is where the flow is lost again.
                if !alone && self.walker.look_up(address).is_err() {
                    return;
                }
            }
            Flow::Interrupted { .. } => self.lose(Cause::Mismatch),
            Flow::On if abort && self.config.errata.bdm64 && !self.can_reach(address) => {
                self.walker.event(Event::Changed);
                self.walker.go(address);
            }
            Flow::On => {
                if let Err(cause) = self.walk_to(address) {
                    let asides = std::mem::take(&mut self.state.asides);
                    self.lose(cause);
                    self.state.asides = asides;
                }
            }
            _ => {}
        }
        self.release_asides(address, true);
        let flow = self.state.flow;
        match flow {
            Flow::On if alone => self.visit(address),
            Flow::On if self.is_vm_entry_that_disables(address) => {}
            Flow::On => self.state.flow = Flow::Interrupted { abort },
            _ => self.state.left_at = address,
        }
    }

    /// Whether the next packet that tells shows that tracing is off.
    fn is_off_ahead(&self) -> bool {
        self.packets.ahead().take(256).find_map(|packet| match packet {
            Packet::TipPge(_) | Packet::PsbEnd | Packet::TraceStop => Some(true),
            Packet::Tnt { .. } | Packet::Tip(_) | Packet::TipPgd(_) | Packet::Fup(_) | Packet::Ovf => Some(false),
            _ => None,
        }) == Some(true)
    }

    /// Erratum SKD022: the FUP at `address` is spurious.
    fn is_vm_entry_that_disables(&mut self, address: Address) -> bool {
        let is_timing = |packet: &Packet| matches!(packet, Packet::Cyc(_) | Packet::Mtc(_));
        let is_vm_entry = |shape: Shape| shape.kind() == Kind::VmEntry && shape.instructions() == 1;
        self.config.errata.skd022
            && self.config.depth == Depth::Instructions
            && matches!(self.packets.ahead().take(16).find(|packet| !is_timing(packet)), Some(Packet::TipPgd(_)))
            && self.walker.look_up(address).is_ok_and(|site| is_vm_entry(self.walker.graphs.node(site).shape()))
    }

    pub(crate) fn on_overflow(&mut self) {
        self.clock_was_read();
        self.estimate_time(0);
        self.walker.gap(Cause::Overflow, self.last_address());
        self.forget(Flow::Overflowed);
        self.walker.cursor.mode.remove(Flags::IN_TX);
        // The hardware starts afresh too.
        self.state.returns.clear();
        self.state.last_ip = Some(Address::NONE);
    }
}
