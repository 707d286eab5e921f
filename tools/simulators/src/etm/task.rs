//! A simulated thread, which replays a program.

use super::packets::Address;
use super::program::{Block, Module, Program};
use crate::common::clones::Lineage;
use std::collections::HashSet;

/// Code is faulted in 64 KiB at a time.
const FAULT_SHIFT: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Sleeping { until: u64 },
    Running,
    Exited,
}

#[derive(Clone)]
pub struct Task<'a> {
    pub lineage: Lineage,
    pub program: &'a Program,
    pub state: State,
    /// The next instruction: a position in the program's path, and one within that block.
    pub position: usize,
    pub within: usize,
    /// How many of the program's modules are mapped.
    pub mapped: usize,
    pub runs_left: u64,
    pub owes_clones: bool,
    resident_regions: HashSet<u64>,
    last_region: Option<u64>,
}

impl<'a> Task<'a> {
    /// A process that is about to execute its program.
    pub fn new(lineage: Lineage, program: &'a Program, start_time: u64, runs: u64) -> Task<'a> {
        Task {
            lineage,
            program,
            state: State::Sleeping { until: start_time },
            position: 0,
            within: 0,
            mapped: 0,
            runs_left: runs,
            owes_clones: true,
            resident_regions: HashSet::new(),
            last_region: None,
        }
    }

    /// A thread or a forked child, which returns from the same system call as this task.
    pub fn clone_as(&self, lineage: Lineage, start_time: u64) -> Task<'a> {
        Task { lineage, state: State::Sleeping { until: start_time }, owes_clones: false, ..self.clone() }
    }

    /// Goes back to before the `exec`.
    pub fn rewind(&mut self) {
        (self.position, self.within, self.mapped) = (0, 0, 0);
        self.resident_regions.clear();
    }

    pub fn block(&self) -> &'a Block {
        self.program.block_at(self.position).expect("a live task has a next block")
    }

    pub fn next_address(&self) -> Address {
        self.block().address(self.within)
    }

    /// Takes the next module that has to be mapped before the task goes on.
    pub fn take_due_module(&mut self) -> Option<&'a Module> {
        let module = self.program.modules.get(self.mapped).filter(|module| module.mapped_at <= self.position)?;
        self.mapped += 1;
        Some(module)
    }

    /// Whether fetching from `pc` faults, which it does once in each region.
    pub fn faults_at(&mut self, pc: u64) -> bool {
        let region = pc >> FAULT_SHIFT;
        self.last_region.replace(region) != Some(region) && self.resident_regions.insert(region)
    }
}
