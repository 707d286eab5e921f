//! Goes through a slice in order, and makes the samples that were asked for.

use std::ops::Range;

use unspool_flow::{Address, Cause, Event, Flags, Note};

use super::counters::CounterRecord;
use super::crossings::Way;
use super::meter::{Gauge, Meter, Point};
use super::moves::{Move, Taken, choose};
use super::threads::{Owner, Thread};
use super::{Carried, Leap, Sample, Samples, Scratch, Stamp, Synth, What, context, history};
use crate::decode::{Entry, Slice, Stretch};
use crate::recording::{self, Attr, Body, Record, sample_type};

pub struct Sampler<'r, 'a, S> {
    synth: &'r Synth<'a>,
    carried: &'r mut Carried,
    scratch: &'r mut Scratch<'a>,
    sink: &'r mut S,
}

impl<'r, 'a, S: Samples> Sampler<'r, 'a, S> {
    pub fn new(synth: &'r Synth<'a>, carried: &'r mut Carried, scratch: &'r mut Scratch<'a>, sink: &'r mut S) -> Self {
        Sampler { synth, carried, scratch, sink }
    }

    pub fn run(&mut self, slice: &Slice) {
        let (synth, session) = (self.synth, self.synth.session);
        let (follows_threads, is_metered) = (synth.follows_threads(), synth.is_metered());
        let (mut no_thread, mut no_meter) = (Thread::default(), Meter::default());
        let (mut stretches, is_plain) =
            (0, synth.makes_plain_branches() && !follows_threads && !synth.itrace.has_periodic_samples());
        for entry in slice.entries() {
            let stretch = match entry {
                Entry::Flow(stretch) => stretch,
                Entry::Record(index) => {
                    self.record(index, &session.recording.sideband.record(index));
                    continue;
                }
            };
            let number = stretches;
            stretches += 1;
            if stretch.event.is_none() && stretch.instructions == 0 {
                continue;
            }
            let stamp = Stamp::of_stretch(session, &stretch);
            // With a time on every branch, stretches are so short that all else would cost more than their lines.
            if is_plain && stretch.event.is_none() && self.sink.branches(&stamp, &stretch, 0..stretch.exits().len()) {
                continue;
            }
            let Carried { threads, meters, skip } = &mut *self.carried;
            let thread = if follows_threads { threads.get(Owner::of(&stamp)) } else { &mut no_thread };
            let meter = if is_metered { meters.entry(stretch.stream).or_default() } else { &mut no_meter };
            let (scratch, sink) = (&mut *self.scratch, &mut *self.sink);
            Flow { synth, stretch: &stretch, number, crossed: 0, stamp: &stamp, thread, meter, skip, scratch, sink }
                .run();
        }
    }

    fn record(&mut self, index: usize, record: &Record<'_>) {
        let stamp = Stamp::of_record(self.synth.session, index, record);
        match &record.body {
            Body::Sample(sample) => return self.recorded_sample(index, record, sample, &stamp),
            Body::Aux(aux) if aux.is_lossy() && self.synth.itrace.lost_errors => {
                self.sink.gap(&stamp, Cause::LostData, Address::NONE);
            }
            _ => {}
        }
        self.sink.record(index, record);
    }

