//! What a block's instructions do to the stack, beyond what its branch says.

mod arm;
mod provenance;
#[cfg(test)]
mod tests;
mod x86;

use std::ops::Range;

use unspool_flow::{BlockRef, Isa, Kind, Offset};

pub use self::arm::a64_only_returns;
use self::provenance::Surroundings;
use crate::decode::Session;
use crate::dso::{Dso, Role};

/// A larger function is not searched for the places at which it saves the stack pointer.
const LARGEST_FUNCTION: u64 = 16 << 10;

/// What a call or a return is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEffect {
    Usual,
    /// A direct call whose return address is popped or dropped, to learn an address or to fill the return predictor.
    DroppedCall,
    /// A direct call whose target overwrites the return address and returns.
    RetpolineCall,
    /// A return to an address that its own block stored, which makes it an indirect jump.
    StoredReturn,
}

/// For a block that ends in a call or a return.
pub fn stack_effect(session: &Session, block: BlockRef) -> StackEffect {
    let (region, found) = (session.graphs.region(block), session.graphs.block(block));
    let (isa, shape) = (region.isa, found.shape);
    match shape.kind() {
        Kind::Call if shape.is_direct() => {
            let (call, after) = (found.offset + found.last(), found.offset + shape.size().into());
            let target = found.offset + (session.graphs.destination(block, true) - found.address);
            let is_entry = || is_entry(dso_of(session, block), target);
            if isa.is_x86() {
                let code = |offset| region.code(offset).filter(|_| region.offsets.contains(&offset));
                x86::call_effect(isa, code, call..after, target, is_entry)
            } else if target == after && !is_entry() {
                StackEffect::DroppedCall
            } else if isa == Isa::A64
                && target == after + 4
                && region.code(after).is_some_and(arm::is_a64_speculation_trap)
                && !is_entry()
            {
                StackEffect::RetpolineCall
            } else {
                StackEffect::Usual
            }
        }
        Kind::Return => {
            let code = region.code(found.offset).and_then(|code| code.get(..shape.size().into())).unwrap_or_default();
            let stores = if isa.is_x86() { x86::stores_return_address } else { arm::stores_return_address };
            if stores(isa, code) && !loads_stack_pointer(session, block) {
                StackEffect::StoredReturn
            } else {
                StackEffect::Usual
            }
        }
        _ => StackEffect::Usual,
    }
}

/// Whether the block gives the stack pointer a value that its function did not derive from the stack or frame pointer.
pub fn loads_stack_pointer(session: &Session, block: BlockRef) -> bool {
    let (region, found) = (session.graphs.region(block), session.graphs.block(block));
    let Some(code) = region.code(found.offset) else { return false };
    let may_load = if region.isa.is_x86() { x86::may_load_stack_pointer } else { arm::may_load_stack_pointer };
    let mut starts = found.instructions().filter_map(|(distance, _)| code.get(distance as usize..));
    starts.any(|instruction| may_load(region.isa, instruction)) && {
        let own = found.offset..found.offset + found.shape.size().into();
        let bytes = |part: Range<Offset>| region.code(part.start)?.get(..(part.end - part.start) as usize);
        let whole = function_around(dso_of(session, block), own.start).and_then(|function| {
            Some(Surroundings { before: bytes(function.start..own.start)?, function: bytes(function)? })
        });
        bytes(own).is_some_and(|code| switches_stack(region.isa, code, whole))
    }
}

fn switches_stack(isa: Isa, block: &[u8], around: Option<Surroundings<'_>>) -> bool {
    match isa.is_x86() {
        true => provenance::loads_foreign_value(x86::REGISTERS, |code| x86::moves(isa, code), block, around),
        false => provenance::loads_foreign_value(arm::registers(isa), |code| arm::moves(isa, code), block, around),
    }
}

fn dso_of(session: &Session, block: BlockRef) -> &Dso {
    session.machine.dso(session.locate_block(block).dso)
}

fn is_entry(dso: &Dso, offset: Offset) -> bool {
    dso.function_with_span(offset).0.is_some_and(|symbol| symbol.start == offset && dso.role(symbol) != Role::Part)
}

/// The code from a function's entry on, if `offset` lies in that piece of it.
fn function_around(dso: &Dso, offset: Offset) -> Option<Range<Offset>> {
    let symbol = dso.function_with_span(offset).0?;
    (symbol.end - symbol.start <= LARGEST_FUNCTION && dso.role(symbol) != Role::Part)
        .then_some(symbol.start..symbol.end)
}
