//! Reads the files of a recording and its code, whether they lie on disk or in an open archive.
//!
//! An archive acts as a folder of its own name. No true path can lie below a file, so the two never clash.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::archive::Members;
use crate::recording::Bytes;

/// The files that a command has read or will, which none of its outputs may replace. It spans all the command's
/// recordings. The library writes no files, and leaves it `None`.
static INPUTS: Mutex<Option<BTreeSet<PathBuf>>> = Mutex::new(None);

/// The archives and files that one recording has opened. Clones share them, and the last to be dropped closes them.
#[derive(Clone, Default)]
pub struct Files(Arc<OpenFiles>);

/// What the clones of a [`Files`] share.
#[derive(Default)]
struct OpenFiles {
    named_folders: Vec<PathBuf>,
    /// Files are copied, and not mapped where they lie.
    copies: bool,
    archives: RwLock<BTreeMap<PathBuf, Members>>,
    mapped: Mutex<BTreeMap<PathBuf, MappedFile>>,
    /// The folder into which the recording's archive was unpacked.
    unpacked: OnceLock<PathBuf>,
}

/// The bytes of a file and, if others can write to it, how it was when it was mapped.
struct MappedFile {
    bytes: Bytes,
    metadata: Option<Metadata>,
}

impl Files {
    /// For a recording whose files may also lie in the folders that the user named.
    pub fn new(named_folders: &[PathBuf]) -> Files {
        Files(Arc::new(OpenFiles { named_folders: named_folders.to_vec(), ..OpenFiles::default() }))
    }

    /// The same for a program that does not handle SIGBUS. It copies each file that it keeps.
    pub fn copying(named_folders: &[PathBuf]) -> Files {
        Files(Arc::new(OpenFiles { named_folders: named_folders.to_vec(), copies: true, ..OpenFiles::default() }))
    }

    pub fn named_folders(&self) -> &[PathBuf] {
        &self.0.named_folders
    }

    pub fn mount(&self, path: &Path, members: Members) {
        self.0.archives.write().insert(path.to_owned(), members);
    }

    pub fn is_archive(&self, path: &Path) -> bool {
        self.0.archives.read().contains_key(path)
    }

    pub fn set_unpacked(&self, folder: &Path) {
        _ = self.0.unpacked.set(folder.to_owned());
    }

