//! Looks for a sign that the hardware does not defer TIPs.
//!
//! By the SDM's section "Deferred TIPs", hardware that defers sends a partial TNT when a packet of another kind is due,
//! which then follows the TIPs, or for an uncompressed return, whose TIP is never deferred. So in a partial TNT, a TIP
//! and another TNT, no bit of the first TNT comes after the TIP. If the code also shows that this TIP is of an indirect
//! jump or call, the hardware sends TIPs at once.

use unspool_flow::internal::Walker;
use unspool_flow::{Address, BlockRef, Code, Kind, Sink};

use crate::deferral::SHORT_TNT;
use crate::follower::needs_no_trace;
use crate::tnt_queue::TntQueue;
use crate::{Packet, Packets};

/// Hardware that does not defer shows it at most indirect branches, so this many packets are plenty.
const SURVEYED_PACKETS: usize = 4096;
/// The most blocks that are passed between two that need trace.
const FREE_BLOCKS: usize = 64;

/// Follows the packets after the TIP to `target`, which `is_exact` if no earlier bit comes after it. They end where the
/// code may become another's. If they show no sign, the error is the index at which the survey stopped.
pub(crate) fn find_prompt_tip(
    target: Address,
    is_exact: bool,
    mut ahead: Packets<'_>,
    walker: &mut Walker<'_, impl Code, impl Sink>,
) -> Result<(), usize> {
    let mut flow = SurveyedFlow { at: is_exact.then_some(target), callers: Vec::new() };
    let (mut last_ip, mut follows_partial) = (target, false);
    for _ in 0..SURVEYED_PACKETS {
        match ahead.next() {
            Some(Ok(Packet::Pad | Packet::Cyc(_))) => {}
            Some(Ok(Packet::Mtc(_))) => follows_partial = false,
            Some(Ok(Packet::Tnt { bits, count })) => {
                flow.at = flow.after_bits(TntQueue::new(bits, count.into()), walker);
                follows_partial = u32::from(count) < SHORT_TNT;
            }
            Some(Ok(Packet::Tip(ip))) if ip.has_address() => {
                let is_forcing = std::mem::take(&mut follows_partial) && starts_with_tnt(&ahead);
                let source = flow.next_traced(walker).map(|block| walker.graphs.shape(block));
                let source = source.filter(|shape| !shape.is_conditional());
                if is_forcing && source.is_some_and(|shape| shape.is(Kind::Jump) || shape.is(Kind::Call)) {
                    return Ok(());
                }
                if source.is_none_or(|shape| shape.pops()) {
                    flow.callers.clear();
                }
                last_ip = ip.expand(last_ip);
                flow.at = (is_forcing || source.is_some()).then_some(last_ip);
            }
            _ => break,
        }
    }
    Err(ahead.at)
}

/// Whether a TNT comes next. A CYC only dates the packet after it.
pub(crate) fn starts_with_tnt(packets: &Packets<'_>) -> bool {
    matches!(packets.ahead().find(|packet| !matches!(packet, Packet::Cyc(_))), Some(Packet::Tnt { .. }))
}

/// As much of the flow as is certain, whether or not the hardware defers.
struct SurveyedFlow {
    at: Option<Address>,
    callers: Vec<Address>,
}

impl SurveyedFlow {
    /// Goes on to the next block that needs trace.
    fn next_traced(&mut self, walker: &mut Walker<'_, impl Code, impl Sink>) -> Option<BlockRef> {
        for _ in 0..FREE_BLOCKS {
            let block = walker.look_up(self.at?).ok()?;
            let shape = walker.graphs.shape(block);
            self.callers.extend(shape.pushes().then(|| walker.graphs.destination(block, false)));
            if !needs_no_trace(shape) {
                return Some(block);
            }
            self.at = Some(walker.graphs.destination(block, shape.always_taken()));
        }
        None
    }

    /// Where `bits` lead, unless a TIP is due before they are used up.
    fn after_bits(&mut self, mut bits: TntQueue, walker: &mut Walker<'_, impl Code, impl Sink>) -> Option<Address> {
        while !bits.is_empty() {
            let block = self.next_traced(walker)?;
            let shape = Some(walker.graphs.shape(block)).filter(|shape| shape.takes_bit())?;
            self.at = match shape.pops() {
                true => self.callers.pop().filter(|_| bits.first()),
                false => Some(walker.graphs.destination(block, bits.first())),
            };
            bits = bits.after(1);
        }
        self.at
    }
}
