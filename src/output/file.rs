//! Output files, which appear whole or not at all.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use super::terminal::TextOutput;
use crate::recording::files::{self, identity};

/// Temporary files that are being written and could not do without a name.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
/// What the names of temporary files start with.
pub const PREFIX: &str = ".unspool-";
/// As many as Linux follows in one path.
const MOST_LINKS: usize = 40;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}", if is_stdout(path) { "to standard output".into() } else { path.to_string_lossy() })]
pub struct WriteError {
    path: PathBuf,
    #[source]
    cause: io::Error,
}

impl WriteError {
    /// Whether it is only that the reader of standard output has closed it.
    pub fn is_unread(&self) -> bool {
        is_stdout(&self.path) && self.cause.kind() == io::ErrorKind::BrokenPipe
    }
}

/// Whether the name of an output stands for standard output.
pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Standard output, without the standard library's search for line ends in every buffer.
pub fn stdout() -> io::Result<TextOutput> {
    stdout_file().map(TextOutput::new)
}

fn stdout_file() -> io::Result<File> {
    // With a pipe's usual 64 KiB, writer and reader mostly wait for each other. It fails if the output is no pipe.
    let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), 1 << 20);
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Where an output is while it is written.
enum UnfinishedFile {
    /// In the final folder, with no name, so that nothing is left of it however the process ends.
    Unnamed,
    /// Beside the final path, on a file system that has no unnamed files.
    Named(TempPath),
    /// A pipe, a device or the file that standard output goes to, which a rename would replace.
    InPlace,
}

/// A file that gets its name when it is finished, and is gone if it is dropped before.
pub struct OutputFile {
    path: PathBuf,
    out: TextOutput,
    draft: UnfinishedFile,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<OutputFile, WriteError> {
        let real = if is_stdout(path) { path.into() } else { follow_links(path) };
        let opened =
            if is_stdout(path) { stdout_file().map(|file| (file, UnfinishedFile::InPlace)) } else { open(&real) };
        let (file, draft) = opened.map_err(|cause| WriteError { path: path.into(), cause })?;
        Ok(OutputFile { path: real, out: TextOutput::new(file), draft })
    }

    pub fn file(&mut self) -> &mut TextOutput {
        &mut self.out
    }

    /// Lets `write` fill it with what is no text, unless it is a terminal.
    pub fn write_binary<T>(&mut self, write: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T, WriteError> {
        let file = self.out.binary().ok_or_else(|| io::Error::other("this output is not for a terminal; name a file"));
        file.and_then(write).map_err(|cause| self.error(cause))
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    /// Names the file in an error.
    pub fn error(&self, cause: io::Error) -> WriteError {
        WriteError { path: self.path.clone(), cause }
    }

    pub fn finish(self) -> Result<(), WriteError> {
        let OutputFile { path, out, draft } = self;
        // Code is opened when the trace first enters it, so there are more inputs by now.
        let spare_inputs = || path.metadata().iter().try_for_each(spare_input);
        let named = match draft {
            UnfinishedFile::Unnamed => spare_inputs().and_then(|()| link(out.get_ref(), &path)),
            UnfinishedFile::Named(temporary) => spare_inputs().and_then(|()| Ok(temporary.persist(&path)?)),
            UnfinishedFile::InPlace => Ok(()),
        };
        named.map_err(|cause| WriteError { path, cause })
    }
}

/// A link is to go on leading to the result, even if it leads nowhere yet.
fn follow_links(path: &Path) -> PathBuf {
    if path.exists() {
        // The links to pipes under /proc name no path.
        return path.canonicalize().unwrap_or_else(|_| path.into());
    }
    let next = |link: &PathBuf| Some(Path::new(".").join(link).parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.into()), next).take(MOST_LINKS + 1).last().unwrap_or_default()
}

fn spare_input(old: &Metadata) -> io::Result<()> {
    if files::is_input(old) { Err(io::Error::other("it is also an input; choose another name")) } else { Ok(()) }
}

fn open(path: &Path) -> io::Result<(File, UnfinishedFile)> {
    let old = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return create_in(folder_of(path)),
        old => old?,
    };
    spare_input(&old)?;
    if !old.is_file() {
        return Ok((File::options().write(true).open(path)?, UnfinishedFile::InPlace));
    }
    let stdout = stdout_file()?;
    if identity(&stdout.metadata()?) == identity(&old) {
        return Ok((stdout, UnfinishedFile::InPlace));
    }
    let (file, draft) = create_in(folder_of(path))?;
    file.set_permissions(old.permissions())?;
    Ok((file, draft))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn create_in(folder: &Path) -> io::Result<(File, UnfinishedFile)> {
    let unnamed = rustix::fs::open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from(0o666));
    if let Some(file) = unnamed.ok().map(File::from).filter(|file| path_in_proc(file).exists()) {
        return Ok((file, UnfinishedFile::Unnamed));
    }
    let mut unfinished = UNFINISHED.lock();
    let temporary =
        tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    let (file, path) = temporary?.into_parts();
    unfinished.push(path.to_path_buf());
    Ok((file, UnfinishedFile::Named(path)))
}

