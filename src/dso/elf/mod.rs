//! The headers and tables of an ELF file, in one form for both classes and byte orders.

pub mod compression;
pub mod instruction_sets;
mod pointers;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, Rel, Rela, SectionHeader, Sym};
use object::{Endianness, pod};
use unspool_flow::{Isa, Offset};

use crate::recording::{BuildId, Bytes};

/// The instruction set that a file was built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    I386,
    X86_64,
    Arm,
    Aarch64,
    Other,
}

impl Architecture {
    /// The instruction set that its code starts in.
    pub fn isa(self) -> Option<Isa> {
        match self {
            Architecture::I386 => Some(Isa::X86_32),
            Architecture::X86_64 => Some(Isa::X86_64),
            Architecture::Arm => Some(Isa::A32),
            Architecture::Aarch64 => Some(Isa::A64),
            Architecture::Other => None,
        }
    }
}

/// A loadable segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadSegment {
    /// The link-time address.
    pub address: u64,
    pub offset: Offset,
    pub file_size: u64,
    pub memory_size: u64,
    pub executable: bool,
}

#[derive(Clone)]
pub struct Section {
    name: u32,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub address: u64,
    pub offset: Offset,
    pub size: u64,
    pub link: usize,
    pub info: usize,
    pub alignment: u64,
}

impl Section {
    pub fn is_code(&self) -> bool {
        self.flags.contains(elf::SHF_ALLOC | elf::SHF_EXECINSTR)
    }
}

/// An entry of a symbol table.
pub struct SymbolEntry {
    /// An offset in the table's strings.
    pub name: usize,
    pub value: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    pub visibility: elf::SymbolVisibility,
    /// `None` if the symbol is undefined or absolute.
    pub section: Option<usize>,
}

pub struct Relocation {
    pub place: u64,
    pub kind: elf::RelocationType,
    pub symbol: usize,
    pub addend: i64,
}

#[derive(Clone)]
pub struct Elf {
    pub bytes: Bytes,
    pub endian: Endianness,
    pub is_64_bit: bool,
    pub is_relocatable: bool,
    pub architecture: Architecture,
    pub segments: Vec<LoadSegment>,
    /// Empty if the table is missing or damaged: the code can be used without it.
    pub sections: Vec<Section>,
    pub build_id: Option<BuildId>,
    /// The address of `PT_GNU_EH_FRAME`.
    pub eh_frame_hdr: Option<u64>,
    /// The address and size of `PT_ARM_EXIDX`.
    pub arm_exidx: Option<(u64, u64)>,
    section_names: Bytes,
    /// Where the header says that the table of sections ends, or zero if the file has none.
    end_of_sections: u64,
}

type Header32 = FileHeader32<Endianness>;
type Header64 = FileHeader64<Endianness>;

impl Elf {
    pub fn has_magic(bytes: &[u8]) -> bool {
        bytes.starts_with(b"\x7fELF")
    }

