//! The kernel's records in the order in which they take effect: an index of 16 bytes a record into the file.

use std::ops::Range;

use super::io::cursor::ByteCursor;
use super::perf::records::events::{EventTable, IdPlace};
use super::{Body, Bytes, Nanos, Origin, Record, SidebandIndex};

#[derive(Clone, Copy)]
pub(super) struct RecordEntry {
    time: Nanos,
    /// 42 bits of offset, 14 of source and 8 of type. [`super::limits`] keeps each in range.
    packed: u64,
}

const _: () = assert!(size_of::<RecordEntry>() == 16);

impl RecordEntry {
    pub fn new(time: Nanos, kind: u32, source: usize, offset: u64) -> RecordEntry {
        RecordEntry { time, packed: offset << 22 | (source as u64) << 8 | u64::from(kind as u8) }
    }

    /// Stands for no record: it only gives a time a moment of its own. No record has type zero.
    fn is_placeholder(self) -> bool {
        self.kind() == 0
    }

    fn kind(self) -> u32 {
        (self.packed as u8).into()
    }

    fn source(self) -> usize {
        (self.packed >> 8) as usize & 0x3fff
    }

    fn offset(self) -> usize {
        (self.packed >> 22) as usize
    }
}

/// Ordered by time, and by place in the file among equal times; records stamped zero come first.
/// Without times the order is that of the file. Record `n` has happened at `SidebandIndex(n + 1)`.
#[derive(Default)]
pub struct Sideband {
    entries: Vec<RecordEntry>,
    sources: Vec<Bytes>,
    events: EventTable,
    timed: bool,
}

impl Sideband {
    pub(super) fn new(mut entries: Vec<RecordEntry>, sources: Vec<Bytes>, events: EventTable) -> Sideband {
        let timed = events.is_timed();
        if timed {
            entries.sort_by_key(|entry| entry.time);
        }
        Sideband { entries, sources, events, timed }
    }

    /// Adds a placeholder after the records of each of the sorted `times`.
    pub(super) fn add_placeholders(&mut self, times: &[Nanos]) {
        self.entries.extend(times.iter().map(|&time| RecordEntry::new(time, 0, 0, 0)));
        self.entries.sort_by_key(|entry| entry.time);
    }

    /// For records that were indexed before all events were known, and may read differently now.
    pub(super) fn with_late_events(entries: Vec<RecordEntry>, sources: Vec<Bytes>, events: EventTable) -> Sideband {
        let unsorted = Sideband { entries, sources, events, timed: false };
        let retime = |(entry, record): (&RecordEntry, Record<'_>)| RecordEntry { time: record.origin.time, ..*entry };
        let entries = unsorted.entries.iter().zip(unsorted.iter()).map(retime).collect();
        Sideband::new(entries, unsorted.sources, unsorted.events)
    }

    /// From sound records that are not in any file.
    pub(super) fn from_records(records: Vec<u8>, events: EventTable) -> Sideband {
        let (mut entries, mut rest) = (Vec::new(), ByteCursor(&records));
        while let Some(header) = ByteCursor(rest.0).u64() {
            let (kind, offset) = (header as u32, records.len() - rest.0.len());
            let Some(parts) = rest.take(header >> 48).and_then(|record| events.split(kind, record)) else { break };
            entries.push(RecordEntry::new(parts.origin.time, kind, 0, offset as u64));
        }
        Sideband::new(entries, vec![records.into()], events)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_timed(&self) -> bool {
        self.timed
    }

    #[inline]
    pub fn time(&self, index: usize) -> Nanos {
        self.entries[index].time
    }

    /// One of [`super::perf::records::kind`]. This does not touch the file.
    #[inline]
    pub fn kind(&self, index: usize) -> u32 {
        self.entries[index].kind()
    }

    /// The moment at which the records with a time up to `time` have happened. Without times, that is all of them.
    pub fn moment_at(&self, time: Nanos) -> SidebandIndex {
        SidebandIndex(self.entries.partition_point(|entry| !self.timed || entry.time <= time) as u32)
    }

    /// Where the record lies in its file. One that was compressed counts from the start of the expanded data.
    pub fn offset(&self, index: usize) -> u64 {
        self.entries[index].offset() as u64
    }

    /// The whole record, header included.
    #[inline]
    pub fn raw(&self, index: usize) -> &[u8] {
        let entry = self.entries[index];
        if entry.is_placeholder() {
            return &[];
        }
        let mut record = ByteCursor::at(&self.sources[entry.source()], entry.offset());
        let size = ByteCursor::at(record.0, 6).u16().unwrap_or(0);
        record.take(size.into()).unwrap_or_default()
    }

    #[inline]
    pub fn record(&self, index: usize) -> Record<'_> {
        let (raw, kind) = (self.raw(index), self.kind(index));
        let misc = ByteCursor::at(raw, 4).u16().unwrap_or(0);
        // Every record was parsed when it was indexed, so this fails only if the file has changed since.
        let parsed =
            self.events.split(kind, raw).and_then(|parts| Some((parts.origin, Body::parse(kind, misc, &parts)?)));
        let (origin, body) = parsed.unwrap_or((Origin::UNKNOWN, Body::Other { kind }));
        Record { origin, misc, body }
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.select(|_| true).map(|(_, record)| record)
    }

    /// The records whose type is `wanted`, with their indexes. Pages are given back along the way.
    pub fn select(&self, wanted: impl Fn(u32) -> bool) -> impl Iterator<Item = (usize, Record<'_>)> {
        let mut windows = vec![RecordWindow::default(); self.sources.len()];
        let records = self.entries.iter().enumerate().filter(|(_, entry)| !entry.is_placeholder());
        records.filter(move |(_, entry)| wanted(entry.kind())).map(move |(index, entry)| {
            if let Some(done) = windows[entry.source()].touch(entry.offset()) {
                self.sources[entry.source()].release(done);
            }
            (index, self.record(index))
        })
    }

    /// The ring buffer, CPU and thread of an [`Origin::id`], if the recording has an ID_INDEX.
    pub fn place_of(&self, id: u64) -> Option<IdPlace> {
        self.events.place(id)
    }

    /// `part`, a slice of record `index`, as shared bytes, and its offset in the file.
    pub(super) fn share(&self, index: usize, part: &[u8]) -> (Bytes, u64) {
        let source = &self.sources[self.entries[index].source()];
        let start = part.as_ptr().addr() - source.as_ptr().addr();
        (source.slice(start..start + part.len()), start as u64)
    }
}

/// The part of a file that was read since its pages were last given back.
#[derive(Clone, Default)]
pub(super) struct RecordWindow {
    span: Range<usize>,
    touches: usize,
}

impl RecordWindow {
    /// Each release is a system call and a walk over page tables, so it waits for this many bytes and reads.
    const BYTES: usize = 8 << 20;
    const TOUCHES: usize = 64;

    /// Notes a read, and now and then returns what to give back.
    #[inline]
    pub fn touch(&mut self, offset: usize) -> Option<Range<usize>> {
        let start = if self.touches == 0 { offset } else { self.span.start.min(offset) };
        self.span = start..self.span.end.max(offset);
        self.touches += 1;
        (self.span.len() >= RecordWindow::BYTES && self.touches >= RecordWindow::TOUCHES).then(|| {
            // A fault also maps the pages around it, up to a huge page.
            let Range { start, end } = std::mem::take(self).span;
            start.saturating_sub(2 << 20)..end
        })
    }
}
