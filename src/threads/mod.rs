//! The one place that starts threads for parallel work, so that all of it together obeys `-j`.

pub mod serial;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};

use self::serial::{Stage, measure};

thread_local! {
    static INSTALLED_JOBS: Cell<Option<usize>> = const { Cell::new(None) };
    static STOP: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

pub fn all_cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `work` with this number of jobs for [`ThreadPool::installed`], for code that runs before there is a session.
pub fn install<T>(jobs: usize, work: impl FnOnce() -> T) -> T {
    let outer = INSTALLED_JOBS.replace(Some(jobs));
    let result = work();
    INSTALLED_JOBS.set(outer);
    result
}

/// Runs `work` so that the passes which it starts on this thread end early once `stop` is set.
pub fn stoppable<T>(stop: Option<Arc<AtomicBool>>, work: impl FnOnce() -> T) -> T {
    /// Puts the outer flag back, even after a panic.
    struct OuterStop(Option<Arc<AtomicBool>>);

    impl Drop for OuterStop {
        fn drop(&mut self) {
            STOP.set(self.0.take());
        }
    }

    let _outer = OuterStop(STOP.replace(stop));
    work()
}

/// The flag that [`stoppable`] has given this thread.
pub fn stop_flag() -> Option<Arc<AtomicBool>> {
    STOP.with_borrow(Clone::clone)
}

/// Waits for a thread's result, and passes on its panic.
pub fn finish<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Starts threads when there is work for them, up to a limit. The caller's own thread counts as one.
pub struct ThreadPool {
    /// How many more may run.
    spare: AtomicUsize,
}

impl ThreadPool {
    pub fn new(jobs: usize) -> ThreadPool {
        ThreadPool { spare: AtomicUsize::new(jobs.saturating_sub(1)) }
    }

    pub fn installed() -> ThreadPool {
        ThreadPool::new(INSTALLED_JOBS.get().unwrap_or_else(all_cores))
    }

    /// Drops `work` undone if the limit is reached or the system grants no thread.
    pub fn spawn<'scope, T: Send + 'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> Option<ScopedJoinHandle<'scope, T>> {
        self.spare.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).ok()?;
        let run = || {
            let result = work();
            self.spare.fetch_add(1, Relaxed);
            result
        };
        thread::Builder::new().spawn_scoped(scope, run).ok()
    }

    /// Does two things, at once if there is a thread to spare.
    pub fn join<A, B: Send>(&self, one: impl FnOnce() -> A, other: impl FnOnce() -> B + Send) -> (A, B) {
        let other = parking_lot::Mutex::new(Some(other));
        let run_other = || other.lock().take().expect("it runs on one thread or the other")();
        thread::scope(|scope| {
            let thread = self.spawn(scope, run_other);
            (one(), thread.map_or_else(run_other, finish))
        })
    }

    /// The results of `work` for each item, in order. Each thread has a state of its own.
    pub fn map<T: Sync, S, R: Send>(
        &self,
        items: &[T],
        state: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, &T) -> R + Sync,
    ) -> Vec<R> {
        if let [only] = items {
            return vec![work(&mut state(), only)];
        }
        let next = AtomicUsize::new(0);
        let run = || {
            let (mut state, indexes) = (state(), std::iter::repeat_with(|| next.fetch_add(1, Relaxed)));
            indexes.map_while(|index| Some((index, work(&mut state, items.get(index)?)))).collect::<Vec<_>>()
        };
        let mut results: Vec<_> = thread::scope(|scope| {
            let others: Vec<_> = (1..items.len()).map_while(|_| self.spawn(scope, run)).collect();
            measure(Stage::Parallel, run).into_iter().chain(others.into_iter().flat_map(finish)).collect()
        });
        results.sort_unstable_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

#[cfg(test)]
#[test]
fn nested_work_stays_within_the_limit() {
    let (pool, running, most) = (ThreadPool::new(3), AtomicUsize::new(0), AtomicUsize::new(0));
    let square = |_: &mut (), item: &usize| {
        most.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
        thread::sleep(std::time::Duration::from_millis(1));
        running.fetch_sub(1, Relaxed);
        item * item
    };
    let squares = || pool.map(&[1, 2, 3, 4, 5], || (), square);
    assert_eq!(pool.join(squares, squares), (vec![1, 4, 9, 16, 25], vec![1, 4, 9, 16, 25]));
    assert!(most.into_inner() <= 3);
}
