//! How much of a trace could be followed, and why the rest could not.

use std::cell::Cell;
use std::collections::BTreeMap;

use unspool_flow::{Cause, Gap};

/// The gaps of one cause.
#[derive(Clone, Copy, Debug)]
pub struct GapCount {
    pub count: u64,
    /// The earliest in the first stream that has one.
    pub first: Gap,
    pub stream: usize,
}

/// The totals and the gaps of one pass.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub instructions: u64,
    pub branches: u64,
    /// Without the stretches between snapshots, which are not faults, or lost data, which the sideband counts.
    pub gaps: BTreeMap<Cause, GapCount>,
    /// How often data was lost, if the gaps are those of a part of the flow, for which the sideband cannot tell.
    pub lost_data: Option<u64>,
}

thread_local! {
    /// That of the latest pass which this thread began. Other threads may be decoding the same session.
    static LATEST: Cell<Health> = Cell::default();
}

impl Health {
    /// Runs `work`, and gives the health of its last pass too.
    pub fn after<T>(work: impl FnOnce() -> T) -> (T, Health) {
        LATEST.take();
        (work(), LATEST.take())
    }

    /// Ends the pass that this thread began.
    pub(super) fn conclude(self, session: &super::Session) {
        LATEST.set(self.clone());
        *session.health.lock() = self;
    }

    pub fn note(&mut self, stream: usize, gap: Gap) {
        if !matches!(gap.cause, Cause::Unrecorded | Cause::LostData) {
            self.add_gaps(GapCount { count: 1, first: gap, stream });
        }
    }

    fn add_gaps(&mut self, more: GapCount) {
        let known = self.gaps.entry(more.first.cause).or_insert(GapCount { count: 0, ..more });
        let earlier = std::cmp::min_by_key(*known, more, |gaps| (gaps.stream, gaps.first.position));
        *known = GapCount { count: known.count + more.count, ..earlier };
    }

    pub fn add(&mut self, other: &Health) {
        self.instructions += other.instructions;
        self.branches += other.branches;
        other.gaps.values().for_each(|gaps| self.add_gaps(*gaps));
    }
}
