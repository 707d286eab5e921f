//! Walks the code as far as the packets vouch for it.
//!
//! Between packets the cursor stands just after the last branch that the trace accounts for. It cannot go further,
//! even through direct jumps, until the next packet shows that no interrupt came first.

use std::hint::select_unpredictable;

use unspool_flow::{
    Address, BlockRef, Cause, Code, Counts, Event, Kind, LoopGuard, Note, Reads, Shape, Sink, TntCacheEntry,
};

use crate::decoder::{Flow, Run, State};
use crate::deferral::SHORT_TNT;
use crate::outcomes::TntQueue;
use crate::{Depth, Ip, Packet};

/// Nine TNT packets, then a TIP with a whole address.
const WINDOW: usize = 18;

/// Whether the code alone says where a block leads. A payload's mark is a plain jump, though the walk stops at it.
#[inline]
pub(crate) fn needs_no_trace(shape: Shape) -> bool {
    shape.runs_free() || shape.is(Kind::PayloadMark)
}

impl<C: Code, S: Sink> Run<'_, C, S> {
    /// Takes runs of short TNTs with the TIP that ends them, which is nearly all of a trace, without parsing them one
    /// by one, and short CYCs. Leaves every other packet, and the last few of a chunk, to the parser.
    /// Returns whether it stopped because the sink is full.
    #[inline]
    pub(crate) fn take_common_packets(&mut self) -> bool {
        if self.config.depth != Depth::Instructions || self.packets.item_size != 0 {
            return false;
        }
        while self.state.flow == Flow::On && self.state.outcomes.is_empty() {
            let Some(window) = self.packets.bytes[self.packets.at..].first_chunk::<WINDOW>() else { return false };
            if window[0] & 3 == 3 && self.config.cycle_accurate {
                // Longer ones are rare, and may have been cut short by an erratum.
                let [first, second] = [window[0], window[1]].map(u64::from);
                let is_long = first & 4 != 0;
                if is_long & (second & 1 != 0 || second == 2) {
                    return false;
                }
                self.mark_position();
                self.packets.at += 1 + usize::from(is_long);
                self.on_cyc(first >> 3 | select_unpredictable(is_long, second >> 1 << 5, 0));
                if self.walker.sink.is_full() {
                    return true;
                }
                continue;
            }
            let [head @ .., _, _, _, _, _, _, _, _, _] = window;
            let (outcomes, size) = TntQueue::gather(head);
            let Some((&header, Some(after))) = window[size..].split_first().map(|(h, rest)| (h, rest.first_chunk()))
            else {
                return false;
            };
            let (ip, ip_size) = Ip::read(header, u64::from_le_bytes(*after));
            let is_tip = (header & 0x1f == 0x0d) & ip.has_address();
            if (size == 0) & !is_tip {
                return false;
            }
            self.mark_position();
            self.age_cycles();
            self.state.clock.after_cyc = false;
            self.state.outcomes = outcomes;
            self.packets.at += size;
            if is_tip {
                let walked = self.walk::<true>();
                self.packets.at += ip_size;
                self.finish_tip(walked, ip);
            } else if let Err(cause) = self.walk::<false>() {
                self.lose(cause);
            }
            if self.walker.sink.is_full() {
                return true;
            }
        }
        false
    }

    pub(crate) fn on_tnt(&mut self, outcomes: TntQueue) {
        if self.config.depth != Depth::Instructions || outcomes.is_empty() {
            return;
        }
        let was_lost = self.state.flow != Flow::On || !self.state.outcomes.is_empty();
        self.state.deferral.has_lost_tnt = false;
        self.state.deferral.has_long_tnts |= outcomes.len() > SHORT_TNT;
        match self.state.flow {
            Flow::On if self.state.outcomes.is_empty() => {
                self.state.outcomes = outcomes;
                if let Err(cause) = self.walk::<false>() {
                    self.lose(cause);
                }
            }
            Flow::On | Flow::Off | Flow::Interrupted { .. } => self.lose(Cause::Mismatch),
            Flow::Overflowed => self.state.flow = Flow::Lost { missing_code: false },
            Flow::Lost { .. } | Flow::Unsynced => {}
        }
        if was_lost {
            self.state.deferral.dropped = outcomes;
        }
    }

    /// Uses up the outcomes, unless an indirect branch comes first: its TIP has then been deferred.
    /// With `TO_TIP` a TIP is next, and the walk goes on to the block that ends in its branch.
    #[inline(always)]
    pub(crate) fn walk<const TO_TIP: bool>(&mut self) -> Result<BlockRef, Cause> {
        let (mut guard, mut guarded) = (LoopGuard::default(), self.state.outcomes);
        loop {
            if guarded != self.state.outcomes {
                (guard, guarded) = (LoopGuard::default(), self.state.outcomes);
            }
            let mut site = self.enter(&mut guard)?;
            if !self.is_undated() {
                site = self.take_strides::<TO_TIP>(site);
            }
            let empty = self.state.outcomes.is_empty();
            if empty && !TO_TIP {
                return Ok(site);
            }
            let shape = self.walker.graphs.node(site).shape();
            if shape.runs_free() {
                self.pass(site, shape);
            } else if shape.kind() == Kind::PayloadMark {
                self.pass(site, shape);
                self.read_emulated_payload();
            } else if shape.takes_bit() && !empty {
                // Notes add steps up, and the one that a time falls in has to stay apart.
                if S::READS != Reads::Notes && self.is_undated() && self.is_plain_decision(shape) {
                    self.date_exit(shape);
                    continue;
                }
                self.decide(site, shape)?;
                if self.state.outcomes.is_empty() && !TO_TIP {
                    return Ok(site);
                }
            } else if shape.is_conditional() {
                self.stop_at_exit(site, shape)?;
                return Err(Cause::Mismatch);
            } else {
                return Ok(site);
            }
        }
    }

    /// The block that runs next.
    #[inline(always)]
    pub(crate) fn enter(&mut self, guard: &mut LoopGuard) -> Result<BlockRef, Cause> {
        self.walker.enter_guarded(guard).or_else(|cause| self.enter_elsewhere(cause))
    }

    /// Tries the scope that the address points to.
    #[cold]
    #[inline(never)]
    fn enter_elsewhere(&mut self, cause: Cause) -> Result<BlockRef, Cause> {
        if self.rescope_at(self.walker.address()) { self.walker.enter() } else { Err(cause) }
    }

    /// The inner loop: takes strides for as long as they and the return stack lead to a block.
    ///
    /// What a stride does is all but random, so the loop branches only to end.
    #[inline(always)]
    fn take_strides<const TO_TIP: bool>(&mut self, mut site: BlockRef) -> BlockRef {
        let (returns, mut depth) = (&mut self.state.returns.slots, self.state.returns.depth);
        let mut outcomes = self.state.outcomes;
        let mut counts = Counts::default();
        loop {
            let caller = returns.top(depth);
            // A return that needs a look-up is left to the slow way, with the steps that lead to it.
            let can_return = |stride: &TntCacheEntry| stride.depth_change + i8::from(caller.is_block()) >= 0;
            let Some(stride) = self.walker.stride(site, outcomes.window(TO_TIP), can_return) else { break };
            depth = returns.adjust(depth, stride.calls().map(|call| site.follow(call)), stride.depth_change);
            site = select_unpredictable(stride.returns(), caller, site.follow(stride.next()));
            outcomes = outcomes.after(stride.bits);
            counts.add(stride.counts);
            if stride.is_last | (!TO_TIP & outcomes.is_empty()) {
                break;
            }
        }
        (self.state.outcomes, self.state.returns.depth) = (outcomes, depth);
        let cursor = &mut *self.walker.cursor;
        cursor.site = site;
        cursor.instructions += counts.instructions();
        cursor.branches += counts.branches();
        site
    }

    /// Steps through a block that needs no trace.
    #[inline]
    pub(crate) fn pass(&mut self, site: BlockRef, shape: Shape) {
        self.stack(site, shape);
        self.walker.step(site, shape.always_taken());
    }

    /// Does to the return stack what the block's branch does, and gives what that pops.
    #[inline]
    pub(crate) fn stack(&mut self, site: BlockRef, shape: Shape) -> Option<BlockRef> {
        if shape.pushes() {
            self.state.returns.push(site.follow(self.walker.graphs.node(site).edge(false)));
        }
        shape.pops().then(|| self.state.returns.pop())?
    }

    /// Whether the next outcome fits the block, and its time leaves the scope as it is. A stride can then take it.
    #[inline(always)]
    fn is_plain_decision(&self, shape: Shape) -> bool {
        let State { returns, outcomes, clock, .. } = &*self.state;
        let can_return = outcomes.first() & returns.slots.top(returns.depth).is_block();
        (!shape.pops() | can_return) & (clock.now.max(self.walker.cursor.time) < self.walker.cursor.scope().until)
    }

    /// Steps through a block that takes the next outcome.
    #[inline]
    fn decide(&mut self, site: BlockRef, shape: Shape) -> Result<(), Cause> {
        let taken = self.state.outcomes.first();
        let mut next = site.follow(self.walker.graphs.node(site).edge(taken));
        if shape.pops() {
            let lost = if taken && self.state.returns.incomplete { Cause::UnknownCaller } else { Cause::Mismatch };
            match self.state.returns.pop().filter(|_| taken) {
                Some(caller) => next = caller,
                None => return self.stop_at_exit(site, shape).and(Err(lost)),
            }
        }
        self.state.outcomes = self.state.outcomes.after(1);
        self.date_exit(shape);
        let moved = !self.walker.cursor.site.is_block();
        self.walker.step(site, taken);
        self.walker.cursor.site = if moved { next.stale() } else { next };
        Ok(())
    }

    /// Goes up to a branch that the trace contradicts, so that the gap names it.
    #[cold]
    pub(crate) fn stop_at_exit(&mut self, site: BlockRef, shape: Shape) -> Result<(), Cause> {
        self.walker.step_part(site, shape.instructions() - 1)
    }

    /// Walks to the instruction at `address`, which no branch that leaves a packet may precede.
    pub(crate) fn walk_to(&mut self, address: Address) -> Result<(), Cause> {
        if self.config.depth != Depth::Instructions {
            self.walker.go(address);
            return Ok(());
        }
        if !self.state.outcomes.is_empty() {
            return Err(Cause::Mismatch);
        }
        let mut guard = LoopGuard::default();
        while self.walker.address() != address {
            let site = self.enter(&mut guard)?;
            let block = self.walker.graphs.block(site);
            if let Some(count) = block.count_before(address) {
                self.walker.step_part(site, count)?;
            } else if needs_no_trace(block.shape) {
                self.pass(site, block.shape);
            } else if self.config.errata.fup_after_interrupt && block.shape.needs_more() && block.end() == address {
                self.walker.step(site, false);
            } else {
                return self.stop_at_exit(site, block.shape).and(Err(Cause::Mismatch));
            }
        }
        Ok(())
    }

    /// Whether [`walk_to`](Self::walk_to) would get there within a few blocks.
    pub(crate) fn can_reach(&mut self, address: Address) -> bool {
        let mut at = self.walker.address();
        for _ in 0..64 {
            let Ok(site) = self.walker.look_up(at) else { break };
            let block = self.walker.graphs.block(site);
            if block.count_before(address).is_some() {
                return true;
            }
            if !needs_no_trace(block.shape) {
                break;
            }
            at = self.walker.graphs.destination(site, block.shape.always_taken());
        }
        at == address
    }

    /// The 64 conditional branches after the mark spell out a value, highest bit first.
    #[cold]
    fn read_emulated_payload(&mut self) {
        let (mut value, mut count) = (u128::from(self.state.outcomes.bits()), self.state.outcomes.len());
        let mut ahead = self.packets.ahead().take(1024);
        while count < 64 {
            match ahead.next() {
                Some(Packet::Tnt { bits, count: more }) => {
                    (value, count) = (value << more | u128::from(bits), count + u32::from(more));
                }
                None
                | Some(Packet::Tip(_) | Packet::TipPge(_) | Packet::TipPgd(_) | Packet::Ovf | Packet::TraceStop) => {
                    // The flow goes on along the same edge, which is what the guard against endless loops counts.
                    let site = self.walker.cursor.site;
                    self.walker.gap(Cause::BrokenPayload, self.walker.address());
                    self.walker.cursor.site = site;
                    return;
                }
                Some(_) => {}
            }
        }
        let note = Note::Payload { value: (value >> (count - 64)) as u64, exact: false };
        self.walker.event(Event::Note(self.walker.address(), note));
    }
}
