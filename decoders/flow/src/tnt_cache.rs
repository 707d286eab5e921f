//! Remembers where a block and the next few TNT bits lead, so that a walk takes many steps with one look-up.
//!
//! An entry follows links only, so it holds in every address space and at every load address.

use std::hint::select_unpredictable;

use zerocopy::FromZeros;

use crate::block_ref::Link;
use crate::{BlockRef, Graphs, Kind, PlaceId, Shape, Sink, Step};

/// The cache starts with 2 to the power of this many entries.
const FIRST_BITS: u32 = 10;
/// How many TNT bits an entry covers: those of one short packet. Twice as many need fewer look-ups, and gain nothing
/// because their entries no longer fit the processor's caches.
const WINDOW_BITS: u32 = 6;
/// How many steps an entry can list.
const LISTED_STEPS: usize = 9;
/// How many steps an entry can stand for if it need not list them.
const COUNTED_STEPS: usize = 32;
const MOST_CALLS: usize = 2;

/// What a sink reads of the steps that the cache holds. Each kind of sink has entries of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reads {
    /// The steps.
    Steps,
    /// Its [notes](Steps::notes), and the steps only where it has made none. A step that an event falls in comes singly.
    Notes,
    /// How often each step ran, in no order. The cache counts the hits on each entry, and expands them into calls of
    /// [`Sink::hits`] later. Only an [open exit](Steps::open_exit) is left for the sink to count.
    Hits,
    /// Nothing.
    Nothing,
}

impl Reads {
    /// Whether the sink sees each step in its place. If not, it may miss events that only advance the time.
    #[inline(always)]
    pub const fn is_ordered(self) -> bool {
        matches!(self, Reads::Steps | Reads::Notes)
    }
}

/// What an entry is found by.
///
/// The low word is the link to the first block. From the top down come the TNT bits of the window, oldest first, and a
/// 1 that ends them, so that no key is zero. Between the two are the flags below and the kind of sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
struct TntKey(u64);

impl TntKey {
    /// More bits follow the window.
    const MORE_BITS: u64 = 1 << 32;
    /// A TIP follows the window.
    const THEN_TIP: u64 = 1 << 33;
    const READS_SHIFT: u32 = 34;
    const WINDOW: u64 = u64::MAX << 36;

    #[inline(always)]
    fn new(block: BlockRef, queue: u64, then_tip: bool, reads: Reads) -> TntKey {
        let end = 1 << (63 - WINDOW_BITS);
        let whole = queue | (u64::from(then_tip) * Self::THEN_TIP);
        let first = queue & !(end - 1) | end | Self::MORE_BITS;
        let window = select_unpredictable(queue & (end - 1) == 0, whole, first);
        TntKey(window | u64::from(block.link().0) | (reads as u64) << Self::READS_SHIFT)
    }

