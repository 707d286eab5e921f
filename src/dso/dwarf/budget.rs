//! Bounds the debug data that is kept decompressed and parsed, however many files a trace enters.

use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;

/// In bytes of sections. What is parsed from them grows with the code that is looked up.
const BUDGET: usize = 1 << 30;
/// A thread goes back and forth between a program and a few libraries, so these stay whatever their size.
const FEWEST_FILES: usize = 4;

/// Debug data that can be dropped, to be read again when it is next needed.
pub trait Evictable: Send + Sync {
    fn evict(&self);
}

/// That of one file, with its size.
type OpenDebugData = (Weak<dyn Evictable>, usize);

/// The files whose debug data is open, each by the address of its state.
pub struct DebugBudget {
    open: Mutex<LruCache<usize, OpenDebugData>>,
    most: usize,
}

impl Default for DebugBudget {
    fn default() -> DebugBudget {
        DebugBudget::new(BUDGET)
    }
}

impl DebugBudget {
    pub fn new(most: usize) -> DebugBudget {
        DebugBudget { open: Mutex::new(LruCache::unbounded()), most }
    }

    /// Notes that `data` is about to be used, and evicts others to make room. The caller must hold no lock of theirs.
    pub fn admit(&self, data: &Arc<impl Evictable + 'static>, size: usize) {
        let (mut open, key) = (self.open.lock(), Arc::as_ptr(data).addr());
        if open.get(&key).is_some() {
            return;
        }
        open.put(key, (Arc::downgrade(data) as Weak<dyn Evictable>, size));
        let (mut total, mut evicted) = (open.iter().map(|(_, (_, size))| size).sum::<usize>(), Vec::new());
        while let Some((_, (data, size))) =
            (total > self.most && open.len() > FEWEST_FILES).then(|| open.pop_lru()).flatten()
        {
            total -= size;
            evicted.extend(data.upgrade());
        }
        drop(open);
        evicted.iter().for_each(|data| data.evict());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::*;

    impl Evictable for AtomicBool {
        fn evict(&self) {
            self.store(true, Relaxed);
        }
    }

    #[test]
    fn the_files_that_were_used_longest_ago_make_room() {
        let (budget, files) = (DebugBudget::new(50), [(); 7].map(|()| Arc::new(AtomicBool::new(false))));
        [0, 1, 2, 3, 4, 0, 5, 6].into_iter().for_each(|index| budget.admit(&files[index], 10));
        assert_eq!(files.map(|file| file.load(Relaxed)), [false, true, true, false, false, false, false]);
    }
}
