//! The kernel's records and the events that write them.

pub mod attr;
pub mod events;
pub mod kind;
pub mod record;
pub mod sample;
