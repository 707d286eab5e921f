//! Follows the edges of a slice up and down one worker's tree.

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use super::interpolate::TimeInterpolator;
use super::tree::WorkerTree;
use super::weights::NodeWeights;
use crate::analysis::functions::{BlockFacts, FunctionEdge, FunctionEdges, FunctionId};
use crate::analysis::group::GroupSorter;
use crate::analysis::stack::{CallStack, End, StackContext, StackObserver, Stacks, Start};
use crate::analysis::{Filter, Grouping, ThreadKey};
use crate::decode::{Session, Slice};

/// The root, and then the node of each activation of a thread. Empty if it has to be worked out again from the stack.
type TreePath = Vec<u32>;

/// Builds one worker's tree.
pub struct CallTreeBuilder<'a> {
    session: &'a Session,
    sorter: GroupSorter<'a>,
    context: StackContext<'a>,
    weights: NodeWeights<'a>,
}

impl<'a> CallTreeBuilder<'a> {
    pub fn new(session: &'a Session, filter: &Filter, grouping: Grouping, depth: usize) -> CallTreeBuilder<'a> {
        let (sorter, context) = (GroupSorter::new(session, filter, grouping), StackContext::new(session));
        CallTreeBuilder { session, sorter, context, weights: NodeWeights::new(session, depth) }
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
                if path.first() != Some(&root) {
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
            let adder = &mut WeightAdder { weights: &mut self.weights, path, root: *root, code: edges.start, done: 0 };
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
                adder.add(stack, stretch.instructions as u32, adder.code.enters() && is_whole);
            }
        }
        self.weights.balance();
    }

    pub fn finish(self) -> WorkerTree<'a> {
        self.weights.finish()
    }
}

/// Gives the instructions of one stretch to the nodes of their stacks.
struct WeightAdder<'r, 'a> {
    weights: &'r mut NodeWeights<'a>,
    path: &'r mut TreePath,
    root: u32,
    /// The code that has run since the last edge, and the instructions before that.
    code: BlockFacts,
    done: u32,
}

impl WeightAdder<'_, '_> {
    /// Adds the instructions up to `end`, and returns the node of the running function.
    #[inline(always)]
    fn add(&mut self, stack: &CallStack, end: u32, is_call: bool) -> u32 {
        if self.path.is_empty() {
            self.find_path(stack);
        }
        let running = self.path[self.path.len() - 1];
        // A part or a stub hangs from the function that runs it.
        let node = if self.code.function() == stack.running() { running } else { self.child(self.code.function()) };
        self.weights.add(node, (end - std::mem::replace(&mut self.done, end)).into(), is_call.into());
        running
    }

    /// The node of a callee of the innermost activation, or of the deepest that the tree keeps.
    #[inline(always)]
    fn child(&mut self, function: FunctionId) -> u32 {
        let nodes = &self.path;
        self.weights.node(nodes[(nodes.len() - 1).min(self.weights.tree.depth)], function.index() as u32)
    }

    #[inline(never)]
    fn find_path(&mut self, stack: &CallStack) {
        let functions: Vec<_> = stack.functions().collect();
        self.path.push(self.root);
        for function in functions.into_iter().rev() {
            let node = self.child(function);
            self.path.push(node);
        }
    }
}

impl StackObserver for WeightAdder<'_, '_> {
    #[inline(always)]
    fn reach(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        let running = self.add(stack, edge.instructions, self.code.enters());
        // The entry that it leads to is about to count as a call.
        if edge.source.loops() {
            let node = if edge.next.function() == stack.running() { running } else { self.child(edge.next.function()) };
            self.weights.add(node, 0, -1);
        }
        self.code = edge.next;
    }

    #[inline(always)]
    fn enter(&mut self, function: FunctionId, _: Start, _: Address) {
        if !self.path.is_empty() {
            let node = self.child(function);
            self.path.push(node);
        }
    }

    #[inline(always)]
    fn leave(&mut self, _: End) {
        self.path.pop();
    }

    fn doubt_changed(&mut self) {
        self.path.clear();
    }
}
