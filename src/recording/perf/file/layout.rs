//! The header of a perf.data: where its events, records and feature sections lie.
//!
//! ```text
//! file form:  header | IDs | attrs | records | table of features | features
//! pipe form:  magic, 16 | records, which also carry the attrs and features
//! ```
//!
//! Each size is checked against the others, and one that is wrong is worked out from them.

use std::ops::Range;

use super::frames::RecordRegion;
use crate::recording::error::{COPY_AGAIN, DamageLog};
use crate::recording::io::cursor::{ByteCursor, Words};
use crate::recording::io::input::InputFile;
use crate::recording::perf::records::attr::LEAST_SIZE;
use crate::recording::perf::records::events::EventTable;
use crate::recording::{Attr, Error, Header, limits};

pub const MAGIC: &[u8; 8] = b"PERFILE2";
pub const PIPE_HEADER_SIZE: usize = 16;
pub const FILE_HEADER_SIZE: usize = 104;
/// Before there were features.
const OLD_HEADER_SIZE: usize = 72;
/// An offset and a size.
pub const SECTION_SIZE: usize = 16;

pub enum DataLayout {
    Pipe,
    File(FileLayout),
}

pub struct FileLayout {
    pub data_start: usize,
    /// Zero if `perf record` did not finish.
    pub data_size: usize,
    /// The numbers of the feature sections, in the order of their table.
    pub features: Vec<u8>,
}

fn word(bytes: &[u8], offset: usize) -> usize {
    ByteCursor::at(bytes, offset).u64().map_or(0, |word| word.try_into().unwrap_or(usize::MAX))
}

/// The section whose offset and size are at `offset`, if it lies in the file.
fn section(bytes: &[u8], offset: usize) -> Option<Range<usize>> {
    let start = word(bytes, offset);
    let end = start.checked_add(word(bytes, offset.checked_add(8)?))?;
    (end <= bytes.len() && offset + 8 <= bytes.len().saturating_sub(8)).then_some(start..end)
}

impl DataLayout {
    /// Also reads the events of the file form.
    pub fn read(file: &InputFile, events: &mut EventTable, log: &mut DamageLog) -> Result<DataLayout, Error> {
        check_magic(file)?;
        let bytes = &file.bytes[..];
        let size = word(bytes, 8);
        let is_pipe = match size {
            PIPE_HEADER_SIZE => true,
            FILE_HEADER_SIZE | OLD_HEADER_SIZE => false,
            _ if bytes.len() < PIPE_HEADER_SIZE => false,
            _ => {
                log.report(8, format!("the header's size, {size}, is wrong and is ignored"));
                RecordRegion::closed(bytes).starts_records(PIPE_HEADER_SIZE)
            }
        };
        if is_pipe {
            return Ok(DataLayout::Pipe);
        } else if bytes.len() < FILE_HEADER_SIZE {
            return Err(Error::refused(&file.path, bytes.len() as u64, "the file ends inside its header", COPY_AGAIN));
        }
        let attrs_end = read_events(file, events, log)?;
        let mut data_start = word(bytes, 40);
        if !(OLD_HEADER_SIZE..=bytes.len()).contains(&data_start) {
            log.report(40, "the header puts the records outside the file, so they are sought after the events");
            data_start = attrs_end;
        }
        let has = |number: &u8| size != OLD_HEADER_SIZE && bytes[72 + usize::from(number / 8)] >> (number % 8) & 1 != 0;
        Ok(DataLayout::File(FileLayout {
            data_start,
            data_size: word(bytes, 48),
            features: (0..=255).filter(has).collect(),
        }))
    }
}

fn check_magic(file: &InputFile) -> Result<(), Error> {
    let (problem, remedy) = match &file.bytes[..] {
        bytes if bytes.starts_with(MAGIC) => return Ok(()),
        [] => ("it is empty", "record again, and check that the disk has room"),
        bytes if MAGIC.starts_with(bytes) => ("the file ends inside its header", COPY_AGAIN),
        bytes if bytes.starts_with(b"2ELIFREP") => ("it was recorded on a big-endian machine", "use perf for it"),
        bytes if bytes.starts_with(b"PERFFILE") => ("it has the format of perf before 3.3", "use perf for it"),
        _ => (
            "it is not a recording, which starts with PERFILE2",
            "name a perf.data, or use --raw-pt or --raw-etm for bare trace",
        ),
    };
    Err(Error::refused(&file.path, 0, problem, remedy))
}

