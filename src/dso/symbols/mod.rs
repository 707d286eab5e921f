//! A table of symbols with one name for each address, chosen as perf chooses it.

pub mod demangle;
pub mod elf_symbols;
pub mod inlined;
pub mod made_up;
pub mod plt;
pub mod roles;
mod starts;
mod thunks;

use std::cmp::{Ordering, Reverse};
use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;

use unspool_flow::Offset;

use self::demangle::demangle;
use self::starts::SortedStarts;
use super::elf::string_at;
use crate::recording::Bytes;

const PAGE: u64 = 4096;

/// In rising order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    Weak,
    Local,
    Global,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SymbolKind {
    /// Has no type, as is usual in assembly.
    Label,
    Typed,
    /// Chooses among the versions of a function when the program loads.
    Resolver,
    /// Stands for an unwind entry that no symbol covers.
    MadeUp,
    /// Stands for all inlined copies of a function.
    Inlined,
}

pub struct Symbol {
    pub start: Offset,
    pub end: Offset,
    /// The position in [`Dso::symbols`](super::Dso::symbols). Made-up symbols count on from there, with gaps.
    pub index: u32,
    /// The nearest earlier symbol that reaches past our start, or our own index if there is none.
    enclosing: u32,
    /// Runs on to a zero byte or to its end, so that loading a table touches none of its names.
    text: Bytes,
    /// The other names of its address, each stored like `text`.
    aliases: Vec<Bytes>,
    name: OnceLock<Box<str>>,
    /// Its [`Role`](roles::Role), or zero until that is asked for.
    role: AtomicU8,
    /// For a part, the index of the function that it belongs to. That is kept because it may take a search of its code.
    whole: OnceLock<Option<u32>>,
    demangle: bool,
    pub(super) binding: Binding,
    pub(super) kind: SymbolKind,
}

impl Symbol {
    pub(super) fn new(start: Offset, size: u64, text: Bytes, demangle: bool) -> Symbol {
        let end = Offset(start.0.saturating_add(size));
        let (binding, kind) = (Binding::Global, SymbolKind::Typed);
        Symbol {
            start,
            end,
            index: 0,
            enclosing: 0,
            text,
            aliases: Vec::new(),
            name: OnceLock::new(),
            role: AtomicU8::new(0),
            whole: OnceLock::new(),
            demangle,
            binding,
            kind,
        }
    }

    #[inline]
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| {
            let text = String::from_utf8_lossy(self.raw());
            self.demangle.then(|| demangle(&text)).flatten().map_or_else(|| text.into(), Box::from)
        })
    }

    /// The name as the file has it.
    pub fn mangled(&self) -> &str {
        str::from_utf8(self.raw()).unwrap_or_else(|_| self.name())
    }

    /// Whether it stands for an unwind entry that no symbol covers. It is then named `FILE+0xOFFSET`.
    pub fn is_made_up(&self) -> bool {
        self.kind == SymbolKind::MadeUp
    }

    /// Its name and its aliases, as the file has them.
    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        let aliases = self.aliases.iter().map(|text| string_at(text, 0));
        std::iter::once(self.raw()).chain(aliases.filter(|alias| *alias != self.raw()))
    }

    pub(super) fn raw(&self) -> &[u8] {
        string_at(&self.text, 0)
    }

    fn holds(&self, offset: Offset) -> bool {
        offset == self.start || (self.start..self.end).contains(&offset)
    }

    /// Compares two symbols at one address. Names come last, as they may have to be demangled.
    fn preference(&self, other: &Symbol) -> Ordering {
        let standing = |symbol: &Symbol| (symbol.end > symbol.start, symbol.kind != SymbolKind::Label, symbol.binding);
        let spelling = |symbol: &Symbol| {
            let name = symbol.name();
            let is_system_call_alias = name.starts_with("SyS") || name.starts_with("compat_SyS");
            (Reverse(name.bytes().take_while(|&byte| byte == b'_').count()), name.len(), !is_system_call_alias)
        };
        let by_name = || match self.demangle && demangle::are_alike(self.raw(), other.raw()) {
            true => Ordering::Equal,
            false => spelling(self).cmp(&spelling(other)),
        };
        standing(self).cmp(&standing(other)).then_with(by_name)
    }

    /// `STB_LOCAL`, `STB_GLOBAL` or `STB_WEAK`.
    pub fn elf_binding(&self) -> u8 {
        match self.binding {
            Binding::Local => 0,
            Binding::Global => 1,
            Binding::Weak => 2,
        }
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}..{:?} {}", self.start, self.end, self.name())
    }
}

