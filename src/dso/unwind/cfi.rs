//! DWARF's call frame information, as `.eh_frame` and `.debug_frame` hold it.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection, Vendor,
};

use super::{partition_point, word_at};
use crate::dso::dwarf::section_data;
use crate::dso::elf::{Architecture, Elf};
use crate::recording::Bytes;

type SectionSlice<'a> = EndianSlice<'a, LittleEndian>;

/// One section of frame description entries (FDEs).
pub struct Cfi {
    data: Bytes,
    /// Where `.eh_frame` is loaded. `None` for `.debug_frame`.
    address: Option<u64>,
    architecture: Architecture,
    address_size: u8,
    index: FdeIndex,
}

/// The address at which each FDE's code starts, in order, and where the FDE is.
enum FdeIndex {
    /// The linker's table in `.eh_frame_hdr`: pairs of 32-bit distances from `base`.
    Stored {
        pairs: Bytes,
        base: u64,
    },
    Scanned(Vec<(u64, usize)>),
}

impl Cfi {
    pub fn eh_frame(elf: &Elf) -> Option<Cfi> {
        Cfi::through_header(elf).or_else(|| {
            let section = elf.section(".eh_frame")?;
            Some(Cfi::new(elf, elf.data(section), Some(section.address)).scanned(elf))
        })
    }

    /// `holder` is the program itself or its debug file.
    pub fn debug_frame(program: &Elf, holder: &Elf) -> Option<Cfi> {
        Some(Cfi::new(program, section_data(holder, ".debug_frame").ok()??, None).scanned(program))
    }

    fn new(elf: &Elf, data: Bytes, address: Option<u64>) -> Cfi {
        let address_size = if elf.is_64_bit { 8 } else { 4 };
        Cfi { data, address, architecture: elf.architecture, address_size, index: FdeIndex::Scanned(Vec::new()) }
    }

    fn through_header(elf: &Elf) -> Option<Cfi> {
        let base = elf.eh_frame_hdr.or_else(|| Some(elf.section(".eh_frame_hdr")?.address))?;
        let header = elf.loaded_from(base)?;
        // Version 1, a 4-byte pointer and count, and a table of DW_EH_PE_datarel | DW_EH_PE_sdata4: all linkers' form.
        let [1, 0x1b | 0x03, 0x03, 0x3b] = *header.first_chunk()? else { return None };
        let bases = BaseAddresses::default().set_eh_frame_hdr(base);
        let parsed = EhFrameHdr::new(&header, LittleEndian).parse(&bases, if elf.is_64_bit { 8 } else { 4 }).ok()?;
        let address = parsed.eh_frame_ptr().direct().ok()?;
        let pairs = header.slice(12..(word_at(&header, 8)? as usize).checked_mul(8)?.checked_add(12)?);
        Some(Cfi { index: FdeIndex::Stored { pairs, base }, ..Cfi::new(elf, elf.loaded_from(address)?, Some(address)) })
    }

