//! The last taken branches of a thread, of which branch stacks are made.

use std::ops::Range;

use unspool_flow::{Address, Branch, Event, Flags, Graphs, Step};

use crate::decode::Stretch;
use crate::recording::{BranchEntry, BranchFlags};

fn entry(from: Address, to: Address, flags: Flags) -> BranchEntry {
    let (in_transaction, abort) = (flags.contains(Flags::IN_TX), flags.contains(Flags::TX_ABORT));
    BranchEntry { from, to, flags: BranchFlags(u64::from(in_transaction) << 2 | u64::from(abort) << 3) }
}

/// Whether a stretch is part of its thread's flow, and not just an event on a stream where that last ran.
#[inline]
pub fn has_flow(stretch: &Stretch<'_>) -> bool {
    stretch.instructions != 0 || matches!(stretch.event, Some(Event::Branch(_)))
}

pub fn entry_of(branch: &Branch) -> BranchEntry {
    entry(branch.from, branch.to, branch.flags)
}

/// Adds the taken steps among `exits` to `list`, newest first, until it has `size` entries.
#[inline]
pub fn collect(stretch: &Stretch<'_>, exits: Range<usize>, graphs: &Graphs, size: usize, list: &mut Vec<BranchEntry>) {
    let steps = stretch.steps_on();
    let mut end = exits.end;
    while end > exits.start && list.len() < size {
        let start = exits.start.max(end.saturating_sub(64));
        let mut taken = Step::mask(&steps[start..end], Step::taken);
        let count = (taken.count_ones() as usize).min(size - list.len());
        list.extend((0..count).map(|_| {
            let last = (taken | 1).ilog2();
            taken ^= 1 << last;
            let index = start + last as usize;
            entry(graphs.exit(steps[index].site()), stretch.address(steps[index + 1], graphs), stretch.mode)
        }));
        end = start;
    }
}

#[derive(Clone, Default)]
pub struct History {
    /// Newest first.
    entries: Vec<BranchEntry>,
    /// The stream that they ran on.
    stream: usize,
}

impl History {
    pub fn newest_first(&self) -> &[BranchEntry] {
        &self.entries
    }

    /// As with the hardware's own branch records, and in perf, the branches stay behind when a thread changes CPU.
    #[inline]
    pub fn move_to(&mut self, stream: usize) {
        if std::mem::replace(&mut self.stream, stream) != stream {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Drops the latest end of tracing if `branch` starts it again at the same address. Converters would take the pair
    /// for a call from another file, and count the instruction there twice.
    pub fn undo_interruption(&mut self, branch: &Branch) -> bool {
        let is_its_end = |last: &BranchEntry| (last.from, last.to) == (branch.to, Address::NONE);
        let resumes = branch.from == Address::NONE && self.entries.first().is_some_and(is_its_end);
        if resumes {
            self.entries.remove(0);
        }
        resumes
    }

    /// Takes `newer`, which is newest first, and leaves a spare buffer in its place.
    #[inline]
    pub fn extend(&mut self, newer: &mut Vec<BranchEntry>, size: usize) {
        if !newer.is_empty() {
            newer.extend_from_slice(&self.entries[..self.entries.len().min(size.saturating_sub(newer.len()))]);
            std::mem::swap(&mut self.entries, newer);
        }
    }

    /// The entries that led up to a sample at `ip`, which the trace has since run past.
    pub fn before_sample(&self, ip: Address, kernel_start: Address) -> &[BranchEntry] {
        let into_user = |entry: &BranchEntry| entry.to != Address::NONE && entry.to < kernel_start;
        let start = (0..self.entries.len()).find(|&index| {
            let entry = &self.entries[index];
            let spans_sample = index != 0 && (entry.to..=self.entries[index - 1].from).contains(&ip);
            into_user(entry) || ip >= kernel_start && (spans_sample || entry.from < kernel_start)
        });
        &self.entries[start.unwrap_or(self.entries.len())..]
    }
}
