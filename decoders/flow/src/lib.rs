//! What trace decoders have in common.

mod units;

pub use units::{Address, Offset, Ticks};
