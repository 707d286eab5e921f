//! The segments of every stream that are being decoded, and the check at each seam.
//!
//! A segment's result is accepted only when all before it have been, and its guessed start agrees with the state that
//! they ended in. Otherwise it is decoded again from that state.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use unspool_flow::{Decoder, Targets};

use super::budget::workers_for;
use crate::decode::protocol::AnyDecoder;
use crate::decode::segment::plan::{Plan, SeamSearch};
use crate::decode::segment::{DecodedSegment, Segment, SegmentSink, SegmentStart, StreamSource};
use crate::decode::{Health, Request, Session};

/// How far a segment that has been begun has come.
enum SegmentProgress<T> {
    Running,
    Done(DecodedSegment<T>),
    /// To be decoded from the true state.
    Again,
}

/// A segment that has been begun and not accepted.
struct SegmentSlot<T> {
    segment: Segment,
    progress: SegmentProgress<T>,
}

/// One stream's segments.
pub struct StreamQueue<'a, T> {
    pub source: StreamSource<'a>,
    plan: Plan,
    slots: VecDeque<SegmentSlot<T>>,
    /// How many segments have left `slots`.
    passed: usize,
    /// The state after the last accepted result.
    truth: Option<Box<AnyDecoder>>,
    instructions: u64,
    /// A seam has disagreed, so later segments warm up.
    wary: bool,
    /// Accepted results, in order.
    pub ready: VecDeque<T>,
}

/// A segment that a worker is to decode.
pub struct Job<'a> {
    source: StreamSource<'a>,
    number: usize,
    segment: Segment,
    start: SegmentStart,
    search: Option<SeamSearch>,
}

/// What a worker brings back from a [`Job`].
pub struct Outcome<T> {
    pub queue: usize,
    number: usize,
    decoded: DecodedSegment<T>,
    seams: Option<Vec<(u64, u64)>>,
}

impl<'a> Job<'a> {
    pub fn run<T: SegmentSink<'a>>(self, targets: &mut Targets) -> Outcome<T> {
        Outcome {
            queue: self.source.stream,
            number: self.number,
            decoded: self.source.decode(self.segment, self.start, targets),
            seams: self.search.map(|search| search.run(&self.source)),
        }
    }
}

impl<'a, T: SegmentSink<'a>> StreamQueue<'a, T> {
    /// Segments that have been begun and not accepted.
    pub fn in_flight(&self) -> usize {
        self.slots.len()
    }

    /// Whether everything has been accepted.
    pub fn is_done(&self) -> bool {
        self.slots.is_empty() && self.plan.is_done()
    }

    pub fn has_more(&self) -> bool {
        !self.plan.is_done()
    }

    /// Whether the next segment to accept has to be decoded from the true state.
    pub fn is_stuck(&self) -> bool {
        matches!(self.slots.front(), Some(SegmentSlot { progress: SegmentProgress::Again, .. }))
    }

    /// The job that gets a stuck queue going or, failing that, its next segment.
    pub fn next_job(&mut self) -> Option<Job<'a>> {
        let (index, start) = if self.is_stuck() {
            (0, SegmentStart::Continue(self.truth.clone()?))
        } else {
            let segment = self.plan.next(&self.source)?;
            let known = self.truth.clone().filter(|_| self.wary && self.slots.is_empty() && !segment.after_skip);
            self.slots.push_back(SegmentSlot { segment, progress: SegmentProgress::Running });
            (self.slots.len() - 1, known.map_or(SegmentStart::Afresh { warm_up: self.wary }, SegmentStart::Continue))
        };
        self.slots[index].progress = SegmentProgress::Running;
        let search = self.plan.search(self.slots.len());
        Some(Job {
            source: self.source,
            number: self.passed + index,
            segment: self.slots[index].segment,
            start,
            search,
        })
    }

    fn accept_what_is_done(&mut self, health: &mut Health) {
        while let Some(slot) = self.slots.front_mut().filter(|slot| matches!(slot.progress, SegmentProgress::Done(_))) {
            let SegmentProgress::Done(mut decoded) = std::mem::replace(&mut slot.progress, SegmentProgress::Again)
            else {
                return;
            };
            let session = self.source.session;
            if let (Some(truth), Some(entry), false) = (&self.truth, &decoded.entry, slot.segment.after_skip)
                && !truth.agrees(entry, &session.graphs)
            {
                self.wary = true;
                return;
            }
            decoded.sink.accept(self.instructions);
            self.instructions += decoded.health.instructions;
            health.add(&decoded.health);
            self.ready.push_back(decoded.sink);
            self.truth = Some(decoded.exit);
            if decoded.complete {
                let bytes = slot.segment.end.min(self.source.len()).saturating_sub(slot.segment.start.unwrap_or(0));
                session.progress[0].fetch_add(bytes, Ordering::Relaxed);
                self.slots.pop_front();
                self.passed += 1;
            }
        }
    }
}

/// The segments of all streams in one pass.
pub struct StreamQueues<'a, T> {
    /// One for each stream.
    pub all: Vec<StreamQueue<'a, T>>,
    /// The most that the pass is to have.
    pub workers: usize,
    pub health: Health,
}

impl<'a, T: SegmentSink<'a>> StreamQueues<'a, T> {
    pub fn new(session: &'a Session, request: &Request) -> StreamQueues<'a, T> {
        let mut targets = Targets::default();
        let sources = StreamSource::all(session, request.detail).filter(|_| !request.skip_trace);
        let queue = |source: StreamSource<'a>| StreamQueue {
            plan: Plan::new(source.spans(&request.selection, &mut targets)),
            source,
            slots: VecDeque::new(),
            passed: 0,
            truth: None,
            instructions: 0,
            wary: false,
            ready: VecDeque::new(),
        };
        let mut all: Vec<_> = sources.map(queue).collect();
        let (bytes, tuning) = (all.iter().map(|queue| queue.plan.bytes(&queue.source)).sum(), session.tuning);
        // Whoever sets the size of segments wants them spread, however little work they are.
        let workers =
            tuning.segment_bytes.map_or_else(|| workers_for(bytes, request).min(tuning.jobs), |_| tuning.jobs);
        let least_bytes = tuning.segment_bytes.unwrap_or_else(|| segment_bytes::<T>(session, bytes / workers as u64));
        all.iter_mut().for_each(|queue| queue.plan.least_bytes = least_bytes.max(1));
        session.workers.store(workers, Ordering::Relaxed);
        session.progress[0].store(0, Ordering::Relaxed);
        session.progress[1].store(bytes, Ordering::Relaxed);
        StreamQueues { all, workers, health: Health::default() }
    }

    pub fn finish_job(&mut self, outcome: Outcome<T>) {
        let queue = &mut self.all[outcome.queue];
        queue.slots[outcome.number - queue.passed].progress = SegmentProgress::Done(outcome.decoded);
        outcome.seams.into_iter().for_each(|seams| queue.plan.learn(seams));
        queue.accept_what_is_done(&mut self.health);
    }
}

/// Small enough that every worker gets several, and that a merge can hold one of every stream.
fn segment_bytes<'a, T: SegmentSink<'a>>(session: &Session, per_worker: u64) -> u64 {
    // Counts of cycles take half of a trace that has them.
    let held = (T::SEGMENT_BYTES << u32::from(session.has_cycles())) * 16 / session.streams().len().max(16) as u64;
    held.min(per_worker / 16).max(4096)
}