/// The path by which open(2) says to link a file that has no name.
fn path_in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Gives an unnamed file its name.
fn link(file: &File, path: &Path) -> io::Result<()> {
    let link_at = |path: &Path| Ok(rustix::fs::linkat(CWD, path_in_proc(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?);
    link_at(path).or_else(|error: io::Error| match error.kind() {
        // Only a rename can replace a file.
        io::ErrorKind::AlreadyExists => {
            Ok(tempfile::Builder::new().prefix(PREFIX).make_in(folder_of(path), link_at)?.persist(path)?)
        }
        _ => Err(error),
    })
}

/// Writes a whole file, or leaves what was there.
pub fn write_atomically<T>(path: &Path, write: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T, WriteError> {
    let mut output = OutputFile::create(path)?;
    let result = output.write_binary(write)?;
    output.finish().map(|()| result)
}

/// For a process that is about to end without unwinding. It does not wait for a lock, so a signal handler may call it.
pub fn remove_unfinished() {
    if let Some(unfinished) = UNFINISHED.try_lock() {
        // One that has been renamed or removed since is no longer there.
        unfinished.iter().for_each(|path| _ = std::fs::remove_file(path));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tempfile::NamedTempFile;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out put");
        write_atomically(&path, |file| file.write_all(b"old")).unwrap();
        let failed =
            write_atomically(&path, |file| file.write_all(b"new").and(Err::<(), _>(io::ErrorKind::StorageFull.into())));
        assert!(failed.unwrap_err().to_string().contains("out put"));
        assert_eq!((std::fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (b"old".to_vec(), 1));
    }

    #[test]
    fn a_private_file_stays_private() {
        let old = NamedTempFile::new().unwrap();
        write_atomically(old.path(), |file| file.write_all(b"new")).unwrap();
        assert_eq!(old.path().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn an_input_is_never_replaced() {
        let input = NamedTempFile::new().unwrap();
        let early = OutputFile::create(input.path()).unwrap();
        files::track_inputs();
        files::open_regular(input.path()).unwrap();
        assert!(early.finish().is_err() && OutputFile::create(input.path()).is_err());
    }

    #[test]
    fn links_stay_even_if_they_lead_nowhere() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        for (link, target) in [("first", "second"), ("second", "result"), ("loop", "loop")] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        for text in ["made", "replaced"] {
            write_atomically(&at("first"), |file| file.write_all(text.as_bytes())).unwrap();
            assert_eq!(std::fs::read_to_string(at("result")).unwrap(), text);
        }
        assert!(write_atomically(&at("loop"), |_| Ok(())).is_err());
        assert!(["first", "second", "loop"].iter().all(|link| at(link).is_symlink()));
    }
}
