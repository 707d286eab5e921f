//! The stacks that one worker has met, and how those of all workers become one result.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::cells::CellLedger;
use super::interpolate::{CYCLES, FRACTION_BITS, TICKS};
use super::{CallNode, CallTree, MOST_STACKS, Weight};
use crate::analysis::{Filter, Function, Group, Numbering};
use crate::decode::Session;

/// The parent of a group's root.
const NO_NODE: u32 = u32::MAX;

/// One stack of one worker.
#[derive(Clone, Copy, Default)]
pub struct TreeNode {
    pub parent: u32,
    /// The index of its function or, in a root, of its group.
    pub label: u32,
    pub instructions: u64,
    /// A loop to the entry takes back the call that it is about to count.
    pub calls: i64,
    /// Ticks and cycles in fixed point. They stop at their maximum, which is a day's worth in one stack.
    pub spread: [u64; 2],
    /// The cell in which it last ran, if the tree has cells.
    pub cell: u32,
}

/// The stacks that one worker has met, under a root for each group.
#[derive(Default)]
pub struct WorkerTree<'a> {
    /// Parents come before their children.
    pub nodes: Vec<TreeNode>,
    children: FxHashMap<(u32, u32), u32>,
    groups: Numbering<Group<'a>>,
    /// How many callers a stack keeps.
    pub depth: usize,
    /// Only a tree of one group can have them, and it loses them if it is cut.
    pub cells: Option<CellLedger>,
}

