//! The schedule of ordered passes: cuts the paths of all streams at common times into bounded portions.
//!
//! Marks are ordered by (order, queue), the records' queue being first. Nothing beyond the *horizon*, the least key that
//! any queue may still bring, is handed out. This stage only finds where to cut; a worker interleaves the parts.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::order::{self, Untimed};
use super::pool::{Next, Schedule};
use super::queues::StreamQueues;
use crate::decode::segment::SegmentSink;
use crate::decode::{Path, Request, Session};

/// The output of a slice should fit in a core's cache, but be large enough to pay for the locking, which grows with the
/// number of streams and workers. Slices that wait for their turn get the largest size, since waiting costs more.
const SLICE_BYTES: Range<usize> = 1 << 18..3 << 19;
const BYTES_PER_PARTY: usize = 1 << 16;
const SLICE_BLOCKS: Range<usize> = 64..24 << 10;
const RECORDS_PER_PATH: usize = 4096;
/// In segments of one stream.
const AHEAD_WHILE_LOADING: usize = 6;

/// A mark's order, and then its queue.
pub type MergeKey = (u64, usize);

/// Consecutive stretches of one path.
pub struct PathPart {
    pub path: Arc<Path>,
    pub marks: Range<usize>,
}

/// All stretches between two keys. It has a part for each queue at most, in order of queue.
pub struct Cut {
    pub number: u64,
    pub parts: Vec<PathPart>,
}

/// What is decoded of one stream, or read of the records, and not yet handed out.
#[derive(Default)]
struct PathQueue {
    paths: VecDeque<Arc<Path>>,
    /// The first stretch of the first path that is left.
    next: usize,
    /// No later path has an order below this.
    reached: u64,
    /// How much the last path raised `reached`, as a forecast for the next.
    pace: u64,
}

impl PathQueue {
    fn push(&mut self, path: Path) {
        let (Some(first), Some(last)) = (path.marks.first(), path.marks.last()) else { return };
        self.pace = last.order - first.order.max(self.reached).min(last.order);
        self.reached = self.reached.max(last.order);
        self.paths.push_back(Arc::new(path));
    }

    fn order(&self) -> Option<u64> {
        self.paths.front().map(|path| path.marks[self.next].order)
    }

