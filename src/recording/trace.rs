//! A hardware trace: its streams of bytes, and what a decoder must know about them.

use unspool_flow::Ticks;

use super::{Bytes, Clock, ClockKind, CoreSightSetup, PtSetup, SidebandIndex};

pub struct Trace {
    pub hardware: Hardware,
    /// In the order of perf's queues.
    pub streams: Vec<Stream>,
    pub clock: Clock,
    /// A reader says what the recording claims, and [`super::Recording::settle_clock`] checks that.
    pub clock_kind: ClockKind,
    /// Its timestamps come only where tracing starts, so they date the flow and never show how fast it ran.
    pub dates_only_starts: bool,
    /// Whether the trace's time is exact enough to look maps and threads up by. perf decodes other trace "timeless".
    pub timed: bool,
    pub per_cpu: bool,
    pub snapshot: bool,
    pub traces_kernel: bool,
    pub traces_user: bool,
    /// The index of the event that made the trace.
    pub event: Option<usize>,
}

impl Trace {
    /// Whether the trace comes in samples of other events.
    pub fn is_sampled(&self) -> bool {
        matches!(&self.hardware, Hardware::IntelPt(setup) if setup.sampling)
    }

    /// Whether the trace has a clock, perf's or another, by which its streams can be merged.
    pub fn has_time(&self) -> bool {
        self.timed || matches!(self.hardware, Hardware::CoreSight(_)) && self.has_timestamps()
    }

    /// Whether the trace has timestamps at all, even if only as times within each stream.
    pub fn has_timestamps(&self) -> bool {
        !matches!(self.clock_kind, ClockKind::None | ClockKind::Stopped)
    }

    /// Whether its timestamps tell how long anything took.
    pub fn has_durations(&self) -> bool {
        self.has_timestamps() && !self.dates_only_starts
    }

    /// Whether the trace of its CPUs is merged by the records around each part, for want of time.
    pub fn is_ordered_by_records(&self) -> bool {
        self.per_cpu && !self.has_time() && !self.is_sampled() && self.streams.iter().any(|it| !it.bounds.is_empty())
    }

    /// Whether it can be decoded without its code, to the addresses that it states.
    pub fn has_quick_decode(&self) -> bool {
        matches!(self.hardware, Hardware::IntelPt(_))
    }

    /// Whether the trace counts cycles.
    pub fn has_cycles(&self) -> bool {
        match &self.hardware {
            Hardware::IntelPt(setup) => setup.cyc,
            Hardware::CoreSight(setup) => setup.sources.iter().any(|source| source.config_at(0).has_cycles()),
        }
    }

    /// Whether its clock ticks about as often as an instruction runs.
    pub fn has_fine_clock(&self) -> bool {
        matches!(self.hardware, Hardware::IntelPt(_))
    }

    /// Whether perf takes the edges of the trace for breaks and not for branches. Such an edge empties branch stacks,
    /// and is listed both among calls and among returns.
    pub fn edges_are_breaks(&self) -> bool {
        matches!(self.hardware, Hardware::CoreSight(_))
    }

    /// Whether the sideband alone says which thread ran on a stream when.
    pub fn follows_sideband_threads(&self) -> bool {
        matches!(&self.hardware, Hardware::IntelPt(setup) if !setup.sampling)
    }
}

pub enum Hardware {
    IntelPt(PtSetup),
    CoreSight(CoreSightSetup),
}

impl Hardware {
    pub fn name(&self) -> &'static str {
        match self {
            Hardware::IntelPt(_) => "Intel PT",
            Hardware::CoreSight(_) => "Arm CoreSight",
        }
    }
}

/// The trace of one CPU or one thread.
#[derive(Clone, Default)]
pub struct Stream {
    pub cpu: Option<u32>,
    /// For the stream of a CPU, the thread that perf was told to follow, if any.
    pub tid: Option<i32>,
    /// The name of a CoreSight sink.
    pub buffer: Option<String>,
    pub trace_id: Option<u8>,
    pub pieces: Vec<Piece>,
    /// Sorted by `end`. Only the trace of a perf.data has any.
    pub bounds: Vec<Bound>,
    /// In order, the positions after which a thread goes on that may have run on another CPU since it was last seen.
    pub cuts: Vec<u64>,
}

impl Stream {
    /// The records between which the trace at `position` ran.
    pub fn bound_at(&self, position: u64) -> Option<&Bound> {
        self.bounds.get(self.bounds.partition_point(|bound| bound.end <= position))
    }

    /// The position after its last byte.
    pub fn end(&self) -> u64 {
        self.pieces.last().map_or(0, Piece::end)
    }
}

/// Bytes of a stream that lie together in the file. Never empty.
#[derive(Clone)]
pub struct Piece {
    /// With perf's padding.
    pub bytes: Bytes,
    /// The position in the stream: the total length of the pieces before it.
    pub start: u64,
    pub file_offset: u64,
    pub join: Join,
    /// A reading of the clock from shortly after the trace was made, or zero.
    pub reference: Ticks,
    /// For an AUX sample, the thread that was sampled.
    pub tid: Option<i32>,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

/// How a piece follows the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    Continues,
    /// Trace was lost in between.
    AfterLoss,
    /// The recorder left out trace in between, and no record says so.
    AfterDrop,
    /// It is the first piece, or a snapshot or sample that stands alone.
    Restarts,
}

/// The trace before position `end` ran before the record whose index is `moment`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    pub end: u64,
    pub moment: SidebandIndex,
    /// The first moment at which the trace since the bound before may have run.
    pub since: SidebandIndex,
}
