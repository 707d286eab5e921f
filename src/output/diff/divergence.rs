//! Follows a thread of each of two recordings in step, up to the first instruction after which they differ.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::runs::{DiffSide, InstructionRun, RunPiece, stored_pieces, streamed_pieces};
use crate::decode::Session;
use crate::machine::{DsoId, Location, ThreadId};
use crate::recording::SidebandIndex;

/// How many of the branches before the divergence are kept.
const HISTORY: usize = 12;

/// What a thread does after the last instruction that both ran.
#[derive(Clone, Copy)]
pub enum Sequel {
    StartsAt(Location),
    BranchesTo(Location),
    FallsThroughTo(Location),
    /// No instruction led there.
    ResumesAt(Location),
    /// Both go on in JIT code, which has no file by which to match it.
    Generated(Location),
    Gap,
    End,
}

/// A branch that was taken `times` in a row.
pub struct Repeat {
    pub from: Location,
    pub to: Location,
    pub times: u64,
}

/// Locations are A's, but for B's sequel.
pub struct Comparison {
    pub instructions: u64,
    /// Oldest first.
    pub branches: VecDeque<Repeat>,
    /// The last run that both made.
    pub common: Option<[InstructionRun; 2]>,
    pub sequels: [Sequel; 2],
}

impl Comparison {
    /// Compares each pair of threads. A pass has a cost of its own, so several pairs share one and are held in memory.
    pub fn of_each(sides: [DiffSide<'_>; 2], pairs: &[[ThreadId; 2]]) -> Vec<Comparison> {
        let sessions = sides.map(|side| side.session);
        if let [pair] = pairs {
            return std::thread::scope(|scope| {
                vec![Comparison::of(sessions, [0, 1].map(|side| streamed_pieces(scope, sides[side], pair[side])))]
            });
        }
        let threads = |side: usize| pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>();
        let [a, b] = [0, 1].map(|side| stored_pieces(sides[side], &threads(side)));
        a.into_iter().zip(b).map(|flows| Comparison::of(sessions, flows.into())).collect()
    }

    fn of(sessions: [&Session; 2], flows: [impl Iterator<Item = RunPiece>; 2]) -> Comparison {
        let mut comparison =
            Comparison { instructions: 0, branches: VecDeque::new(), common: None, sequels: [Sequel::End; 2] };
        comparison.follow(sessions, flows);
        comparison
    }

    fn follow(&mut self, sessions: [&Session; 2], mut flows: [impl Iterator<Item = RunPiece>; 2]) {
        let mut same_files = FxHashMap::default();
        let is_one_recording = sessions[0].recording.path == sessions[1].recording.path;
        loop {
            let next = flows.each_mut().map(Iterator::next);
            let is_jit = |side: usize, run: InstructionRun| sessions[side].machine.dso(run.start.dso).is_jit();
            let runs = match next {
                [Some(RunPiece::Run(a)), Some(RunPiece::Run(b))]
                    if is_jit(0, a) && is_jit(1, b) && !is_one_recording =>
                {
                    self.sequels = [a, b].map(|run| Sequel::Generated(run.start));
                    return;
                }
                [Some(RunPiece::Run(a)), Some(RunPiece::Run(b))] if a.start.offset == b.start.offset => Some([a, b]),
                _ => None,
            };
            let Some(runs) = runs.filter(|runs| {
                let files = runs.map(|run| run.start.dso);
                *same_files.entry(files).or_insert_with(|| is_same_file(sessions, files))
            }) else {
                self.sequels = [0, 1].map(|side| self.sequel(side, next[side]));
                return;
            };
            let shorter = usize::from(runs[1].size < runs[0].size);
            self.agree([0, 1].map(|side| InstructionRun { start: runs[side].start, ..runs[shorter] }));
            if runs[0].size != runs[1].size {
                self.sequels[shorter] = self.sequel(shorter, flows[shorter].next());
                let rest = Location { offset: runs[shorter].end().offset, ..runs[1 - shorter].start };
                self.sequels[1 - shorter] = Sequel::FallsThroughTo(rest);
                return;
            }
            self.common = Some(runs);
        }
    }

    fn agree(&mut self, runs: [InstructionRun; 2]) {
        self.instructions += runs[0].instructions;
        let Some([earlier, _]) = self.common.replace(runs) else { return };
        let (from, to) = (earlier.last(), runs[0].start);
        match self.branches.back_mut() {
            Some(latest) if (latest.from, latest.to) == (from, to) => latest.times += 1,
            _ => self.branches.push_back(Repeat { from, to, times: 1 }),
        }
        if self.branches.len() > HISTORY {
            self.branches.pop_front();
        }
    }

    fn sequel(&self, side: usize, next: Option<RunPiece>) -> Sequel {
        match (next, self.common) {
            (None, _) => Sequel::End,
            (Some(RunPiece::Gap), _) => Sequel::Gap,
            (Some(RunPiece::Run(run)), None) => Sequel::StartsAt(run.start),
            (Some(RunPiece::Run(run)), Some(common)) if common[side].leads_to(&run) => Sequel::BranchesTo(run.start),
            (Some(RunPiece::Run(run)), Some(_)) => Sequel::ResumesAt(run.start),
        }
    }
}

fn is_same_file(sessions: [&Session; 2], files: [DsoId; 2]) -> bool {
    let [a, b] = [0, 1].map(|side| sessions[side].machine.dso(files[side]));
    a.build_id().zip(b.build_id()).map_or_else(|| a.path() == b.path(), |(a, b)| a == b)
}

/// A thread's last name.
pub fn name(session: &Session, thread: ThreadId) -> &str {
    session.machine.comm(thread, SidebandIndex::END).value
}

/// Pairs the threads of one name in the order of their creation. A side may have none to offer.
pub fn pair_threads(sessions: [&Session; 2], threads: [Vec<ThreadId>; 2]) -> Vec<[Option<ThreadId>; 2]> {
    if let [&[a], &[b]] = threads.each_ref().map(Vec::as_slice) {
        return vec![[Some(a), Some(b)]];
    }
    let mut by_name: BTreeMap<&str, [Vec<ThreadId>; 2]> = BTreeMap::new();
    for side in 0..2 {
        threads[side]
            .iter()
            .for_each(|&thread| by_name.entry(name(sessions[side], thread)).or_default()[side].push(thread));
    }
    let pairs = by_name
        .values()
        .flat_map(|[a, b]| (0..a.len().max(b.len())).map(|at| [a.get(at).copied(), b.get(at).copied()]));
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|&[a, b]| (a.is_none(), a, b));
    pairs
}
