//! Tells functions from their pieces and from stubs, and finds the function that a piece belongs to.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use unspool_flow::{Instruction, Kind, Offset};

use super::{Symbol, plt, thunks};
use crate::dso::Dso;

/// The padding that the kernel puts before a function is no larger.
const LARGEST_PADDING: u64 = 64;
/// How much of a function is searched for branches to another piece.
const LARGEST_SEARCH: u64 = 1 << 20;

/// What a symbol's code is to the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Function = 1,
    /// A piece of a function, which is jumped to.
    Part,
    /// Code that is passed through on the way to a function or back: a PLT entry, a veneer or a thunk.
    Stub,
}

/// The symbols that some piece is named after, by that name.
pub type WholesByName = FxHashMap<Box<[u8]>, Vec<u32>>;

impl Dso {
    #[inline]
    pub fn role(&self, symbol: &Symbol) -> Role {
        match symbol.role.load(Relaxed) {
            0 => {
                let role = self.find_role(symbol);
                symbol.role.store(role as u8, Relaxed);
                role
            }
            known => [Role::Function, Role::Part, Role::Stub][usize::from(known - 1)],
        }
    }

    fn find_role(&self, symbol: &Symbol) -> Role {
        if self.padded(symbol).is_some() {
            Role::Part
        } else if self.plt_section(symbol.start).is_some() || thunks::is_thunk(self, symbol) {
            Role::Stub
        } else if self.name_of_whole(symbol).is_some() || self.has_frame(symbol.start) == Some(true) {
            Role::Part
        } else {
            Role::Function
        }
    }

    pub(super) fn plt_section(&self, offset: Offset) -> Option<Range<Offset>> {
        let sections = plt::sections(self.elf().filter(|elf| !elf.is_relocatable)?);
        sections.map(|section| section.offset..section.offset + section.size).find(|code| code.contains(&offset))
    }

    /// The function that follows, if `symbol` is the kernel's padding before it.
    fn padded(&self, symbol: &Symbol) -> Option<&Symbol> {
        let name = symbol.raw();
        let checked = name.strip_prefix(b"__cfi_");
        if checked.is_none() && !name.starts_with(b"__pfx_") {
            return None;
        }
        let next = self.symbols().get(symbol.index as usize + 1)?;
        // Clang's runtime has real functions such as `__cfi_check`.
        let is_named_so = checked.is_none_or(|name| next.names().any(|other| other == name));
        (is_named_so && next.start - symbol.start <= LARGEST_PADDING).then_some(next)
    }

    fn name_of_whole<'a>(&self, symbol: &'a Symbol) -> Option<&'a [u8]> {
        // In Go, `main.cold` is the function `cold` of a package.
        without_part_suffix(symbol.raw()).filter(|_| !self.is_jit() && self.go_function(symbol.start).is_none())
    }

    /// The function that a [`Role::Part`] belongs to, where its name or its place tells.
    pub fn whole<'a>(&'a self, symbol: &'a Symbol) -> Option<&'a Symbol> {
        if self.role(symbol) != Role::Part {
            return None;
        }
        self.function((*symbol.whole.get_or_init(|| self.find_whole(symbol).map(|whole| whole.index)))?)
    }

    fn find_whole<'a>(&'a self, symbol: &'a Symbol) -> Option<&'a Symbol> {
        let is_function = |whole: &&Symbol| self.role(whole) == Role::Function;
        if let Some(next) = self.padded(symbol) {
            return Some(next).filter(is_function);
        }
        if let Some(name) = self.name_of_whole(symbol) {
            return self.namesake(symbol, name).filter(is_function);
        }
        let around = || self.function(symbol.enclosing).filter(|_| !symbol.is_made_up());
        let described = || self.function_with_span(self.unwind_entry(symbol.start)?.start).0;
        let rejoined = |target| self.function_with_span(target).0.filter(|whole| whole.start != target);
        (around().filter(is_function))
            .or_else(|| described().filter(is_function))
            .or_else(|| self.jump_targets(symbol).filter_map(rejoined).find(is_function))
    }

    /// Static functions may share a name. The right one then is that which jumps to `part`, or which that jumps into.
    fn namesake(&self, part: &Symbol, name: &[u8]) -> Option<&Symbol> {
        let symbols = self.symbols();
        let mut candidates = self.wholes_by_name().get(name)?.iter().map(|&index| &symbols[index as usize]);
        if candidates.len() == 1 {
            return candidates.next();
        }
        let leads = |from: &Symbol, to: &Symbol| self.jump_targets(from).any(|target| to.holds(target));
        candidates.clone().find(|whole| leads(whole, part)).or_else(|| candidates.find(|whole| leads(part, whole)))
    }

    fn wholes_by_name(&self) -> &WholesByName {
        self.wholes.get_or_init(|| {
            let wanted = self.symbols().iter().filter_map(|symbol| without_part_suffix(symbol.raw()));
            let mut wholes: WholesByName = wanted.map(|name| (name.into(), Vec::new())).collect();
            for symbol in self.symbols() {
                for name in symbol.names() {
                    let known = wholes.get_mut(name).filter(|indexes| indexes.last() != Some(&symbol.index));
                    known.into_iter().for_each(|indexes| indexes.push(symbol.index));
                }
            }
            wholes
        })
    }

    /// Where the direct jumps of a symbol's code lead.
    fn jump_targets(&self, symbol: &Symbol) -> impl Iterator<Item = Offset> {
        let jumps = self.instructions(symbol).filter(|(_, instruction)| instruction.kind == Kind::Jump);
        jumps.filter_map(|(at, jump)| Some(at + jump.target? as u64))
    }

    /// The instructions of a symbol, as far as they can be decoded one after another.
    pub(in crate::dso) fn instructions(&self, symbol: &Symbol) -> impl Iterator<Item = (Offset, Instruction)> {
        let isa = self.isa_at(symbol.start);
        let (mut at, end) = (symbol.start, symbol.end.min(symbol.start + LARGEST_SEARCH));
        std::iter::from_fn(move || {
            let instruction = isa?.decode(self.code().ok()?.get(at.0 as usize..end.0 as usize)?)?;
            let next = at + instruction.length.into();
            Some((std::mem::replace(&mut at, next), instruction))
        })
    }
}

/// `f` for `f.cold` and `f.cold.1` (GCC, Clang, BOLT), `f.warm` (BOLT), and `f.__part.1` and `f.eh` (Clang).
fn without_part_suffix(name: &[u8]) -> Option<&[u8]> {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let unnumbered = if digits == 0 { name } else { name[..name.len() - digits].strip_suffix(b".")? };
    let suffixes = [&b".cold"[..], b".warm", b".__part", b".eh"];
    suffixes.iter().find_map(|suffix| unnumbered.strip_suffix(*suffix)).filter(|stem| !stem.is_empty())
}
