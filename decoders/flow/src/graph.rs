//! The block graph: code decoded once, and shared by all threads and all load addresses.
//!
//! A block never changes once it is numbered, except that an edge may gain its link. Links never leave a graph.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use zerocopy::FromZeros;

use crate::block_ref::{BLOCK_BITS, Link};
use crate::growing::GrowingArray;
use crate::{Address, BlockRef, Cause, Instruction, Isa, Kind, Offset, Region, Shape};

const CAPACITY: usize = 1 << BLOCK_BITS;
/// Instructions start within this many bytes of their block's start, so that one mask holds the starts.
pub(crate) const SPAN: u64 = u128::BITS as u64;
const SHARDS: usize = 256;
/// A direct jump is linked only if a conditional or indirect branch follows within this many blocks. A walk along links
/// therefore cannot spin without consuming trace.
pub(crate) const FREE_RUN: usize = 64;
/// The limit on the instructions of a block that is not cut short.
const WHOLE: u8 = u8::MAX;

/// A graph: the blocks of one [`Region`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphId(u32);

/// A graph at one load address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlaceId(pub(crate) u32);

/// Places are numbered in this many bits. Code at any more is a gap, as that in any more blocks is.
const PLACES: usize = 1 << 24;

/// Few programs run more blocks than this, or have more places, so most never leave the first chunk of each table.
const BLOCK_CHUNK: usize = 1 << 18;
const PLACE_CHUNK: usize = 1 << 14;

/// What a [`PlaceId`] stands for.
#[derive(FromZeros)]
struct Place {
    graph: AtomicU32,
    /// The address that offset 0 would have.
    origin: AtomicU64,
}

/// The hot part of a block.
#[derive(FromZeros)]
#[repr(C, align(16))]
pub struct Node {
    /// The successor for a next bit of 0, that for a next bit of 1, and the code after the block.
    /// In a block that takes no bit the first two are equal, so that a walk can index by the bit without a test.
    links: [AtomicU32; 3],
    shape: AtomicU32,
}

impl Node {
    /// What a walk needs to know of the block.
    #[inline]
    pub fn shape(&self) -> Shape {
        Shape(self.shape.load(Ordering::Relaxed))
    }

    /// What follows if the next bit of trace is `bit`, whether or not this block takes it.
    #[inline]
    pub fn next(&self, bit: bool) -> Link {
        Link(self.links[usize::from(bit)].load(Ordering::Acquire))
    }

    /// The target of the block's direct branch if `taken`, or else the code after the block.
    #[inline]
    pub fn edge(&self, taken: bool) -> Link {
        Link(self.links[2 - usize::from(taken)].load(Ordering::Acquire))
    }

    fn set_edge(&self, taken: bool, link: Link) {
        let shape = self.shape();
        let slots: &[usize] = match taken {
            true if shape.always_taken() => &[0, 1],
            true => &[1],
            false if shape.kind() == Kind::Plain => &[0, 1, 2],
            false if shape.is_conditional() => &[0, 2],
            false => &[2],
        };
        slots.iter().for_each(|&slot| self.links[slot].store(link.0, Ordering::Release));
    }
}

/// The cold part of a block. A greater alignment would make the allocator zero, and so touch, every page.
#[derive(FromZeros)]
#[repr(C, align(16))]
struct Detail {
    start: AtomicU64,
    /// Bit `n` is set if an instruction starts `n` bytes in.
    starts: [AtomicU64; 2],
    /// From the last instruction to its target, as an `i32`.
    target: AtomicU32,
    /// How far in the last instruction starts.
    last: AtomicU32,
}

/// A run of instructions of which only the last may branch, at one load address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block {
    /// The address of its first instruction.
    pub address: Address,
    /// Where that lies in its region's text.
    pub offset: Offset,
    /// Its size and how it ends.
    pub shape: Shape,
    starts: u128,
    target: i32,
    last: u8,
}

impl Block {
    /// The address after it.
    #[inline]
    pub fn end(&self) -> Address {
        self.address + self.shape.size().into()
    }

    /// How far in its last instruction starts.
    #[inline]
    pub fn last(&self) -> u64 {
        self.last.into()
    }

    /// How far in each instruction starts, with its length.
    #[inline]
    pub fn instructions(&self) -> impl Iterator<Item = (u64, u8)> + use<> {
        let (mut rest, size) = (self.starts, self.shape.size());
        std::iter::from_fn(move || {
            let start = (rest != 0).then(|| rest.trailing_zeros() as u8)?;
            rest &= rest - 1;
            let end = if rest == 0 { size } else { rest.trailing_zeros() as u8 };
            Some((start.into(), end - start))
        })
    }

    /// How many of its instructions precede the one at `address`, if it has one there.
    #[inline]
    pub fn count_before(&self, address: Address) -> Option<u8> {
        let distance = address - self.address;
        (distance < SPAN && self.starts >> distance & 1 != 0)
            .then(|| (self.starts & ((1 << distance) - 1)).count_ones() as u8)
    }

