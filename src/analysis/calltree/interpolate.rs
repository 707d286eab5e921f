//! Spreads the time and the cycles between two readings evenly over the instructions that ran between them.
//!
//! Each instruction gets a rate in fixed point, so sums do not depend on where slices are cut. An edge of the trace or
//! a gap is a reading too. No instruction lies between the two edges of a pause, so its time is nobody's.

use std::sync::{Arc, OnceLock};

use unspool_flow::{Address, Event, Note, Ticks};

use crate::decode::{Detail, Session, Slice, Stretch};

pub const FRACTION_BITS: u32 = 16;
/// The two things that are spread, as indices.
pub const TICKS: usize = 0;
pub const CYCLES: usize = 1;

/// The rate of the instructions after a slice's last reading. The slice that has the next reading sets it.
pub type LateRate = Arc<OnceLock<u64>>;

#[derive(Clone, Copy)]
struct Reading {
    /// How many instructions of the stream precede it.
    at: u64,
    /// What has passed since the reading before.
    amount: u64,
}

impl Reading {
    #[inline]
    fn rate(self, since: u64) -> u64 {
        self.amount.saturating_mul(1 << FRACTION_BITS).checked_div(self.at.saturating_sub(since)).unwrap_or(0)
    }
}

#[derive(Default)]
struct Readings {
    readings: Vec<Reading>,
    /// Where the reading before `readings[next]` was.
    since: u64,
    next: usize,
    /// That of the instructions before `readings[next]`, once worked out.
    rate: Option<u64>,
    late: LateRate,
}

impl Readings {
    /// Of several readings at one point, only the first has instructions to go to.
    #[inline]
    fn push(&mut self, at: u64, amount: u64) {
        if self.readings.last().is_none_or(|last| last.at != at) {
            self.readings.push(Reading { at, amount });
        }
    }

    fn follow(&mut self, earlier: &mut Readings) {
        (self.since, self.next, self.rate) = (earlier.since, 0, None);
        if let Some((first, last)) = self.readings.first().zip(self.readings.last()) {
            std::mem::take(&mut earlier.late).get_or_init(|| first.rate(earlier.since));
            earlier.since = last.at;
        }
        self.late = earlier.late.clone();
    }

    #[inline]
    fn rate(&mut self, instruction: u64) -> Option<u64> {
        while self.readings.get(self.next)?.at <= instruction {
            (self.since, self.next, self.rate) = (self.readings[self.next].at, self.next + 1, None);
        }
        Some(*self.rate.get_or_insert_with(|| self.readings[self.next].rate(self.since)))
    }
}

#[derive(Default)]
struct StreamReadings {
    gauges: [Readings; 2],
    /// The place and time of its first stretch in the slice, and whether that follows a pause.
    first: Option<(u64, Ticks, bool)>,
    time: Ticks,
}

fn elapsed(from: Ticks, to: Ticks, after_pause: bool) -> u64 {
    if after_pause || from == Ticks(0) { 0 } else { to.0.saturating_sub(from.0) }
}

/// The readings of every stream in one slice, or where the slices so far have left them.
pub struct TimeInterpolator {
    streams: Vec<StreamReadings>,
    /// Those that are in the slice.
    present: Vec<usize>,
    /// Whether the trace has each of the two at all.
    has: [bool; 2],
}

impl TimeInterpolator {
    pub fn new(session: &Session) -> TimeInterpolator {
        let trace = session.recording.trace.as_ref();
        TimeInterpolator {
            streams: session.streams().iter().map(|_| StreamReadings::default()).collect(),
            present: Vec::new(),
            has: trace.map_or([false; 2], |trace| [trace.has_timestamps(), trace.has_cycles()]),
        }
    }

    /// What a pass has to ask for. Cycles that are only worked out from times would make seams disagree for nothing.
    pub fn detail(session: &Session) -> Detail {
        Detail { cycles: session.has_cycles(), ..Detail::default() }
    }

    pub fn read(&mut self, slice: &Slice) {
        for index in self.present.drain(..) {
            self.streams[index].first = None;
            self.streams[index].gauges.iter_mut().for_each(|gauge| gauge.readings.clear());
        }
        for stretch in slice.stretches() {
            let (stream, at) = (&mut self.streams[stretch.stream], stretch.first_instruction);
            let (after_pause, before_pause) = match stretch.event {
                Some(Event::Branch(branch)) => (branch.from == Address::NONE, branch.to == Address::NONE),
                Some(Event::Gap(_)) => (true, true),
                Some(&Event::Note(_, Note::Cycles { count, .. })) if count != 0 => {
                    stream.gauges[CYCLES].push(at, count);
                    (false, false)
                }
                _ => (false, false),
            };
            if stream.first.is_none() {
                stream.first = Some((at, stretch.time, after_pause));
                self.present.push(stretch.stream);
            } else if stretch.time != stream.time {
                stream.gauges[TICKS].push(at, elapsed(stream.time, stretch.time, after_pause));
            }
            stream.time = stretch.time;
            if after_pause || before_pause {
                stream.gauges.iter_mut().for_each(|gauge| gauge.push(at, 0));
            }
        }
    }

    /// Takes what it needs from the slices before, and advances that past this slice.
    pub fn follow(&mut self, earlier: &mut TimeInterpolator) {
        for &index in &self.present {
            let (ours, theirs) = (&mut self.streams[index], &mut earlier.streams[index]);
            if let Some((at, time, after_pause)) = ours.first.filter(|first| first.1 != theirs.time) {
                let readings = &mut ours.gauges[TICKS].readings;
                readings.insert(0, Reading { at, amount: elapsed(theirs.time, time, after_pause) });
            }
            theirs.time = ours.time;
            ours.gauges.iter_mut().zip(&mut theirs.gauges).for_each(|(ours, theirs)| ours.follow(theirs));
        }
    }

    /// What each instruction of a stretch gets, or `None` if that is [late](Self::late). Stretches must come in order.
    #[inline]
    pub fn rates(&mut self, stretch: &Stretch<'_>) -> [Option<u64>; 2] {
        let gauges = &mut self.streams[stretch.stream].gauges;
        [TICKS, CYCLES].map(|kind| if self.has[kind] { gauges[kind].rate(stretch.first_instruction) } else { Some(0) })
    }

    pub fn late(&self, stream: usize, kind: usize) -> &LateRate {
        &self.streams[stream].gauges[kind].late
    }
}
