//! Remembers where a block and the next few bits of trace lead, so that a walk takes many steps at a time.
//!
//! A stride follows links only, so it holds in every address space and at every load address.

use zerocopy::FromZeros;

use crate::{Graphs, Link, Sink, Site, Step};

const SLOT_BITS: u32 = 15;
const MOST_STEPS: usize = 12;
const MOST_CALLS: usize = 3;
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

/// Some steps, and what they add up to. It ends early where a field would overflow.
#[derive(Clone, Copy, Debug, FromZeros)]
#[repr(C, align(16))]
#[non_exhaustive]
pub struct Stride {
    /// The first block and the window. Block 0 is never walked, so a zeroed entry matches nothing.
    key: u32,
    next: u32,
    calls: [u32; MOST_CALLS],
    /// How many instructions its blocks have.
    pub instructions: u16,
    /// How many of its steps are taken.
    pub branches: u8,
    /// How many bits of the window it uses.
    pub bits: u8,
    /// How many of its calls do not return within it.
    pub open_calls: u8,
    /// Its last step returns to a call that was made before it, and that is where it leads.
    pub returns: bool,
    /// No stride leads on from its end with the bits that are left.
    pub is_last: bool,
    steps: u8,
    /// One more than the number of its [notes](Steps::notes): zero until a sink asks, and too high if that made none.
    notes: u8,
}

impl Stride {
    /// The most calls that one can leave open.
    pub const MOST_CALLS: usize = MOST_CALLS;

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

    /// Adds the step through the block at `site`, and returns the block after it if the stride can go on.
    #[inline]
    fn extend(&mut self, graphs: &Graphs, site: Site, window: Window, edges: &mut [u32; MOST_STEPS]) -> Option<Site> {
        let shape = graphs.node(site).shape();
        let has_bit = u32::from(self.bits) < window.len();
        if !has_bit && (shape.takes_bit() || !window.runs_on()) {
            self.is_last = window.len() < Window::BITS;
            return None;
        }
        let open = usize::from(self.open_calls);
        if usize::from(self.steps) == MOST_STEPS || shape.pushes() && open == MOST_CALLS {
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

        edges[usize::from(self.steps)] = site.link().0 | u32::from(taken);
        self.steps += 1;
        self.instructions += u16::from(shape.instructions());
        self.branches += u8::from(taken);
        self.bits += u8::from(shape.takes_bit());
        self.next = next.link().0;
        if shape.pushes() {
            graphs.link(site, false);
            self.calls[open] = graphs.node(site).edge(false).0;
        }
        self.returns = shape.pops() && open == 0;
        self.open_calls = (self.open_calls + u8::from(shape.pushes())).saturating_sub(shape.pops().into());
        (!self.returns).then_some(next)
    }
}

/// The steps of a stride.
#[derive(Debug)]
pub struct Steps<'a> {
    site: Site,
    edges: &'a [u32; MOST_STEPS],
    len: u8,
    notes: &'a mut [u32; MOST_NOTES],
    noted: &'a mut u8,
}

impl Steps<'_> {
    /// How many there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.len.into()
    }

    /// The steps and then others that mean nothing, for a sink that would rather copy a fixed size.
    #[inline]
    pub fn padded(&self) -> [Step; MOST_STEPS] {
        self.edges.map(|edge| self.site.follow(Link(edge)).step(false))
    }

    /// A few numbers that stand for the steps, and how many of them count. They are kept with the stride, so `make`
    /// is seldom called; it must be the same for all sinks that share a [`Targets`](crate::Targets).
    /// It returns how many it has written, or `None` if these steps are to have none.
    #[inline(always)]
    pub fn notes(
        &mut self,
        make: impl FnOnce(&[Step], &mut [u32]) -> Option<usize>,
    ) -> Option<([u32; MOST_NOTES], usize)> {
        if *self.noted == 0 {
            *self.noted = make(&self.padded()[..self.count()], self.notes).map_or(u8::MAX, |count| count as u8 + 1);
        }
        Some((*self.notes, usize::from(*self.noted) - 1)).filter(|(_, count)| *count <= MOST_NOTES)
    }
}

/// One thread's direct-mapped cache.
pub(crate) struct Strides {
    strides: Box<[Stride; 1 << SLOT_BITS]>,
    /// Apart, since a count never reads them.
    edges: Box<[[u32; MOST_STEPS]; 1 << SLOT_BITS]>,
    notes: Box<[[u32; MOST_NOTES]; 1 << SLOT_BITS]>,
}

impl Default for Strides {
    fn default() -> Strides {
        fn zeroed<T: FromZeros>() -> Box<T> {
            T::new_box_zeroed().unwrap_or_else(|_| std::alloc::handle_alloc_error(std::alloc::Layout::new::<T>()))
        }
        Strides { strides: zeroed(), edges: zeroed(), notes: zeroed() }
    }
}

impl Strides {
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        graphs: &Graphs,
        site: Site,
        window: Window,
        accept: impl FnOnce(&Stride) -> bool,
        sink: &mut impl Sink,
    ) -> Option<&Stride> {
        let key = (site.block() as u32) << (Window::BITS + 2) | window.0;
        let slot = (key.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize;
        if self.strides[slot].key != key {
            self.build(slot, key, graphs, site, window);
        }
        let (stride, edges, notes) = (&mut self.strides[slot], &self.edges[slot], &mut self.notes[slot]);
        accept(stride)
            .then(|| sink.steps(Steps { site, edges, len: stride.steps, notes, noted: &mut stride.notes }))?;
        Some(stride)
    }

    #[inline(never)]
    fn build(&mut self, slot: usize, key: u32, graphs: &Graphs, mut site: Site, window: Window) {
        let mut stride = Stride { key, next: site.link().0, ..Stride::new_zeroed() };
        while let Some(next) = stride.extend(graphs, site, window, &mut self.edges[slot]) {
            site = next;
        }
        self.strides[slot] = stride;
    }
}

#[cfg(test)]
#[test]
fn a_stride_is_half_a_cache_line() {
    assert_eq!(size_of::<Stride>(), 32);
}
