//! Adds instructions to the nodes of one worker's tree, with their share of time and cycles.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cells::{CellKey, CellLedger, CellWeight};
use super::interpolate::{CYCLES, LateRate, TICKS, TimeInterpolator};
use super::tree::WorkerTree;
use crate::analysis::Function;
use crate::decode::{Session, Stretch};

/// Instructions by node whose rate a later slice will tell.
struct Debt {
    rate: LateRate,
    kind: usize,
    /// Where they ran, if the tree has cells.
    cell: Option<CellKey>,
    instructions: FxHashMap<u32, u64>,
}

/// The node of a function under a parent.
#[derive(Clone, Copy)]
struct RecentNode {
    key: (u32, u32),
    node: u32,
}

impl RecentNode {
    const NONE: RecentNode = RecentNode { key: (u32::MAX, u32::MAX), node: 0 };
    const SLOTS: usize = 1 << 14;
}

/// One worker's tree, and the rates at which its instructions take time and cycles.
pub struct NodeWeights<'a> {
    session: &'a Session,
    /// How many of the session's functions have been asked for their names.
    named: usize,
    pub tree: WorkerTree<'a>,
    /// Direct-mapped.
    recent: Box<[RecentNode; RecentNode::SLOTS]>,
    rates: [u64; 2],
    /// The latest key, and the number of its cell. Without cells, that and all nodes' stay zero.
    cell: (Option<CellKey>, u32),
    /// For each rate that is late, an index into `debts`.
    owed: [Option<usize>; 2],
    is_owing: bool,
    debts: Vec<Debt>,
}

impl<'a> NodeWeights<'a> {
    pub fn new(session: &'a Session, depth: usize) -> NodeWeights<'a> {
        NodeWeights {
            session,
            named: 0,
            tree: WorkerTree::new(depth),
            recent: Box::new([RecentNode::NONE; _]),
            rates: [0; 2],
            cell: (None, 0),
            owed: [None; 2],
            is_owing: false,
            debts: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn node(&mut self, parent: u32, function: u32) -> u32 {
        let slot = function.wrapping_add(parent.wrapping_mul(0x9e37_79b1) >> 16) as usize;
        let recent = &mut self.recent[slot % RecentNode::SLOTS];
        if recent.key != (parent, function) {
            *recent = RecentNode { key: (parent, function), node: self.tree.child(parent, function) };
        }
        recent.node
    }

    /// What is added from now on ran in this stretch.
    #[inline]
    pub fn turn_to(&mut self, stretch: &Stretch<'_>, times: &mut TimeInterpolator) {
        let rates = times.rates(stretch);
        self.rates = rates.map(|rate| rate.unwrap_or(0));
        self.is_owing = rates.contains(&None);
        let cell = self.tree.cells.as_mut().map(|cells| {
            let key = CellKey::of(self.session, stretch);
            if self.cell.0 != Some(key) {
                self.cell = (Some(key), cells.number(key));
            }
            key
        });
        for kind in [TICKS, CYCLES] {
            let cell = cell.filter(|_| kind == TICKS);
            self.owed[kind] = rates[kind].is_none().then(|| self.debt(times.late(stretch.stream, kind), kind, cell));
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
        if node.cell != self.cell.1 {
            self.tree.cells.iter_mut().for_each(|cells| cells.take(index, node));
            node.cell = self.cell.1;
        }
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

    fn debt(&mut self, rate: &LateRate, kind: usize, cell: Option<CellKey>) -> usize {
        self.debts.iter().rposition(|debt| Arc::ptr_eq(&debt.rate, rate) && debt.cell == cell).unwrap_or_else(|| {
            self.debts.push(Debt { rate: rate.clone(), kind, cell, instructions: FxHashMap::default() });
            self.debts.len() - 1
        })
    }

    fn settle_debts(&mut self) {
        self.debts.retain(|debt| {
            let Some(rate) = debt.rate.get() else { return true };
            let mut cell = self.tree.cells.as_mut().zip(debt.cell).map(|(cells, key)| (cells.number(key), cells));
            for (&node, instructions) in &debt.instructions {
                let amount = instructions.saturating_mul(*rate);
                if let Some((cell, cells)) = &mut cell {
                    cells.add(*cell, node, CellWeight { time: amount, ..CellWeight::default() });
                } else {
                    let sum = &mut self.tree.nodes[node as usize].spread[debt.kind];
                    *sum = sum.saturating_add(amount);
                }
            }
            false
        });
    }

    /// Ends a slice. It may renumber the nodes.
    pub fn balance(&mut self) {
        // Every output shows the names of the functions that ran, and here they are demangled in parallel.
        let functions = self.session.facts.functions();
        for number in std::mem::replace(&mut self.named, functions)..functions {
            Function::numbered(self.session, number).name(self.session);
        }
        self.settle_debts();
        if self.tree.cells.as_ref().is_some_and(CellLedger::needs_balance) {
            self.tree.balance_cells();
            self.cell.0 = None;
        }
        while self.tree.is_too_big() {
            let numbers = self.tree.cut(self.tree.depth / 2);
            self.recent.fill(RecentNode::NONE);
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
