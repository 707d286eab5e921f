//! The machine code of BPF programs, which `perf record` saves in the header.
//!
//! After a count, each program is `{ u32 info_len; u32 data_len; u64 arrays; bpf_prog_info; data }`, in which the
//! pointers of `bpf_prog_info` are offsets in `data`.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use crate::recording::{Bytes, Header};

/// `HEADER_BPF_PROG_INFO`
const FEATURE: u8 = 25;
/// The bits of `arrays` for the code, the functions' addresses and their lengths.
const NEEDED_ARRAYS: u64 = 1 | 1 << 3 | 1 << 4;

/// Offsets of fields in `bpf_prog_info`.
const JITED_PROG_INSNS: usize = 24;
const NR_JITED_KSYMS: usize = 104;
const JITED_KSYMS: usize = 112;
const JITED_FUNC_LENS: usize = 120;

/// By address and length. `None` where different functions had the same.
#[derive(Default)]
pub(super) struct BpfCode(FxHashMap<(Address, usize), Option<Bytes>>);

impl BpfCode {
    /// Programs from a damaged one on are left out, and so reported as code that is missing.
    pub fn of(header: &Header) -> BpfCode {
        let mut code = BpfCode::default();
        let mut rest = header.features.get(&FEATURE).map(|section| section.slice(4..usize::MAX));
        while let Some(programs) = rest {
            rest = code.read_program(&programs);
        }
        code
    }

    pub fn get(&self, address: Address, length: usize) -> Option<Bytes> {
        self.0.get(&(address, length))?.clone()
    }

    /// Returns what follows it.
    fn read_program(&mut self, bytes: &Bytes) -> Option<Bytes> {
        let (info_length, data_length) = (u32_at(bytes, 0)?, u32_at(bytes, 4)?);
        let info = bytes.get(16..)?.get(..info_length)?;
        let data = bytes.slice(16 + info_length..16 + info_length + data_length);
        if u64_at(bytes, 8)? & NEEDED_ARRAYS == NEEDED_ARRAYS {
            let array = |field| data.get(usize::try_from(u64_at(info, field)?).ok()?..);
            let (addresses, lengths) = (array(JITED_KSYMS)?, array(JITED_FUNC_LENS)?);
            let mut start = data.len() - array(JITED_PROG_INSNS)?.len();
            for index in 0..u32_at(info, NR_JITED_KSYMS)? {
                let (address, length) = (u64_at(addresses, 8 * index)?, u32_at(lengths, 4 * index)?);
                self.add(
                    Address(address),
                    Some(data.slice(start..start + length)).filter(|code| code.len() == length)?,
                );
                start += length;
            }
        }
        Some(bytes.slice(16 + info_length + data_length..usize::MAX))
    }

    fn add(&mut self, address: Address, code: Bytes) {
        match self.0.entry((address, code.len())) {
            Entry::Vacant(entry) => _ = entry.insert(Some(code)),
            Entry::Occupied(mut entry) => _ = entry.get_mut().take_if(|known| **known != *code),
        }
    }
}

fn u32_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
