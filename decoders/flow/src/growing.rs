//! An array that threads share without locks, and that takes address space a chunk at a time.

use std::ops::Index;
use std::sync::OnceLock;

use zerocopy::FromZeros;

/// Elements start as zeros and never move. The first `CHUNK` of them cost no more to reach than those of a plain array.
pub struct GrowingArray<T, const CHUNK: usize> {
    first: Box<[T; CHUNK]>,
    later: Box<[OnceLock<Box<[T; CHUNK]>>]>,
}

impl<T: FromZeros, const CHUNK: usize> GrowingArray<T, CHUNK> {
    /// An array that can grow to `capacity`, a multiple of `CHUNK`. `None` if the system refuses the first chunk.
    pub fn new(capacity: usize) -> Option<Self> {
        let later = (1..capacity / CHUNK).map(|_| OnceLock::new()).collect();
        Some(GrowingArray { first: FromZeros::new_box_zeroed().ok()?, later })
    }

    /// The element at `index`, unless its chunk has yet to be [reached](Self::reach).
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.first.get(index).or_else(|| Some(&self.later.get(index / CHUNK - 1)?.get()?[index % CHUNK]))
    }

    /// Reads the elements below `len` without a branch, if they all lie in the first chunk. Others give any element.
    #[inline(always)]
    pub fn quick_reader<'a>(&'a self, len: usize) -> Option<impl Fn(usize) -> &'a T + Copy> {
        let first = &*self.first;
        (len <= CHUNK).then_some(move |index| &first[index % CHUNK])
    }

    /// The element at `index`, whose chunk is allocated if need be. `None` past the capacity, or if the system refuses.
    pub fn reach(&self, index: usize) -> Option<&T> {
        self.get(index).or_else(|| {
            let slot = self.later.get(index / CHUNK - 1)?;
            // Two threads may race to allocate. The loser's chunk is dropped unused.
            let chunk = FromZeros::new_box_zeroed().ok()?;
            Some(&slot.get_or_init(|| chunk)[index % CHUNK])
        })
    }
}

/// An index that has not been reached gives the first element, so that hot loops have no path that panics.
impl<T: FromZeros, const CHUNK: usize> Index<usize> for GrowingArray<T, CHUNK> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).unwrap_or(&self.first[0])
    }
}

#[cfg(test)]
#[test]
fn chunks_appear_when_they_are_reached() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    let array = GrowingArray::<AtomicU32, 4>::new(12).unwrap();
    assert!(array.get(3).is_some() && array.get(4).is_none());
    (0..12).rev().for_each(|index| array.reach(index).unwrap().store(index as u32 + 1, Relaxed));
    assert!((0..12).all(|index| array[index].load(Relaxed) == index as u32 + 1));
    assert!(array.reach(12).is_none());
}
