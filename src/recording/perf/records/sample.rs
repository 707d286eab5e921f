//! The body of a `PERF_RECORD_SAMPLE`, read in place.

use unspool_flow::Address;

use super::events::bytes_of;
use crate::recording::Attr;
use crate::recording::io::cursor::{ByteCursor, Words};
use crate::recording::sample_type::*;

/// A field that the event does not sample is zero or empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordedSample<'a> {
    pub ip: Address,
    pub addr: Address,
    /// The event's own, if samples have none.
    pub period: u64,
    /// Innermost first, with the `PERF_CONTEXT_*` marks.
    pub callchain: Words<'a>,
    pub raw: &'a [u8],
    pub branch_stack: BranchStack<'a>,
    /// With `WEIGHT_STRUCT`, three fields of 32, 16 and 16 bits.
    pub weight: u64,
    pub data_src: u64,
    pub stream_id: u64,
    pub transaction: u64,
    pub phys_addr: u64,
    pub cgroup: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    /// The trace that led up to the sample.
    pub aux: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BranchStack<'a> {
    entries: &'a [[[u8; 8]; 3]],
}

impl<'a> BranchStack<'a> {
    /// Newest first.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = BranchEntry> + ExactSizeIterator + Clone + use<'a> {
        self.entries.iter().map(|entry| {
            let [from, to, flags] = entry.map(u64::from_le_bytes);
            BranchEntry { from: Address(from), to: Address(to), flags: BranchFlags(flags) }
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchEntry {
    pub from: Address,
    pub to: Address,
    pub flags: BranchFlags,
}

/// The bit fields of a `perf_branch_entry`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BranchFlags(pub u64);

impl BranchFlags {
    pub fn mispredicted(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn predicted(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn in_transaction(self) -> bool {
        self.0 & 4 != 0
    }

    pub fn abort(self) -> bool {
        self.0 & 8 != 0
    }

    pub fn cycles(self) -> u16 {
        (self.0 >> 4) as u16
    }

    /// perf's own bit, which it sets in stacks made from Arm SPE.
    pub fn not_taken(self) -> bool {
        self.0 >> 33 & 1 != 0
    }

    /// `PERF_BR_*`.
    pub fn kind(self) -> u8 {
        (self.0 >> 20) as u8 & 15
    }

    /// `PERF_BR_SPEC_*`.
    pub fn speculation(self) -> u8 {
        (self.0 >> 24) as u8 & 3
    }

    /// `PERF_BR_NEW_*`, which holds if the kind is `PERF_BR_EXTEND_ABI`.
    pub fn new_kind(self) -> u8 {
        (self.0 >> 26) as u8 & 15
    }
}

impl<'a> RecordedSample<'a> {
    pub fn parse(attr: &Attr, body: &'a [u8]) -> Option<RecordedSample<'a>> {
        let mut input = ByteCursor(body);
        let skip = |input: &mut ByteCursor<'_>, fields| input.take(bytes_of(attr, fields) as u64).map(drop);
        let mut sample = RecordedSample::default();
        skip(&mut input, IDENTIFIER)?;
        sample.ip = Address(input.u64_if(attr.samples(IP), 0)?);
        skip(&mut input, TID | TIME)?;
        sample.addr = Address(input.u64_if(attr.samples(ADDR), 0)?);
        skip(&mut input, ID)?;
        sample.stream_id = input.u64_if(attr.samples(STREAM_ID), 0)?;
        skip(&mut input, CPU)?;
        sample.period = input.u64_if(attr.samples(PERIOD), attr.sample_period)?;
        if attr.samples(READ) {
            skip_counts(&mut input, attr.read_format)?;
        }
        let depth = input.u64_if(attr.samples(CALLCHAIN), 0)?;
        sample.callchain = Words::new(input.items(depth, 8)?);
        if attr.samples(RAW) {
            let len = input.u32()?;
            sample.raw = input.take(len.into())?;
        }
        if attr.samples(BRANCH_STACK) {
            sample.branch_stack = read_branch_stack(&mut input, attr.branch_sample_type)?;
        }
        skip_registers(&mut input, attr.samples(REGS_USER), attr.sample_regs_user)?;
        let stack = input.u64_if(attr.samples(STACK_USER), 0)?;
        input.take(stack)?;
        input.u64_if(stack != 0, 0)?;
        sample.weight = input.u64_if(attr.samples(WEIGHT | WEIGHT_STRUCT), 0)?;
        sample.data_src = input.u64_if(attr.samples(DATA_SRC), 0)?;
        sample.transaction = input.u64_if(attr.samples(TRANSACTION), 0)?;
        skip_registers(&mut input, attr.samples(REGS_INTR), attr.sample_regs_intr)?;
        sample.phys_addr = input.u64_if(attr.samples(PHYS_ADDR), 0)?;
        sample.cgroup = input.u64_if(attr.samples(CGROUP), 0)?;
        sample.data_page_size = input.u64_if(attr.samples(DATA_PAGE_SIZE), 0)?;
        sample.code_page_size = input.u64_if(attr.samples(CODE_PAGE_SIZE), 0)?;
        let len = input.u64_if(attr.samples(AUX), 0)?;
        sample.aux = input.take(len)?;
        Some(sample)
    }
}

pub fn skip_counts(input: &mut ByteCursor<'_>, read_format: u64) -> Option<()> {
    const TIMES: u64 = 0b11;
    const ID_AND_LOST: u64 = 0b1_0100;
    const GROUP: u64 = 0b1000;
    let counters = input.u64_if(read_format & GROUP != 0, 1)?;
    input.items((read_format & TIMES).count_ones().into(), 8)?;
    input.items(counters, 8 + 8 * u64::from((read_format & ID_AND_LOST).count_ones())).map(drop)
}

fn read_branch_stack<'a>(input: &mut ByteCursor<'a>, branch_sample_type: u64) -> Option<BranchStack<'a>> {
    let count = input.u64()?;
    if branch_sample_type & Attr::BRANCH_HW_INDEX != 0 {
        let _hw_idx = input.u64()?;
    }
    let entries = input.items(count, 24)?.as_chunks().0.as_chunks().0;
    if branch_sample_type & Attr::BRANCH_COUNTERS != 0 {
        input.items(count, 8)?;
    }
    Some(BranchStack { entries })
}

fn skip_registers(input: &mut ByteCursor<'_>, present: bool, mask: u64) -> Option<()> {
    const ABI_SIMD: u64 = 4;
    let abi = input.u64_if(present, 0)?;
    if abi != 0 {
        input.items(mask.count_ones().into(), 8)?;
    }
    if abi & ABI_SIMD != 0 {
        let (vectors, vector_words, predicates, predicate_words) =
            (input.u64()?, input.u64()?, input.u64()?, input.u64()?);
        input.items(vectors, vector_words.checked_mul(8)?)?;
        input.items(predicates, predicate_words.checked_mul(8)?)?;
    }
    Some(())
}
