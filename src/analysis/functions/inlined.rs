//! Which instructions of each block belong to which inlined copy of a function.
//!
//! An optimiser interleaves the instructions of several copies. So within a block they are counted as if they were
//! sorted by copy, and an execution of a copy is counted like a call: once for each run of its entry instruction, unless
//! a direct jump back from within the copy led there.

use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, BlockRef, Kind, Step};

use super::{FactReader, Function};
use crate::decode::{CopyFacts, CopyId, InlineRun, InlineTable, Session, Stretch, Task, room_at};
use crate::dso::InlinedCode;
use crate::machine::Location;

/// A cache with more entries than this is emptied.
const MOST_CACHED: usize = 1 << 16;

/// Which instructions of a step are meant. A mark can fall just before the last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepPart {
    Whole,
    Head,
    Exit,
}

/// Reads the session's table of inlined code, and fills in what is missing.
pub struct InlineReader<'a> {
    session: &'a Session,
    pub table: &'a InlineTable,
    sites: FxHashMap<(Task, Address), CopyId>,
}

impl<'a> InlineReader<'a> {
    /// `None` unless inlined functions are to be shown.
    pub fn new(session: &'a Session) -> Option<InlineReader<'a>> {
        Some(InlineReader { session, table: session.inlined.as_ref()?, sites: FxHashMap::default() })
    }

    /// See [`InlineTable::blocks`].
    #[inline(always)]
    fn word_of(&self, step: Step) -> u32 {
        self.table.blocks.get(step.edge() / 2).map_or(0, |word| word.load(Ordering::Acquire))
    }

    /// The runs of a step's block: each copy before those inside it, and that of the last instruction last. There are
    /// none if nothing is inlined there.
    #[inline(always)]
    pub fn runs(&self, step: Step) -> &'a [InlineRun] {
        match self.word_of(step) {
            1 => &[],
            0 => self.look_at(step),
            known => &self.table.runs[known as usize - 1],
        }
    }

    /// Whether it has any. That is known without fetching them.
    #[inline(always)]
    pub fn has_runs(&self, step: Step) -> bool {
        match self.word_of(step) {
            0 => !self.look_at(step).is_empty(),
            known => known != 1,
        }
    }

