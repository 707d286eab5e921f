//! Finds where each record starts and ends, and the next good one after damage.
//!
//! Records have no checksum and no sync mark. What they have is a type from a short list and a size that suits the
//! type, and each leads to the next. So a record is trusted when another follows it, and reading resumes where three
//! follow each other. The search only moves forward, so the time stays linear.

use std::ops::{Range, RangeInclusive};

use super::layout::FileLayout;
use crate::recording::io::cursor::ByteCursor;
use crate::recording::perf::records::kind;

/// Records in a row that show where reading can resume.
const CHAIN: usize = 3;
/// A record with a path is the longest of the usual ones.
const LONG: usize = 4096 + 256;
/// The least that a disk loses at once.
const SECTOR: usize = 512;

/// The sizes that a record of this type can have.
fn sizes(kind: u32) -> RangeInclusive<usize> {
    // Six words of sample ID, and room for fields that later kernels add.
    let about = |least: usize| least..=least + 48 + 64;
    match kind {
        kind::MMAP => 48..=LONG,
        kind::MMAP2 => 80..=LONG,
        kind::SWITCH => about(8),
        kind::ITRACE_START | kind::LOST_SAMPLES | kind::SWITCH_CPU_WIDE | kind::AUX_OUTPUT_HW_ID => about(16),
        kind::LOST | kind::COMM | kind::BPF_EVENT => about(24),
        kind::EXIT | kind::FORK | kind::AUX | kind::THROTTLE | kind::UNTHROTTLE | kind::TIME_CONV => about(32),
        kind::FINISHED_ROUND | kind::FINISHED_INIT => 8..=8,
        kind::AUXTRACE => 48..=48,
        kind::TRACING_DATA => 12..=16,
        kind::ATTR => 72..=0xffff,
        _ => 8..=0xffff,
    }
}

/// Whether a record's header makes sense.
#[inline]
pub fn fits(kind: u32, size: usize) -> bool {
    let may_be_unaligned = kind::is_known(kind) && kind >= kind::ATTR;
    kind != 0 && sizes(kind).contains(&size) && (size.is_multiple_of(8) || may_be_unaligned)
}

/// A record, and the bytes after it that AUXTRACE and TRACING_DATA own.
#[derive(Clone, Debug)]
pub struct RecordFrame {
    pub kind: u32,
    pub record: Range<usize>,
    /// The end of the payload.
    pub end: usize,
}

/// What lies at an offset.
pub enum FrameStep {
    Record(RecordFrame),
    /// A record that states a wrong size. The frame has the right one.
    Resized(RecordFrame),
    /// Bytes that are lost, up to the next good record. They may follow a trace buffer that survives in part.
    Lost {
        kept: Option<RecordFrame>,
        bytes: Range<usize>,
    },
    /// A record that the end of the file cuts short, and what is left of it if it is a trace buffer.
    Cut(Option<RecordFrame>),
    End,
}

/// Bytes that hold records.
#[derive(Clone, Copy)]
pub struct RecordRegion<'a> {
    bytes: &'a [u8],
    /// If the header is wrong about where the records end, feature sections may follow them in `bytes`.
    open: Option<&'a FileLayout>,
}

impl<'a> RecordRegion<'a> {
    pub fn closed(bytes: &'a [u8]) -> RecordRegion<'a> {
        RecordRegion { bytes, open: None }
    }

    pub fn open(bytes: &'a [u8], layout: &'a FileLayout) -> RecordRegion<'a> {
        RecordRegion { bytes, open: Some(layout) }
    }

    #[inline]
    fn ends_at(&self, offset: usize) -> bool {
        offset == self.bytes.len()
            || offset < self.bytes.len()
                && self.open.is_some_and(|layout| {
                    let stated =
                        layout.data_size != 0 && layout.data_start.checked_add(layout.data_size) == Some(offset);
                    (stated || layout.has_table_at(self.bytes, offset)) && self.known_frame(offset).is_none()
                })
    }

    /// The record at `offset` as its header states it. It may run past the end.
    #[inline]
    fn frame(&self, offset: usize) -> Option<RecordFrame> {
        let mut input = ByteCursor::at(self.bytes, offset);
        let (kind, _misc, size) = (input.u32()?, input.u16()?, usize::from(input.u16()?));
        let payload = match kind {
            kind::AUXTRACE => input.u64().unwrap_or(0),
            kind::TRACING_DATA => input.u32().unwrap_or(0).into(),
            _ => 0,
        };
        let end = (offset + size).saturating_add(payload.try_into().unwrap_or(usize::MAX));
        fits(kind, size).then_some(RecordFrame { kind, record: offset..offset + size, end })
    }

    #[inline]
    fn known_frame(&self, offset: usize) -> Option<RecordFrame> {
        self.frame(offset).filter(|frame| kind::is_known(frame.kind))
    }

    /// Whether records of known types run on from `offset`.
    pub fn starts_records(&self, offset: usize) -> bool {
        self.starts_chain(offset, true)
    }

