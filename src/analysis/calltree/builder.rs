//! Follows the crossings of a slice up and down one worker's tree.

use std::ops::Range;

use unspool_flow::{Event, Note, Step};

use super::WHOLE_STACKS;
use super::interpolate::TimeInterpolator;
use super::tree::WorkerTree;
use super::weights::NodeWeights;
use crate::analysis::functions::edges::{BranchKind, FunctionEdge, FunctionEdges, StretchEdges};
use crate::analysis::group::GroupSorter;
use crate::analysis::stack::CallStack;
use crate::analysis::stack::ops::StackOp;
use crate::analysis::{Filter, Function, Grouping, Resolver, Stamp};
use crate::decode::{Session, Slice, Stretch, Task};
use crate::recording::SidebandIndex;
use crate::synth::threads::{Owner, Threads};

/// A stack deeper than this may have lost its outermost frames, so only its innermost function is kept.
const DEEPEST_KNOWN: usize = 2 * WHOLE_STACKS;
const NO_FUNCTION: u32 = u32::MAX;

/// The nodes of the running thread's stack.
#[derive(Default)]
struct Position {
    root: u32,
    /// One for each frame of the stack, unless `is_stale`, with its function if that is the frame's own node.
    callers: Vec<(u32, u32)>,
    is_stale: bool,
    /// [`NO_FUNCTION`] if `node` has to be looked up.
    function: u32,
    node: u32,
}

pub struct CallTreeBuilder<'a> {
    session: &'a Session,
    sorter: GroupSorter<'a>,
    resolver: Resolver<'a>,
    ledger: NodeWeights<'a>,
    /// Whose stretch is being followed.
    task: Task,
    at: Position,
}

impl<'a> CallTreeBuilder<'a> {
    pub fn new(session: &'a Session, filter: &Filter, grouping: Grouping, depth: usize) -> CallTreeBuilder<'a> {
        let (sorter, resolver) = (GroupSorter::new(session, filter, grouping), Resolver::new(session));
        let (ledger, task) = (NodeWeights::new(session, depth), Task::new(None, SidebandIndex(0)));
        CallTreeBuilder { session, sorter, resolver, ledger, task, at: Position::default() }
    }

    /// `threads` are as they were before the slice.
    pub fn climb(
        &mut self,
        slice: &Slice,
        crossings: &FunctionEdges<'_>,
        mut threads: Threads,
        spreads: &mut TimeInterpolator,
    ) {
        crossings.functions()[self.ledger.functions()..].iter().for_each(|function| self.ledger.introduce(*function));
        let mut stack = None;
        for (index, stretch) in slice.stretches().enumerate() {
            if self.sorter.turns_to(&stretch) || stack.is_none() {
                let owner = Owner::of(&Stamp::of_task(self.session, stretch.stream, stretch.task));
                stack = Some(&mut threads.get(owner).stack);
                self.at.root = self.sorter.group().map_or(0, |group| self.ledger.tree.root(group));
                self.task = stretch.task;
                self.lose_position();
            }
            let Some(stack) = stack.as_deref_mut() else { continue };
            // A branch that an exception pre-empted is told just before its own instruction.
            let is_early =
                stretch.starts_at_exit() && matches!(stretch.event, Some(Event::Note(_, Note::Preempted(_))));
            if !is_early {
                self.follow_event(&stretch, stack);
            }
            if stretch.instructions != 0 && self.sorter.admits(&stretch) {
                self.ledger.turn_to(&stretch, spreads);
                self.count(&stretch, crossings.route(index), stack);
            } else if stretch.instructions != 0 {
                self.lose_position();
                crossings.route(index).crossings.iter().for_each(|crossing| self.cross(&stretch, crossing, stack));
            }
            if is_early {
                self.follow_event(&stretch, stack);
            }
        }
        self.ledger.balance();
    }

    pub fn finish(self) -> WorkerTree<'a> {
        self.ledger.finish()
    }

    #[inline]
    fn follow_event(&mut self, stretch: &Stretch<'_>, stack: &mut CallStack) {
        if let Some(next) = StackOp::of_event(stretch, &mut self.resolver) {
            stack.apply(next, &mut self.resolver);
            self.lose_position();
        }
    }

    fn lose_position(&mut self) {
        (self.at.is_stale, self.at.function) = (true, NO_FUNCTION);
    }

