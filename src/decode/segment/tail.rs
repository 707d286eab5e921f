//! Finds the end of the flow, and lets a stream begin at any instruction.
//!
//! The end is searched for backwards, over twice as much trace each time, so the work follows what is wanted and not
//! the length of the trace.

use std::convert::Infallible;

use unspool_flow::{Address, BlockRef, Decoder, Event, Graphs, Halt, Now, Sink, Step, Targets, Ticks};

use super::{Discard, StreamSource};
use crate::decode::protocol::AnyDecoder;
use crate::decode::{Detail, InOrder, Request, Session, Slice};
use crate::recording::Nanos;

/// Where a stream's flow is taken to begin.
#[derive(Clone, Copy, Debug, Default)]
pub struct FlowStart {
    /// The position from which a decoder warms up.
    pub from: u64,
    /// The last seam before the beginning; `None` for the start of the stream.
    pub seam: Option<u64>,
    /// The instructions after it that are left out.
    pub skip: u64,
}

/// Notes when the flow last moved. Timing packets may go on long after that.
#[derive(Default)]
struct LastMove {
    time: Option<Ticks>,
    /// The count of instructions and the time at the latest event.
    seen: (u64, Ticks),
}

impl LastMove {
    fn see(&mut self, now: &Now) {
        if now.instructions != self.seen.0 {
            self.time = Some(self.seen.1);
        }
        self.seen = (now.instructions, now.time);
    }
}

impl Sink for LastMove {
    fn step(&mut self, _: Step) {}

    fn event(&mut self, now: &Now, event: Event) {
        self.see(now);
        if matches!(event, Event::Gap(gap) if gap.cause.is_lack_of_code()) {
            self.time = Some(now.time);
        }
    }
}

/// A step or an event, kept for a sink that is yet to be opened.
pub(super) enum KeptFlow {
    Step(Step),
    Event(Now, Event),
}

/// Drops the flow up to an instruction, and then asks to halt.
struct Skipper<'a> {
    graphs: &'a Graphs,
    /// The decoder's count at the first instruction that is wanted.
    wanted: u64,
    /// The state after the last step or event that was dropped.
    now: Now,
    has_arrived: bool,
    kept: Vec<KeptFlow>,
}

impl Sink for Skipper<'_> {
    fn step(&mut self, step: Step) {
        if self.has_arrived {
            return self.kept.push(KeptFlow::Step(step));
        }
        let count = u64::from(self.graphs.node(step.site()).shape().instructions());
        if self.now.instructions + count <= self.wanted {
            self.now.instructions += count;
            self.now.branches += u64::from(step.taken());
            return;
        }
        let dropped = (self.wanted - self.now.instructions) as u8;
        let (site, dropped): (BlockRef, _) =
            self.graphs.rest(step.site(), dropped).map_or((step.site(), 0), |rest| (rest, dropped));
        self.now.instructions += u64::from(dropped);
        (self.now.address, self.has_arrived) = (self.graphs.start(site), true);
        self.kept.push(KeptFlow::Step(site.step(step.taken())));
    }

    fn event(&mut self, now: &Now, event: Event) {
        // One that falls inside the first step comes before it.
        if self.has_arrived || now.before_exit && now.instructions >= self.wanted {
            return self.kept.push(KeptFlow::Event(*now, event));
        }
        let instructions = self.now.instructions;
        self.now = *now;
        (self.now.instructions, self.now.before_exit, self.now.address) = (instructions, false, Address::NONE);
    }

    fn is_full(&self) -> bool {
        self.has_arrived
    }
}

