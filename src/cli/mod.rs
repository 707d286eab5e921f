//! The command line.

mod buildid_list;
mod dump;
mod filters;
mod inject;
mod input;
mod outcome;
mod raw;
mod script;
mod summary;
mod times;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Decodes Intel PT and Arm CoreSight traces into the exact path that a program took.
#[derive(Parser)]
#[command(name = "unspool", version, max_term_width = 110)]
#[command(after_help = "Example:\n  unspool script -i perf.data --itrace=b")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Script(script::Arguments),
    Summary(summary::Arguments),
    Inject(inject::Arguments),
    Dump(dump::Arguments),
    BuildidList(buildid_list::Arguments),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    outcome::exit_code(match Arguments::parse().command {
        Command::Script(arguments) => arguments.run(),
        Command::Summary(arguments) => arguments.run(),
        Command::Inject(arguments) => arguments.run(),
        Command::Dump(arguments) => arguments.run(),
        Command::BuildidList(arguments) => arguments.run(),
    })
}
