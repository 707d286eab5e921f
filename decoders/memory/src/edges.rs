//! Exact counts of edges, from the hits on the TNT cache.

use std::collections::HashMap;
use std::hash::BuildHasher;

use unspool_flow::internal::{EdgeHits, Successor};
use unspool_flow::{Address, BlockRef, Event, Graphs, Now, Reads, Sink, Step, Steps};

use crate::coverage::{Correction, EventWatcher};
use crate::engine::Engine;
use crate::{Edge, Error};

/// The sink that counts.
struct EdgeSink<'a, S> {
    graphs: &'a Graphs,
    hits: &'a mut EdgeHits,
    /// The caller's. Until the end it gets only the edges whose target an event has told.
    counts: &'a mut HashMap<Edge, u64, S>,
    events: EventWatcher,
}

impl<S: BuildHasher> EdgeSink<'_, S> {
    fn arrive(&mut self, to: Address) {
        if let Some(step) = self.hits.take_open_step().filter(|_| to != Address::NONE) {
            *self.counts.entry(Edge { from: self.graphs.exit(step.site()), to }).or_default() += 1;
        }
    }

    fn correct(&mut self, Correction { block, edge }: Correction) {
        self.hits.retract(block.step(false));
        edge.into_iter().for_each(|edge| *self.counts.entry(edge).or_default() += 1);
    }
}

impl<S: BuildHasher> Sink for EdgeSink<'_, S> {
    const READS: Reads = Reads::Hits;

    #[inline(always)]
    fn step(&mut self, step: Step) {
        self.events.last = Some(step);
        self.hits.step(self.graphs, step);
    }

    #[inline(always)]
    fn steps(&mut self, steps: Steps<'_>) {
        self.hits.steps(&steps);
    }

    fn hits(&mut self, step: Step, next: BlockRef, count: u64) {
        self.hits.hits(self.graphs, step, next, count);
    }

    #[inline(always)]
    fn event(&mut self, now: &Now, event: Event) {
        if !now.before_exit {
            self.arrive(now.address);
        }
        if !matches!(event, Event::Changed) {
            self.events.on_event(self.graphs, event).into_iter().for_each(|correction| self.correct(correction));
        }
    }
}

pub(crate) fn count(
    engine: &mut Engine,
    hits: &mut EdgeHits,
    trace: &[u8],
    counts: &mut HashMap<Edge, u64, impl BuildHasher>,
) -> Result<(), Error> {
    let mut decoding = engine.begin(trace);
    let graphs = decoding.graphs;
    let mut sink = EdgeSink { graphs, hits, counts, events: EventWatcher::default() };
    while decoding.run(&mut sink) {}
    sink.events.last = None;
    let end = decoding.finish(&mut sink);
    sink.arrive(end);
    sink.events.on_end(graphs).into_iter().for_each(|correction| sink.correct(correction));
    decoding.targets.report_hits(graphs, &mut sink);
    sink.hits.drain(graphs, |step, successor, count| {
        let edge = match successor {
            Successor::FallsThrough => Edge::past(graphs, step.site()),
            Successor::Block(next) => Some(Edge { from: graphs.exit(step.site()), to: graphs.start(next) }),
        };
        edge.into_iter().for_each(|edge| *sink.counts.entry(edge).or_default() += count);
    });
    sink.events.result()
}
