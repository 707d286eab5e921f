//! The decoded flow, in the forms that the later stages read.

pub mod fact_table;
pub mod path;
pub mod slice;