impl StreamSource<'_> {
    /// A decoder a little past `start`, the state at `start`, and the flow between the two.
    pub(super) fn begin_at(
        &self,
        start: FlowStart,
        end: u64,
        targets: &mut Targets,
    ) -> (AnyDecoder, Now, Vec<KeptFlow>) {
        let (mut decoder, graphs) = (self.decoder_for(start, targets), &self.session.graphs);
        let now = decoder.cursor().now(graphs);
        // A quick decode counts no instructions.
        if start.skip == 0 || self.detail.quickness != 0 {
            return (decoder, now, Vec::new());
        }
        let wanted = now.instructions + start.skip;
        let mut skipper = Skipper { graphs, wanted, now, has_arrived: false, kept: Vec::new() };
        self.run(&mut decoder, end, targets, &mut skipper);
        let now = if skipper.has_arrived { skipper.now } else { decoder.cursor().now(graphs) };
        (decoder, now, skipper.kept)
    }

    fn decoder_for(&self, start: FlowStart, targets: &mut Targets) -> AnyDecoder {
        start.seam.map_or_else(|| self.decoder(), |seam| self.decoder_at(start.from, seam, targets))
    }

    /// Seams ever further from the end, and at last the start of the stream.
    fn starts_backwards(&self) -> impl Iterator<Item = FlowStart> {
        let earlier = |seam: &u64| self.previous_sync(seam.saturating_sub(self.len() - seam), u64::MAX);
        let seams = std::iter::successors(self.previous_sync(self.len(), u64::MAX), earlier);
        let start = |seam| {
            let from = self.previous_sync(seam, Self::WARM_UP_REACH)?;
            Some(FlowStart { from, seam: Some(seam), skip: 0 })
        };
        seams.map_while(start).chain([FlowStart::default()])
    }

    fn last_move(&self, targets: &mut Targets) -> Option<Ticks> {
        self.starts_backwards().find_map(|start| {
            let mut decoder = self.decoder_for(start, targets);
            let cursor = decoder.cursor();
            let mut last = LastMove { time: None, seen: (cursor.instructions, cursor.time) };
            self.run(&mut decoder, u64::MAX, targets, &mut last);
            last.see(&decoder.cursor().now(&self.session.graphs));
            last.time
        })
    }

    /// Where the last `wanted` instructions begin, and how many there are.
    fn last_instructions(&self, wanted: u64, targets: &mut Targets) -> (FlowStart, u64) {
        let mut total = 0;
        for start in self.starts_backwards() {
            let mut decoder = self.decoder_for(start, targets);
            let mut seams = vec![(start.seam, decoder.cursor().instructions)];
            while let Some(seam) = self.next_sync(seams[seams.len() - 1].0.map_or(0, |seam| seam + 1)..u64::MAX) {
                if self.run(&mut decoder, seam, targets, &mut Discard) != Halt::Seam {
                    break;
                }
                seams.push((Some(seam), decoder.cursor().instructions));
            }
            self.run(&mut decoder, u64::MAX, targets, &mut Discard);
            total = decoder.cursor().instructions - seams[0].1;
            if total > wanted {
                let first = decoder.cursor().instructions - wanted;
                // A seam is never taken at the very instruction, so that what leads up to that is always dropped.
                let (seam, count) = seams[seams.partition_point(|&(_, count)| count < first) - 1];
                return (FlowStart { from: start.from, seam, skip: first - count }, wanted);
            }
        }
        (FlowStart::default(), total)
    }
}

impl Session {
    /// When the last instruction ran, whether or not its code is at hand. Without any, when the trace ends.
    pub fn time_of_last_instruction(&self) -> Option<Nanos> {
        let mut targets = Targets::default();
        let times = StreamSource::all(self, Detail::default()).filter_map(|source| source.last_move(&mut targets));
        let last = times.max().filter(|time| *time != Ticks(0));
        last.map(|time| self.nanos(time)).or_else(|| Some(*self.time_span()?.end()))
    }

    /// Makes later passes see only the last `wanted` instructions, as if the recording held no more.
    pub fn keep_last_instructions(&self, wanted: u64) {
        let mut targets = Targets::default();
        let mut keep = |counts: &mut [u64]| {
            let sources = StreamSource::all(self, Detail::default()).zip(counts);
            let start = |(source, count): (StreamSource<'_>, &mut u64)| {
                let start;
                (start, *count) = source.last_instructions(*count, &mut targets);
                Some(start).filter(|_| *count != 0)
            };
            let starts = sources.map(start).collect();
            *self.starts.lock() = Some(starts);
        };
        let mut counts = vec![wanted; self.streams().len()];
        keep(&mut counts);
        let excess = counts.iter().sum::<u64>().saturating_sub(wanted);
        if excess == 0 {
            return;
        }
        // The earliest of what the streams have together is dropped.
        let left = InOrder::new((excess, counts));
        let drop_first = |_: &mut (), slice: &Slice| {
            left.take(slice.number, |(excess, counts)| {
                for stretch in slice.stretches() {
                    let dropped = stretch.instructions.min(*excess).min(counts[stretch.stream]);
                    (*excess, counts[stretch.stream]) = (*excess - dropped, counts[stretch.stream] - dropped);
                }
            });
            Ok::<(), Infallible>(())
        };
        let Ok(_) = self.for_each_slice(&Request::default(), || (), drop_first);
        keep(&mut left.into_inner().1);
    }
}
