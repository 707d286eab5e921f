//! Answers a decoder's questions from the machine: who is running on its stream, and what code they have.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use unspool_flow::{Address, Cause, Code, Isa, PlaceId, Reason, Scope, Ticks, TraceContext};

use super::window::SidebandWindow;
use crate::decode::Session;
use crate::machine::{Dated, Machine, Map, ThreadId};
use crate::recording::{Bound, FilterAction, Hardware, SidebandIndex, Stream, Switches, Trace};

/// A thread, and a moment at which it had the name and the maps that count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, align(8))]
pub struct Task {
    thread: u32,
    pub moment: SidebandIndex,
}

impl Task {
    const NO_THREAD: u32 = u32::MAX;
    /// Added to the host's thread while it runs a guest of which nothing is known, whose addresses are not its own.
    const UNKNOWN_GUEST: u32 = 1 << 31;
    const NO_HOST: u32 = Task::UNKNOWN_GUEST - 2;

    pub fn new(thread: Option<ThreadId>, moment: SidebandIndex) -> Task {
        Task { thread: thread.map_or(Task::NO_THREAD, |thread| thread.0), moment }
    }

    #[inline]
    pub fn of(scope: &Scope) -> Task {
        Task { thread: (scope.task >> 32) as u32, moment: SidebandIndex(scope.task as u32) }
    }

    fn pack(self) -> u64 {
        u64::from(self.thread) << 32 | u64::from(self.moment.0)
    }

    #[inline]
    pub fn thread(self) -> Option<ThreadId> {
        (self.thread < Task::UNKNOWN_GUEST).then_some(ThreadId(self.thread))
    }

    pub fn is_unknown_guest(self) -> bool {
        (Task::UNKNOWN_GUEST..Task::NO_THREAD).contains(&self.thread)
    }

    /// The thread or, for an unknown guest, the host's thread that runs it.
    #[inline]
    pub fn runner(self) -> Option<ThreadId> {
        Some(self.thread & !Task::UNKNOWN_GUEST).filter(|thread| *thread < Task::NO_HOST).map(ThreadId)
    }

    /// A number that is the same for tasks that have the same code at every address.
    pub fn generation(self, machine: &Machine) -> u64 {
        let space = machine.space(self.thread(), self.moment);
        if self.is_unknown_guest() { u64::MAX - 1 } else { u64::from(space.value.0) << 32 | u64::from(space.since.0) }
    }

    /// Reads code as it was for this task, and returns how many bytes there were.
    pub fn read(self, machine: &Machine, address: Address, buffer: &mut [u8]) -> usize {
        let Some(map) = self.map(machine, address) else { return 0 };
        match machine.read(self.thread(), address, self.moment, buffer) {
            // The mapping is one that is yet to come on record.
            0 => {
                let code =
                    machine.dso(map.dso).code().ok().and_then(|code| code.get(map.offset_of(address).0 as usize..));
                buffer.iter_mut().zip(code.unwrap_or_default()).map(|(to, from)| *to = *from).count()
            }
            count => count,
        }
    }

    /// Trace time lags, so code that runs before its mapping is on record belongs to the next mapping there.
    pub fn map(self, machine: &Machine, address: Address) -> Option<Map> {
        if self.is_unknown_guest() || address == Address::NONE {
            return None;
        }
        machine
            .map(self.thread(), address, self.moment)
            .or_else(|| machine.next_map(self.thread(), address, self.moment))
    }
}

/// `__switch_to`, if the sideband tells of every switch that the trace shows.
///
/// A trace that follows tasks shows those between two of them: the kernel then swaps their events, and leaves it on.
pub fn watched_address(session: &Session) -> Option<Address> {
    let trace = session.recording.trace.as_ref().filter(|trace| trace.timed && trace.per_cpu && trace.traces_kernel)?;
    let Hardware::IntelPt(setup) = &trace.hardware else { return None };
    let complete = setup.switches != Switches::None && !setup.sampling;
    complete.then(|| session.machine.switch_address())?
}

