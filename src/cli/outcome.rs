//! How a command ends: its progress bar, its last words on standard error, and its exit status.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};

use crate::decode::Session;
use crate::output::file::{WriteError, is_stdout, stdout};
use crate::output::terminal::printable;

/// `--strict` was given, and something was lost.
#[derive(Debug, thiserror::Error)]
#[error("the decode has gaps, and --strict was given")]
pub struct Incomplete;

/// Writes one line to standard error, as all messages do. If that is full or closed, it is no reason to fail.
pub fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "unspool: {}", printable(&message.to_string()));
}

/// Writes text to standard output.
pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    stdout().and_then(|mut out| out.write_all(text.as_ref())).context("cannot write to standard output")
}

pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // The reader has seen all that it wants to.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        || error.downcast_ref().is_some_and(WriteError::is_unread)
    {
        return ExitCode::SUCCESS;
    }
    say(format_args!("{error:#}"));
    ExitCode::from(if error.is::<Incomplete>() { 3 } else { 1 })
}

/// Refuses to send `what`, which is no text, to a terminal.
pub fn spare_terminal(output: &Path, what: &str) -> anyhow::Result<()> {
    anyhow::ensure!(!is_stdout(output) || !io::stdout().is_terminal(), "{what} is not for a terminal; name a file");
    Ok(())
}

/// Runs `work`, showing a progress bar if it takes long. `prints` says that it writes to standard output meanwhile,
/// which must then not be the same terminal.
pub fn with_progress<T>(session: &Session, prints: bool, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() || prints && io::stdout().is_terminal() {
        return work();
    }
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut bar = None;
            let pause = |bar: &Option<_>| Duration::from_millis(if bar.is_some() { 100 } else { 700 });
            while finished.recv_timeout(pause(&bar)) == Err(RecvTimeoutError::Timeout) {
                let (done, total) = session.progress();
                let bar: &mut ProgressBar = bar.get_or_insert_with(new_bar);
                bar.set_length(total);
                bar.set_position(done);
            }
            bar.iter().for_each(ProgressBar::finish_and_clear);
        });
        let _running = running;
        work()
    })
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("decoding {wide_bar} {bytes}/{total_bytes}, {eta} left");
    ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
