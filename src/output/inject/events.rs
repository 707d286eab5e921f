//! The events of an injected recording: the recorded ones, then those that the trace yields.

use rustc_hash::FxHashSet;

use crate::recording::sample_type::{AUX, BRANCH_STACK, CALLCHAIN, IDENTIFIER, IP, RAW, TIME};
use crate::recording::{Attr, Event, Recording};
use crate::synth::{Itrace, SynthEvent};

/// New IDs start here, as perf's do, far from those that a kernel has given out.
const FIRST_ID: u64 = 1_000_000_000;

pub struct InjectedEvents {
    /// Each has an ID, which starts its samples and ends its other records.
    pub all: Vec<Event>,
    /// The records have times, and the trace has none that can be set against them.
    pub has_other_clock: bool,
    /// By [`SynthEvent`], an index into `all`.
    places: [Option<usize>; SynthEvent::ALL.len()],
}

impl InjectedEvents {
    pub fn new(recording: &Recording, itrace: &Itrace) -> InjectedEvents {
        let mut all = recording.events.clone();
        all.iter_mut().for_each(|event| adapt_recorded(&mut event.attr, itrace));
        let has_other_clock =
            recording.sideband.is_timed() && recording.trace.is_some() && !recording.has_common_time();
        let places = SynthEvent::ALL.map(|kind| {
            kind.is_made(recording, itrace).then(|| {
                let mut event = kind.describe(recording, itrace);
                let attr = &mut event.attr;
                attr.sample_type |= if attr.kind == SynthEvent::ATTR_TYPE { RAW } else { 0 };
                attr.sample_type |= if has_other_clock { TIME } else { 0 };
                attr.branch_sample_type = if attr.samples(BRANCH_STACK) { Attr::BRANCH_ANY } else { 0 };
                all.push(event);
                all.len() - 1
            })
        });
        let taken: FxHashSet<u64> = all.iter().flat_map(|event| &event.ids).copied().collect();
        let mut free = (FIRST_ID..).filter(|id| !taken.contains(id));
        for event in &mut all {
            event.attr.sample_type |= IDENTIFIER;
            if event.ids.is_empty() {
                event.ids.extend(free.next());
            }
        }
        InjectedEvents { all, has_other_clock, places }
    }

    #[inline]
    pub fn synthesized(&self, kind: SynthEvent) -> Option<&Event> {
        Some(&self.all[self.places[kind as usize]?])
    }
}

/// Its samples lose their piece of trace, and gain the stacks that `G` and `L` make.
fn adapt_recorded(attr: &mut Attr, itrace: &Itrace) {
    (attr.sample_type, attr.aux_sample_size) = (attr.sample_type & !AUX, 0);
    if itrace.callchains.recorded != 0 && attr.samples(IP) {
        attr.sample_type |= CALLCHAIN;
    }
    if itrace.branch_stacks.recorded != 0 && attr.samples(IP) && !attr.samples(BRANCH_STACK) {
        (attr.sample_type, attr.branch_sample_type) = (attr.sample_type | BRANCH_STACK, Attr::BRANCH_ANY);
    }
}
