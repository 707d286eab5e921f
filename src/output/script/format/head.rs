//! The start of a line: task, CPU and time.

use std::borrow::Cow;

use super::fields::Fields;
use crate::analysis::Stamp;
use crate::decode::{Session, Task};
use crate::output::terminal::push_name;
use crate::output::text::{Text, nine_digits};
use crate::recording::Nanos;

const SECOND: u64 = 1_000_000_000;

/// How a time is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeStyle {
    Microseconds,
    Nanoseconds,
    /// A whole number of at least ten digits.
    Ticks,
}

/// What the start of a line is to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HeadStyle {
    pub fields: Fields,
    /// A line that a call chain follows has its name unpadded.
    pub pads_comm: bool,
    pub time: TimeStyle,
}

/// perf forgets a thread once it has exited, unless the recording has a trace.
pub fn comm<'a>(session: &'a Session, stamp: &Stamp) -> Cow<'a, str> {
    let (machine, moment) = (&session.machine, stamp.task.moment);
    let thread = stamp
        .task
        .thread()
        .filter(|thread| session.recording.trace.is_some() || machine.exit(*thread).is_none_or(|exit| exit >= moment));
    thread.map_or_else(|| format!(":{}", stamp.tid).into(), |thread| machine.comm(thread, moment).value.into())
}

/// Everything before the time. `misc` is the text of that field.
pub fn write_task(out: &mut Vec<u8>, session: &Session, stamp: &Stamp, style: HeadStyle, misc: &str) {
    let fields = style.fields;
    if let Some((guest, vcpu)) = stamp.guest(session) {
        if fields.contains(Fields::MACHINE_PID) {
            out.text(&format!("VM:{guest:5} "));
        }
        if fields.contains(Fields::VCPU) {
            out.text(&format!("VCPU:{vcpu:03} "));
        }
    }
    if fields.contains(Fields::COMM) {
        let comm = comm(session, stamp);
        out.spaces(if style.pads_comm { 16usize.saturating_sub(comm.len()) } else { 0 });
        push_name(out, comm.as_bytes());
        out.push(b' ');
    }
    match (fields.contains(Fields::PID), fields.contains(Fields::TID)) {
        (true, true) => out.text(&format!("{:7}/{:<7} ", stamp.pid, stamp.tid)),
        (true, false) => out.text(&format!("{:7} ", stamp.pid)),
        (false, true) => out.text(&format!("{:7} ", stamp.tid)),
        (false, false) => {}
    }
    if fields.contains(Fields::CPU) {
        out.text(&format!("[{:03}] ", stamp.cpu.map_or(-1, |cpu| cpu as i32)));
    }
    if fields.contains(Fields::MISC) {
        out.text(misc);
        out.spaces(6usize.saturating_sub(misc.len()).max(1));
    }
}

pub fn write_time(out: &mut Vec<u8>, time: Nanos, style: TimeStyle) {
    match style {
        TimeStyle::Ticks => out.text(&format!("{:6}{:09}", time.0 / SECOND, time.0 % SECOND)),
        _ => out.time(time, 5, style == TimeStyle::Nanoseconds),
    }
    out.text(": ");
}

/// The start of a line as it was last written, so that the next one costs a copy and at most nine digits.
#[derive(Default)]
pub struct Head {
    key: Option<(Task, i32, i32, Option<u32>, HeadStyle)>,
    /// The whole second that it shows.
    second: Nanos,
    time: Nanos,
    /// Followed by [`Head::SLACK`] spare bytes.
    bytes: Vec<u8>,
    /// Where the decimals of the time start, and how many there are.
    decimals: (usize, usize),
    len: usize,
}

impl Head {
    /// So that a copy of a fixed size can be taken.
    pub const SLACK: usize = 128;

    /// Brings it up to date. `tail` writes what is to follow, which must be the same whenever `style` is.
    #[inline(always)]
    pub fn update(&mut self, session: &Session, stamp: &Stamp, style: HeadStyle, tail: impl FnOnce(&mut Vec<u8>)) {
        let key = Some((stamp.task, stamp.pid, stamp.tid, stamp.cpu, style));
        if self.key != key || !self.reaches(stamp.time) {
            self.key = key;
            self.rewrite(session, stamp, style, tail);
        } else if self.time != stamp.time {
            write_decimals(&mut self.bytes, self.decimals, stamp.time.0 - self.second.0);
        }
        self.time = stamp.time;
    }

    #[inline(never)]
    fn rewrite(&mut self, session: &Session, stamp: &Stamp, style: HeadStyle, tail: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.clear();
        (self.second, self.decimals) = (Nanos(stamp.time.0 - stamp.time.0 % SECOND), (0, 0));
        write_task(&mut self.bytes, session, stamp, style, "");
        if style.fields.contains(Fields::TIME) {
            write_time(&mut self.bytes, stamp.time, style.time);
            let count = if style.time == TimeStyle::Microseconds { 6 } else { 9 };
            self.decimals = (self.bytes.len() - ": ".len() - count, count);
        }
        tail(&mut self.bytes);
        self.len = self.bytes.len();
        self.bytes.spaces(Head::SLACK);
    }

    /// Whether `time` differs from its own in the decimals at most.
    #[inline(always)]
    pub fn reaches(&self, time: Nanos) -> bool {
        time.0.checked_sub(self.second.0).is_some_and(|decimals| decimals < SECOND)
    }

    /// Copies it as it would be at a time that it [`reaches`](Self::reaches). The last byte gets its length.
    #[inline(always)]
    pub fn copy_at<const N: usize>(&self, time: Nanos, copy: &mut [u8; N]) {
        copy.copy_from_slice(&self.bytes[..N]);
        write_decimals(copy, self.decimals, time.0 - self.second.0);
        copy[N - 1] = self.len as u8;
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Its text with the spare bytes after it, and its length without them.
    #[inline]
    pub fn padded(&self) -> (&[u8], usize) {
        (&self.bytes, self.len)
    }
}

#[inline(always)]
fn write_decimals(text: &mut [u8], (start, count): (usize, usize), nanoseconds: u64) {
    let (first, rest) = nine_digits(nanoseconds as u32);
    match &mut text[start..start + count] {
        [ours, others @ ..] if others.len() == 8 => {
            *ours = first;
            others.copy_from_slice(&rest);
        }
        [ours, others @ ..] if others.len() == 5 => {
            *ours = first;
            others.copy_from_slice(&rest[..5]);
        }
        _ => {}
    }
}

/// One [`Head`] for each CPU, as far as they go round, since lines of different CPUs alternate.
pub struct Heads(Vec<Head>);

impl Heads {
    const COUNT: usize = 512;

    pub fn new() -> Heads {
        Heads(std::iter::repeat_with(Head::default).take(Heads::COUNT).collect())
    }

    #[inline]
    pub fn of(&mut self, stamp: &Stamp) -> &mut Head {
        &mut self.0[stamp.cpu.unwrap_or(stamp.tid as u32) as usize % Heads::COUNT]
    }
}
