//! Collects the data section, and wraps it as a file or as a pipe.

use super::events::{ATTR_SIZE, Events, or_any};
use super::features::{Feature, Features};
use super::records::{Kind, Origin, Record, framed, kernel_map};
use crate::common::bytes::Bytes;
use std::io::{self, Write};
use std::ops::Range;

const MAGIC: &[u8] = b"PERFILE2";
const FILE_HEADER_SIZE: u64 = 104;
const PIPE_HEADER_SIZE: u64 = 16;
/// An offset and a size.
const SECTION_SIZE: u64 = 16;
const AUXTRACE_RECORD_SIZE: u64 = 48;

/// How to turn the trace's counter into nanoseconds.
pub struct TimeConversion {
    pub shift: u64,
    pub multiplier: u64,
    pub zero: u64,
    /// For a counter of fewer than 64 bits.
    pub mask: Option<u64>,
}

/// What perf writes before the kernel's first record.
pub struct Preamble<'a> {
    pub time: TimeConversion,
    pub auxtrace_type: u32,
    pub auxtrace_info: Vec<u64>,
    pub kernel_text: Option<Range<u64>>,
    /// The processes that already run, and the name of each of them.
    pub processes: Range<u32>,
    pub comm: &'a str,
}

/// A piece of a ring's AUX area, which perf copies to the file.
pub struct Auxtrace<'a> {
    pub ring: usize,
    pub offset: u64,
    pub reference: u64,
    pub trace: &'a [u8],
}

pub struct Writer {
    events: Events,
    data: Vec<u8>,
    /// Where the AUXTRACE records lie in `data`.
    auxtrace_offsets: Vec<u64>,
}

impl Writer {
    /// With three events, the index of more rings than this would not fit in one record.
    pub const MOST_RINGS: usize = 680;

    pub fn new(events: Events, preamble: &Preamble) -> Writer {
        let mut writer = Writer { events, data: Vec::new(), auxtrace_offsets: Vec::new() };
        writer.time_conversion(&preamble.time);
        writer.id_index();
        writer.put(Kind::AuxtraceInfo, Bytes::new().u32s(&[preamble.auxtrace_type, 0]).u64s(&preamble.auxtrace_info));
        if let Some(text) = &preamble.kernel_text {
            writer.synthesize(kernel_map(text));
        }
        writer.thread_and_cpu_maps();
        for pid in preamble.processes.clone() {
            writer.synthesize((Kind::Comm, 0, Bytes::new().u32s(&[pid, pid]).text(preamble.comm, 8)));
        }
        writer.put(Kind::FinishedInit, Bytes::new());
        writer
    }

    fn put(&mut self, kind: Kind, body: Bytes) {
        self.data.extend(framed(kind, 0, &body));
    }

    /// One of the kernel's kinds of record that perf makes up itself, with a blank `sample_id`.
    fn synthesize(&mut self, (kind, misc, body): (Kind, u16, Bytes)) {
        self.data.extend(framed(kind, misc, &self.events.with_sample_id(body, Origin::default(), 0)));
    }

    fn time_conversion(&mut self, time: &TimeConversion) {
        let (cycles, has_zero, is_short) = (0, 1, u8::from(time.mask.is_some()));
        let words = [time.shift, time.multiplier, time.zero, cycles, time.mask.unwrap_or(0)];
        self.put(Kind::TimeConv, Bytes::new().u64s(&words).raw(&[has_zero, is_short]).align(8));
    }

    fn id_index(&mut self) {
        let Events { list, rings, .. } = &self.events;
        let mut body = Bytes::new().u64s(&[(list.len() * rings.len()) as u64]);
        for (event_index, event) in list.iter().enumerate() {
            for (index, ring) in rings.iter().enumerate() {
                let tid = ring.tid.filter(|_| !event.system_wide);
                body = body.u64s(&[self.events.id(event_index, index), index as u64, or_any(ring.cpu), or_any(tid)]);
            }
        }
        self.put(Kind::IdIndex, body);
    }

    fn thread_and_cpu_maps(&mut self) {
        let mut tids: Vec<u64> = self.events.rings.iter().map(|ring| or_any(ring.tid)).collect();
        let mut cpus: Vec<u16> = self.events.rings.iter().map(|ring| or_any(ring.cpu) as u16).collect();
        tids.dedup();
        cpus.dedup();
        let add_thread = |map: Bytes, &tid: &u64| map.u64s(&[tid]).text("", 16);
        self.put(Kind::ThreadMap, tids.iter().fold(Bytes::new().u64s(&[tids.len() as u64]), add_thread));
        let as_list = 0;
        self.put(Kind::CpuMap, Bytes::new().u16s(&[as_list, cpus.len() as u16]).u16s(&cpus).align(8));
    }