    /// The rotation brings the window to the low bits, from where the product spreads it over the whole index.
    #[inline(always)]
    fn hash(self) -> u64 {
        self.0.rotate_left(16).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    fn len(self) -> u8 {
        63 - (self.0 & Self::WINDOW).trailing_zeros() as u8
    }

    fn bit(self, index: u8) -> bool {
        self.0 << index >> 63 != 0
    }

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

/// Instructions and taken branches in one number, so that one addition counts both.
///
/// There is room for the instructions that 64 bits of trace lead through, each with a run of direct jumps after it.
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct Counts<T = u64>(T);

const BRANCH: u32 = 1 << 20;
const _: () = assert!(65 * (crate::graph::FREE_RUN + 2) * crate::graph::SPAN as usize <= BRANCH as usize);

impl Counts {
    /// Adds those of an entry.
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

/// The steps that a block and a window of TNT bits lead through, and their sums. It ends early where a field would
/// overflow, and the next entry goes on from there.
#[derive(Clone, Copy, Debug, FromZeros)]
#[repr(C, align(64))]
#[non_exhaustive]
pub struct TntCacheEntry {
    key: TntKey,
    /// The link to the block after its steps or, if only the return stack or a TIP can tell that, its last step.
    next: u32,
    calls: [u32; MOST_CALLS],
    /// By the kind of sink: the steps, the sink's notes, or the count of hits and the place of the first.
    payload: [u32; LISTED_STEPS],
    /// What its steps add up to.
    pub counts: Counts<u32>,
    /// How many bits of the window it uses.
    pub bits: u8,
    /// How many of its calls do not return within it, or -1 if it returns from an earlier call.
    pub depth_change: i8,
    flags: u8,
    /// In the low half, the number of steps that it lists. In the high half, one more than the number of notes: zero
    /// until the sink asks for them, and 15 if it made none.
    sizes: u8,
}

impl TntCacheEntry {
    /// The most calls that one can leave open.
    pub const MOST_CALLS: usize = MOST_CALLS;

    const IS_LAST: u8 = 1;
    /// The last step is a compressed return to a call that was made before the first.
    const RETURNS: u8 = 1 << 1;
    const TAKES_TIP: u8 = 1 << 2;

    /// Whether no entry goes on from its end: the bits are used up, or the next block needs the decoder.
    #[inline(always)]
    pub fn is_last(&self) -> bool {
        self.flags & Self::IS_LAST != 0
    }

    /// Whether its last step is the branch of the TIP that follows the bits.
    #[inline(always)]
    pub fn takes_tip(&self) -> bool {
        self.flags & Self::TAKES_TIP != 0
    }

    /// Where its open calls will return to, the oldest first, if it starts at `first`. Those past
    /// [`depth_change`](Self::depth_change) are junk.
    #[inline(always)]
    pub fn calls(&self, first: BlockRef) -> [BlockRef; MOST_CALLS] {
        [first.follow(Link(self.calls[0])), first.follow(Link(self.calls[1]))]
    }

    /// Walks from the block of `key`, and hands `visit` each step with the block after it, if that is known.
    #[inline(always)]
    fn build(
        key: TntKey,
        place: PlaceId,
        graphs: &Graphs,
        most_steps: usize,
        mut visit: impl FnMut(Step, Option<BlockRef>),
    ) -> TntCacheEntry {
        let mut entry = TntCacheEntry { key, next: key.0 as u32, ..TntCacheEntry::new_zeroed() };
        for _ in 0..most_steps {
            let block = BlockRef::new(place, Link(entry.next));
            let Some((step, next)) = entry.extend(graphs, block) else { break };
            visit(step, next);
            if next.is_none() {
                break;
            }
        }
        if entry.bits == key.len() && !key.has(TntKey::MORE_BITS | TntKey::THEN_TIP) {
            entry.flags |= Self::IS_LAST;
        }
        entry
    }

    /// Adds the step through `block`, if it belongs to this entry. Returns it with the block after it, if that is known.
    #[inline(always)]
    fn extend(&mut self, graphs: &Graphs, block: BlockRef) -> Option<(Step, Option<BlockRef>)> {
        let shape = graphs.shape(block);
        let (has_bit, open) = (self.bits < self.key.len(), self.depth_change as usize);
        // An interrupt may come right after the last bit, unless a TIP shows that the flow went on.
        if !has_bit && !self.key.has(TntKey::THEN_TIP) || shape.pushes() && open == MOST_CALLS {
            return None;
        }
        let takes_tip = !has_bit && is_near_indirect(shape);
        let takes_bit = has_bit && shape.takes_bit();
        let taken = takes_tip || shape.always_taken() || takes_bit && self.key.bit(self.bits);
        let known = |next: Option<BlockRef>| next.filter(|next| next.is_block()).map(|next| (Some(next), 0));
        let outcome = match self.calls[..open].last() {
            _ if takes_tip => Some((None, Self::TAKES_TIP | Self::IS_LAST)),
            _ if shape.needs_more() || shape.takes_bit() && !has_bit || shape.pops() && !taken => None,
            Some(&caller) if shape.pops() => known(Some(block.follow(Link(caller)))),
            None if shape.pops() => Some((None, Self::RETURNS)),
            _ => known(graphs.link(block, taken)),
        };
        let Some((next, flags)) = outcome else {
            self.flags = Self::IS_LAST;
            return None;
        };
        self.flags = flags;
        self.next = next.map_or(block.link().0 | 1, |next| next.link().0);
        self.counts.0 += u32::from(shape.instructions()) + u32::from(taken) * BRANCH;
        self.bits += u8::from(takes_bit);
        if shape.pushes() {
            graphs.link(block, false);
            self.calls[open] = graphs.node(block).edge(false).0;
        }
        self.depth_change += i8::from(shape.pushes()) - i8::from(shape.pops());
        Some((block.step(taken), next))
    }

    /// Tells the sink of the hits that have been counted, and sets the count to zero.
    fn report_hits(&mut self, graphs: &Graphs, sink: &mut impl Sink) {
        let (count, place) = (std::mem::take(&mut self.payload[0]), PlaceId(self.payload[1]));
        if count != 0 {
            TntCacheEntry::build(self.key, place, graphs, COUNTED_STEPS, |step, next| {
                next.into_iter().for_each(|next| sink.hits(step, next, count.into()));
            });
        }
    }

    fn counts_hits(&self) -> bool {
        self.key.0 >> TntKey::READS_SHIFT & 3 == Reads::Hits as u64
    }
}

/// Whether a block ends in a branch that a TIP alone describes. The other indirect ones may change the privilege level.
fn is_near_indirect(shape: Shape) -> bool {
    !shape.is_direct() && (shape.is(Kind::Jump) || shape.is(Kind::Call) || shape.is(Kind::Return))
}

/// The steps of one entry of the cache, as a sink gets them.
#[derive(Debug)]
pub struct Steps<'a> {
    first: BlockRef,
    entry: &'a mut TntCacheEntry,
}

impl Steps<'_> {
    /// How many there are, for a sink whose reads are [ordered](Reads::is_ordered).
    #[inline]
    pub fn count(&self) -> usize {
        usize::from(self.entry.sizes & 15)
    }

    /// The steps and then junk, for a sink that would rather copy a fixed size.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "without LTO, `map` on an array is not inlined")]
    pub fn padded(&self) -> [Step; LISTED_STEPS] {
        let mut steps = [Step::filler(0); LISTED_STEPS];
        for index in 0..LISTED_STEPS {
            steps[index] = self.first.follow(Link(self.entry.payload[index])).step(false);
        }
        steps
    }

    /// The block that the flow has come to. It is the first step's, if there is any step.
    #[inline]
    pub fn first(&self) -> BlockRef {
        self.first
    }

    /// The last step, if its target is not the same each time. Otherwise a [filler](Step::filler).
    #[inline]
    pub fn open_exit(&self) -> Step {
        let is_open = self.entry.flags & (TntCacheEntry::RETURNS | TntCacheEntry::TAKES_TIP) != 0;
        self.first.follow(Link(select_unpredictable(is_open, self.entry.next, 0))).step(false)
    }

    /// For a sink that [`Reads::Notes`]: `N` numbers that stand for the steps, and how many of them count.
    ///
    /// They are kept in place of the steps, so `make` is seldom called. It must be the same for all sinks that share a
    /// [`Targets`](crate::Targets), and returns how many it has written, or `None` if these steps are to have none.
    #[inline(always)]
    pub fn notes<const N: usize>(
        &mut self,
        make: impl FnOnce(&[Step], &mut [u32]) -> Option<usize>,
    ) -> Option<(&[u32; N], usize)> {
        let count = |entry: &TntCacheEntry| usize::from(entry.sizes >> 4).wrapping_sub(1);
        let mut known = count(self.entry);
        if known > N {
            if known == usize::MAX {
                self.make_notes::<N>(make);
            }
            known = Some(count(self.entry)).filter(|count| *count <= N)?;
        }
        self.entry.payload.first_chunk().map(|notes| (notes, known))
    }

    #[cold]
    #[inline(never)]
    fn make_notes<const N: usize>(&mut self, make: impl FnOnce(&[Step], &mut [u32]) -> Option<usize>) {
        let mut notes = [0; N];
        let count = make(&self.padded()[..self.count()], &mut notes);
        if count.is_some() {
            self.entry.payload[..N].copy_from_slice(&notes);
        }
        self.entry.sizes |= count.map_or(15, |count| count.min(N) as u8 + 1) << 4;
    }
}

/// One thread's direct-mapped cache. It doubles once misses have cost about as much as the larger table will.
pub(crate) struct TntCache {
    /// A power of two long.
    entries: Box<[TntCacheEntry]>,
    /// A hash, shifted right by this, is an index.
    shift: u32,
    most_bytes: usize,
    /// Since it last grew.
    evictions: usize,
    /// The entries that have hits to report are among these.
    hit: Vec<u32>,
}

impl TntCache {
    pub(crate) fn new(most_bytes: usize) -> TntCache {
        let entries = vec![TntCacheEntry::new_zeroed(); 1 << FIRST_BITS].into();
        TntCache { entries, shift: u64::BITS - FIRST_BITS, most_bytes, evictions: 0, hit: Vec::new() }
    }

