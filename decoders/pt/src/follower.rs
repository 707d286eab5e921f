//! Walks the code as far as the packets vouch for it.
//!
//! Between packets the cursor stands just after the last branch that the trace accounts for. It cannot go further,
//! even through direct jumps, until the next packet shows that no interrupt came first.

use unspool_flow::internal::{Counts, LoopGuard, Walker};
use unspool_flow::{Address, BlockRef, Cause, Code, Event, Isa, Kind, Note, Reads, Reason, Shape, Sink, Ticks};

use crate::return_stack::ReturnStack;
use crate::timing::Timing;
use crate::tnt_queue::TntQueue;
use crate::{Config, Depth, Packet, Packets};

/// Whether the code alone says where a block leads. A payload's mark is a plain jump, though the walk stops at it.
#[inline]
pub(crate) fn needs_no_trace(shape: Shape) -> bool {
    shape.runs_free() || shape.is(Kind::PayloadMark)
}

/// Why a walk through the TNT cache ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CacheStop {
    /// Its last step was the branch of the TIP.
    TookTip,
    /// The bits are used up, or the next block needs the general walk.
    Last,
    /// The next entry ends in a compressed return whose target is not at hand.
    BeforeReturn,
}

/// What a walk needs beside the cursor.
#[derive(Clone, Debug)]
pub(crate) struct WalkState {
    /// The bits that have been read and not used.
    pub(crate) tnt: TntQueue,
    pub(crate) returns: ReturnStack,
    pub(crate) timing: Timing,
    /// The trace has been seen to compress returns. That only picks the faster of two loops.
    pub(crate) compresses_returns: bool,
}

impl WalkState {
    pub(crate) fn new(config: Config) -> WalkState {
        WalkState {
            tnt: TntQueue::EMPTY,
            returns: ReturnStack::new(),
            timing: Timing::new(config),
            compresses_returns: false,
        }
    }
}

