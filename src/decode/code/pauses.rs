//! When the kernel paused a trace at the request of another event, as `aux-action=pause` has it do.
//!
//! The trace shows such a pause as no more than an interrupt or a system call. Only that event's sample tells of it.

use rustc_hash::FxHashMap;

use crate::recording::{Recording, SidebandIndex, kind};

/// The moments of the pauses, in order.
#[derive(Default)]
pub struct Pauses {
    by_cpu: FxHashMap<u32, Vec<SidebandIndex>>,
    by_thread: FxHashMap<i32, Vec<SidebandIndex>>,
}

impl Pauses {
    /// `None` if no event can pause the trace.
    pub fn of(recording: &Recording) -> Option<Pauses> {
        recording.events.iter().find(|event| event.attr.pauses_trace())?;
        let mut pauses = Pauses::default();
        for (index, record) in recording.sideband.select(|kind| kind == kind::SAMPLE) {
            let (origin, moment) = (record.origin, SidebandIndex(index as u32 + 1));
            if origin.event.is_some_and(|event| recording.events[event].attr.pauses_trace()) {
                let cpu = origin.cpu.or_else(|| recording.sideband.place_of(origin.id)?.cpu);
                cpu.into_iter().for_each(|cpu| pauses.by_cpu.entry(cpu).or_default().push(moment));
                pauses.by_thread.entry(origin.tid).or_default().push(moment);
            }
        }
        Some(pauses)
    }

    /// The latest pause of this CPU or this thread up to `moment`.
    pub fn latest(&self, cpu: Option<u32>, tid: i32, moment: SidebandIndex) -> SidebandIndex {
        let lists = [cpu.and_then(|cpu| self.by_cpu.get(&cpu)), self.by_thread.get(&tid)].into_iter().flatten();
        let latest = lists.filter_map(|list| list[..list.partition_point(|pause| *pause <= moment)].last());
        latest.max().copied().unwrap_or_default()
    }
}
