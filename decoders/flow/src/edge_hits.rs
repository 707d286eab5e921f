//! Counts how often each step ran and where it led, without the path ever being written down.
//!
//! Most steps are counted as hits on entries of the TNT cache. An indirect branch or a return is counted when the
//! next block or event shows its target.

use rustc_hash::FxHashMap;

use crate::{BlockRef, Graphs, Step, Steps};

/// How many pairs wait before they are added to the hash table.
const BATCH: usize = 256;
/// How many edges a page of counts has.
const PAGE: usize = 512;

/// Where a step led.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    /// It was not taken, so the code after it came next.
    FallsThrough,
    /// It branched to this block.
    Block(BlockRef),
}

/// The counts of a sink that [`Reads::Hits`](crate::Reads::Hits), which passes its steps and hits on to this.
///
/// Load addresses are not told apart: a block is named by any one of those that it ran at.
pub struct EdgeHits {
    /// By edge, for steps whose successor the graph gives. Pages are made on first use, since a short trace may touch
    /// little of a large graph.
    fixed: Vec<Option<Box<[u64; PAGE]>>>,
    /// The steps that have a count in `fixed`.
    counted: Vec<Step>,
    /// For other steps, by their edge and that of their target.
    pairs: FxHashMap<u64, (Step, BlockRef, u64)>,
    /// Pairs are queued without a branch, since whether a step makes one cannot be predicted.
    queue: Box<[(Step, BlockRef); BATCH]>,
    queued: usize,
    /// The step whose target is still to come, or a filler.
    open: Step,
}

impl Default for EdgeHits {
    fn default() -> EdgeHits {
        EdgeHits {
            fixed: Vec::new(),
            counted: Vec::new(),
            pairs: FxHashMap::default(),
            queue: Box::new([(Step::filler(0), BlockRef::ELSEWHERE); BATCH]),
            queued: 0,
            open: Step::filler(0),
        }
    }
}

impl EdgeHits {
    /// See [`Sink::step`](crate::Sink::step).
    #[inline(always)]
    pub fn step(&mut self, graphs: &Graphs, step: Step) {
        let is_fixed = is_fixed(graphs, step);
        self.arrive(step.site(), std::hint::select_unpredictable(is_fixed, Step::filler(0), step));
        self.add_fixed(step, is_fixed.into());
    }

    /// See [`Sink::steps`](crate::Sink::steps).
    #[inline(always)]
    pub fn steps(&mut self, steps: &Steps<'_>) {
        self.arrive(steps.first(), steps.open_exit());
    }

    /// See [`Sink::hits`](crate::Sink::hits).
    #[inline]
    pub fn hits(&mut self, graphs: &Graphs, step: Step, next: BlockRef, count: u64) {
        if is_fixed(graphs, step) { self.add_fixed(step, count) } else { self.add_pair(step, next, count) }
    }

    /// An event has come between two steps, or the flow has ended. Returns the branch that led there, if only the
    /// address of the event tells its target. Counting that is left to the caller.
    #[inline]
    pub fn take_open_step(&mut self) -> Option<Step> {
        Some(std::mem::replace(&mut self.open, Step::filler(0))).filter(|step| step.as_filler().is_none())
    }

    /// Takes back the count of the latest step, which came singly and was not taken.
    pub fn retract(&mut self, step: Step) {
        slot(&mut self.fixed, step).into_iter().filter(|sum| **sum > 1).for_each(|sum| *sum -= 1);
    }

    /// Hands over all counts, and starts again from zero. A step may come more than once with the same successor.
    pub fn drain(&mut self, graphs: &Graphs, mut visit: impl FnMut(Step, Successor, u64)) {
        self.add_queued();
        for step in self.counted.drain(..) {
            let count = slot(&mut self.fixed, step).map_or(0, |sum| std::mem::take(sum) - 1);
            let target = || step.site().follow(graphs.node(step.site()).edge(true));
            if count != 0 {
                visit(step, if step.taken() { Successor::Block(target()) } else { Successor::FallsThrough }, count);
            }
        }
        self.pairs.drain().for_each(|(_, (step, next, count))| visit(step, Successor::Block(next), count));
    }

    /// The flow has come to `block`, and `open` is the next step whose target will be wanted.
    #[inline(always)]
    fn arrive(&mut self, block: BlockRef, open: Step) {
        let from = std::mem::replace(&mut self.open, open);
        self.queue[self.queued % BATCH] = (from, block);
        self.queued += usize::from(from.as_filler().is_none());
        if self.queued == BATCH {
            self.add_queued();
        }
    }

    #[inline(never)]
    fn add_queued(&mut self) {
        for index in 0..std::mem::take(&mut self.queued) {
            let (step, next) = self.queue[index];
            self.add_pair(step, next, 1);
        }
    }

    #[inline(always)]
    fn add_pair(&mut self, step: Step, next: BlockRef, count: u64) {
        let key = step.key() << 32 | u64::from(next.link().0);
        match self.pairs.get_mut(&key) {
            Some(pair) => pair.2 += count,
            None => _ = self.pairs.insert(key, (step, next, count)),
        }
    }

    /// Counts in `fixed` are one too high, so that zero marks a step that `counted` does not list.
    #[inline(always)]
    fn add_fixed(&mut self, step: Step, count: u64) {
        match slot(&mut self.fixed, step) {
            Some(sum) if *sum != 0 => *sum += count,
            _ => self.add_first(step, count),
        }
    }

    #[cold]
    fn add_first(&mut self, step: Step, count: u64) {
        let page = step.edge() / PAGE;
        self.fixed.resize(self.fixed.len().max(page + 1), None);
        self.fixed[page].get_or_insert_with(|| Box::new([0; PAGE]))[step.edge() % PAGE] = count + 1;
        self.counted.push(step);
    }
}

#[inline(always)]
fn slot(pages: &mut [Option<Box<[u64; PAGE]>>], step: Step) -> Option<&mut u64> {
    Some(&mut pages.get_mut(step.edge() / PAGE)?.as_mut()?[step.edge() % PAGE])
}

/// Whether the graph says where a step leads. An edge that has a link keeps it.
#[inline(always)]
fn is_fixed(graphs: &Graphs, step: Step) -> bool {
    !step.taken() | step.site().follow(graphs.node(step.site()).edge(true)).is_block()
}