impl<'a> WorkerTree<'a> {
    pub fn new(depth: usize) -> WorkerTree<'a> {
        WorkerTree { depth, ..WorkerTree::default() }
    }

    pub fn root(&mut self, group: Group<'a>) -> u32 {
        let label = self.groups.number(group);
        self.child(NO_NODE, label)
    }

    #[inline]
    pub fn child(&mut self, parent: u32, label: u32) -> u32 {
        self.children.get(&(parent, label)).copied().unwrap_or_else(|| self.add_child(parent, label))
    }

    #[inline(never)]
    fn add_child(&mut self, parent: u32, label: u32) -> u32 {
        let index = self.nodes.len() as u32;
        self.nodes.push(TreeNode { parent, label, ..TreeNode::default() });
        self.children.insert((parent, label), index);
        index
    }

    fn drop_cells(&mut self) {
        self.cells.take().into_iter().for_each(|cells| cells.give_back(&mut self.nodes));
    }

    pub fn balance_cells(&mut self) {
        self.cells = self.cells.take().and_then(|cells| cells.balanced(&mut self.nodes));
    }

    pub fn is_too_big(&self) -> bool {
        self.nodes.len() > MOST_STACKS && self.depth != 0
    }

    /// Cuts the stacks to a lesser depth, and returns the new number of each node.
    pub fn cut(&mut self, depth: usize) -> Vec<u32> {
        self.depth = depth;
        self.drop_cells();
        self.children.clear();
        let nodes = std::mem::take(&mut self.nodes);
        self.absorb(&nodes, |node| node.label)
    }

    fn absorb(&mut self, nodes: &[TreeNode], label: impl Fn(&TreeNode) -> u32) -> Vec<u32> {
        // For each node, what its children hang from and how many callers they have there.
        let mut hooks: Vec<(u32, usize)> = Vec::with_capacity(nodes.len());
        let absorb = |node: &TreeNode| {
            let hook = hooks.get(node.parent as usize).copied();
            let number = self.child(hook.map_or(NO_NODE, |hook| hook.0), label(node));
            hooks.push(match hook {
                None => (number, 0),
                Some((_, callers)) if callers < self.depth => (number, callers + 1),
                Some(deepest) => deepest,
            });
            let sum = &mut self.nodes[number as usize];
            (sum.instructions, sum.calls) = (sum.instructions + node.instructions, sum.calls + node.calls);
            sum.spread = [TICKS, CYCLES].map(|kind| sum.spread[kind].saturating_add(node.spread[kind]));
            number
        };
        nodes.iter().map(absorb).collect()
    }

    /// A part of the stacks never needs a lesser depth than all of them, so the result is the same for any parts.
    pub fn merge(mut self, mut other: WorkerTree<'a>) -> WorkerTree<'a> {
        // Not afterwards, since publishing balances the last merge anyway.
        if self.cells.as_ref().is_some_and(CellLedger::needs_balance) {
            self.balance_cells();
        }
        if let Some((ours, theirs)) = self.cells.as_mut().zip(other.cells.as_mut()) {
            ours.take_all(&mut self.nodes);
            theirs.take_all(&mut other.nodes);
        } else {
            self.drop_cells();
            other.drop_cells();
        }
        other.children = FxHashMap::default();
        if other.depth < self.depth {
            self.cut(other.depth);
        }
        let groups: Vec<_> = other.groups.values.iter().map(|it| self.groups.number(*it)).collect();
        let label = |node: &TreeNode| if node.parent == NO_NODE { groups[node.label as usize] } else { node.label };
        let numbers = self.absorb(&other.nodes, label);
        self.cells.iter_mut().zip(other.cells).for_each(|(ours, theirs)| ours.append(theirs, &numbers));
        while self.is_too_big() {
            self.cut(self.depth / 2);
        }
        self
    }

    /// `depth` is the one that was asked for.
    pub fn publish(mut self, session: &Session, filter: &Filter, depth: usize) -> BTreeMap<Group<'a>, CallTree> {
        self.children = FxHashMap::default();
        self.balance_cells();
        let mut cells = self.cells.take();
        cells.iter().for_each(|cells| cells.give_back(&mut self.nodes));
        let functions: Vec<_> =
            (0..session.facts.functions()).map(|number| Function::numbered(session, number)).collect();
        let passes: Vec<_> = functions.iter().map(|it| filter.has_linked(session, &it.spot(session))).collect();
        let own = |node: &TreeNode| if passes[node.label as usize] { weight(session, node) } else { Weight::default() };

        // Lists the children that have any weight under them, each node's from the last function to the first.
        let mut is_wanted = vec![false; self.nodes.len()];
        let mut starts = vec![0u32; self.nodes.len() + 1];
        for (index, node) in self.nodes.iter().enumerate().rev().filter(|(_, node)| node.parent != NO_NODE) {
            if is_wanted[index] || (node.instructions != 0 || node.calls > 0) && passes[node.label as usize] {
                (is_wanted[index], is_wanted[node.parent as usize]) = (true, true);
                starts[node.parent as usize] += 1;
            }
        }
        (1..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut children = vec![0; starts[self.nodes.len()] as usize];
        for (node, index) in self.nodes.iter().zip(0u32..) {
            if node.parent != NO_NODE && is_wanted[index as usize] {
                starts[node.parent as usize] -= 1;
                children[starts[node.parent as usize] as usize] = index;
            }
        }
        let function_of = |index: u32| functions[self.nodes[index as usize].label as usize];
        let family = |index: usize| starts[index] as usize..starts[index + 1] as usize;
        for index in 0..self.nodes.len() {
            children[family(index)].sort_unstable_by_key(|child| std::cmp::Reverse(function_of(*child)));
        }
        let children_of = |index: usize| children[family(index)].iter();

        let publish = |root: usize| {
            let mut tree = CallTree { cut_at: (self.depth < depth).then_some(self.depth), ..CallTree::default() };
            let mut numbers = vec![None; cells.as_ref().map_or(0, |_| self.nodes.len())];
            let mut pending: Vec<_> = children_of(root).map(|child| (None, *child)).collect();
            while let Some((parent, index)) = pending.pop() {
                let number = Some(tree.nodes.len() as u32);
                if let Some(slot) = numbers.get_mut(index as usize) {
                    *slot = number.filter(|_| passes[self.nodes[index as usize].label as usize]);
                }
                tree.nodes.push(CallNode {
                    parent,
                    function: function_of(index),
                    own: own(&self.nodes[index as usize]),
                });
                pending.extend(children_of(index as usize).map(|child| (number, *child)));
            }
            tree.cells = cells.take().map(|cells| cells.publish(session, &numbers));
            (self.groups.values[self.nodes[root].label as usize], tree)
        };
        (0..self.nodes.len())
            .filter(|&index| self.nodes[index].parent == NO_NODE && is_wanted[index])
            .map(publish)
            .collect()
    }
}

fn weight(session: &Session, node: &TreeNode) -> Weight {
    let whole = |fixed: u64| fixed.saturating_add(1 << (FRACTION_BITS - 1)) >> FRACTION_BITS;
    // A span in fixed point converts like any other, and keeps the fractions of a tick until the end.
    Weight {
        instructions: node.instructions,
        calls: node.calls.max(0).unsigned_abs(),
        nanoseconds: whole(session.clock().span_to_nanos(node.spread[TICKS])),
        cycles: whole(node.spread[CYCLES]),
    }
}
