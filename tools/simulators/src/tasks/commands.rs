//! Starts other programs.

use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

/// The top of the checkout that this program was built in.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in tools/").into()
}

/// `program` with arguments that are split at spaces. Paths are added afterwards, since they may hold some.
pub fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    command
}

/// A simulator runs in a process of its own: Linux would count its memory in the peak of every later child.
pub fn simulator(arguments: &str) -> Result<Command> {
    Ok(command(std::env::current_exe()?, arguments))
}

/// perf or unspool, reading a simulated recording and nothing from the network.
pub fn decoder(program: &Path, arguments: &str, recording: &Path) -> Command {
    let mut decoder = command(program, arguments);
    decoder.arg("-i").arg(recording.join("perf.data")).env("DEBUGINFOD_URLS", "").stderr(Stdio::null());
    if recording.join("root").is_dir() {
        decoder.arg("--symfs").arg(recording.join("root"));
    }
    decoder
}

pub fn cannot_start(command: &Command) -> String {
    format!("cannot start {} (docs/simulators.md lists what to install)", command.get_program().display())
}

pub fn run_to_end(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Hands the command's output to `read` as it comes, since it can be gigabytes.
pub fn read_output<T>(command: &mut Command, read: impl FnOnce(BufReader<ChildStdout>) -> Result<T>) -> Result<T> {
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| cannot_start(command))?;
    let outcome = read(BufReader::with_capacity(1 << 16, child.stdout.take().context("the output has no pipe")?));
    let status = child.wait()?;
    let value = outcome.with_context(|| format!("reading the output of {command:?}, which ended with {status}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(value)
}
