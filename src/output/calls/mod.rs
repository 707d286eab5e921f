//! The calls of one function: how many there were, how long they took, and why the slowest was slow.

mod contrast;
mod print;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::analysis::Filter;
use crate::analysis::calls::{CallEvent, CallEventKind, CallEvents, Callee, CalleeKey, End, RunCounts, Start, Track};
use crate::decode::Session;

/// A call that was seen from start to end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub duration: u64,
    /// Of equally slow calls, the first counts as the slowest.
    pub start: Reverse<u64>,
    pub tid: i32,
    instructions: u64,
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
    name: &'a str,
    matches: FxHashMap<CalleeKey, bool>,
    /// By track.
    begun: FxHashMap<usize, u64>,
}

impl<'a> CallFinder<'a> {
    fn new(session: &'a Session, name: &'a str) -> CallFinder<'a> {
        CallFinder { session, name, matches: FxHashMap::default(), begun: FxHashMap::default() }
    }

    fn is_named(&mut self, function: &Callee<'_>) -> bool {
        *self.matches.entry(function.key()).or_insert_with(|| {
            function.name(self.session) == self.name
                || function.entry().symbol.is_some_and(|symbol| symbol.mangled() == self.name)
        })
    }

    /// The call that `happening` begins, if it is one of the function.
    #[inline]
    fn call_of(&mut self, happening: &CallEvent<'_>) -> Option<CallId> {
        let CallEventKind::Enter(function, Start::Call | Start::TailCall) = &happening.act else { return None };
        self.is_named(function).then(|| {
            let begun = self.begun.entry(happening.track).or_default();
            CallId { track: happening.track, index: std::mem::replace(begun, *begun + 1) }
        })
    }
}

#[derive(Default)]
struct TrackCalls {
    depth: usize,
    /// The open calls of the function: the depth, start and counts of each.
    open: Vec<(usize, CallId, u64, RunCounts)>,
}

pub struct Calls<'a> {
    session: &'a Session,
    filter: &'a Filter,
    name: &'a str,
    top: usize,
    pub count: u64,
    /// Calls whose end the trace does not show.
    unfinished: u64,
    /// Activations whose start it does not show. They are not counted.
    pub found_running: u64,
    /// How many calls took each time, and the first to do so.
    durations: BTreeMap<u64, (u64, Call)>,
    slowest: BTreeSet<Call>,
}

impl<'a> Calls<'a> {
    /// Takes the calls that begin within the times of `filter`, and keeps the `top` slowest.
    pub fn find(session: &'a Session, filter: &'a Filter, name: &'a str, top: usize) -> Calls<'a> {
        let mut calls = Calls {
            session,
            filter,
            name,
            top,
            count: 0,
            unfinished: 0,
            found_running: 0,
            durations: Default::default(),
            slowest: Default::default(),
        };
        let (mut finder, mut lanes) = (CallFinder::new(session, name), Vec::<TrackCalls>::new());
        CallEvents::new(session, filter).watch(|tracks, happenings| {
            lanes.resize_with(tracks.len(), TrackCalls::default);
            for happening in happenings {
                calls.see(happening, &tracks[happening.track], &mut lanes[happening.track], &mut finder);
            }
        });
        calls
    }

    #[inline]
    fn see(&mut self, happening: &CallEvent<'_>, track: &Track, lane: &mut TrackCalls, finder: &mut CallFinder<'_>) {
        let is_wanted = || self.filter.selection.has_time(crate::recording::Nanos(happening.time));
        match &happening.act {
            CallEventKind::Enter(function, start) => {
                lane.depth += 1;
                if let Some(id) = finder.call_of(happening).filter(|_| is_wanted()) {
                    lane.open.push((lane.depth, id, happening.time, happening.counts));
                    self.count += 1;
                } else if matches!(start, Start::Found | Start::ReturnedInto)
                    && finder.is_named(function)
                    && is_wanted()
                {
                    self.found_running += 1;
                }
            }
            CallEventKind::Leave(end) => {
                match lane.open.pop_if(|(depth, ..)| *depth == lane.depth) {
                    Some(_) if *end == End::Cut => self.unfinished += 1,
                    Some((_, id, start, counts)) => {
                        let (duration, instructions) =
                            (happening.time - start, (happening.counts - counts).instructions);
                        self.add(Call { duration, start: Reverse(start), tid: track.tid, instructions, id });
                    }
                    None => {}
                }
                lane.depth -= 1;
            }
            CallEventKind::Mark(_) => {}
        }
    }

    fn add(&mut self, call: Call) {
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
