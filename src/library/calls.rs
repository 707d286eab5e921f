//! Calls, with their stacks and durations.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{FunctionRef, Trace, as_result, known};
use crate::analysis::FunctionEdges;
use crate::analysis::calls::{CallEvent, CallEventKind, CallEvents, End, Track};
use crate::decode::ReorderBuffer;
use crate::recording::Nanos;

/// One run of a function, from where the trace shows it begin to where it shows it end.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Activation<'a> {
    /// Activations are numbered as they begin. The numbers depend on which threads are selected.
    pub id: u64,
    /// That of its caller, if the trace had shown one by then.
    pub parent: Option<u64>,
    /// What ran.
    pub function: FunctionRef<'a>,
    /// The process, if it is known.
    pub pid: Option<i32>,
    /// The thread, if it is known.
    pub tid: Option<i32>,
    /// Whether the trace shows it being called. If not, it was found running.
    pub has_start: bool,
    /// Whether the trace shows it return, make a tail call or be unwound.
    pub has_end: bool,
    /// When it was called or found running, in the trace's [unit](Trace::time_unit). `None` without a clock.
    pub start: Option<u64>,
    /// How long it took, with its callees. `None` without a clock, a start or an end.
    pub duration: Option<u64>,
    /// The part of that time in which its thread was off the CPU, in interrupts or in code that is not traced.
    pub waited: Option<u64>,
    /// How many instructions the trace shows of it and its callees.
    pub instructions: u64,
}

/// An activation that has not ended, with what its thread had done when it began.
struct OpenActivation {
    id: u64,
    has_start: bool,
    time: u64,
    instructions: u64,
    waited: u64,
}

/// Where one thread stands. Both lists are outermost first.
struct ThreadStack<'a> {
    track: Track,
    open: Vec<OpenActivation>,
    functions: Vec<FunctionRef<'a>>,
    waited: u64,
}

/// The events of one slice, and the tracks that first ran in it.
type EventBatch = (Vec<Track>, Vec<CallEvent>);

/// Pairs the start of each activation with its end.
struct ActivationMatcher<'a, F> {
    trace: &'a Trace,
    is_timed: bool,
    threads: Vec<ThreadStack<'a>>,
    begun: u64,
    visit: F,
}

impl<'a, F: FnMut(&Activation<'a>, &[FunctionRef<'a>]) -> ControlFlow<()>> ActivationMatcher<'a, F> {
    fn follow(&mut self, new_tracks: &[Track], events: &[CallEvent]) -> ControlFlow<()> {
        let stack = |&track| ThreadStack { track, open: Vec::new(), functions: Vec::new(), waited: 0 };
        self.threads.extend(new_tracks.iter().map(stack));
        events.iter().try_for_each(|event| self.see(event))
    }

    fn see(&mut self, event: &CallEvent) -> ControlFlow<()> {
        let (session, thread) = (&*self.trace.session, &mut self.threads[event.track]);
        match event.kind {
            CallEventKind::Enter(callee, start) => {
                thread.functions.push(FunctionRef { session, function: callee.function(session) });
                thread.open.push(OpenActivation {
                    id: self.begun,
                    has_start: callee.is_called_by(start),
                    time: event.time,
                    instructions: event.counts.instructions,
                    waited: thread.waited,
                });
                self.begun += 1;
            }
            CallEventKind::Leave(end) => return self.leave(event, end != End::Cut),
            CallEventKind::Waited(_, span) => thread.waited += span,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn leave(&mut self, event: &CallEvent, has_end: bool) -> ControlFlow<()> {
        let thread = &mut self.threads[event.track];
        let Some((open, function)) = thread.open.pop().zip(thread.functions.pop()) else {
            return ControlFlow::Continue(());
        };
        let instructions = event.counts.instructions - open.instructions;
        // Nothing of it ran if the trace ends before its first instruction.
        if instructions == 0 || !self.trace.filter.selection.has_time(Nanos(open.time)) {
            return ControlFlow::Continue(());
        }
        let is_measured = self.is_timed && open.has_start && has_end;
        let activation = Activation {
            id: open.id,
            parent: thread.open.last().map(|parent| parent.id),
            function,
            pid: known(thread.track.pid),
            tid: known(thread.track.tid),
            has_start: open.has_start,
            has_end,
            start: self.is_timed.then_some(open.time),
            duration: is_measured.then(|| event.time - open.time),
            waited: is_measured.then(|| thread.waited - open.waited),
            instructions,
        };
        (self.visit)(&activation, &thread.functions)
    }
}

impl Trace {
    /// Hands each activation to `visit` as it ends, with its callers, outermost first, until `visit` breaks.
    ///
    /// A choice of times selects those that begin within it. `visit` is called on any thread, one call at a time.
    pub fn for_each_call<'a>(
        &'a self,
        visit: impl FnMut(&Activation<'a>, &[FunctionRef<'a>]) -> ControlFlow<()> + Send,
    ) {
        let session = &*self.session;
        let is_timed = CallEvents::are_timed(session);
        let mut matcher = ActivationMatcher { trace: self, is_timed, threads: Vec::new(), begun: 0, visit };
        let reorder = ReorderBuffer::new(|(tracks, events): &mut EventBatch| {
            let flow = matcher.follow(tracks, events);
            tracks.clear();
            events.clear();
            as_result(flow)
        });
        let (events, known_tracks) = (CallEvents::new(session, &self.filter), AtomicUsize::new(0));
        let new_worker = || (FunctionEdges::new(session), EventBatch::default());
        let outcome = self.pass(|| {
            session.for_each_slice(&events.request(), new_worker, |(edges, batch), slice| {
                events.run(slice, edges, |tracks, events| {
                    batch.0.extend_from_slice(&tracks[known_tracks.swap(tracks.len(), Relaxed)..]);
                    batch.1.extend_from_slice(events);
                });
                reorder.finish(slice.number, batch)
            })
        });
        drop(reorder);
        if outcome.is_ok() {
            events.finish(|tracks, events| _ = matcher.follow(&tracks[known_tracks.into_inner()..], events));
        }
    }
}
