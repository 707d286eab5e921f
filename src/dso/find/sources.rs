//! The text of source files.
//!
//! Debug data can name any file. Its word is taken only for a binary of this machine; any other binary gets its
//! sources from the folders that the user chose.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::debug_file;
use super::search::{Finder, Root};
use crate::dso::dwarf::source_lines::LINE_SECTIONS;
use crate::dso::text::TextFile;
use crate::dso::{Dso, DsoOrigin, Line};
use crate::recording::{Bytes, Files, access};

const FILES_KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MOST_NAMED: usize = 5;

/// Shared by all workers. It keeps the files that were read last.
pub struct Sources(Mutex<SourceCache>);

struct SourceCache {
    recent: LruCache<SourceRequest, Arc<SourceFile>>,
    failed: FxHashSet<SourceRequest>,
    /// Why each of those failed, by its path.
    lacks: BTreeMap<Arc<str>, Lack>,
    /// Whether each binary is this machine's, by its name and the path at which it was found.
    own: FxHashMap<(String, PathBuf), bool>,
}

/// A file that debug data names, with all that decides where it is looked for.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SourceRequest {
    path: Arc<str>,
    root: Root,
    /// The binary is one of this machine.
    is_own: bool,
}

/// Why there is no text.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lack {
    Missing,
    /// There is a file, in a place that the user did not choose.
    Withheld,
}

/// A source file, with its lines indexed.
struct SourceFile {
    text: TextFile,
    line_starts: Vec<usize>,
}

impl SourceFile {
    /// `None` for a file that is not text.
    fn read(files: &Files, path: &Path) -> Option<SourceFile> {
        let text = TextFile::read(files, path).ok().filter(|text| memchr::memchr(0, &text.0).is_none())?;
        let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', text.body()).map(|newline| newline + 1));
        Some(SourceFile { line_starts: starts.filter(|&start| start < text.body().len()).collect(), text })
    }

    /// Without its line ending. Lines count from 1.
    fn line(&self, number: u32) -> Option<String> {
        let (index, body) = (number.checked_sub(1)? as usize, self.text.body());
        let line = &body[*self.line_starts.get(index)?..*self.line_starts.get(index + 1).unwrap_or(&body.len())];
        String::from_utf8_lossy(line).lines().next().map(str::to_owned)
    }
}

impl Default for Sources {
    fn default() -> Sources {
        Sources(Mutex::new(SourceCache {
            recent: LruCache::new(FILES_KEPT),
            failed: FxHashSet::default(),
            lacks: BTreeMap::new(),
            own: FxHashMap::default(),
        }))
    }
}

impl Sources {
    fn lock(&self) -> MutexGuard<'_, SourceCache> {
        self.0.lock()
    }

    /// The text of a line that the debug data of `dso` gave.
    pub fn line(&self, dso: &Dso, line: &Line) -> Option<String> {
        self.file(dso, &line.file)?.line(line.line)
    }

    /// All of the file that the debug data of `dso` calls `path`.
    pub fn bytes(&self, dso: &Dso, path: &Arc<str>) -> Option<Bytes> {
        Some(self.file(dso, path)?.text.0.clone())
    }

    fn file(&self, dso: &Dso, path: &Arc<str>) -> Option<Arc<SourceFile>> {
        let binary = (dso.name.clone(), dso.found_at()?.to_owned());
        let mut state = self.lock();
        let is_own = *state.own.entry(binary).or_insert_with_key(|(_, found)| dso.is_of_this_machine(found));
        let request = SourceRequest { path: Arc::clone(path), root: dso.root.clone(), is_own };
        if state.failed.contains(&request) {
            return None;
        }
        match state.recent.try_get_or_insert_ref(&request, || request.read(&dso.finder).map(Arc::new)).cloned() {
            Ok(file) => return Some(file),
            Err(lack) => _ = state.lacks.insert(Arc::clone(path), lack),
        }
        state.failed.insert(request);
        None
    }

    /// A message for the files that were asked for and not found, and one for those that were withheld.
    pub fn complaints(&self) -> Vec<String> {
        let state = self.lock();
        let with = |wanted| state.lacks.iter().filter(move |(_, lack)| **lack == wanted).map(|(path, _)| &**path);
        let missing = listing(with(Lack::Missing))
            .map(|names| format!("cannot find the source {names}; say where it is with --source-map OLD=NEW"));
        let withheld = listing(with(Lack::Withheld)).map(|names| {
            format!(
                "withheld the source {names}: a binary that is not this machine's own may name any file; \
                 allow a folder with --source-map DIR=DIR, or the current one with --source-map .=."
            )
        });
        missing.into_iter().chain(withheld).collect()
    }
}

