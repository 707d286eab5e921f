//! Where in one worker's tree a thread's stack is, and how that follows the stack.

use unspool_flow::Address;

use super::weights::NodeWeights;
use crate::analysis::functions::{
    BlockFacts, BranchKind, CodeKind, FunctionEdge, FunctionId, InlineReader, StepCursor,
};
use crate::analysis::stack::{CallStack, End, StackFrame, StackObserver, Start};
use crate::decode::{CopyId, Task};

/// A node, and where its callees go. That is below one of its callers if the tree keeps no more of those.
#[derive(Clone, Copy, Default)]
pub struct TreePosition {
    pub node: u32,
    callees_under: u32,
    depth: u32,
}

impl TreePosition {
    pub fn root(node: u32) -> TreePosition {
        TreePosition { node, callees_under: node, depth: 0 }
    }

    #[inline(always)]
    fn callee(self, function: FunctionId, weights: &mut NodeWeights<'_>) -> TreePosition {
        let node = weights.node(self.callees_under, function.index() as u32);
        if (self.depth as usize) < weights.tree.depth {
            TreePosition { node, callees_under: node, depth: self.depth + 1 }
        } else {
            TreePosition { node, ..self }
        }
    }
}

/// The position of an activation, and that of the inlined code in it from which it made its latest call.
#[derive(Clone, Copy)]
pub struct TreeLevel {
    pub own: TreePosition,
    site: TreePosition,
}

/// The root, and then each activation of a thread. Empty if it has to be worked out again from the stack.
pub type TreePath = Vec<TreeLevel>;

/// The positions of inlined copies below the nodes of the functions that hold them.
pub struct CopyPositions<'a> {
    reader: InlineReader<'a>,
    /// Direct-mapped, by that node and the copy.
    recent: Vec<((u32, CopyId), TreePosition)>,
}

impl<'a> CopyPositions<'a> {
    const SLOTS: usize = 1 << 14;

    pub fn new(reader: InlineReader<'a>) -> CopyPositions<'a> {
        CopyPositions { reader, recent: Vec::new() }
    }

    /// The nodes have been renumbered.
    pub fn forget(&mut self) {
        self.recent.clear();
    }

    #[inline]
    fn of(&mut self, function: TreePosition, copy: CopyId, weights: &mut NodeWeights<'_>) -> TreePosition {
        let key = (function.node, copy);
        let slot = copy.0.wrapping_add(function.node.wrapping_mul(0x9e37_79b1) >> 16) as usize % Self::SLOTS;
        match self.recent.get(slot) {
            _ if copy == CopyId::NONE => function,
            Some(&(known, position)) if known == key => position,
            _ => {
                let facts = self.reader.table.copy(copy);
                let position =
                    self.of(function, facts.parent, weights).callee(FunctionId::inlined(facts.function), weights);
                self.recent.resize(Self::SLOTS, Default::default());
                self.recent[slot] = (key, position);
                position
            }
        }
    }
}

/// Gives the instructions of one stretch to the nodes of their stacks.
pub struct WeightAdder<'r, 'a> {
    pub weights: &'r mut NodeWeights<'a>,
    pub copies: Option<&'r mut CopyPositions<'a>>,
    pub path: &'r mut TreePath,
    pub root: u32,
    pub task: Task,
    pub steps: StepCursor<'r>,
    /// The code that has run since the last edge, and the instructions before that.
    pub code: BlockFacts,
    pub done: u32,
}

impl WeightAdder<'_, '_> {
    /// Adds the instructions up to `end`, of which the last are those of the step with the index `step`.
    #[inline(always)]
    pub fn add(&mut self, stack: &CallStack, end: u32, step: usize, is_call: bool) {
        if self.path.is_empty() {
            self.find_path(stack);
        }
        let (position, steps) = (self.position_of(stack, self.code.function()), self.steps.take(step));
        let mut own = u64::from(end - std::mem::replace(&mut self.done, end));
        if self.code.may_be_inlined()
            && let Some(copies) = &mut self.copies
        {
            let is_part = self.code.function().kind() == CodeKind::Part && stack.running() != FunctionId::NONE;
            let function = if is_part { self.path[self.path.len() - 1].own } else { position };
            for (step, part) in steps {
                for run in copies.reader.runs_of(step, part).filter(|run| run.copy != CopyId::NONE) {
                    let node = copies.of(function, run.copy, self.weights).node;
                    self.weights.add(node, run.instructions.into(), run.calls.into());
                    own = own.saturating_sub(run.instructions.into());
                }
            }
        }
        self.weights.add(position.node, own, is_call.into());
    }

    /// A part or a stub hangs from the function that runs it.
    #[inline(always)]
    fn position_of(&mut self, stack: &CallStack, code: FunctionId) -> TreePosition {
        let top = &self.path[self.path.len() - 1];
        match stack.running() {
            running if running == code => top.own,
            FunctionId::NONE => top.site.callee(code, self.weights),
            _ => top.own.callee(code, self.weights),
        }
    }

    /// The innermost activation makes a call from the instruction at `site`.
    #[inline]
    fn call_from(&mut self, site: Address) {
        if let Some((copies, top)) = self.copies.as_mut().zip(self.path.last_mut()) {
            let copy = copies.reader.copy_at(self.task, site);
            top.site = copies.of(top.own, copy, self.weights);
        }
    }

    #[inline(never)]
    fn find_path(&mut self, stack: &CallStack) {
        let root = TreePosition::root(self.root);
        self.path.push(TreeLevel { own: root, site: root });
        for (function, site) in stack.activations().collect::<Vec<_>>().into_iter().rev() {
            self.enter(function, Start::Found, Address::NONE);
            if site != Address::NONE {
                self.call_from(site);
            }
        }
    }
}

impl StackObserver for WeightAdder<'_, '_> {
    #[inline(always)]
    fn reach(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        self.add(stack, edge.instructions, edge.index as usize, self.code.enters());
        // The entry that it leads to is about to count as a call.
        if edge.source.loops() {
            let node = self.position_of(stack, edge.next.function()).node;
            self.weights.add(node, 0, -1);
        }
        if edge.kind() == BranchKind::Call && stack.running() != FunctionId::NONE {
            let top = self.path.len() - 1;
            self.path[top].site = self.path[top].own;
            if edge.source.may_be_inlined() {
                self.call_from(Address(edge.at.0.wrapping_sub(1)));
            }
        }
        self.code = edge.next;
    }

    fn open(&mut self, frame: &StackFrame) {
        if frame.caller != FunctionId::NONE {
            self.call_from(frame.site());
        }
    }

    #[inline(always)]
    fn enter(&mut self, function: FunctionId, _: Start, _: Address) {
        if let Some(top) = self.path.last() {
            let own = top.site.callee(function, self.weights);
            self.path.push(TreeLevel { own, site: own });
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
