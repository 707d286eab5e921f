//! `remake-traces`: how each sample recording under traces/ is made.

use super::commands::{repository, run_to_end, simulator};
use super::programs;
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

const PT: [(&str, &str); 9] = [
    ("pt-demo", "--cpus 2 --cyc --irq 10k --slice 8k --watermark 2Ki -- x86/demo"),
    (
        "pt-multi",
        "--cpus 2 --aslr --repeat 2 --irq 5k --slice 10k --overflow 25k --watermark 4Ki -- x86/demo :: x86/sort",
    ),
    ("pt-thread", "--per-thread --no-tsc --no-mtc --irq 20k --watermark 2Ki -- x86/demo32"),
    ("pt-kernel", "--cpus 2 --kernel"),
    ("pt-stacks", "--cpus 2 --cyc --irq 5k --slice 10k --watermark 4Ki -- x86/stacks"),
    ("pt-threads", "--cpus 2 --aslr --threads 2 --forks 1 --irq 5k --slice 8k --watermark 4Ki -- x86/demo"),
    ("spike", "--cpus 2 --cyc --irq 0 -- x86/spike"),
    ("smash", "--cpus 2 --cyc -- x86/smash"),
    ("pt-orders", "--cpus 2 --cyc --cyc-thresh 5 --threads 2 --irq 20k --slice 25k --watermark 8Ki -- x86/orders"),
];

const ETM: [(&str, &str); 4] = [
    ("etm-demo", "--per-cpu arm/demo.run"),
    ("ete-cpu", "--per-cpu --sink trbe --hw-id --return-stack --cycle-counts arm/demo.run arm/sort.run"),
    ("etm-thumb", "arm/demo32.run"),
    ("etm-threads", "--per-cpu --threads 2 --forks 1 arm/demo.run"),
];

// Frequent syncs, interrupts and switches, so that a short trace has several of each.
const PT_COMMON: &str = "--psb-period 0";
const ETM_COMMON: &str = "--slice 10k --irq-every 9k --timestamp-every 200 --sync-bytes 1Ki --aux-bytes 6k";

#[derive(clap::Args)]
pub struct Options {
    /// Where to put the recordings [default: traces/ in the repository]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// The seed of the simulators
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(options: &Options) -> Result<()> {
    let out = std::path::absolute(options.out.clone().unwrap_or_else(|| repository().join("traces")))?;
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    // All are made beside their final places first, so that a failure leaves the old ones as they were.
    let scratch = tempfile::tempdir_in(&out)?;
    make_all(scratch.path(), options.seed)?;
    for (name, _) in PT.iter().chain(&ETM) {
        let place = out.join(name);
        if place.exists() {
            fs::remove_dir_all(&place)?;
        }
        fs::rename(scratch.path().join(name), &place)?;
        println!("{}", place.display());
    }
    Ok(())
}

fn make_all(folder: &Path, seed: u64) -> Result<()> {
    let simulate = |arguments: String| run_to_end(simulator(&arguments)?.current_dir(folder));
    programs::X86.iter().try_for_each(|program| program.build(folder))?;
    for (name, arguments) in PT {
        simulate(format!("ptgen {name} --seed {seed} {PT_COMMON} {arguments}"))?;
    }
    fs::create_dir(folder.join("no-libraries"))?;
    for program in &programs::ARM {
        program.build(folder)?;
        simulate(format!("etmgen run -o {0}.run --sysroot no-libraries -- {0}", program.path))?;
    }
    for (name, arguments) in ETM {
        simulate(format!("etmgen write -o {name} --seed {seed} {ETM_COMMON} {arguments}"))?;
    }
    for (name, arguments) in PT.iter().chain(&ETM) {
        let is_named = |path| arguments.split(' ').any(|word| word.trim_end_matches(".run") == path);
        let mut traced = programs::X86.iter().chain(&programs::ARM).filter(|program| is_named(program.path));
        traced.try_for_each(|program| program.copy_sources(&folder.join(name).join("root")))?;
    }
    Ok(())
}
