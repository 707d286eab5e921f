//! Measures a command's wall time, processor time and peak memory.

use crate::tasks::commands::cannot_start;
use anyhow::{Context, Result, ensure};
use std::process::{Command, Stdio};
use std::time::Instant;
use wait4::Wait4;

pub struct Cost {
    pub seconds: f64,
    pub processor_seconds: f64,
    pub peak_mib: f64,
}

/// The least times and the greatest resident memory of several runs, with the output dropped.
pub fn measure(command: &mut Command, runs: usize) -> Result<Cost> {
    let mut cost = Cost { seconds: f64::INFINITY, processor_seconds: f64::INFINITY, peak_mib: 0.0 };
    for _ in 0..runs {
        let start = Instant::now();
        let end = command.stdout(Stdio::null()).spawn().with_context(|| cannot_start(command))?.wait4()?;
        cost.seconds = cost.seconds.min(start.elapsed().as_secs_f64());
        cost.processor_seconds = cost.processor_seconds.min((end.rusage.utime + end.rusage.stime).as_secs_f64());
        cost.peak_mib = cost.peak_mib.max(end.rusage.maxrss as f64 / f64::from(1 << 20));
        ensure!(end.status.success(), "{command:?} ended with {}", end.status);
    }
    Ok(cost)
}
