//! Paths that say only how many instructions ran in which function, which is all that a flat profile needs.
//!
//! A stride's steps are summed by function when it is first taken, so an outline costs little more than a count.

use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use unspool_flow::{Event, Flags, Graphs, Now, Offset, Reads, Sink, Step, Steps};
use zerocopy::FromZeros;

use crate::decode::segment::SegmentSink;
use crate::decode::{Path, Session};
use crate::dso::Symbol;
use crate::machine::{DsoId, Location};

/// A file, and the index of one of its symbols or none for all its code that has none.
pub type FunctionKey = (DsoId, Option<u32>);

/// Instructions and calls of one function. An outline has legs as fillers, and as real steps those that no leg can
/// stand for: blocks that run from one function into another, and those of any functions past the first million.
#[derive(Clone, Copy)]
pub struct FunctionCount(u32);

impl FunctionCount {
    const MOST_INSTRUCTIONS: u32 = (1 << 10) - 1;
    const FUNCTIONS: u32 = (1 << 20) - 1;
    /// In place of the leg of an edge that can have none. Zero stands for one that has not been looked at.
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

    /// An index into [`Legs::functions_from`].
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

    /// If all these steps are legs of one function, its number and their instructions and calls.
    #[inline(always)]
    pub fn sum_of_one_function(steps: &[Step; 8]) -> Option<(u32, u32, i32)> {
        let function = FunctionCount::of(steps[0])?.function();
        let (mut differences, mut instructions, mut calls) = (0, 0, 0);
        for step in steps {
            let leg = FunctionCount::of(*step).unwrap_or(FunctionCount(FunctionCount::NONE));
            differences |= leg.function() ^ function;
            (instructions, calls) = (instructions + leg.instructions(), calls + leg.calls());
        }
        (differences == 0).then_some((function, instructions, calls))
    }

    fn plus(self, other: FunctionCount) -> Option<FunctionCount> {
        FunctionCount::new(self.function(), self.instructions() + other.instructions(), self.calls() + other.calls())
            .filter(|_| self.function() == other.function())
    }
}

/// The leg of each edge. Workers share it.
pub struct Legs {
    by_edge: Box<[AtomicU32; Graphs::MOST_EDGES]>,
    functions: Mutex<(Vec<FunctionKey>, FxHashMap<FunctionKey, u32>)>,
}

impl Legs {
    /// `None` if the system refuses the address space. Only the pages that are used take memory.
    pub fn new() -> Option<Legs> {
        Some(Legs { by_edge: FromZeros::new_box_zeroed().ok()?, functions: Mutex::default() })
    }

    /// The functions that legs have named so far, from this number on.
    pub fn functions_from(&self, number: usize) -> Vec<FunctionKey> {
        self.functions.lock().0[number..].to_vec()
    }

    #[inline(always)]
    fn of(&self, session: &Session, step: Step) -> Option<FunctionCount> {
        match self.by_edge[step.edge() % Graphs::MOST_EDGES].load(Ordering::Relaxed) {
            0 => self.look_at(session, step),
            FunctionCount::NONE => None,
            known => Some(FunctionCount(known)),
        }
    }

    /// Both edges of a block are looked at together, since they share a symbol.
    #[inline(never)]
    fn look_at(&self, session: &Session, step: Step) -> Option<FunctionCount> {
        let (block, start) = (session.graphs.block(step.site()), session.locate_block(step.site()));
        let dso = session.machine.dso(start.dso);
        let (symbol, span) = dso.symbol_with_span(start.offset);
        let index = |symbol: Option<&Symbol>| symbol.map(|symbol| symbol.index);
        let is_whole = span.contains(&(start.offset + block.last()))
            || block.instructions().all(|(distance, _)| index(dso.symbol(start.offset + distance)) == index(symbol));
        let function = self.number((start.dso, index(symbol)));
        let [passed, taken] = [false, true].map(|taken| {
            let step = step.site().step(taken);
            let calls = i32::from(is_entry(symbol, start.offset)) - i32::from(loops_to_entry(session, step, symbol));
            let leg = FunctionCount::new(function, block.shape.instructions().into(), calls).filter(|_| is_whole);
            self.by_edge[step.edge()].store(leg.map_or(FunctionCount::NONE, |leg| leg.0), Ordering::Relaxed);
            leg
        });
        if step.taken() { taken } else { passed }
    }

    fn number(&self, function: FunctionKey) -> u32 {
        let (all, numbers) = &mut *self.functions.lock();
        *numbers.entry(function).or_insert_with(|| {
            all.push(function);
            all.len() as u32 - 1
        })
    }
}

fn is_entry(symbol: Option<&Symbol>, offset: Offset) -> bool {
    symbol.is_some_and(|symbol| symbol.start == offset && !symbol.is_cold())
}

/// Whether a step jumps to the entry of the function `symbol`, which is no call of it.
pub fn loops_to_entry(session: &Session, step: Step, symbol: Option<&Symbol>) -> bool {
    let (graphs, site) = (&session.graphs, step.site());
    let (shape, Location { offset, .. }) = (graphs.node(site).shape(), session.locate_block(site));
    step.taken()
        && shape.is_direct()
        && !shape.flags().contains(Flags::CALL)
        && is_entry(symbol, offset + (graphs.destination(site, true) - graphs.start(site)))
}

pub struct FlatPath<'a> {
    session: &'a Session,
    legs: &'a Legs,
    path: Path,
}

impl FlatPath<'_> {
    /// Returns how many legs there are, unless they do not fit or a step has none.
    fn sum_up(&self, steps: &[Step], sums: &mut [u32]) -> Option<usize> {
        let mut count = 0;
        for &step in steps {
            let leg = self.legs.of(self.session, step)?;
            let known = (0..count).find_map(|index| Some((index, FunctionCount(sums[index]).plus(leg)?)));
            let (index, sum) = known.unwrap_or((count, leg));
            *sums.get_mut(index)? = sum.0;
            count = count.max(index + 1);
        }
        Some(count)
    }
}

impl Sink for FlatPath<'_> {
    const READS: Reads = Reads::Notes;

    #[inline(always)]
    fn step(&mut self, step: Step) {
        self.path.step(self.legs.of(self.session, step).map_or(step, |leg| Step::filler(leg.0)));
    }

    #[inline(always)]
    fn steps(&mut self, mut steps: Steps<'_>) {
        match steps.notes(|steps, sums| self.sum_up(steps, sums)) {
            Some((legs, count)) => self.path.push_some(legs.map(Step::filler), count),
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
        FlatPath { session, legs: &session.legs, path: Path::open(session, stream, now) }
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
    fn from(outline: FlatPath<'_>) -> Path {
        outline.path
    }
}
