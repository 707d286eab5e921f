//! Recordings on disk, as sideband records and trace streams.

mod bytes;
mod time;

pub use bytes::Bytes;
pub use time::{Moment, Nanos};
