//! The `disasm` field.

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Isa};

use super::lookups::Lookups;
use crate::output::disassembly::{Disassembler, code_before};
use crate::output::text::Text;
use crate::synth::Sample;

/// About what an instruction takes in the cache.
const ENTRY_BYTES: usize = 128;

/// The text of instructions, by generation, address and instruction set.
#[derive(Default)]
pub struct DisassemblyCache(FxHashMap<(u64, Address, Isa), Vec<u8>>);

impl DisassemblyCache {
    /// Writes nothing, not even `prefix`, where there is no code.
    pub fn write(&mut self, out: &mut Vec<u8>, lookups: &mut Lookups<'_>, sample: &Sample<'_>, prefix: &str) {
        let (Lookups { script, resolver, .. }, task) = (lookups, sample.stamp.task);
        let Some(isa) = sample.isa(resolver) else { return };
        if self.0.len() * ENTRY_BYTES > script.session.worker_cache_bytes() {
            self.0.clear();
        }
        let text = self.0.entry((resolver.generation(task), sample.ip, isa)).or_insert_with(|| {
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
            out.text(prefix);
            out.extend_from_slice(text);
        }
    }
}
