//! `unspool inject`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::options::filters::Filters;
use super::options::input::InputOptions;
use super::options::matching::review;
use super::outcome::{spare_terminal, with_progress};
use crate::output::emptiness;
use crate::output::file::{OutputFile, is_stdout};
use crate::output::inject::Injection;
use crate::output::unmatched::Unmatched;
use crate::synth::Itrace;

/// Write a perf.data in which samples replace the trace, for perf, llvm-profgen and AutoFDO
#[derive(Args)]
#[command(after_help = "Example:\n  unspool inject -i perf.data -o lbr.data --itrace=i1000il --strip")]
pub struct InjectArguments {
    /// The new recording, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Which samples to make of the trace, in the letters of `unspool script --help`
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = Itrace::FOR_SAMPLING, default_missing_value = Itrace::FOR_SAMPLING)]
    itrace: Vec<String>,
    /// Leave out recorded samples and context switches
    #[arg(long)]
    strip: bool,
    /// For perf's sake: the build IDs of the files that ran are always written
    #[arg(short, long)]
    build_ids: bool,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    filters: Filters,
}

impl InjectArguments {
    pub fn run(self) -> Result<()> {
        spare_terminal(&self.output, "a recording")?;
        let mut itrace = Itrace::default();
        self.itrace.iter().try_for_each(|letters| itrace.add(letters))?;
        let mut recording = self.input.recording()?;
        ensure!(
            recording.images.is_empty() && !recording.events.is_empty(),
            "{} has no records of mappings, without which no tool can read samples; inject takes only a perf.data",
            recording.path.display()
        );
        itrace.apply_to(&mut recording)?;
        let session = self.input.decoding.session(recording)?;
        let filter = self.filters.resolve(&session, false)?;
        let injection = Injection { session: &session, itrace: &itrace, filter: &filter, strip: self.strip };
        let write = |file: &mut _| match is_stdout(&self.output) {
            true => injection.write_pipe(file),
            false => injection.write_to(file),
        };
        let mut output = OutputFile::create(&self.output)?;
        let samples = with_progress(&session, false, || output.write_binary(write))?;
        let why_empty = (samples == 0)
            .then(|| format!("no samples were written: {}", emptiness::explain(&session, &filter, &itrace, &[])));
        review(&self.input.decoding, &session, Unmatched::of(&filter), why_empty)?;
        output.finish()?;
        self.input.conclude(session)
    }
}
