//! The benchmark recordings, and the folder that keeps them.

use super::inputs;
use crate::tasks::commands::{run_to_end, simulator};
use crate::tasks::programs;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

pub struct Recording {
    pub name: &'static str,
    recipe: Recipe,
}

enum Recipe {
    /// Options of `ptgen`, the most instructions that each program may run, and the programs.
    Pt(&'static str, Option<u64>, &'static [X86]),
    /// Options of `etmgen write`, the command line of an Arm program, and the file that it reads on standard input.
    Etm(&'static str, &'static str, &'static str),
    /// The case of `system record` with the recording's name.
    System,
}

#[derive(Clone, Copy)]
enum X86 {
    /// Tight loops.
    Gzip,
    /// Indirect branches.
    Perl,
    /// Much cold code.
    Cc1,
    Demo,
    Sort,
}

const fn pt(name: &'static str, options: &'static str, max_insns: Option<u64>, programs: &'static [X86]) -> Recording {
    Recording { name, recipe: Recipe::Pt(options, max_insns, programs) }
}

const REAL: &[X86] = &[X86::Gzip, X86::Perl, X86::Cc1];
const TOYS: &[X86] = &[X86::Demo, X86::Sort];

pub const CC1: Recording = pt("pt/bench-cc1", "", None, &[X86::Cc1]);

pub const PT: [Recording; 3] =
    [pt("pt/bench-gzip", "", None, &[X86::Gzip]), pt("pt/bench-perl", "", None, &[X86::Perl]), CC1];

/// One buffer each, which is what libipt-count reads.
pub const PT_PER_THREAD: [Recording; 3] = [
    pt("pt/bench-thread-gzip", "--per-thread", None, &[X86::Gzip]),
    pt("pt/bench-thread-perl", "--per-thread", None, &[X86::Perl]),
    pt("pt/bench-thread-cc1", "--per-thread", None, &[X86::Cc1]),
];

/// Three CPUs at once, with a time on almost every branch.
pub const MIXED_CYC: Recording = pt("pt/bench-mixed-cyc", "--cyc", Some(40_000_000), REAL);
pub const HUGE: Recording = pt("pt/huge-mixed", "--repeat 8", None, REAL);

/// With the padding, the MTC packets and the frequent PSBs of traces from hardware.
pub const REAL_MIX: Recording =
    pt("pt/bench-real-mix", "--per-thread --padding 4 --mtc-period 0 --psb-bytes 200", None, &[X86::Perl]);

/// As fuzzers record, and as iptr needs it.
const FOR_EDGES: &str = "--per-thread --noretcomp --no-tsc --no-mtc";
pub const EDGES: [Recording; 2] =
    [pt("pt/edges-gzip", FOR_EDGES, None, &[X86::Gzip]), pt("pt/edges-perl", FOR_EDGES, None, &[X86::Perl])];

/// A shell's pipeline on a real kernel: short, and nearly all cold code.
pub const SYSTEM: Recording = Recording { name: "system/pipeline-plain", recipe: Recipe::System };

/// 256 CPUs, 10,000 processes and a million sideband records, and a tenth of each. The few CPUs are never idle, so
/// they need shorter slices to make their share of switch records.
pub const SCALE_LARGE: Recording =
    pt("pt/scale-large", "--cpus 256 --repeat 5000 --aslr --slice 600 --watermark 16Ki", Some(10_000), TOYS);
pub const SCALE_SMALL: Recording =
    pt("pt/scale-small", "--cpus 26 --repeat 500 --aslr --slice 410 --watermark 16Ki", Some(10_000), TOYS);

const fn sqlite(name: &'static str, options: &'static str) -> Recording {
    Recording { name, recipe: Recipe::Etm(options, "arm64/usr/bin/sqlite3 -init /dev/null :memory:", "queries.sql") }
}

pub const ETM: [Recording; 2] = [
    Recording { name: "etm/bench-gzip", recipe: Recipe::Etm("", "arm64/bin/gzip -9 -n -c", "short.txt") },
    sqlite("etm/bench-sqlite", ""),
];

/// Most of its bytes are timestamps, as in traces from hardware.
pub const ETM_DENSE: Recording = sqlite("etm/dense-sqlite", "--per-cpu --sink private --timestamp-every 9");

pub struct Store {
    top: PathBuf,
    max_insns: Option<u64>,
}

impl Store {
    /// Recordings that are cut short are kept apart, so that a full run never takes them for its own.
    pub fn new(mut top: PathBuf, max_insns: Option<u64>) -> Result<Store> {
        top.extend(max_insns.map(|count| format!("first-{count}")));
        let store = Store { top: std::path::absolute(top)?, max_insns };
        fs::create_dir_all(store.inputs()).with_context(|| format!("cannot create {}", store.inputs().display()))?;
        Ok(store)
    }

    pub fn folder(&self, recording: &Recording) -> PathBuf {
        self.top.join(recording.name)
    }

    /// Programs run in this folder and get relative paths, so that what they execute does not depend on where it is.
    pub fn inputs(&self) -> PathBuf {
        self.top.join("inputs")
    }

    /// Makes the recording unless it is there. The truth is written last, and so marks a whole one.
    pub fn make(&self, recording: &Recording) -> Result<()> {
        if ["truth.txt", "truth"].iter().any(|truth| self.folder(recording).join(truth).exists()) {
            return Ok(());
        }
        eprintln!("making {}", self.folder(recording).display());
        let out = format!("../{}", recording.name);
        match recording.recipe {
            Recipe::Pt(options, max_insns, programs) => {
                let programs = programs.iter().map(|&program| self.prepare(program)).collect::<Result<Vec<_>>>()?;
                let (limit, programs) = (self.limit(max_insns), programs.join(" :: "));
                run_to_end(&mut self.simulator(&format!("ptgen {out} {options} {limit} -- {programs}"))?)
            }
            Recipe::System => {
                let (folder, case) = out.rsplit_once('/').context("the recording is in no folder")?;
                run_to_end(&mut self.simulator(&format!("system record {folder} {case}"))?)
            }
            Recipe::Etm(options, program, input) => {
                inputs::prepare_arm(&self.inputs())?;
                let run = format!("etmgen run -o last.run --sysroot arm64 {} -- {program}", self.limit(None));
                run_to_end(self.simulator(&run)?.stdin(File::open(self.inputs().join(input))?))?;
                run_to_end(&mut self.simulator(&format!("etmgen write -o {out} {options} last.run"))?)
            }
        }
    }

    fn simulator(&self, arguments: &str) -> Result<Command> {
        let mut command = simulator(arguments)?;
        command.current_dir(self.inputs());
        Ok(command)
    }

    fn limit(&self, own: Option<u64>) -> String {
        own.into_iter().chain(self.max_insns).min().map(|count| format!("--max-insns {count}")).unwrap_or_default()
    }

    /// Makes what the program needs, and returns its command line.
    fn prepare(&self, program: X86) -> Result<String> {
        let folder = self.inputs();
        match program {
            X86::Gzip => inputs::gzip(&folder),
            X86::Perl => inputs::perl(&folder),
            X86::Cc1 => inputs::cc1(&folder),
            X86::Demo => programs::DEMO.build(&folder).map(|()| programs::DEMO.path.into()),
            X86::Sort => programs::SORT.build(&folder).map(|()| programs::SORT.path.into()),
        }
    }
}
