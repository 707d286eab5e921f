//! Hands what a stack goes through in one stretch to its thread's clock, with the inlined code in between.

use unspool_flow::{Address, Step};

use super::clock::ThreadClock;
use super::probes::LineProbes;
use super::{CallEvent, CallEventKind, CallMark, Callee, End, Start, Wait};
use crate::analysis::functions::{
    BlockFacts, FactReader, FunctionEdge, FunctionId, InlineReader, StepCursor, StepPart,
};
use crate::analysis::stack::{CallStack, StackObserver};
use crate::decode::{CopyId, InlineRun, Session, Task};

/// The inlined copies that one thread is in.
#[derive(Default)]
pub struct OpenCopies {
    /// How many activations of real functions are open.
    depth: usize,
    /// Outermost first, each with the depth of the activation that holds it.
    copies: Vec<(usize, CopyId)>,
    /// Those whose entry the latest branch has looped back to.
    looping: Vec<CopyId>,
    /// The marks of the current block, the last first, each with the thread's instructions before it.
    due: Vec<(u64, CallMark)>,
}

/// Tells the events of one stretch.
pub struct EventTeller<'r, 'a> {
    pub session: &'a Session,
    pub task: Task,
    pub clock: &'r mut ThreadClock,
    pub dated: &'r mut Vec<CallEvent>,
    pub open: &'r mut OpenCopies,
    /// `None` unless inlined functions are shown.
    pub inlined: Option<(&'r InlineReader<'a>, StepCursor<'r>)>,
    pub probes: Option<&'r mut LineProbes>,
    /// The code that has run since the last edge.
    pub code: BlockFacts,
    /// The counts at the start of the stretch.
    pub start: CallEvent,
    /// What has run since. Copying a whole event that was just changed would wait for the stores.
    pub instructions: u32,
    pub branches: u32,
}

impl EventTeller<'_, '_> {
    #[inline(always)]
    fn tell(&mut self, kind: CallEventKind) {
        let (mut event, branches) = (CallEvent { kind, ..self.start }, u64::from(self.branches));
        event.counts.instructions += u64::from(self.instructions);
        (event.counts.branches, event.branch) = (event.counts.branches + branches, event.branch + branches);
        self.clock.add(event, self.dated);
    }

    pub fn mark(&mut self, mark: CallMark) {
        self.tell(CallEventKind::Mark(mark));
    }

    /// Tells of the inlined code in the steps up to the one with this index or, without one, in the rest.
    #[inline(always)]
    pub fn pass_steps(&mut self, stack: &CallStack, last: Option<usize>) {
        let Some((reader, cursor)) = &mut self.inlined else { return };
        let (reader, steps) = (*reader, cursor.take(last.unwrap_or_else(|| cursor.last())));
        if self.code.may_be_inlined() && stack.running() != FunctionId::NONE {
            self.tell_steps(reader, steps);
        }
    }

    #[inline(never)]
    fn tell_steps(&mut self, reader: &InlineReader<'_>, steps: impl Iterator<Item = (Step, StepPart)>) {
        let mut facts = FactReader::new(self.session);
        for (step, part) in steps.filter(|(step, _)| step.as_filler().is_none()) {
            let mut indexes = || {
                let size = facts.place(step).instructions();
                match part {
                    StepPart::Whole => 0..size,
                    StepPart::Head => 0..size - 1,
                    StepPart::Exit => size - 1..size,
                }
            };
            if let Some(probes) = &mut self.probes {
                let (indexes, before) = (indexes(), self.start.counts.instructions + u64::from(self.instructions));
                let marks = probes.marks(self.session, step).iter().rev().filter(|mark| indexes.contains(&mark.0));
                self.open.due.extend(marks.map(|&(index, mark)| (before + u64::from(index - indexes.start), mark)));
            }
            if !reader.has_runs(step) {
                let instructions = indexes().len() as u8;
                self.tell_run(reader, InlineRun { copy: CopyId::NONE, instructions, calls: 0 });
            }
            reader.runs_of(step, part).for_each(|run| self.tell_run(reader, run));
            self.branches += u32::from(step.taken() && part != StepPart::Head);
        }
    }

    #[inline(always)]
    fn tell_run(&mut self, reader: &InlineReader<'_>, run: InlineRun) {
        if run.calls < 0 {
            return self.open.looping.extend(Some(run.copy).filter(|copy| !self.open.looping.contains(copy)));
        }
        let looped = (run.calls > 0).then(|| self.open.looping.iter().position(|copy| *copy == run.copy));
        let begins = looped.is_some_and(|index| index.map(|index| self.open.looping.swap_remove(index)).is_none());
        if begins || run.copy != self.innermost() && run.instructions != 0 {
            self.move_to(reader, run.copy, begins);
        }
        let (first, end) = (self.start.counts.instructions, self.instructions + u32::from(run.instructions));
        while let Some((instructions, mark)) = self.open.due.pop_if(|due| due.0 < first + u64::from(end)) {
            self.instructions = instructions.saturating_sub(first) as u32;
            self.mark(mark);
        }
        self.instructions = end;
    }

    fn innermost(&self) -> CopyId {
        self.open.copies.last().filter(|(depth, _)| *depth == self.open.depth).map_or(CopyId::NONE, |open| open.1)
    }

    /// Leaves and enters copies until `copy` is the innermost.
    fn move_to(&mut self, reader: &InlineReader<'_>, copy: CopyId, begins: bool) {
        let facts = reader.table.copy(copy);
        while reader.table.copy(self.innermost()).depth > facts.depth {
            self.leave_copy(End::Return);
        }
        if begins || self.innermost() != copy {
            self.move_to(reader, facts.parent, false);
            self.open.copies.push((self.open.depth, copy));
            let callee = Callee { id: FunctionId::inlined(facts.function), copy, entered_at: None };
            self.tell(CallEventKind::Enter(callee, if begins { Start::Call } else { Start::Continued }));
        }
    }

    fn leave_copy(&mut self, end: End) {
        self.open.copies.pop();
        self.tell(CallEventKind::Leave(end));
    }
}

impl StackObserver for EventTeller<'_, '_> {
    #[inline(always)]
    fn reach(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        self.pass_steps(stack, Some(edge.index as usize));
        self.code = edge.next;
        (self.instructions, self.branches) = (edge.instructions, edge.branches);
    }

    #[inline(always)]
    fn enter(&mut self, function: FunctionId, start: Start, address: Address) {
        self.open.depth += 1;
        self.tell(CallEventKind::Enter(Callee::new(self.session, function, self.task, address), start));
    }

    #[inline(always)]
    fn leave(&mut self, end: End) {
        while self.innermost() != CopyId::NONE {
            self.leave_copy(end);
        }
        self.open.depth -= 1;
        self.tell(CallEventKind::Leave(end));
    }

    fn interrupt(&mut self, begins: bool) {
        self.tell(if begins { CallEventKind::Interrupted } else { CallEventKind::Waited(Wait::Interrupt, 0) });
    }

    fn stray_return(&mut self, _: &CallStack, to: Address) {
        self.mark(CallMark::StrayReturn(to));
    }
}
