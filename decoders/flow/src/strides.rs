//! Remembers where a block and the next few bits of trace lead, so that a walk takes many steps at a time.
//!
//! A stride follows links only, so it holds in every address space and at every load address.

use zerocopy::FromZeros;

use crate::{BlockRef, Graphs, Link, Sink, Step};

const SLOT_BITS: u32 = 15;
const MOST_STEPS: usize = 10;
const MOST_CALLS: usize = 2;
const MOST_NOTES: usize = 4;
const _: () = assert!(crate::site::BLOCK_BITS + Window::BITS + 2 <= u32::BITS, "a key has room for both");

/// Up to [`Window::BITS`] bits of trace, the oldest highest and a 1 after the newest, and a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window(u32);

impl Window {
    /// Wider windows take fewer strides and find fewer of them remembered.
    pub const BITS: u32 = 6;

    /// `queue` has its oldest bit highest and a 1 after its newest. If it ends within the window and `runs_on`, the
    /// stride goes on through the blocks that need no trace.
    #[inline]
    pub fn new(queue: u64, runs_on: bool) -> Window {
        let is_full = queue << Window::BITS != 0;
        Window(((queue >> (63 - Window::BITS)) as u32 | u32::from(is_full)) << 1 | u32::from(runs_on & !is_full))
    }

    fn len(self) -> u32 {
        Window::BITS - (self.0 >> 1).trailing_zeros()
    }

    fn bit(self, index: u32) -> bool {
        self.0 >> (Window::BITS + 1 - index) & 1 != 0
    }

    fn runs_on(self) -> bool {
        self.0 & 1 != 0
    }
}

/// Instructions and taken branches in one number, so that one addition counts both.
///
/// There is room for the instructions that 64 bits of trace lead through, each with a free run after it.
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct Counts<T = u64>(T);

const BRANCH: u32 = 1 << 20;
const _: () = assert!(65 * (crate::graph::FREE_RUN + 2) * crate::graph::SPAN as usize <= BRANCH as usize);

impl Counts {
    /// Adds those of a stride.
    #[inline(always)]
    pub fn add(&mut self, more: Counts<u32>) {
        self.0 += u64::from(more.0);
    }

    /// How many instructions the blocks have.
    #[inline]
    pub fn instructions(self) -> u64 {
        self.0 % u64::from(BRANCH)
    }

    /// How many of the steps are taken.
    #[inline]
    pub fn branches(self) -> u64 {
        self.0 / u64::from(BRANCH)
    }
}

/// Some steps, and what they add up to. It ends early where a field would overflow.
#[derive(Clone, Copy, Debug, FromZeros)]
#[repr(C, align(64))]
#[non_exhaustive]
pub struct TntCacheEntry {
    /// The first block and the window. Block 0 is never walked, so a zeroed entry matches nothing.
    key: u32,
    next: u32,
    calls: [u32; MOST_CALLS],
    /// Or notes in their place.
    edges: [u32; MOST_STEPS],
    /// What its steps add up to.
    pub counts: Counts<u32>,
    /// How many bits of the window it uses.
    pub bits: u8,
    /// How many of its calls do not return within it, or -1 if it [returns](Self::returns).
    pub depth_change: i8,
    /// No stride leads on from its end with the bits that are left.
    pub is_last: bool,
    /// In the low half, the number of its steps. In the high half, one more than that of its [notes](Steps::notes):
    /// zero until a sink asks, and too high if that made none.
    sizes: u8,
}

impl TntCacheEntry {
    /// The most calls that one can leave open.
    pub const MOST_CALLS: usize = MOST_CALLS;

    /// Its last step returns to a call that was made before it, and that is where it leads.
    #[inline]
    pub fn returns(&self) -> bool {
        self.depth_change < 0
    }

    /// Where it leads, unless it [`returns`](Self::returns).
    #[inline]
    pub fn next(&self) -> Link {
        Link(self.next)
    }

    /// Where its open calls will return to, the first first, and then links that mean nothing.
    #[inline]
    pub fn calls(&self) -> [Link; MOST_CALLS] {
        self.calls.map(Link)
    }

    #[cold]
    #[inline(never)]
    fn build(&mut self, key: u32, graphs: &Graphs, mut site: BlockRef, window: Window) {
        *self = TntCacheEntry { key, next: site.link().0, ..TntCacheEntry::new_zeroed() };
        while let Some(next) = self.extend(graphs, site, window) {
            site = next;
        }
    }

