//! Runs a test on many random inputs, each of which follows from one seed. docs/inputs.md has the commands.

pub mod coresight;
pub mod intel_pt;
pub mod mutate;

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

/// In a long run, an input that takes longer is a hang.
const PATIENCE: Duration = Duration::from_secs(60);

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.word() % limit
    }

    pub fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }
}

/// Calls `test` with the seeds below `count`; or with `UNSPOOL_FUZZ_SEED` alone; or for `UNSPOOL_FUZZ_SECONDS` with
/// new ones. Returns whether it was the first of these, whose totals a test can rely on.
pub fn run(count: u64, mut test: impl FnMut(&mut Random)) -> bool {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let mut attempt = |seed| {
        catch_unwind(AssertUnwindSafe(|| test(&mut Random(seed)))).unwrap_or_else(|panic| {
            say(&name, &format!("failed; replay with UNSPOOL_FUZZ_SEED={seed}"));
            resume_unwind(panic)
        });
    };
    match (setting("UNSPOOL_FUZZ_SEED"), setting("UNSPOOL_FUZZ_SECONDS")) {
        (None, None) => {
            (0..count).for_each(attempt);
            return true;
        }
        (Some(seed), None) => attempt(seed),
        (first, Some(seconds)) => {
            let first = first.unwrap_or_else(|| RandomState::new().hash_one(0) >> 1);
            say(&name, &format!("seeds from {first} on"));
            let ((begun, seeds), watched) = (channel(), name.clone());
            std::thread::spawn(move || watch(&watched, &seeds));
            let end = Instant::now() + Duration::from_secs(seconds);
            let seeds = (first..=u64::MAX).take_while(|&seed| Instant::now() < end && begun.send(seed).is_ok());
            let inputs = seeds.fold(0_u64, |inputs, seed| {
                attempt(seed);
                inputs + 1
            });
            say(&name, &format!("{inputs} inputs passed in {seconds} s, from seed {first} on"));
        }
    }
    false
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Unlike `eprintln!`, this is not held back by the test harness.
fn say(name: &str, message: &str) {
    let _ = writeln!(std::io::stderr(), "{name}: {message}");
}

fn watch(name: &str, seeds: &Receiver<u64>) {
    let mut current = 0;
    loop {
        match seeds.recv_timeout(PATIENCE) {
            Ok(seed) => current = seed,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                say(name, &format!("hangs; replay with UNSPOOL_FUZZ_SEED={current}"));
                std::process::exit(1);
            }
        }
    }
}
