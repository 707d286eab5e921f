//! A run laid out at the addresses that Linux uses when address randomisation is off.

use super::isa::{Isa, Kind};
use super::packets::Address;
use super::run::{self, Run};
use crate::common::comm;
use crate::common::elf::Elf;
use crate::common::perf_data::Mapping;
use anyhow::{Context, Result, ensure};

const LIBRARY_GAP: u64 = 0x2_0000;
const LIBRARY_ALIGNMENT: u64 = 0x1_0000;

pub struct Module {
    pub path: String,
    pub file: Vec<u8>,
    pub elf: Elf,
    start: u64,
    /// What to add to QEMU's addresses.
    shift: u64,
    /// The position in the program's path before which it is mapped.
    pub mapped_at: usize,
}

impl Module {
    pub fn mapping(&self) -> Mapping<'_> {
        let (text, inode) = (self.elf.text, Mapping::inode_of(&self.path, 999_983));
        Mapping { path: &self.path, start: self.start, len: text.len, offset: text.offset, inode }
    }
}

/// Instructions of which only the last can be a waypoint.
pub struct Block {
    isa: Isa,
    pub addresses: Vec<u64>,
    /// The address after the last instruction.
    pub end: Address,
    pub kind: Kind,
}

impl Block {
    fn place(block: &run::Block, shift: u64) -> Result<Block> {
        let mut pc = block.pc.wrapping_add(shift);
        let mut addresses = Vec::new();
        for &opcode in &block.opcodes {
            addresses.push(pc);
            pc += block.isa.size(opcode);
        }
        let mut kinds = block.isa.classify(&block.opcodes);
        let kind = kinds.pop().context("a block is empty")?;
        ensure!(kinds.iter().all(|&kind| kind == Kind::Plain), "QEMU's block at {:#x} holds a waypoint", block.pc);
        Ok(Block { isa: block.isa, addresses, end: Address { pc, isa: block.isa }, kind })
    }

    pub fn address(&self, index: usize) -> Address {
        Address { pc: self.addresses[index], isa: self.isa }
    }
}

pub struct Program {
    pub comm: String,
    pub modules: Vec<Module>,
    blocks: Vec<Block>,
    path: Vec<u32>,
}

impl Program {
    pub fn lay_out(run: Run) -> Result<Program> {
        ensure!(!run.path.is_empty(), "the run is empty");
        let modules = place_modules(run.modules)?;
        let place = |block: &run::Block| Block::place(block, modules[block.module].shift);
        let blocks = run.blocks.iter().map(place).collect::<Result<Vec<_>>>()?;
        for step in run.path.windows(2) {
            let (from, to) = (&blocks[step[0] as usize], &blocks[step[1] as usize]);
            ensure!(
                !matches!(from.kind, Kind::Plain | Kind::Isb) || to.addresses[0] == from.end.pc,
                "control left the block that ends at {:#x} without a branch",
                from.end.pc
            );
        }
        Ok(Program { comm: comm(&modules[0].path), modules, blocks, path: run.path })
    }

    pub fn block_at(&self, position: usize) -> Option<&Block> {
        self.path.get(position).map(|&index| &self.blocks[index as usize])
    }
}

fn place_modules(modules: Vec<run::Module>) -> Result<Vec<Module>> {
    let mut placed = Vec::new();
    let mut library_bytes = 0;
    for run::Module { path, file, start: qemu_start, mapped_at } in modules {
        let elf = Elf::parse(&file)?;
        let (program_base, library_top) =
            if elf.is_64 { (0xaaaa_aaaa_0000, 0xffff_f800_0000) } else { (0x40_0000, 0xf7ff_0000) };
        let start = if !elf.relocatable {
            qemu_start
        } else if placed.is_empty() {
            program_base + elf.text.address
        } else {
            library_bytes += (elf.text.address + elf.text.len + LIBRARY_GAP).next_multiple_of(LIBRARY_ALIGNMENT);
            library_top - library_bytes + elf.text.address
        };
        placed.push(Module { path, file, elf, start, shift: start.wrapping_sub(qemu_start), mapped_at });
    }
    Ok(placed)
}
