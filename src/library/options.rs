//! How a recording is opened.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::error::Failure;
use super::{Error, Trace};
use crate::analysis::Filter;
use crate::decode::{Session, Tuning};
use crate::dso::Search;
use crate::recording::{Files, Recording};

/// Where to find code, and how to decode.
#[derive(Clone, Default)]
pub struct Options {
    search: Search,
    tuning: Tuning,
    instructions: bool,
    maps_files: bool,
}

impl Options {
    /// Looks for code where perf does, uses every core, and reports branches and gaps.
    pub fn new() -> Options {
        Options::default()
    }

    /// Looks for code under this copy of the traced machine's root, not at its recorded paths. A link out of it is
    /// followed only to a file with the recorded build ID. Source text has to lie under it too.
    pub fn symfs(mut self, folder: impl Into<PathBuf>) -> Options {
        self.search.symfs = Some(folder.into());
        self
    }

    /// Also finds any file under this folder by its build ID.
    pub fn search_dir(mut self, folder: impl Into<PathBuf>) -> Options {
        self.search.search_dirs.push(folder.into());
        self
    }

    /// Uses this as perf's build-ID cache, in place of `~/.debug`. It may be the tar file of `perf archive`.
    pub fn buildid_dir(mut self, folder: impl Into<PathBuf>) -> Options {
        self.search.buildid_dir = Some(folder.into());
        self
    }

    /// Names the kernel's image.
    pub fn vmlinux(mut self, file: impl Into<PathBuf>) -> Options {
        self.search.vmlinux = Some(file.into());
        self
    }

    /// Names a copy of the traced machine's `/proc/kallsyms`.
    pub fn kallsyms(mut self, file: impl Into<PathBuf>) -> Options {
        self.search.kallsyms = Some(file.into());
        self
    }

    /// Decodes with this many threads. The results are the same for any number.
    pub fn jobs(mut self, jobs: NonZeroUsize) -> Options {
        self.tuning.jobs = jobs.get();
        self
    }

    /// Whether [`Trace::for_each`] and [`Trace::fold`] report every instruction too.
    pub fn instructions(mut self, instructions: bool) -> Options {
        self.instructions = instructions;
        self
    }

    /// Whether to map the recording and its binaries where they lie, in place of copying them. That saves time and
    /// room in `TMPDIR`, but the program gets SIGBUS if another process cuts one short.
    pub fn map_files(mut self, map: bool) -> Options {
        self.maps_files = map;
        self
    }

    /// Opens whatever `unspool -i` takes.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Trace, Error> {
        let instructions = self.instructions;
        let session = Arc::new(self.session(path.as_ref()).map_err(Error)?);
        Ok(Trace { session, filter: Filter::default(), instructions, stop: None, latest: Default::default() })
    }

    fn session(mut self, path: &Path) -> Result<Session, Failure> {
        // Code is looked for later, when the program may have changed its folder.
        let Search { symfs, buildid_dir, search_dirs, vmlinux, kallsyms, .. } = &mut self.search;
        for path in [symfs, buildid_dir, vmlinux, kallsyms].into_iter().flatten().chain(search_dirs) {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
        let folders = self.search.folders();
        let files = if self.maps_files { Files::new(&folders) } else { Files::copying(&folders) };
        let recording = crate::threads::install(self.tuning.jobs, || Recording::open_among(path, &files))?;
        Ok(Session::new(recording, self.search, self.tuning)?)
    }
}
