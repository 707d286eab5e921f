//! Symbols for the functions that have none, made from their unwind entries.

use std::ops::Range;
use std::sync::OnceLock;

use unspool_flow::Offset;

use super::inlined::FIRST_INLINED;
use super::starts::SortedStarts;
use super::{Symbol, SymbolKind, plt};
use crate::dso::Dso;

/// Every place at which an unwind entry or a PLT section starts. Its symbol is made when it is first asked for.
pub struct MadeUpSymbols {
    starts: SortedStarts,
    symbols: Vec<OnceLock<Option<Box<Symbol>>>>,
}

impl Dso {
    fn made_up(&self) -> &MadeUpSymbols {
        self.made_up.get_or_init(|| {
            let mut starts = self.unwind_starts();
            starts.extend(self.elf().into_iter().flat_map(plt::sections).map(|section| section.offset));
            starts.sort();
            starts.dedup();
            MadeUpSymbols {
                symbols: starts.iter().map(|_| OnceLock::new()).collect(),
                starts: SortedStarts::new(starts),
            }
        })
    }

    fn made_up_symbol(&self, position: usize) -> Option<&Symbol> {
        let MadeUpSymbols { starts: SortedStarts { all: starts, .. }, symbols } = self.made_up();
        let make = || {
            let start = starts[position];
            let end = self.plt_section(start).or_else(|| self.unwind_entry(start))?.end;
            let end = starts.get(position + 1).map_or(end, |next| end.min(*next));
            let name = format!("{}+{start:#x}", self.short_name);
            let mut symbol = Symbol::new(start, end - start, name.into_bytes().into(), false);
            symbol.index = u32::try_from(self.symbols().len() + position).ok()?;
            symbol.kind = SymbolKind::MadeUp;
            Some(Box::new(symbol))
        };
        symbols.get(position)?.get_or_init(make).as_deref()
    }

    /// The function that holds `offset`, and offsets around it that have the same answer.
    ///
    /// That is its symbol or, for want of one, a [made-up](Symbol::is_made_up) symbol for its unwind entry.
    pub fn function_with_span(&self, offset: Offset) -> (Option<&Symbol>, Range<Offset>) {
        let (symbol, gap) = self.symbol_with_span(offset);
        if symbol.is_some() {
            return (symbol, gap);
        }
        let (after, starts) = (self.made_up().starts.count_up_to(offset), &self.made_up().starts.all);
        let end = starts.get(after).map_or(gap.end, |next| gap.end.min(*next));
        let Some(position) = after.checked_sub(1) else { return (None, gap.start..end) };
        match self.made_up_symbol(position) {
            Some(symbol) if offset < symbol.end => (Some(symbol), gap.start.max(symbol.start)..end.min(symbol.end)),
            before => (None, gap.start.max(before.map_or(starts[position], |symbol| symbol.end))..end),
        }
    }

    /// The made-up symbol that is called `name`.
    pub(in crate::dso) fn made_up_named(&self, name: &str) -> Option<&Symbol> {
        let digits = name.strip_prefix(&self.short_name)?.strip_prefix("+0x")?;
        self.function_with_span(Offset(u64::from_str_radix(digits, 16).ok()?)).0.filter(|symbol| symbol.name() == name)
    }

    /// The symbol with this [`index`](Symbol::index), which may be made up or stand for inlined code.
    pub fn function(&self, index: u32) -> Option<&Symbol> {
        if index >= FIRST_INLINED {
            return self.inlined_function(index).map(|function| &function.symbol);
        }
        let symbols = self.symbols();
        symbols.get(index as usize).or_else(|| self.made_up_symbol(index as usize - symbols.len()))
    }
}
