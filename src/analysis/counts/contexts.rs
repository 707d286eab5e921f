//! Exact counts for each calling context: the calls that were open, as far back as they lie in the same file.
//!
//! A run of calls that repeats at once is kept once, as LLVM does, and a context keeps its innermost calls. Where there
//! are more than [`MOST_CONTEXTS`], their depth is halved until they fit. The sums over all contexts stay exact.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset, Step};

use super::EdgeCounts;
use super::counter::{EdgeSums, Pair};
use crate::analysis::functions::{BranchKind, FunctionEdge};
use crate::analysis::group::GroupSorter;
use crate::analysis::stack::{CallStack, End, Opener, StackContext, StackObserver, Stacks, StacksDigest, Start};
use crate::analysis::{Filter, FunctionEdges, FunctionId, Grouping, Numbering, Resolver, ThreadKey};
use crate::decode::{InOrder, Request, Session, Slice, Stretch, Task};
use crate::machine::DsoId;

/// The most calls that a context keeps.
pub const DEEPEST_CONTEXT: usize = 32;
const MOST_CONTEXTS: usize = 1 << 17;

/// Where each open call returns to, outermost first.
pub type CallingContext = Vec<Offset>;

/// What ran of one binary in each calling context.
pub struct ContextCounts {
    pub contexts: BTreeMap<CallingContext, EdgeCounts>,
    /// The most calls that a context kept.
    pub depth: usize,
}

/// The counts would not fit.
struct TooManyContexts;

impl ContextCounts {
    /// `binary` is one file, under each ID that it has in the recording.
    pub fn new(session: &Session, filter: &Filter, binary: &[DsoId]) -> ContextCounts {
        let mut depth = DEEPEST_CONTEXT;
        loop {
            match count(session, filter, binary, depth) {
                Ok(contexts) => return ContextCounts { contexts, depth },
                Err(TooManyContexts) => depth /= 2,
            }
        }
    }
}

fn count(
    session: &Session,
    filter: &Filter,
    binary: &[DsoId],
    depth: usize,
) -> Result<BTreeMap<CallingContext, EdgeCounts>, TooManyContexts> {
    let carried = InOrder::new(Stacks::default());
    let new_worker = || {
        let sorter = GroupSorter::new(session, filter, Grouping::default());
        (ContextCounter::new(session, binary, depth), sorter, FunctionEdges::new(session), StackContext::new(session))
    };
    // A thread's stack is built on every CPU and from the start, so nothing is skipped.
    let workers =
        session.for_each_slice(&Request::default(), new_worker, |(counter, sorter, edges, rules), slice| {
            edges.read(slice);
            let digest = StacksDigest::of(session, slice, edges);
            let stacks = carried.take(slice.number, |stacks| stacks.advance(digest, rules));
            counter.add(slice, edges, sorter, stacks, rules);
            if counter.sums.len() > MOST_CONTEXTS { Err(TooManyContexts) } else { Ok(()) }
        })?;
    let mut all = BTreeMap::<_, EdgeSums>::new();
    for (counter, ..) in workers {
        for (context, sums) in counter.sums {
            all.entry(counter.contexts.values[context as usize].clone()).or_default().merge(sums);
        }
    }
    if all.len() > MOST_CONTEXTS {
        return Err(TooManyContexts);
    }
    Ok(all
        .into_iter()
        .map(|(context, sums)| (context, sums.finish(session, Vec::new()).settle(session, filter)))
        .collect())
}

/// `context` with one more call.
fn extend(context: &[Offset], back: Offset, depth: usize) -> CallingContext {
    let mut calls = [context, &[back]].concat();
    let repeats = |length: &usize| calls[..calls.len() - length].ends_with(&calls[calls.len() - length..]);
    calls.truncate(calls.len() - (1..=calls.len() / 2).find(repeats).unwrap_or(0));
    calls.drain(..calls.len().saturating_sub(depth));
    calls
}

/// The number of the context without calls.
const OUTERMOST: u32 = 0;

/// One worker's counts, and the context of the thread that it follows.
struct ContextCounter<'a> {
    binary: &'a [DsoId],
    depth: usize,
    resolver: Resolver<'a>,
    contexts: Numbering<CallingContext>,
    /// What each context becomes by each call.
    callees: FxHashMap<(u32, Offset), u32>,
    sums: FxHashMap<u32, EdgeSums>,
    /// The context of each of the innermost levels of the stack. Empty if that has to be read from the stack again.
    open: Vec<u32>,
    /// The depth of the stack that `open` is of.
    stack_depth: usize,
}

