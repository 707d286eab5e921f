//! Chooses the activations that are long enough and in the time asked for.
//!
//! That is known only when one ends. Its callers are then chosen too, so their beginnings are written first.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::analysis::calls::{CallEvent, CallEventKind, CallMark, Callee, Start, Track};

const SPARE_FRAMES: usize = 32;
/// Only a clock that stands still lets this many slices start together.
const MOST_HELD: usize = 1 << 16;

/// A track and a name are declared before they are used. Those of one track are in an order that nests.
pub enum SelectedItem {
    Track(Track),
    Name(u64, Callee),
    /// `instructions` are those that the thread has run by then.
    Begin {
        track: usize,
        time: u64,
        instructions: u64,
        name: u64,
    },
    End {
        track: usize,
        ids: (u64, u64),
        start: u64,
        time: u64,
        instructions: (u64, u64),
        function: Callee,
    },
    Mark {
        track: usize,
        ids: (u64, u64),
        time: u64,
        mark: CallMark,
    },
}

struct OpenSlice {
    function: Callee,
    start: u64,
    instructions: u64,
    /// Where its slice starts.
    shown_start: u64,
    /// How many slices were held back when it began.
    held_before: usize,
}

#[derive(Default)]
struct TrackSlices {
    open: Vec<OpenSlice>,
    /// Slices that wait for a caller with the same start, each before its own callees.
    held: Vec<SelectedItem>,
    /// How many of the open ones have been begun.
    begun: usize,
    /// The start of the earliest slice.
    earliest: Option<u64>,
    is_declared: bool,
}

impl TrackSlices {
    fn add_before_callees(&mut self, slice: SelectedItem, held_before: usize, items: &mut Vec<SelectedItem>) {
        let first = held_before.min(self.held.len());
        self.held.insert(first, slice);
        match self.open[..] {
            _ if self.held.len() > MOST_HELD => items.append(&mut self.held),
            [.., ref caller, ref callee] if caller.shown_start == callee.shown_start => {}
            _ => items.extend(self.held.drain(first..)),
        }
    }
}

/// Turns events into what a timeline holds.
pub struct Selector {
    windows: Vec<RangeInclusive<u64>>,
    /// Slices are clipped to this, the span of all windows.
    bounds: (u64, u64),
    min_duration: u64,
    /// Slices are written whole, and viewers take the first of two that start together for the caller.
    callers_first: bool,
    states: Vec<TrackSlices>,
    names: FxHashMap<Callee, u64>,
    pub slices: u64,
}

impl Selector {
    pub fn new(windows: &[RangeInclusive<u64>], min_duration: u64, callers_first: bool) -> Selector {
        let windows = if windows.is_empty() { vec![0..=u64::MAX] } else { windows.to_vec() };
        let bounds = windows.iter().fold((u64::MAX, 0), |all, one| (all.0.min(*one.start()), all.1.max(*one.end())));
        Selector {
            windows,
            bounds,
            min_duration,
            callers_first,
            states: Vec::new(),
            names: FxHashMap::default(),
            slices: 0,
        }
    }

    pub fn select(&mut self, tracks: &[Track], events: &[CallEvent], items: &mut Vec<SelectedItem>) {
        self.states.resize_with(tracks.len(), TrackSlices::default);
        for &CallEvent { track, time, counts, ref kind, .. } in events {
            match *kind {
                CallEventKind::Enter(function, start) => {
                    let state = &mut self.states[track];
                    // A caller that comes after its callees in the file has to start before them to enclose them.
                    let callees = state.earliest.filter(|_| start == Start::ReturnedInto).unwrap_or(u64::MAX);
                    let shown_start = time.max(self.bounds.0.min(callees.saturating_sub(1)));
                    state.open.push(OpenSlice {
                        function: function.any_copy(),
                        start: time,
                        instructions: counts.instructions,
                        shown_start,
                        held_before: state.held.len(),
                    });
                }
                CallEventKind::Leave(_) => self.leave(&tracks[track], time, counts.instructions, items),
                CallEventKind::Mark(mark) if self.overlaps(time, time) => {
                    self.declare(&tracks[track], items);
                    items.push(SelectedItem::Mark { track, ids: super::ids_of(&tracks[track]), time, mark });
                }
                _ => {}
            }
        }
    }

    #[inline]
    fn overlaps(&self, start: u64, end: u64) -> bool {
        self.windows.iter().any(|window| start <= *window.end() && *window.start() <= end)
    }

    #[inline]
    fn declare(&mut self, track: &Track, items: &mut Vec<SelectedItem>) {
        if !std::mem::replace(&mut self.states[track.number].is_declared, true) {
            items.push(SelectedItem::Track(*track));
        }
    }

    #[inline]
    fn leave(&mut self, track: &Track, time: u64, last: u64, items: &mut Vec<SelectedItem>) {
        let Some(&OpenSlice { function, start, instructions, shown_start, held_before }) =
            self.states[track.number].open.last()
        else {
            return;
        };
        if time - start >= self.min_duration && self.overlaps(start, time) {
            self.declare(track, items);
            self.begin_all(track.number, items);
            let (ids, time) = (super::ids_of(track), time.min(self.bounds.1));
            let end = SelectedItem::End {
                track: track.number,
                ids,
                start: shown_start,
                time,
                instructions: (instructions, last),
                function,
            };
            if self.callers_first {
                self.states[track.number].add_before_callees(end, held_before, items);
            } else {
                items.push(end);
            }
            self.slices += 1;
        }
        let state = &mut self.states[track.number];
        state.open.pop();
        // Thousands of threads may each have been deep once.
        if state.open.capacity() > 4 * state.open.len() + SPARE_FRAMES {
            state.open.shrink_to(2 * state.open.len());
        }
        state.begun = state.begun.min(state.open.len());
    }

    #[inline]
    fn begin_all(&mut self, track: usize, items: &mut Vec<SelectedItem>) {
        let state = &mut self.states[track];
        for &OpenSlice { function, instructions, shown_start: time, .. } in &state.open[state.begun..] {
            let name = self.names.get(&function).copied().unwrap_or_else(|| {
                let next = self.names.len() as u64 + 1;
                self.names.insert(function, next);
                items.push(SelectedItem::Name(next, function));
                next
            });
            items.push(SelectedItem::Begin { track, time, instructions, name });
            state.earliest = Some(state.earliest.map_or(time, |earliest| earliest.min(time)));
        }
        state.begun = state.open.len();
    }
}
