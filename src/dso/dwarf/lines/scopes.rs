//! Which copy of which function an instruction belongs to, as coverage and compilers tell them apart.

use std::cell::OnceCell;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, DwoId, Unit, UnitHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::namespaces::Namespaces;
use super::{DwarfReader, Line, Lines, MOST_REFERENCES};
use crate::dso::dwarf::line_tables::file_path;

/// The code that a compiler made of a function, on its own or inlined at one call.
pub struct FunctionCopy {
    /// Tells it from the other copies in its file.
    pub number: usize,
    /// The linkage name, or the plain name if the debug data has none.
    pub name: Option<String>,
    pub declared_at: Option<u32>,
    /// The path of the file that declares it.
    pub declared_in: Option<String>,
    /// Such as `ex::Book::`, for a C++ function without a linkage name. GCC gives none to what is local to its file.
    pub qualifier: String,
    /// That of the call at which it is inlined.
    call_discriminator: u32,
}

impl FunctionCopy {
    /// The file that declares it, without its folder.
    pub fn file_name(&self) -> Option<&str> {
        self.declared_in.as_deref()?.rsplit(['/', '\\']).next()
    }
}

/// Where an instruction lies in one copy of a function.
pub struct InlineScope {
    pub copy: Arc<FunctionCopy>,
    /// The line of the instruction in the innermost scope, and that of the call in the others.
    pub line: Option<Line>,
}

/// The copies that have been met so far.
#[derive(Default)]
pub struct FunctionCopies {
    /// By split unit, unit and entry.
    known: FxHashMap<(Option<DwoId>, Option<DebugInfoOffset>, UnitOffset), Arc<FunctionCopy>>,
    /// In order of offset. Link-time optimisation leaves declarations in other units than their code.
    headers: OnceCell<Vec<UnitHeader<DwarfReader>>>,
    /// By position in `headers`.
    units: FxHashMap<usize, Option<Arc<Unit<DwarfReader>>>>,
    namespaces: FxHashMap<(Option<DwoId>, Option<DebugInfoOffset>), Namespaces>,
}

impl Lines {
    /// Outermost first.
    pub fn scopes(&self, address: u64) -> Vec<InlineScope> {
        let (context, state) = &mut *self.lock();
        let (Some(unit), found) = (state.unit(context, address), state.complete(context.find_frames(address))) else {
            return Vec::new();
        };
        let mut found = state.noting(found);
        let mut scopes = Vec::<InlineScope>::new();
        while let Some(frame) = found.as_mut().and_then(|found| state.noting(found.next())?) {
            let Some(entry) = frame.dw_die_offset else { break };
            let line = frame.location.and_then(|location| match scopes.last() {
                None => state.line_at(context, address, &location),
                Some(callee) => state.line(&location, callee.copy.call_discriminator),
            });
            let name = frame.function.as_ref().map(|function| &*function.name);
            scopes.push(InlineScope { copy: state.copies.get(unit, entry, name), line });
        }
        scopes.reverse();
        scopes
    }

    /// How the compiler of the code at `address` names itself.
    pub fn producer(&self, address: u64) -> Option<String> {
        let (context, state) = &mut *self.lock();
        let unit = state.unit(context, address)?;
        let producer = unit.entries().next_dfs().ok()??.attr_value(gimli::DW_AT_producer)?;
        Some(String::from_utf8_lossy(&unit.attr_string(producer).ok()?).into())
    }
}

impl FunctionCopies {
    /// Lets go of the sections. The copies keep their numbers.
    pub fn close_units(&mut self) {
        *self = FunctionCopies { known: std::mem::take(&mut self.known), ..FunctionCopies::default() };
    }

    fn get(&mut self, unit: UnitRef<'_, DwarfReader>, offset: UnitOffset, name: Option<&[u8]>) -> Arc<FunctionCopy> {
        let key = (unit.dwo_id, unit.header.debug_info_offset(), offset);
        if let Some(copy) = self.known.get(&key) {
            return Arc::clone(copy);
        }
        let discriminator =
            unit.entry(offset).ok().and_then(|it| it.attr_value(gimli::DW_AT_GNU_discriminator)?.udata_value());
        let mut copy = FunctionCopy {
            number: self.known.len(),
            name: name.map(|name| String::from_utf8_lossy(name).into()),
            declared_at: None,
            declared_in: None,
            qualifier: String::new(),
            call_discriminator: discriminator.unwrap_or(0) as u32,
        };
        self.read_declaration(unit, offset, &mut copy);
        Arc::clone(self.known.entry(key).or_insert(Arc::new(copy)))
    }

    /// An entry states only what differs from the entry that it refers to.
    fn read_declaration(
        &mut self,
        home: UnitRef<'_, DwarfReader>,
        mut offset: UnitOffset,
        copy: &mut FunctionCopy,
    ) -> Option<()> {
        let mut other: Option<Arc<Unit<DwarfReader>>> = None;
        for _ in 0..MOST_REFERENCES {
            let unit = other.as_ref().map_or(home, |unit| unit.unit_ref(home.dwarf));
            let entry = unit.entry(offset).ok()?;
            let line = || entry.attr_value(gimli::DW_AT_decl_line)?.udata_value()?.try_into().ok();
            copy.declared_at = copy.declared_at.or_else(line);
            if let (None, Some(AttributeValue::FileIndex(file))) =
                (&copy.declared_in, entry.attr_value(gimli::DW_AT_decl_file))
            {
                copy.declared_in = file_path(unit, file);
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
                None if copy.name.as_ref().is_some_and(|name| !name.starts_with("_Z")) => {
                    let known = self.namespaces.entry((unit.dwo_id, unit.header.debug_info_offset()));
                    copy.qualifier = known.or_insert_with(|| Namespaces::of(unit)).qualifier(unit, offset);
                    break;
                }
                Some(AttributeValue::UnitRef(next)) => offset = next,
                Some(AttributeValue::DebugInfoRef(next)) if home.dwo_id.is_none() => {
                    let unit = self.unit_at(home.dwarf, next)?;
                    offset = next.to_unit_offset(&unit.header)?;
                    other = Some(unit);
                }
                _ => break,
            }
        }
        Some(())
    }

    fn unit_at(&mut self, dwarf: &Dwarf<DwarfReader>, offset: DebugInfoOffset) -> Option<Arc<Unit<DwarfReader>>> {
        let headers = self.headers.get_or_init(|| {
            let mut headers = dwarf.units();
            std::iter::from_fn(|| headers.next().ok()?).collect()
        });
        let index = headers.partition_point(|header| header.debug_info_offset() <= Some(offset)).checked_sub(1)?;
        self.units.entry(index).or_insert_with(|| dwarf.unit(headers[index].clone()).ok().map(Arc::new)).clone()
    }
}
