//! Makes a profile of every instruction or branch of a trace.

use super::keys::{End, Key};
use super::profile::{Amount, Point, Profile, Source, Subject};
use super::{Mode, Options};
use crate::analysis::{CallTree, EdgeCounts, Filter, Function, WHOLE_FILE, WHOLE_STACKS};
use crate::decode::Session;
use crate::machine::Location;

pub fn profile<'a>(session: &'a Session, options: &Options) -> Profile<'a> {
    // Rows are filtered by code later, so that their shares stay those of the whole.
    let filter = Filter {
        selection: options.filter.selection.clone(),
        comms: options.filter.comms.clone(),
        ..Filter::default()
    };
    match options.mode {
        Mode::Branches => branches(session, options, &filter),
        _ if options.keys.contains(&Key::Line(End::Own)) => instructions(session, options, &filter),
        _ => functions(session, options, &filter),
    }
}

fn functions<'a>(session: &'a Session, options: &Options, filter: &Filter) -> Profile<'a> {
    let has_stacks = options.asks_for_stacks;
    let mut profile = Profile::new("instructions", Source::Functions, has_stacks);
    let depth = if has_stacks { WHOLE_STACKS } else { 0 };
    for (group, tree) in CallTree::by_group(session, filter, Key::grouping(&options.keys), depth) {
        let first = profile.nodes.len() as u32;
        profile.cut_at = tree.cut_at;
        for node in tree.nodes {
            let subject = Subject::at(Point::whole(node.function));
            profile.push(node.parent.map(|parent| first + parent), group, subject, Amount::exact(node.own));
        }
    }
    profile
}

fn point(session: &Session, at: Location, is_exact: bool) -> Point {
    Point { offset: is_exact.then_some(at.offset), ..Point::whole(Function::at(session, at)) }
}

fn instructions<'a>(session: &'a Session, options: &Options, filter: &Filter) -> Profile<'a> {
    let mut profile = Profile::new("instructions", Source::Instructions, false);
    for (group, counts) in EdgeCounts::by_group(session, filter, Key::grouping(&options.keys)) {
        for (dso, file) in counts.files {
            for it in file.instructions(WHOLE_FILE) {
                let subject = Subject::at(point(session, Location { dso, offset: it.offset }, true));
                profile.push(None, group, subject, Amount::count(it.count));
            }
        }
    }
    profile
}

fn branches<'a>(session: &'a Session, options: &Options, filter: &Filter) -> Profile<'a> {
    let mut profile = Profile::new("branches", Source::Branches, false);
    let is_exact = options.has_lines();
    for (group, counts) in EdgeCounts::by_group(session, filter, Key::grouping(&options.keys)) {
        for branch in counts.branches() {
            let ends =
                [branch.from, branch.to].map(|at| at.map_or_else(Point::default, |at| point(session, at, is_exact)));
            profile.push(None, group, Subject { ends, ..Subject::at(ends[0]) }, Amount::count(branch.count));
        }
    }
    profile
}
