//! Which parts of an Arm file are Thumb code or data, by the rules of "ELF for the Arm Architecture".

use object::elf;
use unspool_flow::{Isa, Offset};

use super::{Architecture, Elf};
use crate::dso::Dso;

#[derive(Default)]
pub struct InstructionSets {
    /// Where each set takes over, in order.
    starts: Vec<(Offset, Isa)>,
    /// Where each mapping symbol is, in order, and whether it starts data.
    marks: Vec<(Offset, bool)>,
    /// The file has mapping symbols, which mark every change.
    is_complete: bool,
}

impl InstructionSets {
    fn read(program: &Elf, symbols: &Elf) -> InstructionSets {
        let mut sets = InstructionSets::default();
        let tables = [(symbols, elf::SHT_SYMTAB), (program, elf::SHT_DYNSYM)];
        for table in tables.iter().filter_map(|(file, kind)| Some(file.symbol_table(file.section_of_kind(*kind)?))) {
            for entry in table.entries().filter(|entry| entry.section.is_some()) {
                if let [b'$', letter] | [b'$', letter, b'.', ..] = table.name_of(&entry) {
                    sets.marks.extend(program.offset_of(entry.value).map(|offset| (offset, *letter == b'd')));
                }
                let is_thumb = match table.name_of(&entry) {
                    [b'$', letter @ (b'a' | b't')] | [b'$', letter @ (b'a' | b't'), b'.', ..] => {
                        sets.is_complete = true;
                        *letter == b't'
                    }
                    _ if entry.kind == elf::STT_FUNC => entry.value & 1 != 0,
                    _ => continue,
                };
                let isa = if is_thumb { Isa::T32 } else { Isa::A32 };
                sets.starts.extend(program.offset_of(entry.value & !1).map(|offset| (offset, isa)));
            }
        }
        sets.starts.sort_by_key(|(offset, _)| *offset);
        sets.marks.sort_by_key(|&(offset, is_data)| (offset, !is_data));
        sets
    }
}

impl Dso {
    fn instruction_sets(&self) -> Option<&InstructionSets> {
        self.architecture().filter(|it| *it == Architecture::Arm).and_then(|_| self.mapping_symbols())
    }

    fn mapping_symbols(&self) -> Option<&InstructionSets> {
        let program = self.elf().filter(|elf| matches!(elf.architecture, Architecture::Arm | Architecture::Aarch64))?;
        Some(self.instruction_sets.get_or_init(|| {
            let is_stripped = program.section_of_kind(elf::SHT_SYMTAB).is_none();
            let debug = is_stripped.then(|| self.debug_file(".symtab")).flatten();
            InstructionSets::read(program, debug.as_ref().unwrap_or(program))
        }))
    }

    /// The instruction set that the file gives the code at `offset`. `None` unless it is an ELF file.
    pub fn isa_at(&self, offset: Offset) -> Option<Isa> {
        let Some(InstructionSets { starts, .. }) = self.instruction_sets() else { return self.architecture()?.isa() };
        let marked = starts[..starts.partition_point(|(start, _)| *start <= offset)].last().map(|(_, isa)| *isa);
        Some(if offset.0.is_multiple_of(4) { marked.unwrap_or(Isa::A32) } else { Isa::T32 })
    }

    /// If `offset` lies in data among the code, such as a literal pool or a jump table, where that ends.
    pub fn end_of_data(&self, offset: Offset) -> Option<Offset> {
        let marks = &self.mapping_symbols()?.marks;
        let (earlier, later) = marks.split_at(marks.partition_point(|(start, _)| *start <= offset));
        earlier
            .last()?
            .1
            .then(|| later.iter().find(|(_, is_data)| !is_data).map_or(Offset(u64::MAX), |(start, _)| *start))
    }

    /// Whether [`isa_at`](Self::isa_at) can only go by the nearest function, as in a stripped 32-bit Arm file.
    pub fn guesses_isa(&self) -> bool {
        self.instruction_sets().is_some_and(|sets| !sets.is_complete)
    }
}
