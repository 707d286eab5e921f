//! `unspool diff`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::options::filters::Filters;
use super::options::inlining::InlineOptions;
use super::options::input::Decoding;
use super::options::matching::{self, require_trace};
use super::options::raw::{self, NamedInput};
use super::outcome::{say, with_progress};
use super::pager::show;
use crate::decode::Session;
use crate::machine::ThreadId;
use crate::output::diff::{self, Changes, DiffItem, DiffMeasure, DiffSide};
use crate::output::emptiness::why_no_flow;
use crate::output::file::stdout;
use crate::output::unmatched::{NameKind, Unmatched};
use crate::recording::GivenImage;

/// Compare two recordings: which functions changed, or where their paths part
#[derive(Args)]
#[command(
    after_help = "Examples:\n  unspool diff old.data new.data\n  unspool diff good.data bad.data --first-divergence"
)]
pub struct DiffArguments {
    /// The recording to compare with
    #[arg(required_unless_present_any = ["raw_pt", "raw_etm"])]
    a: Option<PathBuf>,
    /// The recording whose changes are shown
    #[arg(required_unless_present_any = ["raw_pt", "raw_etm"])]
    b: Option<PathBuf>,
    /// Show where two runs of one binary first take different paths, within --dsos if that is given
    #[arg(long, conflicts_with_all = ["sort", "top", "time", "last", "cpu", "pid", "tid", "comms", "lines", "symbols"])]
    first_divergence: bool,
    /// Compare only this thread of A with that thread of B
    #[arg(long, value_name = "TID,TID", value_parser = thread_pair, conflicts_with = "tid")]
    threads: Option<[i32; 2]>,
    /// Compare the instructions of each source line
    #[arg(long, conflicts_with = "sort")]
    lines: bool,
    /// Which change orders the functions
    #[arg(short, long, value_name = "KEY", default_value = "instructions", ignore_case = true)]
    sort: DiffMeasure,
    /// How many functions to show
    #[arg(long, value_name = "N", default_value = "40")]
    top: NonZeroUsize,
    #[command(flatten)]
    inlining: InlineOptions,
    #[command(flatten)]
    decoding: Decoding,
    /// Like --symfs, for B alone
    #[arg(long, value_name = "DIR", help_heading = "Finding code")]
    symfs_b: Option<PathBuf>,
    /// Like --image, for B alone
    #[arg(long, value_name = "FILE[@ADDRESS]", value_parser = raw::image, help_heading = "Raw traces and snapshots")]
    image_b: Vec<GivenImage>,
    #[command(flatten)]
    filters: Filters,
}

fn thread_pair(text: &str) -> Result<[i32; 2], &'static str> {
    let parse = |(a, b): (&str, &str)| Some([a.trim().parse().ok()?, b.trim().parse().ok()?]);
    text.split_once(',').and_then(parse).ok_or("give a thread ID of A and one of B, such as 4000,4107")
}

impl DiffArguments {
    pub fn run(self) -> Result<()> {
        let recordings = self.a.iter().chain(&self.b).map(|path| NamedInput::Recording(path));
        let [a, b] = recordings.chain(self.decoding.raw.inputs()).collect::<Vec<_>>()[..] else {
            bail!("diff compares two inputs; name recordings, or give --raw-pt or --raw-etm for each raw trace");
        };
        let of_b = self.decoding.with_code(self.symfs_b.as_ref(), &self.image_b);
        let (mut a, mut b) = (self.decoding.open(a)?, of_b.open(b)?);
        [&a, &b].iter().try_for_each(|session| require_trace(session, " to compare"))?;
        if self.first_divergence || self.has_equal_debug_data([&a, &b])? {
            (a, b) = (self.inlining.apply(a)?, self.inlining.apply(b)?);
        }
        if self.first_divergence { self.find_divergence([&a, &b]) } else { self.compare_functions([&a, &b]) }
    }

