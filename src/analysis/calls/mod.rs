//! Turns the flow into activations: each time that a function is entered and left, in each thread.
//!
//! A slice first boils its flow down to cues, in parallel with others. In its turn the cues move the threads' stacks
//! and clocks on. What comes out, and in what order, depends on the flow alone and not on where slices are cut.
//!
//! The happenings of one track nest, and their times never fall, except as [`Start::ReturnedInto`] says.

mod clock;
mod cues;
mod nest;
mod tracks;

use std::borrow::Cow;
use std::ops::Sub;

use unspool_flow::Cause;

use self::cues::StackEventReader;
use self::tracks::Tracks;
use super::{AddrLocation, Filter, FunctionEdges};
use crate::decode::{Detail, InOrder, Request, Selection, Session, Slice};
use crate::machine::{Location, ThreadId};
use crate::recording::{SidebandIndex, kind};

/// What an activation is of: a symbol or, in code that has none, the place where it was entered.
#[derive(Clone, Copy)]
pub struct Callee<'a>(AddrLocation<'a>);

/// Equal for equal functions.
pub type CalleeKey = Option<Location>;

impl<'a> Callee<'a> {
    #[inline]
    pub fn at(spot: AddrLocation<'a>) -> Callee<'a> {
        let entry = |at: Location| Location { offset: spot.symbol.map_or(at.offset, |symbol| symbol.start), ..at };
        Callee(AddrLocation { location: spot.location.map(entry), ..spot })
    }

    #[inline]
    pub fn key(&self) -> CalleeKey {
        self.0.location
    }

    pub fn entry(&self) -> AddrLocation<'a> {
        self.0
    }

    pub fn name(&self, session: &Session) -> Cow<'a, str> {
        match (self.0.symbol, self.0.location) {
            (Some(symbol), _) => symbol.name().into(),
            (None, Some(at)) => format!("{}+{:#x}", session.machine.dso(at.dso).short_name(), at.offset.0).into(),
            (None, None) => "[unknown]".into(),
        }
    }

    /// Whether `spot` may be a part of it. Within one file, code without symbols cannot be told apart.
    fn holds(&self, spot: &AddrLocation<'_>) -> bool {
        let file = |spot: &AddrLocation<'_>| spot.location.map(|at| at.dso);
        match (self.0.symbol, spot.symbol) {
            (None, None) => file(&self.0) == file(spot),
            _ => self.0.shares_function(spot),
        }
    }
}

/// One thread, or one CPU's idle thread.
#[derive(Clone, Copy)]
pub struct Track {
    /// Tracks are numbered from zero as they first run.
    pub number: usize,
    pub thread: Option<ThreadId>,
    pub pid: i32,
    pub tid: i32,
    /// Only where the thread's number does not tell tracks apart.
    pub cpu: Option<u32>,
}

/// What a thread has run so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunCounts {
    pub instructions: u64,
    pub branches: u64,
    /// Zero without [`CallEvents::counting_all`], or if the trace has none.
    pub cycles: u64,
}

impl Sub for RunCounts {
    type Output = RunCounts;

