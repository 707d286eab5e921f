//! Finds the parts of a stream that a selection needs, by reading the time at its seams.

use std::ops::RangeInclusive;

use unspool_flow::{Decoder, Targets, Ticks};

use super::{Discard, Segment, StreamSource};
use crate::decode::{Detail, Session};
use crate::machine::ThreadId;
use crate::recording::{Nanos, SidebandIndex};

/// The part of a recording that was asked for. An empty list excludes nothing.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// In order.
    pub times: Vec<RangeInclusive<Nanos>>,
    pub cpus: Vec<RangeInclusive<u32>>,
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
}

impl Selection {
    /// What has no time passes.
    #[inline]
    pub fn has_time(&self, time: Nanos) -> bool {
        self.times.is_empty() || time == Nanos(0) || self.times.iter().any(|range| range.contains(&time))
    }

    /// What has no CPU passes.
    #[inline]
    pub fn has_cpu(&self, cpu: Option<u32>) -> bool {
        self.cpus.is_empty() || cpu.is_none_or(|cpu| self.cpus.iter().any(|range| range.contains(&cpu)))
    }

    #[inline]
    pub fn has_thread(&self, pid: i32, tid: i32) -> bool {
        (self.pids.is_empty() || self.pids.contains(&pid)) && (self.tids.is_empty() || self.tids.contains(&tid))
    }

    /// The same from the start of the trace on, for state that is carried along.
    pub fn with_all_before(self) -> Selection {
        let end = self.times.iter().map(|range| *range.end()).max();
        Selection { times: end.map(|end| Nanos(0)..=end).into_iter().collect(), ..self }
    }

    fn names_threads(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty()
    }
}

/// A span of the trace's own time.
type TimeWindow = RangeInclusive<Ticks>;

const WHOLE: Segment = Segment { start: None, end: u64::MAX, after_skip: false };