    /// A record as the kernel writes it to a ring. `event` is a place in [`Events::list`].
    pub fn encode(&self, event: usize, ring: usize, origin: Origin, record: Record) -> Vec<u8> {
        let (kind, misc, body) = record.parts(origin);
        framed(kind, misc, &self.events.with_sample_id(body, origin, self.events.id(event, ring)))
    }

    /// Copies encoded records from a ring.
    pub fn append(&mut self, records: &[u8]) {
        self.data.extend_from_slice(records);
    }

    pub fn auxtrace(&mut self, piece: Auxtrace) {
        let (ring, size) = (self.events.rings[piece.ring], piece.trace.len().next_multiple_of(8));
        self.auxtrace_offsets.push(self.data.len() as u64);
        let owner = [piece.ring as u32, or_any(ring.tid) as u32, or_any(ring.cpu) as u32, 0];
        self.put(Kind::Auxtrace, Bytes::new().u64s(&[size as u64, piece.offset, piece.reference]).u32s(&owner));
        let end = self.data.len() + size;
        self.data.extend_from_slice(piece.trace);
        self.data.resize(end, 0);
    }

    pub fn auxtrace_records(&self) -> u64 {
        self.auxtrace_offsets.len() as u64
    }

    pub fn finish_round(&mut self) {
        self.put(Kind::FinishedRound, Bytes::new());
    }

    /// The form of `perf record -o -`, in which events and features are records.
    pub fn write_pipe(&self, features: &Features, out: &mut impl Write) -> io::Result<()> {
        let mut head = Bytes::new().raw(MAGIC).u64s(&[PIPE_HEADER_SIZE]);
        for (index, event) in self.events.list.iter().enumerate() {
            head = head.raw(&framed(Kind::HeaderAttr, 0, &self.events.attr(event).u64s(&self.events.ids(index))));
        }
        for (feature, body) in features.sections(&self.events).into_iter().chain([(Feature::End, Bytes::new())]) {
            let body = Bytes::new().u64s(&[feature as u64]).raw(&body.0).align(8);
            head = head.raw(&framed(Kind::HeaderFeature, 0, &body));
        }
        out.write_all(&head.0)?;
        out.write_all(&self.data)
    }

    /// The usual form: header, IDs, attributes, data, a table of the features, and the features.
    pub fn write_file(&self, features: &Features, out: &mut impl Write) -> io::Result<()> {
        let (mut ids, mut attrs) = (Bytes::new(), Bytes::new());
        for (index, event) in self.events.list.iter().enumerate() {
            let own_ids = Bytes::new().u64s(&self.events.ids(index));
            attrs = attrs.raw(&self.events.attr(event).0).u64s(&[FILE_HEADER_SIZE + ids.len(), own_ids.len()]);
            ids = ids.raw(&own_ids.0);
        }
        let attrs_at = FILE_HEADER_SIZE + ids.len();
        let (data_at, data_len) = (attrs_at + attrs.len(), self.data.len() as u64);

        let mut sections = Vec::from_iter(features.build_ids().map(|body| (Feature::BuildId, body)));
        sections.extend(features.sections(&self.events));
        sections.push((Feature::Auxtrace, self.auxtrace_index(data_at)));
        let present = sections.iter().fold(0, |bits, (feature, _)| bits | 1 << *feature as u32);

        let header = Bytes::new()
            .raw(MAGIC)
            .u64s(&[FILE_HEADER_SIZE, u64::from(ATTR_SIZE) + SECTION_SIZE, attrs_at, attrs.len(), data_at, data_len])
            .u64s(&[0, 0])
            .u64s(&[present, 0, 0, 0]);
        let tail = table_and_bodies(&sections, data_at + data_len);
        [&header.0, &ids.0, &attrs.0, &self.data, &tail.0].iter().try_for_each(|piece| out.write_all(piece))
    }

    fn auxtrace_index(&self, data_at: u64) -> Bytes {
        let add = |index: Bytes, offset: &u64| index.u64s(&[data_at + offset, AUXTRACE_RECORD_SIZE]);
        self.auxtrace_offsets.iter().fold(Bytes::new().u64s(&[self.auxtrace_records()]), add)
    }
}

fn table_and_bodies(sections: &[(Feature, Bytes)], table_at: u64) -> Bytes {
    let bodies_at = table_at + SECTION_SIZE * sections.len() as u64;
    let (mut table, mut bodies) = (Bytes::new(), Bytes::new());
    for (_, body) in sections {
        table = table.u64s(&[bodies_at + bodies.len(), body.len()]);
        bodies = bodies.raw(&body.0);
    }
    table.raw(&bodies.0)
}
