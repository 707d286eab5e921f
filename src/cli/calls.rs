//! `unspool calls`, and what it shares with the other commands that follow calls.

use anyhow::Result;
use clap::Args;

use super::options::filters::{TimeFilters, names};
use super::options::input::InputOptions;
use super::options::matching::{require_trace, review};
use super::outcome::{print, with_progress};
use crate::analysis::Filter;
use crate::decode::{Selection, Session};
use crate::output::calls::Calls;
use crate::output::emptiness::why_no_flow;
use crate::output::unmatched::{NameKind, Unmatched};

/// Count the calls of a function, show how long they took, and why the slowest was slow
#[derive(Args)]
#[command(after_help = "Example:\n  unspool calls handle_request -i perf.data")]
pub struct CallsArguments {
    /// The function: a name, short or in full, a FILE:LINE, or a pattern
    function: String,
    /// How many of the slowest calls to list
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    #[command(flatten)]
    input: InputOptions,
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
        require_trace(session, ", and so no calls")?;
        let (times, pids, tids) = (self.times.resolve(session, false)?, self.pid.clone(), self.tid.clone());
        let selection = Selection { times, pids, tids, cpus: Vec::new() };
        Ok(Filter { selection, comms: names(&self.comms)?, ..Filter::default() })
    }
}

/// Why no call of `name` was seen from start to end.
pub fn why_no_calls(session: &Session, filter: &Filter, name: &str, calls: &Calls<'_>) -> String {
    match calls.count + calls.found_running {
        0 => format!("no call of {name} was found: {}", why_no_flow(session, filter, &[name.into()])),
        _ => format!("{name} ran, but the trace shows no call of it from start to end"),
    }
}

impl CallsArguments {
    pub fn run(self) -> Result<()> {
        let session = self.input.open()?;
        let (filter, name) = (self.filters.resolve(&session)?, self.function.trim());
        let calls = with_progress(&session, false, || Calls::find(&session, &filter, name, self.top as usize));
        let text = with_progress(&session, false, || calls.explain())?;
        print(text)?;
        let why_empty = calls.slowest().is_none().then(|| why_no_calls(&session, &filter, name, &calls));
        let unseen = Vec::from_iter((calls.count + calls.found_running == 0).then(|| name.to_owned()));
        review(&self.input.decoding, &session, Unmatched::of(&filter).and(NameKind::Function, &unseen), why_empty)?;
        self.input.conclude(session)
    }
}
