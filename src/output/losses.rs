//! Says what a decode lost, why, and what to do about it.

use std::collections::BTreeMap;

use unspool_flow::{Address, Cause};

use super::advice;
use super::terminal::printable;
use crate::decode::{GapCount, Health, Session};
use crate::dso;
use crate::machine::DsoId;
use crate::recording::{Body, Bytes, Stream, kind};

/// A cause's key in `summary --json`, and what happened.
pub fn explain(cause: Cause) -> (&'static str, &'static str) {
    match cause {
        Cause::Overflow => ("overflow", "the trace unit overflowed"),
        Cause::LostData => ("lost_data", "trace was lost because its buffer was full"),
        Cause::Dropped => ("dropped", "a buffer of trace is missing from the file"),
        Cause::Unrecorded => ("unrecorded", "the thread ran unseen"),
        Cause::BadPacket => ("bad_packet", "the trace is damaged"),
        Cause::Mismatch => ("mismatch", "the trace does not match the code"),
        Cause::EndlessLoop => ("endless_loop", "the code loops for ever without leaving trace"),
        Cause::UnknownInstruction => ("unknown_instruction", "an instruction could not be decoded"),
        Cause::UnknownCaller => ("unknown_caller", "a return led to a call that an earlier gap hid"),
        Cause::Unmapped => ("unmapped", "the trace went where nothing is known to be mapped"),
        Cause::Ambiguous => (
            "ambiguous",
            "an address had other code before an exec or a new mapping, and the trace has no time to tell which ran",
        ),
        Cause::NoCode { .. } => ("missing_code", "the trace went past the end of a file"),
        Cause::TooMuchCode => ("too_much_code", "more than 16 million distinct blocks ran"),
        Cause::BrokenPayload => ("broken_payload", "an emulated PTWRITE was cut short"),
        Cause::Unsynced => ("unsynced", "trace before the first sync mark of a buffer cannot be read"),
        Cause::Elided => ("elided", "the trace unit left instructions out (Q elements)"),
        _ => ("other", "the flow could not be followed"),
    }
}

/// What `summary --json` calls a cause.
pub fn key(cause: Cause) -> &'static str {
    explain(cause).0
}

pub fn describe_stream(stream: &Stream) -> String {
    let parts = [
        stream.cpu.map(|cpu| format!("CPU {cpu}")),
        stream.tid.filter(|_| stream.cpu.is_none()).map(|tid| format!("thread {tid}")),
        stream.buffer.clone(),
        stream.trace_id.map(|id| format!("trace ID {id:#x}")),
    ];
    let name = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    if name.is_empty() { "the trace".into() } else { name }
}

/// How often trace was lost, and how many other records were.
fn recorded_losses(session: &Session, health: &Health) -> (u64, u64) {
    let records = session.recording.sideband.select(|kind| matches!(kind, kind::AUX | kind::LOST | kind::LOST_SAMPLES));
    let (trace, others) = records.fold((0, 0u64), |(trace, others), (_, record)| match record.body {
        Body::Aux(aux) => (trace + u64::from(aux.is_lossy()), others),
        Body::Lost { lost } | Body::LostSamples { lost } => (trace, others.saturating_add(lost)),
        _ => (trace, others),
    });
    (health.lost_data.unwrap_or(trace), others)
}

/// The gaps of the latest pass.
pub fn gaps_by_cause(session: &Session) -> BTreeMap<&'static str, u64> {
    let mut gaps = BTreeMap::new();
    let decoded = session.health().gaps.into_iter().map(|(cause, gaps)| (cause, gaps.count));
    for (cause, count) in decoded
        .chain([(Cause::LostData, recorded_losses(session, &session.health()).0)])
        .filter(|(_, count)| *count != 0)
    {
        *gaps.entry(key(cause)).or_default() += count;
    }
    gaps
}

fn count_of(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn describe_gaps(session: &Session, GapCount { count, first, stream }: GapCount) -> String {
    let gaps = count_of(count, "gap");
    let mut file = String::new();
    if let Cause::NoCode { owner } = first.cause {
        let dso = session.machine.dso(DsoId(owner));
        match dso.code() {
            Err(problem) => return format!("{gaps}: {problem}"),
            Ok(_) => file = format!(" ({})", dso.path()),
        }
    }
    let (what, remedy) = (explain(first.cause).1, advice::for_gap(session, first.cause, first.address));
    let stream = &session.streams()[stream];
    let piece = stream.pieces.iter().find(|piece| piece.end() > first.position).or(stream.pieces.last());
    let offset = piece.map_or(0, |piece| piece.file_offset + first.position.saturating_sub(piece.start));
    let address =
        if first.address == Address::NONE { String::new() } else { format!(", address {:#x}", first.address) };
    let (path, stream) = (session.recording.path.display(), describe_stream(stream));
    format!("{gaps}: {what}{file}, first in {path} at offset {offset:#x} ({stream}{address}); {remedy}")
}

/// What was lost, a line each, and whether any of it is flow or records and not just names.
pub struct Losses {
    pub lines: Vec<String>,
    pub has_holes: bool,
}

impl Losses {
    /// `decoded` says whether the trace was read, and so whether its losses matter.
    pub fn of(session: &Session, health: &Health, decoded: bool) -> Losses {
        let mut lines: Vec<String> = session.recording.damage.iter().map(ToString::to_string).collect();
        lines.extend(health.gaps.values().map(|gaps| describe_gaps(session, *gaps)));
        let (lost_trace, lost_records) = recorded_losses(session, health);
        if lost_trace != 0 && decoded {
            let (what, remedy) = (explain(Cause::LostData).1, advice::to_keep_trace(&session.recording));
            lines.push(format!("{}: {what}; {remedy}", count_of(lost_trace, "gap")));
        }
        if lost_records != 0 {
            let (lost, remedy) = (count_of(lost_records, "record"), advice::to_keep_records(&session.recording));
            lines.push(format!("the kernel dropped {lost}, so maps or threads may be wrong; {remedy}"));
        }
        let is_gap = |record: &&Bytes| record.starts_with(&kind::AUXTRACE_ERROR.to_le_bytes());
        if let count @ 1.. = session.recording.header.tool_records.iter().filter(is_gap).count() {
            let gaps = count_of(count as u64, "gap");
            lines.push(format!("{gaps}: the decode that made these samples lost flow; `perf script` prints where"));
        }
        lines.extend(session.recording.files.changed().into_iter().map(|path| {
            format!(
                "{} changed while it was being read, so the result may be wrong; run again once nothing writes to it",
                path.display()
            )
        }));
        let has_holes = !lines.is_empty();
        let without_gaps = session
            .machine
            .dsos()
            .iter()
            .zip(0..)
            .filter(|&(_, owner)| !health.gaps.contains_key(&Cause::NoCode { owner }));
        let problems = without_gaps.filter_map(|(dso, _)| dso.status().and_then(|_| dso.code().err()));
        lines.extend(problems.map(ToString::to_string));
        let refutes_code = |cause| matches!(cause, Cause::Mismatch | Cause::EndlessLoop | Cause::UnknownInstruction);
        let refutations = health.gaps.values().filter(|gaps| refutes_code(gaps.first.cause));
        let mismatches: Vec<_> = refutations.map(|gaps| gaps.first.address).collect();
        lines.extend(dso::doubts(&session.recording, session.machine.dsos(), &mismatches));
        lines.extend(session.machine.warnings());
        lines.extend(super::clock::fault(session.clock_kind()).filter(|_| decoded).map(String::from));
        Losses { lines: lines.iter().map(|line| printable(line)).collect(), has_holes }
    }
}
