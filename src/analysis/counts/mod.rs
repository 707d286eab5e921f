//! How often every instruction ran and every branch was taken, by file offset and summed over load addresses.

mod contexts;
mod counter;
mod hits;
mod ranges;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

use unspool_flow::{Block, Flags, Isa, Kind, Offset};

pub use self::contexts::{CallingContext, ContextCounts, DEEPEST_CONTEXT};
pub use self::counter::EdgeCounter;
use super::{AddrLocation, Filter, Group, Grouping};
use crate::decode::{Request, Session, Slice};
use crate::dso::{Dso, Role, Symbol};
use crate::machine::{DsoId, Location};

/// No block spans more bytes than this.
const LONGEST_BLOCK: u64 = u8::MAX as u64;
pub const WHOLE_FILE: Range<Offset> = Offset(0)..Offset(u64::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionCount {
    pub offset: Offset,
    pub length: u8,
    pub isa: Isa,
    /// It is a branch that may fall through.
    pub is_conditional: bool,
    pub count: u64,
}

/// A taken branch. An end is `None` where it is not traced or nothing is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchCount {
    pub from: Option<Location>,
    pub to: Option<Location>,
    pub flags: Flags,
    pub count: u64,
}

impl BranchCount {
    /// Whether a jump, call or return made it, and not an interrupt, a system call or the start of the trace.
    pub fn is_ordinary(&self) -> bool {
        let traps = Flags::SYSTEM | Flags::INTERRUPT | Flags::ASYNC | Flags::TX_ABORT | Flags::VM_ENTRY;
        self.from.is_some() && !self.flags.intersects(traps)
    }
}

#[derive(Clone, Copy)]
struct BlockCount {
    block: Block,
    isa: Isa,
    count: u64,
}

/// What ran of one file.
#[derive(Default)]
pub struct FileCounts {
    /// How many instructions ran in it.
    pub total: u64,
    /// By offset. They overlap.
    blocks: Vec<BlockCount>,
    /// The branches that start in it, by source and then target.
    outgoing: Vec<BranchCount>,
    /// Those that end in it, by target and then source.
    incoming: Vec<BranchCount>,
    /// How often the flow was lost just before each instruction.
    gaps: BTreeMap<Offset, u64>,
}

fn within<'a, T>(sorted: &'a [T], offsets: &Range<Offset>, key: impl Fn(&T) -> Option<Offset>) -> &'a [T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < Some(offsets.start))..];
    &rest[..rest.partition_point(|item| key(item) < Some(offsets.end))]
}

/// Makes one of each run of items with the same key.
fn sum_equals<T, K: Eq>(sorted: &mut Vec<T>, key: impl Fn(&T) -> K, count: impl Fn(&mut T) -> &mut u64) {
    sorted.dedup_by(|later, kept| {
        let is_same = key(later) == key(kept);
        if is_same {
            *count(kept) += *count(later);
        }
        is_same
    });
}

impl FileCounts {
    /// The instructions that ran and start within `offsets`, in order.
    pub fn instructions(&self, offsets: Range<Offset>) -> Vec<InstructionCount> {
        let reach = Offset(offsets.start.0.saturating_sub(LONGEST_BLOCK))..offsets.end;
        // Versions of patched code may have different instructions at one offset.
        let key = |it: &InstructionCount| (it.offset, it.length, it.isa as u8, it.is_conditional);
        let mut all: Vec<InstructionCount> = Vec::new();
        for &BlockCount { block, isa, count } in within(&self.blocks, &reach, |it| Some(it.block.offset)) {
            // Blocks come in order, so only the last few instructions can be among this one's.
            let mut at = all.iter().rposition(|earlier| earlier.offset < block.offset).map_or(0, |index| index + 1);
            for (start, length) in block.instructions().filter(|(start, _)| offsets.contains(&(block.offset + *start)))
            {
                let is_conditional = start == block.last() && block.shape.is_conditional();
                let new = InstructionCount { offset: block.offset + start, length, isa, is_conditional, count };
                at += all[at..].iter().take_while(|known| key(known) < key(&new)).count();
                match all.get_mut(at) {
                    Some(known) if key(known) == key(&new) => known.count += count,
                    _ => all.insert(at, new),
                }
            }
        }
        all
    }

