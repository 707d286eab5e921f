//! The places in which files may be, as the user gave them.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::apk;
use super::debuginfod::Debuginfod;
use crate::dso::dwarf::budget::DebugBudget;
use crate::dso::elf::Elf;
use crate::dso::elf::compression::Compression;
use crate::recording::{BuildId, Files, access};

#[derive(Clone, Debug)]
pub struct Search {
    /// Stands for the root of the traced machine.
    pub symfs: Option<PathBuf>,
    /// perf's build-ID cache. By default `.debug` in `symfs`, or else in the home folder.
    pub buildid_dir: Option<PathBuf>,
    /// Any file below these is found by its build ID.
    pub search_dirs: Vec<PathBuf>,
    /// These too are found by their build IDs.
    pub files: Vec<PathBuf>,
    /// For a recording that has no build ID for its vDSO: those that are taken for it, and those that its trace refutes.
    pub vdsos: Vec<PathBuf>,
    pub unfit_vdsos: Vec<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    pub demangle: bool,
    /// Prefixes of source paths, each with its replacement.
    pub source_maps: Vec<super::source_map::SourceMap>,
    /// Holds the root of each guest, in a folder named after the hypervisor's process ID.
    pub guest_mount: Option<PathBuf>,
    pub guest_vmlinux: Option<PathBuf>,
    pub guest_kallsyms: Option<PathBuf>,
    /// Guests run code that the hypervisor has mapped at the same addresses.
    pub guest_code: bool,
}

impl Default for Search {
    fn default() -> Search {
        Search {
            symfs: None,
            buildid_dir: None,
            search_dirs: Vec::new(),
            files: Vec::new(),
            vdsos: Vec::new(),
            unfit_vdsos: Vec::new(),
            vmlinux: None,
            kallsyms: None,
            demangle: true,
            source_maps: Vec::new(),
            guest_mount: None,
            guest_vmlinux: None,
            guest_kallsyms: None,
            guest_code: false,
        }
    }
}

impl Search {
    /// The folders that the user named for code, which a recording may lead into.
    pub fn folders(&self) -> Vec<PathBuf> {
        self.symfs.iter().chain(&self.buildid_dir).chain(&self.search_dirs).chain(&self.guest_mount).cloned().collect()
    }
}

/// An option names something that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{option} {}: {cause}", path.display())]
pub struct SearchError {
    option: &'static str,
    path: PathBuf,
    cause: io::Error,
}

/// A checked [`Search`], which all files share.
pub struct Finder {
    pub search: Search,
    /// Those of the recording.
    pub files: Files,
    pub(in crate::dso) debuginfod: Debuginfod,
    pub(in crate::dso) debug_budget: DebugBudget,
    /// How many files are having their symbols read.
    pub symbol_loads: Arc<AtomicUsize>,
    cache: Option<PathBuf>,
    /// The one that the user's perf fills.
    own_cache: Option<PathBuf>,
    index: OnceLock<Index>,
}

/// What lies below the search folders.
#[derive(Default)]
struct Index {
    by_build_id: FxHashMap<BuildId, Vec<PathBuf>>,
    /// Libraries in APKs: the path of the APK, and the name in it.
    in_apks: FxHashMap<BuildId, Vec<(PathBuf, String)>>,
    /// Files whose build ID would cost a decompression to read, or that have none.
    by_name: FxHashMap<OsString, Vec<PathBuf>>,
}

