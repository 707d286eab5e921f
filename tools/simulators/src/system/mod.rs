//! `system`: boots Debian's kernel under QEMU, where an unchanged `perf record` writes the recording.
//!
//! Only the trace hardware is simulated: a driver in the guest registers the PMU, and a QEMU plugin encodes the packets
//! and writes down the truth.

mod boot;
mod cases;
mod judge;
pub mod machine;
mod mappings;
mod root;
mod truth;

/// What to do with the whole-system simulator.
#[derive(clap::Subcommand)]
pub enum Step {
    /// Make the standard recordings that FOLDER lacks (as root)
    Record(cases::StandardOptions),
    /// Run shell scripts of your own in the guest, each in a folder that is brought back (as root)
    Script(cases::ScriptOptions),
    /// Compare a decoder's path, call chains and calls with the truth
    Judge(judge::Options),
}

pub fn run(step: &Step) -> anyhow::Result<()> {
    match step {
        Step::Record(options) => cases::record_standard(options),
        Step::Script(options) => cases::run_scripts(options),
        Step::Judge(options) => judge::run(options),
    }
}

/// The guest's architecture.
#[derive(Clone, Copy, PartialEq, Eq, Debug, clap::ValueEnum)]
pub enum Arch {
    X86,
    Arm64,
}

/// On both architectures the kernel has the upper half of the address space.
fn in_kernel(address: u64) -> bool {
    address.cast_signed() < 0
}
