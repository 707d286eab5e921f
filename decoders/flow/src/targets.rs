//! One thread's caches: where addresses lead, and where TNT bits lead.

use crate::tnt_cache::TntCache;
use crate::{Address, BlockRef, Graphs, Isa, Sink};

/// The address cache starts with 2 to the power of this many slots.
const FIRST_BITS: u32 = 9;

/// The block that one address had in one generation.
#[derive(Clone, Copy)]
struct TargetSlot {
    address: Address,
    generation: u64,
    /// `None` if the slot is free.
    isa: Option<Isa>,
    block: BlockRef,
}

const FREE: TargetSlot = TargetSlot { address: Address::NONE, generation: 0, isa: None, block: BlockRef::ELSEWHERE };

/// One thread's caches, which make a decoder fast. Keep them from one trace to the next.
///
/// They may serve any number of decoders. An address counts only under the
/// [`Scope::generation`](crate::Scope::generation) that it was looked up in, and they empty themselves when they are
/// used with other [`Graphs`]. They start at 80 KiB, and grow when entries keep evicting each other.
pub struct Targets {
    /// The identity of the graphs that all entries refer to.
    graphs: u64,
    most_bytes: usize,
    /// Direct-mapped, and a power of two long.
    slots: Box<[TargetSlot]>,
    /// A hash, shifted right by this, is an index.
    shift: u32,
    /// Entries of the current generation that have been evicted since the slots last grew.
    evictions: usize,
    pub(crate) tnt_cache: TntCache,
}

impl Default for Targets {
    fn default() -> Targets {
        Targets::with_limit(5 << 19)
    }
}

impl Targets {
    /// Caches that stop growing before they take more than `most_bytes`. The default is 2.5 MiB.
    ///
    /// More gains nothing: an entry that has left the processor's caches takes as long to fetch as to rebuild.
    pub fn with_limit(most_bytes: usize) -> Targets {
        Targets {
            graphs: 0,
            most_bytes,
            slots: vec![FREE; 1 << FIRST_BITS].into(),
            shift: u64::BITS - FIRST_BITS,
            evictions: 0,
            tnt_cache: TntCache::new(most_bytes - most_bytes / 5),
        }
    }

    /// Tells a sink that [`Reads::Hits`](crate::Reads::Hits) of the steps that the cache has counted for it.
    /// That has to be done before the caches serve another sink.
    #[doc(hidden)]
    pub fn report_hits(&mut self, graphs: &Graphs, sink: &mut impl Sink) {
        self.tnt_cache.report_hits(graphs, sink);
    }

    /// Forgets all blocks that belong to other graphs.
    pub(crate) fn serve(&mut self, graphs: &Graphs) {
        if self.graphs != graphs.identity && self.graphs != 0 {
            *self = Targets::with_limit(self.most_bytes);
        }
        self.graphs = graphs.identity;
    }

    #[inline(always)]
    fn index(&self, address: Address) -> usize {
        (address.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    pub(crate) fn get(&self, address: Address, generation: u64, isa: Isa) -> Option<BlockRef> {
        let slot = self.slots.get(self.index(address))?;
        (slot.address == address && slot.generation == generation && slot.isa == Some(isa)).then_some(slot.block)
    }

    pub(crate) fn put(&mut self, address: Address, generation: u64, isa: Isa, block: BlockRef) {
        let old = &self.slots[self.index(address)];
        self.evictions += usize::from(old.isa.is_some() && old.generation == generation);
        // A miss takes locks, which cost far more than a slot does.
        if self.evictions > self.slots.len() / 8 && 2 * size_of_val(&*self.slots) <= self.most_bytes / 5 {
            self.grow();
        }
        self.slots[self.index(address)] = TargetSlot { address, generation, isa: Some(isa), block };
    }

    fn grow(&mut self) {
        let larger = vec![FREE; 2 * self.slots.len()].into();
        (self.shift, self.evictions) = (self.shift - 1, 0);
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.isa.is_some()) {
            self.slots[self.index(slot.address)] = slot;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_half_a_cache_line() {
        assert_eq!(size_of::<TargetSlot>(), 32);
    }

    #[test]
    fn the_slots_grow_under_pressure_and_stop_at_the_limit() {
        let mut targets = Targets::with_limit(5 << 16);
        (1..100_000).for_each(|n| targets.put(Address(16 * n), 0, Isa::A64, BlockRef::ELSEWHERE));
        assert_eq!(size_of_val(&*targets.slots), 1 << 16);
        assert!(targets.get(Address(16 * 99_999), 0, Isa::A64).is_some());
    }
}
