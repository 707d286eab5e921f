//! A run: the blocks that one program executed, in order.

use crate::common::elf::{Elf, PAGE};
use anyhow::{Result, ensure};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

/// How a block's last instruction passes control on.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Exit {
    /// Not a branch: QEMU ended the block for reasons of its own.
    FallThrough,
    /// A repeated string instruction. QEMU enters it again for each iteration, and the trace sees it once.
    Repeat,
    Conditional,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    /// SYSCALL or SYSRET, which leaves the traced privilege level.
    Far,
    /// INT n leaves it too, but the hardware reports it with a FUP, like an interrupt.
    SoftwareInterrupt,
}

impl Exit {
    fn of(insn: &Instruction) -> Exit {
        if matches!(insn.mnemonic(), Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Sysret | Mnemonic::Sysretq) {
            return Exit::Far;
        }
        match insn.flow_control() {
            FlowControl::ConditionalBranch => Exit::Conditional,
            FlowControl::UnconditionalBranch => Exit::Jump,
            FlowControl::Call => Exit::Call,
            FlowControl::IndirectBranch => Exit::IndirectJump,
            FlowControl::IndirectCall => Exit::IndirectCall,
            FlowControl::Return => Exit::Return,
            FlowControl::Interrupt => Exit::SoftwareInterrupt,
            _ if insn.is_string_instruction() && (insn.has_rep_prefix() || insn.has_repne_prefix()) => Exit::Repeat,
            _ => Exit::FallThrough,
        }
    }

    pub fn leaves_traced_level(self) -> bool {
        matches!(self, Exit::Far | Exit::SoftwareInterrupt)
    }

    pub fn writes_packet(self) -> bool {
        matches!(self, Exit::Conditional | Exit::IndirectJump | Exit::IndirectCall | Exit::Return)
    }
}

pub struct Block {
    /// A place in [`Run::modules`], or the one after the last for an address in none, as in the kernel.
    pub module: usize,
    pub insns: Vec<u64>,
    /// The address after the last instruction.
    pub end: u64,
    /// The target of a direct branch.
    pub target: u64,
    pub exit: Exit,
}

impl Block {
    /// Decodes up to `limit` instructions of `code`, stopping after the first branch.
    pub fn decode(bits: u32, module: usize, code: &[u8], ip: u64, limit: usize) -> Result<Block> {
        let mut block = Block { module, insns: Vec::new(), end: ip, target: 0, exit: Exit::FallThrough };
        let mut decoder = Decoder::with_ip(bits, code, ip, DecoderOptions::NONE);
        while block.insns.len() < limit && block.exit == Exit::FallThrough {
            let insn = decoder.decode();
            ensure!(!insn.is_invalid(), "cannot decode the instruction at {:#x}", insn.ip());
            // QEMU counts a later instruction that reaches into the next page, then leaves it out.
            if !block.insns.is_empty() && (insn.next_ip() - 1) / PAGE != ip / PAGE {
                break;
            }
            block.insns.push(insn.ip());
            (block.end, block.target, block.exit) = (insn.next_ip(), insn.near_branch_target(), Exit::of(&insn));
        }
        Ok(block)
    }

    pub fn can_lead_to(&self, ip: u64) -> bool {
        match self.exit {
            Exit::FallThrough | Exit::Repeat => ip == self.end,
            Exit::Conditional => ip == self.end || ip == self.target,
            Exit::Jump | Exit::Call => ip == self.target,
            _ => true,
        }
    }
}

/// A file whose code ran.
pub struct Module {
    /// Its path on the simulated machine.
    pub path: String,
    pub file: Vec<u8>,
    pub elf: Elf,
    pub is_main: bool,
    /// What QEMU added to the file's addresses.
    pub bias: u64,
    /// The position in [`Run::path`] before which it is mapped; 0 is by `exec`.
    pub mapped_at: usize,
}

impl Module {
    /// Where QEMU put its code.
    pub fn start(&self) -> u64 {
        self.bias.wrapping_add(self.elf.text.address)
    }
}

pub struct Poke {
    /// The position in [`Run::path`] before which the code changes.
    pub position: usize,
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

#[derive(Default)]
pub struct Run {
    pub comm: String,
    pub bits: u32,
    pub modules: Vec<Module>,
    pub blocks: Vec<Block>,
    /// Places in `blocks`, in order of execution.
    pub path: Vec<u32>,
    pub pokes: Vec<Poke>,
}

impl Run {
    pub fn block_at(&self, position: usize) -> &Block {
        &self.blocks[self.path[position] as usize]
    }
}
