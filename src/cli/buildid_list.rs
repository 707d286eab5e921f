//! `unspool buildid-list`.

use anyhow::Result;
use clap::Args;

use super::options::input::InputOptions;
use super::outcome::{print, say};
use crate::output::advice;
use crate::output::sideband::write_build_ids;

/// List the build IDs of the files in a recording
#[derive(Args)]
#[command(after_help = "Example:\n  unspool buildid-list -i perf.data")]
pub struct BuildidListArguments {
    #[command(flatten)]
    input: InputOptions,
}

impl BuildidListArguments {
    pub fn run(self) -> Result<()> {
        let session = self.input.open()?;
        let mut text = Vec::new();
        write_build_ids(&mut text, &session.recording);
        print(&text)?;
        if text.is_empty() {
            let remedy = advice::to_get_build_ids(&session.recording);
            say(format_args!("nothing to print: the recording has no build IDs; {remedy}"));
        }
        self.input.conclude(session)
    }
}
