//! The simulated machine: schedules tasks on CPUs. Times are in nanoseconds, and an instruction takes one.

mod execution;
mod sinks;

use super::options::Options;
use super::program::Program;
use super::recording::{Recording, SHELL_PID};
use super::task::{State, Task};
use super::truth::Truth;
use super::unit::Unit;
use crate::common::clones::Lineage;
use crate::common::perf_data::{Origin, Record, TaskId};
use crate::common::random::SplitMix;
use sinks::Buffer;

/// Tasks are numbered from here, in the order of [`Machine::tasks`].
const FIRST_PID: u32 = 4100;
const START_TIME: u64 = 1_000_000_000_000;
// Means.
const KERNEL_TIME: u64 = 1500;
const SLEEP_TIME: u64 = 8000;
const BLOCKS_IN_BURST: u64 = 32;

struct Cpu<'a> {
    unit: Unit<'a>,
    clock: u64,
    task: Option<usize>,
    // Instructions until each of these.
    until_switch: u64,
    until_irq: u64,
    until_overflow: u64,
    until_truncation: u64,
    /// Instructions that will run before the unit is back from a loss.
    losing: u64,
    enabled: bool,
    hw_id_sent: bool,
}

impl<'a> Cpu<'a> {
    fn new(options: &'a Options, random: &mut SplitMix) -> Cpu<'a> {
        Cpu {
            unit: Unit::new(options, random.below(u64::MAX)),
            clock: START_TIME,
            task: None,
            until_switch: 0,
            until_irq: random.around(options.irq_every),
            until_overflow: random.around(options.overflow_every),
            until_truncation: random.around(options.truncate_every),
            losing: 0,
            enabled: false,
            hw_id_sent: false,
        }
    }

    fn spend(&mut self, instructions: u64) {
        self.clock += instructions;
        self.until_irq -= instructions;
        self.until_switch -= instructions;
        self.until_overflow = self.until_overflow.saturating_sub(instructions);
        self.until_truncation = self.until_truncation.saturating_sub(instructions);
    }
}

/// In its methods, `cpu` and `task` are places in `cpus` and `tasks`.
pub struct Machine<'a> {
    options: &'a Options,
    random: SplitMix,
    tasks: Vec<Task<'a>>,
    cpus: Vec<Cpu<'a>>,
    sinks: Vec<Buffer>,
    /// What is left of `--max-insns`.
    budget: u64,
    recording: Recording<'a>,
    truth: Truth,
}

impl<'a> Machine<'a> {
    pub fn new(options: &'a Options, programs: &'a [Program], truth: Truth) -> Self {
        let mut random = SplitMix(options.seed);
        let task =
            |(program, pid)| Task::new(Lineage::process(pid, SHELL_PID), program, START_TIME + 1000, options.repeat);
        Machine {
            options,
            tasks: programs.iter().zip(FIRST_PID..).map(task).collect(),
            cpus: (0..options.cpus).map(|_| Cpu::new(options, &mut random)).collect(),
            sinks: (0..options.cpus).map(|_| Buffer::default()).collect(),
            random,
            budget: options.max_insns.unwrap_or(u64::MAX),
            recording: Recording::new(options, FIRST_PID),
            truth,
        }
    }

    pub fn simulate(mut self) -> (Recording<'a>, Truth) {
        if self.options.per_cpu {
            (0..self.cpus.len()).for_each(|cpu| self.enable(cpu));
            let shell = Origin { cpu: 0, task: TaskId::process(SHELL_PID), time: START_TIME + 1 };
            self.tasks.iter().for_each(|task| self.recording.record(shell, Record::Fork { child: task.lineage.id }));
        }
        while self.tasks.iter().any(|task| task.state != State::Exited) {
            let furthest_behind = (0..self.cpus.len()).min_by_key(|&cpu| self.cpus[cpu].clock).expect("there is a CPU");
            match self.cpus[furthest_behind].task {
                Some(task) => self.burst(furthest_behind, task),
                None => self.schedule(furthest_behind),
            }
        }
        (0..self.cpus.len()).for_each(|cpu| self.empty_sink(cpu, 0));
        (self.recording, self.truth)
    }

