//! The lines of sideband records and of gaps.

use unspool_flow::{Address, Cause};

use super::fields::Fields;
use super::flags;
use super::line::LineWriter;
use super::notes::prefixed;
use crate::analysis::Stamp;
use crate::decode::Task;
use crate::machine::DsoId;
use crate::output::script::edits::Rule;
use crate::output::script::missing::MissingFiles;
use crate::output::script::{ScriptForm, json};
use crate::output::sideband;
use crate::output::text::Text;
use crate::recording::{Body, ClockKind, Nanos, Record};

/// perf's number and words for a cause. Tools match on them.
pub fn error_of(cause: Cause) -> (u8, &'static str) {
    match cause {
        Cause::BadPacket => (3, "Bad packet"),
        _ if cause.is_lack_of_code() => (5, "Failed to get instruction"),
        Cause::Mismatch | Cause::UnknownCaller => (6, "Trace doesn't match instruction"),
        Cause::Overflow => (7, "Overflow packet"),
        Cause::LostData | Cause::Dropped => (8, "Lost trace data"),
        Cause::EndlessLoop => (10, "Never-ending loop (refer perf config intel-pt.max-loops)"),
        Cause::BrokenPayload => (11, "Broken emulated ptwrite"),
        Cause::Unsynced => (4, "No sync mark yet"),
        Cause::Elided => (12, "Instructions left out"),
        _ => (9, "Unknown error!"),
    }
}

pub fn write_gap(lines: &mut LineWriter<'_>, stamp: &Stamp, cause: Cause, address: Address) {
    let session = lines.script.session;
    let gate = match cause {
        Cause::NoCode { owner } if session.machine.dso(DsoId(owner)).code().is_err() => {
            let reports =
                lines.script.missing.get_or_init(|| MissingFiles::of(session)).reports(DsoId(owner), stamp.time);
            Some(lines.draft.open_gate(Rule::MissingFile { file: owner, reports }))
        }
        _ => None,
    };
    match lines.script.options.form {
        ScriptForm::Text => write_error(lines, stamp, cause, address),
        ScriptForm::Json => json::write_gap(lines, stamp, cause, address),
    }
    gate.into_iter().for_each(|gate| lines.draft.close_gate(gate));
}

fn write_error(lines: &mut LineWriter<'_>, stamp: &Stamp, cause: Cause, address: Address) {
    let (session, out) = (lines.script.session, &mut lines.draft.text);
    out.text(" instruction trace error type 1 time ");
    match stamp.time {
        time if time != Nanos(0) && session.recording.has_common_time() => match session.clock_kind() {
            ClockKind::Ticks => out.decimal(time.0, 0),
            _ => out.time(time, 0, true),
        },
        // That of a record in a recording without times.
        Nanos(0) if cause == Cause::LostData => out.time(Nanos(u64::MAX), 0, true),
        _ => out.push(b'0'),
    }
    if let Some((guest, vcpu)) = stamp.guest(session) {
        out.text(&format!(" machine_pid {guest} vcpu {vcpu}"));
    }
    let (Stamp { pid, tid, .. }, (code, words)) = (stamp, error_of(cause));
    let cpu = stamp.cpu.map_or(-1, |cpu| cpu as i32);
    out.text(&format!(" cpu {cpu} pid {pid} tid {tid} ip {} code {code}: {words}\n", prefixed(address.0)));
}

pub fn write_record(lines: &mut LineWriter<'_>, index: usize, record: &Record<'_>) {
    let (script, session) = (lines.script, lines.script.session);
    let mut stamp = Stamp::of_record(session, index, record);
    if !script.options.filter.selection.has_cpu(stamp.cpu) {
        return;
    }
    // The name is that of the thread that the record is about; the numbers are of the one that caused it.
    let subject = match &record.body {
        Body::Mmap(map) => Some((map.pid, map.tid, Nanos(0))),
        Body::Comm(comm) => Some((comm.pid, comm.tid, Nanos(0))),
        Body::Fork(task) | Body::Exit(task) => Some((task.pid, task.tid, task.time)),
        _ => None,
    };
    let attr = session.recording.events.get(record.origin.event.unwrap_or(0)).map(|event| &event.attr);
    if let Some((pid, tid, time)) = subject {
        stamp.task =
            Task::new(session.machine.thread(tid, stamp.task.moment).value.filter(|_| tid != -1), stamp.task.moment);
        if attr.is_some_and(|attr| !attr.sample_id_all()) {
            stamp = Stamp { pid, tid, time, cpu: Some(0), ..stamp };
        }
    }
    if attr.is_some_and(|attr| attr.sample_id_all() && !attr.samples(crate::recording::sample_type::TIME)) {
        stamp.time = Nanos(u64::MAX);
    }
    let layout = script.layouts.of_event(record.origin.event);
    if script.options.form == ScriptForm::Json {
        return json::write_record(lines, &stamp, layout.map_or(Fields::empty(), |layout| layout.fields), record);
    }
    if let Some(layout) = layout {
        let misc = if layout.fields.contains(Fields::MISC) { flags::misc(record) } else { String::new() };
        lines.write_start(&stamp, layout, &misc);
    }
    write_body(lines, &stamp, record);
}

pub fn write_body(lines: &mut LineWriter<'_>, stamp: &Stamp, record: &Record<'_>) {
    let poked = match &record.body {
        Body::TextPoke(poke) => lines.lookups.resolver.resolve(stamp.task, poke.address),
        _ => Default::default(),
    };
    let symbol = poked.symbol.map(|symbol| symbol.name().as_bytes()).zip(poked.symbol_offset());
    sideband::write_record(&mut lines.draft.text, &record.body, symbol);
}
