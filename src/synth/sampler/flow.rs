//! The samples of one stretch: its instructions, branches and gaps.

use std::ops::Range;

use unspool_flow::{Cause, Event, Flags};

use crate::analysis::Stamp;
use crate::analysis::functions::edges::BranchKind;
use crate::analysis::stack::ops::{StackOp, Taken, choose};
use crate::decode::Stretch;
use crate::synth::meter::{Gauge, Meter, StreamPoint};
use crate::synth::threads::Thread;
use crate::synth::{CallRetSample, Sample, SampleKind, Samples, Scratch, Synth, history};

/// A sampler at work on one stretch.
pub struct StretchSampler<'r, 'a, S> {
    pub synth: &'r Synth<'a>,
    pub stretch: &'r Stretch<'r>,
    /// Its place among the stretches of its slice, and how many of its crossings are dealt with.
    pub number: usize,
    pub crossed: usize,
    pub stamp: &'r Stamp,
    pub thread: &'r mut Thread,
    pub meter: &'r mut Meter,
    pub skip: &'r mut u64,
    pub scratch: &'r mut Scratch<'a>,
    pub sink: &'r mut S,
}

impl<S: Samples> StretchSampler<'_, '_, S> {
    #[inline]
    pub fn run(&mut self) {
        if self.synth.history != 0 && history::has_flow(self.stretch) && !self.synth.history_migrates {
            self.thread.history.move_to(self.stretch.stream);
        }
        if let Some(event) = self.stretch.event {
            self.meter.observe(self.stretch);
            self.event(event);
        }
        if self.stretch.instructions == 0 {
            return;
        }
        let graphs = &self.synth.session.graphs;
        let steps = self.stretch.steps_on();
        // `before` instructions of the stream precede `steps[index]`, and the exits before `done` are dealt with.
        let size = |index: usize| u64::from(graphs.node(steps[index].site()).shape().instructions());
        let needs_counts = self.synth.itrace.has_periodic_samples() || self.synth.itrace.ipc;
        let earlier = if needs_counts && self.stretch.starts_at_exit() { size(0) - 1 } else { 0 };
        let (mut index, mut before) = (0, self.stretch.first_instruction.saturating_sub(earlier));
        let mut done = (index, before);
        if self.synth.itrace.has_periodic_samples() {
            let hits = self.find_hits();
            for &hit in &hits {
                while before + size(index) < hit {
                    (index, before) = (index + 1, before + size(index));
                }
                self.exits(done.0..index, done.1);
                done = (index, before);
                self.instruction(index, hit - before - 1, hit);
            }
            self.scratch.hits = hits;
        }
        self.exits(done.0..self.stretch.exits().len(), done.1);
    }

    /// The instructions to sample, numbered from one along the stream.
    fn find_hits(&mut self) -> Vec<u64> {
        let mut hits = std::mem::take(&mut self.scratch.hits);
        hits.clear();
        if let Some(ticks) = self.synth.ticks {
            self.meter.find_hits(self.stretch, ticks, &self.synth.session.graphs, &mut hits);
        } else {
            let (first, period) = (self.stretch.first_instruction, self.synth.instruction_period());
            hits.extend(
                (first / period + 1..=(first + self.stretch.instructions) / period).map(|count| count * period),
            );
        }
        hits
    }

    /// Samples the instruction that follows `nth` others in a step, and is number `hit` of the stream.
    fn instruction(&mut self, index: usize, nth: u64, hit: u64) {
        let (graphs, steps) = (&self.synth.session.graphs, self.stretch.steps_on());
        let block = graphs.block(steps[index].site());
        let (start, length) = block.instructions().nth(nth as usize).unwrap_or_default();
        let mut sample = Sample::new(self.stamp, SampleKind::Instructions, block.address + start);
        (sample.length, sample.block, sample.flags) = (length, Some(steps[index].site()), self.stretch.mode);
        if start == block.last() {
            sample.flags |= block.shape.flags();
            if steps[index].taken() {
                sample.addr = self.stretch.address(steps[index + 1], graphs);
            } else if let Some(branch) = self.stretch.last_branch().filter(|_| index + 1 == self.stretch.exits().len())
            {
                (sample.addr, sample.flags) = (branch.to, branch.flags);
            }
        }
        let since = hit - std::mem::replace(&mut self.meter.last_hit, hit).min(hit);
        sample.period = if self.synth.ticks.is_some() { since } else { self.synth.instruction_period() };
        self.periodic(sample, StreamPoint::At(hit));
    }

