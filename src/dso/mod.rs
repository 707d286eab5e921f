//! Finding a file, and its code, symbols and source lines. Each is loaded on first use, once for all workers.

mod doubts;
mod dwarf;
mod elf;
mod find;
mod jit;
mod kernel;
mod lacks;
mod names;
mod origin;
mod problem;
mod recorded;
mod symbols;
#[cfg(test)]
pub mod tests;
mod text;
mod unwind;
mod warnings;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use unspool_flow::Offset;

pub use self::doubts::doubts;
use self::dwarf::lines::Lines;
pub use self::dwarf::lines::inlined::InlinedCode;
pub use self::dwarf::lines::scopes::{FunctionCopy, InlineScope};
pub use self::dwarf::lines::{InlineFrame, Line};
use self::elf::Elf;
use self::elf::instruction_sets::InstructionSets;
pub use self::elf::{Architecture, LoadSegment};
pub use self::find::apk::{ApkLibrary, is_apk};
use self::find::binary::Binary;
pub use self::find::binary::Executable;
pub use self::find::packing::{ArchivePlace, Packed};
pub use self::find::search::{Finder, Root, Search, SearchError};
pub use self::find::source_map::{SourceMap, normal_path};
pub use self::find::sources::Sources;
pub use self::find::vdso::VdsoFacts;
pub use self::jit::jitdump::{JitClock, JitDump};
use self::kernel::KernelCode;
pub use self::kernel::kallsyms::{ENTRY_TRAMPOLINE, loaded_modules};
pub use self::kernel::{Kernel, KernelFacts};
pub use self::lacks::DebugInfo;
use self::names::FileMatches;
pub use self::names::{FunctionNames, last_word, shorten, split_names};
pub use self::origin::DsoOrigin;
pub use self::problem::{Problem, Status};
use self::recorded::RecordedFacts;
pub use self::symbols::Symbol;
use self::symbols::Symbols;
pub use self::symbols::inlined::FIRST_INLINED;
use self::symbols::inlined::InlinedFunctions;
use self::symbols::made_up::MadeUpSymbols;
pub use self::symbols::roles::Role;
use self::symbols::roles::WholesByName;
use self::unwind::UnwindTables;
use crate::recording::{BuildId, Bytes};

/// Something that holds code: a program, a library, a kernel, a module or a piece of generated code.
pub struct Dso {
    name: String,
    short_name: String,
    build_id: Option<BuildId>,
    origin: DsoOrigin,
    recorded: RecordedFacts,
    root: Root,
    finder: Arc<Finder>,
    binary: OnceLock<Result<Binary, Problem>>,
    debug_candidates: OnceLock<Vec<PathBuf>>,
    symbols: OnceLock<(Symbols, Option<String>)>,
    lines: OnceLock<Result<Option<Lines>, String>>,
    instruction_sets: OnceLock<InstructionSets>,
    unwind: UnwindTables,
    made_up: OnceLock<MadeUpSymbols>,
    inlined: InlinedFunctions,
    wholes: OnceLock<WholesByName>,
    /// One for each list of functions that has been asked about this file.
    matches: boxcar::Vec<FileMatches>,
}

impl Dso {
    pub fn new(finder: &Arc<Finder>, root: Root, name: &str, build_id: Option<BuildId>, origin: DsoOrigin) -> Dso {
        let short_name = match &origin {
            DsoOrigin::Module { .. } => kernel::module::short_name(name),
            DsoOrigin::Kernel(_) if name.contains("vmlinux") => "[kernel.vmlinux]".to_owned(),
            DsoOrigin::Anonymous { pid: Some(pid) } => format!("[JIT] tid {pid}"),
            _ => name.rsplit('/').next().unwrap_or(name).to_owned(),
        };
        Dso {
            name: name.to_owned(),
            short_name,
            build_id,
            origin,
            recorded: RecordedFacts::default(),
            root,
            finder: Arc::clone(finder),
            binary: Default::default(),
            debug_candidates: OnceLock::new(),
            symbols: Default::default(),
            lines: Default::default(),
            instruction_sets: Default::default(),
            unwind: UnwindTables::default(),
            made_up: OnceLock::new(),
            inlined: InlinedFunctions::default(),
            wholes: OnceLock::new(),
            matches: boxcar::Vec::new(),
        }
    }

    /// A file of this machine that the user named, and that is no part of the recording.
    pub fn unrecorded(&self, path: &Path, build_id: Option<BuildId>) -> Dso {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let origin = DsoOrigin::File { other_paths: Vec::new(), pid: 0 };
        Dso::new(&self.finder, Root::ThisMachine, &path.to_string_lossy(), build_id, origin)
    }

    /// Notes another path at which a file with this build ID was mapped, and may be found.
    pub fn add_path(&mut self, path: &str) {
        if let DsoOrigin::File { other_paths, .. } = &mut self.origin
            && self.name != path
            && other_paths.len() < origin::MOST_PATHS
            && !other_paths.iter().any(|known| known == path)
        {
            other_paths.push(path.to_owned());
        }
    }

    /// What `perf script` prints in parentheses.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// As recorded. Executable anonymous memory has the path of its perf map.
    pub fn path(&self) -> &str {
        &self.name
    }

    /// What `perf report` prints.
    pub fn short_name(&self) -> &str {
        &self.short_name
    }

