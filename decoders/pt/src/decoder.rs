//! The decoder's state, and the loop that hands each packet to the part that knows its meaning.

use memchr::memmem;
use unspool_flow::{
    Address, Cause, Chunk, Code, Cursor, Decoder, Graphs, Halt, Isa, Join, Sink, Targets, Ticks, Walker,
};

use crate::aside::PendingEvents;
use crate::clock::{Clock, CycleCount};
use crate::deferral::Deferral;
use crate::outcomes::TntQueue;
use crate::packet::PSB;
use crate::returns::Returns;
use crate::{Config, Depth, Ip, Packet, Packets, ParseError};

/// A run pauses after about this many bytes without the seam that it was asked for.
const LONGEST_RUN: usize = 16 << 20;

/// What is known of the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// Not even where packets start.
    Unsynced,
    /// Untraced code is running.
    Off,
    /// The cursor stands on it.
    On,
    /// A FUP has led it to where it is interrupted, and a TIP has yet to say by what.
    Interrupted { abort: bool },
    /// Packets were dropped. A FUP or TIP.PGE says where it resumes.
    Overflowed,
    /// It is waiting for the next address. After `missing_code`, most addresses will be in that same code.
    Lost { missing_code: bool },
}

/// What MODE.Exec and PIP packets have announced for the next transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Announced {
    pub(crate) mode: Option<(Isa, bool)>,
    pub(crate) guest: Option<bool>,
}

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub(crate) flow: Flow,
    pub(crate) outcomes: TntQueue,
    pub(crate) deferral: Deferral,
    /// What compressed addresses build on; `None` after lost trace.
    pub(crate) last_ip: Option<Address>,
    /// Where the flow last was, for events that come while it is off.
    pub(crate) left_at: Address,
    pub(crate) announced: Announced,
    pub(crate) returns: Returns,
    pub(crate) asides: PendingEvents,
    pub(crate) clock: Clock,
    pub(crate) cycles: CycleCount,
    /// The frequency that the sink has been told.
    pub(crate) told_ratio: u8,
    /// The cursor's instructions at the last reading of the clock.
    pub(crate) clocked_at: u64,
    /// The cursor's instructions at the last PIP.
    pub(crate) pip_at: Option<u64>,
    item_size: u8,
    cut_short: bool,
}

impl State {
    fn new() -> State {
        State {
            flow: Flow::Unsynced,
            outcomes: TntQueue::EMPTY,
            deferral: Deferral::after_psb(0),
            last_ip: None,
            left_at: Address::NONE,
            announced: Announced::default(),
            returns: Returns::new(),
            asides: PendingEvents::default(),
            clock: Clock::default(),
            cycles: CycleCount::default(),
            told_ratio: 0,
            clocked_at: 0,
            pip_at: None,
            item_size: 0,
            cut_short: false,
        }
    }
}

/// Decodes one stream of Intel PT. Its seams are the ends of PSB+.
#[derive(Clone, Debug)]
pub struct PtDecoder {
    config: Config,
    cursor: Cursor,
    state: State,
    position: u64,
    last_seam: Option<u64>,
}

impl PtDecoder {
    /// A decoder at the start of a stream.
    pub fn new(config: Config) -> PtDecoder {
        PtDecoder { config, cursor: Cursor::new(Isa::X86_64), state: State::new(), position: 0, last_seam: None }
    }
}

impl Decoder for PtDecoder {
    fn find_sync(&self, bytes: &[u8]) -> Option<usize> {
        find_psb(bytes)
    }

    fn seek(&mut self, position: u64) {
        self.position = position;
    }

    fn position(&self) -> u64 {
        self.position
    }

    fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    fn run(
        &mut self,
        chunk: Chunk<'_>,
        seam: u64,
        graphs: &Graphs,
        targets: &mut Targets,
        code: &mut impl Code,
        sink: &mut impl Sink,
    ) -> Halt {
        if self.last_seam.is_some_and(|last| last >= seam) {
            return Halt::Seam;
        }
        let mut packets = Packets::new(chunk.bytes, self.config.errata);
        packets.at = usize::try_from(self.position.saturating_sub(chunk.start)).unwrap_or(usize::MAX);
        if packets.at >= chunk.bytes.len() {
            return Halt::End;
        }
        packets.item_size = self.state.item_size;
        let walker = Walker::new(&mut self.cursor, graphs, targets, code, sink);
        let mut run = Run { walker, state: &mut self.state, config: &self.config, packets, chunk };
        let halt = run.until(seam, &mut self.last_seam);
        self.position = chunk.start + run.packets.at as u64;
        self.state.item_size = run.packets.item_size;
        halt
    }

    fn finish(&mut self, _: &Graphs, _: &mut Targets, _: &mut impl Code, _: &mut impl Sink) {}

    fn agrees(&self, other: &PtDecoder, graphs: &Graphs) -> bool {
        // The return stack, the outcomes and the asides are empty at every seam.
        let summary = |decoder: &PtDecoder| {
            let state = &decoder.state;
            let unclocked = (state.clock.now != Ticks(0)).then(|| decoder.cursor.instructions - state.clocked_at);
            let flow = (state.flow, state.last_ip, state.left_at, state.announced);
            (decoder.position, decoder.last_seam, flow, state.told_ratio, state.cycles, unclocked)
        };
        summary(self) == summary(other)
            && self.state.clock.agrees(&other.state.clock, &self.config)
            && self.cursor.agrees(&other.cursor, graphs)
    }
}

/// The bytes before a PSB may look like its start, so the last 16 of a longer run are the packet.
fn find_psb(bytes: &[u8]) -> Option<usize> {
    let first = memmem::find(bytes, &PSB)?;
    let run = bytes[first..].chunks_exact(2).take(2 * PSB.len()).take_while(|pair| *pair == &PSB[..2]).count();
    Some(first + 2 * run % PSB.len())
}

/// A decoder at work on one chunk.
pub(crate) struct Run<'a, C, S> {
    pub(crate) walker: Walker<'a, C, S>,
    pub(crate) state: &'a mut State,
    pub(crate) config: &'a Config,
    pub(crate) packets: Packets<'a>,
    pub(crate) chunk: Chunk<'a>,
}

