//! `unspool functions`.

use anyhow::Result;
use clap::Args;

use super::options::filters::{CodeFilters, Filters, TaskFilters, TimeFilters, function_names, names};
use super::options::inlining::InlineOptions;
use super::options::input::InputOptions;
use super::options::matching::{require_trace, review};
use super::outcome::with_progress;
use super::pager::show;
use crate::analysis::Filter;
use crate::output::emptiness::why_no_flow;
use crate::output::functions::FunctionList;
use crate::output::unmatched::{NameKind, Unmatched};

/// List the functions that ran, or those that a name or a pattern stands for
#[derive(Args)]
#[command(after_help = "Example:\n  unspool functions -i perf.data 'Book::*'")]
pub struct FunctionsArguments {
    /// A name, short or in full, a FILE:LINE, or a pattern with * and ? [default: all that ran]
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inlining: InlineOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    times: TimeFilters,
    #[command(flatten)]
    tasks: TaskFilters,
    /// Only these files, by path or name
    #[arg(short, long, alias = "dso", value_name = "LIST", help_heading = "Selecting")]
    dsos: Vec<String>,
}

impl FunctionsArguments {
    pub fn run(self) -> Result<()> {
        let session = self.inlining.apply(self.input.open()?)?;
        require_trace(&session, " to count instructions from")?;
        let filters = Filters { times: self.times, tasks: self.tasks, code: CodeFilters::default() };
        let filter = Filter { dsos: names(&self.dsos)?, ..filters.resolve(&session, false)? };
        let wanted = function_names(&self.patterns)?;
        let mut list = with_progress(&session, false, || FunctionList::new(&session, &filter));
        if !wanted.is_empty() {
            list.keep(&wanted);
        }
        let texts = &wanted.texts();
        let why_empty = list.is_empty().then(|| format!("no function ran: {}", why_no_flow(&session, &filter, texts)));
        if self.json || !list.is_empty() {
            show(if self.json { format!("{:#}\n", list.json()) } else { list.to_string() })?;
        }
        review(&self.input.decoding, &session, Unmatched::of(&filter).and(NameKind::Function, texts), why_empty)?;
        self.input.conclude(session)
    }
}
