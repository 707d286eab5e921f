//! How A64 code gets from a table to a target. The encodings are those of the Arm Architecture Reference Manual.

use super::TrackedValue::{Address, Entry, Index};
use super::{TableLayout, TrackedValues, ValuePlace};

const STACK_POINTER: usize = 31;
const FRAME_POINTER: usize = 29;

/// Applies the instruction at the start of `code`. For a jump through a table, returns that.
pub fn step(values: &mut TrackedValues, code: &[u8], address: u64) -> Option<TableLayout> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let field = |low: u32, bits: u32| u64::from(word >> low & ((1 << bits) - 1));
    let [target, first, second] = [0, 5, 16].map(|low| field(low, 5) as usize);
    let [in_target, in_first, in_second] = [target, first, second].map(|it| values.get(ValuePlace::register(it)));
    let slot = ValuePlace { register: first, displacement: Some(field(10, 12)) };
    let is_on_stack = matches!(first, STACK_POINTER | FRAME_POINTER);
    let distance = ((field(5, 19) << 2 | field(29, 2)) << 43) as i64 >> 43;
    let result = match (in_first, in_second) {
        // BR.
        (Some(Entry(layout)), _) if is(0xffff_fc1f, 0xd61f_0000) => return Some(layout),
        // B.cond. The index is in range on the side that leads to the jump, and is not used on the other.
        _ if is(0xff00_0010, 0x5400_0000) => {
            let (register, limit) = values.compared.take()?;
            let length = match field(1, 3) {
                0b001 => limit,
                0b100 => limit + 1,
                _ => return None,
            };
            let slot = values.spilled.filter(|(spilled, _)| *spilled == register).map(|(_, slot)| slot);
            slot.into_iter().chain([ValuePlace::register(register)]).for_each(|it| values.set(it, Some(Index(length))));
            return None;
        }
        // CMP and SUBS with a number.
        _ if is(0x7fc0_0000, 0x7100_0000) => {
            values.compared = Some((first, field(10, 12)));
            values.set(ValuePlace::register(target), None);
            return None;
        }
        // The same with a register.
        _ if is(0x7f00_0000, 0x6b00_0000) => {
            values.compared = None;
            None
        }
        // STR and LDR of 64 bits.
        _ if is(0xffc0_0000, 0xf900_0000) && is_on_stack => {
            values.set(slot, in_target);
            values.spilled = Some((target, slot));
            return None;
        }
        _ if is(0xffc0_0000, 0xf940_0000) && is_on_stack => values.get(slot),
        // Other branches and stores, and what writes to a vector register.
        _ if is(0x1c00_0000, 0x1400_0000) || is(0x3ac0_0000, 0x3800_0000) || is(0x3a40_0000, 0x2800_0000) => {
            return None;
        }
        _ if is(0x0c00_0000, 0x0c00_0000) => return None,
        // ADR and ADRP.
        _ if is(0x9f00_0000, 0x1000_0000) => Some(Address(address.wrapping_add_signed(distance))),
        _ if is(0x9f00_0000, 0x9000_0000) => Some(Address((address & !0xfff).wrapping_add_signed(distance << 12))),
        // ADD with a number.
        (Some(Address(page)), _) if is(0xffc0_0000, 0x9100_0000) => Some(Address(page.wrapping_add(field(10, 12)))),
        // MOV, and AND and UBFX that keep some low bits.
        _ if is(0x7fe0_ffe0, 0x2a00_03e0) => in_second,
        _ if is(0x7f80_0000, 0x5300_0000) || is(0x7fbf_0000, 0x1200_0000) => {
            let bits = (field(10, 6) + 1).checked_sub(field(16, 6)).filter(|bits| (1..=16).contains(bits));
            let checked = if let (Some(Index(length)), 0) = (in_first, field(16, 6)) { length } else { u64::MAX };
            bits.map(|bits| Index(checked.min(1 << bits)))
        }
        // A load with an index.
        (Some(Address(table)), index) if is(0x3f20_0c00, 0x3820_0800) => Some(Entry(TableLayout {
            is_signed: field(23, 1) != 0,
            length: if let Some(Index(length)) = index { Some(length) } else { None },
            ..TableLayout::of_pointers(table, 1 << field(30, 2))
        })),
        // ADD with a shifted register, and with an extended one.
        (Some(Address(base)), Some(Entry(layout))) | (Some(Entry(layout)), Some(Address(base)))
            if is(0xffe0_0000, 0x8b00_0000) =>
        {
            Some(Entry(TableLayout { base, shift: field(10, 6) as u8, ..layout }))
        }
        (Some(Address(base)), Some(Entry(layout))) if is(0xffe0_0000, 0x8b20_0000) => {
            Some(Entry(TableLayout { base, shift: field(10, 3) as u8, is_signed: field(15, 1) != 0, ..layout }))
        }
        _ => None,
    };
    values.spilled.take_if(|(spilled, _)| *spilled == target);
    values.set(ValuePlace::register(target), result);
    None
}
