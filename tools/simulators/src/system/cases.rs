//! The standard recordings, and scripts of the user's.

use super::Arch;
use super::boot::{self, BootOptions, Job, Platform};
use crate::common::files;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;

/// A recording's name, its script in guest/cases, and the options of its `perf record`.
type Case = (&'static str, &'static str, &'static str);

/// The cases that share a boot. One that patches the kernel comes last.
struct Boot {
    platform: Platform,
    kernel_options: &'static str,
    cases: &'static [Case],
}

/// perf 7.3 keeps no vDSO unless it records with `--no-buildid-mmap`. Only the cases named `default` leave that out.
const KEEP_VDSO: &str = "--no-buildid-mmap";

const BOOTS: [Boot; 5] = [
    Boot {
        platform: Platform::Pt,
        kernel_options: "",
        cases: &[
            ("go", "go", "-e intel_pt/cyc/u -m,64M"),
            ("coroutines", "coroutines", "-e intel_pt/cyc/u -m,64M"),
            ("threads-user", "threads", "-e intel_pt/cyc/u -m,64M"),
            ("pipeline-default", "pipeline", "-e intel_pt//u"),
            ("pipeline-thunks", "pipeline", "--kcore -a -e intel_pt/cyc/ -m,64M"),
        ],
    },
    Boot {
        platform: Platform::Pt,
        kernel_options: "indirect_target_selection=off",
        cases: &[
            ("pipeline-plain", "pipeline", "--kcore -a -e intel_pt/cyc/ -m,64M"),
            ("threads-task", "threads", "--kcore -e intel_pt// -m,64M"),
            ("threads-all", "threads", "--kcore -a -e intel_pt/cyc/ -m,64M"),
            ("patching", "patching", "--kcore -a -e intel_pt// -m,128M"),
        ],
    },
    Boot {
        platform: Platform::Pt,
        kernel_options: "retbleed=stuff",
        cases: &[("pipeline-stuffed", "pipeline", "--kcore -a -e intel_pt/cyc/ -m,64M")],
    },
    Boot {
        platform: Platform::Trbe,
        kernel_options: "",
        cases: &[
            ("trbe-go", "go", "-e cs_etm//u -m,64M"),
            ("trbe-coroutines", "coroutines", "-e cs_etm/cycacc,retstack/u -m,64M"),
            ("trbe-pipeline-all", "pipeline", "--kcore -a -e cs_etm// -m,64M"),
            ("trbe-pipeline-task", "pipeline", "--kcore -e cs_etm// -m,64M"),
            ("trbe-threads-all", "threads", "--kcore -a -e cs_etm// -m,64M"),
            ("trbe-threads-task", "threads", "--kcore -e cs_etm// -m,64M"),
            ("trbe-patching-all", "patching", "--kcore -a -e cs_etm// -m,128M"),
        ],
    },
    Boot {
        platform: Platform::Etr,
        kernel_options: "",
        cases: &[
            ("etr-coroutines-thread", "coroutines", "--per-thread -e cs_etm/@tmc_etr0/u -m,64M"),
            ("etr-threads-user", "threads", "-e cs_etm//u -m,64M"),
            ("etr-pipeline-all", "pipeline", "--kcore -a -e cs_etm// -m,64M"),
            ("etr-threads-task", "threads", "--kcore -e cs_etm// -m,64M"),
            ("etr-patching-task", "patching", "--kcore -e cs_etm// -m,128M"),
        ],
    },
];

/// The options of `system record`.
#[derive(clap::Args)]
pub struct StandardOptions {
    #[arg(long, default_value = "x86")]
    arch: Arch,
    #[command(flatten)]
    boot: BootOptions,
    /// Each recording becomes a folder in this one
    folder: PathBuf,
    /// Make only these
    #[arg(value_name = "CASE")]
    names: Vec<String>,
}

pub fn record_standard(options: &StandardOptions) -> Result<()> {
    let boots = || BOOTS.iter().filter(|boot| boot.platform.arch() == options.arch);
    let known: Vec<&str> = boots().flat_map(|boot| boot.cases).map(|(name, ..)| *name).collect();
    for name in &options.names {
        ensure!(known.contains(&name.as_str()), "there is no case {name}; there are {}", known.join(", "));
    }
    let is_wanted = |name: &str| options.names.is_empty() || options.names.iter().any(|wanted| wanted == name);
    for boot in boots() {
        let cases = boot.cases.iter().filter(|(name, ..)| is_wanted(name) && !options.folder.join(name).exists());
        let job = |&(name, script, arguments): &Case| {
            let vdso = if name.ends_with("default") { "" } else { KEEP_VDSO };
            Job { name: name.into(), script: format!("sh -ex /rig/cases/{script} {vdso} {arguments}\n") }
        };
        let jobs: Vec<Job> = cases.map(job).collect();
        if !jobs.is_empty() {
            boot::run(&options.boot, boot.platform, boot.kernel_options, &jobs, &options.folder)?;
        }
        for folder in jobs.iter().map(|job| options.folder.join(&job.name)) {
            ensure!(folder.join("truth").exists(), "nothing was recorded: see {}/log", folder.display());
        }
    }
    Ok(())
}

/// The options of `system script`.
#[derive(clap::Args)]
pub struct ScriptOptions {
    #[arg(long, default_value = "pt")]
    platform: Platform,
    /// More words for the kernel's command line
    #[arg(long, value_name = "WORDS", default_value = "")]
    kernel_options: String,
    #[command(flatten)]
    boot: BootOptions,
    /// Each script fills a folder of its name in this one
    folder: PathBuf,
    /// The truth that is kept is that of a script's last `perf record`
    #[arg(required = true, value_name = "SCRIPT")]
    scripts: Vec<PathBuf>,
}

pub fn run_scripts(options: &ScriptOptions) -> Result<()> {
    let job = |path: &PathBuf| {
        let name = path.file_stem().and_then(|name| name.to_str()).context("a script needs a name in UTF-8")?;
        Ok(Job { name: name.into(), script: files::read_text(path)? })
    };
    let jobs = options.scripts.iter().map(job).collect::<Result<Vec<_>>>()?;
    boot::run(&options.boot, options.platform, &options.kernel_options, &jobs, &options.folder)
}
