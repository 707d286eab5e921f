//! The one pass over the records of a perf.data, which indexes the kernel's and acts on perf's own.

use super::compressed::{ExpandFailure, Inflater};
use super::frames::{FrameStep, RecordFrame, RecordRegion};
use crate::recording::error::DamageLog;
use crate::recording::io::cursor::{ByteCursor, Words, text};
use crate::recording::io::input::{InputFile, Spool};
use crate::recording::perf::auxtrace::{AuxBuffer, AuxInfo};
use crate::recording::perf::records::attr::LEAST_SIZE;
use crate::recording::perf::records::events::EventTable;
use crate::recording::perf::records::kind;
use crate::recording::perf::simpleperf::OwnRecords;
use crate::recording::sideband::{RecordEntry, RecordWindow};
use crate::recording::{Attr, Body, Bytes, Clock, Error, Header, feature, limits};

/// The spool is the first of the sideband's sources, and the input files follow.
const SPOOL: usize = 0;

pub struct Scanner {
    pub events: EventTable,
    pub header: Header,
    pub entries: Vec<RecordEntry>,
    pub info: Option<AuxInfo>,
    pub buffers: Vec<AuxBuffer>,
    pub spool: Spool,
    pub log: DamageLog,
    /// Whether an ATTR record came after a record of the kernel's.
    pub has_late_event: bool,
    /// Whether there was a COMPRESSED record.
    pub is_compressed: bool,
    simpleperf: OwnRecords,
    files: usize,
    has_reported_stray_id: bool,
}

/// Where the records of a file stopped.
#[derive(Clone, Copy)]
pub enum ScanEnding {
    At(usize),
    /// Inside the record at this offset.
    Cut(usize),
}

enum RecordCompression {
    NotSeen,
    Running(Box<Inflater>),
    Broken,
}

/// A record's bytes, and where they are.
#[derive(Clone, Copy)]
struct ScanResult<'a> {
    kind: u32,
    bytes: &'a [u8],
    /// For a compressed record, that of the record around it.
    offset: usize,
    /// `None` if `bytes` are not those of the file.
    file: Option<&'a Bytes>,
}

impl ScanResult<'_> {
    fn share(&self) -> Bytes {
        self.file
            .map_or_else(|| self.bytes.to_vec().into(), |file| file.slice(self.offset..self.offset + self.bytes.len()))
    }
}

impl Scanner {
    pub fn new(log: DamageLog) -> Scanner {
        Scanner {
            events: EventTable::default(),
            header: Header::default(),
            entries: Vec::new(),
            info: None,
            buffers: Vec::new(),
            spool: Spool::default(),
            log,
            has_late_event: false,
            is_compressed: false,
            simpleperf: OwnRecords::default(),
            files: 0,
            has_reported_stray_id: false,
        }
    }

    /// Reads the section of the last file in which simpleperf keeps the maps and names of the processes that were
    /// already running. They come before all other records.
    pub fn scan_initial_maps(&mut self, file: &InputFile) -> Result<(), Error> {
        let is_in_file = |section: &Bytes| file.bytes.as_ptr_range().contains(&section.as_ptr());
        let Some(section) = self.header.features.remove(&feature::INIT_MAP).filter(is_in_file) else { return Ok(()) };
        let (start, later) = (section.as_ptr().addr() - file.bytes.as_ptr().addr(), self.entries.len());
        self.files -= 1;
        if let ScanEnding::Cut(offset) =
            self.scan(file, RecordRegion::closed(&file.bytes[..start + section.len()]), start)?
        {
            self.log.report(offset as u64, "the list of initial maps ends inside a record, which is lost");
        }
        self.entries.rotate_left(later);
        Ok(())
    }

