//! Sets what two calls did side by side, call path by call path.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::finder::{Finding, find_calls};
use super::{Call, Calls};
use crate::analysis::calls::{CallEvent, CallEventKind, Callee, Start, Wait};

/// Deeper calls count towards their callers.
const DEEPEST: usize = 12;
/// A path is shown if it explains one part in this many of the difference.
const LEAST_SHARE: u64 = 20;

#[derive(Clone, Copy, Default)]
pub struct CalleeCost {
    pub calls: u64,
    pub time: u64,
}

/// What a path ends in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PathStep {
    Stretch,
    Callee(Callee),
    Wait(Wait),
}

impl Calls<'_> {
    pub(super) fn step_name(&self, step: PathStep) -> Cow<'_, str> {
        match step {
            PathStep::Stretch => self.query.name.as_str().into(),
            PathStep::Callee(function) => function.name(self.session),
            PathStep::Wait(wait) => format!("[{}]", wait.name()).into(),
        }
    }
}

/// A chain of calls below the function that was asked for.
pub struct CallPath {
    pub step: PathStep,
    pub depth: usize,
    /// In the slow call and in the typical one.
    pub costs: [CalleeCost; 2],
    children: Vec<usize>,
}

impl CallPath {
    pub fn extra(&self) -> u64 {
        self.costs[0].time.saturating_sub(self.costs[1].time)
    }
}

/// Two calls, path by path. The first path is the function's own.
pub struct Contrast {
    /// The call that is examined, and a typical one.
    pub pair: [Call; 2],
    paths: Vec<CallPath>,
    index: FxHashMap<(Option<usize>, Option<PathStep>), usize>,
    /// For each of the two calls, the path and start of all that is open within it.
    open: [Vec<(usize, u64)>; 2],
}

impl Contrast {
    /// Decodes the trace again, since which calls matter was not known the first time.
    pub fn of(calls: &Calls<'_>, pairs: impl Iterator<Item = [Call; 2]>) -> Vec<Contrast> {
        let new = |pair| Contrast { pair, paths: Vec::new(), index: FxHashMap::default(), open: Default::default() };
        let mut contrasts: Vec<_> = pairs.map(new).collect();
        if contrasts.is_empty() {
            return contrasts;
        }
        let mut within = 0;
        find_calls(calls.session, calls.filter, &calls.query.target, |_, event, finding| {
            if within != 0 || matches!(finding, Some(Finding::Entered(_))) {
                contrasts.iter_mut().for_each(|contrast| (0..2).for_each(|side| contrast.see(side, event, finding)));
                within = contrasts.iter().flat_map(|contrast| &contrast.open).map(Vec::len).sum();
            }
        });
        contrasts
    }

    fn enter(&mut self, side: usize, event: &CallEvent) {
        let (step, is_call) = match event.kind {
            CallEventKind::Enter(function, start) => (PathStep::Callee(function.any_copy()), start != Start::Continued),
            _ => (PathStep::Stretch, true),
        };
        let path = self.path(self.open[side].last().map(|(parent, _)| *parent), step, self.open[side].len());
        self.paths[path].costs[side].calls += u64::from(is_call);
        self.open[side].push((path, event.time));
    }

    fn leave(&mut self, side: usize, time: u64) {
        let Some((path, start)) = self.open[side].pop() else { return };
        self.paths.get_mut(path).into_iter().for_each(|path| path.costs[side].time += time - start);
    }

    fn see(&mut self, side: usize, event: &CallEvent, finding: Option<Finding>) {
        let (own, depth) = (self.pair[side].id, self.open[side].len());
        match finding {
            Some(Finding::Entered(id)) if id == own => self.enter(side, event),
            Some(Finding::Left(id)) if id == own => (0..depth).for_each(|_| self.leave(side, event.time)),
            None if event.track == own.track && depth != 0 => self.see_within(side, event),
            _ => {}
        }
    }

    fn see_within(&mut self, side: usize, event: &CallEvent) {
        let depth = self.open[side].len();
        match event.kind {
            CallEventKind::Enter(_, _) if depth > DEEPEST => self.open[side].push((usize::MAX, 0)),
            CallEventKind::Enter(_, _) => self.enter(side, event),
            CallEventKind::Leave(_) if depth > 1 => self.leave(side, event.time),
            // The handlers of interrupts are callees, and have paths of their own.
            CallEventKind::Waited(wait @ (Wait::OffCpu | Wait::Untraced), span) => {
                let parent = self.open[side].get(depth.min(DEEPEST + 1) - 1).map(|(parent, _)| *parent);
                let path = self.path(parent, PathStep::Wait(wait), depth.min(DEEPEST + 1));
                let cost = &mut self.paths[path].costs[side];
                *cost = CalleeCost { calls: cost.calls + 1, time: cost.time + span };
            }
            _ => {}
        }
    }

    fn path(&mut self, parent: Option<usize>, step: PathStep, depth: usize) -> usize {
        // Two functions may have the name that was asked for.
        *self.index.entry((parent, parent.map(|_| step))).or_insert_with(|| {
            let index = self.paths.len();
            self.paths.push(CallPath { step, depth, costs: Default::default(), children: Vec::new() });
            parent.into_iter().for_each(|parent| self.paths[parent].children.push(index));
            index
        })
    }

    /// The paths that explain the difference or, for a call that is not slow, its time. Each comes before its
    /// callees, and the costliest first.
    pub fn notable(&self) -> Vec<&CallPath> {
        let is_slow = self.pair[0].duration > self.pair[1].duration;
        let weight = |path: &CallPath| if is_slow { path.extra() } else { path.costs[0].time };
        let mut pending: Vec<_> = self.paths.first().into_iter().collect();
        let least = pending.first().map_or(0, |root| weight(root).div_ceil(LEAST_SHARE)).max(1);
        let mut shown = Vec::new();
        while let Some(path) = pending.pop() {
            let (first, children) = (pending.len(), path.children.iter().map(|child| &self.paths[*child]));
            pending.extend(children.filter(|child| weight(child) >= least));
            pending[first..].sort_by_key(|child| weight(child));
            shown.push(path);
        }
        shown
    }
}
