//! Picks out the few steps of a slice after which the function or the call stack may be another.
//!
//! Which steps those are cannot be predicted, so they are sifted out without a branch, by a word for each edge. What
//! is known of their blocks is then fetched in a loop of its own, in which the cache misses overlap.

use unspool_flow::{Address, Graphs, Step};

use super::edge_filter::{BATCH, BatchSum, EdgeFilter};
use super::facts::{Blocks, Facts};
pub use super::facts::{BranchKind, Traits};
use crate::analysis::stack::ops::{StackOp, Taken};
use crate::analysis::{AddrLocation, Function, Resolver};
use crate::decode::{Session, Slice, Stretch};

#[derive(Clone, Copy)]
pub struct FunctionEdge {
    /// For a call, where it is to return to. Otherwise the address of the step's last instruction.
    pub at: Address,
    /// For a call, a return or a jump, where it leads.
    pub to: Address,
    /// Those of the step.
    pub source: Traits,
    /// Those of the step after it. They mean nothing unless it has a target or the stretch goes on.
    pub next: Traits,
    /// The step's place among the exits of its stretch.
    pub index: u32,
    /// How many of each the stretch has up to and including the step.
    pub instructions: u32,
    pub branches: u32,
}

impl FunctionEdge {
    #[inline]
    pub fn way(&self) -> BranchKind {
        self.source.way
    }

    pub fn taken(&self, session: &Session, stretch: &Stretch<'_>) -> Option<Taken> {
        let index = self.index as usize;
        stretch.exits()[index].taken().then(|| Taken::of_step(stretch, index, &session.graphs))
    }

    #[inline(never)]
    pub fn as_move(&self, stretch: &Stretch<'_>, resolver: &mut Resolver<'_>) -> Option<StackOp> {
        self.taken(resolver.session, stretch)?.as_move(stretch.task, resolver)
    }

    /// `before` is what precedes the batch in the stretch.
    #[inline(always)]
    fn new(
        graphs: &Graphs,
        [step, next]: [Step; 2],
        [source, target]: [&Facts; 2],
        sum: BatchSum,
        before: Totals,
    ) -> FunctionEdge {
        FunctionEdge {
            at: graphs.origin(step.site()) + source.offset.wrapping_add(source.traits.at.into()),
            to: graphs.origin(next.site()) + target.offset,
            source: source.traits,
            next: target.traits,
            index: before.steps + sum.index(),
            instructions: before.instructions.wrapping_add(sum.instructions()),
            branches: before.branches + sum.branches(),
        }
    }

    /// Whether its way is what its block's branch usually does. A call to the next instruction only fetches its address.
    #[inline(always)]
    fn is_usual(&self, step: Step) -> bool {
        step.taken() & (self.at != self.to) & self.source.leads_plainly_to(self.next)
    }
}

/// The way of one stretch through functions.
#[derive(Clone, Copy)]
pub struct StretchEdges<'r> {
    /// Those of its first step.
    pub start: Traits,
    pub crossings: &'r [FunctionEdge],
    /// How many of its exits are taken.
    pub branches: u32,
    /// If it ends inside a step that straddles functions, how many of that step's instructions it has.
    pub straddling_tail: u8,
}

impl StretchEdges<'_> {
    /// The number of the function that the stretch is in after so many instructions.
    pub fn function_after(&self, instructions: u64) -> u32 {
        let passed = self.crossings.partition_point(|crossing| u64::from(crossing.instructions) <= instructions);
        self.crossings[..passed].last().map_or(self.start, |crossing| crossing.next).function
    }
}

#[derive(Clone, Copy)]
struct Totals {
    steps: u32,
    /// It starts below zero if the first step was begun in an earlier stretch.
    instructions: u32,
    branches: u32,
}

/// One worker's. It numbers functions in its own way.
pub struct FunctionEdges<'a> {
    session: &'a Session,
    blocks: Blocks<'a>,
    sieve: EdgeFilter,
    found: Vec<FunctionEdge>,
    /// For each stretch of the slice, its route without crossings, and where those end.
    routes: Vec<(StretchEdges<'static>, u32)>,
}

