//! What A64, A32 and T32 instructions do to the stack pointer and to return addresses.
//!
//! Only those that can carry an address are decoded. Any other leaves what is known of its register as it was.

use unspool_flow::{Isa, Kind};

use super::provenance::DataMove::{Branch, Compute, Load, Store};
use super::provenance::{DataMove, RegisterSet, StackRegisters};

const A64_SP: RegisterSet = 1 << 31;
const SP: RegisterSet = 1 << 13;
const LR: RegisterSet = 1 << 14;

pub fn registers(isa: Isa) -> StackRegisters {
    match isa {
        Isa::A64 => StackRegisters { stack_pointer: A64_SP, frame_pointers: 1 << 29, base_pointers: 1 << 19 },
        _ => StackRegisters { stack_pointer: SP, frame_pointers: 1 << 7 | 1 << 11, base_pointers: 1 << 6 },
    }
}

/// The instruction at the start of `code` and its size. The first half of a wide T32 instruction is the upper.
#[inline]
fn fetch(isa: Isa, code: &[u8]) -> Option<(u32, usize)> {
    let first = u16::from_le_bytes(*code.first_chunk()?);
    if isa == Isa::T32 && first < 0xe800 {
        return Some((first.into(), 2));
    }
    let word = u32::from_le_bytes(*code.first_chunk()?);
    Some((if isa == Isa::T32 { word.rotate_left(16) } else { word }, 4))
}

#[inline]
fn data_move(isa: Isa, code: &[u8]) -> Option<DataMove> {
    match (isa, fetch(isa, code)?) {
        (Isa::A64, (word, _)) => a64(word),
        (Isa::A32, (word, _)) => a32(word),
        (_, (half, 2)) => t32_narrow(half),
        (_, (word, _)) => t32_wide(word),
    }
}

/// The code from each instruction on.
fn instructions(isa: Isa, code: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(code), move |rest| rest.get(fetch(isa, rest)?.1..)).filter(|rest| !rest.is_empty())
}

/// Whether the instruction at the start of `code` sets the stack pointer, and not from itself or a frame pointer.
#[inline]
pub fn may_load_stack_pointer(isa: Isa, code: &[u8]) -> bool {
    let StackRegisters { stack_pointer, frame_pointers, .. } = registers(isa);
    matches!(data_move(isa, code), Some(Compute { to, from } | Load { to, base: from })
        if to & stack_pointer != 0 && from & (stack_pointer | frame_pointers) == 0)
}

pub fn moves(isa: Isa, code: &[u8]) -> Vec<DataMove> {
    let branches = |code| isa.decode(code).is_some_and(|instruction| instruction.kind != Kind::Plain);
    let steps = instructions(isa, code).flat_map(|code| [data_move(isa, code), branches(code).then_some(Branch)]);
    steps.flatten().collect()
}

/// Whether the block ends in a POP of the PC from a word that the instruction before it stored, and not from LR.
///
/// In A64 it is a RET just after an offset was added to x30. A value that is only moved there is the real return
/// address, kept elsewhere, as often as not.
pub fn stores_return_address(isa: Isa, block: &[u8]) -> bool {
    let words = instructions(isa, block).filter_map(|code| fetch(isa, code));
    let (before, last) = words.fold((0, 0), |(_, before), (word, _)| (before, word));
    let (slot, source) = match isa {
        Isa::A64 => return before & 0xff80_03ff == 0x9100_03de && last == 0xd65f_03c0,
        // STR to the stack; PUSH of one register.
        Isa::A32 if before & 0xffff_0000 == 0xe58d_0000 => ((before & 0xfff) / 4, field(before, 12, 4)),
        Isa::A32 if before & 0xffff_0fff == 0xe52d_0004 => (0, field(before, 12, 4)),
        Isa::T32 if before >> 11 == 0b10010 => (before & 0xff, field(before, 8, 3)),
        Isa::T32 if before >> 8 == 0xb4 && (before & 0xff).is_power_of_two() => (0, before & 0xff),
        _ => return false,
    };
    let others = match isa {
        Isa::A32 if last == 0xe49d_f004 => 0,
        Isa::A32 if last >> 15 == 0xe8bd_8000 >> 15 => last & 0x7fff,
        Isa::T32 if last >> 8 == 0xbd => last & 0xff,
        _ => return false,
    };
    slot == others.count_ones() && source != LR
}

