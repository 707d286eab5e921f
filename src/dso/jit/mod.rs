//! The files in which a JIT compiler describes the code that it makes.

pub mod jitdump;
pub mod perf_map;