/// Moves the cursor through the code by TNT bits and the return stack, and dates the branches that it passes.
/// It does not know whether tracing is on, and leaves gaps to its caller.
pub(crate) struct Follower<'a, C, S> {
    pub(crate) walker: Walker<'a, C, S>,
    pub(crate) state: &'a mut WalkState,
    pub(crate) config: &'a Config,
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// Uses up the TNT bits, unless an indirect branch comes first: its TIP has then been deferred.
    /// With `TO_TIP` a TIP is next, and the walk goes on to the block that ends in its branch.
    /// `ahead` are the packets after the bits.
    #[inline(always)]
    pub(crate) fn walk<const TO_TIP: bool>(&mut self, ahead: &Packets<'_>) -> Result<BlockRef, Cause> {
        let (mut guard, mut guarded) = (LoopGuard::default(), self.state.tnt);
        loop {
            if guarded != self.state.tnt {
                (guard, guarded) = (LoopGuard::default(), self.state.tnt);
            }
            let mut block = self.enter(&mut guard)?;
            if !self.is_undated() && !self.state.tnt.is_empty() {
                (block, self.state.tnt, _) = self.take_cached::<true>(block, self.state.tnt, false);
                self.walker.cursor.block = block;
            }
            let empty = self.state.tnt.is_empty();
            if empty && !TO_TIP {
                return Ok(block);
            }
            let shape = self.walker.graphs.shape(block);
            if shape.runs_free() {
                self.pass(block, shape);
            } else if shape.kind() == Kind::PayloadMark {
                self.pass(block, shape);
                self.read_emulated_payload(ahead);
            } else if shape.takes_bit() && !empty {
                // A flat profile sums cached steps by function. The step that carries a new timestamp must be reported
                // alone, so for such a sink it bypasses the cache.
                if S::READS != Reads::Notes && self.is_undated() && self.is_plain_decision(shape) {
                    self.date_exit(shape);
                    continue;
                }
                self.decide(block, shape)?;
                if self.state.tnt.is_empty() && !TO_TIP {
                    return Ok(block);
                }
            } else if shape.is_conditional() {
                self.stop_at_exit(block, shape)?;
                return Err(Cause::Mismatch);
            } else {
                return Ok(block);
            }
        }
    }

    /// The block that runs next.
    #[inline(always)]
    pub(crate) fn enter(&mut self, guard: &mut LoopGuard) -> Result<BlockRef, Cause> {
        self.walker.enter_guarded(guard).or_else(|cause| self.enter_elsewhere(cause))
    }

    /// The current scope has no code at the cursor, so this tries the scope that the address points to.
    #[cold]
    #[inline(never)]
    fn enter_elsewhere(&mut self, cause: Cause) -> Result<BlockRef, Cause> {
        if self.rescope_at(self.walker.address()) { self.walker.enter() } else { Err(cause) }
    }

    /// Takes entries of the TNT cache, for as long as they lead to a block. Returns that block, the bits that are left,
    /// and why it stopped. `then_tip` says that a TIP follows the bits. Without `RETURNS`, it stops before an entry
    /// that needs the return stack.
    ///
    /// What an entry does is all but random, so the loop branches only to end.
    #[inline(always)]
    pub(crate) fn take_cached<const RETURNS: bool>(
        &mut self,
        mut block: BlockRef,
        mut tnt: TntQueue,
        then_tip: bool,
    ) -> (BlockRef, TntQueue, CacheStop) {
        let (slots, mut depth) = (&mut self.state.returns.slots, self.state.returns.depth);
        let mut counts = Counts::default();
        let stop = loop {
            let caller = RETURNS.then(|| slots.top(depth));
            let Some((next, entry)) = self.walker.take_cached(block, tnt.word(), then_tip, caller) else {
                break CacheStop::BeforeReturn;
            };
            depth = slots.adjust(depth, entry.calls(block), entry.depth_change);
            (block, tnt) = (next, tnt.after(entry.bits));
            counts.add(entry.counts);
            if entry.is_last() {
                break if then_tip && entry.takes_tip() { CacheStop::TookTip } else { CacheStop::Last };
            }
        };
        self.state.returns.depth = depth;
        self.walker.cursor.instructions += counts.instructions();
        self.walker.cursor.branches += counts.branches();
        (block, tnt, stop)
    }

    /// Whether the cursor stands at a block, and the next branch needs no event to date it.
    #[inline(always)]
    pub(crate) fn can_take_cached(&self) -> bool {
        self.walker.cursor.block.is_block() & !self.is_undated()
    }

    /// Steps through a block that needs no trace.
    #[inline]
    pub(crate) fn pass(&mut self, block: BlockRef, shape: Shape) {
        self.stack(block, shape);
        self.walker.step(block, shape.always_taken());
    }

    /// Does to the return stack what the block's branch does, and gives what that pops.
    #[inline]
    pub(crate) fn stack(&mut self, block: BlockRef, shape: Shape) -> Option<BlockRef> {
        if shape.pushes() {
            self.state.returns.push(block.follow(self.walker.graphs.node(block).edge(false)));
        }
        shape.pops().then(|| self.state.returns.pop())?
    }

    /// Whether the next bit fits the block, and its time leaves the scope as it is. The cache can then take it.
    #[inline(always)]
    fn is_plain_decision(&self, shape: Shape) -> bool {
        let WalkState { returns, tnt, timing, .. } = &*self.state;
        let can_return = tnt.first() & returns.slots.top(returns.depth).is_block();
        (!shape.pops() | can_return) & (timing.now().max(self.walker.cursor.time) < self.walker.cursor.scope().until)
    }

    /// Steps through a block that takes the next bit.
    #[inline]
    fn decide(&mut self, block: BlockRef, shape: Shape) -> Result<(), Cause> {
        let taken = self.state.tnt.first();
        let mut next = block.follow(self.walker.graphs.node(block).edge(taken));
        if shape.pops() {
            let lost = if taken && self.state.returns.incomplete { Cause::UnknownCaller } else { Cause::Mismatch };
            match self.state.returns.pop().filter(|_| taken) {
                Some(caller) => next = caller,
                None => return self.stop_at_exit(block, shape).and(Err(lost)),
            }
        }
        self.state.tnt = self.state.tnt.after(1);
        self.date_exit(shape);
        let moved = !self.walker.cursor.block.is_block();
        self.walker.step(block, taken);
        self.walker.cursor.block = if moved { next.stale() } else { next };
        Ok(())
    }

    /// Goes up to a branch that the trace contradicts, so that the gap names it.
    #[cold]
    pub(crate) fn stop_at_exit(&mut self, block: BlockRef, shape: Shape) -> Result<(), Cause> {
        self.walker.step_part(block, shape.instructions() - 1)
    }

    /// Walks to the instruction at `address`, which no branch that leaves a packet may precede.
    pub(crate) fn walk_to(&mut self, address: Address) -> Result<(), Cause> {
        if self.config.depth != Depth::Instructions {
            self.walker.go(address);
            return Ok(());
        }
        if !self.state.tnt.is_empty() {
            return Err(Cause::Mismatch);
        }
        let mut guard = LoopGuard::default();
        while self.walker.address() != address {
            let block = self.enter(&mut guard)?;
            let decoded = self.walker.graphs.block(block);
            if let Some(count) = decoded.count_before(address) {
                self.walker.step_part(block, count)?;
            } else if needs_no_trace(decoded.shape) {
                self.pass(block, decoded.shape);
            } else if self.config.errata.fup_after_interrupt && decoded.shape.needs_more() && decoded.end() == address {
                self.walker.step(block, false);
            } else {
                return self.stop_at_exit(block, decoded.shape).and(Err(Cause::Mismatch));
            }
        }
        Ok(())
    }

    /// Whether [`walk_to`](Self::walk_to) would get there within a few blocks.
    pub(crate) fn can_reach(&mut self, address: Address) -> bool {
        let mut at = self.walker.address();
        for _ in 0..64 {
            let Ok(block) = self.walker.look_up(at) else { break };
            let decoded = self.walker.graphs.block(block);
            if decoded.count_before(address).is_some() {
                return true;
            }
            if !needs_no_trace(decoded.shape) {
                break;
            }
            at = self.walker.graphs.destination(block, decoded.shape.always_taken());
        }
        at == address
    }

    /// The 64 conditional branches after the mark spell out a value, highest bit first.
    #[cold]
    fn read_emulated_payload(&mut self, ahead: &Packets<'_>) {
        let (mut value, mut count) = (u128::from(self.state.tnt.bits()), self.state.tnt.len());
        let mut ahead = ahead.ahead().take(1024);
        while count < 64 {
            match ahead.next() {
                Some(Packet::Tnt { bits, count: more }) => {
                    (value, count) = (value << more | u128::from(bits), count + u32::from(more));
                }
                None
                | Some(Packet::Tip(_) | Packet::TipPge(_) | Packet::TipPgd(_) | Packet::Ovf | Packet::TraceStop) => {
                    // A gap forgets the cursor's edge. The walk goes on along it, and the loop guard has to see that.
                    let block = self.walker.cursor.block;
                    self.walker.gap(Cause::BrokenPayload, self.walker.address());
                    self.walker.cursor.block = block;
                    return;
                }
                Some(_) => {}
            }
        }
        let note = Note::Payload { value: (value >> (count - 64)) as u64, exact: false };
        self.walker.event(Event::Note(self.walker.address(), note));
    }

    /// Whether timing packets have come that the next branch with a packet has to be dated by.
    #[inline]
    pub(crate) fn is_undated(&self) -> bool {
        self.state.timing.is_ahead_of(self.walker.cursor.time)
    }

    /// Brings the cursor's time up to the clock's, and returns the event that says so.
    #[inline(always)]
    fn catch_up(&mut self) -> Event {
        self.set_time(self.walker.cursor.time.max(self.state.timing.now()));
        self.state.timing.take_cycles()
    }

    /// Dates the last instruction of the next step, which has this shape.
    #[inline(always)]
    pub(crate) fn date_exit(&mut self, shape: Shape) {
        if self.is_undated() {
            let event = self.catch_up();
            self.walker.event_before_exit(shape, event);
        }
    }

    /// Dates the event that is reported next.
    pub(crate) fn date_event(&mut self) {
        if self.is_undated()
            && let cycles @ Event::Note(..) = self.catch_up()
        {
            self.walker.event(cycles);
        }
    }

    /// Sets the time to a guess at when the instruction ran that is `ahead` past the cursor.
    pub(crate) fn estimate_time(&mut self, ahead: u8) {
        self.set_time(self.state.timing.estimate(self.walker.cursor.instructions + u64::from(ahead)));
    }

    /// Reports the core's frequency at `address`, if it has changed.
    pub(crate) fn tell_frequency(&mut self, address: Address) {
        if let Some(ratio) = self.state.timing.take_frequency() {
            self.date_event();
            self.walker.event(Event::Note(address, Note::Frequency(ratio)));
        }
    }

    #[inline]
    pub(crate) fn set_time(&mut self, time: Ticks) {
        if self.walker.set_time(time) {
            self.state.returns.make_stale();
        }
    }

    pub(crate) fn set_isa(&mut self, isa: Isa) {
        if std::mem::replace(&mut self.walker.cursor.isa, isa) != isa {
            self.walker.cursor.block = self.walker.cursor.block.stale();
            self.state.returns.make_stale();
        }
    }

    pub(crate) fn rescope(&mut self, reason: Reason) {
        if self.walker.rescope(reason) {
            self.state.returns.make_stale();
        }
    }

    /// Moves to the scope that `address` points to, and returns whether that is another.
    pub(crate) fn rescope_at(&mut self, address: Address) -> bool {
        let moved = self.walker.rescope_at(address);
        if moved {
            self.state.returns.make_stale();
        }
        moved
    }
}
