//! When tracing started, which narrows down when a piece of untimed trace ran.

use std::collections::BTreeMap;
use std::ops::Range;

use super::perf::records::kind;
use super::{Body, Bound, Sideband, SidebandIndex, Stream};

/// The records that say that tracing started.
pub(super) struct Starts {
    /// Nothing was traced before it.
    enabled: SidebandIndex,
    /// Those of the ITRACE_START records, in order.
    by_cpu: BTreeMap<u32, Vec<SidebandIndex>>,
    by_thread: BTreeMap<i32, Vec<SidebandIndex>>,
}

impl Starts {
    /// `on_exec` says that the first exec enabled the event.
    pub fn new(sideband: &Sideband, on_exec: bool) -> Starts {
        let mut starts = Starts { enabled: SidebandIndex(0), by_cpu: BTreeMap::new(), by_thread: BTreeMap::new() };
        for (index, record) in sideband.select(|kind| matches!(kind, kind::ITRACE_START | kind::COMM)) {
            let moment = SidebandIndex(index as u32 + 1);
            match record.body {
                Body::Comm(comm) if comm.exec && on_exec && starts.enabled == SidebandIndex(0) => {
                    starts.enabled = moment
                }
                Body::ItraceStart { tid, .. } => {
                    starts.by_thread.entry(tid).or_default().push(moment);
                    record.origin.cpu.into_iter().for_each(|cpu| starts.by_cpu.entry(cpu).or_default().push(moment));
                }
                _ => {}
            }
        }
        starts
    }

    /// Says that the trace of `stream` from its last bound up to `end` ran after that bound and `between` two records.
    pub fn add_bound(&self, stream: &mut Stream, end: u64, between: Range<SidebandIndex>) {
        let since = match stream.bounds.last() {
            Some(last) if last.moment == between.end => last.since,
            Some(last) => self.first(stream, last.moment.max(between.start)..between.end),
            None => self.first(stream, between.clone()),
        };
        stream.bounds.push(Bound { end, moment: between.end, since });
    }

    /// The first moment at which `stream` may have been traced between two AUX records.
    fn first(&self, stream: &Stream, between: Range<SidebandIndex>) -> SidebandIndex {
        let own = stream.cpu.map_or_else(|| self.by_thread.get(&stream.tid?), |cpu| self.by_cpu.get(&cpu));
        let next = own.and_then(|own| own.get(own.partition_point(|&start| start <= between.start)));
        let start = next.copied().filter(|&start| start <= between.end).unwrap_or(between.start);
        start.max(self.enabled).min(between.end)
    }
}
