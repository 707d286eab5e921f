//! The functions of a recording, from the symbol tables of its files and from its copy of kallsyms.
//!
//! Addresses are randomised, so one table serves all processes. Where two do collide, neither function is judged.

use crate::common::files;
use crate::system::mappings::{self, Mapping};
use anyhow::Result;
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

/// The kernel's thunks and trampolines, which a call or a return only passes through.
const THUNKS: [&str; 4] = ["_thunk", "__SCT__", "srso_", "retbleed_"];
const PADDING: &str = "__pfx_";

/// The index of a function in [`Functions::names`].
pub type FunctionId = usize;

/// What a branch can find at its target.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Landing {
    Entry(FunctionId),
    /// The rest of a function, a cold part or a thunk.
    Inside,
    /// Code without a symbol, such as a PLT stub.
    Unnamed,
}

/// The symbols at one address.
#[derive(Default)]
struct Extent {
    end: u64,
    names: BTreeSet<String>,
}

/// The table of all functions.
#[derive(Default)]
pub struct Functions {
    extents: BTreeMap<u64, Extent>,
    entries: HashMap<u64, FunctionId>,
    /// Each function's names. Functions of the same names are one, as they are to `calls`.
    pub names: Vec<Vec<String>>,
    /// Those that share addresses with another.
    pub collided: BTreeSet<FunctionId>,
}

fn file_symbols(file: &[u8], mapping: &Mapping) -> Result<BTreeMap<u64, Extent>> {
    let elf = object::File::parse(file)?;
    let mut extents = BTreeMap::<u64, Extent>::new();
    for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text && it.size() > 0)
    {
        let offset = elf.segments().find_map(|segment| {
            let within = symbol.address().checked_sub(segment.address()).filter(|within| *within < segment.size())?;
            (segment.file_range().0 + within).checked_sub(mapping.offset)
        });
        if let Some(start) = offset.filter(|offset| *offset < mapping.len).map(|offset| mapping.address + offset) {
            let extent = extents.entry(start).or_default();
            extent.end = extent.end.max(start + symbol.size());
            extent.names.insert(symbol.name()?.into());
        }
    }
    Ok(extents)
}

fn kernel_symbols(kallsyms: &str) -> BTreeMap<u64, Extent> {
    let mut extents = BTreeMap::<u64, Extent>::new();
    for mut words in kallsyms.lines().map(str::split_whitespace) {
        let address = words.next().and_then(|word| u64::from_str_radix(word, 16).ok());
        if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) = (address, words.next(), words.next()) {
            extents.entry(address).or_default().names.insert(name.into());
        }
    }
    let mut end = u64::MAX;
    for (start, extent) in extents.iter_mut().rev() {
        extent.end = std::mem::replace(&mut end, *start);
    }
    extents
}

impl Functions {
    pub fn read(recording: &Path) -> Result<Functions> {
        let mut tables = Vec::new();
        for mapping in mappings::read(recording)? {
            let path = recording.join("root").join(&mapping.path);
            if path.is_file() {
                tables.push(file_symbols(&files::read(&path)?, &mapping)?);
            }
        }
        let kallsyms = recording.join("perf.data/kcore_dir/kallsyms");
        if kallsyms.exists() {
            tables.push(kernel_symbols(&files::read_text(&kallsyms)?));
        }
        Ok(Functions::of(tables))
    }

    fn of(tables: Vec<BTreeMap<u64, Extent>>) -> Functions {
        let (mut functions, mut ids) = (Functions::default(), HashMap::new());
        for table in tables {
            // Under `retbleed=stuff` a call enters the padding before a function, and runs on into that.
            let mut padding = None;
            for (start, extent) in table {
                let is_piece = |name: &String| name.contains(".cold") || THUNKS.iter().any(|part| name.contains(part));
                if extent.names.iter().all(|name| name.starts_with(PADDING)) {
                    padding = Some(start);
                } else if let (first, false) = (padding.take().unwrap_or(start), extent.names.iter().any(is_piece)) {
                    let names: Vec<String> = extent.names.iter().cloned().collect();
                    let id = *ids.entry(names).or_insert_with_key(|names| {
                        functions.names.push(names.clone());
                        functions.names.len() - 1
                    });
                    for address in first..=start {
                        if let Some(other) = functions.entries.insert(address, id).filter(|other| *other != id) {
                            functions.collided.extend([id, other]);
                        }
                    }
                }
                functions.extents.insert(start, extent);
            }
        }
        functions
    }

    fn extent(&self, address: u64) -> Option<(&u64, &Extent)> {
        self.extents.range(..=address).next_back().filter(|(_, extent)| address < extent.end)
    }

    pub fn landing(&self, address: u64) -> Landing {
        match self.entries.get(&address) {
            Some(id) => Landing::Entry(*id),
            None if self.extent(address).is_some() => Landing::Inside,
            None => Landing::Unnamed,
        }
    }

    pub fn describe(&self, address: u64) -> String {
        let named = self.extent(address).and_then(|(start, extent)| Some((extent.names.last()?, address - start)));
        named.map_or_else(|| format!("{address:x}"), |(name, offset)| format!("{name}+{offset:#x}"))
    }

    #[cfg(test)]
    pub fn of_kallsyms(kallsyms: &str) -> Functions {
        Functions::of(vec![kernel_symbols(kallsyms)])
    }
}
