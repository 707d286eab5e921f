//! What an edge is. The exact counts and the bitmap both go by these rules.
//!
//! An edge is named by addresses alone, so it is the same wherever an interrupt cuts a block.

use unspool_flow::{Address, BlockRef, Branch, Event, Flags, Gap, Graphs, Isa, Note, Step};

use crate::Error;

/// A branch instruction, and where it led: to its target or, if it has a condition that failed, to the next instruction.
///
/// An interrupt is no edge, and neither is a branch whose target is not traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edge {
    /// The address of the branch instruction.
    pub from: Address,
    /// The address of the instruction that ran next.
    pub to: Address,
}

impl Edge {
    /// Its index in a bitmap of `cells` cells. That depends on nothing but its addresses, and may be another edge's too.
    pub fn cell(self, cells: usize) -> usize {
        cell_of(self.hash(), cells)
    }

    pub(crate) fn hash(self) -> u32 {
        source_hash(self.from) ^ target_hash(self.to)
    }

    /// The edge of a step that was not taken, if its last instruction could have been.
    #[inline]
    pub(crate) fn past(graphs: &Graphs, block: BlockRef) -> Option<Edge> {
        let shape = graphs.shape(block);
        // In T32, an IT instruction gives a condition to a branch that has none of its own.
        let could_branch = shape.is_conditional() || !shape.flags().is_empty() && graphs.region(block).isa == Isa::T32;
        could_branch.then(|| Edge { from: graphs.exit(block), to: graphs.destination(block, false) })
    }
}

/// The low bits of a hash count how often its edge was followed. They do not change its cell.
pub(crate) const REPEATS: u32 = 7;

/// One half of an edge's hash, with a count of one.
#[inline]
pub(crate) fn source_hash(address: Address) -> u32 {
    mix(address.0, 0x9e37_79b9_7f4a_7c15) | 1
}

/// The other half.
#[inline]
pub(crate) fn target_hash(address: Address) -> u32 {
    mix(address.0, 0xc2b2_ae3d_27d4_eb4f)
}

#[inline]
fn mix(address: u64, factor: u64) -> u32 {
    let product = address.wrapping_mul(factor);
    ((product ^ product >> 32).wrapping_mul(factor) >> 32) as u32 & !REPEATS
}

#[inline(always)]
pub(crate) fn cell_of(hash: u32, cells: usize) -> usize {
    ((u64::from(hash & !REPEATS) * cells as u64) >> 32) as usize
}

/// What an event says of the step before it, which was reported as not taken.
pub(crate) struct Correction {
    /// The step's block. It did not fall through, or that is not known.
    pub(crate) block: BlockRef,
    /// Where its branch led instead, if that is known.
    pub(crate) edge: Option<Edge>,
}

/// Follows the events of a trace for their bearing on edges, and counts the gaps.
#[derive(Default)]
pub(crate) struct EventWatcher {
    /// The latest step that came singly. A branch that is reported as an event always follows such a step.
    pub(crate) last: Option<Step>,
    /// The next step's branch was taken, though the event after it is an exception.
    preempted: Option<Branch>,
    gaps: Option<(Gap, u64)>,
}

impl EventWatcher {
    #[inline(never)]
    pub(crate) fn on_event(&mut self, graphs: &Graphs, event: Event) -> Option<Correction> {
        match event {
            Event::Gap(gap) => self.gaps.get_or_insert((gap, 0)).1 += 1,
            Event::Note(_, Note::Preempted(branch)) => self.preempted = Some(branch),
            Event::Branch(branch) if branch.length != 0 => {
                let (block, preempted) = (self.last.take()?.site(), self.preempted.take());
                let own =
                    preempted.or(Some(branch).filter(|_| !is_exception(branch.flags, graphs.shape(block).flags())))?;
                let is_edge = own.to != Address::NONE && !graphs.shape(block).flags().is_empty();
                return Some(Correction { block, edge: is_edge.then_some(Edge { from: own.from, to: own.to }) });
            }
            _ => {}
        }
        None
    }

    /// For the step that a decoder held back until the end. An indirect branch then counts as not taken for want of
    /// a target.
    pub(crate) fn on_end(&mut self, graphs: &Graphs) -> Option<Correction> {
        let block = self.last.take().filter(|step| !step.taken())?.site();
        (!graphs.shape(block).is_direct()).then_some(Correction { block, edge: None })
    }

    pub(crate) fn result(&self) -> Result<(), Error> {
        self.gaps.map_or(Ok(()), |(first, count)| Err(Error::Gaps { first, count }))
    }
}

/// Arm reports an exception as a branch from the last instruction that ran, whose flags as a branch are `own`.
fn is_exception(flags: Flags, own: Flags) -> bool {
    let traps = Flags::INTERRUPT | Flags::SYSTEM;
    flags.intersects(Flags::ASYNC | Flags::TX_ABORT)
        || flags.contains(Flags::CALL) && flags.intersects(traps) && !own.intersects(traps)
}
