//! `unspool dump`.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use clap::Args;

use super::options::filters::CpuFilter;
use super::options::input::InputOptions;
use super::outcome::say;
use crate::decode::Selection;
use crate::output::dump::{write_packets, write_records};
use crate::output::file::stdout;
use crate::recording::Stream;

/// List the packets of a trace, with their offsets and bytes
#[derive(Args)]
#[command(after_help = "Example:\n  unspool dump -i perf.data -C 0")]
pub struct DumpArguments {
    /// List the sideband records first, as `script -D` does
    #[arg(long)]
    records: bool,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    cpus: CpuFilter,
}

impl DumpArguments {
    pub fn run(self) -> Result<()> {
        dump(&self.input, &self.cpus, self.records, true)
    }
}

pub fn dump(input: &InputOptions, cpus: &CpuFilter, with_records: bool, with_packets: bool) -> Result<()> {
    let session = input.open()?;
    let selection = Selection { cpus: cpus.resolve(&session)?, ..Selection::default() };
    let wanted = |stream: &Stream| selection.has_cpu(stream.cpu);
    let write = || {
        let mut out = BufWriter::with_capacity(1 << 16, stdout()?);
        if with_records {
            write_records(&mut out, &session.recording, |cpu| selection.has_cpu(cpu))?;
        }
        let mut traces = session.recording.trace.iter().filter(|_| with_packets);
        traces.try_for_each(|trace| write_packets(&mut out, trace, wanted))?;
        out.flush()
    };
    write().context("cannot write to standard output")?;
    if with_packets && session.streams().iter().all(|stream| stream.pieces.is_empty() || !wanted(stream)) {
        say(format_args!(
            "no packets: the recording has no trace{}",
            if selection.cpus.is_empty() { "" } else { " of those CPUs" }
        ));
    }
    input.conclude(session)
}