    /// A chain that the end of the file cuts short is weak evidence, and counts only if `may_be_cut`.
    fn starts_chain(&self, mut offset: usize, may_be_cut: bool) -> bool {
        for count in 0..CHAIN {
            if self.ends_at(offset) {
                return true;
            }
            match self.known_frame(offset) {
                // The header of a trace buffer is too particular to be chance.
                Some(frame) if frame.kind == kind::AUXTRACE => return true,
                Some(frame) if frame.end > self.bytes.len() => return may_be_cut && count > 0,
                Some(frame) => offset = frame.end,
                None => return may_be_cut && count > 0 && self.bytes.len() - offset < 8,
            }
        }
        true
    }

    fn find_records(&self, within: Range<usize>) -> Option<usize> {
        // Nearly all records are whole words long, so a match at any other distance needs more proof.
        let is_aligned = |offset: usize| (offset - within.start).is_multiple_of(8);
        (within.start..within.end.min(self.bytes.len())).find(|&offset| self.starts_chain(offset, is_aligned(offset)))
    }

    /// Whether a record ends well at `offset`. Records of unknown types count if they lead to a known one.
    #[inline]
    fn goes_on_at(&self, mut offset: usize) -> bool {
        for _ in 0..CHAIN {
            match self.frame(offset) {
                Some(frame) if kind::is_known(frame.kind) => return true,
                _ if self.ends_at(offset) => return true,
                Some(frame) => offset = frame.end,
                None => return false,
            }
        }
        offset < self.bytes.len()
    }

    #[inline]
    pub fn step(&self, offset: usize) -> FrameStep {
        match self.frame(offset) {
            _ if self.ends_at(offset) => FrameStep::End,
            Some(frame) if self.goes_on_at(frame.end) && !self.swallows_records(&frame) => FrameStep::Record(frame),
            frame => self.salvage(offset, frame),
        }
    }

    /// A size that is too large can end on a later record by chance.
    #[inline]
    fn swallows_records(&self, frame: &RecordFrame) -> bool {
        frame.record.len() > LONG && self.holds_records(frame).is_some()
    }

    /// Whether records lead from inside `frame` exactly to its end.
    fn holds_records(&self, frame: &RecordFrame) -> Option<()> {
        let start = frame.record.start;
        // Long samples are common, so only their first words are tried.
        let mut offset = match frame.kind {
            kind::SAMPLE => (start + 8..start + LONG).step_by(8).find(|&offset| self.starts_records(offset))?,
            kind::COMPRESSED | kind::COMPRESSED2 | kind::SPLIT => return None,
            _ => self.find_records(start + 8..frame.end)?,
        };
        while offset < frame.end {
            offset = self.frame(offset)?.end;
        }
        (offset == frame.end).then_some(())
    }

    /// For a record that makes no sense, or that nothing sensible follows.
    #[cold]
    fn salvage(&self, offset: usize, frame: Option<RecordFrame>) -> FrameStep {
        let len = self.bytes.len();
        let next = self.find_records(offset + 8..len);
        let resume = next.unwrap_or(len);
        let Some(frame) = frame.filter(|frame| kind::is_known(frame.kind)) else {
            return match self.resized(offset, resume) {
                _ if len - offset < 8 => FrameStep::Cut(None),
                Some(frame) => FrameStep::Resized(frame),
                None => FrameStep::Lost { kept: None, bytes: offset..resume },
            };
        };
        let has_payload = matches!(frame.kind, kind::AUXTRACE | kind::TRACING_DATA);
        if next.is_none() && frame.end > len {
            FrameStep::Cut(
                (frame.kind == kind::AUXTRACE && frame.record.end < len).then_some(RecordFrame { end: len, ..frame }),
            )
        } else if resume < frame.end || has_payload && frame.end == frame.record.end && len - frame.end >= 8 {
            self.resized(offset, resume)
                .map_or(FrameStep::Lost { kept: None, bytes: offset..resume }, FrameStep::Resized)
        } else if let Some(zeros) = self.zeroed_from(&frame) {
            let kept = (frame.kind == kind::AUXTRACE && zeros > frame.record.end)
                .then_some(RecordFrame { end: zeros, ..frame });
            FrameStep::Lost { bytes: kept.as_ref().map_or(offset, |frame| frame.end)..resume, kept }
        } else {
            FrameStep::Record(frame)
        }
    }

    /// The record at `offset`, if all that is wrong with it is a size, and it really ends at `end`.
    fn resized(&self, offset: usize, end: usize) -> Option<RecordFrame> {
        let kind = ByteCursor::at(self.bytes, offset).u32().filter(|&kind| kind::is_known(kind))?;
        let size = match kind {
            kind::AUXTRACE => 48,
            kind::TRACING_DATA => 16,
            _ => end - offset,
        };
        (fits(kind, size) && offset + size <= end).then_some(RecordFrame { kind, record: offset..offset + size, end })
    }

    /// If zeroed sectors follow `frame` and begin inside it, where they begin.
    fn zeroed_from(&self, frame: &RecordFrame) -> Option<usize> {
        ByteCursor::at(self.bytes, frame.end).u64().filter(|&word| word == 0)?;
        let last_data = self.bytes[frame.record.start..frame.end].iter().rposition(|&byte| byte != 0)?;
        Some((frame.record.start + last_data + 1).next_multiple_of(SECTOR)).filter(|&start| start < frame.end)
    }
}