/// Returns the end of the attrs.
fn read_events(file: &InputFile, events: &mut EventTable, log: &mut DamageLog) -> Result<usize, Error> {
    let bytes = &file.bytes[..];
    let (stride, attrs) = find_attrs(bytes, log).ok_or_else(|| {
        let problem = "the list of events is cut or damaged, and no record can be read without it";
        Error::refused(&file.path, word(bytes, 24).min(bytes.len()) as u64, problem, COPY_AGAIN)
    })?;
    for start in attrs.clone().step_by(stride) {
        let ids_at = start + stride - SECTION_SIZE;
        let ids = section(bytes, ids_at).unwrap_or_else(|| {
            log.report(ids_at as u64, "an event's IDs lie outside the file, so its records are of no event");
            0..0
        });
        let added = events.add(Attr::parse(&bytes[start..ids_at]), Words::new(&bytes[ids]).iter());
        added.map_err(|(limit, what)| Error::past_limit(&file.path, start as u64, limit, what))?;
    }
    Ok(attrs.end)
}

/// The distance between attrs, and the bytes of them all.
fn find_attrs(bytes: &[u8], log: &mut DamageLog) -> Option<(usize, Range<usize>)> {
    let (stated_stride, start, size, data_start) = (word(bytes, 16), word(bytes, 24), word(bytes, 32), word(bytes, 40));
    let stride_at = |attr: usize| (word(bytes, attr) >> 32) + SECTION_SIZE;
    let is_stride = |stride: usize| {
        stride.is_multiple_of(8) && (LEAST_SIZE..=limits::ATTR_BYTES).contains(&stride.wrapping_sub(SECTION_SIZE))
    };
    if start < OLD_HEADER_SIZE {
        return None;
    }
    // An attr states its own size too, but `perf inject` can put it in a larger slot.
    let stride = if is_stride(stated_stride) && (size % stated_stride == 0 || stated_stride == stride_at(start)) {
        stated_stride
    } else {
        log.report(16, "the header's size of an event is wrong, so the event's own is used");
        Some(stride_at(start)).filter(|&stride| is_stride(stride))?
    };
    let room = if start < data_start { data_start.min(bytes.len()) } else { bytes.len() }.checked_sub(start)?;
    if size != 0 && size % stride == 0 && size <= room {
        return Some((stride, start..start + size));
    }
    let count = (0..room / stride).take_while(|index| stride_at(start + index * stride) == stride).count();
    log.report(32, format!("the header's size of the list of events is wrong; {count} were found"));
    (count > 0).then_some((stride, start..start + count * stride))
}

impl FileLayout {
    /// Whether the table of features lies at `offset`: its first section follows it, and the next follows that.
    pub fn has_table_at(&self, bytes: &[u8], offset: usize) -> bool {
        let Some(first) = section(bytes, offset) else { return false };
        // perf leaves room in the table for sections that it then fails to write.
        let room = first.start.wrapping_sub(offset);
        (self.features.len().max(1) * SECTION_SIZE..=256 * SECTION_SIZE).contains(&room)
            && room.is_multiple_of(SECTION_SIZE)
            && (self.features.len() < 2 || word(bytes, offset + SECTION_SIZE).wrapping_sub(first.end) < 8)
    }

    pub fn read_features(
        &self,
        file: &InputFile,
        table: usize,
        header: &mut Header,
        events: &mut EventTable,
        log: &mut DamageLog,
    ) {
        let mut outside = Vec::new();
        for (index, &number) in self.features.iter().enumerate() {
            let entry = table + index * SECTION_SIZE;
            match section(&file.bytes, entry).filter(|range| range.start >= table || range.is_empty()) {
                None => outside.push(entry),
                Some(range) => {
                    if let Err(name) = header.add_feature(number, file.bytes.slice(range.clone()), events) {
                        log.report(range.start as u64, format!("the {name} is damaged"));
                    }
                }
            }
        }
        if let Some(&first) = outside.first() {
            let (lost, all) = (outside.len(), self.features.len());
            let text = format!(
                "{lost} of the {all} sections that describe the machine and its files are cut off or misplaced"
            );
            log.report(first.min(file.bytes.len()) as u64, text);
        }
    }
}
