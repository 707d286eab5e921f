//! Picks out the gaps that bear on a selected part of the flow, from a pass that decodes all of it.

use rustc_hash::FxHashMap;
use unspool_flow::{Cause, Event, Gap};

use crate::analysis::{Filter, Stamp};
use crate::decode::{Health, Session, Slice, Stretch};
use crate::recording::Nanos;

/// The last that a stream did before a range of time. If that is a gap, it reaches into the range.
#[derive(Clone, Copy)]
struct LastFlow {
    /// The stream's instructions, its time, and the position of a gap.
    order: (u64, Nanos, Option<u64>),
    gap: Option<Gap>,
}

/// The gaps of the selected CPUs, times and threads.
#[derive(Default)]
pub struct SelectedGaps {
    health: Health,
    lost_data: u64,
    /// By stream and the index of the range.
    before: FxHashMap<(usize, usize), LastFlow>,
}

impl SelectedGaps {
    pub fn add(&mut self, session: &Session, filter: &Filter, slice: &Slice) {
        if filter.looks_at_stamps() {
            slice.stretches().for_each(|it| self.add_stretch(session, filter, &it, &Stamp::of_stretch(session, &it)));
        }
    }

    #[inline]
    fn add_stretch(&mut self, session: &Session, filter: &Filter, stretch: &Stretch<'_>, stamp: &Stamp) {
        if !filter.selection.has_cpu(stamp.cpu) {
            return;
        }
        let gap = if let Some(Event::Gap(gap)) = stretch.event { Some(*gap) } else { None };
        // Trace that is lost may have been of any thread.
        let is_loss = |cause| {
            matches!(cause, Cause::Overflow | Cause::LostData | Cause::Dropped | Cause::BadPacket | Cause::Unsynced)
        };
        let wanted = gap.filter(|gap| is_loss(gap.cause) || filter.has_task(session, stamp));
        if filter.selection.has_time(stamp.time) {
            wanted.into_iter().for_each(|gap| self.note(stretch.stream, gap));
        } else if let Some(range) = filter.selection.times.iter().position(|range| stamp.time < *range.start())
            && (stretch.instructions != 0 || matches!(stretch.event, Some(Event::Gap(_) | Event::Branch(_))))
        {
            let is_open = |_: &Gap| stretch.instructions == 0;
            let position = gap.filter(is_open).map(|gap| gap.position);
            let order = (stretch.first_instruction + stretch.instructions, stamp.time, position);
            self.offer((stretch.stream, range), LastFlow { order, gap: wanted.filter(is_open) });
        }
    }

    fn note(&mut self, stream: usize, gap: Gap) {
        self.health.note(stream, gap);
        self.lost_data += u64::from(gap.cause == Cause::LostData);
    }

    fn offer(&mut self, key: (usize, usize), flow: LastFlow) {
        let last = self.before.entry(key).or_insert(flow);
        if flow.order >= last.order {
            *last = flow;
        }
    }

    fn merge(&mut self, other: SelectedGaps) {
        self.health.add(&other.health);
        self.lost_data += other.lost_data;
        other.before.into_iter().for_each(|(key, flow)| self.offer(key, flow));
    }

    /// Makes those of all workers the session's only gaps, if the filter selects a part.
    pub fn keep(session: &Session, filter: &Filter, workers: Vec<SelectedGaps>) {
        if filter.looks_at_stamps() {
            let mut all = SelectedGaps::default();
            workers.into_iter().for_each(|gaps| all.merge(gaps));
            session.keep_gaps(all.finish());
        }
    }

    fn finish(mut self) -> Health {
        for ((stream, _), last) in std::mem::take(&mut self.before) {
            last.gap.into_iter().for_each(|gap| self.note(stream, gap));
        }
        Health { lost_data: Some(self.lost_data), ..self.health }
    }
}
