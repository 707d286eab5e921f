//! Samples of `perf record --call-graph dwarf`. They hold a copy of the user stack in place of the callers there, and
//! that copy is not unwound.

use crate::recording::{Record, Recording, kind, sample_type};
use crate::synth::{Sample, SampleKind, context};

pub const MISSING_CALLERS: &str = "callers in user space are missing, since the stacks that --call-graph dwarf copied \
    are not unwound; record with --call-graph fp or lbr, or use perf for those";

fn has_copied_stack(recording: &Recording, record: &Record<'_>) -> bool {
    record.origin.event.is_some_and(|event| recording.events[event].attr.samples(sample_type::STACK_USER))
}

/// Whether any sample's callers are in such a copy.
pub fn lacks_callers(recording: &Recording) -> bool {
    let mut samples = recording.sideband.select(|it| it == kind::SAMPLE);
    recording.events.iter().any(|event| event.attr.samples(sample_type::STACK_USER))
        && samples.any(|(_, record)| has_copied_stack(recording, &record))
}

/// The sample's own address, if unwinding would have begun its `chain` with that.
pub fn first_frame(recording: &Recording, sample: &Sample<'_>, chain: &[u64]) -> Option<u64> {
    let is_copied = matches!(sample.what, SampleKind::Recorded(_, record, _) if has_copied_stack(recording, record));
    (is_copied && chain.iter().all(|word| *word >= context::LOWEST)).then_some(sample.ip.0)
}
