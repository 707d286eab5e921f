//! `unspool calls`, and what it shares with the other commands that follow calls.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use clap::Args;

use super::filters::{TimeFilters, names};
use super::input::Input;
use super::outcome::{say, with_progress};
use crate::decode::{Selection, Session};
use crate::output::calls::Calls;
use crate::output::emptiness;
use crate::synth::{Filter, Itrace};

/// Count the calls of a function, show how long they took, and why the slowest was slow
#[derive(Args)]
#[command(after_help = "Example:\n  unspool calls handle_request -i perf.data")]
pub struct Arguments {
    /// The function, as `unspool script` names it or as it is mangled
    function: String,
    /// How many of the slowest calls to list
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    filters: ThreadFilters,
}

// A call follows its thread from CPU to CPU, so there is no choice of those.
#[derive(Args)]
#[command(next_help_heading = "Selecting")]
pub struct ThreadFilters {
    #[command(flatten)]
    times: TimeFilters,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only threads with these names
    #[arg(short, long, value_name = "LIST")]
    comms: Vec<String>,
}

impl ThreadFilters {
    pub fn resolve(&self, session: &Session) -> Result<Filter> {
        if session.recording.trace.is_none() {
            bail!(
                "{} has no trace, and so no calls; record with -e intel_pt// or -e cs_etm//",
                session.recording.path.display()
            );
        }
        let (times, pids, tids) = (self.times.resolve(session, false)?, self.pid.clone(), self.tid.clone());
        let selection = Selection { times, pids, tids, cpus: Vec::new() };
        Ok(Filter { selection, comms: names(&self.comms)?, ..Filter::default() })
    }
}

pub fn why_empty(session: &Session, filter: &Filter, functions: &[String]) -> String {
    emptiness::explain(session, filter, &Itrace { branches: true, ..Itrace::default() }, functions)
}

/// Why no call of `name` was seen from start to end.
pub fn why_no_calls(session: &Session, filter: &Filter, name: &str, calls: &Calls<'_>) -> String {
    match calls.count + calls.found_running {
        0 => format!("no call of {name} was found: {}", why_empty(session, filter, &[name.into()])),
        _ => format!("{name} ran, but the trace shows no call of it from start to end"),
    }
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let session = self.input.open()?;
        let (filter, name) = (self.filters.resolve(&session)?, self.function.trim());
        let calls = with_progress(&session, false, || Calls::find(&session, &filter, name, self.top as usize));
        let text = with_progress(&session, false, || calls.explain())?;
        io::stdout().write_all(text.as_bytes()).context("cannot write to standard output")?;
        if calls.slowest().is_none() {
            say(why_no_calls(&session, &filter, name, &calls));
        }
        self.input.conclude(session)
    }
}
