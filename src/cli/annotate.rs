//! `unspool annotate`.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::filters::{CodeFilters, Filters, TaskFilters, TimeFilters};
use super::options::input::InputOptions;
use super::options::matching::{self, require_trace};
use super::outcome::{print, with_progress};
use crate::analysis::{EdgeCounts, Filter};
use crate::decode::Session;
use crate::output::annotate::{self, Extent, Listing};
use crate::output::disassembly::Syntax;
use crate::output::emptiness::why_no_flow;
use crate::output::unmatched::Unmatched;

/// Show a function's instructions among its source lines, with exact counts and where its branches went
#[derive(Args)]
#[command(after_help = "Example:\n  unspool annotate -i perf.data handle_request")]
pub struct AnnotateArguments {
    /// The function: a name, short or in full, a FILE:LINE, or a pattern [default: those that ran the most instructions]
    symbol: Option<String>,
    /// How many functions to show if none is named
    #[arg(long, value_name = "N", default_value = "5", conflicts_with = "symbol")]
    top: NonZeroUsize,
    /// Also show long stretches of code that did not run, and every target of an indirect branch
    #[arg(long)]
    all: bool,
    /// The syntax of x86 instructions
    #[arg(short = 'M', long, value_name = "SYNTAX", default_value = "att", ignore_case = true)]
    disassembler_style: Syntax,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    times: TimeFilters,
    #[command(flatten)]
    tasks: TaskFilters,
    /// Only these files, by path or name
    #[arg(short, long, value_name = "LIST", help_heading = "Selecting")]
    dsos: Vec<String>,
}

impl AnnotateArguments {
    pub fn run(self) -> Result<()> {
        let session = self.input.open()?;
        require_trace(&session, " to count instructions from")?;
        let filters = Filters { times: self.times.clone(), tasks: self.tasks.clone(), code: CodeFilters::default() };
        let filter = Filter { dsos: super::options::filters::names(&self.dsos)?, ..filters.resolve(&session, false)? };
        let printed = self.print(&session, &filter);
        // What was lost may be why the symbol is unknown.
        let concluded = self.input.conclude(session);
        printed.and(concluded)
    }

    fn print(&self, session: &Session, filter: &Filter) -> Result<()> {
        let counts = with_progress(session, false, || EdgeCounts::new(session, filter));
        ensure!(counts.total() != 0, "nothing ran: {}", why_no_flow(session, filter, &[]));
        matching::report(&Unmatched::of(filter).cross_off(session), None)?;
        let functions = match &self.symbol {
            Some(name) => annotate::named(session, &counts, name.trim()).map_err(anyhow::Error::msg)?,
            None => annotate::hottest(session, &counts).into_iter().take(self.top.get()).collect(),
        };
        let extent = if self.all { Extent::All } else { Extent::Folded };
        let list = |function| Listing::new(session, &counts, function, extent, self.disassembler_style);
        let listings: Vec<_> = functions.into_iter().filter_map(list).map(|listing| listing.to_string()).collect();
        print(listings.join("\n"))
    }
}
