//! A decoder for Intel PT and Arm CoreSight traces.

mod cli;
mod decode;
mod dso;
mod machine;
mod output;
mod recording;
mod synth;

/// Runs the `unspool` command with the process's arguments. It is public only for that binary.
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    cli::main()
}