/// The first few names, and a count of the rest.
fn listing<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let first: Vec<_> = names.by_ref().take(MOST_NAMED).collect();
    (!first.is_empty()).then(|| match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    })
}

impl SourceRequest {
    fn read(&self, finder: &Finder) -> Result<SourceFile, Lack> {
        let (path, search) = (Path::new(&*self.path), &finder.search);
        let root = if let Root::Folder(folder) = &self.root { Some(folder) } else { None };
        let mapped = search.source_maps.iter().filter_map(|map| map.apply(&self.path));
        let below = |folder: &PathBuf| access::confine(folder, path);
        let places = mapped.chain(root.map(below)).chain([path.to_owned()]).chain(search.search_dirs.iter().map(below));

        let targets = search.source_maps.iter().map(|map| &map.new);
        let chosen: Vec<_> = targets.chain(root).chain(&search.symfs).chain(&search.search_dirs).collect();
        let mut lack = Lack::Missing;
        for place in places.filter(|place| finder.files.is_file(place)) {
            // A folder that the user named in /proc is the root of a container.
            let holds = |folder: &&PathBuf| {
                access::lies_in(folder, &place) && access::passes_proc(folder) == access::passes_proc(&place)
            };
            if !(self.is_own && !access::passes_proc(&place) || chosen.iter().any(holds)) {
                lack = Lack::Withheld;
            } else if let Some(file) = SourceFile::read(&finder.files, &place) {
                return Ok(file);
            }
        }
        Err(lack)
    }
}

impl Dso {
    /// Whether the binary at `found` and its debug data are this machine's, and did not come with the recording.
    fn is_of_this_machine(&self, found: &Path) -> bool {
        let is_at = |recorded: &String| {
            access::is_fixed(recorded.as_ref()) && access::destination(recorded.as_ref()) == access::destination(found)
        };
        let is_in_place = || match &self.origin {
            DsoOrigin::Image(_) => false,
            DsoOrigin::File { other_paths, .. } => is_at(&self.name) || other_paths.iter().any(is_at),
            DsoOrigin::Kernel(_) | DsoOrigin::Module { .. } if !self.finder.was_given(found) => access::is_fixed(found),
            _ => is_at(&self.name),
        };
        (self.finder.is_in_own_cache(found) || self.root == Root::ThisMachine && is_in_place())
            && self.has_own_lines(found)
    }

    /// Anyone can make a debug file with the build ID of a library that every machine has.
    fn has_own_lines(&self, found: &Path) -> bool {
        if self.elf().is_none_or(|elf| LINE_SECTIONS.iter().any(|name| elf.section(name).is_some())) {
            return true;
        }
        let local = LINE_SECTIONS.iter().find_map(|name| self.find_debug_file(name));
        let Some((place, _)) = local else { return self.file_of_lines().is_none() };
        let folder = |path: &Path| access::destination(&path.with_file_name(""));
        let is_beside = [folder(found), folder(found).join(".debug")].contains(&folder(place));
        self.finder.is_in_own_cache(place)
            || access::is_fixed(place) && (is_beside || access::lies_in(debug_file::DEBUG_ROOT.as_ref(), place))
    }
}
