//! Follows the edges of a slice up and down one worker's tree.

use rustc_hash::FxHashMap;

use super::cells::CellLedger;
use super::interpolate::TimeInterpolator;
use super::position::{CopyPositions, TreePath, WeightAdder};
use super::tree::WorkerTree;
use super::weights::NodeWeights;
use crate::analysis::functions::{FunctionEdges, InlineReader, StepCursor};
use crate::analysis::group::GroupSorter;
use crate::analysis::stack::{StackContext, Stacks};
use crate::analysis::{Filter, Grouping, ThreadKey};
use crate::decode::{Session, Slice};

/// Builds one worker's tree.
pub struct CallTreeBuilder<'a> {
    session: &'a Session,
    sorter: GroupSorter<'a>,
    context: StackContext<'a>,
    weights: NodeWeights<'a>,
    copies: Option<CopyPositions<'a>>,
}

impl<'a> CallTreeBuilder<'a> {
    pub fn new(session: &'a Session, filter: &Filter, grouping: Grouping, depth: usize) -> CallTreeBuilder<'a> {
        let (sorter, context) = (GroupSorter::new(session, filter, grouping), StackContext::new(session));
        let copies = InlineReader::new(session).map(CopyPositions::new);
        CallTreeBuilder { session, sorter, context, copies, weights: NodeWeights::new(session, depth) }
    }

    pub fn with_cells(mut self) -> CallTreeBuilder<'a> {
        self.weights.tree.cells = Some(CellLedger::new());
        self
    }

    pub fn context(&mut self) -> &mut StackContext<'a> {
        &mut self.context
    }

    /// `stacks` are as they were before the slice.
    pub fn add(&mut self, slice: &Slice, edges: &FunctionEdges<'_>, mut stacks: Stacks, times: &mut TimeInterpolator) {
        let mut paths = FxHashMap::<ThreadKey, TreePath>::default();
        let mut current = None;
        for (index, stretch) in slice.stretches().enumerate() {
            if self.sorter.turns_to(&stretch) || current.is_none() {
                let thread = ThreadKey::of_stretch(self.session, &stretch);
                let root = self.sorter.group().map_or(0, |group| self.weights.tree.root(group));
                let path = paths.entry(thread).or_default();
                if path.first().is_none_or(|level| level.own.node != root) {
                    path.clear();
                }
                current = Some((stacks.of(thread, &mut self.context), path, root));
            }
            let Some(((stack, rules), path, root)) = &mut current else { continue };
            let edges = edges.of(index);
            if !self.sorter.admits(&stretch) {
                stack.follow_stretch(&stretch, edges, rules, &mut ());
                path.clear();
                continue;
            }
            let adder = &mut WeightAdder {
                weights: &mut self.weights,
                copies: self.copies.as_mut(),
                path,
                root: *root,
                task: stretch.task,
                steps: StepCursor::new(&stretch),
                code: edges.start,
                done: 0,
            };
            stack.follow_event(&stretch, rules, adder);
            if stretch.instructions == 0 {
                continue;
            }
            adder.weights.turn_to(&stretch, times);
            stack.arrive(&stretch, edges.start, rules, adder);
            stack.follow(&stretch, edges.edges, rules, adder);
            // A call counts with the last instruction of the first block, which the next stretch may have.
            let next_step = edges.edges.last().map_or(0, |edge| edge.index as usize + 1);
            let is_whole = adder.code.straddles() || next_step < stretch.exits().len();
            if stretch.instructions != u64::from(adder.done) {
                adder.add(stack, stretch.instructions as u32, adder.steps.last(), adder.code.enters() && is_whole);
            }
        }
        let depth = self.weights.tree.depth;
        self.weights.balance();
        self.copies.iter_mut().filter(|_| self.weights.tree.depth != depth).for_each(CopyPositions::forget);
    }

    pub fn finish(self) -> WorkerTree<'a> {
        self.weights.finish()
    }
}
