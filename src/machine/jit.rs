//! Places the code of jitdump files in the processes that wrote them.
//!
//! The first code at an address is there from the moment its file is announced: trace time lags, and some runtimes log
//! code only after it has begun to run. Only code that replaces other code needs its time, and a moment of its own.
//! While it is in doubt which of the two is there, neither is.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use unspool_flow::{Address, Offset, Ticks};

use super::draft::MachineDraft;
use super::ranges::{Backing, Forest, MapTree};
use super::{DsoId, Machine, Maps, SpaceId, SystemId};
use crate::dso::{DsoOrigin, Finder, JitClock, JitDump, Search, SearchError};
use crate::recording::{Body, Clock, Nanos, Recording, SidebandIndex, kind};

/// How long a runtime may take between stamping its file and mapping it, in nanoseconds.
const ANNOUNCING: u64 = 10_000_000;
/// NTP slews a clock by at most one part in this many.
const SLEW: u64 = 2000;

/// The code of the files announced so far that is yet to be placed.
#[derive(Default)]
pub(super) struct JitLoads {
    announced: FxHashSet<(SpaceId, String)>,
    loads: BinaryHeap<Reverse<Load>>,
}

/// Ordered by moment, and then as in the file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    moment: SidebandIndex,
    dso: DsoId,
    position: usize,
    start: Address,
    end: Address,
    /// `None` only takes the earlier code away.
    offset: Option<Offset>,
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
            _ => Conversion::Unknown,
        }
    }

    /// The earliest and the latest time that `timestamp` can stand for.
    fn times(self, timestamp: u64) -> Option<[Nanos; 2]> {
        match self {
            Conversion::Same => Some([Nanos(timestamp); 2]),
            Conversion::Ticks(clock) => Some([clock.to_nanos(Ticks(timestamp)); 2]),
            Conversion::Estimate { made, announced } => {
                let age = timestamp.saturating_sub(made);
                let (time, error) = (announced.0.saturating_add(age), ANNOUNCING + age / SLEW);
                Some([time.saturating_sub(error), time.saturating_add(error)].map(Nanos))
            }
            Conversion::Unknown => None,
        }
    }
}

/// For each range, the lowest position among the ranges before it that show where it lies.
fn overlaps(ranges: impl Iterator<Item = (usize, Range<Address>)>) -> impl Iterator<Item = Option<usize>> {
    let (mut forest, mut used) = (Forest::default(), MapTree::default());
    ranges.map(move |(position, addresses)| {
        let (mut at, mut under) = (addresses.start, None);
        while at < addresses.end {
            let span = forest.find(used, at);
            under = span.backing.map(|backing| backing.bias.0 as usize).into_iter().chain(under).min();
            at = span.end;
        }
        used = forest.cover(used, addresses, Some(Backing::new(DsoId(0), Address(0), Offset(position as u64))));
        under
    })
}

fn ranges(dump: &JitDump) -> impl DoubleEndedIterator<Item = (usize, Range<Address>)> {
    dump.placements.iter().map(|placement| placement.addresses.clone()).enumerate()
}

/// For each placement in `dump`, whether it lies over an earlier one.
fn replacements(dump: &JitDump) -> impl Iterator<Item = bool> {
    overlaps(ranges(dump)).map(|under| under.is_some())
}

impl Machine {
    /// Gives `recording` a moment for each time at which JIT code replaces other code.
    pub fn add_jit_moments(recording: &mut Recording, search: &Search) -> Result<(), SearchError> {
        let finder = Finder::new(search.clone(), &recording.files)?;
        let (mut seen, mut times) = (FxHashSet::default(), Vec::new());
        for (_, record) in recording.sideband.select(|kind| matches!(kind, kind::MMAP | kind::MMAP2)) {
            if let Body::Mmap(mmap) = record.body
                && let Some(path) = JitDump::announced_by(mmap.path).filter(|&path| seen.insert(path))
                && let Ok(dump) = JitDump::find(&finder, &finder.host(), path)
            {
                let conversion = Conversion::of(recording, &dump, record.origin.time);
                let replacing = dump.placements.iter().zip(replacements(&dump)).filter(|&(_, replaces)| replaces);
                times.extend(replacing.filter_map(|(placement, _)| conversion.times(placement.timestamp)).flatten());
            }
        }
        recording.add_moments(times);
        Ok(())
    }
}

impl JitLoads {
    pub(super) fn add_dump(&mut self, draft: &mut MachineDraft<'_>, system: SystemId, space: SpaceId, path: &str) {
        if !self.announced.insert((space, path.to_owned())) {
            return;
        }
        let dump = match JitDump::find(&draft.finder, &draft.root(system), path) {
            Ok(dump) => Arc::new(dump),
            Err(warning) => return draft.machine.warnings.push(warning),
        };
        let dso = draft.add_dso(system, path.as_bytes(), None, DsoOrigin::Jit(Arc::clone(&dump)));
        let sideband = &draft.recording.sideband;
        let conversion = Conversion::of(draft.recording, &dump, sideband.time(draft.now.0 as usize - 1));
        let execs = draft.space_mut(space).execs.len();
        let (now, mut is_reused) = (draft.now, false);
        let moments = |position: usize| {
            let times = conversion.times(dump.placements[position].timestamp)?;
            Some(times.map(|time| sideband.moment_at(time).max(now)))
        };
        let successors: Vec<_> = overlaps(ranges(&dump).rev()).collect();
        for (position, (replaces, successor)) in replacements(&dump).zip(successors.into_iter().rev()).enumerate() {
            is_reused |= replaces;
            let (Range { start, end }, offset) =
                (dump.placements[position].addresses.clone(), dump.placements[position].offset);
            let load = |moment, offset| Reverse(Load { moment, dso, position, start, end, offset, space, execs });
            match moments(position) {
                _ if !replaces => self.loads.push(load(now, Some(offset))),
                None => self.loads.push(load(now, None)),
                Some([earliest, latest]) if earliest == latest => self.loads.push(load(latest, Some(offset))),
                Some([earliest, latest]) => {
                    self.loads.push(load(earliest, None));
                    // It may have been replaced in turn before it was surely there.
                    let lasts = successor.and_then(moments).is_none_or(|[replaced, _]| latest <= replaced);
                    self.loads.extend(lasts.then(|| load(latest, Some(offset))));
                }
            }
        }
        if is_reused && matches!(conversion, Conversion::Estimate { .. } | Conversion::Unknown) {
            draft.machine.warnings.push(format!(
                "{path}: addresses are used again, and its clock is not the recording's, so the trace has gaps where \
                 either code may have run; run the program with JITDUMP_USE_ARCH_TIMESTAMP=1, and record with timestamps"
            ));
        }
    }

    pub(super) fn place_until(&mut self, draft: &mut MachineDraft<'_>, moment: SidebandIndex) {
        while self.loads.peek().is_some_and(|Reverse(load)| load.moment <= moment) {
            let Some(Reverse(load)) = self.loads.pop() else { return };
            let space = &mut draft.machine.spaces[load.space.0 as usize];
            if space.execs.len() == load.execs {
                let maps = *space.maps.latest();
                let backing = |offset| Backing { since: load.moment, ..Backing::new(load.dso, load.start, offset) };
                let jitted = draft.machine.forest.cover(maps.jitted, load.start..load.end, load.offset.map(backing));
                space.maps.set(load.moment, Maps { jitted, ..maps });
            }
        }
    }
}
