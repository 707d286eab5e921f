//! Counts functions without their callers, from flat paths.

use std::convert::Infallible;
use std::ops::Range;

use unspool_flow::Step;

use super::flat_path::{FlatPath, FunctionCount};
use super::interpolate::{TICKS, TimeInterpolator};
use super::tree::WorkerTree;
use super::weights::NodeWeights;
use crate::analysis::functions::{FactReader, InlineReader, StepPart};
use crate::analysis::gaps::SelectedGaps;
use crate::analysis::group::GroupSorter;
use crate::analysis::{Filter, Group, Grouping};
use crate::decode::{CopyId, InOrder, Request, Selection, Session, Stretch};

/// Returns the tree of each worker.
pub fn count<'a>(session: &'a Session, filter: &Filter, grouping: Grouping) -> Vec<WorkerTree<'a>> {
    // Time is spread over all that a stream ran.
    let selection = Selection { cpus: filter.selection.cpus.clone(), ..Selection::default() };
    let request = Request { selection, detail: TimeInterpolator::detail(session), ..Request::default() };
    let carried = InOrder::new(TimeInterpolator::new(session));
    let new_worker = || {
        let sorter = GroupSorter::new(session, filter, grouping);
        (FlatCounter::new(session), sorter, TimeInterpolator::new(session), SelectedGaps::default())
    };
    let Ok(workers) = session.merge::<FlatPath<'_>, _, _>(&request, new_worker, |worker, slice| {
        let (counter, sorter, times, gaps) = worker;
        gaps.add(session, filter, slice);
        times.read(slice);
        carried.take(slice.number, |earlier| times.follow(earlier));
        counter.sums.resize(session.facts.functions(), FunctionSum::default());
        for stretch in slice.stretches() {
            if sorter.turns_to(&stretch) {
                sorter.group().into_iter().for_each(|group| counter.turn_to(group));
            }
            if stretch.instructions != 0 && sorter.admits(&stretch) {
                counter.weights.turn_to(&stretch, times);
                counter.add(&stretch);
            }
        }
        counter.post();
        counter.weights.balance();
        Ok::<(), Infallible>(())
    });
    let (trees, gaps) = workers.into_iter().map(|(counter, .., gaps)| (counter.finish(), gaps)).unzip();
    SelectedGaps::keep(session, filter, gaps);
    trees
}

/// What a function has run since it was last posted, which is within one slice.
#[derive(Clone, Copy, Default)]
struct FunctionSum {
    /// Instructions, and above [`FunctionSum::CALL`] calls, which may be fewer than none.
    counts: i64,
    ticks: u64,
}

impl FunctionSum {
    const CALL: i64 = 1 << 32;
    /// At any higher rate `ticks` might overflow.
    const HIGHEST_RATE: u64 = u32::MAX as u64;
}

/// How often a whole step has run since it was last posted, and the sum of the rates at which it did.
#[derive(Clone, Copy, Default)]
struct StepSum {
    count: u64,
    rates: u64,
}

/// One worker's sums by function.
struct FlatCounter<'a> {
    facts: FactReader<'a>,
    inlined: Option<InlineReader<'a>>,
    weights: NodeWeights<'a>,
    /// That of the current group. Without callers a tree is never cut, so nodes keep their numbers.
    root: u32,
    /// By function.
    sums: Vec<FunctionSum>,
    unposted: Vec<u32>,
    /// By edge, for the steps that concern several functions. Taking one apart costs much more than counting it.
    steps: Vec<StepSum>,
    unposted_steps: Vec<Step>,
}

impl<'a> FlatCounter<'a> {
    fn new(session: &'a Session) -> FlatCounter<'a> {
        FlatCounter {
            facts: FactReader::new(session),
            inlined: InlineReader::new(session),
            weights: NodeWeights::new(session, 0),
            root: 0,
            sums: Vec::new(),
            unposted: Vec::new(),
            steps: Vec::new(),
            unposted_steps: Vec::new(),
        }
    }

    fn turn_to(&mut self, group: Group<'a>) {
        let root = self.weights.tree.root(group);
        if root != self.root {
            self.post();
            self.post_steps();
            self.root = root;
        }
    }

    fn finish(mut self) -> WorkerTree<'a> {
        self.post_steps();
        self.weights.finish()
    }

    fn post_steps(&mut self) {
        while let Some(step) = self.unposted_steps.pop() {
            let StepSum { count, rates } = std::mem::take(&mut self.steps[step.edge()]);
            let size = self.facts.place(step).instructions().into();
            self.add_block(step, 0..size, |weights, node, instructions, calls| {
                let node = &mut weights.tree.nodes[node as usize];
                node.instructions += instructions * count;
                node.calls += calls * count as i64;
                node.spread[TICKS] = node.spread[TICKS].saturating_add(instructions.saturating_mul(rates));
            });
        }
    }

    /// Returns how many instructions it has.
    #[inline(always)]
    fn count_step(&mut self, step: Step, rate: u64) -> u64 {
        if step.edge() >= self.steps.len() {
            self.steps.resize(step.edge() + 1, StepSum::default());
        }
        let sum = &mut self.steps[step.edge()];
        if sum.count == 0 {
            self.unposted_steps.push(step);
        }
        (sum.count, sum.rates) = (sum.count + 1, sum.rates.saturating_add(rate));
        self.facts.place(step).instructions().into()
    }

