//! Reads the files of a recording and its code, whether they lie on disk or in an open archive.
//!
//! An archive acts as a folder of its own name. No true path can lie below a file, so the two never clash.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::RwLock;

use super::archive::Members;
use super::bytes::WeakBytes;
use crate::recording::Bytes;

static ARCHIVES: RwLock<BTreeMap<PathBuf, Members>> = RwLock::new(BTreeMap::new());

/// For each file, its mappings and how it was when each was made.
static MAPPED: RwLock<BTreeMap<PathBuf, Vec<(WeakBytes, Metadata)>>> = RwLock::new(BTreeMap::new());

/// The files that have been read or will be, which no output may replace.
static INPUTS: RwLock<BTreeSet<PathBuf>> = RwLock::new(BTreeSet::new());

thread_local! {
    static NOTED: RefCell<Option<BTreeMap<PathBuf, Bytes>>> = const { RefCell::new(None) };
}

pub fn mount(path: &Path, members: Members) {
    ARCHIVES.write().insert(path.to_owned(), members);
}

/// If `path` lies in an archive, what `ask` says of the archive's members and its path among them.
fn archived<T>(path: &Path, ask: impl FnOnce(&Members, &Path) -> T) -> Option<T> {
    let archives = ARCHIVES.read();
    let mut holders = archives.iter().filter_map(|(name, members)| Some((members, path.strip_prefix(name).ok()?)));
    holders.find(|(_, inside)| *inside != Path::new("")).map(|(members, inside)| ask(members, inside))
}

/// The archive that `path` lies in.
pub fn archive_of(path: &Path) -> Option<&Path> {
    path.ancestors().nth(archived(path, |_, inside| inside.components().count())?)
}

/// `None` for a path that lies in no archive.
pub fn member(path: &Path) -> Option<io::Result<Bytes>> {
    let absent = || io::Error::new(io::ErrorKind::NotFound, "the archive has no such file");
    archived(path, |members, inside| members.file(inside).ok_or_else(absent))
}

pub fn is_file(path: &Path) -> bool {
    member(path).map_or_else(|| path.is_file(), |member| member.is_ok())
}

pub fn is_folder(path: &Path) -> bool {
    archived(path, Members::is_folder).unwrap_or_else(|| path.is_dir())
}

pub fn exists(path: &Path) -> bool {
    path.exists() || is_file(path) || is_folder(path)
}

/// The paths of what is in a folder, in no order.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listed =
        archived(folder, |members, inside| members.names_in(inside).iter().map(|name| folder.join(name)).collect());
    listed.map_or_else(|| fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect(), Ok)
}

/// Makes the file an input. Those that are opened or mapped here become inputs by themselves.
pub fn protect(path: &Path) {
    INPUTS.write().insert(path.to_owned());
}

/// Whether a regular file is an input, under any of its names.
pub fn is_input(file: &Metadata) -> bool {
    let is_it = |input: Metadata| (input.dev(), input.ino()) == (file.dev(), file.ino());
    file.is_file() && INPUTS.read().iter().flat_map(fs::metadata).any(is_it)
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    open_unprotected(path).inspect(|_| protect(path))
}

/// Maps a file only to see what it is, which does not make it an input.
pub fn glance(path: &Path) -> io::Result<Bytes> {
    member(path).unwrap_or_else(|| Bytes::map(&open_unprotected(path)?))
}

/// Opens only regular files: a recording can name a device or a pipe, where opening alone may block.
fn open_unprotected(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() { File::open(path) } else { Err(io::Error::other("not a regular file")) }
}

pub fn map_unnoted(path: &Path) -> io::Result<Bytes> {
    member(path).unwrap_or_else(|| {
        let file = open_regular(path)?;
        let (metadata, bytes) = (file.metadata()?, Bytes::map(&file)?);
        let mut mapped = MAPPED.write();
        let mappings = mapped.entry(path.to_owned()).or_default();
        mappings.retain(|(bytes, _)| bytes.is_in_use());
        mappings.push((bytes.downgrade(), metadata));
        Ok(bytes)
    })
}

/// The files that have been written to while they were mapped, and still are. One that a rename replaced has not.
pub fn changed() -> Vec<PathBuf> {
    let (place, version) =
        (|it: &Metadata| (it.dev(), it.ino()), |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec()));
    let differs =
        |path, then| fs::metadata(path).is_ok_and(|now| place(then) == place(&now) && version(then) != version(&now));
    let mapped = MAPPED.read();
    let changed =
        mapped.iter().filter(|(path, maps)| maps.iter().any(|(bytes, then)| bytes.is_in_use() && differs(*path, then)));
    changed.map(|(path, _)| path.clone()).collect()
}

pub fn map(path: &Path) -> io::Result<Bytes> {
    map_unnoted(path).inspect(|bytes| note(path, bytes))
}

pub fn note(path: &Path, bytes: &Bytes) {
    NOTED.with_borrow_mut(|noted| noted.as_mut().map(|noted| noted.insert(path.to_owned(), bytes.clone())));
}

/// Runs `read`, and also returns the files that it mapped on this thread.
pub fn noting<T>(read: impl FnOnce() -> T) -> (T, BTreeMap<PathBuf, Bytes>) {
    NOTED.set(Some(BTreeMap::new()));
    (read(), NOTED.take().unwrap_or_default())
}