    /// The mark of the first path that lies about `blocks` after the mark `from`, and at least one after it.
    fn mark_after(&self, from: usize, blocks: usize) -> usize {
        let path = &self.paths[0];
        let goal = path.weight(from) + blocks;
        let (mut low, mut high) = (from + 1, path.len());
        while low < high {
            let middle = low.midpoint(high);
            if path.weight(middle) < goal { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Takes the stretches before `end` whose keys are not beyond `limit`.
    fn take(&mut self, queue: usize, end: usize, limit: MergeKey) -> PathPart {
        let path = Arc::clone(&self.paths[0]);
        let count = path.marks[self.next..end].partition_point(|mark| (mark.order, queue) <= limit);
        let marks = self.next..self.next + count;
        self.next = marks.end;
        if self.next == path.len() {
            self.paths.pop_front();
            self.next = 0;
        }
        PathPart { path, marks }
    }
}

/// Hands out the flow of all streams in order of time.
pub struct Merge<'a> {
    session: &'a Session,
    records: &'a [u32],
    /// The records', and then one for each stream.
    queues: Vec<PathQueue>,
    slice_blocks: usize,
    handed_out: u64,
}

impl<'a> Merge<'a> {
    pub fn new<T>(session: &'a Session, request: &'a Request, segments: &StreamQueues<'_, T>) -> Merge<'a> {
        let streams = segments.all.len();
        let start = |stream| match order::of_untimed_stream(session, stream) {
            Some(Untimed::Before(moment)) => 2 * u64::from(moment.0),
            _ => 0,
        };
        let queues = (0..streams).map(|stream| PathQueue { reached: start(stream), ..PathQueue::default() });
        let shared = BYTES_PER_PARTY.saturating_mul(streams + segments.workers / 4);
        // A worker has several buffers of output, each with room to spare.
        let most = (session.worker_cache_bytes() / 16).clamp(SLICE_BYTES.start, SLICE_BYTES.end);
        let bytes = if request.takes_no_turns { shared.clamp(SLICE_BYTES.start, most) } else { most };
        let slice_blocks = (bytes / request.bytes_per_block.max(1)).clamp(SLICE_BLOCKS.start, SLICE_BLOCKS.end);
        let queues = std::iter::once(PathQueue::default()).chain(queues).collect();
        Merge { session, records: &request.records, queues, slice_blocks, handed_out: 0 }
    }

    fn read_records(&mut self) {
        if self.queues[0].paths.is_empty() && !self.records.is_empty() {
            let (now, later) = self.records.split_at(self.records.len().min(RECORDS_PER_PATH));
            self.queues[0]
                .push(Path::of_records(now.iter().map(|&index| (index, order::of_record(self.session, index)))));
            self.records = later;
        }
    }

    /// Takes a few blocks from whichever queue is earliest until the slice is full, and cuts all at the key then reached.
    /// A slice ends with the first path that runs out.
    fn cut(&mut self, horizon: MergeKey) -> Option<Cut> {
        let heads =
            self.queues.iter().enumerate().filter_map(|(index, queue)| Some(((queue.order()?, index), queue.next)));
        let mut heap: BinaryHeap<_> = heads.filter(|(key, _)| *key <= horizon).map(Reverse).collect();
        let few = (self.slice_blocks / heap.len().max(1)).clamp(self.slice_blocks / 64, self.slice_blocks / 2);
        let (mut blocks, mut limit) = (0, horizon);
        let mut ends: Vec<(usize, usize)> = Vec::new();
        while let Some(Reverse((key, from))) = heap.pop() {
            let (index, queue) = (key.1, &self.queues[key.1]);
            let path = &queue.paths[0];
            if key > horizon || blocks >= self.slice_blocks || from == path.len() {
                limit = key.min(horizon);
                break;
            }
            let end = queue.mark_after(from, few);
            blocks += path.weight(end) - path.weight(from);
            ends.push((index, end));
            heap.push(Reverse(((path.marks[end].order, index), end)));
        }
        ends.sort_unstable_by_key(|&(index, end)| (index, Reverse(end)));
        ends.dedup_by_key(|(index, _)| *index);
        let parts: Vec<PathPart> =
            ends.into_iter().map(|(index, end)| self.queues[index].take(index, end, limit)).collect();
        let number = self.handed_out;
        self.handed_out += u64::from(!parts.is_empty());
        (!parts.is_empty()).then_some(Cut { number, parts })
    }
}

impl<'a, T: SegmentSink<'a> + Into<Path>> Schedule<'a, T> for Merge<'_> {
    type Portion = Cut;

    fn next(&mut self, streams: &mut StreamQueues<'a, T>, jobs: usize) -> Next<'a, Cut> {
        self.read_records();
        let open =
            || streams.all.iter().zip(&self.queues[1..]).enumerate().filter(|(_, (stream, _))| !stream.is_done());
        let laggard = open().map(|(index, (_, queue))| (queue.reached, index + 1)).min();
        // The stream whose segments in flight are likely to end first.
        let needed = open().filter(|(_, (stream, _))| stream.is_stuck() || stream.has_more()).min_by_key(
            |(_, (stream, queue))| {
                let ahead = if stream.is_stuck() { 0 } else { stream.in_flight() as u64 };
                (queue.reached.saturating_add(queue.pace.saturating_mul(ahead)), ahead)
            },
        );
        // The next slice would probably only wait for the same symbols, so it is better to decode further ahead.
        let is_loading = self.session.machine.is_loading_symbols();
        let most_ahead = jobs + if is_loading { AHEAD_WHILE_LOADING } else { 2 };
        let needed = needed.filter(|(_, (stream, queue))| stream.in_flight() + queue.paths.len() < most_ahead);
        let needed = needed.map(|(index, _)| index);
        let in_flight: usize = streams.all.iter().map(|stream| stream.in_flight()).sum();

        let ahead = needed.filter(|_| is_loading && in_flight < 2 * jobs);
        if let Some(job) = ahead.and_then(|index| streams.all[index].next_job()) {
            return Next::Decode(job);
        }
        if let Some(cut) = self.cut(laggard.unwrap_or((u64::MAX, usize::MAX))) {
            return Next::Use(cut);
        }
        let Some((_, laggard)) = laggard else { return Next::Done };
        let stream = &streams.all[laggard - 1];
        let urgent = (stream.is_stuck() || stream.in_flight() == 0).then_some(laggard - 1);
        let chosen = urgent.or(needed.filter(|_| in_flight < 2 * jobs));
        chosen.and_then(|index| streams.all[index].next_job()).map_or(Next::Wait, Next::Decode)
    }

    fn changed(&mut self, streams: &mut StreamQueues<'a, T>, stream: usize) {
        streams.all[stream].ready.drain(..).for_each(|path| self.queues[stream + 1].push(path.into()));
    }
}
