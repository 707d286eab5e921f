//! What exact counts can be kept apart by, beside the code that ran.

use super::{Filter, Stamp};
use crate::decode::{Session, Stretch, Task};

/// Which fields of a [`Group`] are told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grouping {
    pub comm: bool,
    pub pid: bool,
    pub thread: bool,
    pub cpu: bool,
}

/// A field is `None` if it is unknown or not told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group<'a> {
    pub comm: Option<&'a str>,
    pub pid: Option<i32>,
    /// The thread's ID and its last name.
    pub thread: Option<(i32, &'a str)>,
    pub cpu: Option<u32>,
}

impl Grouping {
    pub fn of<'a>(self, session: &'a Session, stamp: &Stamp) -> Group<'a> {
        let comm = |moment| Some(session.machine.comm(stamp.task.thread()?, moment).value);
        Group {
            comm: self.comm.then(|| comm(stamp.task.moment)).flatten(),
            pid: self.pid.then_some(stamp.pid),
            thread: self.thread.then(|| Some((stamp.tid, comm(crate::recording::SidebandIndex::END)?))).flatten(),
            cpu: stamp.cpu.filter(|_| self.cpu),
        }
    }
}

/// Sorts stretches into groups, and remembers its last answer.
pub struct GroupSorter<'a> {
    session: &'a Session,
    grouping: Grouping,
    /// The part of the filter that is about tasks and CPUs.
    tasks: Filter,
    times: Filter,
    recent: Option<(Task, usize, Option<Group<'a>>)>,
}

impl<'a> GroupSorter<'a> {
    pub fn new(session: &'a Session, filter: &Filter, grouping: Grouping) -> GroupSorter<'a> {
        let (mut tasks, mut times) = (filter.clone(), Filter::default());
        std::mem::swap(&mut tasks.selection.times, &mut times.selection.times);
        GroupSorter { session, grouping, tasks, times, recent: None }
    }

    /// Whether the stretch is of another task or stream than the one before. If so, [`group`](Self::group) is its.
    #[inline]
    pub fn turns_to(&mut self, stretch: &Stretch<'_>) -> bool {
        let is_new =
            self.recent.as_ref().is_none_or(|(task, stream, _)| (*task, *stream) != (stretch.task, stretch.stream));
        if is_new {
            let stamp = Stamp::of_task(self.session, stretch.stream, stretch.task);
            let group = self.tasks.has_stamp(self.session, &stamp).then(|| self.grouping.of(self.session, &stamp));
            self.recent = Some((stretch.task, stretch.stream, group));
        }
        is_new
    }

    /// `None` if the filter leaves the task or its CPU out.
    pub fn group(&self) -> Option<Group<'a>> {
        self.recent?.2
    }

    /// Whether the filter lets the latest stretch through.
    #[inline]
    pub fn admits(&self, stretch: &Stretch<'_>) -> bool {
        let times = &self.times.selection;
        matches!(self.recent, Some((_, _, Some(_))))
            && (times.times.is_empty() || times.has_time(self.session.nanos(stretch.time)))
    }
}
