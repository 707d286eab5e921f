//! Reads from a perf.data which files were mapped as code, and where.

use crate::common::files;
use anyhow::{Context, Result};
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::path::Path;

const DATA_SECTION: usize = 40;
const MMAP2: u64 = 10;
const AUXTRACE: u64 = 71;
const PROT_EXEC: u64 = 4;

/// An executable mapping of any process.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Mapping {
    /// Relative to the guest's root.
    pub path: String,
    pub address: u64,
    pub len: u64,
    pub offset: u64,
}

pub fn read(recording: &Path) -> Result<BTreeSet<Mapping>> {
    let mut path = recording.join("perf.data");
    if path.is_dir() {
        path.push("data");
    }
    parse(&files::read(&path)?).with_context(|| format!("{} is no finished perf.data", path.display()))
}

fn parse(file: &[u8]) -> Option<BTreeSet<Mapping>> {
    let number = |at: usize, len: usize| {
        Some(file.get(at..at + len)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let mut at = number(DATA_SECTION, 8)? as usize;
    let end = at + number(DATA_SECTION + 8, 8)? as usize;
    let mut mappings = BTreeSet::new();
    while at < end {
        let (kind, size) = (number(at, 4)?, number(at + 6, 2).filter(|&size| size != 0)?);
        if kind == MMAP2 && number(at + 64, 4)? & PROT_EXEC != 0 {
            let path = CStr::from_bytes_until_nul(file.get(at + 72..)?).ok()?.to_string_lossy();
            let (address, len, offset) = (number(at + 16, 8)?, number(at + 24, 8)?, number(at + 32, 8)?);
            mappings.insert(Mapping { path: path.trim_start_matches('/').into(), address, len, offset });
        }
        at += (size + if kind == AUXTRACE { number(at + 8, 8)? } else { 0 }) as usize;
    }
    Some(mappings)
}