/// The threads and code of one stream, as its decoder asks for them.
pub struct StreamCode<'a> {
    session: &'a Session,
    trace: &'a Trace,
    stream: &'a Stream,
    /// In a snapshot, the process that stands for the memory of each [`TraceContext::world`].
    memories: &'a [i32],
    watch: Option<Address>,
    /// Whether scopes carry the moment of their bound, by which the streams are merged.
    is_ranked: bool,
}

impl<'a> StreamCode<'a> {
    pub fn new(session: &'a Session, trace: &'a Trace, stream: usize, watch: Option<Address>) -> StreamCode<'a> {
        let memories = match &trace.hardware {
            Hardware::CoreSight(setup) => &setup.sources[stream].memories[..],
            Hardware::IntelPt(_) => &[],
        };
        StreamCode {
            session,
            trace,
            stream: &trace.streams[stream],
            memories,
            watch,
            is_ranked: trace.is_ordered_by_records(),
        }
    }

    fn bound(&self, position: u64) -> Option<&Bound> {
        self.stream.bounds.get(self.stream.bounds.partition_point(|bound| bound.end <= position))
    }

    /// `None` unless the trace is untimed and the maps of `thread` changed while it may have run.
    fn window(&self, position: u64, thread: Option<ThreadId>) -> Option<SidebandWindow> {
        if self.trace.timed {
            return None;
        }
        let bound = self.bound(position)?;
        Some(SidebandWindow { start: bound.since, end: bound.moment })
            .filter(|it| it.has_changes(&self.session.machine, thread))
    }

    fn moment(&self, time: Ticks, position: u64) -> SidebandIndex {
        let sideband = &self.session.recording.sideband;
        if !self.trace.timed {
            return self.bound(position).map_or(SidebandIndex(sideband.len() as u32), |bound| bound.moment);
        }
        // perf compares on the trace's clock, and the conversions round down both ways.
        let mut moment = sideband.moment_at(self.session.nanos(time));
        while (moment.0 as usize) < sideband.len() && self.session.time_of(SidebandIndex(moment.0 + 1)) <= time {
            moment = sideband.moment_at(sideband.time(moment.0 as usize)).max(SidebandIndex(moment.0 + 1));
        }
        moment
    }

    fn thread_by_sideband(&self, cue: &TraceContext, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        let (machine, pieces) = (&self.session.machine, &self.stream.pieces);
        let piece = pieces.get(pieces.partition_point(|piece| piece.end() <= cue.position));
        let memory = self.memories.get(usize::from(cue.world)).copied();
        if let Some(tid) = memory.or(cue.context.map(|context| context as i32)).or(piece.and_then(|piece| piece.tid)) {
            let named = machine.thread(tid, moment);
            // The trace of a thread in a PID namespace names it by a number that the sideband does not have.
            if named.value.is_some() || self.stream.cpu.is_some() || cue.context.is_none() {
                return named;
            }
        }
        let nobody = Dated { value: None, since: SidebandIndex(0), until: SidebandIndex::END };
        let running = self.stream.cpu.map_or(nobody, |cpu| machine.running(cpu, moment));
        match (running.value, self.stream.tid) {
            (None, Some(tid)) => within(machine.thread(tid, moment), &running),
            _ => running,
        }
    }

    /// Whether the records tell only of the traced threads, each time after it has come in.
    fn follows_tasks(&self) -> bool {
        matches!(&self.trace.hardware, Hardware::IntelPt(setup) if setup.switches == Switches::PerThread && !setup.sampling)
    }

    /// The thread of a flow that is picked up at `time`. The kernel starts a thread's trace before it writes the record
    /// of the switch, so a CPU that seems to be vacant has the next thread already.
    fn thread_at_start(&self, time: Ticks, cue: &TraceContext, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        let cpu = self.stream.cpu.filter(|_| self.trace.timed && self.follows_tasks());
        let vacancy = cpu.and_then(|cpu| self.session.machine.vacancy(cpu, moment));
        let is_early = |vacancy: &std::ops::Range<SidebandIndex>| {
            // The kernel's trace also goes on for a little after a thread's last record, and may start anew there.
            let (left, next) = (self.session.time_of(vacancy.start), self.session.time_of(vacancy.end));
            self.trace.traces_kernel && time.0.saturating_sub(left.0) < next.0.saturating_sub(time.0) / 4
        };
        let next = vacancy.filter(|vacancy| vacancy.end != SidebandIndex::END && !is_early(vacancy));
        self.thread_by_sideband(cue, next.map_or(moment, |vacancy| vacancy.end))
    }

    /// If `task` has nothing at `address` but the program that it is about to become has, the moment of that exec.
    /// Without MTC packets, the clock can stand still for all the time that an exec takes.
    fn exec_ahead(&self, task: Task, address: Address) -> Option<SidebandIndex> {
        let machine = &self.session.machine;
        let exec = machine.next_exec(task.thread().filter(|_| self.trace.timed)?, task.moment)?;
        let has_code = |task: Task| task.map(machine, address).is_some();
        (!has_code(task) && has_code(Task::new(task.thread(), exec))).then_some(exec)
    }

    /// The thread that a pass through `__switch_to` at `time` switches to. Its record may seem to lie ahead.
    fn thread_after_switch(
        &self,
        current: Task,
        time: Ticks,
        cue: &TraceContext,
        moment: SidebandIndex,
    ) -> Dated<Option<ThreadId>> {
        let running = self.thread_by_sideband(cue, moment);
        if running.value != current.thread() || running.until == SidebandIndex::END {
            return running;
        }
        // The flow may have been picked up between the record and this pass, and then has the new thread already.
        let (last, next) = (self.session.time_of(running.since), self.session.time_of(running.until));
        let has_fine_time = matches!(&self.trace.hardware, Hardware::IntelPt(setup) if setup.mtc);
        let is_last =
            has_fine_time && !self.follows_tasks() && last <= time && time - last < next.0.saturating_sub(time.0);
        if is_last { running } else { self.thread_by_sideband(cue, running.until) }
    }

    /// A number that changes wherever `task` may have run unseen.
    fn epoch(&self, task: Task, moment: SidebandIndex, position: u64) -> u32 {
        let Some(pauses) = &self.session.pauses else {
            return self.stream.cuts.partition_point(|cut| *cut <= position) as u32;
        };
        if !self.trace.timed {
            return position as u32;
        }
        // A thread that comes in may have run on a CPU whose trace was paused.
        let tid = task.runner().map_or(-1, |thread| self.session.machine.tid(thread));
        FxBuildHasher.hash_one((pauses.latest(self.stream.cpu, tid, moment), tid)) as u32
    }

    fn host_thread(
        &self,
        current: &Scope,
        reason: Reason,
        time: Ticks,
        cue: &TraceContext,
        moment: SidebandIndex,
    ) -> Dated<Option<ThreadId>> {
        let task = Task::of(current);
        let is_host = task.thread().is_some_and(|thread| self.session.machine.machine_pid(thread).is_none());
        match reason {
            Reason::Resumed => self.thread_at_start(time, cue, moment),
            _ if self.watch.is_none() || !is_host => self.thread_by_sideband(cue, moment),
            Reason::Watched => self.thread_after_switch(task, time, cue, moment),
            _ => Dated { value: task.thread(), ..self.thread_by_sideband(cue, moment) },
        }
    }
}

