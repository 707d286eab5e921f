//! Writes small recordings and the files that go with them, by their specifications and with none of the product's code.

pub mod elf_file;
pub mod jit_file;
pub mod perf_data;
pub mod snapshot;