impl<'a> FunctionEdges<'a> {
    pub fn new(session: &'a Session) -> FunctionEdges<'a> {
        FunctionEdges {
            session,
            blocks: Blocks::new(session),
            sieve: EdgeFilter::new(),
            found: Vec::new(),
            routes: Vec::new(),
        }
    }

    /// By number.
    pub fn functions(&self) -> &[Function] {
        &self.blocks.functions.values
    }

    /// The first instruction of a function or, for code without symbols, the start of its file.
    #[inline]
    pub fn entry(&self, function: u32) -> AddrLocation<'a> {
        self.blocks.entries[function as usize]
    }

    /// That of the slice's stretch with this index.
    #[inline]
    pub fn route(&self, stretch: usize) -> StretchEdges<'_> {
        let first = stretch.checked_sub(1).map_or(0, |before| self.routes[before].1);
        let (route, end) = self.routes[stretch];
        StretchEdges { crossings: &self.found[first as usize..end as usize], ..route }
    }

    pub fn read(&mut self, slice: &Slice) {
        let edges = self.session.graphs.edges();
        self.sieve.make_room(edges);
        self.blocks.make_room(edges);
        self.found.clear();
        self.routes.clear();
        for stretch in slice.stretches() {
            let route = self.follow(&stretch);
            self.routes.push((route, self.found.len() as u32));
        }
    }

    #[inline]
    fn follow(&mut self, stretch: &Stretch<'_>) -> StretchEdges<'static> {
        let mut route = StretchEdges { start: Traits::UNSEEN, crossings: &[], branches: 0, straddling_tail: 0 };
        if stretch.instructions == 0 {
            return route;
        }
        let steps = stretch.steps_on();
        let size = |step: Step| u32::from(self.session.graphs.node(step.site()).shape().instructions());
        let earlier = if stretch.starts_at_exit() { size(steps[0]) - 1 } else { 0 };
        let mut done = Totals { steps: 0, instructions: earlier.wrapping_neg(), branches: 0 };
        for batch in stretch.exits().chunks(BATCH) {
            let sum = self.sieve.sift(batch, |step| self.blocks.edge(step));
            self.gather(&steps[done.steps as usize..], done);
            done.steps += batch.len() as u32;
            done.instructions = done.instructions.wrapping_add(sum.instructions());
            done.branches += sum.branches();
        }
        let tail = (stretch.instructions as u32).wrapping_sub(done.instructions);
        if tail != 0 && self.blocks.facts(steps[done.steps as usize]).traits.straddles() {
            route.straddling_tail = tail as u8;
        }
        StretchEdges { start: self.blocks.facts(steps[0]).traits, branches: done.branches, ..route }
    }

    /// Makes crossings of the steps that were sifted out of the batch with which `steps` start.
    #[inline]
    fn gather(&mut self, steps: &[Step], before: Totals) {
        let (graphs, mut sums) = (&self.session.graphs, self.sieve.sifted());
        loop {
            sums = &sums[gather_usual(graphs, self.blocks.known(), steps, sums, before, &mut self.found)..];
            let Some(&sum) = sums.split_off_first() else { return };
            let step = steps[sum.index() as usize];
            let next = steps.get(sum.index() as usize + 1).copied().unwrap_or(Step::filler(0));
            let facts = [self.blocks.facts(step), self.blocks.facts(next)];
            let mut crossing = FunctionEdge::new(graphs, [step, next], facts.each_ref(), sum, before);
            if !crossing.is_usual(step) {
                crossing.source = crossing.source.unusual(step.taken());
            }
            self.found.push(crossing);
        }
    }
}

/// Adds crossings for as long as they are usual and their blocks known, and returns how many.
#[inline(never)]
fn gather_usual(
    graphs: &Graphs,
    blocks: &[Facts],
    steps: &[Step],
    sums: &[BatchSum],
    before: Totals,
    found: &mut Vec<FunctionEdge>,
) -> usize {
    let make = |sum: BatchSum| {
        let ends @ [step, next] = *steps.get(sum.index() as usize..)?.first_chunk()?;
        let facts = [blocks.get(step.edge() / 2)?, blocks.get(next.edge() / 2)?];
        Some(FunctionEdge::new(graphs, ends, facts, sum, before)).filter(|crossing| crossing.is_usual(step))
    };
    let start = found.len();
    found.extend(sums.iter().copied().map_while(make));
    found.len() - start
}

#[cfg(test)]
#[test]
fn hot_types_stay_small() {
    assert_eq!((size_of::<Facts>(), size_of::<FunctionEdge>()), (16, 48));
}
