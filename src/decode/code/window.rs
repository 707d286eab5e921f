//! Which code an untimed trace ran, when all that is known is two records that it ran between.
//!
//! Only its addresses can tell. One that had the same code whenever it had any is decoded; any other is a gap.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use unspool_flow::{Address, Cause, Scope};

use crate::decode::Task;
use crate::machine::{Machine, Map, ThreadId};
use crate::recording::SidebandIndex;

/// An address that a window mapped more often than this is taken to be ambiguous, which bounds the work for each.
const MOST_MAPS: usize = 4096;
/// The same for the programs that one thread has been.
const MOST_PROGRAMS: usize = 256;
/// No generation of a single moment is this great.
const FIRST_GENERATION: u64 = 1 << 63;

/// The first and the last moment at which a piece of trace may have run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SidebandWindow {
    pub start: SidebandIndex,
    pub end: SidebandIndex,
}

/// A thread's ID as one program, and the last moment of that within a window.
type Program = (Option<ThreadId>, SidebandIndex);

impl SidebandWindow {
    /// Whether the thread that runs at its end had other maps at its start.
    pub fn has_changes(self, machine: &Machine, thread: Option<ThreadId>) -> bool {
        machine.space(thread, self.end).since > self.start || self.programs(machine, thread).nth(1).is_some()
    }

    /// Each exec starts another, as does a new thread with the same ID. The latest comes first.
    fn programs(self, machine: &Machine, thread: Option<ThreadId>) -> impl Iterator<Item = Program> {
        let before = move |&(thread, moment): &Program| {
            let tid = machine.tid(thread?);
            let since = machine.last_exec(thread?, moment).max(machine.thread(tid, moment).since);
            (since > self.start).then(|| SidebandIndex(since.0 - 1)).map(|last| (machine.thread(tid, last).value, last))
        };
        std::iter::successors(Some((thread, self.end)), before).take(MOST_PROGRAMS + 1)
    }

    /// The latest program that has code at `missed`, or else the one that is `current`, or else the latest.
    pub fn choose(
        self,
        machine: &Machine,
        thread: Option<ThreadId>,
        current: Task,
        missed: Option<Address>,
    ) -> Program {
        let has_code = |&(thread, moment): &Program, address| {
            machine.map(thread, address, moment).is_some_and(|map| may_be_code(machine, map, address))
        };
        let is_current = |&(thread, moment): &Program| {
            thread == current.thread()
                && thread.is_some_and(|it| machine.last_exec(it, moment) == machine.last_exec(it, current.moment))
        };
        let programs = || self.programs(machine, thread);
        let shown = missed.and_then(|address| programs().find(|program| has_code(program, address)));
        shown.or_else(|| programs().find(is_current)).unwrap_or((thread, self.end))
    }

    /// Fails if `task` has nothing at `address`, or if the thread may have found other code there than it has.
    pub fn confirm(self, machine: &Machine, task: Task, address: Address) -> Result<(), Cause> {
        let map = task.map(machine, address).ok_or(Cause::Unmapped)?;
        let latest = task.thread().and_then(|thread| machine.thread(machine.tid(thread), self.end).value);
        let is_rival = |other: Map| {
            (other.dso, other.offset_of(address)) != (map.dso, map.offset_of(address))
                && may_be_code(machine, other, address)
        };
        let programs = || self.programs(machine, latest);
        let maps = programs().flat_map(|(thread, last)| machine.maps_between(thread, address, self.start, last));
        let is_ambiguous = maps.enumerate().any(|(index, other)| index >= MOST_MAPS || is_rival(other))
            || programs().nth(MOST_PROGRAMS).is_some();
        if is_ambiguous { Err(Cause::Ambiguous) } else { Ok(()) }
    }
}

/// A loader first maps a file over all the room that it needs, and no record tells of the holes that it then makes.
/// The vDSO often lies in one.
fn may_be_code(machine: &Machine, map: Map, address: Address) -> bool {
    let (segments, offset) = (machine.dso(map.dso).segments(), map.offset_of(address));
    segments.is_empty()
        || segments.iter().any(|segment| segment.executable && offset - segment.offset < segment.file_size)
}

/// Gives each task in a window with changes a generation of its own, by which its scope leads back to the window.
#[derive(Default)]
pub struct SidebandWindows(Mutex<Numbered>);

/// The windows that have a generation, by number and the other way round.
#[derive(Default)]
struct Numbered {
    numbers: FxHashMap<(Task, SidebandWindow), u64>,
    windows: Vec<SidebandWindow>,
}

impl SidebandWindows {
    pub fn generation(&self, task: Task, window: SidebandWindow) -> u64 {
        let Numbered { numbers, windows } = &mut *self.0.lock();
        *numbers.entry((task, window)).or_insert_with(|| {
            windows.push(window);
            FIRST_GENERATION + windows.len() as u64 - 1
        })
    }

    pub fn of(&self, scope: &Scope) -> Option<SidebandWindow> {
        let index = scope.generation.checked_sub(FIRST_GENERATION)?;
        self.0.lock().windows.get(index as usize).copied()
    }
}
