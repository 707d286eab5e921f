//! The text of source files.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use super::search::{Root, Search};
use super::text::Text;

const FILES_KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// Shared by all workers. It keeps the files that were read last.
pub struct Sources {
    root: Root,
    maps: Vec<(PathBuf, PathBuf)>,
    state: Mutex<State>,
}

struct State {
    recent: LruCache<String, Arc<SourceFile>>,
    missing: BTreeSet<String>,
}

pub struct SourceFile {
    text: String,
    line_starts: Vec<usize>,
}

impl SourceFile {
    fn new(bytes: &[u8]) -> SourceFile {
        let text = String::from_utf8_lossy(bytes).into_owned();
        let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|newline| newline + 1));
        SourceFile { line_starts: starts.filter(|&start| start < text.len()).collect(), text }
    }

    /// Without its line ending. Lines count from 1.
    pub fn line(&self, number: u32) -> Option<&str> {
        self.text[*self.line_starts.get(number.checked_sub(1)? as usize)?..].lines().next()
    }
}

impl Sources {
    pub fn new(search: &Search) -> Sources {
        let state = Mutex::new(State { recent: LruCache::new(FILES_KEPT), missing: BTreeSet::new() });
        Sources {
            root: search.symfs.clone().map_or(Root::ThisMachine, Root::Folder),
            maps: search.source_maps.clone(),
            state,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Line `number` of the file that debug data calls `path`.
    pub fn line(&self, path: &str, number: u32) -> Option<String> {
        self.file(path)?.line(number).map(str::to_owned)
    }

    pub fn file(&self, path: &str) -> Option<Arc<SourceFile>> {
        let mut state = self.lock();
        if state.missing.contains(path) {
            return None;
        }
        let read = || self.places(path.as_ref()).find_map(|place| Text::read(&place).ok()).ok_or(());
        let file = state.recent.try_get_or_insert_ref(path, || Ok(Arc::new(SourceFile::new(read()?.body())))).cloned();
        file.map_err(|()| state.missing.insert(path.to_owned())).ok()
    }

    /// Sources are seldom on the traced machine, so unlike code they are looked for outside `--symfs` too.
    fn places(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let mapped = self.maps.iter().filter_map(move |(from, to)| Some(to.join(path.strip_prefix(from).ok()?)));
        mapped.chain(self.root.resolve(path)).chain([path.to_owned()])
    }

    /// The files that were asked for and not found, sorted.
    pub fn missing(&self) -> Vec<String> {
        self.lock().missing.iter().cloned().collect()
    }
}
