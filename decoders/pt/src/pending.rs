//! Packets that report something beside the flow: transactions, PTWRITE, power, counters and event trace.
//!
//! Most have no address of their own, and wait for the FUP that follows them.

use unspool_flow::{Address, Code, Event, EventData, Flags, Note, Sink};

use crate::Packet;
use crate::follower::Follower;
use crate::mode::Announced;

/// No FUP has more packets bound to it, and no counter record more items. Damaged trace may; the rest are dropped.
const LIMIT: usize = 256;

/// Something that happened at the address of the next FUP.
#[derive(Clone, Debug)]
enum PendingEvent {
    Note(Note),
    /// The announced mode takes effect, with no branch.
    Mode,
    /// Something that owns a FUP and is not reported.
    Silent,
}

/// The events that are waiting for a FUP, and the parts of those that take several packets.
#[derive(Clone, Debug, Default)]
pub(crate) struct PendingEvents {
    waiting: Vec<PendingEvent>,
    /// The FUP is theirs alone, and no TIP follows it.
    own_the_fup: bool,
    /// The EVD packets before a CFE.
    data: Vec<EventData>,
    /// The type of the last BBP, and the BIP packets before a BEP.
    group: u8,
    items: Vec<(u8, u8, u64)>,
}

impl PendingEvents {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn own_the_fup(&self) -> bool {
        self.own_the_fup
    }

    pub(crate) fn is_abort(&self) -> bool {
        self.waiting.iter().any(|event| match event {
            PendingEvent::Note(Note::Transaction(flags)) => flags.contains(Flags::TX_ABORT),
            _ => false,
        })
    }

    /// Takes a packet of PTWRITE, power, counters or event trace. Returns its note if that waits for no FUP.
    /// `is_on` says whether the flow is being followed.
    pub(crate) fn add(&mut self, packet: Packet, is_on: bool) -> Option<Note> {
        let (note, has_fup) = match packet {
            Packet::Ptw { payload, ip } => (Note::Payload { value: payload, exact: ip }, ip),
            Packet::Mwait(hints) => (Note::Wait(hints), true),
            // After an MWAIT it shares that packet's FUP.
            Packet::Pwre(state) => (Note::Sleep(state.into()), self.own_the_fup),
            Packet::Exstop { ip } => (Note::Stopped { exact: ip }, ip),
            Packet::Pwrx(state) => (Note::Wake(state), false),
            Packet::Bep { ip } => (Note::Counter(std::mem::take(&mut self.items).into()), ip),
            Packet::Cfe { kind, vector, ip } => {
                // Without a FUP of its own, it shares that of the interrupt that it describes.
                let shares = !ip && is_on;
                let note =
                    Note::Control { kind, vector, exact: ip || shares, data: std::mem::take(&mut self.data).into() };
                if shares {
                    self.wait(PendingEvent::Note(note), false);
                    return None;
                }
                (note, ip)
            }
            _ => {
                self.add_part(packet);
                return None;
            }
        };
        if !has_fup {
            return Some(note);
        }
        self.wait(PendingEvent::Note(note), true);
        None
    }

    fn add_part(&mut self, packet: Packet) {
        match packet {
            Packet::Bbp { kind, .. } => self.group = kind,
            Packet::Bip { id, value } => push_bounded(&mut self.items, (self.group, id, value)),
            Packet::Evd { kind, payload } => push_bounded(&mut self.data, (kind, payload)),
            Packet::Trig { ip: true, .. } => self.wait(PendingEvent::Silent, true),
            _ => {}
        }
    }

    /// Takes a MODE.Exec that a FUP follows.
    pub(crate) fn add_mode(&mut self) {
        self.wait(PendingEvent::Mode, true);
    }

    /// Takes a MODE.TSX that a FUP follows. After that of an abort comes a TIP.
    pub(crate) fn add_transaction(&mut self, in_tx: bool, abort: bool) {
        let mut flags = Flags::empty();
        flags.set(Flags::IN_TX, in_tx);
        flags.set(Flags::TX_ABORT, abort);
        self.wait(PendingEvent::Note(Note::Transaction(flags)), !abort);
    }

    fn wait(&mut self, event: PendingEvent, owns_the_fup: bool) {
        push_bounded(&mut self.waiting, event);
        self.own_the_fup |= owns_the_fup;
    }

    /// Reports the waiting events at `address`. Unless `by_fup`, a branch has shown that no FUP will come.
    pub(crate) fn release(
        &mut self,
        address: Address,
        by_fup: bool,
        announced: &mut Announced,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) {
        self.own_the_fup = false;
        for event in self.waiting.drain(..) {
            if by_fup {
                follower.date_event();
            }
            match event {
                PendingEvent::Note(note) => {
                    if let Note::Transaction(flags) = note {
                        follower.walker.cursor.mode.set(Flags::IN_TX, flags.contains(Flags::IN_TX));
                    }
                    follower.walker.event(Event::Note(address, note));
                }
                PendingEvent::Mode => announced.apply_at(address, follower),
                PendingEvent::Silent => {}
            }
        }
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() < LIMIT {
        list.push(item);
    }
}
