//! Works out why a command had nothing to show.

use crate::decode::Session;
use crate::dso::Dso;
use crate::output::losses::printable;
use crate::output::text::Text;
use crate::recording::{Nanos, kind};
use crate::synth::{Filter, Itrace, Period};

/// `functions` are any that the command was asked to look for.
pub fn explain(session: &Session, filter: &Filter, itrace: &Itrace, functions: &[String]) -> String {
    let reason = of_recording(session, itrace)
        .or_else(|| of_tasks(session, filter))
        .or_else(|| of_times(session, filter))
        .or_else(|| of_code(session, filter, functions))
        .or_else(|| of_samples(session, itrace))
        .or_else(|| of_functions(session, functions));
    let has_every_branch = itrace.branches && !itrace.calls && !itrace.returns;
    printable(reason.as_deref().unwrap_or(match has_every_branch {
        true => "nothing that ran passes all the filters at once",
        false => "no sample passes all the filters at once, or is of a kind that --itrace asks for",
    }))
}

fn of_recording(session: &Session, itrace: &Itrace) -> Option<String> {
    let sideband = &session.recording.sideband;
    if (0..sideband.len()).any(|index| sideband.kind(index) == kind::SAMPLE) {
        return None;
    }
    let reason = match &session.recording.trace {
        None => "the recording has neither a trace nor samples; record with -e intel_pt// or -e cs_etm//",
        Some(_) if session.streams().iter().all(|stream| stream.pieces.is_empty()) => {
            "the recording has no trace data; in snapshot mode, take a snapshot with SIGUSR2 or --snapshot=e"
        }
        Some(_) if itrace.is_off() => "the trace was not asked for, and the recording has no other samples",
        Some(_) => return None,
    };
    Some(reason.into())
}

fn of_tasks(session: &Session, filter: &Filter) -> Option<String> {
    let (machine, selection) = (&session.machine, &filter.selection);
    if !session.streams().is_empty() && !session.streams().iter().any(|stream| selection.has_cpu(stream.cpu)) {
        return Some("none of the CPUs given with --cpu has any trace; `unspool summary` lists those that have".into());
    }
    let mut threads =
        machine.threads().filter(|thread| selection.has_thread(machine.pid(*thread), machine.tid(*thread))).peekable();
    if threads.peek().is_none() && !(selection.pids.is_empty() && selection.tids.is_empty()) {
        return Some("no thread of the recording matches --pid and --tid; `unspool summary` lists them".into());
    }
    let was_named = |thread| {
        let next = |comm: &crate::machine::Dated<_>| {
            (comm.until != crate::recording::Moment::END).then(|| machine.comm(thread, comm.until))
        };
        std::iter::successors(Some(machine.comm(thread, Default::default())), next)
            .any(|comm| filter.comms.iter().any(|name| name == comm.value))
    };
    (!filter.comms.is_empty() && !threads.any(was_named))
        .then(|| format!("no thread is named {}; `unspool summary` lists them", filter.comms.join(" or ")))
}

fn of_times(session: &Session, filter: &Filter) -> Option<String> {
    let ranges = Some(&filter.selection.times).filter(|ranges| !ranges.is_empty())?;
    let span = session.time_span()?;
    let seconds = |time: &Nanos| {
        let mut text = Vec::new();
        text.time(*time, 0, true);
        String::from_utf8_lossy(&text).into_owned()
    };
    let overlaps = ranges.iter().any(|range| range.start() <= span.end() && span.start() <= range.end());
    (!overlaps).then(|| {
        format!(
            "--time lies outside the recording, which runs from {} to {}",
            seconds(span.start()),
            seconds(span.end())
        )
    })
}

fn of_code(session: &Session, filter: &Filter, functions: &[String]) -> Option<String> {
    let names_file = |name: &String| {
        session.machine.dsos().iter().any(|dso| [dso.short_name(), dso.name()].contains(&name.as_str()))
    };
    if !filter.dsos.is_empty() && !filter.dsos.iter().any(names_file) {
        return Some(format!("no file is named {}; `unspool summary` lists those that ran", filter.dsos.join(" or ")));
    }
    let is_unknown = |names: &&[String]| !names.is_empty() && names.iter().all(|name| home(session, name).is_none());
    let symbols = if filter.addresses.is_empty() { &filter.symbols[..] } else { &[] };
    let unknown = [symbols, functions].into_iter().find(is_unknown)?;
    Some(format!("no file that ran has a symbol {}; it may be inlined or stripped", unknown.join(" or ")))
}

/// A file that was looked for and has the symbol.
fn home<'a>(session: &'a Session, name: &str) -> Option<&'a Dso> {
    let mut looked_for = session.machine.dsos().iter().filter(|dso| dso.status().is_some());
    looked_for.find(|dso| dso.symbols().iter().any(|symbol| symbol.name() == name || symbol.mangled() == name))
}

fn of_functions(session: &Session, functions: &[String]) -> Option<String> {
    let (name, dso) = functions.iter().find_map(|name| Some((name, home(session, name)?)))?;
    Some(format!("{name} is in {}, but it was not called in what was selected", dso.path()))
}

fn of_samples(session: &Session, itrace: &Itrace) -> Option<String> {
    let health = session.health();
    let trace = session.recording.trace.as_ref()?;
    let reason = match itrace.period {
        _ if !itrace.branches && !itrace.has_periodic_samples() => {
            "the trace has none of the events that --itrace asks for".into()
        }
        _ if health.instructions == 0 && !health.gaps.is_empty() => {
            "no instruction could be decoded, for the reasons below".into()
        }
        _ if health.instructions == 0 => {
            "the trace holds no instructions there: it has no sync mark, or tracing was never on".into()
        }
        _ if itrace.skip != 0 => format!("--itrace=s{} skips every sample", itrace.skip),
        _ if itrace.branches => return None,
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
