//! The number by which marks and records are merged: the trace's time if it is timed, or else a place in the sideband.

use crate::decode::{Session, Task};
use crate::recording::SidebandIndex;

/// Where the flow of an untimed stream goes among the records.
#[derive(Clone, Copy)]
pub enum Untimed {
    /// All of it before one record: that of its thread's exit, as in perf.
    Before(SidebandIndex),
    /// Each part where its task was last changed.
    ByTask,
    /// Each part before the first record that it is known to precede.
    ByRank,
}

impl Untimed {
    pub fn at(self, task: Task, rank: u32) -> u64 {
        let moment = match self {
            Untimed::Before(moment) => moment,
            Untimed::ByTask => task.moment,
            Untimed::ByRank => SidebandIndex(rank),
        };
        2 * u64::from(moment.0)
    }
}

/// `None` if the stream has a time. If that is not the sideband's, the records come first.
pub fn of_untimed_stream(session: &Session, stream: usize) -> Option<Untimed> {
    let trace = session.recording.trace.as_ref().filter(|trace| !trace.has_time())?;
    if trace.is_sampled() {
        return Some(Untimed::ByTask);
    } else if trace.is_ordered_by_records() {
        return Some(Untimed::ByRank);
    }
    let thread = trace.streams[stream].tid.and_then(|tid| session.machine.thread(tid, SidebandIndex::END).value);
    let exit = thread.and_then(|thread| session.machine.exit(thread));
    Some(Untimed::Before(exit.map_or(SidebandIndex::END, |exit| SidebandIndex(exit.0.saturating_sub(1)))))
}

pub fn of_record(session: &Session, index: u32) -> u64 {
    match session.recording.has_common_time() {
        true => session.ticks(session.recording.sideband.time(index as usize)).0,
        false => 2 * u64::from(index) + 1,
    }
}