impl<C: Code, S: Sink> Run<'_, C, S> {
    fn until(&mut self, seam: u64, last_seam: &mut Option<u64>) -> Halt {
        if self.packets.at == 0 {
            self.join();
        }
        let pause_at = self.packets.at.saturating_add(LONGEST_RUN);
        loop {
            if self.state.flow == Flow::Unsynced || self.config.depth == Depth::SyncMarks {
                let rest = &self.packets.bytes[self.packets.at..];
                // The slack shows where the PSB lies in a run that starts before the limit.
                let near = &rest[..rest.len().min(LONGEST_RUN + 8 * PSB.len())];
                let distance = find_psb(near).unwrap_or(near.len());
                if near.len() < rest.len() && distance >= LONGEST_RUN + PSB.len() {
                    self.packets.at += LONGEST_RUN;
                    return Halt::Pause;
                }
                self.packets.at += distance;
            }
            if self.take_common_packets() {
                return Halt::Full;
            }
            self.mark_position();
            match self.packets.next() {
                None => return Halt::End,
                Some(Ok(Packet::Psb)) => {
                    let position = *last_seam.insert(self.walker.cursor.cue.position);
                    self.on_psb(position);
                    if position >= seam {
                        return Halt::Seam;
                    }
                }
                Some(Ok(packet)) => self.on_packet(packet),
                Some(Err(error)) => self.on_error(error),
            }
            if self.walker.sink.is_full() {
                return Halt::Full;
            }
            if self.packets.at >= pause_at {
                return Halt::Pause;
            }
        }
    }

    #[inline]
    pub(crate) fn mark_position(&mut self) {
        self.walker.cursor.cue.position = self.chunk.start + self.packets.at as u64;
    }

    fn join(&mut self) {
        self.mark_position();
        let cut_short = std::mem::take(&mut self.state.cut_short);
        match self.chunk.join {
            _ if self.state.flow == Flow::Unsynced && self.state.clock.now == Ticks(0) => {}
            Join::Continues if cut_short => self.on_error(ParseError::Invalid),
            Join::Continues => {}
            join @ (Join::AfterLoss | Join::AfterDrop) => {
                let cause = if join == Join::AfterDrop { Cause::Dropped } else { Cause::Unrecorded };
                self.walker.gap(cause, self.walker.address());
                self.forget(Flow::Lost { missing_code: false });
                self.state.last_ip = None;
                self.state.deferral.has_lost_tnt = true;
                self.state.clock.lose_crystal();
            }
            _ => {
                self.walker.gap(Cause::Unrecorded, self.walker.address());
                *self.state = State { told_ratio: self.state.told_ratio, ..State::new() };
            }
        }
    }

    #[inline(always)]
    fn on_packet(&mut self, packet: Packet) {
        match packet {
            Packet::Pad => return,
            Packet::Cyc(count) => return self.on_cyc(count),
            Packet::Mtc(mtc) => self.on_mtc(mtc),
            _ => self.on_rare_packet(packet),
        }
        self.state.clock.after_cyc = false;
    }

    #[inline(never)]
    fn on_rare_packet(&mut self, packet: Packet) {
        self.age_cycles();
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
                self.state.clock.lose_crystal();
            }
            // The rest of a PSB+ that a chunk's end cut in two: its FUP was no interrupt.
            Packet::PsbEnd if matches!(self.state.flow, Flow::Interrupted { .. }) => self.state.flow = Flow::On,
            Packet::Pip { non_root, .. } => {
                self.state.announced.guest = Some(non_root).filter(|guest| *guest != self.walker.cursor.cue.guest);
                self.state.pip_at = Some(self.walker.cursor.instructions);
            }
            Packet::Tsc(_) | Packet::Tma { .. } => self.on_timing(packet),
            Packet::Cbr(_) => {
                self.on_timing(packet);
                self.tell_frequency(self.last_address());
            }
            _ => self.on_aside(packet),
        }
    }

    #[cold]
    fn on_error(&mut self, error: ParseError) {
        if error == ParseError::CutShort {
            self.state.cut_short = true;
            self.packets.at = self.packets.bytes.len();
        } else {
            self.lose(Cause::BadPacket);
            self.state.flow = Flow::Unsynced;
            self.state.clock.lose_crystal();
        }
    }

    /// The address of a packet that has one, if enough is known to expand it.
    #[inline]
    pub(crate) fn expand(&mut self, ip: Ip) -> Option<Address> {
        let last = self.state.last_ip.or(ip.is_whole().then_some(Address::NONE)).filter(|_| ip.has_address())?;
        Some(*self.state.last_ip.insert(ip.expand(last)))
    }

    /// Where the flow is, or last was.
    pub(crate) fn last_address(&self) -> Address {
        Some(self.walker.address()).filter(|address| *address != Address::NONE).unwrap_or(self.state.left_at)
    }

    pub(crate) fn is_enabled(&self) -> bool {
        matches!(self.state.flow, Flow::On | Flow::Interrupted { .. } | Flow::Lost { .. })
    }

    /// Reports a gap where the cursor stands, and waits for the next address.
    #[cold]
    pub(crate) fn lose(&mut self, cause: Cause) {
        // perf's estimate includes the branch that the trace contradicts.
        let at_branch = matches!(cause, Cause::Mismatch | Cause::UnknownCaller) && self.state.flow == Flow::On;
        self.estimate_time(at_branch.into());
        self.walker.gap(cause, self.walker.address());
        let dropped = if self.state.outcomes.is_empty() { self.state.deferral.dropped } else { self.state.outcomes };
        self.forget(Flow::Lost { missing_code: cause.is_lack_of_code() });
        self.state.deferral.dropped = dropped;
    }

    /// Drops all that belongs to the flow before a gap.
    pub(crate) fn forget(&mut self, flow: Flow) {
        self.state.flow = flow;
        (self.state.outcomes, self.state.deferral.dropped) = (TntQueue::EMPTY, TntQueue::EMPTY);
        self.state.left_at = Address::NONE;
        self.state.asides = PendingEvents::default();
        self.state.returns.clear();
        self.state.returns.incomplete = true;
    }
}
