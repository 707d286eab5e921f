//! `etmgen run`: runs a program under QEMU and reads its log through a pipe.

use super::qemu_log::Log;
use super::run::Run;
use crate::common::count::count;
use crate::common::elf::Elf;
use crate::common::{comm, files};
use anyhow::{Context, Result, bail, ensure};
use object::Architecture;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

/// The log takes over the pipe as descriptor 3. The program's own output is dropped, and its environment is empty.
const LAUNCHER: &str = r#"qemu=$(command -v "$0") && exec env -i "$qemu" "$@" 3>&1 >/dev/null"#;

#[derive(clap::Args)]
#[group(id = "capture")]
pub struct Options {
    /// The run file to write
    #[arg(short, value_name = "FILE")]
    pub out: PathBuf,
    /// The root of the simulated machine, where the loader and the libraries are
    #[arg(long, value_name = "FOLDER")]
    sysroot: PathBuf,
    /// QEMU's name of a CPU [default: cortex-a72, or cortex-a15 for 32-bit code]
    #[arg(long)]
    cpu: Option<String>,
    /// Stop after about N instructions
    #[arg(long, value_name = "N", value_parser = count)]
    max_insns: Option<u64>,
    /// PROGRAM [ARGUMENT]...
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub fn capture(options: &Options) -> Result<Run> {
    let program = &options.command[0];
    let elf = Elf::parse(&files::read(Path::new(program))?).context(program.clone())?;
    let (qemu, default_cpu) = match elf.architecture {
        Architecture::Aarch64 => ("qemu-aarch64", "cortex-a72"),
        Architecture::Arm => ("qemu-arm", "cortex-a15"),
        _ => bail!("{program} is not an Arm program"),
    };
    let sysroot = options.sysroot.canonicalize().with_context(|| format!("--sysroot {}", options.sysroot.display()))?;
    let mut child = launch(qemu, options.cpu.as_deref().unwrap_or(default_cpu), &sysroot, &options.command)?;
    let pipe = Unhurried(child.stdout.take().context("QEMU's log has no pipe")?);

    let mut log = Log::new(sysroot, program.into(), elf);
    let max_insns = options.max_insns.unwrap_or(u64::MAX);
    let outcome = log.read(BufReader::with_capacity(1 << 16, pipe), max_insns);
    let cut_short = log.insns >= max_insns;
    if outcome.is_err() || cut_short {
        child.kill()?;
    }
    let status = child.wait()?;
    outcome?;
    ensure!(cut_short || status.success(), "{qemu} (from qemu-user) running {program} ended with {status}");
    Ok(log.run)
}

fn launch(qemu: &str, cpu: &str, sysroot: &Path, argv: &[String]) -> io::Result<Child> {
    Command::new("sh")
        .args(["-c", LAUNCHER, qemu])
        .args(["-d", "exec,nochain,in_asm,page,strace", "-D", "/dev/fd/3", "-seed", "1", "-cpu", cpu])
        .args(["-0", &comm(&argv[0]), "-L"])
        .arg(sysroot)
        .args(argv)
        .stdout(Stdio::piped())
        .spawn()
}

/// QEMU flushes every line. Letting the pipe fill saves a wakeup for each of them.
struct Unhurried(ChildStdout);

impl Read for Unhurried {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let got = self.0.read(buffer)?;
        if got < buffer.len() / 2 {
            std::thread::sleep(Duration::from_micros(300));
        }
        Ok(got)
    }
}
