//! Makes a profile of every instruction or branch of a trace.

use std::path::PathBuf;

use super::keys::SortKey;
use super::profile::{Amount, CodePoint, ProfileSource, ReportProfile, Subject};
use super::{Mode, ReportOptions};
use crate::analysis::functions::InlineReader;
use crate::analysis::{CallTree, EdgeCounts, Filter, Function, WHOLE_FILE, WHOLE_STACKS};
use crate::decode::Session;
use crate::dso::{Line, normal_path};
use crate::machine::Location;
use crate::recording::ClockKind;

pub fn profile<'a>(session: &'a Session, options: &ReportOptions) -> ReportProfile<'a> {
    // Rows are filtered by code later, so that their shares stay those of the whole.
    let filter = Filter {
        selection: options.filter.selection.clone(),
        comms: options.filter.comms.clone(),
        ..Filter::default()
    };
    match options.mode {
        Mode::Branches => branches(session, options, &filter),
        _ if options.has_line_keys() => instructions(session, options, &filter),
        _ => functions(session, options, &filter),
    }
}

fn functions<'a>(session: &'a Session, options: &ReportOptions, filter: &Filter) -> ReportProfile<'a> {
    let has_stacks = options.asks_for_stacks;
    let mut profile = ReportProfile::new("instructions", ProfileSource::Functions, has_stacks);
    let depth = if has_stacks { WHOLE_STACKS } else { 0 };
    for (group, tree) in CallTree::by_group(session, filter, SortKey::grouping(&options.keys), depth) {
        let first = profile.nodes.len() as u32;
        profile.cut_at = tree.cut_at;
        profile.is_in_ticks = session.clock_kind() == ClockKind::Ticks;
        for node in tree.nodes {
            let subject = Subject::at(CodePoint::whole(node.function));
            profile.push(node.parent.map(|parent| first + parent), group, subject, Amount::exact(node.own));
        }
    }
    profile
}

fn point(session: &Session, at: Location, is_exact: bool) -> CodePoint {
    CodePoint { offset: is_exact.then_some(at.offset), ..CodePoint::whole(Function::at(session, at)) }
}

/// Of the inlined frames of an instruction, how far out the first is whose line lies under `folder`.
fn frame_under(session: &Session, folder: &[PathBuf; 2], at: Location) -> Option<usize> {
    let dso = session.machine.dso(at.dso);
    let lies_under = |line: Line| {
        let path = normal_path(&dso.source_path(&line.file));
        path.starts_with(&folder[usize::from(path.is_absolute())])
    };
    dso.frames(at.offset).into_iter().position(|frame| frame.line.is_some_and(lies_under))
}

/// An instruction in the frame that is this far out from its innermost.
fn source_point(session: &Session, reader: Option<&InlineReader<'_>>, outwards: usize, at: Location) -> CodePoint {
    let own = point(session, at, true);
    let inlined = reader.and_then(|reader| reader.functions_at(at).nth(outwards));
    CodePoint { function: inlined.unwrap_or(own.function), outwards: outwards as u8, ..own }
}

fn instructions<'a>(session: &'a Session, options: &ReportOptions, filter: &Filter) -> ReportProfile<'a> {
    let mut profile = ReportProfile::new("instructions", ProfileSource::Instructions, false);
    let (reader, folder) = (InlineReader::new(session), options.lines_under.as_ref());
    profile.misses_folder = folder.is_some();
    for (group, counts) in EdgeCounts::by_group(session, filter, SortKey::grouping(&options.keys)) {
        for (dso, file) in counts.files {
            for it in file.instructions(WHOLE_FILE) {
                let at = Location { dso, offset: it.offset };
                let outwards = folder.and_then(|folder| frame_under(session, folder, at));
                profile.misses_folder &= outwards.is_none();
                let subject = Subject::at(source_point(session, reader.as_ref(), outwards.unwrap_or(0), at));
                profile.push(None, group, subject, Amount::count(it.count));
            }
        }
    }
    profile
}

fn branches<'a>(session: &'a Session, options: &ReportOptions, filter: &Filter) -> ReportProfile<'a> {
    let mut profile = ReportProfile::new("branches", ProfileSource::Branches, false);
    let is_exact = options.has_lines();
    for (group, counts) in EdgeCounts::as_sampled(session, filter, SortKey::grouping(&options.keys)) {
        for branch in counts.branches() {
            let ends = [branch.from, branch.to]
                .map(|at| at.map_or_else(CodePoint::default, |at| point(session, at, is_exact)));
            profile.push(None, group, Subject { ends, ..Subject::at(ends[0]) }, Amount::count(branch.count));
        }
    }
    profile
}
