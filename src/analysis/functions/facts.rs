//! What is known of each block that has run: its function, whether it is an entry, and what its branch does to a stack.
//!
//! Every count of calls follows one rule. A call is an execution of a function's first instruction, unless a direct
//! jump from within that function led there. Parts and stubs are never called.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use unspool_flow::{BlockRef, Flags, Kind, Offset, Step};

use super::effects::{StackEffect, loads_stack_pointer, stack_effect};
use super::{CodeKind, Function, FunctionId};
use crate::decode::{Session, room_at};
use crate::machine::{DsoId, Location};

/// What an edge does to the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    Call,
    Return,
    /// A direct jump, or a call whose return address is dropped.
    Jump,
    IndirectJump,
    /// No branch is taken.
    FallThrough,
    /// A call whose return address is overwritten, so that the next return is an indirect jump.
    RetpolineCall,
    /// A return to an address that was just stored.
    StoredReturn,
    /// No branch: the stack pointer is loaded from elsewhere.
    LoadsStack,
    /// No branch: `setjmp` or the like has been entered.
    SavesContext,
    /// A system call, a software interrupt, or the return from one.
    Trap,
}

const SEEN: u8 = 1;
const ENTERS: u8 = 1 << 1;
const LOOPS: u8 = 1 << 2;
const STRADDLES: u8 = 1 << 3;
const LOADS_STACK: u8 = 1 << 4;
const SAVES_CONTEXT: u8 = 1 << 5;
const MAY_BE_INLINED: u8 = 1 << 6;
/// All is known but what the block does to a stack.
const PLACED: u8 = 1 << 7;

/// The functions that return twice, as ISO C and POSIX name them, without leading underscores.
const CONTEXT_SAVERS: [&str; 3] = ["setjmp", "sigsetjmp", "getcontext"];

/// The facts of a block in one word: its function in the low half, and then a byte each for the distance to
/// [`FunctionEdge::at`](super::FunctionEdge::at), its instructions, its branch and its marks. A block ends once it
/// spans 128 bytes, so all fit.
#[derive(Clone, Copy)]
pub struct BlockFacts(u64);

impl BlockFacts {
    const KIND: u32 = 48;
    const MARKS: u32 = 56;

    /// For a place that is not known as the start of a block.
    pub fn at(function: FunctionId, enters: bool) -> BlockFacts {
        BlockFacts(function.0.into()).marked(SEEN, true).marked(ENTERS, enters)
    }

    /// The function in which it starts.
    #[inline(always)]
    pub fn function(self) -> FunctionId {
        FunctionId(self.0 as u32)
    }

    #[inline(always)]
    pub(super) fn reach(self) -> u8 {
        (self.0 >> 32) as u8
    }

    #[inline(always)]
    pub fn instructions(self) -> u8 {
        (self.0 >> 40) as u8
    }

    /// What its branch does if it is taken.
    #[inline(always)]
    pub fn kind(self) -> BranchKind {
        match (self.0 >> Self::KIND) as u8 {
            0 => BranchKind::Call,
            1 => BranchKind::Return,
            2 => BranchKind::Jump,
            3 => BranchKind::IndirectJump,
            4 => BranchKind::FallThrough,
            5 => BranchKind::RetpolineCall,
            6 => BranchKind::StoredReturn,
            7 => BranchKind::LoadsStack,
            8 => BranchKind::SavesContext,
            _ => BranchKind::Trap,
        }
    }

    #[inline(always)]
    fn marks(self) -> u8 {
        (self.0 >> Self::MARKS) as u8
    }

    #[inline(always)]
    pub(super) fn is_seen(self) -> bool {
        self.marks() & SEEN != 0
    }

    /// Whether it is known, and its branch is all that it does.
    #[inline(always)]
    pub(super) fn is_simple(self) -> bool {
        self.marks() & (SEEN | STRADDLES | LOADS_STACK | SAVES_CONTEXT) == SEEN
    }

    /// It starts at the entry of its function.
    #[inline(always)]
    pub fn enters(self) -> bool {
        self.marks() & ENTERS != 0
    }

    /// Its branch is a direct jump to the entry of the function that it is in, or is in a part of.
    #[inline(always)]
    pub fn loops(self) -> bool {
        self.marks() & LOOPS != 0
    }

    /// It runs from one function into another, so its instructions have to be looked at one by one.
    #[inline(always)]
    pub fn straddles(self) -> bool {
        self.marks() & STRADDLES != 0
    }

