//! The questions about source that a file answers.

use std::ops::Range;

use unspool_flow::Offset;

use super::Companions;
use super::line_tables::Statements;
use super::lines::scopes::InlineScope;
use super::lines::{InlineFrame, Line, Lines};
use crate::dso::elf::Elf;
use crate::dso::unwind::gopclntab::Gopclntab;
use crate::dso::{Dso, DsoOrigin};

pub const LINE_SECTIONS: [&str; 2] = [".debug_line", ".zdebug_line"];

impl Dso {
    /// The file itself or its debug file, whichever has line tables.
    pub(in crate::dso) fn file_of_lines(&self) -> Option<Elf> {
        let own = self.elf().filter(|elf| LINE_SECTIONS.iter().any(|name| elf.section(name).is_some())).cloned();
        let separate = |find: fn(&Dso, &str) -> Option<Elf>| LINE_SECTIONS.iter().find_map(|name| find(self, name));
        own.or_else(|| separate(Dso::local_debug_file)).or_else(|| separate(Dso::debug_file))
    }

    /// From the tables that JIT code and Go have in place of DWARF. They do not say what is inlined.
    fn line_without_dwarf(&self, offset: Offset) -> Option<Line> {
        match &self.origin {
            DsoOrigin::Jit(dump) => dump.line(offset),
            _ => self.go_function(offset).and_then(|(function, address)| function.line(address)),
        }
    }

    pub fn has_debug_data(&self) -> bool {
        self.lines().is_some()
    }

    pub(in crate::dso) fn lines(&self) -> Option<&Lines> {
        let load = || {
            let Ok(binary) = self.binary() else { return Ok(None) };
            let Some(file) = self.file_of_lines() else { return Ok(None) };
            let (finder, root) = (self.finder.clone(), self.root.clone());
            let companions =
                Companions { finder, root, recorded: self.name.clone().into(), found: binary.path.clone() };
            Lines::open(&file, companions).map(Some).map_err(|error| format!("{error:#}"))
        };
        self.lines.get_or_init(load).as_ref().ok()?.as_ref()
    }

    /// The line of the instruction itself, in the innermost inlined function.
    pub fn line(&self, offset: Offset) -> Option<Line> {
        match self.lines() {
            Some(lines) => lines.line(self.link_address(offset)?),
            None => self.line_without_dwarf(offset),
        }
    }

    /// The functions that the instruction belongs to, innermost first. Empty without debug data.
    pub fn frames(&self, offset: Offset) -> Vec<InlineFrame> {
        if self.lines().is_none() {
            let line = self.line_without_dwarf(offset);
            let frame = line.and_then(|line| Some((self.symbol(offset)?, line))).map(|(symbol, line)| InlineFrame {
                function: Some(symbol.name().to_owned()),
                mangled: Some(symbol.mangled().to_owned()),
                line: Some(line),
                declared_at: None,
            });
            return frame.into_iter().collect();
        }
        let found = self.lines().zip(self.link_address(offset));
        found.map(|(lines, address)| lines.frames(address, self.finder.search.demangle)).unwrap_or_default()
    }

    /// The copies of functions that the instruction belongs to, outermost first. Empty without debug data.
    pub fn scopes(&self, offset: Offset) -> Vec<InlineScope> {
        self.lines().zip(self.link_address(offset)).map(|(lines, address)| lines.scopes(address)).unwrap_or_default()
    }

    /// The statements that begin at the instruction, in order. A debugger stops there for their lines.
    pub fn statements(&self, offset: Offset) -> Vec<Line> {
        let found = self.link_address(offset).and_then(|at| self.lines()?.statements(at, &Statements::At(at)));
        found.into_iter().flatten().map(|(_, line)| line).collect()
    }

    /// Whether the function of one of the instruction's scopes has a statement up to its line. GCC marks none in
    /// templates, but only their entries.
    pub fn marks_statements(&self, offset: Offset, scope: &InlineScope) -> Option<bool> {
        let (declared_at, line) = scope.copy.declared_at.zip(scope.line.as_ref())?;
        let wanted = Statements::On(declared_at.saturating_add(1)..=line.line);
        let mut found = self.lines()?.statements(self.link_address(offset)?, &wanted)?;
        let file = crate::dso::normal_path(&line.file);
        found.retain(|(_, other)| file.as_os_str() == &*other.file);
        let is_entry = |at: Offset| self.symbol(at).is_some_and(|symbol| symbol.start == at);
        let mut places = found.chunk_by(|one, other| one.0 == other.0);
        Some(
            places.any(|rows| rows.len() > 1 || self.offset_of_link_address(rows[0].0).is_some_and(|at| !is_entry(at))),
        )
    }

    /// How the compiler of the instruction names itself, such as `GNU C17 12.2.0 -O2`.
    pub fn producer(&self, offset: Offset) -> Option<String> {
        self.lines()?.producer(self.link_address(offset)?)
    }

    /// Every row of the line tables, with its link-time addresses. Rows of code that the linker dropped are left out.
    pub fn line_rows(&self) -> impl Iterator<Item = (Range<u64>, Line)> {
        let of_go = || self.gopclntab().into_iter().flat_map(Gopclntab::functions).flat_map(|it| it.rows()).collect();
        let rows = self.lines().map_or_else(of_go, Lines::rows);
        rows.into_iter().filter(|(addresses, _)| self.is_code(addresses.start))
    }

    fn is_code(&self, address: u64) -> bool {
        let Ok(binary) = self.binary() else { return false };
        binary.elf.as_ref().is_some_and(|elf| match elf.is_relocatable {
            true => address < binary.code.len() as u64,
            false => elf.sections.iter().any(|code| code.is_code() && address.wrapping_sub(code.address) < code.size),
        })
    }

    /// The recorded path and the line, as perf finds them.
    pub fn source_line(&self, offset: Offset) -> Option<(String, u32)> {
        match self.lines() {
            Some(lines) => lines.as_by_binutils(self.link_address(offset)?),
            None => self.line_without_dwarf(offset).map(|line| (line.file.to_string(), line.line)),
        }
    }

    /// The text of perf's `srcline`: `FILE:LINE`, or else `DSO[ADDRESS]`.
    pub fn source_line_text(&self, offset: Offset, full_path: bool) -> String {
        match self.source_line(offset) {
            Some((file, line)) if full_path => format!("{}:{line}", self.source_path(&file)),
            Some((file, line)) => format!("{}:{line}", file.rsplit('/').next().unwrap_or(&file)),
            None => format!("{}[{:x}]", self.short_name, self.link_address(offset).unwrap_or(offset.0)),
        }
    }
}