    #[inline]
    fn count(&mut self, stretch: &Stretch<'_>, route: StretchEdges<'_>, stack: &mut CallStack) {
        let (mut leg, mut done) = (route.start, 0);
        for crossing in route.crossings {
            let instructions = crossing.instructions - std::mem::replace(&mut done, crossing.instructions);
            if crossing.source.straddles() {
                let step = stretch.exits()[crossing.index as usize];
                let size = self.session.graphs.node(step.site()).shape().instructions();
                let own = instructions.min(size.into());
                self.count_leg(leg.function, (instructions - own).into(), leg.enters().into(), stack);
                self.count_singly(step, size - own as u8..size, stack);
            } else {
                self.enter(leg.function, stack);
                self.ledger.add(
                    self.at.node,
                    instructions.into(),
                    i64::from(leg.enters()) - i64::from(crossing.source.loops()),
                );
            }
            self.cross(stretch, crossing, stack);
            leg = crossing.next;
        }
        // A call counts with the last instruction of the first block, which the next stretch may have.
        let first = route.crossings.last().map_or(0, |crossing| crossing.index as usize + 1);
        let enters = leg.enters() && stretch.exits().get(first).is_some_and(|step| step.as_filler().is_none());
        let instructions = stretch.instructions - u64::from(done) - u64::from(route.straddling_tail);
        self.count_leg(leg.function, instructions, enters.into(), stack);
        if route.straddling_tail != 0 {
            self.count_singly(stretch.steps_on()[stretch.exits().len()], 0..route.straddling_tail, stack);
        }
    }

    #[inline(always)]
    fn count_leg(&mut self, function: u32, instructions: u64, calls: i64, stack: &CallStack) {
        if instructions != 0 {
            self.enter(function, stack);
            self.ledger.add(self.at.node, instructions, calls);
        }
    }

    #[cold]
    fn count_singly(&mut self, step: Step, which: Range<u8>, stack: &CallStack) {
        let parent = self.parent(stack);
        (self.at.node, self.at.function) = (self.ledger.add_singly(parent, step, which), NO_FUNCTION);
    }

    /// Makes `function` the innermost of the stack.
    #[inline(always)]
    fn enter(&mut self, function: u32, stack: &CallStack) {
        if function != self.at.function {
            let parent = self.parent(stack);
            (self.at.function, self.at.node) = (function, self.ledger.node(parent, function));
        }
    }

    /// The node from which the innermost function hangs.
    #[inline(always)]
    fn parent(&mut self, stack: &CallStack) -> u32 {
        let depth = stack.depth();
        if depth <= DEEPEST_KNOWN && (self.at.is_stale || self.at.callers.len() != depth) {
            self.find_callers(stack);
        }
        match depth.min(self.ledger.tree.depth).checked_sub(1) {
            Some(deepest) if depth <= DEEPEST_KNOWN => self.at.callers[deepest].0,
            _ => self.at.root,
        }
    }

    #[inline(never)]
    fn find_callers(&mut self, stack: &CallStack) {
        let mut node = self.at.root;
        self.at.callers.clear();
        for site in stack.sites() {
            if self.at.callers.len() < self.ledger.tree.depth {
                let label = self.ledger.tree.functions.number(Function::of(&self.resolver.resolve(self.task, site)));
                node = self.ledger.tree.child(node, label);
            }
            self.at.callers.push((node, NO_FUNCTION));
        }
        self.at.is_stale = false;
    }

    #[inline(always)]
    fn cross(&mut self, stretch: &Stretch<'_>, crossing: &FunctionEdge, stack: &mut CallStack) {
        match crossing.way() {
            BranchKind::Call => {
                let function = if stack.depth() < self.ledger.tree.depth { self.at.function } else { NO_FUNCTION };
                if !self.at.is_stale {
                    self.at.callers.push((self.at.node, function));
                }
                self.at.is_stale |= stack.depth() > DEEPEST_KNOWN;
                self.at.function = NO_FUNCTION;
                stack.call(crossing.at);
            }
            BranchKind::Return if stack.return_to(crossing.to) => {
                let caller = self.at.callers.pop().filter(|_| !self.at.is_stale);
                (self.at.node, self.at.function) = caller.unwrap_or((0, NO_FUNCTION));
            }
            BranchKind::Jump | BranchKind::Onward => {}
            BranchKind::Return | BranchKind::Other => {
                if let Some(next) = crossing.as_move(stretch, &mut self.resolver) {
                    stack.apply(next, &mut self.resolver);
                    self.lose_position();
                }
            }
        }
    }
}
