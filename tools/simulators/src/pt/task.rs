//! A simulated thread, which replays a run at its process's addresses.

use super::options::Options;
use super::run::{Block, Module, Run};
use super::truth::Truth;
use crate::common::clones::Lineage;
use crate::common::elf::PAGE;
use crate::common::perf_data::Mapping;
use crate::common::random::FoldMix;

pub struct Task<'a> {
    pub lineage: Lineage,
    pub run: &'a Run,
    pub truth: Truth,
    /// What to add to QEMU's addresses in each module, and then outside them all.
    shifts: Vec<u64>,
    /// The next instruction: a position in the run's path, and one within that block.
    pub position: usize,
    pub within: usize,
    pub executed: u64,
    /// The values of `executed` at which these are due.
    pub next_irq: u64,
    pub next_overflow: u64,
    pub next_loss: u64,
    pub streams_used: Vec<usize>,
    pub owes_clones: bool,
}

impl<'a> Task<'a> {
    /// A process that is about to execute its program.
    pub fn new(lineage: Lineage, run: &'a Run, options: &Options, random: &mut FoldMix) -> Task<'a> {
        let shifts = if options.kernel { vec![0] } else { lay_out(run, options.aslr, random) };
        Task { owes_clones: options.clones.count() > 0, ..Task::with_layout(lineage, run, shifts, options, random) }
    }

    /// A thread or a forked child, which returns from the same system call as this task.
    pub fn clone_as(&self, lineage: Lineage, options: &Options, random: &mut FoldMix) -> Task<'a> {
        Task { position: self.position, ..Task::with_layout(lineage, self.run, self.shifts.clone(), options, random) }
    }

    fn with_layout(
        lineage: Lineage,
        run: &'a Run,
        shifts: Vec<u64>,
        options: &Options,
        random: &mut FoldMix,
    ) -> Task<'a> {
        Task {
            lineage,
            run,
            truth: Truth::new(options.list),
            shifts,
            position: 0,
            within: 0,
            executed: 0,
            next_irq: random.after(0, options.irq),
            next_overflow: random.after(0, options.overflow),
            next_loss: random.after(0, options.lost),
            streams_used: Vec::new(),
            owes_clones: false,
        }
    }

    pub fn block(&self) -> &'a Block {
        self.run.block_at(self.position)
    }

    /// Where this task has an address of `block`.
    pub fn locate(&self, block: &Block, address: u64) -> u64 {
        address.wrapping_add(self.shifts[block.module])
    }

    pub fn ip(&self) -> u64 {
        let block = self.block();
        self.locate(block, block.insns[self.within])
    }

    pub fn next_block(&mut self) {
        (self.position, self.within) = (self.position + 1, 0);
    }

    pub fn in_last_block(&self) -> bool {
        self.position + 1 >= self.run.path.len()
    }

    pub fn has_exited(&self) -> bool {
        self.position == self.run.path.len()
    }

    /// Clones write no MMAP2 records, so they start from a system call that comes after the last.
    pub fn can_clone(&self) -> bool {
        let in_system_call =
            self.within == 0 && self.position > 0 && self.run.block_at(self.position - 1).exit.leaves_traced_level();
        in_system_call && !self.has_exited() && self.run.modules.iter().all(|module| module.mapped_at < self.position)
    }

    /// The files that are mapped just before the current block, the program first.
    pub fn new_mappings(&self) -> Vec<Mapping<'a>> {
        let modules = self.run.modules.iter().zip(&self.shifts);
        let mut new: Vec<_> = modules.filter(|(module, _)| module.mapped_at == self.position).collect();
        new.sort_by_key(|(module, _)| !module.is_main);
        let mapping = |(module, &shift): (&'a Module, &u64)| Mapping {
            path: &module.path,
            start: module.start().wrapping_add(shift),
            len: module.elf.text.len,
            offset: module.elf.text.offset,
            inode: Mapping::inode_of(&module.path, 9_999_991),
        };
        new.into_iter().map(mapping).collect()
    }

    /// Runs up to `blocks` blocks unseen, stopping before a system call. Returns the cycles that takes.
    pub fn skip(&mut self, blocks: u64) -> u64 {
        let mut cycles = 1;
        for _ in 0..blocks {
            if self.in_last_block() || self.block().exit.leaves_traced_level() {
                break;
            }
            cycles += self.block().insns.len() as u64;
            self.next_block();
        }
        cycles
    }
}

/// Places modules as Linux does, so that IP compression sees realistic addresses.
fn lay_out(run: &Run, aslr: bool, random: &mut FoldMix) -> Vec<u64> {
    let (program_base, library_top, random_pages): (u64, u64, u64) =
        if run.bits == 64 { (0x5555_5555_4000, 0x7fff_f7ff_f000, 1 << 28) } else { (0x5655_5000, 0xf7ff_e000, 1 << 8) };
    let mut slide = || if aslr { random.below(random_pages) * PAGE } else { 0 };
    let (program_base, mut library_base) = (program_base + slide(), library_top - slide());
    let shift = |module: &Module| match (module.elf.relocatable, module.is_main) {
        (false, _) => 0,
        (true, true) => program_base.wrapping_sub(module.bias),
        (true, false) => {
            library_base -= module.elf.span + 2 * PAGE;
            library_base.wrapping_sub(module.bias)
        }
    };
    run.modules.iter().map(shift).chain([0]).collect()
}
