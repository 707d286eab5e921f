//! The namespaces and classes that a C++ declaration lies in.

use gimli::{AttributeValue, UnitOffset, UnitRef};

use super::DwarfReader;

const CXX: [gimli::DwLang; 6] = [
    gimli::DW_LANG_C_plus_plus,
    gimli::DW_LANG_C_plus_plus_03,
    gimli::DW_LANG_C_plus_plus_11,
    gimli::DW_LANG_C_plus_plus_14,
    gimli::DW_LANG_C_plus_plus_17,
    gimli::DW_LANG_C_plus_plus_20,
];
/// Those that are nested more deeply are left out.
const DEEPEST: usize = 32;

struct Namespace {
    start: UnitOffset,
    end: UnitOffset,
    /// The index of the one around it.
    parent: Option<usize>,
}

/// Those of one unit, in order of offset. An entry does not point to its parent, so the unit is read once to find them.
#[derive(Default)]
pub struct Namespaces(Vec<Namespace>);

impl Namespaces {
    pub fn of(unit: UnitRef<'_, DwarfReader>) -> Namespaces {
        let language = || unit.entries().next_dfs().ok()??.attr_value(gimli::DW_AT_language);
        let is_cxx = matches!(language(), Some(AttributeValue::Language(language)) if CXX.contains(&language));
        Namespaces(is_cxx.then(|| read(unit).ok()).flatten().unwrap_or_default())
    }

    /// What goes before the name of the entry at `offset`, such as `ex::Book::`.
    pub fn qualifier(&self, unit: UnitRef<'_, DwarfReader>, offset: UnitOffset) -> String {
        let last = self.0.partition_point(|it| it.start < offset).checked_sub(1);
        let around = std::iter::successors(last, |index| self.0[*index].parent).map(|index| &self.0[index]);
        let name = |namespace: &Namespace| {
            let entry = unit.entry(namespace.start).ok()?;
            match entry.attr_value(gimli::DW_AT_name) {
                Some(name) => Some(String::from_utf8_lossy(&unit.attr_string(name).ok()?).into_owned()),
                None => (entry.tag() == gimli::DW_TAG_namespace).then(|| "(anonymous namespace)".into()),
            }
        };
        around.filter(|it| offset < it.end).filter_map(name).fold(String::new(), |inner, name| name + "::" + &inner)
    }
}

fn read(unit: UnitRef<'_, DwarfReader>) -> gimli::Result<Vec<Namespace>> {
    let (mut all, mut open) = (Vec::<Namespace>::new(), Vec::<(isize, usize)>::new());
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (depth, start) = (entries.next_depth(), entries.next_offset());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        while let Some((_, index)) = open.pop_if(|outer| outer.0 >= depth) {
            all[index].end = start;
        }
        let tags =
            [gimli::DW_TAG_namespace, gimli::DW_TAG_class_type, gimli::DW_TAG_structure_type, gimli::DW_TAG_union_type];
        if abbreviation.has_children() && tags.contains(&abbreviation.tag()) && open.len() < DEEPEST {
            all.push(Namespace { start, end: UnitOffset(usize::MAX), parent: open.last().map(|outer| outer.1) });
            open.push((depth, all.len() - 1));
        }
    }
    Ok(all)
}
