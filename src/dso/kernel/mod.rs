//! Chooses the files that give a kernel's code and names, and says where the code lies in memory.
//!
//! A kcore is best: it is a copy of memory, with modules and all that the kernel patched. A vmlinux is the code as
//! it was built. kallsyms gives names only.

pub mod kallsyms;
mod live;
pub mod module;
mod trampoline;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::elf;
use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

use self::kallsyms::Kallsyms;
use super::elf::{Elf, part};
use super::find::binary::{Binary, BinarySearch};
use super::find::search::{self, Finder, Root};
use super::problem::{Problem, Rejection};
use super::symbols::{Symbol, elf_symbols};
use super::text::TextFile;
use crate::recording::{BuildId, Bytes, Files, access};

const REMEDY: &str =
    "record with `perf record --kcore`, or decode as root on the traced machine, or pass the kernel's vmlinux with -k";
const GUEST_REMEDY: &str = "pass --guestkallsyms with the guest's kcore beside it, --guestvmlinux or --guestmount";

/// What the recording and the user say about a kernel.
#[derive(Clone)]
pub struct KernelFacts {
    pub name: String,
    pub build_id: Option<BuildId>,
    pub release: Option<String>,
    /// A symbol, such as `_text`, and its address during the recording.
    pub reference: Option<(String, Address)>,
    /// Where `_etext` or `_edata` was during the recording, if the kernel's map says.
    pub end: Option<Address>,
    /// Where the recording has its modules.
    pub modules: Vec<Address>,
    /// Whether the trace follows its code.
    pub is_traced: bool,
    pub root: Root,
    pub is_guest: bool,
    pub vmlinux: Option<PathBuf>,
    /// In order of preference. A file named `kallsyms` may have a `kcore` beside it.
    pub kallsyms: Vec<PathBuf>,
    /// A list that the recording at this path holds itself.
    pub recorded_kallsyms: Option<(PathBuf, Bytes)>,
}

pub(super) enum KernelCode {
    Kcore(Binary),
    /// `slide` is how far KASLR moved it.
    Vmlinux {
        binary: Binary,
        slide: u64,
    },
    Absent(Problem),
}

pub struct Kernel {
    pub facts: KernelFacts,
    pub(super) code: KernelCode,
    /// With how far the kernel moved between the boot that the list is from and the recording.
    kallsyms: OnceLock<Option<(Kallsyms, u64)>>,
    /// Lists that give only names. Most traces never enter the kernel, so these are not read until they are needed.
    spare_kallsyms: Vec<PathBuf>,
    files: Files,
    /// What speaks against the lists that were given.
    doubts: Vec<String>,
    exports: OnceLock<FxHashMap<Vec<u8>, Address>>,
}

impl Kernel {
    pub fn find(finder: &Finder, mut facts: KernelFacts) -> Kernel {
        let recorded = facts.recorded_kallsyms.clone().map(|(path, text)| Kallsyms::new(path, TextFile(text)));
        // It is of the boot that was recorded, so it can stand in for a map that has no address.
        facts.reference = facts.reference.or_else(|| Some(("_stext".into(), recorded.as_ref()?.address_of("_stext")?)));
        let mut hunt = BinarySearch::new(&finder.files, &facts.name, facts.build_id.as_ref());
        let mut lists = read_kallsyms(&mut hunt, &facts.kallsyms);
        let mut doubts = Vec::new();
        lists.retain(|list| {
            let fit = fit(&facts, |name| list.address_of(name));
            doubts.extend(fit.message(&list.path));
            !matches!(fit, Fit::Other(_))
        });
        if lists.is_empty() && facts.vmlinux.is_none() {
            lists = read_kallsyms(&mut hunt, &cached_copies(finder, &facts));
            lists.retain(|list| slide(&facts, list) == 0);
        }
        let copy = lists.iter().enumerate().find_map(|(index, list)| Some((index, kcore(&mut hunt, &facts, list)?)));
        let mut list = lists.into_iter().nth(copy.as_ref().map_or(0, |&(index, _)| index)).or(recorded);
        let mut live = || {
            let may_read = facts.is_traced && live::is_running(&facts);
            let (binary, kallsyms) = may_read.then(|| live::copy(&finder.files, "/proc".as_ref(), &facts))??;
            list = Some(kallsyms);
            Some(KernelCode::Kcore(binary))
        };
        // The running kernel has its patches, so only a vmlinux that was asked for and can be checked goes first.
        let code = copy.map(|(_, binary)| KernelCode::Kcore(binary)).or_else(|| {
            match facts.vmlinux.is_some() && facts.build_id.is_some() {
                true => vmlinux(&mut hunt, finder, &facts).or_else(live),
                false => live().or_else(|| vmlinux(&mut hunt, finder, &facts)),
            }
        });
        let spare_kallsyms = if code.is_none() { kallsyms_by_build_id(finder, &facts) } else { Vec::new() };
        let code = code
            .unwrap_or_else(|| KernelCode::Absent(hunt.give_up(if facts.is_guest { GUEST_REMEDY } else { REMEDY })));
        let kallsyms = list.map_or_else(OnceLock::new, |list| Some(with_slide(&facts, list)).into());
        Kernel { facts, code, kallsyms, spare_kallsyms, files: finder.files.clone(), doubts, exports: OnceLock::new() }
    }

