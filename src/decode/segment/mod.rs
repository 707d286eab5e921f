//! Decodes one segment of one stream.

pub mod plan;
pub mod seek;
pub mod tail;
pub mod tally;

use std::ops::Range;

use unspool_flow::{Address, BlockRef, Chunk, Decoder, Event, Halt, Join, Now, Reads, Sink, Step, Steps, Targets};

use self::tail::{FlowStart, KeptFlow};
use super::code::scope::StreamCode;
use super::code::threads::watched_address;
use super::protocol::AnyDecoder;
use super::{Detail, Health, Session};
use crate::recording::{self, Piece, Trace};

/// The trace from one seam to another, each named by the position of its sync mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// `None` for the start of the stream.
    pub start: Option<u64>,
    /// `u64::MAX` for its end.
    pub end: u64,
    /// The trace before it is not being decoded, so there is nothing to check its start against.
    pub after_skip: bool,
}

/// What a worker makes of a segment.
pub trait SegmentSink<'a>: Sink + Send + Sized {
    /// About how many bytes of trace it pays to decode at a time.
    const SEGMENT_BYTES: u64;

    fn open(session: &'a Session, stream: usize, now: &Now) -> Self;

    /// The decoder has halted because the sink was full. Returns whether it has room again.
    fn make_room(&mut self, now: &Now) -> bool;

    fn close(&mut self, session: &Session, now: &Now);

    /// The segment has been accepted, and its stream has run `instructions` before it.
    fn accept(&mut self, instructions: u64);
}

/// Where a segment's decoder gets its state from.
pub enum SegmentStart {
    /// From the state that the segment before ended in.
    Continue(Box<AnyDecoder>),
    /// From what the trace restates; if `warm_up`, a seam early, so that what it does not restate can settle.
    Afresh { warm_up: bool },
}

/// A segment's result, with the states at its ends by which it is checked.
pub struct DecodedSegment<T> {
    /// The state at the start, if that was a guess.
    pub entry: Option<Box<AnyDecoder>>,
    pub exit: Box<AnyDecoder>,
    pub sink: T,
    pub health: Health,
    /// False if the sink filled up before the segment's end.
    pub complete: bool,
}

/// A sink that drops everything.
pub struct Discard;

impl Sink for Discard {
    const READS: Reads = Reads::Nothing;

    fn step(&mut self, _: Step) {}

    fn event(&mut self, _: &Now, _: Event) {}
}

/// Counts the gaps on their way to a sink.
struct GapCounter<T> {
    sink: T,
    stream: usize,
    health: Health,
}

impl<T: Sink> Sink for GapCounter<T> {
    const READS: Reads = T::READS;

    #[inline(always)]
    fn step(&mut self, step: Step) {
        self.sink.step(step);
    }

    #[inline(always)]
    fn steps(&mut self, steps: Steps<'_>) {
        self.sink.steps(steps);
    }

    fn hits(&mut self, step: Step, next: BlockRef, count: u64) {
        self.sink.hits(step, next, count);
    }

    #[inline(always)]
    fn event(&mut self, now: &Now, event: Event) {
        if let Event::Gap(gap) = event {
            self.health.note(self.stream, gap);
        }
        self.sink.event(now, event);
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.sink.is_full()
    }
}

/// One stream, with all that it takes to decode it.
#[derive(Clone, Copy)]
pub struct StreamSource<'a> {
    pub session: &'a Session,
    pub trace: &'a Trace,
    pub stream: usize,
    detail: Detail,
    watch: Option<Address>,
    /// `None` if none of its flow is wanted.
    start: Option<FlowStart>,
}

impl<'a> StreamSource<'a> {
    /// How far back a warm-up looks for the seam before.
    const WARM_UP_REACH: u64 = 1 << 20;
    /// Where seams lie further apart than this, pages are given back on the way to the next.
    const LONGEST_KEPT: u64 = 16 << 20;

    pub fn all(session: &'a Session, detail: Detail) -> impl Iterator<Item = StreamSource<'a>> {
        let watch = watched_address(session);
        let streams = |trace: &'a Trace| (0..trace.streams.len()).map(move |stream| (trace, stream));
        let all = session.recording.trace.iter().flat_map(streams);
        let start =
            |stream: usize| session.starts.lock().as_ref().map_or(Some(FlowStart::default()), |all| all[stream]);
        all.map(move |(trace, stream)| StreamSource { session, trace, stream, detail, watch, start: start(stream) })
    }

    pub fn len(&self) -> u64 {
        self.trace.streams[self.stream].pieces.last().map_or(0, Piece::end)
    }

    /// The pieces that end after `position`.
    pub fn pieces_from(&self, position: u64) -> &'a [Piece] {
        let pieces = &self.trace.streams[self.stream].pieces;
        &pieces[pieces.partition_point(|piece| piece.end() <= position)..]
    }

    pub fn decoder(&self) -> AnyDecoder {
        AnyDecoder::new(self.session, self.trace, self.stream, self.detail)
    }

    /// The first sync mark that starts in `positions`.
    pub fn next_sync(&self, positions: Range<u64>) -> Option<u64> {
        let end = positions.end.min(self.len());
        (positions.start..end).step_by(Self::LONGEST_KEPT as usize).find_map(|from| {
            let to = end.min(from + Self::LONGEST_KEPT);
            let found = self.first_sync(from..to);
            if found.is_none() && to != end {
                self.release(from, to);
            }
            found
        })
    }

