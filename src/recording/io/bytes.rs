//! Shared, read-only bytes: a part of a mapped file or of a buffer.

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::sync::Arc;

use memmap2::{Mmap, UncheckedAdvice};

/// A larger copy goes to a temporary file.
const MOST_COPIED_TO_MEMORY: u64 = 16 << 20;

enum Storage {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

/// Cloning and slicing copy nothing.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

impl Bytes {
    #[expect(unsafe_code, reason = "mapping a file")]
    pub fn map(file: &File) -> io::Result<Bytes> {
        // SAFETY: the map is only read. If another process writes to the file we read other bytes, all of which
        // are checked as untrusted input; if it cuts the file short we get SIGBUS, which the binary reports.
        let map = unsafe { Mmap::map(file)? };
        Ok(Bytes { range: 0..map.len(), storage: Arc::new(Storage::Mapped(map)) })
    }

    /// A copy of the first `len` bytes, or of as many as are left, which no other process can cut short.
    pub fn copy(file: &File, len: u64) -> io::Result<Bytes> {
        if len <= MOST_COPIED_TO_MEMORY {
            let mut buffer = Vec::with_capacity(len as usize);
            file.take(len).read_to_end(&mut buffer)?;
            return Ok(buffer.into());
        }
        let spool = || {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut file.take(len), &mut copy)?;
            Bytes::map(&copy)
        };
        let remedy = "set TMPDIR to a folder with room, or use the option `map_files`";
        spool().map_err(|cause| io::Error::other(format!("cannot copy it to a temporary file: {cause}; {remedy}")))
    }

    /// As much of `range` as exists.
    pub fn slice(&self, range: Range<usize>) -> Bytes {
        let end = range.end.min(self.range.len());
        let start = range.start.min(end);
        Bytes { storage: Arc::clone(&self.storage), range: self.range.start + start..self.range.start + end }
    }

    /// Gives the pages of `range` back to the system. They are read again if they are needed again.
    #[expect(unsafe_code, reason = "mapping a file")]
    pub fn release(&self, range: Range<usize>) {
        let Range { start, end } = self.slice(range).range;
        if let Storage::Mapped(map) = &*self.storage {
            // SAFETY: the map is shared and read-only, so dropping its pages does not change what it holds.
            // A refusal only costs memory.
            let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(buffer: Vec<u8>) -> Bytes {
        Bytes { range: 0..buffer.len(), storage: Arc::new(Storage::Owned(buffer)) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Mapped(map) => &map[self.range.clone()],
            Storage::Owned(buffer) => &buffer[self.range.clone()],
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
