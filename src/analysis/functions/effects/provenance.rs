//! Tells a function that restores its own stack pointer from one that takes another, by where the value came from.
//!
//! Between two branches, registers are followed exactly. After a branch, a register counts as the function's own if it
//! is so at any branch of the function. So a doubt ends as "no switch".

/// A set of registers, by their numbers in the instruction set.
pub type RegisterSet = u32;

/// The registers that have a part in addressing the stack.
#[derive(Clone, Copy)]
pub struct StackRegisters {
    pub stack_pointer: RegisterSet,
    pub frame_pointers: RegisterSet,
    /// What compilers address locals by in a frame that is both realigned and of variable size.
    pub base_pointers: RegisterSet,
}

/// How an instruction moves values between registers and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataMove {
    Compute { to: RegisterSet, from: RegisterSet },
    Load { to: RegisterSet, base: RegisterSet },
    Store { from: RegisterSet, base: RegisterSet },
    Branch,
}

/// The function that holds a block, and as much of it as lies before the block.
pub struct Surroundings<'a> {
    pub function: &'a [u8],
    pub before: &'a [u8],
}

/// Which registers may hold an address in the function's own frame.
#[derive(Clone, Copy, Default)]
struct OwnValues {
    /// Those that were computed from the stack pointer or the frame pointer.
    derived: RegisterSet,
    /// Those that were loaded from the frame. They may as well be arguments, so what they point to is not the frame.
    reloaded: RegisterSet,
}

/// The state of one pass over a function.
struct ProvenanceScan {
    registers: StackRegisters,
    now: OwnValues,
    at_branches: OwnValues,
    /// The function stores an address of its frame in its frame.
    spills: bool,
}

impl ProvenanceScan {
    /// Returns whether the stack pointer gets a foreign value.
    fn apply(&mut self, step: DataMove) -> bool {
        let derived = self.now.derived | self.registers.stack_pointer | self.registers.frame_pointers;
        let (to, is_derived, is_reloaded) = match step {
            DataMove::Compute { to, from } => (to, from & derived != 0, from & self.now.reloaded != 0),
            DataMove::Load { to, base } => (to, false, base & derived != 0 && self.spills),
            DataMove::Store { from, base } => {
                let saves = from & (self.now.derived | self.registers.stack_pointer) != 0;
                self.spills |= saves && base & derived != 0;
                return false;
            }
            DataMove::Branch => {
                self.at_branches.derived |= self.now.derived;
                self.at_branches.reloaded |= self.now.reloaded;
                self.now = self.at_branches;
                return false;
            }
        };
        self.now.derived = self.now.derived & !to | if is_derived { to } else { 0 };
        self.now.reloaded = self.now.reloaded & !to | if is_reloaded { to } else { 0 };
        to & self.registers.stack_pointer != 0 && !is_derived && !is_reloaded
    }

    fn run(&mut self, moves: &[DataMove]) -> bool {
        moves.iter().filter(|step| self.apply(**step)).count() != 0
    }
}

/// Without `around`, any register may hold a saved stack pointer when the block starts.
pub fn loads_foreign_value(
    registers: StackRegisters,
    decode: impl Fn(&[u8]) -> Vec<DataMove>,
    block: &[u8],
    around: Option<Surroundings<'_>>,
) -> bool {
    let mut scan =
        ProvenanceScan { registers, now: OwnValues::default(), at_branches: OwnValues::default(), spills: false };
    if let Some(Surroundings { function, before }) = around {
        let function = decode(function);
        // A value may be saved further down than it is used, so the second pass learns more.
        for _ in 0..2 {
            scan.run(&function);
            scan.now = OwnValues::default();
        }
        scan.run(&decode(before));
    } else {
        scan.now = OwnValues { derived: registers.base_pointers, reloaded: RegisterSet::MAX };
        scan.spills = true;
    }
    scan.run(&decode(block))
}
