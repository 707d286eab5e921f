//! Finds where the flow gets to either of two source lines.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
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
        self.line == line.line && self.is_in(&line.file)
    }

    fn is_in(&self, file: &str) -> bool {
        Path::new(file).ends_with(&self.file)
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
            let ([first, last], start) = (&self.lines, session.locate_block(step.site()));
            let (dso, mut marks) = (session.machine.dso(start.dso), Vec::new());
            let offsets = session.graphs.block(step.site()).instructions().map(|(distance, _)| start.offset + distance);
            let offsets = Vec::from_iter(offsets);
            for (index, line) in lines_reached(dso, &offsets, step.ends_in_return(), &self.lines) {
                marks.extend(last.is(&line).then_some((index as u8, CallMark::LastLine)));
                if first.is(&line) && !matches!(marks.last(), Some((_, CallMark::FirstLine(_)))) {
                    marks.push((index as u8, CallMark::FirstLine(LineSite::of(first, dso, offsets[index]))));
                }
            }
            marks
        })
    }
}

/// One of the places where a line is reached. It is kept as small as the other marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineSite {
    /// The number of the copy of the function that has the line.
    copy: u32,
    offset: u32,
}

impl LineSite {
    fn of(line: &SourceLine, dso: &Dso, offset: Offset) -> LineSite {
        let copies = dso.scopes(offset).into_iter().map(|scope| scope.copy);
        let above = copies.filter(|copy| {
            copy.declared_in.as_ref().is_some_and(|file| line.is_in(file)) && copy.declared_at <= Some(line.line)
        });
        let copy = above.max_by_key(|copy| copy.declared_at).map_or(u32::MAX, |copy| copy.number as u32);
        LineSite { copy, offset: offset.0 as u32 }
    }

    /// Whether it is a later part of the same line, as the test of a `for` is to its start.
    pub fn continues(self, start: LineSite) -> bool {
        self.copy == start.copy && self.offset > start.offset
    }
}

/// The lines that a block gets to, in order, each with the index of its instruction.
///
/// Only the start of a statement counts, since optimisers move its other instructions far ahead. Compilers mark none at
/// some calls of inlined code, for which its own statements stand, or at a closing brace, for which the return does.
/// In a function without any marks, the block's first instruction of a `wanted` line has to do.
fn lines_reached(dso: &Dso, offsets: &[Offset], returns: bool, wanted: &[SourceLine]) -> Vec<(usize, Line)> {
    let (mut reached, mut open_calls, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
    for (index, &offset) in offsets.iter().enumerate() {
        let (mut lines, scopes) = (dso.statements(offset), dso.scopes(offset));
        if let Some(own) = dso.line(offset) {
            let callers = scopes.split_last().map_or(&[][..], |(_, callers)| callers);
            let calls = Vec::from_iter(callers.iter().filter_map(|scope| scope.line.clone()));
            if let Some(place) = lines.iter().position(|line| line.line == own.line) {
                lines.splice(place..place, calls.iter().filter(|call| !open_calls.contains(*call)).cloned());
                open_calls = calls;
            }
            lines.extend((returns && index + 1 == offsets.len()).then_some(own));
        }
        for scope in scopes {
            if let Some(line) = scope.line.as_ref().filter(|line| wanted.iter().any(|wanted| wanted.is(line)))
                && seen.insert((scope.copy.number, line.line))
                && dso.marks_statements(offset, &scope) != Some(true)
                && !lines.iter().any(|other| other.line == line.line)
            {
                lines.push(line.clone());
            }
        }
        reached.extend(lines.into_iter().map(|line| (index, line)));
    }
    reached.dedup_by(|(_, next), (_, line)| (next.line, &next.file) == (line.line, &line.file));
    reached
}
