//! `unspool export`.

use std::path::{PathBuf, absolute};

use anyhow::{Result, bail};
use clap::Args;

use super::calls::{ThreadFilters, why_empty};
use super::input::Input;
use super::outcome::{say, with_progress};
use crate::output::export;
use crate::output::file::{OutputFile, is_stdout};

/// Write branches, calls and call paths to a SQLite database, with the tables and views of perf's export
#[derive(Args)]
#[command(after_help = "Example:\n  unspool export -i perf.data -o trace.db --last 10ms")]
pub struct Arguments {
    /// The database to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    filters: ThreadFilters,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if is_stdout(&self.output) {
            bail!("cannot write to standard output: a database has to be a regular file");
        } else if self.output.metadata().is_ok_and(|known| !known.is_file()) {
            bail!("cannot write {}: a database has to be a regular file", self.output.display());
        }
        let session = self.input.open()?;
        let filter = self.filters.resolve(&session)?;
        let output = OutputFile::create(&self.output)?;
        let write = || export::write(&session, &filter, &absolute(output.temporary_path())?);
        let rows = with_progress(&session, false, write).map_err(|cause| output.error(cause))?;
        output.finish()?;
        if rows == (0, 0) {
            say(format_args!("the database is empty: {}", why_empty(&session, &filter, &[])));
        }
        self.input.conclude(session)
    }
}
