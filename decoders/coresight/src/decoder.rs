//! Drives one stream: finds sync marks, runs the protocol of each chunk's trace unit, and halts at seams.

use std::sync::Arc;

use unspool_flow::internal::Walker;
use unspool_flow::{Address, Cause, Chunk, Code, Cursor, Decoder, Graphs, Halt, Isa, Join, Sink, Targets};

use crate::config::{Config, Unit};
use crate::etm3::Etm3;
use crate::etm4::Etm4;
use crate::follow::{Breaks, FlowState, FollowRules, Follower, Reporting};
use crate::protocol::{Input, NextTimestamp, Protocol};
use crate::ptm::Ptm;
use crate::reader::{ParseError, Reader, find_sync};

/// Decodes the trace of one CPU or one thread, with the formatter's frames removed.
///
/// A chunk that does not [continue](Join::Continues) the one before has to be read from its first A-sync on.
/// A seam is passed with the first atoms that follow an A-sync and the address and context that it brings.
#[derive(Clone)]
pub struct CoreSight {
    /// From which position on each trace unit wrote the stream. Never empty.
    units: Arc<[(u64, Config)]>,
    reporting: Reporting,
    position: u64,
    /// The last run had no seam to stop at, and read its chunk to the end.
    has_ended: bool,
    phase: Phase,
    next_timestamp: NextTimestamp,
    state: FlowState,
    cursor: Cursor,
}

/// Whether the decoder knows where packets start, and if so the state of its protocol.
#[derive(Clone, PartialEq)]
enum Phase {
    /// At the start of a chunk. What precedes its first A-sync is a gap.
    Starting,
    /// Looking for an A-sync, after a gap that has been reported.
    Searching,
    Etm4(Etm4),
    Etm3(Etm3),
    Ptm(Ptm),
}

impl CoreSight {
    /// A decoder for the trace of one trace unit.
    pub fn new(config: Config) -> CoreSight {
        CoreSight::at_start(Arc::new([(0, config)]), Reporting { time: true, cycles: false, breaks: Breaks::Never })
    }

    fn at_start(units: Arc<[(u64, Config)]>, reporting: Reporting) -> CoreSight {
        CoreSight {
            units,
            reporting,
            position: 0,
            has_ended: false,
            phase: Phase::Starting,
            next_timestamp: NextTimestamp::default(),
            state: FlowState::default(),
            cursor: Cursor::new(Isa::A64),
        }
    }

    /// Says that other trace units take over, each at the start of a chunk, as when a thread moves between CPUs.
    /// The positions must ascend.
    pub fn with_changes(self, changes: impl IntoIterator<Item = (u64, Config)>) -> CoreSight {
        CoreSight { units: self.units.iter().copied().chain(changes).collect(), ..self }
    }

    /// Whether to heed timestamps, as is the default.
    pub fn with_time(self, time: bool) -> CoreSight {
        CoreSight { reporting: Reporting { time, ..self.reporting }, ..self }
    }

    /// Whether to report [`Note::Cycles`](unspool_flow::Note::Cycles), as is not the default.
    pub fn with_cycles(self, cycles: bool) -> CoreSight {
        CoreSight { reporting: Reporting { cycles, ..self.reporting }, ..self }
    }

    /// Where to take a pause in the trace for a break in the flow. The default is [`Breaks::Never`].
    pub fn with_breaks(self, breaks: Breaks) -> CoreSight {
        CoreSight { reporting: Reporting { breaks, ..self.reporting }, ..self }
    }

    fn config_at(&self, position: u64) -> Config {
        self.units[self.units.partition_point(|&(start, _)| start <= position) - 1].1
    }
}

impl Phase {
    /// Goes to the next A-sync, if the chunk has one.
    fn synchronize(
        &mut self,
        config: Config,
        input: &mut Input<'_>,
        follower: &mut Follower<'_, impl Code, impl Sink>,
    ) {
        let rest = &input.reader.bytes[input.reader.at..];
        let found = find_sync(rest, config.sync_zeros());
        let skipped = &rest[..found.unwrap_or(rest.len())];
        // Sinks pad with zeros, and Linux pads a TRBE buffer with Ignore packets.
        if *self == Phase::Starting && skipped.iter().any(|byte| !matches!(byte, 0 | 0x70)) {
            follower.walker.gap(Cause::Unsynced, Address::NONE);
        }
        input.reader.at += skipped.len();
        *self = match (found, config.0) {
            (None, _) => Phase::Searching,
            (Some(_), Unit::Etm4(config)) => Phase::Etm4(Etm4::new(config)),
            (Some(_), Unit::Etm3(config)) => Phase::Etm3(Etm3::new(config)),
            (Some(_), Unit::Ptm(config)) => Phase::Ptm(Ptm::new(config)),
        };
    }
}

