//! Builds a program and records it with `ptgen`, which needs QEMU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::command::{objects, run};

/// Cargo builds neither the simulators nor their plugin for this package's tests.
static SIMULATORS: LazyLock<PathBuf> = LazyLock::new(|| {
    let words =
        "build --locked --message-format=json -p qemu-block-log -p unspool-simulators --lib --example simulators";
    let built = objects(&run(Command::new(env!("CARGO")).args(words.split(' '))).out);
    built.iter().find_map(|artifact| artifact["executable"].as_str()).unwrap().into()
});

/// A folder with a program called `program`, and the recording of one run of it.
pub struct Simulated(TempDir);

impl Simulated {
    /// `compiler` is a command with its flags, and `arguments` are the program's.
    pub fn new(compiler: &str, source: &Path, arguments: &str) -> Simulated {
        let case = Simulated(tempfile::tempdir().unwrap());
        let (compiler, flags) = compiler.split_once(' ').unwrap();
        run(Command::new(compiler).args(flags.split(' ')).arg(source).arg("-o").arg(case.program()));
        let mut simulator = Command::new(&*SIMULATORS);
        simulator.args("ptgen . --list --cyc --psb-period 0 --irq 7k --slice 50k -- ./program".split(' '));
        run(simulator.args(arguments.split_whitespace()).current_dir(case.folder()));
        case
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn program(&self) -> PathBuf {
        self.folder().join("program")
    }

    /// The address of each instruction that ran.
    pub fn path(&self) -> Vec<u64> {
        let listed = std::fs::read_to_string(self.folder().join("insns.txt")).unwrap();
        listed.lines().map(|line| u64::from_str_radix(line.split_once(' ').unwrap().1, 16).unwrap()).collect()
    }
}