    pub fn periodic(&mut self, sample: Sample<'_>, at: StreamPoint) {
        if self.synth.itrace.instructions {
            let ipc = self.read_meter(Gauge::Instructions, at);
            self.emit_with_stacks(Sample { ipc, ..sample });
        }
        if self.synth.itrace.cycles
            && let Some(counts) = self.read_meter(Gauge::Cycles, at)
        {
            self.emit_with_stacks(Sample { what: SampleKind::Cycles, period: counts.1, ipc: Some(counts), ..sample });
        }
    }

    #[inline]
    fn read_meter(&mut self, gauge: Gauge, at: StreamPoint) -> Option<(u64, u64)> {
        self.synth.counts_cycles().then(|| self.meter.read(gauge, at, self.synth.loose_cycles))?
    }

    /// Deals with the branches of these exits, which `before` instructions of the stream precede.
    #[inline]
    fn exits(&mut self, exits: Range<usize>, before: u64) {
        let (synth, itrace, graphs) = (self.synth, &self.synth.itrace, &self.synth.session.graphs);
        if exits.is_empty() {
            return;
        }
        if synth.history != 0 {
            self.scratch.branches.clear();
            history::collect(self.stretch, exits.clone(), graphs, synth.history, &mut self.scratch.branches);
            self.thread.history.extend(&mut self.scratch.branches, synth.history);
        }
        let all = itrace.branches && !itrace.calls && !itrace.returns;
        let is_plain = all && !synth.follows_calls() && !itrace.ipc && *self.skip == 0;
        let wants_turns = itrace.branches && !self.sink.takes_call_rets(self.stretch);
        if synth.follows_calls() && !all && !wants_turns && !itrace.ipc && itrace.skip == 0 {
            self.cross(exits.end);
        } else if (itrace.branches || synth.follows_calls())
            && !(is_plain && self.sink.branches(self.stretch, exits.clone()))
        {
            self.exits_one_by_one(exits, before, all);
        }
    }

    /// Follows the calls and returns among the exits before `end`.
    fn cross(&mut self, end: usize) {
        let itrace = &self.synth.itrace;
        let (calls, returns) = (itrace.branches && itrace.calls, itrace.branches && itrace.returns);
        loop {
            let Scratch { crossings, call_rets, .. } = &mut *self.scratch;
            let (stack, mut unusual) = (&mut self.thread.stack, None);
            let due = crossings.route(self.number).crossings[self.crossed..].iter();
            for crossing in due.take_while(|crossing| (crossing.index as usize) < end) {
                self.crossed += 1;
                let (source, is_return) = (crossing.source.function, crossing.way() == BranchKind::Return);
                let (is_wanted, function, address) = match crossing.way() {
                    BranchKind::Call => {
                        stack.call(crossing.at);
                        (calls, crossing.next.function, crossing.to)
                    }
                    BranchKind::Return if stack.return_to(crossing.to) => (returns, source, crossing.at),
                    // Arm's jump to a register has the flags of a return.
                    BranchKind::Jump if !(returns && self.stretch.exits()[crossing.index as usize].turns()) => continue,
                    BranchKind::Onward => continue,
                    _ => {
                        unusual = Some(crossing.taken(self.synth.session, self.stretch));
                        break;
                    }
                };
                if is_wanted {
                    call_rets.push(CallRetSample { is_return, source, function, address, depth: stack.depth() as u32 });
                }
            }
            if !call_rets.is_empty() {
                self.sink.call_rets(self.stamp, call_rets, crossings);
                call_rets.clear();
            }
            let Some(taken) = unusual else { return };
            taken.into_iter().for_each(|taken| self.branch(taken, StreamPoint::At(0)));
        }
    }

