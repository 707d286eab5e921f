//! Writes a perf.data without trace, in the file form or the pipe form, as a stream.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashSet;

use super::encode::{Put, record};
use crate::recording::build_id::MISC_HAS_SIZE;
use crate::recording::io::cursor::{ByteCursor, Words};
use crate::recording::perf::file::layout::{FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, SECTION_SIZE};
use crate::recording::perf::records::kind;
use crate::recording::{BuildIdEntry, Event, Header, feature, sample_type};

/// perf holds records in memory until a FINISHED_ROUND, so one follows this many bytes.
const ROUND_BYTES: u64 = 1 << 20;
/// The most that fits in a record after its header and one word.
const MOST_IN_RECORD: usize = 0xfff8 - 16;

/// What a new recording says about itself.
pub struct FileDescription<'a> {
    /// Features and perf's own records are copied from here, less those about the trace and the form of the file.
    pub header: &'a Header,
    /// Each attr is written with the values of its fields, over its `raw` bytes.
    pub events: &'a [Event],
    pub build_ids: &'a [BuildIdEntry],
}

pub struct Writer<'a> {
    form: FileForm<'a>,
    data_size: u64,
    /// The size of the data at which this round ends.
    round_end: u64,
}

enum FileForm<'a> {
    File { out: BufWriter<&'a File>, head: Vec<u8>, features: BTreeMap<u8, Vec<u8>> },
    Pipe(BufWriter<&'a mut (dyn Write + Send)>),
}

/// Places in the header of the file form.
const DATA_SIZE_AT: usize = 48;
const FEATURE_BITS_AT: usize = 72;

impl<'a> Writer<'a> {
    /// `file` must be empty.
    pub fn file(file: &'a File, description: &FileDescription<'_>) -> io::Result<Writer<'a>> {
        let (head, mut out) = (description.file_head(), BufWriter::new(file));
        out.write_all(&head)?;
        Writer::start(FileForm::File { out, head, features: description.features() }, description)
    }

    pub fn pipe(out: &'a mut (dyn Write + Send), description: &FileDescription<'_>) -> io::Result<Writer<'a>> {
        let mut out = BufWriter::new(out);
        out.write_all(&description.pipe_head()?)?;
        Writer::start(FileForm::Pipe(out), description)
    }

    fn start(form: FileForm<'a>, description: &FileDescription<'_>) -> io::Result<Writer<'a>> {
        let mut writer = Writer { form, data_size: 0, round_end: ROUND_BYTES };
        writer.append(&description.tool_records())?;
        Ok(writer)
    }

    /// Lets records come in any order, at the price that perf reads them all before it sorts them.
    pub fn allow_any_order(&mut self) {
        self.round_end = u64::MAX;
    }

    /// Appends whole records, which must come in order of time. How they are divided among calls makes no difference.
    pub fn append(&mut self, mut records: &[u8]) -> io::Result<()> {
        while let Some(last) = self.round_end.checked_sub(self.data_size + 1)
            && last < records.len() as u64
        {
            let mut end = 0;
            while end as u64 <= last {
                end += ByteCursor::at(records, end + 6).u16().map_or(records.len(), |size| size.max(8).into());
            }
            let (round, rest) = records.split_at(end.min(records.len()));
            self.write(round)?;
            self.finish_round()?;
            records = rest;
        }
        self.write(records)
    }

    /// Adds to those of the description. In a pipe they follow the records so far.
    pub fn add_build_ids(&mut self, entries: &[BuildIdEntry]) -> io::Result<()> {
        match &mut self.form {
            _ if entries.is_empty() => {}
            FileForm::File { features, .. } => {
                features.entry(feature::BUILD_ID).or_default().extend(build_id_records(entries))
            }
            FileForm::Pipe(out) => out.write_all(&build_id_records(entries))?,
        }
        Ok(())
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        match &mut self.form {
            FileForm::File { out, .. } => out.write_all(records)?,
            FileForm::Pipe(out) => out.write_all(records)?,
        }
        self.data_size += records.len() as u64;
        Ok(())
    }

    fn finish_round(&mut self) -> io::Result<()> {
        let mut round = Vec::new();
        record(&mut round, kind::FINISHED_ROUND, 0, |_| {});
        self.round_end = self.data_size + ROUND_BYTES;
        self.write(&round)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.finish_round()?;
        let (mut out, mut head, features) = match self.form {
            FileForm::File { out, head, features } => (out, head, features),
            FileForm::Pipe(mut out) => return out.flush(),
        };
        let mut offset = (head.len() + SECTION_SIZE * features.len()) as u64 + self.data_size;
        for (&number, section) in &features {
            out.write_all([offset, section.len() as u64].map(u64::to_le_bytes).as_flattened())?;
            offset += section.len() as u64;
            head[FEATURE_BITS_AT + usize::from(number / 8)] |= 1 << (number % 8);
        }
        features.values().try_for_each(|section| out.write_all(section))?;
        head[DATA_SIZE_AT..][..8].copy_from_slice(&self.data_size.to_le_bytes());
        out.rewind()?;
        out.write_all(&head[..FILE_HEADER_SIZE])?;
        out.flush()
    }
}

