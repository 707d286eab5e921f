//! PSB+: the packets from a PSB to its PSBEND, which restate all that a decoder needs.

use unspool_flow::{Address, Branch, Cause, Code, Event, Flags, Note, Reason, Sink};

use crate::aside::PendingEvents;
use crate::decoder::{Flow, Run};
use crate::deferral::Deferral;
use crate::outcomes::TntQueue;
use crate::{Depth, Packet};

/// Whether a packet may stand between PSB and PSBEND.
fn is_status(packet: &Packet) -> bool {
    use Packet as P;
    matches!(packet, P::Pad | P::Tsc(_) | P::Tma { .. } | P::CorruptTma | P::Mtc(_) | P::Cyc(_) | P::Cbr(_) | P::Mnt(_))
        || matches!(packet, P::Fup(_) | P::ModeExec { .. } | P::ModeTsx { .. } | P::Pip { .. } | P::Vmcs(_))
}

impl<C: Code, S: Sink> Run<'_, C, S> {
    /// The PSB at `position` has just been parsed.
    pub(crate) fn on_psb(&mut self, position: u64) {
        self.state.clock.after_cyc = false;
        self.state.last_ip = Some(Address::NONE);
        let stated = self.packets.ahead().take_while(is_status).find_map(|packet| match packet {
            Packet::Fup(ip) if ip.has_address() => Some(ip.expand(Address::NONE)),
            _ => None,
        });
        let was_on = matches!(self.state.flow, Flow::On | Flow::Interrupted { .. });
        // No TIP is deferred past a PSB, so bits that are left belong to no branch. Seams rely on there being none.
        if was_on && stated.is_none() && !self.state.outcomes.is_empty() {
            self.lose(Cause::Mismatch);
        }
        let derailed = stated.filter(|_| was_on).is_some_and(|address| !self.walk_to_psb(address));
        if stated.is_some() && matches!(self.state.flow, Flow::Lost { .. }) && !derailed {
            // No branch marks where the flow is picked up here, so this is what keeps its two sides apart.
            self.walker.gap(Cause::Unrecorded, Address::NONE);
        }
        self.walker.event(Event::Changed);
        self.state.returns.clear();
        (self.state.outcomes, self.state.deferral) = (TntQueue::EMPTY, Deferral::after_psb(position));
        self.state.asides = PendingEvents::default();
        self.state.pip_at = None;

        let complete = self.read_status();
        self.set_time(self.walker.cursor.time.max(self.state.clock.tsc));
        self.arrive(None);
        self.rescope(if was_on && !derailed { Reason::Restated } else { Reason::Resumed });
        if let Some(address) = stated {
            self.rescope_at(address);
        }
        let address = stated.unwrap_or(Address::NONE);
        self.state.left_at = address;
        if stated.is_some() && self.config.depth != Depth::Events {
            self.state.flow = Flow::On;
            self.walker.go(address);
        } else if complete || !was_on {
            self.forget(Flow::Off);
            (self.state.returns.incomplete, self.state.left_at) = (false, address);
            self.walker.go(Address::NONE);
        }
        let cycles = self.take_cycles();
        self.walker.event(cycles);
        self.walker.event(Event::Note(address, Note::Sync(position)));
        self.tell_frequency(address);
        if derailed {
            self.walker.branch(Branch::begin(address));
        }
        if stated.is_some() {
            self.visit(address);
        }
    }

    /// Returns whether the code leads there.
    fn walk_to_psb(&mut self, address: Address) -> bool {
        let walked = if self.state.flow == Flow::On { self.walk_to(address) } else { Err(Cause::Mismatch) };
        walked.map_err(|cause| self.lose(cause)).is_ok()
    }

    /// Returns whether a PSBEND came.
    fn read_status(&mut self) -> bool {
        loop {
            let before = self.packets;
            match self.packets.next() {
                Some(Ok(Packet::PsbEnd)) => {
                    self.state.clock.after_cyc = false;
                    return true;
                }
                Some(Ok(packet)) if is_status(&packet) => self.on_status(packet),
                _ => {
                    self.packets = before;
                    return false;
                }
            }
        }
    }

    fn on_status(&mut self, packet: Packet) {
        match packet {
            Packet::Pad => return,
            Packet::Fup(ip) => _ = self.expand(ip),
            Packet::ModeExec { isa, interrupts } => self.state.announced.mode = Some((isa, interrupts)),
            Packet::ModeTsx { in_tx, .. } => self.walker.cursor.mode.set(Flags::IN_TX, in_tx),
            Packet::Pip { non_root, .. } => self.state.announced.guest = Some(non_root),
            _ => {}
        }
        self.on_timing(packet);
    }
}
