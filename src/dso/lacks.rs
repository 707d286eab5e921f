//! Whether a file has its symbols and its source lines, and where to get those that it lacks.

use object::elf::SHT_SYMTAB;

use super::find::debuginfod::Debuginfod;
use super::{Dso, DsoOrigin};

/// Where distributions install programs and libraries.
const SYSTEM_FOLDERS: [&str; 7] = ["/usr/bin/", "/usr/sbin/", "/usr/lib", "/bin/", "/sbin/", "/lib", "/opt/rh/"];

/// What is at hand to name the code of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DebugInfo {
    /// False for a stripped file, which may still name the functions that it exports.
    pub has_symbols: bool,
    pub has_lines: bool,
}

impl Dso {
    /// It looks for the debug file, but parses no tables. `None` without the code, or for code that has no file.
    pub fn debug_info(&self) -> Option<DebugInfo> {
        let elf = self.elf().filter(|_| !matches!(self.origin, DsoOrigin::Vdso(_)))?;
        let is_go = self.gopclntab().is_some();
        let has_symbols = match &self.origin {
            DsoOrigin::Kernel(kernel) if kernel.kallsyms().is_some() => true,
            _ => elf.section_of_kind(SHT_SYMTAB).is_some() || elf.section(".gnu_debugdata").is_some(),
        };
        Some(DebugInfo {
            has_symbols: has_symbols || is_go || self.debug_file(".symtab").is_some(),
            has_lines: is_go || self.file_of_lines().is_some(),
        })
    }

    /// Where the symbols and lines that it lacks are to be had.
    pub fn debug_info_remedy(&self) -> &'static str {
        let is_of_distribution = SYSTEM_FOLDERS.iter().any(|folder| self.name.starts_with(folder));
        let is_stripped = self.debug_info().is_some_and(|info| !info.has_symbols);
        match &self.origin {
            DsoOrigin::Kernel(kernel) if kernel.is_kcore() => {
                "a kcore has no lines; decode a copy without it, with -k vmlinux"
            }
            DsoOrigin::Kernel(_) | DsoOrigin::Module { .. } => {
                "install the kernel's debug package, or pass its files with -k and --search-dir"
            }
            _ if self.build_id().is_none() => {
                "build with -g and do not strip, or keep the file of its .gnu_debuglink beside it"
            }
            _ if is_of_distribution && Debuginfod::is_wanted() => {
                "install the -dbgsym or -debuginfo package, as DEBUGINFOD_URLS gave none"
            }
            _ if is_of_distribution => "install the -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS",
            _ if is_stripped => "pass the folder of the unstripped file or its debug file with --search-dir",
            _ => "build with -g, or pass the folder of its debug file with --search-dir",
        }
    }
}
