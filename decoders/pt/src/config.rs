//! How the trace unit was set up, and how much a decode is to report.

use unspool_flow::Address;

use crate::Errata;

/// How closely the flow is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// Every instruction.
    Instructions,
    /// Only the addresses that packets state. It needs no code, and is all that a trace without TNT packets allows.
    Addresses,
    /// Only the addresses that sync marks state.
    SyncMarks,
    /// Not at all, for a trace made with BranchEn clear.
    Events,
}

/// What a decoder has to know beside the trace.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// How closely the flow is followed.
    pub depth: Depth,
    /// The faults of the CPU that made the trace.
    pub errata: Errata,
    /// CYCEn: the trace has CYC packets.
    pub cycle_accurate: bool,
    /// CycThresh is not zero, so a CYC packet dates only the packet right after it.
    pub cycle_threshold: bool,
    /// MTCFreq: an MTC packet comes every 2 to the power of this many crystal ticks.
    pub mtc_period: u8,
    /// TSC ticks for each crystal tick as a fraction, CPUID leaf 15H's EBX over EAX; zeros if unknown.
    pub tsc_per_crystal: (u32, u32),
    /// The TSC's frequency as a multiple of the bus clock's; zero if unknown.
    pub nominal_ratio: u8,
    /// MODE.Exec packets hold the interrupt flag.
    pub traces_interrupt_flag: bool,
    /// Take it that TIPs may be deferred even where the trace shows that the hardware sends them at once.
    /// Less is then decoded after a gap.
    pub may_defer_tips: bool,
    /// The lowest kernel address. Time is estimated on entry to user space, since it lags behind the sideband's.
    pub kernel_start: Address,
    /// Report each reading of the clock as a [`Note::Clock`](unspool_flow::Note::Clock).
    pub report_clock: bool,
    /// Report [`Note::Cycles`](unspool_flow::Note::Cycles).
    pub report_cycles: bool,
    /// Report trace before the first PSB, which cannot be read, as a gap. That is the default.
    pub report_unsynced: bool,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            depth: Depth::Instructions,
            errata: Errata::default(),
            cycle_accurate: false,
            cycle_threshold: false,
            mtc_period: 0,
            tsc_per_crystal: (0, 0),
            nominal_ratio: 0,
            traces_interrupt_flag: false,
            may_defer_tips: false,
            kernel_start: Address(1 << 63),
            report_clock: false,
            report_cycles: false,
            report_unsynced: true,
        }
    }
}