    /// How far from its start an edge leads.
    fn reach(&self, taken: bool) -> u64 {
        if taken { self.last().wrapping_add_signed(self.target.into()) } else { self.shape.size().into() }
    }
}

/// A block's graph, its start, and a limit on its instructions.
type Key = (Offset, GraphId, u8);

/// All the block graphs of one decode. Threads share it.
pub struct Graphs {
    /// No two have the same, so a cache can tell which one it was filled from.
    pub(crate) identity: u64,
    nodes: GrowingArray<Node, BLOCK_CHUNK>,
    details: GrowingArray<Detail, BLOCK_CHUNK>,
    count: AtomicU32,
    index: Box<[Mutex<FxHashMap<Key, Link>>]>,
    regions: boxcar::Vec<Region>,
    places: GrowingArray<Place, PLACE_CHUNK>,
    place_count: AtomicU32,
    place_index: Mutex<FxHashMap<(GraphId, Address), PlaceId>>,
}

impl Graphs {
    /// [`edges`](Self::edges) is never more.
    #[doc(hidden)]
    pub const MOST_EDGES: usize = 2 * CAPACITY;

    /// Empty graphs, or `None` if the system refuses their first 12 MiB. They grow with the code that runs.
    pub fn new() -> Option<Graphs> {
        Some(Graphs {
            identity: crate::unique_number(),
            nodes: GrowingArray::new(CAPACITY)?,
            details: GrowingArray::new(CAPACITY)?,
            // Block 0 is the empty block of fillers.
            count: AtomicU32::new(1),
            index: (0..SHARDS).map(|_| Mutex::default()).collect(),
            regions: boxcar::Vec::new(),
            places: GrowingArray::new(PLACES)?,
            place_count: AtomicU32::new(0),
            place_index: Mutex::default(),
        })
    }

    /// Starts an empty graph.
    pub fn add(&self, region: Region) -> GraphId {
        GraphId(self.regions.push(region) as u32)
    }

    /// `graph`, loaded so that `offset` lies at `address`.
    pub fn place(&self, graph: GraphId, offset: Offset, address: Address) -> Result<PlaceId, Cause> {
        let origin = Address(address.0.wrapping_sub(offset.0));
        let mut index = self.place_index.lock();
        let next = index.len();
        if let Some(known) = index.get(&(graph, origin)) {
            return Ok(*known);
        }
        let place = self.places.reach(next).ok_or(Cause::TooMuchCode)?;
        place.graph.store(graph.0, Ordering::Relaxed);
        place.origin.store(origin.0, Ordering::Relaxed);
        self.place_count.store(next as u32 + 1, Ordering::Release);
        Ok(*index.entry((graph, origin)).or_insert(PlaceId(next as u32)))
    }

    /// The address that offset 0 has where a block is loaded. It means nothing for a filler.
    #[inline]
    pub fn origin(&self, block: BlockRef) -> Address {
        self.origin_of(block.place())
    }

    /// [`origin`](Self::origin) without a branch, unless there are too many places for that.
    #[doc(hidden)]
    #[inline(always)]
    pub fn quick_origins(&self) -> Option<impl Fn(BlockRef) -> Address + Copy> {
        let place = self.places.quick_reader(self.place_count.load(Ordering::Acquire) as usize)?;
        Some(move |block: BlockRef| Address(place(block.place().0 as usize).origin.load(Ordering::Relaxed)))
    }

    #[inline]
    fn origin_of(&self, place: PlaceId) -> Address {
        Address(self.places[place.0 as usize].origin.load(Ordering::Relaxed))
    }

    #[inline]
    fn graph(&self, place: PlaceId) -> GraphId {
        GraphId(self.places[place.0 as usize].graph.load(Ordering::Relaxed))
    }

    /// One more than the greatest [`Step::edge`](crate::Step::edge) so far.
    pub fn edges(&self) -> usize {
        2 * CAPACITY.min(self.count.load(Ordering::Acquire) as usize)
    }

    /// A block's size and how it ends.
    #[inline]
    pub fn shape(&self, block: BlockRef) -> Shape {
        self.node(block).shape()
    }

    /// The hot part of a block.
    #[doc(hidden)]
    #[inline]
    pub fn node(&self, block: BlockRef) -> &Node {
        &self.nodes[block.number()]
    }

    /// The region that a block was decoded from. It means nothing for a filler.
    #[inline]
    pub fn region(&self, block: BlockRef) -> &Region {
        &self.regions[self.graph(block.place()).0 as usize]
    }

    /// Where a block starts. It means nothing for a filler.
    #[inline]
    pub fn start(&self, block: BlockRef) -> Address {
        self.origin(block) + self.details[block.number()].start.load(Ordering::Relaxed)
    }

