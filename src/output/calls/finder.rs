//! Recognises the calls that were asked for among all events, and numbers and measures them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::query::CallTarget;
use super::{Call, CallId, Waits};
use crate::analysis::Filter;
use crate::analysis::calls::{CallEvent, CallEventKind, CallEvents, CallMark, Callee, End, LineSite, Start, Track};
use crate::decode::{CopyId, Session};
use crate::dso::FunctionNames;

/// What an event means for a call.
#[derive(Clone, Copy)]
pub enum Finding {
    /// The thread goes into it. An inlined one may be left and entered again before it is over.
    Entered(CallId),
    Left(CallId),
    /// A stretch is of no function. A call that is cut has no duration.
    Over {
        call: Call,
        function: Option<Callee>,
        is_cut: bool,
    },
    /// The function is running, and the trace has not shown its start.
    FoundRunning,
}

/// How far a thread has got, or the difference of two such.
#[derive(Clone, Copy, Default)]
struct Progress {
    time: u64,
    instructions: u64,
    waits: Waits,
}

/// A call that is not over.
struct OpenCall {
    /// With the sums of the pieces that have ended.
    call: Call,
    function: Option<Callee>,
    /// The depth of its activation or, if it is inlined, of the one that holds it.
    holder: usize,
    /// While the thread is in it: the depth of that piece, and when it began.
    piece: Option<(usize, Progress)>,
    is_cut: bool,
}

impl OpenCall {
    /// An inlined call may have others beside it, in any order.
    #[inline]
    fn may_end_at(&self, depth: usize) -> bool {
        self.holder == depth || self.function.is_some_and(|function| function.copy != CopyId::NONE)
    }
}

/// Where one thread stands.
#[derive(Default)]
struct TrackCalls {
    depth: usize,
    waits: Waits,
    begun: u64,
    /// In order of holder.
    open: Vec<OpenCall>,
    /// Where the open stretch began.
    start: LineSite,
    /// The latest event of an open stretch, at which the end of the trace would cut it.
    latest: Option<(Track, CallEvent)>,
}

impl TrackCalls {
    fn reading(&self, event: &CallEvent) -> Progress {
        Progress { time: event.time, instructions: event.counts.instructions, waits: self.waits }
    }

    fn begin(&mut self, event: &CallEvent, track: &Track, function: Option<Callee>, holder: usize) -> Finding {
        let (id, first) = (CallId { track: event.track, index: self.begun }, event.counts.instructions);
        let call = Call {
            duration: 0,
            start: Reverse(event.time),
            end: event.time,
            tid: track.tid,
            instructions: 0,
            extent: (first, first),
            waits: Waits::default(),
            id,
        };
        self.begun += 1;
        self.open.push(OpenCall {
            call,
            function,
            holder,
            piece: Some((self.depth, self.reading(event))),
            is_cut: false,
        });
        Finding::Entered(id)
    }

    fn end_piece(&mut self, index: usize, event: &CallEvent, is_cut: bool) -> Finding {
        let (now, open) = (self.reading(event), &mut self.open[index]);
        let (since, call) = (open.piece.take().map_or(now, |piece| piece.1), &mut open.call);
        call.duration += now.time - since.time;
        call.instructions += now.instructions - since.instructions;
        call.waits = std::array::from_fn(|wait| call.waits[wait] + now.waits[wait] - since.waits[wait]);
        (call.end, call.extent.1, open.is_cut) = (now.time, now.instructions, is_cut);
        Finding::Left(call.id)
    }

    fn finish(&mut self, index: usize) -> Finding {
        let OpenCall { call, function, is_cut, .. } = self.open.remove(index);
        Finding::Over { call, function, is_cut }
    }

    fn end_stretch(&mut self, event: &CallEvent, is_cut: bool, tell: &mut impl FnMut(Finding)) {
        if !self.open.is_empty() {
            tell(self.end_piece(0, event, is_cut));
            tell(self.finish(0));
        }
    }

    /// A stretch that gets back to its start has missed its last line.
    fn see_line(&mut self, event: &CallEvent, track: &Track, mark: CallMark, tell: &mut impl FnMut(Finding)) {
        match mark {
            CallMark::FirstLine(site) if self.open.is_empty() || !site.continues(self.start) => {
                self.end_stretch(event, true, tell);
                self.start = site;
                tell(self.begin(event, track, None, 0));
            }
            CallMark::LastLine => self.end_stretch(event, false, tell),
            CallMark::Gap(_) => self.end_stretch(event, true, tell),
            _ => {}
        }
    }

