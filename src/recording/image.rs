//! Code that the user, not a record, places in memory.

use std::path::PathBuf;

use unspool_flow::{Address, Offset};

/// A part of a file that is mapped for the whole recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// `None`: in every thread.
    pub pid: Option<i32>,
    /// Opened as it is, with no symfs.
    pub path: PathBuf,
    pub start: Address,
    pub len: u64,
    pub offset: Offset,
}
