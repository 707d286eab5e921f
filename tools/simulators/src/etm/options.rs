//! The command line of `etmgen write`, and what follows from it.

use super::packets::TidField;
use crate::common::clones::Clones;
use crate::common::count::count;
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use std::path::PathBuf;

/// Each needs a trace ID of the form 0x10 + 2 * CPU, and those from 0x70 on are reserved.
const MOST_CPUS: u64 = 48;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Sink {
    /// One formatting sink (an ETR) behind a funnel from all CPUs
    Shared,
    /// A formatting sink for each CPU
    Private,
    /// ETE with a TRBE for each CPU, and no frames
    Trbe,
}

#[derive(Args)]
#[command(after_help = "Numbers take k, M and G (powers of 1000) or Ki and Mi. \
    Intervals are seeded means, in instructions; 0 is never.")]
pub struct Options {
    /// The folder to write
    #[arg(short, value_name = "FOLDER")]
    pub out: PathBuf,
    /// Files from `etmgen run`, a process for each
    #[arg(required = true)]
    pub runs: Vec<PathBuf>,
    /// The seed of every random choice
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Stop after N instructions in all
    #[arg(long, value_name = "N", value_parser = count)]
    pub max_insns: Option<u64>,
    /// Also write ips.txt: the CPU, thread and address of each instruction
    #[arg(long)]
    pub list: bool,

    /// The number of CPUs
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=MOST_CPUS))]
    pub cpus: usize,
    /// The interval between context switches
    #[arg(long, value_name = "N", default_value = "4M", value_parser = count)]
    pub slice: u64,
    /// The interval between interrupts
    #[arg(long, value_name = "N", default_value = "1M", value_parser = count)]
    pub irq_every: u64,
    /// Each process executes its program N times
    #[arg(long, value_name = "N", default_value = "1", value_parser = count, conflicts_with_all = ["threads", "forks"])]
    pub repeat: u64,
    #[command(flatten)]
    pub clones: Clones,

    /// As `perf record -a`, with timestamps and context IDs; by default as `perf record --per-thread`
    #[arg(long)]
    pub per_cpu: bool,
    /// Where trace goes
    #[arg(long, default_value = "shared")]
    pub sink: Sink,
    /// Header version 2, with AUX_OUTPUT_HW_ID records
    #[arg(long)]
    pub hw_id: bool,
    /// Empty a sink once it holds this much
    #[arg(long, value_name = "BYTES", default_value = "1Mi", value_parser = count)]
    pub aux_bytes: u64,
    /// Do not end each formatted buffer with a frame of padding
    #[arg(long)]
    pub tight_end: bool,

    /// Leave out the addresses that the return stack predicts
    #[arg(long)]
    pub return_stack: bool,
    /// Write cycle count packets
    #[arg(long)]
    pub cycle_counts: bool,
    /// Always fold an indirect branch's target into an exception taken there; by default half of the time, and
    /// never with --return-stack
    #[arg(long)]
    pub fold_targets: bool,
    /// The interval between timestamps
    #[arg(long, value_name = "N", default_value = "1k", value_parser = count)]
    pub timestamp_every: u64,
    /// How much trace lies between A-syncs
    #[arg(long, value_name = "BYTES", default_value = "4Ki", value_parser = count)]
    pub sync_bytes: u64,

    /// The interval between overflows of the trace unit
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub overflow_every: u64,
    /// The interval between buffers that fill up and lose what follows
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub truncate_every: u64,
    /// One formatted buffer in N wraps and loses its beginning
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    pub wrap_one_in: u64,
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        ensure!(self.repeat > 0, "--repeat must be at least 1");
        ensure!(self.sync_bytes >= 256, "--sync-bytes must be at least 256");
        let one_task = self.runs.len() == 1 && self.clones.count() == 0;
        ensure!(self.per_cpu || one_task, "several runs, --threads and --forks need --per-cpu");
        let one_formatted_source = self.sink == Sink::Private || (self.sink == Sink::Shared && !self.per_cpu);
        ensure!(
            self.wrap_one_in == 0 || (one_formatted_source && self.sync_bytes >= 1024),
            "--wrap-one-in needs a formatting sink with one source, and --sync-bytes of 1024 or more"
        );
        Ok(())
    }

    pub fn is_ete(&self) -> bool {
        self.sink == Sink::Trbe
    }

    pub fn tid_field(&self) -> TidField {
        match (self.per_cpu, self.is_ete()) {
            (false, _) => TidField::None,
            (true, false) => TidField::ContextId,
            (true, true) => TidField::Vmid,
        }
    }

    pub fn nanoseconds_per_tick(&self) -> u64 {
        if self.is_ete() { 1 } else { 20 }
    }

    pub fn sink_of(&self, cpu: usize) -> usize {
        if self.sink == Sink::Shared { 0 } else { cpu }
    }
}
