//! Reads the symbols of an ELF file that perf would show.

use memchr::memmem;
use object::elf;
use unspool_flow::Offset;

use super::{Binding, Symbol, SymbolKind, plt};
use crate::dso::elf::compression::Compression;
use crate::dso::elf::{Architecture, Elf, LoadSegment, Section, SymbolEntry, SymbolTable};
use crate::dso::symbols;
use crate::dso::unwind::gopclntab::Gopclntab;

/// The symbols of a program or library, from `debug` if it is stripped.
pub fn of_program(program: &Elf, debug: Option<&Elf>, demangle: bool) -> Vec<Symbol> {
    let is_stripped = debug.is_none() && program.section_of_kind(elf::SHT_SYMTAB).is_none();
    let embedded = is_stripped.then(|| mini_debug_info(program)).flatten();
    let place = |entry: &SymbolEntry, section: &Section| {
        let offset =
            program.offset_of(entry.value).unwrap_or(section.offset + entry.value.wrapping_sub(section.address));
        // Zeroed data takes no room in the file, so its offset can be that of another segment's code.
        let hides_code = |segment: &LoadSegment| {
            let holds = |value: u64, start: u64| value.checked_sub(start).is_some_and(|at| at < segment.file_size);
            segment.executable && holds(offset.0, segment.offset.0) && !holds(entry.value, segment.address)
        };
        (!section.flags.contains(elf::SHF_WRITE) || !program.segments.iter().any(hides_code)).then_some(offset)
    };
    let source = debug.unwrap_or(program);
    let mut symbols = if is_stripped { of_go(program) } else { Vec::new() };
    for (file, kind) in [(embedded.as_ref().unwrap_or(source), elf::SHT_SYMTAB), (source, elf::SHT_DYNSYM)] {
        read(file, kind, demangle, place, &mut symbols);
        symbols::settle(&mut symbols);
    }
    if !symbols.is_empty() {
        plt::add_stubs(program, demangle, &mut symbols);
    }
    symbols
}

/// The symbols of a kernel or module, at the offsets that `place` gives.
pub fn of_kernel(file: &Elf, place: impl Fn(&SymbolEntry, &Section) -> Option<Offset>) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    read(file, elf::SHT_SYMTAB, false, place, &mut symbols);
    symbols.retain(|symbol| !is_kernel_noise(symbol.raw()));
    symbols::settle(&mut symbols);
    symbols
}

/// Assembler labels, Arm mapping symbols and the placeholders of live patches.
pub fn is_kernel_noise(name: &[u8]) -> bool {
    [&b".L"[..], b"L0", b"$", b".klp.sym."].iter().any(|prefix| name.starts_with(prefix))
}

/// Go's runtime has a table of its own, for backtraces.
fn of_go(program: &Elf) -> Vec<Symbol> {
    let table = Gopclntab::of(program);
    let symbols = table.iter().flat_map(Gopclntab::functions).filter_map(|function| {
        let size = function.code.end.checked_sub(function.code.start)?;
        Some(Symbol::new(program.offset_of(function.code.start)?, size, function.name()?, false))
    });
    symbols.collect()
}

/// The small compressed symbol table that Fedora and Android leave in stripped files.
fn mini_debug_info(program: &Elf) -> Option<Elf> {
    Elf::parse(Compression::Xz.expand(&program.data(program.section(".gnu_debugdata")?), None).ok()?).ok()
}

fn read(
    file: &Elf,
    table_kind: elf::SectionType,
    demangle: bool,
    place: impl Fn(&SymbolEntry, &Section) -> Option<Offset>,
    symbols: &mut Vec<Symbol>,
) {
    let Some(table) = file.section_of_kind(table_kind).map(|section| file.symbol_table(section)) else { return };
    symbols.reserve(table.len());
    symbols.extend(table.entries().filter_map(|mut entry| {
        let section = file.sections.get(entry.section?).filter(|section| section.flags.contains(elf::SHF_ALLOC))?;
        let kind = kind_of(file, &table, &entry, section)?;
        if file.architecture == Architecture::Arm && kind != SymbolKind::Label && entry.kind != elf::STT_OBJECT {
            // The low bit says that the function is Thumb code.
            entry.value &= !1;
        }
        let text = table.strings.slice(entry.name..usize::MAX);
        let mut symbol = Symbol::new(place(&entry, section)?, entry.size, text, demangle);
        symbol.kind = kind;
        symbol.binding = match entry.binding {
            elf::STB_GLOBAL => Binding::Global,
            elf::STB_WEAK => Binding::Weak,
            _ => Binding::Local,
        };
        Some(symbol)
    }));
}

/// `None` for a symbol that is not shown.
fn kind_of(file: &Elf, table: &SymbolTable, entry: &SymbolEntry, section: &Section) -> Option<SymbolKind> {
    match entry.kind {
        _ if entry.name == 0 => None,
        elf::STT_FUNC | elf::STT_OBJECT => Some(SymbolKind::Typed),
        elf::STT_GNU_IFUNC => Some(SymbolKind::Resolver),
        elf::STT_NOTYPE => {
            let is_arm = matches!(file.architecture, Architecture::Arm | Architecture::Aarch64);
            let is_mapping = matches!(table.name_of(entry), [b'$', b'a' | b'd' | b't' | b'x'] | [b'$', _, b'.', ..]);
            let is_hidden = matches!(entry.visibility, elf::STV_HIDDEN | elf::STV_INTERNAL);
            let is_placed = [b"text", b"data"].iter().any(|word| memmem::find(file.name_of(section), *word).is_some());
            (is_placed && !is_hidden && !(is_arm && is_mapping)).then_some(SymbolKind::Label)
        }
        _ => None,
    }
}
