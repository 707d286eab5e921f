//! Turns the flow into activations: each time that a function is entered and left, in each thread.
//!
//! A slice's edges are picked out in parallel with other slices. In its turn they move the threads' stacks and clocks
//! on. What comes out, and in what order, depends on the flow alone and not on where slices are cut.
//!
//! The events of one track nest, and their times never fall. The exception is [`Start::ReturnedInto`], which is dated
//! back to just before all that it called, if there is room.

mod clock;
mod probes;
mod teller;
mod tracks;

use std::borrow::Cow;
use std::ops::Sub;

use unspool_flow::{Address, Cause, Offset};

use self::probes::LineProbes;
pub use self::probes::{LineSite, SourceLine};
use self::tracks::Tracks;
use super::functions::CodeKind;
pub use super::stack::{End, Start};
use super::{AddrLocation, Filter, Function, FunctionEdges, FunctionId};
use crate::decode::{CopyId, Detail, InOrder, Request, Selection, Session, Slice, Task};
use crate::machine::{Location, ThreadId};
use crate::recording::{ClockKind, SidebandIndex, kind};

/// What an activation is of: a function or, in code that has none, the place where it was entered.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Callee {
    pub id: FunctionId,
    /// For an inlined function, which of its copies it is. An execution of one may come in several activations, of
    /// which all but the first are [`Start::Continued`].
    pub copy: CopyId,
    entered_at: Option<Offset>,
}

impl Callee {
    #[inline(always)]
    fn new(session: &Session, id: FunctionId, task: Task, address: Address) -> Callee {
        let is_nameless = id.kind() == CodeKind::Loose && id.function(session).symbol.is_none();
        Callee {
            id,
            copy: CopyId::NONE,
            entered_at: is_nameless.then(|| Some(session.locate(task, address)?.offset)).flatten(),
        }
    }

    /// The same for all copies of an inlined function.
    #[inline]
    pub fn any_copy(self) -> Callee {
        Callee { copy: CopyId::NONE, ..self }
    }

    pub fn function(self, session: &Session) -> Function {
        self.id.function(session)
    }

    /// Whether an activation that began so is a call of it.
    #[inline]
    pub fn is_called_by(self, start: Start) -> bool {
        matches!(start, Start::Call | Start::TailCall) || start == Start::Inside && self.entered_at.is_some()
    }

    pub fn entry(self, session: &Session) -> AddrLocation<'_> {
        let entry = self.function(session).spot(session);
        let location = entry.location.map(|at| Location { offset: self.entered_at.unwrap_or(at.offset), ..at });
        AddrLocation { location, ..entry }
    }

    pub fn name(self, session: &Session) -> Cow<'_, str> {
        let function = self.function(session);
        match self.entered_at {
            Some(offset) => format!("{}+{:#x}", function.file_name(session), offset.0).into(),
            None => function.label(session),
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

/// Time that passes in a call and is not its own, nor that of its callees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    OffCpu,
    /// In a kernel that is not traced, or in other code that the trace leaves out. Where no record tells of switches,
    /// that includes time off the CPU.
    Untraced,
    /// In the traced handler of an interrupt or exception.
    Interrupt,
}

impl Wait {
    pub const ALL: [Wait; 3] = [Wait::OffCpu, Wait::Untraced, Wait::Interrupt];

    pub fn name(self) -> &'static str {
        match self {
            Wait::OffCpu => "off the CPU",
            Wait::Untraced => "untraced",
            Wait::Interrupt => "in interrupts",
        }
    }
}

/// Something that happens to a thread at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallMark {
    Gap(Cause),
    SwitchIn(u32),
    SwitchOut(u32),
    Payload(u64),
    /// A multiple of the bus clock, and the CPU that runs at it.
    Frequency(u8, Option<u32>),
    /// A return went here, which is not to its caller.
    StrayReturn(Address),
    /// With [`CallEvents::marking`]: the thread has got to the first line.
    FirstLine(LineSite),
    LastLine,
}

/// What a [`CallEvent`] tells.
#[derive(Clone, Copy)]
pub enum CallEventKind {
    Enter(Callee, Start),
    /// Ends the innermost activation.
    Leave(End),
    Mark(CallMark),
    /// An interrupt or exception begins, before its handler is entered.
    Interrupted,
    /// The activations that are open have waited so long, up to now. No time is in two waits of one thread.
    Waited(Wait, u64),
}

/// One step in the life of a thread's activations.
#[derive(Clone, Copy)]
pub struct CallEvent {
    /// An index into the tracks that come with it.
    pub track: usize,
    /// In nanoseconds or, if the trace has no time, in instructions of the thread.
    pub time: u64,
    pub counts: RunCounts,
    /// With [`CallEvents::counting_all`], how many branches all threads have made, up to and including its own.
    pub branch: u64,
    /// How far the sideband had got.
    pub moment: SidebandIndex,
    pub kind: CallEventKind,
}