    fn sub(self, earlier: RunCounts) -> RunCounts {
        RunCounts {
            instructions: self.instructions - earlier.instructions,
            branches: self.branches - earlier.branches,
            cycles: self.cycles.wrapping_sub(earlier.cycles),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// By a call, a trap or a signal.
    Call,
    /// By a jump from another function, which has ended.
    TailCall,
    /// It was running already: the trace began, went on after a gap, or switched stacks.
    Found,
    /// The outermost function known has returned to it. It is dated back to just before all that it called, if there
    /// is room.
    ReturnedInto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Return,
    TailCall,
    /// By `longjmp`, an exception or an aborted transaction.
    Unwound,
    /// Its real end is not known: the trace ended, had a gap, or switched stacks.
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallMark {
    Gap(Cause),
    SwitchIn(u32),
    SwitchOut(u32),
    Payload(u64),
    /// A multiple of the bus clock, and the CPU that runs at it.
    Frequency(u8, Option<u32>),
}

#[derive(Clone, Copy)]
pub enum CallEventKind<'a> {
    Enter(Callee<'a>, Start),
    /// Ends the innermost activation.
    Leave(End),
    Mark(CallMark),
}

#[derive(Clone, Copy)]
pub struct CallEvent<'a> {
    /// An index into the tracks that come with it.
    pub track: usize,
    /// In nanoseconds or, if the trace has no time, in instructions of the thread.
    pub time: u64,
    pub counts: RunCounts,
    /// With [`CallEvents::counting_all`], how many branches all threads have made, up to and including its own.
    pub branch: u64,
    /// How far the sideband had got.
    pub moment: SidebandIndex,
    pub act: CallEventKind<'a>,
}

/// What one worker keeps from slice to slice.
pub struct CallScratch<'a>(FunctionEdges<'a>, StackEventReader<'a>);

/// Makes the activations of one pass.
pub struct CallEvents<'a> {
    session: &'a Session,
    filter: &'a Filter,
    counts_all: bool,
    tracks: InOrder<Tracks<'a>>,
}

impl<'a> CallEvents<'a> {
    /// Only the threads of `filter` count. Its times do not, since a stack is built from the start.
    pub fn new(session: &'a Session, filter: &'a Filter) -> CallEvents<'a> {
        CallEvents { session, filter, counts_all: false, tracks: InOrder::new(Tracks::new(session)) }
    }

    /// Counts cycles too, and the branches of threads that were not asked for.
    pub fn counting_all(self) -> CallEvents<'a> {
        CallEvents { counts_all: true, ..self }
    }

    /// Whether times are nanoseconds and not instructions.
    pub fn are_timed(session: &Session) -> bool {
        session.recording.trace.as_ref().is_some_and(|trace| trace.has_timestamps())
    }

    pub fn request(&self) -> Request {
        let Selection { pids, tids, .. } =
            if self.counts_all { Selection::default() } else { self.filter.selection.clone() };
        Request {
            selection: Selection { pids, tids, ..Selection::default() },
            detail: Detail { cycles: self.counts_all, ..Detail::default() },
            skip_trace: false,
            records: timed_records(self.session, &[kind::SWITCH, kind::SWITCH_CPU_WIDE, kind::EXIT]).collect(),
            bytes_per_block: 50,
            takes_no_turns: false,
        }
    }

    pub fn scout(&self) -> CallScratch<'a> {
        CallScratch(FunctionEdges::new(self.session), StackEventReader::new(self.session, self.filter))
    }

    /// Shows `watch` what has become known with `slice`. It has to be called for every slice of the pass, and calls
    /// `watch` for one slice at a time, in order.
    pub fn run(&self, slice: &Slice, scout: &mut CallScratch<'a>, watch: impl FnOnce(&[Track], &[CallEvent<'a>])) {
        let CallScratch(crossings, reader) = scout;
        crossings.read(slice);
        reader.read(slice, crossings);
        self.tracks.take(slice.number, |tracks| {
            tracks.follow(reader);
            tracks.show(watch);
        });
    }

    /// Ends all that is still open.
    pub fn finish(self, watch: impl FnOnce(&[Track], &[CallEvent<'a>])) {
        let mut tracks = self.tracks.into_inner();
        tracks.finish();
        tracks.show(watch);
    }

    /// Makes a whole pass, for a caller that has no work of its own to spread.
    pub fn watch(self, watch: impl FnMut(&[Track], &[CallEvent<'a>]) + Send) {
        let watch = InOrder::new(watch);
        let visit = |scout: &mut CallScratch<'a>, slice: &Slice| {
            self.run(slice, scout, |tracks, happenings| watch.take(slice.number, |watch| watch(tracks, happenings)));
            Ok::<(), std::convert::Infallible>(())
        };
        let Ok(_) = self.session.for_each_slice(&self.request(), || self.scout(), visit);
        self.finish(watch.into_inner());
    }
}

/// The records of these kinds, if their times are on the trace's clock.
fn timed_records(session: &Session, kinds: &[u32]) -> impl Iterator<Item = u32> {
    let sideband = &session.recording.sideband;
    let count = if session.recording.trace.as_ref().is_some_and(|trace| trace.timed) { sideband.len() } else { 0 };
    (0..count).filter(|index| kinds.contains(&sideband.kind(*index))).map(|i| i as u32)
}