    /// Where the last instruction of a block starts. It means nothing for a filler.
    #[inline]
    pub fn exit(&self, block: BlockRef) -> Address {
        self.start(block) + self.details[block.number()].last.load(Ordering::Relaxed).into()
    }

    /// All about a block. It means nothing for a filler.
    #[inline(always)]
    pub fn block(&self, block: BlockRef) -> Block {
        let detail = &self.details[block.number()];
        let offset = Offset(detail.start.load(Ordering::Relaxed));
        let [low, high] = detail.starts.each_ref().map(|half| u128::from(half.load(Ordering::Relaxed)));
        Block {
            address: self.origin(block) + offset.0,
            offset,
            shape: self.shape(block),
            starts: high << 64 | low,
            target: detail.target.load(Ordering::Relaxed) as i32,
            last: detail.last.load(Ordering::Relaxed) as u8,
        }
    }

    /// Where an edge of a block leads: to the target of its direct branch, or past its end.
    pub fn destination(&self, block: BlockRef, taken: bool) -> Address {
        let decoded = self.block(block);
        Address((decoded.address + decoded.reach(taken)).0 & self.region(block).isa.address_mask())
    }

    /// The address that any reference but [`BlockRef::ELSEWHERE`] names.
    #[doc(hidden)]
    pub fn address(&self, block: BlockRef) -> Address {
        match block.unlinked_edge() {
            Some(taken) => self.destination(block, taken),
            None => self.block(block).address,
        }
    }

    /// The block that starts at `address`.
    pub(crate) fn block_at(&self, place: PlaceId, address: Address) -> Result<BlockRef, Cause> {
        let offset = Offset(address - self.origin_of(place));
        self.find(place, offset, WHOLE)
    }

    /// The first `count` instructions of a block, as a block of their own.
    #[doc(hidden)]
    pub fn part(&self, block: BlockRef, count: u8) -> Result<BlockRef, Cause> {
        self.find(block.place(), self.block(block).offset, count)
    }

    /// What is left of a block after its first `count` instructions, as a block of its own. It must have more.
    pub fn rest(&self, site: BlockRef, count: u8) -> Result<BlockRef, Cause> {
        let block = self.block(site);
        let (start, _) = block.instructions().nth(count.into()).ok_or(Cause::Mismatch)?;
        self.find(site.place(), block.offset + start, block.shape.instructions() - count)
    }

    /// The block at the end of an edge, unless no link may lead there.
    fn successor(&self, block: BlockRef, taken: bool) -> Option<BlockRef> {
        let decoded = self.block(block);
        let offset = decoded.offset + decoded.reach(taken);
        let region = self.region(block);
        let kind = decoded.shape.kind();
        let needs_decoder = taken && (kind.switches_isa() || kind == Kind::PayloadMark);
        (region.offsets.contains(&offset) && region.next_fence(offset) > offset && !needs_decoder)
            .then(|| self.find(block.place(), offset, WHOLE).ok())?
    }

    /// Gives an edge its link if it may have one, and returns where that leads.
    /// Whether it may depends on the code alone, and so not on which thread asks first.
    #[inline]
    pub(crate) fn link(&self, block: BlockRef, taken: bool) -> Option<BlockRef> {
        Some(block.follow(self.node(block).edge(taken)))
            .filter(|known| known.is_block())
            .or_else(|| self.add_link(block, taken))
    }

    fn add_link(&self, block: BlockRef, taken: bool) -> Option<BlockRef> {
        let target = self.successor(block, taken)?;
        if self.node(block).shape().runs_free() && !self.comes_to_a_decision(target) {
            return None;
        }
        self.node(block).set_edge(taken, target.link());
        Some(target)
    }

    fn comes_to_a_decision(&self, mut block: BlockRef) -> bool {
        for _ in 0..FREE_RUN {
            let shape = self.node(block).shape();
            match shape.runs_free().then(|| self.successor(block, shape.always_taken())).flatten() {
                Some(next) => block = next,
                None => return true,
            }
        }
        false
    }

    fn find(&self, place: PlaceId, offset: Offset, limit: u8) -> Result<BlockRef, Cause> {
        let graph = self.graph(place);
        // Neighbours share a shard, which keeps that shard's table in the cache while a function is explored.
        let shard = FxBuildHasher.hash_one(offset.0 >> 12) as usize % SHARDS;
        let mut index = self.index[shard].lock();
        let link = match index.entry((offset, graph, limit)) {
            std::collections::hash_map::Entry::Occupied(known) => *known.get(),
            std::collections::hash_map::Entry::Vacant(slot) => {
                *slot.insert(self.decode(&self.regions[graph.0 as usize], offset, limit)?)
            }
        };
        Ok(BlockRef::new(place, link))
    }

