//! The text of `backtrace`.

use std::fmt::{self, Write};

use unspool_flow::Address;

use super::annotate::{place_name, source_place};
use super::clock;
use super::losses::explain;
use super::terminal::{fit_name, printable};
use crate::analysis::backtrace::{Backtrace, BacktraceFrame, HandledSignal, StrayReturn};
use crate::analysis::{Function, UNKNOWN};
use crate::decode::Session;
use crate::dso::Line;
use crate::machine::Location;
use crate::recording::{Body, Nanos, kind};

/// Recursion is folded if a cycle of at most this many activations comes at least three times.
const LONGEST_CYCLE: usize = 16;

/// Writes the stacks of one recording.
pub struct BacktraceWriter<'a> {
    pub session: &'a Session,
    /// How many of the lines that ran last to show.
    pub lines: usize,
    /// The moment is the end of the trace.
    pub is_at_end: bool,
}

/// The length of the cycle with which `frames` start, and how often it comes in a row.
fn cycle(frames: &[BacktraceFrame]) -> (usize, usize) {
    let times = |length: usize| frames.chunks(length).take_while(|cycle| frames.get(..length) == Some(cycle)).count();
    (1..=LONGEST_CYCLE).map(|length| (length, times(length))).find(|(_, times)| *times >= 3).unwrap_or((1, 1))
}

/// The name and the place of an activation, after those of the functions that are inlined in it.
fn describe(session: &Session, frame: &BacktraceFrame) -> Vec<(String, String)> {
    let Some(at) = frame.location else {
        return vec![match frame.address {
            Address::NONE if frame.function.dso.is_none() => {
                (UNKNOWN.into(), "for frames that the trace does not show".into())
            }
            Address::NONE => {
                (frame.function.label(session).into(), format!("in {}", frame.function.file_name(session)))
            }
            address => (format!("{address:#x}"), "in no file".into()),
        }];
    };
    let dso = session.machine.dso(at.dso);
    let place = |line: Option<Line>| match line {
        Some(line) => format!("at {}", source_place(&line)),
        None => format!("at {} in {}", place_name(session, at), dso.short_name()),
    };
    let mut inlined = dso.frames(at.offset);
    let own = (frame.function.label(session).into(), place(inlined.pop().and_then(|frame| frame.line)));
    let inlined = inlined.into_iter().filter(|_| session.inlined.is_some());
    let inlined = inlined.map(|it| (format!("{} (inlined)", it.function.as_deref().unwrap_or("??")), place(it.line)));
    inlined.chain([own]).collect()
}

/// Innermost first, with recursion folded.
pub fn write_frames(out: &mut impl Write, session: &Session, mut frames: &[BacktraceFrame]) -> fmt::Result {
    let mut number = 0;
    while !frames.is_empty() {
        let ((length, times), first) = (cycle(frames), number);
        for (name, place) in frames[..length].iter().flat_map(|frame| describe(session, frame)) {
            writeln!(out, "    #{number:<4} {}  {}", fit_name(&name, 13 + place.chars().count()), printable(&place))?;
            number += 1;
        }
        if times > 1 {
            let which = if number - first == 1 { format!("#{first}") } else { format!("#{first} to #{}", number - 1) };
            writeln!(out, "          ... {which} {} more times", times - 1)?;
            number += (number - first) * (times - 1);
        }
        frames = &frames[length * times..];
    }
    Ok(())
}