    #[inline(never)]
    fn enter(&mut self, event: &CallEvent, track: &Track, holder: usize, tell: &mut impl FnMut(Finding)) {
        let CallEventKind::Enter(function, start) = event.kind else { return };
        let mut of_holder = (0..self.open.len()).rev().take_while(|index| self.open[*index].holder == holder);
        let earlier = of_holder.find(|index| self.open[*index].function == Some(function));
        match (start, earlier) {
            (Start::Continued, Some(index)) => {
                self.open[index].piece = Some((self.depth, self.reading(event)));
                tell(Finding::Entered(self.open[index].call.id));
            }
            // The optimiser has moved these instructions ahead of the first execution.
            (Start::Continued, None) => {}
            _ if function.is_called_by(start) => {
                earlier.into_iter().for_each(|index| tell(self.finish(index)));
                tell(self.begin(event, track, Some(function), holder));
            }
            _ => tell(Finding::FoundRunning),
        }
    }

    #[inline(never)]
    fn leave(&mut self, event: &CallEvent, end: End, tell: &mut impl FnMut(Finding)) {
        let (depth, holder) = (self.depth, self.open[self.open.len() - 1].holder);
        let mut of_holder = (0..self.open.len()).rev().take_while(|index| self.open[*index].holder == holder);
        if let Some(index) = of_holder.find(|index| self.open[*index].piece.is_some_and(|piece| piece.0 == depth)) {
            tell(self.end_piece(index, event, end == End::Cut));
        }
        while self.open.last().is_some_and(|open| open.holder == depth) {
            tell(self.finish(self.open.len() - 1));
        }
    }
}

/// Makes one pass. `tell` gets each event alone, and then with each of its findings.
pub fn find_calls(
    session: &Session,
    filter: &Filter,
    target: &CallTarget,
    mut tell: impl FnMut(&Track, &CallEvent, Option<Finding>) + Send,
) {
    let (mut states, mut matches) = (Vec::<TrackCalls>::new(), FxHashMap::default());
    let (events, names) = match target {
        CallTarget::Function(names) => (CallEvents::new(session, filter), Some(names)),
        CallTarget::Stretch(lines) => (CallEvents::new(session, filter).marking(lines.clone()), None),
    };
    events.watch(|tracks, events| {
        states.resize_with(tracks.len(), TrackCalls::default);
        for event in events {
            let (track, state) = (&tracks[event.track], &mut states[event.track]);
            tell(track, event, None);
            let found = &mut |finding| tell(track, event, Some(finding));
            match (event.kind, names) {
                (CallEventKind::Enter(function, _), Some(names)) => {
                    state.depth += 1;
                    if *matches.entry(function.any_copy()).or_insert_with(|| is_among(session, function, names)) {
                        state.enter(event, track, state.depth - nesting(session, function.copy), found);
                    }
                }
                (CallEventKind::Leave(end), Some(_)) => {
                    if state.open.last().is_some_and(|open| open.may_end_at(state.depth)) {
                        state.leave(event, end, found);
                    }
                    state.depth -= 1;
                }
                (CallEventKind::Mark(mark), None) => state.see_line(event, track, mark, found),
                (CallEventKind::Waited(wait, span), _) => state.waits[wait as usize] += span,
                _ => {}
            }
            if names.is_none() && !state.open.is_empty() {
                state.latest = Some((*track, *event));
            }
        }
    });
    for state in &mut states {
        if let Some((track, event)) = state.latest {
            state.end_stretch(&event, true, &mut |finding| tell(&track, &event, Some(finding)));
        }
    }
}

fn nesting(session: &Session, copy: CopyId) -> usize {
    session.inlined.as_ref().map_or(0, |table| table.copy(copy).depth.into())
}

pub fn is_among(session: &Session, function: Callee, names: &FunctionNames) -> bool {
    let entry = function.entry(session);
    entry.is_among(session, names) || entry.symbol.is_none() && names.texts().contains(&function.name(session).into())
}
