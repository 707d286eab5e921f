//! Sums over the flow: by thread, edge, function and stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{CodePlace, FunctionRef, Trace, Transfer, known};
use crate::analysis::{CallTree, EdgeCounts, Stamp, WHOLE_STACKS, Weight};
use crate::decode::{FlowCounts, Path, Request, Tally};

/// How much ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Instructions.
    pub instructions: u64,
    /// Taken branches, interrupts and edges of the trace.
    pub branches: u64,
}

/// A thread, and how much it ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ThreadCounts<'a> {
    /// Its process, if that is known.
    pub pid: Option<i32>,
    /// `None` for the flow whose thread is unknown.
    pub tid: Option<i32>,
    /// Its name when it last ran.
    pub name: Option<&'a str>,
    /// What it ran.
    pub counts: Counts,
}

/// How often one instruction branched to another, summed over processes and load addresses.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EdgeCount<'a> {
    /// `None` where it is not traced or nothing is mapped.
    pub from: Option<CodePlace<'a>>,
    /// Likewise.
    pub to: Option<CodePlace<'a>>,
    /// What made the branch.
    pub kind: Transfer,
    /// How often it was taken.
    pub count: u64,
}

/// What a function did itself, without its callees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// Exact.
    pub instructions: u64,
    /// How often it was entered at its first instruction, other than by a loop of its own.
    pub calls: u64,
    /// Its share of the time between the readings of the clock, in the trace's [unit](Trace::time_unit).
    pub time: Option<u64>,
    /// Its share of the cycles, if the trace counts them.
    pub cycles: Option<u64>,
}

/// One distinct call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StackCost<'a> {
    /// The index of the same stack without its innermost function. It is less than this one's.
    pub parent: Option<usize>,
    /// The innermost function.
    pub function: FunctionRef<'a>,
    /// What that did in this stack.
    pub own: Cost,
}

impl Trace {
    /// Counts what ran, which is far quicker than visiting it.
    pub fn count(&self) -> Counts {
        self.threads().iter().fold(Counts::default(), |sum, thread| Counts {
            instructions: sum.instructions + thread.counts.instructions,
            branches: sum.branches + thread.counts.branches,
        })
    }

    /// The same for each thread that ran, most instructions first.
    pub fn threads(&self) -> Vec<ThreadCounts<'_>> {
        let session = &*self.session;
        let mut threads = BTreeMap::new();
        for tally in self.pass(|| self.tallies()) {
            for (task, counts) in tally.tasks {
                let stamp = Stamp::of_task(session, tally.stream, task);
                if self.filter.has_stamp(session, &stamp) {
                    let key = (task.thread(), stamp.pid, stamp.tid);
                    let (latest, sum) = threads.entry(key).or_insert((task.moment, FlowCounts::default()));
                    *latest = task.moment.max(*latest);
                    *sum += counts;
                }
            }
        }
        let mut rows = Vec::from_iter(threads.into_iter().map(|((thread, pid, tid), (latest, sum))| ThreadCounts {
            pid: known(pid),
            tid: known(tid),
            name: thread.map(|thread| session.machine.comm(thread, latest).value),
            counts: Counts { instructions: sum.instructions, branches: sum.branches },
        }));
        rows.sort_by_key(|row| Reverse(row.counts.instructions));
        rows
    }

    /// The sink that only counts knows no times, so a choice of those needs paths.
    fn tallies(&self) -> Vec<Tally> {
        let (session, selection) = (&*self.session, &self.filter.selection);
        let request = Request { selection: selection.clone(), ..Request::default() };
        if selection.times.is_empty() {
            return session.count(&request);
        }
        let new_worker = || Vec::from_iter((0..session.streams().len()).map(Tally::empty));
        let add = |tallies: &mut Vec<Tally>, path: &Path| {
            for stretch in path.stretches().filter(|stretch| selection.has_time(session.nanos(stretch.time))) {
                let taken = stretch.exits().iter().filter(|step| step.taken()).count();
                tallies[stretch.stream].add_stretch(&stretch, taken as u64);
            }
        };
        session.for_each_path(&request, new_worker, add).into_iter().flatten().collect()
    }

    /// Every distinct taken branch with its exact count, as `unspool profile` has them. A branch that an exception
    /// pre-empts is an edge of its own here, while [`count`](Self::count) takes the two for one.
    pub fn edges(&self) -> Vec<EdgeCount<'_>> {
        let place = |location| CodePlace { session: &self.session, location };
        let counts = self.pass(|| EdgeCounts::new(&self.session, &self.filter));
        let edges = counts.branches().map(|branch| EdgeCount {
            from: branch.from.map(place),
            to: branch.to.map(place),
            kind: Transfer::of(branch.flags),
            count: branch.count,
        });
        edges.collect()
    }

    /// Each function that ran, most instructions first. It follows no calls, and so is quicker than
    /// [`stacks`](Self::stacks).
    pub fn functions(&self) -> Vec<(FunctionRef<'_>, Cost)> {
        let mut rows = Vec::from_iter(self.call_tree(0).into_iter().map(|stack| (stack.function, stack.own)));
        rows.sort_by_key(|(_, own)| Reverse(own.instructions));
        rows
    }

    /// Each distinct stack that ran, depth first and summed over threads. A stack keeps its innermost function and its
    /// outermost 1,024 callers, or fewer if there would be more than four million stacks.
    pub fn stacks(&self) -> Vec<StackCost<'_>> {
        self.call_tree(WHOLE_STACKS)
    }

    fn call_tree(&self, depth: usize) -> Vec<StackCost<'_>> {
        let (session, is_timed) = (&*self.session, self.time_unit().is_some());
        let cost = |own: Weight| Cost {
            instructions: own.instructions,
            calls: own.calls,
            time: is_timed.then_some(own.nanoseconds),
            cycles: session.has_cycles().then_some(own.cycles),
        };
        let tree = self.pass(|| CallTree::new(session, &self.filter, depth));
        let stacks = tree.nodes.iter().map(|node| StackCost {
            parent: node.parent.map(|parent| parent as usize),
            function: FunctionRef { session, function: node.function },
            own: cost(node.own),
        });
        stacks.collect()
    }
}
