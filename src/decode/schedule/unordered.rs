//! The schedule of passes that only add things up: stream after stream, each result used as soon as it is accepted.

use std::collections::VecDeque;

use super::pool::{Next, Schedule};
use super::queues::StreamQueues;
use crate::decode::segment::SegmentSink;

/// Hands out the result of each segment as soon as it is accepted.
pub struct Unordered<T> {
    /// The queues before it have had all their segments begun.
    current: usize,
    stuck: Vec<usize>,
    accepted: VecDeque<T>,
    /// Segments that have been begun and not accepted, for each queue and in all.
    in_flight: Vec<usize>,
    total: usize,
}

impl<T> Unordered<T> {
    pub fn new(queues: &StreamQueues<'_, T>) -> Unordered<T> {
        Unordered {
            current: 0,
            stuck: Vec::new(),
            accepted: VecDeque::new(),
            in_flight: vec![0; queues.all.len()],
            total: 0,
        }
    }

    fn recount(&mut self, queue: usize, in_flight: usize) {
        self.total = self.total + in_flight - std::mem::replace(&mut self.in_flight[queue], in_flight);
    }
}

impl<'a, T: SegmentSink<'a>> Schedule<'a, T> for Unordered<T> {
    type Portion = T;

    fn next(&mut self, queues: &mut StreamQueues<'a, T>, jobs: usize) -> Next<'a, T> {
        if let Some(sink) = self.accepted.pop_front() {
            return Next::Use(sink);
        }
        while queues.all.get(self.current).is_some_and(|queue| !queue.has_more()) {
            self.current += 1;
        }
        let fresh = Some(self.current).filter(|queue| *queue < queues.all.len() && self.total < 4 * jobs);
        let Some(index) = self.stuck.pop().or(fresh) else {
            return if self.total == 0 { Next::Done } else { Next::Wait };
        };
        let job = queues.all[index].next_job();
        self.recount(index, queues.all[index].in_flight());
        job.map_or(Next::Wait, Next::Decode)
    }

    fn changed(&mut self, queues: &mut StreamQueues<'a, T>, index: usize) {
        let queue = &mut queues.all[index];
        self.accepted.append(&mut queue.ready);
        if queue.is_stuck() && !self.stuck.contains(&index) {
            self.stuck.push(index);
        }
        self.recount(index, queue.in_flight());
    }
}
