//! What the machine asks of its trace hardware.

use super::guest::Guest;
use super::insn::Insn;
use crate::system::in_kernel;
use std::ops::Range;

/// The flags of a START request, as in guest/driver/softtrace.h.
pub mod flag {
    pub const USER: u64 = 1 << 0;
    pub const KERNEL: u64 = 1 << 1;
    pub const PER_THREAD: u64 = 1 << 2;
    pub const FIRST_START: u64 = 1 << 3;
    pub const ETE: u64 = 1 << 4;
    pub const TO_ETR: u64 = 1 << 5;
    pub const KERNEL_AT_EL2: u64 = 1 << 6;
    pub const OTHER_CLOCK: u64 = 1 << 7;
}

/// How the driver set a CPU's trace unit up.
pub struct Setup {
    /// That of the perf event.
    pub config: u64,
    pub flags: u64,
    /// If there are any, nothing outside them is traced.
    pub ranges: Vec<Range<u64>>,
}

impl Setup {
    pub fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn traces(&self, address: u64) -> bool {
        self.has(if in_kernel(address) { flag::KERNEL } else { flag::USER })
            && (self.ranges.is_empty() || self.ranges.iter().any(|range| range.contains(&address)))
    }
}

/// A CPU that is tracing, as it is about to run the instruction at `next`.
pub struct CpuState<'a> {
    pub cpu: usize,
    pub setup: &'a Setup,
    pub next: u64,
    pub tid: u32,
    /// In nanoseconds, which are also cycles.
    pub now: u64,
    pub guest: &'a dyn Guest,
}

/// The trace units of all CPUs, and their buffers.
pub trait Hardware {
    /// Whether the trace will state the time at nearly every branch.
    fn has_fine_clock(&self, setup: &Setup) -> bool;
    fn start(&mut self, state: &CpuState);
    fn stop(&mut self, state: &CpuState);
    fn retire(&mut self, insn: Insn, state: &CpuState);
    /// An exception or interrupt that would return to `resume` leads to `state.next`.
    fn exception(&mut self, resume: u64, is_interrupt: bool, state: &CpuState);
    /// The bytes that a tracing CPU has written since it started.
    fn pending(&self, cpu: usize) -> usize;
    /// What goes to the AUX buffer of a CPU that has stopped, if that has `room`, and whether more was lost.
    fn collect(&mut self, cpu: usize, room: usize) -> (Vec<u8>, bool);
}

/// For a buffer that stops when it is full.
pub fn keep_oldest(mut trace: Vec<u8>, room: usize) -> (Vec<u8>, bool) {
    let lost = trace.len() > room;
    trace.truncate(room);
    (trace, lost)
}
