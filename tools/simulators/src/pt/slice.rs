//! One task on one stream, from switch-in to switch-out. Times are in core cycles.

use super::options::Options;
use super::run::{Block, Exit};
use super::stream::{Sideband, Stream};
use super::task::Task;
use super::truth::Losses;
use crate::common::bits_if;
use crate::common::perf_data::{AUX_TRUNCATED, Record};
use crate::common::random::FoldMix;
use std::ops::ControlFlow::{self, Break, Continue};

/// In the truth, the side of a branch that lies outside the trace.
const UNTRACED: u64 = 0;

pub struct Slice<'s, 'a> {
    pub options: &'a Options,
    pub random: &'s mut FoldMix,
    pub task: &'s mut Task<'a>,
    pub stream: &'s mut Stream,
    pub sideband: &'s mut Vec<Sideband<'a>>,
    pub losses: &'s mut Losses,
    /// The value of `task.executed` at which the task is preempted.
    pub end: u64,
    pub next_tid: u32,
    /// The tasks that it has started.
    pub clones: Vec<Task<'a>>,
}

impl<'a> Slice<'_, 'a> {
    /// Returns when the task can run again, unless it has exited.
    pub fn run(&mut self) -> Option<u64> {
        let mut mapped_up_to = self.switch_in();
        loop {
            // Here the CPU is outside the traced privilege level.
            self.stream.unit.advance(600 + self.random.below(2000));
            if mapped_up_to.replace(self.task.position) != Some(self.task.position) {
                self.task.new_mappings().into_iter().for_each(|mapping| self.record(Record::Mmap(mapping)));
            }
            if self.task.owes_clones && self.task.can_clone() {
                self.start_clones();
            }
            self.stream.unit.advance(1200 + self.random.below(1000));
            if self.task.has_exited() || self.task.executed >= self.end {
                return self.switch_out();
            }
            if self.stream.wakeup_due() {
                self.publish(false);
                self.stream.unit.enable(false);
                self.stream.unit.advance(900);
            } else if self.stream.unit.psb_due() {
                self.stream.unit.psb(None);
            }
            self.run_traced();
        }
    }

    /// Returns the position up to which the task's mappings are recorded, if any are.
    fn switch_in(&mut self) -> Option<usize> {
        let executes = self.task.streams_used.is_empty() && self.task.lineage.cloned_from.is_none();
        let first_here = !self.task.streams_used.contains(&self.stream.index);
        self.stream.unit.bits = self.task.run.bits;
        self.stream.unit.now += 300;
        if executes {
            self.record(Record::Exec { comm: &self.task.run.comm });
        }
        if first_here {
            self.task.streams_used.push(self.stream.index);
            self.record(Record::ItraceStart);
        }
        self.stream.unit.enable(first_here);
        (!executes).then_some(self.task.position)
    }

    fn switch_out(&mut self) -> Option<u64> {
        self.publish(false);
        if self.task.has_exited() {
            self.record(Record::Exit { parent: self.task.lineage.parent });
            return None;
        }
        Some(self.stream.unit.now + 2000 + self.random.below(40_000))
    }

    fn start_clones(&mut self) {
        self.task.owes_clones = false;
        for lineage in self.options.clones.of(self.task.lineage, self.next_tid) {
            self.record(Record::Fork { child: lineage.id });
            self.clones.push(self.task.clone_as(lineage, self.options, self.random));
        }
        // The creator yields, so that its clones can run beside the rest of it.
        self.end = self.task.executed;
    }

    fn record(&mut self, record: Record<'a>) {
        self.record_and_wake(record, false);
    }

    fn record_and_wake(&mut self, record: Record<'a>, wakes_perf: bool) {
        self.stream.unit.advance(40);
        let (time, stream, task) = (self.stream.unit.now, self.stream.index, self.task.lineage.id);
        self.sideband.push(Sideband { time, stream, task, record, wakes_perf });
        self.stream.unit.advance(40);
    }

    /// Turns the trace unit off and hands its new bytes to perf.
    fn publish(&mut self, truncated: bool) {
        self.stream.unit.disable();
        let (new, wakes_perf) = self.stream.publish(truncated, self.options, self.random);
        let flags = bits_if(truncated, AUX_TRUNCATED);
        self.record_and_wake(Record::Aux { offset: new.start as u64, size: new.len() as u64, flags }, wakes_perf);
    }

    /// Runs traced code until something leaves the traced privilege level.
    fn run_traced(&mut self) {
        self.stream.unit.enter(self.task.ip());
        self.note_branch(UNTRACED, self.task.ip());
        let mut interrupt_at = self.end.min(self.task.next_irq);
        while self.run_block(&mut interrupt_at).is_continue() {}
    }

    #[inline]
    fn run_block(&mut self, interrupt_at: &mut u64) -> ControlFlow<()> {
        let block = self.task.block();
        if self.task.in_last_block() && !block.exit.leaves_traced_level() {
            // The task is killed here: this instruction faults, or --max-insns cut the run short.
            self.interrupt();
            self.task.next_block();
            return Break(());
        }
        if self.stream.unit.psb_due() {
            let delay = self.random.below((block.insns.len() - self.task.within) as u64);
            self.retire(self.task.within + delay as usize);
            self.stream.unit.psb(Some(self.task.ip()));
        }
        // The little kernel has no interrupt handler that could wake perf.
        if self.stream.wakeup_due() && !self.options.kernel {
            *interrupt_at = (*interrupt_at).min(self.task.executed + self.random.below(64));
        }
        let until_interrupt = interrupt_at.saturating_sub(self.task.executed);
        if until_interrupt < (block.insns.len() - self.task.within) as u64 {
            self.retire(self.task.within + until_interrupt as usize);
            self.task.next_irq = self.random.after(self.task.executed, self.options.irq);
            self.interrupt();
            return Break(());
        }
        self.finish_block(block)
    }

    #[inline]
    fn finish_block(&mut self, block: &Block) -> ControlFlow<()> {
        let traps = block.exit == Exit::SoftwareInterrupt;
        let from = self.task.locate(block, block.insns[block.insns.len() - 1]);
        self.retire(block.insns.len() - usize::from(traps));
        self.task.next_block();
        if block.exit.leaves_traced_level() {
            self.note_branch(from, UNTRACED);
            self.stream.unit.leave(traps.then_some(from));
            return Break(());
        }
        self.branch(block.exit, from, self.task.locate(block, block.end));
        let (run, position) = (self.task.run, self.task.position);
        for poke in run.pokes.iter().filter(|poke| poke.position == position) {
            self.record(Record::TextPoke { address: poke.address, old: &poke.old, new: &poke.new });
        }
        // A loss starts right after a packet, so that all the truth before it can be decoded.
        if block.exit.writes_packet() { self.lose_trace_if_due() } else { Continue(()) }
    }

    /// Executes the current block up to, but not including, instruction `upto`.
    #[inline]
    fn retire(&mut self, upto: usize) {
        let block = self.task.block();
        let insns = &block.insns[self.task.within..upto];
        if self.stream.is_visible() {
            for &address in insns {
                self.task.truth.instruction(self.task.locate(block, address));
            }
        }
        self.task.within = upto;
        self.task.executed += insns.len() as u64;
        // Half a cycle for each instruction, and now and then a miss or a misprediction.
        let dice = self.random.word();
        let (stalls, stall, rounding) = (dice >> 59 == 0, dice >> 8 & 31, dice >> 20 & 1);
        self.stream.unit.advance((insns.len() as u64 + rounding) / 2 + if stalls { stall } else { 0 });
    }

    /// Traces the step from the instruction at `from`, which ends at `after`, to the task's next.
    #[inline]
    fn branch(&mut self, exit: Exit, from: u64, after: u64) {
        let to = self.task.ip();
        let falls_through =
            matches!(exit, Exit::FallThrough | Exit::Repeat) || (exit == Exit::Conditional && to == after);
        if !falls_through {
            self.note_branch(from, to);
        }
        let unit = &mut self.stream.unit;
        match exit {
            Exit::Conditional => unit.conditional(!falls_through),
            Exit::IndirectJump => unit.indirect(to),
            Exit::IndirectCall => {
                unit.call(after);
                unit.indirect(to);
            }
            Exit::Return => unit.ret(to),
            // A call to the next instruction only fetches its address, and is not stacked.
            Exit::Call if to != after => unit.call(after),
            _ => {}
        }
    }

    fn note_branch(&mut self, from: u64, to: u64) {
        if self.stream.is_visible() {
            self.task.truth.branch(from, to, from == UNTRACED || to == UNTRACED);
        }
    }

    fn interrupt(&mut self) {
        let ip = self.task.ip();
        self.note_branch(ip, UNTRACED);
        self.stream.unit.leave(Some(ip));
    }

    /// Breaks if the loss ends in the kernel.
    #[inline]
    fn lose_trace_if_due(&mut self) -> ControlFlow<()> {
        if self.task.executed >= self.task.next_overflow {
            self.overflow()
        } else if self.task.executed >= self.task.next_loss {
            self.fill_buffer();
            Break(())
        } else {
            Continue(())
        }
    }

    fn overflow(&mut self) -> ControlFlow<()> {
        self.task.next_overflow = self.random.after(self.task.executed, self.options.overflow);
        self.losses.overflows += 1;
        self.stream.unit.flush();
        let cycles = self.task.skip(20 + self.random.below(2000));
        if self.task.block().exit.leaves_traced_level() {
            self.task.next_block();
            self.stream.unit.overflow(cycles, None);
            return Break(());
        }
        self.stream.unit.overflow(cycles, Some(self.task.ip()));
        self.note_branch(UNTRACED, self.task.ip());
        Continue(())
    }

    /// The AUX buffer is full, and the task runs untraced until perf has read it.
    fn fill_buffer(&mut self) {
        self.task.next_loss = self.random.after(self.task.executed, self.options.lost);
        self.losses.truncations += 1;
        if !self.options.lost_abrupt {
            self.interrupt();
        }
        self.publish(true);
        self.stream.unit.now += 5000 + self.task.skip(500 + self.random.below(5000));
        self.stream.unit.enable(true);
    }
}
