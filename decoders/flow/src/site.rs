//! The packed values that the hot loops work on.

use crate::Flags;
use crate::graph::PlaceId;
use crate::isa::{Instruction, Isa, Kind};

/// Blocks are numbered in this many bits. Code beyond them is a gap, [`Cause::TooMuchCode`](crate::Cause).
pub(crate) const BLOCK_BITS: u32 = 24;
const BLOCK_MASK: u32 = (1 << BLOCK_BITS) - 1;
/// Not a block, but wherever an edge of one leads. The lowest bit says which edge.
const UNLINKED: u32 = 1 << 31;
/// Found under an address space that has changed since, so only its address still counts.
const STALE: u32 = 1 << 30;
/// The block ends in a branch other than a direct jump. Every link to it says so, to spare sinks a look at the block.
const TURNS: u32 = 1 << 29;
/// Likewise for a return.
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

/// A block at one of its load addresses, or a promise of one that [`Walker::enter`](crate::Walker::enter) keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockRef(u64);

impl BlockRef {
    /// Stands for an address that is kept beside it.
    pub const ELSEWHERE: BlockRef = BlockRef((UNLINKED | STALE) as u64);

    #[inline]
    pub(crate) fn new(place: PlaceId, link: Link) -> BlockRef {
        BlockRef(u64::from(place.0) << 32 | u64::from(link.0))
    }

    /// Whether this is a block that can be stepped through as it is.
    #[inline]
    pub fn is_block(self) -> bool {
        self.0 as u32 & (UNLINKED | STALE) == 0
    }

    /// Where a link of this site's block leads.
    #[inline]
    pub fn follow(self, link: Link) -> BlockRef {
        BlockRef::new(self.place(), link)
    }

    /// This block as having run.
    #[inline]
    pub fn step(self, taken: bool) -> Step {
        Step(self.0 | u64::from(taken))
    }

    /// The same address, to be looked up anew.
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
    pub(crate) fn block(self) -> usize {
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
    #[inline]
    pub fn filler(number: u32) -> Step {
        Step(u64::from(number) << 32)
    }

    /// The number of a [`filler`](Step::filler).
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

    /// The same in one operation, for a `mask` that is one less than a power of two above all edges so far.
    #[inline]
    pub fn edge_within(self, mask: usize) -> usize {
        self.0 as usize & mask
    }

    /// A number that no other step has, for keys of caches.
    #[inline]
    pub fn key(self) -> u64 {
        self.0
    }
}

/// What a walk needs to know of a block, in one word: traits, instructions, size and kind, a byte each.
///
/// No field can overflow, because a block ends once it spans 128 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape(pub(crate) u32);

impl Shape {
    const TAKES_BIT: u32 = 1;
    const ALWAYS_TAKEN: u32 = 1 << 1;
    const PUSHES: u32 = 1 << 2;
    const POPS: u32 = 1 << 3;
    const NEEDS_MORE: u32 = 1 << 4;
    const CONDITIONAL: u32 = 1 << 5;
    const DIRECT: u32 = 1 << 6;

    pub(crate) fn new(isa: Isa, instructions: u8, size: u8, last: Instruction) -> Shape {
        let bit = |on: bool, value: u32| if on { value } else { 0 };
        let direct = last.target.is_some();
        let traits = if last.kind == Kind::Plain {
            0
        } else if isa.is_x86() {
            // A call to the next instruction only fetches its own address, and stays off the return stack.
            let pushes = last.kind == Kind::Call && last.target != Some(last.length.into());
            let pops = last.kind == Kind::Return;
            bit(last.conditional || pops, Self::TAKES_BIT)
                | bit(direct && !last.conditional, Self::ALWAYS_TAKEN)
                | bit(pushes, Self::PUSHES)
                | bit(pops, Self::POPS)
                | bit(!direct && !pops || last.kind == Kind::PayloadMark, Self::NEEDS_MORE)
        } else {
            // The other kinds take an atom only on some trace units, or need more care than a quick walk gives.
            let pushes = matches!(last.kind, Kind::Call | Kind::ExchangeCall);
            let branches = pushes || matches!(last.kind, Kind::Jump | Kind::Return | Kind::RegisterJump);
            bit(branches, Self::TAKES_BIT) | bit(pushes, Self::PUSHES) | bit(!direct, Self::NEEDS_MORE)
        };
        let traits = traits | bit(last.conditional, Self::CONDITIONAL) | bit(direct, Self::DIRECT);
        Shape(u32::from_le_bytes([traits as u8, instructions, size, last.kind as u8]))
    }

    /// Whether one bit of trace, a TNT bit or an atom, says which way the block is left.
    #[inline]
    pub fn takes_bit(self) -> bool {
        self.0 & Self::TAKES_BIT != 0
    }

    /// Whether it ends in a branch that leaves no trace.
    #[inline]
    pub fn always_taken(self) -> bool {
        self.0 & Self::ALWAYS_TAKEN != 0
    }

    /// Whether it puts its end on the hardware's return stack.
    #[inline]
    pub fn pushes(self) -> bool {
        self.0 & Self::PUSHES != 0
    }

    /// Whether it takes an address off Intel's return stack.
    #[inline]
    pub fn pops(self) -> bool {
        self.0 & Self::POPS != 0
    }

    /// Whether a bit and the graph are not enough to say what follows.
    #[inline]
    pub fn needs_more(self) -> bool {
        self.0 & Self::NEEDS_MORE != 0
    }

    /// Whether the code alone says what follows.
    #[inline]
    pub fn runs_free(self) -> bool {
        self.0 & (Self::TAKES_BIT | Self::NEEDS_MORE) == 0
    }

    /// Whether it ends in a conditional branch.
    #[inline]
    pub fn is_conditional(self) -> bool {
        self.0 & Self::CONDITIONAL != 0
    }

    /// Whether it ends in a branch that holds its target.
    #[inline]
    pub fn is_direct(self) -> bool {
        self.0 & Self::DIRECT != 0
    }

    /// How many instructions it has.
    #[inline]
    pub fn instructions(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// How many bytes it has.
    #[inline]
    pub fn size(self) -> u8 {
        (self.0 >> 16) as u8
    }

    /// What its last instruction does.
    #[inline]
    pub fn kind(self) -> Kind {
        Kind::ALL[(self.0 >> 24) as usize]
    }

    /// Whether [`kind`](Self::kind) is `kind`, without looking it up.
    #[inline]
    pub fn is(self, kind: Kind) -> bool {
        self.0 >> 24 == kind as u32
    }

    /// The flags of its last instruction as a branch.
    #[inline]
    pub fn flags(self) -> Flags {
        let flags = self.kind().flags();
        if self.is_conditional() && flags == Flags::BRANCH { flags | Flags::CONDITIONAL } else { flags }
    }
}
