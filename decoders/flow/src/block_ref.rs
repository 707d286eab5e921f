//! References to blocks, packed into one word each so that the hot loops keep them in registers.

use crate::{Kind, PlaceId, Shape};

/// Blocks are numbered in this many bits. Code beyond them is a gap, [`Cause::TooMuchCode`](crate::Cause).
pub(crate) const BLOCK_BITS: u32 = 24;
const BLOCK_MASK: u32 = (1 << BLOCK_BITS) - 1;
/// The reference names an edge of its block, whose target has not been looked up. The lowest bit says which edge.
const UNLINKED: u32 = 1 << 31;
/// The address space has changed since the block was found, so the code at its address has to be looked up again.
const STALE: u32 = 1 << 30;
/// The block ends in a branch other than a direct jump. Every link to it says so, so that sinks need not read its node.
const TURNS: u32 = 1 << 29;
/// The block ends in a near return.
const RETURNS: u32 = 1 << 28;

/// Where an edge leads: to a block of the same graph, or to what the walker has yet to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(pub(crate) u32);

impl Link {
    pub(crate) fn to(block: u32, shape: Shape) -> Link {
        let goes_on = shape.is(Kind::Plain) || shape.is(Kind::Jump) && shape.is_direct();
        Link(block << 1 | if goes_on { 0 } else { TURNS } | if shape.is(Kind::Return) { RETURNS } else { 0 })
    }

    pub(crate) fn unlinked(block: u32, taken: bool) -> Link {
        Link(UNLINKED | block << 1 | u32::from(taken))
    }
}

/// A block at one of its load addresses. [`Graphs`](crate::Graphs) tells its address and its instructions.
///
/// Inside a decoder it may also name a place in the code whose block has yet to be looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockRef(u64);

impl BlockRef {
    /// No block is known. Whoever holds this keeps the address beside it.
    #[doc(hidden)]
    pub const ELSEWHERE: BlockRef = BlockRef((UNLINKED | STALE) as u64);

    #[inline]
    pub(crate) fn new(place: PlaceId, link: Link) -> BlockRef {
        BlockRef(u64::from(place.0) << 32 | u64::from(link.0))
    }

    /// Whether this is a block that can be stepped through with no look-up.
    #[doc(hidden)]
    #[inline]
    pub fn is_block(self) -> bool {
        self.0 as u32 & (UNLINKED | STALE) == 0
    }

    /// Where a link of this block leads.
    #[doc(hidden)]
    #[inline]
    pub fn follow(self, link: Link) -> BlockRef {
        BlockRef::new(self.place(), link)
    }

    /// The step through this block, whose last instruction branches if `taken`.
    #[inline]
    pub fn step(self, taken: bool) -> Step {
        Step(self.0 | u64::from(taken))
    }

    /// The same address, marked so that its code is looked up again.
    #[doc(hidden)]
    #[inline]
    pub fn stale(self) -> BlockRef {
        BlockRef(self.0 | u64::from(STALE))
    }

    /// A link that leads here from any block of the same graph.
    #[inline]
    pub(crate) fn link(self) -> Link {
        Link(self.0 as u32)
    }

    pub(crate) fn is_stale(self) -> bool {
        self.0 as u32 & STALE != 0
    }

    /// If this is the end of an edge with no link: whether that is the taken one.
    pub(crate) fn unlinked_edge(self) -> Option<bool> {
        (self.0 as u32 & UNLINKED != 0).then_some(self.0 & 1 != 0)
    }

    #[inline]
    pub(crate) fn number(self) -> usize {
        (self.0 as u32 >> 1 & BLOCK_MASK) as usize
    }

    #[inline]
    pub(crate) fn place(self) -> PlaceId {
        PlaceId((self.0 >> 32) as u32)
    }
}

/// A block that ran to its end, and whether its last instruction branched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step(u64);

impl Step {
    /// A step through no instructions, in which a sink can keep a number of its own.
    #[doc(hidden)]
    #[inline]
    pub fn filler(number: u32) -> Step {
        Step(u64::from(number) << 32)
    }

    /// The number of a [`filler`](Step::filler).
    #[doc(hidden)]
    #[inline]
    pub fn as_filler(self) -> Option<u32> {
        (self.0 as u32 == 0).then_some((self.0 >> 32) as u32)
    }

    /// Whether the last instruction branched.
    #[inline]
    pub fn taken(self) -> bool {
        self.0 & 1 != 0
    }

    /// Whether the last instruction branched, and was a call, a return or anything else but a direct jump.
    #[doc(hidden)]
    #[inline]
    pub fn turns(self) -> bool {
        self.0 as u32 & (TURNS | 1) == TURNS | 1
    }

    /// Whether the block ends in a near return, taken or not.
    #[inline]
    pub fn ends_in_return(self) -> bool {
        self.0 as u32 & RETURNS != 0
    }

    /// Bit `n` is set if `pick` accepts step `n`. Which steps are taken cannot be predicted, so going through the
    /// bits of a mask is much quicker than a branch on each step.
    #[doc(hidden)]
    #[inline(always)]
    pub fn mask(steps: &[Step], pick: impl Fn(Step) -> bool) -> u64 {
        let mut mask = 0;
        for (index, step) in steps[..steps.len().min(64)].iter().enumerate() {
            mask |= u64::from(pick(*step)) << index;
        }
        mask
    }

    /// The block, and where it was loaded.
    #[inline]
    pub fn site(self) -> BlockRef {
        BlockRef(self.0 & !1)
    }

    /// A small number for this way out of this block, the same at every load address.
    #[inline]
    pub fn edge(self) -> usize {
        (self.0 as u32 & !(TURNS | RETURNS)) as usize
    }

    /// A number that no other step has, for keys of caches.
    #[doc(hidden)]
    #[inline]
    pub fn key(self) -> u64 {
        self.0
    }
}
