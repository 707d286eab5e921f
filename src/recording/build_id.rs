//! Build IDs, and the entries that tie them to paths.

use std::ffi::OsStr;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::CpuMode;
use super::io::cursor::{ByteCursor, until_nul};

/// In an entry's `misc`: the byte after the ID is its length.
pub(super) const MISC_HAS_SIZE: u16 = 1 << 15;

/// The first 20 bytes of a build ID, which is all that perf keeps.
///
/// Old versions of perf pad short IDs with zeros, so trailing zeros do not count in comparisons.
#[derive(Clone, Copy)]
pub struct BuildId {
    padded: [u8; 20],
    len: u8,
}

impl BuildId {
    pub fn new(bytes: &[u8]) -> BuildId {
        let mut padded = [0; 20];
        let len = bytes.len().min(padded.len());
        padded[..len].copy_from_slice(&bytes[..len]);
        BuildId { padded, len: len as u8 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.padded[..self.len.into()]
    }

    /// Whether it is all zeros, which stands for no ID.
    pub fn is_empty(&self) -> bool {
        self.padded == [0; 20]
    }
}

impl PartialEq for BuildId {
    fn eq(&self, other: &BuildId) -> bool {
        self.padded == other.padded
    }
}

impl Eq for BuildId {}

impl Hash for BuildId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.padded.hash(state);
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildIdEntry {
    pub path: PathBuf,
    pub id: BuildId,
    pub cpumode: CpuMode,
    /// The machine: -1 is the host, and any other value a guest.
    pub pid: i32,
}

impl BuildIdEntry {
    /// Reads one `perf_record_header_build_id`.
    pub(super) fn read(input: &mut ByteCursor<'_>) -> Option<BuildIdEntry> {
        let (_kind, misc, size) = (input.u32()?, input.u16()?, input.u16()?);
        let mut body = ByteCursor(input.take(size.checked_sub(8)?.into())?);
        let (pid, id) = (body.i32()?, body.array::<24>()?);
        let len = if misc & MISC_HAS_SIZE != 0 { id[20].min(20) } else { 20 };
        Some(BuildIdEntry {
            path: OsStr::from_bytes(until_nul(body.0)).into(),
            id: BuildId::new(&id[..len.into()]),
            cpumode: CpuMode::from_misc(misc),
            pid,
        })
    }
}
