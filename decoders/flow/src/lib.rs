//! What trace decoders have in common: instruction sets, the block graph, flow events and the sink they go to.
//!
//! A [`Decoder`] asks its [`Code`] what lies at an address, decodes that once into the shared [`Graphs`], and hands
//! each block that ran to its [`Sink`]. Nothing here does I/O.

#![warn(missing_docs)]

mod block_ref;
mod code;
mod decoder;
mod edge_hits;
mod event;
mod graph;
mod growing;
mod isa;
mod shape;
mod targets;
mod tnt_cache;
mod units;
mod walker;

use std::sync::atomic::{AtomicU64, Ordering};

pub use block_ref::{BlockRef, Step};
pub use code::{Code, FixedCode, Reason, Region, Scope, TraceContext};
pub use decoder::{Chunk, Decoder, Halt, Join};
pub use event::{Branch, Cause, Event, EventData, Flags, Gap, Note, Now, Registers, Sink};
pub use graph::{Block, GraphId, Graphs, PlaceId};
pub use isa::{Instruction, Isa, Kind};
pub use shape::Shape;
pub use targets::Targets;
#[doc(hidden)]
pub use tnt_cache::{Reads, Steps};
pub use units::{Address, Offset, Ticks};
pub use walker::Cursor;

/// For unspool's own crates. Like all that is hidden from these docs, it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::edge_hits::{EdgeHits, Successor};
    pub use crate::growing::GrowingArray;
    pub use crate::tnt_cache::{Counts, TntCacheEntry};
    pub use crate::walker::{LoopGuard, Walker};
}

/// A number that no earlier call has returned. It is too high to be a generation that a caller has counted up to.
fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
