//! Picks out the few steps of a slice after which the function or the call stack may be another.
//!
//! Which steps those are cannot be predicted, so they are filtered out without a branch, by a word for each edge. The
//! facts of their blocks are then fetched in a loop of its own, in which the cache misses overlap.

use unspool_flow::{Address, BlockRef, Step};

use super::edge_filter::{BATCH, BatchSum, EdgeFilter};
use super::facts::{known, read_words};
use super::{BlockFacts, BranchKind, FactReader, FunctionId};
use crate::decode::{Session, Slice, Stretch};

/// A place where the flow passes to another function, or does something to the stack.
#[derive(Clone, Copy)]
pub struct FunctionEdge {
    /// For a call, where it is to return to. Otherwise the address of the last instruction before it.
    pub at: Address,
    pub to: Address,
    /// The code before it, and the code after it.
    pub source: BlockFacts,
    pub next: BlockFacts,
    /// The place of its step among the exits of its stretch. A step can have several edges.
    pub index: u32,
    /// How many of each the stretch has before it, counting its own branch.
    pub instructions: u32,
    pub branches: u32,
}

impl FunctionEdge {
    #[inline(always)]
    pub fn kind(&self) -> BranchKind {
        self.source.kind()
    }
}

/// The way of one stretch through functions.
///
/// A branch is an edge of the stretch that has the branch. Code that only runs on into another function has no edge if
/// the stretch ends there, since an interrupt may come first.
#[derive(Clone, Copy)]
pub struct StretchEdges<'r> {
    /// The code that it starts in. It means nothing for a stretch without instructions.
    pub start: BlockFacts,
    pub edges: &'r [FunctionEdge],
    /// How many of its exits are taken.
    pub branches: u32,
}

impl StretchEdges<'_> {
    /// The function that the stretch is in after so many instructions.
    pub fn function_after(&self, instructions: u64) -> FunctionId {
        let passed = self.edges.partition_point(|edge| u64::from(edge.instructions) <= instructions);
        self.edges[..passed].last().map_or(self.start, |edge| edge.next).function()
    }
}

/// What a stretch has up to some point.
#[derive(Clone, Copy)]
struct Totals {
    steps: u32,
    /// It starts below zero if the first step was begun in an earlier stretch.
    instructions: u32,
    branches: u32,
}

impl Totals {
    /// With `steps` as the index of the step that `sum` ends in.
    #[inline(always)]
    fn plus(self, sum: BatchSum) -> Totals {
        Totals {
            steps: self.steps + sum.index(),
            instructions: self.instructions.wrapping_add(sum.instructions()),
            branches: self.branches + sum.branches(),
        }
    }
}

/// The edges of the slice that one worker is on.
pub struct FunctionEdges<'a> {
    facts: FactReader<'a>,
    filter: EdgeFilter,
    found: Vec<FunctionEdge>,
    /// For each stretch, its start, its taken exits, and where its edges end.
    stretches: Vec<(BlockFacts, u32, u32)>,
}

impl<'a> FunctionEdges<'a> {
    pub fn new(session: &'a Session) -> FunctionEdges<'a> {
        let (facts, filter) = (FactReader::new(session), EdgeFilter::new());
        FunctionEdges { facts, filter, found: Vec::new(), stretches: Vec::new() }
    }

    /// Those of the slice's stretch with this index.
    #[inline]
    pub fn of(&self, stretch: usize) -> StretchEdges<'_> {
        let first = stretch.checked_sub(1).map_or(0, |before| self.stretches[before].2);
        let (start, branches, end) = self.stretches[stretch];
        StretchEdges { start, edges: &self.found[first as usize..end as usize], branches }
    }

    pub fn read(&mut self, slice: &Slice) {
        self.filter.edges = self.facts.session.graphs.edges();
        self.found.clear();
        self.stretches.clear();
        for stretch in slice.stretches() {
            let (start, branches) = match stretch.instructions {
                0 => (BlockFacts::at(FunctionId::NONE, false), 0),
                _ => self.follow(&stretch),
            };
            self.stretches.push((start, branches, self.found.len() as u32));
        }
    }

    #[inline]
    fn follow(&mut self, stretch: &Stretch<'_>) -> (BlockFacts, u32) {
        let steps = stretch.steps_on();
        let mut start = self.facts.block(steps[0]);
        let earlier = if stretch.starts_at_exit() { u32::from(start.instructions()) - 1 } else { 0 };
        if start.straddles() && earlier != 0 {
            let last = self.facts.instructions(steps[0].site()).last();
            start = last.map_or(start, |(_, function, enters)| start.rest(function, enters));
        }
        let mut done = Totals { steps: 0, instructions: earlier.wrapping_neg(), branches: 0 };
        for batch in stretch.exits().chunks(BATCH) {
            let sum = self.filter.filter(batch, &mut self.facts);
            self.gather(stretch, done);
            done = Totals { steps: done.steps + batch.len() as u32, ..done.plus(sum) };
        }
        // The stretch may end just before the last instruction of one more step.
        if done.instructions != stretch.instructions as u32 && self.facts.block(steps[done.steps as usize]).straddles()
        {
            self.add_inner_edges(stretch, done);
        }
        (start, done.branches)
    }