    /// The archive, packed or not, that has the code of the recording at `path`.
    pub fn archive_around<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        self.archive_of(path).or(self.0.unpacked.get().map(PathBuf::as_path))
    }

    /// If `path` lies in an archive, what `ask` says of the archive's members and its path among them.
    fn archived<T>(&self, path: &Path, ask: impl FnOnce(&Members, &Path) -> T) -> Option<T> {
        let archives = self.0.archives.read();
        let mut holders = archives.iter().filter_map(|(name, members)| Some((members, path.strip_prefix(name).ok()?)));
        holders.find(|(_, inside)| *inside != Path::new("")).map(|(members, inside)| ask(members, inside))
    }

    /// The archive that `path` lies in.
    pub fn archive_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().nth(self.archived(path, |_, inside| inside.components().count())?)
    }

    /// `None` for a path that lies in no archive.
    pub fn member(&self, path: &Path) -> Option<io::Result<Bytes>> {
        let absent = || io::Error::new(io::ErrorKind::NotFound, "the archive has no such file");
        self.archived(path, |members, inside| members.file(inside).ok_or_else(absent))
    }

    pub fn is_file(&self, path: &Path) -> bool {
        self.member(path).map_or_else(|| path.is_file(), |member| member.is_ok())
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.archived(path, Members::is_folder).unwrap_or_else(|| path.is_dir())
    }

    pub fn exists(&self, path: &Path) -> bool {
        path.exists() || self.is_file(path) || self.is_folder(path)
    }

    /// The paths of what is in a folder, sorted.
    pub fn entries(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let of_archive =
            |members: &Members, inside: &Path| members.names_in(inside).iter().map(|name| folder.join(name)).collect();
        let on_disk = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect();
        let mut paths: Vec<_> = self.archived(folder, of_archive).map_or_else(on_disk, io::Result::Ok)?;
        paths.sort();
        Ok(paths)
    }

    /// Maps a file only to see what it is. It is not kept, and becomes no input.
    pub fn glance(&self, path: &Path) -> io::Result<Bytes> {
        self.member(path).unwrap_or_else(|| Bytes::map(&open_unprotected(path)?))
    }

    /// A file is mapped once, so all readers have the same one even if another takes its name.
    pub fn map(&self, path: &Path) -> io::Result<Bytes> {
        if let Some(known) = self.0.mapped.lock().get(path) {
            return Ok(known.bytes.clone());
        }
        let mapped = match self.member(path) {
            Some(member) => MappedFile { bytes: member?, metadata: None },
            None if self.0.copies => {
                let file = open_regular(path)?;
                let before = file.metadata()?;
                let bytes = Bytes::copy(&file, before.len())?;
                // Only a change during the copy matters.
                MappedFile { bytes, metadata: (version(&before) != version(&file.metadata()?)).then_some(before) }
            }
            None => {
                let file = open_regular(path)?;
                MappedFile { metadata: Some(file.metadata()?), bytes: Bytes::map(&file)? }
            }
        };
        Ok(self.0.mapped.lock().entry(path.to_owned()).or_insert(mapped).bytes.clone())
    }

    /// Takes `bytes` for the file at `path`, which cannot be mapped, such as a pipe.
    pub fn hold(&self, path: &Path, bytes: &Bytes) {
        self.0.mapped.lock().insert(path.to_owned(), MappedFile { bytes: bytes.clone(), metadata: None });
    }

    /// What has been mapped so far. An archive counts as those of its members.
    pub fn mapped(&self) -> BTreeMap<PathBuf, Bytes> {
        let (archives, mapped) = (self.0.archives.read(), self.0.mapped.lock());
        let plain = mapped.iter().filter(|(path, _)| !archives.contains_key(*path));
        plain.map(|(path, file)| (path.clone(), file.bytes.clone())).collect()
    }

    /// The files that have been written to since they were mapped. One that a rename replaced has not.
    pub fn changed(&self) -> Vec<PathBuf> {
        let has_changed = |path: &Path, then: &Metadata| {
            fs::metadata(path).is_ok_and(|now| identity(then) == identity(&now) && version(then) != version(&now))
        };
        let mapped = self.0.mapped.lock();
        let on_disk = mapped.iter().filter_map(|(path, file)| Some((path, file.metadata.as_ref()?)));
        on_disk.filter(|(path, then)| has_changed(path, then)).map(|(path, _)| path.clone()).collect()
    }
}

/// What changes when a file is written to.
fn version(file: &Metadata) -> (u64, i64, i64) {
    (file.len(), file.mtime(), file.mtime_nsec())
}

/// What a file is known by under any of its names.
pub fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// From now on, remembers the inputs for [`is_input`].
pub fn track_inputs() {
    INPUTS.lock().get_or_insert_default();
}

/// Makes the file an input. Those that are opened or mapped here become inputs by themselves.
pub fn protect(path: &Path) {
    if let Some(inputs) = &mut *INPUTS.lock() {
        inputs.insert(path.to_owned());
    }
}

/// Whether a regular file is an input, under any of its names.
pub fn is_input(file: &Metadata) -> bool {
    let is_it = |input: Metadata| identity(&input) == identity(file);
    file.is_file() && INPUTS.lock().iter().flatten().flat_map(fs::metadata).any(is_it)
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    open_unprotected(path).inspect(|_| protect(path))
}

/// Opens only regular files: a recording can name a device or a pipe, where opening alone may block.
fn open_unprotected(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() { File::open(path) } else { Err(io::Error::other("not a regular file")) }
}
