//! The questions about what lay at an address.

use unspool_flow::Address;

use super::ranges::{MapSpan, MapTree};
use super::{Dated, HOST, Location, Machine, Map, Maps, Space, SpaceId, System, ThreadId};
use crate::recording::SidebandIndex;

/// Kernel code comes and goes, so it cannot be searched for by halves. Trace time lags by far fewer changes.
const KERNEL_CHANGES_AHEAD: usize = 256;

impl Machine {
    /// When the thread's process last became another program; `SidebandIndex(0)` if it never did.
    pub fn last_exec(&self, thread: ThreadId, moment: SidebandIndex) -> SidebandIndex {
        let execs = &self.spaces[self.threads[thread.0 as usize].space.0 as usize].execs;
        execs[..execs.partition_point(|exec| *exec <= moment)].last().copied().unwrap_or_default()
    }

    /// When the thread's process next becomes another program.
    pub fn next_exec(&self, thread: ThreadId, moment: SidebandIndex) -> Option<SidebandIndex> {
        let execs = &self.spaces[self.threads[thread.0 as usize].space.0 as usize].execs;
        execs.get(execs.partition_point(|exec| *exec <= moment)).copied()
    }

    /// The lowest address of the host's kernel.
    pub fn kernel_start(&self) -> Address {
        self.systems[super::HOST].kernel_start.unwrap_or(Address(1 << 63))
    }

    /// Whether the host's kernel has this address.
    pub fn is_kernel(&self, address: Address) -> bool {
        self.systems[HOST].is_kernel(address)
    }

    /// Whether the file of the host's kernel has code at addresses that are looked up in it.
    pub fn has_kernel_code(&self) -> bool {
        let layout = self.systems[HOST].kernel.as_ref().and_then(|(kernel, _)| kernel.layout());
        layout.is_some_and(|parts| parts.iter().any(|(addresses, _)| self.is_kernel(addresses.start)))
    }

    /// The span ends at any change to the process's maps, the kernel's maps or the kernel's text, so the ID and
    /// `since` together name one state of memory. With no thread, only the host's kernel and the images are seen.
    pub fn space(&self, thread: Option<ThreadId>, moment: SidebandIndex) -> Dated<SpaceId> {
        let (space, system) = self.memory_of(thread);
        space.maps.at(moment).within(system.kernel_extras.at(moment)).map(|_| self.space_id(thread))
    }

    fn memory_of(&self, thread: Option<ThreadId>) -> (&Space, &System) {
        (&self.spaces[self.space_id(thread).0 as usize], self.system_of(thread))
    }

    pub fn map(&self, thread: Option<ThreadId>, address: Address, moment: SidebandIndex) -> Option<Map> {
        self.span(thread, address, moment).map()
    }

    /// What was mapped at `address` at some moment from `start` to `end`, the latest first and none from before an
    /// exec. Leaves out what only lies under code that comes and goes: anonymous memory, and the kernel's own image.
    pub fn maps_between(
        &self,
        thread: Option<ThreadId>,
        address: Address,
        start: SidebandIndex,
        end: SidebandIndex,
    ) -> impl Iterator<Item = Map> {
        let start = start.max(thread.map_or(start, |thread| self.last_exec(thread, end)));
        let at = move |moment| (self.span(thread, address, moment), moment);
        let before = move |&(span, moment): &(MapSpan, SidebandIndex)| {
            // A forked child has its first maps at every earlier moment too.
            let since = span.backing?.since;
            (start < since && since <= moment).then(|| at(SidebandIndex(since.0 - 1)))
        };
        let kernel = self.system_of(thread).kernel.as_ref().map(|&(_, dso)| dso);
        // Kernel code can be taken away, which ends the chain.
        let spans = std::iter::successors(Some(at(end)), before).chain([at(start)]).map(|(span, _)| span);
        spans
            .filter(move |span| span.backing.is_some_and(|it| !it.is_anonymous && Some(it.dso) != kernel))
            .flat_map(MapSpan::map)
    }

    fn span(&self, thread: Option<ThreadId>, address: Address, moment: SidebandIndex) -> MapSpan {
        let (space, system) = self.memory_of(thread);
        let user = || self.user_span(*space.maps.at(moment).value, address);
        let span = match system.is_kernel(address) {
            // Processes map the vsyscall page among the kernel's addresses.
            true => self.kernel_span(system, *system.kernel_extras.at(moment).value, address).or(user),
            false => user(),
        };
        span.or(|| self.forest.find(space.images, address))
    }

    fn user_span(&self, maps: Maps, address: Address) -> MapSpan {
        let mapped = self.forest.find(maps.mapped, address);
        match mapped.backing {
            Some(backing) if !backing.is_anonymous => mapped,
            _ => self.forest.find(maps.jitted, address).or(|| mapped),
        }
    }

    pub(super) fn kernel_span(&self, system: &System, extras: MapTree, address: Address) -> MapSpan {
        self.forest.find(extras, address).or(|| self.forest.find(system.kernel_text, address))
    }

    /// For an address that is not mapped at `moment`, its first later mapping before any exec.
    ///
    /// The time of a trace is that of its last timing packet, so code can seem to run before it is mapped.
    pub fn next_map(&self, thread: Option<ThreadId>, address: Address, moment: SidebandIndex) -> Option<Map> {
        let (space, system) = self.memory_of(thread);
        if system.is_kernel(address) {
            let mut changes = system.kernel_extras.after(moment).iter().take(KERNEL_CHANGES_AHEAD);
            return changes.find_map(|&(_, extras)| self.kernel_span(system, extras, address).map());
        }
        let exec = space.execs.get(space.execs.partition_point(|&exec| exec <= moment));
        let changes = space.maps.after(moment);
        let changes = &changes[..changes.partition_point(|(since, _)| exec.is_none_or(|exec| since < exec))];
        // Nothing records an unmapping, so what is mapped once stays mapped until the exec.
        let first = changes.partition_point(|&(_, maps)| self.user_span(maps, address).backing.is_none());
        self.user_span(changes.get(first)?.1, address).map()
    }

    pub fn locate(&self, thread: Option<ThreadId>, address: Address, moment: SidebandIndex) -> Option<Location> {
        self.map(thread, address, moment).map(|map| Location { dso: map.dso, offset: map.offset_of(address) })
    }

    /// Fills `buffer` with the code at `address` as it was at `moment`, and returns how much there was.
    pub fn read(&self, thread: Option<ThreadId>, address: Address, moment: SidebandIndex, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_from_one_map(thread, address + filled as u64, moment, &mut buffer[filled..]) {
                Some(length @ 1..) => filled += length,
                _ => break,
            }
        }
        filled
    }

    fn read_from_one_map(
        &self,
        thread: Option<ThreadId>,
        address: Address,
        moment: SidebandIndex,
        buffer: &mut [u8],
    ) -> Option<usize> {
        let map = self.map(thread, address, moment)?;
        let offset = map.offset_of(address);
        let code = self.dso(map.dso).code().ok()?.get(usize::try_from(offset.0).ok()?..)?;
        let length = (buffer.len().min(code.len()) as u64).min(map.end - address) as usize;
        buffer[..length].copy_from_slice(&code[..length]);
        self.patches(map.dso).rewind(offset, moment, &mut buffer[..length]);
        Some(length)
    }
}
