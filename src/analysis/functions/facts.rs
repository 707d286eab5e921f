//! What one worker knows of each block that has run: its function, and what its branch does to a stack.

use std::ops::Range;

use unspool_flow::{Flags, Kind, Offset, Step};

use crate::analysis::{AddrLocation, Function, Numbering};
use crate::decode::{Session, loops_to_entry};
use crate::machine::{DsoId, Location};

/// What a crossing does to the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    /// A plain call.
    Call,
    /// A plain return, which may or may not be to the caller.
    Return,
    /// A jump that leaves the stack alone.
    Jump,
    /// No branch is taken.
    Onward,
    /// [`Crossing::as_move`](super::edges::Crossing::as_move) has to tell.
    Other,
}

const ENTERS: u8 = 1;
const STRADDLES: u8 = 1 << 1;
const LOOPS: u8 = 1 << 2;
/// As a target, a block has the first until it is looked at, and the second if it is in the midst of a named function.
/// As a source it minds the first always, and the second if it ends in an indirect jump.
const IS_UNSEEN: u8 = 1 << 3;
const IS_MIDST: u8 = 1 << 4;

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Traits {
    /// The number of the function in which the block starts.
    pub function: u32,
    /// From its start to [`Crossing::at`](super::edges::Crossing::at).
    pub at: u8,
    /// If its branch is taken.
    pub way: BranchKind,
    is: u8,
    minds: u8,
}

impl Traits {
    pub const UNSEEN: Traits = Traits { function: u32::MAX, at: 0, way: BranchKind::Other, is: IS_UNSEEN, minds: 0 };

    /// It starts at the entry of its function, and stays within that.
    #[inline(always)]
    pub fn enters(self) -> bool {
        self.is & ENTERS != 0
    }

    /// It runs from one function into another, so its instructions have to be looked at one by one.
    #[inline(always)]
    pub fn straddles(self) -> bool {
        self.is & STRADDLES != 0
    }

    /// It jumps back to the entry of its own function.
    #[inline(always)]
    pub fn loops(self) -> bool {
        self.is & LOOPS != 0
    }

    /// An indirect jump into the midst of another function may leave frames.
    #[inline(always)]
    pub fn leads_plainly_to(self, target: Traits) -> bool {
        (self.minds & target.is == 0) | (self.function == target.function)
    }

    /// For a step whose branch is not taken, or does not do what it usually does.
    pub fn unusual(self, taken: bool) -> Traits {
        if taken {
            Traits { way: BranchKind::Other, ..self }
        } else {
            Traits { way: BranchKind::Onward, is: self.is & !LOOPS, ..self }
        }
    }
}

/// What is known of a block, at any load address.
#[derive(Clone, Copy)]
pub struct Facts {
    pub offset: u64,
    pub traits: Traits,
}

pub struct Blocks<'a> {
    session: &'a Session,
    facts: Vec<Facts>,
    pub functions: Numbering<Function>,
    /// The entry of each function, by number.
    pub entries: Vec<AddrLocation<'a>>,
    /// The function last looked up, and code that is sure to be its. New blocks come in runs within one.
    recent: (DsoId, Range<Offset>, u32),
}

impl<'a> Blocks<'a> {
    pub fn new(session: &'a Session) -> Blocks<'a> {
        let (facts, functions, entries) = Default::default();
        Blocks { session, facts, functions, entries, recent: (DsoId(0), Offset(0)..Offset(0), 0) }
    }

    pub fn make_room(&mut self, edges: usize) {
        self.facts.resize(edges / 2, Facts { offset: 0, traits: Traits::UNSEEN });
    }

    /// By block, including those that have not been looked at.
    #[inline]
    pub fn known(&self) -> &[Facts] {
        &self.facts
    }

    /// A filler's stay unseen.
    #[inline]
    pub fn facts(&mut self, step: Step) -> Facts {
        if self.facts[step.edge() / 2].traits.is & IS_UNSEEN != 0 && step.as_filler().is_none() {
            self.facts[step.edge() / 2] = self.look_at(step);
        }
        self.facts[step.edge() / 2]
    }

    /// How many instructions a step has, and whether it may lead out of its function or to the entry of that.
    #[inline(never)]
    pub fn edge(&mut self, step: Step) -> (u8, bool) {
        let (graphs, site, traits) = (&self.session.graphs, step.site(), self.facts(step).traits);
        let shape = graphs.node(site).shape();
        if traits.straddles() || step.taken() && !(shape.is_direct() && shape.is(Kind::Jump)) {
            return (shape.instructions(), true);
        }
        let start = self.session.locate_block(site);
        let target =
            Location { offset: start.offset + (graphs.destination(site, step.taken()) - graphs.start(site)), ..start };
        let stays = graphs.region(site).offsets.contains(&target.offset)
            && self.function_at(target) == traits.function
            && !self.spot(target, traits.function).is_entry();
        (shape.instructions(), !stays)
    }

    fn spot(&self, at: Location, function: u32) -> AddrLocation<'a> {
        AddrLocation { location: Some(at), ..self.entries[function as usize] }
    }

    fn function_at(&mut self, at: Location) -> u32 {
        if self.recent.0 == at.dso && self.recent.1.contains(&at.offset) {
            return self.recent.2;
        }
        let (symbol, span) = self.session.machine.dso(at.dso).symbol_with_span(at.offset);
        let spot = AddrLocation { location: Some(at), symbol };
        let (function, known) = (Function::of(&spot), self.entries.len());
        let number = self.functions.number(function);
        self.entries.extend((number as usize == known).then(|| function.spot(self.session)));
        self.recent = (at.dso, span, number);
        number
    }

    #[inline(never)]
    fn look_at(&mut self, step: Step) -> Facts {
        let (block, start) = (self.session.graphs.block(step.site()), self.session.locate_block(step.site()));
        let function = self.function_at(start);
        let first = self.spot(start, function);
        let is_within = self.recent.1.contains(&(start.offset + block.last()));
        let is_elsewhere =
            |(distance, _)| self.function_at(Location { offset: start.offset + distance, ..start }) != function;
        let straddles = !is_within && block.instructions().any(is_elsewhere);
        let is_jump = block.shape.is(Kind::Jump) || block.shape.is(Kind::RegisterJump);
        let way = match block.shape.flags() {
            _ if straddles => BranchKind::Other,
            _ if is_jump => BranchKind::Jump,
            flags if flags == Flags::BRANCH | Flags::CALL => BranchKind::Call,
            flags if flags == Flags::BRANCH | Flags::RETURN => BranchKind::Return,
            _ => BranchKind::Other,
        };
        let bit = |holds: bool, bit: u8| if holds { bit } else { 0 };
        let is = bit(first.is_entry() && !straddles, ENTERS)
            | bit(straddles, STRADDLES)
            | bit(!straddles && loops_to_entry(self.session, step.site().step(true), first.symbol), LOOPS)
            | bit(first.symbol.is_some() && !first.is_entry(), IS_MIDST);
        let minds = IS_UNSEEN | bit(is_jump && !block.shape.is_direct(), IS_MIDST);
        let at = if way == BranchKind::Call { block.shape.size() } else { block.last() as u8 };
        Facts { offset: block.offset.0, traits: Traits { function, at, way, is, minds } }
    }
}
