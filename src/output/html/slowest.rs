//! The slowest calls of every function, as `calls` finds them for one.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::functions::PageFunctions;
use crate::analysis::calls::{CallEvent, CallEventKind, End, Track};
use crate::analysis::{Filter, Function};
use crate::decode::Session;
use crate::recording::Nanos;

const MOST_CALLS: usize = 3;
/// Those with the most instructions, with their callees.
const MOST_FUNCTIONS: usize = 1000;

/// A call that was seen from start to end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SlowCall {
    duration: u64,
    /// Of equally slow calls, the first counts as the slowest.
    start: Reverse<u64>,
    tid: i32,
}

/// The calls of one function that have a duration.
#[derive(Clone, Default)]
struct FunctionCalls {
    count: u64,
    duration: u64,
    /// No shorter call is among the slowest. Those are kept apart, so that this stays in the processor's cache.
    least: u64,
}

/// An activation that is a call, with the time and its thread's instructions at its start.
struct BegunCall {
    function: usize,
    start: u64,
    instructions: u64,
}

/// What the events so far have shown.
#[derive(Default)]
pub struct SlowestCalls {
    /// The activations of each track.
    open: Vec<Vec<Option<BegunCall>>>,
    /// By the index of the function.
    functions: Vec<FunctionCalls>,
    /// Likewise, slowest first.
    slowest: Vec<[Option<SlowCall>; MOST_CALLS]>,
}

impl SlowestCalls {
    pub fn see(&mut self, filter: &Filter, tracks: &[Track], events: &[CallEvent]) {
        self.open.resize_with(tracks.len(), Vec::new);
        for event in events {
            let (open, instructions) = (&mut self.open[event.track], event.counts.instructions);
            match event.kind {
                CallEventKind::Enter(callee, start) => {
                    let is_wanted = callee.is_called_by(start) && filter.selection.has_time(Nanos(event.time));
                    open.push(is_wanted.then_some(BegunCall {
                        function: callee.id.index(),
                        start: event.time,
                        instructions,
                    }));
                }
                CallEventKind::Leave(end) => {
                    let is_whole = |call: &BegunCall| end != End::Cut && call.instructions != instructions;
                    if let Some(BegunCall { function, start, .. }) = open.pop().flatten().filter(is_whole) {
                        let (duration, tid) = (event.time - start, tracks[event.track].tid);
                        self.add(function, SlowCall { duration, start: Reverse(start), tid });
                    }
                }
                _ => {}
            }
        }
    }

    #[inline]
    fn add(&mut self, function: usize, call: SlowCall) {
        if function >= self.functions.len() {
            self.functions.resize(function + 1, FunctionCalls::default());
            self.slowest.resize(function + 1, [None; MOST_CALLS]);
        }
        let FunctionCalls { count, duration, least } = &mut self.functions[function];
        (*count, *duration) = (*count + 1, duration.saturating_add(call.duration));
        if call.duration >= *least
            && let slowest = &mut self.slowest[function]
            && Some(call) > slowest[MOST_CALLS - 1]
        {
            slowest[MOST_CALLS - 1] = Some(call);
            slowest.sort_unstable_by_key(|call| Reverse(*call));
            *least = slowest[MOST_CALLS - 1].map_or(0, |call| call.duration);
        }
    }

    /// Times count from `origin`.
    pub fn json(&self, session: &Session, filter: &Filter, functions: &PageFunctions<'_>, origin: u64) -> Value {
        let listed = self.functions.iter().enumerate().filter_map(|(index, calls)| {
            let function = Function::numbered(session, index);
            let is_wanted = calls.count != 0 && function.symbol.is_some();
            let number = functions.number(function).filter(|_| is_wanted)?;
            filter.has_linked(session, &function.spot(session)).then_some((number, index))
        });
        let mut listed: Vec<_> = listed.collect();
        listed.sort_by_key(|&(number, _)| (Reverse(functions.listed[number].all.instructions), number));
        let call = |call: &SlowCall| json!([call.start.0.wrapping_sub(origin) as i64, call.duration, call.tid]);
        let row = |&(number, index): &(usize, usize)| {
            let calls = &self.functions[index];
            let slowest: Value = self.slowest[index].iter().flatten().map(call).collect();
            json!([number, calls.count, calls.duration / calls.count, slowest])
        };
        listed.iter().take(MOST_FUNCTIONS).map(row).collect()
    }
}
