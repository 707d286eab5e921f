//! Paths that say only how many instructions ran in which function, which is all that a flat profile needs.
//!
//! The steps of a cached run of TNT bits are summed by function when it is first taken, so such a path costs little
//! more than a count.

use unspool_flow::{Event, Now, Reads, Sink, Step, Steps};

use crate::analysis::functions::{CodeKind, FactReader, InlineReader, StepPart};
use crate::decode::{CopyId, Path, SegmentSink, Session};

/// Instructions and calls of one function, which a flat path keeps as a filler. It keeps the real step where none can
/// stand for it: for a block that concerns several functions, and for those of any function past the first million.
#[derive(Clone, Copy)]
pub struct FunctionCount(u32);

impl FunctionCount {
    const MOST_INSTRUCTIONS: u32 = (1 << 10) - 1;
    const FUNCTIONS: u32 = (1 << 20) - 1;
    /// It belongs to no function.
    const NONE: u32 = u32::MAX;

    /// `None` if a number does not fit.
    fn new(function: u32, instructions: u32, calls: i32) -> Option<FunctionCount> {
        (function < FunctionCount::FUNCTIONS
            && instructions <= FunctionCount::MOST_INSTRUCTIONS
            && (-1..=2).contains(&calls))
        .then(|| FunctionCount(function << 12 | ((calls + 1) as u32) << 10 | instructions))
    }

    #[inline(always)]
    pub fn of(step: Step) -> Option<FunctionCount> {
        step.as_filler().map(FunctionCount)
    }

    /// The index of its function.
    #[inline(always)]
    pub fn function(self) -> u32 {
        self.0 >> 12
    }

    #[inline(always)]
    pub fn instructions(self) -> u32 {
        self.0 & FunctionCount::MOST_INSTRUCTIONS
    }

    /// Entries at the function's first instruction, less the jumps back to it from within.
    #[inline(always)]
    pub fn calls(self) -> i32 {
        (self.0 >> 10 & 3) as i32 - 1
    }

    /// If all these steps are counts of one function, its number and their instructions and calls.
    #[inline(always)]
    pub fn sum_of_one_function(steps: &[Step; 8]) -> Option<(u32, u32, i32)> {
        let function = FunctionCount::of(steps[0])?.function();
        let (mut differences, mut instructions, mut calls) = (0, 0, 0);
        for step in steps {
            let own = FunctionCount::of(*step).unwrap_or(FunctionCount(FunctionCount::NONE));
            differences |= own.function() ^ function;
            (instructions, calls) = (instructions + own.instructions(), calls + own.calls());
        }
        (differences == 0).then_some((function, instructions, calls))
    }

    fn plus(self, other: FunctionCount) -> Option<FunctionCount> {
        FunctionCount::new(self.function(), self.instructions() + other.instructions(), self.calls() + other.calls())
            .filter(|_| self.function() == other.function())
    }
}

/// The sink that makes a path of counts.
pub struct FlatPath<'a> {
    facts: FactReader<'a>,
    inlined: Option<InlineReader<'a>>,
    path: Path,
}

impl<'a> FlatPath<'a> {
    /// The count of a step's own function, if it had all its instructions.
    #[inline(always)]
    fn whole_count(&mut self, step: Step) -> Option<FunctionCount> {
        let facts = self.facts.place(step);
        let (function, loops) = (facts.function(), facts.loops() && step.taken());
        let calls = i32::from(facts.enters()) - i32::from(loops);
        FunctionCount::new(function.index() as u32, facts.instructions().into(), calls)
            .filter(|_| !facts.straddles() && (!loops || function.kind() == CodeKind::Function))
    }

    #[inline(always)]
    fn reader_for(&mut self, step: Step) -> Option<&InlineReader<'a>> {
        self.inlined.as_ref().filter(|reader| self.facts.place(step).may_be_inlined() && reader.has_runs(step))
    }

    /// Returns how many counts there are, unless they do not fit or a step has none.
    fn sum_up(&mut self, steps: &[Step], sums: &mut [u32]) -> Option<usize> {
        let mut count = 0;
        let mut add = |more: FunctionCount| {
            let known = (0..count).find_map(|index| Some((index, FunctionCount(sums[index]).plus(more)?)));
            let (index, sum) = known.unwrap_or((count, more));
            count = count.max(index + 1);
            sums.get_mut(index).map(|slot| *slot = sum.0)
        };
        for &step in steps {
            let (whole, mut inlined) = (self.whole_count(step)?, 0);
            if let Some(reader) = self.reader_for(step) {
                for run in reader.runs_of(step, StepPart::Whole).filter(|run| run.copy != CopyId::NONE) {
                    add(FunctionCount::new(
                        reader.table.copy(run.copy).function,
                        run.instructions.into(),
                        run.calls.into(),
                    )?)?;
                    inlined += u32::from(run.instructions);
                }
            }
            add(FunctionCount::new(whole.function(), whole.instructions() - inlined, whole.calls())?)?;
        }
        Some(count)
    }
}

impl Sink for FlatPath<'_> {
    const READS: Reads = Reads::Notes;

    #[inline(always)]
    fn step(&mut self, step: Step) {
        let count = self.whole_count(step).filter(|_| self.reader_for(step).is_none());
        self.path.step(count.map_or(step, |count| Step::filler(count.0)));
    }

    #[inline(always)]
    fn steps(&mut self, mut steps: Steps<'_>) {
        match steps.notes::<4>(|steps, sums| self.sum_up(steps, sums)) {
            Some((sums, count)) => self.path.push_some(sums.map(Step::filler), count),
            None => steps.padded().into_iter().take(steps.count()).for_each(|step| self.step(step)),
        }
    }

    #[inline(always)]
    fn event(&mut self, now: &Now, event: Event) {
        self.path.mark_event(now, event);
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.path.is_full()
    }
}

impl<'a> SegmentSink<'a> for FlatPath<'a> {
    const SEGMENT_BYTES: u64 = 32 << 10;

    fn open(session: &'a Session, stream: usize, now: &Now) -> FlatPath<'a> {
        FlatPath {
            facts: FactReader::new(session),
            inlined: InlineReader::new(session),
            path: Path::open(session, stream, now),
        }
    }

    fn make_room(&mut self, now: &Now) -> bool {
        self.path.make_room(now)
    }

    fn close(&mut self, session: &Session, now: &Now) {
        self.path.end(session, now);
    }

    fn accept(&mut self, instructions: u64) {
        self.path.accept(instructions);
    }
}

impl From<FlatPath<'_>> for Path {
    fn from(flat: FlatPath<'_>) -> Path {
        flat.path
    }
}
