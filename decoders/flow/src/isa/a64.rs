//! A64 instructions, classified as the trace architecture's table of P0 instructions does.

use super::arm::{direct, indirect, is, other, signed};
use super::{Instruction, Kind};

pub(super) fn decode(code: &[u8]) -> Option<Instruction> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    if word >> 16 == 0 {
        return Some(other(4, Kind::Undefined));
    }
    // Branches and system instructions share one major group, so one test passes over all the rest.
    Some(if is(word, 0x1c00_0000, 0x1400_0000) { classify(word) } else { Instruction::plain(4) })
}

fn classify(word: u32) -> Instruction {
    let reach = |lowest: u32, bits: u32| signed(word >> lowest, bits) << 2;
    match word >> 24 {
        0x14..=0x17 => direct(4, Kind::Jump, false, reach(0, 26)),
        0x94..=0x97 => direct(4, Kind::Call, false, reach(0, 26)),
        // B.cond and BC.cond; CBZ and CBNZ.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => direct(4, Kind::Jump, true, reach(5, 19)),
        // TBZ and TBNZ.
        0x36 | 0x37 | 0xb6 | 0xb7 => direct(4, Kind::Jump, true, reach(5, 14)),
        0x74 | 0x75 | 0xf4 | 0xf5 if compares_and_branches(word) => direct(4, Kind::Jump, true, reach(5, 9)),
        // RETAASPPC and RETABSPPC with a label.
        0x55 if is(word, 0x00c0_001f, 0x0000_001f) => indirect(4, Kind::Return, false),
        0xd6 | 0xd7 => through_register(word).map_or(Instruction::plain(4), |kind| indirect(4, kind, false)),
        0xd5 => other(4, system(word)),
        _ => Instruction::plain(4),
    }
}

/// CB, CBB and CBH of FEAT_CMPBR.
fn compares_and_branches(word: u32) -> bool {
    matches!((word >> 24, word >> 14 & 3), (0x74, 0 | 2 | 3) | (0xf4, 0) | (0x75 | 0xf5, 0 | 2))
}

fn through_register(word: u32) -> Option<Kind> {
    // BR and BLR: plain, authenticated with a modifier, and authenticated with zero.
    if is(word, 0xffdf_fc1f, 0xd61f_0000) || is(word, 0xffdf_f800, 0xd71f_0800) || is(word, 0xffdf_f81f, 0xd61f_081f) {
        Some(if word & 1 << 21 != 0 { Kind::Call } else { Kind::RegisterJump })
    // RET; RETAA and RETAB, with their FEAT_PAuth_LR forms.
    } else if is(word, 0xffff_fc1f, 0xd65f_0000) || is(word, 0xffff_fbe0, 0xd65f_0be0) {
        Some(Kind::Return)
    // ERET; ERETAA and ERETAB; TEXIT.
    } else if word == 0xd69f_03e0 || is(word, 0xffff_fbff, 0xd69f_0bff) || is(word, 0xffff_fbff, 0xd6ff_03e0) {
        Some(Kind::InterruptReturn)
    } else {
        None
    }
}

fn system(word: u32) -> Kind {
    // ISB; TSTART.
    if is(word, 0xffff_f0ff, 0xd503_30df) || is(word, 0xffff_ffe0, 0xd523_3060) {
        Kind::Synchronize
    // WFE and WFI; WFET and WFIT.
    } else if is(word, 0xffff_ffdf, 0xd503_205f) || is(word, 0xffff_ffc0, 0xd503_1000) {
        Kind::Wait
    } else {
        // Only PTM traces DMB and DSB, and no core with a PTM runs A64.
        Kind::Plain
    }
}

#[cfg(test)]
mod tests {
    use crate::{Isa, Kind};

    #[track_caller]
    fn check(word: u32, kind: Kind, conditional: bool, target: Option<i32>) {
        let found = Isa::A64.decode(&word.to_le_bytes()).unwrap();
        assert_eq!((found.length, found.kind, found.conditional, found.target), (4, kind, conditional, target));
    }

    #[test]
    fn direct_branches() {
        check(0x17ff_ffff, Kind::Jump, false, Some(-4)); // b
        check(0x9400_0400, Kind::Call, false, Some(0x1000)); // bl
        check(0x54ff_ffc1, Kind::Jump, true, Some(-8)); // b.ne
        check(0x5400_0050, Kind::Jump, true, Some(8)); // bc.eq
        check(0xb500_0083, Kind::Jump, true, Some(16)); // cbnz
        check(0x3607_ffe0, Kind::Jump, true, Some(-4)); // tbz
        check(0xf4c1_3fe0, Kind::Jump, true, Some(-4)); // cbeq x0, x1
        check(0x7401_8040, Kind::Jump, true, Some(8)); // cbbgt w0, w1
    }

    #[test]
    fn indirect_branches() {
        for (words, kind) in [
            (&[0xd61f_0220, 0xd71f_0a30, 0xd61f_083f][..], Kind::RegisterJump), // br, braa, braaz
            (&[0xd63f_0020, 0xd73f_0c22, 0xd63f_0c3f], Kind::Call),             // blr, blrab, blrabz
            (&[0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fe1, 0x5500_003f], Kind::Return), // ret, retaa, retabsppcr, retaasppc
            (&[0xd69f_03e0, 0xd69f_0fff, 0xd6ff_03e0], Kind::InterruptReturn),  // eret, eretab, texit
        ] {
            words.iter().for_each(|&word| check(word, kind, false, None));
        }
    }

    #[test]
    fn system_instructions() {
        check(0xd503_3fdf, Kind::Synchronize, false, None); // isb
        check(0xd523_3060, Kind::Synchronize, false, None); // tstart
        check(0xd503_207f, Kind::Wait, false, None); // wfi
        check(0xd503_1000, Kind::Wait, false, None); // wfet
        check(0xd400_0001, Kind::Plain, false, None); // svc
        check(0xd503_3bbf, Kind::Plain, false, None); // dmb ish
        check(0x0000_0000, Kind::Undefined, false, None); // udf #0
        assert_eq!(Isa::A64.decode(&[0x1f, 0x20, 0x03]), None);
    }
}
