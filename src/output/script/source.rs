//! The `srcline` and `srccode` fields. Debug data is behind a lock, so each worker keeps what it has looked up.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Script;
use super::edits::{Draft, Rule};
use crate::decode::Session;
use crate::dso::Line;
use crate::machine::{Location, ThreadId};
use crate::output::terminal::push_name;
use crate::output::text::Text;

/// Gives each line of source a number that all workers share.
#[derive(Default)]
pub struct LineNumbers(Mutex<FxHashMap<Line, u32>>);

impl LineNumbers {
    fn of(&self, line: Line) -> u32 {
        let mut numbers = self.0.lock();
        let next = numbers.len() as u32;
        *numbers.entry(Line { discriminator: 0, ..line }).or_insert(next)
    }
}

pub struct SourceCode {
    /// From [`LineNumbers`].
    id: u32,
    line: u32,
    pub text: String,
}

pub struct SourceFields<'a> {
    script: &'a Script<'a>,
    lines: FxHashMap<Location, String>,
    code: FxHashMap<Location, Option<SourceCode>>,
}

/// Empties a cache that has outgrown the budget.
fn make_room<T>(cache: &mut FxHashMap<Location, T>, session: &Session) {
    const ENTRY_BYTES: usize = 128;
    if cache.len() * ENTRY_BYTES > session.worker_cache_bytes() {
        cache.clear();
    }
}

impl<'a> SourceFields<'a> {
    pub fn new(script: &'a Script<'a>) -> SourceFields<'a> {
        SourceFields { script, lines: FxHashMap::default(), code: FxHashMap::default() }
    }

    /// `FILE:LINE`, or else `DSO[ADDRESS]`.
    pub fn line(&mut self, at: Location) -> &str {
        let Script { session, options, .. } = self.script;
        let look_up = || session.machine.dso(at.dso).source_line_text(at.offset, options.full_source_paths);
        make_room(&mut self.lines, session);
        self.lines.entry(at).or_insert_with(look_up)
    }

    /// Writes nothing, not even `prefix`, where nothing is mapped.
    pub fn write_line(&mut self, out: &mut Vec<u8>, prefix: &str, location: Option<Location>) {
        if let Some(location) = location {
            out.text(prefix);
            push_name(out, self.line(location));
        }
    }

    pub fn code(&mut self, at: Location) -> Option<&SourceCode> {
        let Script { session, line_numbers, .. } = self.script;
        let look_up = || {
            let dso = session.machine.dso(at.dso);
            let line = dso.line(at.offset).filter(|line| line.line != 0)?;
            let text = session.sources.line(dso, &line)?;
            Some(SourceCode { line: line.line, id: line_numbers.of(line), text })
        };
        make_room(&mut self.code, session);
        self.code.entry(at).or_insert_with(look_up).as_ref()
    }

    /// The text of the line, unless it is the one that this thread was last shown.
    pub fn write_code(&mut self, draft: &mut Draft, thread: Option<ThreadId>, location: Option<Location>) {
        let Some(code) = location.and_then(|location| self.code(location)) else { return };
        let gate = draft.open_gate(Rule::NewLine { thread, line: code.id });
        let start = draft.text.len();
        draft.text.push(b'|');
        draft.text.decimal(code.line, 0);
        draft.text.spaces((start + 9).saturating_sub(draft.text.len()) + 1);
        draft.text.text(&code.text);
        draft.text.push(b'\n');
        draft.close_gate(gate);
    }
}
