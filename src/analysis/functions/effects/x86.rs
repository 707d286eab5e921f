//! What x86 instructions do to the stack pointer and to return addresses.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind, Register,
};
use unspool_flow::{Isa, Offset};

use super::StackEffect;
use super::provenance::{DataMove, RegisterSet, StackRegisters};

const SP: RegisterSet = 1 << 4;
const BP: RegisterSet = 1 << 5;

pub const REGISTERS: StackRegisters = StackRegisters { stack_pointer: SP, frame_pointers: BP, base_pointers: 1 << 3 };

/// Enough for the 32 nested calls that fill the largest return predictor, each with some padding.
const LOOK_AHEAD: usize = 100;
/// A loop that fills the return predictor is no longer.
const LONGEST_LOOP: u64 = 256;

fn decoder(isa: Isa, code: &[u8]) -> Decoder<'_> {
    Decoder::new(8 * word_size(isa) as u32, code, DecoderOptions::NO_INVALID_CHECK)
}

fn word_size(isa: Isa) -> i64 {
    match isa {
        Isa::X86_64 => 8,
        Isa::X86_32 => 4,
        _ => 2,
    }
}

fn set_of(register: Register) -> RegisterSet {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

/// Where the memory operand lies, if at a fixed distance from the stack pointer.
fn stack_slot(instruction: &Instruction) -> Option<i64> {
    let is_on_stack = set_of(instruction.memory_base()) == SP && instruction.memory_index() == Register::None;
    is_on_stack.then(|| (instruction.memory_displacement32() as i32).into())
}

/// The slot that a plain store replaces. `lock or $0,(%rsp)` is a fence, and replaces nothing.
fn stored_slot(instruction: &Instruction) -> Option<i64> {
    let stores = matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Xchg);
    stack_slot(instruction).filter(|_| stores && instruction.op0_kind() == OpKind::Memory)
}

/// What an instruction other than a branch adds to the stack pointer. `None` if that is not a constant.
fn adjustment(instruction: &Instruction) -> Option<i64> {
    let constant = || Some((instruction.try_immediate(1).ok()? as i32).into());
    match instruction.mnemonic() {
        Mnemonic::Leave => None,
        _ if set_of(instruction.op0_register()) != SP => Some(instruction.stack_pointer_increment().into()),
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant().map(|size: i64| -size),
        Mnemonic::Lea => stack_slot(instruction),
        _ => None,
    }
}

/// Whether `code` starts with a push of a register or `sub $N,%rsp`, as most functions do. It spares them the decoder.
fn starts_frame(isa: Isa, code: &[u8]) -> bool {
    matches!(code, [0x50..=0x57, ..])
        || isa == Isa::X86_64 && matches!(code, [0x41, 0x50..=0x57, ..] | [0x48, 0x81 | 0x83, 0xec, ..])
}

/// Follows a call's target for as long as it does nothing but shuffle return addresses, which a function soon does.
pub fn call_effect<'a>(
    isa: Isa,
    code: impl Fn(Offset) -> Option<&'a [u8]>,
    call: Range<Offset>,
    target: Offset,
    is_entry: impl Fn() -> bool,
) -> StackEffect {
    // How far above the stack pointer the call's return address lies.
    let (mut at, mut depth, mut is_overwritten) = (target, 0, false);
    for _ in 0..LOOK_AHEAD {
        let code = code(at).filter(|code| !starts_frame(isa, code));
        let Some(instruction) = code.map(|code| decoder(isa, code).decode()) else { break };
        let is_direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
        let leads_to = at + instruction.near_branch_target() as i32 as u64;
        at = at + instruction.len() as u64;
        match instruction.mnemonic() {
            Mnemonic::Ret if is_overwritten => return StackEffect::RetpolineCall,
            Mnemonic::Jmp if is_direct => at = leads_to,
            Mnemonic::Call if is_direct && !is_overwritten => (at, depth) = (leads_to, depth + word_size(isa)),
            Mnemonic::Jne if call.start - leads_to <= LONGEST_LOOP => {}
            Mnemonic::Nop | Mnemonic::Endbr32 | Mnemonic::Endbr64 | Mnemonic::Lfence | Mnemonic::Dec => {}
            _ if stored_slot(&instruction) == Some(depth) => is_overwritten = true,
            // The 32-bit retpolines save a register while they shuffle.
            Mnemonic::Mov | Mnemonic::Pop if is_overwritten => {}
            // A function such as `vfork` pops its return address only to push it again.
            Mnemonic::Pop if target != call.end && is_entry() => break,
            Mnemonic::Pop | Mnemonic::Add | Mnemonic::Lea => match adjustment(&instruction) {
                Some(size) if size > depth => return StackEffect::DroppedCall,
                Some(size @ 1..) => depth -= size,
                _ => break,
            },
            _ => break,
        }
    }
    StackEffect::Usual
}

