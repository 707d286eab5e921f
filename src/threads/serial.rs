//! Measures the work that only one thread can do at a time, which bounds the gain from more cores.
//!
//! It counts processor time, so other load on the machine hardly changes the shares.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("UNSPOOL_SERIAL_SHARES").is_some());
static NANOSECONDS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; _];

/// What time is counted for.
#[derive(Clone, Copy)]
pub enum Stage {
    /// The choice of segments and slices, under the pool's lock.
    Schedule,
    /// State that slices advance in turn.
    InTurn,
    /// The writing of the output.
    Delivery,
    /// Not serial: all that the main thread does while other threads could share the work.
    Parallel,
}

#[expect(unsafe_code, reason = "the standard library has no clock of processor time")]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline]
pub fn measure<T>(stage: Stage, work: impl FnOnce() -> T) -> T {
    // Reading the clock takes a system call, whose time is found by reading it twice and is left out.
    let start = IS_ON.then(|| [libc::CLOCK_THREAD_CPUTIME_ID; 2].map(read)).map(|[first, second]| 2 * second - first);
    let result = work();
    if let Some(start) = start {
        NANOSECONDS[stage as usize].fetch_add(read(libc::CLOCK_THREAD_CPUTIME_ID).saturating_sub(start), Relaxed);
    }
    result
}

/// The share of each stage in the time of the whole process, if they were measured. For the main thread to call last.
pub fn shares() -> Option<String> {
    let [main, all] = IS_ON.then(|| [libc::CLOCK_THREAD_CPUTIME_ID, libc::CLOCK_PROCESS_CPUTIME_ID].map(read))?;
    let [schedule, turns, delivery, parallel] = NANOSECONDS.each_ref().map(|time| time.load(Relaxed));
    let times = [main.saturating_sub(parallel), schedule, turns, delivery];
    let [ends, schedule, turns, delivery] = times.map(|time| 100.0 * time as f64 / all as f64);
    Some(format!(
        "serial shares: {:.2}% in all: start and end {ends:.2}%, schedule {schedule:.2}%, in turn {turns:.2}%, output \
         {delivery:.2}%",
        ends + schedule + turns + delivery
    ))
}
