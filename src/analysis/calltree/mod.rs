//! Whole call stacks by function, with the exact instructions and calls of each and its share of time and cycles.
//!
//! Memory follows the number of distinct stacks. Where there are more than [`MOST_STACKS`], the depth is halved until
//! they fit: a stack keeps its outermost frames and its innermost function, so each function's own figures stay exact.

pub mod builder;
mod cells;
mod flat;
mod flat_path;
pub mod interpolate;
mod position;
mod tree;
pub mod weights;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::AddAssign;

use self::builder::CallTreeBuilder;
pub use self::cells::{CellWeight, TreeCell, TreeCells};
use self::interpolate::TimeInterpolator;
use self::tree::WorkerTree;
use super::gaps::SelectedGaps;
use super::stack::{Stacks, StacksDigest};
use super::{Filter, Function, FunctionEdges, Group, Grouping};
use crate::decode::{InOrder, Request, Session, Slice};

pub const MOST_STACKS: usize = 4 << 20;
/// The most callers that a stack can keep.
pub const WHOLE_STACKS: usize = 1024;

/// What a stack or a function has cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub instructions: u64,
    /// Entries at the function's first instruction: by call, tail call, signal or any other way but its own loop.
    pub calls: u64,
    /// Zero if the trace has no time.
    pub nanoseconds: u64,
    /// Zero if the trace counts none.
    pub cycles: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Weight) {
        self.instructions += other.instructions;
        self.calls += other.calls;
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.cycles = self.cycles.saturating_add(other.cycles);
    }
}

/// One distinct stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallNode {
    /// The index of its caller's node.
    pub parent: Option<u32>,
    pub function: Function,
    /// What the function did itself, without its callees.
    pub own: Weight,
}

/// Every distinct stack that ran.
#[derive(Default)]
pub struct CallTree {
    /// Depth first, with the callees of each node in order of function.
    pub nodes: Vec<CallNode>,
    /// The depth at which stacks were cut, if there were too many.
    pub cut_at: Option<usize>,
    /// If they were [asked for](CallTree::with_cells), and there were not too many stacks.
    pub cells: Option<TreeCells>,
}

/// Work that shares the tree's pass over the trace.
pub trait SliceVisitor: Send {
    fn visit(&mut self, slice: &Slice, edges: &FunctionEdges<'_>);
}

impl SliceVisitor for () {
    fn visit(&mut self, _: &Slice, _: &FunctionEdges<'_>) {}
}

impl CallTree {
    /// Keeps `depth` callers of each function, up to [`WHOLE_STACKS`]. With none, it follows no calls and is faster.
    /// A filter on code selects stacks by their innermost function.
    pub fn new(session: &Session, filter: &Filter, depth: usize) -> CallTree {
        CallTree::by_group(session, filter, Grouping::default(), depth).pop_first().unwrap_or_default().1
    }

    pub fn by_group<'a>(
        session: &'a Session,
        filter: &Filter,
        grouping: Grouping,
        depth: usize,
    ) -> BTreeMap<Group<'a>, CallTree> {
        match depth {
            0 => CallTree::join(session, filter, flat::count(session, filter, grouping), 0),
            _ => {
                let depth = depth.min(WHOLE_STACKS);
                let new_worker = || (CallTreeBuilder::new(session, filter, grouping, depth), ());
                CallTree::join(session, filter, CallTree::follow(session, filter, Vec::new(), new_worker).0, depth)
            }
        }
    }

    /// Makes a tree of whole stacks that has cells, and shows every slice to each worker's visitor, with these `records`
    /// of the sideband. Returns what joins the workers' trees, and the visitors.
    pub fn with_cells<R: SliceVisitor>(
        session: &Session,
        filter: &Filter,
        records: Vec<u32>,
        new_visitor: impl Fn() -> R + Sync,
    ) -> (impl FnOnce() -> CallTree, Vec<R>) {
        let new_builder = || CallTreeBuilder::new(session, filter, Grouping::default(), WHOLE_STACKS).with_cells();
        let (trees, visitors) = CallTree::follow(session, filter, records, || (new_builder(), new_visitor()));
        (move || CallTree::join(session, filter, trees, WHOLE_STACKS).pop_first().unwrap_or_default().1, visitors)
    }

    fn follow<'a, R: SliceVisitor>(
        session: &'a Session,
        filter: &Filter,
        records: Vec<u32>,
        new_worker: impl Fn() -> (CallTreeBuilder<'a>, R) + Sync,
    ) -> (Vec<WorkerTree<'a>>, Vec<R>) {
        // A thread's stack is built on every CPU and from the start, so nothing is skipped.
        let request = Request {
            detail: TimeInterpolator::detail(session),
            records,
            has_large_results: true,
            ..Request::default()
        };
        let carried = InOrder::new((Stacks::default(), TimeInterpolator::new(session)));
        let new_worker = || {
            let (builder, visitor) = new_worker();
            (builder, FunctionEdges::new(session), TimeInterpolator::new(session), visitor, SelectedGaps::default())
        };
        let Ok(workers) = session.for_each_slice(&request, new_worker, |worker, slice| {
            let (builder, edges, times, visitor, gaps) = worker;
            gaps.add(session, filter, slice);
            edges.read(slice);
            times.read(slice);
            let digest = StacksDigest::of(session, slice, edges);
            let stacks = carried.take(slice.number, |(stacks, earlier)| {
                times.follow(earlier);
                stacks.advance(digest, builder.context())
            });
            // The visitor may take a turn, for which later slices should not wait while this tree grows.
            visitor.visit(slice, edges);
            builder.add(slice, edges, stacks, times);
            Ok::<(), Infallible>(())
        });
        let (results, gaps) =
            workers.into_iter().map(|(builder, .., visitor, gaps)| ((builder.finish(), visitor), gaps)).unzip();
        SelectedGaps::keep(session, filter, gaps);
        results
    }

    fn join<'a>(
        session: &Session,
        filter: &Filter,
        trees: Vec<WorkerTree<'a>>,
        depth: usize,
    ) -> BTreeMap<Group<'a>, CallTree> {
        trees.into_iter().reduce(WorkerTree::merge).map(|tree| tree.publish(session, filter, depth)).unwrap_or_default()
    }

    pub fn total(&self) -> Weight {
        let mut total = Weight::default();
        self.nodes.iter().for_each(|node| total += node.own);
        total
    }

    /// The weight of each node with that of its callees.
    pub fn inclusive(&self) -> Vec<Weight> {
        let mut weights: Vec<_> = self.nodes.iter().map(|node| node.own).collect();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                let weight = weights[index];
                weights[parent as usize] += weight;
            }
        }
        weights
    }

    /// Each function's own weight, and that of all stacks that hold it, however often.
    /// `inclusive` is what [`inclusive`](Self::inclusive) gives.
    pub fn functions(&self, inclusive: &[Weight]) -> BTreeMap<Function, (Weight, Weight)> {
        let mut sums = rustc_hash::FxHashMap::<Function, (Weight, Weight, usize)>::default();
        let mut open: Vec<usize> = Vec::new();
        for (index, (node, &inclusive)) in self.nodes.iter().zip(inclusive).enumerate() {
            while let Some(closed) = open.pop_if(|last| node.parent != Some(*last as u32)) {
                sums.entry(self.nodes[closed].function).or_default().2 -= 1;
            }
            let (own, all, activations) = sums.entry(node.function).or_default();
            *own += node.own;
            if *activations == 0 {
                *all += inclusive;
            }
            *activations += 1;
            open.push(index);
        }
        sums.into_iter().map(|(function, (own, all, _))| (function, (own, all))).collect()
    }
}