    #[inline(always)]
    fn index(&self, key: TntKey) -> usize {
        (key.hash() >> self.shift) as usize
    }

    /// See [`Walker::take_cached`](crate::walker::Walker::take_cached).
    #[inline(always)]
    pub(crate) fn take<S: Sink>(
        &mut self,
        graphs: &Graphs,
        block: BlockRef,
        queue: u64,
        then_tip: bool,
        caller: Option<BlockRef>,
        sink: &mut S,
    ) -> Option<(BlockRef, &TntCacheEntry)> {
        let key = TntKey::new(block, queue, then_tip, S::READS);
        let mut index = self.index(key);
        if self.entries.get(index)?.key != key {
            index = self.fill(key, block.place(), graphs, sink);
        }
        let entry = self.entries.get_mut(index)?;
        let (returns, linked) = (entry.flags & TntCacheEntry::RETURNS != 0, block.follow(Link(entry.next)));
        let next = match caller {
            Some(caller) => Some(select_unpredictable(returns, caller, linked)).filter(|next| next.is_block())?,
            None => (!returns).then_some(linked)?,
        };
        if S::READS == Reads::Hits {
            entry.payload[0] += 1;
            // One test finds both the first hit and a count that is about to overflow.
            if entry.payload[0] as i32 <= 1 {
                Self::enlist(&mut self.hit, entry, index, block.place(), graphs, sink);
            }
        }
        sink.steps(Steps { first: block, entry });
        Some((next, entry))
    }

