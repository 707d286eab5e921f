//! The loop that copies the lines of branches together.
//!
//! Text is copied in pieces of a fixed size and cut back, which needs neither a call nor a branch on its length.

use std::mem::MaybeUninit;

use unspool_flow::Step;

use super::tails::{CACHE_LINE, Ends, KnownTails, PIECE, PaddedTail, Tails};

/// The start of a line, with its length in the last byte.
pub type ShortHead = [u8; HEAD];
pub const HEAD: usize = 96;

type LineSpace = [MaybeUninit<u8>];

/// The lines of the taken steps among the first `count`. Each is followed by its target, which is no filler.
#[derive(Clone, Copy)]
pub struct LineBatch<'a> {
    pub heads: &'a [ShortHead],
    /// For each step, an index into `heads`. If there are none, all have the first.
    pub owners: &'a [u8],
    pub steps: &'a [Step],
    pub count: usize,
}

impl LineBatch<'_> {
    /// `render` appends a tail that is not known yet.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, tails: &mut Tails<'_>, mut render: impl FnMut(&mut Vec<u8>, Ends)) {
        let mut next = 0;
        while next < self.count
            && let Some(index) = self.copy_lines(out, tails.known(), next)
        {
            let (head, ends) = (self.head(index), Ends(self.steps[index], self.steps[index + 1]));
            let tail = tails.find(ends, |text| render(text, ends));
            if !tail.is_empty() {
                out.extend_from_slice(&head[..head[HEAD - 1].into()]);
                out.extend_from_slice(tail);
            }
            next = index + 1;
        }
    }

    #[inline(always)]
    fn head(&self, step: usize) -> &ShortHead {
        &self.heads[usize::from(*self.owners.get(step).unwrap_or(&0))]
    }

    /// Appends the lines from step `first` on, up to one whose tail is not known or does not fit. Returns that step.
    #[expect(unsafe_code, reason = "a hot path: with `Vec::extend` and 16-byte vectors it takes about twice as long")]
    fn copy_lines(&self, out: &mut Vec<u8>, tails: KnownTails<'_>, first: usize) -> Option<usize> {
        out.reserve((self.count - first + 1) * (HEAD + PIECE));
        let space = out.spare_capacity_mut();
        let (bytes, stop) = match () {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the processor has these instructions. It is asked for VBMI2 because older ones lower
            // their clock for 64-byte vectors.
            () if is_x86_feature_detected!("avx512vbmi2") => unsafe { self.fill_with_avx512(space, tails, first) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the processor has AVX2.
            () if is_x86_feature_detected!("avx2") => unsafe { self.fill_with_avx2(space, tails, first) },
            () => self.fill(space, tails, first),
        };
        // SAFETY: `fill` has written the first `bytes` bytes of the spare capacity.
        unsafe { out.set_len(out.len() + bytes) };
        stop
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512vbmi2")]
    fn fill_with_avx512(&self, space: &mut LineSpace, tails: KnownTails<'_>, first: usize) -> (usize, Option<usize>) {
        self.fill(space, tails, first)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn fill_with_avx2(&self, space: &mut LineSpace, tails: KnownTails<'_>, first: usize) -> (usize, Option<usize>) {
        self.fill(space, tails, first)
    }

    /// Returns how many bytes at the start of `space` it wrote, and the step at which it gave up.
    /// It has no closures or adapters, which might be left as calls to code without the wider vectors.
    #[inline(always)]
    fn fill(&self, space: &mut LineSpace, tails: KnownTails<'_>, mut first: usize) -> (usize, Option<usize>) {
        let mut end = 0;
        while first < self.count {
            let mut taken = Step::mask(&self.steps[first..self.count], Step::taken);
            while taken != 0 {
                let index = first + taken.trailing_zeros() as usize;
                match self.fill_line(space, end, tails, index) {
                    Some(after) => (end, taken) = (after, taken & (taken - 1)),
                    None => return (end, Some(index)),
                }
            }
            first += 64;
        }
        (end, None)
    }

    /// Writes the line of a step at `at`, and perhaps other bytes after it. Returns where it ends.
    #[inline(always)]
    fn fill_line(&self, space: &mut LineSpace, at: usize, tails: KnownTails<'_>, step: usize) -> Option<usize> {
        let &[source, target] = self.steps.get(step..step + 2)?.first_chunk()?;
        let (head, PaddedTail { first_piece, text, len }) = (self.head(step), tails.get(Ends(source, target))?);
        let (line, head_len) = (space.get_mut(at..at + HEAD + PIECE)?, usize::from(head[HEAD - 1]).min(HEAD));
        line[..HEAD].write_copy_of_slice(head);
        line[head_len..][..PIECE].write_copy_of_slice(first_piece);
        if !(1..=PIECE).contains(&len) {
            if len == 0 {
                return Some(at);
            }
            let mut done = PIECE;
            while done < len {
                let piece = text.get(done..done + CACHE_LINE)?;
                space.get_mut(at + head_len + done..)?.get_mut(..CACHE_LINE)?.write_copy_of_slice(piece);
                done += CACHE_LINE;
            }
        }
        Some(at + head_len + len)
    }
}
