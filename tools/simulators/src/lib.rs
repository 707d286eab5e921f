//! Development tools: simulators of Intel PT and CoreSight, and the tasks that use them. See docs/simulators.md.
//!
//! The simulators judge the decoders, so they share no code with them.

mod common;
mod etm;
mod pt;
mod system;
mod tasks;

pub use system::machine;

/// Simulates trace hardware, remakes the sample recordings and runs the benchmarks
#[derive(clap::Parser)]
#[command(bin_name = "tools/run", args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(clap::Subcommand)]
enum Tool {
    /// Run x86 programs under QEMU, and write the recording that Intel PT would have given
    Ptgen(pt::Options),
    /// Run Arm programs under QEMU, and write the recording that CoreSight would have given
    #[command(subcommand)]
    Etmgen(etm::Step),
    /// Record a real kernel with a real `perf record` under QEMU, and judge decoders on the result
    #[command(subcommand)]
    System(system::Step),
    /// Compare what a decoder prints for simulated recordings with their true paths
    Verify(tasks::verify::Options),
    /// Build the programs of traces/src, and make the sample recordings again
    RemakeTraces(tasks::remake::Options),
    /// Make the benchmark recordings, and time unspool beside its peers
    Benchmark(tasks::benchmark::Options),
}

impl Cli {
    pub fn run(&self) -> anyhow::Result<()> {
        match &self.tool {
            Tool::Ptgen(options) => pt::generate(options),
            Tool::Etmgen(step) => etm::generate(step),
            Tool::System(step) => system::run(step),
            Tool::Verify(options) => tasks::verify::run(options),
            Tool::RemakeTraces(options) => tasks::remake::run(options),
            Tool::Benchmark(options) => tasks::benchmark::run(options),
        }
    }
}
