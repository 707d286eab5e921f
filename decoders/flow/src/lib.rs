//! What trace decoders have in common: instruction sets, the block graph, flow events and the sink they go to.
//!
//! A decoder turns packets into moves of a [`Walker`]. The walker asks its [`Code`] what lies at an address, decodes
//! that once into the shared [`Graphs`], and hands each block that ran to its [`Sink`]. Nothing here does I/O.

#![warn(missing_docs)]

mod code;
mod decoder;
mod event;
mod graph;
mod isa;
mod site;
mod strides;
mod targets;
mod units;
mod walker;

pub use code::{Code, FixedCode, Reason, Region, Scope, TraceContext};
pub use decoder::{Chunk, Decoder, Halt, Join};
pub use event::{Branch, Cause, Event, EventData, Flags, Gap, Note, Now, Registers, Sink};
pub use graph::{Block, GraphId, Graphs, Node, PlaceId};
pub use isa::{Instruction, Isa, Kind};
pub use site::{BlockRef, Link, Shape, Step};
pub use strides::{Counts, Reads, Steps, TntCacheEntry, Window};
pub use targets::Targets;
pub use units::{Address, Offset, Ticks};
pub use walker::{Cursor, LoopGuard, Walker};
