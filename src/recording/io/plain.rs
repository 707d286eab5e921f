//! Turns an input that is piped or compressed as a whole into bytes that can be mapped.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::archive::is_tar;
use super::input::{Spool, is_stream, open_stream};
use crate::recording::error::COPY_AGAIN;
use crate::recording::perf::file::layout::MAGIC;
use crate::recording::{Bytes, Damage, Error, Files, limits};

/// Enough to tell what an input is.
const START_BYTES: u64 = 512;

/// An input whose plain bytes [`Files`] has.
pub struct PlainInput {
    /// The name under which it has them.
    pub path: PathBuf,
    pub damage: Option<Damage>,
}

/// Counts the bytes that are read through it.
struct CountingReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| self.1.set(self.1.get() + len as u64))
    }
}

impl PlainInput {
    /// `-` is standard input. A folder and a file that is not compressed are left where they are.
    pub fn open(path: &Path, files: &Files) -> Result<PlainInput, Error> {
        let in_place = PlainInput { path: path.to_owned(), damage: None };
        if is_stream(files, path) {
            let (name, stream) = open_stream(path)?;
            return expand(name, stream, 0, files);
        }
        match files.map(path) {
            Ok(bytes)
                if niffler::sniff(Box::new(&bytes[..])).is_ok_and(|(_, format)| format != niffler::Format::No) =>
            {
                expand(in_place.path, File::open(path).map_err(Error::io(path))?, bytes.len() as u64, files)
            }
            _ => Ok(in_place),
        }
    }
}

/// `size` is that of `packed`, or zero if it is not known.
fn expand(path: PathBuf, mut packed: impl Read, size: u64, files: &Files) -> Result<PlainInput, Error> {
    let (taken, mut head, mut block) = (Cell::new(0), Vec::new(), Vec::new());
    packed.by_ref().take(START_BYTES).read_to_end(&mut head).map_err(Error::io(&path))?;
    let Ok((mut plain, _)) = niffler::get_reader(Box::new(CountingReader(head.chain(packed), &taken))) else {
        files.hold(&path, &head.into());
        return Ok(PlainInput { path, damage: None });
    };
    let mut outcome = plain.by_ref().take(START_BYTES).read_to_end(&mut block);
    let damage = |offset, cause| Damage {
        file: path.clone(),
        offset,
        lost: format!("it cannot be read from about here on ({cause}), and the rest is lost"),
        remedy: COPY_AGAIN,
    };
    // Anything else may never end, and its start is enough to refuse it.
    if !block.starts_with(MAGIC) && !is_tar(&block) {
        outcome.map_err(|cause| Error::Refused(damage(0, cause)))?;
        files.hold(&path, &Bytes::from(block));
        return Ok(PlainInput { path, damage: None });
    }
    let mut spool = Spool::default();
    while !block.is_empty() {
        let end = spool.append(&block).map_err(Error::spool(&path))? + block.len() as u64;
        if end > limits::FREE_EXPANSION + limits::EXPANSION.saturating_mul(taken.get().max(size)) {
            let problem = format!("it expands past the limit of {} bytes for each of its own", limits::EXPANSION);
            return Err(Error::refused(&path, taken.get(), problem, "if you trust it, decompress it first"));
        }
        block.clear();
        if outcome.is_ok() {
            outcome = plain.by_ref().take(1 << 20).read_to_end(&mut block);
        }
    }
    files.hold(&path, &spool.finish().map_err(Error::spool(&path))?);
    let damage = outcome.err().map(|cause| damage(taken.get(), cause));
    Ok(PlainInput { path, damage })
}
