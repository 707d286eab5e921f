//! Follows what lies in a kernel's addresses: its text, its modules, and the code that it generates or patches.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

use super::bpf::BpfCode;
use super::draft::MachineDraft;
use super::files::{machine_of, range};
use super::patches::Poke;
use super::ranges::Backing;
use super::{DsoId, HOST, SystemId};
use crate::dso::{DsoOrigin, ENTRY_TRAMPOLINE, Kernel, KernelFacts};
use crate::recording::{
    Body, BuildId, Bytes, CpuMode, Hardware, Ksymbol, Mmap, Nanos, Record, Recorder, Recording, TextPoke, Trace,
    access, kind,
};

/// `PERF_RECORD_KSYMBOL_TYPE_OOL`: code whose bytes follow in TEXT_POKE records.
const OUT_OF_LINE: u16 = 2;
/// Such code takes a page or a few.
const LARGEST_OUT_OF_LINE: usize = 4 << 20;

/// x86-64 has room for no larger image.
const LARGEST_KERNEL: u64 = 1 << 30;

/// Where Linux 4.15 to 4.19 put each CPU's copy of the system call entry on x86-64.
const FIRST_TRAMPOLINE: Address = Address(0xffff_fe00_0000_6000);
const TRAMPOLINE_STRIDE: u64 = 0x2_c000;
const TRAMPOLINE_SIZE: u64 = 0x1000;

/// What the records have said so far of the code in kernels.
#[derive(Default)]
pub(super) struct KernelMaps<'a> {
    pub pokes: FxHashMap<DsoId, Vec<Poke<'a>>>,
    /// Zeros for pokes to fill.
    blank: Option<Bytes>,
    bpf: BpfCode,
    has_trampolines: bool,
}

impl KernelMaps<'_> {
    pub fn new(recording: &Recording) -> Self {
        KernelMaps { bpf: BpfCode::of(&recording.header), ..KernelMaps::default() }
    }
}

fn is_kernel_name(name: &[u8]) -> bool {
    name.starts_with(b"[kernel.kallsyms") || name.starts_with(b"[guest.kernel.kallsyms")
}

impl<'a> KernelMaps<'a> {
    pub(super) fn map_kernel(&mut self, draft: &mut MachineDraft<'a>, system: SystemId, mmap: &Mmap) {
        // simpleperf first maps all addresses to this, so that samples in generated code have a name.
        if mmap.path == b"[bpf]" {
            return;
        }
        let addresses = range(mmap.start, mmap.len);
        // Only a 32-bit kernel lies wholly below 4 GiB. Some old versions of perf gave a 64-bit one a low start.
        if addresses.end <= Address(1 << 32) && addresses.start >= Address(1 << 30) {
            let start = &mut draft.machine.systems[system].kernel_start;
            *start = Some(start.map_or(mmap.start, |lowest| lowest.min(mmap.start)));
        }
        if is_kernel_name(mmap.path) {
            kernel_of(draft, system, Some(mmap));
            return;
        }
        let (kernel, dso) = kernel_of(draft, system, None);
        if kernel.is_kcore() {
            return;
        }
        if mmap.path == ENTRY_TRAMPOLINE.as_bytes() {
            self.has_trampolines = true;
            // The record's offset is the address of the original.
            let original = kernel.offset_of(Address(mmap.offset.0));
            cover_text(draft, system, addresses, original.map(|offset| Backing::new(dso, mmap.start, offset)));
        } else if let Some(b'/' | b'[') = mmap.path.first() {
            let build_id = mmap.build_id().or_else(|| draft.listed_build_id(system, mmap.path));
            add_module(draft, system, mmap.path, build_id, addresses);
        }
    }

    pub(super) fn map_generated(
        &mut self,
        draft: &mut MachineDraft<'a>,
        system: SystemId,
        symbol: &Ksymbol,
        time: Nanos,
    ) {
        let (addresses, size) = (range(symbol.address, symbol.len.into()), symbol.len as usize);
        if symbol.unregisters() || size == 0 {
            return cover_extra(draft, system, addresses, None);
        }
        // A kcore is copied as recording starts. Of code that comes later it has whatever lay there before.
        let kernel = draft.machine.systems[system].kernel.as_ref().filter(|_| time == Nanos(0));
        let code = kernel.and_then(|(kernel, _)| kernel.copy_of(addresses.clone())).or_else(|| match symbol.kind {
            OUT_OF_LINE => Some(self.blank.get_or_insert_with(|| vec![0; LARGEST_OUT_OF_LINE].into()).slice(0..size)),
            _ => self.bpf.get(symbol.address, size),
        });
        let dso = draft.add_dso(system, symbol.name, None, DsoOrigin::KernelGenerated { size: size as u64, code });
        cover_extra(draft, system, addresses, Some(Backing::new(dso, symbol.address, Offset(0))));
    }