    /// The taken branches whose source is within `offsets`, by source and then target.
    pub fn branches_from(&self, offsets: Range<Offset>) -> &[BranchCount] {
        within(&self.outgoing, &offsets, |branch| branch.from.map(|at| at.offset))
    }

    /// The taken branches whose target is within `offsets`, by target and then source.
    pub fn branches_to(&self, offsets: Range<Offset>) -> &[BranchCount] {
        within(&self.incoming, &offsets, |branch| branch.to.map(|at| at.offset))
    }

    /// How often the instruction at `offset` branched.
    pub fn taken(&self, offset: Offset) -> u64 {
        self.branches_from(offset..offset + 1).iter().filter(|it| it.is_ordinary()).map(|it| it.count).sum()
    }

    /// How often a function of this file was called, by the rule in `functions/facts.rs`.
    pub fn entries(&self, dso: &Dso, symbol: &Symbol) -> u64 {
        let start = symbol.start..symbol.start + 1;
        let ran: u64 = self.instructions(start.clone()).iter().map(|instruction| instruction.count).sum();
        let is_inside = |offset| {
            let source = dso.function_with_span(offset).0;
            source.is_some_and(|source| dso.whole(source).unwrap_or(source).index == symbol.index)
        };
        let loops = |branch: &&BranchCount| {
            let from = branch.from.filter(|from| branch.is_ordinary() && Some(from.dso) == branch.to.map(|to| to.dso));
            from.is_some_and(|from| self.is_direct_jump(from.offset) && is_inside(from.offset))
        };
        let looped: u64 = self.branches_to(start).iter().filter(loops).map(|branch| branch.count).sum();
        if dso.role(symbol) == Role::Function { ran.saturating_sub(looped) } else { 0 }
    }

    fn is_direct_jump(&self, offset: Offset) -> bool {
        let reach = Offset(offset.0.saturating_sub(LONGEST_BLOCK))..offset + 1;
        let mut blocks = within(&self.blocks, &reach, |it| Some(it.block.offset)).iter().map(|it| it.block);
        blocks
            .any(|block| block.offset + block.last() == offset && block.shape.is(Kind::Jump) && block.shape.is_direct())
    }
}

/// The exact counts of one pass.
#[derive(Default)]
pub struct EdgeCounts {
    pub files: BTreeMap<DsoId, FileCounts>,
    /// The branches of which neither end is in a file.
    unplaced: Vec<BranchCount>,
}

impl EdgeCounts {
    /// A block counts at the time of its last instruction, and a branch passes a filter on code by either end.
    pub fn new(session: &Session, filter: &Filter) -> EdgeCounts {
        EdgeCounts::by_group(session, filter, Grouping::default()).pop_first().unwrap_or_default().1
    }

