//! Picks the flow up at a TIP that may have been deferred.
//!
//! The hardware may hold a TIP back behind a TNT that also has bits of later branches. While the flow is lost, nothing
//! says how many of that TNT's bits come after the TIP, so each number is tried against the packets ahead.
//! The flow resumes only if just one fits, or if the trace shows that this hardware does not defer.

use unspool_flow::internal::Walker;
use unspool_flow::{Address, Code, Sink};

use crate::follower::{Follower, needs_no_trace};
use crate::survey::{find_prompt_tip, starts_with_tnt};
use crate::tnt_queue::TntQueue;
use crate::{Packet, Packets};

/// A trial ends after this many TIPs or blocks. A wrong guess at the bits nearly always fails sooner.
const TRIAL_TIPS: usize = 8;
const TRIAL_BLOCKS: usize = 256;
/// The most bits that a short TNT holds.
pub(crate) const SHORT_TNT: u32 = 6;

/// What is known of deferred TIPs. It starts afresh at each PSB, so that seams need not compare it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deferral {
    /// The bits that were dropped last, unless a packet that cannot be deferred has come since.
    pub(crate) dropped: TntQueue,
    /// A TIP has been seen to be deferred.
    pub(crate) is_seen: bool,
    /// The hardware sends long TNTs, so a TIP may have been deferred behind more than six bits.
    pub(crate) has_long_tnts: bool,
    /// Trace was lost, and with it perhaps the TNT that the next TIP was deferred behind.
    pub(crate) has_lost_tnt: bool,
    /// The dropped bits are a whole TNT, which was not full.
    pub(crate) is_dropped_partial: bool,
    /// A TIP has been found that hardware which defers would have deferred.
    sends_at_once: bool,
    /// The position up to which the packets have been searched for one.
    surveyed_to: u64,
}

impl Deferral {
    pub(crate) const NONE: Deferral = Deferral {
        dropped: TntQueue::EMPTY,
        is_seen: false,
        has_long_tnts: false,
        has_lost_tnt: false,
        is_dropped_partial: false,
        sends_at_once: false,
        surveyed_to: 0,
    };

    /// The dropped bits that belong after the TIP to `target`, or `None` if that cannot be told.
    /// `ahead` are the packets after the TIP, in the chunk that starts at `chunk_start`.
    pub(crate) fn bits_after(
        &mut self,
        target: Address,
        ahead: &Packets<'_>,
        chunk_start: u64,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) -> Option<TntQueue> {
        let Deferral { dropped, is_seen, has_long_tnts, has_lost_tnt, .. } = *self;
        let Follower { walker, config, .. } = follower;
        if has_lost_tnt && is_seen {
            return None;
        }
        // Where there is no code the walk ends at once, with the gap that perf reports there, and the bits stay in doubt.
        if dropped.is_empty() || !config.may_defer_tips && walker.look_up(target).is_err() {
            return Some(TntQueue::EMPTY);
        }
        let may_defer = is_seen || config.may_defer_tips || !self.is_prompt(target, ahead, chunk_start, walker);
        let bits = if !may_defer && fits(target, TntQueue::EMPTY, ahead, walker) {
            TntQueue::EMPTY
        } else {
            let most = if has_long_tnts { dropped.len() } else { SHORT_TNT.min(dropped.len()) };
            let readings = (0..=most).map(|count| dropped.after((dropped.len() - count) as u8));
            let mut fitting = readings.filter(|bits| fits(target, *bits, ahead, walker));
            match (fitting.next(), fitting.next()) {
                (Some(bits), None) => bits,
                // The bits are not in doubt, so the code is wrong, and the walk will say where.
                (None, _) if !may_defer => TntQueue::EMPTY,
                _ => return None,
            }
        };
        self.dropped = TntQueue::EMPTY;
        Some(bits)
    }

    /// Whether the TIP to `target` is known to come after all the dropped bits.
    fn is_prompt(
        &mut self,
        target: Address,
        ahead: &Packets<'_>,
        chunk_start: u64,
        walker: &mut Walker<'_, impl Code, impl Sink>,
    ) -> bool {
        let is_forcing = self.is_dropped_partial && starts_with_tnt(ahead);
        if !self.sends_at_once && chunk_start + ahead.at as u64 >= self.surveyed_to {
            match find_prompt_tip(target, is_forcing, *ahead, walker) {
                Ok(()) => self.sends_at_once = true,
                Err(end) => self.surveyed_to = chunk_start + end as u64,
            }
        }
        is_forcing || self.sends_at_once
    }
}

/// Whether the packets ahead can follow from the code at `at` with `bits` to be used first.
fn fits(
    mut at: Address,
    mut bits: TntQueue,
    ahead: &Packets<'_>,
    walker: &mut Walker<'_, impl Code, impl Sink>,
) -> bool {
    let is_timing =
        |packet: &Packet| matches!(packet, Packet::Mtc(_) | Packet::Cyc(_) | Packet::Tsc(_) | Packet::Tma { .. });
    let mut packets = ahead.ahead().take(16 * TRIAL_BLOCKS).filter(|packet| !is_timing(packet)).peekable();
    let (mut last_ip, mut tips, mut callers) = (at, 0, Vec::new());
    for _ in 0..TRIAL_BLOCKS {
        let Ok(block) = walker.look_up(at) else { break };
        let (graphs, shape) = (walker.graphs, walker.graphs.shape(block));
        callers.extend(shape.pushes().then(|| graphs.destination(block, false)));
        if needs_no_trace(shape) {
            at = graphs.destination(block, shape.always_taken());
            continue;
        }
        if bits.is_empty()
            && let Some(Packet::Tnt { bits: more, count }) = packets.next_if(|next| matches!(next, Packet::Tnt { .. }))
        {
            bits = TntQueue::new(more, count.into());
        }
        let caller = shape.pops().then(|| callers.pop()).flatten();
        if shape.takes_bit() && !bits.is_empty() {
            let taken = bits.first();
            bits = bits.after(1);
            match caller {
                _ if !shape.pops() => at = graphs.destination(block, taken),
                Some(caller) if taken => at = caller,
                _ => return taken,
            }
            continue;
        }
        match packets.next() {
            Some(Packet::Tip(_)) if shape.is_conditional() => return false,
            Some(Packet::Tip(ip)) if ip.has_address() && tips < TRIAL_TIPS => {
                last_ip = ip.expand(last_ip);
                (at, tips) = (last_ip, tips + 1);
            }
            // Bits that are left call for a TIP, since nothing else is deferred.
            Some(Packet::Tnt { .. } | Packet::TipPgd(_)) => return bits.is_empty(),
            _ => break,
        }
    }
    true
}
