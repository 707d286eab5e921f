//! What is wrong with the files that give a [`Dso`] its names and lines.

use object::elf::SHT_SYMTAB;

use super::dwarf::source_lines::LINE_SECTIONS;
use super::elf::Elf;
use super::find::binary::Binary;
use super::{Dso, DsoOrigin};

impl Dso {
    /// What went wrong so far with names and lines, as whole messages. None of it costs any flow.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = match &self.origin {
            DsoOrigin::Kernel(kernel) => kernel.warnings(),
            DsoOrigin::Jit(dump) => dump.damage.iter().cloned().collect(),
            _ => Vec::new(),
        };
        warnings.extend(self.symbols.get().and_then(|(_, warning)| warning.clone()));
        warnings.extend(self.damage_of_files());
        let faults = match self.lines.get() {
            Some(Ok(Some(lines))) => lines.faults(),
            Some(Err(fault)) => vec![fault.clone()],
            _ => Vec::new(),
        };
        warnings.extend(faults.iter().map(|fault| format!("{}: some debug data cannot be read: {fault}", self.name)));
        warnings
    }

    /// A cut ELF file looks like a dump of its memory. A dump has its code where it runs, and ends with a page.
    fn doubt_of_dump(&self, binary: &Binary) -> Option<String> {
        let elf = Elf::parse(binary.code.clone()).ok().filter(|_| matches!(self.origin, DsoOrigin::Image(_)))?;
        let first = elf.segments.first()?.address;
        let is_moved = elf.segments.iter().any(|it| it.executable && it.address.wrapping_sub(first) != it.offset.0);
        let loaded = elf.segments.iter().map(|it| it.offset.0.saturating_add(it.file_size)).max()?;
        let has_tail = binary.code.len() as u64 > loaded && !binary.code.len().is_multiple_of(4096);
        (is_moved || has_tail).then(|| {
            format!(
                "{} starts like an ELF file but lacks its sections, so it is read as a dump of memory; if it is a \
                 file that was cut short, copy it again",
                binary.path.display()
            )
        })
    }

    /// Why debuginfod's servers could not be asked. It is the same for all files of a session.
    pub fn warning_of_fetching(&self) -> Option<String> {
        self.finder.debuginfod.warning()
    }

    /// Of the file itself and, if something was wanted from one, of its debug file.
    fn damage_of_files(&self) -> Vec<String> {
        let Some(Ok(binary)) = self.binary.get() else { return Vec::new() };
        let Some(elf) = &binary.elf else { return self.doubt_of_dump(binary).into_iter().collect() };
        let has_names = self.symbols.get().is_some();
        let damage = elf.damage().or_else(|| has_names.then(|| elf.damage_of_symbols()).flatten());
        let mut faults: Vec<_> = damage.map(|damage| (binary.path.clone(), damage)).into_iter().collect();
        let lacks_names = has_names && !self.is_kernel() && elf.section_of_kind(SHT_SYMTAB).is_none();
        let lacks_lines = self.lines.get().is_some() && LINE_SECTIONS.iter().all(|name| elf.section(name).is_none());
        if lacks_names || lacks_lines {
            faults.extend(self.fault_of_debug_file());
        }
        let outcome = "so names or lines are missing; copy or install it again";
        faults.iter().map(|(path, fault)| format!("{} {fault}, {outcome}", path.display())).collect()
    }
}