    /// Those that count for a part of a step.
    #[inline(always)]
    pub fn runs_of(&self, step: Step, part: StepPart) -> impl Iterator<Item = InlineRun> + use<'a> {
        let runs = self.runs(step);
        let (runs, part) = match part {
            StepPart::Whole => (runs, part),
            _ if runs.iter().map(|run| run.instructions).sum::<u8>() != 1 => (runs, part),
            StepPart::Head => (&runs[..0], part),
            StepPart::Exit => (runs, StepPart::Whole),
        };
        let last = if part == StepPart::Whole { None } else { runs.iter().rposition(|run| run.calls >= 0) };
        runs.iter().enumerate().filter_map(move |(index, &run)| match part {
            _ if run.calls < 0 => (step.taken() && part != StepPart::Head).then_some(run),
            StepPart::Head if Some(index) == last => Some(InlineRun { instructions: run.instructions - 1, ..run }),
            StepPart::Exit => (Some(index) == last).then_some(InlineRun { instructions: 1, calls: 0, ..run }),
            _ => Some(run),
        })
    }

    /// The innermost copy that holds an address.
    pub fn copy_at(&mut self, task: Task, address: Address) -> CopyId {
        if let Some(known) = self.sites.get(&(task, address)) {
            return *known;
        }
        let copy = self.session.locate(task, address).and_then(|at| self.copy_of(at));
        if self.sites.len() == MOST_CACHED {
            self.sites.clear();
        }
        *self.sites.entry((task, address)).or_insert(copy.unwrap_or(CopyId::NONE))
    }

    fn copy_of(&self, at: Location) -> Option<CopyId> {
        let dso = self.session.machine.dso(at.dso);
        let code = dso.inlined_code(at.offset)?;
        Some(self.number(&code, code.copy_at(dso.link_address(at.offset)?), at))
    }

    /// The inlined functions that an instruction belongs to, innermost first.
    pub fn functions_at(&self, at: Location) -> impl Iterator<Item = Function> {
        let copies = std::iter::successors(self.copy_of(at), |copy| Some(self.table.copy(*copy).parent));
        let function = |copy| Function::numbered(self.session, self.table.copy(copy).function as usize);
        copies.take_while(|copy| *copy != CopyId::NONE).map(function)
    }

    /// The session's number for a copy that holds the instruction `at`.
    fn number(&self, code: &InlinedCode, copy: u32, at: Location) -> CopyId {
        let key = (at.dso, code.ranges.first().map_or(0, |range| range.start), copy);
        if let Some(known) = if copy == 0 { Some(CopyId::NONE) } else { self.table.numbers.lock().get(&key).copied() } {
            return known;
        }
        let calls = self.session.machine.dso(at.dso).inlined_calls(at.offset);
        let nesting: Vec<_> = code.nesting(copy).collect();
        let mut numbers = self.table.numbers.lock();
        nesting.into_iter().rev().fold(CopyId::NONE, |parent, copy| {
            *numbers.entry((key.0, key.1, copy)).or_insert_with(|| {
                let depth = code.copies[copy as usize].depth;
                let index = calls.get(usize::from(depth) - 1).copied();
                let function = self.session.facts.number((Some(at.dso), index));
                CopyId(self.table.copies.push(CopyFacts { parent, depth, function }) as u32)
            })
        })
    }

    #[inline(never)]
    fn look_at(&self, step: Step) -> &'a [InlineRun] {
        let is_one_function = step.as_filler().is_none() && !FactReader::new(self.session).place(step).straddles();
        let runs = is_one_function.then(|| self.find_runs(step.site())).flatten();
        let index = runs.map_or(0, |runs| self.table.runs.push(runs.into()));
        room_at(&self.table.blocks, step.edge() / 2).store(index as u32 + 1, Ordering::Release);
        &self.table.runs[index]
    }

    fn find_runs(&self, at: BlockRef) -> Option<Vec<InlineRun>> {
        let (graphs, start) = (&self.session.graphs, self.session.locate_block(at));
        let (block, dso) = (graphs.block(at), self.session.machine.dso(start.dso));
        let (code, address) = (dso.inlined_code(start.offset)?, dso.link_address(start.offset)?);
        let locate = |(distance, _): (u64, u8)| {
            let (offset, address) = (start.offset + distance, address.wrapping_add(distance));
            let mut nesting: Vec<_> = code.nesting(code.copy_at(address)).collect();
            nesting.reverse();
            PlacedInstruction { at: Location { offset, ..start }, address, nesting }
        };
        let instructions: Vec<_> = block.instructions().map(locate).collect();
        if instructions.iter().all(|instruction| instruction.nesting.is_empty()) {
            return None;
        }
        let mut runs = Vec::new();
        self.sort_into(&mut runs, &code, 0, &Vec::from_iter(&instructions));
        if block.shape.is(Kind::Jump) && block.shape.is_direct() {
            let (last, target) =
                (instructions.last()?, address.wrapping_add(graphs.destination(at, true) - block.address));
            // A jump forwards comes from set-up that was moved ahead of the entry.
            let is_back_to = |copy: &&u32| code.copies[**copy as usize].entry == target && target <= last.address;
            let looped = last.nesting.iter().filter(is_back_to);
            runs.extend(looped.map(|copy| InlineRun {
                copy: self.number(&code, *copy, last.at),
                instructions: 0,
                calls: -1,
            }));
        }
        Some(runs)
    }

    /// Adds the runs of `copy`, all of whose instructions in the block these are.
    fn sort_into(&self, runs: &mut Vec<InlineRun>, code: &InlinedCode, copy: u32, instructions: &[&PlacedInstruction]) {
        let (depth, id) = (usize::from(code.copies[copy as usize].depth), self.number(code, copy, instructions[0].at));
        let mut calls =
            i8::from(copy != 0 && instructions.iter().any(|it| it.address == code.copies[copy as usize].entry));
        // Its own instructions and those of each copy inside it, in the order in which they first come.
        let inner = |instruction: &PlacedInstruction| instruction.nesting.get(depth).copied();
        let (mut groups, last) = (Vec::new(), inner(instructions[instructions.len() - 1]));
        for group in instructions.iter().map(|instruction| inner(instruction)) {
            if group != last && !groups.contains(&group) {
                groups.push(group);
            }
        }
        for group in groups.into_iter().chain([last]) {
            let members: Vec<_> = instructions.iter().copied().filter(|it| inner(it) == group).collect();
            let own = if group.is_none() { members.len() as u8 } else { 0 };
            if own != 0 || calls != 0 {
                runs.push(InlineRun { copy: id, instructions: own, calls: std::mem::take(&mut calls) });
            }
            group.into_iter().for_each(|inner| self.sort_into(runs, code, inner, &members));
        }
    }
}

/// An instruction with its link-time address, and the copies that it lies in from the outermost on.
struct PlacedInstruction {
    at: Location,
    address: u64,
    nesting: Vec<u32>,
}

/// Goes through the steps of a stretch, from edge to edge.
pub struct StepCursor<'s> {
    stretch: &'s Stretch<'s>,
    next: usize,
}

impl<'s> StepCursor<'s> {
    pub fn new(stretch: &'s Stretch<'s>) -> StepCursor<'s> {
        StepCursor { stretch, next: 0 }
    }

    /// Passes the steps up to the one with this index, and returns them with the part of each that is in the stretch.
    /// The step after the last exit, if it is asked for, is there without its last instruction.
    #[inline(always)]
    pub fn take(&mut self, last: usize) -> impl Iterator<Item = (Step, StepPart)> + use<'s> {
        let (steps, exits, starts_at_exit) =
            (self.stretch.steps_on(), self.stretch.exits().len(), self.stretch.starts_at_exit());
        (std::mem::replace(&mut self.next, last + 1)..last + 1).map(move |index| match index {
            _ if index == exits => (steps[index], StepPart::Head),
            0 if starts_at_exit => (steps[index], StepPart::Exit),
            _ => (steps[index], StepPart::Whole),
        })
    }

    /// The index of the last step that has instructions in the stretch, which must have some.
    #[inline]
    pub fn last(&self) -> usize {
        self.stretch.exits().len() - usize::from(!self.stretch.ends_before_exit())
    }
}
