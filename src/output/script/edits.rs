//! Text that depends on all the text before it.
//!
//! A worker writes a slice without it and notes where it goes. In the slice's turn the notes are settled, which costs
//! a few instructions each, and afterwards the worker fills them in.

use rustc_hash::FxHashMap;

use super::fast::call_ret::{CallRetLines, TextPiece};
use super::format::head::{TimeStyle, write_time};
use crate::machine::ThreadId;
use crate::output::text::Text;
use crate::recording::Nanos;

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    /// Spaces after a `callindent` field of this length, up to a column that follows the depth of calls.
    Pad(usize),
    /// Whole lines of the draft's `call_rets`, each with such padding.
    CallRets { head: TextPiece, first: u32, end: u32 },
    /// A time that is to be relative.
    Time(Nanos),
    /// The text up to `end` stays only if the rule says so.
    Gate { end: usize, rule: Rule },
}

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// perf reports a file without code only so many times.
    MissingFile {
        file: u32,
        reports: u8,
    },
    /// `--graph-function`: from a call of a named function to its return.
    Graph {
        thread: Option<ThreadId>,
        /// The depth of the function that is called, or that returns.
        level: usize,
        is_named: bool,
        is_return: bool,
    },
    /// `srccode`: a line of source is shown when the thread comes to it from another.
    NewLine {
        thread: Option<ThreadId>,
        line: u32,
    },
    Settled(bool),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Times {
    #[default]
    Absolute,
    SinceFirst,
    SincePrevious,
}

#[derive(Default)]
pub struct Draft {
    pub text: Vec<u8>,
    /// Each with the place in the text at which it goes, in order.
    pub edits: Vec<(usize, Edit)>,
    pub call_rets: CallRetLines,
}

#[derive(Default)]
pub struct Editor {
    column: usize,
    reference_time: Option<Nanos>,
    missing: FxHashMap<u32, u8>,
    graphs: FxHashMap<Option<ThreadId>, usize>,
    source_lines: FxHashMap<Option<ThreadId>, u32>,
}

impl Draft {
    #[inline]
    pub fn note(&mut self, edit: Edit) {
        self.edits.push((self.text.len(), edit));
    }

    /// Starts text that stays only if `rule` says so, and returns what [`close_gate`](Self::close_gate) needs.
    pub fn open_gate(&mut self, rule: Rule) -> usize {
        self.note(Edit::Gate { end: 0, rule });
        self.edits.len() - 1
    }

    pub fn close_gate(&mut self, gate: usize) {
        if let (_, Edit::Gate { end, .. }) = &mut self.edits[gate] {
            *end = self.text.len();
        }
    }

    /// Fills in settled edits. `spare` is an empty buffer, and another is left in its place.
    pub fn fill_in(&mut self, style: TimeStyle, spare: &mut Vec<u8>) {
        let mut copied = 0;
        for (at, edit) in self.edits.drain(..) {
            if at < copied || matches!(edit, Edit::Gate { rule: Rule::Settled(true), .. }) {
                continue;
            }
            spare.extend_from_slice(&self.text[copied..at]);
            copied = at;
            match edit {
                Edit::Pad(count) => spare.spaces(count),
                Edit::CallRets { head, first, end } => self.call_rets.write(spare, head, first..end),
                Edit::Time(time) => write_time(spare, time, style),
                Edit::Gate { end, .. } => copied = end,
            }
        }
        spare.extend_from_slice(&self.text[copied..]);
        std::mem::swap(&mut self.text, spare);
        spare.clear();
        self.call_rets.clear();
    }
}

impl Editor {
    /// Turns each edit into what it is to put there.
    pub fn settle(&mut self, Draft { edits, call_rets, .. }: &mut Draft, times: Times) {
        let mut dropped_until = 0;
        for (at, edit) in edits {
            match edit {
                _ if *at < dropped_until => {}
                Edit::Pad(length) => *length = self.padding(*length),
                Edit::CallRets { first, end, .. } => call_rets.settle(*first..*end, |length| self.padding(length)),
                Edit::Time(time) => {
                    let reference = *self.reference_time.get_or_insert(*time);
                    self.reference_time = Some(if times == Times::SincePrevious { *time } else { reference });
                    *time = Nanos(time.0.wrapping_sub(reference.0));
                }
                Edit::Gate { end, rule } => {
                    let stays = self.stays(*rule);
                    *rule = Rule::Settled(stays);
                    dropped_until = if stays { dropped_until } else { *end };
                }
            }
        }
    }

    /// The column moves in steps of 32, and only when it must or is far too wide.
    #[inline]
    fn padding(&mut self, length: usize) -> usize {
        if length > self.column || length != 0 && length + 52 < self.column {
            self.column = (length + 4).next_multiple_of(32);
        }
        self.column.saturating_sub(length)
    }

    fn stays(&mut self, rule: Rule) -> bool {
        match rule {
            Rule::Settled(stays) => stays,
            Rule::MissingFile { file, reports } => {
                let left = self.missing.entry(file).or_insert(reports);
                left.checked_sub(1).map(|rest| *left = rest).is_some()
            }
            Rule::NewLine { thread, line } => self.source_lines.insert(thread, line) != Some(line),
            Rule::Graph { thread, level, is_named, is_return } => match self.graphs.get(&thread) {
                Some(&entry) if level > entry => true,
                _ if is_return => self.graphs.remove(&thread) == Some(level),
                // A call at the same depth shows that the last has ended.
                _ => {
                    self.graphs.remove(&thread);
                    is_named && self.graphs.insert(thread, level).is_none()
                }
            },
        }
    }
}
