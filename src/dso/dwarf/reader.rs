//! The reader through which gimli sees a section, which also hides the debug data of discarded code.
//!
//! When a linker discards a function, its debug data stays, with an address of zero. In a position-independent file
//! that overlaps live code. gimli skips what has the highest address instead, so that is what this reader gives.

use std::borrow::Cow;
use std::ops::{Deref, Range};
use std::sync::Arc;

use gimli::{AbbreviationsCacheStrategy, Dwarf, EndianReader, Reader, ReaderOffsetId, Result, RunTimeEndian, Section};

use crate::recording::Bytes;

/// A part of a section.
#[derive(Clone, Debug)]
pub struct DwarfReader {
    bytes: EndianReader<RunTimeEndian, SharedSection>,
    /// If zero means discarded code here: where in memory it does not, in order.
    true_zeros: Option<Arc<Vec<Range<u64>>>>,
}

impl DwarfReader {
    pub fn new(bytes: Bytes, endian: RunTimeEndian) -> DwarfReader {
        DwarfReader { bytes: EndianReader::new(SharedSection(bytes), endian), true_zeros: None }
    }

    fn hiding(&self, true_zeros: Vec<Range<u64>>) -> DwarfReader {
        DwarfReader { bytes: self.bytes.clone(), true_zeros: Some(Arc::new(true_zeros)) }
    }
}

/// For a file that has no code at address zero.
pub fn hide_discarded_code(dwarf: &mut Dwarf<DwarfReader>) {
    // The units that are opened later share what is parsed here.
    dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::All);
    let (mut headers, base) = (dwarf.units(), dwarf.debug_info.reader().offset_id().0);
    // A unit of several ranges states zero as the address that they count from.
    let roots = std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| {
        let (abbreviations, start) = (dwarf.abbreviations(&header).ok()?, base + header.offset().0 as u64);
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        let root = entries.read_abbreviation().ok()??;
        entries.skip_attributes(root.attributes()).ok()?;
        Some(start..start + entries.next_offset().0 as u64)
    });
    dwarf.debug_info = dwarf.debug_info.reader().hiding(roots.collect()).into();
    dwarf.debug_line = dwarf.debug_line.reader().hiding(Vec::new()).into();
    dwarf.debug_addr = dwarf.debug_addr.reader().hiding(Vec::new()).into();
    let lists = dwarf.ranges.debug_rnglists().reader().hiding(Vec::new());
    dwarf.ranges = gimli::RangeLists::new(dwarf.ranges.debug_ranges().clone(), lists.into());
}

impl Reader for DwarfReader {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn read_address(&mut self, size: u8) -> Result<u64> {
        let at = self.offset_id().0;
        let is_discarded = |kept: &Arc<Vec<Range<u64>>>| {
            kept.get(kept.partition_point(|part| part.end <= at)).is_none_or(|part| at < part.start)
        };
        Ok(match self.bytes.read_address(size)? {
            0 if self.true_zeros.as_ref().is_some_and(is_discarded) => u64::MAX >> (64 - 8 * size),
            address => address,
        })
    }

    #[inline]
    fn split(&mut self, length: usize) -> Result<DwarfReader> {
        Ok(DwarfReader { bytes: self.bytes.split(length)?, true_zeros: self.true_zeros.clone() })
    }

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.bytes.endian()
    }

    #[inline]
    fn len(&self) -> usize {
        self.bytes.len()
    }

    fn empty(&mut self) {
        self.bytes.empty();
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.bytes.truncate(length)
    }

    #[inline]
    fn offset_from(&self, base: &DwarfReader) -> usize {
        self.bytes.offset_from(&base.bytes)
    }

    #[inline]
    fn offset_id(&self) -> ReaderOffsetId {
        self.bytes.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.bytes.lookup_offset_id(id)
    }

    fn find(&self, byte: u8) -> Result<usize> {
        self.bytes.find(byte)
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.bytes.skip(length)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.bytes.to_slice()
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        Reader::to_string(&self.bytes)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.bytes.to_string_lossy()
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.bytes.read_slice(buffer)
    }
}

impl Deref for DwarfReader {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Lets gimli keep parts of a mapped file without borrowing them.
#[derive(Clone)]
struct SharedSection(Bytes);

impl Deref for SharedSection {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl std::fmt::Debug for SharedSection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

// SAFETY: `Bytes` points into storage behind an `Arc` that is never changed, so moving it moves no byte.
#[expect(unsafe_code, reason = "sharing a mapped file")]
unsafe impl gimli::StableDeref for SharedSection {}

// SAFETY: a clone shares that storage.
#[expect(unsafe_code, reason = "sharing a mapped file")]
unsafe impl gimli::CloneStableDeref for SharedSection {}
