//! The calls of one function: how many there were, how long they took, and why the slow ones were slow.

mod contrast;
mod finder;
mod json;
mod print;
mod query;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use self::contrast::Contrast;
use self::finder::{Finding, find_calls, is_among};
pub use self::query::{CallChoice, CallQuery, CallTarget};
use crate::analysis::Filter;
use crate::analysis::calls::{Callee, Track, Wait};
use crate::decode::{Excerpt, Session};
use crate::recording::Nanos;

/// Lengths of time, by [`Wait`].
type Waits = [u64; Wait::ALL.len()];

/// One call, one execution of inlined code, or one way between two lines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    /// That of inlined code leaves out what is interleaved with it.
    pub duration: u64,
    /// Of equally slow calls, the first counts as the slowest.
    pub start: Reverse<u64>,
    end: u64,
    pub tid: i32,
    instructions: u64,
    /// How many instructions its thread had run before it, and after it.
    extent: (u64, u64),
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

/// Why a query does not stand for exactly one call.
#[derive(Debug, thiserror::Error)]
pub enum NoSuchCall {
    #[error("the trace shows no call of {0} from start to end")]
    NoneWhole(String),
    #[error(
        "{name} has no call {index} in what was selected; a thread's calls count from 0, and there are {count} in all"
    )]
    NotFound { name: String, index: u64, count: u64 },
    #[error("several threads made that call; choose one, such as {0}")]
    Ambiguous(String),
}

/// What one pass has found out about the calls of a [`CallQuery`].
pub struct Calls<'a> {
    session: &'a Session,
    filter: &'a Filter,
    query: CallQuery,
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
    /// Those with the number that was asked for, each with whether it is cut.
    numbered: Vec<(Call, bool)>,
    tracks: BTreeMap<usize, Track>,
    /// Those of all calls that have a duration.
    waits: Waits,
}

impl<'a> Calls<'a> {
    /// Takes the calls that begin within the times of `filter`, and keeps the `top` slowest.
    pub fn find(session: &'a Session, filter: &'a Filter, query: &CallQuery, top: usize) -> Calls<'a> {
        let calls = Calls::of(session, filter, query.clone(), top);
        let CallTarget::Function(names) = &query.target else { return calls };
        // What has the name in full goes before what it is short for, but which files run is known only now.
        let in_full = names.in_full();
        let is_in_full = |function: &Callee| is_among(session, *function, &in_full);
        match calls.counts.keys().any(is_in_full) && !calls.counts.keys().all(is_in_full) {
            true => {
                Calls::of(session, filter, CallQuery { target: CallTarget::Function(in_full), ..query.clone() }, top)
            }
            false => calls,
        }
    }

    fn of(session: &'a Session, filter: &'a Filter, query: CallQuery, top: usize) -> Calls<'a> {
        let target = query.target.clone();
        let mut calls = Calls {
            session,
            filter,
            query,
            top,
            count: 0,
            counts: FxHashMap::default(),
            unfinished: 0,
            found_running: 0,
            durations: BTreeMap::new(),
            slowest: BTreeSet::new(),
            numbered: Vec::new(),
            tracks: BTreeMap::new(),
            waits: Waits::default(),
        };
        let is_wanted = |time| filter.selection.has_time(Nanos(time));
        find_calls(session, filter, &target, |track, event, finding| match finding {
            // The trace may end before a call's first instruction.
            Some(Finding::Over { call, function, is_cut })
                if is_wanted(call.start.0) && (call.instructions != 0 || function.is_none()) =>
            {
                calls.add(track, call, function, is_cut);
            }
            Some(Finding::FoundRunning) if is_wanted(event.time) => calls.found_running += 1,
            _ => {}
        });
        calls
    }

    fn add(&mut self, track: &Track, call: Call, function: Option<Callee>, is_cut: bool) {
        self.count += 1;
        self.tracks.entry(track.number).or_insert(*track);
        function.into_iter().for_each(|function| *self.counts.entry(function.any_copy()).or_default() += 1);
        if let Some(CallChoice::Numbered { index, tid }) = self.query.choice
            && index == call.id.index
            && tid.is_none_or(|tid| tid == call.tid)
        {
            self.numbered.push((call, is_cut));
        }
        if is_cut {
            return self.unfinished += 1;
        }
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

    /// The call that the query chooses, or else the slowest.
    pub fn chosen(&self) -> Result<Call, NoSuchCall> {
        let name = self.query.name.clone();
        match (self.query.choice, &self.numbered[..]) {
            (None | Some(CallChoice::Slowest), _) => self.slowest().ok_or(NoSuchCall::NoneWhole(name)),
            (_, [(call, _)]) => Ok(*call),
            (Some(CallChoice::Numbered { index, .. }), []) => {
                Err(NoSuchCall::NotFound { name, index, count: self.count })
            }
            (_, several) => {
                let names: Vec<_> = several.iter().take(4).map(|(call, _)| self.name_of(call)).collect();
                Err(NoSuchCall::Ambiguous(names.join(" or ")))
            }
        }
    }

    fn is_cut(&self, call: &Call) -> bool {
        self.numbered.contains(&(*call, true))
    }

    /// As other commands take it.
    fn name_of(&self, call: &Call) -> String {
        let thread = if self.tracks.len() > 1 { format!("@{}", call.tid) } else { String::new() };
        format!("{}#{}{thread}", self.query.name, call.id.index)
    }

    /// The part of the flow that one of the calls is.
    pub fn excerpt(&self, call: &Call) -> Excerpt {
        let Track { thread, cpu, .. } = self.tracks[&call.id.track];
        Excerpt { thread, cpu, instructions: call.extent.0..call.extent.1 }
    }

    /// Decodes the trace once more, to compare the chosen call, or else the `slowest` few, with a typical one.
    fn contrasts(&self, slowest: usize) -> Result<Vec<Contrast>, NoSuchCall> {
        let typical = self.percentile(50);
        let examined = match self.query.choice {
            Some(_) => vec![self.chosen()?],
            None => {
                let is_slow = |call: &Call| typical.is_some_and(|typical| call.duration > typical.duration);
                self.slowest.iter().rev().copied().take(slowest).filter(is_slow).collect()
            }
        };
        Ok(Contrast::of(self, examined.into_iter().map(|call| [call, typical.unwrap_or(call)])))
    }

    /// The mean and the sum of all durations.
    fn mean(&self) -> (u64, u128) {
        let total: u128 = self.durations.iter().map(|(span, (count, _))| u128::from(*span) * u128::from(*count)).sum();
        ((total / u128::from(self.count - self.unfinished).max(1)) as u64, total)
    }

    /// The functions whose calls were counted, with the most first: each count, name and file.
    fn matches(&self) -> Vec<(Reverse<u64>, String, &'a str)> {
        let row = |(callee, count): (&Callee, &u64)| {
            let function = callee.function(self.session);
            let remark = if function.is_inlined() { " (inlined)" } else { "" };
            (Reverse(*count), format!("{}{remark}", callee.name(self.session)), function.file_name(self.session))
        };
        let mut rows: Vec<_> = self.counts.iter().map(row).collect();
        rows.sort();
        rows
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
        let margin = (self.end - self.start.0) / 10;
        self.start.0.saturating_sub(margin)..=self.end.saturating_add(margin)
    }

    fn own_time(&self) -> u64 {
        self.duration.saturating_sub(self.waits.iter().sum())
    }
}
