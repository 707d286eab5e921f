//! Gathers all that the page shows in one pass over the trace.

use parking_lot::Mutex;

use super::activity::Activity;
use super::slowest::SlowestCalls;
use crate::analysis::calls::CallEvents;
use crate::analysis::{CallTree, EdgeCounter, Filter, FunctionEdges, Grouping, SliceVisitor, Stamp};
use crate::decode::{Session, Slice, Tally};
use crate::output::summary::Summary;

/// The results of the pass.
pub struct Survey<'a> {
    pub tree: CallTree,
    pub summary: Summary<'a>,
    pub activity: Activity<'a>,
    /// Returns are not among its branches.
    pub counter: Option<EdgeCounter<'a>>,
    pub slowest: SlowestCalls,
}

/// One worker's part of the pass.
struct Surveyor<'a, 'c, 'f> {
    session: &'a Session,
    filter: &'f Filter,
    counter: EdgeCounter<'a>,
    activity: Activity<'a>,
    /// By stream.
    tallies: Vec<Tally>,
    /// All workers share them.
    calls: Option<(&'f CallEvents<'c>, &'f Mutex<SlowestCalls>)>,
}

impl SliceVisitor for Surveyor<'_, '_, '_> {
    fn visit(&mut self, slice: &Slice, edges: &FunctionEdges<'_>) {
        if let Some((calls, slowest)) = self.calls {
            calls.glance(slice, edges, |tracks, events| slowest.lock().see(self.filter, tracks, events));
        }
        self.counter.add(slice.stretches());
        for (index, stretch) in slice.stretches().enumerate() {
            let stamp = Stamp::of_stretch(self.session, &stretch);
            if self.filter.has_stamp(self.session, &stamp) {
                let edges = edges.of(index);
                self.tallies[stretch.stream].add_stretch(&stretch, edges.branches.into());
                self.activity.add(&stretch, stamp.time, edges);
            }
        }
    }
}

impl<'a> Survey<'a> {
    pub fn new(session: &'a Session, filter: &Filter) -> Survey<'a> {
        let has_times = CallEvents::are_timed(session);
        let survey = Survey::by(has_times, session, filter);
        // A trace that states one time only is better shown by instructions.
        let total = survey.tree.total();
        let stands_still = has_times && total.instructions != 0 && total.nanoseconds == 0;
        if stands_still { Survey::by(false, session, filter) } else { survey }
    }

    fn by(timed: bool, session: &'a Session, filter: &Filter) -> Survey<'a> {
        // A call follows its thread from CPU to CPU.
        let calls = timed && filter.selection.cpus.is_empty();
        let calls = calls.then(|| CallEvents::new(session, filter).without_inlined());
        let slowest = Mutex::new(SlowestCalls::default());
        let new_surveyor = || Surveyor {
            session,
            filter,
            counter: EdgeCounter::new(session, filter, Grouping::default()).without_returns(),
            activity: Activity::new(session, timed),
            tallies: (0..session.streams().len()).map(Tally::empty).collect(),
            calls: calls.as_ref().map(|calls| (calls, &slowest)),
        };
        let records = calls.as_ref().map(|calls| calls.request().records).unwrap_or_default();
        let (join_trees, surveyors) = CallTree::with_cells(session, filter, records, new_surveyor);
        let mut activity = Activity::new(session, timed);
        let (mut counters, mut tallies) = (Vec::new(), Vec::new());
        for surveyor in surveyors {
            activity.merge(surveyor.activity);
            counters.push(surveyor.counter);
            tallies.extend(surveyor.tallies);
        }
        let (tree, counter) = session.threads.join(join_trees, || counters.into_iter().reduce(EdgeCounter::merge));
        if let Some(calls) = calls {
            calls.finish(|tracks, events| slowest.lock().see(filter, tracks, events));
        }
        if filter.looks_at_code() {
            activity.keep_only(&tree);
        }
        Survey {
            tree,
            summary: Summary::of(session, filter, &tallies),
            activity,
            counter,
            slowest: slowest.into_inner(),
        }
    }
}
