//! Names the stubs of the procedure linkage table, which have no symbols: `name@plt`.

use object::elf;
use rustc_hash::FxHashMap;
use unspool_flow::Offset;

use super::{Symbol, SymbolKind};
use crate::dso::elf::{Architecture, Elf, Relocation, Section};

/// The sections that hold nothing but stubs.
pub fn sections(file: &Elf) -> impl Iterator<Item = &Section> {
    let is_plt = |name: &[u8]| matches!(name, b".plt" | b".iplt") || name.starts_with(b".plt.");
    file.sections.iter().filter(move |section| section.is_code() && is_plt(file.name_of(section)))
}

/// Adds to `symbols`, which are sorted.
pub fn add_stubs(file: &Elf, demangle: bool, symbols: &mut Vec<Symbol>) {
    let Some(plt) = file.section(".plt") else { return };
    // `_init` has no size, and so has grown over the table.
    let before = symbols.partition_point(|symbol| symbol.start < plt.offset);
    if let Some(symbol) = symbols[..before].last_mut() {
        symbol.end = symbol.end.min(plt.offset);
    }
    let mut stubs = Stubs { file, demangle, functions: symbols, made: Vec::new() };
    stubs.add_lazy(plt);
    if let Some(section) = file.section(".plt.got").filter(|_| stubs.is_x86()) {
        stubs.add_eager(section);
    }
    let mut made = stubs.made;
    made.sort_by_key(|stub| stub.start);
    // No symbol lies among the stubs as a rule, and then this keeps the order.
    let after = symbols.partition_point(|symbol| symbol.start <= plt.offset);
    symbols.splice(after..after, made);
}

struct Stubs<'a> {
    file: &'a Elf,
    demangle: bool,
    functions: &'a [Symbol],
    made: Vec<Symbol>,
}

impl Stubs<'_> {
    fn is_x86(&self) -> bool {
        matches!(self.file.architecture, Architecture::I386 | Architecture::X86_64)
    }

    /// The sizes of the header and of an entry.
    fn sizes(&self, section: &Section) -> (u64, u64) {
        match (self.file.architecture, section.entry_size) {
            (Architecture::Arm, _) => (20, 12),
            (Architecture::Aarch64, _) => (32, 16),
            (_, size @ (8 | 16)) => (size, size),
            _ if section.alignment == 8 => (8, 8),
            _ => (16, 16),
        }
    }

    /// The stubs of `.plt`, or of `.plt.sec` where there is one, are in the order of their relocations.
    fn add_lazy(&mut self, plt: &Section) {
        let file = self.file;
        let table = file.section(".rela.plt").or_else(|| file.section(".rel.plt"));
        let names = table.and_then(|table| file.sections.get(table.link).filter(|_| table.link != 0));
        let mut relocations = names.and(table).map(|table| file.relocations(table)).unwrap_or_default();
        if self.is_x86() {
            relocations.sort_by_key(|relocation| relocation.place);
        }
        let names = names.map(|section| file.symbol_table(section));
        let name_of = |relocation: &Relocation| {
            let names = names.as_ref()?;
            Some(names.name_of(&names.get(relocation.symbol)?)).filter(|name| !name.is_empty())
        };
        if file.architecture == Architecture::Arm {
            let slots: FxHashMap<_, _> = relocations.iter().map(|it| (it.place, name_of(it))).collect();
            if self.add_arm(plt, |slot| slots.get(&slot.into()).copied().flatten()) {
                return;
            }
        }
        let (header, entry) = self.sizes(plt);
        let (header, first, entry) = match file.section(".plt.sec").filter(|_| self.is_x86()) {
            Some(second) => (plt.size, second.offset, self.sizes(second).1),
            // A static program binds nothing lazily, and so has no header.
            None if relocations.len() as u64 * entry == plt.size => (0, plt.offset, entry),
            None => (header, plt.offset + header, entry),
        };
        if header > 0 {
            self.made.push(Symbol::new(plt.offset, header, b".plt".to_vec().into(), false));
        }
        for (index, relocation) in (0..).zip(&relocations) {
            let (name, functions) = (name_of(relocation), self.functions);
            self.add(first + index * entry, entry, name.or_else(|| resolver_name(file, functions, relocation)));
        }
    }

    /// A32 stubs differ in length, so each is decoded and named by its slot. Returns whether there were any.
    fn add_arm<'n>(&mut self, plt: &Section, name_of_slot: impl Fn(u32) -> Option<&'n [u8]>) -> bool {
        const BX_PC: &[u8] = b"\x78\x47";
        let (code, mut first) = (self.file.data(plt), None);
        for at in (0..code.len()).step_by(4) {
            let Some((size, slot)) = arm_stub(&code[at..], plt.address.wrapping_add(at as u64) as u32) else {
                continue;
            };
            let (start, name) = (plt.offset + at as u64, name_of_slot(slot));
            // Thumb code that jumps cannot switch sets, and so enters a word earlier. Calls skip that word, so it is
            // a symbol of its own, or they would not be to the start of the stub.
            let prefix = at.checked_sub(4).filter(|prefix| code[*prefix..].starts_with(BX_PC));
            if let Some((prefix, name)) = prefix.zip(name) {
                let text = [name, b".thumb@plt"].concat();
                self.made.push(Symbol::new(plt.offset + prefix as u64, 4, text.into(), self.demangle));
            }
            first.get_or_insert(prefix.unwrap_or(at) as u64);
            self.add(start, size, name);
        }
        let header = first.filter(|size| *size != 0);
        self.made.extend(header.map(|size| Symbol::new(plt.offset, size, b".plt".to_vec().into(), false)));
        first.is_some()
    }

    /// A stub of `.plt.got` jumps through a slot that is filled at load time.
    fn add_eager(&mut self, section: &Section) {
        let (file, size) = (self.file, section.entry_size);
        if !matches!(size, 8 | 16) {
            return;
        }
        let table = file.section(".rela.dyn").filter(|_| file.architecture == Architecture::X86_64);
        let names = table.and_then(|table| file.sections.get(table.link)).map(|names| file.symbol_table(names));
        let relocations = table.map(|table| file.relocations(table)).unwrap_or_default();
        let named = relocations.iter().filter(|relocation| relocation.symbol != 0);
        let slots: FxHashMap<_, _> = named.map(|relocation| (relocation.place, relocation.symbol)).collect();
        for (index, code) in (0..).zip(file.data(section).chunks(size as usize)) {
            let start = section.offset + index * size;
            // perf takes the offset for the address, which leaves these stubs unnamed in a fixed-address program.
            let symbol = distance_to_slot(code).and_then(|distance| slots.get(&start.0.wrapping_add_signed(distance)));
            let name = names.as_ref().and_then(|names| Some(names.name_of(&names.get(*symbol?)?)));
            self.add(start, size, name);
        }
    }

    fn add(&mut self, start: Offset, size: u64, name: Option<&[u8]>) {
        let text = name.map_or_else(|| format!("offset_{start:#x}@plt").into(), |name| [name, b"@plt"].concat());
        self.made.push(Symbol::new(start, size, text.into(), self.demangle));
    }
}

