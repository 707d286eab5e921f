//! Our samples and events in the form that a filter sees.

use std::cell::{Cell, OnceCell};
use std::ffi::CString;
use std::ptr::null;

use unspool_flow::{Address, Note};

use super::abi::CSample;
use super::context::c_string;
use crate::decode::Session;
use crate::output::payloads;
use crate::recording::{self, Attr, CpuMode, Event, sample_type};
use crate::synth::{Itrace, Sample, SampleKind, SynthEvent};

/// perf numbers the events that it synthesises from this far above the trace's own.
const SYNTHESIZED_IDS: u64 = 1_000_000_000;
/// More than any `perf_event_attr` has, so that a filter built with newer headers reads zeros.
const ATTR_WORDS: usize = 512;

struct EventDescription {
    name: CString,
    attr: Attr,
    /// Made on first use.
    attr_words: OnceCell<Vec<Cell<u64>>>,
    /// That of its samples, unless they are recorded with their own.
    id: u64,
}

/// Those of [`SynthEvent::ALL`], and then those of the recording.
pub struct FilterEvents(Vec<EventDescription>);

/// Holds what a [`CSample`] points to.
#[derive(Default)]
pub struct Buffers {
    branches: Vec<[u64; 3]>,
    raw: Vec<u64>,
}

impl FilterEvents {
    pub fn new(session: &Session, itrace: &Itrace) -> FilterEvents {
        let recording = &session.recording;
        let describe = |Event { name, attr, .. }, id| EventDescription {
            name: c_string(&name),
            attr,
            attr_words: OnceCell::new(),
            id,
        };
        let traced = recording.trace.as_ref().and_then(|trace| recording.events.get(trace.event?)?.ids.first());
        let mut next = traced.map_or(SYNTHESIZED_IDS, |id| id.wrapping_add(SYNTHESIZED_IDS));
        let synthesized = SynthEvent::ALL.map(|event| {
            let id = next;
            next = next.wrapping_add(event.is_made(recording, itrace).into());
            let mut event = event.describe(recording, itrace);
            event.attr.sample_type |= if event.attr.kind == SynthEvent::ATTR_TYPE { sample_type::RAW } else { 0 };
            describe(event, id)
        });
        FilterEvents(
            synthesized
                .into_iter()
                .chain(
                    recording
                        .events
                        .iter()
                        .map(|event| describe(event.clone(), event.ids.first().copied().unwrap_or(0))),
                )
                .collect(),
        )
    }

    /// `None` for a sample that belongs to no event.
    pub fn index_of(&self, what: &SampleKind<'_>) -> Option<usize> {
        let index = match what {
            SampleKind::Recorded(_, record, _) => SynthEvent::ALL.len() + record.origin.event.unwrap_or(0),
            SampleKind::Counter(event) => SynthEvent::ALL.len() + event,
            _ => SynthEvent::of(what)? as usize,
        };
        (index < self.0.len()).then_some(index)
    }

    pub fn attr(&self, event: usize) -> &[Cell<u64>] {
        let EventDescription { attr, attr_words, .. } = &self.0[event];
        attr_words.get_or_init(|| {
            let bytes = attr.encode(attr.encoded_size());
            let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            words.chain(std::iter::repeat(0)).take(ATTR_WORDS).map(Cell::new).collect()
        })
    }

    /// It points into `sample` and `buffers`.
    pub fn convert(&self, session: &Session, event: usize, sample: &Sample<'_>, buffers: &mut Buffers) -> CSample {
        let (EventDescription { name, attr, id, .. }, stamp) = (&self.0[event], sample.stamp);
        let guest = stamp.guest(session);
        let (recorded, id, misc, cpumode) = match sample.what {
            SampleKind::Recorded(_, record, recorded) => (*recorded, record.origin.id, record.misc, record.cpumode()),
            _ => {
                let recorded = recording::RecordedSample { stream_id: *id, ..Default::default() };
                (recorded, *id, 0, cpumode(session, sample, guest.is_some()))
            }
        };
        let (raw_data, raw_size) = match sample.what {
            SampleKind::Note(note) => raw_note(session, note, &mut buffers.raw),
            _ => (pointer(recorded.raw), recorded.raw.len()),
        };
        buffers.branches.clear();
        buffers.branches.extend(sample.branches.iter().map(|entry| [entry.from.0, entry.to.0, entry.flags.0]));
        let callchain = sample.callchain.unwrap_or_default();
        let (insn_cnt, cyc_cnt) = sample.ipc.unwrap_or_default();
        let weights = if attr.samples(sample_type::WEIGHT_STRUCT) { sample.weight & !0xffff_ffff } else { 0 };
        CSample {
            size: size_of::<CSample>() as u32,
            ins_lat: (weights >> 32) as u16,
            p_stage_cyc: (weights >> 48) as u16,
            ip: sample.ip.0,
            pid: stamp.pid,
            tid: stamp.tid,
            time: stamp.time.0,
            addr: sample.addr.0,
            id,
            stream_id: recorded.stream_id,
            period: sample.period,
            weight: sample.weight - weights,
            transaction: recorded.transaction,
            insn_cnt,
            cyc_cnt,
            cpu: stamp.cpu.map_or(-1, |cpu| cpu as i32),
            flags: sample.flags.bits(),
            data_src: recorded.data_src,
            phys_addr: recorded.phys_addr,
            data_page_size: recorded.data_page_size,
            code_page_size: recorded.code_page_size,
            cgroup: recorded.cgroup,
            cpumode: cpumode as u8,
            addr_correlates_sym: (attr.samples(sample_type::ADDR) && has_code_in_addr(attr)).into(),
            misc,
            raw_size: raw_size as u32,
            raw_data,
            brstack_nr: buffers.branches.len() as u64,
            brstack: pointer(&buffers.branches),
            raw_callchain_nr: callchain.len() as u64,
            raw_callchain: pointer(callchain),
            event: name.as_ptr(),
            machine_pid: guest.map_or(0, |(pid, _)| pid),
            vcpu: guest.map_or(0, |(_, vcpu)| vcpu),
        }
    }
}

fn pointer<T>(items: &[T]) -> *const T {
    if items.is_empty() { null() } else { items.as_ptr() }
}

/// Every branch, or page faults.
fn has_code_in_addr(attr: &Attr) -> bool {
    attr.kind == Attr::HARDWARE && attr.config & 4 != 0 && attr.sample_period == 1
        || attr.kind == Attr::SOFTWARE && matches!(attr.config, 2 | 5 | 6)
}

fn cpumode(session: &Session, sample: &Sample<'_>, is_guest: bool) -> CpuMode {
    let address = if sample.ip == Address::NONE { sample.addr } else { sample.ip };
    match (is_guest, session.machine.is_kernel(address)) {
        (false, false) => CpuMode::User,
        (false, true) => CpuMode::Kernel,
        (true, false) => CpuMode::GuestUser,
        (true, true) => CpuMode::GuestKernel,
    }
}

/// perf's `perf_synth_intel_*` structures are aligned, and start with four bytes that are not part of the raw data.
fn raw_note(session: &Session, note: &Note, words: &mut Vec<u64>) -> (*const u8, usize) {
    let mut bytes = vec![0; 4];
    payloads::write(&mut bytes, session, note);
    *words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    if words.is_empty() { (null(), 0) } else { (words.as_ptr().cast::<u8>().wrapping_add(4), bytes.len() - 4) }
}
