//! Sets what two calls did side by side, call path by call path.

use rustc_hash::FxHashMap;

use super::{Call, CallFinder, Calls};
use crate::analysis::calls::{CallEvent, CallEventKind, CallEvents, Callee, CalleeKey};

/// Deeper calls count towards their callers.
const DEEPEST: usize = 12;
/// A path is shown if it explains one part in this many of the difference.
const LEAST_SHARE: u64 = 20;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub calls: u64,
    pub time: u64,
}

pub struct CallPath<'a> {
    pub function: Callee<'a>,
    pub depth: usize,
    /// In the slow call and in the typical one.
    pub costs: [Cost; 2],
    children: Vec<usize>,
}

impl CallPath<'_> {
    pub fn extra(&self) -> u64 {
        self.costs[0].time.saturating_sub(self.costs[1].time)
    }
}

/// The first path is the function's own.
#[derive(Default)]
pub struct Contrast<'a> {
    paths: Vec<CallPath<'a>>,
    index: FxHashMap<(Option<usize>, CalleeKey), usize>,
    /// For each of the two calls, the path and start of all that is open within it.
    open: [Vec<(usize, u64)>; 2],
}

impl<'a> Contrast<'a> {
    /// Decodes the trace again, since which calls matter was not known the first time.
    pub fn of(calls: &Calls<'a>, pair: [Call; 2]) -> Contrast<'a> {
        let (mut contrast, mut finder) = (Contrast::default(), CallFinder::new(calls.session, calls.name));
        CallEvents::new(calls.session, calls.filter).watch(|_, happenings| {
            for happening in happenings {
                let begun = finder.call_of(happening);
                for (side, Call { id, .. }) in pair.into_iter().enumerate() {
                    if begun == Some(id) || happening.track == id.track && !contrast.open[side].is_empty() {
                        contrast.see(side, happening);
                    }
                }
            }
        });
        contrast
    }

    fn see(&mut self, side: usize, happening: &CallEvent<'a>) {
        let depth = self.open[side].len();
        match happening.act {
            CallEventKind::Enter(_, _) if depth > DEEPEST => self.open[side].push((usize::MAX, 0)),
            CallEventKind::Enter(function, _) => {
                let path = self.path(self.open[side].last().map(|(parent, _)| *parent), function, depth);
                self.open[side].push((path, happening.time));
            }
            CallEventKind::Leave(_) => {
                let Some((path, start)) = self.open[side].pop() else { return };
                if let Some(CallPath { costs, .. }) = self.paths.get_mut(path) {
                    costs[side] =
                        Cost { calls: costs[side].calls + 1, time: costs[side].time + (happening.time - start) };
                }
            }
            CallEventKind::Mark(_) => {}
        }
    }

    fn path(&mut self, parent: Option<usize>, function: Callee<'a>, depth: usize) -> usize {
        // Two functions may have the name that was asked for.
        *self.index.entry((parent, parent.and(function.key()))).or_insert_with(|| {
            let index = self.paths.len();
            self.paths.push(CallPath { function, depth, costs: Default::default(), children: Vec::new() });
            parent.into_iter().for_each(|parent| self.paths[parent].children.push(index));
            index
        })
    }

    /// The paths that explain the difference, each before its callees and the costliest first.
    pub fn notable(&self) -> Vec<&CallPath<'a>> {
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
