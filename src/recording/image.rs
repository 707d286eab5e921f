//! Code that the user, not a record, places in memory.

use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment};
use unspool_flow::{Address, Offset};

use super::io::input::InputFile;
use super::{BuildId, Error, Files};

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

/// The parts of a file that are loaded: an ELF file's segments, or all of any other file.
pub(super) struct CodeFile {
    /// With addresses that count from the first.
    parts: Vec<Image>,
    pub build_id: Option<BuildId>,
}

impl CodeFile {
    pub fn open(files: &Files, path: &Path) -> Result<CodeFile, Error> {
        let bytes = InputFile::open_regular(files, path)?.bytes;
        let part = |start, (offset, len)| Image {
            pid: None,
            path: path.to_owned(),
            start: Address(start),
            len,
            offset: Offset(offset),
        };
        let refuse = |problem: String| Error::Invalid {
            path: path.to_owned(),
            problem,
            remedy: "name the whole binary that ran",
        };
        let mut file = if bytes.starts_with(b"\x7fELF") {
            let elf =
                object::File::parse(&*bytes).map_err(|error| refuse(format!("it is a damaged ELF file ({error})")))?;
            let first = elf.segments().next().map_or(0, |segment| segment.address());
            let parts = elf.segments().map(|segment| part(segment.address().wrapping_sub(first), segment.file_range()));
            CodeFile { parts: parts.collect(), build_id: elf.build_id().ok().flatten().map(BuildId::new) }
        } else {
            CodeFile { parts: vec![part(0, (0, bytes.len() as u64))], build_id: None }
        };
        file.parts.retain(|part| part.len != 0);
        if file.parts.is_empty() { Err(refuse("it has nothing to load".to_owned())) } else { Ok(file) }
    }

    pub fn place(self, pid: Option<i32>, address: Address) -> impl Iterator<Item = Image> {
        self.parts.into_iter().map(move |part| Image { pid, start: address + part.start.0, ..part })
    }
}