    fn exits_one_by_one(&mut self, exits: Range<usize>, mut at: u64, all: bool) {
        let (graphs, steps) = (&self.synth.session.graphs, self.stretch.steps_on());
        let mut chosen = std::mem::take(&mut self.scratch.chosen);
        let mut counted = exits.start;
        choose(steps, exits, all, &mut chosen);
        for &index in &chosen {
            if self.synth.itrace.ipc {
                let passed = &steps[std::mem::replace(&mut counted, index as usize + 1)..=index as usize];
                at += passed.iter().map(|step| u64::from(graphs.node(step.site()).shape().instructions())).sum::<u64>();
            }
            self.branch(Taken::of_step(self.stretch, index as usize, graphs), StreamPoint::At(at));
        }
        self.scratch.chosen = chosen;
    }

    #[inline]
    fn branch(&mut self, taken: Taken, at: StreamPoint) {
        let itrace = &self.synth.itrace;
        if self.synth.follows_calls()
            && let Some(next) = taken.as_move(self.stamp.task, &mut self.scratch.resolver)
        {
            self.thread.stack.apply(next, &mut self.scratch.resolver);
        }
        let breaks = self.synth.breaks;
        let wanted = itrace.calls && taken.flags.intersects(Flags::CALL | Flags::ASYNC | Flags::TRACE_END | breaks)
            || itrace.returns && taken.flags.intersects(Flags::RETURN | Flags::TRACE_BEGIN | breaks)
            || itrace.branches && !itrace.calls && !itrace.returns;
        if wanted && !self.skips() {
            let ipc = self.read_meter(Gauge::Branches, at);
            let sample = Sample::new(self.stamp, SampleKind::Branch, taken.from);
            let depth = self.depth();
            self.sink.sample(&Sample {
                addr: taken.to,
                flags: taken.flags,
                length: taken.length,
                block: taken.block,
                ipc,
                depth,
                ..sample
            });
        }
    }

    fn event(&mut self, event: &Event) {
        let itrace = &self.synth.itrace;
        let ends_history = self.synth.ends_history(Some(event));
        if ends_history {
            self.thread.history.clear();
        }
        if let Event::Branch(branch) = event {
            let is_undone = itrace.disjoint_stacks && self.thread.history.undo_interruption(branch);
            if self.synth.history != 0 && !ends_history && !is_undone {
                self.scratch.branches.clear();
                self.scratch.branches.push(history::entry_of(branch));
                self.thread.history.extend(&mut self.scratch.branches, self.synth.history);
            }
            let point = if branch.length == 0 { StreamPoint::After } else { StreamPoint::At };
            return self.branch(Taken::of_event(branch), point(self.stretch.first_instruction));
        }
        if self.synth.follows_calls()
            && let Some(next) = StackOp::of_event(self.stretch, &mut self.scratch.resolver)
        {
            self.thread.stack.apply(next, &mut self.scratch.resolver);
        }
        match event {
            Event::Gap(gap) if matches!(gap.cause, Cause::Unrecorded | Cause::LostData) => {}
            Event::Gap(gap) if gap.cause == Cause::Overflow && !itrace.overflow_errors => {}
            Event::Gap(gap) if itrace.errors => self.sink.gap(self.stamp, gap.cause, gap.address),
            Event::Note(address, note) => self.note(*address, note),
            _ => {}
        }
    }

    #[inline]
    pub fn skips(&mut self) -> bool {
        self.skip.checked_sub(1).map(|rest| *self.skip = rest).is_some()
    }

    #[inline]
    fn depth(&self) -> Option<usize> {
        self.synth.follows_calls().then(|| self.thread.stack.depth())
    }

    pub fn emit_with_stacks(&mut self, sample: Sample<'_>) {
        if !self.skips() {
            self.add_stacks_and_send(sample);
        }
    }

    #[inline]
    pub fn add_stacks_and_send(&mut self, sample: Sample<'_>) {
        let itrace = &self.synth.itrace;
        if itrace.callchains {
            let kernel_start = self.synth.session.machine.kernel_start();
            self.thread.stack.write_chain(sample.ip, itrace.callchain_size, kernel_start, &mut self.scratch.callchain);
        }
        let history = self.thread.history.newest_first();
        let branches = &history[..if itrace.branch_stacks { history.len().min(itrace.branch_stack_size) } else { 0 }];
        let callchain = itrace.callchains.then_some(&self.scratch.callchain[..]);
        self.sink.sample(&Sample { depth: self.depth(), callchain, branches, ..sample });
        if itrace.disjoint_stacks {
            self.thread.history.clear();
        }
    }
}
