//! One AUX buffer, a CPU's or with `--per-thread` a thread's, and the sideband that goes with it.

use super::clock::CLOCKS;
use super::options::Options;
use super::unit::Unit;
use crate::common::perf_data::{Record, TaskId};
use crate::common::random::FoldMix;
use std::ops::Range;

pub struct Sideband<'a> {
    /// In core cycles.
    pub time: u64,
    pub stream: usize,
    pub task: TaskId,
    pub record: Record<'a>,
    /// perf reads all buffers after this record.
    pub wakes_perf: bool,
}

pub struct Stream {
    pub index: usize,
    pub unit: Unit,
    /// The task that ran last, until its switch-out is recorded.
    pub last_task: Option<TaskId>,
    /// In snapshot mode, the bytes that each snapshot copies.
    pub snapshots: Vec<Range<usize>>,
    published: usize,
    next_wakeup: usize,
    /// The bytes that a decoder can use, unless that is all.
    decodable: Option<Vec<Range<usize>>>,
}

impl Stream {
    pub fn new(index: usize, options: &Options, seed: u64, decodable: Option<Vec<Range<usize>>>) -> Stream {
        Stream {
            index,
            unit: Unit::new(options.unit, CLOCKS, seed),
            last_task: None,
            snapshots: Vec::new(),
            published: 0,
            next_wakeup: options.snapshot.map_or(options.watermark, |size| size * 5 / 4) as usize,
            decodable,
        }
    }

    /// Whether a decoder will see what happens now.
    #[inline]
    pub fn is_visible(&self) -> bool {
        let head = self.unit.bytes.len();
        self.decodable.as_ref().is_none_or(|ranges| ranges.iter().any(|range| range.start < head && head < range.end))
    }

    #[inline]
    pub fn wakeup_due(&self) -> bool {
        self.unit.bytes.len() >= self.next_wakeup
    }

    /// Hands over the bytes written since the last call, and says whether perf wakes to read them.
    pub fn publish(&mut self, truncated: bool, options: &Options, random: &mut FoldMix) -> (Range<usize>, bool) {
        let new = self.published..self.unit.bytes.len();
        self.published = new.end;
        let wakes_perf = truncated || self.wakeup_due();
        if wakes_perf {
            // Some snapshots overlap the one before, and some leave a gap.
            let step = options.snapshot.map_or(options.watermark, |size| size / 4 + random.below(size * 5 / 4));
            self.next_wakeup = new.end + step as usize;
            self.take_snapshot(options);
        }
        (new, wakes_perf)
    }

    pub fn take_snapshot(&mut self, options: &Options) {
        let head = self.unit.bytes.len();
        if let Some(size) = options.snapshot
            && self.snapshots.last().map_or(0, |last| last.end) < head
        {
            self.snapshots.push(head.saturating_sub(size as usize)..head);
        }
    }

    /// What a decoder can use of the snapshots: each from its first PSB on, joined where they overlap.
    pub fn decodable_ranges(&self) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for snapshot in &self.snapshots {
            let Some(&psb) = self.unit.psb_offsets.iter().find(|offset| snapshot.contains(offset)) else { continue };
            match ranges.last_mut() {
                Some(last) if psb < last.end => last.end = snapshot.end,
                _ => ranges.push(psb..snapshot.end),
            }
        }
        ranges
    }
}
