//! Straight runs of instructions, as compilers read them, worked out from the counts.
//!
//! Which entry into a run went with which exit is not counted, and no consumer needs it: any pairing gives each
//! instruction and each fall-through its exact count. The latest entry is paired with the earliest exit.

use unspool_flow::Offset;

use super::{FileCounts, InstructionCount, WHOLE_FILE};

/// From the instruction at `first` to that at `last`, with no branch taken in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RangeCount {
    pub first: Offset,
    pub last: Offset,
    pub count: u64,
}

impl FileCounts {
    /// In order. They go on across interrupts and system calls, and end at gaps.
    pub fn ranges(&self) -> Vec<RangeCount> {
        let mut instructions = self.instructions(WHOLE_FILE);
        super::sum_equals(&mut instructions, |it| it.offset, |it| &mut it.count);
        let mut ranges = Vec::new();
        // The runs that fall into each instruction still to come: their starts and counts, the latest last.
        let mut open = vec![Vec::<(Offset, u64)>::new(); instructions.len()];
        for (index, this) in instructions.iter().enumerate() {
            let mut runs = std::mem::take(&mut open[index]);
            let arrived: u64 = runs.iter().map(|run| run.1).sum();
            runs.extend((this.count > arrived).then(|| (this.offset, this.count - arrived)));
            // A jump past a prefix makes instructions overlap, so the next one need not be the neighbour.
            let end = this.offset + this.length.into();
            let next = (index + 1..instructions.len()).find(|&next| instructions[next].offset >= end);
            let next = next.filter(|&next| instructions[next].offset == end);
            let goes_on = next.map_or(0, |next| self.falls(this, &instructions[next], &open[next]));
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

    /// How often `next` ran because `this` did not branch. `others` fall into it from elsewhere.
    fn falls(&self, this: &InstructionCount, next: &InstructionCount, others: &[(Offset, u64)]) -> u64 {
        let lost = self.gaps.get(&next.offset).copied().unwrap_or(0);
        let jumps = self.branches_to(next.offset..next.offset + 1).iter().filter(|branch| branch.is_ordinary());
        let explained: u64 = jumps.map(|branch| branch.count).chain(others.iter().map(|run| run.1)).sum();
        this.count.saturating_sub(self.taken(this.offset) + lost).min(next.count.saturating_sub(explained))
    }
}
