//! The discriminators of the line tables, which tell apart the blocks of one line. addr2line leaves them out.

use std::cell::OnceCell;

use gimli::{Dwarf, DwoId, IncompleteLineProgram, UnitRef};
use rustc_hash::FxHashMap;

use super::DwarfReader;

#[derive(Default)]
pub struct Discriminators {
    /// For each line table, the sorted ranges whose discriminator is not zero.
    tables: FxHashMap<usize, Vec<DiscriminatorRun>>,
    /// The line table of a split unit stays in the program.
    skeletons: OnceCell<FxHashMap<DwoId, IncompleteLineProgram<DwarfReader>>>,
}

struct DiscriminatorRun {
    start: u64,
    end: u64,
    discriminator: u32,
}

impl Discriminators {
    /// `unit` holds `address`, and is of `dwarf` or split from it.
    pub fn find(&mut self, dwarf: &Dwarf<DwarfReader>, unit: UnitRef<'_, DwarfReader>, address: u64) -> Option<u32> {
        let program = match unit.dwo_id {
            Some(id) => self.skeletons.get_or_init(|| skeletons(dwarf)).get(&id)?,
            None => unit.line_program.as_ref()?,
        };
        let runs = self.tables.entry(program.header().offset().0).or_insert_with(|| runs(program.clone()));
        let run = runs[..runs.partition_point(|run| run.start <= address)].last()?;
        (address < run.end).then_some(run.discriminator)
    }
}

fn skeletons(dwarf: &Dwarf<DwarfReader>) -> FxHashMap<DwoId, IncompleteLineProgram<DwarfReader>> {
    let mut headers = dwarf.units();
    let units = std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
    units.filter_map(|unit| unit.dwo_id.zip(unit.line_program)).collect()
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
