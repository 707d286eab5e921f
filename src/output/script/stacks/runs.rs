//! Renders a run of instructions that no taken branch interrupts, for a listing of a branch stack.

use std::ops::Range;

use unspool_flow::{Address, Isa, Kind};

use crate::analysis::Resolver;
use crate::decode::Task;
use crate::machine::{DsoId, Location};
use crate::output::disassembly::{Disassembler, code_before, write_bytes};
use crate::output::script::Script;
use crate::output::script::format::fields::Fields;
use crate::output::script::format::lookups::Lookups;
use crate::output::script::source::SourceFields;
use crate::output::terminal::push_name;
use crate::output::text::{Text, padded_hex};

/// As in perf, ends that lie further apart are taken not to belong together.
const LONGEST_RUN: u64 = (16 << 10) - Isa::LONGEST as u64;
/// A branch's instruction is padded to this.
const WIDTH: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TextSpan {
    pub start: Address,
    /// The last instruction.
    pub end: Address,
    pub ending: RunEnding,
    /// If the trace has said which it is.
    pub isa: Option<Isa>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RunEnding {
    /// The oldest branch, with nothing before it.
    First,
    Branch,
    /// From the newest branch's target towards the sample.
    Sample {
        is_at_end: bool,
        stops_at_jumps: bool,
    },
    /// The sampled instruction, where the way to it is unknown.
    Alone,
}

impl TextSpan {
    pub fn new(start: Address, end: Address, ending: RunEnding) -> TextSpan {
        TextSpan { start, end, ending, isa: None }
    }
}

/// A file, and the index of one of its symbols.
pub type RunLabel = (DsoId, u32);

pub enum RunMark {
    /// The text up to `end` is left out if the last label was the same.
    Label { label: RunLabel, end: usize },
    /// The flags of the last branch go here.
    Verdict { instructions: u32 },
    /// This instruction's source goes here.
    Source(Location),
}

/// The text and the marks of many runs.
#[derive(Default)]
pub struct RunStore {
    pub text: Vec<u8>,
    /// Each with its place in the text, in order.
    pub marks: Vec<(usize, RunMark)>,
    code: Vec<u8>,
}

/// Where a run lies in its store.
#[derive(Clone)]
pub struct ListedRun {
    pub text: Range<u32>,
    pub marks: Range<u32>,
    pub has_code: bool,
}

/// Renders one run into a store.
pub struct RunRenderer<'r, 'a> {
    script: &'a Script<'a>,
    resolver: &'r mut Resolver<'a>,
    source: &'r mut SourceFields<'a>,
    task: Task,
    fields: Fields,
    label: Option<RunLabel>,
    /// All up to here has the symbol that was last looked up, or like it none.
    labelled_until: Address,
    store: &'r mut RunStore,
}

impl<'r, 'a> RunRenderer<'r, 'a> {
    pub fn new(
        Lookups { script, resolver, source }: &'r mut Lookups<'a>,
        task: Task,
        fields: Fields,
        store: &'r mut RunStore,
    ) -> Self {
        RunRenderer { script, resolver, source, task, fields, label: None, labelled_until: Address::NONE, store }
    }

    pub fn render(mut self, span: TextSpan) -> ListedRun {
        let (text, marks, mut code) =
            (self.store.text.len(), self.store.marks.len(), std::mem::take(&mut self.store.code));
        if let RunEnding::Sample { .. } = span.ending {
            self.label(span.start);
        }
        let isa = self.read(span, &mut code);
        match (isa, span.ending) {
            (None, _) => {}
            (Some(isa), RunEnding::First | RunEnding::Branch) => self.up_to_branch(isa, &code, span),
            (Some(isa), RunEnding::Sample { is_at_end, stops_at_jumps }) => {
                self.up_to_sample(isa, &code, span, is_at_end, stops_at_jumps)
            }
            (Some(isa), RunEnding::Alone) => self.up_to_sample(isa, &code, span, true, false),
        }
        self.store.code = code;
        let (text, marks) = (text as u32..self.store.text.len() as u32, marks as u32..self.store.marks.len() as u32);
        ListedRun { text, marks, has_code: isa.is_some() }
    }

    fn read(&mut self, TextSpan { start, end, ending, isa }: TextSpan, code: &mut Vec<u8>) -> Option<Isa> {
        let session = self.script.session;
        let size = end.0.checked_sub(start.0).filter(|size| *size <= LONGEST_RUN)? as usize;
        if session.machine.is_kernel(start) != session.machine.is_kernel(end) {
            return None;
        }
        code.resize(size + Isa::LONGEST, 0);
        let read = Some(self.task.read(&session.machine, start, code)).filter(|read| *read != 0)?;
        code.truncate(read);
        if isa.is_some() {
            return isa;
        }
        let stated = self.resolver.isa(self.task, start)?;
        // Without mapping symbols, the right set is the one in which the run ends with a branch.
        let is_guess = self.resolver.resolve(self.task, start).dso(session)?.guesses_isa();
        let ends_with_branch = |isa: &Isa| {
            let last = code.get(size..).filter(|_| *isa == Isa::T32 || (start.0 | end.0).is_multiple_of(4));
            last.and_then(|last| isa.decode(last)).is_some_and(|last| last.kind != Kind::Plain)
        };
        let candidates = [stated, Isa::T32, Isa::A32].into_iter();
        let found = candidates
            .filter(|_| is_guess && matches!(ending, RunEnding::First | RunEnding::Branch))
            .find(ends_with_branch);
        Some(found.unwrap_or(stated))
    }

    fn up_to_branch(&mut self, isa: Isa, code: &[u8], TextSpan { start, end, ending, .. }: TextSpan) {
        let (mut offset, mut instructions) = (0, 1);
        while offset < code.len() {
            let address = start + offset as u64;
            self.label(address);
            if address == end {
                return self.branch(
                    isa,
                    &code[offset..],
                    address,
                    if ending == RunEnding::First { 0 } else { instructions },
                );
            }
            let length @ 1.. = self.line(isa, &code[offset..], address) else { break };
            self.mark_source(address);
            (offset, instructions) = (offset + length, instructions + 1);
        }
        self.store.text.text("\tmismatch of LBR data and executable\n");
    }

    fn up_to_sample(&mut self, isa: Isa, code: &[u8], span: TextSpan, is_at_end: bool, stops_at_jumps: bool) {
        let mut offset = 0;
        while offset as u64 <= span.end - span.start {
            let (address, rest) = (span.start + offset as u64, &code[offset..]);
            let length @ 1.. = self.line(isa, rest, address) else { break };
            // A taken branch would be in the stack, so the stack must have stopped before the sample was taken.
            if stops_at_jumps && !(is_at_end && address == span.end) && always_branches(isa, rest) {
                return self.store.text.text("\t... not reaching sample ...\n");
            }
            self.mark_source(address);
            offset += length;
        }
    }

    /// Names the function at `address`, if it is another than the last.
    fn label(&mut self, address: Address) {
        if address < self.labelled_until {
            return;
        }
        let session = self.script.session;
        let Some(location) = session.locate(self.task, address) else { return };
        let (symbol, span) = session.machine.dso(location.dso).symbol_with_span(location.offset);
        self.labelled_until = address + span.end.0.saturating_sub(location.offset.0).min(LONGEST_RUN);
        let Some(symbol) = symbol else { return };
        let label = (location.dso, symbol.index);
        if self.label.replace(label) == Some(label) {
            return;
        }
        let (start, out) = (self.store.text.len(), &mut self.store.text);
        out.push(b'\t');
        push_name(out, symbol.name());
        if location.offset != symbol.start {
            out.push(b'+');
            out.decimal(location.offset - symbol.start, 0);
        }
        out.push(b':');
        if self.fields.contains(Fields::SRCLINE) {
            self.source.write_line(out, "\t", Some(location));
        }
        out.push(b'\n');
        self.store.marks.push((start, RunMark::Label { label, end: out.len() }));
    }

    /// Writes the address and the instruction. Returns its length, which is zero if it is none, and its text's.
    fn instruction(&mut self, isa: Isa, code: &[u8], address: Address) -> (usize, usize) {
        let out = &mut self.store.text;
        out.push(b'\t');
        out.extend_from_slice(&padded_hex(address.0));
        out.push(b'\t');
        let start = out.len();
        let mut length = isa.decode(code).map_or(0, |instruction| instruction.length.into());
        if length == 0 {
            out.text("<bad>");
        } else if self.fields.contains(Fields::BRSTACKDISASM) {
            let disassembler = Disassembler { syntax: self.script.options.syntax, shows_addresses: true };
            let before = code_before(isa, address, |at, code| self.task.read(&self.script.session.machine, at, code));
            length = disassembler.write(out, isa, &before, &code[..length], address, |to| {
                self.resolver.operand_name(self.task, address, to)
            });
        } else {
            out.text("insn: ");
            write_bytes(out, &code[..length]);
            out.push(b' ');
        }
        (length, out.len() - start)
    }

    fn line(&mut self, isa: Isa, code: &[u8], address: Address) -> usize {
        let (length, _) = self.instruction(isa, code, address);
        if self.fields.contains(Fields::BRSTACKINSNLEN) {
            self.store.text.text(&format!("\tilen: {length}"));
        }
        self.store.text.push(b'\n');
        length
    }

    fn branch(&mut self, isa: Isa, code: &[u8], address: Address, instructions: u32) {
        let (length, width) = self.instruction(isa, code, address);
        let out = &mut self.store.text;
        out.spaces(WIDTH.saturating_sub(width));
        out.push(b'\t');
        if self.fields.contains(Fields::BRSTACKINSNLEN) {
            out.text(&format!("ilen: {length}\t"));
        }
        if self.fields.contains(Fields::SRCLINE) {
            self.source.write_line(out, " srcline: ", self.resolver.resolve(self.task, address).location);
            out.push(b'\t');
        }
        out.push(b'#');
        self.store.marks.push((out.len(), RunMark::Verdict { instructions }));
        out.push(b'\n');
        self.mark_source(address);
    }

    fn mark_source(&mut self, address: Address) {
        if self.fields.contains(Fields::SRCCODE)
            && let Some(location) = self.resolver.resolve(self.task, address).location
        {
            self.store.marks.push((self.store.text.len(), RunMark::Source(location)));
        }
    }
}

/// In Thumb code an `it` before it may make any branch conditional.
fn always_branches(isa: Isa, code: &[u8]) -> bool {
    let passes_on = |kind| matches!(kind, Kind::Plain | Kind::Synchronize | Kind::Wait | Kind::Barrier);
    isa != Isa::T32 && isa.decode(code).is_some_and(|found| !found.conditional && !passes_on(found.kind))
}
