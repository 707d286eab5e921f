//! The trace unit's return stack. A taken indirect branch that is given no address goes to its top.

use unspool_flow::{BlockRef, Isa};

use super::Target;

/// The architecture allows a trace unit 15 entries. A deeper copy only keeps some that are never asked for.
const DEPTH: usize = 16;

/// A ring of the latest calling blocks, each with its instruction set.
#[derive(Clone, Debug)]
pub(super) struct ReturnStack {
    callers: [(BlockRef, Isa); DEPTH],
    /// Where the next entry goes, modulo the depth.
    top: usize,
    count: usize,
}

impl Default for ReturnStack {
    fn default() -> ReturnStack {
        ReturnStack { callers: [(BlockRef::ELSEWHERE, Isa::A64); DEPTH], top: 0, count: 0 }
    }
}

impl ReturnStack {
    #[inline]
    pub fn push(&mut self, caller: BlockRef, isa: Isa) {
        self.callers[self.top % DEPTH] = (caller, isa);
        self.top = self.top.wrapping_add(1);
        self.count = DEPTH.min(self.count + 1);
    }

    #[inline]
    pub fn peek(&self) -> Option<(BlockRef, Isa)> {
        (self.count != 0).then(|| self.callers[self.top.wrapping_sub(1) % DEPTH])
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Target> {
        let (caller, isa) = self.peek()?;
        (self.top, self.count) = (self.top.wrapping_sub(1), self.count - 1);
        Some(Target::After(caller, isa))
    }

    pub fn clear(&mut self) {
        self.count = 0;
    }

    pub fn make_stale(&mut self) {
        self.callers.iter_mut().for_each(|(caller, _)| *caller = caller.stale());
    }

    /// From the top down.
    pub fn iter(&self) -> impl Iterator<Item = Target> + use<> {
        let mut rest = self.clone();
        std::iter::from_fn(move || rest.pop())
    }
}
