//! The workers. Each asks a shared schedule what to do next: decode a segment, or use decoded flow.
//!
//! Another worker is started only when one takes work and none is idle, so a pass over a few segments has few.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::Scope;

use parking_lot::{Condvar, Mutex, MutexGuard};
use unspool_flow::Targets;

use super::queues::{Job, StreamQueues};
use crate::decode::Session;
use crate::decode::segment::SegmentSink;
use crate::threads;
use crate::threads::serial::{Stage, measure};

/// What a worker is to do next.
pub enum Next<'a, U> {
    Decode(Job<'a>),
    Use(U),
    /// Nothing can be done until a segment that is being decoded is back.
    Wait,
    Done,
}

/// Decides what is decoded when, and in which portions the results are used. It runs under the lock.
pub trait Schedule<'a, T>: Send {
    type Portion: Send;

    fn next(&mut self, queues: &mut StreamQueues<'a, T>, jobs: usize) -> Next<'a, Self::Portion>;

    /// A segment of this queue is back.
    fn changed(&mut self, queues: &mut StreamQueues<'a, T>, queue: usize);
}

/// What the workers share under the lock.
struct PoolState<'a, T, S, E> {
    queues: StreamQueues<'a, T>,
    schedule: S,
    error: Option<E>,
    stopped: bool,
    /// The workers that have been started, and those of them that wait for work or have yet to ask for any.
    started: usize,
    idle: usize,
}

/// The workers of one pass.
struct Pool<'p, 'a, T, S: Schedule<'a, T>, W, E> {
    session: &'p Session,
    shared: Mutex<PoolState<'a, T, S, E>>,
    changed: Condvar,
    /// Once it is set, no more work is begun.
    stop: Option<Arc<AtomicBool>>,
    new_worker: &'p (dyn Fn() -> W + Sync),
    #[expect(clippy::type_complexity)]
    visit: &'p (dyn Fn(&mut W, S::Portion) -> Result<(), E> + Sync),
}

/// Stops all workers when one leaves, even by a panic.
struct Leaving<'p, 'a, T, S, E>(&'p Mutex<PoolState<'a, T, S, E>>, &'p Condvar);

impl<T, S, E> Drop for Leaving<'_, '_, T, S, E> {
    fn drop(&mut self) {
        self.0.lock().stopped = true;
        self.1.notify_all();
    }
}

impl<'a, T: SegmentSink<'a>, S: Schedule<'a, T>, W: Send, E: Send> Pool<'_, 'a, T, S, W, E> {
    /// Returns the state of this worker and of those that it has started, if they have used a portion.
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Vec<W> {
        let leaving = Leaving(&self.shared, &self.changed);
        let (mut targets, mut worker, mut helpers) = (None, None, Vec::new());
        let mut shared = self.shared.lock();
        let jobs = shared.queues.workers;
        shared.idle -= 1;
        while !shared.stopped && !self.stop.as_ref().is_some_and(|stop| stop.load(Relaxed)) {
            let PoolState { queues, schedule, .. } = &mut *shared;
            let next = measure(Stage::Schedule, || schedule.next(queues, jobs));
            // There may be more work where this came from.
            let has_work = matches!(next, Next::Decode(_) | Next::Use(_));
            let needs_help = has_work && shared.idle == 0 && shared.started < jobs;
            (shared.started, shared.idle) =
                (shared.started + usize::from(needs_help), shared.idle + usize::from(needs_help));
            let mut call_help = || {
                if !needs_help {
                    self.changed.notify_one();
                } else if let Some(helper) = self.session.threads.spawn(scope, || self.work(scope)) {
                    helpers.push(helper);
                } else {
                    let mut shared = self.shared.lock();
                    (shared.started, shared.idle) = (shared.started - 1, shared.idle - 1);
                }
            };
            match next {
                Next::Decode(job) => {
                    let outcome = MutexGuard::unlocked(&mut shared, || {
                        call_help();
                        job.run(targets.get_or_insert_with(Targets::default))
                    });
                    let (queue, PoolState { queues, schedule, .. }) = (outcome.queue, &mut *shared);
                    measure(Stage::Schedule, || {
                        queues.finish_job(outcome);
                        schedule.changed(queues, queue);
                    });
                }
                Next::Use(portion) => {
                    let result = MutexGuard::unlocked(&mut shared, || {
                        call_help();
                        (self.visit)(worker.get_or_insert_with(self.new_worker), portion)
                    });
                    if let Err(error) = result {
                        shared.error.get_or_insert(error);
                        break;
                    }
                }
                Next::Wait => {
                    shared.idle += 1;
                    self.changed.wait(&mut shared);
                    shared.idle -= 1;
                }
                Next::Done => break,
            }
        }
        drop((shared, leaving, targets));
        worker.into_iter().chain(helpers.into_iter().flat_map(threads::finish)).collect()
    }
}

/// Runs a pass on the calling thread and on more as they are needed. Returns the state of one worker or more.
pub fn run<'a, T: SegmentSink<'a>, S: Schedule<'a, T>, W: Send, E: Send>(
    session: &Session,
    schedule: S,
    queues: StreamQueues<'a, T>,
    new_worker: impl Fn() -> W + Sync,
    visit: impl Fn(&mut W, S::Portion) -> Result<(), E> + Sync,
) -> Result<Vec<W>, E> {
    let pool = Pool {
        session,
        shared: Mutex::new(PoolState { queues, schedule, error: None, stopped: false, started: 1, idle: 1 }),
        changed: Condvar::new(),
        stop: threads::stop_flag(),
        new_worker: &new_worker,
        visit: &visit,
    };
    let mut workers = measure(Stage::Parallel, || std::thread::scope(|scope| pool.work(scope)));
    let shared = pool.shared.into_inner();
    if workers.is_empty() {
        workers.push(new_worker());
    }
    shared.queues.health.conclude(session);
    shared.error.map_or(Ok(workers), Err)
}
