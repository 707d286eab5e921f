//! Whether a file is known to be the one that ran and, where no build ID can tell, what speaks against it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use unspool_flow::Address;

use super::{Dso, DsoOrigin, LoadSegment};
use crate::recording::{Body, FileIdentity, Mmap, Recording, access, kind};

/// A recording and its root that are copied or checked out together get times this far apart, in any order.
const COPYING: Duration = Duration::from_secs(2);

impl Dso {
    /// Whether the code was matched by a recorded build ID or is a part of the recording. `None` if there is no code.
    pub fn is_verified(&self, recording: &Recording) -> Option<bool> {
        let (found, path) = (self.found_at()?, &recording.path);
        let is_index = path.ends_with("snapshot.ini") || path.ends_with("trace.json");
        let is_inside = access::lies_in(path.parent().filter(|_| is_index).unwrap_or(path), found);
        Some(match &self.origin {
            DsoOrigin::KernelGenerated { .. } => true,
            DsoOrigin::Kernel(kernel) if kernel.is_kcore() => is_inside,
            _ => self.build_id.is_some() || is_inside,
        })
    }

    /// A perf map is named by a process ID alone, which every machine uses.
    pub(super) fn doubt_of_perf_map(&self, found: &Path) -> Option<String> {
        let host = self.recorded.host.as_deref().filter(|host| found == Path::new(&self.name) && is_elsewhere(host))?;
        Some(format!(
            "{} may name the code of another process: it is this machine's file, while the recording was made on \
             {host}; pass a copy of the traced machine's root with --symfs",
            found.display()
        ))
    }
}

fn is_elsewhere(host: &str) -> bool {
    fs::read_to_string("/proc/sys/kernel/hostname").is_ok_and(|own| own.trim() != host)
}

/// A line for each unverified file that was used although something speaks against it. At `mismatches` the trace
/// could not be followed through the code.
pub fn doubts(recording: &Recording, dsos: &[Dso], mismatches: &[Address]) -> Vec<String> {
    let used = dsos.iter().filter(|dso| dso.status().is_some());
    let unverified: Vec<_> = used.filter(|dso| dso.is_verified(recording) == Some(false)).collect();
    if unverified.is_empty() {
        return Vec::new();
    }
    let mut maps: BTreeMap<_, Vec<Mmap>> = unverified.iter().map(|dso| (dso.path().as_bytes(), Vec::new())).collect();
    for (_, record) in recording.sideband.select(|kind| matches!(kind, kind::MMAP | kind::MMAP2)) {
        if let Body::Mmap(mmap) = record.body
            && let Some(maps) = maps.get_mut(mmap.path).filter(|_| mmap.is_executable() && mmap.build_id().is_none())
        {
            maps.push(mmap);
        }
    }
    let line = |dso: &Dso| {
        let (found, maps) = (dso.found_at()?, &maps[dso.path().as_bytes()]);
        let reasons = [history(recording, dso, maps), layout(dso, maps), flow(mismatches, maps)];
        let reasons: Vec<_> = reasons.into_iter().flatten().collect();
        (!reasons.is_empty()).then(|| {
            format!(
                "{} may not be the file that ran: the recording has no build ID for it, and {}; pass a copy of the \
                 traced machine's root with --symfs, or link with --build-id and record again",
                found.display(),
                reasons.join(", and ")
            )
        })
    };
    unverified.into_iter().filter_map(line).collect()
}

/// What the file system says. Only programs and libraries are expected to be older than the recording.
fn history(recording: &Recording, dso: &Dso, maps: &[Mmap]) -> Option<String> {
    let found = dso.found_at().filter(|_| !maps.is_empty() && dso.architecture().is_some())?;
    let (file, is_in_place) = (fs::metadata(found).ok()?, found == Path::new(dso.path()));
    let data = fs::metadata(recording.path.join("data")).or_else(|_| fs::metadata(&recording.path));
    let age = data.ok().and_then(|data| file.modified().ok()?.duration_since(data.modified().ok()?).ok());
    if age.is_some_and(|age| age > if is_in_place { Duration::ZERO } else { COPYING }) {
        return Some("it was changed after the recording was made".into());
    }
    let host = recording.header.hostname.as_ref().filter(|_| is_in_place)?;
    if is_elsewhere(host) {
        return Some(format!("it is this machine's file, while the recording was made on {host}"));
    }
    // An overlay states other devices and inodes to `stat` than to perf, so inodes count only on one device.
    let is_replaced = |mmap: &Mmap| {
        matches!(mmap.identity, FileIdentity::Inode { major, minor, inode, .. }
            if libc::makedev(major, minor) == file.dev() && inode != file.ino())
    };
    maps.iter().any(is_replaced).then(|| "another file has taken the place of the one that was mapped".into())
}

/// A loader maps a segment of code whole, so the mappings have to meet one and may not end inside any.
fn layout(dso: &Dso, maps: &[Mmap]) -> Option<String> {
    let end_of = |mmap: &Mmap| mmap.offset.0.saturating_add(mmap.len);
    let end = maps.iter().map(end_of).max().filter(|_| !dso.is_kernel() && !dso.segments().is_empty())?;
    let extent = |segment: &LoadSegment| segment.offset.0..segment.offset.0.saturating_add(segment.file_size);
    let mut code = dso.segments().iter().filter(|segment| segment.executable).map(extent);
    let is_met = code.clone().any(|code| maps.iter().any(|mmap| mmap.offset.0 < code.end && code.start < end_of(mmap)));
    let is_longer = code.any(|code| code.start < end && end < code.end);
    (!is_met || is_longer).then(|| "its code does not lie where the recording mapped code".into())
}

fn flow(mismatches: &[Address], maps: &[Mmap]) -> Option<String> {
    let address = mismatches.iter().find(|at| maps.iter().any(|mmap| at.0.wrapping_sub(mmap.start.0) < mmap.len))?;
    Some(format!("the trace does not match its code at {address:#x}"))
}
