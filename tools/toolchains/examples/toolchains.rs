//! The program that tools/compare-toolchains starts.

use clap::Parser;

fn main() -> anyhow::Result<()> {
    unspool_toolchains::Comparison::parse().run()
}
