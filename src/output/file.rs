//! Output files, which appear whole or not at all.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::NamedTempFile;

/// Temporary files that are being written.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
/// The device and inode of each file that is being read.
static INPUTS: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}", path.display())]
pub struct WriteError {
    path: PathBuf,
    #[source]
    cause: io::Error,
}

enum Target {
    /// Beside the final path, so that a rename can put it there.
    Temporary(NamedTempFile),
    /// A pipe, a device or the file that standard output goes to, which a rename would replace.
    InPlace(File),
}

/// A file that gets its name when it is finished, and is removed if it is dropped before.
pub struct OutputFile {
    path: PathBuf,
    target: Option<Target>,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<OutputFile, WriteError> {
        // A link is followed, so that it goes on leading to the result.
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let target = Target::open(&real).map_err(|cause| WriteError { path: path.into(), cause })?;
        Ok(OutputFile { path: real, target: Some(target) })
    }

    pub fn file(&mut self) -> &mut File {
        self.target.as_mut().expect("only `finish` takes it").file()
    }

    /// Where it is until it is finished, for a library that opens files itself.
    pub fn temporary_path(&self) -> &Path {
        match &self.target {
            Some(Target::Temporary(temporary)) => temporary.path(),
            _ => &self.path,
        }
    }

    /// Names the file in an error.
    pub fn error(&self, cause: io::Error) -> WriteError {
        WriteError { path: self.path.clone(), cause }
    }

    pub fn finish(mut self) -> Result<(), WriteError> {
        match self.target.take() {
            Some(Target::Temporary(temporary)) => {
                temporary.persist(&self.path).map(drop).map_err(|failed| self.error(failed.error))
            }
            _ => Ok(()),
        }
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

impl Target {
    fn open(path: &Path) -> io::Result<Target> {
        let Ok(old) = path.metadata() else { return Target::beside(path) };
        if INPUTS.lock().unwrap_or_else(PoisonError::into_inner).contains(&identity(&old)) {
            return Err(io::Error::other("it is also an input; choose another name"));
        }
        if !old.is_file() {
            return File::options().write(true).open(path).map(Target::InPlace);
        }
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        if identity(&stdout.metadata()?) == identity(&old) {
            return Ok(Target::InPlace(stdout));
        }
        let mut target = Target::beside(path)?;
        target.file().set_permissions(old.permissions())?;
        Ok(target)
    }

    fn beside(path: &Path) -> io::Result<Target> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut unfinished = UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner);
        let temporary = tempfile::Builder::new()
            .prefix(".unspool-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        unfinished.push(temporary.path().into());
        Ok(Target::Temporary(temporary))
    }

    fn file(&mut self) -> &mut File {
        match self {
            Target::Temporary(temporary) => temporary.as_file_mut(),
            Target::InPlace(file) => file,
        }
    }
}

/// Writes a whole file, or leaves what was there.
pub fn write_atomically<T>(path: &Path, write: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T, WriteError> {
    let mut output = OutputFile::create(path)?;
    let result = write(output.file()).map_err(|cause| output.error(cause))?;
    output.finish().map(|()| result)
}

/// Makes it an error to write over the file at `path`.
pub fn protect(path: &Path) {
    let file = path.metadata().ok().filter(Metadata::is_file);
    INPUTS.lock().unwrap_or_else(PoisonError::into_inner).extend(file.as_ref().map(identity));
}

/// For a process that is about to end without unwinding. It does not wait for a lock, so a signal handler may call it.
pub fn remove_unfinished() {
    if let Ok(unfinished) = UNFINISHED.try_lock() {
        // One that has been renamed or removed since is no longer there.
        unfinished.iter().for_each(|path| _ = std::fs::remove_file(path));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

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
        assert_eq!(old.path().metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn an_input_is_never_replaced() {
        let input = NamedTempFile::new().unwrap();
        protect(input.path());
        assert!(OutputFile::create(input.path()).is_err());
    }
}
