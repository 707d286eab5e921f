//! Source lines and inlined functions, by link-time address.

pub mod inlined;
mod namespaces;
pub mod scopes;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use addr2line::{Context, Location, LookupContinuation, LookupResult};
use gimli::{AttributeValue, Dwarf, DwarfPackage, Section, UnitOffset, UnitRef};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;

use self::scopes::FunctionCopies;
use super::audit::{self, Misses};
use super::budget::Evictable;
use super::line_tables::{LineTables, Statements};
use super::object_files::ObjectFiles;
use super::{Companions, DwarfReader};
use crate::dso::Finder;
use crate::dso::elf::Elf;
use crate::dso::symbols::demangle::demangle;

/// A declaration is two references away at most: from a concrete function to the abstract one, and on to a class.
const MOST_REFERENCES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub file: Arc<str>,
    /// Zero for code that belongs to no line.
    pub line: u32,
    pub discriminator: u32,
}

/// One of the functions that an instruction belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InlineFrame {
    pub function: Option<String>,
    /// The name in the symbol table, for a language that mangles.
    pub mangled: Option<String>,
    /// The line of the instruction in the innermost frame, and that of the call in the others.
    pub line: Option<Line>,
    /// The line on which the function is declared.
    pub declared_at: Option<u32>,
}

/// Units are parsed on first use, once for all workers, which takes a lock. Callers keep what they look up.
pub struct Lines {
    parsed: Arc<Mutex<(Context<DwarfReader>, DebugData)>>,
    finder: Arc<Finder>,
    /// That of the sections, once they are decompressed.
    size: usize,
    file: Elf,
    object_files: OnceLock<Option<ObjectFiles>>,
}

/// All that a lookup needs beside the context, from which its results borrow.
struct DebugData {
    dwarf: Arc<Dwarf<DwarfReader>>,
    /// `dwarf` and the context have been emptied to make room for those of other files.
    is_evicted: bool,
    companions: Companions,
    package: Option<DwarfPackage<DwarfReader>>,
    tables: LineTables,
    copies: FunctionCopies,
    files: FxHashSet<Arc<str>>,
    misses: Misses,
    /// The first error of a lookup, which does not say in which section it lies.
    error: Option<gimli::Error>,
    /// The first split unit that could not be had.
    lost_unit: Option<PathBuf>,
}

impl Lines {
    pub fn open(file: &Elf, companions: Companions) -> anyhow::Result<Lines> {
        let (context, dwarf) = parse(companions.open(file)?)?;
        let sections = [dwarf.debug_info.reader(), dwarf.debug_line.reader(), dwarf.debug_str.reader()];
        let (size, finder) = (sections.iter().map(|section| section.len()).sum(), Arc::clone(&companions.finder));
        let state = DebugData {
            dwarf,
            is_evicted: false,
            package: companions.package(),
            companions,
            tables: LineTables::default(),
            copies: FunctionCopies::default(),
            files: FxHashSet::default(),
            misses: Misses::default(),
            error: None,
            lost_unit: None,
        };
        let parsed = Arc::new(Mutex::new((context, state)));
        Ok(Lines { parsed, finder, size, file: file.clone(), object_files: OnceLock::new() })
    }

    fn lock(&self) -> MutexGuard<'_, (Context<DwarfReader>, DebugData)> {
        self.finder.debug_budget.admit(&self.parsed, self.size);
        let mut parsed = self.parsed.lock();
        let (context, state) = &mut *parsed;
        if std::mem::take(&mut state.is_evicted)
            && let Ok(again) = state.companions.open(&self.file).and_then(parse)
        {
            (*context, state.dwarf) = again;
            state.package = state.companions.package();
        }
        parsed
    }

    /// What has kept the lookups so far from an answer.
    pub fn faults(&self) -> Vec<String> {
        let state = &self.lock().1;
        let mut faults = audit::faults(&state.dwarf, &state.misses);
        if self.file.section(".gnu_debugaltlink").is_some() && state.dwarf.sup().is_none() {
            faults.push("the file that .gnu_debugaltlink names is missing, damaged or from another build".into());
        }
        faults.extend(state.error.filter(|_| faults.is_empty()).map(|error| error.to_string()));
        let lost = |path: &PathBuf| format!("{} is missing, damaged or from another build", path.display());
        faults.extend(state.lost_unit.as_ref().map(lost));
        faults
    }

    pub fn line(&self, address: u64) -> Option<Line> {
        let (context, state) = &mut *self.lock();
        let location = state.noting(context.find_location(address)).flatten();
        let line = location.and_then(|location| state.line_at(context, address, &location));
        state.misses.addresses.extend(line.is_none().then_some(address));
        line
    }

    /// Of the unit that holds `address`.
    pub fn statements(&self, address: u64, wanted: &Statements) -> Option<Vec<(u64, Line)>> {
        let (context, state) = &mut *self.lock();
        let unit = state.unit(context, address)?;
        state.tables.statements(&state.dwarf, unit, wanted)
    }

    /// The path and the line as GNU addr2line gives them.
    pub fn as_by_binutils(&self, address: u64) -> Option<(String, u32)> {
        let Some(Line { file, line, .. }) = self.line(address) else {
            return Some((
                self.object_files.get_or_init(|| ObjectFiles::of(&self.file)).as_ref()?.name_at(address)?,
                0,
            ));
        };
        let (context, state) = &mut *self.lock();
        let folder = state.unit(context, address).and_then(|unit| doubled_folder(unit, &file));
        Some((folder.unwrap_or_default() + &file, line))
    }

    /// Innermost first.
    pub fn frames(&self, address: u64, demangles: bool) -> Vec<InlineFrame> {
        let (context, state) = &mut *self.lock();
        let (unit, found) = (state.unit(context, address), state.complete(context.find_frames(address)));
        let mut found = state.noting(found);
        let mut frames = Vec::new();
        while let Some(frame) = found.as_mut().and_then(|found| state.noting(found.next())?) {
            let mangled = frame.function.as_ref().map(|function| String::from_utf8_lossy(&function.name).into_owned());
            let entry = unit.zip(frame.dw_die_offset);
            let line = frame.location.and_then(|location| match frames.is_empty() {
                true => state.line_at(context, address, &location),
                false => state.line(&location, 0),
            });
            frames.push(InlineFrame {
                function: mangled.as_deref().filter(|_| demangles).and_then(demangle).or_else(|| mangled.clone()),
                mangled,
                line,
                declared_at: entry.and_then(|(unit, entry)| declaration(unit, entry)),
            });
        }
        let is_whole = frames.last().is_some_and(|frame| frame.function.is_some() && frame.line.is_some());
        state.misses.addresses.extend((!is_whole).then_some(address));
        frames
    }

    /// Every row of the line tables.
    pub fn rows(&self) -> Vec<(Range<u64>, Line)> {
        let (context, state) = &mut *self.lock();
        state.misses.everywhere = true;
        state.noting(context.parse_lines());
        let rows = state.noting(context.find_location_range(0, u64::MAX)).into_iter().flatten();
        let row = |(start, size, location): (u64, u64, Location)| {
            Some((start..start.saturating_add(size), state.line_at(context, start, &location)?))
        };
        rows.filter_map(row).collect()
    }
}

