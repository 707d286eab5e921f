//! PSB+: the packets from a PSB to its PSBEND, which restate all that a decoder needs.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use unspool_flow::{Address, Branch, Cause, Code, Event, Flags, Note, Reason, Sink};

use crate::deferral::Deferral;
use crate::packet::PSB;
use crate::pending::PendingEvents;
use crate::tnt_queue::TntQueue;
use crate::tracker::{Flow, FlowTracker};
use crate::{Depth, Packet};

/// The index of the first PSB. The bytes before one may look like its start, so it is the last 16 of a longer run.
pub(crate) fn find_psb(bytes: &[u8]) -> Option<usize> {
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(&PSB));
    let first = FINDER.find(bytes)?;
    let run = bytes[first..].chunks_exact(2).take(2 * PSB.len()).take_while(|pair| *pair == &PSB[..2]).count();
    Some(first + 2 * run % PSB.len())
}

/// Whether a packet may stand between PSB and PSBEND.
fn is_status(packet: &Packet) -> bool {
    use Packet as P;
    matches!(packet, P::Pad | P::Tsc(_) | P::Tma { .. } | P::CorruptTma | P::Mtc(_) | P::Cyc(_) | P::Cbr(_) | P::Mnt(_))
        || matches!(packet, P::Fup(_) | P::ModeExec { .. } | P::ModeTsx { .. } | P::Pip { .. } | P::Vmcs(_))
}

/// One PSB+, while it is being taken.
pub(crate) struct PsbPlus {
    position: u64,
    /// The address of its FUP. It has none while tracing is off.
    stated: Option<Address>,
    /// The flow before it was being followed.
    was_on: bool,
    /// That flow does not lead to the stated address.
    derailed: bool,
}

impl PsbPlus {
    /// Takes the packets that follow the PSB at `position`.
    pub(crate) fn take(position: u64, tracker: &mut FlowTracker<'_, impl Code, impl Sink>) {
        let stated = tracker.packets.ahead().take_while(is_status).find_map(|packet| match packet {
            Packet::Fup(ip) if ip.has_address() => Some(ip.expand(Address::NONE)),
            _ => None,
        });
        let was_on = matches!(tracker.state.flow, Flow::On | Flow::Interrupted { .. });
        let mut psb = PsbPlus { position, stated, was_on, derailed: false };
        psb.end_old_flow(tracker);
        let is_complete = PsbPlus::read_status(tracker);
        psb.begin_new_flow(is_complete, tracker);
    }

    /// Walks up to the stated address, and drops all that the hardware forgets at a PSB.
    fn end_old_flow(&mut self, tracker: &mut FlowTracker<'_, impl Code, impl Sink>) {
        tracker.follower.state.timing.on_flow_packet();
        tracker.state.last_ip = Some(Address::NONE);
        let walked = match self.stated {
            _ if !self.was_on => Ok(()),
            Some(address) if tracker.state.flow == Flow::On => tracker.follower.walk_to(address),
            // No TIP is deferred past a PSB, so bits that are left belong to no branch. Seams rely on there being none.
            None if tracker.follower.state.tnt.is_empty() => Ok(()),
            _ => Err(Cause::Mismatch),
        };
        if let Err(cause) = walked {
            tracker.lose(cause);
            self.derailed = self.stated.is_some();
        } else if self.stated.is_some() && matches!(tracker.state.flow, Flow::Lost { .. }) {
            // The flow resumes here with no branch, so only a gap can tell sinks that the two sides do not join.
            tracker.follower.walker.gap(Cause::Unrecorded, Address::NONE);
        }
        tracker.follower.walker.event(Event::Changed);
        tracker.follower.state.returns.clear();
        tracker.follower.state.tnt = TntQueue::EMPTY;
        let state = &mut *tracker.state;
        (state.deferral, state.pending) = (Deferral::NONE, PendingEvents::default());
        (state.pip_at, state.is_starting) = (None, false);
    }

    /// Returns whether a PSBEND came.
    fn read_status(tracker: &mut FlowTracker<'_, impl Code, impl Sink>) -> bool {
        loop {
            let before = tracker.packets;
            let packet = match tracker.packets.next() {
                Some(Ok(packet)) if is_status(&packet) || packet == Packet::PsbEnd => packet,
                _ => {
                    tracker.packets = before;
                    return false;
                }
            };
            match packet {
                Packet::Pad => continue,
                Packet::Fup(ip) => _ = tracker.state.expand(ip),
                Packet::ModeExec { isa, interrupts } => tracker.state.announced.mode = Some((isa, interrupts)),
                Packet::ModeTsx { in_tx, .. } => tracker.follower.walker.cursor.mode.set(Flags::IN_TX, in_tx),
                Packet::Pip { non_root, .. } => tracker.state.announced.guest = Some(non_root),
                Packet::PsbEnd => {
                    tracker.follower.state.timing.on_flow_packet();
                    return true;
                }
                _ => {
                    tracker.on_timing(packet);
                    continue;
                }
            }
            tracker.follower.state.timing.on_flow_packet();
        }
    }

    /// Takes up the time, the mode and the address that were stated, and tells the sink.
    fn begin_new_flow(&self, is_complete: bool, tracker: &mut FlowTracker<'_, impl Code, impl Sink>) {
        let follower = &mut tracker.follower;
        follower.set_time(follower.walker.cursor.time.max(follower.state.timing.last_tsc()));
        tracker.state.announced.apply(None, follower);
        follower.rescope(if self.was_on && !self.derailed { Reason::Restated } else { Reason::Resumed });
        if let Some(address) = self.stated {
            follower.rescope_at(address);
        }
        let address = self.stated.unwrap_or(Address::NONE);
        if self.stated.is_some() && follower.config.depth != Depth::Events {
            tracker.state.flow = Flow::On;
            follower.walker.go(address);
        } else if is_complete || !self.was_on {
            tracker.forget(Flow::Off);
            tracker.follower.state.returns.incomplete = false;
            tracker.follower.walker.go(Address::NONE);
        }
        tracker.state.left_at = address;
        let follower = &mut tracker.follower;
        let cycles = follower.state.timing.take_cycles();
        follower.walker.event(cycles);
        follower.walker.event(Event::Note(address, Note::Sync(self.position)));
        follower.tell_frequency(address);
        if self.derailed {
            follower.walker.branch(Branch::begin(address));
        }
        if self.stated.is_some() {
            tracker.visit(address);
        }
    }
}
