//! A tree's weights once more, kept apart by stream, thread and window of time.
//!
//! Where they take too much memory, the windows are widened. A part of the flow never needs wider ones than all of it,
//! so the result is the same for any parts.

use rustc_hash::FxHashMap;

use super::interpolate::FRACTION_BITS;
use crate::analysis::Windows;
use crate::decode::{Session, Stretch};
use crate::machine::ThreadId;

/// With more weights than the first number, there are to be no more windows than the second.
const LIMITS: [(usize, u64); 3] = [(1 << 19, 32), (1 << 22, 1), (1 << 23, 0)];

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
}

/// What ran in one cell.
pub struct TreeCell {
    pub key: CellKey,
    /// By the index of the node, in no order.
    pub weights: Vec<(u32, CellWeight)>,
}

/// The cells of a whole tree, in order.
pub struct TreeCells {
    /// That of a window.
    pub width: u64,
    pub cells: Vec<TreeCell>,
}

/// The cells of one worker's tree.
pub struct CellLedger {
    windows: Windows,
    numbers: FxHashMap<CellKey, usize>,
    /// By node.
    cells: Vec<FxHashMap<u32, CellWeight>>,
    /// The latest key, and the number of its cell.
    current: (Option<CellKey>, usize),
    weights: usize,
}

impl CellLedger {
    pub fn new() -> CellLedger {
        CellLedger::with_windows(Windows::OF_TIME)
    }

    fn with_windows(windows: Windows) -> CellLedger {
        CellLedger { windows, numbers: FxHashMap::default(), cells: Vec::new(), current: (None, 0), weights: 0 }
    }

    /// What is added from now on goes to the cell that holds `key`.
    #[inline]
    pub fn turn_to(&mut self, key: CellKey) {
        if self.current.0 != Some(key) {
            let mut windows = self.windows;
            key.time.into_iter().for_each(|time| windows.cover((time, time)));
            self.change_windows(windows);
            self.current = (Some(key), self.number(key));
        }
    }

    fn number(&mut self, key: CellKey) -> usize {
        let time = key.time.map(|time| time - time % self.windows.width);
        *self.numbers.entry(CellKey { time, ..key }).or_insert_with(|| {
            self.cells.push(FxHashMap::default());
            self.cells.len() - 1
        })
    }

    #[inline]
    pub fn add(&mut self, node: u32, more: CellWeight) {
        let sum = self.cells[self.current.1].entry(node).or_insert_with(|| {
            self.weights += 1;
            CellWeight::default()
        });
        sum.instructions += more.instructions;
        sum.calls += more.calls;
        sum.time = sum.time.saturating_add(more.time);
    }

    #[inline]
    fn change_windows(&mut self, windows: Windows) {
        if std::mem::replace(&mut self.windows, windows).width != windows.width {
            let finer = std::mem::replace(self, CellLedger::with_windows(windows));
            self.absorb(finer, |node| node);
        }
    }

    fn absorb(&mut self, mut other: CellLedger, renumber: impl Fn(u32) -> u32) {
        for (key, number) in other.numbers {
            self.current = (None, self.number(key));
            let cell = std::mem::take(&mut other.cells[number]);
            self.cells[self.current.1].reserve(cell.len() / 2);
            cell.into_iter().for_each(|(node, weight)| self.add(renumber(node), weight));
        }
    }

    /// Widens the windows until it is within its limits. `None` if one window is too much.
    pub fn balanced(mut self) -> Option<CellLedger> {
        while LIMITS.iter().any(|&(weights, windows)| self.weights > weights && self.windows.count().max(1) > windows) {
            let width = self.windows.width.checked_mul(2).filter(|_| self.windows.count() > 1)?;
            self.change_windows(Windows { width, ..self.windows });
        }
        Some(self)
    }

    /// `numbers` has this tree's node for each of the other's.
    pub fn merge(mut self, other: CellLedger, numbers: &[u32]) -> Option<CellLedger> {
        let mut windows = self.windows;
        windows.join(other.windows);
        self.change_windows(windows);
        self.absorb(other, |node| numbers[node as usize]);
        self.balanced()
    }

    /// `numbers` has the published index of each node whose weight counts.
    pub fn publish(&self, session: &Session, numbers: &[Option<u32>]) -> TreeCells {
        let mut keys: Vec<_> = self.numbers.iter().collect();
        keys.sort_unstable();
        let publish = |(node, weight): (&u32, &CellWeight)| {
            Some((numbers[*node as usize]?, CellWeight { time: session.clock().span_to_nanos(weight.time), ..*weight }))
        };
        let cell = |_: &mut (), &(&key, &number): &(&CellKey, &usize)| TreeCell {
            key,
            weights: self.cells[number].iter().filter_map(publish).collect(),
        };
        let mut cells = session.threads.map(&keys, || (), cell);
        cells.retain(|cell| !cell.weights.is_empty());
        TreeCells { width: self.windows.width, cells }
    }
}