    /// Makes the edges of the steps that cross in the batch that `before` precedes.
    #[inline]
    fn gather(&mut self, stretch: &Stretch<'_>, before: Totals) {
        let (session, steps) = (self.facts.session, stretch.steps_on());
        let quick = session.facts.blocks.quick_reader(self.filter.edges / 2).zip(session.graphs.quick_origins());
        let mut done = 0;
        loop {
            let (sums, found) = (&self.filter.crossing()[done..], &mut self.found);
            done += match quick {
                Some((words, origin)) => {
                    gather_simple(move |step| read_words(words(step.edge() / 2)), origin, steps, sums, before, found)
                }
                None => {
                    gather_simple(|it| known(session, it), |it| session.graphs.origin(it), steps, sums, before, found)
                }
            };
            let Some(&sum) = self.filter.crossing().get(done) else { return };
            self.add_rare(stretch, before.plus(sum));
            done += 1;
        }
    }

    /// Adds the edges of a step that is not simple, or leads to code that is not known yet.
    #[inline(never)]
    fn add_rare(&mut self, stretch: &Stretch<'_>, after: Totals) {
        let (session, steps) = (self.facts.session, &stretch.steps_on()[after.steps as usize..]);
        let (step, block) = (steps[0], session.graphs.block(steps[0].site()));
        let mut source = self.facts.block(step);
        let Totals { steps: index, instructions, branches } = after;
        let before_branch = branches - u32::from(step.taken());
        if source.straddles() {
            let instructions = instructions.wrapping_sub(source.instructions().into());
            source = self.add_inner_edges(stretch, Totals { steps: index, instructions, branches: before_branch });
        }
        for kind in source.preludes() {
            let (at, next) = (block.address + block.last(), source.rest(source.function(), false));
            let source = source.left_by(kind);
            self.found.push(FunctionEdge { at, to: at, source, next, index, instructions, branches: before_branch });
        }
        if !step.taken() {
            if u64::from(instructions) == stretch.instructions {
                return;
            }
            source = source.left_by(BranchKind::FallThrough);
        }
        let to = stretch.address(steps[1], &session.graphs);
        let next = match steps[1].as_filler().map(|_| session.locate(stretch.task, to)) {
            None => self.facts.block(steps[1]),
            Some(None) => BlockFacts::at(FunctionId::UNKNOWN, false),
            Some(Some(location)) => {
                let (function, enters) = self.facts.function_at(location);
                BlockFacts::at(function, enters)
            }
        };
        let at = block.address + source.reach().into();
        self.found.push(FunctionEdge { at, to, source, next, index, instructions, branches });
    }

    /// Adds an edge wherever the step after `before` runs into another function within the stretch. Returns the facts
    /// of its last piece.
    fn add_inner_edges(&mut self, stretch: &Stretch<'_>, before: Totals) -> BlockFacts {
        let step = stretch.steps_on()[before.steps as usize];
        let (mut source, start) = (self.facts.block(step), self.facts.session.graphs.start(step.site()));
        let mut at = start;
        for (passed, (distance, function, enters)) in (0..).zip(self.facts.instructions(step.site())) {
            let (instructions, to) = (before.instructions.wrapping_add(passed), start + distance);
            if function != source.function() {
                let next = source.rest(function, enters);
                if (1..stretch.instructions).contains(&instructions.into()) {
                    let (source, Totals { steps: index, branches, .. }) =
                        (source.left_by(BranchKind::FallThrough), before);
                    self.found.push(FunctionEdge { at, to, source, next, index, instructions, branches });
                }
                source = next;
            }
            at = to;
        }
        source
    }
}

/// Adds edges for as long as they are branches of simple blocks to known ones, and returns how many.
#[inline(never)]
fn gather_simple(
    known: impl Fn(Step) -> (BlockFacts, u64),
    origin: impl Fn(BlockRef) -> Address,
    steps: &[Step],
    sums: &[BatchSum],
    before: Totals,
    found: &mut Vec<FunctionEdge>,
) -> usize {
    let make = |sum: &BatchSum| {
        let Totals { steps: index, instructions, branches } = before.plus(*sum);
        let [step, following] = *steps.get(index as usize..)?.first_chunk()?;
        let ((source, offset), (next, next_offset)) = (known(step), known(following));
        (step.taken() & source.is_simple() & next.is_seen()).then(|| FunctionEdge {
            at: origin(step.site()) + offset.wrapping_add(source.reach().into()),
            to: origin(following.site()) + next_offset,
            source,
            next,
            index,
            instructions,
            branches,
        })
    };
    let start = found.len();
    found.extend(sums.iter().map_while(make));
    found.len() - start
}

#[cfg(test)]
#[test]
fn an_edge_is_48_bytes() {
    assert_eq!(size_of::<FunctionEdge>(), 48);
}
