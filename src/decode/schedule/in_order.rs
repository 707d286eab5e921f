//! Two ways for slices that run in parallel to do something in order.
//!
//! Neither can deadlock as long as every slice that is begun takes or passes its turn: slices are begun in order, so
//! the earliest unfinished one never waits.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;

use crate::threads::serial::{Stage, measure};

/// The slice that is next in line stays awake this long. Waking it would take a good part of a turn.
const PATIENCE: Duration = Duration::from_micros(100);

/// The threads that sleep until the count of finished slices reaches some number. Only those that it has reached are
/// woken, so the cost of a turn does not grow with the number of workers.
#[derive(Default)]
struct Sleepers(BTreeMap<u64, Vec<Thread>>);

impl Sleepers {
    /// Sleeps with `lock` open. It may return early, so the caller checks again.
    fn sleep<T>(lock: &mut MutexGuard<'_, T>, sleepers: impl FnOnce(&mut T) -> &mut Sleepers, until: u64) {
        sleepers(lock).0.entry(until).or_default().push(thread::current());
        MutexGuard::unlocked(lock, thread::park);
    }

    fn wake(&mut self, reached: u64) {
        while let Some(first) = self.0.first_entry().filter(|first| *first.key() <= reached) {
            first.remove().iter().for_each(Thread::unpark);
        }
    }
}

/// The slices that wait for a turn or have waived it.
#[derive(Default)]
struct TurnState {
    /// Later slices that need no turn.
    passed: BTreeSet<u64>,
    sleepers: Sleepers,
}

/// State that each slice in turn reads and advances.
#[derive(Default)]
pub struct InOrder<T> {
    /// Whose turn it is. It changes only while `line` is locked.
    next: AtomicU64,
    line: Mutex<TurnState>,
    state: Mutex<T>,
}

impl<T> InOrder<T> {
    pub fn new(state: T) -> InOrder<T> {
        InOrder { next: AtomicU64::new(0), line: Mutex::default(), state: Mutex::new(state) }
    }

    /// Waits for the turn of slice `number`, uses it, and passes it on.
    pub fn take<R>(&self, number: u64, visit: impl FnOnce(&mut T) -> R) -> R {
        let result = self.hold(number, visit);
        self.pass(number);
        result
    }

    /// Waits for the turn of slice `number` and uses it, but keeps it.
    pub fn hold<R>(&self, number: u64, visit: impl FnOnce(&mut T) -> R) -> R {
        let ahead = || number.saturating_sub(self.next.load(Ordering::Acquire));
        let mut since = None;
        while ahead() == 1 && since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            thread::yield_now();
        }
        if ahead() != 0 {
            let mut line = self.line.lock();
            while ahead() != 0 {
                Sleepers::sleep(&mut line, |line| &mut line.sleepers, number);
            }
        }
        measure(Stage::InTurn, || visit(&mut self.state.lock()))
    }

    /// Says that slice `number` is done with its turn or needs none. Never waits.
    pub fn pass(&self, number: u64) {
        let line = &mut *self.line.lock();
        line.passed.insert(number);
        while line.passed.remove(&self.next.load(Ordering::Relaxed)) {
            self.next.fetch_add(1, Ordering::Release);
        }
        line.sleepers.wake(self.next.load(Ordering::Relaxed));
    }

    pub fn into_inner(self) -> T {
        self.state.into_inner()
    }
}

/// The products that wait for those before them, and the emptied ones.
struct ReorderState<T> {
    next: u64,
    waiting: BTreeMap<u64, (ThreadId, T)>,
    spare: Vec<(ThreadId, T)>,
    /// Someone is delivering.
    busy: bool,
    failed: bool,
    /// The workers that have brought a product.
    workers: FxHashSet<ThreadId>,
    sleepers: Sleepers,
}

impl<T: Default> ReorderState<T> {
    /// A worker gets back what it filled last, since that is in its core's cache. Taking it from another core's can
    /// cost more than filling it. There are new ones only while fewer than `most` are idle.
    fn spare_for(&mut self, worker: ThreadId, most: usize) -> T {
        let own = self.spare.iter().rposition(|(owner, _)| *owner == worker);
        own.or((self.spare.len() >= most).then_some(0)).map(|index| self.spare.remove(index).1).unwrap_or_default()
    }
}

/// Delivers the product of each slice in order. Whoever brings the next one delivers it and all that waited for it, so
/// other workers go on at once, unless too much is waiting: that is how a slow reader stalls the decode.
pub struct ReorderBuffer<'a, T> {
    state: Mutex<ReorderState<T>>,
    #[expect(clippy::type_complexity)]
    deliver: Mutex<Box<dyn FnMut(&mut T) -> io::Result<()> + Send + 'a>>,
}

