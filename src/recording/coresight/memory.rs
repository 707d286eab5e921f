//! The memory dumps of a snapshot's cores, as images.
//!
//! What a core sees in one security state and exception level is a *memory*. Each distinct one is numbered like a
//! process, so that the machine can treat it as one.

use std::collections::HashMap;
use std::path::PathBuf;

use unspool_coresight::Security::{self, NonSecure, Realm, Root, Secure};
use unspool_flow::{Address, Offset};

use super::ini::{Ini, IniEntry, IniSection};
use crate::recording::error::DamageLog;
use crate::recording::image::CodeFile;
use crate::recording::{Error, Image, ImageKind, limits};

const WORLDS: u8 = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Dump {
    path: PathBuf,
    is_elf: bool,
    start: Address,
    len: u64,
    offset: Offset,
}

#[derive(Default)]
pub(super) struct Memories {
    pub images: Vec<Image>,
    numbers: HashMap<Vec<Dump>, i32>,
    /// By the path of the core's file.
    of_cores: HashMap<Option<PathBuf>, Vec<i32>>,
    /// The files that dumps name, where they are ELF files.
    programs: HashMap<PathBuf, Option<CodeFile>>,
    /// How many dumps all cores have. An ELF file counts as its segments.
    dump_count: usize,
}

impl Memories {
    /// The number of the memory of each world of a core.
    pub fn of_core(&mut self, core: Option<&Ini>, log: &mut DamageLog) -> Result<Vec<i32>, Error> {
        let key = core.map(|core| core.path.clone());
        if !self.of_cores.contains_key(&key) {
            let numbers = self.read(core, log)?;
            self.of_cores.insert(key.clone(), numbers);
        }
        Ok(self.of_cores[&key].clone())
    }

    fn read(&mut self, core: Option<&Ini>, log: &mut DamageLog) -> Result<Vec<i32>, Error> {
        let sections = core.into_iter().flat_map(|core| core.sections.iter().map(move |section| (core, section)));
        let mut dumps = Vec::new();
        for (core, section) in sections.filter(|(_, section)| section.name.starts_with("dump")) {
            dumps.extend(dump(core, section, &mut self.programs, log)?);
            if self.dump_count + dumps.len() > limits::SNAPSHOT_DUMPS {
                return Err(Error::past_limit(&core.path, 0, limits::SNAPSHOT_DUMPS, "dumps and segments"));
            }
        }
        self.dump_count += dumps.len();
        let seen_in =
            |world: u8| dumps.iter().filter(move |(_, worlds)| worlds >> world & 1 != 0).map(|(dump, _)| dump.clone());
        Ok((0..WORLDS).map(|world| self.number(seen_in(world).collect())).collect())
    }

    fn number(&mut self, dumps: Vec<Dump>) -> i32 {
        let next = self.numbers.len() as i32 + 1;
        *self.numbers.entry(dumps).or_insert_with_key(|dumps| {
            // Later images cover earlier ones, and the first dump of an address is the one that counts.
            for Dump { path, is_elf, start, len, offset } in dumps.iter().rev().cloned() {
                let kind = if is_elf { ImageKind::Elf } else { ImageKind::Dump };
                self.images.push(Image { pid: Some(next), path, kind, start, len, offset });
            }
            next
        })
    }
}

/// The parts of a file in memory, each with a bit for each world that sees it. None if the file may not be read.
fn dump(
    core: &Ini,
    section: &IniSection,
    programs: &mut HashMap<PathBuf, Option<CodeFile>>,
    log: &mut DamageLog,
) -> Result<Vec<(Dump, u16)>, Error> {
    let optional = |key| section.get(key).map_or(Ok(0), |entry| core.number(entry));
    let name = core.filled(core.need_in(section, "file")?)?;
    let path = match core.file(&name.value) {
        Ok(path) => path,
        Err(refusal) => {
            core.skip(name, &refusal.to_string(), log);
            return Ok(Vec::new());
        }
    };
    let (start, offset) = (Address(core.number(core.need_in(section, "address")?)?), optional("offset")?);
    let worlds = section.get("space").map_or(Ok(u16::MAX), |entry| worlds(core, entry))?;
    let open = || CodeFile::open(&core.access.files, &path).ok().filter(CodeFile::is_elf);
    let elf = programs.entry(path.clone()).or_insert_with(open);
    // An offset or a length picks bytes of the file, whatever they are.
    if let Some(elf) = elf.as_ref().filter(|_| offset == 0 && section.get("length").is_none()) {
        let start = if start == Address(0) && elf.is_fixed { elf.linked_address()? } else { start };
        let part = |Image { path, start, len, offset, .. }| (Dump { path, is_elf: true, start, len, offset }, worlds);
        return Ok(elf.place(None, start).map(part).collect());
    }
    let in_file = core.access.files.map(&path).ok().map(|bytes| (bytes.len() as u64).saturating_sub(offset));
    let len = match (optional("length")?, in_file) {
        (0, Some(in_file)) => in_file,
        (0, None) => {
            core.skip(name, "there is no such file", log);
            0
        }
        // A missing file of known length is still mapped, so that it is named if the trace enters it.
        (stated, in_file) => stated.min(in_file.unwrap_or(stated)),
    };
    Ok(vec![(Dump { path, is_elf: elf.is_some(), start, len, offset: Offset(offset) }, worlds)])
}

fn worlds(core: &Ini, space: &IniEntry) -> Result<u16, Error> {
    const ALL: &[u8] = &[0, 1, 2, 3];
    let (states, levels): (&[Security], &[u8]) = match space.value.to_uppercase().as_str() {
        "" | "ANY" | "P" => return Ok(u16::MAX),
        "N" | "NP" => (&[NonSecure], ALL),
        "S" | "SP" => (&[Secure], ALL),
        "R" => (&[Realm], ALL),
        "ROOT" => (&[Root], ALL),
        "EL1" => (&[NonSecure, Secure, Realm], &[0, 1]),
        "EL1N" => (&[NonSecure], &[0, 1]),
        "EL1S" => (&[Secure], &[0, 1]),
        "EL1R" => (&[Realm], &[0, 1]),
        "EL2" | "EL2N" | "H" => (&[NonSecure], &[2]),
        "EL2S" => (&[Secure], &[2]),
        "EL2R" => (&[Realm], &[2]),
        "EL3" => (&[NonSecure, Secure, Root], &[3]),
        _ => return Err(core.refuse(space, "this is no memory space, such as N, S, EL1N, EL2 or EL3")),
    };
    let each = states.iter().flat_map(|state| levels.iter().map(|&level| 1 << state.world(level)));
    Ok(each.sum())
}
