//! `unspool annotate`.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::Args;

use super::calls::one_call;
use super::options::filters::{CodeFilters, Filters, TaskFilters, TimeFilters};
use super::options::inlining::InlineOptions;
use super::options::input::InputOptions;
use super::options::matching::{self, require_trace};
use super::outcome::with_progress;
use super::pager::show;
use crate::analysis::{EdgeCounts, Filter};
use crate::decode::Session;
use crate::output::annotate::{self, Extent, Listing};
use crate::output::calls::{CallQuery, CallTarget};
use crate::output::disassembly::Syntax;
use crate::output::emptiness::why_no_flow;
use crate::output::unmatched::Unmatched;

/// Show a function's instructions among its source lines, with exact counts and where its branches went
#[derive(Args)]
#[command(after_help = "Example:\n  unspool annotate -i perf.data handle_request")]
pub struct AnnotateArguments {
    /// The function: a name, short or in full, a FILE:LINE, or a pattern. With #INDEX, one call of it and all that it called [default: those that ran the most instructions]
    symbol: Option<String>,
    /// How many functions to show if none is named
    #[arg(long, value_name = "N", default_value = "5", conflicts_with = "symbol")]
    top: NonZeroUsize,
    /// Also show long stretches of code that did not run, and every target of an indirect branch
    #[arg(long)]
    all: bool,
    /// Print text, as is the default
    #[arg(long)]
    stdio: bool,
    /// The syntax of x86 instructions
    #[arg(short = 'M', long, value_name = "SYNTAX", default_value = "att", ignore_case = true)]
    disassembler_style: Syntax,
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

impl AnnotateArguments {
    pub fn run(self) -> Result<()> {
        let mut session = self.inlining.apply(self.input.open()?)?;
        require_trace(&session, " to count instructions from")?;
        let filters = Filters { times: self.times.clone(), tasks: self.tasks.clone(), code: CodeFilters::default() };
        let mut filter =
            Filter { dsos: super::options::filters::names(&self.dsos)?, ..filters.resolve(&session, false)? };
        let query = self.symbol.as_deref().map(CallQuery::new);
        if let Some(text) = self.symbol.as_ref().filter(|_| query.as_ref().is_some_and(|it| it.choice.is_some())) {
            session.excerpt = Some(one_call(&session, &filter, text)?.1);
            filter = Filter { dsos: filter.dsos, ..Filter::default() };
        }
        let printed = self.print(&session, &filter, query);
        // What was lost may be why the symbol is unknown.
        let concluded = self.input.conclude(session);
        printed.and(concluded)
    }

    fn print(&self, session: &Session, filter: &Filter, query: Option<CallQuery>) -> Result<()> {
        let counts = with_progress(session, false, || EdgeCounts::new(session, filter));
        ensure!(counts.total() != 0, "nothing ran: {}", why_no_flow(session, filter, &[]));
        matching::report(&Unmatched::of(filter).cross_off(session), None)?;
        let named = |query: &CallQuery| annotate::named(session, &counts, &query.name).map_err(anyhow::Error::msg);
        let is_function =
            |query: &&CallQuery| query.choice.is_none() || matches!(query.target, CallTarget::Function(_));
        let mut functions = query.as_ref().filter(is_function).map(named).transpose()?.unwrap_or_default();
        if query.is_none_or(|query| query.choice.is_some()) {
            let mut hottest = annotate::hottest(session, &counts);
            hottest.retain(|function| !functions.contains(function));
            functions.extend(hottest.into_iter().take(self.top.get()));
        }
        let extent = if self.all { Extent::All } else { Extent::Folded };
        let list = |function| Listing::new(session, &counts, function, extent, self.disassembler_style);
        let listings: Vec<_> = functions.into_iter().filter_map(list).map(|listing| listing.to_string()).collect();
        show(listings.join("\n"))
    }
}
