//! The `unspool` command.

fn main() -> std::process::ExitCode {
    unspool::run_command_line()
}