/// Makes the events of one pass.
pub struct CallEvents<'a> {
    session: &'a Session,
    filter: &'a Filter,
    counts_all: bool,
    tracks: InOrder<Tracks<'a>>,
    /// The tracks that the watcher has been shown. It has a turn of its own, so it works while the next slice is followed.
    shown: InOrder<Vec<Track>>,
}

impl<'a> CallEvents<'a> {
    /// Only the threads of `filter` count. Its times do not, since a stack is built from the start.
    pub fn new(session: &'a Session, filter: &'a Filter) -> CallEvents<'a> {
        CallEvents {
            session,
            filter,
            counts_all: false,
            tracks: InOrder::new(Tracks::new(session, filter)),
            shown: InOrder::new(Vec::new()),
        }
    }

    /// Counts cycles too, and the branches of threads that were not asked for.
    pub fn counting_all(self) -> CallEvents<'a> {
        CallEvents { counts_all: true, ..self }
    }

    /// Marks where threads get to two source lines. The session has to show inlined functions.
    pub fn marking(self, lines: [SourceLine; 2]) -> CallEvents<'a> {
        let mut tracks = self.tracks.into_inner();
        tracks.probes = Some(LineProbes::new(lines));
        CallEvents { tracks: InOrder::new(tracks), ..self }
    }

    /// Tells of no inlined functions, even if the session shows them.
    pub fn without_inlined(self) -> CallEvents<'a> {
        CallEvents { tracks: InOrder::new(self.tracks.into_inner().without_inlined()), ..self }
    }

    /// Whether times are nanoseconds and not instructions.
    pub fn are_timed(session: &Session) -> bool {
        session.recording.trace.as_ref().is_some_and(|trace| trace.has_durations())
    }

    /// The clock that the events' times are on.
    pub fn clock_kind(session: &Session) -> ClockKind {
        if CallEvents::are_timed(session) { session.clock_kind() } else { ClockKind::None }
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
            ..Request::default()
        }
    }

    /// Shows `watch` what has become known with `slice`. It has to be called for every slice of the pass, and calls
    /// `watch` for one slice at a time, in order. `edges` is the worker's own.
    pub fn run(&self, slice: &Slice, edges: &mut FunctionEdges<'a>, watch: impl FnOnce(&[Track], &[CallEvent])) {
        edges.read(slice);
        let (new_tracks, events) = self.tracks.take(slice.number, |tracks| {
            tracks.follow(slice, edges, |_| {});
            tracks.hand_over()
        });
        self.shown.take(slice.number, |tracks| {
            tracks.extend(new_tracks);
            watch(tracks, &events);
        });
    }

    /// The same for a `watch` that is quicker than storing the events would be. It gets a few at a time, while they are
    /// in the cache. `edges` have read the slice.
    pub fn glance(&self, slice: &Slice, edges: &FunctionEdges<'_>, mut watch: impl FnMut(&[Track], &[CallEvent])) {
        self.tracks.take(slice.number, |tracks| tracks.follow(slice, edges, |tracks| tracks.show_a_few(&mut watch)));
    }

    /// Ends all that is still open.
    pub fn finish(self, watch: impl FnOnce(&[Track], &[CallEvent])) {
        let mut tracks = self.tracks.into_inner();
        tracks.finish();
        let (new_tracks, events) = tracks.hand_over();
        watch(&[self.shown.into_inner(), new_tracks].concat(), &events);
    }

    /// Makes a whole pass, for a caller that has no work of its own to spread.
    pub fn watch(self, watch: impl FnMut(&[Track], &[CallEvent]) + Send) {
        let watch = parking_lot::Mutex::new(watch);
        let visit = |edges: &mut FunctionEdges<'a>, slice: &Slice| {
            self.run(slice, edges, |tracks, events| watch.lock()(tracks, events));
            Ok::<(), std::convert::Infallible>(())
        };
        let Ok(_) = self.session.for_each_slice(&self.request(), || FunctionEdges::new(self.session), visit);
        self.finish(watch.into_inner());
    }
}

/// The records of these kinds, if their times are on the events' clock.
fn timed_records(session: &Session, kinds: &[u32]) -> impl Iterator<Item = u32> {
    let sideband = &session.recording.sideband;
    let is_timed = session.recording.trace.as_ref().is_some_and(|trace| trace.timed && trace.has_durations());
    let count = if is_timed { sideband.len() } else { 0 };
    (0..count).filter(|index| kinds.contains(&sideband.kind(*index))).map(|i| i as u32)
}
