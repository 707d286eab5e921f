//! Settles which clock a recording's trace has or, where it has none, in which order it ran.

use unspool_pt::{Errata, Packet, Packets};

use super::coresight::{TimestampSample, order_runs};
use super::pt::overlap::first_psb;
use super::{Clock, ClockKind, Hardware, PtSetup, Recording, Trace};
use crate::threads::ThreadPool;

/// A trace that has TSC packets has one in each PSB+, so within this many bytes of its first.
const TSC_REACH: usize = 64 << 10;

impl Recording {
    /// Takes the trace's timestamps for readings of perf's clock, where the recording does not say that they are.
    pub fn trust_timestamps(&mut self) {
        let Some(trace) = self.trace.as_mut().filter(|trace| trace.has_time()) else { return };
        trace.timed |= self.sideband.is_timed();
        if trace.clock_kind == ClockKind::Ticks {
            trace.clock_kind = ClockKind::Perf;
        }
    }

    /// Decodes the trace as if it had no time.
    pub fn ignore_timestamps(&mut self) {
        let Some(trace) = &mut self.trace else { return };
        trace.timed = false;
        if let Hardware::CoreSight(_) = trace.hardware {
            trace.clock_kind = ClockKind::None;
        }
    }

    /// Looks at the timestamps themselves: whether there are any, whether they move, and how they fit the records.
    pub fn settle_clock(&mut self) {
        let Some(trace) = self.trace.as_mut().filter(|trace| trace.has_timestamps()) else { return };
        (trace.clock, trace.clock_kind) = match &trace.hardware {
            Hardware::CoreSight(setup) => {
                let sample = TimestampSample::of(trace, setup);
                let judged = sample.judge(trace, &self.sideband, self.header.clock);
                trace.dates_only_starts = !sample.times_any_flow();
                judged
            }
            // Nothing says how a bare trace was set up.
            Hardware::IntelPt(_) if trace.clock_kind != ClockKind::Perf && !has_tsc(trace) => {
                (Clock::IDENTITY, ClockKind::None)
            }
            Hardware::IntelPt(_) => return,
        };
        trace.timed &= trace.has_timestamps();
    }

    /// Orders the trace of several CPUs by the records, if it has no clock to do that by.
    pub fn settle_order(&mut self, threads: &ThreadPool) {
        let is_needed = |trace: &&mut Trace| trace.is_ordered_by_records() && trace.streams.len() > 1;
        if let Some(Trace { hardware: Hardware::CoreSight(setup), streams, .. }) = self.trace.as_mut().filter(is_needed)
        {
            order_runs(streams, setup, &self.sideband, threads);
        }
    }

    /// Whether the trace's times can be shown among those of the records, if only roughly.
    pub fn has_common_time(&self) -> bool {
        let is_perfs = |trace: &Trace| matches!(trace.clock_kind, ClockKind::Perf | ClockKind::Fitted { .. });
        let is_dated = |trace: &Trace| trace.has_time() && is_perfs(trace) && self.sideband.is_timed();
        self.trace.as_ref().is_some_and(|trace| trace.timed || is_dated(trace))
    }
}

fn has_tsc(trace: &Trace) -> bool {
    trace.streams.iter().filter_map(|stream| stream.pieces.first()).any(|piece| {
        let bytes = &piece.bytes[first_psb(&piece.bytes).unwrap_or(piece.bytes.len())..];
        let packets = Packets::new(&bytes[..bytes.len().min(TSC_REACH)], Errata::default());
        packets.map_while(Result::ok).any(|packet| matches!(packet, Packet::Tsc(_)))
    })
}

/// How often a trace reads its clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockStep {
    /// With each packet, to the cycle or the threshold of cycles.
    Cycles,
    /// About once in this many ticks.
    Ticks(u64),
    /// Only at sync marks, and where tracing is switched on.
    SyncMarks,
    /// Only where tracing is switched on.
    Starts,
}

impl Trace {
    /// `None` if it has no clock, or does not show how fine that is.
    pub fn clock_step(&self) -> Option<ClockStep> {
        match &self.hardware {
            _ if !self.has_timestamps() => None,
            _ if self.dates_only_starts => Some(ClockStep::Starts),
            Hardware::CoreSight(setup) => TimestampSample::of(self, setup).usual_step().map(ClockStep::Ticks),
            Hardware::IntelPt(_) if self.clock_kind != ClockKind::Perf => None,
            Hardware::IntelPt(PtSetup { cyc: true, .. }) => Some(ClockStep::Cycles),
            Hardware::IntelPt(PtSetup { mtc: true, mtc_period, tsc_ctc_ratio: Some((tsc, crystal)), .. }) => {
                Some(ClockStep::Ticks((u64::from(*tsc) << (mtc_period & 15)) / u64::from(*crystal)))
            }
            Hardware::IntelPt(_) => Some(ClockStep::SyncMarks),
        }
    }
}
