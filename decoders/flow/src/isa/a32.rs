//! A32 instructions. Any that writes the program counter is a branch.

use super::arm::{barrier, coprocessor_barrier, direct, indirect, is, other, signed};
use super::{Instruction, Kind};

/// The program counter reads this far ahead of an instruction.
const AHEAD: i32 = 8;

pub(super) fn decode(code: &[u8]) -> Option<Instruction> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let reach = AHEAD + (signed(word, 24) << 2);
    let conditional = word >> 28 < 0xe;
    Some(if is(word, 0xfe00_0000, 0xfa00_0000) {
        direct(4, Kind::ExchangeCall, false, reach + (word >> 23 & 2) as i32)
    } else if word >> 28 == 0xf {
        unconditional(word)
    } else if is(word, 0x0e00_0000, 0x0a00_0000) {
        direct(4, if word & 1 << 24 != 0 { Kind::Call } else { Kind::Jump }, conditional, reach)
    } else if let Some(kind) = writes_program_counter(word) {
        indirect(4, kind, conditional)
    } else if is(word, 0x0fff_fffe, 0x0320_f002) {
        other(4, Kind::Wait)
    } else {
        other(4, coprocessor_barrier(word))
    })
}

fn unconditional(word: u32) -> Instruction {
    // RFE.
    if is(word, 0xfe50_0000, 0xf810_0000) {
        indirect(4, Kind::InterruptReturn, false)
    } else {
        other(4, if is(word, 0xfff0_0000, 0xf570_0000) { barrier(word) } else { Kind::Plain })
    }
}

fn writes_program_counter(word: u32) -> Option<Kind> {
    // BX LR; MOV PC, LR; POP with one register and with several.
    let returns = matches!(word & 0x0fff_ffff, 0x012f_ff1e | 0x01a0_f00e)
        || is(word, 0x0fff_f000, 0x049d_f000)
        || is(word, 0x0fff_8000, 0x08bd_8000);
    // BX; BXJ; LDM; LDR with an immediate and with a register.
    let jumps = is(word, 0x0ff0_00f0, 0x0120_0010)
        || is(word, 0x0ff0_00f0, 0x0120_0020)
        || is(word, 0x0e10_8000, 0x0810_8000)
        || is(word, 0x0e50_f000, 0x0410_f000)
        || is(word, 0x0e50_f010, 0x0610_f000);
    // Where the destination field reads PC, these are no data processing: comparisons, with which hints and moves
    // to status registers share their encodings, and multiplies and exclusive accesses.
    let is_other = is(word, 0x0180_0000, 0x0100_0000) || is(word, 0x0200_0090, 0x0000_0090);
    if is(word, 0x0ff0_00f0, 0x0120_0030) {
        Some(Kind::Call)
    } else if is(word, 0x0fff_ffff, 0x0160_006e) {
        Some(Kind::InterruptReturn)
    } else if returns {
        Some(Kind::Return)
    } else {
        (jumps || is(word, 0x0c00_f000, 0x0000_f000) && !is_other).then_some(Kind::RegisterJump)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Isa, Kind};

    #[track_caller]
    fn check(word: u32, kind: Kind, conditional: bool, target: Option<i32>) {
        let found = Isa::A32.decode(&word.to_le_bytes()).unwrap();
        assert_eq!((found.length, found.kind, found.conditional, found.target), (4, kind, conditional, target));
    }

    #[test]
    fn direct_branches() {
        check(0xeaff_fffe, Kind::Jump, false, Some(0)); // b .
        check(0x1a00_0001, Kind::Jump, true, Some(12)); // bne
        check(0x0b00_0000, Kind::Call, true, Some(8)); // bleq
        check(0xfb00_0001, Kind::ExchangeCall, false, Some(14)); // blx
    }

    #[test]
    fn writes_to_the_program_counter() {
        check(0x012f_ff1e, Kind::Return, true, None); // bxeq lr
        check(0xe8bd_8010, Kind::Return, false, None); // pop {r4, pc}
        check(0xe49d_f004, Kind::Return, false, None); // pop {pc}
        check(0xe12f_ff33, Kind::Call, false, None); // blx r3
        check(0xe5bc_f004, Kind::RegisterJump, false, None); // ldr pc, [ip, #4]!
        check(0x908f_f100, Kind::RegisterJump, true, None); // addls pc, pc, r0, lsl #2
        check(0xe25e_f004, Kind::RegisterJump, false, None); // subs pc, lr, #4
        check(0xf8bd_0a00, Kind::InterruptReturn, false, None); // rfeia sp!
        check(0xe160_006e, Kind::InterruptReturn, false, None); // eret
    }

    #[test]
    fn lookalikes_are_no_branches() {
        check(0xe320_f000, Kind::Plain, false, None); // nop
        check(0xe129_f000, Kind::Plain, false, None); // msr CPSR_fc, r0
        check(0xe180_fc91, Kind::Plain, false, None); // stl r1, [r0]
        check(0xf5d0_f000, Kind::Plain, false, None); // pld [r0]
        check(0xe320_f003, Kind::Wait, false, None); // wfi
        check(0xf57f_f05b, Kind::Barrier, false, None); // dmb ish
        check(0xf57f_f06f, Kind::Synchronize, false, None); // isb
        check(0xee07_0f95, Kind::Synchronize, false, None); // mcr p15, 0, r0, c7, c5, 4
    }
}
