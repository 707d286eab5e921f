//! What addr2line leaves out of the line tables: discriminators, which tell apart the blocks of one line, and where
//! statements begin.

use std::cell::OnceCell;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use gimli::{Dwarf, DwoId, IncompleteLineProgram, Unit, UnitRef};
use rustc_hash::FxHashMap;

use super::DwarfReader;
use super::lines::Line;

#[derive(Default)]
pub struct LineTables {
    /// For each line table, the sorted ranges whose discriminator is not zero.
    runs: FxHashMap<usize, Vec<DiscriminatorRun>>,
    /// For each line table, by address and then in the table's order.
    statements: FxHashMap<usize, Vec<StatementRow>>,
    skeletons: Skeletons,
}

/// The line table of a split unit stays in the program.
#[derive(Default)]
struct Skeletons(OnceCell<FxHashMap<DwoId, Unit<DwarfReader>>>);

/// Which statements of a unit to find.
pub enum Statements {
    At(u64),
    /// In any file.
    On(RangeInclusive<u32>),
}

struct StatementRow {
    address: u64,
    file: u64,
    line: u32,
}

struct DiscriminatorRun {
    start: u64,
    end: u64,
    discriminator: u32,
}

impl LineTables {
    /// `unit` holds `address`, and is of `dwarf` or split from it.
    pub fn discriminator(
        &mut self,
        dwarf: &Dwarf<DwarfReader>,
        unit: UnitRef<'_, DwarfReader>,
        address: u64,
    ) -> Option<u32> {
        let program = self.skeletons.owner(dwarf, unit)?.unit.line_program.as_ref()?;
        let runs = self.runs.entry(program.header().offset().0).or_insert_with(|| runs(program.clone()));
        let run = runs[..runs.partition_point(|run| run.start <= address)].last()?;
        (address < run.end).then_some(run.discriminator)
    }

    /// Each with its address. Those at one address are in the order of the program.
    pub fn statements(
        &mut self,
        dwarf: &Dwarf<DwarfReader>,
        unit: UnitRef<'_, DwarfReader>,
        wanted: &Statements,
    ) -> Option<Vec<(u64, Line)>> {
        let owner = self.skeletons.owner(dwarf, unit)?;
        let program = owner.unit.line_program.as_ref()?;
        let rows = self.statements.entry(program.header().offset().0).or_insert_with(|| statements(program.clone()));
        let line = |row: &StatementRow| {
            Some((row.address, Line { file: file_path(owner, row.file)?.into(), line: row.line, discriminator: 0 }))
        };
        Some(match wanted {
            Statements::At(address) => {
                let rows = rows[rows.partition_point(|row| row.address < *address)..].iter();
                rows.take_while(|row| row.address == *address).filter_map(line).collect()
            }
            Statements::On(lines) => rows.iter().filter(|row| lines.contains(&row.line)).filter_map(line).collect(),
        })
    }
}

impl Skeletons {
    /// The unit that has the line table of `unit`.
    fn owner<'a>(
        &'a self,
        dwarf: &'a Dwarf<DwarfReader>,
        unit: UnitRef<'a, DwarfReader>,
    ) -> Option<UnitRef<'a, DwarfReader>> {
        let Some(id) = unit.dwo_id else { return Some(unit) };
        let skeletons = self.0.get_or_init(|| {
            let mut headers = dwarf.units();
            let units = std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
            units.filter_map(|unit| Some((unit.dwo_id?, unit))).collect()
        });
        Some(skeletons.get(&id)?.unit_ref(dwarf))
    }
}

pub fn file_path(unit: UnitRef<'_, DwarfReader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // The first directory is the unit's own.
    let folder =
        file.directory(header).filter(|_| file.directory_index() != 0).and_then(|it| unit.attr_string(it).ok());
    let parts = [unit.comp_dir.clone(), folder, Some(unit.attr_string(file.path_name()).ok()?)].into_iter().flatten();
    let path = PathBuf::from_iter(parts.map(|part| String::from_utf8_lossy(&part).into_owned()));
    Some(crate::dso::normal_path(&path.to_string_lossy()).to_string_lossy().into())
}

fn statements(program: IncompleteLineProgram<DwarfReader>) -> Vec<StatementRow> {
    let (mut rows, mut statements) = (program.rows(), Vec::new());
    while let Ok(Some((_, row))) = rows.next_row() {
        let (address, file) = (row.address(), row.file_index());
        let line = row.line().filter(|_| row.is_stmt() && !row.end_sequence());
        statements.extend(line.map(|line| StatementRow { address, file, line: line.get() as u32 }));
    }
    statements.sort_by_key(|row| row.address);
    statements
}

fn runs(program: IncompleteLineProgram<DwarfReader>) -> Vec<DiscriminatorRun> {
    let (mut rows, mut runs, mut open) = (program.rows(), Vec::new(), None);
    while let Ok(Some((_, row))) = rows.next_row() {
        let end = row.address();
        runs.extend(open.filter(|&(start, _)| start < end).map(|(start, discriminator)| DiscriminatorRun {
            start,
            end,
            discriminator,
        }));
        open = (!row.end_sequence() && row.discriminator() != 0).then_some((end, row.discriminator() as u32));
    }
    runs.sort_by_key(|run| run.start);
    runs
}
