//! A block's size and the kind of its last instruction, packed for the hot loops.

use crate::{Flags, Instruction, Isa, Kind};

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
    #[doc(hidden)]
    #[inline]
    pub fn takes_bit(self) -> bool {
        self.0 & Self::TAKES_BIT != 0
    }

    /// Whether it ends in a branch that leaves no trace.
    #[doc(hidden)]
    #[inline]
    pub fn always_taken(self) -> bool {
        self.0 & Self::ALWAYS_TAKEN != 0
    }

    /// Whether it puts its end on the hardware's return stack.
    #[doc(hidden)]
    #[inline]
    pub fn pushes(self) -> bool {
        self.0 & Self::PUSHES != 0
    }

    /// Whether it takes an address off Intel's return stack.
    #[doc(hidden)]
    #[inline]
    pub fn pops(self) -> bool {
        self.0 & Self::POPS != 0
    }

    /// Whether a bit and the graph are not enough to say what follows.
    #[doc(hidden)]
    #[inline]
    pub fn needs_more(self) -> bool {
        self.0 & Self::NEEDS_MORE != 0
    }

    /// Whether the code alone says what follows.
    #[doc(hidden)]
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
