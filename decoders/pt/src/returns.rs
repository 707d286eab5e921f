//! The stack that compressed returns go by.
//!
//! The hardware keeps 64 calls and compresses only returns to those, so any stack at least that deep will do.

use unspool_flow::{BlockRef, TntCacheEntry};

const HARDWARE_DEPTH: usize = 64;
/// When the stack is this deep, all but what the hardware has is dropped.
const DEEPEST: u8 = u8::MAX - 2 * TntCacheEntry::MOST_CALLS as u8;

/// The first is [`BlockRef::ELSEWHERE`], which stands for no call. Those above the depth mean nothing.
#[derive(Clone, Debug)]
pub(crate) struct Slots([BlockRef; 256 + TntCacheEntry::MOST_CALLS]);

/// The depth is apart, so that the inner loop can keep it in a register.
#[derive(Clone, Debug)]
pub(crate) struct Returns {
    pub(crate) slots: Slots,
    pub(crate) depth: u8,
    /// Calls may have fallen into a gap since the hardware last emptied its stack.
    pub(crate) incomplete: bool,
}

impl Slots {
    /// Where the last call returns to, or [`BlockRef::ELSEWHERE`].
    #[inline]
    pub(crate) fn top(&self, depth: u8) -> BlockRef {
        self.0[usize::from(depth)]
    }

    /// Pushes the first `change` of `calls`, or with -1 pops a call that is there, without branching on which.
    /// Returns the new depth.
    #[inline]
    pub(crate) fn adjust(&mut self, depth: u8, calls: [BlockRef; TntCacheEntry::MOST_CALLS], change: i8) -> u8 {
        self.0[usize::from(depth) + 1..][..calls.len()].copy_from_slice(&calls);
        let depth = depth.wrapping_add_signed(change);
        if depth > DEEPEST { self.trim(depth) } else { depth }
    }

    #[cold]
    fn trim(&mut self, depth: u8) -> u8 {
        let end = usize::from(depth) + 1;
        self.0.copy_within(end - HARDWARE_DEPTH..end, 1);
        HARDWARE_DEPTH as u8
    }
}

impl Returns {
    pub(crate) fn new() -> Returns {
        Returns { slots: Slots([BlockRef::ELSEWHERE; _]), depth: 0, incomplete: false }
    }

    #[inline]
    pub(crate) fn push(&mut self, site: BlockRef) {
        self.depth = self.slots.adjust(self.depth, [site; _], 1);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<BlockRef> {
        let site = self.slots.top(self.depth);
        self.depth = self.depth.checked_sub(1)?;
        Some(site)
    }

    pub(crate) fn clear(&mut self) {
        (self.depth, self.incomplete) = (0, false);
    }

    /// The address space has changed, so only the addresses of the calls still count.
    pub(crate) fn make_stale(&mut self) {
        self.slots.0[1..=usize::from(self.depth)].iter_mut().for_each(|site| *site = site.stale());
    }
}
