//! Finds the file that holds some code, its debug data and its sources.

pub mod apk;
pub mod binary;
pub mod debug_file;
pub mod debuginfod;
pub mod packing;
mod perfconfig;
pub mod search;
pub mod source_map;
pub mod sources;
pub mod vdso;
