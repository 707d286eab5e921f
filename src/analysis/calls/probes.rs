//! Finds where the flow gets to either of two source lines.

use std::path::Path;

use rustc_hash::FxHashMap;
use unspool_flow::{Offset, Step};

use super::CallMark;
use crate::decode::Session;
use crate::dso::{Dso, Line};

/// A line as a user names it: by the end of its file's path, and its number.
#[derive(Clone, Debug)]
pub struct SourceLine {
    file: String,
    line: u32,
}

impl SourceLine {
    /// From `FILE:LINE`.
    pub fn parse(text: &str) -> Option<SourceLine> {
        let (file, line) = text.trim().rsplit_once(':').filter(|(file, _)| !file.is_empty())?;
        Some(SourceLine { file: file.trim_start_matches("./").into(), line: line.parse().ok()? })
    }

    /// From `FILE:LINE`, or from a line of the same file as this.
    pub fn parse_next(&self, text: &str) -> Option<SourceLine> {
        SourceLine::parse(text).or_else(|| Some(SourceLine { line: text.trim().parse().ok()?, ..self.clone() }))
    }

    fn is(&self, line: &Line) -> bool {
        self.line == line.line && Path::new(&*line.file).ends_with(&self.file)
    }
}

/// The first and the last line of a stretch, and what is known of the blocks that have run.
pub struct LineProbes {
    lines: [SourceLine; 2],
    blocks: FxHashMap<usize, Vec<(u8, CallMark)>>,
}

impl LineProbes {
    pub fn new(lines: [SourceLine; 2]) -> LineProbes {
        LineProbes { lines, blocks: FxHashMap::default() }
    }

    /// The marks in a step's block, each with the number of instructions before it.
    pub fn marks(&mut self, session: &Session, step: Step) -> &[(u8, CallMark)] {
        self.blocks.entry(step.edge() / 2).or_insert_with(|| {
            let start = session.locate_block(step.site());
            let mut reached = Vec::new();
            for (index, (distance, _)) in session.graphs.block(step.site()).instructions().enumerate() {
                let lines = lines_reached(session.machine.dso(start.dso), start.offset + distance);
                reached.extend(lines.into_iter().map(|line| (index as u8, line)));
            }
            let [first, last] =
                self.lines.each_ref().map(|wanted| reached.iter().position(|(_, line)| wanted.is(line)));
            let marks = [(last, CallMark::LastLine), (first, CallMark::FirstLine(start.offset))];
            let mut marks = Vec::from_iter(marks.into_iter().filter_map(|(place, mark)| Some((place?, mark))));
            marks.sort_by_key(|mark| mark.0);
            marks.into_iter().map(|(place, mark)| (reached[place].0, mark)).collect()
        })
    }
}

/// In order. Only the start of a statement counts, since optimisers move its other instructions far ahead. A statement
/// of inlined code also counts as the lines of its calls, for which Clang marks none.
fn lines_reached(dso: &Dso, offset: Offset) -> Vec<Line> {
    let mut lines = dso.statements(offset);
    let mut calls = Vec::from_iter(dso.scopes(offset).into_iter().filter_map(|scope| scope.line));
    if let Some(own) = calls.pop()
        && let Some(place) = lines.iter().position(|line| line.line == own.line)
    {
        lines.splice(place..place, calls);
    }
    lines
}
