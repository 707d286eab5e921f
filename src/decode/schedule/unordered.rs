//! The schedule of passes that only add things up: stream after stream, each result used as soon as it is accepted.

use std::collections::VecDeque;

use super::pool::{Next, Schedule};
use super::queues::Lanes;
use crate::decode::segment::Harvest;

pub struct Unordered<T> {
    /// The lanes before it have had all their segments begun.
    current: usize,
    stuck: Vec<usize>,
    accepted: VecDeque<T>,
    /// Segments that have been begun and not accepted, for each lane and in all.
    in_flight: Vec<usize>,
    total: usize,
}

impl<T> Unordered<T> {
    pub fn new(lanes: &Lanes<'_, T>) -> Unordered<T> {
        Unordered {
            current: 0,
            stuck: Vec::new(),
            accepted: VecDeque::new(),
            in_flight: vec![0; lanes.all.len()],
            total: 0,
        }
    }

    fn recount(&mut self, lane: usize, in_flight: usize) {
        self.total = self.total + in_flight - std::mem::replace(&mut self.in_flight[lane], in_flight);
    }
}

impl<'a, T: Harvest<'a>> Schedule<'a, T> for Unordered<T> {
    type Portion = T;

    fn next(&mut self, lanes: &mut Lanes<'a, T>, jobs: usize) -> Next<'a, T> {
        if let Some(harvest) = self.accepted.pop_front() {
            return Next::Use(harvest);
        }
        while lanes.all.get(self.current).is_some_and(|lane| !lane.has_more()) {
            self.current += 1;
        }
        let fresh = Some(self.current).filter(|lane| *lane < lanes.all.len() && self.total < 4 * jobs);
        let Some(index) = self.stuck.pop().or(fresh) else {
            return if self.total == 0 { Next::Done } else { Next::Wait };
        };
        let job = lanes.all[index].next_job();
        self.recount(index, lanes.all[index].in_flight());
        job.map_or(Next::Wait, Next::Decode)
    }

    fn changed(&mut self, lanes: &mut Lanes<'a, T>, index: usize) {
        let lane = &mut lanes.all[index];
        self.accepted.append(&mut lane.ready);
        if lane.is_stuck() && !self.stuck.contains(&index) {
            self.stuck.push(index);
        }
        self.recount(index, lane.in_flight());
    }
}