    /// The same kernel from its vmlinux, for code that a kcore lacks.
    pub fn as_built(&self, finder: &Finder) -> Option<Kernel> {
        let (facts, files) = (self.facts.clone(), finder.files.clone());
        let code = vmlinux(&mut BinarySearch::new(&files, &facts.name, facts.build_id.as_ref()), finder, &facts)?;
        let (kallsyms, exports) = (OnceLock::new(), OnceLock::new());
        Some(Kernel { facts, code, kallsyms, spare_kallsyms: Vec::new(), files, doubts: Vec::new(), exports })
    }

    pub(super) fn kallsyms(&self) -> Option<&(Kallsyms, u64)> {
        let read = |path: &PathBuf| {
            Some(with_slide(&self.facts, Kallsyms::new(path.clone(), TextFile::read(&self.files, path).ok()?)))
        };
        self.kallsyms.get_or_init(|| self.spare_kallsyms.iter().find_map(read)).as_ref()
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let of_list = self.kallsyms.get().and_then(|list| list.as_ref()?.0.warning());
        self.doubts.iter().cloned().chain(of_list).collect()
    }

    pub fn is_kcore(&self) -> bool {
        matches!(self.code, KernelCode::Kcore(_))
    }

    fn file(&self) -> Option<(&Elf, u64)> {
        match &self.code {
            KernelCode::Kcore(binary) => Some((binary.elf.as_ref()?, 0)),
            KernelCode::Vmlinux { binary, slide } => Some((binary.elf.as_ref()?, *slide)),
            KernelCode::Absent(_) => None,
        }
    }

    /// Where the file's code lies in memory, largest part first, as Arm's kcore has its text inside a larger one.
    /// `None` without a file, when offsets are addresses.
    pub fn layout(&self) -> Option<Vec<(Range<Address>, Offset)>> {
        let (elf, slide) = self.file()?;
        let mut segments: Vec<_> = elf.segments.iter().filter(|segment| segment.executable).collect();
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.file_size));
        let parts = segments.into_iter().map(|segment| {
            let start = segment.address.wrapping_add(slide);
            (Address(start)..Address(start.saturating_add(segment.file_size)), segment.offset)
        });
        Some(parts.collect())
    }

    pub fn offset_of(&self, address: Address) -> Option<Offset> {
        let Some((elf, slide)) = self.file() else { return Some(Offset(address.0)) };
        let linked = address.0.wrapping_sub(slide);
        let holders = elf.segments.iter().filter(|segment| linked.wrapping_sub(segment.address) < segment.file_size);
        let segment = holders.min_by_key(|segment| segment.file_size)?;
        Some(segment.offset + linked.wrapping_sub(segment.address))
    }

    /// Up to `size` bytes of its file from `address` on.
    fn code_from(&self, address: Address, size: u64) -> Option<Bytes> {
        let (KernelCode::Kcore(binary) | KernelCode::Vmlinux { binary, .. }) = &self.code else { return None };
        Some(part(&binary.code, self.offset_of(address)?, size))
    }

    /// The bytes that the kcore has for `range`, if it has them all.
    pub fn copy_of(&self, range: Range<Address>) -> Option<Bytes> {
        let KernelCode::Kcore(binary) = &self.code else { return None };
        let (start, size) = (self.offset_of(range.start)?, range.end - range.start);
        let is_whole = self.offset_of(range.start + size.checked_sub(1)?)? - start == size - 1;
        is_whole.then(|| part(&binary.code, start, size))
    }

    /// The address, during the recording, of a symbol of the kernel proper.
    pub fn address_of(&self, name: &str) -> Option<Address> {
        match self.kallsyms() {
            Some((kallsyms, slide)) => Some(kallsyms.address_of(name)? + *slide),
            None => self.file().and_then(|(elf, slide)| Some(Address(linked_address(elf, name)?) + slide)),
        }
    }

    pub(super) fn symbols(&self) -> Vec<Symbol> {
        match (self.kallsyms(), self.file()) {
            (Some((kallsyms, slide)), _) => {
                let module = if self.is_kcore() { None } else { Some("") };
                kallsyms.symbols(module, |address| self.offset_of(address + *slide))
            }
            (None, Some((elf, _))) => elf_symbols::of_kernel(elf, |entry, _| elf.offset_of(entry.value)),
            (None, None) => Vec::new(),
        }
    }

    /// What kallsyms lists for the module that is loaded at `start`.
    pub(super) fn module_symbols(&self, name: &str, start: Address) -> Vec<Symbol> {
        let place = |address: Address| address.0.checked_sub(start.0).map(Offset);
        self.kallsyms_of_this_boot().map(|kallsyms| kallsyms.symbols(Some(name), place)).unwrap_or_default()
    }

    /// Modules lie elsewhere after each boot, so a list from another boot says nothing about them.
    fn kallsyms_of_this_boot(&self) -> Option<&Kallsyms> {
        self.kallsyms().filter(|(_, slide)| *slide == 0).map(|(kallsyms, _)| kallsyms)
    }

    /// What a module's reference to `name` was linked to.
    pub(super) fn export(&self, name: &[u8]) -> Option<Address> {
        let exports = self.exports.get_or_init(|| match (self.kallsyms_of_this_boot(), self.file()) {
            (Some(kallsyms), _) => kallsyms.globals().map(|(name, address)| (name.to_vec(), address)).collect(),
            (None, Some((elf, slide))) => globals(elf, slide).unwrap_or_default(),
            (None, None) => FxHashMap::default(),
        });
        exports.get(name).copied()
    }
}

