//! `etmgen`: runs Arm programs under QEMU and writes the perf.data that CoreSight would have given.

mod capture;
pub mod frames;
pub mod isa;
mod machine;
mod options;
pub mod packets;
mod program;
mod qemu_log;
mod recording;
mod registers;
mod run;
mod task;
mod truth;
mod unit;

use crate::common::clones::Clones;
use crate::common::files;
use anyhow::{Context, Result, ensure};
use machine::Machine;
use options::Options;
use program::Program;
use run::Run;
use truth::Truth;

/// Running is slow, so a run is kept in a file and can be traced in many ways.
#[derive(clap::Subcommand)]
pub enum Step {
    /// Run a program under QEMU, and keep what it executed
    Run(capture::Options),
    /// Write a recording of runs
    Write(Options),
}

pub fn generate(step: &Step) -> Result<()> {
    match step {
        Step::Run(options) => capture::capture(options)?.save(&options.out),
        Step::Write(options) => write(options),
    }
}

fn write(options: &Options) -> Result<()> {
    options.validate()?;
    let load =
        |path: &std::path::PathBuf| Run::load(path).and_then(Program::lay_out).context(path.display().to_string());
    let programs = options.runs.iter().map(load).collect::<Result<Vec<_>>>()?;
    let modules = programs.iter().flat_map(|program| &program.modules);
    files::write_root(&options.out, modules.map(|module| (module.path.as_str(), module.file.as_slice())))?;

    let (recording, truth) = Machine::new(options, &programs, Truth::new(options.list)).simulate();
    ensure!(truth.clones.len() == programs.len() * options.clones.count(), Clones::NO_SYSTEM_CALL);
    files::write_with(&options.out.join("perf.data"), |file| recording.finish(&programs, file))?;
    files::write_with(&options.out.join("truth.txt"), |file| truth.write_totals(options.per_cpu, file))?;
    if options.list {
        files::write_with(&options.out.join("ips.txt"), |file| truth.write_list(file))?;
    }
    Ok(())
}
