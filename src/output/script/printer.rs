//! Takes the samples of a slice, by the quickest way that their fields allow, and delivers its text in order.

use std::io;
use std::ops::Range;

use unspool_flow::{Address, Cause};

use super::edits::{Edit, Editor, Times};
use super::fast::branches::{BranchText, CACHEABLE};
use super::fast::call_ret::CALL_RET_FIELDS;
use super::format::fields::Fields;
use super::format::head::Heads;
use super::format::layout::EventLayout;
use super::format::line::{self, LineWriter};
use super::format::records;
use super::{Script, ScriptForm};
use crate::analysis::Stamp;
use crate::decode::{InOrder, ReorderBuffer, Slice, Stretch};
use crate::recording::Record;
use crate::synth::{CallRetSample, Sample, SampleKind, Samples};

/// A slice that has made this much text waits for its turn to write it.
const MOST_TEXT: usize = 4 << 20;

/// One worker's sink.
pub struct Printer<'a, 'c> {
    pub lines: LineWriter<'a>,
    /// `None` if the fields of branches cannot be cached.
    branches: Option<BranchText<'a>>,
    /// `None` unless they are those of a trace of calls.
    call_rets: Option<(&'a EventLayout, Heads)>,
    takes_every_stamp: bool,
    editor: &'a InOrder<Editor>,
    reorder: &'a ReorderBuffer<'c, Vec<u8>>,
    spare: Vec<u8>,
    slice: u64,
    failure: io::Result<()>,
}

impl<'a, 'c> Printer<'a, 'c> {
    pub fn new(script: &'a Script<'a>, editor: &'a InOrder<Editor>, reorder: &'a ReorderBuffer<'c, Vec<u8>>) -> Self {
        let is_plain = script.options.times == Times::Absolute && script.options.form == ScriptForm::Text;
        let cacheable = |layout: &&EventLayout| {
            CACHEABLE.contains(layout.fields) && !(layout.fields - Fields::FLAGS).is_empty() && is_plain
        };
        let layout = script.layouts.of_sample(&SampleKind::Branch).filter(cacheable);
        let branches = layout.map(|layout| BranchText::new(script, layout));
        let is_unfiltered = script.options.graph_functions.is_empty() && !script.options.filter.looks_at_code();
        let indents = |layout: &&EventLayout| {
            CALL_RET_FIELDS.contains(layout.fields)
                && layout.fields.contains(Fields::CALLINDENT)
                && is_plain
                && is_unfiltered
        };
        let call_rets =
            script.layouts.of_sample(&SampleKind::Branch).filter(indents).map(|layout| (layout, Heads::new()));
        Printer {
            lines: LineWriter::new(script),
            branches,
            call_rets,
            takes_every_stamp: !script.options.filter.looks_at_stamps(),
            editor,
            reorder,
            spare: Vec::new(),
            slice: 0,
            failure: Ok(()),
        }
    }

    pub fn print(&mut self, slice: &Slice, make: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.slice = slice.number;
        let made = make(self);
        self.catch_up();
        self.edit(true);
        let delivered = self.reorder.finish(slice.number, &mut self.lines.draft.text);
        std::mem::replace(&mut self.failure, Ok(())).and(delivered).and(made)
    }

    /// Writes the lines of branches that were put off. It has to come before any other text.
    #[inline]
    pub fn catch_up(&mut self) {
        self.branches.iter_mut().for_each(|text| text.flush(&mut self.lines.draft.text));
    }

    fn edit(&mut self, is_last: bool) {
        let (options, draft) = (&self.lines.script.options, &mut self.lines.draft);
        let style = self.lines.script.time_style();
        let has_edits = !draft.edits.is_empty();
        if has_edits {
            self.editor.hold(self.slice, |editor| editor.settle(draft, options.times));
        }
        if is_last {
            self.editor.pass(self.slice);
        }
        if has_edits {
            draft.fill_in(style, &mut self.spare);
        }
    }

    #[inline]
    pub fn bound_text(&mut self) {
        if self.lines.draft.text.len() + self.lines.draft.call_rets.bytes > MOST_TEXT {
            self.edit(false);
            if let Err(error) = self.reorder.flush(self.slice, &mut self.lines.draft.text) {
                self.failure = Err(error);
            }
        }
    }
}

impl Samples for Printer<'_, '_> {
    fn sample(&mut self, sample: &Sample<'_>) {
        let Script { session, options, layouts, .. } = self.lines.script;
        let Some(layout) = layouts.of_sample(&sample.what).filter(|layout| !(layout.fields - Fields::FLAGS).is_empty())
        else {
            return;
        };
        if options.filter.has_stamp(session, sample.stamp)
            && sample.is_in(&options.filter, &mut self.lines.lookups.resolver)
        {
            self.catch_up();
            self.lines.write_sample(sample, layout);
            self.bound_text();
        }
    }

    fn gap(&mut self, stamp: &Stamp, cause: Cause, address: Address) {
        let Script { session, options, .. } = self.lines.script;
        if options.filter.has_stamp(session, stamp) {
            self.catch_up();
            records::write_gap(&mut self.lines, stamp, cause, address);
        }
    }

    fn record(&mut self, index: usize, record: &Record<'_>) {
        let script = self.lines.script;
        if script.options.records.contains(&script.session.recording.sideband.kind(index)) {
            self.catch_up();
            records::write_record(&mut self.lines, index, record);
            self.bound_text();
        }
    }

    #[inline(always)]
    fn branches(&mut self, stretch: &Stretch<'_>, exits: Range<usize>) -> bool {
        let script = self.lines.script;
        let Some(text) = &mut self.branches else { return false };
        if !stretch.mode.is_empty() && text.layout.fields.contains(Fields::FLAGS) {
            return false;
        }
        let is_wanted = self.takes_every_stamp
            || script.options.filter.has_stamp(script.session, &Stamp::of_stretch(script.session, stretch));
        if is_wanted && !exits.is_empty() && text.write(&mut self.lines.draft.text, stretch, exits) {
            self.bound_text();
        }
        true
    }

    #[inline]
    fn takes_call_rets(&self, stretch: &Stretch<'_>) -> bool {
        self.call_rets
            .as_ref()
            .is_some_and(|(layout, _)| stretch.mode.is_empty() || !layout.fields.contains(Fields::FLAGS))
    }

    #[inline]
    fn call_rets(&mut self, stamp: &Stamp, call_rets: &[CallRetSample]) {
        /// At the greatest depth, this many lines make a few megabytes.
        const AT_ONCE: usize = 256;
        let script = self.lines.script;
        for call_rets in call_rets.chunks(AT_ONCE).filter(|_| script.options.filter.has_stamp(script.session, stamp)) {
            let Some((layout, heads)) = &mut self.call_rets else { return };
            let (head, draft) = (heads.of(stamp), &mut self.lines.draft);
            head.update(script.session, stamp, script.style(layout), |out| line::write_event(out, layout, 1));
            let (head, lines) = draft.call_rets.note(head, call_rets, script.session, script.places, layout.fields);
            draft.note(Edit::CallRets { head, first: lines.start, end: lines.end });
            self.bound_text();
        }
    }
}
