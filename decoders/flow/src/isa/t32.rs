//! T32 instructions, with the loops of Armv8.1-M.
//!
//! An IT block can give any branch a condition. That is not tracked, since the trace has an atom for each branch anyway.

use super::arm::{barrier, coprocessor_barrier, direct, indirect, is, other, signed};
use super::{Instruction, Kind};

/// The program counter reads this far ahead of an instruction.
const AHEAD: i32 = 4;

pub(super) fn decode(code: &[u8]) -> Option<Instruction> {
    let half = |at: usize| Some(u32::from(u16::from_le_bytes(*code.get(at..)?.first_chunk()?)));
    let first = half(0)?;
    Some(if first < 0xe800 { narrow(first) } else { wide(first << 16 | half(2)?) })
}

fn narrow(half: u32) -> Instruction {
    match half >> 8 {
        0xd0..=0xdd => direct(2, Kind::Jump, true, AHEAD + (signed(half, 8) << 1)),
        0xe0..=0xe7 => direct(2, Kind::Jump, false, AHEAD + (signed(half, 11) << 1)),
        // CBZ and CBNZ.
        0xb1 | 0xb3 | 0xb9 | 0xbb => direct(2, Kind::Jump, true, AHEAD + (half >> 3 & 0x40 | half >> 2 & 0x3e) as i32),
        0x47 if half & 0x80 != 0 => indirect(2, Kind::Call, false),
        // POP; BX LR; MOV PC, LR.
        0xbd => indirect(2, Kind::Return, false),
        _ if is(half, 0xfff8, 0x4770) || half == 0x46f7 => indirect(2, Kind::Return, false),
        // BX; ADD and MOV to the PC.
        0x47 => indirect(2, Kind::RegisterJump, false),
        0x44 | 0x46 if is(half, 0x87, 0x87) => indirect(2, Kind::RegisterJump, false),
        _ if is(half, 0xffef, 0xbf20) => other(2, Kind::Wait),
        _ => Instruction::plain(2),
    }
}

fn wide(word: u32) -> Instruction {
    if let Some(branch) = wide_direct(word) {
        branch
    } else if let Some(kind) = writes_program_counter(word) {
        indirect(4, kind, false)
    } else if is(word, 0xffff_ff00, 0xf3bf_8f00) {
        other(4, barrier(word))
    } else if is(word, 0xffff_fffe, 0xf3af_8002) {
        other(4, Kind::Wait)
    } else {
        other(4, if word >> 28 == 0xe { coprocessor_barrier(word) } else { Kind::Plain })
    }
}

fn wide_direct(word: u32) -> Option<Instruction> {
    if !is(word, 0xf800_8000, 0xf000_8000) {
        return None;
    }
    let (sign, j1, j2, low) = (word >> 26 & 1, word >> 13 & 1, word >> 11 & 1, word & 0x7ff);
    let near = signed(sign << 19 | j2 << 18 | j1 << 17 | (word >> 16 & 0x3f) << 11 | low, 20) << 1;
    let (i1, i2) = (j1 ^ sign ^ 1, j2 ^ sign ^ 1);
    let far = signed(sign << 23 | i1 << 22 | i2 << 21 | (word >> 16 & 0x3ff) << 11 | low, 24) << 1;
    match word & 0x5000 {
        0x0000 => (!is(word, 0x0380_0000, 0x0380_0000)).then(|| direct(4, Kind::Jump, true, AHEAD + near)),
        0x1000 => Some(direct(4, Kind::Jump, false, AHEAD + far)),
        0x5000 => Some(direct(4, Kind::Call, false, AHEAD + far)),
        _ if word & 1 == 0 => Some(direct(4, Kind::ExchangeCall, false, AHEAD + far)),
        _ => low_overhead_loop(word),
    }
}

fn low_overhead_loop(word: u32) -> Option<Instruction> {
    let distance = ((word & 0x7fe) << 1 | word >> 10 & 2) as i32;
    match word & 0xffff_f001 {
        // LE with a count, and LETP; LE without.
        0xf00f_c001 | 0xf01f_c001 => Some(direct(4, Kind::Jump, true, AHEAD - distance)),
        0xf02f_c001 => Some(direct(4, Kind::Jump, false, AHEAD - distance)),
        // WLS and WLSTP.
        _ => (is(word, 0xfff0_f001, 0xf040_c001) || is(word, 0xffc0_f001, 0xf000_c001))
            .then(|| direct(4, Kind::Jump, true, AHEAD + distance)),
    }
}