    /// Inlined functions are to be shown, and its file has debug data.
    #[inline(always)]
    pub fn may_be_inlined(self) -> bool {
        self.marks() & MAY_BE_INLINED != 0
    }

    /// What it does to the stack before its branch.
    pub(super) fn preludes(self) -> impl Iterator<Item = BranchKind> {
        let all = [(SAVES_CONTEXT, BranchKind::SavesContext), (LOADS_STACK, BranchKind::LoadsStack)];
        all.into_iter().filter(move |(mark, _)| self.marks() & mark != 0).map(|(_, kind)| kind)
    }

    pub fn loads_stack(self) -> bool {
        self.marks() & LOADS_STACK != 0
    }

    fn marked(self, mark: u8, holds: bool) -> BlockFacts {
        let bits = u64::from(mark) << Self::MARKS;
        BlockFacts(if holds { self.0 | bits } else { self.0 & !bits })
    }

    /// The same block, left in another way than by its branch.
    pub(super) fn left_by(self, kind: BranchKind) -> BlockFacts {
        BlockFacts(self.0 & !(0xff << Self::KIND) | (kind as u64) << Self::KIND).marked(LOOPS, false)
    }

    /// The rest of the block, from an instruction on that lies in `function`.
    pub(super) fn rest(self, function: FunctionId, enters: bool) -> BlockFacts {
        BlockFacts(self.0 & !u64::from(u32::MAX) | u64::from(function.0)).marked(ENTERS, enters)
    }
}

/// The facts that the table's words hold, and where their block starts in its file. A filler's are never known.
#[inline(always)]
pub(super) fn read_words([facts, offset]: &[AtomicU64; 2]) -> (BlockFacts, u64) {
    (BlockFacts(facts.load(Ordering::Acquire)), offset.load(Ordering::Relaxed))
}

/// A block past the table's end gets the words of the fillers.
#[inline(always)]
pub(super) fn known(session: &Session, step: Step) -> (BlockFacts, u64) {
    read_words(&session.facts.blocks[step.edge() / 2])
}

/// Reads the session's table of facts, and fills in those that are missing.
pub struct FactReader<'a> {
    pub session: &'a Session,
    /// The function last looked up, its entry, and code that is sure to be its. New blocks come in runs within one.
    recent: (FunctionId, Offset, DsoId, Range<Offset>),
}