impl BacktraceWriter<'_> {
    pub fn write(&self, out: &mut String, thread: &Backtrace) -> fmt::Result {
        let (session, stamp) = (self.session, thread.stamp);
        let comm = stamp.task.thread().map_or(UNKNOWN, |it| session.machine.comm(it, stamp.task.moment).value);
        let cpu = stamp.cpu.map(|cpu| format!(" on CPU {cpu}")).unwrap_or_default();
        writeln!(out, "Thread {} ({}) last ran{cpu}{}:", stamp.tid, printable(comm), self.when(stamp.time))?;
        write_frames(out, session, &thread.frames(session))?;
        if let Some(cause) = thread.gap {
            writeln!(out, "  Then the trace has a gap ({}).", explain(cause).0.replace('_', " "))?;
        }
        if self.is_at_end && thread.is_interrupted && self.has_exited(stamp.tid) {
            writeln!(out, "  An exception or an interrupt stopped it there and it exited, as at a fatal signal.")?;
        }
        self.write_lines(out, thread)?;
        thread.signal.iter().try_for_each(|signal| self.write_signal(out, signal))?;
        if thread.stray_count > thread.strays.len() as u64 {
            writeln!(out, "\n  {} returns did not go to their callers. These are the last.", thread.stray_count)?;
        }
        thread.strays.iter().rev().try_for_each(|stray| self.write_stray(out, stray))
    }

    fn when(&self, time: Nanos) -> String {
        let is_timed = self.session.recording.trace.as_ref().is_some_and(|trace| trace.has_timestamps());
        if is_timed { format!(" at {}", clock::instant(self.session.clock_kind(), time.0)) } else { String::new() }
    }

    fn has_exited(&self, tid: i32) -> bool {
        let mut exits = self.session.recording.sideband.select(|it| it == kind::EXIT);
        exits.any(|(_, record)| matches!(record.body, Body::Exit(exit) if exit.tid == tid))
    }

    fn place(&self, at: Location) -> String {
        let dso = self.session.machine.dso(at.dso);
        let place = dso.line(at.offset).map_or_else(|| dso.short_name().into(), |line| source_place(&line));
        printable(&format!("{} ({place})", place_name(self.session, at)))
    }

    /// Those of user space, if it ran there. Code without lines is one row for each function.
    fn write_lines(&self, out: &mut String, thread: &Backtrace) -> fmt::Result {
        let (session, mut rows) = (self.session, Vec::<(String, String)>::new());
        let blocks = thread.recent.iter().find(|blocks| !blocks.is_empty()).into_iter().flatten();
        let places = blocks.flat_map(|block| {
            let start = session.locate_block(*block);
            session.graphs.block(*block).instructions().map(move |it| Location { offset: start.offset + it.0, ..start })
        });
        for at in Vec::from_iter(places).into_iter().rev() {
            let dso = session.machine.dso(at.dso);
            let row = match dso.line(at.offset) {
                Some(line) if line.line == 0 => continue,
                Some(line) => (source_place(&line), session.sources.line(dso, &line).unwrap_or_default().trim().into()),
                None => (dso.short_name().into(), Function::at(session, at).label(session).into()),
            };
            if rows.last() != Some(&row) {
                if rows.len() == self.lines {
                    break;
                }
                rows.push(row);
            }
        }
        let Some(width) = rows.iter().map(|(place, _)| place.chars().count()).max() else { return Ok(()) };
        writeln!(out, "\n  The last lines that ran, oldest first:")?;
        let mut lines = rows.iter().rev().map(|(place, text)| format!("{place:width$}  {}", text.replace('\t', " ")));
        lines.try_for_each(|line| writeln!(out, "    {}", printable(line.trim_end())))
    }

    fn write_signal(&self, out: &mut String, signal: &HandledSignal) -> fmt::Result {
        let handler = signal.handler.map_or(UNKNOWN.into(), |handler| printable(&handler.label(self.session)));
        let place = signal.interrupted.map(|at| format!(" in {}", self.place(at))).unwrap_or_default();
        writeln!(out, "\n  The last signal with a handler came{}{place}, and ran {handler}.", self.when(signal.time))
    }

    fn write_stray(&self, out: &mut String, stray: &StrayReturn) -> fmt::Result {
        let target = stray.target.map_or_else(|| format!("{:#x}", stray.to), |at| self.place(at));
        writeln!(out, "\n  A return{} did not go to its caller, but to {target}:", self.when(stray.time))?;
        write_frames(out, self.session, &stray.frames)
    }
}

#[cfg(test)]
#[test]
fn a_cycle_has_to_come_three_times() {
    let frame =
        |at: &u8| BacktraceFrame { function: Function::default(), address: Address((*at).into()), location: None };
    let of = |text: &str| cycle(&Vec::from_iter(text.as_bytes().iter().map(frame)));
    assert_eq!(["aaaab", "aab", "abababa", "ababc", "a"].map(of), [(1, 4), (1, 1), (2, 3), (1, 1), (1, 1)]);
}
