//! Answers a decoder's questions from the machine: who is running on its stream, and what code they have.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use unspool_flow::{Address, Cause, Code, Isa, PlaceId, Reason, Scope, Ticks, TraceContext};

use super::threads::StreamThreads;
use super::window::SidebandWindow;
use crate::decode::Session;
use crate::machine::{Dated, Machine, Map, ThreadId};
use crate::recording::{ClockKind, FilterAction, Hardware, Nanos, SidebandIndex, Stream, Trace};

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

/// The threads and code of one stream, as its decoder asks for them.
pub struct StreamCode<'a> {
    session: &'a Session,
    trace: &'a Trace,
    stream: &'a Stream,
    threads: StreamThreads<'a>,
    /// Whether scopes carry the moment of their bound, by which the streams are merged.
    is_ranked: bool,
}

impl<'a> StreamCode<'a> {
    pub fn new(session: &'a Session, trace: &'a Trace, stream: usize, watch: Option<Address>) -> StreamCode<'a> {
        StreamCode {
            session,
            trace,
            stream: &trace.streams[stream],
            threads: StreamThreads::new(session, trace, stream, watch),
            is_ranked: trace.is_ordered_by_records(),
        }
    }

    /// When untimed trace may have run, and up to what time of its own that holds.
    ///
    /// The records around its piece tell. A fitted clock narrows that down, as far as its error allows.
    fn window(&self, time: Ticks, position: u64) -> Option<(SidebandWindow, Ticks)> {
        let bound = self.stream.bound_at(position).filter(|_| !self.trace.timed)?;
        let whole = SidebandWindow { start: bound.since, end: bound.moment };
        let ClockKind::Fitted { error: Some(error), .. } = self.trace.clock_kind else {
            return Some((whole, Ticks(u64::MAX)));
        };
        if time == Ticks(0) {
            return Some((whole, Ticks(1)));
        }
        let (sideband, now) = (&self.session.recording.sideband, self.session.nanos(time).0);
        let [start, end] =
            [now.saturating_sub(error), now.saturating_add(error)].map(|it| sideband.moment_at(Nanos(it)));
        let next = |moment: SidebandIndex| Some(moment.0 as usize).filter(|it| *it < sideband.len());
        let changes = [
            next(start).map(|record| sideband.time(record).0.saturating_add(error)),
            next(end).map(|record| sideband.time(record).0.saturating_sub(error)),
        ];
        let until = changes.into_iter().flatten().min().map_or(Ticks(u64::MAX), |it| self.session.ticks(Nanos(it)));
        let narrowed = SidebandWindow { start: start.max(whole.start), end: end.min(whole.end) };
        Some((
            if narrowed.start <= narrowed.end { narrowed } else { whole },
            until.max(Ticks(time.0.saturating_add(1))),
        ))
    }

    fn moment(&self, time: Ticks, position: u64) -> SidebandIndex {
        let sideband = &self.session.recording.sideband;
        if !self.trace.timed {
            return self.stream.bound_at(position).map_or(SidebandIndex(sideband.len() as u32), |bound| bound.moment);
        }
        // perf compares on the trace's clock, and the conversions round down both ways.
        let mut moment = sideband.moment_at(self.session.nanos(time));
        while (moment.0 as usize) < sideband.len() && self.session.time_of(SidebandIndex(moment.0 + 1)) <= time {
            moment = sideband.moment_at(sideband.time(moment.0 as usize)).max(SidebandIndex(moment.0 + 1));
        }
        moment
    }

    /// If `task` has nothing at `address` but the program that it is about to become has, the moment of that exec.
    /// Without MTC packets, the clock can stand still for all the time that an exec takes.
    fn exec_ahead(&self, task: Task, address: Address) -> Option<SidebandIndex> {
        let machine = &self.session.machine;
        let exec = machine.next_exec(task.thread().filter(|_| self.trace.timed)?, task.moment)?;
        let has_code = |task: Task| task.map(machine, address).is_some();
        (!has_code(task) && has_code(Task::new(task.thread(), exec))).then_some(exec)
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
}

impl Code for StreamCode<'_> {
    fn scope(&mut self, current: &Scope, reason: Reason, time: Ticks, cue: &TraceContext) -> Scope {
        let machine = &self.session.machine;
        let (window, window_until) = self.window(time, cue.position).unzip();
        let mut moment = window.map_or_else(|| self.moment(time, cue.position), |window| window.end);
        if self.trace.timed && *current != Scope::UNKNOWN {
            moment = moment.max(Task::of(current).moment);
        }
        // No user code was traced before the exec that enabled the event, or before the stream's first start.
        if self.trace.timed && !self.trace.traces_kernel && !self.trace.snapshot && !self.trace.is_sampled() {
            moment = moment.max(self.stream.bounds.first().map_or(moment, |bound| bound.since));
        }
        // A bare trace has no guests' files apart from its images.
        let in_guest = cue.guest && self.session.recording.images.is_empty();
        let mut thread = self.threads.running(current, reason, time, cue, moment);
        if let Reason::Missed(address) = reason
            && let Some(exec) = self.exec_ahead(Task::of(current), address)
            && self.stream.bound_at(cue.position).is_none_or(|bound| exec <= bound.moment)
        {
            let until = self.threads.by_sideband(cue, exec).until;
            thread = Dated { value: Task::of(current).thread(), since: exec, until };
        }
        moment = moment.max(thread.since);
        let window = window.filter(|window| !in_guest && window.has_changes(machine, thread.value));
        if let Some(window) = window {
            let missed = if let Reason::Missed(address) = reason { Some(address) } else { None };
            let (chosen, last) = window.choose(machine, thread.value, Task::of(current), missed);
            if let Some(earlier) = chosen.filter(|_| last < window.end) {
                (thread, moment) = (machine.thread(machine.tid(earlier), last), last);
            }
        }
        let host = thread.value.map_or(Task::NO_HOST, |host| host.0);
        if let Some(host) = thread.value.filter(|_| in_guest && self.threads.memories.is_empty()) {
            thread = machine.guest(host, moment).within(thread);
        }
        let space = machine.space(thread.value, moment);
        let mut all = thread.within(space);
        if let Some(thread) = all.value {
            all = all.within(machine.comm(thread, moment));
        }

        let task = match all.value {
            None if in_guest => Task { thread: Task::UNKNOWN_GUEST | host, moment: all.since },
            thread => Task::new(thread, all.since),
        };
        let until =
            if self.trace.timed { self.session.time_of(all.until) } else { window_until.unwrap_or(Ticks(u64::MAX)) };
        let generation =
            window.map_or_else(|| task.generation(machine), |it| self.session.windows.generation(task, it));
        let mut scope = Scope::new(task.pack(), generation, until);
        scope.watch = self.threads.watch.filter(|_| !cue.guest).unwrap_or(scope.watch);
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