impl<'a> ContextCounter<'a> {
    fn new(session: &'a Session, binary: &'a [DsoId], depth: usize) -> ContextCounter<'a> {
        let mut contexts = Numbering::default();
        contexts.number(Vec::new());
        ContextCounter {
            binary,
            depth,
            resolver: Resolver::new(session),
            contexts,
            callees: FxHashMap::default(),
            sums: FxHashMap::default(),
            open: Vec::new(),
            stack_depth: 0,
        }
    }

    /// `stacks` are as they were before the slice.
    fn add(
        &mut self,
        slice: &Slice,
        edges: &FunctionEdges<'_>,
        sorter: &mut GroupSorter<'_>,
        mut stacks: Stacks,
        context: &mut StackContext<'_>,
    ) {
        let mut current = None;
        for (index, stretch) in slice.stretches().enumerate() {
            if sorter.turns_to(&stretch) || current.is_none() {
                current = Some(stacks.of(ThreadKey::of_stretch(self.resolver.session, &stretch), context));
                self.open.clear();
            }
            let Some((stack, rules)) = &mut current else { continue };
            if !sorter.admits(&stretch) {
                stack.follow_stretch(&stretch, edges.of(index), rules, &mut ());
                self.open.clear();
                continue;
            }
            let adder = &mut StepAdder { counter: self, stretch: &stretch, done: 0 };
            stack.follow_stretch(&stretch, edges.of(index), rules, adder);
            adder.add(stack, stretch.exits().len());
        }
    }

    fn push(&mut self, task: Task, back: Option<Address>) {
        let context = self.open.last().copied().unwrap_or(OUTERMOST);
        let callee = back.map_or(context, |back| {
            let at = self.resolver.resolve(task, back).location.filter(|at| self.binary.contains(&at.dso));
            at.map_or(OUTERMOST, |at| {
                *self.callees.entry((context, at.offset)).or_insert_with(|| {
                    let calls = extend(&self.contexts.values[context as usize], at.offset, self.depth);
                    self.contexts.number(calls)
                })
            })
        });
        self.open.push(callee);
    }

    /// A context goes back to a trap, a signal or frames that are not known.
    fn context(&mut self, stack: &CallStack, task: Task) -> u32 {
        if self.open.is_empty() || self.stack_depth != stack.depth() {
            let frames = stack.certain_frames().take_while(|frame| {
                !frame.is_unknown() && (frame.opener == Opener::Call || !frame.opener.begins_activation())
            });
            let levels: Vec<_> = frames.filter(|frame| frame.opener.is_level()).collect();
            self.open.clear();
            self.open.push(OUTERMOST);
            levels.iter().rev().for_each(|it| self.push(task, (it.opener == Opener::Call).then_some(it.back)));
            self.stack_depth = stack.depth();
        }
        self.open[self.open.len() - 1]
    }
}

/// Gives the steps of one stretch to their contexts.
struct StepAdder<'r, 'a, 's> {
    counter: &'r mut ContextCounter<'a>,
    stretch: &'r Stretch<'s>,
    /// How many of its exits have been counted.
    done: usize,
}

impl StepAdder<'_, '_, '_> {
    /// Counts the exits before `end`. They lie in one function, since no edge lies between them.
    fn add(&mut self, stack: &CallStack, end: usize) {
        let (counter, steps) = (&mut *self.counter, self.stretch.steps_on());
        let exits = std::mem::replace(&mut self.done, end)..end;
        let is_ours = |step: &Step| counter.binary.contains(&counter.resolver.session.locate_block(step.site()).dso);
        if !steps[exits.clone()].iter().find(|step| step.as_filler().is_none()).is_some_and(is_ours) {
            return;
        }
        let context = counter.context(stack, self.stretch.task);
        let sums = counter.sums.entry(context).or_default();
        for index in exits {
            let (step, next) = (steps[index], steps.get(index + 1).copied().unwrap_or(steps[index]));
            if step.taken() && next.as_filler().is_some() {
                sums.add_by_address(&mut counter.resolver, self.stretch, step, next);
            } else {
                sums.add(Pair { step, next, count: 1 });
            }
        }
    }
}

impl StackObserver for StepAdder<'_, '_, '_> {
    fn reach(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        self.add(stack, self.stretch.exits().len().min(edge.index as usize + 1));
        if self.counter.stack_depth != stack.depth() {
            self.counter.open.clear();
        }
    }

    /// Plain calls and returns are followed here. After any other change of depth the stack is read again.
    fn pass(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        let counter = &mut *self.counter;
        match (stack.depth() as isize - counter.stack_depth as isize, edge.kind()) {
            _ if counter.open.is_empty() => {}
            (0, _) => {}
            (1, BranchKind::Call) => counter.push(self.stretch.task, Some(edge.at)),
            (1, BranchKind::RetpolineCall) => counter.push(self.stretch.task, None),
            (-1, BranchKind::Return | BranchKind::StoredReturn) => _ = counter.open.pop(),
            _ => counter.open.clear(),
        }
        counter.stack_depth = stack.depth();
    }

    fn enter(&mut self, _: FunctionId, start: Start, _: Address) {
        if matches!(start, Start::Found | Start::ReturnedInto) {
            self.counter.open.clear();
        }
    }

    fn leave(&mut self, end: End) {
        if matches!(end, End::Cut | End::Unwound) {
            self.counter.open.clear();
        }
    }

    fn interrupt(&mut self, _: bool) {
        self.counter.open.clear();
    }

    fn doubt_changed(&mut self) {
        self.counter.open.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_keeps_a_repeated_run_once_and_its_innermost_calls() {
        let context = |calls: &str, depth| {
            let context = calls.bytes().fold(Vec::new(), |context, call| extend(&context, Offset(call.into()), depth));
            context.iter().map(|call| char::from(call.0 as u8)).collect::<String>()
        };
        assert_eq!(context("abbbbc", 32), "abc");
        assert_eq!(context("abcbcbcbd", 32), "abcbd");
        assert_eq!(context("abcdef", 4), "cdef");
        assert_eq!(context("abc", 0), "");
    }
}
