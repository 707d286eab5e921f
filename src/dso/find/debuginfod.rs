//! Fetches programs and debug files by build ID from the servers that `DEBUGINFOD_URLS` names.
//!
//! elfutils' client does the work, as for perf and GDB, so that all three share one cache and one set of settings.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, io, ptr};

use libloading::Library;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::recording::BuildId;

/// What a server has for a build ID.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Artifact {
    Executable,
    DebugFile,
}

/// The requests of one session.
#[derive(Default)]
pub struct Debuginfod {
    library: OnceLock<Result<Library, String>>,
    answers: Mutex<FxHashMap<(BuildId, Artifact), Option<PathBuf>>>,
    /// Why the servers cannot be asked. Each further request could take minutes to fail in the same way.
    failure: OnceLock<String>,
}

impl Debuginfod {
    pub fn is_wanted() -> bool {
        // Unit tests share the environment of whoever runs them, and must not reach that person's servers.
        !cfg!(test) && env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.as_bytes().trim_ascii().is_empty())
    }

    /// The path in the cache. Nothing has checked that the file is what was asked for.
    pub fn fetch(&self, build_id: &BuildId, artifact: Artifact) -> Option<PathBuf> {
        let ask = || {
            let answer =
                (Debuginfod::is_wanted() && self.failure.get().is_none()).then(|| self.ask(build_id, artifact));
            answer?.map_err(|why| self.failure.set(why)).ok()?
        };
        self.answers.lock().entry((*build_id, artifact)).or_insert_with(ask).clone()
    }

    pub fn warning(&self) -> Option<String> {
        Some(format!("DEBUGINFOD_URLS: {}, so no more files were fetched", self.failure.get()?))
    }

    #[expect(unsafe_code, reason = "a C interface")]
    fn ask(&self, build_id: &BuildId, artifact: Artifact) -> Result<Option<PathBuf>, String> {
        type Begin = unsafe extern "C" fn() -> *mut c_void;
        type Find = unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int;
        type End = unsafe extern "C" fn(*mut c_void);
        let unusable =
            |error| format!("the client library (libdebuginfod1 or elfutils-debuginfod-client) is needed: {error}");
        let request = match artifact {
            Artifact::Executable => "debuginfod_find_executable",
            Artifact::DebugFile => "debuginfod_find_debuginfo",
        };
        // Given no length, the client takes the ID as hexadecimal text.
        let (id, mut path) = (format!("{build_id}\0"), ptr::null_mut());
        // SAFETY: this is the system's own library, and the types are those of `debuginfod.h`. On success the
        // descriptor and the path, which is from `malloc`, are ours to release.
        unsafe {
            let library = self.library.get_or_init(|| Library::new("libdebuginfod.so.1").map_err(unusable)).as_ref()?;
            let begin = library.get::<Begin>(b"debuginfod_begin").map_err(unusable)?;
            let find = library.get::<Find>(request.as_bytes()).map_err(unusable)?;
            let end = library.get::<End>(b"debuginfod_end").map_err(unusable)?;
            let client = ptr::NonNull::new(begin()).ok_or("the client cannot start")?;
            let descriptor = find(client.as_ptr(), id.as_ptr(), 0, &mut path);
            end(client.as_ptr());
            match -descriptor {
                // The second is for a file past `DEBUGINFOD_MAXSIZE`.
                libc::ENOENT | libc::EFBIG => return Ok(None),
                error @ 1.. => return Err(format!("a request failed: {}", io::Error::from_raw_os_error(error))),
                _ => libc::close(descriptor),
            };
            let found = PathBuf::from(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()));
            libc::free(path.cast());
            Ok(Some(found))
        }
    }
}
