//! Follows the steps of a slice up and down one worker's tree.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_flow::{Event, Flags, Kind, Note, Step};

use super::WHOLE_STACKS;
use super::spread::{CYCLES, LateRate, Spreads, TICKS};
use super::tree::Tree;
use crate::decode::{Session, Slice, Stretch, Task};
use crate::machine::Location;
use crate::recording::Moment;
use crate::synth::group::Sorter;
use crate::synth::moves::{Move, Taken};
use crate::synth::stack::CallStack;
use crate::synth::threads::{Owner, Threads};
use crate::synth::{Filter, Function, Grouping, Resolver, Spot, Stamp};

/// A stack deeper than this may have lost its outermost frames, so only its innermost function is kept.
const DEEPEST_KNOWN: usize = 2 * WHOLE_STACKS;
const NO_FUNCTION: u32 = u32::MAX;
/// In place of the function of a block that runs from one into another.
const SEVERAL: u32 = u32::MAX - 1;

/// What a step adds, and to which function.
#[derive(Clone, Copy, Default)]
struct Edge {
    /// One more than the function's number; zero if the edge has not been looked at.
    function: u32,
    instructions: u8,
    calls: i8,
    may_move: bool,
}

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
    /// One for each frame of the stack, unless `is_stale`.
    callers: Vec<u32>,
    is_stale: bool,
    /// As in [`Edge`], or [`NO_FUNCTION`] if `node` has to be looked up.
    function: u32,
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
    edges: Vec<Edge>,
    /// For each function, its latest parent and its node under that.
    recent: Vec<Option<(u32, u32)>>,
    at: Position,
    rates: [u64; 2],
    /// For each rate that is late, an index into `debts`.
    owed: [Option<usize>; 2],
    debts: Vec<Debt>,
}

