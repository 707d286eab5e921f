//! Follows the mappings of processes, and gives each mapped file one `Dso`.

use std::borrow::Cow;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

use super::draft::MachineDraft;
use super::ranges::{Backing, MapTree};
use super::{DsoId, HOST, Maps, SpaceId, SystemId, huge_pages};
use crate::dso::{ApkLibrary, DsoOrigin, VdsoFacts, is_apk};
use crate::recording::{BuildId, ImageKind, Mmap};

const MAP_HUGETLB: u32 = 0x4_0000;
const VDSO: &[u8] = b"[vdso]";

/// The files that are known by their paths: those with no build ID, and vDSOs by their word size.
#[derive(Default)]
pub(super) struct MappedFiles<'a> {
    by_path: FxHashMap<(SystemId, Cow<'a, [u8]>, bool), DsoId>,
    /// The libraries in each APK, sorted by their places in it.
    apks: FxHashMap<&'a [u8], Vec<ApkLibrary>>,
}

/// The machine that an entry in the list of build IDs belongs to.
pub(super) fn machine_of(pid: i32) -> Option<i32> {
    (pid >= 0).then_some(pid)
}

pub(super) fn range(start: Address, length: u64) -> Range<Address> {
    start..Address(start.0.saturating_add(length))
}

fn is_anonymous(mmap: &Mmap) -> bool {
    let prefixes = ["//anon", "/dev/zero", "/anon_hugepage", "[stack", "[heap]", "[anon:", "/SYSV"];
    prefixes.iter().any(|prefix| mmap.path.starts_with(prefix.as_bytes())) || mmap.flags & MAP_HUGETLB != 0
}

impl<'a> MappedFiles<'a> {
    /// Returns the address space that it has changed.
    pub(super) fn map_user(&mut self, draft: &mut MachineDraft<'a>, system: SystemId, mmap: &Mmap<'a>) -> SpaceId {
        let space = match draft.mention(system, mmap.pid, mmap.tid) {
            Some(thread) => draft.machine.task(thread).space,
            None => draft.process(system, mmap.pid),
        };
        let (dso, offset) = match mmap.path {
            _ if is_anonymous(mmap) => (self.anonymous(draft, system, mmap), Offset(mmap.start.0)),
            VDSO => (self.vdso(draft, system, mmap), Offset(0)),
            path => match self.library_in_apk(draft, system, mmap) {
                Some((path, offset)) => (self.file(draft, system, mmap, path.into()), offset),
                None => (self.file(draft, system, mmap, path.into()), mmap.offset),
            },
        };
        // Runtimes that may not write and execute one page map a memory file twice.
        let is_anonymous = is_anonymous(mmap) || mmap.path.starts_with(b"/memfd:");
        let backing = Backing { is_anonymous, since: draft.now, ..Backing::new(dso, mmap.start, offset) };
        let (maps, now) = (*draft.space_mut(space).maps.latest(), draft.now);
        let (forest, addresses) = (&mut draft.machine.forest, range(mmap.start, mmap.len));
        let moved = match is_anonymous {
            true => huge_pages::text_under(forest, maps, &addresses),
            false => huge_pages::text_before(forest, maps, mmap.start, backing),
        };
        let mut mapped = forest.cover(maps.mapped, addresses, Some(backing));
        if let Some((addresses, text)) = moved {
            mapped = forest.cover(mapped, addresses, Some(text));
        }
        let program = maps.program.or((!is_anonymous && mmap.path.starts_with(b"/")).then_some(dso));
        draft.space_mut(space).maps.set(now, Maps { mapped, program, ..maps });
        space
    }