fn writes_program_counter(word: u32) -> Option<Kind> {
    // RFEDB; RFEIA; SUBS PC, LR, of which ERET is one.
    if is(word, 0xffd0_0000, 0xe810_0000) || is(word, 0xffd0_0000, 0xe990_0000) || is(word, 0xfff0_d000, 0xf3d0_8000) {
        return Some(Kind::InterruptReturn);
    }
    // POP with one register and with several.
    if is(word, 0xffff_ff00, 0xf85d_fb00) || is(word, 0xffff_8000, 0xe8bd_8000) {
        return Some(Kind::Return);
    }
    const JUMPS: [(u32, u32); 8] = [
        (0xfff0_d000, 0xf3c0_8000), // BXJ
        (0xfff0_ffe0, 0xe8d0_f000), // TBB, TBH
        (0xfff0_f000, 0xf8d0_f000), // LDR, with a long offset
        (0xff7f_f000, 0xf85f_f000), // LDR, of a literal
        (0xfff0_f800, 0xf850_f800), // LDR, with a short offset
        (0xfff0_ffc0, 0xf850_f000), // LDR, with a register
        (0xffd0_8000, 0xe890_8000), // LDMIA
        (0xffd0_8000, 0xe910_8000), // LDMDB
    ];
    // CLRM is an LDMIA from the PC.
    let clears_registers = word >> 16 == 0xe89f;
    (JUMPS.iter().any(|&(mask, pattern)| is(word, mask, pattern)) && !clears_registers).then_some(Kind::RegisterJump)
}

#[cfg(test)]
mod tests {
    use crate::{Isa, Kind};

    #[track_caller]
    fn check(halves: &[u16], kind: Kind, conditional: bool, target: Option<i32>) {
        let code: Vec<u8> = halves.iter().flat_map(|half| half.to_le_bytes()).collect();
        let found = Isa::T32.decode(&code).unwrap();
        let expected = (code.len() as u8, kind, conditional, target);
        assert_eq!((found.length, found.kind, found.conditional, found.target), expected);
    }

    #[test]
    fn direct_branches() {
        check(&[0xe7fe], Kind::Jump, false, Some(0)); // b .
        check(&[0xd1fc], Kind::Jump, true, Some(-4)); // bne
        check(&[0xbb08], Kind::Jump, true, Some(0x46)); // cbnz
        check(&[0xf47f, 0xaffe], Kind::Jump, true, Some(0)); // bne.w .
        check(&[0xf001, 0xb800], Kind::Jump, false, Some(0x1004)); // b.w
        check(&[0xf7ff, 0xfffe], Kind::Call, false, Some(0)); // bl .
        check(&[0xf000, 0xe804], Kind::ExchangeCall, false, Some(12)); // blx
    }

    #[test]
    fn loops_of_armv8_1_m() {
        check(&[0xf00f, 0xc805], Kind::Jump, true, Some(-6)); // le lr
        check(&[0xf02f, 0xc005], Kind::Jump, false, Some(-4)); // le
        check(&[0xf042, 0xc007], Kind::Jump, true, Some(16)); // wls lr, r2
        check(&[0xf042, 0xe001], Kind::Plain, false, None); // dls lr, r2
    }

    #[test]
    fn writes_to_the_program_counter() {
        check(&[0x4770], Kind::Return, false, None); // bx lr
        check(&[0xbd10], Kind::Return, false, None); // pop {r4, pc}
        check(&[0xe8bd, 0x81f0], Kind::Return, false, None); // pop.w {r4-r8, pc}
        check(&[0x4798], Kind::Call, false, None); // blx r3
        check(&[0x449f], Kind::RegisterJump, false, None); // add pc, r3
        check(&[0xe8df, 0xf003], Kind::RegisterJump, false, None); // tbb [pc, r3]
        check(&[0xf3de, 0x8f00], Kind::InterruptReturn, false, None); // eret
    }

    #[test]
    fn other_instructions() {
        check(&[0xdf00], Kind::Plain, false, None); // svc
        check(&[0xbf30], Kind::Wait, false, None); // wfi
        check(&[0xf3bf, 0x8f6f], Kind::Synchronize, false, None); // isb
        check(&[0xf3bf, 0x8f4f], Kind::Barrier, false, None); // dsb
        check(&[0xe89f, 0x800f], Kind::Plain, false, None); // clrm {r0-r3, apsr}
        assert_eq!(Isa::T32.decode(&[0xff, 0xf7]), None);
    }
}
