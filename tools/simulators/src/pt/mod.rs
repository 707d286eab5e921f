//! `ptgen`: runs x86 programs under QEMU and writes the perf.data that Intel PT would have given.

mod capture;
pub mod clock;
mod fault;
mod kernel;
mod machine;
mod options;
mod packets;
mod recording;
mod run;
mod slice;
mod stream;
mod task;
mod truth;
pub mod unit;

pub use options::{Options, UnitOptions};

use crate::common::clones::Clones;
use crate::common::files;
use anyhow::{Result, ensure};
use run::Run;

pub fn generate(options: &Options) -> Result<()> {
    options.validate()?;
    let mut data_path = options.out.join("perf.data");
    let runs = if options.kernel {
        kernel::write_kcore_dir(&data_path.join("kcore_dir"))?;
        data_path.push("data");
        vec![kernel::scenario(options.seed)?]
    } else {
        capture_programs(options)?
    };
    let trace = machine::simulate(&runs, options);
    ensure!(trace.tasks.len() == options.processes() * (1 + options.clones.count()), Clones::NO_SYSTEM_CALL);
    let auxtrace_records = recording::write(&trace, &runs, options, &data_path)?;
    files::write_with(&options.out.join("truth.txt"), |file| truth::write_totals(&trace, auxtrace_records, file))?;
    if options.list {
        truth::write_lists(&trace, &options.out)?;
    }
    Ok(())
}

fn capture_programs(options: &Options) -> Result<Vec<Run>> {
    let runs: Vec<Run> =
        options.programs().map(|argv| capture::capture(argv, options.max_insns)).collect::<Result<_>>()?;
    let modules = runs.iter().flat_map(|run| &run.modules);
    files::write_root(&options.out, modules.map(|module| (module.path.as_str(), module.file.as_slice())))?;
    Ok(runs)
}