impl Finder {
    pub fn new(mut search: Search, files: &Files) -> Result<Finder, SearchError> {
        check(files, "--symfs", &search.symfs, true)?;
        check(files, "--buildid-dir", &search.buildid_dir, true)?;
        check(files, "--search-dir", &search.search_dirs, true)?;
        check(files, "--guestmount", &search.guest_mount, true)?;
        check(files, "--vmlinux", &search.vmlinux, false)?;
        check(files, "--kallsyms", &search.kallsyms, false)?;
        check(files, "--guestvmlinux", &search.guest_vmlinux, false)?;
        check(files, "--guestkallsyms", &search.guest_kallsyms, false)?;
        // simpleperf's binary_cache has this list, and keeps files under their build IDs instead of their paths.
        search.search_dirs.extend(search.symfs.clone().filter(|folder| folder.join("build_id_list").is_file()));
        let own_cache = super::perfconfig::own_cache();
        let default_cache = || search.symfs.as_ref().map(|root| root.join(".debug")).or_else(|| own_cache.clone());
        Ok(Finder {
            symbol_loads: Arc::default(),
            cache: search.buildid_dir.clone().or_else(default_cache),
            own_cache,
            search,
            files: files.clone(),
            debuginfod: Debuginfod::default(),
            debug_budget: DebugBudget::default(),
            index: OnceLock::new(),
        })
    }

    /// The root of the traced machine.
    pub fn host(&self) -> Root {
        self.search.symfs.clone().map_or(Root::ThisMachine, Root::Folder)
    }

    pub fn cache(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    /// The folder that links in the cache have to stay in. `.debug` below `--symfs` may itself be a link.
    pub fn cache_bound(&self) -> Option<&Path> {
        self.search.buildid_dir.as_deref().or(self.search.symfs.as_deref()).or(self.cache())
    }

    /// Whether `path` is in the cache that the user's perf fills, and not in one that came from elsewhere.
    pub fn is_in_own_cache(&self, path: &Path) -> bool {
        let of_perf = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from).filter(|folder| folder.is_dir());
        let mut caches = self.own_cache.iter().cloned().chain(of_perf);
        caches.any(|cache| access::lies_in(&cache, path))
    }

    /// Whether an option led to the file that was found at `path`.
    pub fn was_given(&self, path: &Path) -> bool {
        let Search { files, vmlinux, guest_vmlinux, .. } = &self.search;
        let folders = self.search.folders();
        folders.iter().chain(files).chain(vmlinux).chain(guest_vmlinux).any(|given| path.starts_with(given))
    }

    /// Where the cache keeps `leaf` (`elf`, `debug`, `vdso` or `kallsyms`) for the file recorded as `path`.
    pub fn in_cache(&self, path: &str, build_id: &BuildId, leaf: &str) -> Vec<PathBuf> {
        // The file of `perf archive` joins the search folders when the recording has a cache of its own.
        let packed = self.search.search_dirs.iter().filter(|folder| self.files.is_archive(folder));
        let caches = self.cache().zip(self.cache_bound()).into_iter().chain(packed.map(|cache| (&**cache, &**cache)));
        caches.flat_map(|(cache, bound)| self.in_one_cache(cache, bound, path, build_id, leaf)).collect()
    }

    fn in_one_cache(&self, cache: &Path, bound: &Path, path: &str, build_id: &BuildId, leaf: &str) -> Vec<PathBuf> {
        let entries = spellings(build_id).flat_map(|id| {
            let (first, rest) = id.split_at(2);
            [cache.join(".build-id").join(first).join(rest), below(cache, Path::new(path)).join(&id)]
        });
        // Before Linux 4.8 an entry was the file itself.
        let paths = entries.map(|entry| if self.files.is_file(&entry) { entry } else { entry.join(leaf) });
        let paths = paths.filter(|path| self.files.exists(path));
        paths.filter(|path| access::lies_in(bound, path) || access::has_build_id(&self.files, path, build_id)).collect()
    }

    pub fn with_build_id(&self, build_id: &BuildId) -> Vec<PathBuf> {
        self.index().by_build_id.get(build_id).cloned().unwrap_or_default()
    }

    pub fn in_apks(&self, build_id: &BuildId) -> &[(PathBuf, String)] {
        self.index().in_apks.get(build_id).map_or(&[], Vec::as_slice)
    }

    /// Compressed modules, split debug files, jitdump files and perf maps below the search folders.
    pub fn named_like(&self, path: &Path) -> Vec<PathBuf> {
        path.file_name().and_then(|name| self.index().by_name.get(name)).cloned().unwrap_or_default()
    }

