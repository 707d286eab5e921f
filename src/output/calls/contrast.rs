//! Sets what two calls did side by side, call path by call path.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Call, CallFinder, Calls};
use crate::analysis::calls::{CallEvent, CallEventKind, CallEvents, Callee, Wait};
use crate::decode::Session;

/// Deeper calls count towards their callers.
const DEEPEST: usize = 12;
/// A path is shown if it explains one part in this many of the difference.
const LEAST_SHARE: u64 = 20;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub calls: u64,
    pub time: u64,
}

/// What a path ends in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PathStep {
    Callee(Callee),
    Wait(Wait),
}

impl PathStep {
    pub fn name(self, session: &Session) -> Cow<'_, str> {
        match self {
            PathStep::Callee(function) => function.name(session),
            PathStep::Wait(wait) => format!("[{}]", wait.name()).into(),
        }
    }
}

/// A chain of calls below the function that was asked for.
pub struct CallPath {
    pub step: PathStep,
    pub depth: usize,
    /// In the slow call and in the typical one.
    pub costs: [Cost; 2],
    children: Vec<usize>,
}

impl CallPath {
    pub fn extra(&self) -> u64 {
        self.costs[0].time.saturating_sub(self.costs[1].time)
    }
}

/// The first path is the function's own.
#[derive(Default)]
pub struct Contrast {
    paths: Vec<CallPath>,
    index: FxHashMap<(Option<usize>, Option<PathStep>), usize>,
    /// For each of the two calls, the path and start of all that is open within it.
    open: [Vec<(usize, u64)>; 2],
}

impl Contrast {
    /// Decodes the trace again, since which calls matter was not known the first time.
    pub fn of(calls: &Calls<'_>, pair: [Call; 2]) -> Contrast {
        let (mut contrast, mut finder) = (Contrast::default(), CallFinder::new(calls.session, &calls.names));
        CallEvents::new(calls.session, calls.filter).watch(|_, events| {
            for event in events {
                let begun = finder.call_of(event);
                for (side, Call { id, .. }) in pair.into_iter().enumerate() {
                    if begun == Some(id) || event.track == id.track && !contrast.open[side].is_empty() {
                        contrast.see(side, event);
                    }
                }
            }
        });
        contrast
    }

    fn see(&mut self, side: usize, event: &CallEvent) {
        let depth = self.open[side].len();
        match event.kind {
            CallEventKind::Enter(_, _) if depth > DEEPEST => self.open[side].push((usize::MAX, 0)),
            CallEventKind::Enter(function, _) => {
                let path =
                    self.path(self.open[side].last().map(|(parent, _)| *parent), PathStep::Callee(function), depth);
                self.open[side].push((path, event.time));
            }
            CallEventKind::Leave(_) => {
                let Some((path, start)) = self.open[side].pop() else { return };
                if let Some(CallPath { costs, .. }) = self.paths.get_mut(path) {
                    costs[side] = Cost { calls: costs[side].calls + 1, time: costs[side].time + (event.time - start) };
                }
            }
            // The handlers of interrupts are callees, and have paths of their own.
            CallEventKind::Waited(wait @ (Wait::OffCpu | Wait::Untraced), span) => {
                let parent = self.open[side].get(depth.min(DEEPEST + 1) - 1).map(|(parent, _)| *parent);
                let path = self.path(parent, PathStep::Wait(wait), depth.min(DEEPEST + 1));
                let cost = &mut self.paths[path].costs[side];
                *cost = Cost { calls: cost.calls + 1, time: cost.time + span };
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

    /// The paths that explain the difference, each before its callees and the costliest first.
    pub fn notable(&self) -> Vec<&CallPath> {
        let mut pending: Vec<_> = self.paths.first().into_iter().collect();
        let least = pending.first().map_or(0, |root| root.extra().div_ceil(LEAST_SHARE)).max(1);
        let mut shown = Vec::new();
        while let Some(path) = pending.pop() {
            let first = pending.len();
            pending
                .extend(path.children.iter().map(|child| &self.paths[*child]).filter(|child| child.extra() >= least));
            pending[first..].sort_by_key(|child| child.extra());
            shown.push(path);
        }
        shown
    }
}
