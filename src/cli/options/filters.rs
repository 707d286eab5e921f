//! The options that select a part of a recording.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;

use super::times::{Tail, TimeRanges, TimeUnit};
use crate::analysis::Filter;
use crate::decode::{Selection, Session};
use crate::dso::{FunctionNames, split_names};
use crate::output::advice;
use crate::recording::{ClockKind, Nanos, sample_type};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Selecting")]
pub struct TimeFilters {
    /// Only these times: START,END in seconds or, such as 100t,200t, in ticks, or a part of the trace such as 10%/2 or 0%-30%
    #[arg(long, value_name = "RANGES", value_parser = TimeRanges::parse)]
    time: Option<TimeRanges>,
    /// Only what leads up to the last instruction: a time such as 5ms, instructions such as 1000i, or ticks such as 500t
    #[arg(long, value_name = "LENGTH", value_parser = Tail::parse, conflicts_with = "time")]
    last: Option<Tail>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Selecting")]
pub struct CpuFilter {
    /// Only these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", value_delimiter = ',', value_parser = cpus)]
    cpu: Vec<RangeInclusive<u32>>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Selecting")]
pub struct TaskFilters {
    #[command(flatten)]
    pub cpus: CpuFilter,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only threads with these names
    #[arg(short, long, alias = "comm", value_name = "LIST")]
    comms: Vec<String>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Selecting")]
pub struct CodeFilters {
    /// Only these files, by path or name
    #[arg(short, long, alias = "dso", value_name = "LIST")]
    dsos: Vec<String>,
    /// Only these functions (by name, FILE:LINE or pattern) or hexadecimal addresses. Like the other lists of names, it may be file://PATH
    #[arg(short = 'S', long, alias = "symbol", value_name = "LIST")]
    symbols: Vec<String>,
    /// Take each address of --symbols as the start of this many bytes
    #[arg(long, value_name = "BYTES", requires = "symbols")]
    addr_range: Option<u64>,
}

#[derive(Args, Clone, Default)]
pub struct Filters {
    #[command(flatten)]
    pub times: TimeFilters,
    #[command(flatten)]
    pub tasks: TaskFilters,
    #[command(flatten)]
    pub code: CodeFilters,
}

fn cpus(text: &str) -> Result<RangeInclusive<u32>, std::num::ParseIntError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Ok(first.trim().parse()?..=last.trim().parse()?)
}

/// Splits lists at their commas. An item `file://PATH` stands for the lines of that file.
pub fn names(lists: &[String]) -> Result<Vec<String>> {
    expand(lists.iter().flat_map(|list| list.split(',')))
}

/// Like [`names`], but a comma within brackets is part of a name.
pub fn function_names(lists: &[String]) -> Result<FunctionNames> {
    Ok(FunctionNames::new(expand(lists.iter().flat_map(|list| split_names(list)))?))
}

fn expand<'a>(items: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for item in items {
        let text = match item.strip_prefix("file://") {
            Some(path) => {
                crate::recording::files::protect(path.as_ref());
                std::fs::read_to_string(path).with_context(|| format!("cannot read the list {path}"))?
            }
            None => item.into(),
        };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        names.extend(lines.filter(|name| !name.is_empty()).map(String::from));
    }
    Ok(names)
}

impl TimeFilters {
    /// One time, written as in `--time`.
    pub fn instant(session: &Session, text: &str) -> Result<Nanos> {
        let time = Some(TimeRanges::parse(&format!("{text},")).map_err(anyhow::Error::msg)?);
        Ok(TimeFilters { time, last: None }.resolve(session, false)?.first().map_or(Nanos(0), |range| *range.start()))
    }

    /// With `relative`, times count from the start of the trace. A number of instructions needs no times: the session
    /// is told to leave out the others.
    pub fn resolve(&self, session: &Session, relative: bool) -> Result<Vec<RangeInclusive<Nanos>>> {
        let (path, kind) = (session.recording.path.display(), session.clock_kind());
        let remedy = advice::to_get_times(&session.recording);
        let no_times = || anyhow!("{path} has no times to select by; {remedy}, or count instructions: --last 1000i");
        let check = |unit: Option<TimeUnit>| match (kind, unit) {
            (ClockKind::None | ClockKind::Stopped, _) => Err(no_times()),
            (ClockKind::Ticks, Some(TimeUnit::Nanoseconds)) => {
                bail!("the clock of {path} has an unknown rate, so give ticks: --time 100t,200t or --last 500t")
            }
            (ClockKind::Ticks, _) | (_, None | Some(TimeUnit::Nanoseconds)) => Ok(()),
            (_, Some(TimeUnit::Ticks)) => bail!("{path} has times and not ticks: give --time 1.5,1.6 or --last 5ms"),
        };
        match (&self.time, self.last) {
            (Some(ranges), _) => {
                check(ranges.unit())?;
                ranges.resolve(relative, || session.time_span()).ok_or_else(no_times)
            }
            (None, Some(Tail::Time(span, unit))) => {
                check(Some(unit))?;
                let end = session.time_of_last_instruction().ok_or_else(no_times)?;
                Ok(vec![Nanos(end.0.saturating_sub(span))..=Nanos(u64::MAX)])
            }
            (None, Some(Tail::Instructions(_))) if session.recording.trace.is_none() => {
                bail!("{path} has no trace, so --last cannot count instructions; give a time, such as 5ms")
            }
            (None, Some(Tail::Instructions(count))) => {
                session.keep_last_instructions(count);
                Ok(Vec::new())
            }
            (None, None) => Ok(Vec::new()),
        }
    }
}

impl CpuFilter {
    /// As in perf, a recording that does not tell CPUs apart is refused.
    pub fn resolve(&self, session: &Session) -> Result<Vec<RangeInclusive<u32>>> {
        let recording = &session.recording;
        let has_cpus = match session.streams() {
            [] => recording.events.iter().any(|event| event.attr.samples(sample_type::CPU)),
            streams => streams.iter().any(|stream| stream.cpu.is_some()),
        };
        let remedy = match session.streams().iter().any(|stream| stream.trace_id.is_some()) {
            true if !recording.recorder.records_maps() => "choose a source with --trace-id",
            _ => "leave it out",
        };
        ensure!(
            self.cpu.is_empty() || has_cpus,
            "--cpu (-C) does not apply to {}, which does not say on which CPU anything ran; {remedy}",
            recording.path.display()
        );
        Ok(self.cpu.clone())
    }
}

impl TaskFilters {
    pub fn resolve(&self, session: &Session) -> Result<Filter> {
        let selection = Selection {
            cpus: self.cpus.resolve(session)?,
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            times: Vec::new(),
        };
        Ok(Filter { selection, comms: names(&self.comms)?, ..Filter::default() })
    }
}

impl Filters {
    pub fn resolve(&self, session: &Session, relative: bool) -> Result<Filter> {
        let mut filter = self.tasks.resolve(session)?;
        filter.selection.times = self.times.resolve(session, relative)?;
        filter.dsos = names(&self.code.dsos)?;
        // A word such as `add` could be either, so it counts as both.
        filter.symbols = function_names(&self.code.symbols)?;
        filter.addresses = filter.symbols.texts().iter().filter_map(|name| super::raw::address(name).ok()).collect();
        filter.address_range = self.code.addr_range.unwrap_or(0);
        Ok(filter)
    }
}
