//! Which thread had each CPU when, as far as the records alone tell.

use rustc_hash::FxHashMap;

use super::perf::records::kind;
use super::{Body, Sideband, SidebandIndex};

/// A thread's time on a CPU. Its trace ran once `since` records had happened, and before record `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CpuTurn {
    pub tid: i32,
    pub since: SidebandIndex,
    pub until: SidebandIndex,
}

/// The turns of each CPU, in order.
#[derive(Default)]
pub(super) struct CpuTurns {
    by_cpu: FxHashMap<u32, Vec<CpuTurn>>,
    /// Whether switch records tell of them. Otherwise only ITRACE_START records do, which come with each turn of a
    /// task that a CoreSight event follows, but only once for an event that follows a CPU.
    pub has_switches: bool,
}

impl CpuTurns {
    pub fn new(sideband: &Sideband) -> CpuTurns {
        let mut turns = CpuTurns::default();
        // The CPU of each thread's latest turn, and whether that turn has had its ITRACE_START.
        let mut latest = FxHashMap::<i32, (u32, bool)>::default();
        let wanted = |kind| matches!(kind, kind::ITRACE_START | kind::SWITCH | kind::SWITCH_CPU_WIDE | kind::EXIT);
        for (index, record) in sideband.select(wanted) {
            let (now, origin) = (SidebandIndex(index as u32), record.origin);
            turns.has_switches |= matches!(record.body, Body::Switch(_));
            let cpu = origin.cpu.or_else(|| sideband.place_of(origin.id)?.cpu);
            let (tid, starts) = match (record.body, cpu) {
                (Body::Exit(task), _) => {
                    latest.remove(&task.tid).into_iter().for_each(|(cpu, _)| turns.end(cpu, Some(task.tid), now));
                    continue;
                }
                (Body::Switch(switch), Some(cpu)) if switch.out => {
                    let first = || vec![CpuTurn { tid: origin.tid, since: SidebandIndex(0), until: now }];
                    turns.by_cpu.entry(cpu).or_insert_with(first);
                    turns.end(cpu, None, now);
                    continue;
                }
                (Body::Switch(_), _) => (origin.tid, false),
                (Body::ItraceStart { tid, .. }, _) => (tid, true),
                _ => continue,
            };
            let Some(cpu) = cpu else { continue };
            let before = latest.insert(tid, (cpu, starts));
            // One turn has both records, in either order.
            if turns.open(cpu).is_some_and(|turn| turn.tid == tid) && !(starts && before == Some((cpu, true))) {
                continue;
            }
            // The idle thread is on many CPUs at once.
            if let Some((left, _)) = before.filter(|_| tid > 0) {
                turns.end(left, Some(tid), now);
            }
            turns.end(cpu, None, now);
            let turn = CpuTurn { tid, since: SidebandIndex(now.0 + 1), until: SidebandIndex::END };
            turns.by_cpu.entry(cpu).or_default().push(turn);
        }
        turns
    }

    fn open(&mut self, cpu: u32) -> Option<&mut CpuTurn> {
        self.by_cpu.get_mut(&cpu)?.last_mut().filter(|turn| turn.until == SidebandIndex::END)
    }

    /// Ends the turn that is open on `cpu`, unless it is not that of `tid`.
    fn end(&mut self, cpu: u32, tid: Option<i32>, now: SidebandIndex) {
        if let Some(turn) = self.open(cpu).filter(|turn| tid.is_none_or(|tid| tid == turn.tid)) {
            turn.until = now;
        }
    }

    /// The turns on `cpu` that share a moment with those from `since` to `until`.
    pub fn between(&self, cpu: u32, since: SidebandIndex, until: SidebandIndex) -> &[CpuTurn] {
        let turns = self.by_cpu.get(&cpu).map_or(&[][..], Vec::as_slice);
        let turns = &turns[..turns.partition_point(|turn| turn.since <= until)];
        &turns[turns.partition_point(|turn| turn.until < since)..]
    }
}
