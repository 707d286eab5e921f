//! Adds instructions to the nodes of one worker's tree, with their share of time and cycles.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_flow::Step;

use super::interpolate::{CYCLES, LateRate, TICKS, TimeInterpolator};
use super::tree::WorkerTree;
use crate::analysis::{AddrLocation, Function};
use crate::decode::{Session, Stretch, loops_to_entry};
use crate::machine::Location;

/// Instructions by node whose rate a later slice will tell.
struct Debt {
    rate: LateRate,
    kind: usize,
    instructions: FxHashMap<u32, u64>,
}

/// The node of a function under a parent.
#[derive(Clone, Copy)]
struct Recent {
    key: (u32, u32),
    node: u32,
}

impl Recent {
    const NONE: Recent = Recent { key: (u32::MAX, u32::MAX), node: 0 };
    const SLOTS: usize = 1 << 14;
}

pub struct NodeWeights<'a> {
    session: &'a Session,
    pub tree: WorkerTree<'a>,
    /// The tree's label for each of the caller's numbers for a function.
    labels: Vec<u32>,
    /// Direct-mapped.
    recent: Box<[Recent; Recent::SLOTS]>,
    rates: [u64; 2],
    /// For each rate that is late, an index into `debts`.
    owed: [Option<usize>; 2],
    is_owing: bool,
    debts: Vec<Debt>,
}

impl<'a> NodeWeights<'a> {
    pub fn new(session: &'a Session, depth: usize) -> NodeWeights<'a> {
        let (labels, rates, owed, is_owing, debts) = Default::default();
        NodeWeights {
            session,
            tree: WorkerTree::new(depth),
            labels,
            recent: Box::new([Recent::NONE; _]),
            rates,
            owed,
            is_owing,
            debts,
        }
    }

    /// How many functions have been [introduced](Self::introduce).
    pub fn functions(&self) -> usize {
        self.labels.len()
    }

    /// Gives a function the next of the caller's numbers.
    pub fn introduce(&mut self, function: Function) {
        // Every output shows the names of the functions that ran, and here they are demangled in parallel.
        function.name(self.session);
        self.labels.push(self.tree.functions.number(function));
    }

    #[inline(always)]
    pub fn node(&mut self, parent: u32, function: u32) -> u32 {
        let slot = function.wrapping_add(parent.wrapping_mul(0x9e37_79b1) >> 16) as usize;
        let recent = &mut self.recent[slot % Recent::SLOTS];
        if recent.key != (parent, function) {
            *recent = Recent { key: (parent, function), node: self.tree.child(parent, self.labels[function as usize]) };
        }
        recent.node
    }

    /// What is added from now on ran in this stretch.
    #[inline]
    pub fn turn_to(&mut self, stretch: &Stretch<'_>, spreads: &mut TimeInterpolator) {
        let rates = spreads.rates(stretch);
        self.rates = rates.map(|rate| rate.unwrap_or(0));
        self.is_owing = rates.contains(&None);
        for kind in [TICKS, CYCLES] {
            self.owed[kind] = rates[kind].is_none().then(|| self.debt(spreads.late(stretch.stream, kind), kind));
        }
    }

    /// The ticks of each instruction, if that is known and there are no cycles.
    #[inline]
    pub fn sole_rate(&self) -> Option<u64> {
        (!self.is_owing && self.rates[CYCLES] == 0).then_some(self.rates[TICKS])
    }

    #[inline(always)]
    pub fn add(&mut self, index: u32, instructions: u64, calls: i64) {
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

    /// Adds some instructions of a step, each to its own function under `parent`. Returns the node of the last.
    #[cold]
    pub fn add_singly(&mut self, parent: u32, step: Step, which: Range<u8>) -> u32 {
        let (block, start) = (self.session.graphs.block(step.site()), self.session.locate_block(step.site()));
        let mut node = parent;
        for (distance, _) in block.instructions().take(which.end.into()).skip(which.start.into()) {
            let spot = AddrLocation::at(self.session, Some(Location { offset: start.offset + distance, ..start }));
            let label = self.tree.functions.number(Function::of(&spot));
            node = self.tree.child(parent, label);
            let loops = distance == block.last() && loops_to_entry(self.session, step, spot.symbol);
            self.add(node, 1, i64::from(spot.is_entry()) - i64::from(loops));
        }
        node
    }

    #[inline(never)]
    fn owe(&mut self, node: u32, instructions: u64) {
        for debt in self.owed.into_iter().flatten() {
            *self.debts[debt].instructions.entry(node).or_default() += instructions;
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

    /// Ends a slice. It may renumber the nodes.
    pub fn balance(&mut self) {
        self.settle_debts();
        while self.tree.is_too_big() {
            let numbers = self.tree.cut(self.tree.depth / 2);
            self.recent.fill(Recent::NONE);
            for debt in &mut self.debts {
                for (node, instructions) in std::mem::take(&mut debt.instructions) {
                    *debt.instructions.entry(numbers[node as usize]).or_default() += instructions;
                }
            }
        }
    }

    pub fn finish(mut self) -> WorkerTree<'a> {
        self.settle_debts();
        self.tree
    }
}