/// Whether `code` starts with a branch to itself. A call that skips one never returns there: it only gives the return
/// predictor a harmless guess, as the entry trampoline of a kernel with KPTI does.
pub fn is_a64_speculation_trap(code: &[u8]) -> bool {
    fetch(Isa::A64, code).is_some_and(|(word, _)| word == 0x1400_0000)
}

/// Whether `code` is a RET after no more than a few hints and moves between registers.
pub fn a64_only_returns(code: &[u8]) -> bool {
    let is_hint_or_move = |word: &u32| word & 0xffff_f01f == 0xd503_201f || word & 0x7fe0_ffe0 == 0x2a00_03e0;
    let mut words = code.as_chunks().0.iter().take(4).map(|bytes| u32::from_le_bytes(*bytes));
    words.find(|word| !is_hint_or_move(word)) == Some(0xd65f_03c0)
}

/// The register that a field of the instruction names.
#[inline]
fn field(word: u32, shift: u32, bits: u32) -> RegisterSet {
    1 << (word >> shift & ((1 << bits) - 1))
}

#[inline]
fn transfer(loads: bool, registers: RegisterSet, base: RegisterSet) -> DataMove {
    if loads { Load { to: registers, base } } else { Store { from: registers, base } }
}

#[inline]
fn a64(word: u32) -> Option<DataMove> {
    let [d, n, a, m] = [0, 5, 10, 16].map(|shift| field(word, shift, 5));
    // In most places, 31 stands for zero.
    let plain = |registers: RegisterSet| registers & !A64_SP;
    let unless_flags = if word & 1 << 29 == 0 { d } else { plain(d) };
    Some(match word >> 24 {
        // `__builtin_eh_return` has in x4, or x5 since GCC 14, how far up the handler's frame is.
        _ if word & !(1 << 16) == 0x8b24_63ff => Compute { to: A64_SP, from: 0 },
        // ADD and SUB of an immediate and of an extended register; AND of an immediate.
        0x91 | 0xb1 | 0xd1 | 0xf1 => Compute { to: unless_flags, from: n },
        0x8b | 0xab | 0xcb | 0xeb if word & 1 << 21 != 0 => Compute { to: unless_flags, from: n | plain(m) },
        0x92 if word & 1 << 23 == 0 => Compute { to: d, from: plain(n) },
        // Other operations on two registers, with MOV and CSEL; on three; on one, with MOVK and bit fields.
        0x8a | 0x8b | 0xaa | 0xab | 0xca | 0xcb | 0xea | 0xeb | 0x9a => Compute { to: plain(d), from: plain(n | m) },
        0x9b => Compute { to: plain(d), from: plain(a) },
        0xd3 | 0x93 => Compute { to: plain(d), from: plain(n) },
        // MOVZ; ADR and ADRP; LDR of a literal.
        0x52 | 0xd2 | 0x10 | 0x30 | 0x50 | 0x70 | 0x90 | 0xb0 | 0xd0 | 0xf0 | 0x58 => Compute { to: plain(d), from: 0 },
        // LDR and STR; LDP and STP.
        0xf8 | 0xf9 if word & 1 << 23 == 0 => transfer(word & 1 << 22 != 0, plain(d), n),
        0xa8 | 0xa9 => transfer(word & 1 << 22 != 0, plain(d | a), n),
        // FMOV, by which GCC spills to vector registers.
        0x9e if word >> 16 == 0x9e66 => Load { to: plain(d), base: A64_SP },
        0x9e if word >> 16 == 0x9e67 => Store { from: plain(n), base: A64_SP },
        _ => return None,
    })
}