/// How the symbols of a kernel compare with the recorded map of one.
enum Fit {
    /// Nothing speaks against them.
    Plausible,
    /// They lack this symbol, by which they would be placed or checked.
    Lacks(String),
    /// They are of another kernel, for this reason.
    Other(String),
}

impl Fit {
    fn message(&self, list: &Path) -> Option<String> {
        let what = match self {
            Fit::Plausible => return None,
            Fit::Lacks(name) => format!("it lacks {name}, so it is cut short or may be of another kernel"),
            Fit::Other(why) => format!("it {why}, so neither it nor a kcore beside it is used"),
        };
        Some(format!("{}: {what}; pass a whole copy of the traced machine's /proc/kallsyms", list.display()))
    }
}

/// perf ends the kernel's map at `_edata` or, in older versions and where the kernel lists no data, at `_etext`.
fn fit(facts: &KernelFacts, address_of: impl Fn(&str) -> Option<Address>) -> Fit {
    let (Some((name, recorded)), Some(end_of_text)) = (&facts.reference, address_of("_etext")) else {
        return Fit::Plausible;
    };
    let Some(start) = address_of(name) else { return Fit::Lacks(name.clone()) };
    let Some(size) = facts.end.map(|end| end - *recorded) else { return Fit::Plausible };
    let text = end_of_text - start;
    match address_of("_edata").map(|end| end - start) {
        whole if size == text || whole == Some(size) => Fit::Plausible,
        None if size > text => Fit::Lacks(format!("a symbol at the end of the recorded kernel, {size:#x} from {name}")),
        _ => Fit::Other(format!(
            "is of another kernel: the recorded one ends {size:#x} bytes after {name}, where it has no _etext or _edata"
        )),
    }
}

fn globals(vmlinux: &Elf, slide: u64) -> Option<FxHashMap<Vec<u8>, Address>> {
    let table = vmlinux.symbol_table(vmlinux.section_of_kind(elf::SHT_SYMTAB)?);
    let globals = table.entries().filter(|entry| entry.binding != elf::STB_LOCAL && entry.section.is_some());
    Some(globals.map(|entry| (table.name_of(&entry).to_vec(), Address(entry.value) + slide)).collect())
}

fn linked_address(vmlinux: &Elf, name: &str) -> Option<u64> {
    let table = vmlinux.symbol_table(vmlinux.section_of_kind(elf::SHT_SYMTAB)?);
    let entry = table.entries().find(|entry| table.name_of(entry) == name.as_bytes())?;
    Some(entry.value)
}

fn read_kallsyms(hunt: &mut BinarySearch, paths: &[PathBuf]) -> Vec<Kallsyms> {
    let files = hunt.files;
    let read = |path: &PathBuf| {
        let refuse = |error| hunt.reject(path.clone(), Rejection::Unreadable(format!("cannot be read: {error}")));
        Some(Kallsyms::new(path.clone(), TextFile::read(files, path).map_err(refuse).ok()?))
    };
    paths.iter().filter(|path| files.exists(path)).filter_map(read).collect()
}

