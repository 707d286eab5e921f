//! Work on a thread of its own, which Python waits for without the GIL and can interrupt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// How many results may wait for their reader.
const BACKLOG: usize = 8;
/// How often signals are looked at.
const TICK: Duration = Duration::from_millis(50);
/// A wait this short leaves the GIL as it is. Taking it from a busy thread costs longer.
const SHORT_WAIT: Duration = Duration::from_millis(2);

/// The results of a thread. Dropping it tells the thread to stop.
pub struct Background<T> {
    results: Receiver<T>,
    stop: Arc<AtomicBool>,
    /// When signals are next looked at.
    next_tick: Instant,
}

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce(SyncSender<T>, Arc<AtomicBool>) + Send + 'static) -> PyResult<Background<T>> {
        let (sender, results) = mpsc::sync_channel(BACKLOG);
        let background = Background { results, stop: Arc::default(), next_tick: Instant::now() };
        let stop = background.stop.clone();
        std::thread::Builder::new().name("unspool".into()).spawn(move || work(sender, stop))?;
        Ok(background)
    }

    /// Waits for a result that the thread owes. The caller may or may not hold the GIL.
    pub fn next(&mut self) -> PyResult<T> {
        loop {
            if Instant::now() < self.next_tick
                && let Ok(result) = self.results.recv_timeout(SHORT_WAIT)
            {
                return Ok(result);
            }
            let results = &mut self.results;
            let waited =
                Python::try_attach(|py| py.check_signals().map(|()| py.detach(move || results.recv_timeout(TICK))));
            self.next_tick = Instant::now() + TICK;
            match waited.ok_or_else(|| PyRuntimeError::new_err("Python is shutting down"))?? {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("unspool panicked; its message is on standard error"));
                }
            }
        }
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
