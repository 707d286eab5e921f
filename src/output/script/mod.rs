//! The text of `perf script`.

mod edits;
mod fast;
mod filtered;
mod format;
mod json;
mod missing;
mod printer;
mod source;
mod stacks;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::OnceLock;

use self::edits::Editor;
pub use self::edits::Times;
use self::fast::tails::SharedTails;
pub use self::format::fields::{BadFields, FieldChoices, Fields};
use self::format::head::{HeadStyle, TimeStyle};
use self::format::layout::{EventLayout, EventLayouts, Unprintable};
use self::format::places::Places;
pub use self::format::records::error_of;
use self::missing::MissingFiles;
use self::printer::Printer;
use self::source::LineNumbers;
use super::disassembly::Syntax;
use crate::analysis::Filter;
use crate::decode::{InOrder, ReorderBuffer, Selection, Session};
use crate::dso::FunctionNames;
use crate::output::dlfilter::Dlfilter;
use crate::recording::ClockKind;
use crate::synth::{Branches, Itrace, Synth};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptForm {
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct ScriptOptions {
    pub form: ScriptForm,
    pub itrace: Itrace,
    pub choices: FieldChoices,
    pub filter: Filter,
    /// The types of sideband record to print.
    pub records: Vec<u32>,
    pub nanoseconds: bool,
    pub times: Times,
    pub callchains: bool,
    pub max_stack: usize,
    /// Call chains end at these functions.
    pub stop_at: FunctionNames,
    /// If any, only calls of these are printed, with all that they call.
    pub graph_functions: FunctionNames,
    /// File names are padded or cut to this many bytes.
    pub name_width: Option<usize>,
    /// Call chains show inlined functions.
    pub inlined: bool,
    pub full_source_paths: bool,
    pub syntax: Syntax,
    /// How many of the newest blocks of a branch stack to list.
    pub max_blocks: Option<NonZeroUsize>,
}

impl ScriptOptions {
    /// perf's defaults.
    pub fn new(itrace: Itrace) -> ScriptOptions {
        ScriptOptions {
            form: ScriptForm::Text,
            itrace,
            choices: FieldChoices::default(),
            filter: Filter::default(),
            records: Vec::new(),
            nanoseconds: false,
            times: Times::Absolute,
            callchains: true,
            max_stack: 127,
            stop_at: FunctionNames::default(),
            graph_functions: FunctionNames::default(),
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
    options: ScriptOptions,
    layouts: EventLayouts,
    places: Places<'a>,
    line_numbers: LineNumbers,
    missing: OnceLock<MissingFiles>,
    tails: OnceLock<SharedTails>,
}

impl<'a> Script<'a> {
    pub fn new(session: &'a Session, mut options: ScriptOptions) -> Result<Script<'a>, Unprintable> {
        let itrace = &mut options.itrace;
        if itrace.callchains.size() != 0 {
            options.max_stack = options.max_stack.max(itrace.callchains.size());
        }
        itrace.call_depth = options.choices.names_any(Fields::CALLINDENT) || !options.graph_functions.is_empty();
        itrace.ipc = options.choices.names_any(Fields::IPC);
        let layouts = EventLayouts::new(session, itrace, &options.choices, options.callchains)?;
        let places = Places { session, name_width: options.name_width };
        Ok(Script {
            session,
            options,
            layouts,
            places,
            line_numbers: LineNumbers::default(),
            missing: OnceLock::new(),
            tails: OnceLock::new(),
        })
    }

    #[inline]
    fn style(&self, layout: &EventLayout) -> HeadStyle {
        let pads_comm = !(layout.has_callchain && layout.fields.contains(Fields::IP));
        HeadStyle { fields: layout.fields, pads_comm, time: self.time_style() }
    }

    #[inline]
    fn time_style(&self) -> TimeStyle {
        match self.session.clock_kind() {
            ClockKind::Ticks => TimeStyle::Ticks,
            _ if self.options.nanoseconds => TimeStyle::Nanoseconds,
            _ => TimeStyle::Microseconds,
        }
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
        let reorder = ReorderBuffer::new(|text: &mut Vec<u8>| {
            written += text.len() as u64;
            out.write_all(text).map(|()| text.clear())
        });
        let editor = InOrder::new(Editor::default());
        let new_worker =
            || (synth.scratch(), Printer::new(self, &editor, &reorder), dlfilter.map(Dlfilter::sample_filter));
        session.for_each_slice(&request, new_worker, |(scratch, printer, sample_filter), slice| {
            printer.print(slice, |printer| match sample_filter {
                Some(sample_filter) => sample_filter.run(slice.number, printer, |sink| synth.run(slice, scratch, sink)),
                None => {
                    synth.run(slice, scratch, printer);
                    Ok(())
                }
            })
        })?;
        drop(reorder);
        out.flush().map(|()| written)
    }

    /// A guess. It only sets the size of slices.
    fn bytes_per_block(&self, synth: &Synth<'_>) -> usize {
        let itrace = &self.options.itrace;
        let entry = if self.options.choices.names_any(Fields::LISTINGS) { 400 } else { 48 };
        let stacks = entry * itrace.branch_stacks.synthesised + 800 * usize::from(itrace.callchains.synthesised != 0);
        let branches = match (itrace.has_branches(), itrace.branches != Branches::All) {
            (true, false) => 100,
            (true, true) => 120,
            (false, _) => 0,
        };
        branches + (synth.samples_per_block() * (120 + stacks) as f64) as usize
    }
}
