//! The tables of A32 and Thumb code, which follow their jumps.

use std::collections::BTreeMap;

use unspool_flow::{Isa, Kind, Offset};

use super::{FunctionCode, JumpTable, TableLayout};
use crate::output::profile::code::StaticInstruction;

pub fn table(function: &FunctionCode<'_>, jump: &StaticInstruction) -> Option<JumpTable> {
    let arms = of_numbers(function, jump).or_else(|| of_branches(function, jump))?;
    Some(JumpTable { jumps: vec![jump.offset], arms })
}

/// Mapping symbols mark such a table as data.
fn of_numbers(function: &FunctionCode<'_>, jump: &StaticInstruction) -> Option<BTreeMap<Offset, Offset>> {
    let dso = function.dso;
    // Before the table may lie padding, or the branch to the default case.
    let (start, end) =
        [0, 2, 4].into_iter().find_map(|gap| Some((jump.end() + gap, dso.end_of_data(jump.end() + gap)?)))?;
    let address = dso.link_address(start)?;
    let layout = |address: u64, entry_size: u8| TableLayout {
        length: Some((end - start) / u64::from(entry_size)),
        ..TableLayout::of_pointers(address, entry_size)
    };
    let targets = match (jump.isa, function.bytes(jump.offset)) {
        // TBB and TBH. A zero that pads the table leads into it, and so ends it.
        (Isa::T32, &[0xdf, 0xe8, index, 0xf0, ..]) => {
            let targets =
                function.targets(TableLayout { base: address, shift: 1, ..layout(address, 1 + (index >> 4 & 1)) });
            targets.into_iter().take_while(|target| *target >= end).collect()
        }
        _ => {
            let pointers = layout(address.next_multiple_of(4), 4);
            let distances = TableLayout { base: pointers.address, is_signed: true, ..pointers };
            // A literal pool after a tail call may hold one word that looks right.
            [pointers, distances]
                .map(|layout| function.targets(layout))
                .into_iter()
                .find(|targets| targets.len() > 1)?
        }
    };
    Some(targets.into_iter().map(|target| (target, target)).collect::<BTreeMap<_, _>>()).filter(|arms| !arms.is_empty())
}

/// The jump lands on one of a row of branch instructions.
fn of_branches(function: &FunctionCode<'_>, jump: &StaticInstruction) -> Option<BTreeMap<Offset, Offset>> {
    // An A32 jump adds to a PC that is two instructions ahead. In Thumb the row is aligned.
    let start = if jump.isa == Isa::A32 { jump.offset + 8 } else { Offset(jump.end().0.next_multiple_of(4)) };
    let arms = function.instructions.range(start..).map_while(|(&offset, StaticInstruction { decoded, .. })| {
        let is_slot = decoded.kind == Kind::Jump && !decoded.conditional && decoded.length == 4;
        Some((offset, Offset(offset.0.wrapping_add_signed(decoded.target.filter(|_| is_slot)?.into()))))
    });
    Some(arms.collect::<BTreeMap<_, _>>()).filter(|arms| arms.len() > 1)
}
