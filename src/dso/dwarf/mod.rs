//! Opens the DWARF of a file: compressed sections, a supplementary file, and split units.

pub mod audit;
pub mod budget;
pub mod line_tables;
pub mod lines;
pub mod object_files;
mod reader;
pub mod source_lines;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use anyhow::{Context, bail};
use gimli::{Dwarf, DwarfPackage, DwoId, RunTimeEndian, SectionId};
use object::elf::{self, CompressionHeader32, CompressionHeader64};
use object::read::elf::CompressionHeader;
use object::{Endianness, pod};

pub use self::reader::DwarfReader;
use super::elf::compression::Compression;
use super::elf::{Elf, string_at};
use super::find::debuginfod::Artifact;
use super::find::search::{Finder, Root};
use super::find::{binary, debug_file};
use super::kernel::module;
use crate::recording::{BuildId, Bytes};

/// Where the other files of one program's debug data are.
pub struct Companions {
    pub finder: Arc<Finder>,
    pub root: Root,
    /// The program as recorded, and as found.
    pub recorded: PathBuf,
    pub found: PathBuf,
}

impl Companions {
    /// A file that debug data names: where it was built, beside the program, or below a search folder.
    fn places(&self, path: &Path) -> impl Iterator<Item = Elf> + use<> {
        let beside = path.file_name().map(|name| self.found.with_file_name(name));
        let stated = self.root.resolve(self.recorded.parent().unwrap_or(Path::new("/")).join(path));
        let places = stated.into_iter().chain(beside).chain(self.finder.named_like(path));
        let files = self.finder.files.clone();
        places.filter_map(move |place| binary::open_elf(&files, &place))
    }

    pub fn open(&self, file: &Elf) -> anyhow::Result<Dwarf<DwarfReader>> {
        let mut dwarf = Dwarf::load(|id| load(file, is_needed(id).then(|| id.name())))?;
        // Firmware and modules do have code at zero.
        if !file.sections.iter().any(|section| section.is_code() && section.address == 0) {
            reader::hide_discarded_code(&mut dwarf);
        }
        if let Some(supplement) = self.supplement(file) {
            dwarf.load_sup(|id| load(&supplement, is_needed(id).then(|| id.name())))?;
        }
        Ok(dwarf)
    }

    /// The file into which `dwz` moved what several programs share.
    fn supplement(&self, file: &Elf) -> Option<Elf> {
        let link = file.data(file.section(".gnu_debugaltlink")?);
        let path = string_at(&link, 0);
        let build_id = Some(BuildId::new(link.get(path.len() + 1..)?)).filter(|id| !id.is_empty())?;
        let by_id = debug_file::places_by_build_id(&self.finder, &self.root, &build_id);
        let by_path = self.places(Path::new(str::from_utf8(path).ok()?));
        let fetched = std::iter::once_with(|| self.finder.debuginfod.fetch(&build_id, Artifact::DebugFile)).flatten();
        by_path
            .chain(by_id.into_iter().chain(fetched).filter_map(|path| binary::open_elf(&self.finder.files, &path)))
            .find(|elf| elf.build_id == Some(build_id))
    }

    pub fn package(&self) -> Option<DwarfPackage<DwarfReader>> {
        let mut name = self.recorded.clone().into_os_string();
        name.push(".dwp");
        let file = self.places(name.as_ref()).next()?;
        DwarfPackage::load(|id: SectionId| load(&file, id.dwo_name()), load(&file, None).ok()?).ok()
    }

    /// All that the debug data in `file` draws on, each with a path below the root at which it would be found.
    pub fn files(&self, file: &Elf) -> Vec<(PathBuf, Bytes)> {
        let supplement = self.supplement(file).and_then(|elf| Some((debug_file::installed_path(&elf.build_id?), elf)));
        let mut package = self.recorded.clone().into_os_string();
        package.push(".dwp");
        let is_package = |elf: &Elf| elf.section(".debug_cu_index").is_some();
        let package = self.places(package.as_ref()).find(is_package).map(|elf| (package.into(), elf));
        let units = self.open(file).into_iter().flat_map(|dwarf| {
            let mut headers = dwarf.units();
            let headers: Vec<_> = std::iter::from_fn(|| headers.next().ok()?).collect();
            headers.into_iter().filter_map(move |header| {
                let unit = dwarf.unit(header).ok()?;
                let name = dwarf.attr_string(&unit, unit.dwo_name().ok()??).ok()?;
                let text = |part: &DwarfReader| PathBuf::from(&*String::from_utf8_lossy(part));
                let path: PathBuf = unit.comp_dir.iter().chain([&name]).map(text).collect();
                let elf = self.places(&path).find(|file| split_unit(file, &dwarf, unit.dwo_id).is_some())?;
                Some((self.recorded.with_file_name(path), elf))
            })
        });
        supplement.into_iter().chain(package).chain(units).map(|(path, elf)| (path, elf.bytes)).collect()
    }

