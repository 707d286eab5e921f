//! Recordings for Rust programs: the engine's results, in types that can stay as they are.

mod branches;
mod calls;
mod code;
mod counts;
mod error;
mod flow;
mod options;

use std::io;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

pub use self::branches::BranchColumns;
pub use self::calls::Activation;
pub use self::code::{CodePlace, FunctionRef, SourceFrame, Symbol};
pub use self::counts::{Cost, Counts, EdgeCount, StackCost, ThreadCounts};
use self::error::Failure;
pub use self::error::{Error, ErrorKind};
pub use self::flow::{Branch, Context, Gap, Item, Transfer};
pub use self::options::Options;
use crate::analysis::Filter;
use crate::analysis::calls::CallEvents;
use crate::decode::{Health, Session};
use crate::output::advice;
use crate::output::losses::Losses;
use crate::recording::Nanos;

/// An open recording, or a part of one. It can be decoded any number of times, and clones share their caches.
#[derive(Clone)]
pub struct Trace {
    session: Arc<Session>,
    filter: Filter,
    instructions: bool,
    stop: Option<Arc<AtomicBool>>,
    latest: LatestHealth,
}

/// That of the latest decode. A clone has its own.
#[derive(Default)]
struct LatestHealth(Mutex<Health>);

impl Clone for LatestHealth {
    fn clone(&self) -> LatestHealth {
        LatestHealth::default()
    }
}

impl Trace {
    /// Whether the recording has a hardware trace. One of samples alone has no flow.
    pub fn has_flow(&self) -> bool {
        self.session.recording.trace.is_some()
    }

    /// What its times count: `"ns"`, or `"ticks"` if the clock's rate is unknown. `None` if it has no clock
    /// that is read while it runs.
    pub fn time_unit(&self) -> Option<&'static str> {
        CallEvents::are_timed(&self.session).then(|| self.session.clock_kind().unit())
    }

    /// The first and last times of the whole recording.
    pub fn time_span(&self) -> Option<RangeInclusive<u64>> {
        self.time_unit().and_then(|_| self.session.time_span()).map(|span| span.start().0..=span.end().0)
    }

    /// The part within these times, in place of any that were chosen before. It fails if the trace has no clock.
    pub fn during(&self, times: RangeInclusive<u64>) -> Result<Trace, Error> {
        if self.time_unit().is_none() {
            let recording = &self.session.recording;
            return Err(Error(Failure::NoClock {
                path: recording.path.clone(),
                remedy: advice::to_get_times(recording),
            }));
        }
        let (mut part, span) = (self.clone(), self.time_span());
        // Some flow is dated outside the span of the timing packets, and belongs to its nearest end.
        let has = |end: fn(&RangeInclusive<u64>) -> &u64| span.as_ref().is_some_and(|span| times.contains(end(span)));
        let start = if has(RangeInclusive::start) { 0 } else { *times.start() };
        let end = if has(RangeInclusive::end) { u64::MAX } else { *times.end() };
        part.filter.selection.times = vec![Nanos(start)..=Nanos(end)];
        Ok(part)
    }

    /// The part that these threads ran, in place of any that were chosen before.
    pub fn of_threads(&self, tids: &[i32]) -> Trace {
        let mut part = self.clone();
        part.filter.selection.tids = chosen(tids);
        part
    }

    /// The part that these processes ran, in place of any that were chosen before.
    pub fn of_processes(&self, pids: &[i32]) -> Trace {
        let mut part = self.clone();
        part.filter.selection.pids = chosen(pids);
        part
    }

    /// The same trace, whose decodes end soon after `stop` is set. Their results are then incomplete.
    pub fn stopped_by(&self, stop: Arc<AtomicBool>) -> Trace {
        Trace { stop: Some(stop), ..self.clone() }
    }

    /// Writes the text of `perf script --itrace=b`. It needs the feature `cli`.
    #[cfg(feature = "cli")]
    pub fn write_branches(&self, mut out: impl io::Write + Send) -> io::Result<()> {
        use crate::output::script::{Script, ScriptOptions};
        use crate::synth::{Branches, Itrace, Wanted};

        let mut options = ScriptOptions::new(Itrace::of(Wanted::empty(), Branches::All));
        options.filter = self.filter.clone();
        self.pass(|| Script::new(&self.session, options).map_err(io::Error::other)?.write(&mut out).map(drop))
    }

    /// What its latest decode lost and why, as the command would say it. Clones and parts have their own.
    pub fn losses(&self) -> Vec<String> {
        Losses::of(&self.session, &self.latest.0.lock(), true).lines
    }

    /// Runs work that decodes the trace.
    fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        let (result, health) = Health::after(|| crate::threads::stoppable(self.stop.clone(), work));
        *self.latest.0.lock() = health;
        result
    }
}

/// To the engine an empty list excludes nothing, so it gets an ID that no thread has.
fn chosen(ids: &[i32]) -> Vec<i32> {
    if ids.is_empty() { vec![i32::MIN] } else { ids.to_vec() }
}

/// The engine's -1 stands for an unknown thread or process.
fn known(id: i32) -> Option<i32> {
    (id != -1).then_some(id)
}

/// The engine ends a pass at its first error, so a break becomes one.
fn as_result(flow: ControlFlow<()>) -> io::Result<()> {
    if flow.is_break() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
}
