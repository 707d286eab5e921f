//! What a recording holds, and how much of it could be decoded.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use serde_json::{Value, json};

use super::clock;
use super::losses::{self, describe_stream};
use super::terminal::printable;
use crate::analysis::{Filter, Stamp};
use crate::decode::{FlowCounts, Request, Session, Tally, Task};
use crate::dso::{DebugInfo, Dso, Problem, Status};
use crate::machine::ThreadId;
use crate::recording::{Hardware, Trace, kind};

struct ThreadRow {
    pid: i32,
    tid: i32,
    /// Its name when it last ran.
    comm: String,
    counts: FlowCounts,
}

pub struct Summary<'a> {
    session: &'a Session,
    total: FlowCounts,
    streams: Vec<FlowCounts>,
    /// Most instructions first.
    threads: Vec<ThreadRow>,
    gaps: BTreeMap<&'static str, u64>,
}

impl<'a> Summary<'a> {
    /// Counts what passes the CPU and task parts of `filter`.
    pub fn new(session: &'a Session, filter: &Filter) -> Summary<'a> {
        let tallies = session.count(&Request { selection: filter.selection.clone(), ..Request::default() });
        Summary::of(session, filter, &tallies)
    }

    pub fn of(session: &'a Session, filter: &Filter, tallies: &[Tally]) -> Summary<'a> {
        let (mut total, mut streams) = (FlowCounts::default(), vec![FlowCounts::default(); session.streams().len()]);
        let mut threads: BTreeMap<Option<ThreadId>, (Task, FlowCounts)> = BTreeMap::new();
        for tally in tallies {
            let wanted =
                |(task, _): &(&Task, _)| filter.has_stamp(session, &Stamp::of_task(session, tally.stream, **task));
            for (task, counts) in tally.tasks.iter().filter(wanted) {
                let (latest, sum) = threads.entry(task.thread()).or_insert((*task, FlowCounts::default()));
                latest.moment = latest.moment.max(task.moment);
                [sum, &mut streams[tally.stream], &mut total].into_iter().for_each(|sum| *sum += *counts);
            }
        }
        let row = |(task, counts): (Task, FlowCounts)| {
            let Stamp { pid, tid, .. } = Stamp::of_task(session, 0, task);
            let comm = task.thread().map_or("[unknown]", |thread| session.machine.comm(thread, task.moment).value);
            ThreadRow { pid, tid, comm: comm.into(), counts }
        };
        let mut threads: Vec<_> = threads.into_values().map(row).collect();
        threads.sort_by_key(|row| std::cmp::Reverse(row.counts.instructions));
        Summary { session, total, streams, threads, gaps: losses::gaps_by_cause(session) }
    }

    pub fn is_empty(&self) -> bool {
        self.total == FlowCounts::default() && self.samples() == 0
    }

    /// The files that the trace entered.
    fn files(&self) -> Vec<&'a Dso> {
        let mut files: Vec<&Dso> = self.session.entered_files().map(|id| self.session.machine.dso(id)).collect();
        files.sort_by_key(|dso| dso.path());
        files
    }

    fn samples(&self) -> usize {
        let sideband = &self.session.recording.sideband;
        (0..sideband.len()).filter(|index| sideband.kind(*index) == kind::SAMPLE).count()
    }

    fn bytes(&self, stream: usize) -> u64 {
        self.session.streams()[stream].pieces.last().map_or(0, |piece| piece.end())
    }

    pub fn json(&self) -> Value {
        let (recording, header) = (&self.session.recording, &self.session.recording.header);
        let streams = self.session.streams().iter().zip(&self.streams).enumerate().map(|(index, (stream, counts))| {
            json!({
                "cpu": stream.cpu, "tid": stream.tid.filter(|_| stream.cpu.is_none()), "buffer": stream.buffer,
                "trace_id": stream.trace_id, "bytes": self.bytes(index),
                "instructions": counts.instructions, "branches": counts.branches,
            })
        });
        let threads = self.threads.iter().map(|ThreadRow { pid, tid, comm, counts }| {
            json!({"pid": pid, "tid": tid, "comm": comm, "instructions": counts.instructions, "branches": counts.branches})
        });
        let files = self.files().into_iter().map(|dso| {
            json!({
                "path": dso.path(), "status": status(dso).to_string(), "verified": dso.is_verified(&self.session.recording),
                "build_id": dso.build_id().map(ToString::to_string),
                "symbols": dso.debug_info().map(|info| info.has_symbols),
                "lines": dso.debug_info().map(|info| info.has_lines),
                "found_at": dso.found_at().map(|path| path.to_string_lossy()),
            })
        });
        json!({
            "instructions": self.total.instructions, "branches": self.total.branches,
            "errors": self.gaps.values().sum::<u64>(), "samples": self.samples(),
            "recording": {
                "hardware": recording.trace.as_ref().map(|trace| trace.hardware.name()),
                "mode": recording.trace.as_ref().map(mode),
                "clock": clock::json(self.session),
                "events": recording.events.iter().map(|event| &event.name).collect::<Vec<_>>(),
                "command": header.cmdline, "host": header.hostname, "arch": header.arch, "cpu": header.cpu_description,
                "kernel": header.os_release, "perf": header.perf_version,
            },
            "streams": streams.collect::<Vec<_>>(), "threads": threads.collect::<Vec<_>>(), "gaps": self.gaps,
            "files": files.collect::<Vec<_>>(),
            "damage": recording.damage.iter().map(ToString::to_string).collect::<Vec<_>>(),
        })
    }

    fn write_recording(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (recording, header) = (&self.session.recording, &self.session.recording.header);
        let trace = recording.trace.as_ref().map(|trace| format!("{}, {}", trace.hardware.name(), mode(trace)));
        let events: Vec<&str> = recording.events.iter().map(|event| event.name.as_str()).collect();
        let host: Vec<&str> =
            [&header.hostname, &header.arch, &header.os_release].into_iter().flatten().map(String::as_str).collect();
        let facts = [
            ("Recording", recording.path.display().to_string()),
            ("Trace", trace.unwrap_or("none".into())),
            ("Clock", recording.trace.as_ref().map(clock::describe).unwrap_or_default()),
            ("Events", events.join(", ")),
            ("Command", header.cmdline.join(" ")),
            ("Host", host.join(", ")),
            ("CPU", header.cpu_description.clone().unwrap_or_default()),
            (
                "Samples",
                Some(self.samples()).filter(|count| *count != 0).map(|count| count.to_string()).unwrap_or_default(),
            ),
            ("Instructions", self.total.instructions.to_string()),
            ("Branches", self.total.branches.to_string()),
            ("Gaps", self.gaps.values().sum::<u64>().to_string()),
        ];
        for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
            writeln!(out, "{name:<14}{}", printable(value))?;
        }
        self.gaps.iter().try_for_each(|(cause, count)| writeln!(out, "{:14}{count} {}", "", cause.replace('_', " ")))
    }
}