impl FileDescription<'_> {
    fn attr_size(&self) -> usize {
        self.events.iter().map(|event| event.attr.encoded_size()).max().unwrap_or(0)
    }

    /// The header, with no data size or features yet, then the IDs and the attrs.
    fn file_head(&self) -> Vec<u8> {
        let (mut ids, mut attrs, size) = (Vec::new(), Vec::new(), self.attr_size());
        for event in self.events {
            attrs.extend(event.attr.encode(size));
            attrs.words(&[(FILE_HEADER_SIZE + ids.len()) as u64, 8 * event.ids.len() as u64]);
            ids.words(&event.ids);
        }
        let attrs_at = FILE_HEADER_SIZE + ids.len();
        let mut head = MAGIC.to_vec();
        head.words(
            &[FILE_HEADER_SIZE, size + SECTION_SIZE, attrs_at, attrs.len(), attrs_at + attrs.len()]
                .map(|word| word as u64),
        );
        head.resize(FILE_HEADER_SIZE, 0);
        [head, ids, attrs].concat()
    }

    fn pipe_head(&self) -> io::Result<Vec<u8>> {
        let (mut head, size) = (MAGIC.to_vec(), self.attr_size());
        head.words(&[PIPE_HEADER_SIZE as u64]);
        for event in self.events {
            if size + 8 * event.ids.len() > MOST_IN_RECORD {
                return Err(io::Error::other(format!("{} has too many IDs for a pipe; write to a file", event.name)));
            }
            record(&mut head, kind::ATTR, 0, |out| {
                out.extend(event.attr.encode(size));
                out.words(&event.ids);
            });
        }
        for (number, mut section) in self.features() {
            match number {
                feature::BUILD_ID => head.extend(section),
                feature::TRACING_DATA => {
                    section.pad();
                    record(&mut head, kind::TRACING_DATA, 0, |out| out.words(&[section.len() as u64]));
                    head.extend(section);
                }
                // Not padded, since perf tells from the length of some sections which fields they have.
                _ if (1..=MOST_IN_RECORD).contains(&section.len()) => {
                    head.halves(kind::FEATURE, (16 + section.len() as u32) << 16);
                    head.words(&[number.into()]);
                    head.extend(section);
                }
                _ => {}
            }
        }
        // In a pipe, perf takes names from these alone.
        for (event, id) in self.events.iter().filter_map(|event| Some((event, *event.ids.first()?))) {
            record(&mut head, kind::EVENT_UPDATE, 0, |out| {
                out.words(&[kind::UPDATES_NAME, id]);
                out.text(event.name.as_bytes());
            });
        }
        Ok(head)
    }

    fn features(&self) -> BTreeMap<u8, Vec<u8>> {
        use feature::{AUXTRACE, BRANCH_STACK, BUILD_ID, COMPRESSED, DIR_FORMAT, EVENT_DESC, GROUP_DESC};
        // Groups are given by the places of events in their list, which may have changed.
        let is_stale =
            |number| matches!(number, AUXTRACE | BRANCH_STACK | BUILD_ID | COMPRESSED | DIR_FORMAT | GROUP_DESC);
        let kept = self.header.features.iter().filter(|(number, _)| !is_stale(**number));
        let mut features: BTreeMap<_, _> = kept.map(|(&number, section)| (number, section.to_vec())).collect();
        features.insert(EVENT_DESC, self.event_names());
        if !self.build_ids.is_empty() {
            features.insert(BUILD_ID, build_id_records(self.build_ids));
        }
        if self.events.iter().any(|event| event.attr.samples(sample_type::BRANCH_STACK)) {
            features.insert(BRANCH_STACK, Vec::new());
        }
        if let Some(arch) = &self.header.arch {
            features.entry(feature::ARCH).or_insert_with(|| counted_text(arch));
        }
        features
    }

    fn event_names(&self) -> Vec<u8> {
        let (mut out, size) = (Vec::new(), self.attr_size());
        out.halves(self.events.len() as u32, size as u32);
        for event in self.events {
            out.extend(event.attr.encode(size));
            out.extend((event.ids.len() as u32).to_le_bytes());
            out.extend(counted_text(&event.name));
            out.words(&event.ids);
        }
        out
    }

    /// perf gives up on a record that names an unknown ID, so those of events that were left out go too.
    fn tool_records(&self) -> Vec<u8> {
        let ids: FxHashSet<u64> = self.events.iter().flat_map(|event| &event.ids).copied().collect();
        let is_kept = |record: &[u8]| {
            let words = Words::new(record);
            match ByteCursor(record).u32() {
                Some(kind::ID_INDEX) => {
                    words.iter().skip(2).step_by(4).take(words.get(1).unwrap_or(0) as usize).all(|id| ids.contains(&id))
                }
                Some(kind::EVENT_UPDATE) => {
                    words.get(1) != Some(kind::UPDATES_NAME) && words.get(2).is_some_and(|id| ids.contains(&id))
                }
                _ => record.len().is_multiple_of(8),
            }
        };
        self.header
            .tool_records
            .iter()
            .filter(|record| is_kept(record))
            .flat_map(|record| record.iter().copied())
            .collect()
    }
}

fn build_id_records(entries: &[BuildIdEntry]) -> Vec<u8> {
    let mut out = Vec::new();
    for entry in entries {
        let (mut field, id) = ([0; 24], entry.id.as_bytes());
        field[..id.len()].copy_from_slice(id);
        field[20] = id.len() as u8;
        record(&mut out, kind::BUILD_ID, entry.cpumode as u16 | MISC_HAS_SIZE, |out| {
            out.extend(entry.pid.to_le_bytes());
            out.extend(field);
            out.text(entry.path.as_os_str().as_bytes());
        });
    }
    out
}

fn counted_text(text: &str) -> Vec<u8> {
    let len = (text.len() + 1).next_multiple_of(8);
    let mut out = [&(len as u32).to_le_bytes(), text.as_bytes()].concat();
    out.resize(4 + len, 0);
    out
}