    fn recorded_sample(&mut self, index: usize, record: &Record<'_>, recorded: &recording::Sample<'_>, stamp: &Stamp) {
        let (session, itrace) = (self.synth.session, &self.synth.itrace);
        let has = |field| record.origin.event.is_some_and(|event| session.recording.events[event].attr.samples(field));
        let Scratch { callchain, branches, .. } = &mut *self.scratch;
        callchain.clear();
        callchain.extend(recorded.callchain.iter());
        branches.clear();
        branches.extend(recorded.branch_stack.iter());

        let attr = record.origin.event.map(|event| &session.recording.events[event].attr);
        if attr.is_some_and(|attr| attr.branch_sample_type & Attr::BRANCH_CALL_STACK != 0)
            && let Some(mark) = callchain.iter().position(|address| *address == context::USER)
        {
            // The hardware has kept the calls in user space, where frame pointers may not have.
            let left_at = callchain.get(mark + 1).filter(|_| session.machine.is_kernel(recorded.ip));
            let innermost = left_at.copied().unwrap_or(recorded.ip.0);
            callchain.truncate(mark + 1);
            callchain.extend([innermost].into_iter().chain(branches.iter().map(|call| call.from.0)));
        }

        let late_chain = itrace.late_callchains && !has(sample_type::CALLCHAIN);
        let kernel_start = session.machine.kernel_start();
        if late_chain {
            let stack = &self.carried.threads.get(Owner::of(stamp)).stack;
            stack.write_late_chain(recorded.ip, itrace.callchain_size, kernel_start, callchain);
        }
        if itrace.late_branch_stacks && !has(sample_type::BRANCH_STACK) {
            let history = self.carried.threads.get(Owner::of(stamp)).history.before_sample(recorded.ip, kernel_start);
            branches.extend(history.iter().take(itrace.branch_stack_size));
        }
        self.sink.sample(&Sample {
            addr: recorded.addr,
            period: recorded.period,
            weight: recorded.weight,
            callchain: (late_chain || has(sample_type::CALLCHAIN)).then_some(callchain),
            branches,
            ..Sample::new(stamp, What::Recorded(index, record, recorded), recorded.ip)
        });
    }
}

/// A sampler at work on one stretch.
struct Flow<'r, 'a, S> {
    synth: &'r Synth<'a>,
    stretch: &'r Stretch<'r>,
    /// Its place among the stretches of its slice, and how many of its crossings are dealt with.
    number: usize,
    crossed: usize,
    stamp: &'r Stamp,
    thread: &'r mut Thread,
    meter: &'r mut Meter,
    skip: &'r mut u64,
    scratch: &'r mut Scratch<'a>,
    sink: &'r mut S,
}

impl<S: Samples> Flow<'_, '_, S> {
    #[inline]
    fn run(&mut self) {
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
        let mut sample = Sample::new(self.stamp, What::Instructions, block.address + start);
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
        self.periodic(sample, Point::At(hit));
    }

    fn periodic(&mut self, sample: Sample<'_>, at: Point) {
        if self.synth.itrace.instructions {
            let ipc = self.read_meter(Gauge::Instructions, at);
            self.emit_with_stacks(Sample { ipc, ..sample });
        }
        if self.synth.itrace.cycles
            && let Some(counts) = self.read_meter(Gauge::Cycles, at)
        {
            self.emit_with_stacks(Sample { what: What::Cycles, period: counts.1, ipc: Some(counts), ..sample });
        }
    }

    #[inline]
    fn read_meter(&mut self, gauge: Gauge, at: Point) -> Option<(u64, u64)> {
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
        let wants_turns = itrace.branches && !self.sink.takes_leaps(self.stretch);
        if synth.follows_calls() && !all && !wants_turns && !itrace.ipc && itrace.skip == 0 {
            self.cross(exits.end);
        } else if (itrace.branches || synth.follows_calls())
            && !(is_plain && self.sink.branches(self.stamp, self.stretch, exits.clone()))
        {
            self.exits_one_by_one(exits, before, all);
        }
    }

    /// Follows the calls and returns among the exits before `end`.
    fn cross(&mut self, end: usize) {
        let itrace = &self.synth.itrace;
        let (calls, returns) = (itrace.branches && itrace.calls, itrace.branches && itrace.returns);
        loop {
            let Scratch { crossings, leaps, .. } = &mut *self.scratch;
            let (stack, mut unusual) = (&mut self.thread.stack, None);
            let due = crossings.route(self.number).crossings[self.crossed..].iter();
            for crossing in due.take_while(|crossing| (crossing.index as usize) < end) {
                self.crossed += 1;
                let (source, is_return) = (crossing.source.function, crossing.way() == Way::Return);
                let (is_wanted, function, address) = match crossing.way() {
                    Way::Call => {
                        stack.call(crossing.at);
                        (calls, crossing.next.function, crossing.to)
                    }
                    Way::Return if stack.return_to(crossing.to) => (returns, source, crossing.at),
                    // Arm's jump to a register has the flags of a return.
                    Way::Jump if !(returns && self.stretch.exits()[crossing.index as usize].turns()) => continue,
                    Way::Onward => continue,
                    _ => {
                        unusual = Some(crossing.taken(self.synth.session, self.stretch));
                        break;
                    }
                };
                if is_wanted {
                    leaps.push(Leap { is_return, source, function, address, depth: stack.depth() as u32 });
                }
            }
            if !leaps.is_empty() {
                self.sink.leaps(self.stamp, leaps, crossings);
                leaps.clear();
            }
            let Some(taken) = unusual else { return };
            taken.into_iter().for_each(|taken| self.branch(taken, Point::At(0)));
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
            self.branch(Taken::of_step(self.stretch, index as usize, graphs), Point::At(at));
        }
        self.scratch.chosen = chosen;
    }