    fn origin(&self, cpu: usize) -> Origin {
        let task = self.cpus[cpu].task.map_or(TaskId::IDLE, |task| self.tasks[task].lineage.id);
        Origin { cpu, task, time: self.cpus[cpu].clock }
    }

    fn record(&mut self, cpu: usize, record: Record) {
        self.recording.record(self.origin(cpu), record);
    }

    /// Lets about `mean` pass outside the traced code.
    fn delay(&mut self, cpu: usize, mean: u64) {
        self.cpus[cpu].clock += self.random.around(mean);
    }

    /// An idle CPU picks the task that woke first, or idles some more.
    fn schedule(&mut self, cpu: usize) {
        let awake = self.tasks.iter().enumerate().filter_map(|(index, task)| match task.state {
            State::Sleeping { until } if until <= self.cpus[cpu].clock => Some((until, index)),
            _ => None,
        });
        let Some((_, task)) = awake.min() else {
            return self.delay(cpu, SLEEP_TIME / 2);
        };
        if self.options.per_cpu {
            self.recording.switch(self.origin(cpu), self.tasks[task].lineage.id);
        }
        self.tasks[task].state = State::Running;
        self.cpus[cpu].task = Some(task);
        self.cpus[cpu].until_switch = self.random.around(self.options.slice);
        self.delay(cpu, KERNEL_TIME);
    }

    fn deschedule(&mut self, cpu: usize, task: usize) {
        if self.options.per_cpu {
            self.recording.switch(self.origin(cpu), TaskId::IDLE);
        } else {
            self.empty_sink(cpu, 0);
        }
        self.cpus[cpu].task = None;
        self.delay(cpu, KERNEL_TIME);
        self.tasks[task].state = State::Sleeping { until: self.cpus[cpu].clock + self.random.around(SLEEP_TIME) };
    }

    /// Runs a few blocks, after which the funnel turns to another CPU.
    fn burst(&mut self, cpu: usize, task: usize) {
        for _ in 0..self.random.around(BLOCKS_IN_BURST) {
            if self.cpus[cpu].task.is_some() {
                self.step(cpu, task);
            }
        }
        self.collect(cpu);
        if self.sink_is_full(cpu) {
            self.empty_sink(cpu, 0);
        }
    }

    fn map_due_modules(&mut self, cpu: usize, task: usize) {
        let program = self.tasks[task].program;
        while let Some(module) = self.tasks[task].take_due_module() {
            if self.tasks[task].mapped == 1 {
                self.record(cpu, Record::Exec { comm: &program.comm });
            }
            self.cpus[cpu].clock += 100;
            self.record(cpu, Record::Mmap(module.mapping()));
            self.delay(cpu, KERNEL_TIME);
        }
    }

    /// Called in a system call. Clones write no MMAP2 records, so they wait until all code is mapped.
    fn start_due_clones(&mut self, cpu: usize, task: usize) {
        let creator = &mut self.tasks[task];
        if creator.mapped < creator.program.modules.len() || !std::mem::take(&mut creator.owes_clones) {
            return;
        }
        for lineage in self.options.clones.of(creator.lineage, FIRST_PID + self.tasks.len() as u32) {
            self.record(cpu, Record::Fork { child: lineage.id });
            self.delay(cpu, KERNEL_TIME);
            self.tasks.push(self.tasks[task].clone_as(lineage, self.cpus[cpu].clock));
            self.truth.clones.push(lineage);
        }
    }

    /// The task executes its program again, or exits.
    fn end_run(&mut self, cpu: usize, task: usize) {
        self.tasks[task].runs_left -= 1;
        if self.tasks[task].runs_left > 0 && self.budget > 0 {
            return self.tasks[task].rewind();
        }
        if !self.options.per_cpu {
            self.empty_sink(cpu, 0);
        }
        self.record(cpu, Record::Exit { parent: self.tasks[task].lineage.parent });
        self.deschedule(cpu, task);
        self.tasks[task].state = State::Exited;
    }
}