    /// Adds the step through the block at `site`, and returns the block after it if the stride can go on.
    #[inline]
    fn extend(&mut self, graphs: &Graphs, site: BlockRef, window: Window) -> Option<BlockRef> {
        let shape = graphs.node(site).shape();
        let has_bit = u32::from(self.bits) < window.len();
        if !has_bit && (shape.takes_bit() || !window.runs_on()) {
            self.is_last = window.len() < Window::BITS;
            return None;
        }
        let open = self.depth_change as usize;
        if usize::from(self.sizes) == MOST_STEPS || shape.pushes() && open == MOST_CALLS {
            return None;
        }
        let taken = shape.always_taken() || shape.takes_bit() && window.bit(self.bits.into());
        let next = match self.calls[..open].last() {
            _ if shape.needs_more() || shape.pops() && !taken => None,
            Some(&caller) if shape.pops() => Some(site.follow(Link(caller))).filter(|caller| caller.is_block()),
            None if shape.pops() => Some(site),
            _ => graphs.link(site, taken),
        };
        self.is_last = next.is_none();
        let next = next?;

        self.edges[usize::from(self.sizes)] = site.link().0 | u32::from(taken);
        self.sizes += 1;
        self.counts.0 += u32::from(shape.instructions()) + u32::from(taken) * BRANCH;
        self.bits += u8::from(shape.takes_bit());
        self.next = next.link().0;
        if shape.pushes() {
            graphs.link(site, false);
            self.calls[open] = graphs.node(site).edge(false).0;
        }
        self.depth_change += i8::from(shape.pushes()) - i8::from(shape.pops());
        (!self.returns()).then_some(next)
    }
}

/// What a sink reads of [`Steps`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reads {
    /// The steps.
    Steps,
    /// Its [notes](Steps::notes), and the steps only where it has made none. A step that an event falls in comes singly.
    Notes,
    /// Nothing.
    Nothing,
}

/// The steps of a stride.
#[derive(Debug)]
pub struct Steps<'a> {
    site: BlockRef,
    stride: &'a mut TntCacheEntry,
}

impl Steps<'_> {
    /// How many there are.
    #[inline]
    pub fn count(&self) -> usize {
        usize::from(self.stride.sizes & 15)
    }

    /// The steps and then others that mean nothing, for a sink that would rather copy a fixed size.
    #[inline]
    pub fn padded(&self) -> [Step; MOST_STEPS] {
        self.stride.edges.map(|edge| self.site.follow(Link(edge)).step(false))
    }

    /// For a sink that [`Reads::Notes`]: a few numbers that stand for the steps, and how many of them count.
    ///
    /// They are kept in place of the steps, so `make` is seldom called. It must be the same for all sinks that share a
    /// [`Targets`](crate::Targets), and returns how many it has written, or `None` if these steps are to have none.
    #[inline(always)]
    pub fn notes(
        &mut self,
        make: impl FnOnce(&[Step], &mut [u32]) -> Option<usize>,
    ) -> Option<([u32; MOST_NOTES], usize)> {
        let count = |stride: &TntCacheEntry| usize::from(stride.sizes >> 4).wrapping_sub(1);
        let mut known = count(self.stride);
        if known > MOST_NOTES {
            if known == usize::MAX {
                self.make_notes(make);
            }
            known = Some(count(self.stride)).filter(|count| *count <= MOST_NOTES)?;
        }
        self.stride.edges.first_chunk().map(|notes| (*notes, known))
    }

    #[cold]
    #[inline(never)]
    fn make_notes(&mut self, make: impl FnOnce(&[Step], &mut [u32]) -> Option<usize>) {
        let mut notes = [0; MOST_NOTES];
        let count = make(&self.padded()[..self.count()], &mut notes);
        if count.is_some() {
            self.stride.edges[..MOST_NOTES].copy_from_slice(&notes);
        }
        self.stride.sizes |= count.map_or(15, |count| count.min(MOST_NOTES) as u8 + 1) << 4;
    }
}

/// One thread's direct-mapped cache.
pub(crate) struct TntCache {
    strides: Box<[TntCacheEntry; 1 << SLOT_BITS]>,
    may_have_notes: bool,
}

impl Default for TntCache {
    fn default() -> TntCache {
        let no_memory =
            |_| std::alloc::handle_alloc_error(std::alloc::Layout::new::<[TntCacheEntry; 1 << SLOT_BITS]>());
        TntCache { strides: FromZeros::new_box_zeroed().unwrap_or_else(no_memory), may_have_notes: false }
    }
}

impl TntCache {
    /// Makes sure that a sink never finds notes where it wants steps.
    pub(crate) fn serve(&mut self, reads: Reads) {
        if reads == Reads::Steps && self.may_have_notes {
            *self = TntCache::default();
        }
        self.may_have_notes |= reads == Reads::Notes;
    }

    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        graphs: &Graphs,
        site: BlockRef,
        window: Window,
        accept: impl FnOnce(&TntCacheEntry) -> bool,
        sink: &mut impl Sink,
    ) -> Option<&TntCacheEntry> {
        let key = (site.block() as u32) << (Window::BITS + 2) | window.0;
        let stride = &mut self.strides[(key.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize];
        if stride.key != key {
            stride.build(key, graphs, site, window);
        }
        accept(stride).then(|| sink.steps(Steps { site, stride }))?;
        Some(stride)
    }
}

#[cfg(test)]
#[test]
fn a_stride_is_a_cache_line() {
    assert_eq!(size_of::<TntCacheEntry>(), 64);
}
