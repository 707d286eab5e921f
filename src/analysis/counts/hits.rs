//! Counts for a pass that keeps no threads or times apart. It needs no path, and so costs little more than a summary.
//!
//! The decoder counts hits on the entries of its TNT cache, and expands each entry into its edges once a segment.

use rustc_hash::FxHashMap;
use unspool_flow::internal::{EdgeHits, Successor};
use unspool_flow::{Address, BlockRef, Event, Flags, Graphs, Note, Now, Reads, Sink, Step, Steps};

use super::EdgeCounts;
use super::counter::{EdgeSums, Pair};
use crate::analysis::Resolver;
use crate::decode::{Request, SegmentSink, Session, Task};

/// Something to count whose addresses have yet to be looked up in its task's maps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Unlocated {
    /// A taken step that no block followed, and its target.
    Exit(Step, Address),
    Branch {
        from: Address,
        to: Address,
        flags: Flags,
        is_preempted: bool,
    },
    Gap(Address),
}

/// The counts of one segment.
struct HitSink<'a> {
    graphs: &'a Graphs,
    hits: EdgeHits,
    /// Who has been running since the last event.
    task: Task,
    unlocated: FxHashMap<(Task, Unlocated), u64>,
}

impl HitSink<'_> {
    fn arrive(&mut self, address: Address) {
        self.hits.take_open_step().into_iter().for_each(|step| self.count(Unlocated::Exit(step, address)));
    }

    #[inline(never)]
    fn count(&mut self, what: Unlocated) {
        *self.unlocated.entry((self.task, what)).or_default() += 1;
    }

    fn add_to(mut self, sums: &mut EdgeSums, resolver: &mut Resolver<'_>, skips_preempted: bool) {
        self.hits.drain(self.graphs, |step, successor, count| {
            let next = if let Successor::Block(next) = successor { next.step(false) } else { step };
            sums.add(Pair { step, next, count });
        });
        for ((task, what), count) in self.unlocated {
            match what {
                Unlocated::Exit(step, to) => sums.add_exit(resolver, task, step, to, count),
                Unlocated::Branch { is_preempted: true, .. } if skips_preempted => {}
                Unlocated::Branch { from, to, flags, .. } => sums.add_branch(resolver, task, [from, to], flags, count),
                Unlocated::Gap(address) => sums.add_gap(resolver, task, address, count),
            }
        }
    }
}

impl Sink for HitSink<'_> {
    const READS: Reads = Reads::Hits;

    #[inline(always)]
    fn step(&mut self, step: Step) {
        self.hits.step(self.graphs, step);
    }

    #[inline(always)]
    fn steps(&mut self, steps: Steps<'_>) {
        self.hits.steps(&steps);
    }

    fn hits(&mut self, step: Step, next: BlockRef, count: u64) {
        self.hits.hits(self.graphs, step, next, count);
    }

    #[inline(always)]
    fn event(&mut self, now: &Now, event: Event) {
        if !now.before_exit {
            self.arrive(now.address);
        }
        self.task = Task::of(&now.scope);
        let is_preempted = matches!(event, Event::Note(..));
        match event {
            Event::Branch(it) | Event::Note(_, Note::Preempted(it)) => {
                self.count(Unlocated::Branch { from: it.from, to: it.to, flags: it.flags, is_preempted });
            }
            Event::Gap(gap) => self.count(Unlocated::Gap(gap.address)),
            _ => {}
        }
    }
}

impl<'a> SegmentSink<'a> for HitSink<'a> {
    const SEGMENT_BYTES: u64 = 2 << 20;

    fn open(session: &'a Session, _: usize, now: &Now) -> HitSink<'a> {
        let (hits, task) = (EdgeHits::default(), Task::of(&now.scope));
        HitSink { graphs: &session.graphs, hits, task, unlocated: FxHashMap::default() }
    }

    fn make_room(&mut self, _: &Now) -> bool {
        true
    }

    fn close(&mut self, _: &Session, now: &Now) {
        self.arrive(now.address);
    }

    fn accept(&mut self, _: u64) {}
}

/// The counts of the whole trace, out of order.
pub fn count_all(session: &Session, skips_preempted: bool) -> EdgeCounts {
    let workers = session.for_each_segment(
        &Request::default(),
        || (EdgeSums::default(), Resolver::new(session)),
        |(sums, resolver), sink: HitSink<'_>| sink.add_to(sums, resolver, skips_preempted),
    );
    let merge = |mut all: EdgeSums, more| {
        all.merge(more);
        all
    };
    workers.into_iter().map(|(sums, _)| sums).reduce(merge).unwrap_or_default().finish(session, Vec::new())
}
