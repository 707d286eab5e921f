//! Threads, address maps and kernel maps, as they were at any moment.
//!
//! One pass over the sideband builds a read-only history, which workers query without locks.

mod bpf;
mod builder;
mod draft;
mod files;
mod guests;
mod huge_pages;
mod jit;
mod kernel_maps;
mod memory;
mod patches;
mod ranges;
#[cfg(test)]
mod tests;
mod timeline;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

pub use self::patches::{Patches, Version};
use self::ranges::{Forest, MapTree};
pub use self::timeline::Dated;
use self::timeline::Versions;
use crate::dso::{Dso, Finder, Kernel, Search, SearchError};
use crate::recording::{BuildId, Recording, SidebandIndex};

/// One life of a thread ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

/// The address space of one process, across its execs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpaceId(pub u32);

/// An index into [`Machine::dsos`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DsoId(pub u32);

/// The part of a mapping that later ones have left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    pub start: Address,
    pub end: Address,
    /// That of `start`.
    pub offset: Offset,
    pub dso: DsoId,
}

impl Map {
    pub fn offset_of(&self, address: Address) -> Offset {
        self.offset + (address - self.start)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub dso: DsoId,
    pub offset: Offset,
}

/// An index into `Machine::systems`.
type SystemId = usize;

const HOST: SystemId = 0;
/// That of no thread: it has the host's kernel and the images, and nothing else.
const NO_PROCESS: SpaceId = SpaceId(0);

/// The host or one guest.
#[derive(Default)]
struct System {
    /// The hypervisor's process, or 0 for the guest that stands for any. `None` for the host.
    machine_pid: Option<i32>,
    threads: FxHashMap<i32, Versions<ThreadId>>,
    running: FxHashMap<u32, Versions<Option<ThreadId>>>,
    /// For each CPU, whether the thread in `running` is still there. Records that follow tasks leave holes.
    occupied: FxHashMap<u32, Versions<bool>>,
    kernel: Option<(Arc<Kernel>, DsoId)>,
    /// The lowest kernel address, on a 32-bit system.
    kernel_start: Option<Address>,
    kernel_text: MapTree,
    /// Modules and generated code, which lie over `kernel_text`. A text poke is a change too.
    kernel_extras: Versions<MapTree>,
}

impl System {
    fn is_kernel(&self, address: Address) -> bool {
        address >= self.kernel_start.unwrap_or(Address(1 << 63))
    }
}

struct Thread {
    /// -1 if no record gives it.
    pid: i32,
    tid: i32,
    /// Starts with `:TID`.
    comm: Versions<Arc<str>>,
    is_named: bool,
    exit: Option<SidebandIndex>,
    space: SpaceId,
}

#[derive(Clone, Default)]
struct Space {
    system: SystemId,
    maps: Versions<Maps>,
    execs: Vec<SidebandIndex>,
    images: MapTree,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Maps {
    mapped: MapTree,
    /// Shows where `mapped` has anonymous memory or nothing.
    jitted: MapTree,
    /// The first file that was mapped, which cannot be unloaded.
    program: Option<DsoId>,
}

#[derive(Default)]
pub struct Machine {
    systems: Vec<System>,
    threads: Vec<Thread>,
    spaces: Vec<Space>,
    forest: Forest,
    dsos: Vec<Dso>,
    by_build_id: FxHashMap<BuildId, DsoId>,
    patches: FxHashMap<DsoId, Patches>,
    no_patches: Patches,
    guests: guests::Guests,
    warnings: Vec<String>,
    symbol_loads: Arc<AtomicUsize>,
}

impl Machine {
    /// Reads no file but the kernel's and jitdump files, which say where their code lies.
    ///
    /// Call [`Machine::add_jit_moments`] first, or JIT code that replaces other code does so too early.
    pub fn new(recording: &Recording, search: Search) -> Result<Machine, SearchError> {
        let finder = Arc::new(Finder::new(search, &recording.files)?);
        Ok(Machine { symbol_loads: finder.symbol_loads.clone(), ..builder::build(recording, finder) })
    }

