//! What an instruction means to the trace unit and to the stack.

use super::guest::{Guest, Register};
use crate::etm::isa::{Isa, Kind as Waypoint};
use crate::system::Arch;
use iced_x86::{Code, Decoder, FlowControl, Mnemonic, OpKind};

/// The no-ops by which the driver makes a request; see guest/driver/softtrace.h.
const X86_REQUEST: &[u8] = b"\x0f\x1f\x84\x00SoPT";
const ARM64_REQUEST: u32 = 0xd28a_1eff;

const CPUID: &[u8] = b"\x0f\xa2";
const ERET: u32 = 0xd69f_03e0;
const WFE: u32 = 0xd503_205f;
const WFI: u32 = 0xd503_207f;
/// Without its source register. A kernel at EL2 reaches CONTEXTIDR_EL2 by this name.
const MSR_CONTEXTIDR_EL1: u32 = 0xd518_d020;
const SP: u32 = 31;

/// The classes of instruction that the simulator tells apart.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum InsnKind {
    Plain,
    Conditional,
    Jump,
    IndirectJump,
    Call,
    IndirectCall,
    Return,
    SystemCall,
    /// IRET, SYSRET or ERET.
    ExceptionReturn,
    /// HLT, WFI or WFE.
    Wait,
    Isb,
    /// Sets the stack pointer from memory or another register.
    LoadSp,
    WriteCr3,
    /// Arm's kernel names the next thread, whose ID is in this register.
    WriteContextId(Register),
    Cpuid,
    Request,
}

/// An instruction as it was translated.
#[derive(Clone, Copy)]
pub struct Insn {
    pub(super) address: u64,
    pub(super) end: u64,
    pub(super) kind: InsnKind,
    pub(super) begins_block: bool,
    pub(super) follows_cpuid: bool,
}

impl Insn {
    pub fn writes_registers(&self) -> bool {
        self.follows_cpuid || self.kind == InsnKind::Request
    }
}

/// Only the instructions that matter while nothing is traced are told apart unless `fully` is set.
pub fn classify(arch: Arch, bytes: &[u8], fully: bool) -> InsnKind {
    match (arch, bytes.try_into().map(u32::from_le_bytes)) {
        (Arch::X86, _) if bytes == X86_REQUEST => InsnKind::Request,
        (Arch::X86, _) if bytes == CPUID => InsnKind::Cpuid,
        (Arch::X86, _) if fully => x86(bytes),
        (Arch::Arm64, Ok(ARM64_REQUEST)) => InsnKind::Request,
        (Arch::Arm64, Ok(opcode)) if fully => arm64(opcode),
        _ => InsnKind::Plain,
    }
}

fn x86(bytes: &[u8]) -> InsnKind {
    use iced_x86::Register::{CR3, RSP};
    let insn = Decoder::new(64, bytes, 0).decode();
    let writes = |register| insn.op0_kind() == OpKind::Register && insn.op0_register() == register;
    match (insn.mnemonic(), insn.flow_control()) {
        (Mnemonic::Syscall, _) => InsnKind::SystemCall,
        (Mnemonic::Hlt, _) => InsnKind::Wait,
        (Mnemonic::Ret, _) => InsnKind::Return,
        (_, FlowControl::Return) => InsnKind::ExceptionReturn,
        (_, FlowControl::ConditionalBranch) => InsnKind::Conditional,
        (_, FlowControl::UnconditionalBranch) => InsnKind::Jump,
        (_, FlowControl::Call) => InsnKind::Call,
        (_, FlowControl::IndirectCall) => InsnKind::IndirectCall,
        (_, FlowControl::IndirectBranch) => InsnKind::IndirectJump,
        _ if insn.code() == Code::Mov_cr_r64 && writes(CR3) => InsnKind::WriteCr3,
        (Mnemonic::Mov | Mnemonic::Pop | Mnemonic::Xchg, _) if writes(RSP) => InsnKind::LoadSp,
        (Mnemonic::Lea, _) if writes(RSP) && insn.memory_base() != RSP => InsnKind::LoadSp,
        _ => InsnKind::Plain,
    }
}

/// The destination and the source of an ADD or SUB in one of the two forms that can name the stack pointer.
fn sp_arithmetic(opcode: u32) -> Option<(u32, u32)> {
    let (immediate, extended) = (opcode & 0xbf80_0000 == 0x9100_0000, opcode & 0xbfe0_0000 == 0x8b20_0000);
    (immediate || extended).then_some((opcode & 31, opcode >> 5 & 31))
}

fn arm64(opcode: u32) -> InsnKind {
    match (opcode, Isa::A64.classify(&[opcode])[0]) {
        (ERET, _) => InsnKind::ExceptionReturn,
        (WFE | WFI, _) => InsnKind::Wait,
        (_, Waypoint::Svc) => InsnKind::SystemCall,
        (_, Waypoint::Isb) => InsnKind::Isb,
        (_, Waypoint::Branch { conditional: true, .. }) => InsnKind::Conditional,
        (_, Waypoint::Branch { indirect: false, link: true, .. }) => InsnKind::Call,
        (_, Waypoint::Branch { indirect: false, .. }) => InsnKind::Jump,
        (_, Waypoint::Branch { link: true, .. }) => InsnKind::IndirectCall,
        (_, Waypoint::Branch { .. }) if opcode >> 21 & 7 == 2 => InsnKind::Return,
        (_, Waypoint::Branch { .. }) => InsnKind::IndirectJump,
        _ if opcode & !31 == MSR_CONTEXTIDR_EL1 => InsnKind::WriteContextId(Register::X(opcode as u8 & 31)),
        _ if sp_arithmetic(opcode).is_some_and(|(to, from)| to == SP && from != SP) => InsnKind::LoadSp,
        _ => InsnKind::Plain,
    }
}

/// Whether the A64 load of the stack pointer at `address` only makes a frame. Go computes a large frame in another
/// register, stores the return address there, and then moves the stack pointer.
pub fn makes_arm64_frame(guest: &impl Guest, address: u64) -> bool {
    let operands = |back: u64| sp_arithmetic(guest.load(address - 4 * back)? as u32);
    operands(0).is_some_and(|(_, source)| (1..=3).any(|back| operands(back) == Some((source, SP))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loads_from_elsewhere_can_switch_stacks() {
        let (mov_rbx, pop_rsp, sub_8, lea_rsp) =
            (b"\x48\x89\xdc", b"\x5c", b"\x48\x83\xec\x08", b"\x48\x8d\x64\x24\x08");
        let kinds = [mov_rbx.as_slice(), pop_rsp, sub_8, lea_rsp].map(x86);
        assert_eq!(kinds, [InsnKind::LoadSp, InsnKind::LoadSp, InsnKind::Plain, InsnKind::Plain]);
        let (mov_sp_x9, sub_sp_16, mov_x29_sp) = (0x9100_013f, 0xd100_43ff, 0x9100_03fd);
        assert_eq!([mov_sp_x9, sub_sp_16, mov_x29_sp].map(arm64), [InsnKind::LoadSp, InsnKind::Plain, InsnKind::Plain]);
    }

    #[test]
    fn arm64_branches_through_registers_differ_by_their_hint() {
        let (br, blr, ret) = (0xd61f_0220, 0xd63f_0020, 0xd65f_03c0);
        let expected = [InsnKind::IndirectJump, InsnKind::IndirectCall, InsnKind::Return, InsnKind::ExceptionReturn];
        assert_eq!([br, blr, ret, ERET].map(arm64), expected);
    }
}
