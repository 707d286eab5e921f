//! `unspool summary`.

use anyhow::Result;
use clap::Args;

use super::options::filters::TaskFilters;
use super::options::input::InputOptions;
use super::options::matching::review;
use super::outcome::{print, with_progress};
use crate::output::emptiness::why_no_flow;
use crate::output::summary::Summary;
use crate::output::unmatched::Unmatched;

/// Say what was recorded, count what ran, and list the gaps and the files needed
#[derive(Args)]
#[command(after_help = "Example:\n  unspool summary -i perf.data --json")]
pub struct SummaryArguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    filters: TaskFilters,
}

impl SummaryArguments {
    pub fn run(self) -> Result<()> {
        let session = self.input.open()?;
        let filter = self.filters.resolve(&session)?;
        let summary = with_progress(&session, false, || Summary::new(&session, &filter));
        let text = if self.json { format!("{:#}\n", summary.json()) } else { summary.to_string() };
        print(text)?;
        let why_empty = summary.is_empty().then(|| format!("nothing ran: {}", why_no_flow(&session, &filter, &[])));
        review(&self.input.decoding, &session, Unmatched::of(&filter), why_empty)?;
        self.input.conclude(session)
    }
}