    fn scanned(self, program: &Elf) -> Cfi {
        let mut entries = match self.address {
            Some(_) => scan(&self.as_eh_frame(), &self.bases()),
            None => scan(&self.as_debug_frame(), &self.bases()),
        };
        // The entries of discarded code stay in `.debug_frame`, with an address of zero or one that is not loaded.
        entries.retain(|&(start, _)| start != 0 && program.offset_of(start).is_some());
        entries.sort_unstable();
        Cfi { index: FdeIndex::Scanned(entries), ..self }
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address.unwrap_or(0))
    }

    fn vendor(&self) -> Vendor {
        if self.architecture == Architecture::Aarch64 { Vendor::AArch64 } else { Vendor::Default }
    }

    fn as_eh_frame(&self) -> EhFrame<SectionSlice<'_>> {
        let mut section = EhFrame::new(&self.data, LittleEndian);
        section.set_address_size(self.address_size);
        section.set_vendor(self.vendor());
        section
    }

    fn as_debug_frame(&self) -> DebugFrame<SectionSlice<'_>> {
        let mut section = DebugFrame::new(&self.data, LittleEndian);
        section.set_address_size(self.address_size);
        section.set_vendor(self.vendor());
        section
    }

    fn len(&self) -> usize {
        match &self.index {
            FdeIndex::Stored { pairs, .. } => pairs.len() / 8,
            FdeIndex::Scanned(entries) => entries.len(),
        }
    }

    /// Where an entry's code starts, and its offset in the section.
    fn get(&self, index: usize) -> (u64, usize) {
        let (start, offset) = match &self.index {
            FdeIndex::Stored { pairs, base } => {
                let field = |at| base.wrapping_add_signed((word_at(pairs, at).unwrap_or(0) as i32).into());
                (field(8 * index), field(8 * index + 4).wrapping_sub(self.address.unwrap_or(0)) as usize)
            }
            FdeIndex::Scanned(entries) => entries[index],
        };
        (self.without_thumb_bit(start), offset)
    }

    fn without_thumb_bit(&self, address: u64) -> u64 {
        address & !u64::from(self.architecture == Architecture::Arm)
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        (0..self.len()).map(|index| self.get(index).0)
    }

    /// The entry that covers `address`.
    pub fn find(&self, address: u64) -> Option<Fde<'_>> {
        let after = partition_point(self.len(), |index| self.get(index).0 <= address);
        let (_, offset) = self.get(after.checked_sub(1)?);
        let parsed = match self.address {
            Some(_) => self.as_eh_frame().fde_from_offset(&self.bases(), offset.into(), EhFrame::cie_from_offset),
            None => self.as_debug_frame().fde_from_offset(&self.bases(), offset.into(), DebugFrame::cie_from_offset),
        };
        Some(Fde { cfi: self, parsed: parsed.ok()? }).filter(|entry| entry.code().contains(&address))
    }
}

fn scan<'a, S: UnwindSection<SectionSlice<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let (mut entries, mut found) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.len() != 0
        {
            found.push((entry.initial_address(), entry.offset()));
        }
    }
    found
}

/// The frame description entry of a function, or of one piece of it.
pub struct Fde<'a> {
    cfi: &'a Cfi,
    parsed: FrameDescriptionEntry<SectionSlice<'a>>,
}

impl Fde<'_> {
    pub fn code(&self) -> Range<u64> {
        let start = self.cfi.without_thumb_bit(self.parsed.initial_address());
        start..start.saturating_add(self.parsed.len())
    }

    /// The address of its table of call sites.
    pub fn lsda(&self) -> Option<u64> {
        self.parsed.lsda()?.direct().ok().filter(|address| *address != 0)
    }

    pub fn has_frame(&self, address: u64) -> Option<bool> {
        // DWARF's number for the stack pointer, and how much a call pushes.
        let (stack_pointer, pushed) = match self.cfi.architecture {
            Architecture::I386 => (4, 4),
            Architecture::X86_64 => (7, 8),
            Architecture::Arm => (13, 0),
            Architecture::Aarch64 => (31, 0),
            Architecture::Other => return None,
        };
        let (Fde { cfi, parsed }, mut context) = (self, UnwindContext::new());
        let address = address.max(parsed.initial_address());
        let row = match cfi.address {
            Some(_) => parsed.unwind_info_for_address(&cfi.as_eh_frame(), &cfi.bases(), &mut context, address),
            None => parsed.unwind_info_for_address(&cfi.as_debug_frame(), &cfi.bases(), &mut context, address),
        };
        let row = row.ok()?;
        let is_outermost = row.register(parsed.cie().return_address_register()) == Some(RegisterRule::Undefined);
        (!is_outermost && !parsed.is_signal_trampoline()).then(|| match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => register != Register(stack_pointer) || offset > pushed,
            CfaRule::Expression(_) => true,
        })
    }
}
