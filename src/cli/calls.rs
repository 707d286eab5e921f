//! `unspool calls`, and what it shares with the other commands that follow calls.

use anyhow::{Result, ensure};
use clap::Args;

use super::options::filters::{TimeFilters, names};
use super::options::inlining::InlineOptions;
use super::options::input::InputOptions;
use super::options::matching::{require_trace, review};
use super::outcome::{say, with_progress};
use super::pager::show;
use crate::analysis::Filter;
use crate::decode::{Excerpt, Selection, Session};
use crate::output::calls::{Call, CallQuery, CallTarget, Calls};
use crate::output::clock;
use crate::output::emptiness::why_no_flow;
use crate::output::unmatched::{NameKind, Unmatched};

/// Count the calls of a function, show how long they took, and why the slowest was slow
#[derive(Args)]
#[command(after_help = "Examples:\n  unspool calls handle_request -i perf.data\n  \
    unspool calls handle_request#137 -i perf.data")]
pub struct CallsArguments {
    /// The function: a name, short or in full, a FILE:LINE, or a pattern. FILE:LINE..LINE is the way between two
    /// lines. A suffix chooses one call: #INDEX, #INDEX@TID or #slowest
    function: String,
    /// How many of the slowest calls to list
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// How many of the slowest calls to explain
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(..=1000))]
    explain: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inlining: InlineOptions,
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
    #[arg(short, long, alias = "comm", value_name = "LIST")]
    comms: Vec<String>,
}

impl ThreadFilters {
    pub fn resolve(&self, session: &Session) -> Result<Filter> {
        require_trace(session, ", and so no calls")?;
        let (times, pids, tids) = (self.times.resolve(session, false)?, self.pid.clone(), self.tid.clone());
        if let Some(lack) = clock::lack_of_durations(&session.recording) {
            ensure!(
                times.is_empty(),
                "calls cannot be selected by time, since {lack}, or count instructions: --last 1000i"
            );
            say(format_args!("the times of calls count instructions, since {lack}"));
        }
        let selection = Selection { times, pids, tids, cpus: Vec::new() };
        Ok(Filter { selection, comms: names(&self.comms)?, ..Filter::default() })
    }
}

/// Why no call was seen from start to end.
fn why_no_calls(session: &Session, filter: &Filter, query: &CallQuery, calls: &Calls<'_>) -> String {
    let name = &query.name;
    match (calls.count + calls.found_running, &query.target) {
        (_, CallTarget::Stretch(_)) => format!(
            "no thread went from the first line of {name} to the last; an optimiser leaves some lines without a \
             statement, so try their neighbours in `unspool annotate`"
        ),
        (0, _) => format!("no call of {name} was found: {}", why_no_flow(session, filter, std::slice::from_ref(name))),
        _ => format!("{name} ran, but the trace shows no call of it from start to end"),
    }
}

fn find<'a>(session: &'a Session, filter: &'a Filter, query: &CallQuery, top: u32) -> Result<Calls<'a>> {
    let is_stretch = matches!(query.target, CallTarget::Stretch(_));
    ensure!(
        !is_stretch || session.inlined.is_some(),
        "the way between two lines needs debug data; leave out --no-inline"
    );
    Ok(with_progress(session, false, || Calls::find(session, filter, query, top as usize)))
}

/// The call that `text` chooses, or else the slowest of the function that it names.
pub fn one_call(session: &Session, filter: &Filter, text: &str) -> Result<(Call, Excerpt)> {
    let query = CallQuery::new(text);
    let calls = find(session, filter, &query, 1)?;
    ensure!(calls.count != 0, "{}", why_no_calls(session, filter, &query, &calls));
    let call = calls.chosen()?;
    Ok((call, calls.excerpt(&call)))
}

impl CallsArguments {
    pub fn run(self) -> Result<()> {
        let session = self.inlining.apply(self.input.open()?)?;
        let (filter, query) = (self.filters.resolve(&session)?, CallQuery::new(&self.function));
        let calls = find(&session, &filter, &query, self.top.max(self.explain))?;
        let explained = with_progress(&session, false, || match self.json {
            true => calls.json(self.explain as usize).map(|json| format!("{json:#}\n")),
            false => calls.explain(self.explain as usize),
        });
        // Without any call, the reason for that says more.
        if calls.count != 0 || explained.is_ok() {
            show(explained?)?;
        }
        let is_empty = calls.count == 0 || calls.slowest().is_none() && query.choice.is_none();
        let why_empty = is_empty.then(|| why_no_calls(&session, &filter, &query, &calls));
        let is_unseen = calls.count + calls.found_running == 0 && matches!(query.target, CallTarget::Function(_));
        let unseen = Vec::from_iter(is_unseen.then_some(query.name));
        review(&self.input.decoding, &session, Unmatched::of(&filter).and(NameKind::Function, &unseen), why_empty)?;
        self.input.conclude(session)
    }
}
