//! Instruction sets: how long an instruction is, and how it passes control on.

mod a32;
mod a64;
mod arm;
mod t32;
mod x86;
mod x86_extensions;

use crate::Flags;

/// An instruction set, in the mode that decides how its bytes read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// 16-bit x86.
    X86_16,
    /// 32-bit x86.
    X86_32,
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    A64,
    /// 32-bit Arm.
    A32,
    /// Thumb, which is also all that M-profile cores run.
    T32,
}

/// What an instruction does to the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Nothing: the next instruction follows.
    Plain,
    /// A jump, near or far.
    Jump,
    /// A near call.
    Call,
    /// A near return.
    Return,
    /// A call to another code segment.
    FarCall,
    /// A return to another code segment.
    FarReturn,
    /// A software interrupt.
    Interrupt,
    /// A return from an interrupt or exception.
    InterruptReturn,
    /// A system call.
    SystemCall,
    /// A return from a system call.
    SystemReturn,
    /// An entry into a virtual machine.
    VmEntry,
    /// A direct jump over the mark that announces a PTWRITE emulated by conditional branches.
    PayloadMark,
    /// Arm: a direct call from A32 to T32 or back. An A32 target is to be rounded down to a multiple of 4.
    ExchangeCall,
    /// Arm: an indirect branch that is neither a call nor a usual return. It has a return's flags, as in perf.
    RegisterJump,
    /// Arm: ISB or TSTART, which do not branch but are traced like branches.
    Synchronize,
    /// Arm: WFI or WFE, which some trace units trace like branches.
    Wait,
    /// Arm: DMB or DSB, which some trace units trace like branches.
    Barrier,
    /// A64: UDF, which always traps. Zeroed memory reads so.
    Undefined,
}

impl Kind {
    /// Indexed by discriminant.
    pub(crate) const ALL: &[Kind] = &[
        Kind::Plain,
        Kind::Jump,
        Kind::Call,
        Kind::Return,
        Kind::FarCall,
        Kind::FarReturn,
        Kind::Interrupt,
        Kind::InterruptReturn,
        Kind::SystemCall,
        Kind::SystemReturn,
        Kind::VmEntry,
        Kind::PayloadMark,
        Kind::ExchangeCall,
        Kind::RegisterJump,
        Kind::Synchronize,
        Kind::Wait,
        Kind::Barrier,
        Kind::Undefined,
    ];

    /// Whether the target is in another instruction set, and so in another graph.
    pub(crate) fn switches_isa(self) -> bool {
        self == Kind::ExchangeCall
    }

    #[inline]
    pub(crate) fn flags(self) -> Flags {
        Flags::BRANCH
            | match self {
                Kind::Plain | Kind::Synchronize | Kind::Wait | Kind::Barrier | Kind::Undefined => {
                    return Flags::empty();
                }
                Kind::Jump | Kind::PayloadMark => Flags::empty(),
                Kind::Call | Kind::FarCall | Kind::ExchangeCall => Flags::CALL,
                Kind::Return | Kind::FarReturn | Kind::RegisterJump => Flags::RETURN,
                Kind::Interrupt => Flags::CALL | Flags::INTERRUPT,
                Kind::InterruptReturn => Flags::RETURN | Flags::INTERRUPT,
                Kind::SystemCall => Flags::CALL | Flags::SYSTEM,
                Kind::SystemReturn => Flags::RETURN | Flags::SYSTEM,
                Kind::VmEntry => Flags::CALL | Flags::VM_ENTRY,
            }
    }
}

/// One decoded instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// Its size in bytes.
    pub length: u8,
    /// What it does to the flow.
    pub kind: Kind,
    /// Whether it may fall through instead.
    pub conditional: bool,
    /// For a direct branch, the distance from its own first byte to its target.
    pub target: Option<i32>,
}

impl Instruction {
    const fn plain(length: u8) -> Instruction {
        Instruction { length, kind: Kind::Plain, conditional: false, target: None }
    }
}

impl Isa {
    /// The size of the longest instruction of any set.
    pub const LONGEST: usize = 15;

    /// The instruction at the start of `code`, unless that is cut short or is none.
    pub fn decode(self, code: &[u8]) -> Option<Instruction> {
        let mut first = None;
        self.scan(code, |instruction| {
            first = Some(instruction);
            false
        });
        first
    }

    /// Hands the instructions of `code` to `visit` until it returns false or one cannot be decoded.
    pub(crate) fn scan(self, code: &[u8], visit: impl FnMut(Instruction) -> bool) {
        match self {
            Isa::X86_16 => x86::scan(16, code, visit),
            Isa::X86_32 => x86::scan(32, code, visit),
            Isa::X86_64 => x86::scan(64, code, visit),
            Isa::A64 => arm::scan(code, a64::decode, visit),
            Isa::A32 => arm::scan(code, a32::decode, visit),
            Isa::T32 => arm::scan(code, t32::decode, visit),
        }
    }

    /// Whether this is a mode of x86.
    pub fn is_x86(self) -> bool {
        matches!(self, Isa::X86_16 | Isa::X86_32 | Isa::X86_64)
    }

    /// The bits that an address has.
    pub(crate) fn address_mask(self) -> u64 {
        if matches!(self, Isa::X86_64 | Isa::A64) { u64::MAX } else { u32::MAX.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_listed_by_discriminant() {
        assert!(Kind::ALL.iter().enumerate().all(|(index, kind)| *kind as usize == index));
    }
}
