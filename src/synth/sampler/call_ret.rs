//! Watches a stack for the samples of a trace of calls.

use unspool_flow::Flags;

use crate::analysis::Stamp;
use crate::analysis::functions::{BranchKind, CodeKind, FunctionEdge, FunctionId};
use crate::analysis::stack::{CallStack, StackObserver};
use crate::decode::Stretch;
use crate::synth::{CallRetSample, Sample, Samples, Synth};

/// A trace of calls is indented no deeper than this.
const DEEPEST_SHOWN: usize = 128;

#[inline(always)]
pub fn shown_depth(stack: &CallStack) -> usize {
    stack.depth().min(DEEPEST_SHOWN)
}

/// The function that returns by the latest edge, if it does so through a thunk.
#[derive(Default)]
pub struct ThunkReturn(pub Option<FunctionId>);

impl StackObserver for ThunkReturn {
    #[inline(always)]
    fn reach(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        let is_thunk = edge.source.function().kind() == CodeKind::Stub && edge.kind() == BranchKind::Return;
        self.0 = Some(stack.running()).filter(|running| is_thunk && *running != FunctionId::NONE);
    }
}

/// Gathers plain calls and returns for a sink that takes them in bulk, and sends it all other branches one by one.
pub struct CallRetCollector<'r, 'a, S> {
    pub synth: &'r Synth<'a>,
    pub stretch: &'r Stretch<'r>,
    pub stamp: &'r Stamp,
    pub gathered: &'r mut Vec<CallRetSample>,
    pub sink: &'r mut S,
    pub returning: ThunkReturn,
}

impl<S: Samples> CallRetCollector<'_, '_, S> {
    #[inline]
    pub fn flush(&mut self) {
        if !self.gathered.is_empty() {
            self.sink.call_rets(self.stamp, self.gathered);
            self.gathered.clear();
        }
    }

    #[inline(never)]
    fn send(&mut self, stack: &CallStack, index: usize) {
        let (graphs, block) = (&self.synth.session.graphs, self.stretch.exits()[index].site());
        if self.synth.wanted.intersects((graphs.shape(block).flags() | self.stretch.mode) - Flags::BRANCH) {
            self.flush();
            let sample = Sample::of_branch(self.stamp, &self.stretch.branch(index, graphs), Some(block));
            self.sink.sample(&Sample { depth: Some(shown_depth(stack)), returning: self.returning.0, ..sample });
        }
    }
}

impl<S: Samples> StackObserver for CallRetCollector<'_, '_, S> {
    #[inline(always)]
    fn reach(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        self.returning.reach(stack, edge);
    }

    #[inline(always)]
    fn pass(&mut self, stack: &CallStack, edge: &FunctionEdge) {
        let (source, index) = (edge.source.function(), edge.index as usize);
        let (flag, function, address) = match edge.kind() {
            BranchKind::Call => (Flags::CALL, edge.next.function(), edge.to),
            BranchKind::Return => (Flags::RETURN, self.returning.0.unwrap_or(source), edge.at),
            BranchKind::FallThrough | BranchKind::LoadsStack | BranchKind::SavesContext => return,
            _ if self.stretch.exits()[index].turns() => return self.send(stack, index),
            _ => return,
        };
        if self.synth.wanted.contains(flag) {
            let (is_return, depth) = (flag == Flags::RETURN, shown_depth(stack) as u32);
            self.gathered.push(CallRetSample { is_return, source, function, address, depth });
        }
    }
}
