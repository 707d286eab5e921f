//! The branches of one source line, summed over the copies of its code.
//!
//! A compiler may invert a branch in one copy and not in another, so ways are paired by where they lead. A branch that
//! has no like in the other copies stays apart.

use std::collections::BTreeMap;

use unspool_flow::Offset;

use super::{CopyKey, id_of};
use crate::dso::Dso;
use crate::output::profile::code;

/// Where one way of a branch leads, in terms that hold for every copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Destination {
    /// `None` outside the copy.
    line: Option<u32>,
    /// From the branch, only where lines do not tell its ways apart.
    distance: Option<i64>,
}

/// One branch in the code.
pub struct MachineBranch {
    copy: CopyKey,
    ways: Vec<(Destination, u64)>,
}

impl MachineBranch {
    /// Each way has its target, if that is known, and its count.
    pub fn new(dso: &Dso, offset: Offset, ways: impl IntoIterator<Item = (Option<Offset>, u64)>) -> MachineBranch {
        let by_symbol = |offset| CopyKey::Symbol(dso.symbol(offset).map(|symbol| symbol.index));
        let copy = code::source_scopes(dso, offset).last().map_or_else(|| by_symbol(offset), id_of);
        let line_at = |target| {
            let line = match copy {
                CopyKey::Described(_) => {
                    code::source_scopes(dso, target).into_iter().find(|it| id_of(it) == copy)?.line
                }
                CopyKey::Symbol(_) => dso.frames(target).pop().filter(|_| by_symbol(target) == copy)?.line,
            };
            line.map(|line| line.line)
        };
        let destination = |target: Option<Offset>| Destination {
            line: target.and_then(line_at),
            distance: target.map(|target| target.0.wrapping_sub(offset.0).cast_signed()),
        };
        let mut ways = Vec::from_iter(ways.into_iter().map(|(target, count)| (destination(target), count)));
        let mut lines = Vec::from_iter(ways.iter().map(|(to, _)| to.line));
        lines.sort_unstable();
        if lines.windows(2).all(|pair| pair[0] != pair[1]) {
            ways.iter_mut().for_each(|(to, _)| to.distance = None);
        }
        MachineBranch { copy, ways }
    }
}

/// The destinations of a branch in sorted order, and how many of the line's branches in its copy had them before it.
type BranchKey = (Vec<Destination>, usize);

/// What ran of the branches of one line.
#[derive(Default)]
pub struct LineBranches {
    /// In the order in which they were met, each with the ways in the order of its first copy.
    branches: Vec<(BranchKey, Vec<(Destination, u64)>)>,
    positions: BTreeMap<BranchKey, usize>,
    met: BTreeMap<(CopyKey, Vec<Destination>), usize>,
}

impl LineBranches {
    pub fn add(&mut self, MachineBranch { copy, ways }: MachineBranch) {
        let mut destinations = Vec::from_iter(ways.iter().map(|(to, _)| *to));
        destinations.sort_unstable();
        let met = self.met.entry((copy, destinations.clone())).or_default();
        let key = (destinations, std::mem::replace(met, *met + 1));
        self.sum(key, ways);
    }

    /// Adds those of another binary, or of another path to the same file.
    pub fn merge(&mut self, other: LineBranches) {
        other.branches.into_iter().for_each(|(key, ways)| self.sum(key, ways));
    }

    fn sum(&mut self, key: BranchKey, ways: Vec<(Destination, u64)>) {
        if let Some(&position) = self.positions.get(&key) {
            let mut more = BTreeMap::from_iter(ways);
            self.branches[position].1.iter_mut().for_each(|(to, count)| *count += more.remove(to).unwrap_or(0));
        } else {
            self.positions.insert(key.clone(), self.branches.len());
            self.branches.push((key, ways));
        }
    }

    /// For each branch, how often it went each way.
    pub fn counts(&self) -> Vec<Vec<u64>> {
        self.branches.iter().map(|(_, ways)| ways.iter().map(|(_, count)| *count).collect()).collect()
    }
}