    pub fn parse(bytes: Bytes) -> object::Result<Elf> {
        match Header64::parse(&*bytes) {
            Ok(_) => Self::parse_as::<Header64>(bytes),
            Err(_) => Self::parse_as::<Header32>(bytes),
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(bytes: Bytes) -> object::Result<Elf> {
        let data = &*bytes;
        let header = H::parse(data)?;
        let endian = header.endian()?;
        let programs = header.program_headers(endian, data)?;
        let headers = header.section_headers(endian, data).unwrap_or_default();
        let section_notes = headers.iter().filter_map(|section| section.notes(endian, data).ok()?);
        let segment_notes = programs.iter().filter_map(|segment| segment.notes(endian, data).ok()?);
        let sections: Vec<_> = headers.iter().map(|section| read_section(section, endian)).collect();
        let names = header.shstrndx(endian, data).ok().and_then(|index| sections.get(index as usize));
        let place_of = |kind| {
            let segment = programs.iter().find(|segment| segment.p_type(endian) == kind)?;
            Some((segment.p_vaddr(endian).into(), segment.p_filesz(endian).into()))
        };
        Ok(Elf {
            endian,
            is_64_bit: header.is_class_64(),
            is_relocatable: header.e_type(endian) == elf::ET_REL,
            architecture: match header.e_machine(endian) {
                elf::EM_386 => Architecture::I386,
                elf::EM_X86_64 => Architecture::X86_64,
                elf::EM_ARM => Architecture::Arm,
                elf::EM_AARCH64 => Architecture::Aarch64,
                _ => Architecture::Other,
            },
            segments: programs.iter().filter_map(|segment| read_segment(segment, endian)).collect(),
            build_id: section_notes.chain(segment_notes).find_map(|notes| find_build_id(notes, endian)),
            eh_frame_hdr: place_of(elf::PT_GNU_EH_FRAME).map(|(address, _)| address),
            arm_exidx: place_of(elf::PT_ARM_EXIDX).filter(|_| header.e_machine(endian) == elf::EM_ARM),
            section_names: names.map_or_else(|| bytes.slice(0..0), |names| part(&bytes, names.offset, names.size)),
            sections,
            end_of_sections: match header.e_shoff(endian).into() {
                0 => 0,
                start => start.saturating_add(u64::from(header.e_shnum(endian)) * size_of::<H::SectionHeader>() as u64),
            },
            bytes: bytes.clone(),
        })
    }

    pub fn name_of(&self, section: &Section) -> &[u8] {
        string_at(&self.section_names, section.name as usize)
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| self.name_of(section) == name.as_bytes() && section.kind != elf::SHT_NOBITS)
    }

    pub fn section_of_kind(&self, kind: elf::SectionType) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    /// As much of the section as the file holds.
    pub fn data(&self, section: &Section) -> Bytes {
        part(&self.bytes, section.offset, if section.kind == elf::SHT_NOBITS { 0 } else { section.size })
    }

    /// A separate debug file has the build ID and the headers of its program, but no code.
    pub fn is_debug_only(&self) -> bool {
        let mut code = self.sections.iter().filter(|section| section.is_code() && section.size > 0).peekable();
        code.peek().is_some() && code.all(|section| section.kind == elf::SHT_NOBITS)
    }

    /// How long the file has to be to hold all its code.
    pub fn end_of_code(&self) -> u64 {
        let code = self.segments.iter().filter(|segment| segment.executable);
        code.map(|segment| segment.offset.0.saturating_add(segment.file_size)).max().unwrap_or(0)
    }

    /// The address and the bytes of each piece of code. A module has sections only.
    pub fn code(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let segments = self.segments.iter().filter(|it| it.executable).map(|it| (it.address, it.offset, it.file_size));
        let sections = self.sections.iter().filter(|it| it.is_code() && self.is_relocatable);
        segments.chain(sections.map(|it| (it.address, it.offset, it.size))).map(|(address, offset, size)| {
            // A segment may begin with the file's header, which `strip` rewrites.
            let skipped = (size_of::<Header64>() as u64).saturating_sub(offset.0);
            let bytes = self.bytes.get((offset.0 + skipped) as usize..).unwrap_or_default();
            (address, &bytes[..bytes.len().min(size.saturating_sub(skipped) as usize)])
        })
    }

    /// What the headers show to be wrong with the file, as words to follow its name.
    pub fn damage(&self) -> Option<String> {
        let stored = self.sections.iter().filter(|section| !matches!(section.kind, elf::SHT_NOBITS | elf::SHT_NULL));
        // A debug file may keep the segments of its program, without their contents.
        let segments = self.segments.iter().filter(|_| self.sections.is_empty()).map(|it| (it.offset, it.file_size));
        let parts = stored.map(|section| (section.offset, section.size)).chain(segments).filter(|part| part.1 != 0);
        let end = parts.map(|(offset, size)| offset.0.saturating_add(size)).fold(self.end_of_sections, u64::max);
        let (length, has_names) =
            (self.bytes.len() as u64, self.sections.iter().any(|it| !self.name_of(it).is_empty()));
        if length < end {
            return Some(format!("is cut short: it has {length} bytes of {end}"));
        }
        (self.end_of_sections != 0 && !has_names).then(|| "has a damaged table of sections".into())
    }

    /// Like [`damage`](Self::damage), but it reads every symbol.
    pub fn damage_of_symbols(&self) -> Option<String> {
        let mut tables =
            self.sections.iter().filter(|section| matches!(section.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM));
        let is_damaged = |section: &&Section| {
            let table = self.symbol_table(section);
            let is_lost =
                |entry: &SymbolEntry| entry.name != 0 && table.strings.get(entry.name).is_none_or(|byte| *byte == 0);
            table.entries().any(|entry| is_lost(&entry) || entry.section >= Some(self.sections.len()))
        };
        let table = tables.find(is_damaged)?;
        Some(format!("has damaged symbols in {}", String::from_utf8_lossy(self.name_of(table))))
    }

    pub fn offset_of(&self, address: u64) -> Option<Offset> {
        self.segments.iter().find_map(|segment| {
            let distance = address.checked_sub(segment.address)?;
            (distance < segment.memory_size.max(segment.file_size)).then(|| segment.offset + distance)
        })
    }

    pub fn address_of(&self, offset: Offset) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let distance = offset.0.checked_sub(segment.offset.0)?;
            (distance < segment.file_size).then(|| segment.address.wrapping_add(distance))
        })
    }

    /// The bytes from `address` to the end of its segment.
    pub fn loaded_from(&self, address: u64) -> Option<Bytes> {
        self.segments.iter().find_map(|segment| {
            let distance = address.checked_sub(segment.address).filter(|distance| *distance < segment.file_size)?;
            Some(part(&self.bytes, segment.offset + distance, segment.file_size - distance))
        })
    }

    pub fn symbol_table(&self, section: &Section) -> SymbolTable {
        let strings = self.sections.get(section.link).map_or_else(|| self.bytes.slice(0..0), |names| self.data(names));
        SymbolTable { entries: self.data(section), strings, endian: self.endian, is_64_bit: self.is_64_bit }
    }

    /// Empty unless `section` holds relocations.
    pub fn relocations(&self, section: &Section) -> Vec<Relocation> {
        let data = self.data(section);
        match self.is_64_bit {
            true => read_relocations::<Header64>(section.kind, &data, self.endian),
            false => read_relocations::<Header32>(section.kind, &data, self.endian),
        }
    }
}

