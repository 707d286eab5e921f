//! A direct-mapped cache of where addresses lead, for the transfers that have no link.

use crate::strides::TntCache;
use crate::{Address, BlockRef, Isa};

const BITS: u32 = 13;

#[derive(Clone, Copy)]
struct Entry {
    address: Address,
    generation: u64,
    isa: Option<Isa>,
    site: BlockRef,
}

/// One thread's cache. An entry counts only under the [`Scope::generation`](crate::Scope::generation) that it was
/// made in, so the cache never needs flushing and may serve many decoders of one [`Graphs`](crate::Graphs).
pub struct Targets {
    entries: Box<[Entry]>,
    pub(crate) strides: TntCache,
}

impl Default for Targets {
    fn default() -> Targets {
        let empty = Entry { address: Address::NONE, generation: 0, isa: None, site: BlockRef::ELSEWHERE };
        Targets { entries: vec![empty; 1 << BITS].into(), strides: TntCache::default() }
    }
}

impl Targets {
    #[inline]
    fn slot(address: Address) -> usize {
        (address.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize
    }

    #[inline]
    pub(crate) fn get(&self, address: Address, generation: u64, isa: Isa) -> Option<BlockRef> {
        let entry = &self.entries[Self::slot(address)];
        (entry.address == address && entry.generation == generation && entry.isa == Some(isa)).then_some(entry.site)
    }

    pub(crate) fn put(&mut self, address: Address, generation: u64, isa: Isa, site: BlockRef) {
        self.entries[Self::slot(address)] = Entry { address, generation, isa: Some(isa), site };
    }
}

#[cfg(test)]
#[test]
fn an_entry_is_half_a_cache_line() {
    assert_eq!(size_of::<Entry>(), 32);
}
