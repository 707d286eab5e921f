//! Chooses the activations that are long enough and in the time asked for.
//!
//! That is known only when one ends. Its callers are then chosen too, so their beginnings are written first.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::analysis::calls::{CallEvent, CallEventKind, CallMark, Callee, CalleeKey, Start, Track};

const SPARE_FRAMES: usize = 32;

/// A track and a name are declared before they are used. Those of one track are in an order that nests.
pub enum SelectedItem<'a> {
    Track(Track),
    Name(u64, Callee<'a>),
    Begin { track: usize, time: u64, name: u64 },
    End { track: usize, ids: (u64, u64), start: u64, time: u64, function: Callee<'a> },
    Mark { track: usize, ids: (u64, u64), time: u64, mark: CallMark },
}

struct OpenSlice<'a> {
    function: Callee<'a>,
    start: u64,
    /// Where its slice starts.
    shown_start: u64,
}

#[derive(Default)]
struct TrackSlices<'a> {
    open: Vec<OpenSlice<'a>>,
    /// How many of those have been begun.
    begun: usize,
    /// The start of the earliest slice.
    earliest: Option<u64>,
    is_declared: bool,
}

pub struct Selector<'a> {
    windows: Vec<RangeInclusive<u64>>,
    /// Slices are clipped to this, the span of all windows.
    bounds: (u64, u64),
    min_duration: u64,
    lanes: Vec<TrackSlices<'a>>,
    names: FxHashMap<CalleeKey, u64>,
    pub slices: u64,
}

impl<'a> Selector<'a> {
    pub fn new(windows: &[RangeInclusive<u64>], min_duration: u64) -> Selector<'a> {
        let windows = if windows.is_empty() { vec![0..=u64::MAX] } else { windows.to_vec() };
        let bounds = windows.iter().fold((u64::MAX, 0), |all, one| (all.0.min(*one.start()), all.1.max(*one.end())));
        Selector { windows, bounds, min_duration, lanes: Vec::new(), names: FxHashMap::default(), slices: 0 }
    }

    pub fn select(&mut self, tracks: &[Track], happenings: &[CallEvent<'a>], items: &mut Vec<SelectedItem<'a>>) {
        self.lanes.resize_with(tracks.len(), TrackSlices::default);
        for &CallEvent { track, time, ref act, .. } in happenings {
            match *act {
                CallEventKind::Enter(function, start) => {
                    let lane = &mut self.lanes[track];
                    // A caller that comes after its callees in the file has to start before them to enclose them.
                    let callees = lane.earliest.filter(|_| start == Start::ReturnedInto).unwrap_or(u64::MAX);
                    let shown_start = time.max(self.bounds.0.min(callees.saturating_sub(1)));
                    lane.open.push(OpenSlice { function, start: time, shown_start });
                }
                CallEventKind::Leave(_) => self.leave(&tracks[track], time, items),
                CallEventKind::Mark(mark) if self.overlaps(time, time) => {
                    self.declare(&tracks[track], items);
                    items.push(SelectedItem::Mark { track, ids: super::ids_of(&tracks[track]), time, mark });
                }
                CallEventKind::Mark(_) => {}
            }
        }
    }

    #[inline]
    fn overlaps(&self, start: u64, end: u64) -> bool {
        self.windows.iter().any(|window| start <= *window.end() && *window.start() <= end)
    }

    #[inline]
    fn declare(&mut self, track: &Track, items: &mut Vec<SelectedItem<'a>>) {
        if !std::mem::replace(&mut self.lanes[track.number].is_declared, true) {
            items.push(SelectedItem::Track(*track));
        }
    }

    #[inline]
    fn leave(&mut self, track: &Track, time: u64, items: &mut Vec<SelectedItem<'a>>) {
        let Some(&OpenSlice { function, start, shown_start }) = self.lanes[track.number].open.last() else { return };
        if time - start >= self.min_duration && self.overlaps(start, time) {
            self.declare(track, items);
            self.begin_all(track.number, items);
            let (ids, time) = (super::ids_of(track), time.min(self.bounds.1));
            items.push(SelectedItem::End { track: track.number, ids, start: shown_start, time, function });
            self.slices += 1;
        }
        let lane = &mut self.lanes[track.number];
        lane.open.pop();
        // Thousands of threads may each have been deep once.
        if lane.open.capacity() > 4 * lane.open.len() + SPARE_FRAMES {
            lane.open.shrink_to(2 * lane.open.len());
        }
        lane.begun = lane.begun.min(lane.open.len());
    }

    #[inline]
    fn begin_all(&mut self, track: usize, items: &mut Vec<SelectedItem<'a>>) {
        let lane = &mut self.lanes[track];
        for &OpenSlice { function, shown_start: time, .. } in &lane.open[lane.begun..] {
            let name = self.names.get(&function.key()).copied().unwrap_or_else(|| {
                let next = self.names.len() as u64 + 1;
                self.names.insert(function.key(), next);
                items.push(SelectedItem::Name(next, function));
                next
            });
            items.push(SelectedItem::Begin { track, time, name });
            lane.earliest = Some(lane.earliest.map_or(time, |earliest| earliest.min(time)));
        }
        lane.begun = lane.open.len();
    }
}
