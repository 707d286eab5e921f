//! `unspool export`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use super::calls::ThreadFilters;
use super::options::inlining::InlineOptions;
use super::options::input::InputOptions;
use super::options::matching::review;
use super::outcome::with_progress;
use crate::output::emptiness::why_no_flow;
use crate::output::export;
use crate::output::file::{OutputFile, is_stdout};
use crate::output::unmatched::Unmatched;

/// Write branches, calls and call paths to a SQLite database, with the tables and views of perf's export
#[derive(Args)]
#[command(after_help = "Example:\n  unspool export -i perf.data -o trace.db --last 10ms")]
pub struct ExportArguments {
    /// The database to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    inlining: InlineOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    filters: ThreadFilters,
}

impl ExportArguments {
    pub fn run(self) -> Result<()> {
        if is_stdout(&self.output) {
            bail!("cannot write to standard output: a database has to be a regular file");
        } else if self.output.metadata().is_ok_and(|known| !known.is_file()) {
            bail!("cannot write {}: a database has to be a regular file", self.output.display());
        }
        let session = self.inlining.apply(self.input.open()?)?;
        let filter = self.filters.resolve(&session)?;
        let mut output = OutputFile::create(&self.output)?;
        let folder = output.folder().to_owned();
        let rows = with_progress(&session, false, || {
            output.write_binary(|file| export::write(&session, &filter, &folder, file))
        })?;
        let why_empty =
            (rows == (0, 0)).then(|| format!("the database is empty: {}", why_no_flow(&session, &filter, &[])));
        review(&self.input.decoding, &session, Unmatched::of(&filter), why_empty)?;
        output.finish()?;
        self.input.conclude(session)
    }
}
