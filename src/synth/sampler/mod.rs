//! Goes through a slice in order, and makes the samples that were asked for.

mod call_ret;
mod flow;
mod notes;

use unspool_flow::{Address, Cause};

use self::flow::{StackFollower, StretchSampler};
use super::chain::write_late_chain;
use super::history::History;
use super::meter::Meter;
use super::{BranchRoute, Carried, Sample, SampleBuffers, SampleKind, Samples, Scratch, Synth, context};
use crate::analysis::{Stamp, ThreadKey};
use crate::decode::{Slice, SliceEntry};
use crate::recording::{self, Attr, Body, Record, sample_type};
use crate::synth::Wanted;

/// Makes the samples of one slice.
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
        let (mut no_history, mut no_meter) = (History::default(), Meter::default());
        let (mut stretches, is_plain) = (
            0,
            synth.route == BranchRoute::Plain
                && synth.itrace.skip == 0
                && !follows_threads
                && !synth.itrace.has_periodic_samples(),
        );
        for entry in slice.entries() {
            let stretch = match entry {
                SliceEntry::Flow(stretch) => stretch,
                SliceEntry::Record(index) => {
                    self.record(index, &session.recording.sideband.record(index));
                    continue;
                }
            };
            let number = stretches;
            stretches += 1;
            if stretch.event.is_none() && stretch.instructions == 0 {
                continue;
            }
            // With a time on every branch, stretches are so short that all else would cost more than their lines.
            if is_plain && stretch.event.is_none() && self.sink.branches(&stretch, 0..stretch.exits().len()) {
                continue;
            }
            let stamp = Stamp::of_stretch(session, &stretch);
            let Carried { histories, stacks, meters, skip } = &mut *self.carried;
            let Scratch { context, edges, buffers } = &mut *self.scratch;
            let thread = || ThreadKey::of(session, &stamp);
            let stack = synth.follows_calls().then(|| {
                let (stack, rules) = stacks.of(thread(), context);
                StackFollower { stack, rules, left: edges.of(number) }
            });
            let history = if synth.history != 0 { histories.of(thread()) } else { &mut no_history };
            let meter = if is_metered { meters.entry(stretch.stream).or_default() } else { &mut no_meter };
            let (stretch, stamp, sink) = (&stretch, &stamp, &mut *self.sink);
            StretchSampler { synth, stretch, stamp, stack, history, meter, skip, buffers, sink }.run();
        }
    }

    fn record(&mut self, index: usize, record: &Record<'_>) {
        let stamp = Stamp::of_record(self.synth.session, index, record);
        match &record.body {
            Body::Sample(sample) => return self.recorded_sample(index, record, sample, &stamp),
            Body::Aux(aux) if aux.is_lossy() && self.synth.itrace.wants(Wanted::LOST_ERRORS) => {
                self.sink.gap(&stamp, Cause::LostData, Address::NONE);
            }
            _ => {}
        }
        self.sink.record(index, record);
    }

    fn recorded_sample(
        &mut self,
        index: usize,
        record: &Record<'_>,
        recorded: &recording::RecordedSample<'_>,
        stamp: &Stamp,
    ) {
        let (session, itrace) = (self.synth.session, &self.synth.itrace);
        let has = |field| record.origin.event.is_some_and(|event| session.recording.events[event].attr.samples(field));
        let SampleBuffers { callchain, branches, .. } = &mut self.scratch.buffers;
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

        let late_chain = itrace.callchains.recorded != 0 && !has(sample_type::CALLCHAIN);
        let kernel_start = session.machine.kernel_start();
        if late_chain {
            let stack = self.carried.stacks.stack(ThreadKey::of(session, stamp));
            write_late_chain(stack, recorded.ip, itrace.callchains.size(), kernel_start, callchain);
        }
        if itrace.branch_stacks.recorded != 0 && !has(sample_type::BRANCH_STACK) {
            let history =
                self.carried.histories.of(ThreadKey::of(session, stamp)).before_sample(recorded.ip, kernel_start);
            branches.extend(history.iter().take(itrace.branch_stacks.size()));
        }
        self.sink.sample(&Sample {
            addr: recorded.addr,
            period: recorded.period,
            weight: recorded.weight,
            callchain: (late_chain || has(sample_type::CALLCHAIN)).then_some(callchain),
            branches,
            ..Sample::new(stamp, SampleKind::Recorded(index, record, recorded), recorded.ip)
        });
    }
}
