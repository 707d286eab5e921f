//! The table that Go's runtime unwinds by, which `strip` leaves in place. This is its layout since Go 1.18.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

use super::{partition_point, word_at};
use crate::dso::elf::Elf;
use crate::recording::Bytes;

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

/// Offsets in the runtime's `_func`.
const PCSP: usize = 16;

/// The parts of `.gopclntab` that its header points to.
pub struct Gopclntab {
    /// What the addresses of functions count from.
    text: u64,
    /// The size of the shortest instruction.
    quantum: u8,
    count: usize,
    /// Tables of a value for each instruction.
    values: Bytes,
    /// For each function its address and where its `_func` is, then the end of the last, then those.
    functions: Bytes,
}

/// A function's entry in the table.
pub struct GoFunction<'a> {
    pub code: Range<u64>,
    table: &'a Gopclntab,
    fields: &'a [u8],
}

impl Gopclntab {
    pub fn of(elf: &Elf) -> Option<Gopclntab> {
        let data = elf.data(elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"))?);
        let mut header = EndianSlice::new(&data, LittleEndian);
        let (GO_1_18 | GO_1_20) = header.read_u32().ok()? else { return None };
        let [0, 0, quantum @ 1..=4, pointer_size] = header.read_u32().ok()?.to_le_bytes() else { return None };
        let [count, _, text, _, _, _, values, functions] = [(); 8].map(|()| header.read_address(pointer_size).ok());
        let part = |offset: Option<u64>| Some(data.slice(offset?.try_into().ok()?..usize::MAX));
        let functions = part(functions)?;
        Some(Gopclntab {
            // It is zero where the loader or the runtime fills it in.
            text: text.filter(|text| *text != 0).or_else(|| Some(elf.section(".text")?.address))?,
            quantum,
            count: usize::try_from(count?).ok().filter(|count| *count <= functions.len() / 8)?,
            values: part(values)?,
            functions,
        })
    }

    fn start(&self, index: usize) -> Option<u64> {
        self.text.checked_add(word_at(&self.functions, 8 * index)?.into())
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        (0..self.count).filter_map(|index| self.start(index))
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let fields = self.functions.get(word_at(&self.functions, 8 * index + 4)? as usize..)?;
        Some(GoFunction { code: self.start(index)?..self.start(index + 1)?, table: self, fields })
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let after = partition_point(self.count, |index| self.start(index) <= Some(address));
        self.function(after.checked_sub(1)?).filter(|function| function.code.contains(&address))
    }
}

impl GoFunction<'_> {
    /// Looks `address` up in the table that a field points to: pairs of a zigzag change of the value and a distance.
    fn value(&self, field: usize, address: u64) -> Option<i32> {
        let start = word_at(self.fields, field).filter(|start| *start != 0)?;
        let mut input = EndianSlice::new(self.table.values.get(start as usize..)?, LittleEndian);
        let (mut value, mut end) = (-1i32, self.code.start);
        loop {
            let change = input.read_uleb128_u32().ok().filter(|change| *change != 0 || end == self.code.start)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(u64::from(input.read_uleb128_u32().ok()?) * u64::from(self.table.quantum))?;
            if address < end {
                return Some(value);
            }
        }
    }

    pub fn has_frame(&self, address: u64) -> Option<bool> {
        Some(self.value(PCSP, address)? > 0)
    }
}