    /// Reads the records of the next file, from `offset` on.
    pub fn scan(&mut self, file: &InputFile, region: RecordRegion<'_>, mut offset: usize) -> Result<ScanEnding, Error> {
        self.files += 1;
        self.log.file.clone_from(&file.path);
        let (mut compression, mut window) = (RecordCompression::NotSeen, RecordWindow::default());
        loop {
            if let Some(done) = window.touch(offset) {
                file.bytes.release(done);
            }
            let (frame, next) = match region.step(offset) {
                FrameStep::Record(frame) => (Some(frame.clone()), frame.end),
                FrameStep::Resized(frame) => {
                    let name = kind::name(frame.kind);
                    self.log.report(
                        offset as u64,
                        format!("a {name} record states a wrong size, so it is read up to the next record"),
                    );
                    (Some(frame.clone()), frame.end)
                }
                FrameStep::Lost { kept, bytes } => {
                    self.log.report(
                        bytes.start as u64,
                        format!("{} bytes of records are damaged and skipped", bytes.len()),
                    );
                    (kept, bytes.end)
                }
                FrameStep::Cut(kept) => {
                    kept.map_or(Ok(()), |frame| self.frame(&file.bytes, frame, &mut compression))?;
                    return Ok(ScanEnding::Cut(offset));
                }
                FrameStep::End => {
                    if matches!(compression, RecordCompression::Running(inflater) if inflater.is_unfinished()) {
                        self.log.report(offset as u64, "the compressed data ends inside a record, which is lost");
                    }
                    return Ok(ScanEnding::At(offset));
                }
            };
            frame.map_or(Ok(()), |frame| self.frame(&file.bytes, frame, &mut compression))?;
            offset = next;
        }
    }

    #[inline]
    fn frame(&mut self, file: &Bytes, frame: RecordFrame, compression: &mut RecordCompression) -> Result<(), Error> {
        let RecordFrame { kind, record, end } = frame;
        let found = ScanResult { kind, bytes: &file[record.clone()], offset: record.start, file: Some(file) };
        let size = (record.len() as u16).to_le_bytes();
        match kind {
            kind::AUXTRACE if end == record.end => {}
            kind::AUXTRACE => {
                self.buffers.extend(AuxBuffer::parse(found.bytes, file.slice(record.end..end), record.end as u64))
            }
            kind::TRACING_DATA => self.feature(feature::TRACING_DATA, file.slice(record.end..end), record.start),
            kind::COMPRESSED | kind::COMPRESSED2 => self.inflate(found, compression)?,
            _ if found.bytes[6..8] == size => self.record(found)?,
            _ => self.record(ScanResult {
                bytes: &[&found.bytes[..6], &size, &found.bytes[8..]].concat(),
                file: None,
                ..found
            })?,
        }
        Ok(())
    }

    fn inflate(&mut self, outer: ScanResult<'_>, compression: &mut RecordCompression) -> Result<(), Error> {
        if let RecordCompression::NotSeen = compression {
            self.is_compressed = true;
            *compression = RecordCompression::Running(Box::new(Inflater::new().map_err(Error::io(&self.log.file))?));
        }
        let RecordCompression::Running(inflater) = compression else { return Ok(()) };
        let offset = outer.offset;
        match inflater
            .feed(outer.kind, outer.bytes, |kind, bytes| self.record(ScanResult { kind, bytes, offset, file: None }))
        {
            Ok(()) => {}
            Err(ExpandFailure::Sink(error)) => return Err(error),
            Err(ExpandFailure::Damaged) => {
                self.log
                    .report(offset as u64, "compressed data is damaged, and all compressed records after it are lost");
                *compression = RecordCompression::Broken;
            }
            Err(ExpandFailure::PastLimit) => {
                let problem = format!(
                    "compressed data expands past the limit of {} bytes or {} records for each byte",
                    limits::EXPANSION,
                    limits::RECORDS_PER_COMPRESSED_BYTE
                );
                return Err(Error::refused(&self.log.file, offset as u64, problem, "record without -z"));
            }
        }
        Ok(())
    }

    #[inline]
    fn record(&mut self, found: ScanResult<'_>) -> Result<(), Error> {
        let is_read = match found.kind {
            kind if !kind::is_known(kind) => true,
            kind if kind < kind::ATTR => self.kernel_record(found)?,
            kind::ATTR => self.attr(found)?,
            kind @ kind::KERNEL_SYMBOL.. => {
                self.simpleperf.take(kind, found.bytes, &mut self.header, &mut self.events).is_some()
            }
            _ => self.tool_record(found).is_some(),
        };
        if !is_read {
            self.log.report(found.offset as u64, format!("a damaged {} record is skipped", kind::name(found.kind)));
        }
        Ok(())
    }

