//! Finds the DWARF section that is to blame when a lookup fails. addr2line skips what it cannot parse, in silence.

use std::collections::{BTreeMap, BTreeSet};

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Reader as _, Section, Unit, UnitHeader};

use super::DwarfReader;

/// An entry is read by its abbreviation, so an error in one may lie in either.
const ENTRIES: &str = ".debug_info or .debug_abbrev";

/// The addresses for which a lookup failed or found nothing.
#[derive(Default)]
pub struct Misses {
    pub addresses: BTreeSet<u64>,
    /// All the line tables were asked for.
    pub everywhere: bool,
}

impl Misses {
    fn has_one_in(&self, range: gimli::Range) -> bool {
        self.addresses.range(range.begin..).next().is_some_and(|address| *address < range.end)
    }
}

/// The first fault in each section.
#[derive(Default)]
struct Faults(BTreeMap<&'static str, String>);

/// A phrase for each damaged section. Only the units that hold a miss are read to their ends.
pub fn faults(dwarf: &Dwarf<DwarfReader>, misses: &Misses) -> Vec<String> {
    let mut faults = Faults::default();
    faults.check_strings(".debug_str", dwarf.debug_str.reader());
    faults.check_strings(".debug_line_str", dwarf.debug_line_str.reader());
    if misses.everywhere || !misses.addresses.is_empty() {
        let spared = faults.note(".debug_aranges", units_without_a_miss(dwarf, misses)).unwrap_or_default();
        let mut headers = dwarf.units();
        while let Some(Some(header)) = faults.note(".debug_info", headers.next()) {
            if misses.everywhere || header.debug_info_offset().is_none_or(|unit| !spared.contains(&unit)) {
                faults.check_unit(dwarf, header, misses);
            }
        }
    }
    faults.0.into_iter().map(|(section, fault)| format!("{section}: {fault}")).collect()
}

impl Faults {
    fn note<T>(&mut self, section: &'static str, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|fault| _ = self.0.entry(section).or_insert_with(|| fault.to_string())).ok()
    }

    fn check_strings(&mut self, section: &'static str, strings: &[u8]) {
        let text = str::from_utf8(strings);
        self.note(section, text.map_err(|error| format!("the name at offset {:#x} is not UTF-8", error.valid_up_to())));
    }

    fn check_unit(
        &mut self,
        dwarf: &Dwarf<DwarfReader>,
        header: UnitHeader<DwarfReader>,
        misses: &Misses,
    ) -> Option<()> {
        let abbreviations = self.note(".debug_abbrev", dwarf.abbreviations(&header))?;
        let mut entries = header.entries(&abbreviations);
        let root = self.note(ENTRIES, entries.next_dfs())?;
        let root =
            self.note(ENTRIES, root.filter(|root| root.offset() == header.root_offset()).ok_or("a unit has no root"))?;
        if let Some(AttributeValue::DebugLineRef(offset)) = root.attr_value(gimli::DW_AT_stmt_list) {
            self.note(".debug_line", dwarf.debug_line.program(offset, header.address_size(), None, None))?;
        }
        let unit = self.note(".debug_info or .debug_addr", dwarf.unit(header.clone()))?;
        let lists = if header.version() >= 5 { ".debug_rnglists" } else { ".debug_ranges" };
        if self.note(lists, holds_a_miss(dwarf, &unit, misses))? {
            let read = self.note(".debug_line", read_rows(&unit));
            self.note(".debug_line", read.filter(|is_closed| *is_closed).ok_or("a sequence of rows has no end"));
            while let Some(entry) = self.note(ENTRIES, entries.next_dfs())? {
                let name = entry.attr_value(gimli::DW_AT_name).filter(|name| !is_in_supplement(name));
                self.note(".debug_str or .debug_str_offsets", name.map(|it| dwarf.attr_string(&unit, it)).transpose());
                self.note(lists, read_ranges(dwarf, &unit, entry.attr_value(gimli::DW_AT_ranges)));
            }
            let is_whole = self.note(ENTRIES, has_little_padding(&unit))?;
            self.note(".debug_info", is_whole.then_some(()).ok_or("a unit ends in a run of zeros"));
        }
        Some(())
    }
}

/// Zeros read as the ends of lists of entries, and so are no error to a parser.
fn has_little_padding(unit: &Unit<DwarfReader>) -> gimli::Result<bool> {
    const MOST_PADDING: isize = 16;
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() && entries.next_depth() >= -MOST_PADDING {
        if let Some(abbreviation) = entries.read_abbreviation()? {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(entries.is_empty())
}

fn is_in_supplement(name: &AttributeValue<DwarfReader>) -> bool {
    matches!(name, AttributeValue::DebugStrRefSup(_))
}

/// Those of which `.debug_aranges` says so.
fn units_without_a_miss(dwarf: &Dwarf<DwarfReader>, misses: &Misses) -> gimli::Result<BTreeSet<DebugInfoOffset>> {
    let (mut headers, mut units) = (dwarf.debug_aranges.headers(), BTreeSet::new());
    while let Some(header) = headers.next()? {
        dwarf.debug_info.reader().clone().skip(header.debug_info_offset().0)?;
        let (mut entries, mut holds) = (header.entries(), false);
        while let Some(entry) = entries.next()? {
            holds |= misses.has_one_in(entry.range());
        }
        units.extend((!holds).then_some(header.debug_info_offset()));
    }
    Ok(units)
}

fn read_ranges(
    dwarf: &Dwarf<DwarfReader>,
    unit: &Unit<DwarfReader>,
    list: Option<AttributeValue<DwarfReader>>,
) -> gimli::Result<()> {
    if let Some(mut ranges) = list.map(|list| dwarf.attr_ranges(unit, list)).transpose()?.flatten() {
        while ranges.next()?.is_some() {}
    }
    Ok(())
}

fn holds_a_miss(dwarf: &Dwarf<DwarfReader>, unit: &Unit<DwarfReader>, misses: &Misses) -> gimli::Result<bool> {
    let (mut ranges, mut holds) = (dwarf.unit_ranges(unit)?, misses.everywhere);
    while let Some(range) = ranges.next()? {
        holds |= misses.has_one_in(range);
    }
    Ok(holds)
}

/// Returns whether the last sequence of the unit's line table is closed.
fn read_rows(unit: &Unit<DwarfReader>) -> gimli::Result<bool> {
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return Ok(true) };
    let mut is_closed = true;
    while let Some((_, row)) = rows.next_row()? {
        is_closed = row.end_sequence();
    }
    Ok(is_closed)
}
