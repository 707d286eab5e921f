//! The text of `perf script`.

mod branches;
mod brstack;
mod chains;
mod edits;
mod fields;
mod filtered;
mod flags;
mod halves;
mod head;
mod instruction;
mod json;
mod layout;
mod leaps;
mod line;
mod listing;
mod missing;
mod notes;
mod places;
mod records;
mod runs;
mod source;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::OnceLock;

use unspool_flow::{Address, Cause};

use self::branches::{BranchText, CACHEABLE};
pub use self::edits::Times;
use self::edits::{Edit, Editor};
pub use self::fields::{BadFields, Choices, Fields};
use self::head::{Heads, Style};
use self::layout::{Layout, Layouts, Unprintable};
use self::leaps::LEAP_FIELDS;
use self::line::Lines;
use self::missing::MissingFiles;
use self::places::Places;
pub use self::records::error_of;
use self::source::LineNumbers;
use super::disassembly::Syntax;
use crate::decode::{Conveyor, Selection, Session, Slice, Stretch, Turn};
use crate::output::dlfilter::Dlfilter;
use crate::recording::Record;
use crate::synth::{Crossings, Filter, Itrace, Leap, Sample, Samples, Stamp, Synth, What};

/// A slice that has made this much text waits for its turn to write it.
const MOST_TEXT: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub form: Form,
    pub itrace: Itrace,
    pub choices: Choices,
    pub filter: Filter,
    /// The types of sideband record to print.
    pub records: Vec<u32>,
    pub nanoseconds: bool,
    pub times: Times,
    pub callchains: bool,
    pub max_stack: usize,
    /// Call chains end at these functions.
    pub stop_at: Vec<String>,
    /// If any, only calls of these are printed, with all that they call.
    pub graph_functions: Vec<String>,
    /// File names are padded or cut to this many bytes.
    pub name_width: Option<usize>,
    /// Call chains show inlined functions.
    pub inlined: bool,
    pub full_source_paths: bool,
    pub syntax: Syntax,
    /// How many of the newest blocks of a branch stack to list.
    pub max_blocks: Option<NonZeroUsize>,
}

impl Options {
    /// perf's defaults.
    pub fn new(itrace: Itrace) -> Options {
        Options {
            form: Form::Text,
            itrace,
            choices: Choices::default(),
            filter: Filter::default(),
            records: Vec::new(),
            nanoseconds: false,
            times: Times::Absolute,
            callchains: true,
            max_stack: 127,
            stop_at: Vec::new(),
            graph_functions: Vec::new(),
            name_width: None,
            inlined: true,
            full_source_paths: false,
            syntax: Syntax::default(),
            max_blocks: None,
        }
    }
}

pub struct Script<'a> {
    session: &'a Session,
    options: Options,
    layouts: Layouts,
    places: Places<'a>,
    line_numbers: LineNumbers,
    missing: OnceLock<MissingFiles>,
}

