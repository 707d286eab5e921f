//! The guest's registers and memory, and the conventions of its architecture.

use crate::system::Arch;

/// A register of either architecture.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Register {
    Rax,
    Rbx,
    Rdx,
    Rsi,
    Rdi,
    R14,
    Rsp,
    Rip,
    Cr3,
    X(u8),
    Sp,
    Pc,
    SpEl0,
    EsrEl1,
    EsrEl2,
}

impl Register {
    /// What QEMU calls each register, in the order of [`Register::index`].
    pub fn names() -> Vec<String> {
        let named = "rax rbx rdx rsi rdi r14 rsp rip cr3 sp pc SP_EL0 ESR_EL1 ESR_EL2";
        named.split(' ').map(String::from).chain((0..31).map(|number| format!("x{number}"))).collect()
    }

    pub fn index(self) -> usize {
        match self {
            Register::Rax => 0,
            Register::Rbx => 1,
            Register::Rdx => 2,
            Register::Rsi => 3,
            Register::Rdi => 4,
            Register::R14 => 5,
            Register::Rsp => 6,
            Register::Rip => 7,
            Register::Cr3 => 8,
            Register::Sp => 9,
            Register::Pc => 10,
            Register::SpEl0 => 11,
            Register::EsrEl1 => 12,
            Register::EsrEl2 => 13,
            Register::X(number) => 14 + usize::from(number),
        }
    }
}

/// The vCPU that is running.
pub trait Guest {
    fn get(&self, register: Register) -> u64;
    fn set(&self, register: Register, value: u64);
    /// The eight bytes at a virtual address, if that is mapped.
    fn load(&self, address: u64) -> Option<u64>;
    fn store(&self, address: u64, bytes: &[u8]);
    /// Nanoseconds since the machine started. It lags unless the vCPU has just woken.
    fn clock(&self) -> u64;
}

/// The conventions of Linux, Go and the driver on one architecture.
pub struct Abi {
    pub pc: Register,
    pub sp: Register,
    /// Go keeps the goroutine here. Other code preserves the register across calls.
    pub goroutine: Register,
    pub system_call: Register,
    /// A request and its three arguments. The first takes the answer.
    pub request: [Register; 4],
    /// What a call pushes.
    pub return_bytes: u64,
    pub execve: u64,
    pub rt_sigreturn: u64,
}

impl Abi {
    pub fn of(arch: Arch) -> &'static Abi {
        use Register::{Pc, R14, Rax, Rdi, Rdx, Rip, Rsi, Rsp, Sp, X};
        match arch {
            Arch::X86 => &Abi {
                pc: Rip,
                sp: Rsp,
                goroutine: R14,
                system_call: Rax,
                request: [Rax, Rdi, Rsi, Rdx],
                return_bytes: 8,
                execve: 59,
                rt_sigreturn: 15,
            },
            Arch::Arm64 => &Abi {
                pc: Pc,
                sp: Sp,
                goroutine: X(28),
                system_call: X(8),
                request: [X(0), X(1), X(2), X(3)],
                return_bytes: 0,
                execve: 221,
                rt_sigreturn: 139,
            },
        }
    }
}
