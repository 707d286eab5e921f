//! The decoded flow, in the forms that the later stages read.

pub mod excerpt;
pub mod fact_table;
pub mod inline_table;
pub mod path;
pub mod slice;
