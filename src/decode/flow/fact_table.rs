//! Room for what the analysis finds out about each block, kept with the session so that it is worked out only once.
//!
//! The words mean nothing here. Zero stands for one that has not been worked out. Workers that race to fill a word
//! store the same value, so it is read and written without a lock.

use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use unspool_flow::Graphs;
use unspool_flow::internal::GrowingArray;
use zerocopy::FromZeros;

use crate::machine::DsoId;

/// Tables by block grow by so many at a time. Few programs run more.
pub const BLOCKS_AT_ONCE: usize = 1 << 19;

/// An element that is to be written. To go on without room for it would give wrong counts, so that ends the process
/// as any failed allocation does.
pub fn room_at<T: FromZeros, const CHUNK: usize>(array: &GrowingArray<T, CHUNK>, index: usize) -> &T {
    array.reach(index).unwrap_or_else(|| std::alloc::handle_alloc_error(std::alloc::Layout::new::<[T; CHUNK]>()))
}

/// A file and the index of one of its functions. Either is `None` if it is unknown.
pub type FunctionKey = (Option<DsoId>, Option<u32>);

/// The words of every edge and block, and a number for each function that has run. All workers share it.
pub struct FactTable {
    pub edges: GrowingArray<AtomicU32, { 2 * BLOCKS_AT_ONCE }>,
    pub blocks: GrowingArray<[AtomicU64; 2], BLOCKS_AT_ONCE>,
    functions: boxcar::Vec<FunctionKey>,
    numbers: Mutex<FxHashMap<FunctionKey, u32>>,
}

impl FactTable {
    /// `None` if the system refuses the address space. Only the pages that are used take memory.
    pub fn new() -> Option<FactTable> {
        let table = FactTable {
            edges: GrowingArray::new(Graphs::MOST_EDGES)?,
            blocks: GrowingArray::new(Graphs::MOST_EDGES / 2)?,
            functions: boxcar::Vec::new(),
            numbers: Mutex::default(),
        };
        table.number((None, None));
        Some(table)
    }

    /// Functions are numbered in the order in which workers meet them, so no output may depend on it. Code that is in
    /// no file has number zero.
    pub fn number(&self, function: FunctionKey) -> u32 {
        *self.numbers.lock().entry(function).or_insert_with(|| self.functions.push(function) as u32)
    }

    #[inline]
    pub fn function(&self, number: usize) -> FunctionKey {
        self.functions[number]
    }

    /// How many functions have a number.
    pub fn functions(&self) -> usize {
        self.numbers.lock().len()
    }
}
