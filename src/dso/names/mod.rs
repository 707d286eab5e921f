//! The one way in which users name functions, in every command and option. docs/naming-functions.md has the rules.

mod ifunc;
mod path;
mod pattern;
mod shorten;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use unspool_flow::Offset;

pub use self::path::{last_word, split_names};
use self::pattern::{NameFit, NamePattern};
pub use self::shorten::shorten;
use super::symbols::SymbolKind;
use super::{Dso, Symbol};

/// The functions that a list of names, places and patterns stands for. Clones share what has been looked up.
#[derive(Clone, Debug)]
pub struct FunctionNames {
    patterns: Arc<[NamePattern]>,
    least: NameFit,
}

/// What one [`FunctionNames`] has found out about the symbols of one file.
pub struct FileMatches {
    names: FunctionNames,
    /// For each symbol: 0 until it is looked at, then 1 if it is not named and 2 if it is.
    verdicts: Vec<AtomicU8>,
    /// For each pattern, the best fit of any symbol.
    best: Vec<OnceLock<Option<NameFit>>>,
    /// Where the implementations of the named indirect functions start.
    implementations: Vec<Offset>,
}

impl Default for FunctionNames {
    fn default() -> FunctionNames {
        FunctionNames::new::<&str>([])
    }
}

impl FunctionNames {
    pub fn new<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> FunctionNames {
        let patterns = names.into_iter().map(|name| NamePattern::new(name.as_ref())).collect();
        FunctionNames { patterns, least: NameFit::Copy }
    }

    /// Without the functions of which a name is only a short form.
    pub fn in_full(&self) -> FunctionNames {
        FunctionNames { least: NameFit::Full, ..self.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// As they were given.
    pub fn texts(&self) -> Vec<String> {
        self.patterns.iter().map(|pattern| pattern.text.clone()).collect()
    }

    /// Whether `symbol`, which is of `dso`, is among them. That is worked out once, and then takes no lock.
    #[inline]
    pub fn has(&self, dso: &Dso, symbol: &Symbol) -> bool {
        if self.is_empty() {
            return false;
        }
        let is_ours =
            |file: &&FileMatches| Arc::ptr_eq(&file.names.patterns, &self.patterns) && file.names.least == self.least;
        let known = dso.matches.iter().map(|(_, file)| file).find(is_ours);
        let file = known.unwrap_or_else(|| &dso.matches[dso.matches.push(FileMatches::new(self, dso))]);
        let Some(verdict) = file.verdicts.get(symbol.index as usize) else { return file.has(dso, symbol) };
        if verdict.load(Relaxed) == 0 {
            verdict.store(1 + u8::from(file.has(dso, symbol)), Relaxed);
        }
        verdict.load(Relaxed) == 2
    }

    /// Whether a function that has no symbol is among them, by its name or by the file and lines that it spans.
    pub fn has_inlined(&self, name: &str, source: Option<(&str, RangeInclusive<u32>)>) -> bool {
        let holds = |pattern: &NamePattern| source.as_ref().is_some_and(|(file, lines)| pattern.lies_in(file, lines));
        self.patterns.iter().any(|pattern| pattern.fit_of_name(name) >= Some(self.least) || holds(pattern))
    }

    /// Whether any function of `dso` is among them, be it one that never ran.
    pub fn are_in(&self, dso: &Dso) -> bool {
        let fits = |pattern: &NamePattern, symbol| pattern.fit(dso, symbol) >= Some(self.least);
        self.patterns.iter().any(|pattern| {
            let mut symbols = dso.symbols().iter().chain(dso.inlined_functions());
            symbols.any(|symbol| fits(pattern, symbol)) || dso.made_up_named(&pattern.text).is_some()
        })
    }
}

impl FileMatches {
    fn new(names: &FunctionNames, dso: &Dso) -> FileMatches {
        let resolvers = dso.symbols().iter().filter(|symbol| symbol.kind == SymbolKind::Resolver);
        let is_named = |resolver: &&Symbol| {
            let mut literal = names.patterns.iter().filter(|pattern| pattern.is_name());
            literal.any(|pattern| pattern.fit(dso, resolver) >= Some(names.least))
        };
        FileMatches {
            names: names.clone(),
            verdicts: dso.symbols().iter().map(|_| AtomicU8::new(0)).collect(),
            best: names.patterns.iter().map(|_| OnceLock::new()).collect(),
            implementations: resolvers.filter(is_named).flat_map(|it| ifunc::implementations(dso, it)).collect(),
        }
    }

    /// Within a file, a name stands for the symbols that it fits best.
    fn has(&self, dso: &Dso, symbol: &Symbol) -> bool {
        let is_replaced = || symbol.kind == SymbolKind::Resolver && !ifunc::implementations(dso, symbol).is_empty();
        let selects = |(pattern, best): (&NamePattern, &OnceLock<_>)| {
            let Some(fit) = pattern.fit(dso, symbol).filter(|fit| *fit >= self.names.least) else { return false };
            let find_best = || dso.symbols().iter().filter_map(|other| pattern.fit(dso, other)).max();
            (fit == NameFit::Full || Some(fit) >= *best.get_or_init(find_best)) && !(pattern.is_name() && is_replaced())
        };
        self.implementations.contains(&symbol.start) || self.names.patterns.iter().zip(&self.best).any(selects)
    }
}