    fn post(&mut self) {
        for function in self.unposted.drain(..) {
            let (sum, node) =
                (std::mem::take(&mut self.sums[function as usize]), self.weights.node(self.root, function));
            let node = &mut self.weights.tree.nodes[node as usize];
            node.instructions += sum.counts.rem_euclid(FunctionSum::CALL) as u64;
            node.calls += sum.counts.div_euclid(FunctionSum::CALL);
            node.spread[TICKS] = node.spread[TICKS].saturating_add(sum.ticks);
        }
    }

    #[inline]
    fn add(&mut self, stretch: &Stretch<'_>) {
        let (mut exits, mut left) = (stretch.exits(), stretch.instructions);
        if let Some(&begun) = stretch.starts_at_exit().then(|| exits.split_off_first()).flatten() {
            left -= self.add_one(begun, |size| size - 1..size);
        }
        if let Some(rate) = self.weights.sole_rate().filter(|rate| *rate <= FunctionSum::HIGHEST_RATE) {
            while let Some((&step, later)) = exits.split_first() {
                if step.as_filler().is_some() {
                    left -= add_counts(&mut self.sums, &mut self.unposted, &mut exits, rate);
                } else {
                    left -= self.count_step(step, rate);
                    exits = later;
                }
            }
        } else {
            exits.iter().for_each(|&step| left -= self.add_one(step, |size| 0..size));
        }
        // The stretch may end just before the last instruction of one more block, which is then a count by itself.
        if let Some(&step) = stretch.steps_on().get(stretch.exits().len()).filter(|_| left != 0) {
            self.add_one(step, |_| 0..left as u32);
        }
    }

    /// Adds those of a step's instructions that `which` picks by their number, and returns how many those are.
    #[inline(always)]
    fn add_one(&mut self, step: Step, which: impl Fn(u32) -> Range<u32>) -> u64 {
        let Some(count) = FunctionCount::of(step) else {
            let which = which(self.facts.place(step).instructions().into());
            self.add_block(step, which.clone(), NodeWeights::add);
            return which.len() as u64;
        };
        let (which, node) = (which(count.instructions()), self.weights.node(self.root, count.function()));
        let calls = if which.end == count.instructions() { count.calls() } else { 0 };
        self.weights.add(node, which.len() as u64, calls.into());
        which.len() as u64
    }

    /// `add` gets each node with its instructions and calls.
    #[inline(never)]
    fn add_block(&mut self, step: Step, which: Range<u32>, add: impl Fn(&mut NodeWeights<'a>, u32, u64, i64)) {
        let facts = self.facts.place(step);
        let (size, mut inlined) = (u32::from(facts.instructions()), 0);
        let part = match which {
            Range { end, .. } if end != size => StepPart::Head,
            Range { start: 0, .. } => StepPart::Whole,
            _ => StepPart::Exit,
        };
        let Some(reader) = self.inlined.as_ref().filter(|_| facts.may_be_inlined() && !facts.straddles()) else {
            return self.add_singly(step, which, add);
        };
        for run in reader.runs_of(step, part).filter(|run| run.copy != CopyId::NONE) {
            let node = self.weights.node(self.root, reader.table.copy(run.copy).function);
            add(&mut self.weights, node, run.instructions.into(), run.calls.into());
            inlined += u64::from(run.instructions);
        }
        let node = self.weights.node(self.root, facts.function().index() as u32);
        add(&mut self.weights, node, which.len() as u64 - inlined, i64::from(facts.enters() && part != StepPart::Head));
        if facts.loops() && step.taken() && part != StepPart::Head {
            let node = self.weights.node(self.root, facts.function().whole(self.facts.session).index() as u32);
            add(&mut self.weights, node, 0, -1);
        }
    }

    /// Adds some instructions of a step, each to its own function.
    #[cold]
    fn add_singly(&mut self, step: Step, which: Range<u32>, add: impl Fn(&mut NodeWeights<'a>, u32, u64, i64)) {
        let (session, facts) = (self.facts.session, self.facts.place(step));
        let instructions = (0..which.end).zip(self.facts.instructions(step.site())).skip(which.start as usize);
        for (index, (_, function, enters)) in instructions {
            let node = self.weights.node(self.root, function.index() as u32);
            add(&mut self.weights, node, 1, enters.into());
            if facts.loops() && step.taken() && index + 1 == u32::from(facts.instructions()) {
                let node = self.weights.node(self.root, function.whole(session).index() as u32);
                add(&mut self.weights, node, 0, -1);
            }
        }
    }
}

/// Takes the counts at the start of `steps`, and returns how many instructions they have.
#[inline(never)]
fn add_counts(sums: &mut [FunctionSum], unposted: &mut Vec<u32>, steps: &mut &[Step], rate: u64) -> u64 {
    /// So many are added one by one before a run of one function is looked for again.
    const SINGLY: usize = 16;
    let (mut rest, mut total) = (*steps, 0);
    let mut add = |function: u32, instructions: u32, calls: i32| {
        let (sum, instructions) = (&mut sums[function as usize], u64::from(instructions));
        if sum.counts == 0 {
            unposted.push(function);
        }
        sum.counts += instructions as i64 + i64::from(calls) * FunctionSum::CALL;
        sum.ticks += instructions * rate;
        total += instructions;
    };
    'steps: loop {
        // In a long loop, each addition to the one sum would wait for the last.
        while let Some((run, later)) = rest.split_first_chunk()
            && let Some((function, instructions, calls)) = FunctionCount::sum_of_one_function(run)
        {
            add(function, instructions, calls);
            rest = later;
        }
        for _ in 0..SINGLY {
            let Some(count) = rest.first().and_then(|step| FunctionCount::of(*step)) else { break 'steps };
            add(count.function(), count.instructions(), count.calls());
            rest = &rest[1..];
        }
    }
    *steps = rest;
    total
}
