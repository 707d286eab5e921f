//! Finds the vDSO, the library that the kernel maps into every process and that no file holds.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::binary::{Binary, BinarySearch};
use super::search::{Finder, Root};
use crate::dso::elf::Elf;
use crate::dso::problem::Rejection;
use crate::dso::{Dso, DsoOrigin};
use crate::recording::{Bytes, Files};

const REMEDY: &str = "the recording does not hold the vDSO; run `perf archive` on the traced machine, and pass its file with --buildid-dir";
const REMEDY_WITHOUT_ID: &str = "the recording has no build ID for the vDSO; run `unspool archive` on the traced \
    machine, or pass a folder with that kernel's vDSO with --search-dir, or record with --no-buildid-mmap";
/// The names that a vDSO gives itself.
const SONAMES: [&[u8]; 2] = [b"\0linux-vdso.so.1\0", b"\0linux-gate.so.1\0"];

/// What tells one vDSO from another, beside its build ID.
pub struct VdsoFacts {
    pub is_64_bit: bool,
    /// The size of its mapping.
    pub size: u64,
    /// The kernel's release, if the recording has no build ID for the vDSO.
    pub release: Option<String>,
}

impl VdsoFacts {
    pub fn remedy(&self) -> &'static str {
        if self.release.is_some() { REMEDY_WITHOUT_ID } else { REMEDY }
    }

    /// Whether the file is a vDSO that could have been this one.
    fn admits(&self, files: &Files, path: &Path) -> bool {
        files.glance(path).ok().and_then(|bytes| Elf::parse(bytes).ok()).is_some_and(|elf| {
            let has_soname = |image: &[u8]| SONAMES.iter().any(|name| memchr::memmem::find(image, name).is_some());
            let image = elf.bytes.get(..elf.end_of_code() as usize).filter(|image| image.len() as u64 <= self.size);
            elf.is_64_bit == self.is_64_bit && image.is_some_and(has_soname)
        })
    }
}

impl Dso {
    /// Whether it is a vDSO that is not at hand, and has no build ID to find it by.
    pub fn is_unknown_vdso(&self) -> bool {
        let DsoOrigin::Vdso(facts) = &self.origin else { return false };
        // This does not count as a use of its code, whose lack would be reported.
        let mut hunt = BinarySearch::new(&self.finder.files, &self.name, None);
        self.build_id.is_none() && find(&mut hunt, &self.finder, &self.root, &self.name, facts).is_none()
    }

    /// The files in the folders that the user named which could be this vDSO.
    pub fn vdso_candidates(&self) -> Vec<PathBuf> {
        let (DsoOrigin::Vdso(facts), finder) = (&self.origin, &*self.finder) else { return Vec::new() };
        let (search, files) = (&finder.search, &finder.files);
        let cache = finder.cache().filter(|_| search.buildid_dir.is_some() || search.symfs.is_some());
        let folders =
            cache.into_iter().flat_map(|cache| ["[vdso]", "[vdso32]", "[vdsox32]"].map(|name| cache.join(name)));
        let cached =
            folders.flat_map(|folder| files.entries(&folder).unwrap_or_default()).map(|entry| entry.join("vdso"));
        finder.searched_files().into_iter().chain(cached).filter(|path| facts.admits(files, path)).collect()
    }
}

pub fn find(hunt: &mut BinarySearch, finder: &Finder, root: &Root, name: &str, facts: &VdsoFacts) -> Option<Binary> {
    let admitted = |paths: &[PathBuf]| -> Vec<PathBuf> {
        paths.iter().filter(|path| facts.release.is_some() && facts.admits(&finder.files, path)).cloned().collect()
    };
    for path in admitted(&finder.search.unfit_vdsos) {
        hunt.reject(path, Rejection::Mismatch("cannot have made the trace".into()));
    }
    let binary = hunt.among(admitted(&finder.search.vdsos)).or_else(|| hunt.by_build_id(finder, "vdso"));
    let binary = binary.or_else(|| match root {
        Root::ThisMachine => hunt.try_bytes("the running kernel's vDSO".into(), our_own(facts)?),
        _ => hunt.by_path(root, name),
    })?;
    // perf lists only the 64-bit one unless it was built with helpers for the others.
    if binary.elf.as_ref().is_some_and(|elf| elf.is_64_bit != facts.is_64_bit) {
        hunt.reject(binary.path, Rejection::Mismatch("is for tasks of another word size".into()));
        return None;
    }
    Some(binary)
}

fn our_own(facts: &VdsoFacts) -> Option<Bytes> {
    if let Some(release) = &facts.release {
        fs::read_to_string("/proc/sys/kernel/osrelease").ok().filter(|running| running.trim() == release)?;
    }
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let (start, end) = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let mut memory = File::open("/proc/self/mem").ok()?;
    let mut image = vec![0; end.checked_sub(start)? as usize];
    memory.seek(SeekFrom::Start(start)).and_then(|_| memory.read_exact(&mut image)).ok()?;
    Some(image.into())
}
