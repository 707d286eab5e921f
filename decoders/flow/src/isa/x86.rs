//! x86 instructions, classified as the SDM's table "COFI Type for Branch Instructions" does.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind};

use super::{Instruction, Kind, x86_extensions};

/// What perf documents as the mark of an emulated PTWRITE: UD2 and a string, 16 bytes in all.
const PAYLOAD_MARK: &[u8] = b"\x0f\x0bperf,ptwrite  ";

/// The code ran, so a prefix that iced would reject is no reason to give up on it.
const OPTIONS: u32 = DecoderOptions::NO_INVALID_CHECK;

pub(super) fn scan(bits: u32, code: &[u8], mut visit: impl FnMut(Instruction) -> bool) {
    let mut decoder = Decoder::new(bits, code, OPTIONS);
    let mut decoded = iced_x86::Instruction::default();
    loop {
        let start = decoder.position();
        decoder.set_ip(0);
        decoder.decode_out(&mut decoded);
        let instruction = if decoded.is_invalid() {
            let Some(newer) = x86_extensions::decode(bits, &code[start..]) else { return };
            if decoder.set_position(start + usize::from(newer.length)).is_err() {
                return;
            }
            newer
        } else {
            classify(&decoded, &code[decoder.position()..])
        };
        if !visit(instruction) {
            return;
        }
    }
}

/// Decodes with iced alone.
pub(super) fn decode_known(code: &[u8]) -> Option<Instruction> {
    let decoded = Decoder::new(64, code, OPTIONS).decode();
    (!decoded.is_invalid()).then(|| classify(&decoded, &[]))
}

/// `decoded` lies at address 0, and `rest` follows it.
#[inline]
fn classify(decoded: &iced_x86::Instruction, rest: &[u8]) -> Instruction {
    use Mnemonic as M;
    let length = decoded.len() as u8;
    let (kind, conditional) = match decoded.mnemonic() {
        M::Jmp => (Kind::Jump, false),
        M::Ja | M::Jae | M::Jb | M::Jbe | M::Je | M::Jne | M::Jg | M::Jge | M::Jl | M::Jle => (Kind::Jump, true),
        M::Jo | M::Jno | M::Jp | M::Jnp | M::Js | M::Jns => (Kind::Jump, true),
        M::Jcxz | M::Jecxz | M::Jrcxz | M::Loop | M::Loope | M::Loopne => (Kind::Jump, true),
        M::Call if is_far_call(decoded.code()) => (Kind::FarCall, false),
        M::Call => (Kind::Call, false),
        M::Ret => (Kind::Return, false),
        M::Retf => (Kind::FarReturn, false),
        M::Int | M::Int1 | M::Int3 | M::Into => (Kind::Interrupt, false),
        M::Iret | M::Iretd | M::Iretq | M::Erets | M::Eretu | M::Uiret => (Kind::InterruptReturn, false),
        M::Syscall | M::Sysenter => (Kind::SystemCall, false),
        M::Sysret | M::Sysretq | M::Sysexit | M::Sysexitq => (Kind::SystemReturn, false),
        M::Vmlaunch | M::Vmresume => (Kind::VmEntry, false),
        _ => return Instruction::plain(length),
    };
    let target = match decoded.op0_kind() {
        OpKind::NearBranch16 => Some(decoded.near_branch16() as i16 as i32),
        OpKind::NearBranch32 => Some(decoded.near_branch32() as i32),
        OpKind::NearBranch64 => Some(decoded.near_branch64() as i32),
        _ => None,
    };
    let skips_mark = target == Some(i32::from(length) + PAYLOAD_MARK.len() as i32) && rest.starts_with(PAYLOAD_MARK);
    let kind = if skips_mark && !conditional { Kind::PayloadMark } else { kind };
    Instruction { length, kind, conditional, target }
}

fn is_far_call(code: Code) -> bool {
    matches!(code, Code::Call_ptr1616 | Code::Call_ptr1632 | Code::Call_m1616 | Code::Call_m1632 | Code::Call_m1664)
}

#[cfg(test)]
mod tests {
    use crate::{Isa, Kind};

    #[track_caller]
    fn check(isa: Isa, code: &[u8], kind: Kind, target: Option<i32>) {
        let instruction = isa.decode(code).unwrap();
        assert_eq!((usize::from(instruction.length), instruction.kind, instruction.target), (code.len(), kind, target));
    }

    #[test]
    fn direct_targets_count_from_the_first_byte() {
        check(Isa::X86_64, &[0xeb, 0xfe], Kind::Jump, Some(0));
        check(Isa::X86_64, &[0xe8, 0xf0, 0xff, 0xff, 0xff], Kind::Call, Some(-11));
        check(Isa::X86_32, &[0x0f, 0x84, 0x00, 0x01, 0x00, 0x00], Kind::Jump, Some(0x106));
        check(Isa::X86_16, &[0xe9, 0xf0, 0xff], Kind::Jump, Some(-13));
    }

    #[test]
    fn far_transfers_are_indirect() {
        check(Isa::X86_32, &[0x9a, 0, 0, 0, 0, 8, 0], Kind::FarCall, None);
        check(Isa::X86_32, &[0xea, 0, 0, 0, 0, 8, 0], Kind::Jump, None);
        check(Isa::X86_64, &[0xff, 0x18], Kind::FarCall, None);
        check(Isa::X86_64, &[0x48, 0xcf], Kind::InterruptReturn, None);
        check(Isa::X86_64, &[0xf2, 0x0f, 0x01, 0xca], Kind::InterruptReturn, None);
    }

    #[test]
    fn xbegin_and_repeats_are_no_branches() {
        check(Isa::X86_64, &[0xc7, 0xf8, 4, 0, 0, 0], Kind::Plain, None);
        check(Isa::X86_64, &[0xf3, 0xa4], Kind::Plain, None);
    }

    #[test]
    fn the_mode_decides_what_a_byte_means() {
        check(Isa::X86_32, &[0x40], Kind::Plain, None);
        assert_eq!(Isa::X86_64.decode(&[0x40]), None);
    }
}