/// Runs a protocol until it halts or loses sync.
#[inline(never)]
fn drive(
    protocol: &mut impl Protocol,
    seam: u64,
    input: &mut Input<'_>,
    follower: &mut Follower<'_, impl Code, impl Sink>,
) -> Option<Halt> {
    loop {
        let at = input.reader.at;
        if at == input.reader.bytes.len() {
            return Some(Halt::End);
        }
        follower.walker.cursor.context.position = input.position();
        match protocol.advance(input, follower) {
            Ok(()) if follower.state.has_passed(seam) => return Some(Halt::Seam),
            Ok(()) if follower.walker.sink.is_full() => return Some(Halt::Full),
            Ok(()) => {}
            Err(ParseError::Cut) => input.reader.at = input.reader.bytes.len(),
            Err(ParseError::Bad) => {
                follower.lose(Cause::BadPacket);
                input.reader.at = at + 1;
                return None;
            }
        }
    }
}

impl Decoder for CoreSight {
    fn find_sync(&self, bytes: &[u8]) -> Option<usize> {
        // The trace units of one stream are all of one generation.
        find_sync(bytes, self.units[0].1.sync_zeros())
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
        if self.has_ended && chunk.start < self.position {
            *self = CoreSight::at_start(self.units.clone(), self.reporting);
        }
        if self.state.has_passed(seam) {
            return Halt::Seam;
        }
        let at = self.position.saturating_sub(chunk.start);
        if at >= chunk.bytes.len() as u64 {
            return Halt::End;
        }
        let config = self.config_at(chunk.start);
        let rules = FollowRules::new(config, self.reporting);
        let walker = Walker::new(&mut self.cursor, graphs, targets, code, sink);
        let mut follower = Follower { state: &mut self.state, walker, rules };
        let next_timestamp = rules.time.then_some(&mut self.next_timestamp);
        let mut input =
            Input { reader: Reader { bytes: chunk.bytes, at: at as usize }, start: chunk.start, next_timestamp };
        follower.walker.cursor.context.position = input.position();
        if at == 0 && chunk.join != Join::Continues {
            let loss = match chunk.join {
                Join::AfterLoss => Some(Cause::Unrecorded),
                Join::AfterDrop => Some(Cause::Dropped),
                _ => None,
            };
            follower.restart(loss);
            self.phase = if loss.is_some() { Phase::Searching } else { Phase::Starting };
        }
        loop {
            let halt = match &mut self.phase {
                Phase::Etm4(protocol) => drive(protocol, seam, &mut input, &mut follower),
                Phase::Etm3(protocol) => drive(protocol, seam, &mut input, &mut follower),
                Phase::Ptm(protocol) => drive(protocol, seam, &mut input, &mut follower),
                _ if input.reader.peek().is_none() => Some(Halt::End),
                phase => {
                    phase.synchronize(config, &mut input, &mut follower);
                    continue;
                }
            };
            let Some(halt) = halt else {
                self.phase = Phase::Searching;
                continue;
            };
            (self.position, self.has_ended) = (input.position(), halt == Halt::End && seam == u64::MAX);
            return halt;
        }
    }

    fn finish(&mut self, graphs: &Graphs, targets: &mut Targets, code: &mut impl Code, sink: &mut impl Sink) {
        let rules = FollowRules::new(self.config_at(self.position.saturating_sub(1)), self.reporting);
        let walker = Walker::new(&mut self.cursor, graphs, targets, code, sink);
        Follower { state: &mut self.state, walker, rules }.finish();
    }

    fn agrees(&self, other: &Self, graphs: &Graphs) -> bool {
        (self.position, &self.phase) == (other.position, &other.phase)
            && self.state.agrees(&other.state, graphs)
            && self.cursor.agrees(&other.cursor, graphs)
    }
}
