//! Cuts the wanted parts of a stream into segments, one at a time.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Segment, StreamSource};

const FARTHEST_SEARCH: u64 = 1 << 20;

/// The segments of one stream that are yet to be begun.
pub struct Plan {
    /// What is left, as segments of any length.
    spans: VecDeque<Segment>,
    pub least_bytes: u64,
    /// Seams that workers have found ahead, in order, each after the position from which it was looked for.
    found: VecDeque<(u64, u64)>,
    is_searching: bool,
}

/// A search for the next few seams, which a worker makes outside the schedule's lock, since it may wait for the disk.
pub struct SeamSearch {
    positions: Range<u64>,
    least_bytes: u64,
    count: usize,
}

impl SeamSearch {
    pub fn run(self, source: &StreamSource<'_>) -> Vec<(u64, u64)> {
        let after = |seam: u64| {
            let earliest = seam.saturating_add(self.least_bytes);
            // A long way without a seam is left to the plan, so that it is not searched again and again.
            let end = self.positions.end.min(earliest.saturating_add(FARTHEST_SEARCH));
            Some((earliest, source.next_sync(earliest..end)?))
        };
        std::iter::successors(after(self.positions.start), |(_, seam)| after(*seam)).take(self.count).collect()
    }
}

impl Plan {
    pub fn new(spans: Vec<Segment>) -> Plan {
        Plan { spans: spans.into(), least_bytes: 1, found: VecDeque::new(), is_searching: false }
    }

    pub fn is_done(&self) -> bool {
        self.spans.is_empty()
    }

    /// How much trace is left.
    pub fn bytes(&self, source: &StreamSource<'_>) -> u64 {
        self.spans.iter().map(|span| span.end.min(source.len()).saturating_sub(span.start.unwrap_or(0))).sum()
    }

    /// The search that keeps the plan ahead of `in_flight` segments, if one is due.
    pub fn search(&mut self, in_flight: usize) -> Option<SeamSearch> {
        let span = self.spans.front().filter(|_| !self.is_searching && self.found.len() < 2 * in_flight + 2)?;
        let start = self.found.back().map_or(0, |(_, seam)| *seam).max(span.start.unwrap_or(0));
        self.is_searching = true;
        Some(SeamSearch { positions: start..span.end, least_bytes: self.least_bytes, count: 2 * in_flight + 4 })
    }

    pub fn learn(&mut self, seams: Vec<(u64, u64)>) {
        self.found.extend(seams);
        self.is_searching = false;
    }

    pub fn next(&mut self, source: &StreamSource<'_>) -> Option<Segment> {
        let span = self.spans.pop_front()?;
        let earliest = span.start.unwrap_or(0).saturating_add(self.least_bytes);
        while self.found.pop_front_if(|(from, _)| *from < earliest).is_some() {}
        let found = self.found.front().filter(|(from, seam)| *from == earliest && *seam < span.end);
        let Some(seam) = found.map(|(_, seam)| *seam).or_else(|| source.next_sync(earliest..span.end)) else {
            return Some(span);
        };
        self.spans.push_front(Segment { start: Some(seam), end: span.end, after_skip: false });
        Some(Segment { end: seam, ..span })
    }
}
