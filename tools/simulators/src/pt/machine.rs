//! The simulated machine: schedules tasks on CPUs. Times are in core cycles.

use super::options::Options;
use super::run::Run;
use super::slice::Slice;
use super::stream::{Sideband, Stream};
use super::task::Task;
use super::truth::Losses;
use crate::common::clones::Lineage;
use crate::common::perf_data::{Direction, Record, TaskId};
use crate::common::random::FoldMix;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Tasks are numbered from here, in the order of [`Trace::tasks`].
pub const FIRST_PID: u32 = 4000;
const PERF_PID: u32 = FIRST_PID - 1;

#[derive(Default)]
pub struct Trace<'a> {
    pub streams: Vec<Stream>,
    pub tasks: Vec<Task<'a>>,
    /// In order of time.
    pub sideband: Vec<Sideband<'a>>,
    pub losses: Losses,
}

pub fn simulate<'a>(runs: &'a [Run], options: &'a Options) -> Trace<'a> {
    let trace = Machine::new(runs, options, None).run();
    // Only the end of a simulation tells what the snapshots keep, so an identical second one notes the truth.
    if options.snapshot.is_some() { Machine::new(runs, options, Some(&trace)).run() } else { trace }
}

struct Machine<'a> {
    options: &'a Options,
    random: FoldMix,
    trace: Trace<'a>,
    /// When each task that is not running can run, and its place in the list of tasks.
    run_queue: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<'a> Machine<'a> {
    fn new(runs: &'a [Run], options: &'a Options, rehearsal: Option<&Trace>) -> Machine<'a> {
        let mut machine =
            Machine { options, random: FoldMix(options.seed), trace: Trace::default(), run_queue: BinaryHeap::new() };
        runs.iter().cycle().take(options.processes()).for_each(|run| machine.start_process(run));
        for index in 0..options.streams() {
            let decodable = rehearsal.map(|trace| trace.streams[index].decodable_ranges());
            machine.trace.streams.push(Stream::new(index, options, machine.random.word(), decodable));
        }
        machine
    }

    fn next_tid(&self) -> u32 {
        FIRST_PID + self.trace.tasks.len() as u32
    }

    fn add_task(&mut self, task: Task<'a>, ready: u64) {
        self.run_queue.push(Reverse((ready, self.trace.tasks.len())));
        self.trace.tasks.push(task);
    }

    /// perf starts the first process, which forks the others. With `--per-thread` perf starts them all.
    fn start_process(&mut self, run: &'a Run) {
        let pid = self.next_tid();
        let born = 100_000 + 2000 * u64::from(pid - FIRST_PID);
        let from_perf = pid == FIRST_PID || self.options.per_thread;
        let lineage = Lineage::process(pid, if from_perf { PERF_PID } else { FIRST_PID });
        if !from_perf {
            self.record(born + 10_000, 0, lineage.parent, Record::Fork { child: lineage.id });
        }
        let task = Task::new(lineage, run, self.options, &mut self.random);
        self.add_task(task, if pid == FIRST_PID { born } else { born + 20_000 });
    }

    fn run(mut self) -> Trace<'a> {
        while let Some(Reverse((ready, task))) = self.run_queue.pop() {
            let stream = if self.options.per_thread { task } else { self.pick_cpu(ready) };
            self.switch_to(task, stream, ready);
            self.run_slice(task, stream);
        }
        for index in 0..self.trace.streams.len() {
            let stream = &mut self.trace.streams[index];
            stream.take_snapshot(self.options);
            if let (Some(task), now) = (stream.last_task, stream.unit.now) {
                self.record_switch(now, index, task, TaskId::IDLE);
            }
        }
        self.trace.sideband.sort_by_key(|sideband| sideband.time);
        self.trace
    }

    /// Any CPU that is idle at `ready`, or else the first to become so.
    fn pick_cpu(&mut self, ready: u64) -> usize {
        let streams = &self.trace.streams;
        let mut idle = streams.iter().filter(|stream| stream.unit.now <= ready);
        let picked = match idle.clone().count() {
            0 => streams.iter().min_by_key(|stream| stream.unit.now),
            count => idle.nth(self.random.below(count as u64) as usize),
        };
        picked.expect("there is a CPU").index
    }

    /// The switch is direct if the task is all but ready when the last one stops, and otherwise through idle.
    fn switch_to(&mut self, task: usize, stream: usize, ready: u64) {
        let (next, free) = (self.trace.tasks[task].lineage.id, self.trace.streams[stream].unit.now);
        let (previous, start) = match self.trace.streams[stream].last_task.replace(next) {
            Some(previous) if ready <= free + 1000 => (previous, free),
            Some(previous) => {
                self.record_switch(free, stream, previous, TaskId::IDLE);
                (TaskId::IDLE, ready)
            }
            None => (TaskId::IDLE, ready),
        };
        self.record_switch(start, stream, previous, next);
        self.trace.streams[stream].unit.now = start;
    }

    fn run_slice(&mut self, task: usize, stream: usize) {
        let next_tid = self.next_tid();
        let Trace { streams, tasks, sideband, losses } = &mut self.trace;
        let mut slice = Slice {
            options: self.options,
            end: self.random.after(tasks[task].executed, self.options.slice),
            random: &mut self.random,
            task: &mut tasks[task],
            stream: &mut streams[stream],
            sideband,
            losses,
            next_tid,
            clones: Vec::new(),
        };
        self.run_queue.extend(slice.run().map(|ready| Reverse((ready, task))));
        let now = slice.stream.unit.now;
        // A switch can come up to 1000 cycles early, and must not come before the FORK record.
        slice.clones.into_iter().for_each(|clone| self.add_task(clone, now + 2000));
    }

    fn record(&mut self, time: u64, stream: usize, task: TaskId, record: Record<'a>) {
        self.trace.sideband.push(Sideband { time, stream, task, record, wakes_perf: false });
    }

    fn record_switch(&mut self, time: u64, stream: usize, from: TaskId, to: TaskId) {
        self.record(time, stream, from, Record::SwitchCpuWide { direction: Direction::Out, other: to });
        self.record(time + 100, stream, to, Record::SwitchCpuWide { direction: Direction::In, other: from });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pt::run::Block;
    use clap::{Args, Command, FromArgMatches};

    #[test]
    fn clones_go_on_from_the_system_call_and_do_not_exec() {
        let command = Options::augment_args(Command::new("ptgen"));
        let matches = command.get_matches_from("ptgen out --threads 1 --forks 1 --list -- program".split(' '));
        // The addresses are used as they are, as for the kernel, since this run has no file to map.
        let mut options = Options::from_arg_matches(&matches).unwrap();
        options.kernel = true;
        let nop_and_syscall = |ip| Block::decode(64, 0, &[0x90, 0x0f, 0x05], ip, 2).unwrap();
        let runs = [Run { blocks: [0x10, 0x13].map(nop_and_syscall).into(), path: vec![0, 1], ..Run::default() }];

        let trace = simulate(&runs, &options);
        let tasks: Vec<_> = trace.tasks.iter().map(|task| (task.lineage.id.pid, task.truth.listed_insns())).collect();
        assert_eq!(tasks, [(4000, &[0x10, 0x11, 0x13, 0x14][..]), (4000, &[0x13, 0x14]), (4002, &[0x13, 0x14])]);
        let count = |wanted: fn(&Record) -> bool| trace.sideband.iter().filter(|item| wanted(&item.record)).count();
        assert_eq!(count(|record| matches!(record, Record::Exec { .. })), 1);
        assert_eq!(count(|record| matches!(record, Record::Fork { .. })), 2);
        assert_eq!(count(|record| matches!(record, Record::Exit { .. })), 3);
    }
}
