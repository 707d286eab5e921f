//! The kinds of thing that hold code, and where each gets its bytes and its names.

use std::path::PathBuf;
use std::sync::Arc;

use object::elf::SHT_SYMTAB;
use unspool_flow::{Address, Offset};

use super::Dso;
use super::find::apk;
use super::find::binary::{Binary, BinarySearch};
use super::find::debuginfod::Artifact;
use super::find::search::Root;
use super::find::vdso::{self, VdsoFacts};
use super::jit::jitdump::JitDump;
use super::jit::perf_map;
use super::kernel::{Kernel, KernelCode, module};
use super::problem::{Problem, Rejection};
use super::symbols::{Symbol, elf_symbols};
use crate::recording::{Bytes, Image, ImageKind, access};

/// How many other paths of one build ID are tried.
pub const MOST_PATHS: usize = 16;

const FILE_REMEDY: &str =
    "pass a folder that holds it with --search-dir, or a copy of the traced machine's root with --symfs";
const FILE_WITHOUT_ID_REMEDY: &str =
    "the recording has no build ID for it, so pass a copy of the traced machine's root with --symfs";
const GUEST_FILE_REMEDY: &str = "pass a folder that holds it with --search-dir, or the guest's root with --guestmount";
const GENERATED_REMEDY: &str = "the kernel generated this code and the recording does not hold it; \
    record with `perf record --kcore` after it is loaded";

pub enum DsoOrigin {
    /// A program or library. `pid` mapped it, perhaps in a container that still runs.
    File {
        other_paths: Vec<String>,
        pid: i32,
    },
    /// A file that the user named, which is opened as it is.
    Image(Image),
    Vdso(VdsoFacts),
    /// Offsets are addresses. Executable memory has the process whose perf map may name it.
    Anonymous {
        pid: Option<i32>,
    },
    Jit(Arc<JitDump>),
    Kernel(Arc<Kernel>),
    Module {
        kernel: Arc<Kernel>,
        start: Address,
    },
    /// A BPF program, an ftrace trampoline or a page of kprobes. It is one symbol, with the name of the whole.
    KernelGenerated {
        size: u64,
        code: Option<Bytes>,
    },
}

fn image_code(hunt: &mut BinarySearch, image: &Image) -> Option<Binary> {
    match &image.kind {
        // The search says what is wrong with a file that gives no bytes.
        ImageKind::Dump => match hunt.files.map(&image.path) {
            Ok(bytes) if !bytes.is_empty() => Some(Binary::flat(bytes, &image.path)),
            _ => hunt.among([image.path.clone()]),
        },
        ImageKind::Elf => hunt.among([image.path.clone()]),
        ImageKind::Patched(code) => Some(Binary { code: code.clone(), ..hunt.among([image.path.clone()])? }),
    }
}

impl Dso {
    pub(super) fn find_code(&self) -> Result<Binary, Problem> {
        let (name, finder) = (self.name.as_str(), &*self.finder);
        let mut hunt = BinarySearch::new(&finder.files, name, self.build_id.as_ref());
        let (found, remedy) = match &self.origin {
            DsoOrigin::File { other_paths, pid } => (self.find_file(&mut hunt, other_paths, *pid), self.file_remedy()),
            DsoOrigin::Image(image) => (image_code(&mut hunt, image), "check the path of the image"),
            DsoOrigin::Vdso(facts) => (vdso::find(&mut hunt, finder, &self.root, name, facts), facts.remedy()),
            DsoOrigin::Anonymous { .. } if self.perf_map().is_some() => (None, perf_map::NAMES_ONLY),
            DsoOrigin::Anonymous { .. } => (None, perf_map::NO_CODE),
            DsoOrigin::Jit(dump) => return Ok(Binary::flat(dump.bytes.clone(), &dump.path)),
            DsoOrigin::Kernel(kernel) => match &kernel.code {
                KernelCode::Kcore(binary) | KernelCode::Vmlinux { binary, .. } => return Ok(binary.clone()),
                KernelCode::Absent(problem) => return Err(problem.clone()),
            },
            DsoOrigin::Module { kernel, start } => {
                (module::find(&mut hunt, finder, kernel, name, *start, self.recorded_start_of_text()), module::REMEDY)
            }
            DsoOrigin::KernelGenerated { code, .. } => {
                (code.clone().map(|code| Binary::flat(code, name)), GENERATED_REMEDY)
            }
        };
        found.ok_or_else(|| hunt.give_up(remedy))
    }

