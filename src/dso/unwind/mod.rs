//! What a file's unwind and exception tables say: where functions are, where they have a frame, and where they catch.
//!
//! The parsers work with link-time addresses, and this module turns those into offsets.

mod cfi;
mod exidx;
pub mod gopclntab;
mod lsda;
mod orc;

use std::ops::Range;
use std::sync::OnceLock;

use unspool_flow::Offset;

use self::cfi::Cfi;
use self::exidx::Exidx;
use self::gopclntab::{GoFunction, Gopclntab};
use self::lsda::Lsda;
use self::orc::Orc;
use super::elf::Elf;
use super::{Dso, DsoOrigin};

/// The tables of one file. Each is opened when those before it have no answer.
#[derive(Default)]
pub struct UnwindTables {
    orc: OnceLock<Option<Orc>>,
    go: OnceLock<Option<Gopclntab>>,
    eh_frame: OnceLock<Option<Cfi>>,
    debug_frame: OnceLock<Option<Cfi>>,
    exidx: OnceLock<Option<Exidx>>,
    /// The sorted addresses of the landing pads that may lie in another piece of their function than its calls.
    distant_pads: OnceLock<Vec<u64>>,
}

impl Dso {
    /// The tables of a module have yet to be relocated, and are not used.
    fn linked(&self) -> Option<&Elf> {
        self.elf().filter(|elf| !elf.is_relocatable)
    }

    fn orc(&self) -> Option<&Orc> {
        let DsoOrigin::Kernel(kernel) = &self.origin else { return None };
        self.unwind.orc.get_or_init(|| Orc::of_vmlinux(self.linked()?).or_else(|| Orc::of_kcore(kernel))).as_ref()
    }

    pub(super) fn gopclntab(&self) -> Option<&Gopclntab> {
        self.unwind.go.get_or_init(|| Gopclntab::of(self.linked()?)).as_ref()
    }

    /// The Go function at `offset`, and the address that stands for it.
    pub(super) fn go_function(&self, offset: Offset) -> Option<(GoFunction<'_>, u64)> {
        let address = self.link_address(offset)?;
        Some((self.gopclntab()?.function_at(address)?, address))
    }

    fn eh_frame(&self) -> Option<&Cfi> {
        self.unwind.eh_frame.get_or_init(|| Cfi::eh_frame(self.linked()?)).as_ref()
    }

    fn debug_frame(&self) -> Option<&Cfi> {
        let open = || {
            let program = self.linked()?;
            // A file that has its symbols is not worth a download.
            let has_symbols = program.section(".symtab").is_some();
            let find = if has_symbols { Dso::local_debug_file } else { Dso::debug_file };
            Cfi::debug_frame(program, program).or_else(|| Cfi::debug_frame(program, &find(self, ".debug_frame")?))
        };
        self.unwind.debug_frame.get_or_init(open).as_ref()
    }

    fn exidx(&self) -> Option<&Exidx> {
        self.unwind.exidx.get_or_init(|| Exidx::of(self.linked()?)).as_ref()
    }

    /// Whether at this instruction the stack holds more than at a function's entry.
    ///
    /// `None` if no table says, and in code that has no caller: a signal trampoline, the entry of an interrupt, or
    /// the outermost function of a thread.
    pub fn has_frame(&self, offset: Offset) -> Option<bool> {
        let address = self.linked()?.address_of(offset)?;
        if let Some(orc) = self.orc() {
            return orc.has_frame(address);
        }
        if let Some(function) = self.gopclntab().and_then(|table| table.function_at(address)) {
            return function.has_frame(address);
        }
        match self.eh_frame().and_then(|cfi| cfi.find(address)).or_else(|| self.debug_frame()?.find(address)) {
            Some(entry) => entry.has_frame(address),
            None => self.exidx()?.find(address)?.has_frame(address),
        }
    }

    /// The code that the unwind entry around `offset` describes.
    pub(super) fn unwind_entry(&self, offset: Offset) -> Option<Range<Offset>> {
        let elf = self.linked()?;
        let address = elf.address_of(offset)?;
        let code = (self.gopclntab().and_then(|table| Some(table.function_at(address)?.code)))
            .or_else(|| Some(self.eh_frame()?.find(address)?.code()))
            .or_else(|| Some(self.debug_frame()?.find(address)?.code()))
            .or_else(|| Some(self.exidx()?.find(address)?.code))?;
        Some(Offset(offset.0.checked_sub(address - code.start)?)..Offset(offset.0.checked_add(code.end - address)?))
    }

    /// Where the entries of all tables start, in no order. No entry is parsed if its table has an index.
    pub(super) fn unwind_starts(&self) -> Vec<Offset> {
        let Some(elf) = self.linked() else { return Vec::new() };
        let frames = self.eh_frame().into_iter().chain(self.debug_frame()).flat_map(Cfi::starts);
        let go = self.gopclntab().into_iter().flat_map(Gopclntab::starts);
        let arm = self.exidx().into_iter().flat_map(Exidx::starts);
        frames.chain(go).chain(arm).filter_map(|address| elf.offset_of(address)).collect()
    }

    fn lsda(&self, address: u64) -> Option<Lsda<'_>> {
        let (code, table) = match self.eh_frame().and_then(|cfi| cfi.find(address)) {
            Some(entry) => (entry.code(), entry.lsda()?),
            None => self.exidx()?.find(address).and_then(|entry| Some((entry.code, entry.lsda?)))?,
        };
        Lsda::parse(self.linked()?, table, code)
    }

    /// Where an exception enters the function whose call returns to `return_offset`, if it does.
    pub fn landing_pad(&self, return_offset: Offset) -> Option<Offset> {
        let elf = self.linked()?;
        let call = elf.address_of(Offset(return_offset.0.checked_sub(1)?))?;
        elf.offset_of(self.lsda(call)?.call_sites().find(|site| site.code.contains(&call))?.landing_pad?)
    }

    /// Whether an exception can enter a function here.
    pub fn is_landing_pad(&self, offset: Offset) -> bool {
        let Some(address) = self.linked().and_then(|elf| elf.address_of(offset)) else { return false };
        let Some(lsda) = self.lsda(address) else { return false };
        match lsda.has_own_base {
            true => self.distant_pads().binary_search(&address).is_ok(),
            false => lsda.call_sites().any(|site| site.landing_pad == Some(address)),
        }
    }

    /// Clang and BOLT gather the pads of a split function in one piece, whose own table does not list them all.
    fn distant_pads(&self) -> &[u64] {
        self.unwind.distant_pads.get_or_init(|| {
            let tables = self.eh_frame().into_iter().flat_map(Cfi::starts).filter_map(|start| self.lsda(start));
            let sites = tables.filter(|lsda| lsda.has_own_base).flat_map(Lsda::call_sites);
            // Tables that overlap could list far more than the file has room for.
            let most = self.linked().map_or(0, |elf| elf.bytes.len() / 4);
            let mut pads: Vec<_> = sites.take(most).filter_map(|site| site.landing_pad).collect();
            pads.sort_unstable();
            pads
        })
    }
}

/// How many of the indexes below `count` satisfy `is_before`, which holds for the first ones only.
fn partition_point(count: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// The 32-bit word at a byte offset. All traced machines are little-endian.
fn word_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