    fn dso_at_path(
        &mut self,
        draft: &mut MachineDraft<'a>,
        key: (SystemId, Cow<'a, [u8]>, bool),
        build_id: Option<BuildId>,
        origin: DsoOrigin,
    ) -> DsoId {
        self.by_path.get(&key).copied().unwrap_or_else(|| {
            let dso = draft.add_dso(key.0, &key.1, build_id, origin);
            self.by_path.insert(key, dso);
            dso
        })
    }

    /// For a map of a part of an APK: the library's path as simpleperf writes it, and the offset in the library.
    fn library_in_apk(
        &mut self,
        draft: &MachineDraft<'a>,
        system: SystemId,
        mmap: &Mmap<'a>,
    ) -> Option<(Vec<u8>, Offset)> {
        let path =
            str::from_utf8(mmap.path).ok().filter(|_| system == HOST && mmap.is_executable() && is_apk(mmap.path))?;
        let libraries =
            self.apks.entry(mmap.path).or_insert_with(|| draft.root(system).libraries_in(&draft.finder.files, path));
        let offset = mmap.offset.0 as usize;
        let library = libraries[..libraries.partition_point(|library| library.range.start <= offset)].last()?;
        let inside = Offset((offset - library.range.start) as u64);
        library.range.contains(&offset).then(|| (format!("{path}!/{}", library.name).into_bytes(), inside))
    }

    fn file(&mut self, draft: &mut MachineDraft<'a>, system: SystemId, mmap: &Mmap<'a>, path: Cow<'a, [u8]>) -> DsoId {
        let origin = DsoOrigin::File { other_paths: Vec::new(), pid: mmap.pid };
        let Some(build_id) = mmap.build_id().or_else(|| draft.listed_build_id(system, &path)) else {
            return self.dso_at_path(draft, (system, path, false), None, origin);
        };
        let Some(&dso) = draft.machine.by_build_id.get(&build_id) else {
            return draft.add_dso(system, &path, Some(build_id), origin);
        };
        draft.machine.dsos[dso.0 as usize].add_path(&String::from_utf8_lossy(&path));
        dso
    }

    fn anonymous(&mut self, draft: &mut MachineDraft<'a>, system: SystemId, mmap: &Mmap<'a>) -> DsoId {
        let pid = mmap.is_executable().then_some(mmap.pid);
        let name = pid.map_or(mmap.path.into(), |pid| format!("/tmp/perf-{pid}.map").into_bytes().into());
        self.dso_at_path(draft, (system, name, false), None, DsoOrigin::Anonymous { pid })
    }

    /// The kernel calls every vDSO the same, but puts that of a 64-bit task near the top of its addresses.
    fn vdso(&mut self, draft: &mut MachineDraft<'a>, system: SystemId, mmap: &Mmap<'a>) -> DsoId {
        let is_64_bit = mmap.start.0 > u64::from(u32::MAX);
        let others = [&b"[vdso32]"[..], b"[vdsox32]"].into_iter().filter(|_| !is_64_bit);
        let listed = others.chain([VDSO]).find_map(|name| Some((name, draft.listed_build_id(system, name)?)));
        let name = listed.map_or(VDSO, |(name, _)| name);
        let build_id = mmap.build_id().or(listed.map(|(_, id)| id));
        let release = build_id.is_none().then(|| draft.recording.header.os_release.clone().unwrap_or_default());
        self.dso_at_path(
            draft,
            (system, name.into(), is_64_bit),
            build_id,
            DsoOrigin::Vdso(VdsoFacts { is_64_bit, size: mmap.len, release }),
        )
    }

    /// Images for all threads come first, so that each process can start from their tree.
    pub(super) fn map_images(draft: &mut MachineDraft<'a>) {
        let mut images: Vec<_> = draft.recording.images.iter().collect();
        images.sort_by_key(|image| image.pid.is_some());
        let mut trees: FxHashMap<Option<i32>, MapTree> = FxHashMap::default();
        let mut dsos = FxHashMap::default();
        for image in images {
            // Each memory may have patched a file in its own way.
            let variant = matches!(image.kind, ImageKind::Patched(_)).then_some(image.pid);
            let add = || draft.add_dso(HOST, image.path.as_os_str().as_bytes(), None, DsoOrigin::Image(image.clone()));
            let dso = *dsos.entry((&image.path, variant)).or_insert_with(add);
            let tree = trees.get(&image.pid).or(trees.get(&None)).copied().unwrap_or_default();
            let backing = Backing::new(dso, image.start, image.offset);
            trees.insert(image.pid, draft.machine.forest.cover(tree, range(image.start, image.len), Some(backing)));
        }
        for space in draft.machine.spaces.iter_mut().filter(|space| space.system == HOST) {
            space.images = trees.get(&None).copied().unwrap_or_default();
        }
        for (pid, tree) in trees.into_iter().filter_map(|(pid, tree)| Some((pid?, tree))) {
            draft.mention(HOST, pid, pid);
            let space = draft.process(HOST, pid);
            draft.space_mut(space).images = tree;
        }
    }
}