/// Whether the return that ends `block` takes an address that the block put there.
pub fn stores_return_address(isa: Isa, block: &[u8]) -> bool {
    // Few blocks have the opcode of a push, or the SIB byte of an operand on the stack.
    let may_push =
        |byte: u8| matches!(byte, 0x50..=0x57 | 0x68 | 0x6a | 0xff | 0x06 | 0x0e | 0x16 | 0x1e | 0xa0 | 0xa8);
    if !block.iter().any(|&byte| may_push(byte) || byte & 0x3f == 0x24) {
        return false;
    }
    // A bit for each word from the stack pointer up, which is set if the block wrote that.
    let mut written = 0u64;
    // Registers that may hold the real return address.
    let mut popped = 0;
    for instruction in decoder(isa, block) {
        if instruction.mnemonic() == Mnemonic::Ret {
            return written & 1 != 0;
        }
        written = match adjustment(&instruction).map(|size| size / word_size(isa)) {
            Some(words @ 0..64) => written >> words,
            Some(words @ -63..0) => written << -words,
            _ => 0,
        };
        let first = set_of(instruction.op0_register());
        match (instruction.mnemonic(), stored_slot(&instruction).map(|slot| slot.div_euclid(word_size(isa)))) {
            (Mnemonic::Push, _) => written |= u64::from(first & popped == 0),
            (Mnemonic::Pop, _) => popped |= first,
            (_, Some(word @ 0..64)) => written |= 1 << word,
            _ => popped &= !first,
        }
    }
    false
}

/// Whether the instruction at the start of `code` is a MOV, LEA or XCHG to the stack pointer, other than an epilogue's.
#[inline]
pub fn may_load_stack_pointer(isa: Isa, code: &[u8]) -> bool {
    let (rex, opcode, modrm) = match *code {
        [rex @ 0x48..=0x4f, opcode, modrm, ..] if isa == Isa::X86_64 => (rex, opcode, modrm),
        [opcode, modrm, ..] if isa != Isa::X86_64 => (0, opcode, modrm),
        _ => return false,
    };
    let (register, other, is_memory) = (modrm >> 3 & 7 | (rex & 4) << 1, modrm & 7 | (rex & 1) << 3, modrm < 0xc0);
    match opcode {
        0x89 => !is_memory && other == 4 && register != 5,
        // Without a displacement, 5 stands for an absolute or relative address.
        0x8b | 0x8d => register == 4 && (other != 5 || modrm < 0x40),
        0x87 => register == 4 || !is_memory && other == 4,
        _ => false,
    }
}

pub fn moves(isa: Isa, code: &[u8]) -> Vec<DataMove> {
    let mut factory = InstructionInfoFactory::new();
    decoder(isa, code).into_iter().filter_map(|instruction| data_move(&instruction, &mut factory)).collect()
}

fn data_move(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Option<DataMove> {
    if instruction.flow_control() != FlowControl::Next {
        return Some(DataMove::Branch);
    }
    let [first, second] = [instruction.op0_register(), instruction.op1_register()].map(set_of);
    let (base, index) = (set_of(instruction.memory_base()), set_of(instruction.memory_index()));
    Some(match (instruction.mnemonic(), instruction.op0_kind(), instruction.op1_kind()) {
        (Mnemonic::Push, ..) => DataMove::Store { from: first, base: SP },
        (Mnemonic::Pop, ..) => DataMove::Load { to: first, base: SP },
        (Mnemonic::Mov, OpKind::Memory, _) => DataMove::Store { from: second, base },
        (Mnemonic::Mov, _, OpKind::Memory) => DataMove::Load { to: first, base },
        (Mnemonic::Mov, ..) => DataMove::Compute { to: first, from: second },
        (Mnemonic::Xchg, OpKind::Memory, _) => DataMove::Load { to: second, base },
        (Mnemonic::Xchg, ..) if (first | second) & SP != 0 => {
            DataMove::Compute { to: SP, from: (first | second) & !SP }
        }
        // `__builtin_eh_return` adds to the frame pointer how far up the handler's frame is.
        (Mnemonic::Lea, ..) if base == BP && index != 0 => DataMove::Compute { to: first, from: 0 },
        (Mnemonic::Lea, ..) => DataMove::Compute { to: first, from: base | index },
        // GCC spills to vector registers too.
        (Mnemonic::Movd | Mnemonic::Movq | Mnemonic::Vmovd | Mnemonic::Vmovq, ..) => match first {
            0 => DataMove::Store { from: second, base: SP },
            _ => DataMove::Load { to: first, base: SP },
        },
        _ => match factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).op0_access() {
            OpAccess::Write => DataMove::Compute { to: first, from: second },
            OpAccess::Read | OpAccess::CondRead | OpAccess::None | OpAccess::NoMemAccess => return None,
            _ => DataMove::Compute { to: first, from: first | second },
        },
    })
}
