//! The calls of one function: how many there were, how long they took, and why the slowest was slow.

mod contrast;
mod print;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::analysis::Filter;
use crate::analysis::calls::{CallEvent, CallEventKind, CallEvents, Callee, End, Track, Wait};
use crate::decode::Session;
use crate::dso::FunctionNames;

/// Lengths of time, by [`Wait`].
type Waits = [u64; Wait::ALL.len()];

/// A call that was seen from start to end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub duration: u64,
    /// Of equally slow calls, the first counts as the slowest.
    pub start: Reverse<u64>,
    pub tid: i32,
    instructions: u64,
    /// The parts of its duration that are not its own, by [`Wait`].
    waits: Waits,
    id: CallId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CallId {
    track: usize,
    /// How many calls of the function the thread had begun before.
    index: u64,
}

/// Recognises the calls of a function, and numbers them.
struct CallFinder<'a> {
    session: &'a Session,
    names: FunctionNames,
    matches: FxHashMap<Callee, bool>,
    /// By track.
    begun: FxHashMap<usize, u64>,
}

impl<'a> CallFinder<'a> {
    fn new(session: &'a Session, names: &FunctionNames) -> CallFinder<'a> {
        CallFinder { session, names: names.clone(), matches: FxHashMap::default(), begun: FxHashMap::default() }
    }

    fn is_named(&mut self, function: Callee) -> bool {
        *self.matches.entry(function).or_insert_with(|| is_among(self.session, function, &self.names))
    }

    /// The call that `event` begins, if it is one of the function.
    #[inline]
    fn call_of(&mut self, event: &CallEvent) -> Option<CallId> {
        let CallEventKind::Enter(function, start) = event.kind else { return None };
        (function.is_called_by(start) && self.is_named(function)).then(|| {
            let begun = self.begun.entry(event.track).or_default();
            CallId { track: event.track, index: std::mem::replace(begun, *begun + 1) }
        })
    }
}

fn is_among(session: &Session, function: Callee, names: &FunctionNames) -> bool {
    let entry = function.entry(session);
    entry.is_among(session, names) || entry.symbol.is_none() && names.texts().contains(&function.name(session).into())
}

/// A call of the function, with what its thread had done when it began.
struct OpenCall {
    id: CallId,
    function: Callee,
    depth: usize,
    start: u64,
    instructions: u64,
    waits: Waits,
}

/// Where one thread stands.
#[derive(Default)]
struct TrackCalls {
    depth: usize,
    waits: Waits,
    open: Vec<OpenCall>,
}

pub struct Calls<'a> {
    session: &'a Session,
    filter: &'a Filter,
    name: &'a str,
    names: FunctionNames,
    top: usize,
    pub count: u64,
    /// That of each function that the name stands for.
    counts: FxHashMap<Callee, u64>,
    /// Calls whose end the trace does not show.
    unfinished: u64,
    /// Activations whose start it does not show. They are not counted.
    pub found_running: u64,
    /// How many calls took each time, and the first to do so.
    durations: BTreeMap<u64, (u64, Call)>,
    slowest: BTreeSet<Call>,
    /// Those of all calls that have a duration.
    waits: Waits,
}

