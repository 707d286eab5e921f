//! Finds the vDSO, the library that the kernel maps into every process and that no file holds.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};

use super::binary::{Binary, BinarySearch};
use super::search::{Finder, Root};
use crate::dso::problem::Rejection;
use crate::recording::Bytes;

pub const REMEDY: &str = "the recording does not hold the vDSO; run `perf archive` on the traced machine, and pass the folder it unpacks to with --buildid-dir";

/// What tells one vDSO from another, beside its build ID.
pub struct VdsoFacts {
    pub is_64_bit: bool,
    /// The kernel's release, if the recording has no build ID for the vDSO.
    pub release: Option<String>,
}

pub fn find(hunt: &mut BinarySearch, finder: &Finder, root: &Root, name: &str, facts: &VdsoFacts) -> Option<Binary> {
    let binary = hunt.by_build_id(finder, "vdso").or_else(|| match root {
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
