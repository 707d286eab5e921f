//! `.ARM.exidx`, by the "Exception Handling ABI for the Arm Architecture", sections 6 and 7.
//!
//! An entry reaches to the next. Linkers merge neighbours that unwind alike, so one may cover several functions.

use std::ops::Range;

use super::{partition_point, word_at};
use crate::dso::elf::Elf;
use crate::recording::Bytes;

const CANNOT_UNWIND: u32 = 1;
const COMPACT: u32 = 1 << 31;
/// The compact model with nothing but "finish".
const NOTHING_TO_UNDO: u32 = 0x80b0_b0b0;

/// The index table: two words for each function, in order of address.
pub struct Exidx {
    elf: Elf,
    address: u64,
    entries: Bytes,
}

/// What the index says of a function that can be unwound.
pub struct ExidxEntry {
    pub code: Range<u64>,
    /// The address of its table of call sites.
    pub lsda: Option<u64>,
    is_frameless: bool,
}

impl Exidx {
    pub fn of(elf: &Elf) -> Option<Exidx> {
        let of_section = || elf.section(".ARM.exidx").map(|section| (section.address, section.size));
        let (address, size) = elf.arm_exidx.or_else(of_section)?;
        Some(Exidx { entries: elf.loaded_from(address)?.slice(0..size as usize), address, elf: elf.clone() })
    }

    /// Where the 31-bit distance at this offset of the table leads.
    fn target(&self, at: usize) -> Option<u64> {
        let distance = (word_at(&self.entries, at)? << 1) as i32 >> 1;
        Some((self.address as u32).wrapping_add(at as u32).wrapping_add_signed(distance).into())
    }

    fn start(&self, index: usize) -> Option<u64> {
        Some(self.target(8 * index)? & !1)
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        (0..).map_while(|index| self.start(index))
    }

    pub fn find(&self, address: u64) -> Option<ExidxEntry> {
        let after = partition_point(self.entries.len() / 8, |index| self.start(index) <= Some(address));
        let index = after.checked_sub(1)?;
        let rule = word_at(&self.entries, 8 * index + 4).filter(|rule| *rule != CANNOT_UNWIND)?;
        let end_of_segment = || Some(address + self.elf.loaded_from(address)?.len() as u64);
        let code = self.start(index)?..self.start(after).or_else(end_of_segment)?;
        let lsda = self.target(8 * index + 4).filter(|_| rule & COMPACT == 0).and_then(|entry| self.lsda_after(entry));
        code.contains(&address).then_some(ExidxEntry { code, lsda, is_frameless: rule == NOTHING_TO_UNDO })
    }

    /// An entry of `.ARM.extab` has the personality routine, then words of unwind instructions, then the call sites.
    fn lsda_after(&self, entry: u64) -> Option<u64> {
        let bytes = self.elf.loaded_from(entry)?;
        let further_words = u64::from(word_at(&bytes, 4)? >> 24);
        (word_at(&bytes, 0)? & COMPACT == 0).then_some(entry + 8 + 4 * further_words)
    }
}

impl ExidxEntry {
    /// An entry describes the frame at calls only, not in a prologue or an epilogue, so it never proves one.
    pub fn has_frame(&self, address: u64) -> Option<bool> {
        (self.is_frameless || address == self.code.start).then_some(false)
    }
}
