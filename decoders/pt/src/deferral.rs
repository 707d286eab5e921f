//! Picks the flow up at a TIP that may have been deferred.
//!
//! The hardware may hold a TIP back behind a TNT that also has bits of later branches. While the flow is lost, nothing
//! says how many of that TNT's bits come after the TIP, so each number is tried against the packets ahead.

use unspool_flow::{Address, Code, Sink};

use crate::Packet;
use crate::decoder::Run;
use crate::outcomes::Outcomes;
use crate::walk::needs_no_trace;

/// A wrong reading rarely survives more.
const TRIAL_TIPS: usize = 8;
const TRIAL_BLOCKS: usize = 256;
pub(crate) const SHORT_TNT: u32 = 6;

/// It starts afresh at each PSB, so that seams need not compare it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deferral {
    /// The bits that were dropped last, unless a packet that cannot be deferred has come since.
    pub(crate) dropped: Outcomes,
    /// A TIP has been seen to be deferred.
    pub(crate) is_seen: bool,
    pub(crate) has_long_tnts: bool,
}

impl Deferral {
    pub(crate) const NONE: Deferral = Deferral { dropped: Outcomes::EMPTY, is_seen: false, has_long_tnts: false };
}

impl<C: Code, S: Sink> Run<'_, C, S> {
    /// The dropped bits that belong after the TIP to `target`, or `None` if that cannot be told.
    pub(crate) fn bits_after(&mut self, target: Address) -> Option<Outcomes> {
        let Deferral { dropped, is_seen, has_long_tnts } = self.state.deferral;
        let is_suspect = is_seen || self.config.may_defer_tips;
        // Where there is no code the walk ends at once, with the gap that perf reports there, and the bits stay in doubt.
        if dropped.is_empty() || !self.config.may_defer_tips && self.walker.look_up(target).is_err() {
            return Some(Outcomes::EMPTY);
        }
        let bits = if !is_suspect && self.fits(target, Outcomes::EMPTY) {
            Outcomes::EMPTY
        } else {
            self.sole_reading(target, dropped, if has_long_tnts { dropped.len() } else { SHORT_TNT })?
        };
        self.state.deferral.dropped = Outcomes::EMPTY;
        Some(bits)
    }

    fn sole_reading(&mut self, target: Address, dropped: Outcomes, most: u32) -> Option<Outcomes> {
        let readings = (0..=most.min(dropped.len())).map(|count| dropped.after((dropped.len() - count) as u8));
        let mut fitting = readings.filter(|bits| self.fits(target, *bits));
        // If none fits, the code is wrong, and the walk will say so.
        let first = fitting.next().unwrap_or(Outcomes::EMPTY);
        fitting.next().is_none().then_some(first)
    }

    /// Whether the packets ahead can follow from the code at `at` with `bits` to be used first.
    fn fits(&mut self, mut at: Address, mut bits: Outcomes) -> bool {
        let is_timing =
            |packet: &Packet| matches!(packet, Packet::Mtc(_) | Packet::Cyc(_) | Packet::Tsc(_) | Packet::Tma { .. });
        let mut packets = self.packets.ahead().take(16 * TRIAL_BLOCKS).filter(|packet| !is_timing(packet)).peekable();
        let (mut last_ip, mut tips, mut callers) = (at, 0, Vec::new());
        for _ in 0..TRIAL_BLOCKS {
            let Ok(site) = self.walker.look_up(at) else { break };
            let (graphs, shape) = (self.walker.graphs, self.walker.graphs.node(site).shape());
            callers.extend(shape.pushes().then(|| graphs.destination(site, false)));
            if needs_no_trace(shape) {
                at = graphs.destination(site, shape.always_taken());
                continue;
            }
            if bits.is_empty()
                && let Some(Packet::Tnt { bits: more, count }) =
                    packets.next_if(|next| matches!(next, Packet::Tnt { .. }))
            {
                bits = Outcomes::new(more, count.into());
            }
            let caller = shape.pops().then(|| callers.pop()).flatten();
            if shape.takes_bit() && !bits.is_empty() {
                let taken = bits.first();
                bits = bits.after(1);
                match caller {
                    _ if !shape.pops() => at = graphs.destination(site, taken),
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
}
