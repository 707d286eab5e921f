//! Lays a kernel module out and links its branches, as the kernel did when it loaded it.
//!
//! A `.ko` file is not code yet: every call to another section has a displacement of zero. Offsets in a module count
//! from its load address, not from the start of the file.

use object::elf;
use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

use super::Kernel;
use crate::dso::elf::compression::Compression;
use crate::dso::elf::{Architecture, Elf, Relocation, Section, SymbolEntry, SymbolTable};
use crate::dso::find::binary::{Binary, BinarySearch};
use crate::dso::find::search::Finder;
use crate::dso::problem::Rejection;
use crate::dso::symbols::{Symbol, elf_symbols};
use crate::recording::Bytes;

pub const REMEDY: &str = "record with `perf record --kcore`, or pass a folder that holds the module with --search-dir";

/// The kernel has less room than this for all modules together.
const LARGEST: u64 = 2 << 30;

/// `[snd_seq]` for `/lib/modules/6.1/kernel/snd-seq.ko.xz`, as kallsyms names it.
pub fn short_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    match file.rsplit_once(".ko") {
        _ if file.starts_with('[') => file.to_owned(),
        Some((stem, _)) => format!("[{}]", stem.replace('-', "_")),
        None => file.replace('-', "_"),
    }
}

/// `text` is where the recording says that `.text` lay.
pub fn find(
    hunt: &mut BinarySearch,
    finder: &Finder,
    kernel: &Kernel,
    path: &str,
    start: Address,
    text: Option<Offset>,
) -> Option<Binary> {
    let plain = path.rsplit_once(".ko").map_or(path.to_owned(), |(stem, _)| format!("{stem}.ko"));
    let packed = Compression::OF_MODULES.iter().map(|(ending, _)| format!("{plain}{ending}"));
    let spellings: Vec<_> = [plain.clone()].into_iter().chain(packed).collect();
    let installed =
        spellings.iter().filter_map(|path| kernel.facts.root.resolve(path)).filter(|path| finder.files.exists(path));
    let searched = spellings.iter().flat_map(|path| finder.named_like(path.as_ref()));
    let mut binary = (hunt.by_build_id(finder, "elf"))
        .or_else(|| path.starts_with('/').then(|| hunt.by_path(&kernel.facts.root, path)).flatten())
        .or_else(|| hunt.among(installed.chain(searched)))?;
    if let Some((file, text)) = binary.elf.as_mut().zip(text) {
        let index = file.sections.iter().position(|section| file.name_of(section) == b".text");
        index.into_iter().for_each(|index| file.sections[index].address = text.0);
    }
    match load(binary.elf.as_ref(), kernel, path, start) {
        Ok(code) => return Some(Binary { code, ..binary }),
        Err(rejection) => hunt.reject(binary.path, rejection),
    }
    None
}

fn load(file: Option<&Elf>, kernel: &Kernel, path: &str, start: Address) -> Result<Bytes, Rejection> {
    let unreadable = |why: &str| Rejection::Unreadable(why.to_owned());
    let file = file.filter(|file| file.is_relocatable).ok_or_else(|| unreadable("is not a kernel module"))?;
    if !matches!(file.architecture, Architecture::X86_64 | Architecture::Aarch64) {
        return Err(unreadable("cannot be linked, as it is for neither x86-64 nor AArch64"));
    }
    if let Some(name) = misplaced(file, &kernel.module_symbols(&short_name(path), start)) {
        return Err(Rejection::Mismatch(format!("does not have {name} where kallsyms has it")));
    }
    link(file, kernel, start).ok_or_else(|| unreadable("has damaged sections or relocations"))
}

/// A function that shows the file to be of another build, or the kernel to have laid it out otherwise.
fn misplaced<'a>(file: &Elf, listed: &'a [Symbol]) -> Option<&'a str> {
    let (layout, table) = (ModuleLayout::of(file), file.symbol_table(file.section_of_kind(elf::SHT_SYMTAB)?));
    let mut places: FxHashMap<&[u8], Vec<Option<Offset>>> = FxHashMap::default();
    for entry in table.entries().filter(|entry| entry.kind == elf::STT_FUNC) {
        places.entry(table.name_of(&entry)).or_default().push(layout.offset_of(&entry));
    }
    // Static functions may share a name, which then says nothing.
    let differs = |symbol: &&Symbol| {
        places.get(symbol.raw()).is_some_and(|at| at.len() == 1 && at[0].is_some_and(|at| at != symbol.start))
    };
    listed.iter().find(differs).map(Symbol::name)
}

pub fn symbols(file: &Elf) -> Vec<Symbol> {
    let layout = ModuleLayout::of(file);
    elf_symbols::of_kernel(file, |entry, _| layout.offset_of(entry))
}

/// A debug section in which addresses are our offsets, and references to other debug sections are filled in.
pub fn link_debug_section(file: &Elf, section: &Section, data: &[u8]) -> Bytes {
    let (layout, mut data) = (ModuleLayout::of(file), data.to_vec());
    let index = file.sections.iter().position(|other| std::ptr::eq(other, section));
    for (_, table, relocations) in relocations(file).filter(|(target, ..)| Some(*target) == index) {
        for relocation in relocations {
            let size = match (file.architecture, relocation.kind) {
                (Architecture::X86_64, elf::R_X86_64_64) | (Architecture::Aarch64, elf::R_AARCH64_ABS64) => 8,
                (Architecture::X86_64, elf::R_X86_64_32) | (Architecture::Aarch64, elf::R_AARCH64_ABS32) => 4,
                _ => continue,
            };
            let Some(entry) = table.get(relocation.symbol) else { continue };
            let is_loaded = entry.section.and_then(|index| file.sections.get(index)).is_some_and(Section::is_code);
            // Code that is freed after loading must not claim the lines of what stays.
            let elsewhere = if is_loaded { LARGEST + (entry.value % LARGEST) } else { entry.value };
            let value = layout.offset_of(&entry).map_or(elsewhere, |offset| offset.0);
            if let Some(field) = data.get_mut(relocation.place as usize..).and_then(|rest| rest.get_mut(..size)) {
                field.copy_from_slice(&value.wrapping_add_signed(relocation.addend).to_le_bytes()[..size]);
            }
        }
    }
    data.into()
}

