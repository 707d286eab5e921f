//! Follows the crossings of a slice up and down one worker's tree.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_flow::{Event, Note, Step};

use super::WHOLE_STACKS;
use super::spread::{CYCLES, LateRate, Spreads, TICKS};
use super::tree::Tree;
use crate::decode::{Session, Slice, Stretch, Task};
use crate::machine::Location;
use crate::recording::Moment;
use crate::synth::crossings::{Crossing, Crossings, Route, Way, loops_to_entry};
use crate::synth::group::Sorter;
use crate::synth::moves::Move;
use crate::synth::stack::CallStack;
use crate::synth::threads::{Owner, Threads};
use crate::synth::{Filter, Function, Grouping, Numbering, Resolver, Spot, Stamp};

/// A stack deeper than this may have lost its outermost frames, so only its innermost function is kept.
const DEEPEST_KNOWN: usize = 2 * WHOLE_STACKS;
const NO_FUNCTION: u32 = u32::MAX;
const NO_NODE: u32 = u32::MAX;

/// Instructions by node whose rate a later slice will tell.
struct Debt {
    rate: LateRate,
    kind: usize,
    instructions: FxHashMap<u32, u64>,
}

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

/// The tree's label for a function of the crossings, and its latest parent and its node under that.
#[derive(Clone, Copy)]
struct Recent {
    label: u32,
    parent: u32,
    node: u32,
}

pub struct Climber<'a> {
    session: &'a Session,
    sorter: Sorter<'a>,
    resolver: Resolver<'a>,
    tree: Tree<'a>,
    follows_calls: bool,
    /// Whose stretch is being followed.
    task: Task,
    /// By the crossings' number for a function.
    recent: Vec<Recent>,
    at: Position,
    rates: [u64; 2],
    /// For each rate that is late, an index into `debts`.
    owed: [Option<usize>; 2],
    is_owing: bool,
    debts: Vec<Debt>,
}

impl<'a> Climber<'a> {
    pub fn new(session: &'a Session, filter: &Filter, grouping: Grouping, depth: usize) -> Climber<'a> {
        let (recent, at, rates, owed, is_owing, debts) = Default::default();
        let (sorter, resolver) = (Sorter::new(session, filter, grouping), Resolver::new(session));
        let (tree, follows_calls, task) = (Tree::new(depth), depth != 0, Task::new(None, Moment(0)));
        Climber { session, sorter, resolver, tree, follows_calls, task, recent, at, rates, owed, is_owing, debts }
    }

    /// `threads` are as they were before the slice.
    pub fn climb(&mut self, slice: &Slice, crossings: &Crossings<'_>, mut threads: Threads, spreads: &mut Spreads) {
        let (session, labels) = (self.session, &mut self.tree.functions);
        let new = crossings.functions()[self.recent.len()..].iter();
        self.recent.extend(new.map(|function| Recent {
            label: label(session, labels, *function),
            parent: NO_NODE,
            node: 0,
        }));
        let mut stack = None;
        for (index, stretch) in slice.stretches().enumerate() {
            if self.sorter.turns_to(&stretch) || stack.is_none() {
                let owner = Owner::of(&Stamp::of_task(self.session, stretch.stream, stretch.task));
                stack = Some(&mut threads.get(owner).stack);
                self.at.root = self.sorter.group().map_or(0, |group| self.tree.root(group));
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
                self.find_rates(&stretch, spreads);
                self.count(&stretch, crossings.route(index), stack);
            } else if self.follows_calls {
                self.lose_position();
                crossings.route(index).crossings.iter().for_each(|crossing| self.cross(&stretch, crossing, stack));
            }
            if is_early {
                self.follow_event(&stretch, stack);
            }
        }
        self.settle_debts();
        self.keep_within_bounds();
    }

    pub fn finish(mut self) -> Tree<'a> {
        self.settle_debts();
        self.tree
    }

    #[inline]
    fn follow_event(&mut self, stretch: &Stretch<'_>, stack: &mut CallStack) {
        if self.follows_calls
            && let Some(next) = Move::of_event(stretch, &mut self.resolver)
        {
            stack.apply(next, &mut self.resolver);
            self.lose_position();
        }
    }

    fn lose_position(&mut self) {
        (self.at.is_stale, self.at.function) = (true, NO_FUNCTION);
    }

    #[inline]
    fn find_rates(&mut self, stretch: &Stretch<'_>, spreads: &mut Spreads) {
        let rates = spreads.rates(stretch);
        self.rates = rates.map(|rate| rate.unwrap_or(0));
        self.is_owing = rates.contains(&None);
        for kind in [TICKS, CYCLES] {
            self.owed[kind] = rates[kind].is_none().then(|| self.debt(spreads.late(stretch.stream, kind), kind));
        }
    }

    fn debt(&mut self, rate: &LateRate, kind: usize) -> usize {
        self.debts.iter().rposition(|debt| Arc::ptr_eq(&debt.rate, rate)).unwrap_or_else(|| {
            self.debts.push(Debt { rate: rate.clone(), kind, instructions: FxHashMap::default() });
            self.debts.len() - 1
        })
    }

    fn settle_debts(&mut self) {
        self.debts.retain(|debt| {
            let Some(rate) = debt.rate.get() else { return true };
            for (&node, instructions) in &debt.instructions {
                let sum = &mut self.tree.nodes[node as usize].spread[debt.kind];
                *sum = sum.saturating_add(instructions.saturating_mul(*rate));
            }
            false
        });
    }