    pub(super) fn poke(&mut self, draft: &mut MachineDraft<'a>, system: SystemId, poke: &TextPoke<'a>) {
        if has_given_kernel(draft, system) {
            kernel_of(draft, system, None);
        }
        let extras = *draft.machine.systems[system].kernel_extras.latest();
        let span = draft.machine.kernel_span(&draft.machine.systems[system], extras, poke.address);
        // A poke with no new bytes says that generated code is about to be freed.
        let Some(map) = span.map().filter(|_| !poke.new.is_empty()) else { return };
        let poke = Poke { moment: draft.now, offset: map.offset_of(poke.address), old: poke.old, new: poke.new };
        self.pokes.entry(map.dso).or_default().push(poke);
        draft.machine.systems[system].kernel_extras.push(draft.now, extras);
    }

    /// Maps what no record has: a kernel that only the user named, and the trampolines that lead into it.
    pub(super) fn finish_kernel(&mut self, draft: &mut MachineDraft<'a>, system: SystemId) {
        if !has_given_kernel(draft, system) {
            return;
        }
        let (kernel, dso) = kernel_of(draft, system, None);
        let is_arm = matches!(draft.recording.trace, Some(Trace { hardware: Hardware::CoreSight(_), .. }));
        if kernel.facts.is_traced && kernel.layout().is_some() && is_arm {
            map_entry_trampoline(draft, kernel, dso);
            return;
        }
        if system != HOST || self.has_trampolines || kernel.is_kcore() || kernel.layout().is_none() {
            return;
        }
        let Some(offset) = kernel.address_of("_entry_trampoline").and_then(|at| kernel.offset_of(at)) else { return };
        for cpu in 0..draft.recording.header.cpu_count.unwrap_or(0) {
            let start = FIRST_TRAMPOLINE + u64::from(cpu) * TRAMPOLINE_STRIDE;
            cover_text(draft, system, range(start, TRAMPOLINE_SIZE), Some(Backing::new(dso, start, offset)));
        }
    }
}

pub(super) fn add_module(
    draft: &mut MachineDraft<'_>,
    system: SystemId,
    path: &[u8],
    build_id: Option<BuildId>,
    addresses: Range<Address>,
) {
    let (kernel, _) = kernel_of(draft, system, None);
    let start = addresses.start;
    let dso = draft.add_dso(system, path, build_id, DsoOrigin::Module { kernel, start });
    cover_extra(draft, system, addresses, Some(Backing::new(dso, start, Offset(0))));
}

/// The first call finds the kernel's files and maps its text, for the whole recording.
fn kernel_of(draft: &mut MachineDraft<'_>, system: SystemId, mmap: Option<&Mmap>) -> (Arc<Kernel>, DsoId) {
    if let Some(known) = &draft.machine.systems[system].kernel {
        return known.clone();
    }
    let kernel = Arc::new(Kernel::find(&draft.finder, kernel_facts(draft, system, mmap)));
    let KernelFacts { name, build_id, .. } = &kernel.facts;
    let dso = draft.add_dso(system, name.as_bytes(), *build_id, DsoOrigin::Kernel(Arc::clone(&kernel)));
    // perf writes an empty range when kptr_restrict hides the true one.
    let recorded = mmap.map(|mmap| range(mmap.start, mmap.len)).filter(|addresses| !addresses.is_empty());
    let recorded = recorded.unwrap_or(Address(0)..Address(u64::MAX));
    for (addresses, offset) in kernel.layout().unwrap_or_else(|| vec![(recorded.clone(), Offset(recorded.start.0))]) {
        cover_text(draft, system, addresses.clone(), Some(Backing::new(dso, addresses.start, offset)));
    }
    draft.machine.systems[system].kernel.insert((kernel, dso)).clone()
}

fn kernel_facts(draft: &MachineDraft<'_>, system: SystemId, mmap: Option<&Mmap>) -> KernelFacts {
    let machine_pid = draft.machine.systems[system].machine_pid;
    let listed = draft.recording.header.build_ids.iter().find(|entry| {
        let path = entry.path.as_os_str().as_bytes();
        let is_module = memchr::memmem::find(path, b".ko").is_some() || !path.starts_with(b"/");
        matches!(entry.cpumode, CpuMode::Kernel | CpuMode::GuestKernel)
            && machine_of(entry.pid) == machine_pid
            && (is_kernel_name(path) || !is_module)
    });
    let default_name = match machine_pid {
        None => "[kernel.kallsyms]".to_owned(),
        Some(0) => "[guest.kernel.kallsyms]".to_owned(),
        Some(pid) => format!("[guest.kernel.kallsyms.{pid}]"),
    };
    // The record is named after the symbol whose address it gives as its offset: `[kernel.kallsyms]_text`.
    // simpleperf gives it only as the start.
    let reference = mmap.and_then(|mmap| {
        let start = (draft.recording.recorder == Recorder::Simpleperf).then_some(mmap.start.0);
        let address = [Some(mmap.offset.0), start].into_iter().flatten().find(|&address| address != 0)?;
        let (_, symbol) = str::from_utf8(mmap.path).ok()?.split_once(']')?;
        (!symbol.is_empty()).then(|| (symbol.to_owned(), Address(address)))
    });
    let (vmlinux, kallsyms) = given_kernel_files(draft, system);
    let recorded = draft.recording.header.kallsyms.clone().filter(|_| system == HOST);
    KernelFacts {
        name: listed.map_or(default_name, |entry| entry.path.to_string_lossy().into_owned()),
        build_id: mmap.and_then(Mmap::build_id).or(listed.map(|entry| entry.id)).filter(|id| !id.is_empty()),
        release: draft.recording.header.os_release.clone().filter(|_| system == HOST),
        end: mmap.and_then(|mmap| end_of_kernel(draft, mmap)),
        reference,
        modules: module_starts(draft),
        is_traced: system == HOST && draft.recording.trace.as_ref().is_some_and(|trace| trace.traces_kernel),
        root: draft.root(system),
        is_guest: system != HOST,
        vmlinux,
        kallsyms,
        recorded_kallsyms: recorded.map(|text| (draft.recording.path.clone(), text)),
    }
}

