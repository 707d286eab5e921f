//! Dates one thread's events. A trace states the time only now and then, so they wait for the next reading and are
//! spread up to it by their counts of instructions.

use std::hint::select_unpredictable;

use super::{CallEvent, CallEventKind, RunCounts, Start, Wait};

/// With this many waiting, they are dated by the thread's usual pace instead.
const MOST_WAITING: usize = 1 << 16;
/// Nanoseconds an instruction, until some have been measured.
const FIRST_PACE: f64 = 0.5;
/// A clock of instructions starts at this and skips as much at a gap, so that there is room for callers.
const ROOM: u64 = 1000;

/// One thread's time.
#[derive(Default)]
pub struct ThreadClock {
    is_timed: bool,
    waiting: Vec<CallEvent>,
    /// The last reading, and the thread's instructions at it. Time is zero before the first.
    time: u64,
    instructions: u64,
    /// The thread is not being traced, so the time until the next reading is not all spent on what is waiting.
    pub is_paused: bool,
    /// When a record last said that it left its CPU, and how long it has been off since the last reading.
    left_cpu: Option<u64>,
    off_cpu: u64,
    /// The sum of all its waits, and the time less that sum at which each open interrupt began.
    waited: u64,
    interrupts: Vec<u64>,
    /// The time and the instructions of all spans without a pause.
    measured: (u64, u64),
    depth: usize,
    /// When the last outermost activation ended.
    last_end: u64,
    /// When the activations since the last cut began, and when those before had ended.
    outermost: (u64, RunCounts),
    floor: u64,
}

impl ThreadClock {
    pub fn new(is_timed: bool) -> ThreadClock {
        ThreadClock { is_timed, time: if is_timed { 0 } else { ROOM }, ..ThreadClock::default() }
    }

    /// The length of a [`Wait::Interrupt`] is filled in here.
    #[inline]
    pub fn add(&mut self, event: CallEvent, out: &mut Vec<CallEvent>) {
        self.waiting.push(event);
        if self.waiting.len() == MOST_WAITING {
            self.run_on(event.counts.instructions, out);
        }
    }

    /// A record says that the thread left a CPU, or got one.
    pub fn switch(&mut self, is_out: bool, time: u64) {
        if let Some(left) = std::mem::replace(&mut self.left_cpu, is_out.then_some(time)).filter(|_| !is_out) {
            self.off_cpu = self.off_cpu.saturating_add(time.saturating_sub(left));
        }
    }

    /// Another thread runs in its place. If it `was_traced` up to then, all of the pause is time off the CPU.
    pub fn leave_cpu(&mut self, was_traced: bool) {
        (self.is_paused, self.off_cpu) = (true, if was_traced { u64::MAX } else { self.off_cpu });
    }

    /// The trace says that it is `now.time` after `instructions`. An estimate may have run ahead, so earlier times are
    /// ignored.
    #[inline]
    pub fn read(&mut self, now: CallEvent, instructions: u64, out: &mut Vec<CallEvent>) {
        if now.time <= self.time || !self.is_timed {
            return;
        }
        let run = instructions.saturating_sub(self.instructions);
        if self.time == 0 {
            self.time = now.time.saturating_sub(self.usual_time(run));
        }
        let span = now.time - self.time;
        if self.is_paused || self.off_cpu != 0 {
            self.release(span.min(self.usual_time(run)), run, out);
            self.wait_until(now, out);
        } else {
            self.measured = (self.measured.0.saturating_add(span), self.measured.1 + run);
            self.release(span, run, out);
        }
    }

    #[inline(never)]
    fn wait_until(&mut self, now: CallEvent, out: &mut Vec<CallEvent>) {
        let span = now.time - std::mem::replace(&mut self.time, now.time);
        let off_cpu = std::mem::take(&mut self.off_cpu).min(span);
        self.waited += span;
        let waits = [(Wait::OffCpu, off_cpu), (Wait::Untraced, span - off_cpu)].into_iter();
        let event = |(wait, span)| CallEvent { kind: CallEventKind::Waited(wait, span), ..now };
        out.extend(waits.filter(|(_, span)| *span != 0).map(event));
    }

    /// Dates all that is waiting, without a reading.
    pub fn run_on(&mut self, instructions: u64, out: &mut Vec<CallEvent>) {
        let run = instructions.saturating_sub(self.instructions);
        self.release(if self.is_timed { self.usual_time(run) } else { run }, run, out);
    }

    pub fn shrink(&mut self) {
        self.waiting.shrink_to_fit();
    }

    pub fn skip_gap(&mut self, instructions: u64, out: &mut Vec<CallEvent>) {
        if !self.is_timed {
            self.run_on(instructions, out);
            self.time += ROOM;
        }
    }

    fn usual_time(&self, instructions: u64) -> u64 {
        let (time, run) = self.measured;
        (instructions as f64 * if run == 0 { FIRST_PACE } else { time as f64 / run as f64 }) as u64
    }

    /// Spreads what is waiting over the next `span` of time, in which `run` instructions ran.
    #[inline]
    fn release(&mut self, span: u64, run: u64, out: &mut Vec<CallEvent>) {
        if !self.waiting.is_empty() {
            let (pace, first) = (span as f64 / run.max(1) as f64, out.len());
            out.append(&mut self.waiting);
            for event in &mut out[first..] {
                let done = event.counts.instructions.saturating_sub(self.instructions);
                // Only signed numbers convert in one instruction.
                event.time = self.time.saturating_add(((done as i64 as f64 * pace) as i64 as u64).min(span));
                self.complete(event);
            }
        }
        (self.time, self.instructions) = (self.time.saturating_add(span), self.instructions + run);
    }

    #[inline]
    fn complete(&mut self, event: &mut CallEvent) {
        // Entries and exits come in no order that a processor could predict.
        let (enters, leaves) =
            (matches!(event.kind, CallEventKind::Enter(..)), matches!(event.kind, CallEventKind::Leave(_)));
        self.depth = self.depth + usize::from(enters) - usize::from(leaves);
        self.last_end = select_unpredictable(leaves, event.time, self.last_end);
        if !(leaves | enters & (self.depth > 1)) {
            self.complete_rare(event);
        }
    }

    /// Measures an interrupt, and dates a caller that is first seen on the return to it back to before its callees.
    #[inline(never)]
    fn complete_rare(&mut self, event: &mut CallEvent) {
        match &mut event.kind {
            CallEventKind::Enter(_, start) => match start {
                Start::TailCall | Start::Inside if event.time == self.last_end => {}
                Start::ReturnedInto if self.outermost.0 > self.floor => {
                    self.outermost.0 -= 1;
                    (event.time, event.counts) = self.outermost;
                }
                _ => (self.outermost, self.floor) = ((event.time, event.counts), self.last_end),
            },
            CallEventKind::Interrupted => self.interrupts.push(event.time - self.waited),
            CallEventKind::Waited(_, span) => {
                *span = self.interrupts.pop().map_or(0, |began| (event.time - self.waited).saturating_sub(began));
                self.waited += *span;
            }
            CallEventKind::Leave(_) | CallEventKind::Mark(_) => {}
        }
    }
}
