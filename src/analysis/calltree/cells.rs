//! A tree's weights once more, kept apart by stream, thread and window of time.
//!
//! Where they take too much memory, the windows are widened. A part of the flow never needs wider ones than all of it,
//! so the result is the same for any parts.
//!
//! The hot loop adds to nodes alone. A node holds what it has run in one cell, and hands that to the ledger when it next
//! runs in another.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::MOST_STACKS;
use super::interpolate::{FRACTION_BITS, TICKS};
use super::tree::TreeNode;
use crate::analysis::Windows;
use crate::decode::{Session, Stretch};
use crate::machine::ThreadId;

/// With more weights than the first number, there are to be no more windows than the second.
const LIMITS: [(usize, u64); 3] = [(1 << 19, 32), (1 << 22, 1), (1 << 23, 0)];
/// A ledger is tidied when it has doubled, and has grown by this many weights.
const LEAST_UNTIDY: usize = 1 << 18;

/// Where and when a piece of the flow ran.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CellKey {
    /// In nanoseconds. A cell has the start of its window.
    pub time: Option<u64>,
    pub stream: usize,
    pub thread: Option<ThreadId>,
}

impl CellKey {
    #[inline]
    pub fn of(session: &Session, stretch: &Stretch<'_>) -> CellKey {
        let time = Some(session.nanos(stretch.time).0).filter(|time| *time != 0);
        CellKey { time, stream: stretch.stream, thread: stretch.task.runner() }
    }
}

/// What one stack did itself in one cell.
#[derive(Clone, Copy, Default)]
pub struct CellWeight {
    pub instructions: u64,
    /// A loop to the entry takes back a call, which may be counted in the next cell.
    pub calls: i64,
    /// In fixed point: ticks in a ledger, and nanoseconds in a [`TreeCell`].
    pub time: u64,
}

impl CellWeight {
    /// What `time` counts in one nanosecond.
    pub const TIME_SCALE: u64 = 1 << FRACTION_BITS;

    fn add(&mut self, more: CellWeight) {
        self.instructions += more.instructions;
        self.calls += more.calls;
        self.time = self.time.saturating_add(more.time);
    }

    fn is_zero(self) -> bool {
        self.instructions == 0 && self.calls == 0 && self.time == 0
    }
}

/// A node's index and its weight in three words, since these are most of what a page takes.
#[derive(Clone, Copy)]
struct CellEntry {
    /// The calls lie above the index.
    calls_and_node: i64,
    instructions: u64,
    time: u64,
}

impl CellEntry {
    const NODE_BITS: u32 = 26;

    #[inline]
    fn new(node: u32, CellWeight { instructions, calls, time }: CellWeight) -> CellEntry {
        // A tree is cut, and loses its cells, after the slice or the merge that takes it past the limit.
        const { assert!(16 * MOST_STACKS <= 1 << CellEntry::NODE_BITS) };
        CellEntry { calls_and_node: calls << Self::NODE_BITS | i64::from(node), instructions, time }
    }

    #[inline]
    fn parts(self) -> (u32, CellWeight) {
        let CellEntry { calls_and_node, instructions, time } = self;
        let node = calls_and_node as u32 % (1 << Self::NODE_BITS);
        (node, CellWeight { instructions, calls: calls_and_node >> Self::NODE_BITS, time })
    }
}

/// What ran in one cell.
pub struct TreeCell {
    pub key: CellKey,
    weights: Vec<CellEntry>,
}

impl TreeCell {
    /// By the index of the node. Once published, they are in order of that.
    pub fn weights(&self) -> impl Iterator<Item = (u32, CellWeight)> {
        self.weights.iter().map(|entry| entry.parts())
    }
}

/// The cells of a whole tree, in order.
pub struct TreeCells {
    /// That of a window.
    pub width: u64,
    pub cells: Vec<TreeCell>,
}

/// What the nodes of one worker's tree have handed over. Their own weights lack it until it is
/// [given back](Self::give_back).
pub struct CellLedger {
    windows: Windows,
    /// Only those of the present width.
    numbers: FxHashMap<CellKey, u32>,
    /// Until it is tidied, several may lie in one window, and each may have a node many times.
    cells: Vec<TreeCell>,
    /// How many weights and cells it has, and had when it was last tidied.
    size: usize,
    tidy_size: usize,
}

impl CellLedger {
    pub fn new() -> CellLedger {
        CellLedger {
            windows: Windows::OF_TIME,
            numbers: FxHashMap::default(),
            cells: Vec::new(),
            size: 0,
            tidy_size: 0,
        }
    }

    fn window_of(&self, key: CellKey) -> CellKey {
        CellKey { time: key.time.map(|time| time - time % self.windows.width), ..key }
    }

    /// The number of a cell that holds `key`. It is good until the ledger is next balanced.
    #[inline]
    pub fn number(&mut self, key: CellKey) -> u32 {
        let width = self.windows.width;
        key.time.into_iter().for_each(|time| self.windows.cover((time, time)));
        if self.windows.width != width {
            self.numbers.clear();
        }
        let key = self.window_of(key);
        *self.numbers.entry(key).or_insert_with(|| {
            self.cells.push(TreeCell { key, weights: Vec::new() });
            self.size += 1;
            self.cells.len() as u32 - 1
        })
    }

