//! The cache of half lines, and the loop that copies lines together from it.

use std::mem::MaybeUninit;
use std::ops::Range;

use unspool_flow::Step;

use super::head::Head;
use crate::output::text::Text;

const SLOTS: Range<usize> = 1 << 10..1 << 21;
/// When the text of all halves outgrows this, it is dropped and rendered again.
const MOST_TEXT: usize = 32 << 20;
/// Text is copied in pieces of these sizes and cut back, which needs neither a call nor a branch on its length.
const HEAD: usize = 96;
const HALF: usize = 96;
/// Halves start at multiples of this, so that no load from them crosses a cache line.
const ALIGNMENT: usize = 32;

/// A taken step's key stands for its source, and that of the same step not taken for its block as a target.
#[derive(Clone, Copy)]
pub struct Half {
    key: u64,
    start: u32,
    len: u32,
}

impl Half {
    const NONE: Half = Half { key: u64::MAX, start: 0, len: 0 };
    /// The length of a source whose branches are not to be printed.
    const HIDDEN: u32 = u32::MAX;
}

type Space = [MaybeUninit<u8>];

#[derive(Default)]
pub struct Halves {
    /// Direct-mapped. Its length is a power of two.
    table: Vec<Half>,
    /// Always ends in [`HALF`] spare bytes.
    text: Vec<u8>,
}

#[inline(always)]
fn slot(key: u64, slots: usize) -> usize {
    (key as u32).wrapping_add(((key >> 32) as u32).wrapping_mul(0x9e37_79b2)) as usize & slots.wrapping_sub(1)
}

impl Halves {
    /// Keeps the table as large as the graph, so that blocks at one load address never collide.
    pub fn make_room(&mut self, edges: usize) {
        if self.text.len() > MOST_TEXT || self.text.is_empty() {
            self.table.fill(Half::NONE);
            self.text.clear();
            // Only the pages that are written take memory, whereas growing would leave copies behind.
            self.text.reserve(MOST_TEXT + MOST_TEXT / 4);
            self.text.spaces(HALF);
        }
        if self.table.len() < edges.clamp(SLOTS.start, SLOTS.end) {
            let slots = (edges + edges / 2).next_power_of_two().clamp(SLOTS.start, SLOTS.end);
            let known = std::mem::replace(&mut self.table, vec![Half::NONE; slots]);
            known
                .into_iter()
                .filter(|half| half.key != Half::NONE.key)
                .for_each(|half| self.table[slot(half.key, slots)] = half);
        }
    }

    #[inline(always)]
    pub fn get(&self, step: Step) -> Option<Half> {
        self.table.get(slot(step.key(), self.table.len())).copied().filter(|half| half.key == step.key())
    }

    /// `render` appends the text, and says whether lines with it are to be printed.
    pub fn add(&mut self, step: Step, render: impl FnOnce(&mut Vec<u8>) -> bool) -> Half {
        let end = self.text.len() - HALF;
        let start = end + self.text[end..].as_ptr().align_offset(ALIGNMENT).min(ALIGNMENT);
        self.text.truncate(start);
        let len = if render(&mut self.text) { (self.text.len() - start) as u32 } else { Half::HIDDEN };
        self.text.spaces(HALF);
        let half = Half { key: step.key(), start: start as u32, len };
        // A filler's key means another address in every path.
        if step.as_filler().is_none() {
            let slot = slot(half.key, self.table.len());
            self.table[slot] = half;
        }
        half
    }

    /// Appends one line of any length.
    pub fn copy_line(&self, out: &mut Vec<u8>, head: &Head, from: Half, to: Half) {
        if from.len != Half::HIDDEN {
            let (head, head_len) = head.padded();
            out.extend_from_slice(&head[..head_len]);
            [from, to]
                .iter()
                .for_each(|half| out.extend_from_slice(&self.text[half.start as usize..][..half.len as usize]));
        }
    }

    /// Appends the lines of the taken steps among `exits`, and returns the first whose halves are not at hand.
    #[expect(unsafe_code, reason = "a hot path: with `Vec::extend` and 16-byte vectors it takes about twice as long")]
    #[inline(always)]
    pub fn copy_lines(&self, out: &mut Vec<u8>, head: &Head, steps: &[Step], exits: Range<usize>) -> Option<usize> {
        out.reserve((exits.len() + 1) * (HEAD + 2 * HALF));
        let space = out.spare_capacity_mut();
        let (bytes, stop) = match () {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the processor has AVX2.
            () if is_x86_feature_detected!("avx2") => unsafe { self.fill_with_avx2(space, head, steps, exits) },
            () => self.fill(space, head, steps, exits),
        };
        // SAFETY: `fill` has written the first `bytes` bytes of the spare capacity.
        unsafe { out.set_len(out.len() + bytes) };
        stop
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn fill_with_avx2(
        &self,
        space: &mut Space,
        head: &Head,
        steps: &[Step],
        exits: Range<usize>,
    ) -> (usize, Option<usize>) {
        self.fill(space, head, steps, exits)
    }

    /// Returns how many bytes at the start of `space` it wrote, and the step at which it gave up.
    /// It has no closures or adapters, which might be left as calls to code without the wider vectors.
    #[inline(always)]
    fn fill(&self, space: &mut Space, head: &Head, steps: &[Step], exits: Range<usize>) -> (usize, Option<usize>) {
        let (padded, head_len) = head.padded();
        let head = *padded.first_chunk::<HEAD>().expect("a head is followed by more slack than this");
        let (mut first, mut end) = (exits.start, 0);
        while first < exits.end {
            let mut taken = Step::mask(&steps[first..exits.end], Step::taken);
            while taken != 0 {
                let index = first + taken.trailing_zeros() as usize;
                match self.fill_line(space, end, (&head, head_len), &steps[index..]) {
                    Some(after) => (end, taken) = (after, taken & (taken - 1)),
                    None => return (end, Some(index)),
                }
            }
            first += 64;
        }
        (end, None)
    }

    /// Writes the line of the first of `steps` at `at`, and perhaps other bytes after it. Returns where it ends.
    #[inline(always)]
    fn fill_line(&self, space: &mut Space, at: usize, head: (&[u8; HEAD], usize), steps: &[Step]) -> Option<usize> {
        let &[source, target] = steps.first_chunk()?;
        let from = self.get(source)?;
        if from.len == Half::HIDDEN {
            return Some(at);
        }
        let to = self.get(target.site().step(false))?;
        if head.1 > HEAD {
            return None;
        }
        space.get_mut(at..)?.get_mut(..HEAD)?.write_copy_of_slice(head.0);
        let middle = self.fill_half(space, at + head.1, from)?;
        self.fill_half(space, middle, to)
    }

    #[inline(always)]
    fn fill_half(&self, space: &mut Space, at: usize, half: Half) -> Option<usize> {
        let mut done = 0;
        loop {
            let piece = self.text.get(half.start as usize + done..)?.get(..HALF)?;
            space.get_mut(at + done..)?.get_mut(..HALF)?.write_copy_of_slice(piece);
            done += HALF;
            if done >= half.len as usize {
                return Some(at + half.len as usize);
            }
        }
    }
}