    pub fn by_group<'a>(session: &'a Session, filter: &Filter, grouping: Grouping) -> BTreeMap<Group<'a>, EdgeCounts> {
        EdgeCounts::count(session, filter, grouping, false)
    }

    /// Has the branches that `summary` counts and `script` prints. There, a branch that an exception pre-empts is one
    /// with the exception, while a profile needs both.
    pub fn as_sampled<'a>(
        session: &'a Session,
        filter: &Filter,
        grouping: Grouping,
    ) -> BTreeMap<Group<'a>, EdgeCounts> {
        EdgeCounts::count(session, filter, grouping, true)
    }

    fn count<'a>(
        session: &'a Session,
        filter: &Filter,
        grouping: Grouping,
        skips_preempted: bool,
    ) -> BTreeMap<Group<'a>, EdgeCounts> {
        if grouping == Grouping::default() && !filter.looks_at_stamps() && session.excerpt.is_none() {
            let counts = Some(hits::count_all(session, skips_preempted)).filter(|counts| !counts.files.is_empty());
            return counts.map(|counts| (Group::default(), counts.settle(session, filter))).into_iter().collect();
        }
        let new_counter = || EdgeCounter::new(session, filter, grouping).skipping_preempted(skips_preempted);
        let request = Request { selection: filter.selection.clone(), ..Request::default() };
        let add_slice = |counter: &mut EdgeCounter<'a>, slice: &Slice| {
            counter.add(slice.stretches());
            Ok::<(), Infallible>(())
        };
        let Ok(counters) = match session.excerpt {
            Some(_) => session.for_each_slice(&request, new_counter, add_slice),
            None => Ok(session.for_each_path(&request, new_counter, |counter, path| counter.add(path.stretches()))),
        };
        let groups = counters.into_iter().reduce(EdgeCounter::merge).map(EdgeCounter::finish).unwrap_or_default();
        groups.into_iter().map(|(group, counts)| (group, counts.settle(session, filter))).collect()
    }

    /// Applies the filter on code to counts that are out of order, and sorts them.
    fn settle(mut self, session: &Session, filter: &Filter) -> EdgeCounts {
        if filter.looks_at_code() {
            self.retain(|at| at.is_some() && filter.has_linked(session, &AddrLocation::at(session, at)));
        }
        self.sort();
        self
    }

    /// How many instructions ran.
    pub fn total(&self) -> u64 {
        self.files.values().map(|file| file.total).sum()
    }

    /// Every taken branch, once.
    pub fn branches(&self) -> impl Iterator<Item = &BranchCount> {
        let files = self.files.values();
        let entering = |branch: &&BranchCount| branch.from.is_none();
        files
            .flat_map(move |file| file.outgoing.iter().chain(file.incoming.iter().filter(entering)))
            .chain(&self.unplaced)
    }

    fn add_branch(&mut self, branch: BranchCount) {
        self.unplaced.extend(branch.from.or(branch.to).is_none().then_some(branch));
        if let Some(from) = branch.from {
            self.files.entry(from.dso).or_default().outgoing.push(branch);
        }
        if let Some(to) = branch.to {
            self.files.entry(to.dso).or_default().incoming.push(branch);
        }
    }

    fn retain(&mut self, keeps: impl Fn(Option<Location>) -> bool) {
        self.unplaced.retain(|_| keeps(None));
        for (&dso, file) in &mut self.files {
            file.blocks.retain(|it| keeps(Some(Location { dso, offset: it.block.offset })));
            file.outgoing.retain(|branch| keeps(branch.from) || keeps(branch.to));
            file.incoming.retain(|branch| keeps(branch.from) || keeps(branch.to));
        }
    }

    fn sort(&mut self) {
        /// The offset of the first end nearly always decides, and is much quicker to sort by than the whole key.
        fn sum_by(branches: &mut Vec<BranchCount>, ends: impl Fn(&BranchCount) -> [Option<Location>; 2]) {
            let key = |branch: &BranchCount| (ends(branch), branch.flags.bits());
            branches.sort_by_cached_key(|branch| ends(branch)[0].map_or(0, |at| at.offset.0));
            branches
                .chunk_by_mut(|one, other| ends(one)[0] == ends(other)[0])
                .for_each(|run| run.sort_unstable_by_key(key));
            sum_equals(branches, key, |branch| &mut branch.count);
        }
        sum_by(&mut self.unplaced, |_| [None; 2]);
        for file in self.files.values_mut() {
            file.total = file.blocks.iter().map(|it| it.count * u64::from(it.block.shape.instructions())).sum();
            file.blocks.sort_by_cached_key(|it| it.block.offset);
            sum_by(&mut file.outgoing, |branch| [branch.from, branch.to]);
            sum_by(&mut file.incoming, |branch| [branch.to, branch.from]);
        }
    }
}