fn sort(symbols: &mut [Symbol]) {
    if !symbols.is_sorted_by_key(|symbol| symbol.start) {
        symbols.sort_by_cached_key(|symbol| symbol.start);
    }
}

/// Sorts `symbols`, lets those without a size reach to the next, and then keeps the best at each address.
///
/// The order matters: of several aliases without a size only the last gains one, and so it wins.
pub(super) fn settle(symbols: &mut Vec<Symbol>) {
    sort(symbols);
    let mut next_start = None;
    for symbol in symbols.iter_mut().rev() {
        if symbol.end == symbol.start {
            symbol.end = next_start.unwrap_or_else(|| page_after(symbol.start));
        }
        next_start = Some(symbol.start);
    }
    symbols.dedup_by(|later, kept| {
        if later.start != kept.start {
            return false;
        }
        if later.preference(kept).is_gt() {
            std::mem::swap(later, kept);
        }
        if later.kind == SymbolKind::Resolver {
            kept.kind = SymbolKind::Resolver;
        }
        kept.aliases.append(&mut later.aliases);
        kept.aliases.push(later.text.clone());
        true
    });
}

/// How far the last symbol reaches if it has no size.
pub(super) fn page_after(start: Offset) -> Offset {
    Offset(start.0.div_ceil(PAGE).saturating_add(1).saturating_mul(PAGE))
}

#[derive(Default)]
pub struct Symbols {
    all: Vec<Symbol>,
    /// Apart, so that a search stays in the cache.
    starts: SortedStarts,
}

impl Symbols {
    /// Of several symbols at one address, the last that holds an offset names it.
    pub fn new(mut symbols: Vec<Symbol>) -> Symbols {
        sort(&mut symbols);
        let mut open: Vec<(u32, Offset)> = Vec::new();
        for (index, symbol) in (0..).zip(&mut symbols) {
            while open.pop_if(|(_, end)| *end <= symbol.start).is_some() {}
            symbol.index = index;
            symbol.enclosing = open.last().map_or(index, |&(enclosing, _)| enclosing);
            open.push((index, symbol.end));
        }
        Symbols { starts: SortedStarts::new(symbols.iter().map(|symbol| symbol.start).collect()), all: symbols }
    }

    pub fn all(&self) -> &[Symbol] {
        &self.all
    }

    /// The innermost symbol that holds `offset`.
    pub fn find(&self, offset: Offset) -> Option<&Symbol> {
        self.find_with_span(offset).0
    }

    /// Also gives offsets around this one that have the same answer.
    #[inline]
    pub fn find_with_span(&self, offset: Offset) -> (Option<&Symbol>, Range<Offset>) {
        let after = self.starts.count_up_to(offset);
        let end = self.starts.all.get(after).copied().unwrap_or(Offset(u64::MAX));
        let Some(mut symbol) = self.all[..after].last() else { return (None, Offset(0)..end) };
        let mut start = symbol.start;
        while !symbol.holds(offset) {
            start = start.max(symbol.end).max(symbol.start + 1);
            if symbol.enclosing == symbol.index {
                return (None, start..end);
            }
            symbol = &self.all[symbol.enclosing as usize];
        }
        (Some(symbol), start..end.min(symbol.end))
    }
}
