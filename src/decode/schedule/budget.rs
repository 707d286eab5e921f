//! How many workers a pass gets, and how much memory their caches may take.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::decode::Request;

/// What all caches may take together where nothing limits the process. More has not been seen to gain anything.
const USUAL_CACHES: u64 = 384 << 20;
/// What a worker needs for its segments, its output and its least caches.
const WORKER_MEMORY: u64 = 16 << 20;
/// The same in address space, of which glibc reserves 64 MiB for each thread's heap.
const WORKER_ADDRESSES: u64 = WORKER_MEMORY + (66 << 20);
/// Starting a worker and joining its results cost about as much as decoding this much trace.
const WORKER_COST: u64 = 96 << 10;
/// Printing a record is about as much work as decoding this much trace.
const RECORD_COST: u64 = 16;
/// Up to about this much output for each block, decoding is most of the work.
const LIGHT_OUTPUT: usize = 100;

/// What the process may still take, in bytes. Each is `u64::MAX` where it has no limit.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimits {
    memory: u64,
    addresses: u64,
}

impl MemoryLimits {
    /// Those of its control groups, `ulimit -d` and `ulimit -v`.
    pub fn of_process() -> MemoryLimits {
        let limit = |resource| getrlimit(resource).current;
        let mapped = || {
            let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').next()?.parse().ok()?;
            Some(pages * 4096)
        };
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let memory = cgroup_limit(&groups, "/sys/fs/cgroup".as_ref()).into_iter().chain(limit(Resource::Data)).min();
        MemoryLimits {
            memory: memory.unwrap_or(u64::MAX),
            addresses: limit(Resource::As).map_or(u64::MAX, |all| all.saturating_sub(mapped().unwrap_or(0))),
        }
    }

    /// The most workers that fit. They get a quarter, caches another, and the rest is for code, symbols and results.
    pub fn workers(self) -> usize {
        (self.memory / 4 / WORKER_MEMORY).min(self.addresses / 2 / WORKER_ADDRESSES).clamp(1, 1 << 16) as usize
    }

    /// What all caches may take together.
    pub fn caches(self) -> usize {
        USUAL_CACHES.min(self.memory.min(self.addresses) / 4) as usize
    }
}

/// The least limit of the groups that `/proc/self/cgroup` lists and of those above them, in version 2 or version 1.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<u64> {
    let files = groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
        ("", path) => Some((mount.to_owned(), path, "memory.max")),
        (controllers, path) if controllers.split(',').any(|name| name == "memory") => {
            Some((mount.join("memory"), path, "memory.limit_in_bytes"))
        }
        _ => None,
    });
    let limits = files.flat_map(|(mount, path, file)| {
        let folders = Path::new(path.trim_start_matches('/')).ancestors();
        folders.filter_map(move |folder| fs::read_to_string(mount.join(folder).join(file)).ok()?.trim().parse().ok())
    });
    limits.min()
}

/// The most workers that pay for a pass over so many bytes of trace. Each shortens the others' share and adds a fixed
/// cost, so the total time is least at a square root. Heavy output feeds more in proportion.
pub fn workers_for(bytes: u64, request: &Request) -> usize {
    let work = bytes + RECORD_COST * request.records.len() as u64;
    let weight = (request.bytes_per_block as f64 / LIGHT_OUTPUT as f64).max(1.0);
    let weight = if request.has_large_results { 0.6 * weight } else { weight };
    ((work as f64 / WORKER_COST as f64).sqrt() * weight) as usize + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_on_the_way_to_the_root_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (folder, file, limit) in [
            ("a/b/c", "memory.max", "max\n"),
            ("a/b", "memory.max", "900\n"),
            ("a", "memory.max", "700\n"),
            ("memory", "memory.limit_in_bytes", "500\n"),
        ] {
            fs::create_dir_all(mount.path().join(folder)).unwrap();
            fs::write(mount.path().join(folder).join(file), limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/a/b/c\n", mount.path()), Some(700));
        // In a container, the mount is the group itself and its path leads nowhere.
        assert_eq!(cgroup_limit("5:cpu,cpuacct:/a\n4:memory:/docker/1\n0::/\n", mount.path()), Some(500));
        assert_eq!(cgroup_limit("0::/other\n", mount.path()), None);
    }

    #[test]
    fn workers_and_caches_fit_the_limits() {
        for (memory, addresses) in [(256 << 20, u64::MAX), (u64::MAX, 2 << 30), (8 << 30, 1 << 30)] {
            let limits = MemoryLimits { memory, addresses };
            let (workers, caches) = (limits.workers() as u64, limits.caches() as u64);
            assert!(workers > 1 && workers * WORKER_MEMORY + caches <= memory / 2, "{limits:?}");
            assert!(workers * WORKER_ADDRESSES + caches <= addresses / 4 * 3, "{limits:?}");
        }
    }
}
