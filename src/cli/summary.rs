//! `unspool summary`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Args;

use super::filters::TaskFilters;
use super::input::Input;
use super::outcome::{say, with_progress};
use crate::output::emptiness;
use crate::output::summary::Summary;
use crate::synth::Itrace;

/// Say what was recorded, count what ran, and list the gaps and the files needed
#[derive(Args)]
#[command(after_help = "Example:\n  unspool summary -i perf.data --json")]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    filters: TaskFilters,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let (session, filter) = (self.input.open()?, self.filters.resolve()?);
        let summary = with_progress(&session, false, || Summary::new(&session, &filter));
        let text = if self.json { format!("{:#}\n", summary.json()) } else { summary.to_string() };
        io::stdout().write_all(text.as_bytes()).context("cannot write to standard output")?;
        if summary.is_empty() {
            say(format_args!("nothing ran: {}", emptiness::explain(&session, &filter, &Itrace::parse("b")?, &[])));
        }
        self.input.conclude(session)
    }
}
