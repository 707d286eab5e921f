//! The workers. Each asks a shared schedule what to do next: decode a segment, or use decoded flow.

use parking_lot::{Condvar, Mutex, MutexGuard};
use unspool_flow::Targets;

use super::queues::{Job, StreamQueues};
use crate::decode::Session;
use crate::decode::segment::SegmentSink;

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
    sleepers: usize,
}

/// The workers of one pass.
struct Pool<'a, T, S, E> {
    shared: Mutex<PoolState<'a, T, S, E>>,
    changed: Condvar,
    jobs: usize,
}

impl<'a, T, S, E> Pool<'a, T, S, E> {
    fn lock(&self) -> MutexGuard<'_, PoolState<'a, T, S, E>> {
        self.shared.lock()
    }
}

/// Stops all workers when one leaves, even by a panic.
struct Leaving<'p, 'a, T, S, E>(&'p Pool<'a, T, S, E>);

impl<T, S, E> Drop for Leaving<'_, '_, T, S, E> {
    fn drop(&mut self) {
        self.0.lock().stopped = true;
        self.0.changed.notify_all();
    }
}

impl<'a, T: SegmentSink<'a>, S: Schedule<'a, T>, E> Pool<'a, T, S, E> {
    fn work<W>(&self, mut worker: W, visit: &impl Fn(&mut W, S::Portion) -> Result<(), E>) -> W {
        let _leaving = Leaving(self);
        let mut targets = Targets::default();
        let mut shared = self.lock();
        while !shared.stopped {
            let PoolState { queues, schedule, .. } = &mut *shared;
            let next = schedule.next(queues, self.jobs);
            // There may be more where this came from.
            if shared.sleepers != 0 && !matches!(next, Next::Wait) {
                self.changed.notify_one();
            }
            match next {
                Next::Decode(job) => {
                    drop(shared);
                    let outcome = job.run(&mut targets);
                    shared = self.lock();
                    let (queue, PoolState { queues, schedule, .. }) = (outcome.queue, &mut *shared);
                    queues.finish_job(outcome);
                    schedule.changed(queues, queue);
                }
                Next::Use(portion) => {
                    drop(shared);
                    let result = visit(&mut worker, portion);
                    shared = self.lock();
                    if let Err(error) = result {
                        shared.error.get_or_insert(error);
                        break;
                    }
                }
                Next::Wait => {
                    shared.sleepers += 1;
                    self.changed.wait(&mut shared);
                    shared.sleepers -= 1;
                }
                Next::Done => break,
            }
        }
        drop(shared);
        worker
    }
}

/// Runs a pass on the calling thread and as many more as the session has jobs, and returns each one's state.
pub fn run<'a, T: SegmentSink<'a>, S: Schedule<'a, T>, W: Send, E: Send>(
    session: &Session,
    schedule: S,
    queues: StreamQueues<'a, T>,
    new_worker: impl Fn() -> W + Sync,
    visit: impl Fn(&mut W, S::Portion) -> Result<(), E> + Sync,
) -> Result<Vec<W>, E> {
    let jobs = session.tuning.jobs.max(1);
    let shared = Mutex::new(PoolState { queues, schedule, error: None, stopped: false, sleepers: 0 });
    let pool = Pool { shared, changed: Condvar::new(), jobs };
    let work = || pool.work(new_worker(), &visit);
    let workers = std::thread::scope(|scope| {
        let others: Vec<_> = (1..jobs).map_while(|_| session.threads.spawn(scope, work)).collect();
        let mut workers = vec![work()];
        workers.extend(others.into_iter().map(crate::threads::finish));
        workers
    });
    let shared = pool.shared.into_inner();
    *session.health.lock() = shared.queues.health;
    shared.error.map_or(Ok(workers), Err)
}
