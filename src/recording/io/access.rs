//! Decides whether a path that an input names may be read.
//!
//! A recording may come from a stranger, and what is made of it may be sent on. So the name of a file is never reason
//! enough to read it. The file has to lie in a place that the user chose, or to prove by its content that it is code.
//!
//! | The path is named by | It may lead to |
//! |---|---|
//! | Anything in an archive | Members of that archive |
//! | A snapshot, bundle or perf.data directory | Its own folder, a folder that the user named, or an ELF file with the stated build ID |
//! | A record, below a root or cache | That folder, or an ELF file with the recorded build ID |
//! | A record, on this machine | A program or library |
//! | Debug data, as source text | A folder that the user named, or any path for a binary of this machine |

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use object::Object;

use crate::recording::{BuildId, Error, Files};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// What `perf record --kcore` copies. They are found by their names, beside each other.
pub const KERNEL_COPIES: [&str; 3] = ["kallsyms", "kcore", "modules"];

/// The places in which the files of one recording may lie.
#[derive(Clone, Default)]
pub struct Access {
    folder: PathBuf,
    pub files: Files,
}

impl Access {
    /// For the recording in `folder`.
    pub fn new(folder: &Path, files: &Files) -> Access {
        Access { folder: folder.to_owned(), files: files.clone() }
    }

    /// For the recording that `file` describes.
    pub fn beside(file: &Path, files: &Files) -> Access {
        Access::new(file.parent().unwrap_or(file), files)
    }

    /// Where to read the file that the recording calls `name`. The error says nothing of what is there.
    pub fn admit(&self, name: impl AsRef<Path>) -> Result<PathBuf, Error> {
        self.admit_code(name, None)
    }

    /// The same for a name that is relative to one of the recording's files.
    pub fn admit_beside(&self, file: &Path, name: impl AsRef<Path>) -> Result<PathBuf, Error> {
        self.check(file.with_file_name("").join(name), None)
    }

    /// The same for code, which a build ID may vouch for.
    pub fn admit_code(&self, name: impl AsRef<Path>, build_id: Option<&BuildId>) -> Result<PathBuf, Error> {
        self.check(self.folder.join(name), build_id)
    }

    fn check(&self, path: PathBuf, build_id: Option<&BuildId>) -> Result<PathBuf, Error> {
        let refuse = |problem: &str, remedy| Error::Invalid { path: path.clone(), problem: problem.into(), remedy };
        if self.files.archive_of(&self.folder).is_some() {
            let member = if path.starts_with(&self.folder) { Some(path.clone()) } else { self.member_for(&path) };
            let remedy = "put the file beside the recording, name it by a relative path, and make the archive again";
            return member.ok_or_else(|| refuse("it is not read, as it lies outside the archive", remedy));
        }
        let mut folders = self.files.named_folders().iter().chain([&self.folder]);
        if folders.any(|folder| lies_in(folder, &path))
            || build_id.is_some_and(|id| has_build_id(&self.files, &path, id))
        {
            return Ok(path);
        }
        let remedy = "copy it there, or name the folder that holds it with --search-dir";
        Err(refuse("it is not read, as it lies outside the recording's folder", remedy))
    }

    /// A recording may name its own files by absolute paths. They were packed under the ends of those.
    fn member_for(&self, path: &Path) -> Option<PathBuf> {
        let folders: Vec<_> = path.ancestors().collect();
        let ends = folders.into_iter().rev().filter_map(|folder| path.strip_prefix(folder).ok());
        ends.filter(|end| end.is_relative()).map(|end| self.folder.join(end)).find(|member| self.files.is_file(member))
    }
}

/// Resolves `path` as `chroot` would: neither `..` nor an absolute link leads out of `root`.
pub fn confine(root: &Path, path: &Path) -> PathBuf {
    let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut pending, mut inside, mut links) = (parts(path), PathBuf::new(), 0);
    while let Some(part) = pending.pop() {
        match Path::new(&part).components().next() {
            Some(Component::RootDir) => inside.clear(),
            Some(Component::ParentDir) => _ = inside.pop(),
            Some(Component::Normal(_)) => match fs::read_link(root.join(&inside).join(&part)) {
                // A loop. The root is a folder, so it will be refused as a file.
                Ok(_) if links == MOST_LINKS => return root.to_owned(),
                Ok(target) => {
                    links += 1;
                    pending.extend(parts(&target));
                }
                Err(_) => inside.push(part),
            },
            _ => {}
        }
    }
    root.join(inside)
}

/// Where a path leads, past all links and `..`. Nothing needs to be there.
pub fn destination(path: &Path) -> PathBuf {
    confine(Path::new("/"), &env::current_dir().unwrap_or_default().join(path))
}

/// Whether `path` still leads into `folder` once its links are followed.
pub fn lies_in(folder: &Path, path: &Path) -> bool {
    destination(path).starts_with(destination(folder))
}

/// Whether a list of kernel symbols lies in `folder`, and so do the files that are read from beside it.
pub fn kernel_copy_lies_in(folder: &Path, kallsyms: &Path) -> bool {
    KERNEL_COPIES.iter().all(|name| lies_in(folder, &kallsyms.with_file_name(name)))
}

/// Whether a path means one file to every process. A relative one does not, and neither does one through `/proc`,
/// which has the current folder, the open files and the environment of whoever asks.
pub fn is_fixed(path: &Path) -> bool {
    path.is_absolute() && !passes_proc(path)
}

pub fn passes_proc(path: &Path) -> bool {
    path.ancestors().any(|part| destination(part).starts_with("/proc"))
}

/// Only a recording that was made with a file knows its build ID, which so vouches for the file wherever it lies.
pub fn has_build_id(files: &Files, path: &Path, wanted: &BuildId) -> bool {
    let Ok(bytes) = files.glance(path) else { return false };
    let elf = object::File::parse(&*bytes).ok().filter(|_| is_program(&bytes));
    elf.and_then(|elf| elf.build_id().ok()?).is_some_and(|id| BuildId::new(id) == *wanted)
}

/// Whether this is an ELF file other than a dump of memory, or a PE file, such as Wine and .NET map.
pub fn is_program(bytes: &[u8]) -> bool {
    const ET_CORE: u8 = 4;
    let pe_header = || bytes.get(u32::from_le_bytes(*bytes.get(0x3c..)?.first_chunk()?) as usize..);
    match bytes {
        [0x7f, b'E', b'L', b'F', ..] => !matches!(bytes.get(16..18), Some([ET_CORE, 0] | [0, ET_CORE])),
        [b'M', b'Z', ..] => pe_header().is_some_and(|header| header.starts_with(b"PE\0\0")),
        _ => false,
    }
}
