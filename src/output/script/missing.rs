//! How often perf reports a file that it cannot read.
//!
//! It reports the attempt that finds the file unreadable and the next, and then falls silent. So a file that it had
//! opened for another reason is reported once: a kernel that a sample fell in, and the files that it tried for
//! the word size of a vDSO.

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_flow::Address;

use crate::decode::Session;
use crate::machine::DsoId;
use crate::recording::{Body, Nanos, SidebandIndex, kind};

pub struct MissingFiles {
    tried_early: FxHashSet<DsoId>,
    /// The kernel, and the time of the first sample in it.
    sampled: Option<(DsoId, Nanos)>,
}

impl MissingFiles {
    pub fn of(session: &Session) -> MissingFiles {
        let (machine, mut tried_early) = (&session.machine, FxHashSet::default());
        let mut starts: FxHashMap<i32, Vec<Address>> = FxHashMap::default();
        for (index, record) in session.recording.sideband.select(|kind| matches!(kind, kind::MMAP | kind::MMAP2)) {
            let Body::Mmap(map) = record.body else { continue };
            if map.path.starts_with(b"/") {
                starts.entry(map.pid).or_default().push(map.start);
            } else if map.path == b"[vdso]" {
                let (mut starts, moment) =
                    (starts.remove(&map.pid).unwrap_or_default(), SidebandIndex(index as u32 + 1));
                starts.sort_unstable();
                let thread = machine.thread(map.tid, moment).value;
                let files = starts.into_iter().filter_map(|start| Some(machine.map(thread, start, moment)?.dso));
                tried_early.extend(files.take_while(|file| machine.dso(*file).code().is_err()));
            }
        }
        let sampled = session.recording.sideband.select(|kind| kind == kind::SAMPLE).find_map(|(index, record)| {
            let Body::Sample(sample) = record.body else { return None };
            let file = machine.map(None, sample.ip, SidebandIndex(index as u32))?.dso;
            (machine.dso(file).name() == "[kernel.kallsyms]").then_some((file, record.origin.time))
        });
        MissingFiles { tried_early, sampled }
    }

    /// For a file whose first gap is at `time`.
    pub fn reports(&self, file: DsoId, time: Nanos) -> u8 {
        let was_sampled = self.sampled.is_some_and(|(kernel, since)| kernel == file && since <= time);
        if was_sampled || self.tried_early.contains(&file) { 1 } else { 2 }
    }
}
