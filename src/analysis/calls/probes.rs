//! Finds where the flow gets to either of two source lines.

use std::path::Path;

use rustc_hash::FxHashMap;
use unspool_flow::Step;

use super::CallMark;
use crate::decode::Session;
use crate::dso::Line;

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

    /// The marks in a step's block, each with the number of instructions before it. Inlined code also counts as the
    /// lines of its calls.
    pub fn marks(&mut self, session: &Session, step: Step) -> &[(u8, CallMark)] {
        self.blocks.entry(step.edge() / 2).or_insert_with(|| {
            let start = session.locate_block(step.site());
            let offsets = session.graphs.block(step.site()).instructions().map(|(distance, _)| start.offset + distance);
            let scopes: Vec<_> = offsets.map(|offset| session.machine.dso(start.dso).scopes(offset)).collect();
            let [first, last] = self.lines.each_ref().map(|wanted| {
                let is_wanted = |line: &Option<Line>| line.as_ref().is_some_and(|line| wanted.is(line));
                scopes.iter().position(|scopes| scopes.iter().any(|scope| is_wanted(&scope.line)))
            });
            let marks = [(last, CallMark::LastLine), (first, CallMark::FirstLine(start.offset))];
            let mut marks = Vec::from_iter(marks.into_iter().filter_map(|(index, mark)| Some((index? as u8, mark))));
            marks.sort_by_key(|mark| mark.0);
            marks
        })
    }
}
