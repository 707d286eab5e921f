//! The x86-64 kernel's ORC tables: `.orc_unwind_ip` says where each entry of `.orc_unwind` takes over.
//!
//! An entry has two 16-bit offsets, a byte of registers and a byte for its type. The numbers of the types and registers
//! differ between releases, and older tables state no version. So they are learnt from the table, in which the
//! commonest entry with nothing but a return address on the stack is that of a function's first instruction.

use rustc_hash::FxHashMap;

use super::{partition_point, word_at};
use crate::dso::Kernel;
use crate::dso::elf::Elf;
use crate::recording::Bytes;

const RETURN_ADDRESS: i16 = 8;
/// How many entries are enough to learn from.
const SAMPLE: usize = 4096;

/// Both tables, in order of address.
pub struct Orc {
    /// Where `starts` is loaded. Each is a 32-bit distance from its own place.
    address: u64,
    starts: Bytes,
    entries: Bytes,
    at_entry: OrcEntry,
}

/// The caller's stack pointer is `register` plus `offset`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct OrcEntry {
    offset: i16,
    register: u8,
    kind: u8,
}

impl OrcEntry {
    fn parse(&[low, high, _, _, registers, kind]: &[u8; 6]) -> OrcEntry {
        OrcEntry { offset: i16::from_le_bytes([low, high]), register: registers & 0xf, kind }
    }
}

impl Orc {
    pub fn of_vmlinux(elf: &Elf) -> Option<Orc> {
        let starts = elf.section(".orc_unwind_ip")?;
        Orc::new(starts.address, elf.data(starts), elf.data(elf.section(".orc_unwind")?))
    }

    /// `None` for the copy that perf makes, which has only code.
    pub fn of_kcore(kernel: &Kernel) -> Option<Orc> {
        let place = |table: &str| {
            let [start, end] = ["start", "stop"].map(|bound| kernel.address_of(&format!("__{bound}_{table}")));
            Some(start?..end?)
        };
        let starts = place("orc_unwind_ip")?;
        Orc::new(starts.start.0, kernel.copy_of(starts)?, kernel.copy_of(place("orc_unwind")?)?)
    }

    fn new(address: u64, starts: Bytes, entries: Bytes) -> Option<Orc> {
        let all = entries.as_chunks().0;
        let mut counts: FxHashMap<OrcEntry, usize> = FxHashMap::default();
        for entry in all.iter().step_by(all.len() / SAMPLE + 1).map(OrcEntry::parse) {
            *counts.entry(entry).or_default() += usize::from(entry.offset == RETURN_ADDRESS);
        }
        let (_, at_entry) = counts.into_iter().map(|(entry, count)| (count, entry)).max()?;
        let is_whole = starts.len() / 4 == all.len() && at_entry.offset == RETURN_ADDRESS;
        let orc = Orc { address, starts, entries, at_entry };
        // Before Linux 5.6 a vmlinux has the tables unsorted.
        (is_whole && (0..orc.starts.len() / 4).is_sorted_by_key(|index| orc.start(index))).then_some(orc)
    }

    fn start(&self, index: usize) -> u64 {
        let distance = word_at(&self.starts, 4 * index).unwrap_or(0) as i32;
        self.address.wrapping_add(4 * index as u64).wrapping_add_signed(distance.into())
    }

    pub fn has_frame(&self, address: u64) -> Option<bool> {
        let index = partition_point(self.starts.len() / 4, |index| self.start(index) <= address).checked_sub(1)?;
        let entry = OrcEntry::parse(self.entries.as_chunks().0.get(index)?);
        // The other types are for saved registers and the end of the stack. Register 0 stands for no rule.
        (entry.kind == self.at_entry.kind && entry.register != 0).then_some(entry != self.at_entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An entry, a push, another entry, saved registers and a hole, 16 bytes apart from 0x1000 on.
    fn tables(call: u8, registers: u8) -> [Vec<u8>; 2] {
        let entries = [(8, 5, call), (16, 5, call), (8, 5, call), (0, 5, registers), (0, 0, 0)];
        let starts = (0..5i32).flat_map(|index| (0x1000 + 16 * index - (0x2000 + 4 * index)).to_le_bytes());
        [starts.collect(), entries.iter().flat_map(|&(offset, base, kind)| [offset, 0, 0, 0, base, kind]).collect()]
    }

    #[test]
    fn the_types_of_linux_6_1_and_6_12_are_read_alike() {
        for [starts, entries] in [tables(0, 1), tables(2, 3)] {
            let orc = Orc::new(0x2000, starts.into(), entries.into()).unwrap();
            let frames = [0xfff, 0x100f, 0x1010, 0x1020, 0x1030, 0x1040].map(|address| orc.has_frame(address));
            assert_eq!(frames, [None, Some(false), Some(true), Some(false), None, None]);
        }
    }

    #[test]
    fn mutated_tables() {
        unspool_fuzz::run(1000, |random| {
            let mut tables = tables(2, 3);
            unspool_fuzz::mutate::stream(&mut tables[random.index(2)], random);
            let [starts, entries] = tables;
            let Some(orc) = Orc::new(0x2000, starts.into(), entries.into()) else { return };
            assert!(orc.has_frame(0x1010).is_none() || orc.start(0) <= 0x1010);
        });
    }
}
