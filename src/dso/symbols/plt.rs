//! Names the stubs of the procedure linkage table, which have no symbols: `name@plt`.
//!
//! Their sizes and order differ between linkers and their options. So each stub is found by the slot of the GOT that it
//! jumps through, and is named after the relocation of that slot.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};
use unspool_flow::Offset;

use super::{Symbol, SymbolKind};
use crate::dso::elf::{Architecture, Elf, Relocation, Section};

/// That of lld's retpolines.
const LARGEST_STUB: usize = 32;

/// Code that jumps through the GOT. It is a stub unless it is the header of its table.
struct SlotJump {
    /// An offset in the section.
    start: usize,
    slot: u64,
}

/// The sections that hold nothing but stubs.
pub fn sections(file: &Elf) -> impl Iterator<Item = &Section> {
    let is_plt = |name: &[u8]| matches!(name, b".plt" | b".iplt") || name.starts_with(b".plt.");
    file.sections.iter().filter(move |section| section.is_code() && is_plt(file.name_of(section)))
}

/// Adds to `symbols`, which are sorted and stay so.
pub fn add_stubs(file: &Elf, demangle: bool, symbols: &mut Vec<Symbol>) {
    // Each name once, since a damaged file could list one section thousands of times.
    let names = [".plt", ".plt.sec", ".plt.got", ".iplt"];
    let tables: Vec<_> = names.iter().filter_map(|name| file.section(name)).map(|it| (it, jumps(file, it))).collect();
    let slots = slot_names(file, symbols, tables.iter().flat_map(|(_, jumps)| jumps));
    let mut made = Vec::new();
    for (section, mut stubs) in tables {
        // `_init` has no size, and so has grown over the table.
        let before = symbols.partition_point(|symbol| symbol.start < section.offset);
        if let Some(symbol) = symbols[..before].last_mut() {
            symbol.end = symbol.end.min(section.offset);
        }
        stubs.retain(|stub| slots.contains_key(&stub.slot));
        stubs.dedup_by_key(|stub| stub.start);
        let code = file.data(section);
        let mut add = |start: usize, size: usize, name: Vec<u8>| {
            made.push(Symbol::new(section.offset + start as u64, size as u64, name.into(), demangle));
        };
        // Thumb code that jumps cannot switch sets, and so enters a word earlier, by `bx pc`.
        let entry = |stub: &SlotJump| match stub.start.checked_sub(4) {
            Some(prefix) if file.architecture == Architecture::Arm && code[prefix..].starts_with(b"\x78\x47") => prefix,
            _ => stub.start,
        };
        let header = stubs.first().map_or(code.len(), entry);
        if header != 0 && file.name_of(section) == b".plt" {
            add(0, header, b".plt".to_vec());
        }
        let mut size = LARGEST_STUB;
        for (index, stub) in stubs.iter().enumerate() {
            // The trampoline for TLS descriptors may follow the last.
            let end = stubs.get(index + 1).map_or(code.len().min(stub.start + size), entry);
            size = end.saturating_sub(stub.start).max(if file.architecture == Architecture::Arm { 16 } else { 0 });
            let nameless = || format!("offset_{:#x}", section.offset + stub.start as u64).into_bytes();
            let name = slots[&stub.slot].clone().unwrap_or_else(nameless);
            // Calls skip that word, so it is a symbol of its own, or they would not be to the start of the stub.
            if entry(stub) != stub.start {
                add(entry(stub), 4, [&name[..], b".thumb@plt"].concat());
            }
            add(stub.start, end.saturating_sub(stub.start), [&name[..], b"@plt"].concat());
        }
    }
    symbols.append(&mut made);
    symbols.sort_by_key(|symbol| symbol.start);
}

/// For each slot of `jumps` that the loader fills, the name of the function if it has one.
fn slot_names<'a>(
    file: &Elf,
    functions: &[Symbol],
    jumps: impl Iterator<Item = &'a SlotJump>,
) -> FxHashMap<u64, Option<Vec<u8>>> {
    let mut wanted: FxHashSet<u64> = jumps.map(|jump| jump.slot).collect();
    let mut slots = FxHashMap::default();
    let tables = [".rela.plt", ".rel.plt", ".rela.iplt", ".rel.iplt", ".rela.dyn", ".rel.dyn"];
    for table in tables.iter().filter_map(|name| file.section(name)) {
        let names = file.sections.get(table.link).map(|section| file.symbol_table(section));
        for relocation in file.relocations(table).iter().filter(|it| wanted.remove(&it.place)) {
            let name = match relocation.symbol {
                0 => resolver_name(file, functions, table, relocation),
                index => names.as_ref().and_then(|names| Some(names.name_of(&names.get(index)?))),
            };
            slots.insert(relocation.place, name.filter(|name| !name.is_empty()).map(<[u8]>::to_vec));
        }
    }
    slots
}

