//! How each event of a recording prints: its name, and those of the chosen fields that it has.

use super::fields::{EventType, FieldChoices, Fields};
use crate::decode::Session;
use crate::recording::{Attr, Event, Recording, sample_type};
use crate::synth::{Itrace, SampleKind, SynthEvent};

pub struct EventLayout {
    pub fields: Fields,
    pub name: String,
    /// The name, padded to the longest, and a colon.
    pub label: String,
    /// It prints as `from => to`.
    pub is_branch: bool,
    /// Its `addr` is an address of code, or of a page, and gets a symbol.
    pub symbolises_addr: bool,
    /// Its addresses go on lines of their own.
    pub has_callchain: bool,
    /// Its branch stacks leave out no kind of branch.
    pub has_every_branch: bool,
}

pub struct EventLayouts {
    recorded: Vec<EventLayout>,
    synthesized: Vec<EventLayout>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unprintable {
    #[error("samples of `{event}` have no `{field}`; leave it out of -F{remedy}")]
    Lacks { event: String, field: String, remedy: &'static str },
    #[error("-F symoff needs sym too")]
    OffsetWithoutSymbol,
    #[error("-F srcline and srccode need ip too")]
    SourceWithoutAddress,
    #[error("-F {0} needs branch stacks with every branch; record with `perf record -b`, or record a trace")]
    NoBranchStacks(String),
}

/// Fields that need something in a sample, and whether perf prints them regardless if they are named for a trace.
const NEEDS: [(Fields, u64, bool); 6] = [
    (Fields::IP, sample_type::IP, false),
    (Fields::ADDR, sample_type::ADDR, true),
    (Fields::WEIGHT, sample_type::WEIGHT | sample_type::WEIGHT_STRUCT, true),
    (Fields::TID.union(Fields::PID), sample_type::TID, false),
    (Fields::TIME, sample_type::TIME, false),
    (Fields::CPU, sample_type::CPU, true),
];

fn type_of(recording: &Recording, attr: &Attr) -> EventType {
    let is_core =
        |(kind, name): &(u32, String)| *kind == attr.kind && (name.starts_with("cpu") || name.starts_with("armv"));
    match attr.kind {
        0..=Attr::BREAKPOINT => EventType::ALL[attr.kind as usize],
        SynthEvent::ATTR_TYPE => EventType::Synthesized,
        _ if recording.header.pmu_mappings.iter().any(is_core) => EventType::Raw,
        _ => EventType::Other,
    }
}

/// A stack that was made from a trace states no kinds.
fn has_every_branch(attr: &Attr) -> bool {
    attr.branch_sample_type & !Attr::BRANCH_HW_INDEX == 0 || attr.branch_sample_type & Attr::BRANCH_ANY != 0
}

/// The fields of a type are decided by its first event, as in perf.
fn fields_of(
    session: &Session,
    kind: EventType,
    first: Option<&Event>,
    choices: &FieldChoices,
) -> Result<Fields, Unprintable> {
    let choice = choices.of(kind);
    let mut fields = choice.fields;
    fields.set(Fields::DSO, fields.intersects(Fields::DSO | Fields::DSOFF));
    let Some(event) = first else { return Ok(fields) };
    if fields.contains(Fields::SYMOFF) && !fields.contains(Fields::SYM) {
        return Err(Unprintable::OffsetWithoutSymbol);
    }
    if fields.intersects(Fields::SRCLINE | Fields::SRCCODE) && !fields.contains(Fields::IP) {
        return Err(Unprintable::SourceWithoutAddress);
    }
    let trace = session.recording.trace.as_ref();
    let can_list = |Event { attr, .. }: &Event| attr.samples(sample_type::BRANCH_STACK) && has_every_branch(attr);
    if fields.intersects(Fields::LISTINGS) && trace.is_none() && !session.recording.events.iter().any(can_list) {
        return Err(Unprintable::NoBranchStacks((fields & Fields::LISTINGS).names()));
    }
    for (field, needed, optional) in NEEDS.into_iter().filter(|(_, needed, _)| !event.attr.samples(*needed)) {
        let named = choice.named & field;
        // The trace has a time of its own even where the records have none.
        let has_own_time = needed == sample_type::TIME && trace.is_some_and(|trace| trace.has_timestamps());
        if named.is_empty() {
            fields -= field;
        } else if !(optional && trace.is_some() || has_own_time) {
            let remedy = if field == Fields::TIME { ", or record with --timestamp" } else { "" };
            return Err(Unprintable::Lacks { event: event.name.clone(), field: named.names(), remedy });
        }
    }
    if kind == EventType::Tracepoint && !choice.changed && event.attr.samples(sample_type::CALLCHAIN) {
        fields |= Fields::IP | Fields::SYM | Fields::SYMOFF | Fields::DSO;
    }
    Ok(fields)
}

impl EventLayouts {
    pub fn new(
        session: &Session,
        itrace: &Itrace,
        choices: &FieldChoices,
        callchains: bool,
    ) -> Result<EventLayouts, Unprintable> {
        let recording = &session.recording;
        let synthesized =
            SynthEvent::ALL.map(|event| (event.describe(recording, itrace), event.is_made(recording, itrace)));
        let made = synthesized.iter().filter(|(_, is_made)| *is_made).map(|(event, _)| event);
        let events: Vec<&Event> = recording.events.iter().chain(made).collect();
        let width = events.iter().map(|event| event.name.len()).max().unwrap_or(0);

        let mut fields = Vec::new();
        for kind in EventType::ALL {
            let is_dummy = |attr: &Attr| (attr.kind, attr.config) == (Attr::SOFTWARE, 9);
            let first = events.iter().find(|event| type_of(recording, &event.attr) == kind && !is_dummy(&event.attr));
            fields.push(fields_of(session, kind, first.copied(), choices)?);
        }
        let layout = |Event { name, attr, .. }: &Event| {
            let kind = type_of(recording, attr);
            let is_branch = attr.kind == Attr::HARDWARE && attr.config & 4 != 0 && attr.sample_period == 1;
            let is_fault = attr.kind == Attr::SOFTWARE && matches!(attr.config, 2 | 5 | 6);
            let shows_target = is_branch && attr.samples(sample_type::ADDR) && !choices.of(kind).changed;
            let gets_chain = itrace.callchains.recorded != 0
                && kind != EventType::Synthesized
                && attr.samples(sample_type::IP)
                && !is_branch;
            EventLayout {
                fields: fields[kind as usize] | if shows_target { Fields::ADDR } else { Fields::empty() },
                name: name.clone(),
                has_every_branch: has_every_branch(attr),
                label: format!("{name:>width$}: "),
                is_branch,
                symbolises_addr: is_branch || is_fault,
                has_callchain: callchains && (attr.samples(sample_type::CALLCHAIN) || gets_chain),
            }
        };
        let own = |event: &Event| EventLayout {
            has_callchain: callchains && event.attr.samples(sample_type::CALLCHAIN),
            ..layout(event)
        };
        Ok(EventLayouts {
            recorded: recording.events.iter().map(layout).collect(),
            synthesized: synthesized.iter().map(|(event, _)| own(event)).collect(),
        })
    }

    /// A record whose event is unknown goes by the first.
    pub fn of_event(&self, event: Option<usize>) -> Option<&EventLayout> {
        self.recorded.get(event.unwrap_or(0))
    }

    #[inline]
    pub fn of_sample(&self, what: &SampleKind<'_>) -> Option<&EventLayout> {
        match what {
            SampleKind::Recorded(_, record, _) => self.of_event(record.origin.event),
            SampleKind::Counter(event) => self.of_event(Some(*event)),
            _ => Some(&self.synthesized[SynthEvent::of(what)? as usize]),
        }
    }
}
