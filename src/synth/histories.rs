//! The branch history of every thread, and how a slice advances them without making samples.

use rustc_hash::FxHashMap;
use unspool_flow::{Cause, Event};

use super::Synth;
use super::history::{self, History};
use crate::analysis::ThreadKey;
use crate::decode::Slice;
use crate::recording::BranchEntry;

/// The histories of some threads.
#[derive(Default)]
pub struct Histories(FxHashMap<ThreadKey, History>);

impl Synth<'_> {
    /// Whether the branches before an event have nothing to do with those after.
    pub(super) fn ends_history(&self, event: Option<&Event>) -> bool {
        match event {
            Some(Event::Gap(gap)) => gap.cause == Cause::Unrecorded,
            // Stacks that are to add up keep the edges as entries, as on Intel, or each system call would cost one.
            Some(Event::Branch(branch)) => branch.flags.intersects(self.breaks) && !self.itrace.disjoint_stacks,
            _ => false,
        }
    }
}

/// What a slice does to one thread's history.
#[derive(Default)]
struct HistoryChange {
    /// Newest first.
    branches: Vec<BranchEntry>,
    ends_history: bool,
    /// The stream on which the thread last ran.
    stream: Option<usize>,
}

/// What a slice does to the history of each thread that it needs.
#[derive(Default)]
pub struct HistoriesDigest(FxHashMap<ThreadKey, HistoryChange>);

impl HistoriesDigest {
    pub fn of(synth: &Synth<'_>, slice: &Slice) -> HistoriesDigest {
        let mut digest = HistoriesDigest::default();
        for stretch in slice.stretches_backwards() {
            let change = digest.0.entry(ThreadKey::of_stretch(synth.session, &stretch)).or_default();
            if history::has_flow(&stretch) {
                change.ends_history |= *change.stream.get_or_insert(stretch.stream) != stretch.stream;
            }
            if change.ends_history || change.branches.len() == synth.history {
                continue;
            }
            let (exits, graphs) = (0..stretch.exits().len(), &synth.session.graphs);
            history::collect(&stretch, exits, graphs, synth.history, &mut change.branches);
            change.ends_history = synth.ends_history(stretch.event);
            let has_room = change.branches.len() < synth.history && !change.ends_history;
            if let Some(Event::Branch(branch)) = stretch.event.filter(|_| has_room) {
                change.branches.push(history::entry_of(branch));
            }
        }
        digest
    }

    /// The slice needs this thread's history, even if it does not run.
    pub fn include(&mut self, thread: ThreadKey) {
        self.0.entry(thread).or_default();
    }
}

impl Histories {
    #[inline]
    pub fn of(&mut self, thread: ThreadKey) -> &mut History {
        self.0.entry(thread).or_default()
    }

    /// Applies a digest, and returns the histories that it names as they were before.
    pub fn advance(&mut self, digest: HistoriesDigest, size: usize) -> Histories {
        let mut before = Histories::default();
        for (thread, mut change) in digest.0 {
            let history = self.of(thread);
            before.0.insert(thread, history.clone());
            change.stream.into_iter().for_each(|stream| history.move_to(stream));
            if change.ends_history {
                history.clear();
            }
            history.extend(&mut change.branches, size);
        }
        before
    }
}