    /// Returns whether the record is sound.
    #[inline]
    fn kernel_record(&mut self, found: ScanResult<'_>) -> Result<bool, Error> {
        let offset = found.offset as u64;
        if self.events.events.is_empty() {
            // That is reported once: no event means that the recording is refused.
            return Ok(true);
        }
        let misc = u16::from_le_bytes([found.bytes[4], found.bytes[5]]);
        let parts =
            self.events.split(found.kind, found.bytes).filter(|parts| Body::parse(found.kind, misc, parts).is_some());
        let Some(origin) = parts.map(|parts| parts.origin) else { return Ok(false) };
        if origin.event.is_none() && !std::mem::replace(&mut self.has_reported_stray_id, true) {
            self.log.report(
                offset,
                "this record, and perhaps later ones, has the ID of no event and is read like the first event's",
            );
        }
        if self.entries.len() >= limits::RECORDS {
            return Err(Error::past_limit(&self.log.file, offset, limits::RECORDS, "records"));
        }
        let (source, offset) = match found.file {
            Some(_) => (self.files, offset),
            None => (SPOOL, self.spool.append(found.bytes).map_err(Error::spool(&self.log.file))?),
        };
        self.entries.push(RecordEntry::new(origin.time, found.kind, source, offset));
        Ok(true)
    }

    fn attr(&mut self, found: ScanResult<'_>) -> Result<bool, Error> {
        self.has_late_event |= !self.entries.is_empty();
        let body = &found.bytes[8..];
        let stated = ByteCursor::at(body, 4).u32().unwrap_or(0) as usize;
        let is_sound = stated.is_multiple_of(8) && (LEAST_SIZE..=body.len().min(limits::ATTR_BYTES)).contains(&stated);
        let size = if is_sound {
            stated
        } else {
            self.log.report(found.offset as u64, "an event states a wrong size, so its IDs are a guess");
            // Words of the attr that are taken for IDs do no harm, since no record has them.
            LEAST_SIZE
        };
        let attr = Attr::parse(&body[..if is_sound { size } else { body.len().min(limits::ATTR_BYTES) }]);
        let added = self.events.add(attr, Words::new(&body[size..]).iter());
        added.map_err(|(limit, what)| Error::past_limit(&self.log.file, found.offset as u64, limit, what))?;
        Ok(true)
    }

    /// `None` if the record is damaged.
    fn tool_record(&mut self, found: ScanResult<'_>) -> Option<()> {
        let mut body = ByteCursor::at(found.bytes, 8);
        match found.kind {
            kind::FINISHED_ROUND | kind::FINISHED_INIT | kind::TRACING_DATA => return Some(()),
            kind::BUILD_ID => return self.header.read_build_ids(ByteCursor(found.bytes)),
            kind::FEATURE => {
                // The last one is empty, and only marks the end.
                if let (Ok(number), false) = (u8::try_from(body.u64()?), body.0.is_empty()) {
                    self.feature(number, found.share().slice(16..usize::MAX), found.offset);
                }
                return Some(());
            }
            kind::AUXTRACE_INFO => {
                self.info.get_or_insert(AuxInfo::parse(found.share(), found.offset as u64)?);
                return Some(());
            }
            kind::ID_INDEX => self.events.read_id_index(body)?,
            kind::TIME_CONV => self.header.clock = Clock::from_time_conv(body),
            kind::EVENT_UPDATE => {
                if let (kind::UPDATES_NAME, Some(event)) = (body.u64()?, self.events.owner(body.u64()?)) {
                    self.events.events[event].name = text(body.0);
                }
            }
            _ => {}
        }
        // perf never compresses these, and a copy of each would let a small file fill the memory.
        if found.file.is_some() {
            self.header.tool_records.push(found.share());
        }
        Some(())
    }

    fn feature(&mut self, number: u8, bytes: Bytes, offset: usize) {
        if let Err(name) = self.header.add_feature(number, bytes, &mut self.events) {
            self.log.report(offset as u64, format!("the {name} is damaged"));
        }
    }
}
