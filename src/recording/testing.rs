//! Recordings for unit tests.

pub use unspool_testkit::perf_data::*;

use super::io::input::{Input, InputFile};
use super::{Error, Files, Recording};

/// Opens a perf.data that is in memory.
pub fn open(bytes: &[u8]) -> Result<Recording, Error> {
    let main = InputFile { path: "perf.data".into(), bytes: bytes.to_vec().into() };
    let input = Input { main, more: Vec::new(), kcore_dir: None, refused: Vec::new() };
    super::perf::read("perf.data".as_ref(), input, &Files::default())
}
