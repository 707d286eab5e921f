//! The samples of one stretch: its instructions, branches and gaps.

use std::ops::Range;

use unspool_flow::{Address, BlockRef, Branch, Cause, Event, Flags, Step};

use super::call_ret::{CallRetCollector, ThunkReturn, shown_depth};
use crate::analysis::stack::{CallStack, ContextRules, StackObserver};
use crate::analysis::{FunctionId, Stamp, StretchEdges};
use crate::decode::Stretch;
use crate::synth::chain::write_chain;
use crate::synth::history::{self, History};
use crate::synth::meter::{Gauge, Meter, StreamPoint};
use crate::synth::{BranchRoute, Sample, SampleBuffers, SampleKind, Samples, Synth, Wanted};

/// A thread's stack on its way through one stretch.
pub struct StackFollower<'r, 'a> {
    pub stack: &'r mut CallStack,
    pub rules: ContextRules<'r, 'a>,
    /// The edges that are still to come.
    pub left: StretchEdges<'r>,
}

impl StackFollower<'_, '_> {
    /// Follows the edges of the exits before `end`.
    #[inline(always)]
    fn advance(&mut self, stretch: &Stretch<'_>, end: usize, observer: &mut impl StackObserver) {
        let edges = self.left.edges;
        let count = match edges.last() {
            Some(last) if (last.index as usize) < end => edges.len(),
            _ => edges.iter().take_while(|edge| (edge.index as usize) < end).count(),
        };
        self.left.edges = &edges[count..];
        self.stack.follow(stretch, &edges[..count], &mut self.rules, observer);
    }
}

/// A sampler at work on one stretch.
pub struct StretchSampler<'r, 'a, S> {
    pub synth: &'r Synth<'a>,
    pub stretch: &'r Stretch<'r>,
    pub stamp: &'r Stamp,
    /// `None` unless calls are followed.
    pub stack: Option<StackFollower<'r, 'a>>,
    pub history: &'r mut History,
    pub meter: &'r mut Meter,
    pub skip: &'r mut u64,
    pub buffers: &'r mut SampleBuffers,
    pub sink: &'r mut S,
}

impl<S: Samples> StretchSampler<'_, '_, S> {
    #[inline]
    pub fn run(&mut self) {
        if self.synth.history != 0 && history::has_flow(self.stretch) && !self.synth.history_migrates {
            self.history.move_to(self.stretch.stream);
        }
        if let Some(event) = self.stretch.event {
            self.meter.observe(self.stretch);
            self.event(event);
        }
        if self.stretch.instructions == 0 {
            return;
        }
        if let Some(StackFollower { stack, rules, left }) = &mut self.stack {
            stack.arrive(self.stretch, left.start, rules, &mut ());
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
            self.buffers.hits = hits;
        }
        self.exits(done.0..self.stretch.exits().len(), done.1);
        // The step that the stretch ends in may run on into another function.
        if let Some(follower) = self.stack.as_mut().filter(|follower| !follower.left.edges.is_empty()) {
            follower.advance(self.stretch, usize::MAX, &mut ());
        }
    }

    /// The instructions to sample, numbered from one along the stream.
    fn find_hits(&mut self) -> Vec<u64> {
        let mut hits = std::mem::take(&mut self.buffers.hits);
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
        if self.synth.itrace.wants(Wanted::INSTRUCTIONS) {
            let ipc = self.read_meter(Gauge::Instructions, at);
            self.emit_with_stacks(Sample { ipc, ..sample });
        }
        if self.synth.itrace.wants(Wanted::CYCLES)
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
        let (synth, graphs) = (self.synth, &self.synth.session.graphs);
        if exits.is_empty() {
            return;
        }
        if synth.history != 0 {
            self.buffers.branches.clear();
            history::collect(self.stretch, exits.clone(), graphs, synth.history, &mut self.buffers.branches);
            self.history.extend(&mut self.buffers.branches, synth.history);
        }
        match (synth.route, &mut self.stack) {
            (BranchRoute::Plain, _) if *self.skip == 0 && self.sink.branches(self.stretch, exits.clone()) => {}
            (BranchRoute::Unsampled, None) => {}
            (BranchRoute::Unsampled, Some(follower)) => follower.advance(self.stretch, exits.end, &mut ()),
            (BranchRoute::CallRet, Some(follower)) if self.sink.takes_call_rets(self.stretch) => {
                let (stretch, stamp, sink, gathered) =
                    (self.stretch, self.stamp, &mut *self.sink, &mut self.buffers.call_rets);
                let mut collector =
                    CallRetCollector { synth, stretch, stamp, gathered, sink, returning: ThunkReturn::default() };
                follower.advance(stretch, exits.end, &mut collector);
                collector.flush();
            }
            _ => self.exits_one_by_one(exits, before),
        }
    }