impl StreamSource<'_> {
    /// The spans of this stream that may hold something of `selection`, in order.
    pub fn spans(&self, selection: &Selection, targets: &mut Targets) -> Vec<Segment> {
        match self.start.filter(|_| selection.has_cpu(self.trace.streams[self.stream].cpu)) {
            None => return Vec::new(),
            Some(start) if start.skip != 0 => return vec![Segment { start: start.seam, after_skip: true, ..WHOLE }],
            Some(_) => {}
        }
        let Some(windows) = self.windows(selection) else { return vec![WHOLE] };
        let mut spans: Vec<Segment> = Vec::new();
        let mut covered = Ticks(0);
        for window in windows {
            if *window.end() < covered {
                continue;
            }
            let from = spans.last().map_or(0, |span| span.end);
            if from == u64::MAX {
                break;
            }
            let found = self.divide(from, *window.start(), targets).and_then(|(start, _)| {
                Some((start, self.divide(start.unwrap_or(from), Ticks(window.end().0.saturating_add(1)), targets)?.1))
            });
            let Some((start, after)) = found else { return vec![WHOLE] };
            // An estimated time can date a branch before the seam that it follows, so the span ends one seam later.
            let end = after.and_then(|(seam, _)| self.next_sync(seam + 1..u64::MAX)).unwrap_or(u64::MAX);
            covered = after.map_or(Ticks(u64::MAX), |(_, time)| time);
            // An estimate can also run ahead, so it starts one seam earlier.
            let start = start.and_then(|seam| self.previous_sync(seam, u64::MAX)).filter(|seam| *seam > from);
            match spans.last_mut() {
                Some(last) if start.is_none() => last.end = end,
                _ => spans.push(Segment { start, end, after_skip: true }),
            }
        }
        spans
    }

    /// The times at which this stream may hold something of `selection`, unless that is always.
    fn windows(&self, selection: &Selection) -> Option<Vec<TimeWindow>> {
        let session = self.session;
        let ticks = |time: Nanos| if time == Nanos(u64::MAX) { Ticks(u64::MAX) } else { session.ticks(time) };
        // A nanosecond spans several ticks.
        let widen =
            |range: &RangeInclusive<Nanos>| ticks(*range.start())..=ticks(Nanos(range.end().0.saturating_add(1)));
        let times: Option<Vec<TimeWindow>> =
            (!selection.times.is_empty()).then(|| selection.times.iter().map(widen).collect());
        let runs = selection.names_threads().then(|| self.runs_of(selection)).flatten();
        let (Some(times), Some(runs)) = (&times, &runs) else { return times.or(runs) };
        let overlaps =
            runs.iter().flat_map(|run| times.iter().map(|t| *t.start().max(run.start())..=*t.end().min(run.end())));
        Some(overlaps.filter(|window| !window.is_empty()).collect())
    }

    /// When the selected threads may have run on this stream, if the sideband tells.
    fn runs_of(&self, selection: &Selection) -> Option<Vec<TimeWindow>> {
        let (machine, stream) = (&self.session.machine, &self.trace.streams[self.stream]);
        let wanted = |thread: Option<ThreadId>| {
            // A guest's threads have numbers of their own.
            thread.is_none_or(|t| selection.has_thread(machine.pid(t), machine.tid(t)) || machine.vcpu(t).is_some())
        };
        if !self.trace.follows_sideband_threads() {
            return None;
        }
        let Some(cpu) = stream.cpu else {
            return (!wanted(machine.thread(stream.tid?, SidebandIndex::END).value)).then(Vec::new);
        };
        if !self.trace.timed {
            return None;
        }
        let time = |moment| self.session.time_of(moment);
        let next =
            |run: &crate::machine::Dated<_>| (run.until != SidebandIndex::END).then(|| machine.running(cpu, run.until));
        let runs = std::iter::successors(Some(machine.running(cpu, SidebandIndex(0))), next);
        Some(runs.filter(|run| wanted(run.value)).map(|run| time(run.since)..=time(run.until)).collect())
    }

    /// The time at the first seam in `positions`; `Some(None)` if that has none.
    fn probe(&self, positions: std::ops::Range<u64>, targets: &mut Targets) -> Option<(u64, Option<Ticks>)> {
        let seam = self.next_sync(positions)?;
        let time = self.decoder_at(seam, seam, targets).cursor().time;
        Some((seam, (time != Ticks(0)).then_some(time)))
    }

    /// Of the seams from position `from` on, the last before `time`, and the first that is not, with its time.
    /// `None` if seams have no time.
    #[expect(clippy::type_complexity)]
    fn divide(&self, from: u64, time: Ticks, targets: &mut Targets) -> Option<(Option<u64>, Option<(u64, Ticks)>)> {
        let (mut low, mut high) = (from, self.len());
        let (mut before, mut after) = (None, None);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.probe(middle..high, targets) {
                Some((_, None)) => return None,
                Some((seam, Some(found))) if found < time => (before, low) = (Some(seam), seam + 1),
                Some((seam, Some(found))) => (after, high) = (Some((seam, found)), middle),
                None => high = middle,
            }
        }
        Some((before, after))
    }

    /// The first and last times in this stream.
    fn span(&self, targets: &mut Targets) -> Option<RangeInclusive<Ticks>> {
        let seams = std::iter::successors(self.next_sync(0..u64::MAX), |seam| self.next_sync(seam + 1..u64::MAX));
        let mut early = self.decoder();
        let mut times = seams.take(16).chain([u64::MAX].into_iter().filter(|_| self.len() < 1 << 20)).map(|seam| {
            self.run(&mut early, seam, targets, &mut Discard);
            early.cursor().time
        });
        let first = times.find(|time| *time != Ticks(0))?;
        let last_seam = self.previous_sync(self.len(), u64::MAX)?;
        let from = self.previous_sync(last_seam, u64::MAX).unwrap_or(last_seam);
        Some(first..=self.decoder_at(from, u64::MAX, targets).cursor().time.max(first))
    }
}

impl Session {
    /// The first and last times of the trace or, without one, of the records.
    pub fn time_span(&self) -> Option<RangeInclusive<Nanos>> {
        let (sideband, mut targets) = (&self.recording.sideband, Targets::default());
        if self.streams().is_empty() {
            let mut times = (0..sideband.len()).filter(|index| sideband.kind(*index) == crate::recording::kind::SAMPLE);
            let first = times.clone().next().map(|index| sideband.time(index)).filter(|time| *time != Nanos(0))?;
            return Some(first..=sideband.time(times.next_back()?));
        }
        let spans = StreamSource::all(self, Detail::default()).filter_map(|source| source.span(&mut targets));
        let all = spans.reduce(|all, span| *all.start().min(span.start())..=*all.end().max(span.end()))?;
        Some(self.nanos(*all.start())..=self.nanos(*all.end()))
    }
}
