//! What GNU addr2line, which perf runs, says of code without lines: the file that the symbol table puts it in.

use std::ops::Range;

use object::elf;

use crate::dso::elf::{Elf, string_at};
use crate::recording::Bytes;

pub struct ObjectFiles {
    strings: Bytes,
    /// In order of address.
    functions: Vec<LocalFunction>,
}

struct LocalFunction {
    /// Up to the end of its section.
    addresses: Range<u64>,
    /// An offset in the strings. Only local symbols follow the `STT_FILE` symbol of their file.
    file: Option<usize>,
}

impl ObjectFiles {
    pub fn of(file: &Elf) -> Option<ObjectFiles> {
        let table = file.symbol_table(file.section_of_kind(elf::SHT_SYMTAB)?);
        let (mut functions, mut current) = (Vec::new(), None);
        for entry in table.entries() {
            match (entry.kind, entry.section.and_then(|index| file.sections.get(index))) {
                (elf::STT_FILE, _) => current = Some(entry.name),
                (elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE, Some(section))
                    if section.is_code() && !table.name_of(&entry).starts_with(b"$") =>
                {
                    let addresses = entry.value..section.address.saturating_add(section.size);
                    functions
                        .push(LocalFunction { addresses, file: current.filter(|_| entry.binding == elf::STB_LOCAL) });
                }
                _ => {}
            }
        }
        functions.sort_by_key(|function| function.addresses.start);
        Some(ObjectFiles { strings: table.strings, functions })
    }

    /// `??` for a global function, and `None` before the first function of a section.
    pub fn name_at(&self, address: u64) -> Option<String> {
        let before = &self.functions[..self.functions.partition_point(|function| function.addresses.start <= address)];
        let function = before.last().filter(|function| function.addresses.contains(&address))?;
        Some(String::from_utf8_lossy(function.file.map_or(b"??", |name| string_at(&self.strings, name))).into())
    }
}
