//! The table that Go's runtime unwinds by, which `strip` leaves in place. This is its layout since Go 1.18.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

use super::{partition_point, word_at};
use crate::dso::Line;
use crate::dso::elf::{Elf, string_at};
use crate::recording::Bytes;

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

/// Offsets in the runtime's `_func`.
const NAME: usize = 4;
const PCSP: usize = 16;
const PCFILE: usize = 20;
const PCLN: usize = 24;
const UNIT: usize = 32;

/// The parts of `.gopclntab` that its header points to.
pub struct Gopclntab {
    /// What the addresses of functions count from.
    text: u64,
    /// The size of the shortest instruction.
    quantum: u8,
    count: usize,
    names: Bytes,
    /// For each file of each unit, where its name is in `files`.
    units: Bytes,
    files: Bytes,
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
        let [count, _, text, names, units, files, values, functions] =
            [(); 8].map(|()| header.read_address(pointer_size).ok());
        let part = |offset: Option<u64>| Some(data.slice(offset?.try_into().ok()?..usize::MAX));
        let functions = part(functions)?;
        Some(Gopclntab {
            // It is zero where the loader or the runtime fills it in.
            text: text.filter(|text| *text != 0).or_else(|| Some(elf.section(".text")?.address))?,
            quantum,
            count: usize::try_from(count?).ok().filter(|count| *count <= functions.len() / 8)?,
            names: part(names)?,
            units: part(units)?,
            files: part(files)?,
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

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let after = partition_point(self.count, |index| self.start(index) <= Some(address));
        self.function(after.checked_sub(1)?).filter(|function| function.code.contains(&address))
    }
}

impl GoFunction<'_> {
    /// The table that a field points to: where each value ends, and that value.
    ///
    /// It is stored as pairs of a zigzag change of the value and a distance.
    fn values(&self, field: usize) -> impl Iterator<Item = (u64, i32)> {
        let start = word_at(self.fields, field).filter(|start| *start != 0);
        let table = start.and_then(|start| self.table.values.get(start as usize..)).unwrap_or_default();
        let (mut input, mut value, mut end) = (EndianSlice::new(table, LittleEndian), -1i32, self.code.start);
        std::iter::from_fn(move || {
            let change = input.read_uleb128_u32().ok().filter(|change| *change != 0 || end == self.code.start)?;
            let distance = input.read_uleb128_u32().ok().filter(|distance| *distance != 0 && end < self.code.end)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(u64::from(distance) * u64::from(self.table.quantum))?;
            Some((end, value))
        })
    }

    fn value(&self, field: usize, address: u64) -> Option<i32> {
        self.values(field).find(|(end, _)| address < *end).map(|(_, value)| value)
    }

    pub fn has_frame(&self, address: u64) -> Option<bool> {
        Some(self.value(PCSP, address)? > 0)
    }

    /// It runs on to a zero byte.
    pub fn name(&self) -> Option<Bytes> {
        Some(self.table.names.slice(word_at(self.fields, NAME)? as usize..usize::MAX)).filter(|name| !name.is_empty())
    }

    fn line_of(&self, file: i32, line: i32) -> Option<Line> {
        let index = word_at(self.fields, UNIT)?.checked_add(file.try_into().ok()?)?;
        let name = string_at(&self.table.files, word_at(&self.table.units, 4 * index as usize)? as usize);
        let file = Some(String::from_utf8_lossy(name)).filter(|name| !name.is_empty())?.into();
        Some(Line { file, line: line.try_into().ok()?, discriminator: 0 })
    }

    /// In inlined code, that of the inlined function.
    pub fn line(&self, address: u64) -> Option<Line> {
        self.line_of(self.value(PCFILE, address)?, self.value(PCLN, address)?)
    }

    /// The addresses of each of its lines.
    pub fn rows(&self) -> Vec<(Range<u64>, Line)> {
        let (mut files, mut lines) = (self.values(PCFILE).peekable(), self.values(PCLN).peekable());
        let (mut rows, mut start) = (Vec::new(), self.code.start);
        while let Some((&(end_of_file, file), &(end_of_line, line))) = files.peek().zip(lines.peek()) {
            let end = end_of_file.min(end_of_line);
            rows.extend(self.line_of(file, line).map(|line| (start..end, line)));
            files.next_if(|(until, _)| *until == end);
            lines.next_if(|(until, _)| *until == end);
            start = end;
        }
        rows
    }
}
