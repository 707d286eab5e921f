//! Which code a stream ran at each moment, and the block graphs that are made of it.

pub mod pauses;
pub mod registry;
pub mod scope;
pub mod threads;
mod vdso_fit;
pub mod window;
