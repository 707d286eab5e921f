//! The samples of what the hardware says beside the flow.

use unspool_flow::{Address, Flags, Note};

use super::StretchSampler;
use crate::recording::sample_type;
use crate::synth::meter::StreamPoint;
use crate::synth::pebs::PebsRecord;
use crate::synth::{Sample, SampleBuffers, SampleKind, Samples, Wanted};

impl<S: Samples> StretchSampler<'_, '_, S> {
    pub fn note(&mut self, address: Address, note: &Note) {
        let itrace = &self.synth.itrace;
        let mut sample = Sample::new(self.stamp, SampleKind::Note(note), address);
        sample.flags = if address == Address::NONE { Flags::empty() } else { self.stretch.mode };
        let wanted = match note {
            Note::Visit => {
                return self.periodic(
                    Sample { what: SampleKind::Instructions, ..sample },
                    StreamPoint::After(self.stretch.first_instruction),
                );
            }
            // The frequency is told only once, so it is not skipped.
            Note::Frequency(_) if itrace.wants(Wanted::POWER) => {
                return self.add_stacks_and_send(Sample { flags: Flags::empty(), ..sample });
            }
            Note::Sync(_) => {
                sample.flags = Flags::empty();
                itrace.wants(Wanted::POWER)
            }
            Note::Wait(_) | Note::Sleep(_) | Note::Stopped { .. } | Note::Wake(_) => itrace.wants(Wanted::POWER),
            Note::Payload { .. } => itrace.wants(Wanted::PAYLOADS),
            Note::Transaction(flags) => {
                sample.flags |= if flags.contains(Flags::TX_ABORT) { *flags | Flags::BRANCH } else { *flags };
                itrace.wants(Wanted::TRANSACTIONS)
            }
            Note::Interrupts { by, .. } => {
                (sample.addr, sample.flags) =
                    by.map_or((Address::NONE, sample.flags | Flags::INTERRUPTS_TOGGLED), |by| (by.to, by.flags));
                itrace.wants(Wanted::INTERRUPTS)
            }
            Note::Control { .. } => itrace.wants(Wanted::INTERRUPTS),
            Note::Counter(items) => return self.counter(address, PebsRecord(items)),
            _ => false,
        };
        if wanted {
            self.emit_with_stacks(sample);
        }
    }

    #[cold]
    fn counter(&mut self, address: Address, record: PebsRecord<'_>) {
        let (session, itrace) = (self.synth.session, &self.synth.itrace);
        let stamp = record.stamp(session, self.stamp);
        for event in self.synth.counters.events(self.stretch.stream, stamp.time, record) {
            let attr = &session.recording.events[event].attr;
            let mut sample = record.sample(&stamp, event, attr, address);
            if self.skips() {
                continue;
            }
            let has_chain = itrace.callchains.synthesised != 0 && attr.samples(sample_type::CALLCHAIN);
            if has_chain {
                self.write_chain(sample.ip);
            }
            let SampleBuffers { callchain, branches, .. } = &mut *self.buffers;
            sample.callchain = has_chain.then_some(callchain);
            if itrace.branch_stacks.recorded != 0 || attr.samples(sample_type::BRANCH_STACK) {
                branches.clear();
                branches.extend(record.branches());
                if branches.is_empty() && itrace.branch_stacks.synthesised != 0 {
                    branches.extend(self.history.newest_first().iter().take(itrace.branch_stacks.size()));
                }
                sample.branches = branches;
            }
            self.sink.sample(&sample);
        }
    }
}
