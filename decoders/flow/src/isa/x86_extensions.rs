//! Lengths of instructions that iced does not know: APX, AVX10.2 and later vector extensions.
//!
//! The prefix formats fix the length of an instruction whatever its opcode does (APX specification, section 3.1).

use super::{Instruction, Isa, Kind, x86};

const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;
const VEX3: u8 = 0xc4;

#[cold]
pub(super) fn decode(bits: u32, code: &[u8]) -> Option<Instruction> {
    let code = &code[..code.len().min(Isa::LONGEST)];
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = code.split_at(code.iter().take_while(is_prefix).count());
    // Outside 64-bit mode the vector prefixes are BOUND and LES, unless the next byte would make those invalid.
    let is_vector = |next: u8| bits == 64 || (bits == 32 && next >= 0xc0 && !prefixes.contains(&0x67));
    let (size, map, wide) = match *rest {
        [REX2, payload, ref tail @ ..] if bits == 64 => return with_rex2(prefixes, payload, tail),
        [EVEX, first, second, ..] if is_vector(first) => (4, first & 7, second & 0x83 != 1),
        [VEX3, first, ..] if is_vector(first) && first & 0x1f != 4 => (3, first & 0x1f, true),
        _ => return None,
    };
    let (&opcode, operands) = rest.get(size..)?.split_first()?;
    let immediate = immediate_size(map, opcode, *operands.first()?, wide)?;
    let length = prefixes.len() + size + 1 + modrm_size(operands)? + immediate;
    (length <= code.len()).then(|| Instruction::plain(length as u8))
}

/// REX2 stands for a REX prefix and, with its top bit, for the 0F escape; iced reads the equivalent.
fn with_rex2(prefixes: &[u8], payload: u8, tail: &[u8]) -> Option<Instruction> {
    let escaped = payload & 0x80 != 0;
    if !escaped && payload & 8 == 0 && tail.first() == Some(&0xa1) {
        // JMPABS holds its target, but the trace reports it as it does an indirect jump's.
        let jump = Instruction { kind: Kind::Jump, ..Instruction::plain(prefixes.len() as u8 + 11) };
        return (tail.len() >= 9).then_some(jump);
    }
    let rex = [0x40 | payload & 0xf, 0x0f];
    let legacy = x86::decode_known(&[prefixes, &rex[..1 + usize::from(escaped)], tail].concat())?;
    legacy.target.is_none().then_some(Instruction { length: legacy.length + u8::from(!escaped), ..legacy })
}

/// `wide` is false where a legacy instruction in map 4 has 16-bit operands.
fn immediate_size(map: u8, opcode: u8, modrm: u8, wide: bool) -> Option<usize> {
    let is_test = modrm >> 3 & 7 < 2;
    let full = if wide { 4 } else { 2 };
    Some(match (map, opcode) {
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
        (4, 0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1) => 1,
        (4, 0xf6) if is_test => 1,
        (4, 0x69 | 0x81) => full,
        (4, 0xf7) if is_test => full,
        (7, _) => 4,
        (1..=6, _) => 0,
        _ => return None,
    })
}

/// The size of a ModRM byte with its SIB byte and displacement.
fn modrm_size(operands: &[u8]) -> Option<usize> {
    let (mode, register) = (operands.first()? >> 6, operands.first()? & 7);
    let has_sib = mode != 3 && register == 4;
    let base = if has_sib { operands.get(1)? & 7 } else { register };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

#[cfg(test)]
mod tests {
    use crate::{Isa, Kind};

    /// Encodings and lengths as LLVM 19's assembler gives them.
    #[test]
    fn apx_and_avx10_are_walked_by_length() {
        let cases: [(&[u8], Kind); 10] = [
            (&[0xd5, 0x58, 0x01, 0xc1], Kind::Plain),                         // add r17, r16
            (&[0xd5, 0x18, 0xb8, 1, 2, 3, 4, 5, 6, 7, 8], Kind::Plain),       // movabs r16, imm64
            (&[0xd5, 0xd8, 0xaf, 0xc8], Kind::Plain),                         // imul r17, r16
            (&[0xd5, 0x10, 0xff, 0xd0], Kind::Call),                          // call r16
            (&[0xd5, 0x00, 0xa1, 1, 2, 3, 4, 5, 6, 7, 8], Kind::Jump),        // jmpabs
            (&[0x62, 0xf4, 0xf4, 0x18, 0x01, 0xd8], Kind::Plain),             // add rcx, rax, rbx
            (&[0x62, 0xf4, 0x75, 0x18, 0x81, 0xc0, 0x34, 0x12], Kind::Plain), // add cx, ax, 0x1234
            (&[0x62, 0xf4, 0xf4, 0x18, 0x83, 0x44, 0x24, 0x08, 0x01], Kind::Plain), // add rcx, [rsp+8], 1
            (&[0x62, 0xf4, 0x64, 0x18, 0xff, 0xf0], Kind::Plain),             // push2 rbx, rax
            (&[0x62, 0xf3, 0x6d, 0x48, 0x52, 0xcb, 0x7b], Kind::Plain),       // vminmaxps
        ];
        for (code, kind) in cases {
            let instruction = Isa::X86_64.decode(&[code, &[0x90; 8]].concat()).unwrap();
            assert_eq!((usize::from(instruction.length), instruction.kind), (code.len(), kind), "{code:x?}");
            assert_eq!(Isa::X86_64.decode(&code[..code.len() - 1]), None, "{code:x?} cut short");
        }
    }
}
