//! Gathers all that the page shows in one pass over the trace.

use super::activity::Activity;
use crate::analysis::calls::CallEvents;
use crate::analysis::{
    CallTree, EdgeCounter, EdgeCounts, Filter, FunctionEdges, Grouping, SliceVisitor, Stamp, WHOLE_STACKS,
};
use crate::decode::{Session, Slice, Tally};
use crate::output::summary::Summary;

pub struct Survey<'a> {
    pub tree: CallTree,
    /// Whether any time passed.
    pub timed: bool,
    pub summary: Summary<'a>,
    pub activity: Activity<'a>,
    /// Returns are not among its branches.
    pub counts: EdgeCounts,
}

struct Surveyor<'a, 'f> {
    session: &'a Session,
    filter: &'f Filter,
    counter: EdgeCounter<'a>,
    activity: Activity<'a>,
    /// By stream.
    tallies: Vec<Tally>,
}

impl SliceVisitor for Surveyor<'_, '_> {
    fn visit(&mut self, slice: &Slice, edges: &FunctionEdges<'_>) {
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
        if has_times && survey.tree.total().nanoseconds == 0 { Survey::by(false, session, filter) } else { survey }
    }

    fn by(timed: bool, session: &'a Session, filter: &Filter) -> Survey<'a> {
        let new_surveyor = || Surveyor {
            session,
            filter,
            counter: EdgeCounter::new(session, filter, Grouping::default()).without_returns(),
            activity: Activity::new(session, timed),
            tallies: (0..session.streams().len()).map(Tally::empty).collect(),
        };
        let (join_trees, surveyors) =
            CallTree::with_visitors(session, filter, Grouping::default(), WHOLE_STACKS, new_surveyor);
        let (mut activity, mut counters, mut tallies) = (Activity::new(session, timed), Vec::new(), Vec::new());
        for surveyor in surveyors {
            activity = activity.merge(surveyor.activity);
            counters.push(surveyor.counter);
            tallies.extend(surveyor.tallies);
        }
        let (mut trees, mut counts) =
            session.threads.join(join_trees, || EdgeCounts::gather(session, &Filter::default(), counters));
        let (tree, counts) = (trees.pop_first().unwrap_or_default().1, counts.pop_first().unwrap_or_default().1);
        Survey { tree, timed, summary: Summary::of(session, filter, &tallies), activity, counts }
    }
}
