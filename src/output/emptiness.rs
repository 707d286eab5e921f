//! Works out why a command had nothing to show.

use crate::analysis::Filter;
use crate::decode::Session;
use crate::output::advice;
use crate::output::clock;
use crate::output::unmatched::{NameKind, Unmatched, home_of};
use crate::recording::{Nanos, kind};
use crate::synth::{Branches, Itrace, Period, Wanted};

/// `functions` are any that the command was asked to look for.
pub fn explain(session: &Session, filter: &Filter, itrace: &Itrace, functions: &[String]) -> String {
    let reason = of_recording(session, itrace)
        .or_else(|| of_times(session, filter))
        .or_else(|| of_names(session, filter, functions))
        .or_else(|| of_samples(session, itrace))
        .or_else(|| of_functions(session, itrace, functions));
    let has_every_branch = itrace.branches == Branches::All;
    let otherwise = match has_every_branch {
        true => "nothing that ran passes all the filters at once",
        false => "no sample passes all the filters at once, or is of a kind that --itrace asks for",
    };
    reason.unwrap_or(otherwise.into())
}

/// For a command that follows all of the flow.
pub fn why_no_flow(session: &Session, filter: &Filter, functions: &[String]) -> String {
    explain(session, filter, &Itrace::of(Wanted::empty(), Branches::All), functions)
}

fn of_recording(session: &Session, itrace: &Itrace) -> Option<String> {
    let sideband = &session.recording.sideband;
    if (0..sideband.len()).any(|index| sideband.kind(index) == kind::SAMPLE) {
        return None;
    }
    let recording = &session.recording;
    Some(match &recording.trace {
        None => format!("the recording has neither a trace nor samples; {}", advice::to_get_trace(recording)),
        Some(_) if session.streams().iter().all(|stream| stream.pieces.is_empty()) => {
            format!("the recording has no trace data; {}", advice::to_get_data(recording))
        }
        Some(_) if itrace.is_off() => "the trace was not asked for, and the recording has no other samples".into(),
        Some(_) => return None,
    })
}

fn of_times(session: &Session, filter: &Filter) -> Option<String> {
    let ranges = Some(&filter.selection.times).filter(|ranges| !ranges.is_empty())?;
    let span = session.time_span()?;
    let seconds = |time: &Nanos| clock::instant(session.clock_kind(), time.0);
    let overlaps = ranges.iter().any(|range| range.start() <= span.end() && span.start() <= range.end());
    (!overlaps).then(|| {
        format!(
            "--time lies outside the recording, which runs from {} to {}",
            seconds(span.start()),
            seconds(span.end())
        )
    })
}

fn of_names(session: &Session, filter: &Filter, functions: &[String]) -> Option<String> {
    let unmatched = Unmatched::of(filter).and(NameKind::Function, functions).cross_off(session);
    unmatched.lists().iter().find(|list| list.is_whole).map(ToString::to_string)
}

fn of_functions(session: &Session, itrace: &Itrace, functions: &[String]) -> Option<String> {
    let (name, dso) = functions.iter().find_map(|name| Some((name, home_of(session, name)?)))?;
    let unseen =
        if itrace.branches == Branches::All { "" } else { ", or only by tail calls, which `unspool calls` finds" };
    Some(format!("{name} is in {}, but it was not called in what was selected{unseen}", dso.path()))
}

fn of_samples(session: &Session, itrace: &Itrace) -> Option<String> {
    let health = session.health();
    let trace = session.recording.trace.as_ref()?;
    let reason = match itrace.period {
        _ if !itrace.has_branches() && !itrace.has_periodic_samples() => {
            "the trace has none of the events that --itrace asks for".into()
        }
        _ if health.instructions == 0 && !health.gaps.is_empty() => {
            "no instruction could be decoded, for the reasons below".into()
        }
        _ if health.instructions == 0 => {
            "the trace holds no instructions there: it has no sync mark, or tracing was never on".into()
        }
        _ if itrace.skip != 0 => format!("--itrace=s{} skips every sample", itrace.skip),
        _ if itrace.has_branches() => return None,
        Period::Instructions(period) if period > health.instructions / session.streams().len() as u64 => {
            format!("the period of {period} instructions is too long for a trace of {}", health.instructions)
        }
        Period::Instructions(_) => return None,
        _ if !trace.has_timestamps() => {
            "the period is one of time, and the trace has none; give one such as --itrace=i1000i".into()
        }
        _ => "the period is longer than the trace ran at a time; give a shorter one, such as --itrace=i1000i".into(),
    };
    Some(reason)
}