impl<'a> Script<'a> {
    pub fn new(session: &'a Session, mut options: Options) -> Result<Script<'a>, Unprintable> {
        let itrace = &mut options.itrace;
        if itrace.callchains || itrace.late_callchains {
            options.max_stack = options.max_stack.max(itrace.callchain_size);
        }
        itrace.call_depth = options.choices.names_any(Fields::CALLINDENT) || !options.graph_functions.is_empty();
        itrace.ipc = options.choices.names_any(Fields::IPC);
        let layouts = Layouts::new(session, itrace, &options.choices, options.callchains)?;
        let places = Places { session, name_width: options.name_width };
        Ok(Script { session, options, layouts, places, line_numbers: LineNumbers::default(), missing: OnceLock::new() })
    }

    #[inline]
    fn style(&self, layout: &Layout) -> Style {
        let pads_comm = !(layout.has_callchain && layout.fields.contains(Fields::IP));
        Style { fields: layout.fields, pads_comm, nanoseconds: self.options.nanoseconds }
    }

    /// Writes the text to `out`, and returns how many bytes that was.
    pub fn write(&self, out: &mut (impl Write + Send)) -> io::Result<u64> {
        self.write_through(None, out)
    }

    fn write_through(&self, dlfilter: Option<&Dlfilter<'a>>, out: &mut (impl Write + Send)) -> io::Result<u64> {
        let (session, options) = (self.session, &self.options);
        let synth = Synth::new(session, options.itrace.clone());
        let everything = Selection::default();
        let request = synth.request(
            if dlfilter.is_some_and(|dlfilter| dlfilter.sees_all) { &everything } else { &options.filter.selection },
            |kind| options.records.contains(&kind),
            self.bytes_per_block(&synth),
        );
        let mut written = 0;
        let conveyor = Conveyor::new(session.tuning.jobs, |text: &mut Vec<u8>| {
            written += text.len() as u64;
            out.write_all(text).map(|()| text.clear())
        });
        let editor = Turn::new(Editor::default());
        let new_worker = || (synth.scratch(), Printer::new(self, &editor, &conveyor), dlfilter.map(Dlfilter::sieve));
        session.for_each_slice(&request, new_worker, |(scratch, printer, sieve), slice| {
            printer.print(slice, |printer| match sieve {
                Some(sieve) => sieve.run(slice.number, printer, |sink| synth.run(slice, scratch, sink)),
                None => {
                    synth.run(slice, scratch, printer);
                    Ok(())
                }
            })
        })?;
        drop(conveyor);
        out.flush().map(|()| written)
    }

    /// A guess. It only sets the size of slices.
    fn bytes_per_block(&self, synth: &Synth<'_>) -> usize {
        let itrace = &self.options.itrace;
        let entry = if self.options.choices.names_any(Fields::LISTINGS) { 400 } else { 48 };
        let stacks =
            entry * usize::from(itrace.branch_stacks) * itrace.branch_stack_size + 800 * usize::from(itrace.callchains);
        let branches = match (itrace.branches, itrace.calls || itrace.returns) {
            (true, false) => 100,
            (true, true) => 120,
            (false, _) => 0,
        };
        branches + (synth.samples_per_block() * (120 + stacks) as f64) as usize
    }
}

/// One worker's sink.
struct Printer<'a, 'c> {
    lines: Lines<'a>,
    /// `None` if the fields of branches cannot be cached.
    branches: Option<(&'a Layout, BranchText, Heads)>,
    /// `None` unless they are those of a trace of calls.
    leaps: Option<(&'a Layout, Heads)>,
    takes_every_stamp: bool,
    editor: &'a Turn<Editor>,
    conveyor: &'a Conveyor<'c, Vec<u8>>,
    spare: Vec<u8>,
    slice: u64,
    failure: io::Result<()>,
}

impl<'a, 'c> Printer<'a, 'c> {
    fn new(script: &'a Script<'a>, editor: &'a Turn<Editor>, conveyor: &'a Conveyor<'c, Vec<u8>>) -> Self {
        let is_plain = script.options.times == Times::Absolute && script.options.form == Form::Text;
        let cacheable = |layout: &&Layout| {
            CACHEABLE.contains(layout.fields) && !(layout.fields - Fields::FLAGS).is_empty() && is_plain
        };
        let layout = script.layouts.of_sample(&What::Branch).filter(cacheable);
        let branches = layout.map(|layout| (layout, BranchText::new(layout.fields), Heads::new()));
        let is_unfiltered = script.options.graph_functions.is_empty() && !script.options.filter.looks_at_code();
        let indents = |layout: &&Layout| {
            LEAP_FIELDS.contains(layout.fields)
                && layout.fields.contains(Fields::CALLINDENT)
                && is_plain
                && is_unfiltered
        };
        let leaps = script.layouts.of_sample(&What::Branch).filter(indents).map(|layout| (layout, Heads::new()));
        Printer {
            lines: Lines::new(script),
            branches,
            leaps,
            takes_every_stamp: !script.options.filter.looks_at_stamps(),
            editor,
            conveyor,
            spare: Vec::new(),
            slice: 0,
            failure: Ok(()),
        }
    }

    fn print(&mut self, slice: &Slice, make: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.slice = slice.number;
        if let Some((_, text, _)) = &mut self.branches {
            text.make_room(self.lines.script.session.graphs.edges());
        }
        let made = make(self);
        self.edit(true);
        let delivered = self.conveyor.finish(slice.number, &mut self.lines.draft.text);
        std::mem::replace(&mut self.failure, Ok(())).and(delivered).and(made)
    }

    fn edit(&mut self, is_last: bool) {
        let (options, draft) = (&self.lines.script.options, &mut self.lines.draft);
        let has_edits = !draft.edits.is_empty();
        if has_edits {
            self.editor.hold(self.slice, |editor| editor.settle(draft, options.times));
        }
        if is_last {
            self.editor.pass(self.slice);
        }
        if has_edits {
            draft.fill_in(options.nanoseconds, &mut self.spare);
        }
    }

    #[inline]
    fn bound_text(&mut self) {
        if self.lines.draft.text.len() + self.lines.draft.leaps.bytes > MOST_TEXT {
            self.edit(false);
            if let Err(error) = self.conveyor.flush(self.slice, &mut self.lines.draft.text) {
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
        if options.filter.has_stamp(session, sample.stamp) && options.filter.has_code(&mut self.lines.resolver, sample)
        {
            self.lines.write_sample(sample, layout);
            self.bound_text();
        }
    }

    fn gap(&mut self, stamp: &Stamp, cause: Cause, address: Address) {
        let Script { session, options, .. } = self.lines.script;
        if options.filter.has_stamp(session, stamp) {
            self.lines.write_gap(stamp, cause, address);
        }
    }

    fn record(&mut self, index: usize, record: &Record<'_>) {
        let script = self.lines.script;
        if script.options.records.contains(&script.session.recording.sideband.kind(index)) {
            self.lines.write_record(index, record);
            self.bound_text();
        }
    }

    #[inline(always)]
    fn branches(&mut self, stamp: &Stamp, stretch: &Stretch<'_>, exits: Range<usize>) -> bool {
        let script = self.lines.script;
        let Some((layout, text, heads)) = &mut self.branches else { return false };
        if !stretch.mode.is_empty() && layout.fields.contains(Fields::FLAGS) {
            return false;
        }
        if !exits.is_empty() && (self.takes_every_stamp || script.options.filter.has_stamp(script.session, stamp)) {
            let head = heads.of(stamp);
            head.update(script.session, stamp, script.style(layout), |out| line::write_event(out, layout, 1));
            text.write(&mut self.lines.draft.text, head, script, stretch, exits);
            self.bound_text();
        }
        true
    }

    #[inline]
    fn takes_leaps(&self, stretch: &Stretch<'_>) -> bool {
        self.leaps.as_ref().is_some_and(|(layout, _)| stretch.mode.is_empty() || !layout.fields.contains(Fields::FLAGS))
    }

    #[inline]
    fn leaps(&mut self, stamp: &Stamp, leaps: &[Leap], crossings: &Crossings<'_>) {
        /// At the greatest depth, this many lines make a few megabytes.
        const AT_ONCE: usize = 256;
        let script = self.lines.script;
        for leaps in leaps.chunks(AT_ONCE).filter(|_| script.options.filter.has_stamp(script.session, stamp)) {
            let Some((layout, heads)) = &mut self.leaps else { return };
            let (head, draft) = (heads.of(stamp), &mut self.lines.draft);
            head.update(script.session, stamp, script.style(layout), |out| line::write_event(out, layout, 1));
            let (head, lines) = draft.leaps.note(head, leaps, crossings, script.places, layout.fields);
            draft.note(Edit::Leaps { head, first: lines.start, end: lines.end });
            self.bound_text();
        }
    }
}