    #[inline]
    fn branch(&mut self, taken: Taken, at: Point) {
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
            let sample = Sample::new(self.stamp, What::Branch, taken.from);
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
            let point = if branch.length == 0 { Point::After } else { Point::At };
            return self.branch(Taken::of_event(branch), point(self.stretch.first_instruction));
        }
        if self.synth.follows_calls()
            && let Some(next) = Move::of_event(self.stretch, &mut self.scratch.resolver)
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

    fn note(&mut self, address: Address, note: &Note) {
        let itrace = &self.synth.itrace;
        let mut sample = Sample::new(self.stamp, What::Note(note), address);
        sample.flags = if address == Address::NONE { Flags::empty() } else { self.stretch.mode };
        let wanted = match note {
            Note::Visit => {
                return self.periodic(
                    Sample { what: What::Instructions, ..sample },
                    Point::After(self.stretch.first_instruction),
                );
            }
            // The frequency is told only once, so it is not skipped.
            Note::Frequency(_) if itrace.power => {
                return self.add_stacks_and_send(Sample { flags: Flags::empty(), ..sample });
            }
            Note::Sync(_) => {
                sample.flags = Flags::empty();
                itrace.power
            }
            Note::Wait(_) | Note::Sleep(_) | Note::Stopped { .. } | Note::Wake(_) => itrace.power,
            Note::Payload { .. } => itrace.payloads,
            Note::Transaction(flags) => {
                sample.flags |= if flags.contains(Flags::TX_ABORT) { *flags | Flags::BRANCH } else { *flags };
                itrace.transactions
            }
            Note::Interrupts { by, .. } => {
                (sample.addr, sample.flags) =
                    by.map_or((Address::NONE, sample.flags | Flags::INTERRUPTS_TOGGLED), |by| (by.to, by.flags));
                itrace.interrupts
            }
            Note::Control { .. } => itrace.interrupts,
            Note::Counter(items) => return self.counter(address, CounterRecord(items)),
            _ => false,
        };
        if wanted {
            self.emit_with_stacks(sample);
        }
    }

    #[cold]
    fn counter(&mut self, address: Address, record: CounterRecord<'_>) {
        let (session, itrace) = (self.synth.session, &self.synth.itrace);
        let stamp = record.stamp(session, self.stamp);
        for event in self.synth.counters.events(self.stretch.stream, stamp.time, record) {
            let attr = &session.recording.events[event].attr;
            let mut sample = record.sample(&stamp, event, attr, address);
            if self.skips() {
                continue;
            }
            let Scratch { callchain, branches, .. } = &mut *self.scratch;
            if itrace.callchains && attr.samples(sample_type::CALLCHAIN) {
                self.thread.stack.write_chain(
                    sample.ip,
                    itrace.callchain_size,
                    session.machine.kernel_start(),
                    callchain,
                );
                sample.callchain = Some(callchain);
            }
            if itrace.late_branch_stacks || attr.samples(sample_type::BRANCH_STACK) {
                branches.clear();
                branches.extend(record.branches());
                if branches.is_empty() && itrace.branch_stacks {
                    branches.extend(self.thread.history.newest_first().iter().take(itrace.branch_stack_size));
                }
                sample.branches = branches;
            }
            self.sink.sample(&sample);
        }
    }

    #[inline]
    fn skips(&mut self) -> bool {
        self.skip.checked_sub(1).map(|rest| *self.skip = rest).is_some()
    }

    #[inline]
    fn depth(&self) -> Option<usize> {
        self.synth.follows_calls().then(|| self.thread.stack.depth())
    }

    fn emit_with_stacks(&mut self, sample: Sample<'_>) {
        if !self.skips() {
            self.add_stacks_and_send(sample);
        }
    }

    #[inline]
    fn add_stacks_and_send(&mut self, sample: Sample<'_>) {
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