    fn find_file(&self, hunt: &mut BinarySearch, other_paths: &[String], pid: i32) -> Option<Binary> {
        let mut paths = std::iter::once(&self.name).chain(other_paths);
        // The process ID may be another's by now, so only a build ID makes this safe.
        let container = Root::Folder(format!("/proc/{pid}/root").into());
        let may_be_contained = self.root == Root::ThisMachine && self.build_id.is_some();
        let contained = || {
            may_be_contained
                .then(|| container.resolve(&self.name))
                .flatten()
                .filter(|path| self.finder.files.exists(path))
        };
        // A file that is asked for by --symfs goes before the cache, whose copy may be stripped.
        let given = (self.root != Root::ThisMachine).then(|| hunt.by_path(&self.root, &self.name)).flatten();
        let binary = (given.or_else(|| hunt.by_build_id(&self.finder, "elf")))
            .or_else(|| paths.find_map(|path| hunt.by_path(&self.root, path)))
            .or_else(|| {
                apk::split_path(&self.name)
                    .and_then(|(apk, name)| hunt.in_apk(&self.root.resolve_apk(&self.finder.files, apk)?, name))
            })
            .or_else(|| hunt.among(contained()))
            .or_else(|| hunt.among(self.finder.debuginfod.fetch(self.build_id.as_ref()?, Artifact::Executable)))?;
        // Code is printed as bytes and as instructions, which would give away any other file.
        if self.root == Root::ThisMachine && !access::is_program(&binary.code) {
            hunt.reject(binary.path, Rejection::Unreadable("is no program or library".into()));
            return None;
        }
        Some(binary)
    }

    fn file_remedy(&self) -> &'static str {
        match (&self.root, self.build_id) {
            (Root::Unknown, _) => GUEST_FILE_REMEDY,
            (_, Some(_)) => FILE_REMEDY,
            (_, None) => FILE_WITHOUT_ID_REMEDY,
        }
    }

    pub(super) fn perf_map(&self) -> Option<PathBuf> {
        let DsoOrigin::Anonymous { pid: Some(_) } = self.origin else { return None };
        let mut places = self.root.resolve(&self.name).into_iter().chain(self.finder.named_like(self.name.as_ref()));
        places.find(|path| self.finder.files.exists(path))
    }

    /// The symbols, and a warning if they were damaged.
    pub(super) fn read_symbols(&self) -> (Vec<Symbol>, Option<String>) {
        let demangle = self.finder.search.demangle;
        let symbols = match &self.origin {
            DsoOrigin::File { .. } | DsoOrigin::Image(_) | DsoOrigin::Vdso(_) => self.elf().map(|elf| {
                let debug = elf.section_of_kind(SHT_SYMTAB).is_none().then(|| self.debug_file(".symtab")).flatten();
                elf_symbols::of_program(elf, debug.as_ref(), demangle)
            }),
            DsoOrigin::Anonymous { .. } => {
                let Some(path) = self.perf_map() else { return Default::default() };
                let (symbols, warning) = perf_map::read(&self.finder.files, &path);
                return (symbols, warning.or_else(|| self.doubt_of_perf_map(&path)));
            }
            DsoOrigin::Jit(dump) => Some(dump.symbols(demangle)),
            DsoOrigin::Kernel(kernel) => Some(kernel.symbols()),
            DsoOrigin::Module { kernel, start } => {
                Some(self.elf().map_or_else(|| kernel.module_symbols(&self.short_name, *start), module::symbols))
            }
            DsoOrigin::KernelGenerated { size, .. } => {
                Some(vec![Symbol::new(Offset(0), *size, self.name.clone().into_bytes().into(), false)])
            }
        };
        (symbols.unwrap_or_default(), None)
    }
}
