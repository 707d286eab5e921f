//! Looks at the start of a command's recording, without taking it away from whoever is to read it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use clap::ArgMatches;
use clap::parser::ValueSource;

use super::exit_code_of;
use super::options::Invocation;
use super::real_perf::RealPerf;
use super::stand_in::NAME;
use crate::recording::{Probe, files};

/// Holds our process ID for a copy of us whose standard input we have found to be no recording for the real perf.
const RELAYED: &str = "UNSPOOL_PERF_RELAYED_BY";

pub enum PeekedRecording {
    Path(PathBuf),
    /// Standard input, which is a file.
    Redirected(File),
    Pipe,
    Relayed,
}

fn standard_input() -> Option<File> {
    io::stdin().as_fd().try_clone_to_owned().ok().map(File::from)
}

impl PeekedRecording {
    /// Without `-i`, perf reads standard input if that is a pipe; `invocation` is then made to.
    pub fn of(given: &ArgMatches, invocation: &mut Invocation) -> PeekedRecording {
        let kind = standard_input().and_then(|input| input.metadata().ok()).map(|metadata| metadata.file_type());
        let mut path = given.get_raw("input").and_then(Iterator::last).map(PathBuf::from).unwrap_or_default();
        let is_named = given.value_source("input") == Some(ValueSource::CommandLine)
            || ["raw_pt", "raw_etm"].iter().any(|id| given.contains_id(id));
        if !is_named && kind.is_some_and(|kind| kind.is_fifo()) {
            invocation.add(&["-i", "-"]);
            path = "-".into();
        }
        let parent = std::os::unix::process::parent_id().to_string();
        match standard_input() {
            _ if path != Path::new("-") => PeekedRecording::Path(path),
            Some(file) if kind.is_some_and(|kind| kind.is_file()) => PeekedRecording::Redirected(file),
            _ if std::env::var(RELAYED) == Ok(parent) => PeekedRecording::Relayed,
            _ => PeekedRecording::Pipe,
        }
    }

    pub fn probe(&self) -> Probe {
        match self {
            PeekedRecording::Path(path) => {
                let is_folder = fs::metadata(path).is_ok_and(|metadata| metadata.is_dir());
                let file = files::open_regular(&if is_folder { path.join("data") } else { path.clone() });
                file.map_or(Probe::Unknown, |file| Probe::of(BufReader::new(file)))
            }
            PeekedRecording::Redirected(file) => probe_and_go_back(file).unwrap_or(Probe::Unknown),
            PeekedRecording::Pipe | PeekedRecording::Relayed => Probe::Unknown,
        }
    }
}

fn probe_and_go_back(mut file: &File) -> io::Result<Probe> {
    let start = file.stream_position()?;
    let probe = Probe::of(BufReader::new(file));
    file.seek(io::SeekFrom::Start(start)).map(|_| probe)
}

/// Standard input, with a copy of what has been read.
struct Kept(Vec<u8>);

impl Read for Kept {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = io::stdin().read(buffer)?;
        self.0.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

/// What is read from a pipe cannot be put back. So the real perf, or a copy of us, runs as a child, and is fed.
pub fn relay(real: &RealPerf, words: &[OsString]) -> Result<ExitCode> {
    let mut start = Kept(Vec::new());
    let mut command = if Probe::of(&mut start) == Probe::OtherPerfData {
        real.command(words)
    } else {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(NAME).args(words).env(RELAYED, std::process::id().to_string());
        command
    };
    let spawned = command.stdin(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    if let Some(mut pipe) = child.stdin.take() {
        // A child that stops reading says why itself.
        std::thread::spawn(move || pipe.write_all(&start.0).and_then(|()| io::copy(&mut io::stdin(), &mut pipe)));
    }
    Ok(exit_code_of(child.wait()?))
}
