//! What one stream's samples are measured by: its clock for periods of time, and its cycles.
//!
//! A period of time follows perf, so that the same instructions are sampled: it is rounded down to a power of two of
//! ticks, and between readings of the clock each instruction counts as one tick. With a coarser clock, the first
//! instruction that is dated in each period is sampled.

use unspool_flow::{Event, Flags, Graphs, Note};

use crate::decode::Stretch;

/// Each kind of sample has its own count of instructions for each cycle.
#[derive(Clone, Copy)]
pub enum Gauge {
    Branches,
    Instructions,
    Cycles,
}

/// An instruction of a stream, or what happens between it and the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamPoint {
    At(u64),
    After(u64),
}

/// A period of time.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Never zero.
    pub ticks: u64,
    /// Whether an instruction counts as a tick.
    pub is_fine: bool,
}

/// Instructions are numbered from one along the stream.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    /// The last reading of the clock, and how many instructions had run by then.
    reading: (u64, u64),
    /// The start of the last period that was sampled or passed over.
    sampled_period: u64,
    /// A period has begun since the trace was last off, so the next new one is sampled.
    running: bool,
    /// The instruction that is to be sampled, as things stood at the start of the block.
    due: u64,
    /// The last instruction that was sampled.
    pub last_hit: u64,
    cycles: u64,
    /// The point at which `cycles` is exact.
    exact_at: Option<StreamPoint>,
    /// The instructions and cycles at each gauge's last reading.
    gauges: [(u64, u64); 3],
}

impl Meter {
    /// Takes in the event that starts a stretch.
    #[inline]
    pub fn observe(&mut self, stretch: &Stretch<'_>) {
        match stretch.event {
            Some(Event::Note(_, Note::Clock(time))) => self.reading = (time.0, stretch.first_instruction),
            Some(&Event::Note(_, Note::Cycles { count, exact })) => {
                self.cycles = self.cycles.wrapping_add(count);
                self.exact_at = exact.then_some(match stretch.starts_at_exit() {
                    true => StreamPoint::At(stretch.first_instruction + 1),
                    false => StreamPoint::After(stretch.first_instruction),
                });
            }
            // An exact count belongs to the first event that follows it.
            Some(Event::Note(_, Note::Sync(_))) => self.exact_at = None,
            Some(Event::Branch(branch)) if branch.flags.contains(Flags::TRACE_END) => self.running = false,
            _ => {}
        }
    }

    /// Advances over a stretch whose samples are not wanted.
    pub fn skip(&mut self, stretch: &Stretch<'_>, pace: Pace, graphs: &Graphs, hits: &mut Vec<u64>) {
        self.observe(stretch);
        hits.clear();
        self.find_hits(stretch, pace, graphs, hits);
        self.last_hit = hits.last().copied().unwrap_or(self.last_hit);
    }

    /// Adds the instructions of `stretch` at which a period is sampled.
    pub fn find_hits(&mut self, stretch: &Stretch<'_>, pace: Pace, graphs: &Graphs, hits: &mut Vec<u64>) {
        if !pace.is_fine {
            let start = stretch.time.0 - stretch.time.0 % pace.ticks;
            if stretch.instructions != 0 && start > self.sampled_period {
                self.sampled_period = start;
                hits.push(stretch.first_instruction + 1);
            }
            return;
        }
        let period = 1 << pace.ticks.ilog2();
        let (mut at, end) = (stretch.first_instruction, stretch.first_instruction + stretch.instructions);
        let mut mid_block = stretch.starts_at_exit();
        let time = self.time_after(at).wrapping_add(u64::from(!self.running));
        let next = at.saturating_add(period - time % period);
        if at == end || time - time % period == self.sampled_period && next > end && (!mid_block || self.due > end) {
            self.due = if at == end { self.due } else { next };
            return;
        }
        for step in stretch.steps_on() {
            let whole = u64::from(graphs.node(step.site()).shape().instructions());
            let size = if mid_block { 1 } else { whole };
            mid_block &= whole > 1;
            let block_end = at + size;
            while at < block_end {
                if !std::mem::take(&mut mid_block) {
                    self.due = at.saturating_add(self.instructions_to_sample(at, period));
                }
                if self.due <= at || self.due > block_end.min(end) {
                    break;
                }
                at = self.due;
                hits.push(at);
                let time = self.time_after(at);
                self.sampled_period = (time - time % period).max(self.sampled_period.wrapping_add(period));
            }
            at = block_end;
            if at >= end {
                break;
            }
        }
    }

    fn time_after(&self, instructions: u64) -> u64 {
        self.reading.0.wrapping_add(instructions - self.reading.1)
    }

    fn instructions_to_sample(&mut self, after: u64, period: u64) -> u64 {
        let time = self.time_after(after).wrapping_add(u64::from(!self.running));
        let start = time - time % period;
        if start > self.sampled_period {
            if self.running {
                return 1;
            }
            (self.sampled_period, self.running) = (start, true);
        }
        if start < self.sampled_period { period } else { period - time % period }
    }

    /// The instructions and cycles since the gauge's last reading, if cycles are known at `point`.
    pub fn read(&mut self, gauge: Gauge, point: StreamPoint, loosely: bool) -> Option<(u64, u64)> {
        let (StreamPoint::At(at) | StreamPoint::After(at)) = point;
        let last = &mut self.gauges[gauge as usize];
        let cycles = self.cycles.wrapping_sub(last.1);
        ((loosely || self.exact_at == Some(point)) && cycles != 0)
            .then(|| (at - std::mem::replace(last, (at, self.cycles)).0, cycles))
    }
}