    fn keep_within_bounds(&mut self) {
        while self.tree.is_too_big() {
            let numbers = self.tree.cut(self.tree.depth / 2);
            self.recent.iter_mut().for_each(|recent| recent.parent = NO_NODE);
            for debt in &mut self.debts {
                for (node, instructions) in std::mem::take(&mut debt.instructions) {
                    *debt.instructions.entry(numbers[node as usize]).or_default() += instructions;
                }
            }
        }
    }

    #[inline]
    fn count(&mut self, stretch: &Stretch<'_>, route: Route<'_>, stack: &mut CallStack) {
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
                self.add(
                    self.at.node,
                    instructions.into(),
                    i64::from(leg.enters()) - i64::from(crossing.source.loops()),
                );
            }
            if self.follows_calls {
                self.cross(stretch, crossing, stack);
            }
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
            self.add(self.at.node, instructions, calls);
        }
    }

    #[cold]
    fn count_singly(&mut self, step: Step, which: Range<u8>, stack: &CallStack) {
        let (block, start) = (self.session.graphs.block(step.site()), self.session.locate_block(step.site()));
        for (distance, _) in block.instructions().take(which.end.into()).skip(which.start.into()) {
            let spot = Spot::at(self.session, Some(Location { offset: start.offset + distance, ..start }));
            let (parent, label) = (self.parent(stack), self.tree.functions.number(Function::of(&spot)));
            (self.at.node, self.at.function) = (self.tree.child(parent, label), NO_FUNCTION);
            let loops = distance == block.last() && loops_to_entry(self.session, step, &spot);
            self.add(self.at.node, 1, i64::from(spot.is_entry()) - i64::from(loops));
        }
    }

    #[inline(always)]
    fn add(&mut self, index: u32, instructions: u64, calls: i64) {
        let node = &mut self.tree.nodes[index as usize];
        node.instructions += instructions;
        node.calls += calls;
        for kind in [TICKS, CYCLES] {
            node.spread[kind] = node.spread[kind].saturating_add(instructions.saturating_mul(self.rates[kind]));
        }
        if self.is_owing {
            self.owe(index, instructions);
        }
    }

    #[inline(never)]
    fn owe(&mut self, node: u32, instructions: u64) {
        for debt in self.owed.into_iter().flatten() {
            *self.debts[debt].instructions.entry(node).or_default() += instructions;
        }
    }

    /// Makes `function` the innermost of the stack.
    #[inline(always)]
    fn enter(&mut self, function: u32, stack: &CallStack) {
        if self.follows_calls && function == self.at.function {
            return;
        }
        let parent = if self.follows_calls { self.parent(stack) } else { self.at.root };
        let recent = &mut self.recent[function as usize];
        if recent.parent != parent {
            (recent.parent, recent.node) = (parent, self.tree.child(parent, recent.label));
        }
        (self.at.function, self.at.node) = (function, recent.node);
    }

    /// The node from which the innermost function hangs.
    #[inline(always)]
    fn parent(&mut self, stack: &CallStack) -> u32 {
        let depth = stack.depth();
        if depth <= DEEPEST_KNOWN && (self.at.is_stale || self.at.callers.len() != depth) {
            self.find_callers(stack);
        }
        match depth.min(self.tree.depth).checked_sub(1) {
            Some(deepest) if depth <= DEEPEST_KNOWN => self.at.callers[deepest].0,
            _ => self.at.root,
        }
    }

    #[inline(never)]
    fn find_callers(&mut self, stack: &CallStack) {
        let mut node = self.at.root;
        self.at.callers.clear();
        for site in stack.sites() {
            if self.at.callers.len() < self.tree.depth {
                let label = self.tree.functions.number(Function::of(&self.resolver.resolve(self.task, site)));
                node = self.tree.child(node, label);
            }
            self.at.callers.push((node, NO_FUNCTION));
        }
        self.at.is_stale = false;
    }

    #[inline(always)]
    fn cross(&mut self, stretch: &Stretch<'_>, crossing: &Crossing, stack: &mut CallStack) {
        match crossing.way() {
            Way::Call => {
                let function = if stack.depth() < self.tree.depth { self.at.function } else { NO_FUNCTION };
                if !self.at.is_stale {
                    self.at.callers.push((self.at.node, function));
                }
                self.at.is_stale |= stack.depth() > DEEPEST_KNOWN;
                self.at.function = NO_FUNCTION;
                stack.call(crossing.at);
            }
            Way::Return if stack.return_to(crossing.to) => {
                let caller = self.at.callers.pop().filter(|_| !self.at.is_stale);
                (self.at.node, self.at.function) = caller.unwrap_or((0, NO_FUNCTION));
            }
            Way::Jump | Way::Onward => {}
            Way::Return | Way::Other => {
                if let Some(next) = crossing.as_move(stretch, &mut self.resolver) {
                    stack.apply(next, &mut self.resolver);
                    self.lose_position();
                }
            }
        }
    }
}

/// Every output shows the names of the functions that ran, and here they are demangled in parallel.
fn label(session: &Session, labels: &mut Numbering<Function>, function: Function) -> u32 {
    function.name(session);
    labels.number(function)
}