    /// Runs a lookup to its end, giving it the split units that it asks for. `missing` hears of those not found.
    pub fn complete<L: LookupContinuation<Buf = DwarfReader>>(
        &self,
        package: Option<&DwarfPackage<DwarfReader>>,
        mut lookup: LookupResult<L>,
        mut missing: impl FnMut(&Path),
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let packaged = package.and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
                    let text = |part: &DwarfReader| PathBuf::from(&*String::from_utf8_lossy(part));
                    let path: PathBuf = load.comp_dir.iter().chain(&load.path).map(text).collect();
                    let unit = packaged.or_else(|| {
                        self.places(&path).find_map(|file| split_unit(&file, &load.parent, Some(load.dwo_id)))
                    });
                    if unit.is_none() {
                        missing(&path);
                    }
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        }
    }
}

/// `None` if `file` is damaged or from another build.
fn split_unit(file: &Elf, parent: &Dwarf<DwarfReader>, id: Option<DwoId>) -> Option<Dwarf<DwarfReader>> {
    let mut dwarf = Dwarf::load(|id| load(file, id.dwo_name())).ok()?;
    dwarf.make_dwo(parent);
    let mut headers = dwarf.units();
    let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
    units.any(|unit| id.is_some() && unit.dwo_id == id).then_some(dwarf)
}

/// Locations of variables and macros are often a third of all that would be decompressed.
fn is_needed(section: SectionId) -> bool {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames};
    !matches!(section, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames)
}

/// A section that does not exist is empty.
fn load(file: &Elf, name: Option<&str>) -> anyhow::Result<DwarfReader> {
    let data = name.map(|name| section_data(file, name).with_context(|| name.to_owned())).transpose()?.flatten();
    let endian = if file.endian == Endianness::Little { RunTimeEndian::Little } else { RunTimeEndian::Big };
    Ok(DwarfReader::new(data.unwrap_or_else(|| file.bytes.slice(0..0)), endian))
}

pub(super) fn section_data(file: &Elf, name: &str) -> anyhow::Result<Option<Bytes>> {
    let Some(section) = file.section(name).or_else(|| file.section(&name.replacen('.', ".z", 1))) else {
        return Ok(None);
    };
    let stored = file.data(section);
    let data = match stored.strip_prefix(b"ZLIB").and_then(<[u8]>::split_first_chunk) {
        _ if section.flags.contains(elf::SHF_COMPRESSED) => match file.is_64_bit {
            true => expand::<CompressionHeader64<_>>(&stored, file.endian)?,
            false => expand::<CompressionHeader32<_>>(&stored, file.endian)?,
        },
        Some((size, packed)) if file.name_of(section).starts_with(b".z") => {
            Compression::Zlib.expand(packed, Some(u64::from_be_bytes(*size)))?
        }
        _ => stored,
    };
    Ok(Some(if file.is_relocatable { module::link_debug_section(file, section, &data) } else { data }))
}

fn expand<H: CompressionHeader>(stored: &[u8], endian: H::Endian) -> anyhow::Result<Bytes> {
    let Ok((header, packed)) = pod::from_bytes::<H>(stored) else { bail!("the section is cut short") };
    let compression = match header.ch_type(endian) {
        elf::ELFCOMPRESS_ZLIB => Compression::Zlib,
        elf::ELFCOMPRESS_ZSTD => Compression::Zstd,
        other => bail!("unknown compression {other:?}"),
    };
    Ok(compression.expand(packed, Some(header.ch_size(endian).into()))?)
}
