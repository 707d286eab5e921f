//! The instructions and functions of a binary, whether they ran or not.

use std::ops::Range;

use unspool_flow::{Instruction, Isa, Offset};

use crate::dso::{Dso, InlineScope, Symbol};

/// An instruction as the file has it.
#[derive(Clone, Copy)]
pub struct StaticInstruction {
    pub offset: Offset,
    pub isa: Isa,
    pub decoded: Instruction,
}

impl StaticInstruction {
    pub fn at(dso: &Dso, offset: Offset) -> Option<StaticInstruction> {
        let isa = dso.isa_at(offset)?;
        Some(StaticInstruction { offset, isa, decoded: isa.decode(dso.code().ok()?.get(offset.0 as usize..)?)? })
    }

    pub fn end(&self) -> Offset {
        self.offset + self.decoded.length.into()
    }
}

/// Leaves out data among the code, and ends at bytes that are no instruction.
pub fn instructions(dso: &Dso, offsets: Range<Offset>) -> impl Iterator<Item = StaticInstruction> {
    let next = move |mut offset: Offset| {
        while let Some(end) = dso.end_of_data(offset).filter(|_| offset < offsets.end) {
            offset = end;
        }
        (offset < offsets.end).then(|| StaticInstruction::at(dso, offset))?
    };
    std::iter::successors(next(offsets.start), move |last| next(last.end()))
}

/// The scopes of an instruction as the source has them, outermost first.
///
/// GCC splits a function in two and may inline the rest back into its start. The debug data shows that as a call of
/// the function from its own declaration.
pub fn source_scopes(dso: &Dso, offset: Offset) -> Vec<InlineScope> {
    let mut scopes = dso.scopes(offset);
    scopes.dedup_by(|inner, outer| {
        let is_rest = (&inner.copy.name, inner.copy.declared_at) == (&outer.copy.name, outer.copy.declared_at)
            && outer.line.as_ref().map(|it| it.line) == outer.copy.declared_at;
        if is_rest {
            outer.line = inner.line.take();
        }
        is_rest
    });
    scopes
}

/// The index of the symbol of the function that `symbol` is, or is a cold part of.
pub fn function_index(dso: &Dso, symbol: &Symbol) -> u32 {
    dso.whole(symbol).unwrap_or(symbol).index
}

/// Whether a call of the function in the source enters at this symbol, and not at a part that was split off.
pub fn is_entry(dso: &Dso, symbol: &Symbol) -> bool {
    dso.whole(symbol).is_none() && !symbol.mangled().contains(".part.")
}

/// The mangled name of the function that `symbol` is or was cloned from, where the debug data has only a plain `name`.
/// GCC gives no linkage name to a C++ function that is local to its file.
pub fn missing_linkage_name<'a>(symbol: &'a Symbol, name: &str) -> Option<&'a str> {
    symbol.mangled().split('.').next().filter(|mangled| mangled.starts_with("_Z") && !name.starts_with("_Z"))
}