    /// Lines and inlined functions that only one side knows would pass for changes.
    fn has_equal_debug_data(&self, sessions: [&Session; 2]) -> Result<bool> {
        let files = self.filters.resolve(sessions[0], false)?.dsos;
        let sides = sessions.map(|session| DiffSide { session, files: &files });
        let lack = (self.lines || !self.inlining.no_inline).then(|| diff::missing_debug_data(sides)).flatten();
        let Some((side, dso)) = lack else { return Ok(true) };
        let (lack, remedy) =
            (format!("{} has no debug data in {side}", dso.path()), "say where it is with --search-dir");
        ensure!(!self.lines, "{lack}, so lines cannot be compared; {remedy}, or choose other files with --dsos");
        say(format_args!("{lack}, so both sides are counted without inlined functions; {remedy}"));
        Ok(false)
    }

    fn conclude(&self, [a, b]: [&Session; 2]) -> Result<()> {
        self.decoding.conclude(a).and(self.decoding.conclude(b))
    }

    /// Code that is missing would pass for code that did not run. Returns the files of `--dsos`.
    fn require_code(&self, sessions: [&Session; 2]) -> Result<Vec<String>> {
        let files = self.filters.resolve(sessions[0], false)?.dsos;
        if let Some((side, dso)) = diff::missing_code(sessions.map(|session| DiffSide { session, files: &files })) {
            _ = self.conclude(sessions);
            bail!(
                "the code of {} is missing for {side}, so the two cannot be compared; say where it is with --symfs, \
                --symfs-b or --search-dir, or choose other files with --dsos",
                dso.path()
            );
        }
        Ok(files)
    }

    fn compare_functions(&self, sessions: [&Session; 2]) -> Result<()> {
        let items = [self.items(sessions[0], 0)?, self.items(sessions[1], 1)?];
        self.require_code(sessions)?;
        // A name need only match on one side, but each of --threads has to on its own.
        let mut names =
            Unmatched::of(&self.filters.resolve(sessions[0], false)?).cross_off(sessions[0]).cross_off(sessions[1]);
        for (session, tid) in sessions.into_iter().zip(self.threads.into_iter().flatten()) {
            names.append(Unmatched::default().and(NameKind::Tid, &[tid.to_string()]).cross_off(session));
        }
        matching::report(&names, None).inspect_err(|_| _ = self.conclude(sessions))?;
        let changes = Changes::new(sessions, &items, self.sort, self.top.get());
        ensure!(self.sort != DiffMeasure::Time || changes.is_timed(), "--sort time needs times in both recordings");
        show(changes.to_string())?;
        self.conclude(sessions)
    }

    fn items(&self, session: &Session, side: usize) -> Result<Vec<DiffItem>> {
        let mut filter = self.filters.resolve(session, false)?;
        filter.selection.tids.extend(self.threads.map(|tids| tids[side]));
        let count = if self.lines { DiffItem::of_lines } else { DiffItem::of_functions };
        let items = with_progress(session, false, || count(session, &filter));
        if items.is_empty() {
            let reason = why_no_flow(session, &filter, &[]);
            say(format_args!("nothing ran in {}: {reason}", session.recording.path.display()));
        }
        Ok(items)
    }

    fn find_divergence(&self, sessions: [&Session; 2]) -> Result<()> {
        let [a, b] = [0, 1].map(|side| self.chosen_threads(sessions[side], side));
        let files = self.require_code(sessions)?;
        let unmatched = Unmatched::default().and(NameKind::Dso, &files).cross_off(sessions[0]).cross_off(sessions[1]);
        matching::report(&unmatched, None)?;
        let sides = sessions.map(|session| DiffSide { session, files: &files });
        // Only the pass that found the threads has seen all that was lost.
        let concluded = self.conclude(sessions);
        diff::write_divergences(&mut stdout()?, sides, [a?, b?]).context("cannot write to standard output")?;
        concluded
    }

    fn chosen_threads(&self, session: &Session, side: usize) -> Result<BTreeMap<ThreadId, u64>> {
        let mut threads = with_progress(session, false, || diff::threads_that_ran(session));
        let wanted = self.threads.map(|tids| tids[side]);
        threads.retain(|&thread, _| wanted.is_none_or(|tid| tid == session.machine.tid(thread)));
        let which = wanted.map_or("no known thread".into(), |tid| format!("no thread {tid}"));
        ensure!(
            !threads.is_empty(),
            "{which} ran in {}; `unspool summary` lists what did",
            session.recording.path.display()
        );
        Ok(threads)
    }
}