    fn first_sync(&self, positions: Range<u64>) -> Option<u64> {
        /// No sync mark is longer.
        const SLACK: u64 = 64;
        let decoder = self.decoder();
        let pieces = self.pieces_from(positions.start).iter().take_while(|piece| piece.start < positions.end);
        let mut found = pieces.filter_map(|piece| {
            let from = positions.start.saturating_sub(piece.start);
            let to = (positions.end.saturating_add(SLACK) - piece.start).min(piece.bytes.len() as u64);
            Some(piece.start + from + decoder.find_sync(piece.bytes.get(from as usize..to as usize)?)? as u64)
        });
        found.next().filter(|position| *position < positions.end)
    }

    /// The last sync mark that starts before `position`, and at most `reach` before it.
    pub fn previous_sync(&self, position: u64, reach: u64) -> Option<u64> {
        let mut distance = 1024;
        loop {
            let first = self.next_sync(position.saturating_sub(distance)..position);
            if first.is_some() || distance >= reach.min(position) {
                return std::iter::successors(first, |sync| self.next_sync(sync + 1..position)).last();
            }
            distance *= 2;
        }
    }

    /// Runs `decoder` until it has passed the seam, or the stream has ended, or the sink is full.
    pub fn run(&self, decoder: &mut AnyDecoder, seam: u64, targets: &mut Targets, sink: &mut impl Sink) -> Halt {
        let (graphs, mut code) =
            (&self.session.graphs, StreamCode::new(self.session, self.trace, self.stream, self.watch));
        let mut released = decoder.position();
        for piece in self.pieces_from(decoder.position()) {
            let join = match piece.join {
                recording::Join::Continues => Join::Continues,
                recording::Join::AfterLoss => Join::AfterLoss,
                recording::Join::AfterDrop => Join::AfterDrop,
                recording::Join::Restarts => Join::Restarts,
            };
            let chunk = Chunk::new(&piece.bytes, piece.start, join, piece.reference).with_pauses();
            loop {
                match decoder.run(chunk, seam, graphs, targets, &mut code, sink) {
                    Halt::End => break,
                    Halt::Pause => {}
                    halt => return halt,
                }
                self.release(std::mem::replace(&mut released, decoder.position()), decoder.position());
            }
            if decoder.position() - released > Self::LONGEST_KEPT {
                self.release(std::mem::replace(&mut released, decoder.position()), decoder.position());
            }
        }
        if seam == u64::MAX {
            decoder.finish(graphs, targets, &mut code, sink);
        }
        Halt::End
    }

    /// A decoder that has just passed `seam`, knowing only the trace from `from` on.
    pub fn decoder_at(&self, from: u64, seam: u64, targets: &mut Targets) -> AnyDecoder {
        let mut decoder = self.decoder();
        decoder.seek(from);
        self.run(&mut decoder, seam, targets, &mut Discard);
        decoder
    }

    pub fn decode<T: SegmentSink<'a>>(
        &self,
        segment: Segment,
        start: SegmentStart,
        targets: &mut Targets,
    ) -> DecodedSegment<T> {
        let (own_start, mut kept) = (self.start.filter(|own| own.skip != 0 && own.seam == segment.start), None);
        let (mut decoder, entry) = match (start, segment.start) {
            (SegmentStart::Continue(decoder), _) => (decoder, None),
            (SegmentStart::Afresh { .. }, _) if own_start.is_some() => {
                let (decoder, now, flow) = self.begin_at(own_start.unwrap_or_default(), segment.end, targets);
                kept = Some((now, flow));
                (Box::new(decoder), None)
            }
            (SegmentStart::Afresh { .. }, None) => (Box::new(self.decoder()), None),
            (SegmentStart::Afresh { warm_up }, Some(seam)) => {
                let earlier = (warm_up || segment.after_skip).then(|| self.previous_sync(seam, Self::WARM_UP_REACH));
                let decoder = Box::new(self.decoder_at(earlier.flatten().unwrap_or(seam), seam, targets));
                (decoder.clone(), Some(decoder))
            }
        };
        let (graphs, first_position) = (&self.session.graphs, decoder.position());
        let (first, kept) = kept.unwrap_or_else(|| (decoder.cursor().now(graphs), Vec::new()));
        let sink = T::open(self.session, self.stream, &first);
        let mut watched = GapCounter { sink, stream: self.stream, health: Health::default() };
        for flow in kept {
            match flow {
                KeptFlow::Step(step) => watched.step(step),
                KeptFlow::Event(now, event) => watched.event(&now, event),
            }
        }
        let (complete, last) = loop {
            let complete = self.run(&mut decoder, segment.end, targets, &mut watched) != Halt::Full;
            let now = decoder.cursor().now(graphs);
            if complete || !watched.sink.make_room(&now) {
                break (complete, now);
            }
        };
        let GapCounter { mut sink, mut health, .. } = watched;
        targets.report_hits(graphs, &mut sink);
        sink.close(self.session, &last);
        (health.instructions, health.branches) =
            (last.instructions - first.instructions, last.branches - first.branches);
        self.release(first_position, decoder.position());
        DecodedSegment { entry, exit: decoder, sink, health, complete }
    }

    /// Gives back the pages behind a decoder that has gone from `from` to `to`.
    ///
    /// That interrupts every core, so it is done a window at a time. Each window is given back twice, since another
    /// worker may still have been reading it the first time.
    fn release(&self, from: u64, to: u64) {
        let window = ((32 << 20) / self.trace.streams.len() as u64).clamp(128 << 10, 4 << 20);
        let end = if to >= self.len() { to } else { to - to % window };
        if end <= from || self.len() < window / 2 {
            return;
        }
        let start = (from - from % window).saturating_sub(window);
        for piece in self.pieces_from(start).iter().take_while(|piece| piece.start < end) {
            piece.bytes.release(start.saturating_sub(piece.start) as usize..(end - piece.start) as usize);
        }
    }
}
