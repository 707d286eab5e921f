//! Recordings for unit tests.

use super::input::{Input, InputFile};
use super::{Error, Recording};

#[path = "../../tests/support/perf_data.rs"]
mod perf_data;

pub use perf_data::*;

/// Opens a perf.data that is in memory.
pub fn open(bytes: &[u8]) -> Result<Recording, Error> {
    let main = InputFile { path: "perf.data".into(), bytes: bytes.to_vec().into() };
    super::perf_data::read("perf.data".as_ref(), Input { main, more: Vec::new(), kcore_dir: None, refused: Vec::new() })
}
