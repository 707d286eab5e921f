//! What the two simulators share: the perf.data writer and small pieces.

pub mod bytes;
pub mod clones;
pub mod count;
pub mod digest;
pub mod elf;
pub mod files;
pub mod perf_data;
pub mod random;

/// The name that Linux gives a task that executes `path`.
pub fn comm(path: &str) -> String {
    const LONGEST: usize = 15;
    path.rsplit('/').next().unwrap_or(path).chars().take(LONGEST).collect()
}

/// `bits` if `on`, otherwise none.
pub fn bits_if(on: bool, bits: u64) -> u64 {
    if on { bits } else { 0 }
}