fn slide(facts: &KernelFacts, kallsyms: &Kallsyms) -> u64 {
    let slide = facts.reference.as_ref().and_then(|(name, recorded)| Some(*recorded - kallsyms.address_of(name)?));
    slide.unwrap_or(0)
}

fn with_slide(facts: &KernelFacts, kallsyms: Kallsyms) -> (Kallsyms, u64) {
    let slide = slide(facts, &kallsyms);
    (kallsyms, slide)
}

fn kcore(hunt: &mut BinarySearch, facts: &KernelFacts, kallsyms: &Kallsyms) -> Option<Binary> {
    let path = kallsyms.path.with_file_name("kcore");
    if !kallsyms.path.ends_with("kallsyms") || !hunt.files.exists(&path) {
        return None;
    }
    if slide(facts, kallsyms) != 0 {
        hunt.reject(path, Rejection::Mismatch("is from another boot, with the kernel at another address".into()));
        return None;
    }
    hunt.without_build_id(|hunt| hunt.among([path])).filter(|binary| binary.elf.is_some())
}

/// What `perf buildid-cache --kcore` saved, newest first.
fn cached_copies(finder: &Finder, facts: &KernelFacts) -> Vec<PathBuf> {
    let (Some(cache), Some(bound), Some(build_id)) = (finder.cache(), finder.cache_bound(), &facts.build_id) else {
        return Vec::new();
    };
    let folders = search::spellings(build_id).map(|id| cache.join("[kernel.kcore]").join(id));
    folders
        .flat_map(|folder| finder.files.entries(&folder).unwrap_or_default().into_iter().rev())
        .map(|copy| copy.join("kallsyms"))
        .filter(|kallsyms| access::kernel_copy_lies_in(bound, kallsyms))
        .collect()
}

/// The cache's copy, and the running kernel's list if it is the same kernel.
fn kallsyms_by_build_id(finder: &Finder, facts: &KernelFacts) -> Vec<PathBuf> {
    let Some(build_id) = &facts.build_id else { return Vec::new() };
    let mut paths = finder.in_cache("[kernel.kallsyms]", build_id, "kallsyms");
    paths.extend(live::is_running(facts).then(|| "/proc/kallsyms".into()));
    paths
}

fn vmlinux(hunt: &mut BinarySearch, finder: &Finder, facts: &KernelFacts) -> Option<KernelCode> {
    let binary = match &facts.vmlinux {
        Some(path) => hunt.among([path.clone()])?,
        None => hunt.by_build_id(finder, "elf").or_else(|| hunt.among(installed(&finder.files, facts)))?,
    };
    let linked = |name| linked_address(binary.elf.as_ref()?, name);
    let address_of = |name: &str| linked_address(binary.elf.as_ref()?, name).map(Address);
    if facts.build_id.is_none()
        && let Fit::Other(why) = fit(facts, address_of)
    {
        hunt.reject(binary.path, Rejection::Mismatch(why));
        return None;
    }
    let slide = match &facts.reference {
        _ if binary.elf.is_none() => Err("is not an ELF file: pass vmlinux, not the compressed vmlinuz".to_owned()),
        Some((name, recorded)) => linked(name)
            .map(|linked| recorded.0.wrapping_sub(linked))
            .ok_or_else(|| format!("lacks the symbol {name}, which tells where the kernel was loaded")),
        None => Ok(0),
    };
    match slide {
        Ok(slide) => return Some(KernelCode::Vmlinux { binary, slide }),
        Err(why) => hunt.reject(binary.path, Rejection::Unreadable(why)),
    }
    None
}

/// Where distributions put a vmlinux. Without a build ID nothing would tell it from another build.
fn installed(files: &Files, facts: &KernelFacts) -> Vec<PathBuf> {
    let Some(build_id) = &facts.build_id else { return Vec::new() };
    let id = build_id.to_string();
    let mut paths =
        vec!["/boot/vmlinux".to_owned(), format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..])];
    paths.extend(Path::new(&facts.name).is_absolute().then(|| facts.name.clone()));
    if let Some(release) = &facts.release {
        paths.extend([
            format!("/boot/vmlinux-{release}"),
            format!("/lib/modules/{release}/build/vmlinux"),
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/boot/vmlinux-{release}.debug"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
        ]);
    }
    paths.iter().filter_map(|path| facts.root.resolve(path)).filter(|path| files.exists(path)).collect()
}
