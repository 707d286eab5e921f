//! Dates one thread's happenings. A trace states the time only now and then, so they wait for the next reading and
//! are spread up to it by their counts of instructions.

use super::{CallEvent, CallEventKind, RunCounts, Start};

/// With this many waiting, they are dated by the thread's usual pace instead.
const MOST_WAITING: usize = 1 << 16;
/// Nanoseconds an instruction, until some have been measured.
const FIRST_PACE: f64 = 0.5;
/// A clock of instructions starts at this and skips as much at a gap, so that there is room for callers.
const ROOM: u64 = 1000;

pub struct ThreadClock<'a> {
    is_timed: bool,
    waiting: Vec<CallEvent<'a>>,
    /// The last reading, and the thread's instructions at it. Time is zero before the first.
    time: u64,
    instructions: u64,
    /// The thread is not being traced, so the time until the next reading is not all spent on what is waiting.
    pub is_paused: bool,
    /// The time and the instructions of all spans without a pause.
    measured: (u64, u64),
    depth: usize,
    /// When the last outermost activation ended.
    last_end: u64,
    /// When the activations since the last cut began, and when those before had ended.
    outermost: (u64, RunCounts),
    floor: u64,
}

impl<'a> ThreadClock<'a> {
    pub fn new(is_timed: bool) -> ThreadClock<'a> {
        let (waiting, measured, outermost) = Default::default();
        let time = if is_timed { 0 } else { ROOM };
        let (instructions, depth, last_end, floor) = (0, 0, 0, 0);
        ThreadClock {
            is_timed,
            waiting,
            time,
            instructions,
            is_paused: false,
            measured,
            depth,
            last_end,
            outermost,
            floor,
        }
    }

    #[inline]
    pub fn add(&mut self, happening: CallEvent<'a>, out: &mut Vec<CallEvent<'a>>) {
        self.waiting.push(happening);
        if self.waiting.len() == MOST_WAITING {
            self.run_on(happening.counts.instructions, out);
        }
    }

    /// The trace says that it is `time` after `instructions`. An estimate may have run ahead, so earlier times are
    /// ignored.
    #[inline]
    pub fn read(&mut self, time: u64, instructions: u64, out: &mut Vec<CallEvent<'a>>) {
        if time <= self.time || !self.is_timed {
            return;
        }
        let run = instructions.saturating_sub(self.instructions);
        if self.time == 0 {
            self.time = time.saturating_sub(self.usual_time(run));
        }
        let mut span = time - self.time;
        if self.is_paused {
            span = span.min(self.usual_time(run));
        } else {
            self.measured = (self.measured.0.saturating_add(span), self.measured.1 + run);
        }
        self.release(span, run, out);
        self.time = time;
    }

    /// Dates all that is waiting, without a reading.
    pub fn run_on(&mut self, instructions: u64, out: &mut Vec<CallEvent<'a>>) {
        let run = instructions.saturating_sub(self.instructions);
        self.release(if self.is_timed { self.usual_time(run) } else { run }, run, out);
    }

    pub fn shrink(&mut self) {
        self.waiting.shrink_to_fit();
    }

    pub fn skip_gap(&mut self, instructions: u64, out: &mut Vec<CallEvent<'a>>) {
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
    fn release(&mut self, span: u64, run: u64, out: &mut Vec<CallEvent<'a>>) {
        let pace = span as f64 / run.max(1) as f64;
        let first = out.len();
        out.append(&mut self.waiting);
        for happening in &mut out[first..] {
            let done = happening.counts.instructions.saturating_sub(self.instructions);
            happening.time = self.time.saturating_add(((done as f64 * pace) as u64).min(span));
            self.enclose(happening);
        }
        (self.time, self.instructions) = (self.time.saturating_add(span), self.instructions + run);
    }

    /// Dates a caller that is first seen on the return to it back to before its callees.
    #[inline]
    fn enclose(&mut self, happening: &mut CallEvent<'a>) {
        match happening.act {
            CallEventKind::Enter(_, start) => {
                self.depth += 1;
                match start {
                    _ if self.depth > 1 => {}
                    Start::TailCall => {}
                    Start::ReturnedInto if self.outermost.0 > self.floor => {
                        self.outermost.0 -= 1;
                        (happening.time, happening.counts) = self.outermost;
                    }
                    _ => (self.outermost, self.floor) = ((happening.time, happening.counts), self.last_end),
                }
            }
            CallEventKind::Leave(_) => (self.depth, self.last_end) = (self.depth - 1, happening.time),
            CallEventKind::Mark(_) => {}
        }
    }
}
