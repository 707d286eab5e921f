//! The command line of `ptgen`.

use crate::common::clones::Clones;
use crate::common::count::count;
use crate::common::perf_data::Writer;
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};
use std::path::PathBuf;

const NOT_WITH_KERNEL: [&str; 12] = [
    "command",
    "max_insns",
    "per_thread",
    "pipe",
    "repeat",
    "threads",
    "forks",
    "overflow",
    "lost",
    "irq",
    "slice",
    "aslr",
];

#[derive(Args)]
#[command(after_help = "Numbers take k, M and G (powers of 1000) or Ki and Mi. \
    Intervals are seeded means, in instructions; 0 is never.")]
pub struct Options {
    /// The folder to write
    pub out: PathBuf,
    /// PROGRAM [ARGUMENT]... [:: PROGRAM [ARGUMENT]...]...
    #[arg(last = true, required_unless_present = "kernel")]
    command: Vec<String>,
    /// Trace the built-in kernel, with text pokes, in place of programs
    #[arg(long, conflicts_with_all = NOT_WITH_KERNEL)]
    pub kernel: bool,
    /// The seed of scheduling, timing and interrupts
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Kill each program after about N instructions
    #[arg(long, value_name = "N", value_parser = count)]
    pub max_insns: Option<u64>,
    /// Also write insns.txt and branches.txt
    #[arg(long)]
    pub list: bool,

    /// The number of CPUs
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub cpus: u32,
    /// The interval between context switches
    #[arg(long, value_name = "N", default_value = "3M", value_parser = count)]
    #[arg(default_value_if("kernel", "true", "0"))]
    pub slice: u64,
    /// The interval between interrupts
    #[arg(long, value_name = "N", default_value = "200k", value_parser = count)]
    #[arg(default_value_if("kernel", "true", "0"))]
    pub irq: u64,
    /// Replay the programs as N times as many processes
    #[arg(long, value_name = "N", default_value = "1", value_parser = count)]
    repeat: u64,
    #[command(flatten)]
    pub clones: Clones,
    /// Give each process its own addresses; by default they overlap
    #[arg(long)]
    pub aslr: bool,

    /// One buffer for each thread and no timed sideband, not one for each CPU
    #[arg(long, conflicts_with_all = ["threads", "forks"])]
    pub per_thread: bool,
    /// Timed sideband with --per-thread, as magic-trace records
    #[arg(long)]
    pub timestamp: bool,
    /// SWITCH records, as without privileges, not SWITCH_CPU_WIDE
    #[arg(long)]
    task_switches: bool,
    /// How much new trace wakes perf
    #[arg(long, value_name = "BYTES", default_value = "1Mi", value_parser = count)]
    pub watermark: u64,
    /// Snapshot mode, with a ring of this size
    #[arg(long, value_name = "BYTES", value_parser = count, conflicts_with = "lost")]
    pub snapshot: Option<u64>,
    /// Write as `perf record -o -` does
    #[arg(long)]
    pub pipe: bool,

    /// The interval between OVF packets
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub overflow: u64,
    /// The interval between truncated AUX records
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub lost: u64,
    /// Truncated records end with no FUP and TIP.PGD
    #[arg(long)]
    pub lost_abrupt: bool,

    #[command(flatten, next_help_heading = "The trace unit")]
    pub unit: UnitOptions,
}

/// The terms of the `intel_pt` event, and the choices that the SDM leaves to the hardware.
#[derive(Args, Clone, Copy, Default)]
pub struct UnitOptions {
    /// As the term tsc=0
    #[arg(long, requires = "per_thread")]
    pub no_tsc: bool,
    /// As the term mtc=0
    #[arg(long)]
    pub no_mtc: bool,
    /// As the term cyc
    #[arg(long)]
    pub cyc: bool,
    /// As the term noretcomp
    #[arg(long)]
    pub noretcomp: bool,
    /// As the term psb_period
    #[arg(long, value_name = "N", default_value_t = UnitOptions::USUAL_PERIOD, value_parser = four_bits())]
    pub psb_period: u64,
    /// As the term mtc_period
    #[arg(long, value_name = "N", default_value_t = UnitOptions::USUAL_PERIOD, value_parser = four_bits())]
    pub mtc_period: u64,
    /// As the term cyc_thresh
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = four_bits())]
    pub cyc_thresh: u64,
    /// Fill long TNT packets
    #[arg(long)]
    pub long_tnt: bool,
    /// Compress the first address after a PSB, which libipt follows and perf does not
    #[arg(long)]
    pub short_psb_ip: bool,
    /// Hold an indirect branch's TIP back until the TNT is full
    #[arg(long)]
    pub defer_tip: bool,
    /// Compress returns across system calls and interrupts
    #[arg(long)]
    pub keep_ret_stack: bool,
    /// Put up to N PAD packets before each packet with an address, as some processors do
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub padding: u8,
    /// Send a PSB after this many bytes whatever psb_period says, as frequent VM entries do in a guest
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(100..))]
    pub psb_bytes: Option<u16>,
}

fn four_bits() -> RangedU64ValueParser {
    value_parser!(u64).range(..16)
}

impl UnitOptions {
    /// What perf chooses for both `psb_period` and `mtc_period`.
    pub const USUAL_PERIOD: u64 = 3;

    pub fn bytes_between_psbs(&self) -> usize {
        self.psb_bytes.map_or(2048 << self.psb_period, usize::from)
    }
}

/// How context switches are recorded, numbered as in AUXTRACE_INFO.
#[derive(Clone, Copy, PartialEq)]
pub enum Switches {
    None = 0,
    OwnTasks = 2,
    CpuWide = 3,
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        const MOST_TASKS: usize = 4_000_000;
        ensure!(self.programs().all(|argv| !argv.is_empty()) || self.kernel, "give a program on each side of ::");
        let tasks = self.processes().saturating_mul(1 + self.clones.count());
        ensure!((1..=MOST_TASKS).contains(&tasks), "--repeat, --threads and --forks must make 1 to {MOST_TASKS} tasks");
        ensure!(self.streams() <= Writer::MOST_RINGS, "at most {} CPUs or traced threads fit", Writer::MOST_RINGS);
        ensure!((256..1 << 32).contains(&self.watermark), "--watermark must be at least 256, and under 4 GiB");
        let least_snapshot = 2 * self.unit.bytes_between_psbs() as u64;
        ensure!(
            self.snapshot.is_none_or(|size| size >= least_snapshot),
            "--snapshot must span two PSB periods, which is {least_snapshot} bytes"
        );
        Ok(())
    }

    pub fn programs(&self) -> impl Iterator<Item = &[String]> {
        self.command.split(|word| word == "::")
    }

    /// How many processes execute a program. The kernel's scenario counts as one.
    pub fn processes(&self) -> usize {
        self.programs().count().saturating_mul(self.repeat as usize)
    }

    pub fn streams(&self) -> usize {
        if self.per_thread { self.processes() } else { self.cpus as usize }
    }

    pub fn switches(&self) -> Switches {
        match (self.per_thread, self.task_switches) {
            (true, _) => Switches::None,
            (false, true) => Switches::OwnTasks,
            (false, false) => Switches::CpuWide,
        }
    }
}
