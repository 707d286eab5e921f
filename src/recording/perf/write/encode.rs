//! Encodes records, samples and attrs.

use unspool_flow::Address;

use crate::recording::perf::records::kind;
use crate::recording::sample_type::*;
use crate::recording::{Attr, BranchEntry, Origin};

/// The most that the 16 bits of a record's size allow.
pub const MOST_RECORD_BYTES: usize = 0xfff8;
const PATH_MAX: usize = 4096;

pub trait Put {
    fn words(&mut self, words: &[u64]);
    fn halves(&mut self, first: u32, second: u32);
    /// With a NUL, and no longer than a path may be.
    fn text(&mut self, text: &[u8]);
    fn pad(&mut self);
}

impl Put for Vec<u8> {
    fn words(&mut self, words: &[u64]) {
        self.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }

    fn halves(&mut self, first: u32, second: u32) {
        self.words(&[u64::from(first) | u64::from(second) << 32]);
    }

    fn text(&mut self, text: &[u8]) {
        self.extend(text.iter().take(PATH_MAX - 8).chain(&[0]));
    }

    fn pad(&mut self) {
        self.resize(self.len().next_multiple_of(8), 0);
    }
}

/// Appends a record whose body `fill` writes, padded to whole words.
pub fn record(out: &mut Vec<u8>, kind: u32, misc: u16, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.halves(kind, misc.into());
    fill(out);
    let size = (out.len() - start).next_multiple_of(8);
    debug_assert!(size <= MOST_RECORD_BYTES);
    out.resize(start + size, 0);
    out[start + 6..start + 8].copy_from_slice(&(size as u16).to_le_bytes());
}

/// The values of a sample that is to be written.
#[derive(Clone, Copy)]
pub struct NewSample<'a> {
    /// Its `id` must be one of the event's.
    pub origin: Origin,
    pub misc: u16,
    pub ip: Address,
    pub addr: Address,
    pub period: u64,
    /// Innermost first, with the `PERF_CONTEXT_*` marks.
    pub callchain: &'a [u64],
    pub raw: &'a [u8],
    /// Newest first.
    pub branches: &'a [BranchEntry],
}

impl NewSample<'_> {
    /// Appends a record with the fields that `attr` asks for; those not given here are zero or empty.
    ///
    /// What would not fit in a record is left out: the oldest branches first, then the outermost frames.
    pub fn encode(&self, out: &mut Vec<u8>, attr: &Attr) {
        let Origin { pid, tid, cpu, time, id, .. } = self.origin;
        let zeros = |out: &mut Vec<u8>, words: usize| out.resize(out.len() + 8 * words, 0);
        // Every field of fixed size together takes less than is kept back here.
        let mut room = MOST_RECORD_BYTES - 512;
        let mut fitting = |field, len: usize, size: usize| {
            let count = if attr.samples(field) { len.min(room / size) } else { 0 };
            room -= count * size;
            count
        };
        let has_counters = attr.branch_sample_type & Attr::BRANCH_COUNTERS != 0;
        let raw = &self.raw[..fitting(RAW, self.raw.len(), 1)];
        let callchain = &self.callchain[..fitting(CALLCHAIN, self.callchain.len(), 8)];
        let branches = &self.branches[..fitting(BRANCH_STACK, self.branches.len(), if has_counters { 32 } else { 24 })];
        let (task, cpu) = (u64::from(pid as u32) | u64::from(tid as u32) << 32, cpu.unwrap_or(u32::MAX).into());
        let leading = [
            (IDENTIFIER, id),
            (IP, self.ip.0),
            (TID, task),
            (TIME, time.0),
            (ADDR, self.addr.0),
            (ID, id),
            (STREAM_ID, id),
            (CPU, cpu),
            (PERIOD, self.period),
        ];
        record(out, kind::SAMPLE, self.misc, |out| {
            leading.iter().filter(|(field, _)| attr.samples(*field)).for_each(|&(_, value)| out.words(&[value]));
            if attr.samples(READ) {
                // A group of no counters has only its times; a lone counter also has its ID and losses.
                let format = attr.read_format & if attr.read_format & 0b1000 != 0 { 0b11 } else { 0b1_0111 };
                zeros(out, 1 + format.count_ones() as usize);
            }
            if attr.samples(CALLCHAIN) {
                out.words(&[callchain.len() as u64]);
                out.words(callchain);
            }
            if attr.samples(RAW) {
                let len = (4 + raw.len()).next_multiple_of(8) - 4;
                out.extend((len as u32).to_le_bytes().iter().chain(raw));
                out.resize(out.len() + len - raw.len(), 0);
            }
            if attr.samples(BRANCH_STACK) {
                out.words(&[branches.len() as u64]);
                out.words((attr.branch_sample_type & Attr::BRANCH_HW_INDEX != 0).then_some(u64::MAX).as_slice());
                branches.iter().for_each(|branch| out.words(&[branch.from.0, branch.to.0, branch.flags.0]));
                zeros(out, if has_counters { branches.len() } else { 0 });
            }
            let trailing = REGS_USER | STACK_USER | DATA_SRC | TRANSACTION | REGS_INTR | PHYS_ADDR | AUX | CGROUP;
            let count = (attr.sample_type & (trailing | DATA_PAGE_SIZE | CODE_PAGE_SIZE)).count_ones() as usize;
            zeros(out, count + usize::from(attr.samples(WEIGHT | WEIGHT_STRUCT)));
        });
    }
}

/// A gap in the trace that is to be written.
pub struct NewError<'a> {
    pub origin: Origin,
    pub ip: Address,
    pub code: u8,
    pub message: &'a str,
}

impl NewError<'_> {
    /// Appends a `perf_record_auxtrace_error` of the first form that has a time.
    pub fn encode(&self, out: &mut Vec<u8>) {
        const INSTRUCTION_TRACE: u32 = 1;
        const HAS_TIME: u32 = 1;
        const MESSAGE_SIZE: usize = 64;
        let Origin { pid, tid, cpu, time, .. } = self.origin;
        record(out, kind::AUXTRACE_ERROR, 0, |out| {
            out.halves(INSTRUCTION_TRACE, self.code.into());
            out.halves(cpu.unwrap_or(u32::MAX), pid as u32);
            out.halves(tid as u32, HAS_TIME);
            out.words(&[self.ip.0, time.0]);
            let end = out.len() + MESSAGE_SIZE;
            out.extend(self.message.bytes().take(MESSAGE_SIZE - 1));
            out.resize(end, 0);
        });
    }
}

impl Attr {
    /// At least that of the version that has `branch_sample_type`.
    pub fn encoded_size(&self) -> usize {
        self.raw.len().max(80).next_multiple_of(8)
    }

    /// The raw bytes, at a size no less than [`Attr::encoded_size`], with the values that the fields now have.
    pub fn encode(&self, size: usize) -> Vec<u8> {
        let mut raw = self.raw.clone();
        raw.resize(size.max(120), 0);
        let words = [
            (0, u64::from(self.kind) | (size as u64) << 32),
            (8, self.config),
            (16, self.sample_period),
            (24, self.sample_type),
            (32, self.read_format),
            (40, self.flags),
            (56, self.config1),
            (64, self.config2),
            (72, self.branch_sample_type),
            (80, self.sample_regs_user),
            (96, self.sample_regs_intr),
        ];
        for (offset, word) in words {
            raw[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
        }
        raw[112..116].copy_from_slice(&self.aux_sample_size.to_le_bytes());
        raw.truncate(size);
        raw
    }
}
