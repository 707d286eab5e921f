//! The table of call sites in a language-specific data area, as GCC's and LLVM's personality routines read it.

use std::ops::Range;

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader, constants};

use crate::dso::elf::Elf;

type SectionSlice<'a> = EndianSlice<'a, LittleEndian>;

/// The call sites of one function, or of one piece of it.
pub struct Lsda<'a> {
    code: Range<u64>,
    /// What landing pads count from.
    base: u64,
    /// The base is stated, so the pads may lie outside `code`.
    pub has_own_base: bool,
    encoding: DwEhPe,
    address_size: u8,
    sites: SectionSlice<'a>,
}

/// A stretch of code whose calls all have the same landing pad, or none.
pub struct CallSite {
    pub code: Range<u64>,
    pub landing_pad: Option<u64>,
}

impl<'a> Lsda<'a> {
    /// The area at `address`, which belongs to the unwind entry of `code`.
    pub fn parse(elf: &'a Elf, address: u64, code: Range<u64>) -> Option<Lsda<'a>> {
        let mut input = SectionSlice::new(elf.bytes.get(elf.offset_of(address)?.0 as usize..)?, LittleEndian);
        let address_size = if elf.is_64_bit { 8 } else { 4 };
        let base = match DwEhPe(input.read_u8().ok()?) {
            constants::DW_EH_PE_omit => None,
            encoding => {
                let value = read(&mut input, encoding, address_size)?;
                let is_relative = encoding.application() == constants::DW_EH_PE_pcrel && value != 0;
                let base = if is_relative { value.wrapping_add(address).wrapping_add(1) } else { value };
                Some(if elf.is_64_bit { base } else { base & u64::from(u32::MAX) })
            }
        };
        if DwEhPe(input.read_u8().ok()?) != constants::DW_EH_PE_omit {
            // The distance to the table of types.
            input.skip_leb128().ok()?;
        }
        let encoding = DwEhPe(input.read_u8().ok()?);
        let length = input.read_uleb128().ok()?.try_into().ok()?;
        let sites = input.split(length).ok()?;
        Some(Lsda {
            base: base.unwrap_or(code.start),
            has_own_base: base.is_some(),
            code,
            encoding,
            address_size,
            sites,
        })
    }

    /// In order. Clang lets the table of a piece run on over those of later pieces, so it ends where that order does.
    pub fn call_sites(mut self) -> impl Iterator<Item = CallSite> {
        let mut reached = self.code.start;
        std::iter::from_fn(move || {
            let [start, length, pad] = [(); 3].map(|()| read(&mut self.sites, self.encoding, self.address_size));
            // The action.
            self.sites.skip_leb128().ok()?;
            let start = self.code.start.checked_add(start?).filter(|start| *start >= reached)?;
            reached = start.checked_add(length?).filter(|end| *end <= self.code.end)?;
            let landing_pad = Some(pad?).filter(|pad| *pad != 0).map(|pad| self.base.wrapping_add(pad));
            Some(CallSite { code: start..reached, landing_pad })
        })
    }
}

fn read(input: &mut SectionSlice<'_>, encoding: DwEhPe, address_size: u8) -> Option<u64> {
    let value = match encoding.format() {
        constants::DW_EH_PE_absptr => input.read_address(address_size),
        constants::DW_EH_PE_uleb128 => input.read_uleb128(),
        constants::DW_EH_PE_udata2 => input.read_u16().map(u64::from),
        constants::DW_EH_PE_udata4 => input.read_u32().map(u64::from),
        constants::DW_EH_PE_udata8 | constants::DW_EH_PE_sdata8 => input.read_u64(),
        constants::DW_EH_PE_sleb128 => input.read_sleb128().map(|value| value as u64),
        constants::DW_EH_PE_sdata2 => input.read_i16().map(|value| value as u64),
        constants::DW_EH_PE_sdata4 => input.read_i32().map(|value| value as u64),
        _ => return None,
    };
    value.ok()
}
