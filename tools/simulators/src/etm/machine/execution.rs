//! Executes a task block by block, with its exceptions and the losses of its trace.

use super::{KERNEL_TIME, Machine};
use crate::common::perf_data::AUX_TRUNCATED;
use crate::etm::isa::Kind;
use crate::etm::packets::{Address, Exception};
use crate::etm::program::Block;

/// The mean number of instructions that an overflow or a full buffer loses.
const LOSS: u64 = 3000;

impl Machine<'_> {
    /// Runs the task to the end of its block or to an exception.
    pub(super) fn step(&mut self, cpu: usize, task: usize) {
        self.map_due_modules(cpu, task);
        if !self.cpus[cpu].enabled && self.cpus[cpu].losing == 0 {
            self.enable(cpu);
        }
        let running = &mut self.tasks[task];
        let at = running.next_address();
        if running.faults_at(at.pc) {
            return self.exception(cpu, Exception::InstructionFault, at);
        }
        let block = running.block();
        let next = running.program.block_at(running.position + 1).map(|next| next.address(0));
        let rest = &block.addresses[running.within..];

        // A run that was cut off does not say where its last branch went, so that is not executed.
        let cut_off = next.is_none() && block.kind != Kind::Svc;
        let allowed = self.cpus[cpu].until_irq.min(self.cpus[cpu].until_switch).min(self.budget);
        let count = (rest.len() - usize::from(cut_off)).min(allowed as usize);
        if count == 0 {
            return self.interrupt(cpu, task, cut_off && rest.len() == 1);
        }
        let was_losing = self.cpus[cpu].losing > 0;
        self.retire(cpu, task, &rest[..count]);
        if count == rest.len() {
            self.leave_block(cpu, task, block, next);
        }
        if was_losing {
            self.cpus[cpu].losing = self.cpus[cpu].losing.saturating_sub(count as u64);
        }
    }

    fn retire(&mut self, cpu: usize, task: usize, addresses: &[u64]) {
        let (core, running) = (&mut self.cpus[cpu], &mut self.tasks[task]);
        let (tid, count) = (running.lineage.id.tid, addresses.len() as u64);
        if core.losing == 0 {
            core.unit.execute_from(running.next_address(), tid, core.clock);
        }
        core.spend(count);
        self.budget -= count;
        running.within += addresses.len();
        if self.is_visible(cpu) {
            self.truth.executed(cpu as u32, tid, addresses);
        } else {
            self.truth.lost_instructions += count;
        }
    }

    fn leave_block(&mut self, cpu: usize, task: usize, block: &Block, next: Option<Address>) {
        self.tasks[task].within = 0;
        self.tasks[task].position += 1;
        if block.kind == Kind::Svc {
            self.exception(cpu, Exception::Call, block.end);
        }
        match (block.kind, next) {
            (_, None) => self.end_run(cpu, task),
            (Kind::Svc, _) => self.start_due_clones(cpu, task),
            (Kind::Branch { .. } | Kind::Isb, Some(next)) if self.cpus[cpu].losing == 0 => {
                self.waypoint(cpu, block, next);
                self.lose_trace_if_due(cpu, next);
            }
            _ => {}
        }
    }

    fn waypoint(&mut self, cpu: usize, block: &Block, next: Address) {
        let taken = next != block.end || !matches!(block.kind, Kind::Branch { conditional: true, .. });
        if block.kind != Kind::Isb && self.is_visible(cpu) {
            self.truth.taken_branches += u64::from(taken);
            self.truth.untaken_branches += u64::from(!taken);
        }
        let mispredicted = self.random.below(32) == 0;
        if mispredicted {
            self.delay(cpu, 16);
        }
        let core = &mut self.cpus[cpu];
        core.unit.waypoint(block.kind, taken, block.end, next, core.clock);
    }

    /// Losses begin just after a waypoint, where all that ran before is known to a decoder.
    fn lose_trace_if_due(&mut self, cpu: usize, next: Address) {
        let due = self.cpus[cpu].until_overflow == 0 || self.cpus[cpu].until_truncation == 0;
        if !due || !self.is_visible(cpu) {
            return;
        }
        let core = &mut self.cpus[cpu];
        core.losing = self.random.around(LOSS);
        if core.until_overflow == 0 {
            core.until_overflow = self.random.around(self.options.overflow_every);
            core.unit.overflow();
            self.truth.overflows += 1;
        } else {
            core.until_truncation = self.random.around(self.options.truncate_every);
            core.unit.cut_short(next);
            self.empty_sink(cpu, AUX_TRUNCATED);
        }
    }

    pub(super) fn exception(&mut self, cpu: usize, kind: Exception, resume: Address) {
        if self.cpus[cpu].unit.is_tracing() && self.is_visible(cpu) {
            match kind {
                Exception::Call => self.truth.system_calls += 1,
                _ => self.truth.other_exceptions += 1,
            }
        }
        let core = &mut self.cpus[cpu];
        core.unit.exception(kind, resume, core.clock);
        self.delay(cpu, KERNEL_TIME);
    }

    fn interrupt(&mut self, cpu: usize, task: usize, run_is_over: bool) {
        self.exception(cpu, Exception::Irq, self.tasks[task].next_address());
        self.cpus[cpu].until_irq = self.random.around(self.options.irq_every);
        if run_is_over || self.budget == 0 {
            self.end_run(cpu, task);
        } else if self.cpus[cpu].until_switch == 0 {
            self.deschedule(cpu, task);
        }
    }
}
