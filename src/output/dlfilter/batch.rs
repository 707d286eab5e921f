//! Samples, gaps and records that wait for the filter's turn.

use std::ops::Range;

use unspool_flow::{Address, Cause, Note};

use super::Selected;
use crate::analysis::Stamp;
use crate::decode::Session;
use crate::recording::{Body, BranchEntry, Nanos, SidebandIndex};
use crate::synth::{Sample, SampleKind};

/// A batch of this many bytes is full.
const MOST_BYTES: usize = 8 << 20;

/// What a [`HeldSample`] sample has in place of its own stamp.
static NO_STAMP: std::sync::LazyLock<Stamp> = std::sync::LazyLock::new(|| Stamp {
    task: crate::decode::Task::new(None, SidebandIndex(0)),
    pid: -1,
    tid: -1,
    cpu: None,
    time: Nanos(0),
});

enum HeldKind {
    Plain(SampleKind<'static>),
    Note(Box<Note>),
    Recorded(usize),
}

/// A sample that borrows nothing.
pub struct HeldSample {
    stamp: Stamp,
    kind: HeldKind,
    values: Sample<'static>,
    callchain: Option<Range<u32>>,
    branches: Range<u32>,
    pub selected: Selected,
}

#[expect(clippy::large_enum_variant, reason = "nearly all items are samples")]
pub enum BatchItem {
    Sample(HeldSample),
    Gap(Stamp, Cause, Address),
    Record(usize),
}

#[derive(Default)]
pub struct FilterBatch {
    pub items: Vec<BatchItem>,
    callchains: Vec<u64>,
    branches: Vec<BranchEntry>,
}

fn append<T: Copy>(all: &mut Vec<T>, more: &[T]) -> Range<u32> {
    all.extend_from_slice(more);
    (all.len() - more.len()) as u32..all.len() as u32
}

fn part<'a, T>(all: &'a [T], range: &Range<u32>) -> &'a [T] {
    &all[range.start as usize..range.end as usize]
}

impl FilterBatch {
    pub fn hold(&mut self, sample: &Sample<'_>, selected: Selected) {
        let kind = match sample.what {
            SampleKind::Branch => HeldKind::Plain(SampleKind::Branch),
            SampleKind::Instructions => HeldKind::Plain(SampleKind::Instructions),
            SampleKind::Cycles => HeldKind::Plain(SampleKind::Cycles),
            SampleKind::Counter(event) => HeldKind::Plain(SampleKind::Counter(event)),
            SampleKind::Note(note) => HeldKind::Note(Box::new(note.clone())),
            SampleKind::Recorded(index, ..) => HeldKind::Recorded(index),
        };
        let Sample { ip, addr, flags, period, weight, length, block, ipc, depth, returning, .. } = *sample;
        let (stamp, what, callchain, branches) = (&*NO_STAMP, SampleKind::Branch, None, &[][..]);
        self.items.push(BatchItem::Sample(HeldSample {
            stamp: *sample.stamp,
            kind,
            values: Sample {
                stamp,
                what,
                ip,
                addr,
                flags,
                period,
                weight,
                length,
                block,
                ipc,
                depth,
                returning,
                callchain,
                branches,
            },
            callchain: sample.callchain.map(|chain| append(&mut self.callchains, chain)),
            branches: append(&mut self.branches, sample.branches),
            selected,
        }));
    }

    /// Shows `visit` the sample as it was.
    pub fn with_sample<R: Default>(
        &self,
        session: &Session,
        held: &HeldSample,
        visit: impl FnOnce(&Sample<'_>) -> R,
    ) -> R {
        let record;
        let what = match &held.kind {
            HeldKind::Plain(what) => *what,
            HeldKind::Note(note) => SampleKind::Note(note),
            HeldKind::Recorded(index) => {
                record = session.recording.sideband.record(*index);
                let Body::Sample(recorded) = &record.body else { return R::default() };
                SampleKind::Recorded(*index, &record, recorded)
            }
        };
        let callchain = held.callchain.as_ref().map(|range| part(&self.callchains, range));
        visit(&Sample {
            stamp: &held.stamp,
            what,
            callchain,
            branches: part(&self.branches, &held.branches),
            ..held.values
        })
    }

    pub fn is_full(&self) -> bool {
        size_of_val(&*self.items) + size_of_val(&*self.callchains) + size_of_val(&*self.branches) > MOST_BYTES
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.callchains.clear();
        self.branches.clear();
    }
}
