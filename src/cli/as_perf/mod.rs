//! `unspool as-perf`.

pub mod consumers;
pub mod options;
pub mod real_perf;
pub mod recording;
pub mod stand_in;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Args;
use libc::siginfo_t;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::outcome::say;

/// Run a command that calls perf, with unspool standing in for it
#[derive(Args)]
#[command(
    after_help = "Example:\n  unspool as-perf -- llvm-profgen --binary=app --perfdata=perf.data --output=app.prof"
)]
pub struct AsPerfArguments {
    /// Look for files under this copy of the traced machine's root
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// perf's build-ID cache [default: $PERF_BUILDID_DIR, .debug in the --symfs folder, or ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// The real perf, for `record` and all else that unspool lacks [default: the next on PATH]
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl AsPerfArguments {
    pub fn run(self) -> Result<ExitCode> {
        const NO_FOLDER: &str = "cannot make a folder for the stand-in; set TMPDIR to one that can be written";
        let relay = Relay::new().context("cannot catch signals")?;
        let folder = tempfile::Builder::new().prefix("unspool-").tempdir().context(NO_FOLDER)?;
        let _sweeper = Sweeper::start(folder.path());
        std::os::unix::fs::symlink(env::current_exe()?, folder.path().join(stand_in::NAME)).context(NO_FOLDER)?;
        let rest = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let search = env::join_paths([path::absolute(folder.path())?].into_iter().chain(env::split_paths(&rest)));

        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env("PATH", search.context("TMPDIR cannot go on PATH; choose another")?);
        let settings =
            [("UNSPOOL_SYMFS", &self.symfs), ("PERF_BUILDID_DIR", &self.buildid_dir), (stand_in::SETTING, &self.perf)];
        for (name, path) in settings.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?))) {
            // The command may change its folder, and may hide what the stand-in says.
            path.metadata().with_context(|| format!("cannot use {}", path.display()))?;
            command.env(name, path::absolute(path)?);
        }
        match command.spawn() {
            Ok(child) => Ok(exit_code_of(relay.wait_for(child)?)),
            Err(error) => {
                say(format_args!("cannot run {}: {error}", self.command[0].display()));
                Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
            }
        }
    }
}

/// As a shell reports it.
pub fn exit_code_of(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// A process that removes the stand-in's folder if we are killed before we can. It waits for its pipe from us to close.
struct Sweeper(Child);

impl Sweeper {
    fn start(folder: &Path) -> io::Result<Sweeper> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", r#"read -r _; command -p rm -f -- "$0/$1"; command -p rmdir -- "$0""#])
            .arg(folder)
            .arg(stand_in::NAME);
        // In a group of its own, it outlives a signal to ours.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Sweeper)
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Leaves it to the command whether a signal ends it, so that we outlive it and can remove the folder.
struct Relay(SignalsInfo<WithRawSiginfo>);

impl Relay {
    /// Signals that come before the command has started are kept for it.
    fn new() -> io::Result<Relay> {
        // One that is ignored, as under nohup, stays so for the command.
        let ignored = ignored_signals().unwrap_or(0);
        let passed = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter();
        SignalsInfo::new(passed.filter(|signal| ignored >> (signal - 1) & 1 == 0).chain([SIGCHLD])).map(Relay)
    }

    /// One thread both signals and reaps, so no signal can reach a process that has taken over the ID.
    fn wait_for(mut self, mut child: Child) -> io::Result<ExitStatus> {
        let mut arrived = self.0.pending();
        // What the terminal sends has reached the command too, once that runs.
        let mut has_started = false;
        loop {
            let is_news = |it: &siginfo_t| it.si_signo != SIGCHLD && !(has_started && it.si_code == libc::SI_KERNEL);
            for signal in arrived.filter(is_news).filter_map(|it| Signal::from_named_raw(it.si_signo)) {
                let _ = kill_process(Pid::from_child(&child), signal);
            }
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            (arrived, has_started) = (self.0.wait(), true);
        }
    }
}

/// A mask whose lowest bit is signal 1.
fn ignored_signals() -> Option<u128> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    u128::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}