/// For each section, its offset from the load address if it is code that stays loaded.
struct ModuleLayout {
    starts: Vec<Option<Offset>>,
    size: u64,
}

impl ModuleLayout {
    /// The kernel packs these sections in the order of their headers.
    fn of(file: &Elf) -> ModuleLayout {
        let mut size = 0u64;
        let place = |section: &Section| {
            if !section.is_code() || file.name_of(section).starts_with(b".init") {
                return None;
            }
            // Android's kernels put a PLT before `.text`, whose size the file does not have.
            let least = if file.name_of(section) == b".text" { size.max(section.address) } else { size };
            let start = least.checked_next_multiple_of(section.alignment.max(1)).unwrap_or(u64::MAX);
            size = start.saturating_add(section.size);
            Some(Offset(start))
        };
        ModuleLayout { starts: file.sections.iter().map(place).collect(), size }
    }

    fn offset_of(&self, entry: &SymbolEntry) -> Option<Offset> {
        Some((*self.starts.get(entry.section?)?)? + entry.value)
    }
}

/// Each table of relocations, with the index of the section that it changes and its symbols.
fn relocations(file: &Elf) -> impl Iterator<Item = (usize, SymbolTable, impl Iterator<Item = Relocation>)> {
    file.sections.iter().filter(|section| matches!(section.kind, elf::SHT_RELA | elf::SHT_REL)).filter_map(|section| {
        let entries = std::iter::once(section).flat_map(|section| file.relocations(section));
        Some((section.info, file.symbol_table(file.sections.get(section.link)?), entries))
    })
}

/// `None` if the file is damaged.
fn link(file: &Elf, kernel: &Kernel, start: Address) -> Option<Bytes> {
    let layout = ModuleLayout::of(file);
    if layout.size > LARGEST.min(2 * file.bytes.len() as u64 + (1 << 20)) {
        return None;
    }
    let mut code = vec![0; layout.size as usize];
    for (section, offset) in file.sections.iter().zip(&layout.starts) {
        let Some(offset) = offset.filter(|_| section.kind != elf::SHT_NOBITS) else { continue };
        let data = file.data(section);
        code[offset.0 as usize..][..section.size as usize].copy_from_slice(data.get(..section.size as usize)?);
    }
    for (target, table, relocations) in relocations(file) {
        let Some(&Some(base)) = layout.starts.get(target) else { continue };
        for relocation in relocations {
            let (entry, place) = (table.get(relocation.symbol)?, base + relocation.place);
            let address = match entry.section {
                Some(_) => layout.offset_of(&entry).map(|offset| start + offset.0),
                None => kernel.export(table.name_of(&entry)),
            };
            let distance =
                address.map(|address| ((address - (start + place.0)) as i64).wrapping_add(relocation.addend));
            let is_code = entry.section.is_none_or(|index| file.sections.get(index).is_some_and(Section::is_code));
            match (file.architecture, relocation.kind) {
                (Architecture::X86_64, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32) if is_code => {
                    link_x86(&mut code, place.0 as usize, distance, relocation.kind == elf::R_X86_64_PLT32)?;
                }
                (Architecture::Aarch64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => {
                    link_aarch64(&mut code, place.0 as usize, distance, 0, 26)?;
                }
                (Architecture::Aarch64, elf::R_AARCH64_CONDBR19) => {
                    link_aarch64(&mut code, place.0 as usize, distance, 5, 19)?;
                }
                (Architecture::Aarch64, elf::R_AARCH64_TSTBR14) => {
                    link_aarch64(&mut code, place.0 as usize, distance, 5, 14)?;
                }
                _ => {}
            }
        }
    }
    Some(code.into())
}

/// A branch whose target is unknown becomes an invalid instruction, so that the decoder stops there.
fn link_x86(code: &mut [u8], place: usize, distance: Option<i64>, is_branch: bool) -> Option<()> {
    let (before, rest) = code.split_at_mut_checked(place)?;
    let field = rest.first_chunk_mut()?;
    match (distance.and_then(|distance| i32::try_from(distance).ok()), before) {
        (Some(distance), _) => *field = distance.to_le_bytes(),
        // An operand relative to RIP has a ModRM byte here, which is never one of these opcodes.
        (None, [.., opcode @ (0xe8 | 0xe9)]) => *opcode = 0x06,
        (None, [.., 0x0f, opcode @ 0x80..=0x8f]) => *opcode = 0x04,
        (None, _) if is_branch => return None,
        (None, _) => {}
    }
    Some(())
}

/// Any word is an instruction to the decoder, so a branch whose target is unknown leads just past the code instead.
fn link_aarch64(code: &mut [u8], place: usize, distance: Option<i64>, shift: u32, bits: u32) -> Option<()> {
    let past_the_end = code.len().checked_sub(place)? as i64;
    let reach = 2i64 << bits;
    let distance = distance.filter(|distance| (-reach..reach).contains(distance)).unwrap_or(past_the_end);
    let field = code[place..].first_chunk_mut()?;
    let mask = ((1u32 << bits) - 1) << shift;
    *field = (u32::from_le_bytes(*field) & !mask | ((distance >> 2) as u32) << shift & mask).to_le_bytes();
    Some(())
}