pub struct SymbolTable {
    entries: Bytes,
    pub strings: Bytes,
    endian: Endianness,
    is_64_bit: bool,
}

impl SymbolTable {
    pub fn get(&self, index: usize) -> Option<SymbolEntry> {
        match self.is_64_bit {
            true => whole::<elf::Sym64<_>>(&self.entries).get(index).map(|entry| read_entry(entry, self.endian)),
            false => whole::<elf::Sym32<_>>(&self.entries).get(index).map(|entry| read_entry(entry, self.endian)),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
            / if self.is_64_bit { size_of::<elf::Sym64<Endianness>>() } else { size_of::<elf::Sym32<Endianness>>() }
    }

    pub fn entries(&self) -> impl Iterator<Item = SymbolEntry> {
        (0..).map_while(|index| self.get(index))
    }

    pub fn name_of(&self, entry: &SymbolEntry) -> &[u8] {
        string_at(&self.strings, entry.name)
    }
}

/// The text from `start` to the next zero byte or the end.
pub fn string_at(strings: &[u8], start: usize) -> &[u8] {
    let rest = strings.get(start..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

/// As much of the `size` bytes at `offset` as exists.
pub fn part(bytes: &Bytes, offset: Offset, size: u64) -> Bytes {
    let index = |offset: u64| usize::try_from(offset).unwrap_or(usize::MAX);
    bytes.slice(index(offset.0)..index(offset.0.saturating_add(size)))
}

/// The build ID among bare notes, such as those of `/sys/kernel/notes`.
pub fn build_id_in_notes(notes: &[u8]) -> Option<BuildId> {
    let endian = Endianness::default();
    find_build_id(NoteIterator::<Header64>::new(endian, 4, notes).ok()?, endian)
}

fn find_build_id<H: FileHeader>(mut notes: NoteIterator<'_, H>, endian: H::Endian) -> Option<BuildId> {
    while let Some(note) = notes.next().ok()? {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
            return Some(BuildId::new(note.desc())).filter(|id| !id.is_empty());
        }
    }
    None
}

fn whole<T: pod::Pod>(data: &[u8]) -> &[T] {
    pod::slice_from_bytes(data, data.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

fn read_segment<P: ProgramHeader>(segment: &P, endian: P::Endian) -> Option<LoadSegment> {
    (segment.p_type(endian) == elf::PT_LOAD).then(|| LoadSegment {
        address: segment.p_vaddr(endian).into(),
        offset: Offset(segment.p_offset(endian).into()),
        file_size: segment.p_filesz(endian).into(),
        memory_size: segment.p_memsz(endian).into(),
        executable: segment.p_flags(endian).contains(elf::PF_X),
    })
}

fn read_section<S: SectionHeader>(section: &S, endian: S::Endian) -> Section {
    Section {
        name: section.sh_name(endian),
        kind: section.sh_type(endian),
        flags: section.sh_flags(endian),
        address: section.sh_addr(endian).into(),
        offset: Offset(section.sh_offset(endian).into()),
        size: section.sh_size(endian).into(),
        link: section.sh_link(endian) as usize,
        info: section.sh_info(endian) as usize,
        alignment: section.sh_addralign(endian).into(),
    }
}

fn read_entry<S: Sym>(entry: &S, endian: S::Endian) -> SymbolEntry {
    let section = entry.st_shndx(endian).0;
    SymbolEntry {
        name: entry.st_name(endian) as usize,
        value: entry.st_value(endian).into(),
        size: entry.st_size(endian).into(),
        kind: entry.st_type(),
        binding: entry.st_bind(),
        visibility: entry.st_visibility(),
        section: (1..0xff00).contains(&section).then_some(section.into()),
    }
}

fn read_relocations<H: FileHeader>(kind: elf::SectionType, data: &[u8], endian: H::Endian) -> Vec<Relocation> {
    let with_addend = |entry: &H::Rela| Relocation {
        place: entry.r_offset(endian).into(),
        kind: entry.r_type(endian, false),
        symbol: entry.r_sym(endian, false) as usize,
        addend: entry.r_addend(endian).into(),
    };
    let without = |entry: &H::Rel| Relocation {
        place: entry.r_offset(endian).into(),
        kind: entry.r_type(endian),
        symbol: entry.r_sym(endian) as usize,
        addend: 0,
    };
    match kind {
        elf::SHT_RELA => whole(data).iter().map(with_addend).collect(),
        elf::SHT_REL => whole(data).iter().map(without).collect(),
        _ => Vec::new(),
    }
}
