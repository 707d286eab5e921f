//! `unspool backtrace`.

use anyhow::{Context, Result};
use clap::Args;

use super::calls::one_call;
use super::options::filters::{TimeFilters, names};
use super::options::inlining::InlineOptions;
use super::options::input::InputOptions;
use super::options::matching::{require_trace, review};
use super::outcome::with_progress;
use super::pager::show;
use crate::analysis::Filter;
use crate::analysis::backtrace::{Backtrace, Moment};
use crate::decode::{Selection, Session};
use crate::output::backtrace::BacktraceWriter;
use crate::output::emptiness::why_no_flow;
use crate::output::unmatched::Unmatched;

/// Show each thread's stack at the end of the trace, the last lines that ran, and returns that went astray
#[derive(Args)]
#[command(
    after_help = "Examples:\n  unspool backtrace -i perf.data\n  unspool backtrace -i perf.data --at submit#4500"
)]
pub struct BacktraceArguments {
    /// Stop at this time in seconds or, such as 100t, in ticks, or at the start of a call such as submit#4500
    #[arg(long, value_name = "TIME|CALL")]
    at: Option<String>,
    /// How many of the lines that ran last to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    lines: usize,
    #[command(flatten)]
    inlining: InlineOptions,
    #[command(flatten)]
    input: InputOptions,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Selecting")]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Selecting")]
    tid: Vec<i32>,
    /// Only threads with these names
    #[arg(short, long, alias = "comm", value_name = "LIST", help_heading = "Selecting")]
    comms: Vec<String>,
}

impl BacktraceArguments {
    fn moment(&self, session: &Session, filter: &Filter) -> Result<Moment<'static>> {
        Ok(match self.at.as_deref().map(str::trim) {
            None => Moment::End,
            Some(text) if text.trim_end_matches(['t', 'T']).parse::<f64>().is_ok_and(f64::is_finite) => {
                Moment::Time(TimeFilters::instant(session, text)?)
            }
            Some(text) => Moment::Start(one_call(session, filter, text)?.1, &|_| true),
        })
    }

    pub fn run(self) -> Result<()> {
        let session = self.inlining.apply(self.input.open()?)?;
        require_trace(&session, ", and so no stacks")?;
        let selection = Selection { pids: self.pid.clone(), tids: self.tid.clone(), ..Selection::default() };
        let filter = Filter { selection, comms: names(&self.comms)?, ..Filter::default() };
        let moment = self.moment(&session, &filter).context("--at")?;
        let threads = with_progress(&session, false, || Backtrace::at(&session, &filter, &moment));
        let writer = BacktraceWriter { session: &session, lines: self.lines, is_at_end: self.at.is_none() };
        let mut text = String::new();
        for thread in &threads {
            text.extend((!text.is_empty()).then_some('\n'));
            writer.write(&mut text, thread)?;
        }
        show(text)?;
        let why_empty = threads.is_empty().then(|| match moment {
            Moment::Time(_) => "no thread had run by that time; `unspool summary` gives the trace's span".into(),
            _ => format!("no thread ran: {}", why_no_flow(&session, &filter, &[])),
        });
        review(&self.input.decoding, &session, Unmatched::of(&filter), why_empty)?;
        self.input.conclude(session)
    }
}