    /// As recorded, or else that of the file if it has been found.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.as_ref().or_else(|| self.binary.get()?.as_ref().ok()?.elf.as_ref()?.build_id.as_ref())
    }

    /// Whether `other` loads the same instructions at the same addresses. `None` unless this is an ELF file.
    pub fn has_code_of(&self, other: &Executable) -> Option<bool> {
        Some(self.elf()?.code().eq(other.0.code()))
    }

    fn binary(&self) -> Result<&Binary, &Problem> {
        let advise =
            |problem: Problem| Problem { remedy: self.remedy_without_perf().unwrap_or(problem.remedy), ..problem };
        self.binary.get_or_init(|| self.find_code().map_err(advise)).as_ref()
    }

    fn elf(&self) -> Option<&Elf> {
        self.binary().ok()?.elf.as_ref()
    }

    /// All the bytes, indexed by [`Offset`]. The first call looks for the file, but loads no symbols.
    pub fn code(&self) -> Result<&Bytes, &Problem> {
        self.binary().map(|binary| &binary.code)
    }

    /// `None` if the file was never needed.
    pub fn status(&self) -> Option<Status> {
        Some(self.binary.get()?.as_ref().map_or_else(Problem::status, |_| Status::Found))
    }

    pub fn found_at(&self) -> Option<&Path> {
        Some(&self.binary().ok()?.path)
    }

    /// `None` unless the code is from an ELF file.
    pub fn is_64_bit(&self) -> Option<bool> {
        Some(self.elf()?.is_64_bit)
    }

    /// `None` unless the code is from an ELF file.
    pub fn architecture(&self) -> Option<Architecture> {
        Some(self.elf()?.architecture)
    }

    pub fn is_kernel(&self) -> bool {
        matches!(self.origin, DsoOrigin::Kernel(_) | DsoOrigin::Module { .. } | DsoOrigin::KernelGenerated { .. })
    }

    pub fn is_jit(&self) -> bool {
        matches!(self.origin, DsoOrigin::Jit(_))
    }

    pub fn is_module(&self) -> bool {
        matches!(self.origin, DsoOrigin::Module { .. })
    }

    /// Whether this is kernel code as it was built, without the changes that the kernel makes to it at boot.
    pub fn is_vmlinux(&self) -> bool {
        match &self.origin {
            DsoOrigin::Kernel(kernel) => matches!(kernel.code, KernelCode::Vmlinux { .. }),
            DsoOrigin::Module { .. } => self.binary().is_ok(),
            _ => false,
        }
    }

    fn symbol_table(&self) -> &Symbols {
        let load = || {
            self.finder.symbol_loads.fetch_add(1, Ordering::Relaxed);
            let (mut symbols, warning) = self.read_symbols();
            self.add_recorded_symbols(&mut symbols);
            let symbols = Symbols::new(symbols);
            self.finder.symbol_loads.fetch_sub(1, Ordering::Relaxed);
            (symbols, warning)
        };
        &self.symbols.get_or_init(load).0
    }

    pub fn has_loaded_symbols(&self) -> bool {
        self.symbols.get().is_some()
    }

    pub fn symbol(&self, offset: Offset) -> Option<&Symbol> {
        self.symbol_table().find(offset)
    }

    /// Also gives offsets around this one that have the same answer.
    pub fn symbol_with_span(&self, offset: Offset) -> (Option<&Symbol>, std::ops::Range<Offset>) {
        self.symbol_table().find_with_span(offset)
    }

    /// In order of offset.
    pub fn symbols(&self) -> &[Symbol] {
        self.symbol_table().all()
    }

    pub fn segments(&self) -> &[LoadSegment] {
        self.elf().map_or(&[], |elf| &elf.segments)
    }

    /// The address that debug data and disassemblers use. In a module that is the offset itself.
    pub fn link_address(&self, offset: Offset) -> Option<u64> {
        let elf = self.elf()?;
        if elf.is_relocatable { Some(offset.0) } else { elf.address_of(offset) }
    }

    pub fn offset_of_link_address(&self, address: u64) -> Option<Offset> {
        let elf = self.elf()?;
        if elf.is_relocatable { Some(Offset(address)) } else { elf.offset_of(address) }
    }

    /// The symbol at a link-time address, and how far into it that is. It may be one that takes no room in the file.
    pub fn symbol_at_link_address(&self, address: u64) -> Option<(&Symbol, u64)> {
        let elf = self.elf().filter(|elf| !elf.is_relocatable)?;
        let offset = elf.offset_of(address).or_else(|| {
            let mut loaded = elf.sections.iter().rev().filter(|section| section.address != 0);
            let section = loaded.find(|section| address.wrapping_sub(section.address) < section.size)?;
            Some(section.offset + (address - section.address))
        })?;
        self.symbol(offset).map(|symbol| (symbol, offset - symbol.start))
    }

    /// The name and the offset that perf's `dsoff` prints. `None` where it prints the plain name alone.
    pub fn printed_offset(&self, offset: Offset) -> Option<(Cow<'_, str>, u64)> {
        let offset = match &self.origin {
            DsoOrigin::Kernel(kernel) => match &kernel.code {
                KernelCode::Kcore(binary) | KernelCode::Vmlinux { binary, .. } => {
                    return Some((binary.path.to_string_lossy(), offset.0));
                }
                KernelCode::Absent(_) if self.root == Root::ThisMachine || kernel.kallsyms().is_some() => return None,
                KernelCode::Absent(_) => offset,
            },
            DsoOrigin::Module { .. } => {
                self.elf().and_then(|elf| elf.section(".text")).map_or(offset, |text| text.offset + offset.0)
            }
            DsoOrigin::KernelGenerated { .. } => return None,
            _ => offset,
        };
        Some((Cow::Borrowed(&self.name), offset.0))
    }
}
