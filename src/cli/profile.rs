//! `unspool profile`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::options::filters::Filters;
use super::options::inlining::InlineOptions;
use super::options::input::Decoding;
use super::options::matching::{self, require_trace};
use super::outcome::{say, spare_terminal, with_progress};
use crate::analysis::{EdgeCounts, Filter};
use crate::decode::Session;
use crate::dso::Executable;
use crate::output::emptiness::why_no_flow;
use crate::output::file::OutputFile;
use crate::output::profile::{
    BinaryProfile, Empty, Finished, GccVersion, Identity, Measure, ProfileFormat, StackProfile,
};
use crate::output::unmatched::Unmatched;
use crate::recording::files::protect;

/// Write exact counts for BOLT, LLVM, GCC or AutoFDO, coverage for lcov, or call stacks for flame graphs and pprof
#[derive(Args)]
#[command(after_help = "Example:\n  unspool profile -i perf.data --format bolt --binary ./server -o server.pa")]
pub struct ProfileArguments {
    /// A recording; several add up
    #[arg(short, long, value_name = "FILE", default_value = "perf.data", num_args = 1..)]
    #[arg(conflicts_with_all = ["raw_pt", "raw_etm"])]
    input: Vec<PathBuf>,
    /// What will read the profile
    #[arg(long, ignore_case = true)]
    format: ProfileFormat,
    /// The program or library to profile, matched by build ID; may be repeated for lcov [default: the program that ran most]
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// The GCC that will read the profile [default: the one that built the binary]
    #[arg(long, value_name = "VERSION")]
    gcc_version: Option<GccVersion>,
    /// What call stacks are weighed by [default: instructions]
    #[arg(long, ignore_case = true)]
    weight: Option<Measure>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    inlining: InlineOptions,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    filters: Filters,
}

impl ProfileArguments {
    pub fn run(mut self) -> Result<()> {
        let inputs = self.decoding.inputs(&self.input).into_iter().map(|input| input.path());
        inputs.chain(self.binary.iter().map(PathBuf::as_path)).for_each(protect);
        match self.format {
            ProfileFormat::Pprof => spare_terminal(&self.output, "a pprof profile")?,
            ProfileFormat::Gcc => spare_terminal(&self.output, "a profile for GCC")?,
            _ => {}
        }
        ensure!(
            self.gcc_version.is_none() || self.format == ProfileFormat::Gcc,
            "--gcc-version applies to the format gcc only"
        );
        let output = OutputFile::create(&self.output)?;
        if self.format.has_stacks() {
            ensure!(
                self.binary.is_empty(),
                "call stacks span all files, so --binary does not apply; select with --dsos"
            );
            let mut profile = StackProfile::new(self.format);
            let verdict = self.for_each_input(|session, filter, names| {
                let has_run = with_progress(&session, false, || profile.add(&session, filter));
                self.conclude(&session, filter, names, has_run)
            })?;
            write(output, profile.finish(self.weight.unwrap_or(Measure::Instructions)))?;
            return verdict;
        }
        ensure!(self.weight.is_none(), "--weight applies to the formats folded and pprof only");
        ensure!(
            self.binary.len() <= 1 || self.format == ProfileFormat::Lcov,
            "a compiler's profile is of one binary, so only the format lcov takes --binary more than once"
        );
        let mut profiles: Vec<_> =
            identify(&self.binary)?.into_iter().map(|binary| BinaryProfile::new(self.format, Some(binary))).collect();
        if profiles.is_empty() {
            profiles.push(BinaryProfile::new(self.format, None));
        }
        self.decoding.also_search(self.binary.clone());
        let verdict = self.for_each_input(|session, filter, names| {
            let counts = with_progress(&session, false, || EdgeCounts::new(&session, filter));
            let verdict = self.conclude(&session, filter, names, counts.total() != 0);
            let session = Rc::new(session);
            let has_run = profiles.iter_mut().fold(false, |has_run, profile| profile.add(&session, &counts) | has_run);
            if has_run && self.format == ProfileFormat::LlvmCs {
                with_progress(&session, false, || profiles[0].add_contexts(&session, filter, &counts));
            }
            if !has_run && self.decoding.inputs(&self.input).len() > 1 {
                say(format_args!("{} adds nothing", session.recording.path.display()));
            }
            verdict
        })?;
        let profile = match self.format {
            ProfileFormat::Lcov => BinaryProfile::finish_coverage(&profiles),
            format => profiles[0].finish(format, self.gcc_version),
        };
        write(output, profile)?;
        verdict
    }

    /// The inner result is that of `--strict`, which still lets the profile be written.
    fn for_each_input(
        &self,
        mut add: impl FnMut(Session, &Filter, &mut Unmatched) -> Result<()>,
    ) -> Result<Result<()>> {
        let (mut verdict, mut names) = (Ok(()), None);
        for input in self.decoding.inputs(&self.input) {
            let session = self.inlining.apply(self.decoding.open(input)?)?;
            require_trace(&session, " to count")?;
            let filter = self.filters.resolve(&session, false)?;
            verdict = verdict.and(add(session, &filter, names.get_or_insert_with(|| Unmatched::of(&filter))));
        }
        // A name need only match in one of the recordings.
        matching::report(&names.unwrap_or_default(), None)?;
        Ok(verdict)
    }

    fn conclude(&self, session: &Session, filter: &Filter, names: &mut Unmatched, has_run: bool) -> Result<()> {
        *names = std::mem::take(names).cross_off(session);
        if !has_run && !names.lists().iter().any(|list| list.is_whole) {
            let reason = why_no_flow(session, filter, &[]);
            say(format_args!("nothing ran in {}: {reason}", session.recording.path.display()));
        }
        self.decoding.conclude(session)
    }
}

/// A binary that is named twice, as by a library and a link to it, counts once.
fn identify(paths: &[PathBuf]) -> Result<Vec<Identity>> {
    let mut binaries = Vec::<Identity>::new();
    for path in paths {
        let file = Executable::open(path).with_context(|| format!("--binary {}", path.display()))?;
        let binary = Identity::of_file(path, file);
        if !binaries.iter().any(|known| known.is_same_as(&binary)) {
            binaries.push(binary);
        }
    }
    Ok(binaries)
}

fn write(mut output: OutputFile, profile: Result<Finished<'_>, Empty>) -> Result<()> {
    let profile = profile.context("the profile would be empty")?;
    let write = |to: &mut dyn Write| {
        let mut out = BufWriter::new(to);
        profile.write(&mut out).and_then(|()| out.flush())
    };
    write(output.file()).map_err(|cause| output.error(cause))?;
    output.finish()?;
    profile.notes.iter().for_each(say);
    Ok(())
}
