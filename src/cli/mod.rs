//! The command line.

mod annotate;
mod archive;
mod as_perf;
mod backtrace;
mod buildid_list;
mod calls;
mod completions;
mod diff;
mod dump;
mod export;
mod functions;
mod inject;
mod options;
mod outcome;
mod pager;
mod profile;
mod report;
mod script;
mod signals;
mod summary;
mod timeline;

use std::path::Path;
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
    Script(script::ScriptArguments),
    Summary(summary::SummaryArguments),
    Annotate(annotate::AnnotateArguments),
    Diff(diff::DiffArguments),
    Inject(inject::InjectArguments),
    Timeline(timeline::TimelineArguments),
    Calls(calls::CallsArguments),
    Backtrace(backtrace::BacktraceArguments),
    Functions(functions::FunctionsArguments),
    Export(export::ExportArguments),
    Report(report::ReportArguments),
    Profile(profile::ProfileArguments),
    Dump(dump::DumpArguments),
    BuildidList(buildid_list::BuildidListArguments),
    Archive(archive::ArchiveArguments),
    AsPerf(as_perf::AsPerfArguments),
    Completions(completions::Completions),
    Manual(completions::Manual),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    crate::recording::files::track_inputs();
    let result = if as_perf::stand_in::is_called_perf() { as_perf::stand_in::run() } else { parse().and_then(run) };
    result.unwrap_or_else(|error| outcome::exit_code(Err(error)))
}

fn parse() -> anyhow::Result<Command> {
    let words: Vec<_> = std::env::args_os().collect();
    let parsed = Arguments::try_parse_from(&words);
    // A recording may be named without -i. Where a function could stand too, only its ending tells it from one.
    let is_ours = words.get(1).is_some_and(|command| command != "as-perf");
    let is_recording = |at: &usize| {
        let path = Path::new(&words[*at]);
        let has_ending = path.extension().is_some_and(|ending| ending == "data" || ending == "tar");
        is_ours && path.exists() && (parsed.is_err() || has_ending)
    };
    let with_flag = |at: usize| Arguments::try_parse_from([&words[..at], &["-i".into()], &words[at..]].concat()).ok();
    let flagged = (2..words.len()).rev().filter(is_recording).find_map(with_flag);
    match flagged.map_or(parsed, Ok) {
        Ok(arguments) => Ok(arguments.command),
        Err(error) => match options::lacking::find(&words, &error) {
            Some(flag) => anyhow::bail!("{flag}; {}", options::lacking::remedy(&flag)),
            None => error.exit(),
        },
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // `as-perf` leaves signals to the command that it runs.
    if !matches!(command, Command::AsPerf(_)) {
        signals::watch();
    }
    let result = match command {
        Command::Script(arguments) => arguments.run(),
        Command::Summary(arguments) => arguments.run(),
        Command::Annotate(arguments) => arguments.run(),
        Command::Diff(arguments) => arguments.run(),
        Command::Inject(arguments) => arguments.run(),
        Command::Timeline(arguments) => arguments.run(),
        Command::Calls(arguments) => arguments.run(),
        Command::Backtrace(arguments) => arguments.run(),
        Command::Functions(arguments) => arguments.run(),
        Command::Export(arguments) => arguments.run(),
        Command::Report(arguments) => arguments.run(),
        Command::Profile(arguments) => arguments.run(),
        Command::Dump(arguments) => arguments.run(),
        Command::BuildidList(arguments) => arguments.run(),
        Command::Archive(arguments) => arguments.run(),
        Command::AsPerf(arguments) => return arguments.run(),
        Command::Completions(arguments) => arguments.run(),
        Command::Manual(arguments) => arguments.run(),
    };
    crate::threads::serial::shares().into_iter().for_each(outcome::say);
    result.map(|()| ExitCode::SUCCESS)
}
