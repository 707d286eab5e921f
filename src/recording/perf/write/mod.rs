//! Writes a perf.data.

pub mod amend;
pub mod encode;
pub mod writer;
