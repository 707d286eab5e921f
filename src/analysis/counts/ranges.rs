//! Straight runs of instructions, as compilers read them, worked out from the counts.
//!
//! Which entry into a run went with which exit is not counted, and no consumer needs it: any pairing gives each
//! instruction and each fall-through its exact count. The latest entry is paired with the earliest exit.

use unspool_flow::{Flags, Isa, Kind, Offset};

use super::{BranchCount, FileCounts, InstructionCount, WHOLE_FILE};
use crate::dso::Dso;
use crate::machine::Location;

/// From the instruction at `first` to that at `last`, with no branch taken in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RangeCount {
    pub first: Offset,
    pub last: Offset,
    pub count: u64,
}

impl FileCounts {
    /// All that ran, in order. Intel PT reports `int N` like an interrupt that came before it, so no block holds it.
    pub fn with_software_interrupts(&self, dso: &Dso) -> Vec<InstructionCount> {
        let mut all = self.instructions(WHOLE_FILE);
        let mut last: Option<InstructionCount> = None;
        for exits in self.outgoing.chunk_by(|one, other| one.from == other.from) {
            let left: u64 = exits.iter().filter(|it| it.flags.contains(Flags::ASYNC)).map(|it| it.count).sum();
            let Some(offset) = exits[0].from.map(|at| at.offset).filter(|_| left != 0) else { continue };
            let decode = |isa: Isa| Some((isa, isa.decode(dso.code().ok()?.get(offset.0 as usize..)?)?));
            let Some((isa, it)) = dso.isa_at(offset).and_then(decode).filter(|(_, it)| it.kind == Kind::Interrupt)
            else {
                continue;
            };
            // A real interrupt comes back to the instruction, as does a software interrupt just before it.
            let arrivals = self.branches_to(offset..offset + 1).iter().filter(|branch| !branch.is_ordinary());
            let passed = last.filter(|last| last.offset + last.length.into() == offset).map_or(0, |last| last.count);
            let count = left.saturating_sub(arrivals.map(|branch| branch.count).sum::<u64>().saturating_sub(passed));
            last = Some(InstructionCount { offset, length: it.length, isa, is_conditional: false, count });
            all.extend(last.filter(|_| count != 0));
        }
        all.sort_by_key(|it| it.offset);
        all
    }

    /// In order. They go on across interrupts and system calls, and end at gaps.
    pub fn ranges(&self, dso: &Dso) -> Vec<RangeCount> {
        let mut instructions = self.with_software_interrupts(dso);
        super::sum_equals(&mut instructions, |it| it.offset, |it| &mut it.count);
        let mut ranges = Vec::new();
        // The runs that fall into each instruction still to come: their starts and counts, the latest last.
        let mut open = vec![Vec::<(Offset, u64)>::new(); instructions.len()];
        let mut exits = Sweep { branches: &self.outgoing, end: |branch| branch.from, at: 0 };
        let mut arrivals = Sweep { branches: &self.incoming, end: |branch| branch.to, at: 0 };
        for (index, this) in instructions.iter().enumerate() {
            let mut runs = std::mem::take(&mut open[index]);
            let arrived: u64 = runs.iter().map(|run| run.1).sum();
            runs.extend((this.count > arrived).then(|| (this.offset, this.count - arrived)));
            // A jump past a prefix makes instructions overlap, so the next one need not be the neighbour.
            let end = this.offset + this.length.into();
            let next = (index + 1..instructions.len()).find(|&next| instructions[next].offset >= end);
            let next = next.filter(|&next| instructions[next].offset == end);
            let goes_on = next.map_or(0, |next| {
                let lost = self.gaps.get(&end).copied().unwrap_or(0);
                let explained = arrivals.count(end) + open[next].iter().map(|run| run.1).sum::<u64>();
                let unexplained = instructions[next].count.saturating_sub(explained);
                this.count.saturating_sub(exits.count(this.offset) + lost).min(unexplained)
            });
            let mut ending = this.count - goes_on;
            while let Some((first, left)) = runs.last_mut().filter(|_| ending != 0) {
                let count = ending.min(*left);
                ranges.push(RangeCount { first: *first, last: this.offset, count });
                (ending, *left) = (ending - count, *left - count);
                runs.pop_if(|run| run.1 == 0);
            }
            if let Some(next) = next {
                runs.append(&mut open[next]);
                open[next] = runs;
            }
        }
        ranges.sort_unstable();
        super::sum_equals(&mut ranges, |range| (range.first, range.last), |range| &mut range.count);
        ranges
    }
}

/// Looks up branches by one end, at offsets that lie near the one before.
struct Sweep<'a> {
    /// In order of that end.
    branches: &'a [BranchCount],
    end: fn(&BranchCount) -> Option<Location>,
    at: usize,
}

impl Sweep<'_> {
    /// How many jumps, calls and returns have it at `offset`.
    #[inline]
    fn count(&mut self, offset: Offset) -> u64 {
        let end = |branch: &BranchCount| (self.end)(branch).map(|at| at.offset);
        self.at -= self.branches[..self.at].iter().rev().take_while(|branch| end(branch) >= Some(offset)).count();
        self.at += self.branches[self.at..].iter().take_while(|branch| end(branch) < Some(offset)).count();
        let found = self.branches[self.at..].iter().take_while(|branch| end(branch) == Some(offset));
        found.filter(|branch| branch.is_ordinary()).map(|branch| branch.count).sum()
    }
}
