//! Writes small little-endian ELF files for tests, by the gABI and with none of the reader's code.

use std::fs;
use std::path::Path;

pub const I386: u16 = 3;
pub const ARM: u16 = 40;
pub const X86_64: u16 = 62;
pub const AARCH64: u16 = 183;

/// Values of `st_info`.
pub const LOCAL_LABEL: u8 = 0x00;
pub const LOCAL_FUNCTION: u8 = 0x02;
pub const LABEL: u8 = 0x10;
pub const FUNCTION: u8 = 0x12;
pub const RESOLVER: u8 = 0x1a;
pub const WEAK_FUNCTION: u8 = 0x22;

const SYMTAB: u32 = 2;
const DYNSYM: u32 = 11;

#[derive(Clone, Default)]
struct Section {
    name: String,
    kind: u32,
    flags: u64,
    address: u64,
    data: Vec<u8>,
    link: String,
    info: u32,
    alignment: u64,
    entry_size: u64,
}

/// Each code section has a segment of its own, and the first lies at offset 0x1000, the second at 0x2000, and so on.
#[derive(Clone)]
pub struct ElfFile {
    machine: u16,
    is_relocatable: bool,
    sections: Vec<Section>,
}

impl ElfFile {
    pub fn new(machine: u16) -> ElfFile {
        ElfFile { machine, is_relocatable: false, sections: vec![Section::default()] }
    }

    pub fn relocatable(machine: u16) -> ElfFile {
        ElfFile { is_relocatable: true, ..ElfFile::new(machine) }
    }

    fn is_64_bit(&self) -> bool {
        matches!(self.machine, X86_64 | AARCH64)
    }

    fn word(&self, value: u64) -> Vec<u8> {
        value.to_le_bytes()[..if self.is_64_bit() { 8 } else { 4 }].to_vec()
    }

    fn index(&self, name: &str) -> usize {
        self.sections.iter().position(|section| section.name == name).unwrap_or(0)
    }

    fn table(&mut self, name: &str, kind: u32, link: &str, first: Vec<u8>) -> &mut Section {
        if self.index(name) == 0 {
            self.sections.push(Section {
                name: name.into(),
                kind,
                link: link.into(),
                data: first,
                ..Section::default()
            });
        }
        let index = self.index(name);
        &mut self.sections[index]
    }

    pub fn code(mut self, name: &str, address: u64, code: &[u8]) -> ElfFile {
        let section = self.table(name, 1, "", code.to_vec());
        (section.flags, section.address, section.alignment) = (6, address, 16);
        section.entry_size = if name == ".plt.got" { 8 } else { 0 };
        self
    }

    pub fn data(mut self, name: &str, data: &[u8]) -> ElfFile {
        self.table(name, 1, "", data.to_vec());
        self
    }

    pub fn build_id(mut self, id: &[u8]) -> ElfFile {
        let header = [4, id.len() as u32, 3].map(u32::to_le_bytes).concat();
        self.table(".note.gnu.build-id", 7, "", [&header, &b"GNU\0"[..], id].concat()).alignment = 4;
        self
    }

    /// An empty `section` makes it undefined. Symbols are numbered from 1.
    pub fn symbol(self, section: &str, name: &str, value: u64, size: u64, info: u8) -> ElfFile {
        self.add_symbol((".symtab", SYMTAB), section, name, [value, size], info)
    }

    pub fn dynamic_symbol(self, section: &str, name: &str, value: u64, size: u64, info: u8) -> ElfFile {
        self.add_symbol((".dynsym", DYNSYM), section, name, [value, size], info)
    }

    fn add_symbol(mut self, table: (&str, u32), section: &str, name: &str, place: [u64; 2], info: u8) -> ElfFile {
        let strings = &mut self.table(".strtab", 3, "", vec![0]).data;
        let name_at = (strings.len() as u32).to_le_bytes().to_vec();
        strings.extend([name.as_bytes(), b"\0"].concat());
        let [low, high] = (self.index(section) as u16).to_le_bytes();
        let (kind, place) = (vec![info, 0, low, high], place.map(|value| self.word(value)).concat());
        let entry = if self.is_64_bit() { [name_at, kind, place] } else { [name_at, place, kind] }.concat();
        let symbols = self.table(table.0, table.1, ".strtab", vec![0; entry.len()]);
        symbols.entry_size = entry.len() as u64;
        symbols.data.extend(entry);
        self
    }

    /// `table` is such as `.rela.text`. Relocatable files refer to `.symtab`, others to `.dynsym`.
    pub fn relocation(mut self, table: &str, place: u64, kind: u64, symbol: u64, addend: i64) -> ElfFile {
        let target = table.strip_prefix(".rela");
        let info = symbol << if self.is_64_bit() { 32 } else { 8 } | kind;
        let fields = [place, info, addend as u64].map(|field| self.word(field));
        let (symbols, index) =
            (if self.is_relocatable { ".symtab" } else { ".dynsym" }, target.map(|name| self.index(name)));
        let section = self.table(table, if target.is_some() { 4 } else { 9 }, symbols, Vec::new());
        section.info = index.unwrap_or(0) as u32;
        section.data.extend(fields[..if target.is_some() { 3 } else { 2 }].concat());
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut file = self.clone();
        let names: String = file.sections.iter().map(|section| format!("{}\0", section.name)).collect();
        file.table(".shstrtab", 3, "", (names + ".shstrtab\0").into_bytes());
        let (mut bytes, mut segments, mut headers, mut name_at) = (vec![0; 0x1000], Vec::new(), Vec::new(), 0u32);
        let words = |values: &[u64]| values.iter().flat_map(|&value| file.word(value)).collect::<Vec<_>>();
        let halves = |values: &[u32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        for section in &file.sections {
            bytes.resize(bytes.len().next_multiple_of(if section.flags == 0 { 8 } else { 0x1000 }), 0);
            let (offset, size) = (bytes.len() as u64, section.data.len() as u64);
            bytes.extend(&section.data);
            headers.extend(halves(&[name_at, section.kind]));
            headers.extend(words(&[section.flags, section.address, offset, size]));
            headers.extend(halves(&[file.index(&section.link) as u32, section.info]));
            headers.extend(words(&[section.alignment, section.entry_size]));
            name_at += section.name.len() as u32 + 1;
            if section.flags != 0 && !file.is_relocatable {
                let (place, flags) = (words(&[offset, section.address, 0, size, size]), halves(&[5]));
                let middle = if file.is_64_bit() { [flags, place] } else { [place, flags] }.concat();
                segments.push([halves(&[1]), middle, words(&[0x1000])].concat());
            }
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let (class, sizes) = if file.is_64_bit() { (2, [64, 56, 64]) } else { (1, [52, 32, 40]) };
        let count = file.sections.len() as u16;
        let header = [
            [0x7f, b'E', b'L', b'F', class, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0].to_vec(),
            halves(&[u32::from(file.machine) << 16 | if file.is_relocatable { 1 } else { 2 }, 1]),
            words(&[0, sizes[0].into(), bytes.len() as u64]),
            [0, 0, sizes[0], sizes[1], segments.len() as u16, sizes[2], count, count - 1]
                .map(u16::to_le_bytes)
                .concat(),
            segments.concat(),
        ]
        .concat();
        bytes[..header.len()].copy_from_slice(&header);
        [bytes, headers].concat()
    }

    pub fn write(&self, path: impl AsRef<Path>) {
        write(path, self.bytes());
    }
}

/// Makes the folders too.
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}