impl<'a, T: Default> ReorderBuffer<'a, T> {
    /// `deliver` must leave the product empty, for it is used again.
    pub fn new(deliver: impl FnMut(&mut T) -> io::Result<()> + Send + 'a) -> ReorderBuffer<'a, T> {
        let state = ReorderState {
            next: 0,
            waiting: BTreeMap::new(),
            spare: Vec::new(),
            busy: false,
            failed: false,
            workers: FxHashSet::default(),
            sleepers: Sleepers::default(),
        };
        ReorderBuffer { state: Mutex::new(state), deliver: Mutex::new(Box::new(deliver)) }
    }

    /// Waits until so many slices have been delivered, or a delivery has failed.
    fn wait_for(state: &mut MutexGuard<'_, ReorderState<T>>, delivered: u64) {
        while !state.failed && state.next < delivered {
            Sleepers::sleep(state, |state| &mut state.sleepers, delivered);
        }
    }

    /// Hands over the last or only product of slice `number`, and leaves an empty one in its place.
    /// Only the worker that meets a failure gets the error; products after it are dropped.
    pub fn finish(&self, number: u64, product: &mut T) -> io::Result<()> {
        let (worker, mut state) = (thread::current().id(), self.state.lock());
        state.workers.insert(worker);
        let window = state.workers.len() + 4;
        Self::wait_for(&mut state, (number + 1).saturating_sub(window as u64));
        let full = std::mem::take(product);
        if state.failed {
            return Ok(());
        }
        state.waiting.insert(number, (worker, full));
        while !state.busy
            && let next = state.next
            && let Some((owner, mut due)) = state.waiting.remove(&next)
        {
            let result;
            (state, result) = self.deliver(state, &mut due, 1);
            result?;
            state.spare.push((owner, due));
        }
        *product = state.spare_for(worker, window / 2);
        Ok(())
    }

    /// Delivers a part of what slice `number` makes, once all before it are delivered. It bounds a slice's memory.
    pub fn flush(&self, number: u64, product: &mut T) -> io::Result<()> {
        let mut state = self.state.lock();
        Self::wait_for(&mut state, number);
        if state.failed {
            *product = T::default();
            return Ok(());
        }
        self.deliver(state, product, 0).1
    }

    fn deliver<'b>(
        &'b self,
        mut state: MutexGuard<'b, ReorderState<T>>,
        product: &mut T,
        advance: u64,
    ) -> (MutexGuard<'b, ReorderState<T>>, io::Result<()>) {
        state.busy = true;
        drop(state);
        // A library's user may panic in here, and workers that wait for their turn must still come to an end.
        let result =
            panic::catch_unwind(AssertUnwindSafe(|| measure(Stage::Delivery, || self.deliver.lock()(product))));
        let mut state = self.state.lock();
        (state.busy, state.failed) = (false, !matches!(result, Ok(Ok(()))));
        state.next += advance;
        let reached = if state.failed { u64::MAX } else { state.next };
        state.sleepers.wake(reached);
        (state, result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_go_by_number_and_skip_those_passed() {
        let turn = InOrder::new(Vec::new());
        thread::scope(|scope| {
            for number in [3, 0, 2] {
                let turn = &turn;
                scope.spawn(move || turn.take(number, |seen| seen.push(number)));
            }
            turn.pass(1);
        });
        assert_eq!(turn.into_inner(), [0, 2, 3]);
    }

    #[test]
    fn a_worker_gets_its_own_product_back() {
        let reorder = ReorderBuffer::new(|product: &mut Vec<u8>| {
            product.clear();
            Ok(())
        });
        thread::scope(|scope| scope.spawn(|| reorder.finish(1, &mut vec![0; 10])).join()).unwrap().unwrap();
        let mut product = vec![0; 1000];
        reorder.finish(0, &mut product).unwrap();
        assert_eq!((product.len(), product.capacity()), (0, 1000));
    }

    #[test]
    fn products_arrive_in_order() {
        let mut seen = Vec::new();
        let reorder = ReorderBuffer::new(|product: &mut Vec<u8>| {
            seen.append(product);
            Ok(())
        });
        reorder.finish(1, &mut vec![3]).unwrap();
        reorder.flush(0, &mut vec![1]).unwrap();
        reorder.finish(0, &mut vec![2]).unwrap();
        drop(reorder);
        assert_eq!(seen, [1, 2, 3]);
    }
}