    #[cold]
    #[inline(never)]
    fn enlist(
        hit: &mut Vec<u32>,
        entry: &mut TntCacheEntry,
        index: usize,
        place: PlaceId,
        graphs: &Graphs,
        sink: &mut impl Sink,
    ) {
        if entry.payload[0] == 1 {
            entry.payload[1] = place.0;
            hit.push(index as u32);
        } else {
            entry.report_hits(graphs, sink);
        }
    }

    /// Builds the entry for `key`, and returns its index.
    #[cold]
    #[inline(never)]
    fn fill<S: Sink>(&mut self, key: TntKey, place: PlaceId, graphs: &Graphs, sink: &mut S) -> usize {
        self.evictions += usize::from(self.entries[self.index(key)].key.0 != 0);
        if self.evictions > self.entries.len() / 2 && 2 * size_of_val(&*self.entries) <= self.most_bytes {
            self.report_hits(graphs, sink);
            self.grow();
        } else if self.hit.len() > 2 * self.entries.len() {
            // An index is listed again each time that its entry is replaced.
            self.report_hits(graphs, sink);
        }
        let index = self.index(key);
        let entry = &mut self.entries[index];
        if entry.counts_hits() {
            entry.report_hits(graphs, sink);
        }
        if S::READS.is_ordered() {
            let (mut payload, mut count) = ([0; LISTED_STEPS], 0);
            let built = TntCacheEntry::build(key, place, graphs, LISTED_STEPS, |step, _| {
                payload[count] = step.key() as u32;
                count += 1;
            });
            *entry = TntCacheEntry { payload, sizes: count as u8, ..built };
        } else {
            *entry = TntCacheEntry::build(key, place, graphs, COUNTED_STEPS, |_, _| {});
        }
        index
    }

    fn grow(&mut self) {
        self.evictions = 0;
        let Ok(larger) = FromZeros::new_box_zeroed_with_elems(2 * self.entries.len()) else { return };
        self.shift -= 1;
        for entry in std::mem::replace(&mut self.entries, larger).iter().filter(|entry| entry.key.0 != 0) {
            self.entries[self.index(entry.key)] = *entry;
        }
    }

    pub(crate) fn report_hits(&mut self, graphs: &Graphs, sink: &mut impl Sink) {
        for index in self.hit.drain(..) {
            let entry = &mut self.entries[index as usize];
            if entry.counts_hits() {
                entry.report_hits(graphs, sink);
            }
        }
    }
}

#[cfg(test)]
#[test]
fn an_entry_is_a_cache_line() {
    assert_eq!(size_of::<TntCacheEntry>(), 64);
}
