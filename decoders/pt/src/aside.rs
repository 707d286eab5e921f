//! Packets that report something beside the flow: transactions, PTWRITE, power, counters and event trace.
//!
//! Most have no address of their own, and wait for the FUP that follows them.

use unspool_flow::{Address, Code, Event, EventData, Flags, Note, Sink};

use crate::Packet;
use crate::decoder::{Flow, Run};

/// No FUP has more packets bound to it, and no counter record more items. Damaged trace may; the rest are dropped.
const LIMIT: usize = 256;

#[derive(Clone, Debug)]
enum PendingEvent {
    Note(Note),
    /// The announced mode takes effect, with no branch.
    Mode,
    /// Something that owns a FUP and is not reported.
    Silent,
}

/// What is waiting for a FUP.
#[derive(Clone, Debug, Default)]
pub(crate) struct PendingEvents {
    waiting: Vec<PendingEvent>,
    /// The FUP is theirs alone, and no TIP follows it.
    own_the_fup: bool,
    data: Vec<EventData>,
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
        let aborts = |aside: &PendingEvent| matches!(aside, PendingEvent::Note(Note::Transaction(f)) if f.contains(Flags::TX_ABORT));
        self.waiting.iter().any(aborts)
    }

    fn wait(&mut self, aside: PendingEvent, owns_the_fup: bool) {
        push_bounded(&mut self.waiting, aside);
        self.own_the_fup |= owns_the_fup;
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() < LIMIT {
        list.push(item);
    }
}

impl<C: Code, S: Sink> Run<'_, C, S> {
    pub(crate) fn on_aside(&mut self, packet: Packet) {
        let asides = &mut self.state.asides;
        match packet {
            Packet::ModeExec { isa, interrupts } => {
                self.state.announced.mode = Some((isa, interrupts));
                if matches!(self.packets.ahead().next(), Some(Packet::Fup(_))) {
                    self.state.asides.wait(PendingEvent::Mode, true);
                }
            }
            Packet::ModeTsx { in_tx, abort } => self.on_transaction(in_tx, abort),
            Packet::Ptw { payload, ip } => self.note(Note::Payload { value: payload, exact: ip }, ip),
            Packet::Mwait(hints) => asides.wait(PendingEvent::Note(Note::Wait(hints)), true),
            Packet::Pwre(state) => {
                let after_mwait = asides.own_the_fup;
                self.note(Note::Sleep(state.into()), after_mwait);
            }
            Packet::Exstop { ip: true } => self.note(Note::Stopped { exact: true }, true),
            Packet::Exstop { ip: false } => {
                // An MWAIT shares this packet's FUP, so it has none either.
                self.release_asides(self.last_address(), true);
                self.note(Note::Stopped { exact: false }, false);
            }
            Packet::Pwrx(state) => self.note(Note::Wake(state), false),
            Packet::Bbp { kind, .. } => asides.group = kind,
            Packet::Bip { id, value } => push_bounded(&mut asides.items, (asides.group, id, value)),
            Packet::Bep { ip } => {
                let items = std::mem::take(&mut asides.items).into();
                self.note(Note::Counter(items), ip);
            }
            Packet::Evd { kind, payload } => push_bounded(&mut asides.data, (kind, payload)),
            Packet::Cfe { kind, vector, ip } => {
                let data = std::mem::take(&mut asides.data).into();
                // Without a FUP of its own, it shares that of the interrupt that it describes.
                let shares = !ip && self.state.flow == Flow::On;
                let note = Note::Control { kind, vector, exact: ip || shares, data };
                if shares { asides.wait(PendingEvent::Note(note), false) } else { self.note(note, ip) }
            }
            Packet::Trig { ip: true, .. } => asides.wait(PendingEvent::Silent, true),
            _ => {}
        }
    }

    fn on_transaction(&mut self, in_tx: bool, abort: bool) {
        if self.is_enabled() && matches!(self.packets.ahead().next(), Some(Packet::Fup(_))) {
            let mut flags = Flags::empty();
            flags.set(Flags::IN_TX, in_tx);
            flags.set(Flags::TX_ABORT, abort);
            self.state.asides.wait(PendingEvent::Note(Note::Transaction(flags)), !abort);
        } else {
            self.walker.cursor.mode.set(Flags::IN_TX, in_tx);
            self.walker.event(Event::Changed);
        }
    }

    /// Reports a note now, or when its FUP has come.
    fn note(&mut self, note: Note, has_fup: bool) {
        if has_fup {
            self.state.asides.wait(PendingEvent::Note(note), true);
        } else {
            self.date_event();
            self.walker.event(Event::Note(self.last_address(), note));
        }
    }

    /// Reports what was waiting. Unless `by_fup`, a branch has shown that no FUP will come.
    pub(crate) fn release_asides(&mut self, address: Address, by_fup: bool) {
        self.state.asides.own_the_fup = false;
        for aside in std::mem::take(&mut self.state.asides.waiting) {
            if by_fup {
                self.date_event();
            }
            match aside {
                PendingEvent::Note(note) => {
                    if let Note::Transaction(flags) = note {
                        self.walker.cursor.mode.set(Flags::IN_TX, flags.contains(Flags::IN_TX));
                    }
                    self.walker.event(Event::Note(address, note));
                }
                PendingEvent::Mode => self.change_mode(address),
                PendingEvent::Silent => {}
            }
        }
    }

    fn change_mode(&mut self, address: Address) {
        if let Some((_, enabled)) = self.state.announced.mode.filter(|_| !self.toggle().is_empty()) {
            self.walker.event(Event::Note(address, Note::Interrupts { enabled, by: None }));
        }
        self.arrive(None);
        self.walker.event(Event::Changed);
    }
}