    fn decode(&self, region: &Region, start: Offset, limit: u8) -> Result<Link, Cause> {
        // The last instruction may start at the end of the span, and the mark of an emulated PTWRITE may follow it.
        let mut buffer = [0; SPAN as usize + Isa::LONGEST + 16];
        let code = region.read(start, &mut buffer).ok_or(Cause::NoCode { owner: region.owner })?;
        let span = SPAN.min(region.offsets.end - start).min(region.next_fence(start + 1) - start);
        let (mut starts, mut size, mut count, mut last) = (0u128, 0u8, 0u8, None);
        region.isa.scan(code, |instruction| {
            starts |= 1 << size;
            (size, count, last) = (size + instruction.length, count + 1, Some(instruction));
            instruction.kind == Kind::Plain && u64::from(size) < span && count < limit
        });
        let last = last.ok_or(Cause::UnknownInstruction)?;
        self.store(region.isa, start, starts, size, last)
    }

    fn store(&self, isa: Isa, start: Offset, starts: u128, size: u8, last: Instruction) -> Result<Link, Cause> {
        let next = |count: u32| ((count as usize) < CAPACITY).then_some(count + 1);
        let number = self.count.fetch_update(Ordering::AcqRel, Ordering::Acquire, next).or(Err(Cause::TooMuchCode))?;
        let node = self.nodes.reach(number as usize).ok_or(Cause::TooMuchCode)?;
        let detail = self.details.reach(number as usize).ok_or(Cause::TooMuchCode)?;
        detail.start.store(start.0, Ordering::Relaxed);
        detail.starts[0].store(starts as u64, Ordering::Relaxed);
        detail.starts[1].store((starts >> 64) as u64, Ordering::Relaxed);
        detail.last.store((size - last.length).into(), Ordering::Relaxed);
        detail.target.store(last.target.unwrap_or(0) as u32, Ordering::Relaxed);
        node.shape.store(Shape::new(isa, starts.count_ones() as u8, size, last).0, Ordering::Relaxed);
        node.links[0].store(Link::unlinked(number, false).0, Ordering::Relaxed);
        node.set_edge(true, Link::unlinked(number, true));
        node.set_edge(false, Link::unlinked(number, false));
        Ok(Link::to(number, node.shape()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn graph_of(code: &[u8], fences: &[std::ops::Range<Offset>]) -> (Graphs, GraphId) {
        let graphs = Graphs::new().unwrap();
        let whole = Offset(0)..Offset(code.len() as u64);
        let graph = graphs.add(Region::new(Arc::new(code.to_vec()), whole, Isa::X86_64, 0).fenced(fences.into()));
        (graphs, graph)
    }

    fn first_block(graphs: &Graphs, graph: GraphId, address: u64) -> BlockRef {
        graphs.block_at(graphs.place(graph, Offset(0), Address(address)).unwrap(), Address(address)).unwrap()
    }

    #[test]
    fn the_hot_part_is_16_bytes() {
        assert_eq!((size_of::<Node>(), size_of::<Detail>()), (16, 32));
    }

    #[test]
    fn load_addresses_share_blocks() {
        let (graphs, graph) = graph_of(&[0x90, 0x48, 0x90, 0x74, 0xfb, 0xc3], &[]);
        let (low, high) = (first_block(&graphs, graph, 0x1000), first_block(&graphs, graph, 0x7000));
        assert_eq!(low.step(true).edge(), high.step(true).edge());
        assert_eq!(graphs.block(high).instructions().collect::<Vec<_>>(), [(0, 1), (1, 2), (3, 2)]);
        assert_eq!(
            (graphs.destination(low, true), graphs.destination(high, false)),
            (Address(0x1000), Address(0x7005))
        );
    }

    #[test]
    fn blocks_and_links_stop_at_a_fence() {
        let (graphs, graph) = graph_of(&[0x90, 0x90, 0x90, 0xc3], &[Offset(2)..Offset(3)]);
        let block = first_block(&graphs, graph, 0x1000);
        assert_eq!(graphs.block(block).end(), Address(0x1002));
        assert_eq!(graphs.link(block, false), None);
    }

    #[test]
    fn an_endless_loop_gets_no_links() {
        let (graphs, graph) = graph_of(&[0xeb, 0x00, 0xeb, 0xfc], &[]);
        assert_eq!(graphs.link(first_block(&graphs, graph, 0x1000), true), None);
    }

    #[test]
    fn long_straight_code_is_cut_into_blocks() {
        let (graphs, graph) = graph_of(&[[0x90; 300].as_slice(), &[0xc3]].concat(), &[]);
        let block = first_block(&graphs, graph, 0x1000);
        assert_eq!(graphs.block(block).shape.instructions(), 128);
        assert_eq!(graphs.link(block, false).map(|next| graphs.address(next)), Some(Address(0x1080)));
    }
}
