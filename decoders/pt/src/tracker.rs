//! Whether the flow is on, off or lost, and the packets that change that or state an address.

use unspool_flow::{Address, BlockRef, Branch, Cause, Code, Event, Flags, Kind, Note, Reason, Shape, Sink, Ticks};

use crate::deferral::{Deferral, SHORT_TNT};
use crate::disable::Disabler;
use crate::fast_path::TntRun;
use crate::follower::Follower;
use crate::mode::Announced;
use crate::pending::PendingEvents;
use crate::return_stack::ReturnStack;
use crate::tnt_queue::TntQueue;
use crate::{Depth, Ip, Packet, Packets};

/// What is known of the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// It is not even known where packets start. The decoder is looking for a PSB.
    Unsynced,
    /// Untraced code is running.
    Off,
    /// The cursor stands on it.
    On,
    /// A FUP has led it to where it is interrupted, and a TIP has yet to say by what.
    Interrupted { abort: bool },
    /// The hardware dropped packets. A FUP or TIP.PGE says where the flow resumes.
    Overflowed,
    /// It is waiting for the next address. After `missing_code`, most addresses will be in that same code.
    Lost { missing_code: bool },
}

/// What the packets so far have said of the flow, beside where the cursor stands.
#[derive(Clone, Debug)]
pub(crate) struct FlowState {
    pub(crate) flow: Flow,
    /// The trace has just begun, and has had neither a PSB nor a gap for the lack of one.
    pub(crate) is_starting: bool,
    /// What compressed addresses build on; `None` after lost trace.
    pub(crate) last_ip: Option<Address>,
    /// Where the flow last was, for events that come while it is off.
    pub(crate) left_at: Address,
    /// The cursor's instructions at the last PIP.
    pub(crate) pip_at: Option<u64>,
    pub(crate) announced: Announced,
    pub(crate) pending: PendingEvents,
    pub(crate) deferral: Deferral,
}

impl FlowState {
    pub(crate) fn new() -> FlowState {
        FlowState {
            flow: Flow::Unsynced,
            is_starting: true,
            last_ip: None,
            left_at: Address::NONE,
            pip_at: None,
            announced: Announced::default(),
            pending: PendingEvents::default(),
            deferral: Deferral::NONE,
        }
    }

    /// Compares what a PSB+ does not reset.
    pub(crate) fn agrees(&self, other: &FlowState) -> bool {
        let summary = |state: &FlowState| (state.flow, state.last_ip, state.left_at, state.announced);
        summary(self) == summary(other)
    }

    /// The address of a packet that has one, if enough is known to expand it.
    #[inline]
    pub(crate) fn expand(&mut self, ip: Ip) -> Option<Address> {
        let last = self.last_ip.or(ip.is_whole().then_some(Address::NONE)).filter(|_| ip.has_address())?;
        Some(*self.last_ip.insert(ip.expand(last)))
    }

    /// Whether traced code is running, followed or not.
    #[inline]
    fn is_enabled(&self) -> bool {
        matches!(self.flow, Flow::On | Flow::Interrupted { .. } | Flow::Lost { .. })
    }
}

/// The state machine of [`Flow`]. It directs the follower while the flow is on, and reports its edges and gaps.
pub(crate) struct FlowTracker<'a, C, S> {
    pub(crate) follower: Follower<'a, C, S>,
    /// The packets after the current one. Some packets mean different things by what follows them.
    pub(crate) packets: Packets<'a>,
    /// See [`Chunk::start`](unspool_flow::Chunk::start).
    pub(crate) chunk_start: u64,
    /// See [`Chunk::reference`](unspool_flow::Chunk::reference).
    pub(crate) reference: Ticks,
    pub(crate) state: &'a mut FlowState,
}