    pub fn add(&mut self, cell: u32, node: u32, weight: CellWeight) {
        if !weight.is_zero() {
            self.cells[cell as usize].weights.push(CellEntry::new(node, weight));
            self.size += 1;
        }
    }

    /// Takes what the node with this index has run since it last changed cells.
    #[inline]
    pub fn take(&mut self, index: u32, node: &mut TreeNode) {
        let weight = CellWeight { instructions: node.instructions, calls: node.calls, time: node.spread[TICKS] };
        (node.instructions, node.calls, node.spread[TICKS]) = (0, 0, 0);
        self.add(node.cell, index, weight);
    }

    pub fn take_all(&mut self, nodes: &mut [TreeNode]) {
        nodes.iter_mut().zip(0..).for_each(|(node, index)| self.take(index, node));
    }

    pub fn give_back(&self, nodes: &mut [TreeNode]) {
        for (index, weight) in self.cells.iter().flat_map(TreeCell::weights) {
            let node = &mut nodes[index as usize];
            (node.instructions, node.calls) = (node.instructions + weight.instructions, node.calls + weight.calls);
            node.spread[TICKS] = node.spread[TICKS].saturating_add(weight.time);
        }
    }

    /// Leaves one cell for each key, with each of so many nodes once. Returns how many of its weights have instructions.
    fn tidy(&mut self, nodes: usize) -> usize {
        let (mut cells, mut places) = (std::mem::take(&mut self.cells), vec![0u32; nodes]);
        cells.iter_mut().for_each(|cell| cell.key = self.window_of(cell.key));
        cells.sort_unstable_by_key(|cell| cell.key);
        let mut sums = Vec::<(u32, CellWeight)>::new();
        for alike in cells.chunk_by_mut(|one, other| one.key == other.key) {
            sums.clear();
            for (node, weight) in alike.iter_mut().flat_map(|cell| cell.weights.drain(..)).map(CellEntry::parts) {
                let place = &mut places[node as usize];
                match sums.get_mut(*place as usize).filter(|sum| sum.0 == node) {
                    Some(sum) => sum.1.add(weight),
                    None => {
                        *place = sums.len() as u32;
                        sums.push((node, weight));
                    }
                }
            }
            sums.retain(|sum| !sum.1.is_zero());
            // Memory that another worker has freed is slow to come back, so the sums go where some already were.
            let rooms = alike.iter_mut().map(|cell| std::mem::take(&mut cell.weights));
            let mut weights =
                rooms.filter(|room| room.capacity() >= sums.len()).min_by_key(Vec::capacity).unwrap_or_default();
            weights.extend(sums.iter().map(|&(node, weight)| CellEntry::new(node, weight)));
            weights.shrink_to_fit();
            self.cells.push(TreeCell { key: alike[0].key, weights });
        }
        self.numbers = self.cells.iter().map(|cell| cell.key).zip(0..).collect();
        self.size = self.cells.iter().map(|cell| cell.weights.len() + 1).sum();
        self.tidy_size = self.size;
        self.cells.iter().flat_map(|cell| &cell.weights).filter(|entry| entry.instructions != 0).count()
    }

    pub fn needs_balance(&self) -> bool {
        self.size > 2 * self.tidy_size + LEAST_UNTIDY
    }

    /// Widens the windows until it is within its limits. If one window is too much, the nodes get all back.
    pub fn balanced(mut self, nodes: &mut [TreeNode]) -> Option<CellLedger> {
        self.take_all(nodes);
        loop {
            let weights = self.tidy(nodes.len());
            if !LIMITS.iter().any(|&(most, windows)| weights > most && self.windows.count().max(1) > windows) {
                return Some(self);
            }
            let Some(width) = self.windows.width.checked_mul(2).filter(|_| self.windows.count() > 1) else {
                self.give_back(nodes);
                return None;
            };
            self.windows.width = width;
        }
    }

    /// `numbers` has this tree's node for each of the other's. It has to be balanced afterwards.
    pub fn append(&mut self, mut other: CellLedger, numbers: &[u32]) {
        self.windows.join(other.windows);
        for entry in other.cells.iter_mut().flat_map(|cell| &mut cell.weights) {
            let (node, weight) = entry.parts();
            *entry = CellEntry::new(numbers[node as usize], weight);
        }
        self.cells.append(&mut other.cells);
        self.size += other.size;
    }

    /// `numbers` has the published index of each node whose weight counts.
    pub fn publish(self, session: &Session, numbers: &[Option<u32>]) -> TreeCells {
        let publish = |(): &mut (), cell: &Mutex<TreeCell>| {
            let weights = &mut cell.lock().weights;
            weights.retain_mut(|entry| {
                let (node, weight) = entry.parts();
                let weight = CellWeight { time: session.clock().span_to_nanos(weight.time), ..weight };
                numbers[node as usize].map(|number| *entry = CellEntry::new(number, weight)).is_some()
            });
            weights.sort_unstable_by_key(|entry| entry.parts().0);
        };
        let cells: Vec<_> = self.cells.into_iter().map(Mutex::new).collect();
        session.threads.map(&cells, || (), publish);
        let cells = cells.into_iter().map(Mutex::into_inner).filter(|cell| !cell.weights.is_empty()).collect();
        TreeCells { width: self.windows.width, cells }
    }
}
