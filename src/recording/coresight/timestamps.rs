//! Finds out what clock a trace's timestamps are on, from those at both ends of some of its pieces.

use unspool_coresight::{Config, Landmark, landmarks};
use unspool_flow::Ticks;

use super::CoreSightSetup;
use crate::recording::fit::{self, CounterReading};
use crate::recording::turns::CpuTurns;
use crate::recording::{Clock, ClockKind, Nanos, Piece, Sideband, SidebandIndex, Stream, Trace};

/// So many pieces are looked at, spread evenly. The rate depends most on the first and the last.
const MOST_PIECES: usize = 64;
/// How far to look from an end of a piece, if less shows no timestamp. Linux has a sync mark every 4 KiB.
const REACHES: [usize; 3] = [1 << 10, 6 << 10, 256 << 10];
/// On perf's clock, a short trace may fall within one tick. It then has fewer timestamps than this.
const MOST_IN_A_TICK: usize = 32;

/// A timestamp that is not zero, and the thread that was running if it came between two of its instructions.
type Timestamp = (Ticks, Option<i32>);

/// The timestamps near the ends of one piece.
struct PieceEnds<'a> {
    stream: &'a Stream,
    piece: &'a Piece,
    config: Config,
    starts_in_sync: bool,
    head: Vec<Timestamp>,
    tail: Vec<Timestamp>,
}

fn timestamps(config: Config, bytes: &[u8]) -> Vec<Timestamp> {
    let (mut found, mut thread, mut is_on) = (Vec::new(), None, false);
    for (_, landmark) in landmarks(config, bytes) {
        match landmark {
            Landmark::Time(time) if time != Ticks(0) => found.push((time, thread.filter(|_| is_on))),
            Landmark::Thread(tid) => (thread, is_on) = (Some(tid as i32), true),
            Landmark::Exception | Landmark::TraceOn => is_on = false,
            _ => {}
        }
    }
    found
}

/// Whether two timestamps have instructions between them, and no pause.
fn times_flow(config: Config, bytes: &[u8]) -> bool {
    let (mut is_dated, mut has_run) = (false, false);
    for (_, landmark) in landmarks(config, bytes) {
        match landmark {
            Landmark::Time(_) if has_run => return true,
            Landmark::Time(_) => is_dated = true,
            Landmark::Flow | Landmark::Exception => has_run = is_dated,
            Landmark::TraceOn => (is_dated, has_run) = (false, false),
            _ => {}
        }
    }
    false
}

impl<'a> PieceEnds<'a> {
    fn read(stream: &'a Stream, piece: &'a Piece, config: Config) -> PieceEnds<'a> {
        let (bytes, len) = (&piece.bytes[..], piece.bytes.len());
        let nearest = |part: &dyn Fn(usize) -> &'a [u8]| {
            let mut found = REACHES.into_iter().map(|reach| timestamps(config, part(reach.min(len))));
            found.find(|found| !found.is_empty()).unwrap_or_default()
        };
        let first = landmarks(config, &bytes[..len.min(REACHES[1])]).next();
        PieceEnds {
            stream,
            piece,
            config,
            // Sinks pad with zeros, and Linux pads a TRBE buffer with Ignore packets.
            starts_in_sync: first.is_some_and(|(at, _)| bytes[..at].iter().all(|byte| matches!(byte, 0 | 0x70))),
            head: nearest(&|reach| &bytes[..reach]),
            tail: nearest(&|reach| &bytes[len - reach..]),
        }
    }

    /// Its outermost timestamps, between the records that it ran between. `turns` narrow that down to a thread's.
    fn readings(&self, sideband: &Sideband, turns: Option<&CpuTurns>) -> Vec<CounterReading> {
        let bounds = &self.stream.bounds;
        let index = bounds.partition_point(|bound| bound.end <= self.piece.start);
        let Some(bound) = bounds.get(index) else { return Vec::new() };
        let time = |record: SidebandIndex| {
            let record = Some(record.0 as usize).filter(|record| *record < sideband.len())?;
            Some(sideband.time(record)).filter(|time| *time != Nanos(0))
        };
        let time_before = |moment: SidebandIndex| time(SidebandIndex(moment.0.checked_sub(1)?));
        let follows_aux = bounds[..index].last().is_some_and(|it| it.moment == bound.since && it.moment < bound.moment);
        let after = if follows_aux { time(bound.since) } else { time_before(bound.since) };
        let reading = |ticks| CounterReading {
            ticks,
            after,
            before: time(bound.moment),
            follows_start: self.starts_in_sync && after.is_some(),
        };
        let in_turn = |&(ticks, thread): &Timestamp| {
            let turns = turns?.between(self.stream.cpu?, bound.since, bound.moment);
            let mut own = turns.iter().filter(|turn| Some(turn.tid) == thread);
            let first = own.next()?;
            let until = own.next_back().unwrap_or(first).until.min(bound.moment);
            Some(CounterReading { after: time_before(first.since).max(after), before: time(until), ..reading(ticks) })
        };
        let has_thread = |timestamp: &&Timestamp| timestamp.1.is_some();
        let outermost = [self.head.first(), self.tail.last()].into_iter().flatten().map(|&(ticks, _)| reading(ticks));
        let of_threads = [self.head.iter().find(has_thread), self.tail.iter().rfind(has_thread)];
        outermost.chain(of_threads.into_iter().flatten().filter_map(in_turn)).collect()
    }
}

