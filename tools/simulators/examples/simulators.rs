//! The program that tools/run starts.

use clap::Parser;

fn main() -> anyhow::Result<()> {
    unspool_simulators::Cli::parse().run()
}
