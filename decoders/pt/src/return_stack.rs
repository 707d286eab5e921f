//! The stack that compressed returns go by.
//!
//! The hardware keeps 64 calls and compresses only returns to those, so any stack at least that deep will do.

use unspool_flow::BlockRef;
use unspool_flow::internal::TntCacheEntry;

const HARDWARE_DEPTH: usize = 64;
/// When the stack is this deep, all but what the hardware has is dropped.
const DEEPEST: u8 = u8::MAX - 2 * TntCacheEntry::MOST_CALLS as u8;

/// Where each open call returns to. Slot 0 is [`BlockRef::ELSEWHERE`], for no call. Slots above the depth hold junk.
#[derive(Clone, Debug)]
pub(crate) struct ReturnSlots([BlockRef; 256 + TntCacheEntry::MOST_CALLS]);

/// The calls that have not returned. The depth is kept apart from the slots, so that the inner loop can keep it in a register.
#[derive(Clone, Debug)]
pub(crate) struct ReturnStack {
    pub(crate) slots: ReturnSlots,
    pub(crate) depth: u8,
    /// Calls may have fallen into a gap since the hardware last emptied its stack.
    pub(crate) incomplete: bool,
}

impl ReturnSlots {
    /// Where the last call returns to, or [`BlockRef::ELSEWHERE`].
    #[inline]
    pub(crate) fn top(&self, depth: u8) -> BlockRef {
        self.0[usize::from(depth)]
    }

    /// Pushes the first `change` of `calls`, or with -1 pops a call if there is one, without branching on which.
    /// Returns the new depth.
    #[inline]
    pub(crate) fn adjust(&mut self, depth: u8, calls: [BlockRef; TntCacheEntry::MOST_CALLS], change: i8) -> u8 {
        self.0[usize::from(depth) + 1..][..calls.len()].copy_from_slice(&calls);
        let depth = (i32::from(depth) + i32::from(change)).max(0) as u8;
        if depth > DEEPEST { self.trim(depth) } else { depth }
    }

    #[cold]
    fn trim(&mut self, depth: u8) -> u8 {
        let end = usize::from(depth) + 1;
        self.0.copy_within(end - HARDWARE_DEPTH..end, 1);
        HARDWARE_DEPTH as u8
    }
}

impl ReturnStack {
    pub(crate) fn new() -> ReturnStack {
        ReturnStack { slots: ReturnSlots([BlockRef::ELSEWHERE; _]), depth: 0, incomplete: false }
    }

    #[inline]
    pub(crate) fn push(&mut self, block: BlockRef) {
        self.depth = self.slots.adjust(self.depth, [block; _], 1);
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<BlockRef> {
        let block = self.slots.top(self.depth);
        self.depth = self.depth.checked_sub(1)?;
        Some(block)
    }

    pub(crate) fn clear(&mut self) {
        (self.depth, self.incomplete) = (0, false);
    }

    /// The address space has changed, so only the addresses of the calls still count.
    pub(crate) fn make_stale(&mut self) {
        self.slots.0[1..=usize::from(self.depth)].iter_mut().for_each(|block| *block = block.stale());
    }
}