/// A sample of a trace's timestamps.
pub(in crate::recording) struct TimestampSample<'a>(Vec<PieceEnds<'a>>);

impl<'a> TimestampSample<'a> {
    pub fn of(trace: &'a Trace, setup: &CoreSightSetup) -> TimestampSample<'a> {
        let pieces = |(index, stream): (usize, &'a Stream)| stream.pieces.iter().map(move |piece| (index, piece));
        let mut pieces: Vec<_> = trace.streams.iter().enumerate().flat_map(pieces).collect();
        pieces.sort_by_key(|(_, piece)| piece.file_offset);
        let count = pieces.len().min(MOST_PIECES);
        let chosen = (0..count).map(|number| pieces[number * (pieces.len() - 1) / (count - 1).max(1)]);
        let read = |(index, piece): (usize, &'a Piece)| {
            PieceEnds::read(&trace.streams[index], piece, setup.sources[index].config_at(piece.start))
        };
        TimestampSample(chosen.map(read).collect())
    }

    fn ticks(&self) -> impl Iterator<Item = Ticks> {
        self.0.iter().flat_map(|ends| ends.head.iter().chain(&ends.tail)).map(|&(ticks, _)| ticks)
    }

    /// Whether the clock is ever read while tracing goes on. A piece may end with a flush that does, so both ends count.
    pub fn times_any_flow(&self) -> bool {
        let in_piece = |&PieceEnds { piece, config, .. }: &PieceEnds<'_>| {
            let (bytes, len) = (&piece.bytes[..], piece.bytes.len());
            let reach = REACHES[2].min(len);
            times_flow(config, &bytes[..reach]) || reach < len && times_flow(config, &bytes[len - reach..])
        };
        self.0.is_empty() || self.0.iter().any(in_piece)
    }

    /// The median of the steps from one timestamp to the next that differs.
    pub fn usual_step(&self) -> Option<u64> {
        let pairs = self.0.iter().flat_map(|ends| [&ends.head, &ends.tail]).flat_map(|part| part.windows(2));
        let mut steps: Vec<u64> = pairs.filter(|it| it[0].0 < it[1].0).map(|it| it[1].0 - it[0].0).collect();
        steps.sort_unstable();
        steps.get(steps.len() / 2).copied()
    }

    /// The clock that the trace really has, where it was taken to have `trace.clock_kind`.
    pub fn judge(&self, trace: &Trace, sideband: &Sideband, perf_clock: Option<Clock>) -> (Clock, ClockKind) {
        let (first, count) = (self.ticks().next(), self.0.iter().map(|ends| ends.head.len()).sum::<usize>());
        let most_alike = if trace.clock_kind == ClockKind::Ticks { 1 } else { MOST_IN_A_TICK };
        let stands_still = first.is_none() || count > most_alike && self.ticks().all(|ticks| Some(ticks) == first);
        if stands_still && !self.0.is_empty() {
            return (Clock::IDENTITY, ClockKind::Stopped);
        } else if trace.clock_kind != ClockKind::Ticks {
            return (trace.clock, trace.clock_kind);
        }
        let fitted = sideband.is_timed().then(|| self.fit(trace, sideband, perf_clock));
        fitted.flatten().unwrap_or((Clock::IDENTITY, ClockKind::Ticks))
    }

    fn fit(&self, trace: &Trace, sideband: &Sideband, perf_clock: Option<Clock>) -> Option<(Clock, ClockKind)> {
        let readings = |turns| self.0.iter().flat_map(|ends| ends.readings(sideband, turns)).collect::<Vec<_>>();
        let by_buffers = readings(None);
        // Old kernels and simpleperf do not say when the trace has perf's own counter.
        if let Some(clock) = perf_clock.filter(|clock| fit::agrees(*clock, &by_buffers)) {
            return Some((clock, ClockKind::Perf));
        }
        // The kernel's own trace goes on past the record of a switch.
        let turns = Some(CpuTurns::new(sideband)).filter(|turns| turns.has_switches && !trace.traces_kernel);
        turns.as_ref().and_then(|turns| fit::fit(&readings(Some(turns)))).or_else(|| fit::fit(&by_buffers))
    }
}
