//! Cuts the wanted parts of a stream into segments, one at a time.

use std::collections::VecDeque;

use super::{Segment, StreamSource};

/// The segments of one stream that are yet to be begun.
pub struct Plan {
    /// What is left, as segments of any length.
    spans: VecDeque<Segment>,
    least_bytes: u64,
}

impl Plan {
    pub fn new(spans: Vec<Segment>, least_bytes: u64) -> Plan {
        Plan { spans: spans.into(), least_bytes: least_bytes.max(1) }
    }

    pub fn is_done(&self) -> bool {
        self.spans.is_empty()
    }

    /// How much trace is left.
    pub fn bytes(&self, source: &StreamSource<'_>) -> u64 {
        self.spans.iter().map(|span| span.end.min(source.len()).saturating_sub(span.start.unwrap_or(0))).sum()
    }

    pub fn next(&mut self, source: &StreamSource<'_>) -> Option<Segment> {
        let span = self.spans.pop_front()?;
        let earliest = span.start.unwrap_or(0).saturating_add(self.least_bytes);
        let Some(seam) = source.next_sync(earliest..span.end) else { return Some(span) };
        self.spans.push_front(Segment { start: Some(seam), end: span.end, after_skip: false });
        Some(Segment { end: seam, ..span })
    }
}
