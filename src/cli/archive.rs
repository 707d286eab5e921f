//! `unspool archive`.

use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::input::Input;
use super::outcome::{say, spare_terminal, with_progress};
use crate::output::archive::Contents;
use crate::output::file::{is_stdout, write_atomically};
use crate::recording::files;

/// Pack a recording with the files that it needs, so that -i reads it on any machine
#[derive(Args)]
#[command(after_help = "Example:\n  unspool archive -i perf.data -o run.tar")]
pub struct Arguments {
    /// The tar file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["raw_pt", "trace_id"])]
    output: PathBuf,
    #[command(flatten)]
    input: Input,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        spare_terminal(&self.output, "an archive")?;
        let (recording, read) = files::noting(|| self.input.recording());
        let recording = recording?;
        let mut contents = Contents::of_recording(&recording, read)?;
        let session = self.input.decoding.session(recording)?;
        with_progress(&session, false, || contents.add_code(&session));
        write_atomically(&self.output, |file| contents.write(BufWriter::with_capacity(1 << 20, file)))?;
        let (count, bytes) = contents.size();
        let name = if is_stdout(&self.output) { "standard output".into() } else { self.output.to_string_lossy() };
        say(format_args!("packed {count} files of {bytes} bytes into {name}"));
        self.input.conclude(session)
    }
}
