//! Copies a record for an event whose samples have gained or lost fields.

use super::encode::{MOST_RECORD_BYTES, Put, record};
use crate::recording::io::cursor::ByteCursor;
use crate::recording::perf::records::events::bytes_of;
use crate::recording::perf::records::sample::skip_counts;
use crate::recording::sample_type::*;
use crate::recording::{Attr, Body, BranchEntry, Event, Record, RecordedSample};

impl Record<'_> {
    /// Appends this record, which `old` wrote as `raw`, as `new` would have. `new` may add an identifier, a call
    /// chain and a branch stack, and drop the piece of trace. New stacks are cut to what fits.
    pub fn amend(
        &self,
        out: &mut Vec<u8>,
        raw: &[u8],
        old: &Attr,
        new: &Event,
        chain: &[u64],
        branches: &[BranchEntry],
    ) {
        let gains = |field| new.attr.samples(field) && !old.samples(field);
        let id = if self.origin.id == 0 { new.ids.first().copied().unwrap_or(0) } else { self.origin.id };
        let (Some(kind), Some(body)) = (ByteCursor(raw).u32(), raw.get(8..)) else { return };
        // Only a record with no room for another word is lost.
        let Some(room) = MOST_RECORD_BYTES.checked_sub(raw.len() + 8 * usize::from(gains(IDENTIFIER))) else { return };
        let Body::Sample(sample) = &self.body else {
            return record(out, kind, self.misc, |out| {
                out.extend(body);
                out.words((gains(IDENTIFIER) && old.sample_id_all()).then_some(id).as_slice());
            });
        };
        let counts = 8 * (usize::from(gains(CALLCHAIN)) + usize::from(gains(BRANCH_STACK)));
        let (Some([head, middle, tail]), Some(room)) = (split(sample, old, body), room.checked_sub(counts)) else {
            return;
        };
        let chain = &chain[..if gains(CALLCHAIN) { chain.len().min(room / 8) } else { 0 }];
        let branches = &branches[..branches.len().min((room - 8 * chain.len()) / 24)];
        record(out, kind, self.misc, |out| {
            out.words(gains(IDENTIFIER).then_some(id).as_slice());
            out.extend(head);
            if gains(CALLCHAIN) {
                out.words(&[chain.len() as u64]);
                out.words(chain);
            }
            out.extend(middle);
            if gains(BRANCH_STACK) {
                out.words(&[branches.len() as u64]);
                branches.iter().for_each(|branch| out.words(&[branch.from.0, branch.to.0, branch.flags.0]));
            }
            let trace = if old.samples(AUX) && !new.attr.samples(AUX) { 8 + sample.aux.len() } else { 0 };
            out.extend(&tail[..tail.len().saturating_sub(trace)]);
        });
    }
}

/// Cuts a sample's body where its call chain starts and where its branch stack does.
fn split<'a>(sample: &RecordedSample<'_>, attr: &Attr, body: &'a [u8]) -> Option<[&'a [u8]; 3]> {
    let mut rest =
        ByteCursor::at(body, bytes_of(attr, IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID | CPU | PERIOD));
    if attr.samples(READ) {
        skip_counts(&mut rest, attr.read_format)?;
    }
    let chain = usize::from(attr.samples(CALLCHAIN)) * (8 + 8 * sample.callchain.iter().count());
    let raw = usize::from(attr.samples(RAW)) * (4 + sample.raw.len());
    let (middle, tail) = rest.0.split_at_checked(chain + raw)?;
    Some([&body[..body.len() - rest.0.len()], middle, tail])
}
