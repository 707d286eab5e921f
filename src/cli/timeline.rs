//! `unspool timeline`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::calls::{ThreadFilters, one_call};
use super::options::inlining::InlineOptions;
use super::options::input::InputOptions;
use super::options::matching::review;
use super::options::times::duration;
use super::outcome::{say, spare_terminal, with_progress};
use crate::analysis::Filter;
use crate::analysis::calls::CallEvents;
use crate::decode::Session;
use crate::output::emptiness::why_no_flow;
use crate::output::file::OutputFile;
use crate::output::timeline::{Timeline, TimelineFormat};
use crate::output::unmatched::Unmatched;
use crate::recording::ClockKind;

/// About as many slices as Perfetto's page opens in a browser's memory.
const MOST_TO_VIEW: u64 = 5_000_000;

/// Write every call as a slice on its thread's track, for ui.perfetto.dev
#[derive(Args)]
#[command(after_help = "Example:\n  unspool timeline -i perf.data -o slow.pftrace --around handle_request")]
pub struct TimelineArguments {
    /// The file to write: Perfetto's protobuf, or Trace Event JSON if it ends in .json. - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out shorter calls, such as 1us. A nanosecond stands for a tick of a clock whose rate is unknown, or for an
    /// instruction where there is none
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    min_duration: Option<u64>,
    /// Only the time around a call, such as submit#4500, or around the slowest call of a function
    #[arg(long, visible_alias = "call", value_name = "CALL")]
    around: Option<String>,
    #[command(flatten)]
    inlining: InlineOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    filters: ThreadFilters,
}

impl TimelineArguments {
    fn windows(&self, session: &Session, filter: &mut Filter) -> Result<Vec<RangeInclusive<u64>>> {
        let Some(name) = &self.around else {
            return Ok(filter.selection.times.iter().map(|range| range.start().0..=range.end().0).collect());
        };
        let (call, _) = one_call(session, filter, name).context("--around")?;
        // Without a time, each thread has a clock of its own.
        if !CallEvents::are_timed(session) {
            filter.selection.tids = vec![call.tid];
        }
        Ok(vec![call.surroundings()])
    }

    pub fn run(self) -> Result<()> {
        spare_terminal(&self.output, "a timeline")?;
        let session = self.inlining.apply(self.input.open()?)?;
        let mut filter = self.filters.resolve(&session)?;
        let names = Unmatched::of(&filter);
        let windows = self.windows(&session, &mut filter)?;
        let is_json = self.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let format = if is_json { TimelineFormat::TraceEventJson } else { TimelineFormat::Protobuf };
        let min_duration = self.min_duration.unwrap_or(0);
        let timeline = Timeline { session: &session, filter: &filter, format, windows, min_duration };
        let mut output = OutputFile::create(&self.output)?;
        let slices = with_progress(&session, false, || output.write_binary(|file| timeline.write(file)))?;
        let why_empty = (slices == 0).then(|| match min_duration {
            0 => format!("the timeline is empty: {}", why_no_flow(&session, &filter, &[])),
            _ => "the timeline is empty: no call that was selected lasts for --min-duration".into(),
        });
        review(&self.input.decoding, &session, names, why_empty)?;
        output.finish()?;
        if CallEvents::clock_kind(&session) == ClockKind::Ticks {
            say("the rate of the trace's clock is unknown, so a nanosecond of the timeline stands for a tick");
        }
        if slices > MOST_TO_VIEW {
            say(format_args!(
                "{slices} slices may be too many for a viewer; try --min-duration, --around, --time or --last"
            ));
        }
        self.input.conclude(session)
    }
}
