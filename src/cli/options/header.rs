//! perf's options that print a recording's header.

use anyhow::{Context, Result};
use clap::Args;

use super::input::InputOptions;
use crate::cli::outcome::print;
use crate::output::header;
use crate::recording::Recording;

#[derive(Args)]
pub struct HeaderOptions {
    /// First print what the recording says about the machine, the command and the events
    #[arg(long)]
    header: bool,
    /// Print that, and nothing else
    #[arg(long)]
    pub header_only: bool,
}

impl HeaderOptions {
    /// If it was asked for.
    pub fn print(&self, recording: &Recording) -> Result<()> {
        if !self.header && !self.header_only {
            return Ok(());
        }
        let text = header::text(recording).with_context(|| {
            format!("{} is no perf.data, and has no header; `unspool summary` describes it", recording.path.display())
        })?;
        print(text)
    }

    pub fn print_alone(&self, input: &InputOptions) -> Result<()> {
        let session = input.open()?;
        self.print(&session.recording)?;
        input.conclude(session)
    }
}
