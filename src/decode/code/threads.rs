//! Which thread runs on a stream, by what its trace says and what the sideband does.

use std::ops::Range;

use unspool_flow::{Address, Reason, Scope, Ticks, TraceContext};

use crate::decode::{Session, Task};
use crate::machine::{Dated, ThreadId};
use crate::recording::{Hardware, SidebandIndex, Stream, Switches, Trace};

/// `__switch_to`, if the sideband tells of every switch that the trace shows.
///
/// A trace that follows tasks shows those between two of them: the kernel then swaps their events, and leaves it on.
pub fn watched_address(session: &Session) -> Option<Address> {
    let trace = session.recording.trace.as_ref().filter(|trace| trace.timed && trace.per_cpu && trace.traces_kernel)?;
    let Hardware::IntelPt(setup) = &trace.hardware else { return None };
    let complete = setup.switches != Switches::None && !setup.sampling;
    complete.then(|| session.machine.switch_address())?
}

/// Tells which thread runs on one stream.
pub struct StreamThreads<'a> {
    session: &'a Session,
    trace: &'a Trace,
    stream: &'a Stream,
    /// In a snapshot, the process that stands for the memory of each [`TraceContext::world`].
    pub memories: &'a [i32],
    /// The [`watched_address`].
    pub watch: Option<Address>,
}

impl<'a> StreamThreads<'a> {
    pub fn new(session: &'a Session, trace: &'a Trace, stream: usize, watch: Option<Address>) -> StreamThreads<'a> {
        let memories = match &trace.hardware {
            Hardware::CoreSight(setup) => &setup.sources[stream].memories[..],
            Hardware::IntelPt(_) => &[],
        };
        StreamThreads { session, trace, stream: &trace.streams[stream], memories, watch }
    }

    /// The host's thread that follows `current` at `time`, which is at `moment`.
    pub fn running(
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
            Reason::Resumed => self.at_start(time, cue, moment),
            _ if self.watch.is_none() || !is_host => self.by_sideband(cue, moment),
            Reason::Watched => self.after_switch(task, time, cue, moment),
            _ => Dated { value: task.thread(), ..self.by_sideband(cue, moment) },
        }
    }

    pub fn by_sideband(&self, cue: &TraceContext, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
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
            (None, Some(tid)) => machine.thread(tid, moment).within(running),
            _ => running,
        }
    }

    /// Whether the records tell only of the traced threads, each time after it has come in.
    fn follows_tasks(&self) -> bool {
        matches!(&self.trace.hardware, Hardware::IntelPt(setup) if setup.switches == Switches::PerThread && !setup.sampling)
    }

    /// The thread of a flow that is picked up at `time`. The kernel starts a thread's trace before it writes the record
    /// of the switch, so a CPU that seems to be vacant has the next thread already.
    fn at_start(&self, time: Ticks, cue: &TraceContext, moment: SidebandIndex) -> Dated<Option<ThreadId>> {
        let cpu = self.stream.cpu.filter(|_| self.trace.timed && self.follows_tasks());
        let vacancy = cpu.and_then(|cpu| self.session.machine.vacancy(cpu, moment));
        let is_early = |vacancy: &Range<SidebandIndex>| {
            // The kernel's trace also goes on for a little after a thread's last record, and may start anew there.
            let (left, next) = (self.session.time_of(vacancy.start), self.session.time_of(vacancy.end));
            self.trace.traces_kernel && time.0.saturating_sub(left.0) < next.0.saturating_sub(time.0) / 4
        };
        // An estimated time may have run ahead of a thread whose trace ended with its turn.
        let last = self.stream.bound_at(cue.position).map_or(SidebandIndex::END, |bound| bound.moment);
        let next = vacancy.filter(|it| it.end != SidebandIndex::END && it.end <= last && !is_early(it));
        self.by_sideband(cue, next.map_or(moment, |vacancy| vacancy.end))
    }

    /// The thread that a pass through `__switch_to` at `time` switches to. Its record may seem to lie ahead.
    fn after_switch(
        &self,
        current: Task,
        time: Ticks,
        cue: &TraceContext,
        moment: SidebandIndex,
    ) -> Dated<Option<ThreadId>> {
        let running = self.by_sideband(cue, moment);
        if running.value != current.thread() || running.until == SidebandIndex::END {
            return running;
        }
        // The flow may have been picked up between the record and this pass, and then has the new thread already.
        let (last, next) = (self.session.time_of(running.since), self.session.time_of(running.until));
        let has_fine_time = matches!(&self.trace.hardware, Hardware::IntelPt(setup) if setup.mtc);
        let is_last =
            has_fine_time && !self.follows_tasks() && last <= time && time - last < next.0.saturating_sub(time.0);
        if is_last { running } else { self.by_sideband(cue, running.until) }
    }
}