/// A call to an indirect function of the same file is relocated by the address of its resolver.
fn resolver_name<'a>(file: &Elf, functions: &'a [Symbol], table: &Section, slot: &Relocation) -> Option<&'a [u8]> {
    let address = match table.kind {
        elf::SHT_RELA => slot.addend as u64,
        _ => u32::from_le_bytes(*file.loaded_from(slot.place)?.first_chunk()?).into(),
    };
    let start: Offset = file.offset_of(address & !u64::from(file.architecture == Architecture::Arm))?;
    let resolver = &functions[functions.binary_search_by_key(&start, |symbol| symbol.start).ok()?];
    (resolver.kind == SymbolKind::Resolver).then(|| resolver.raw())
}

fn jumps(file: &Elf, section: &Section) -> Vec<SlotJump> {
    let code = file.data(section);
    let decode = match file.architecture {
        Architecture::X86_64 | Architecture::I386 => return x86_jumps(file, section, &code),
        Architecture::Aarch64 => a64_jump,
        Architecture::Arm => a32_jump,
        Architecture::Other => return Vec::new(),
    };
    let words: Vec<_> = code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect();
    let at = |index: usize| {
        let slot = decode(&words[index..], section.address.wrapping_add(4 * index as u64))?;
        let has_bti = words[..index].last() == Some(&0xd503_245f);
        Some(SlotJump { start: 4 * (index - usize::from(has_bti)), slot })
    };
    (0..words.len()).filter_map(at).collect()
}

/// What 32-bit code addresses its slots and its own functions from. mold's `.got.plt` is no more than a section.
pub fn i386_got(file: &Elf) -> Option<u64> {
    let is_of_mold =
        file.section(".comment").is_some_and(|it| memchr::memmem::find(&file.data(it), b"mold ").is_some());
    Some(file.section(".got.plt").filter(|_| !is_of_mold).or_else(|| file.section(".got"))?.address)
}

/// A jump through a slot or, in a retpoline, a load from one. ENDBR, a saved register or an index may come before.
fn x86_jumps(file: &Elf, section: &Section, code: &[u8]) -> Vec<SlotJump> {
    let bits = if file.architecture == Architecture::I386 { 32 } else { 64 };
    let (mut jumps, mut start, got) = (Vec::new(), 0, i386_got(file).filter(|_| bits == 32));
    for instruction in Decoder::with_ip(bits, code, section.address, DecoderOptions::NONE) {
        let operands = (instruction.op0_kind(), instruction.op1_kind());
        match (instruction.mnemonic(), operands) {
            (Mnemonic::Endbr32 | Mnemonic::Endbr64, _) | (Mnemonic::Push, (OpKind::Register, _)) => continue,
            (Mnemonic::Mov, (OpKind::Register, OpKind::Immediate32)) => continue,
            (Mnemonic::Jmp, (OpKind::Memory, _)) | (Mnemonic::Mov, (_, OpKind::Memory)) => {
                let slot = match instruction.memory_base() {
                    Register::RIP | Register::None => Some(instruction.memory_displacement64()),
                    Register::EBX => {
                        got.map(|got| (got as u32).wrapping_add(instruction.memory_displacement32()).into())
                    }
                    _ => None,
                };
                jumps.extend(slot.map(|slot| SlotJump { start, slot }));
            }
            _ => {}
        }
        start = instruction.next_ip().wrapping_sub(section.address) as u32 as usize;
    }
    jumps
}

/// The page that an ADRP at `address` gives.
pub fn a64_page(word: u32, address: u64) -> u64 {
    let pages = ((word >> 3 & 0x1f_fffc | word >> 29 & 3) << 11) as i32 >> 11;
    (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12)
}

/// `adrp x16, PAGE` and `ldr x17, [x16, #REST]`.
fn a64_jump(words: &[u32], address: u64) -> Option<u64> {
    let &[page, load] = words.first_chunk()?;
    (page & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211)
        .then(|| a64_page(page, address).wrapping_add(u64::from(load >> 10 & 0xfff) * 8))
}

fn a32_jump(words: &[u32], address: u64) -> Option<u64> {
    let address = address as u32;
    // The 16 bits of a T32 MOVW or MOVT, whose first half is the lower of the word.
    let bits = |word: u32| (word & 0xf) << 12 | (word & 0x400) << 1 | word >> 20 & 0x700 | word >> 16 & 0xff;
    let slot = match *words {
        // ldr ip, 1f; add ip, ip, pc; ldr pc, [ip]; 1: .word DISTANCE
        [0xe59f_c004, 0xe08c_c00f, 0xe59c_f000, distance, ..] => address.wrapping_add(12).wrapping_add(distance),
        // In T32: movw ip; movt ip; add ip, pc; ldr.w pc, [ip]
        [low, high, 0xf8dc_44fc, ..] => address.wrapping_add(12).wrapping_add(bits(high) << 16 | bits(low)),
        // add ip, pc, #A; up to two of add ip, ip, #B; ldr pc, [ip, #C]!
        [first, ref rest @ ..] if first >> 12 == 0xe28fc => {
            let count = rest.iter().take(2).take_while(|word| *word >> 12 == 0xe28cc).count();
            let load = rest.get(count).filter(|word| *word >> 12 == 0xe5bcf)?;
            let terms = words[..=count].iter().map(|word| (word & 0xff).rotate_right(word >> 7 & 30));
            terms.fold(address.wrapping_add(8).wrapping_add(load & 0xfff), u32::wrapping_add)
        }
        _ => return None,
    };
    Some(slot.into())
}