    fn exits_one_by_one(&mut self, exits: Range<usize>, mut at: u64) {
        let (graphs, steps) = (&self.synth.session.graphs, self.stretch.steps_on());
        let mut chosen = std::mem::take(&mut self.buffers.chosen);
        let mut counted = exits.start;
        choose(steps, exits.clone(), self.synth.wanted.contains(Flags::BRANCH), &mut chosen);
        for index in chosen.iter().map(|index| *index as usize) {
            if self.synth.itrace.ipc {
                let passed = &steps[std::mem::replace(&mut counted, index + 1)..=index];
                at += passed.iter().map(|step| u64::from(graphs.node(step.site()).shape().instructions())).sum::<u64>();
            }
            let mut returning = ThunkReturn::default();
            self.stack.iter_mut().for_each(|follower| follower.advance(self.stretch, index + 1, &mut returning));
            let branch = self.stretch.branch(index, graphs);
            self.branch(&branch, Some(steps[index].site()), returning.0, StreamPoint::At(at));
        }
        self.stack.iter_mut().for_each(|follower| follower.advance(self.stretch, exits.end, &mut ()));
        self.buffers.chosen = chosen;
    }

    #[inline]
    fn branch(&mut self, branch: &Branch, block: Option<BlockRef>, returning: Option<FunctionId>, at: StreamPoint) {
        let wanted = self.synth.wanted;
        if (wanted.contains(Flags::BRANCH) || wanted.intersects(branch.flags)) && !self.skips() {
            let (ipc, depth) = (self.read_meter(Gauge::Branches, at), self.depth());
            self.sink.sample(&Sample { ipc, depth, returning, ..Sample::of_branch(self.stamp, branch, block) });
        }
    }

    fn event(&mut self, event: &Event) {
        let itrace = &self.synth.itrace;
        if let Some(StackFollower { stack, rules, .. }) = &mut self.stack {
            stack.follow_event(self.stretch, rules, &mut ());
        }
        let ends_history = self.synth.ends_history(Some(event));
        if ends_history {
            self.history.clear();
        }
        if let Event::Branch(branch) = event {
            let is_undone = itrace.disjoint_stacks && self.history.undo_interruption(branch);
            if self.synth.history != 0 && !ends_history && !is_undone {
                self.buffers.branches.clear();
                self.buffers.branches.push(history::entry_of(branch));
                self.history.extend(&mut self.buffers.branches, self.synth.history);
            }
            let point = if branch.length == 0 { StreamPoint::After } else { StreamPoint::At };
            return self.branch(branch, None, None, point(self.stretch.first_instruction));
        }
        match event {
            Event::Gap(gap) if matches!(gap.cause, Cause::Unrecorded | Cause::LostData) => {}
            Event::Gap(gap) if gap.cause == Cause::Overflow && !itrace.wants(Wanted::OVERFLOW_ERRORS) => {}
            Event::Gap(gap) if itrace.wants(Wanted::ERRORS) => self.sink.gap(self.stamp, gap.cause, gap.address),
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
        self.stack.as_ref().map(|follower| shown_depth(follower.stack))
    }

    pub fn write_chain(&mut self, ip: Address) {
        let (size, kernel_start) = (self.synth.itrace.callchains.size(), self.synth.session.machine.kernel_start());
        if let Some(follower) = &self.stack {
            write_chain(follower.stack, ip, size, kernel_start, &mut self.buffers.callchain);
        }
    }

    pub fn emit_with_stacks(&mut self, sample: Sample<'_>) {
        if !self.skips() {
            self.add_stacks_and_send(sample);
        }
    }

    #[inline]
    pub fn add_stacks_and_send(&mut self, sample: Sample<'_>) {
        let itrace = &self.synth.itrace;
        if itrace.callchains.synthesised != 0 {
            self.write_chain(sample.ip);
        }
        let history = self.history.newest_first();
        let branches = &history[..history.len().min(itrace.branch_stacks.synthesised)];
        let callchain = (itrace.callchains.synthesised != 0).then_some(&self.buffers.callchain[..]);
        self.sink.sample(&Sample { depth: self.depth(), callchain, branches, ..sample });
        if itrace.disjoint_stacks {
            self.history.clear();
        }
    }
}

/// Lists the indices of the taken steps in `exits`, leaving out direct jumps unless `all`.
#[inline]
fn choose(steps: &[Step], exits: Range<usize>, all: bool, chosen: &mut Vec<u32>) {
    chosen.clear();
    for (chunk, first) in steps[exits.clone()].chunks(64).zip((exits.start as u32..).step_by(64)) {
        let mut mask = if all { Step::mask(chunk, Step::taken) } else { Step::mask(chunk, Step::turns) };
        chosen.extend((0..mask.count_ones()).map(|_| {
            let index = first + mask.trailing_zeros();
            mask &= mask - 1;
            index
        }));
    }
}
