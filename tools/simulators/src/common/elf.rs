//! How Linux lays an ELF file out in memory.

use anyhow::{Context, Result};
use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSegment};

pub const PAGE: u64 = 4096;

/// An executable segment, widened to whole pages as its mapping is.
#[derive(Clone, Copy)]
pub struct Text {
    pub address: u64,
    pub offset: u64,
    pub len: u64,
}

pub struct Elf {
    pub architecture: Architecture,
    pub is_64: bool,
    pub relocatable: bool,
    pub entry: u64,
    pub interpreter: Option<String>,
    pub build_id: Vec<u8>,
    /// The size of the whole memory image.
    pub span: u64,
    pub text: Text,
}

impl Elf {
    pub fn parse(file: &[u8]) -> Result<Elf> {
        let elf = object::File::parse(file).context("not an ELF file")?;
        let interpreter = elf.section_by_name(".interp").map(|section| section.data()).transpose()?;
        let end = elf.segments().map(|segment| segment.address() + segment.size()).max().unwrap_or(0);
        Ok(Elf {
            architecture: elf.architecture(),
            is_64: elf.is_64(),
            relocatable: elf.kind() == ObjectKind::Dynamic,
            entry: elf.entry(),
            interpreter: interpreter.map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').into()),
            build_id: elf.build_id()?.unwrap_or_default().to_vec(),
            span: end.next_multiple_of(PAGE),
            text: only_text(&elf)?,
        })
    }
}

fn only_text(elf: &object::File) -> Result<Text> {
    let mut executable = elf.segments().filter(|segment| segment.permissions().executable());
    let only = executable.next().filter(|_| executable.next().is_none());
    let segment = only.context("a simulated file needs exactly one executable segment")?;
    let address = segment.address() & !(PAGE - 1);
    let end = (segment.address() + segment.size()).next_multiple_of(PAGE);
    Ok(Text { address, offset: segment.file_range().0 & !(PAGE - 1), len: end - address })
}
