//! What the program does under the name `perf`: the commands that it has, and the real perf for all else.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use super::options::{Invocation, PerfRequest};
use super::real_perf::RealPerf;
pub use super::real_perf::SETTING;
use super::recording::PeekedRecording;
use super::{consumers, recording};
use crate::cli::Arguments;
use crate::cli::options::lacking;
use crate::cli::options::matching::NoMatch;
use crate::cli::outcome::{print, say};
use crate::output::NotImplemented;
use crate::output::script::BadFields;
use crate::recording::Probe;
use crate::synth::BadLetters;

pub const NAME: &str = "perf";
pub(super) const COMMANDS: [&str; 4] = ["script", "inject", "report", "buildid-list"];
/// The version of perf whose options and text we follow.
const VERSION: (u32, u32) = (7, 3);

pub fn is_called_perf() -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).file_name() == Some(OsStr::new(NAME)))
}

pub fn run() -> Result<ExitCode> {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    StandIn { real: RealPerf::find(&words), words }.run()
}

struct StandIn {
    words: Vec<OsString>,
    real: Option<RealPerf>,
}

impl StandIn {
    fn run(&self) -> Result<ExitCode> {
        match PerfRequest::parse(&self.words) {
            PerfRequest::Version => self.print_version(),
            PerfRequest::Other(what) => self.hand_over(anyhow!("{what} is not implemented")),
            PerfRequest::Ours(invocation) => match parse(&invocation.command_line()) {
                Ok(matches) => self.choose(invocation, &matches),
                Err(error) if error.kind() == ErrorKind::DisplayHelp && self.real.is_none() => error.exit(),
                Err(error) => self.hand_over(match lacking::find(&invocation.command_line(), &error) {
                    Some(flag) => flag.into(),
                    None => anyhow!("perf {}: {}", invocation.command, first_paragraph(&error)),
                }),
            },
        }
    }

    /// Tools choose the options of `record` by it, and those go to the real perf, so it is never later than that one's.
    fn print_version(&self) -> Result<ExitCode> {
        let (major, minor) = self.real.as_ref().and_then(RealPerf::version).map_or(VERSION, |real| real.min(VERSION));
        print(format!("perf version {major}.{minor}.unspool-{}\n", env!("CARGO_PKG_VERSION")))?;
        Ok(ExitCode::SUCCESS)
    }

    /// Decides by the recording. Without a real perf we do what we can for any.
    fn choose(&self, mut invocation: Invocation, matches: &ArgMatches) -> Result<ExitCode> {
        let Some((_, given)) = matches.subcommand() else { return Ok(ExitCode::FAILURE) };
        // Without it perf keeps the trace as it is.
        if invocation.command == "inject" && given.value_source("itrace") != Some(ValueSource::CommandLine) {
            return self.hand_over(anyhow!("`perf inject` without --itrace is not implemented"));
        }
        let wants_browser = invocation.command == "report" && io::stdout().is_terminal() && !invocation.has("--stdio");
        let source = PeekedRecording::of(given, &mut invocation);
        let probe = match (&source, &self.real) {
            (_, Some(real)) if wants_browser => return Err(real.exec(&self.words)),
            (PeekedRecording::Pipe, Some(real)) => return recording::relay(real, &self.words),
            _ => source.probe(),
        };
        match (probe, &self.real) {
            (Probe::OtherPerfData, Some(real)) => return Err(real.exec(&self.words)),
            (Probe::OtherPerfData, None) => {}
            _ => consumers::adapt(&mut invocation, given),
        }
        match crate::cli::run(Arguments::from_arg_matches(&parse(&invocation.command_line())?)?.command) {
            Err(error) if is_refusal(&error) => self.hand_over(error),
            // Tools that run perf do not expect it to fail for that.
            Err(error) if error.is::<NoMatch>() => {
                say(error);
                Ok(ExitCode::SUCCESS)
            }
            result => result,
        }
    }

    /// Becomes the real perf, or fails with `reason`.
    fn hand_over(&self, reason: anyhow::Error) -> Result<ExitCode> {
        Err(match &self.real {
            Some(real) => real.exec(&self.words),
            None => anyhow!(
                "{reason:#}. This perf is unspool, which found no real perf to hand that to; \
                put one on PATH, or name it in {SETTING}"
            ),
        })
    }
}

/// As in perf, an option may be given again.
fn parse(words: &[OsString]) -> Result<ArgMatches, clap::Error> {
    Arguments::command().args_override_self(true).try_get_matches_from(words)
}

fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    text.split("\n\n")
        .next()
        .unwrap_or_default()
        .trim_start_matches("error: ")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// Whether a command turned its options down, which it does before it reads or writes anything.
fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<BadFields>() || error.is::<BadLetters>() || error.is::<NotImplemented>()
}
