//! Room for what the analysis finds out about inlined code, beside the [`FactTable`](super::fact_table::FactTable).

use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use unspool_flow::Graphs;
use unspool_flow::internal::GrowingArray;

use super::fact_table::BLOCKS_AT_ONCE;
use crate::machine::DsoId;

/// The session's number for one inlined copy of a function. Numbers differ from run to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CopyId(pub u32);

impl CopyId {
    /// Code that is not inlined.
    pub const NONE: CopyId = CopyId(0);
}

/// What a [`CopyId`] stands for.
pub struct CopyFacts {
    pub parent: CopyId,
    /// How many copies its code lies in, counting itself.
    pub depth: u8,
    /// The number of the function that is inlined.
    pub function: u32,
}

/// Instructions of one block that belong to one copy and to none inside it.
#[derive(Clone, Copy)]
pub struct InlineRun {
    pub copy: CopyId,
    pub instructions: u8,
    /// 1 if an execution of the copy begins here. -1 for a run without instructions, which counts only if the block's
    /// branch is taken, and says that the branch leads back to the copy's entry.
    pub calls: i8,
}

/// The copies that have run, and those of each block. All workers share it.
pub struct InlineTable {
    /// For each block, one more than the index of its runs, or zero until it has been looked at.
    pub blocks: GrowingArray<AtomicU32, BLOCKS_AT_ONCE>,
    pub runs: boxcar::Vec<Box<[InlineRun]>>,
    pub copies: boxcar::Vec<CopyFacts>,
    /// By file, the link-time address of the function that holds the copy, and its index there.
    pub numbers: Mutex<FxHashMap<(DsoId, u64, u32), CopyId>>,
}

impl InlineTable {
    /// `None` if the system refuses the address space.
    pub fn new() -> Option<InlineTable> {
        Some(InlineTable {
            blocks: GrowingArray::new(Graphs::MOST_EDGES / 2)?,
            runs: boxcar::vec![[].into()],
            copies: boxcar::vec![CopyFacts { parent: CopyId::NONE, depth: 0, function: 0 }],
            numbers: Mutex::default(),
        })
    }

    #[inline]
    pub fn copy(&self, id: CopyId) -> &CopyFacts {
        &self.copies[id.0 as usize]
    }
}
