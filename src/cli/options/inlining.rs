//! Whether inlined functions are frames, in the commands whose output is our own.

use anyhow::Result;
use clap::Args;

use crate::decode::Session;

#[derive(Args)]
pub struct InlineOptions {
    /// Show inlined functions as functions, as is the default where there is debug data
    #[arg(long, overrides_with = "no_inline")]
    pub inline: bool,
    /// Count inlined code as part of the function that holds it
    #[arg(long)]
    pub no_inline: bool,
}

impl InlineOptions {
    pub fn apply(&self, session: Session) -> Result<Session> {
        Ok(if self.no_inline { session } else { session.with_inlined()? })
    }
}
