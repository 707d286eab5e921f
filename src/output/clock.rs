//! Words for a trace's clock and its times.

use serde_json::{Value, json};

use super::advice;
use crate::decode::Session;
use crate::recording::{ClockKind, ClockStep, Recording, Trace};

/// A length of time in the clock's unit, or a bare number where there is no clock.
pub fn duration(kind: ClockKind, span: u64) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "us")];
    match (kind, units.into_iter().find(|(size, _)| span >= *size)) {
        (ClockKind::None | ClockKind::Stopped, _) => span.to_string(),
        (ClockKind::Ticks, _) => format!("{span} ticks"),
        (_, Some((size, unit))) => format!("{:.3} {unit}", span as f64 / size as f64),
        (_, None) => format!("{span} ns"),
    }
}

/// A point in time as `--time` takes it, or a bare number where there is no clock.
pub fn instant(kind: ClockKind, time: u64) -> String {
    match kind {
        ClockKind::None | ClockKind::Stopped => time.to_string(),
        ClockKind::Ticks => format!("{time}t"),
        _ => format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000),
    }
}

/// What a reader of durations has to know about the clock, if anything.
pub fn caveat(kind: ClockKind) -> Option<String> {
    Some(match kind {
        ClockKind::Fitted { excess, .. } => format!("The trace's clock is fitted to perf's, so {}.", accuracy(excess)),
        ClockKind::Ticks => "The rate of the trace's clock is unknown, so times are in its ticks.".into(),
        _ => return None,
    })
}

/// Why a trace that was meant to have times has none.
pub fn fault(kind: ClockKind) -> Option<&'static str> {
    (kind == ClockKind::Stopped).then_some(
        "the trace's timestamps stand still, so it has no clock and durations count instructions; \
         have the firmware or the debugger start the timestamp generator",
    )
}

/// Why a trace that has a clock has no durations, and what to do about it.
pub fn lack_of_durations(recording: &Recording) -> Option<String> {
    recording.trace.as_ref().filter(|trace| trace.has_timestamps() && !trace.has_durations())?;
    Some(format!("the trace has timestamps only where tracing starts; {}", advice::to_get_times(recording)))
}

fn accuracy(excess: Option<u16>) -> String {
    match excess {
        Some(excess) => format!("durations may be up to {}.{}% too long", excess / 10, excess % 10),
        None => "durations are upper bounds".into(),
    }
}

/// Its key in `summary --json`.
fn key(kind: ClockKind) -> &'static str {
    match kind {
        ClockKind::Perf => "perf",
        ClockKind::Fitted { .. } => "fitted",
        ClockKind::Rated => "rated",
        ClockKind::Ticks => "ticks",
        ClockKind::Stopped => "stopped",
        ClockKind::None => "none",
    }
}

/// Which clock a trace has, and how fine it is.
pub fn describe(trace: &Trace) -> String {
    let (name, accuracy) = match trace.clock_kind {
        ClockKind::Perf => ("perf's", None),
        ClockKind::Fitted { excess, .. } => ("fitted to perf's", Some(accuracy(excess))),
        ClockKind::Rated => ("the trace's own, at the given rate", None),
        ClockKind::Ticks => ("ticks at an unknown rate", None),
        ClockKind::Stopped => ("none: the timestamps stand still", None),
        ClockKind::None => ("none", None),
    };
    let step = trace.clock_step().map(|step| match step {
        ClockStep::Cycles => "read with each packet".into(),
        ClockStep::Starts => "read only where tracing starts, so durations count instructions".into(),
        ClockStep::Ticks(ticks) => {
            format!("read about every {}", duration(trace.clock_kind, trace.clock.span_to_nanos(ticks).max(1)))
        }
        ClockStep::SyncMarks => "read only at sync marks and where tracing is switched on".into(),
    });
    let cuts: usize = trace.streams.iter().map(|stream| stream.cuts.len()).sum();
    let cuts =
        (cuts != 0).then(|| format!("call stacks are cut at {cuts} places where nothing orders a thread's CPUs"));
    [Some(name.into()), step, accuracy, cuts].into_iter().flatten().collect::<Vec<String>>().join("; ")
}

/// The same for `summary --json`.
pub fn json(session: &Session) -> Value {
    let Some(trace) = &session.recording.trace else { return Value::Null };
    let step = match trace.clock_step() {
        Some(ClockStep::Cycles) => Some(1),
        Some(ClockStep::Ticks(ticks)) => Some(trace.clock.span_to_nanos(ticks).max(1)),
        Some(ClockStep::SyncMarks | ClockStep::Starts) | None => None,
    };
    let excess = if let ClockKind::Fitted { excess, .. } = trace.clock_kind { excess } else { None };
    json!({
        "kind": key(trace.clock_kind), "unit": trace.has_timestamps().then(|| trace.clock_kind.unit()),
        "step": step, "excess": excess.map(|excess| f64::from(excess) / 1000.0),
    })
}
