//! Names and source lines.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use unspool_flow::Address;

use super::{Context, Trace};
use crate::analysis::{AddrLocation, Function};
use crate::decode::Session;
use crate::dso::Dso;
use crate::machine::Location;

/// A function, and a place in it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Symbol<'a> {
    /// Demangled.
    pub name: &'a str,
    /// How far into the function the address lies.
    pub offset: u64,
    /// The file that has it, as it was recorded.
    pub file: &'a str,
}

/// One of the functions that an instruction belongs to in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFrame {
    /// Demangled.
    pub function: Option<String>,
    /// The source file.
    pub path: Option<String>,
    /// The line of the instruction in the innermost frame, and that of the inlined call in the others.
    pub line: Option<u32>,
}

/// A place in a file of code, wherever that was loaded.
#[derive(Clone, Copy)]
pub struct CodePlace<'a> {
    pub(super) session: &'a Session,
    pub(super) location: Location,
}

impl<'a> CodePlace<'a> {
    fn dso(self) -> &'a Dso {
        self.session.machine.dso(self.location.dso)
    }

    /// The file, as it was recorded.
    pub fn file(self) -> &'a str {
        self.dso().path()
    }

    /// The address that disassemblers and debug data use. `None` unless the file is ELF and was found.
    pub fn link_address(self) -> Option<u64> {
        self.dso().link_address(self.location.offset)
    }

    /// The symbol that holds it.
    pub fn symbol(self) -> Option<Symbol<'a>> {
        let spot = AddrLocation::at(self.session, Some(self.location));
        Some(Symbol { name: spot.symbol?.name(), offset: spot.symbol_offset()?, file: self.file() })
    }

    /// The function that holds it. Unwind tables show those that have no symbol.
    pub fn function(self) -> FunctionRef<'a> {
        FunctionRef { session: self.session, function: Function::at(self.session, self.location) }
    }

    /// Its source line, and those of the calls that it is inlined at, innermost first. Empty without debug data.
    pub fn source(self) -> Vec<SourceFrame> {
        let frames = self.dso().frames(self.location.offset).into_iter().map(|frame| SourceFrame {
            function: frame.function,
            path: frame.line.as_ref().map(|line| self.dso().source_path(&line.file)),
            line: frame.line.map(|line| line.line).filter(|line| *line != 0),
        });
        frames.collect()
    }
}

impl fmt::Debug for CodePlace<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}+{:#x}", self.file(), self.location.offset.0)
    }
}

/// A function of one recording. It is cheap to copy, compare and hash.
#[derive(Clone, Copy)]
pub struct FunctionRef<'a> {
    pub(super) session: &'a Session,
    pub(super) function: Function,
}

impl<'a> FunctionRef<'a> {
    /// Its demangled name. Code that is in no known function has the name of its file, in brackets.
    pub fn name(self) -> Cow<'a, str> {
        self.function.label(self.session)
    }

    /// The file that has it, as it was recorded.
    pub fn file(self) -> Option<&'a str> {
        Some(self.session.machine.dso(self.function.dso?).path())
    }

    /// Its first instruction.
    pub fn entry(self) -> Option<CodePlace<'a>> {
        let spot = self.function.spot(self.session);
        spot.symbol.and(spot.location).map(|location| CodePlace { session: self.session, location })
    }
}

impl PartialEq for FunctionRef<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function && std::ptr::eq(self.session, other.session)
    }
}

impl Eq for FunctionRef<'_> {}

impl Hash for FunctionRef<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.hash(state);
    }
}

impl fmt::Debug for FunctionRef<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(out)
    }
}

impl Trace {
    /// What lay at `address` for the thread and at the time of `context`.
    pub fn place(&self, context: &Context, address: u64) -> Option<CodePlace<'_>> {
        let location = self.session.locate(context.0.task, Address(address))?;
        Some(CodePlace { session: &self.session, location })
    }

    /// The function that lay at `address` for the thread and at the time of `context`.
    pub fn symbol(&self, context: &Context, address: u64) -> Option<Symbol<'_>> {
        self.place(context, address)?.symbol()
    }

    /// The name that the thread of `context` had then.
    pub fn thread_name(&self, context: &Context) -> Option<&str> {
        Some(self.session.machine.comm(context.0.task.thread()?, context.0.task.moment).value)
    }
}
