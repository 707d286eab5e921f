//! Source lines and inlined functions, by link-time address.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use addr2line::Context;
use gimli::{AttributeValue, DwarfPackage, UnitOffset, UnitRef};
use rustc_hash::FxHashSet;

use super::demangle::demangle;
use super::dwarf::{Companions, Reader};
use super::elf::Elf;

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
pub struct Frame {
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
    state: Mutex<State>,
    companions: Companions,
    package: Option<DwarfPackage<Reader>>,
}

struct State {
    context: Context<Reader>,
    files: FxHashSet<Arc<str>>,
    /// The first fault only.
    fault: Option<String>,
}

impl Lines {
    pub fn open(file: &Elf, companions: Companions) -> anyhow::Result<Lines> {
        let context = Context::from_dwarf(companions.open(file)?)?;
        let state = Mutex::new(State { context, files: FxHashSet::default(), fault: None });
        Ok(Lines { state, package: companions.package(), companions })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fault(&self) -> Option<String> {
        self.lock().fault.clone()
    }

    pub fn line(&self, address: u64) -> Option<Line> {
        let State { context, files, fault } = &mut *self.lock();
        to_line(files, &noting(fault, context.find_location(address))??)
    }

    /// Innermost first.
    pub fn frames(&self, address: u64, demangles: bool) -> Vec<Frame> {
        let State { context, files, fault } = &mut *self.lock();
        let package = self.package.as_ref();
        let unit = self.companions.complete(package, context.find_dwarf_and_unit(address), |path| {
            fault.get_or_insert_with(|| format!("{} is missing or from another build", path.display()));
        });
        let found = self.companions.complete(package, context.find_frames(address), |_| {});
        let Some(mut found) = noting(fault, found) else { return Vec::new() };
        let mut frames = Vec::new();
        while let Some(Some(frame)) = noting(fault, found.next()) {
            let mangled = frame.function.as_ref().map(|function| String::from_utf8_lossy(&function.name).into_owned());
            frames.push(Frame {
                function: mangled.as_deref().filter(|_| demangles).and_then(demangle).or_else(|| mangled.clone()),
                mangled,
                line: frame.location.and_then(|location| to_line(files, &location)),
                declared_at: unit.zip(frame.dw_die_offset).and_then(|(unit, entry)| declaration(unit, entry)),
            });
        }
        frames
    }

    /// The rows of the line tables that overlap `range`.
    pub fn rows(&self, range: Range<u64>) -> Vec<(Range<u64>, Line)> {
        let State { context, files, fault } = &mut *self.lock();
        noting(fault, context.parse_lines());
        let rows = noting(fault, context.find_location_range(range.start, range.end)).into_iter().flatten();
        rows.filter_map(|(start, size, location)| Some((start..start.saturating_add(size), to_line(files, &location)?)))
            .collect()
    }
}

fn noting<T>(fault: &mut Option<String>, result: gimli::Result<T>) -> Option<T> {
    result.map_err(|error| _ = fault.get_or_insert_with(|| error.to_string())).ok()
}

fn to_line(files: &mut FxHashSet<Arc<str>>, location: &addr2line::Location) -> Option<Line> {
    let name = location.file?;
    let file = files.get(name).cloned().unwrap_or_else(|| {
        let file = Arc::<str>::from(name);
        files.insert(Arc::clone(&file));
        file
    });
    Some(Line { file, line: location.line.unwrap_or(0), discriminator: 0 })
}

fn declaration(unit: UnitRef<'_, Reader>, mut offset: UnitOffset) -> Option<u32> {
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
