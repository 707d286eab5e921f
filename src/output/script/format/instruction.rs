//! The `insn`, `insnlen` and `disasm` fields.

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Isa};

use super::fields::Fields;
use super::layout::EventLayout;
use super::line::Lines;
use crate::output::disassembly::{Disassembler, code_before, write_bytes};
use crate::output::text::Text;
use crate::synth::Sample;

/// When this many instructions have been kept, they are dropped and disassembled again.
const MOST_KEPT: usize = 1 << 19;

/// By generation, address and instruction set.
pub type Disassembly = FxHashMap<(u64, Address, Isa), Vec<u8>>;

impl Lines<'_> {
    #[inline]
    pub fn write_instruction(&mut self, sample: &Sample<'_>, layout: &EventLayout) {
        let fields = layout.fields;
        if fields.intersects(Fields::INSN | Fields::INSNLEN) {
            let mut bytes = [0; Isa::LONGEST];
            let code = self.resolver.instruction(sample.stamp.task, sample.ip, sample.length, &mut bytes);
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
            self.write_disassembly(sample, "\t\t");
        }
        if fields.intersects(Fields::LISTINGS) {
            self.write_listing(sample, layout, fields);
        }
    }

    /// Writes nothing, not even `prefix`, where there is no code.
    pub fn write_disassembly(&mut self, sample: &Sample<'_>, prefix: &str) {
        let (Lines { script, draft, resolver, disassembly, .. }, task) = (self, sample.stamp.task);
        let Some(isa) = resolver.isa_of(sample) else { return };
        if disassembly.len() > MOST_KEPT {
            disassembly.clear();
        }
        let text = disassembly.entry((resolver.generation(task), sample.ip, isa)).or_insert_with(|| {
            let (mut text, mut code) = (Vec::new(), [0; Isa::LONGEST]);
            let read = task.read(&script.session.machine, sample.ip, &mut code);
            let disassembler = Disassembler { syntax: script.options.syntax, shows_addresses: false };
            let before = code_before(isa, sample.ip, |at, code| task.read(&script.session.machine, at, code));
            disassembler.write(&mut text, isa, &before, &code[..read], sample.ip, |to| {
                resolver.operand_name(task, sample.ip, to)
            });
            text
        });
        if !text.is_empty() {
            draft.text.text(prefix);
            draft.text.extend_from_slice(text);
        }
    }
}
