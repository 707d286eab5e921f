//! The branch history and call stack of every thread, and how a slice advances them without making samples.

use rustc_hash::FxHashMap;
use unspool_flow::{Cause, Event};

use super::history::{self, History};
use super::{Scratch, Synth};
use crate::analysis::functions::edges::BranchKind;
use crate::analysis::stack::CallStack;
use crate::analysis::stack::ops::{NetMoves, StackOp};
use crate::analysis::{Resolver, Stamp};
use crate::decode::{Session, Slice, SliceEntry, Stretch};
use crate::machine::ThreadId;
use crate::recording::BranchEntry;

/// Whose stacks a branch goes to. Every CPU has an idle thread, and they all have one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(Option<ThreadId>, Option<u32>);

impl Owner {
    #[inline]
    pub fn of(stamp: &Stamp) -> Owner {
        Owner(stamp.task.thread(), stamp.cpu.filter(|_| stamp.tid <= 0))
    }

    #[inline]
    fn of_stretch(session: &Session, stretch: &Stretch<'_>) -> Owner {
        let thread = stretch.task.thread();
        let is_idle = thread.is_none_or(|thread| session.machine.tid(thread) <= 0);
        Owner(thread, session.streams()[stretch.stream].cpu.filter(|_| is_idle))
    }
}

#[derive(Clone, Default)]
pub struct Thread {
    pub history: History,
    pub stack: CallStack,
}

#[derive(Default)]
pub struct Threads(FxHashMap<Owner, Thread>);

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

#[derive(Default)]
struct Change {
    /// Newest first.
    branches: Vec<BranchEntry>,
    ends_history: bool,
    /// The stream on which the thread last ran.
    stream: Option<usize>,
    moves: NetMoves,
}

/// What a slice does to each thread that is in it.
pub struct Digest(FxHashMap<Owner, Change>);

impl Digest {
    /// If calls are followed, it leaves the slice's crossings in `scratch`.
    pub fn of(synth: &Synth<'_>, slice: &Slice, scratch: &mut Scratch<'_>) -> Digest {
        let mut digest = Digest(FxHashMap::default());
        if synth.history != 0 {
            digest.find_last_branches(synth, slice);
        }
        if synth.follows_calls() {
            digest.find_moves(synth.session, slice, scratch);
        }
        if synth.itrace.late_callchains || synth.itrace.late_branch_stacks {
            for entry in slice.entries() {
                let SliceEntry::Record(index) = entry else { continue };
                let stamp = Stamp::of_record(synth.session, index, &synth.session.recording.sideband.record(index));
                digest.0.entry(Owner::of(&stamp)).or_default();
            }
        }
        digest
    }

    fn find_last_branches(&mut self, synth: &Synth<'_>, slice: &Slice) {
        for stretch in slice.stretches_backwards() {
            let change = self.0.entry(Owner::of_stretch(synth.session, &stretch)).or_default();
            if history::has_flow(&stretch) {
                change.ends_history |= *change.stream.get_or_insert(stretch.stream) != stretch.stream;
            }
            if change.ends_history || change.branches.len() == synth.history {
                continue;
            }
            history::collect(
                &stretch,
                0..stretch.exits().len(),
                &synth.session.graphs,
                synth.history,
                &mut change.branches,
            );
            change.ends_history = synth.ends_history(stretch.event);
            let has_room = change.branches.len() < synth.history && !change.ends_history;
            if let Some(Event::Branch(branch)) = stretch.event.filter(|_| has_room) {
                change.branches.push(history::entry_of(branch));
            }
        }
    }

    fn find_moves(&mut self, session: &Session, slice: &Slice, Scratch { resolver, crossings, .. }: &mut Scratch<'_>) {
        crossings.read(slice);
        for (index, stretch) in slice.stretches().enumerate() {
            let moves = &mut self.0.entry(Owner::of_stretch(session, &stretch)).or_default().moves;
            StackOp::of_event(&stretch, resolver).into_iter().for_each(|next| moves.push(next));
            for crossing in crossings.route(index).crossings {
                match crossing.way() {
                    BranchKind::Call => moves.call(crossing.at),
                    BranchKind::Return if moves.return_to(crossing.to) => {}
                    BranchKind::Jump | BranchKind::Onward => {}
                    _ => crossing.as_move(&stretch, resolver).into_iter().for_each(|next| moves.push(next)),
                }
            }
        }
    }
}

impl Threads {
    #[inline]
    pub fn get(&mut self, owner: Owner) -> &mut Thread {
        self.0.entry(owner).or_default()
    }

    /// Applies a digest, and returns the threads that it names as they were before.
    pub fn advance(&mut self, digest: Digest, history: usize, resolver: &mut Resolver<'_>) -> Threads {
        let mut before = Threads::default();
        for (owner, mut change) in digest.0 {
            let thread = self.get(owner);
            before.0.insert(owner, thread.clone());
            change.stream.into_iter().for_each(|stream| thread.history.move_to(stream));
            if change.ends_history {
                thread.history.clear();
            }
            thread.history.extend(&mut change.branches, history);
            change.moves.finish().into_iter().for_each(|next| thread.stack.apply(next, resolver));
        }
        before
    }
}