impl<C: Code, S: Sink> FlowTracker<'_, C, S> {
    /// Makes the position of the next packet that of gaps and scopes from here on, and returns it.
    #[inline]
    pub(crate) fn mark_position(&mut self) -> u64 {
        let position = self.chunk_start + self.packets.at as u64;
        self.follower.walker.cursor.context.position = position;
        position
    }

    /// Whether a [`TntRun`] can come next, and would lead the cursor on.
    #[inline]
    pub(crate) fn expects_branches(&self) -> bool {
        self.state.flow == Flow::On
            && self.follower.state.tnt.is_empty()
            && self.follower.config.depth == Depth::Instructions
            && self.packets.item_size == 0
    }

    #[inline]
    pub(crate) fn on_cyc(&mut self, count: u64) {
        self.follower.state.timing.on_cyc(count, self.state.is_enabled(), &mut self.follower.walker);
    }

    #[inline]
    pub(crate) fn on_mtc(&mut self, mtc: u8) {
        self.follower.state.timing.on_mtc(mtc, &self.packets, self.state.is_enabled(), &mut self.follower.walker);
    }

    pub(crate) fn on_timing(&mut self, packet: Packet) {
        let Follower { walker, state, .. } = &mut self.follower;
        state.timing.on_packet(packet, &self.packets, self.reference, self.state.is_enabled(), walker);
    }

    /// Takes a run, or what is left of it. The packets stand at its first byte.
    #[inline(always)]
    pub(crate) fn on_tnt_run(&mut self, run: TntRun) {
        self.mark_position();
        self.follower.state.timing.age_cycles();
        self.follower.state.timing.on_flow_packet();
        self.follower.state.tnt = run.tnt;
        self.packets.at += run.tnt_size;
        if run.has_tip() {
            let walked = self.follower.walk::<true>(&self.packets);
            self.packets.at += run.tip_size;
            self.finish_tip(walked, run.ip);
        } else if let Err(cause) = self.follower.walk::<false>(&self.packets) {
            self.lose(cause);
        }
    }

    /// Takes any packet but PSB, PAD, MTC and CYC.
    #[inline(never)]
    pub(crate) fn on_packet(&mut self, packet: Packet) {
        self.follower.state.timing.age_cycles();
        if matches!(packet, Packet::TipPge(_) | Packet::TipPgd(_) | Packet::Fup(_)) {
            (self.state.deferral.dropped, self.state.deferral.has_lost_tnt) = (TntQueue::EMPTY, false);
        }
        match packet {
            Packet::Tnt { bits, count } => self.on_tnt(TntQueue::new(bits, count.into())),
            Packet::Tip(ip) => self.on_tip(ip),
            Packet::TipPge(ip) => self.on_enable(ip),
            Packet::TipPgd(ip) => self.on_disable(ip),
            Packet::Fup(ip) => self.on_fup(ip),
            Packet::Ovf => self.on_overflow(),
            Packet::TraceStop => {
                self.switch_off();
                self.follower.state.timing.lose_crystal();
            }
            // The rest of a PSB+ that a chunk's end cut in two: its FUP was no interrupt.
            Packet::PsbEnd if matches!(self.state.flow, Flow::Interrupted { .. }) => self.state.flow = Flow::On,
            Packet::Pip { non_root, .. } => {
                let cursor = &self.follower.walker.cursor;
                self.state.announced.guest = Some(non_root).filter(|guest| *guest != cursor.context.guest);
                self.state.pip_at = Some(cursor.instructions);
            }
            Packet::ModeExec { isa, interrupts } => {
                self.state.announced.mode = Some((isa, interrupts));
                if self.is_fup_next() {
                    self.state.pending.add_mode();
                }
            }
            Packet::ModeTsx { in_tx, abort } if self.state.is_enabled() && self.is_fup_next() => {
                self.state.pending.add_transaction(in_tx, abort);
            }
            Packet::ModeTsx { in_tx, .. } => {
                self.follower.walker.cursor.mode.set(Flags::IN_TX, in_tx);
                self.follower.walker.event(Event::Changed);
            }
            Packet::Tsc(_) | Packet::Tma { .. } => self.on_timing(packet),
            Packet::Cbr(_) => {
                self.on_timing(packet);
                self.follower.tell_frequency(self.last_address());
            }
            _ => self.on_event_packet(packet),
        }
        self.follower.state.timing.on_flow_packet();
    }

    fn is_fup_next(&self) -> bool {
        matches!(self.packets.ahead().next(), Some(Packet::Fup(_)))
    }

    fn on_event_packet(&mut self, packet: Packet) {
        if packet == (Packet::Exstop { ip: false }) {
            // An MWAIT shares this packet's FUP, so it has none either.
            self.release_pending(self.last_address(), true);
        }
        if let Some(note) = self.state.pending.add(packet, self.state.flow == Flow::On) {
            self.follower.date_event();
            self.follower.walker.event(Event::Note(self.last_address(), note));
        }
    }

    fn on_tnt(&mut self, tnt: TntQueue) {
        if self.follower.config.depth != Depth::Instructions || tnt.is_empty() {
            return;
        }
        self.state.deferral.has_lost_tnt = false;
        self.state.deferral.has_long_tnts |= tnt.len() > SHORT_TNT;
        match self.state.flow {
            Flow::On if self.follower.state.tnt.is_empty() => {
                self.follower.state.tnt = tnt;
                return self.follower.walk::<false>(&self.packets).map_or_else(|cause| self.lose(cause), drop);
            }
            Flow::On | Flow::Off | Flow::Interrupted { .. } => self.lose(Cause::Mismatch),
            Flow::Overflowed => self.state.flow = Flow::Lost { missing_code: false },
            Flow::Lost { .. } | Flow::Unsynced => {}
        }
        (self.state.deferral.dropped, self.state.deferral.is_dropped_partial) = (tnt, tnt.len() < SHORT_TNT);
    }

    fn on_tip(&mut self, ip: Ip) {
        if self.state.flow == Flow::On && self.follower.config.depth == Depth::Instructions {
            let walked = self.follower.walk::<true>(&self.packets);
            return self.finish_tip(walked, ip);
        }
        let target = self.state.expand(ip);
        match (self.state.flow, target) {
            (Flow::Interrupted { abort }, _) => self.interrupt(target.unwrap_or(Address::NONE), abort, Flags::empty()),
            (Flow::On, Some(target)) => {
                self.follower.date_event();
                self.arrive(None);
                self.follower.walker.go(target);
                self.visit(target);
            }
            (Flow::Off, Some(target)) if self.follower.config.depth == Depth::Instructions => {
                self.lose(Cause::Mismatch);
                self.resume(target, true);
            }
            (_, Some(target)) => self.resume(target, ip.is_whole()),
            (_, None) => {}
        }
    }

    /// `walked` is the block that ends in the TIP's branch.
    #[inline(always)]
    fn finish_tip(&mut self, walked: Result<BlockRef, Cause>, ip: Ip) {
        let target = self.state.expand(ip);
        let (block, target) = match (walked, target) {
            (Ok(block), Some(target)) => (block, target),
            (walked, target) => return self.lose_at_tip(walked.err().unwrap_or(Cause::Mismatch), target, ip),
        };
        let shape = self.follower.walker.graphs.shape(block);
        self.follower.stack(block, shape);
        let near = matches!(shape.kind(), Kind::Jump | Kind::Call | Kind::Return);
        if !(near && self.state.announced.is_empty() && self.state.pending.is_empty()) {
            return self.take_far_branch(block, shape, target);
        }
        if self.follower.state.tnt.is_empty() {
            self.follower.date_exit(shape);
            self.follower.walker.step(block, true);
            self.follower.walker.go(target);
        } else {
            self.follower.walker.step(block, true);
            self.follower.walker.go(target);
            self.take_bits_after_tip();
        }
    }

    /// Goes on with the bits that a TIP was deferred behind.
    #[inline(never)]
    fn take_bits_after_tip(&mut self) {
        self.state.deferral.is_seen |= !self.follower.state.tnt.is_empty();
        if !self.follower.state.tnt.is_empty()
            && let Err(cause) = self.follower.walk::<false>(&self.packets)
        {
            self.lose(cause);
        }
    }

    #[cold]
    fn lose_at_tip(&mut self, cause: Cause, target: Option<Address>, ip: Ip) {
        // With bits left, the flow was lost at their packet, and this one is the first after the gap.
        let is_after_gap = !self.follower.state.tnt.is_empty();
        self.lose(cause);
        if let Some(target) = target {
            self.resume(target, is_after_gap && ip.is_whole());
        }
    }

    /// An indirect branch that may change the privilege level, the mode or the machine.
    #[inline(never)]
    fn take_far_branch(&mut self, block: BlockRef, shape: Shape, to: Address) {
        let from = self.follower.walker.graphs.exit(block);
        self.release_pending(from, false);
        self.follower.date_exit(shape);
        if from >= self.follower.config.kernel_start && to < self.follower.config.kernel_start {
            self.follower.estimate_time(shape.instructions());
            self.follower.walker.event_before_exit(shape, Event::Changed);
        }
        let flags = shape.flags() | self.follower.walker.cursor.mode | self.state.announced.toggle(&self.follower);
        if self.state.announced.guest.is_some() {
            self.follower.walker.step_out(block, Address::NONE, flags);
            self.state.announced.change_machine(to, flags, &mut self.follower);
        } else if flags.contains(Flags::INTERRUPTS_TOGGLED) {
            self.follower.walker.step_out(block, to, flags);
            self.arrive(Some(Branch::new(from, to, flags)));
        } else {
            self.follower.walker.step(block, true);
            self.arrive(None);
        }
        self.follower.walker.go(to);
        self.take_bits_after_tip();
    }

    /// Completes the asynchronous transfer that a FUP began.
    fn interrupt(&mut self, to: Address, abort: bool, end: Flags) {
        let from = self.follower.walker.address();
        let leaves_guest = self.state.announced.guest == Some(false);
        let kind = match to {
            _ if abort => Flags::TX_ABORT,
            Address::NONE => Flags::ASYNC | Flags::TRACE_END,
            _ if leaves_guest => Flags::CALL | Flags::ASYNC | Flags::VM_EXIT,
            _ => Flags::CALL | Flags::ASYNC | Flags::INTERRUPT,
        };
        let flags = kind
            | end
            | self.state.announced.toggle(&self.follower)
            | self.follower.walker.cursor.mode & Flags::INTERRUPTS_OFF;
        self.follower.date_event();
        self.visit(from);
        self.state.flow = Flow::On;
        if self.state.announced.guest.is_some() && to != Address::NONE {
            self.follower.walker.branch(Branch::new(from, Address::NONE, flags));
            self.state.announced.change_machine(to, flags, &mut self.follower);
        } else {
            let branch = Branch::new(from, to, flags);
            self.follower.walker.branch(branch);
            self.arrive(Some(branch));
        }
        self.follower.walker.go(to);
        if to == Address::NONE || !end.is_empty() {
            self.switch_off();
            self.state.left_at = if to == Address::NONE { from } else { to };
        } else {
            self.visit(to);
        }
    }

    /// In a quick decode, reports an address that a packet stated.
    pub(crate) fn visit(&mut self, address: Address) {
        if !matches!(self.follower.config.depth, Depth::Addresses | Depth::SyncMarks) {
            return;
        }
        if self.is_ambiguous(address) {
            self.lose(Cause::Ambiguous);
        } else {
            self.follower.walker.event(Event::Note(address, Note::Visit));
        }
    }

    /// Moves to the scope that `address` points to, and says whether it is still unknown which code is there.
    fn is_ambiguous(&mut self, address: Address) -> bool {
        self.follower.rescope_at(address);
        self.follower.walker.confirm(address) == Err(Cause::Ambiguous)
    }

    fn on_enable(&mut self, ip: Ip) {
        let target = self.state.expand(ip);
        self.release_pending(self.last_address(), false);
        self.follower.state.timing.restart_cycles();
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
        if self.follower.walker.address() != Address::NONE {
            self.follower.walker.event(Event::Changed);
        }
        self.follower.walker.go(Address::NONE);
        self.follower.state.tnt = TntQueue::EMPTY;
        let toggle = self.state.announced.toggle(&self.follower);
        self.follower.date_event();
        if address < self.follower.config.kernel_start {
            self.follower.estimate_time(0);
        }
        self.follower.rescope(Reason::Resumed);
        let branch =
            Branch::new(Address::NONE, address, Flags::TRACE_BEGIN | toggle | self.follower.walker.cursor.mode);
        self.arrive(Some(branch));
        let seeking_code = self.state.flow == Flow::Lost { missing_code: true } && !stated_whole;
        let is_ambiguous = self.is_ambiguous(address);
        let needs_code = self.follower.config.depth == Depth::Instructions;
        if seeking_code && (is_ambiguous || needs_code && self.follower.walker.look_up(address).is_err()) {
            return self.follower.walker.go(Address::NONE);
        }
        if is_ambiguous {
            // A sink would give a branch to it the name from one of the candidates, so only the gap is reported.
            self.follower.walker.go(address);
            return self.lose(Cause::Ambiguous);
        }
        let Some(tnt) = self.state.deferral.bits_after(address, &self.packets, self.chunk_start, &mut self.follower)
        else {
            return self.follower.walker.go(Address::NONE);
        };
        (self.state.flow, self.follower.state.tnt) = (Flow::On, tnt);
        self.follower.walker.branch(branch);
        self.follower.date_event();
        self.visit(address);
        self.take_bits_after_tip();
    }

    fn on_disable(&mut self, ip: Ip) {
        let target = self.state.expand(ip);
        match self.state.flow {
            Flow::Interrupted { abort } => self.interrupt(target.unwrap_or(Address::NONE), abort, Flags::TRACE_END),
            Flow::On if self.follower.config.depth == Depth::Instructions => match self.walk_out(target) {
                Ok(left_at) => {
                    self.switch_off();
                    self.state.left_at = left_at;
                }
                Err(cause) => self.lose(cause),
            },
            Flow::Lost { missing_code: true } if !ip.is_whole() => {}
            Flow::On | Flow::Lost { .. } => {
                if let Some(target) = target {
                    self.follower.date_event();
                    self.follower.walker.branch(Branch::new(
                        Address::NONE,
                        target,
                        Flags::TRACE_BEGIN | Flags::TRACE_END,
                    ));
                }
                self.switch_off();
            }
            Flow::Off | Flow::Overflowed | Flow::Unsynced => self.switch_off(),
        }
    }

    fn switch_off(&mut self) {
        let address = self.follower.walker.address();
        if address != Address::NONE {
            self.follower.walker.event(Event::Changed);
            self.follower.walker.go(Address::NONE);
        }
        (self.state.flow, self.state.left_at) = (Flow::Off, address);
    }

    /// Walks through the instruction that turned tracing off, and returns the last address known.
    fn walk_out(&mut self, target: Option<Address>) -> Result<Address, Cause> {
        // A write to CR3 that leaves tracing on has a PIP.
        let may_be_cr3 = target.is_none() && self.state.pip_at != Some(self.follower.walker.cursor.instructions);
        match Disabler::find(&mut self.follower, target, may_be_cr3)? {
            Disabler::Cr3Write(from) => {
                self.follower.date_event();
                self.follower.walker.branch(Branch::new(from, Address::NONE, Flags::TRACE_END));
                Ok(from)
            }
            Disabler::Branch(block, to) => {
                let (from, shape) = (self.follower.walker.graphs.exit(block), self.follower.walker.graphs.shape(block));
                self.release_pending(from, false);
                self.follower.stack(block, shape);
                self.follower.date_exit(shape);
                self.follower.walker.step_out(block, to, Flags::TRACE_END);
                Ok(if to == Address::NONE { from } else { to })
            }
        }
    }

    fn on_fup(&mut self, ip: Ip) {
        let Some(address) = self.state.expand(ip) else { return self.release_pending(self.last_address(), true) };
        let (alone, abort) = (self.state.pending.own_the_fup(), self.state.pending.is_abort());
        let flow = self.state.flow;
        match flow {
            Flow::Overflowed if self.follower.config.errata.apl12 && self.is_off_ahead() => return self.switch_off(),
            Flow::Overflowed if self.follower.config.depth != Depth::Events => {
                self.resume(address, true);
                return self.release_pending(address, true);
            }
            Flow::Lost { .. } if self.follower.config.depth != Depth::Events => {
                self.resume(address, ip.is_whole());
                // With no code there, the TIP that follows is where the flow is lost again.
                if !alone && self.follower.walker.look_up(address).is_err() {
                    return;
                }
            }
            Flow::Interrupted { .. } => self.lose(Cause::Mismatch),
            Flow::On if abort && self.follower.config.errata.bdm64 && !self.follower.can_reach(address) => {
                self.follower.walker.event(Event::Changed);
                self.follower.walker.go(address);
            }
            Flow::On => {
                if let Err(cause) = self.follower.walk_to(address) {
                    let pending = std::mem::take(&mut self.state.pending);
                    self.lose(cause);
                    self.state.pending = pending;
                }
            }
            _ => {}
        }
        self.release_pending(address, true);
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
        self.follower.config.errata.skd022
            && self.follower.config.depth == Depth::Instructions
            && matches!(self.packets.ahead().take(16).find(|packet| !is_timing(packet)), Some(Packet::TipPgd(_)))
            && self
                .follower
                .walker
                .look_up(address)
                .is_ok_and(|block| is_vm_entry(self.follower.walker.graphs.shape(block)))
    }

    fn on_overflow(&mut self) {
        self.follower.state.timing.was_read(&mut self.follower.walker);
        self.follower.estimate_time(0);
        self.follower.walker.gap(Cause::Overflow, self.last_address());
        self.forget(Flow::Overflowed);
        self.follower.walker.cursor.mode.remove(Flags::IN_TX);
        // The hardware starts afresh too.
        self.follower.state.returns.clear();
        self.state.last_ip = Some(Address::NONE);
    }

    /// The recorder dropped trace before this chunk.
    pub(crate) fn on_lost_trace(&mut self, cause: Cause) {
        self.follower.walker.gap(cause, self.follower.walker.address());
        self.forget(Flow::Lost { missing_code: false });
        (self.state.last_ip, self.state.deferral.has_lost_tnt) = (None, true);
        self.follower.state.timing.lose_crystal();
    }

    pub(crate) fn on_bad_packet(&mut self) {
        self.lose(Cause::BadPacket);
        self.state.flow = Flow::Unsynced;
        self.follower.state.timing.lose_crystal();
    }

    /// This chunk has nothing to do with the trace so far.
    pub(crate) fn restart(&mut self) {
        self.follower.walker.gap(Cause::Unrecorded, self.follower.walker.address());
        *self.state = FlowState { is_starting: false, ..FlowState::new() };
        (self.follower.state.tnt, self.follower.state.returns) = (TntQueue::EMPTY, ReturnStack::new());
        self.follower.state.timing.restart();
    }

    /// Reports a gap where the cursor stands, and waits for the next address.
    #[cold]
    pub(crate) fn lose(&mut self, cause: Cause) {
        // perf's estimate includes the branch that the trace contradicts.
        let at_branch = matches!(cause, Cause::Mismatch | Cause::UnknownCaller) && self.state.flow == Flow::On;
        self.follower.estimate_time(at_branch.into());
        self.follower.walker.gap(cause, self.follower.walker.address());
        self.state.deferral.is_dropped_partial &= self.follower.state.tnt.is_empty();
        let dropped =
            Some(self.follower.state.tnt).filter(|tnt| !tnt.is_empty()).unwrap_or(self.state.deferral.dropped);
        self.forget(Flow::Lost { missing_code: cause.is_lack_of_code() });
        self.state.deferral.dropped = dropped;
    }

    /// Drops all that belongs to the flow before a gap.
    pub(crate) fn forget(&mut self, flow: Flow) {
        (self.state.flow, self.state.left_at) = (flow, Address::NONE);
        (self.follower.state.tnt, self.state.deferral.dropped) = (TntQueue::EMPTY, TntQueue::EMPTY);
        self.state.pending = PendingEvents::default();
        self.follower.state.returns.clear();
        self.follower.state.returns.incomplete = true;
    }

    /// Where the flow is, or last was.
    fn last_address(&self) -> Address {
        Some(self.follower.walker.address()).filter(|address| *address != Address::NONE).unwrap_or(self.state.left_at)
    }

    /// See [`Announced::apply`].
    fn arrive(&mut self, by: Option<Branch>) {
        self.state.announced.apply(by, &mut self.follower);
    }

    /// See [`PendingEvents::release`].
    fn release_pending(&mut self, address: Address, by_fup: bool) {
        self.state.pending.release(address, by_fup, &mut self.state.announced, &mut self.follower);
    }
}
