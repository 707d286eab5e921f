//! The parts of a perf.data: its header, its feature sections and the frames of its records.

pub mod compressed;
pub mod frames;
pub mod header;
pub mod layout;
pub mod scan;
pub mod tracepoints;