/// `dated`, for as long as `other` holds too.
fn within<T, U>(dated: Dated<T>, other: &Dated<U>) -> Dated<T> {
    Dated { value: dated.value, since: dated.since.max(other.since), until: dated.until.min(other.until) }
}

impl Code for StreamCode<'_> {
    fn scope(&mut self, current: &Scope, reason: Reason, time: Ticks, cue: &TraceContext) -> Scope {
        let machine = &self.session.machine;
        let mut moment = self.moment(time, cue.position);
        if self.trace.timed && *current != Scope::UNKNOWN {
            moment = moment.max(Task::of(current).moment);
        }
        // No user code was traced before the exec that enabled the event, or before the stream's first start.
        if self.trace.timed && !self.trace.traces_kernel && !self.trace.snapshot && !self.trace.is_sampled() {
            moment = moment.max(self.stream.bounds.first().map_or(moment, |bound| bound.since));
        }
        // A bare trace has no guests' files apart from its images.
        let in_guest = cue.guest && self.session.recording.images.is_empty();
        let mut thread = self.host_thread(current, reason, time, cue, moment);
        if let Reason::Missed(address) = reason
            && let Some(exec) = self.exec_ahead(Task::of(current), address)
            && self.bound(cue.position).is_none_or(|bound| exec <= bound.moment)
        {
            let until = self.thread_by_sideband(cue, exec).until;
            thread = Dated { value: Task::of(current).thread(), since: exec, until };
        }
        moment = moment.max(thread.since);
        let window = self.window(cue.position, thread.value).filter(|_| !in_guest);
        if let Some(window) = window {
            let missed = if let Reason::Missed(address) = reason { Some(address) } else { None };
            let (chosen, last) = window.choose(machine, thread.value, Task::of(current), missed);
            if let Some(earlier) = chosen.filter(|_| last < window.end) {
                (thread, moment) = (machine.thread(machine.tid(earlier), last), last);
            }
        }
        let host = thread.value.map_or(Task::NO_HOST, |host| host.0);
        if let Some(host) = thread.value.filter(|_| in_guest && self.memories.is_empty()) {
            thread = within(machine.guest(host, moment), &thread);
        }
        let space = machine.space(thread.value, moment);
        let mut all = within(thread, &space);
        if let Some(thread) = all.value {
            all = within(all, &machine.comm(thread, moment));
        }

        let task = match all.value {
            None if in_guest => Task { thread: Task::UNKNOWN_GUEST | host, moment: all.since },
            thread => Task::new(thread, all.since),
        };
        let until = if self.trace.timed { self.session.time_of(all.until) } else { Ticks(u64::MAX) };
        let generation =
            window.map_or_else(|| task.generation(machine), |it| self.session.windows.generation(task, it));
        let mut scope = Scope::new(task.pack(), generation, until);
        scope.watch = self.watch.filter(|_| !cue.guest).unwrap_or(scope.watch);
        let may_break = matches!(reason, Reason::Resumed | Reason::Watched);
        scope.epoch = if may_break { self.epoch(task, moment, cue.position) } else { current.epoch };
        if self.is_ranked {
            scope.rank = self.moment(time, cue.position).0;
        }
        scope
    }

    fn place(&mut self, scope: &Scope, address: Address, isa: Isa) -> Result<PlaceId, Cause> {
        let task = Task::of(scope);
        self.confirm(scope, address)?;
        let map = task.map(&self.session.machine, address).ok_or(Cause::Unmapped)?;
        self.session.registry.place(self.session, map, address, task.moment, isa)
    }

    fn confirm(&mut self, scope: &Scope, address: Address) -> Result<(), Cause> {
        if self.exec_ahead(Task::of(scope), address).is_some() {
            return Err(Cause::Unmapped);
        }
        let window = self.session.windows.of(scope);
        window.map_or(Ok(()), |window| window.confirm(&self.session.machine, Task::of(scope), address))
    }

    fn is_filtered_out(&mut self, scope: &Scope, address: Address) -> bool {
        let Hardware::IntelPt(setup) = &self.trace.hardware else { return false };
        if setup.filters.is_empty() {
            return false;
        }
        let location = self.session.locate(Task::of(scope), address);
        let holding = setup.filters.iter().filter(|filter| match (&filter.file, location) {
            (None, _) => address.0.wrapping_sub(filter.offset) < filter.size,
            (Some(file), Some(at)) => {
                at.offset.0.wrapping_sub(filter.offset) < filter.size
                    && *file == *self.session.machine.dso(at.dso).path()
            }
            (Some(_), None) => false,
        });
        let enables = |action: FilterAction| matches!(action, FilterAction::Filter | FilterAction::Start);
        let mut traced = !setup.filters.iter().any(|filter| enables(filter.action));
        for filter in holding {
            if !enables(filter.action) {
                return true;
            }
            traced = true;
        }
        !traced
    }
}
