//! The line of one sample, field by field in perf's order.

use unspool_flow::{Address, Flags, Isa};

use super::fields::Fields;
use super::head::{self, Heads};
use super::instruction::DisassemblyCache;
use super::layout::EventLayout;
use super::lookups::Lookups;
use super::{flags, notes};
use crate::analysis::Stamp;
use crate::output::disassembly::write_bytes;
use crate::output::script::edits::{Draft, Edit, Rule, Times};
use crate::output::script::stacks::brstack;
use crate::output::script::stacks::chains::FrameCache;
use crate::output::script::stacks::listing::ListingCache;
use crate::output::script::{Script, ScriptForm, json};
use crate::output::sideband::write_tracepoint;
use crate::output::terminal::push_name;
use crate::output::text::Text;
use crate::synth::{Sample, SampleKind};

/// Writes samples into a draft.
pub struct LineWriter<'a> {
    pub script: &'a Script<'a>,
    pub draft: Draft,
    pub lookups: Lookups<'a>,
    frames: FrameCache,
    pub listings: ListingCache,
    pub disassembly: DisassemblyCache,
    heads: Heads,
    bare_entries: brstack::BareEntries,
}

impl<'a> LineWriter<'a> {
    pub fn new(script: &'a Script<'a>) -> LineWriter<'a> {
        LineWriter {
            script,
            draft: Draft::default(),
            lookups: Lookups::new(script),
            frames: FrameCache::default(),
            listings: ListingCache::default(),
            disassembly: DisassemblyCache::default(),
            heads: Heads::new(),
            bare_entries: brstack::BareEntries::default(),
        }
    }

    /// Everything up to and including the time.
    #[inline]
    pub fn write_start(&mut self, stamp: &Stamp, layout: &EventLayout, misc: &str) {
        let (script, style) = (self.script, self.script.style(layout));
        if misc.is_empty() && script.options.times == Times::Absolute {
            let head = self.heads.of(stamp);
            head.update(script.session, stamp, style, |_| {});
            let (bytes, len) = head.padded();
            return self.draft.text.extend_from_slice(&bytes[..len]);
        }
        head::write_task(&mut self.draft.text, script.session, stamp, style, misc);
        match script.options.times {
            _ if !layout.fields.contains(Fields::TIME) => {}
            Times::Absolute => head::write_time(&mut self.draft.text, stamp.time, style.time),
            _ => self.draft.note(Edit::Time(stamp.time)),
        }
    }

    pub fn write_sample(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        let gate = (!self.script.options.graph_functions.is_empty()).then(|| self.open_graph_gate(sample, layout));
        match self.script.options.form {
            ScriptForm::Text => self.write_text(sample, layout),
            ScriptForm::Json => json::write_sample(self, sample, layout),
        }
        gate.into_iter().for_each(|gate| self.draft.close_gate(gate));
    }

    #[inline]
    fn write_text(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        let misc = match sample.what {
            SampleKind::Recorded(_, record, _) if layout.fields.contains(Fields::MISC) => flags::misc(record),
            _ => String::new(),
        };
        self.write_start(sample.stamp, layout, &misc);
        write_event(&mut self.draft.text, layout, sample.period);
        if layout.fields.contains(Fields::FLAGS) {
            flags::write_flags(&mut self.draft.text, sample.flags);
        }
        if layout.is_branch {
            self.write_branch(sample, layout)
        } else {
            self.write_other(sample, layout)
        }
        self.draft.text.push(b'\n');
        if layout.fields.contains(Fields::SRCCODE) {
            let location = self.lookups.resolver.resolve(sample.stamp.task, sample.ip).location;
            self.lookups.source.write_code(&mut self.draft, sample.stamp.task.thread(), location);
        }
    }

    fn write_branch(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        if layout.fields.contains(Fields::CALLINDENT) {
            self.write_call_indent(sample, layout);
        }
        self.write_ip(sample, layout);
        if layout.fields.contains(Fields::ADDR) {
            self.draft.text.text(" => ");
            self.write_addr(sample, layout);
        }
        self.write_ipc(sample, layout.fields);
        self.write_source_line(sample, layout);
        self.write_instruction(sample, layout);
    }

    fn write_other(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        let (session, fields) = (self.script.session, layout.fields);
        match sample.what {
            SampleKind::Recorded(_, record, recorded) if fields.contains(Fields::TRACE) => {
                let format = session.recording.tracepoint(&record.origin);
                format.into_iter().for_each(|format| write_tracepoint(&mut self.draft.text, format, recorded.raw));
            }
            _ if fields.contains(Fields::SYNTH) => notes::write_synth(&mut self.draft.text, session, &sample.what),
            _ => {}
        }
        if fields.contains(Fields::ADDR) {
            self.write_addr(sample, layout);
        }
        if fields.contains(Fields::WEIGHT) {
            self.draft.text.decimal(sample.weight, 16);
        }
        self.write_ip(sample, layout);
        self.write_source_line(sample, layout);
        if fields.intersects(Fields::BRSTACK | Fields::BRSTACKSYM | Fields::BRSTACKOFF) {
            brstack::write_branch_stack(
                &mut self.draft.text,
                fields,
                sample,
                self.script.places,
                &mut self.lookups.resolver,
                &mut self.bare_entries,
            );
        }
        self.write_instruction(sample, layout);
        self.write_ipc(sample, fields);
    }

    #[inline]
    fn write_ip(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        if !layout.fields.contains(Fields::IP) {
            return;
        }
        if let Some(chain) = sample.callchain.filter(|_| layout.has_callchain) {
            return self.frames.write(&mut self.draft.text, &mut self.lookups, sample, chain, layout.fields);
        }
        let spot = self.lookups.spot(layout.fields, sample, sample.ip);
        self.draft.text.push(b' ');
        self.script.places.write(&mut self.draft.text, layout.fields, sample.ip, &spot);
    }

    #[inline]
    fn write_instruction(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        let fields = layout.fields;
        if fields.intersects(Fields::INSN | Fields::INSNLEN) {
            let mut bytes = [0; Isa::LONGEST];
            let code = self.lookups.resolver.instruction(sample.stamp.task, sample.ip, sample.length, &mut bytes);
            let out = &mut self.draft.text;
            if fields.contains(Fields::INSNLEN) {
                out.text(" ilen: ");
                out.decimal(code.len(), 0);
            }
            if fields.contains(Fields::INSN) && !code.is_empty() {
                out.text(" insn: ");
                write_bytes(out, code);
            }
        }
        if fields.contains(Fields::DISASM) {
            self.disassembly.write(&mut self.draft.text, &mut self.lookups, sample, "\t\t");
        }
        if fields.intersects(Fields::LISTINGS) {
            self.listings.write(&mut self.draft, &mut self.lookups, sample, layout, fields);
        }
    }

    /// A call chain has one for each frame instead.
    #[inline]
    fn write_source_line(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        if layout.fields.contains(Fields::SRCLINE | Fields::IP) && !(layout.has_callchain && sample.callchain.is_some())
        {
            let location = self.lookups.resolver.resolve(sample.stamp.task, sample.ip).location;
            self.lookups.source.write_line(&mut self.draft.text, "\n  ", location);
        }
    }

    #[inline]
    fn write_addr(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        let fields = if layout.symbolises_addr { layout.fields } else { Fields::empty() };
        let spot = self.lookups.spot(fields, sample, sample.addr);
        self.script.places.write(&mut self.draft.text, fields, sample.addr, &spot);
    }

    #[inline]
    fn write_ipc(&mut self, sample: &Sample<'_>, fields: Fields) {
        if let Some((instructions @ 1.., cycles)) = sample.ipc.filter(|_| fields.contains(Fields::IPC)) {
            let hundredths = instructions.saturating_mul(100) / cycles;
            self.draft.text.text(&format!(
                " \t IPC: {}.{:02} ({instructions}/{cycles}) ",
                hundredths / 100,
                hundredths % 100
            ));
        }
    }

    fn open_graph_gate(&mut self, sample: &Sample<'_>, layout: &EventLayout) -> usize {
        let (name, address) = self.lookups.function_of(sample, layout);
        let spot = name.map(|_| self.lookups.resolver.resolve(sample.stamp.task, address));
        let is_named =
            spot.is_some_and(|spot| spot.is_among(self.script.session, &self.script.options.graph_functions));
        let is_return = sample.flags.contains(Flags::RETURN);
        self.draft.open_gate(Rule::Graph {
            thread: sample.stamp.task.thread(),
            level: sample.depth.unwrap_or(0) + usize::from(is_return),
            is_named,
            is_return,
        })
    }

    fn write_call_indent(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        if layout.fields & (Fields::DSO | Fields::IP | Fields::ADDR) == Fields::DSO {
            let spot = self.lookups.resolver.resolve(sample.stamp.task, sample.ip);
            self.script.places.write_source_file(&mut self.draft.text, &spot);
        }
        // A return lines up with its call.
        let indent = 4 * (sample.depth.unwrap_or(0) + usize::from(sample.flags.contains(Flags::RETURN)));
        let (name, address) = self.lookups.function_of(sample, layout);
        let out = &mut self.draft.text;
        let start = out.len();
        if address != Address::NONE {
            out.spaces(indent);
            match name {
                Some(name) => push_name(out, name),
                None => out.hex(address.0, 16),
            }
        }
        let length = out.len() - start;
        self.draft.note(Edit::Pad(length));
    }
}

/// The `period` and `event` fields.
#[inline]
pub fn write_event(out: &mut Vec<u8>, layout: &EventLayout, period: u64) {
    if layout.fields.contains(Fields::PERIOD) {
        out.decimal(period, 10);
        out.push(b' ');
    }
    if layout.fields.contains(Fields::EVENT) {
        push_name(out, &layout.label);
    }
}
