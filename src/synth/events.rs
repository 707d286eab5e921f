//! The events that synthesised samples belong to, as perf names and describes them.

use unspool_flow::Note;

use super::{Itrace, Period, SampleKind};
use crate::recording::{Attr, Event, Hardware, Recording, sample_type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SynthEvent {
    Branches,
    Instructions,
    Cycles,
    Transactions,
    Ptwrite,
    Cbr,
    Psb,
    Mwait,
    Pwre,
    Exstop,
    Pwrx,
    Evt,
    Iflag,
}

use super::Wanted;
use SynthEvent as E;

impl SynthEvent {
    /// perf's own `type` for events that no counter has.
    pub const ATTR_TYPE: u32 = 1 << 31;
    /// In the order in which perf declares them.
    pub const ALL: [SynthEvent; 13] = [
        E::Branches,
        E::Instructions,
        E::Cycles,
        E::Transactions,
        E::Ptwrite,
        E::Cbr,
        E::Psb,
        E::Mwait,
        E::Pwre,
        E::Exstop,
        E::Pwrx,
        E::Evt,
        E::Iflag,
    ];

    #[inline]
    pub fn of(what: &SampleKind<'_>) -> Option<SynthEvent> {
        Some(match what {
            SampleKind::Branch => E::Branches,
            SampleKind::Instructions => E::Instructions,
            SampleKind::Cycles => E::Cycles,
            SampleKind::Note(Note::Transaction(_)) => E::Transactions,
            SampleKind::Note(Note::Payload { .. }) => E::Ptwrite,
            SampleKind::Note(Note::Frequency(_)) => E::Cbr,
            SampleKind::Note(Note::Sync(_)) => E::Psb,
            SampleKind::Note(Note::Wait(_)) => E::Mwait,
            SampleKind::Note(Note::Sleep(_)) => E::Pwre,
            SampleKind::Note(Note::Stopped { .. }) => E::Exstop,
            SampleKind::Note(Note::Wake(_)) => E::Pwrx,
            SampleKind::Note(Note::Control { .. }) => E::Evt,
            SampleKind::Note(Note::Interrupts { .. }) => E::Iflag,
            SampleKind::Note(_) | SampleKind::Counter(_) | SampleKind::Recorded(..) => return None,
        })
    }

    /// Whether it was asked for and the trace can have it.
    pub fn is_made(self, recording: &Recording, itrace: &Itrace) -> bool {
        let Some(trace) = &recording.trace else { return false };
        let intel = |has: fn(&crate::recording::PtSetup) -> bool| matches!(&trace.hardware, Hardware::IntelPt(setup) if has(setup));
        match self {
            E::Branches => itrace.has_branches(),
            E::Instructions => itrace.wants(Wanted::INSTRUCTIONS),
            E::Cycles => itrace.wants(Wanted::CYCLES),
            E::Transactions => itrace.wants(Wanted::TRANSACTIONS) && intel(|_| true),
            E::Ptwrite => itrace.wants(Wanted::PAYLOADS) && intel(|_| true),
            E::Cbr | E::Psb => itrace.wants(Wanted::POWER) && intel(|_| true),
            E::Mwait | E::Pwre | E::Exstop | E::Pwrx => {
                itrace.wants(Wanted::POWER) && intel(|setup| setup.power_events)
            }
            E::Evt => itrace.wants(Wanted::INTERRUPTS) && intel(|setup| setup.event_trace),
            E::Iflag => itrace.wants(Wanted::INTERRUPTS) && intel(|setup| setup.cap_event_trace),
        }
    }

    /// Its name and attributes. It has no IDs, and its attributes no raw form.
    pub fn describe(self, recording: &Recording, itrace: &Itrace) -> Event {
        let (name, kind, config) = match self {
            E::Branches => ("branches", Attr::HARDWARE, 4),
            E::Instructions => ("instructions", Attr::HARDWARE, 1),
            E::Cycles => ("cycles", Attr::HARDWARE, 0),
            E::Transactions => ("transactions", Attr::HARDWARE, 1),
            E::Ptwrite => ("ptwrite", E::ATTR_TYPE, 0),
            E::Mwait => ("mwait", E::ATTR_TYPE, 1),
            E::Pwre => ("pwre", E::ATTR_TYPE, 2),
            E::Exstop => ("exstop", E::ATTR_TYPE, 3),
            E::Pwrx => ("pwrx", E::ATTR_TYPE, 4),
            E::Cbr => ("cbr", E::ATTR_TYPE, 5),
            E::Psb => ("psb", E::ATTR_TYPE, 6),
            E::Evt => ("evt", E::ATTR_TYPE, 7),
            E::Iflag => ("iflag", E::ATTR_TYPE, 8),
        };
        let trace = recording.trace.as_ref();
        let source = trace.and_then(|trace| recording.events.get(trace.event?)).map(|event| &event.attr);
        // exclude_user, exclude_kernel, exclude_hv, sample_id_all, exclude_host and exclude_guest.
        const INHERITED_FLAGS: u64 = 0b111 << 4 | 0b111 << 18;
        let is_periodic = matches!(self, E::Instructions | E::Cycles);
        let sample_period = match itrace.period {
            _ if !is_periodic => 1,
            Period::Instructions(count) | Period::Ticks(count) => count,
            Period::Nanoseconds(span) => trace.map_or(span, |trace| trace.clock.span_to_ticks(span)),
        };
        let attr = Attr {
            kind,
            config,
            sample_period,
            sample_type: self.sample_type(recording, source, itrace),
            flags: source.map_or(0, |source| source.flags & INHERITED_FLAGS),
            ..Attr::parse(&[])
        };
        let name = if is_periodic || self == E::Branches { attr.default_name() } else { name.into() };
        Event { name, attr, ids: Vec::new() }
    }

    fn sample_type(self, recording: &Recording, source: Option<&Attr>, itrace: &Itrace) -> u64 {
        use sample_type::*;
        let trace = recording.trace.as_ref();
        let when = |on: bool, fields: u64| if on { fields } else { 0 };
        let is_branch = self == E::Branches;
        let has_cpu = trace.is_some_and(|trace| trace.per_cpu) && source.is_none_or(|source| source.samples(CPU));
        IP | TID
            | source.map_or(0, |source| source.sample_type & (ID | STREAM_ID | IDENTIFIER))
            | when(trace.is_some_and(|trace| trace.has_time()), TIME)
            | when(has_cpu, CPU)
            | when(is_branch, ADDR)
            | when(matches!(self, E::Branches | E::Instructions | E::Cycles), PERIOD)
            | when(!is_branch && itrace.callchains.synthesised != 0, CALLCHAIN)
            | when(!is_branch && itrace.branch_stacks.synthesised != 0, BRANCH_STACK)
    }
}
