//! Steps whose lines are yet to be written.
//!
//! With a time on every branch, a stretch has two or three lines. A loop over so few would end unpredictably, so many
//! stretches are laid end to end first.

use unspool_flow::Step;

use super::copy::{LineBatch, ShortHead};

const MOST_HEADS: usize = 64;
/// Steps are added by a copy of this size.
pub const FEW: usize = 16;

#[repr(C, align(64))]
pub struct Backlog {
    heads: [ShortHead; MOST_HEADS],
    /// After the steps of each stretch comes the target of the last, as a step that is not taken.
    steps: [Step; MOST_HEADS * FEW],
    /// For each step, an index into `heads`.
    owners: [u8; MOST_HEADS * FEW],
    head_count: usize,
    step_count: usize,
}

impl Backlog {
    pub fn new() -> Box<Backlog> {
        let (heads, steps) = ([[0; _]; _], [Step::filler(0); _]);
        Box::new(Backlog { heads, steps, owners: [0; _], head_count: 0, step_count: 0 })
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.head_count >= MOST_HEADS
    }

    /// Adds the first `count` of `steps`, but not all. It must not be full. Returns their head, to be filled in.
    #[inline(always)]
    pub fn add(&mut self, steps: &[Step; FEW], count: usize) -> &mut ShortHead {
        let (first, head) = (self.step_count, self.head_count);
        let ours = &mut self.steps[first..first + FEW];
        ours.copy_from_slice(steps);
        ours[count] = steps[count].site().step(false);
        self.owners[first..first + FEW].fill(head as u8);
        (self.step_count, self.head_count) = (first + count + 1, head + 1);
        &mut self.heads[head]
    }

    /// Empties it.
    #[inline]
    pub fn take(&mut self) -> LineBatch<'_> {
        let count = std::mem::take(&mut self.step_count);
        self.head_count = 0;
        LineBatch { heads: &self.heads, owners: &self.owners, steps: &self.steps, count }
    }
}
