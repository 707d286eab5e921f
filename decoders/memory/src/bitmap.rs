//! Coverage in the manner of AFL.
//!
//! An entry of the TNT cache holds the hashes of its edges in place of its steps. They are copied to a queue whole,
//! and a loop of its own then counts them, so that nothing branches on how many an entry has.

use unspool_flow::{Address, BlockRef, Event, Graphs, Now, Reads, Sink, Step, Steps};

use crate::coverage::{Correction, EventWatcher, REPEATS, cell_of, source_hash, target_hash};
use crate::engine::Engine;
use crate::{Edge, Error};

/// The queue is emptied when it has this many hashes.
const BATCH: usize = 512;
/// An entry covers six TNT bits, and so as many edges.
const MOST_EDGES: usize = 6;
/// The notes of an entry start with the hashes of its edges. Then comes the target hash of its first block.
const TARGET: usize = MOST_EDGES;
/// The source hash of its last step if that is an [`Exit::Open`], or else zero.
const OPEN: usize = MOST_EDGES + 1;
const NOTES: usize = MOST_EDGES + 2;

/// What a step adds to the bitmap.
enum Exit {
    Nothing,
    /// The hash of its edge.
    Known(u32),
    /// The source hash of an edge whose target is what runs next.
    Open(u32),
}

impl Exit {
    #[inline]
    fn of(graphs: &Graphs, step: Step) -> Exit {
        let block = step.site();
        let edge = match step.taken() {
            true if !graphs.shape(block).is_direct() => return Exit::Open(source_hash(graphs.exit(block))),
            true if !graphs.shape(block).is_conditional() => None,
            true => Some(Edge { from: graphs.exit(block), to: graphs.destination(block, true) }),
            false => Edge::past(graphs, block),
        };
        edge.map_or(Exit::Nothing, |edge| Exit::Known(edge.hash()))
    }
}

/// The sink that fills a bitmap.
struct BitmapSink<'a> {
    graphs: &'a Graphs,
    map: &'a mut [u8],
    queue: [u32; BATCH + NOTES],
    /// The queue is emptied before hashes are added and never after, so the latest can still be taken back.
    queued: usize,
    /// The source hash of the edge whose target is still to come, or zero.
    open: u32,
    events: EventWatcher,
}

impl BitmapSink<'_> {
    /// Makes room for the notes of one entry, and ends the open edge, if there is one, at this target hash.
    #[inline(always)]
    fn arrive(&mut self, target: u32) -> &mut [u32; NOTES] {
        if self.queued >= BATCH {
            self.flush();
        }
        let at = self.queued % BATCH;
        self.queue[at] = self.open ^ target;
        self.queued = at + usize::from(std::mem::take(&mut self.open) != 0);
        self.queue[self.queued..].first_chunk_mut().expect("the queue has room for an entry past the batch")
    }

    #[inline(never)]
    fn flush(&mut self) {
        let map = &mut *self.map;
        for &hash in &self.queue[..std::mem::take(&mut self.queued)] {
            let cell = &mut map[cell_of(hash, map.len())];
            *cell = cell.saturating_add((hash & REPEATS) as u8);
        }
    }

    /// For an entry that has more edges than its notes hold.
    #[cold]
    fn step_through(&mut self, steps: &Steps<'_>) {
        steps.padded().into_iter().take(steps.count()).for_each(|step| self.step(step));
    }

    /// An event or the end of the trace shows where the last step led.
    #[inline]
    fn reach(&mut self, address: Address) {
        if address == Address::NONE {
            self.open = 0;
        } else if self.open != 0 {
            self.arrive(target_hash(address));
        }
    }

    fn correct(&mut self, Correction { block, edge }: Correction) {
        if Edge::past(self.graphs, block).is_some() {
            self.queued = self.queued.saturating_sub(1);
        }
        let shape = self.graphs.shape(block);
        if let Some(edge) = edge.filter(|_| shape.is_conditional() || !shape.is_direct()) {
            self.arrive(0)[0] = edge.hash();
            self.queued += 1;
        }
    }
}

/// Writes the notes of an entry, and returns how many edges it has.
fn make_notes(graphs: &Graphs, first: BlockRef, steps: &[Step], notes: &mut [u32]) -> Option<usize> {
    let mut count = 0;
    notes[TARGET] = target_hash(graphs.start(first));
    for (index, &step) in steps.iter().enumerate() {
        let hash = match (Exit::of(graphs, step), steps.get(index + 1)) {
            (Exit::Nothing, _) => continue,
            (Exit::Known(hash), _) => hash,
            (Exit::Open(source), Some(next)) => source ^ target_hash(graphs.start(next.site())),
            (Exit::Open(source), None) => {
                notes[OPEN] = source;
                break;
            }
        };
        // A tight loop would otherwise make each addition to a cell wait for the one before.
        match notes[..count].iter_mut().find(|known| (**known ^ hash) & !REPEATS == 0 && **known & REPEATS != REPEATS) {
            Some(known) => *known += 1,
            None => (*notes[..MOST_EDGES].get_mut(count)?, count) = (hash, count + 1),
        }
    }
    Some(count)
}

impl Sink for BitmapSink<'_> {
    const READS: Reads = Reads::Notes;

    #[inline(never)]
    fn step(&mut self, step: Step) {
        self.events.last = Some(step);
        let exit = Exit::of(self.graphs, step);
        let target = if self.open == 0 { 0 } else { target_hash(self.graphs.start(step.site())) };
        let room = self.arrive(target);
        match exit {
            Exit::Nothing => {}
            Exit::Known(hash) => {
                room[0] = hash;
                self.queued += 1;
            }
            Exit::Open(source) => self.open = source,
        }
    }

    #[inline(always)]
    fn steps(&mut self, mut steps: Steps<'_>) {
        let (graphs, first) = (self.graphs, steps.first());
        match steps.notes::<NOTES>(move |steps, notes| make_notes(graphs, first, steps, notes)) {
            Some((notes, count)) => {
                *self.arrive(notes[TARGET]) = *notes;
                (self.queued, self.open) = (self.queued + count, notes[OPEN]);
            }
            None => self.step_through(&steps),
        }
    }

    #[inline(always)]
    fn event(&mut self, now: &Now, event: Event) {
        if !now.before_exit {
            self.reach(now.address);
        }
        if !matches!(event, Event::Changed) {
            self.events.on_event(self.graphs, event).into_iter().for_each(|correction| self.correct(correction));
        }
    }
}

pub(crate) fn fill(engine: &mut Engine, trace: &[u8], map: &mut [u8]) -> Result<(), Error> {
    let mut decoding = engine.begin(trace);
    let graphs = decoding.graphs;
    let mut sink = BitmapSink { graphs, map, queue: [0; _], queued: 0, open: 0, events: EventWatcher::default() };
    while decoding.run(&mut sink) {}
    sink.events.last = None;
    let end = decoding.finish(&mut sink);
    sink.reach(end);
    sink.events.on_end(graphs).into_iter().for_each(|correction| sink.correct(correction));
    sink.flush();
    sink.events.result()
}
