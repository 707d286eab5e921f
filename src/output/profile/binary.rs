//! Which binary a profile is for, and its counts over several recordings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use unspool_flow::{Flags, Offset};

use crate::analysis::{EdgeCounts, FileCounts, WHOLE_FILE};
use crate::decode::Session;
use crate::dso::{Dso, Executable};
use crate::machine::{DsoId, Location};
use crate::recording::BuildId;

/// Tells a binary in any recording.
#[derive(Clone)]
pub struct Identity {
    /// Without its folder.
    pub name: String,
    pub build_id: Option<BuildId>,
    /// The file of `--binary`.
    file: Option<(PathBuf, Executable)>,
}

impl Identity {
    pub fn of_file(path: &Path, file: Executable) -> Identity {
        Identity {
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            build_id: file.build_id(),
            file: Some((path.into(), file)),
        }
    }

    /// The file that ran most, unless that is a library or the kernel and some program ran too.
    pub fn of_main_program(session: &Session, counts: &EdgeCounts) -> Option<Identity> {
        let is_program = |dso: &Dso| {
            let name = dso.short_name();
            !(dso.is_kernel() || name.starts_with('[') || name.ends_with(".so") || name.contains(".so."))
        };
        let ran = counts.files.iter().filter(|(_, file)| file.total != 0);
        let (dso, _) = ran
            .map(|(dso, file)| (session.machine.dso(*dso), file.total))
            .max_by_key(|(dso, total)| (is_program(dso), *total))?;
        Some(Identity { name: dso.short_name().into(), build_id: dso.build_id().copied(), file: None })
    }

    /// The file of `--binary`.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|(path, _)| path.as_path())
    }

    pub fn is_same_as(&self, other: &Identity) -> bool {
        match (self.build_id.zip(other.build_id), self.file.as_ref().zip(other.file.as_ref())) {
            (Some((ours, its)), _) => ours == its,
            (None, files) => files.is_some_and(|((_, ours), (_, its))| ours.0.code().eq(its.0.code())),
        }
    }

    /// Where a build ID is lacking, the code that was decoded has to be that of the given file.
    pub fn is(&self, dso: &Dso) -> bool {
        match (self.build_id.as_ref().zip(dso.build_id()), &self.file) {
            (Some((ours, its)), _) => ours == its,
            (None, Some((_, file))) => dso.has_code_of(file) == Some(true),
            (None, None) => dso.short_name() == self.name,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Ran {
    pub count: u64,
    /// For a conditional branch, how often it was taken.
    pub taken: Option<u64>,
}

#[derive(Default)]
pub struct BinaryCounts {
    pub instructions: BTreeMap<Offset, Ran>,
    /// By first and last instruction.
    pub ranges: BTreeMap<(Offset, Offset), u64>,
    /// Jumps, calls and returns. `None` is anywhere outside the binary.
    pub branches: BTreeMap<(Option<Offset>, Option<Offset>), u64>,
    /// How many of them were returns, by target.
    pub returns: BTreeMap<Offset, u64>,
    /// By the start of each function.
    pub entries: BTreeMap<Offset, u64>,
}

/// A map is built much faster all at once than entry by entry, and `more` is nearly in order.
fn add_all<K: Ord + Copy>(sums: &mut BTreeMap<K, u64>, more: impl Iterator<Item = (K, u64)>) {
    let mut all: Vec<_> = std::mem::take(sums).into_iter().chain(more).collect();
    all.sort_by_key(|(key, _)| *key);
    let runs = all.chunk_by(|one, other| one.0 == other.0);
    *sums = runs.map(|run| (run[0].0, run.iter().map(|(_, count)| count).sum())).collect();
}

impl BinaryCounts {
    /// The jumps and calls that the instruction at `offset` made, by target.
    pub fn targets(&self, offset: Offset) -> impl Iterator<Item = (Offset, u64)> {
        let branches = self.branches.range((Some(offset), None)..(Some(offset + 1), None));
        branches.filter_map(|(&(_, to), &count)| Some((to?, count)))
    }

    /// Adds what the formats need that count by source line.
    pub fn add_instructions(&mut self, id: DsoId, dso: &Dso, file: &FileCounts) {
        let inside = |at: Option<Location>| at.filter(|at| at.dso == id).map(|at| at.offset);
        let branches = file.branches_from(WHOLE_FILE).iter().filter(|it| it.is_ordinary());
        add_all(&mut self.branches, branches.map(|branch| ((inside(branch.from), inside(branch.to)), branch.count)));
        let mut counted = None;
        for it in file.with_software_interrupts(dso) {
            let ran = self.instructions.entry(it.offset).or_default();
            ran.count += it.count;
            if it.is_conditional && counted.replace(it.offset) != Some(it.offset) {
                *ran.taken.get_or_insert(0) += file.taken(it.offset);
            }
        }
        for symbol in dso.symbols().iter().filter(|symbol| self.instructions.contains_key(&symbol.start)) {
            *self.entries.entry(symbol.start).or_default() += file.entries(dso, symbol);
        }
    }

    /// Adds what the formats need that count by address.
    pub fn add_ranges(&mut self, id: DsoId, dso: &Dso, file: &FileCounts) {
        let inside = |at: Option<Location>| at.filter(|at| at.dso == id).map(|at| at.offset);
        let (ranges, incoming) = (file.ranges(dso), file.branches_to(WHOLE_FILE));
        let from_outside = incoming.iter().filter(|branch| inside(branch.from).is_none());
        let branches = file.branches_from(WHOLE_FILE).iter().chain(from_outside).filter(|it| it.is_ordinary());
        // A signal handler, or a function called by untraced code, is entered by no branch that the trace has.
        let unexplained = dso.symbols().iter().filter_map(|symbol| {
            let later = &ranges[ranges.partition_point(|range| range.first < symbol.start)..];
            let started = later
                .iter()
                .take_while(|range| range.first == symbol.start)
                .map(|range| range.count)
                .reduce(|sum, count| sum + count)?;
            let arrivals = file.branches_to(symbol.start..symbol.start + 1).iter().filter(|it| it.is_ordinary());
            Some(((None, Some(symbol.start)), started.saturating_sub(arrivals.map(|branch| branch.count).sum())))
        });
        let branches = branches.map(|branch| ((inside(branch.from), inside(branch.to)), branch.count));
        add_all(&mut self.branches, branches.chain(unexplained.filter(|(_, count)| *count != 0)));
        let returns = incoming.iter().filter(|branch| branch.is_ordinary() && branch.flags.contains(Flags::RETURN));
        add_all(&mut self.returns, returns.filter_map(|branch| Some((branch.to?.offset, branch.count))));
        add_all(&mut self.ranges, ranges.iter().map(|range| ((range.first, range.last), range.count)));
    }
}