impl<'a> Calls<'a> {
    /// Takes the calls that begin within the times of `filter`, and keeps the `top` slowest.
    pub fn find(session: &'a Session, filter: &'a Filter, name: &'a str, top: usize) -> Calls<'a> {
        let calls = Calls::of(session, filter, name, FunctionNames::new([name]), top);
        // What has the name in full goes before what it is short for, but which files run is known only now.
        let in_full = calls.names.in_full();
        let is_in_full = |function: &Callee| is_among(session, *function, &in_full);
        match calls.counts.keys().any(is_in_full) && !calls.counts.keys().all(is_in_full) {
            true => Calls::of(session, filter, name, in_full, top),
            false => calls,
        }
    }

    fn of(session: &'a Session, filter: &'a Filter, name: &'a str, names: FunctionNames, top: usize) -> Calls<'a> {
        let mut calls = Calls {
            session,
            filter,
            name,
            names,
            top,
            count: 0,
            counts: FxHashMap::default(),
            unfinished: 0,
            found_running: 0,
            durations: BTreeMap::new(),
            slowest: BTreeSet::new(),
            waits: Waits::default(),
        };
        let (mut finder, mut states) = (CallFinder::new(session, &calls.names), Vec::<TrackCalls>::new());
        CallEvents::new(session, filter).watch(|tracks, events| {
            states.resize_with(tracks.len(), TrackCalls::default);
            for event in events {
                calls.see(event, &tracks[event.track], &mut states[event.track], &mut finder);
            }
        });
        calls
    }

    #[inline]
    fn see(&mut self, event: &CallEvent, track: &Track, state: &mut TrackCalls, finder: &mut CallFinder<'_>) {
        let is_wanted = || self.filter.selection.has_time(crate::recording::Nanos(event.time));
        match event.kind {
            CallEventKind::Enter(function, start) => {
                state.depth += 1;
                if let Some(id) = finder.call_of(event).filter(|_| is_wanted()) {
                    let (start, instructions) = (event.time, event.counts.instructions);
                    state.open.push(OpenCall {
                        id,
                        function,
                        depth: state.depth,
                        start,
                        instructions,
                        waits: state.waits,
                    });
                    self.count += 1;
                    *self.counts.entry(function).or_default() += 1;
                } else if !function.is_called_by(start) && finder.is_named(function) && is_wanted() {
                    self.found_running += 1;
                }
            }
            CallEventKind::Leave(end) => {
                match state.open.pop_if(|call| call.depth == state.depth) {
                    // The trace ends before its first instruction.
                    Some(call) if call.instructions == event.counts.instructions => {
                        self.count -= 1;
                        self.counts.entry(call.function).and_modify(|count| *count -= 1);
                    }
                    Some(_) if end == End::Cut => self.unfinished += 1,
                    Some(OpenCall { id, start, instructions, waits, .. }) => {
                        let (duration, instructions) = (event.time - start, event.counts.instructions - instructions);
                        let waits = std::array::from_fn(|wait| state.waits[wait] - waits[wait]);
                        self.add(Call { duration, start: Reverse(start), tid: track.tid, instructions, waits, id });
                    }
                    None => {}
                }
                state.depth -= 1;
            }
            CallEventKind::Waited(wait, span) => state.waits[wait as usize] += span,
            _ => {}
        }
    }

    fn add(&mut self, call: Call) {
        self.waits = std::array::from_fn(|wait| self.waits[wait].saturating_add(call.waits[wait]));
        self.durations.entry(call.duration).or_insert((0, call)).0 += 1;
        if self.slowest.len() < self.top || self.slowest.first().is_some_and(|fastest| call > *fastest) {
            self.slowest.insert(call);
        }
        if self.slowest.len() > self.top {
            self.slowest.pop_first();
        }
    }

    pub fn slowest(&self) -> Option<Call> {
        self.slowest.last().copied()
    }

    /// A call that `percent` of all take no longer than.
    fn percentile(&self, percent: u64) -> Option<Call> {
        let mut rank = ((self.count - self.unfinished) * percent).div_ceil(100).max(1);
        let reaches = |(count, _): &&(u64, Call)| {
            rank = rank.saturating_sub(*count);
            rank == 0
        };
        self.durations.values().find(reaches).map(|(_, call)| *call)
    }
}

impl Call {
    /// Its time, with a tenth of that before and after.
    pub fn surroundings(&self) -> RangeInclusive<u64> {
        let (start, margin) = (self.start.0, self.duration / 10);
        start.saturating_sub(margin)..=(start + self.duration).saturating_add(margin)
    }
}