#[inline]
fn a32(word: u32) -> Option<DataMove> {
    let ([m, d, n], loads) = ([0, 12, 16].map(|shift| field(word, shift, 4)), word & 1 << 20 != 0);
    let (class, operation) = (word >> 25 & 7, word >> 21 & 15);
    Some(match class {
        _ if word >> 28 == 0xf => return None,
        // LDRD and STRD, among multiplies and the other transfers.
        0 if word & 0x0010_00d0 == 0xd0 => transfer(word & 0x20 == 0, d | d << 1, n),
        0 if word & 0x90 == 0x90 => return None,
        // Comparisons, with MOVW, MOVT and the instructions that share their encodings.
        0 | 1 if operation & 0xc == 8 => return None,
        // EOR, which unscrambles what `setjmp` saved.
        0 if operation == 1 => Compute { to: d, from: 0 },
        0 | 1 => {
            let is_move = operation & 0xd == 0xd;
            Compute { to: d, from: if is_move { 0 } else { n } | if class == 0 { m } else { 0 } }
        }
        2 => transfer(loads, d, n),
        3 if word & 0x10 == 0 => transfer(loads, d, n),
        4 => transfer(loads, word & 0xffff, n),
        _ => return None,
    })
}

#[inline]
fn t32_narrow(half: u32) -> Option<DataMove> {
    let ([d, n, m, upper], loads) = ([0, 3, 6, 8].map(|shift| field(half, shift, 3)), half & 1 << 11 != 0);
    let (any_d, any_m) = (1 << (half >> 4 & 8 | half & 7), field(half, 3, 4));
    Some(match half >> 8 {
        // Shifts, ADD and SUB; MOV of an immediate, LDR of a literal and ADR.
        0x18..=0x1b => Compute { to: d, from: n | m },
        0x00..=0x1f => Compute { to: d, from: n },
        0x20..=0x27 | 0x48..=0x4f | 0xa0..=0xa7 => Compute { to: upper, from: 0 },
        // ADD and MOV of any registers; ADD to the stack pointer.
        0x44 => Compute { to: any_d, from: any_d | any_m },
        0x46 => Compute { to: any_d, from: any_m },
        0xa8..=0xaf => Compute { to: upper, from: SP },
        0x50 | 0x51 | 0x58 | 0x59 | 0x60..=0x6f => transfer(loads, d, n),
        0x90..=0x9f => transfer(loads, upper, SP),
        0xb4 | 0xb5 | 0xbc | 0xbd => transfer(loads, half & 0xff, SP),
        0xc0..=0xcf => transfer(loads, half & 0xff, upper),
        _ => return None,
    })
}

#[inline]
fn t32_wide(word: u32) -> Option<DataMove> {
    let ([m, d, t, n], loads) = ([0, 8, 12, 16].map(|shift| field(word, shift, 4)), word & 1 << 20 != 0);
    Some(match word >> 20 {
        // LDM and STM; LDRD and STRD; LDR and STR.
        0xe88..=0xe8b | 0xe90..=0xe93 => transfer(loads, word & 0xffff, n),
        0xe86 | 0xe87 | 0xe8e | 0xe8f | 0xe94..=0xe97 | 0xe9c..=0xe9f => transfer(loads, t | d, n),
        0xf84 | 0xf85 | 0xf8c | 0xf8d => transfer(loads, t, n),
        // EOR, as in A32.
        0xea8 | 0xea9 => Compute { to: d, from: 0 },
        // Operations on a shifted register and on an immediate. The PC stands for no register.
        0xea0..=0xebf => Compute { to: d, from: n | m },
        0xf00..=0xf23 | 0xf2a | 0xf40..=0xf63 | 0xf6a if word & 1 << 15 == 0 => Compute { to: d, from: n },
        _ => return None,
    })
}