impl<'a> Climber<'a> {
    pub fn new(session: &'a Session, filter: &Filter, grouping: Grouping, depth: usize) -> Climber<'a> {
        let (edges, recent, at, rates, owed, debts) = Default::default();
        let (sorter, resolver) = (Sorter::new(session, filter, grouping), Resolver::new(session));
        let (tree, follows_calls) = (Tree::new(depth), depth != 0);
        Climber {
            session,
            sorter,
            resolver,
            tree,
            follows_calls,
            task: Task::new(None, Moment(0)),
            edges,
            recent,
            at,
            rates,
            owed,
            debts,
        }
    }

    /// `threads` are as they were before the slice.
    pub fn climb(&mut self, slice: &Slice, mut threads: Threads, spreads: &mut Spreads) {
        self.edges.resize(self.session.graphs.edges(), Edge::default());
        let mut stack = None;
        for stretch in slice.stretches() {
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
                self.count(&stretch, stack);
            } else if stretch.instructions != 0 && self.follows_calls {
                self.pass_over(&stretch, stack);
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
            self.recent.fill(None);
            for debt in &mut self.debts {
                for (node, instructions) in std::mem::take(&mut debt.instructions) {
                    *debt.instructions.entry(numbers[node as usize]).or_default() += instructions;
                }
            }
        }
    }

    /// Follows the calls of a stretch that does not count.
    fn pass_over(&mut self, stretch: &Stretch<'_>, stack: &mut CallStack) {
        self.lose_position();
        for (index, &step) in stretch.exits().iter().enumerate() {
            if self.edge(step).may_move {
                self.branch(stretch, index, stack);
            }
        }
    }

    #[inline]
    fn count(&mut self, stretch: &Stretch<'_>, stack: &mut CallStack) {
        let mut left = stretch.instructions;
        let (mut instructions, mut calls) = (0, 0);
        let mut is_begun = stretch.starts_at_exit();
        for (index, &step) in stretch.exits().iter().enumerate() {
            let edge = self.edge(step);
            let count = if std::mem::take(&mut is_begun) { 1 } else { edge.instructions };
            left -= u64::from(count);
            if edge.function != self.at.function && count != 0 {
                self.add(std::mem::take(&mut instructions), std::mem::take(&mut calls));
                if edge.function == SEVERAL {
                    self.count_singly(step, edge.instructions - count..edge.instructions, stack);
                } else {
                    self.enter(edge.function, stack);
                }
            }
            if edge.function != SEVERAL {
                (instructions, calls) = (instructions + u64::from(count), calls + i64::from(edge.calls));
            }
            if edge.may_move {
                self.add(std::mem::take(&mut instructions), std::mem::take(&mut calls));
                self.branch(stretch, index, stack);
            }
        }
        // The stretch may end just before the last instruction of one more block.
        if let Some(&step) = stretch.steps_on().get(stretch.exits().len()).filter(|_| left != 0) {
            let function = self.edge(step).function;
            if function != self.at.function {
                self.add(std::mem::take(&mut instructions), std::mem::take(&mut calls));
                if function == SEVERAL {
                    return self.count_singly(step, 0..left as u8, stack);
                }
                self.enter(function, stack);
            }
            instructions += left;
        }
        self.add(instructions, calls);
    }

    #[cold]
    fn count_singly(&mut self, step: Step, which: Range<u8>, stack: &CallStack) {
        let (block, start) = (self.session.graphs.block(step.site()), self.session.locate_block(step.site()));
        for (distance, _) in block.instructions().take(which.end.into()).skip(which.start.into()) {
            let spot = Spot::at(self.session, Some(Location { offset: start.offset + distance, ..start }));
            let function = self.number(&spot);
            self.enter(function, stack);
            let loops = distance == block.last() && self.loops_to_entry(step, &spot);
            self.add(1, i64::from(spot.is_entry()) - i64::from(loops));
        }
    }

    #[inline]
    fn add(&mut self, instructions: u64, calls: i64) {
        if instructions == 0 {
            return;
        }
        let node = &mut self.tree.nodes[self.at.node as usize];
        node.instructions += instructions;
        node.calls += calls;
        for kind in [TICKS, CYCLES] {
            node.spread[kind] = node.spread[kind].saturating_add(instructions.saturating_mul(self.rates[kind]));
            if let Some(debt) = self.owed[kind] {
                *self.debts[debt].instructions.entry(self.at.node).or_default() += instructions;
            }
        }
    }

    /// Makes `function` the innermost of the stack.
    #[inline]
    fn enter(&mut self, function: u32, stack: &CallStack) {
        let depth = stack.depth();
        if depth <= DEEPEST_KNOWN && (self.at.is_stale || self.at.callers.len() != depth) {
            self.find_callers(stack);
        }
        let parent = match depth.min(self.tree.depth).checked_sub(1) {
            Some(deepest) if depth <= DEEPEST_KNOWN => self.at.callers[deepest],
            _ => self.at.root,
        };
        let recent = &mut self.recent[function as usize - 1];
        self.at.function = function;
        self.at.node = match *recent {
            Some((known, node)) if known == parent => node,
            _ => recent.insert((parent, self.tree.child(parent, function - 1))).1,
        };
    }

    #[inline(never)]
    fn find_callers(&mut self, stack: &CallStack) {
        let mut node = self.at.root;
        self.at.callers.clear();
        for site in stack.sites() {
            if self.at.callers.len() < self.tree.depth {
                let spot = self.resolver.resolve(self.task, site);
                let function = self.number(&spot);
                node = self.tree.child(node, function - 1);
            }
            self.at.callers.push(node);
        }
        self.at.is_stale = false;
    }

    #[inline]
    fn branch(&mut self, stretch: &Stretch<'_>, index: usize, stack: &mut CallStack) {
        let taken = Taken::of_step(stretch, index, &self.session.graphs);
        let Some(next) = taken.as_move(stretch.task, &mut self.resolver) else { return };
        self.at.function = NO_FUNCTION;
        match next {
            Move::Call { .. } if !self.at.is_stale => {
                self.at.is_stale = stack.depth() > DEEPEST_KNOWN;
                self.at.callers.push(self.at.node);
            }
            Move::Return { to, .. } if stack.returns_to(to) && !self.at.is_stale => {
                // A caller's node is that of its own instructions, unless its frame was too deep to be kept.
                if let Some(node) = self.at.callers.pop().filter(|_| stack.depth() <= self.tree.depth) {
                    (self.at.node, self.at.function) = (node, self.tree.nodes[node as usize].label + 1);
                }
            }
            _ => self.at.is_stale = true,
        }
        stack.apply(next, &mut self.resolver);
    }

    #[inline]
    fn edge(&mut self, step: Step) -> Edge {
        match self.edges[step.edge()] {
            Edge { function: 0, .. } if step.as_filler().is_none() => self.look_at(step),
            edge => edge,
        }
    }

    #[inline(never)]
    fn look_at(&mut self, step: Step) -> Edge {
        let (block, start) = (self.session.graphs.block(step.site()), self.session.locate_block(step.site()));
        let (first, last) = (Spot::at(self.session, Some(start)), start.offset + block.last());
        let next_symbol = first.symbol.and_then(|it| first.dso(self.session)?.symbols().get(it.index as usize + 1));
        let is_within = first.symbol.is_some_and(|it| last < it.end) && next_symbol.is_none_or(|it| last < it.start);
        let is_whole = is_within || {
            let spot = |distance| Spot::at(self.session, Some(Location { offset: start.offset + distance, ..start }));
            block.instructions().all(|(distance, _)| Function::of(&spot(distance)) == Function::of(&first))
        };
        let edge = Edge {
            function: if is_whole { self.number(&first) } else { SEVERAL },
            instructions: block.shape.instructions(),
            calls: i8::from(first.is_entry()) - i8::from(self.loops_to_entry(step, &first)),
            may_move: self.follows_calls && step.taken() && !(block.shape.is_direct() && block.shape.is(Kind::Jump)),
        };
        self.edges[step.edge()] = edge;
        edge
    }

    /// Whether a step jumps to the entry of the function that holds `spot`.
    fn loops_to_entry(&self, step: Step, spot: &Spot<'_>) -> bool {
        let (graphs, block) = (&self.session.graphs, self.session.graphs.block(step.site()));
        let target = || block.offset + (graphs.destination(step.site(), true) - block.address);
        step.taken()
            && block.shape.is_direct()
            && !block.shape.flags().contains(Flags::CALL)
            && spot.symbol.is_some_and(|symbol| symbol.start == target())
            && Function::of(spot).spot(self.session).is_entry()
    }

    /// As in [`Edge`].
    fn number(&mut self, spot: &Spot<'_>) -> u32 {
        let number = self.tree.functions.number(Function::of(spot)) + 1;
        self.recent.resize(self.recent.len().max(number as usize), None);
        number
    }
}
