//! The pointers that the loader fills in. lld leaves their places in the file empty.

use object::elf;
use rustc_hash::FxHashMap;

use super::Architecture;
use crate::dso::Dso;

impl Dso {
    /// The target of each relative relocation that has an addend, by its place. Both are link-time addresses.
    pub fn relocated_pointers(&self) -> FxHashMap<u64, u64> {
        let Some(file) = self.elf() else { return FxHashMap::default() };
        let tables = file.sections.iter().filter(|it| it.kind == elf::SHT_RELA && it.flags.contains(elf::SHF_ALLOC));
        let relative = tables.flat_map(|table| file.relocations(table)).filter(|relocation| {
            matches!(
                (file.architecture, relocation.kind),
                (Architecture::X86_64, elf::R_X86_64_RELATIVE) | (Architecture::Aarch64, elf::R_AARCH64_RELATIVE)
            )
        });
        relative.map(|relocation| (relocation.place, relocation.addend as u64)).collect()
    }
}
