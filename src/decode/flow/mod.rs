//! The decoded flow, in the forms that the later stages read.

pub mod flat_path;
pub mod path;
pub mod slice;
