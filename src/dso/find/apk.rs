//! Libraries that Android maps straight from an APK, which is a zip file that stores them uncompressed.
//!
//! simpleperf calls one `base.apk!/lib/arm64-v8a/libapp.so`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rawzip::{CompressionMethod, ZipArchive};

use super::binary::{Binary, BinarySearch};
use super::search::Root;
use crate::dso::elf::Elf;
use crate::dso::problem::Rejection;
use crate::recording::{Bytes, Files};

/// An ELF file in an APK.
#[derive(Clone)]
pub struct ApkLibrary {
    pub name: String,
    /// Where it lies in the APK.
    pub range: Range<usize>,
}

/// The libraries in an APK, as far as its directory can be read, in the order in which they lie.
pub fn libraries(apk: &Bytes) -> Vec<ApkLibrary> {
    let Ok(archive) = ZipArchive::from_slice(&apk[..]) else { return Vec::new() };
    let mut entries = archive.entries();
    let stored = std::iter::from_fn(|| entries.next_entry().ok()?)
        .filter(|entry| entry.compression_method() == CompressionMethod::STORE);
    let library = stored.filter_map(|entry| {
        let (start, end) = archive.get_entry(entry.wayfinder()).ok()?.compressed_data_range();
        let (name, range) = (String::from_utf8_lossy(entry.file_path().as_ref()).into(), start as usize..end as usize);
        Elf::has_magic(apk.get(range.clone())?).then_some(ApkLibrary { name, range })
    });
    let mut libraries: Vec<_> = library.collect();
    libraries.sort_by_key(|library| library.range.start);
    libraries
}

pub fn is_apk(path: &[u8]) -> bool {
    path.ends_with(b".apk")
}

/// The path of the APK and the name of the library in it.
pub fn split_path(path: &str) -> Option<(&str, &str)> {
    path.split_once("!/").filter(|(apk, _)| is_apk(apk.as_bytes()))
}

pub fn path_of(apk: &Path, library: &str) -> PathBuf {
    let mut path = apk.as_os_str().to_owned();
    path.extend(["!/".as_ref(), std::ffi::OsStr::new(library)]);
    path.into()
}

impl Root {
    /// An APK is no program, so a recording leads to one only below a folder that the user named.
    pub fn resolve_apk(&self, files: &Files, path: &str) -> Option<PathBuf> {
        self.resolve(path).filter(|path| *self != Root::ThisMachine && files.is_file(path))
    }

    /// The libraries in the APK that the traced machine knew as `path`.
    pub fn libraries_in(&self, files: &Files, path: &str) -> Vec<ApkLibrary> {
        self.resolve_apk(files, path)
            .and_then(|path| files.glance(&path).ok())
            .map(|apk| libraries(&apk))
            .unwrap_or_default()
    }
}

impl BinarySearch<'_> {
    pub fn in_apk(&mut self, apk: &Path, name: &str) -> Option<Binary> {
        let bytes = self.files.map(apk).ok()?;
        let Some(library) = libraries(&bytes).into_iter().find(|library| library.name == name) else {
            self.reject(apk.to_owned(), Rejection::Mismatch(format!("has no uncompressed library called {name}")));
            return None;
        };
        self.try_bytes(path_of(apk, name), bytes.slice(library.range))
    }
}
