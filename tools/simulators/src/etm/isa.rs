//! Which instructions are waypoints (P0 instructions) in A64, A32 and T32.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Isa {
    A64,
    A32,
    T32,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Plain,
    Branch { indirect: bool, link: bool, conditional: bool },
    Isb,
    Svc,
}

fn direct(link: bool, conditional: bool) -> Kind {
    Kind::Branch { indirect: false, link, conditional }
}

fn indirect(link: bool, conditional: bool) -> Kind {
    Kind::Branch { indirect: true, link, conditional }
}

impl Isa {
    /// A wide T32 opcode has its first halfword in the upper 16 bits.
    pub fn size(self, opcode: u32) -> u64 {
        if self == Isa::T32 && opcode <= 0xffff { 2 } else { 4 }
    }

    /// The kind of each instruction in a straight run of them.
    pub fn classify(self, opcodes: &[u32]) -> Vec<Kind> {
        let mut it_left = 0;
        let kind = |&op: &u32| match self {
            Isa::A64 => a64(op),
            Isa::A32 => a32(op),
            Isa::T32 => {
                let in_it = it_left > 0;
                it_left -= u32::from(in_it);
                if op >> 8 == 0xbf && op & 0xf != 0 {
                    it_left = 4 - op.trailing_zeros();
                }
                if op <= 0xffff { t32_narrow(op, in_it) } else { t32_wide(op, in_it) }
            }
        };
        opcodes.iter().map(kind).collect()
    }
}

fn a64(op: u32) -> Kind {
    if op & 0x7c00_0000 == 0x1400_0000 {
        direct(op >> 31 == 1, false) // B, BL
    } else if op >> 24 == 0x54 || op & 0x7c00_0000 == 0x3400_0000 {
        direct(false, true) // B.cond, CBZ, CBNZ, TBZ, TBNZ
    } else if op >> 25 == 0x6b {
        indirect((op >> 21) & 7 == 1, false) // BR, BLR, RET and their authenticating forms
    } else if op & 0xffff_f0ff == 0xd503_30df {
        Kind::Isb
    } else if op & 0xffe0_001f == 0xd400_0001 {
        Kind::Svc
    } else {
        Kind::Plain
    }
}

fn a32(op: u32) -> Kind {
    let class = (op >> 25) & 7;
    if op >> 28 == 15 {
        return match class {
            5 => direct(true, false), // BLX label
            _ if op >> 4 == 0x0f57_ff06 => Kind::Isb,
            _ => Kind::Plain,
        };
    }
    let conditional = op >> 28 != 14;
    let bit = |n: u32| (op >> n) & 1 == 1;
    let to_pc = (op >> 12) & 15 == 15;
    let compare_or_misc = (op >> 23) & 3 == 2;
    match class {
        0 if op & 0x0fff_ffd0 == 0x012f_ff10 => indirect(bit(5), conditional), // BX, BLX
        0 if bit(7) && bit(4) => Kind::Plain, // multiplies, exclusives, halfword transfers
        0 | 1 if to_pc && !compare_or_misc => indirect(false, conditional),
        3 if bit(4) => Kind::Plain,                                // media
        2 | 3 if to_pc && bit(20) => indirect(false, conditional), // LDR pc
        4 if bit(20) && bit(15) => indirect(false, conditional),   // LDM with pc
        5 => direct(bit(24), conditional),
        7 if bit(24) => Kind::Svc,
        _ => Kind::Plain,
    }
}

fn t32_narrow(op: u32, in_it: bool) -> Kind {
    match op >> 8 {
        0xd0..=0xdd | 0xb1 | 0xb3 | 0xb9 | 0xbb => direct(false, true), // B<c>, CBZ, CBNZ
        0xdf => Kind::Svc,
        0xe0..=0xe7 => direct(false, in_it),
        0x47 => indirect(op & 0x80 != 0, in_it),                    // BX, BLX
        0xbd => indirect(false, in_it),                             // POP with pc
        0x44 | 0x46 if op & 0x87 == 0x87 => indirect(false, in_it), // ADD pc, MOV pc
        _ => Kind::Plain,
    }
}

fn t32_wide(op: u32, in_it: bool) -> Kind {
    if op & 0xf800_8000 == 0xf000_8000 {
        return match op & 0x5000 {
            0 if op >> 4 == 0x0f3b_f8f6 => Kind::Isb,
            0 if (op >> 23) & 7 == 7 => Kind::Plain, // hints, barriers, status registers
            0 => direct(false, true),
            form => direct(form & 0x4000 != 0, in_it),
        };
    }
    let table = op & 0xfff0_ffe0 == 0xe8d0_f000;
    let load = op & 0xff70_f000 == 0xf850_f000;
    let load_many = matches!(op & 0xffd0_8000, 0xe890_8000 | 0xe910_8000);
    if table || load || load_many { indirect(false, in_it) } else { Kind::Plain }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a64_waypoints() {
        let (bl, b_eq, cbz, blr, ret, isb, svc, nop) =
            (0x9400_0001, 0x5400_0020, 0xb400_0020, 0xd63f_0020, 0xd65f_03c0, 0xd503_3fdf, 0xd400_0001, 0xd503_201f);
        assert_eq!(
            Isa::A64.classify(&[bl, b_eq, cbz]),
            [direct(true, false), direct(false, true), direct(false, true)]
        );
        assert_eq!(Isa::A64.classify(&[blr, ret]), [indirect(true, false), indirect(false, false)]);
        assert_eq!(Isa::A64.classify(&[isb, svc, nop]), [Kind::Isb, Kind::Svc, Kind::Plain]);
    }

    #[test]
    fn a32_writes_to_the_pc_are_indirect_branches() {
        let (pop_pc, mov_pc_lr, bxeq_lr, push_lr) = (0xe8bd_8010, 0xe1a0_f00e, 0x012f_ff1e, 0xe92d_4010);
        let expected = [indirect(false, false), indirect(false, false), indirect(false, true), Kind::Plain];
        assert_eq!(Isa::A32.classify(&[pop_pc, mov_pc_lr, bxeq_lr, push_lr]), expected);
    }

    #[test]
    fn a_t32_branch_is_conditional_only_inside_an_it_block() {
        let (it_eq, bx_lr) = (0xbf08, 0x4770);
        assert_eq!(
            Isa::T32.classify(&[it_eq, bx_lr, bx_lr]),
            [Kind::Plain, indirect(false, true), indirect(false, false)]
        );
    }
}
