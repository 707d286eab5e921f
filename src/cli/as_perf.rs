//! `unspool as-perf`.

use std::env;
use std::ffi::{OsString, c_int, c_void};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::{self, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};
use clap::Args;

use super::outcome::say;
use super::stand_in;

/// Run a command that calls perf, with unspool standing in for it
#[derive(Args)]
#[command(
    after_help = "Example:\n  unspool as-perf -- llvm-profgen --binary=app --perfdata=perf.data --output=app.prof"
)]
pub struct Arguments {
    /// Look for files under this copy of the traced machine's root
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// perf's build-ID cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// The real perf, for `record` and all else that unspool lacks [default: the next on PATH]
    #[arg(long, value_name = "FILE")]
    perf: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        const NO_FOLDER: &str = "cannot make a folder for the stand-in; set TMPDIR to one that can be written";
        let folder = tempfile::Builder::new().prefix("unspool-").tempdir().context(NO_FOLDER)?;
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
        match spawn_passing_signals(&mut command) {
            Ok(mut child) => Ok(exit_code_of(child.wait()?)),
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

/// Zero until the command has started.
static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came before that.
static EARLY_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Leaves it to the command whether a signal ends it, so that we outlive it and can remove the folder.
#[expect(unsafe_code, reason = "the standard library cannot catch or send signals")]
fn spawn_passing_signals(command: &mut Command) -> io::Result<Child> {
    extern "C" fn pass_on(signal: c_int, information: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes valid information, and `kill` may be called in a handler.
        unsafe {
            match CHILD.load(Ordering::SeqCst) {
                0 => EARLY_SIGNAL.store(signal, Ordering::SeqCst),
                // What the terminal sends has reached the command too.
                _ if (*information).si_code == libc::SI_KERNEL => {}
                child => _ = libc::kill(child, signal),
            }
        }
    }
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the type that SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // One that is ignored, as under nohup, stays so for the command.
            if action.sa_sigaction != libc::SIG_IGN {
                (action.sa_sigaction, action.sa_flags) = (pass_on as *const () as usize, libc::SA_SIGINFO);
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
    let child = command.spawn()?;
    CHILD.store(child.id() as i32, Ordering::SeqCst);
    // SAFETY: it takes no pointers. Signal zero does nothing.
    unsafe { libc::kill(child.id() as i32, EARLY_SIGNAL.load(Ordering::SeqCst)) };
    Ok(child)
}