fn parse(dwarf: Dwarf<DwarfReader>) -> anyhow::Result<(Context<DwarfReader>, Arc<Dwarf<DwarfReader>>)> {
    let dwarf = Arc::new(dwarf);
    let context = Context::from_arc_dwarf(Arc::clone(&dwarf)).map_err(|error| {
        let faults = audit::faults(&dwarf, &Misses { everywhere: true, ..Misses::default() });
        anyhow::Error::msg(if faults.is_empty() { error.to_string() } else { faults.join("; ") })
    })?;
    Ok((context, dwarf))
}

impl Evictable for Mutex<(Context<DwarfReader>, DebugData)> {
    fn evict(&self) {
        let nothing = Dwarf::load(|_| anyhow::Ok(DwarfReader::new(Vec::new().into(), Default::default())));
        let (Ok(empty), (context, state)) = (nothing.and_then(parse), &mut *self.lock()) else { return };
        (*context, state.dwarf) = empty;
        (state.package, state.tables, state.is_evicted) = (None, LineTables::default(), true);
        state.copies.close_units();
    }
}

impl DebugData {
    fn noting<T>(&mut self, result: gimli::Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.error.get_or_insert(error)).ok()
    }

    fn complete<L: LookupContinuation<Buf = DwarfReader>>(&mut self, lookup: LookupResult<L>) -> L::Output {
        self.companions.complete(self.package.as_ref(), lookup, |path| {
            self.lost_unit.get_or_insert_with(|| path.to_owned());
        })
    }

    fn unit<'a>(&mut self, context: &'a Context<DwarfReader>, address: u64) -> Option<UnitRef<'a, DwarfReader>> {
        self.complete(context.find_dwarf_and_unit(address))
    }

    fn line_at(&mut self, context: &Context<DwarfReader>, address: u64, location: &Location) -> Option<Line> {
        let unit = self.unit(context, address);
        let discriminator = unit.and_then(|unit| self.tables.discriminator(&self.dwarf, unit, address));
        self.line(location, discriminator.unwrap_or(0))
    }

    fn line(&mut self, location: &Location, discriminator: u32) -> Option<Line> {
        let name = location.file?;
        let file = self.files.get(name).cloned().unwrap_or_else(|| {
            let file = Arc::<str>::from(name);
            self.files.insert(Arc::clone(&file));
            file
        });
        Some(Line { file, line: location.line.unwrap_or(0), discriminator })
    }
}

/// In DWARF 5 the first directory is the unit's own. If that is relative, binutils joins it to itself.
fn doubled_folder(unit: UnitRef<'_, DwarfReader>, path: &str) -> Option<String> {
    let header = unit.line_program.as_ref().map(|program| program.header()).filter(|header| header.version() >= 5)?;
    let folder = format!("{}/", str::from_utf8(unit.comp_dir.as_ref()?).ok()?);
    let name = path.strip_prefix(&folder).filter(|_| !folder.starts_with('/'))?;
    let mut in_folder = header.file_names().iter().filter(|file| file.directory_index() == 0);
    in_folder
        .any(|file| unit.attr_string(file.path_name()).is_ok_and(|other| *other == *name.as_bytes()))
        .then_some(folder)
}

fn declaration(unit: UnitRef<'_, DwarfReader>, mut offset: UnitOffset) -> Option<u32> {
    for _ in 0..MOST_REFERENCES {
        let entry = unit.entry(offset).ok()?;
        if let Some(line) = entry.attr_value(gimli::DW_AT_decl_line) {
            return line.udata_value()?.try_into().ok();
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let AttributeValue::UnitRef(next) = origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))? else {
            return None;
        };
        offset = next;
    }
    None
}
