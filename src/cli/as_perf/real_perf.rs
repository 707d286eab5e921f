//! Finds the real perf, and runs it.

use std::env;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::stand_in::NAME;

/// Names the real perf. If it is empty, there is none.
pub const SETTING: &str = "UNSPOOL_PERF";
/// A hash of a command line, and the programs that it has been handed to. One of them may be a copy of us, or a script
/// that runs us, and would otherwise get it again for ever.
const TRIED: &str = "UNSPOOL_PERF_TRIED";

pub struct RealPerf {
    path: PathBuf,
    /// The value of [`TRIED`] for it.
    tried: OsString,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let metadata = path.metadata().ok().filter(|file| file.is_file() && file.mode() & 0o111 != 0)?;
    Some((metadata.dev(), metadata.ino()))
}

impl RealPerf {
    /// The one that is to get the command line `words`.
    pub fn find(words: &[OsString]) -> Option<RealPerf> {
        let mut hasher = DefaultHasher::new();
        words.hash(&mut hasher);
        let hash = PathBuf::from(hasher.finish().to_string());
        let earlier: Vec<_> = env::var_os(TRIED).iter().flat_map(env::split_paths).collect();
        let mut tried = if earlier.first() == Some(&hash) { earlier } else { vec![hash] };

        let own = env::current_exe().ok().and_then(|path| identity(&path));
        let is_us = |path: &PathBuf| own.is_some() && identity(path) == own;
        let on_path = |name: &Path| -> Vec<_> {
            env::var_os("PATH").iter().flat_map(env::split_paths).map(|folder| folder.join(".").join(name)).collect()
        };
        let is_new = |path: &PathBuf| !is_us(path) && !tried.contains(path);
        let path = match env::var_os(SETTING).map(PathBuf::from) {
            Some(path) if path.as_os_str().is_empty() => None,
            // A path that is wrong is kept, so that the error names it.
            Some(path) if path.components().count() > 1 => Some(path).filter(is_new),
            name => {
                let mut places = on_path(name.as_deref().unwrap_or(Path::new(NAME)));
                // Those before us on PATH come last: they may be wrappers, which expect us to go on to the next.
                let first = places.iter().position(is_us).unwrap_or(0);
                places.rotate_left(first);
                places.into_iter().find(|path| identity(path).is_some() && is_new(path))
            }
        }?;
        tried.push(path.clone());
        Some(RealPerf { path, tried: env::join_paths(tried).unwrap_or_default() })
    }

    pub fn command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(words).env(TRIED, &self.tried);
        command
    }

    /// Keeps the process ID and the open files, through which tools control `perf record`. Returns only if it fails.
    pub fn exec(&self, words: &[OsString]) -> anyhow::Error {
        let cause = self.command(words).exec();
        anyhow::anyhow!("cannot run the real perf, {}: {cause}; name another in {SETTING}", self.path.display())
    }

    /// Its major and minor version.
    pub fn version(&self) -> Option<(u32, u32)> {
        let words: Vec<_> = env::args_os().skip(1).collect();
        let text = self.command(&words).stdin(Stdio::null()).output().ok()?.stdout;
        let text = String::from_utf8_lossy(&text);
        let mut numbers = text.strip_prefix("perf version ")?.split(|letter: char| !letter.is_ascii_digit());
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}