/// A call to an indirect function of the same file is relocated by the address of its resolver.
fn resolver_name<'a>(file: &Elf, functions: &'a [Symbol], relocation: &Relocation) -> Option<&'a [u8]> {
    if file.architecture != Architecture::X86_64 || relocation.kind != elf::R_X86_64_IRELATIVE {
        return None;
    }
    let start = file.offset_of(relocation.addend as u64)?;
    let resolver = &functions[functions.binary_search_by_key(&start, |symbol| symbol.start).ok()?];
    (resolver.kind == SymbolKind::Resolver).then(|| resolver.raw())
}

/// Decodes `add ip, pc, #A`, up to two `add ip, ip, #B` and `ldr pc, [ip, #C]!`. Returns their size and the slot.
fn arm_stub(code: &[u8], address: u32) -> Option<(u64, u32)> {
    let mut slot = address.wrapping_add(8);
    for (index, word) in (0..4).zip(code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))) {
        match (index, word >> 12) {
            (0, 0xe28fc) | (1.., 0xe28cc) => slot = slot.wrapping_add((word & 0xff).rotate_right(word >> 7 & 30)),
            (1.., 0xe5bcf) => return Some((4 * (index + 1), slot.wrapping_add(word & 0xfff))),
            _ => break,
        }
    }
    None
}

/// Decodes `[endbr64] [bnd] jmp *SLOT(%rip)`.
fn distance_to_slot(stub: &[u8]) -> Option<i64> {
    let rest = stub.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(stub);
    let operand = rest.strip_prefix(b"\xf2").unwrap_or(rest).strip_prefix(b"\xff\x25")?;
    let (displacement, after) = operand.split_first_chunk()?;
    Some((stub.len() - after.len()) as i64 + i64::from(i32::from_le_bytes(*displacement)))
}
