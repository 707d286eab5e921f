//! `unspool archive`.

use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use super::options::input::InputOptions;
use super::outcome::{say, spare_terminal, with_progress};
use crate::output::archive::Contents;
use crate::output::file::{is_stdout, write_atomically};

/// Pack a recording with the files that it needs, so that -i reads it on any machine
#[derive(Args)]
#[command(after_help = "Example:\n  unspool archive -i perf.data -o run.tar")]
pub struct ArchiveArguments {
    /// The tar file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also pack the source files of the code that ran
    #[arg(long)]
    sources: bool,
    #[command(flatten)]
    input: InputOptions,
}

impl ArchiveArguments {
    pub fn run(self) -> Result<()> {
        if let Some(option) = self.input.decoding.raw.first_description() {
            bail!(
                "an archive holds files and no options, so it would not decode without {option}; \
                send the trace and its images as they are, with the command line"
            );
        }
        spare_terminal(&self.output, "an archive")?;
        let recording = self.input.recording()?;
        let mut contents = Contents::of_recording(&recording)?;
        let session = self.input.decoding.session(recording)?;
        with_progress(&session, false, || contents.add_code(&session, self.sources));
        write_atomically(&self.output, |file| contents.write(BufWriter::with_capacity(1 << 20, file)))?;
        for (name, size) in contents.listing() {
            say(format_args!("{size:>10}  {}", name.display()));
        }
        for path in &contents.left_out {
            let path = path.display();
            say(format_args!(
                "left out {path}, whose content is not what the recording takes it for; if it is needed, send it along"
            ));
        }
        let (count, bytes) = (contents.listing().count(), contents.listing().map(|(_, size)| size).sum::<u64>());
        let name = if is_stdout(&self.output) { "standard output".into() } else { self.output.to_string_lossy() };
        say(format_args!("packed {count} files of {bytes} bytes into {name}"));
        self.input.conclude(session)
    }
}