fn status(dso: &Dso) -> Status {
    dso.code().map_or_else(Problem::status, |_| Status::Found)
}

fn mode(trace: &Trace) -> String {
    let mut words = String::from(if trace.per_cpu { "per CPU" } else { "per thread" });
    let cycles = matches!(&trace.hardware, Hardware::IntelPt(setup) if setup.cyc);
    let traits = [
        (trace.snapshot, "snapshot"),
        (trace.is_sampled(), "sampled"),
        (trace.traces_user, "user"),
        (trace.traces_kernel, "kernel"),
        (trace.timed, "timed"),
        (cycles, "cycle-accurate"),
    ];
    traits.iter().filter(|(has, _)| *has).for_each(|(_, word)| _ = write!(words, ", {word}"));
    words
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_recording(out)?;
        if !self.streams.is_empty() {
            writeln!(out, "\n{:>14} {:>13} {:>12}  Stream", "Instructions", "Branches", "Bytes")?;
        }
        for (index, FlowCounts { instructions, branches }) in self.streams.iter().enumerate() {
            let name = describe_stream(&self.session.streams()[index]);
            writeln!(out, "{instructions:14} {branches:13} {:12}  {}", self.bytes(index), printable(&name))?;
        }
        if !self.threads.is_empty() {
            writeln!(out, "\n{:>14} {:>13} {:>12}  Thread", "Instructions", "Branches", "PID/TID")?;
        }
        for ThreadRow { pid, tid, comm, counts: FlowCounts { instructions, branches } } in &self.threads {
            writeln!(out, "{instructions:14} {branches:13} {:>12}  {}", format!("{pid}/{tid}"), printable(comm))?;
        }
        let files = self.files();
        if !files.is_empty() {
            writeln!(out, "\n{:<12}File", "Status")?;
        }
        files.iter().try_for_each(|dso| {
            let status = match dso.is_verified(&self.session.recording) {
                Some(false) => "unverified".into(),
                _ => status(dso).to_string(),
            };
            writeln!(out, "{status:<12}{}", printable(dso.path()))
        })?;
        write_lacks(out, &files)
    }
}

/// The files without symbols or source lines, gathered by what to do about it.
fn write_lacks(out: &mut fmt::Formatter<'_>, files: &[&Dso]) -> fmt::Result {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for dso in files {
        let lack = match dso.debug_info() {
            Some(DebugInfo { has_symbols: false, has_lines: false }) => "symbols or source lines",
            Some(DebugInfo { has_symbols: false, .. }) => "symbols",
            Some(DebugInfo { has_lines: false, .. }) => "source lines",
            _ => continue,
        };
        groups.entry((lack, dso.debug_info_remedy())).or_default().push(dso.path());
    }
    for ((lack, remedy), paths) in groups {
        writeln!(out, "\nNo {lack}; {remedy}:")?;
        paths.iter().try_for_each(|path| writeln!(out, "  {}", printable(path)))?;
    }
    Ok(())
}
