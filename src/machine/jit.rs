//! Places the code of jitdump files in the processes that wrote them.
//!
//! The first code at an address is there from the moment its file is announced: trace time lags, and some runtimes log
//! code only after it has begun to run. Only code that replaces other code needs its time, and a moment of its own.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use unspool_flow::{Address, Offset, Ticks};

use super::builder::Builder;
use super::ranges::{Backing, Forest, Tree};
use super::{DsoId, Machine, Maps, SpaceId, SystemId};
use crate::dso::{Finder, JitClock, JitDump, Origin, Search, SearchError};
use crate::recording::{Body, Clock, Moment, Nanos, Recording, kind};

#[derive(Default)]
pub(super) struct Pending {
    announced: FxHashSet<(SpaceId, String)>,
    loads: BinaryHeap<Reverse<Load>>,
}

/// Ordered by moment, and then as in the file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    moment: Moment,
    dso: DsoId,
    position: usize,
    start: Address,
    end: Address,
    offset: Offset,
    space: SpaceId,
    /// How often the process had exec'd when it announced the file.
    execs: usize,
}

/// How the timestamps of a file become times of the recording.
#[derive(Clone, Copy)]
enum Conversion {
    Same,
    Ticks(Clock),
    /// The clocks differ, but the file was made about when it was announced.
    Estimate {
        made: u64,
        announced: Nanos,
    },
    Unknown,
}

impl Conversion {
    fn of(recording: &Recording, dump: &JitDump, announced: Nanos) -> Conversion {
        let clock =
            recording.header.clock.or(recording.trace.as_ref().filter(|trace| trace.timed).map(|trace| trace.clock));
        match (dump.clock, clock) {
            _ if !recording.sideband.is_timed() => Conversion::Unknown,
            (JitClock::Hardware, Some(clock)) => Conversion::Ticks(clock),
            (JitClock::Perf, _) if recording.events.iter().any(|event| event.attr.use_clockid()) => Conversion::Same,
            (JitClock::Perf, _) if announced != Nanos(0) => Conversion::Estimate { made: dump.made, announced },
            (JitClock::Perf, _) => Conversion::Estimate { made: 0, announced },
            (JitClock::Hardware, None) => Conversion::Unknown,
        }
    }

    fn time(self, timestamp: u64) -> Option<Nanos> {
        match self {
            Conversion::Same => Some(Nanos(timestamp)),
            Conversion::Ticks(clock) => Some(clock.to_nanos(Ticks(timestamp))),
            Conversion::Estimate { made, announced } => {
                Some(Nanos(announced.0.saturating_add(timestamp.saturating_sub(made))))
            }
            Conversion::Unknown => None,
        }
    }
}

/// For each placement in `dump`, whether it lies over an earlier one.
fn replacements(dump: &JitDump) -> impl Iterator<Item = bool> {
    let (mut forest, mut used) = (Forest::default(), Tree::default());
    dump.placements.iter().map(move |placement| {
        let addresses = placement.addresses.clone();
        let span = forest.find(used, addresses.start);
        used = forest.cover(used, addresses.clone(), Some(Backing::new(DsoId(0), addresses.start, Offset(0))));
        span.backing.is_some() || span.end < addresses.end
    })
}

impl Machine {
    /// Gives `recording` a moment for each time at which JIT code replaces other code.
    pub fn add_jit_moments(recording: &mut Recording, search: &Search) -> Result<(), SearchError> {
        let finder = Finder::new(search.clone())?;
        let (mut seen, mut times) = (FxHashSet::default(), Vec::new());
        for (_, record) in recording.sideband.select(|kind| matches!(kind, kind::MMAP | kind::MMAP2)) {
            if let Body::Mmap(mmap) = record.body
                && let Some(path) = JitDump::announced_by(mmap.path).filter(|&path| seen.insert(path))
                && let Ok(dump) = JitDump::find(&finder, &finder.host(), path)
            {
                let conversion = Conversion::of(recording, &dump, record.origin.time);
                let replacing = dump.placements.iter().zip(replacements(&dump)).filter(|&(_, replaces)| replaces);
                times.extend(replacing.filter_map(|(placement, _)| conversion.time(placement.timestamp)));
            }
        }
        recording.add_moments(times);
        Ok(())
    }
}

impl Builder<'_> {
    pub(super) fn add_jit_dump(&mut self, system: SystemId, space: SpaceId, path: &str) {
        if !self.jit.announced.insert((space, path.to_owned())) {
            return;
        }
        let dump = match JitDump::find(&self.finder, &self.root(system), path) {
            Ok(dump) => Arc::new(dump),
            Err(warning) => return self.machine.warnings.push(warning),
        };
        let dso = self.add_dso(system, path.as_bytes(), None, Origin::Jit(Arc::clone(&dump)));
        let sideband = &self.recording.sideband;
        let conversion = Conversion::of(self.recording, &dump, sideband.time(self.now.0 as usize - 1));
        let execs = self.space_mut(space).execs.len();
        let mut is_reused = false;
        for (position, (placement, replaces)) in dump.placements.iter().zip(replacements(&dump)).enumerate() {
            is_reused |= replaces;
            let time = conversion.time(placement.timestamp).filter(|_| replaces);
            let moment = time.map_or(self.now, |time| sideband.moment_at(time).max(self.now));
            let (start, end) = (placement.addresses.start, placement.addresses.end);
            self.jit.loads.push(Reverse(Load {
                moment,
                dso,
                position,
                start,
                end,
                offset: placement.offset,
                space,
                execs,
            }));
        }
        if is_reused && matches!(conversion, Conversion::Estimate { .. } | Conversion::Unknown) {
            self.machine.warnings.push(format!(
                "{path}: addresses are used again, and its clock is not the recording's, so code may be taken for its \
                 successor; run the program with JITDUMP_USE_ARCH_TIMESTAMP=1, and record with timestamps"
            ));
        }
    }

    pub(super) fn place_jit_code_until(&mut self, moment: Moment) {
        while self.jit.loads.peek().is_some_and(|Reverse(load)| load.moment <= moment) {
            let Some(Reverse(load)) = self.jit.loads.pop() else { return };
            let space = &mut self.machine.spaces[load.space.0 as usize];
            if space.execs.len() == load.execs {
                let maps = *space.maps.latest();
                let backing = Backing { since: load.moment, ..Backing::new(load.dso, load.start, load.offset) };
                let jitted = self.machine.forest.cover(maps.jitted, load.start..load.end, Some(backing));
                space.maps.set(load.moment, Maps { jitted, ..maps });
            }
        }
    }
}
