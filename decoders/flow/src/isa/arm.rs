//! What the three Arm instruction sets have in common.

use super::{Instruction, Kind};

/// Hands the instructions of `code` to `visit` until it returns false or one is cut short.
pub(super) fn scan(
    mut code: &[u8],
    decode: impl Fn(&[u8]) -> Option<Instruction>,
    mut visit: impl FnMut(Instruction) -> bool,
) {
    while let Some(instruction) = decode(code).filter(|instruction| visit(*instruction)) {
        code = &code[instruction.length.into()..];
    }
}

pub(super) fn is(word: u32, mask: u32, pattern: u32) -> bool {
    word & mask == pattern
}

/// The lowest `bits` bits of `field`, as a signed number.
pub(super) fn signed(field: u32, bits: u32) -> i32 {
    (field << (32 - bits)) as i32 >> (32 - bits)
}

pub(super) fn direct(length: u8, kind: Kind, conditional: bool, target: i32) -> Instruction {
    Instruction { length, kind, conditional, target: Some(target) }
}

pub(super) fn indirect(length: u8, kind: Kind, conditional: bool) -> Instruction {
    Instruction { length, kind, conditional, target: None }
}

/// An instruction that does not branch.
pub(super) fn other(length: u8, kind: Kind) -> Instruction {
    indirect(length, kind, false)
}

/// The 32-bit barriers, by the field that tells DSB, DMB and ISB apart.
pub(super) fn barrier(word: u32) -> Kind {
    match word >> 4 & 0xf {
        4 | 5 => Kind::Barrier,
        6 => Kind::Synchronize,
        _ => Kind::Plain,
    }
}

/// The older barriers, which are writes to register 7 of coprocessor 15.
pub(super) fn coprocessor_barrier(word: u32) -> Kind {
    match word & 0x0fff_0fff {
        0x0e07_0f9a | 0x0e07_0fba => Kind::Barrier,
        0x0e07_0f95 => Kind::Synchronize,
        _ => Kind::Plain,
    }
}
