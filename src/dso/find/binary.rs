//! Opens the files that may hold some code, and takes the first that is the right one.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::search::{Finder, Root};
use crate::dso::elf::Elf;
use crate::dso::elf::compression::Compression;
use crate::dso::problem::{Attempts, Problem, Rejection};
use crate::recording::{BuildId, Bytes, Files};

/// The kernel adds this to the name of a file that was removed or replaced before it was mapped or listed.
const DELETED: &str = " (deleted)";

#[derive(Clone)]
pub struct Binary {
    pub code: Bytes,
    pub path: PathBuf,
    /// `None` for flat code.
    pub elf: Option<Elf>,
}

impl Binary {
    pub fn flat(code: Bytes, path: impl Into<PathBuf>) -> Binary {
        Binary { code, path: path.into(), elf: None }
    }
}

/// One search for one file.
pub struct BinarySearch<'a> {
    pub files: &'a Files,
    name: &'a str,
    build_id: Option<&'a BuildId>,
    attempts: Attempts,
}

impl<'a> BinarySearch<'a> {
    pub fn new(files: &'a Files, name: &'a str, build_id: Option<&'a BuildId>) -> BinarySearch<'a> {
        BinarySearch { files, name, build_id, attempts: Attempts::default() }
    }

    /// Tries the build-ID cache and then the search folders.
    pub fn by_build_id(&mut self, finder: &Finder, leaf: &str) -> Option<Binary> {
        let build_id = self.build_id?;
        let cached = finder.in_cache(self.name, build_id, leaf);
        let found = self.among(cached).or_else(|| self.among(finder.with_build_id(build_id)));
        let found = found.or_else(|| finder.in_apks(build_id).iter().find_map(|(apk, name)| self.in_apk(apk, name)));
        self.attempts.absent.extend(finder.cache().map(Path::to_owned));
        self.attempts.absent.extend(finder.search.search_dirs.iter().cloned());
        found
    }

    /// Tries the file that the traced machine knew as `path`.
    pub fn by_path(&mut self, root: &Root, path: &str) -> Option<Binary> {
        let Some(build_id) = self.build_id else {
            // Whatever now has the name of a deleted file is another file, so the suffix stays.
            return self.among(root.resolve(path));
        };
        let files = self.files;
        let undeleted = path.strip_suffix(DELETED).unwrap_or(path);
        let others = [root.resolve_to(files, undeleted, build_id), root.resolve(path)].into_iter().flatten();
        self.among(root.resolve(undeleted)).or_else(|| self.among(others.filter(|path| files.exists(path))))
    }

    /// For files that carry no build ID of their own.
    pub fn without_build_id<T>(&mut self, search: impl FnOnce(&mut Self) -> T) -> T {
        let build_id = self.build_id.take();
        let found = search(self);
        self.build_id = build_id;
        found
    }

    pub fn among(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Option<Binary> {
        paths.into_iter().find_map(|path| self.try_path(path))
    }

    fn try_path(&mut self, path: PathBuf) -> Option<Binary> {
        if self.attempts.absent.contains(&path) || self.attempts.rejected.iter().any(|(tried, _)| *tried == path) {
            return None;
        }
        match self.files.map(&path).and_then(|bytes| self.expand(&path, bytes)) {
            Ok(bytes) => return self.try_bytes(path, bytes),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                self.attempts.absent.push(path);
            }
            Err(error) => self.reject(path, Rejection::Unreadable(format!("cannot be read: {error}"))),
        }
        None
    }

    pub fn try_bytes(&mut self, path: PathBuf, code: Bytes) -> Option<Binary> {
        match self.examine(&code) {
            Ok(elf) => return Some(Binary { code, path, elf }),
            Err(rejection) => self.reject(path, rejection),
        }
        None
    }

    /// The cache keeps a compressed module as it is, under the name `elf`.
    fn expand(&self, path: &Path, bytes: Bytes) -> io::Result<Bytes> {
        match Compression::of_module(&path.to_string_lossy()).or_else(|| Compression::of_module(self.name)) {
            Some(compression) if !Elf::has_magic(&bytes) => compression.expand(&bytes, None),
            _ => Ok(bytes),
        }
    }

    fn examine(&self, bytes: &Bytes) -> Result<Option<Elf>, Rejection> {
        if bytes.is_empty() {
            return Err(Rejection::Unreadable("is empty".into()));
        }
        if !Elf::has_magic(bytes) {
            return self.build_id.map_or(Ok(None), |_| Err(Rejection::Unreadable("is not an ELF file".into())));
        }
        let elf = Elf::parse(bytes.clone()).map_err(|error| Rejection::Unreadable(format!("is damaged: {error}")))?;
        let (length, needed) = (bytes.len() as u64, elf.end_of_code());
        match (self.build_id, &elf.build_id) {
            (Some(wanted), Some(other)) if wanted != other => Err(Rejection::Mismatch(format!("has build ID {other}"))),
            _ if elf.is_debug_only() => Err(Rejection::Unreadable("holds debug data but no code".into())),
            _ if length < needed => {
                Err(Rejection::Unreadable(format!("is cut short: it has {length} bytes and its code ends at {needed}")))
            }
            (Some(_), None) => Err(Rejection::Mismatch("has no build ID".into())),
            _ => Ok(Some(elf)),
        }
    }

    pub fn reject(&mut self, path: PathBuf, rejection: Rejection) {
        self.attempts.rejected.push((path, rejection));
    }

    pub fn give_up(self, remedy: &'static str) -> Problem {
        Problem { name: self.name.to_owned(), build_id: self.build_id.copied(), attempts: self.attempts, remedy }
    }
}

pub fn open_elf(files: &Files, path: &Path) -> Option<Elf> {
    Elf::parse(files.map(path).ok()?).ok()
}

/// An ELF file that the user named.
#[derive(Clone)]
pub struct Executable(pub Elf);

impl Executable {
    pub fn open(path: &Path) -> io::Result<Executable> {
        Elf::parse(Files::default().map(path)?).map(Executable).map_err(|_| io::Error::other("it is no ELF file"))
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.0.build_id
    }
}
