//! The sink that only counts.

use rustc_hash::FxHashMap;
use unspool_flow::{Event, Now, Reads, Sink, Step};

use super::SegmentSink;
use crate::decode::{Session, Stretch, Task};

/// How much flow there was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowCounts {
    pub instructions: u64,
    pub branches: u64,
}

impl std::ops::AddAssign for FlowCounts {
    fn add_assign(&mut self, other: FlowCounts) {
        self.instructions += other.instructions;
        self.branches += other.branches;
    }
}

/// What ran on one stream.
pub struct Tally {
    pub stream: usize,
    pub tasks: FxHashMap<Task, FlowCounts>,
    /// Who has been running since the decoder's counts were `since`.
    current: Option<Task>,
    since: FlowCounts,
}

impl Tally {
    pub fn empty(stream: usize) -> Tally {
        Tally { stream, tasks: FxHashMap::default(), current: None, since: FlowCounts::default() }
    }

    pub fn add(&mut self, other: &Tally) {
        other.tasks.iter().for_each(|(task, counts)| *self.tasks.entry(*task).or_default() += *counts);
    }

    /// For a pass that has paths anyway. `taken` is how many of the stretch's exits are.
    #[inline]
    pub fn add_stretch(&mut self, stretch: &Stretch<'_>, taken: u64) {
        let branches = taken + u64::from(matches!(stretch.event, Some(Event::Branch(_))));
        if stretch.instructions + branches != 0 {
            *self.tasks.entry(stretch.task).or_default() += FlowCounts { instructions: stretch.instructions, branches };
        }
    }

    #[inline(never)]
    fn switch(&mut self, now: &Now, own_branches: u64) {
        let reached = FlowCounts { instructions: now.instructions, branches: now.branches - own_branches };
        if let Some(task) = self.current.replace(Task::of(&now.scope)).filter(|_| reached != self.since) {
            let instructions = reached.instructions - self.since.instructions;
            *self.tasks.entry(task).or_default() +=
                FlowCounts { instructions, branches: reached.branches - self.since.branches };
        }
        self.since = reached;
    }
}

impl Sink for Tally {
    const READS: Reads = Reads::Nothing;

    #[inline(always)]
    fn step(&mut self, _: Step) {}

    #[inline(always)]
    fn event(&mut self, now: &Now, event: Event) {
        if self.current != Some(Task::of(&now.scope)) {
            self.switch(now, matches!(event, Event::Branch(_)).into());
        }
    }
}

impl SegmentSink<'_> for Tally {
    const SEGMENT_BYTES: u64 = 512 << 10;

    fn open(_: &Session, stream: usize, now: &Now) -> Tally {
        let mut tally = Tally::empty(stream);
        tally.switch(now, 0);
        tally
    }

    fn make_room(&mut self, _: &Now) -> bool {
        true
    }

    fn close(&mut self, _: &Session, now: &Now) {
        self.switch(now, 0);
    }

    fn accept(&mut self, _: u64) {}
}
