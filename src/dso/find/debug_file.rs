//! Finds the separate file that holds the symbols and debug data of a stripped one.

use std::path::{Path, PathBuf};

use object::Endian;

use super::binary::{self, Binary};
use super::debuginfod::Artifact;
use super::search::{Finder, Root};
use crate::dso::Dso;
use crate::dso::elf::{Elf, string_at};
use crate::recording::BuildId;

pub const DEBUG_ROOT: &str = "/usr/lib/debug";

impl Dso {
    /// The files that lie where a debug file of it may. Each place takes dozens of system calls to check.
    fn debug_candidates(&self) -> &[PathBuf] {
        self.debug_candidates.get_or_init(|| {
            let Ok(binary @ Binary { elf: Some(elf), .. }) = self.binary() else { return Vec::new() };
            let places = places(&self.finder, &self.root, &self.name, binary, elf).into_iter();
            places.filter(|place| self.finder.files.exists(place)).collect()
        })
    }

    /// The first debug file on this machine that has the section `wanted`, and where it is.
    pub(in crate::dso) fn find_debug_file(&self, wanted: &str) -> Option<(&Path, Elf)> {
        self.debug_candidates().iter().find_map(|place| {
            let debug = binary::open_elf(&self.finder.files, place)?;
            (debug.section(wanted).is_some() && belongs(&debug, self.elf()?)).then_some((&**place, debug))
        })
    }

    pub(in crate::dso) fn local_debug_file(&self, wanted: &str) -> Option<Elf> {
        self.find_debug_file(wanted).map(|(_, debug)| debug)
    }

    /// The same, or else one from a debuginfod server.
    pub(in crate::dso) fn debug_file(&self, wanted: &str) -> Option<Elf> {
        self.local_debug_file(wanted).or_else(|| {
            let (finder, program) = (&self.finder, self.elf()?);
            let path = finder.debuginfod.fetch(program.build_id.as_ref()?, Artifact::DebugFile)?;
            binary::open_elf(&finder.files, &path)
                .filter(|debug| debug.section(wanted).is_some() && belongs(debug, program))
        })
    }

    /// A debug file that is damaged or of another build, and how, unless there is a sound one too.
    pub(in crate::dso) fn fault_of_debug_file(&self) -> Option<(PathBuf, String)> {
        let (elf, mut first) = (self.elf()?, None);
        for place in self.debug_candidates().iter().filter(|place| Some(&***place) != self.found_at()) {
            let Some(bytes) = self.finder.files.map(place).ok().filter(|bytes| Elf::has_magic(bytes)) else { continue };
            let fault = match Elf::parse(bytes) {
                Err(error) => format!("is damaged: {error}"),
                Ok(debug) => match debug.damage().or_else(|| debug.damage_of_symbols()) {
                    Some(damage) => damage,
                    None if !belongs(&debug, elf) => "is damaged or the debug file of another build".into(),
                    None if debug.section(".symtab").is_some() => return None,
                    None => continue,
                },
            };
            first.get_or_insert((place.clone(), fault));
        }
        first
    }
}

fn belongs(debug: &Elf, program: &Elf) -> bool {
    match program.build_id {
        Some(_) => debug.build_id == program.build_id,
        None => debug_link(program).is_some_and(|(_, checksum)| crc32(&debug.bytes) == checksum),
    }
}

fn places(finder: &Finder, root: &Root, path: &str, binary: &Binary, elf: &Elf) -> Vec<PathBuf> {
    let link = debug_link(elf);
    let mut places = link.iter().flat_map(|(name, _)| linked_places(root, path, binary, name)).collect::<Vec<_>>();
    if let Some(build_id) = &elf.build_id {
        places.extend(finder.in_cache(path, build_id, "debug"));
        places.extend(places_by_build_id(finder, root, build_id));
        let without_usr = path.strip_prefix("/usr").unwrap_or(path);
        let by_name = [format!("{path}.debug"), path.to_owned(), without_usr.to_owned()];
        places.extend(by_name.iter().filter_map(|name| root.resolve(format!("{DEBUG_ROOT}{name}"))));
    }
    places
}

pub fn places_by_build_id(finder: &Finder, root: &Root, build_id: &BuildId) -> Vec<PathBuf> {
    root.resolve(installed_path(build_id)).into_iter().chain(finder.with_build_id(build_id)).collect()
}

/// Where a distribution puts the debug file with this build ID.
pub fn installed_path(build_id: &BuildId) -> PathBuf {
    let id = build_id.to_string();
    let (first, rest) = id.split_at(2);
    format!("{DEBUG_ROOT}/.build-id/{first}/{rest}.debug").into()
}

/// The name and the checksum in `.gnu_debuglink`.
pub fn debug_link(elf: &Elf) -> Option<(PathBuf, u32)> {
    let data = elf.data(elf.section(".gnu_debuglink")?);
    let name = Path::new(str::from_utf8(string_at(&data, 0)).ok()?).file_name()?;
    Some((name.into(), elf.endian.read_u32(*data.last_chunk()?)))
}

/// The places that GDB's manual gives under "Separate Debug Files", and beside the file as we found it.
fn linked_places(root: &Root, path: &str, binary: &Binary, name: &Path) -> Vec<PathBuf> {
    let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let folders = [format!("{folder}/"), format!("{folder}/.debug"), format!("{DEBUG_ROOT}{folder}")];
    let recorded = folders.iter().filter_map(|folder| root.resolve(Path::new(folder).join(name)));
    recorded.chain([binary.path.with_file_name(name)]).collect()
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