    /// Whether some thread is reading the symbols of a file just now.
    pub fn is_loading_symbols(&self) -> bool {
        self.symbol_loads.load(Ordering::Relaxed) != 0
    }

    fn system_of(&self, thread: Option<ThreadId>) -> &System {
        &self.systems[self.spaces[self.space_id(thread).0 as usize].system]
    }

    fn space_id(&self, thread: Option<ThreadId>) -> SpaceId {
        thread.map_or(NO_PROCESS, |thread| self.task(thread).space)
    }

    fn task(&self, thread: ThreadId) -> &Thread {
        &self.threads[thread.0 as usize]
    }

    /// The thread on a CPU of the host. `None` before the first record that says so, and for a task being reaped.
    pub fn running(&self, cpu: u32, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        self.running_in(HOST, cpu, moment)
    }

    /// The moments from which and until which no record puts a thread on a CPU of the host, if `moment` is among them.
    pub fn vacancy(&self, cpu: u32, moment: SidebandIndex) -> Option<Range<SidebandIndex>> {
        let occupied = self.systems[HOST].occupied.get(&cpu)?.at(moment);
        (!occupied.value).then_some(occupied.since..occupied.until)
    }

    fn running_in(&self, system: SystemId, cpu: u32, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        let timeline = self.systems[system].running.get(&cpu);
        timeline.map_or(Dated::always(None), |timeline| timeline.at(moment).map(|&thread| thread))
    }

    /// The host's thread with this ID. Its first life reaches back to the start, and its last on to the end.
    pub fn thread(&self, tid: i32, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        self.thread_in(HOST, tid, moment)
    }

    fn thread_in(&self, system: SystemId, tid: i32, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        let timeline = self.systems[system].threads.get(&tid);
        timeline.map_or(Dated::always(None), |timeline| timeline.at(moment).map(|&thread| Some(thread)))
    }

    /// Those of guests too.
    pub fn threads(&self) -> impl ExactSizeIterator<Item = ThreadId> + use<> {
        (0..self.threads.len() as u32).map(ThreadId)
    }

    /// -1 if no record gives it.
    pub fn pid(&self, thread: ThreadId) -> i32 {
        self.task(thread).pid
    }

    pub fn tid(&self, thread: ThreadId) -> i32 {
        self.task(thread).tid
    }

    /// `:TID` until a record names the thread or its parent.
    pub fn comm(&self, thread: ThreadId, moment: SidebandIndex) -> Dated<&str> {
        self.task(thread).comm.at(moment).map(|comm| &**comm)
    }

    /// The first moment at which its EXIT record has happened.
    pub fn exit(&self, thread: ThreadId) -> Option<SidebandIndex> {
        self.task(thread).exit
    }

    pub fn dso(&self, id: DsoId) -> &Dso {
        &self.dsos[id.0 as usize]
    }

    /// Indexed by [`DsoId`], in the order in which they were first mapped.
    pub fn dsos(&self) -> &[Dso] {
        &self.dsos
    }

    pub fn patches(&self, dso: DsoId) -> &Patches {
        self.patches.get(&dso).unwrap_or(&self.no_patches)
    }

    /// The address of the host's `__switch_to`, in which one thread gives way to the next.
    pub fn switch_address(&self) -> Option<Address> {
        self.kernel_address("__switch_to")
    }

    /// The address of a symbol of the host's kernel. This searches the whole table, so keep the answer.
    pub fn kernel_address(&self, name: &str) -> Option<Address> {
        self.systems[HOST].kernel.as_ref()?.0.address_of(name)
    }

    /// What went wrong so far with jitdump files, names and lines, as whole messages.
    pub fn warnings(&self) -> Vec<String> {
        let of_fetching = self.dsos.first().and_then(Dso::warning_of_fetching);
        self.warnings.iter().cloned().chain(self.dsos.iter().flat_map(Dso::warnings)).chain(of_fetching).collect()
    }
}