impl<'a> FactReader<'a> {
    pub fn new(session: &'a Session) -> FactReader<'a> {
        FactReader { session, recent: (FunctionId::NONE, Offset(0), DsoId(0), Offset(0)..Offset(0)) }
    }

    /// Not for a filler.
    #[inline(always)]
    pub fn block(&mut self, step: Step) -> BlockFacts {
        let facts = known(self.session, step).0;
        if facts.is_seen() { facts } else { self.look_at(step.site()) }
    }

    /// The same without what the block does to a stack, which is half the work of a first look.
    #[inline(always)]
    pub fn place(&mut self, step: Step) -> BlockFacts {
        let facts = known(self.session, step).0;
        if facts.marks() & PLACED != 0 { facts } else { self.find_place(step.site()) }
    }

    /// The function that holds a place, and whether that is its entry.
    pub fn function_at(&mut self, at: Location) -> (FunctionId, bool) {
        if self.recent.2 != at.dso || !self.recent.3.contains(&at.offset) {
            let (symbol, span) = self.session.machine.dso(at.dso).function_with_span(at.offset);
            let function = Function { dso: Some(at.dso), symbol: symbol.map(|symbol| symbol.index) };
            let entry = symbol.map_or(Offset(0), |symbol| symbol.start);
            self.recent = (FunctionId::new(self.session, function), entry, at.dso, span);
        }
        let (function, entry, ..) = self.recent;
        (function, function.kind() == CodeKind::Function && entry == at.offset)
    }

    /// The same for each instruction of a block, with how far into the block it starts.
    pub fn instructions(&mut self, block: BlockRef) -> impl Iterator<Item = (u64, FunctionId, bool)> {
        let start = self.session.locate_block(block);
        self.session.graphs.block(block).instructions().map(move |(distance, _)| {
            let (function, enters) = self.function_at(Location { offset: start.offset + distance, ..start });
            (distance, function, enters)
        })
    }

    /// Whether the function or the stack may be another after a step.
    pub(super) fn crosses(&mut self, step: Step) -> bool {
        let facts = self.block(step);
        !facts.is_simple()
            || step.turns()
            || self.destination(step.site(), step.taken()) != Some((facts.function(), false))
    }

    /// Where a direct branch or the end of a block leads, unless that depends on what else is mapped.
    fn destination(&mut self, block: BlockRef, taken: bool) -> Option<(FunctionId, bool)> {
        let (graphs, start) = (&self.session.graphs, self.session.locate_block(block));
        let offset = start.offset + (graphs.destination(block, taken) - graphs.start(block));
        graphs.region(block).offsets.contains(&offset).then(|| self.function_at(Location { offset, ..start }))
    }

    #[inline(never)]
    fn find_place(&mut self, at: BlockRef) -> BlockFacts {
        let session = self.session;
        let (block, start) = (session.graphs.block(at), session.locate_block(at));
        let (function, enters) = self.function_at(start);
        let is_within = self.recent.3.contains(&(start.offset + block.last()));
        let straddles = !is_within && self.instructions(at).any(|(_, other, _)| other != function);
        let last = if is_within { function } else { self.instructions(at).last().map_or(function, |last| last.1) };
        let is_jump = block.shape.is(Kind::Jump) && block.shape.is_direct();
        let target = is_jump.then(|| self.destination(at, true)).flatten();
        let loops = target.is_some_and(|(target, enters)| enters && target == last.whole(session));
        let facts = BlockFacts(u64::from(function.0) | u64::from(block.shape.instructions()) << 40)
            .marked(PLACED, true)
            .marked(ENTERS, enters)
            .marked(MAY_BE_INLINED, session.inlined.is_some() && session.machine.dso(start.dso).has_debug_data())
            .marked(LOOPS, loops)
            .marked(STRADDLES, straddles);
        let [shared, _] = room_at(&session.facts.blocks, at.step(false).edge() / 2);
        // Another worker may have found out more meanwhile.
        _ = shared.compare_exchange(0, facts.0, Ordering::Release, Ordering::Relaxed);
        facts
    }

    #[inline(never)]
    fn look_at(&mut self, at: BlockRef) -> BlockFacts {
        let (session, placed) = (self.session, self.place(at.step(false)));
        let (block, start, kind) = (session.graphs.block(at), session.locate_block(at), branch_kind(session, at));
        // A kernel's own stacks are told apart by its threads and traps. Only a return can lead onto a new thread's.
        let may_switch = kind == BranchKind::Return || !session.machine.dso(start.dso).is_kernel();
        let loads_stack = may_switch && loads_stack_pointer(session, at);
        let is_saver = |name: &str| CONTEXT_SAVERS.contains(&name.trim_start_matches('_'));
        let saves_context = placed.enters()
            && placed.function().function(session).symbol(session).is_some_and(|it| is_saver(it.mangled()));

        let is_call = matches!(kind, BranchKind::Call | BranchKind::RetpolineCall);
        let reach = if is_call { block.shape.size().into() } else { block.last() };
        let facts = BlockFacts(placed.left_by(kind).0 | reach << 32)
            .marked(SEEN, true)
            .marked(LOOPS, placed.loops())
            .marked(LOADS_STACK, loads_stack)
            .marked(SAVES_CONTEXT, saves_context);
        let [shared, offset] = room_at(&session.facts.blocks, at.step(false).edge() / 2);
        offset.store(block.offset.0, Ordering::Relaxed);
        shared.store(facts.0, Ordering::Release);
        facts
    }
}

fn branch_kind(session: &Session, at: BlockRef) -> BranchKind {
    let block = session.graphs.block(at);
    let (shape, flags) = (block.shape, block.shape.flags() - Flags::BRANCH - Flags::CONDITIONAL);
    if flags.is_empty() || shape.is(Kind::RegisterJump) {
        let is_direct = shape.is_direct() || shape.flags().is_empty();
        return if is_direct { BranchKind::Jump } else { BranchKind::IndirectJump };
    }
    if flags != Flags::CALL && flags != Flags::RETURN {
        return BranchKind::Trap;
    }
    // A call to the next instruction only fetches its own address.
    let fetches_address = shape.is_direct() && session.graphs.destination(at, true) == block.end();
    match stack_effect(session, at) {
        StackEffect::RetpolineCall => BranchKind::RetpolineCall,
        StackEffect::DroppedCall => BranchKind::Jump,
        StackEffect::StoredReturn => BranchKind::StoredReturn,
        _ if flags == Flags::RETURN => BranchKind::Return,
        _ if fetches_address => BranchKind::Jump,
        _ => BranchKind::Call,
    }
}