fn module_starts(draft: &MachineDraft<'_>) -> Vec<Address> {
    let maps = draft.recording.sideband.select(|kind| matches!(kind, kind::MMAP | kind::MMAP2));
    let start = |(_, record): (usize, Record<'_>)| match record.body {
        Body::Mmap(mmap) if record.cpumode() == CpuMode::Kernel && !is_kernel_name(mmap.path) => {
            matches!(mmap.path.first(), Some(b'/' | b'[')).then_some(mmap.start)
        }
        _ => None,
    };
    maps.filter_map(start).collect()
}

/// Maps arm64's entry trampoline, if its code is at hand. The copy of a kcore that perf makes ends before it.
fn map_entry_trampoline(draft: &mut MachineDraft<'_>, mut kernel: Arc<Kernel>, mut dso: DsoId) -> Option<()> {
    let (alias, original) = kernel.entry_trampoline()?;
    if kernel.offset_of(original.start).is_none() {
        kernel = Arc::new(kernel.as_built(&draft.finder)?);
        let KernelFacts { name, build_id, .. } = &kernel.facts;
        dso = draft.add_dso(HOST, name.as_bytes(), *build_id, DsoOrigin::Kernel(Arc::clone(&kernel)));
    }
    let backing = Backing::new(dso, alias, kernel.offset_of(original.start)?);
    cover_text(draft, HOST, range(alias, original.end - original.start), Some(backing));
    Some(())
}

/// `None` where the map only reaches to the first module or the last address, as in simpleperf and older perf.
fn end_of_kernel(draft: &MachineDraft<'_>, mmap: &Mmap) -> Option<Address> {
    let end = Address(mmap.start.0.checked_add(mmap.len)?);
    let is_exact = mmap.start.0 == mmap.offset.0 && (1..LARGEST_KERNEL).contains(&mmap.len);
    let is_last = end.0 as u32 == u32::MAX || end.0 == 1 << 32;
    let mut maps = draft.recording.sideband.select(|kind| matches!(kind, kind::MMAP | kind::MMAP2));
    let starts_there = |body: Body| matches!(body, Body::Mmap(next) if next.start == end);
    (is_exact && !is_last && !maps.any(|(_, record)| starts_there(record.body))).then_some(end)
}

/// A vmlinux, and lists of symbols in order of preference.
fn given_kernel_files(draft: &MachineDraft<'_>, system: SystemId) -> (Option<PathBuf>, Vec<PathBuf>) {
    let (search, copy) = (&draft.finder.search, draft.recording.kcore_dir.as_ref());
    let Some(pid) = draft.machine.systems[system].machine_pid else {
        let kallsyms = search.kallsyms.iter().cloned().chain(copy.map(|folder| folder.join("kallsyms")));
        return (search.vmlinux.clone(), kallsyms.collect());
    };
    // `perf inject --guest-data` puts a guest's copy beside the host's.
    let injected = draft.recording.path.join(format!("kcore_dir__{pid}/kallsyms"));
    let root = draft.root(system);
    let mounted = root.resolve("/").zip(root.resolve("/proc/kallsyms"));
    let own = [(draft.recording.path.clone(), injected)].into_iter().chain(mounted);
    let own = own.filter(|(folder, list)| access::kernel_copy_lies_in(folder, list)).map(|(_, list)| list);
    let kallsyms = own.filter(|path| draft.finder.files.exists(path)).chain(search.guest_kallsyms.clone());
    (search.guest_vmlinux.clone(), kallsyms.collect())
}

fn has_given_kernel(draft: &MachineDraft<'_>, system: SystemId) -> bool {
    draft.machine.systems[system].kernel.is_some() || given_kernel_files(draft, system) != (None, Vec::new())
}

fn cover_text(draft: &mut MachineDraft<'_>, system: SystemId, addresses: Range<Address>, backing: Option<Backing>) {
    let text = &mut draft.machine.systems[system].kernel_text;
    *text = draft.machine.forest.cover(*text, addresses, backing);
}

fn cover_extra(draft: &mut MachineDraft<'_>, system: SystemId, addresses: Range<Address>, backing: Option<Backing>) {
    let backing = backing.map(|backing| Backing { since: draft.now, ..backing });
    let extras = &mut draft.machine.systems[system].kernel_extras;
    extras.set(draft.now, draft.machine.forest.cover(*extras.latest(), addresses, backing));
}