    /// Every file below the search folders that has a build ID, in order of name.
    pub fn searched_files(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.index().by_build_id.values().filter_map(|paths| paths.first()).cloned().collect();
        paths.sort();
        paths
    }

    fn is_below_search_dir(&self, path: &Path) -> bool {
        self.search.search_dirs.iter().any(|folder| access::lies_in(folder, path))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            self.search.files.iter().for_each(|path| index.add(&self.files, path.clone()));
            let mut folders: Vec<_> = self.search.search_dirs.iter().rev().cloned().collect();
            while let Some(folder) = folders.pop() {
                for path in self.files.entries(&folder).unwrap_or_default() {
                    // Links to folders are not followed, as they may form a loop.
                    if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                        folders.push(path);
                    } else if path.extension().is_none_or(|end| end != "map") || self.is_below_search_dir(&path) {
                        // Every other kind of file proves by its content what it is, so a link to it may lead out.
                        index.add(&self.files, path);
                    }
                }
            }
            index
        })
    }
}

impl Index {
    fn add(&mut self, files: &Files, path: PathBuf) {
        let name = path.file_name().unwrap_or_default().to_owned();
        let text = name.to_string_lossy();
        if Compression::of_module(&text).is_some()
            || [".dwo", ".dwp", ".dump", ".map"].iter().any(|end| text.ends_with(end))
        {
            self.by_name.entry(name).or_default().push(path);
        } else if let Some(Ok(bytes)) = apk::is_apk(text.as_bytes()).then(|| files.glance(&path)) {
            for library in apk::libraries(&bytes) {
                let Some(id) = Elf::parse(bytes.slice(library.range)).ok().and_then(|elf| elf.build_id) else {
                    continue;
                };
                self.in_apks.entry(id).or_default().push((path.clone(), library.name));
            }
        } else if let Some(build_id) = files.glance(&path).ok().and_then(|bytes| Elf::parse(bytes).ok()?.build_id) {
            self.by_build_id.entry(build_id).or_default().push(path);
        }
    }
}

/// What the absolute paths of a recorded machine start from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    ThisMachine,
    Folder(PathBuf),
    /// A guest whose files we were not given.
    Unknown,
}

impl Root {
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        match self {
            Root::ThisMachine => Some(path.as_ref().to_owned()),
            Root::Folder(folder) => Some(access::confine(folder, path.as_ref())),
            Root::Unknown => None,
        }
    }

    /// Follows links out of the folder too, but only to a file with this build ID.
    pub fn resolve_to(&self, files: &Files, path: &str, build_id: &BuildId) -> Option<PathBuf> {
        let Root::Folder(folder) = self else { return None };
        Some(below(folder, Path::new(path))).filter(|path| access::has_build_id(files, path, build_id))
    }
}

/// A short ID is written with or without its padding, depending on the version of perf.
pub fn spellings(build_id: &BuildId) -> impl Iterator<Item = String> + use<> {
    let written = build_id.to_string();
    let padded = format!("{written:0<40}");
    let lengths = [40, 32, 16].into_iter().filter(|&length| length != written.len());
    let others = lengths.filter(|&length| padded[length..].bytes().all(|digit| digit == b'0'));
    let others: Vec<_> = others.map(|length| padded[..length].to_owned()).collect();
    [written].into_iter().chain(others)
}

fn below(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.components().filter(|part| matches!(part, Component::Normal(_))).collect::<PathBuf>())
}

fn check<'a>(
    files: &Files,
    option: &'static str,
    paths: impl IntoIterator<Item = &'a PathBuf>,
    is_folder: bool,
) -> Result<(), SearchError> {
    for path in paths.into_iter().filter(|path| files.archive_of(path).is_none() && !files.is_archive(path)) {
        let cause = match fs::metadata(path) {
            Err(cause) => cause,
            Ok(metadata) if is_folder && !metadata.is_dir() => io::Error::other("not a folder"),
            Ok(metadata) if !is_folder && !metadata.is_file() => io::Error::other("not a regular file"),
            Ok(_) => continue,
        };
        return Err(SearchError { option, path: path.clone(), cause });
    }
    Ok(())
}
