//! One item of a list of functions, and how well it fits a symbol.

use std::ops::RangeInclusive;
use std::path::Path;

use memchr::memmem;

use super::path::{self, NameSegment};
use crate::dso::symbols::SymbolKind;
use crate::dso::symbols::demangle::demangle;
use crate::dso::{Dso, Line, Role, Symbol};

/// How far below a line the next code of its inlined function is looked for.
const LONGEST_STEP: u32 = 50;

/// In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameFit {
    /// The symbol is a compiler's copy or piece of such a function, such as `f.constprop.0`.
    Copy,
    /// Scopes, arguments or parameters were left out.
    Short,
    Full,
}

/// What the user typed.
#[derive(Debug)]
pub struct NamePattern {
    pub text: String,
    form: PatternForm,
}

#[derive(Debug)]
enum PatternForm {
    /// `word` is in every mangled name that fits, which spares demangling the others.
    Name {
        word: String,
    },
    Wildcard,
    Place {
        file: String,
        line: u32,
    },
}

impl NamePattern {
    pub fn new(text: &str) -> NamePattern {
        let text = text.trim();
        let place = text.rsplit_once(':').filter(|(file, _)| !file.is_empty() && !file.ends_with(':'));
        let form = match place.and_then(|(file, line)| Some((file, line.parse().ok()?))) {
            Some((file, line)) => PatternForm::Place { file: file.trim_start_matches("./").into(), line },
            // Within brackets, a star is a pointer.
            None if path::bytes_with_depth(text).any(|(_, byte, depth)| depth == 0 && b"*?".contains(&byte)) => {
                PatternForm::Wildcard
            }
            None => {
                let word = path::last_word(text).trim_start_matches('~');
                let is_spelled_out = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                    && !word.starts_with("basic_")
                    && !matches!(word, "allocator" | "const");
                PatternForm::Name { word: if is_spelled_out { word.into() } else { String::new() } }
            }
        };
        NamePattern { text: text.into(), form }
    }

    pub fn is_name(&self) -> bool {
        matches!(self.form, PatternForm::Name { .. })
    }

    pub fn fit(&self, dso: &Dso, symbol: &Symbol) -> Option<NameFit> {
        let of_raw = |raw: &[u8]| {
            let mangled = String::from_utf8_lossy(raw);
            if without_version(&mangled) == self.text || mangled == self.text {
                return Some(NameFit::Full);
            }
            if symbol.is_made_up() && self.is_name() {
                return None;
            }
            let demangled = demangle(&mangled);
            // OCaml numbers each function of a module.
            let numbered = demangled.as_deref().filter(|_| raw.starts_with(b"caml")).and_then(|it| it.rsplit_once('_'));
            let unnumbered = || Some(self.fit_of_name(numbered?.0)?.min(NameFit::Short));
            self.fit_of_name(demangled.as_deref().unwrap_or(&mangled)).or_else(unnumbered)
        };
        match &self.form {
            PatternForm::Name { word } => {
                let holds_word = |raw: &&[u8]| memmem::find(raw, word.as_bytes()).is_some();
                symbol.names().filter(holds_word).filter_map(of_raw).max()
            }
            PatternForm::Wildcard => symbol.names().filter_map(of_raw).max(),
            PatternForm::Place { line, .. } if symbol.kind == SymbolKind::Inlined => {
                self.is_in_inlined(dso, symbol, *line).then_some(NameFit::Full)
            }
            // The names of JIT code often end in a place.
            PatternForm::Place { .. } => {
                (symbol.name() == self.text || self.is_in(dso, symbol)).then_some(NameFit::Full)
            }
        }
    }

    /// For a name that is not mangled.
    pub fn fit_of_name(&self, name: &str) -> Option<NameFit> {
        let original = path::original_of(without_version(name));
        let bare = original.unwrap_or(without_version(name));
        match self.form {
            _ if name == self.text => Some(NameFit::Full),
            PatternForm::Name { .. } if self.is_short_for(bare) => {
                let is_full = [bare, &format!("::{bare}")].contains(&self.text.as_str());
                Some(if original.is_some() {
                    NameFit::Copy
                } else if is_full {
                    NameFit::Full
                } else {
                    NameFit::Short
                })
            }
            PatternForm::Wildcard => {
                let words: Vec<_> = path::scopes(bare, false).iter().map(|scope| scope.word).collect();
                let mut tails = (0..words.len()).map(|first| words[first..].join("::"));
                (is_like(&self.text, name) || tails.any(|tail| is_like(&self.text, &tail))).then_some(NameFit::Full)
            }
            _ => None,
        }
    }

    fn is_short_for(&self, name: &str) -> bool {
        let (text, is_anchored) = self.text.strip_prefix("::").map_or((&*self.text, false), |rest| (rest, true));
        let agrees = |as_trait| {
            let (typed, known) = (path::scopes(text, as_trait), path::scopes(name, as_trait));
            let skipped = known.len().checked_sub(typed.len()).filter(|skipped| *skipped == 0 || !is_anchored);
            skipped.is_some_and(|skipped| {
                typed.iter().zip(&known[skipped..]).all(|(typed, known)| is_short_form(typed, known))
            })
        };
        // A thunk or a stub bears the name of the function that it leads to.
        let is_function = !name.contains(" thunk to ") && !name.ends_with("@plt");
        is_function && if text.contains(" as ") { agrees(false) && agrees(true) } else { agrees(false) || agrees(true) }
    }

    /// Whether this is a place within these lines of a source file.
    pub fn lies_in(&self, path: &str, lines: &RangeInclusive<u32>) -> bool {
        matches!(&self.form, PatternForm::Place { file, line } if lines.contains(line) && Path::new(path).ends_with(file))
    }

    /// An inlined function spans the lines from its declaration to the last of which it has code.
    fn is_in_inlined(&self, dso: &Dso, symbol: &Symbol, wanted: u32) -> bool {
        let declared = dso.inlined_function(symbol.index).map(|function| &function.declared);
        let Some(&(Some(ref file), Some(first))) = declared else { return false };
        let has_code = || {
            let is_below = |at: &Line| self.lies_in(&at.file, &(at.line.saturating_sub(LONGEST_STEP)..=at.line));
            let rows = dso.line_rows().filter(|(_, at)| is_below(at));
            let mut offsets = rows.filter_map(|(addresses, _)| dso.offset_of_link_address(addresses.start));
            offsets.any(|offset| dso.inlined_calls(offset).last() == Some(&symbol.index))
        };
        self.lies_in(file, &(first..=u32::MAX)) && (first == wanted || has_code())
    }

    /// A function spans the lines from its first to its last. Code that is inlined counts as the line of its call.
    fn is_in(&self, dso: &Dso, symbol: &Symbol) -> bool {
        let own = |offset| dso.frames(offset).pop().and_then(|frame| Some((frame.line?, frame.declared_at)));
        let Some((first, declared_at)) = own(symbol.start).filter(|(at, _)| self.lies_in(&at.file, &(0..=u32::MAX)))
        else {
            return false;
        };
        let lines =
            dso.instructions(symbol).filter_map(|(offset, _)| own(offset)).filter(|(at, _)| at.file == first.file);
        let last = lines.map(|(at, _)| at.line).max().unwrap_or(first.line);
        // A method may be declared far above, in its class, so only a declaration just above counts.
        let start = declared_at.filter(|line| first.line.wrapping_sub(*line) <= 8).unwrap_or(first.line);
        dso.role(symbol) == Role::Function && self.lies_in(&first.file, &(start..=last))
    }
}

/// `memcpy` for `memcpy@@GLIBC_2.14`.
fn without_version(name: &str) -> &str {
    name.split_once('@').filter(|(_, version)| *version != "plt").map_or(name, |(name, _)| name)
}

fn is_short_form(typed: &NameSegment<'_>, known: &NameSegment<'_>) -> bool {
    let same = |one: &str, other: &str| {
        one.split_whitespace().flat_map(str::bytes).eq(other.split_whitespace().flat_map(str::bytes))
    };
    let is_known =
        |group: &&str| known.groups.iter().any(|other| same(group, other) || same(group, &path::unqualified(other)));
    same(typed.word, known.word)
        && typed.groups.iter().all(is_known)
        && (typed.qualifiers.is_empty() || same(typed.qualifiers, known.qualifiers))
        && !(typed.word.is_empty() && typed.groups.is_empty())
}

/// `*` stands for any text and `?` for any character.
fn is_like(pattern: &str, name: &str) -> bool {
    let (mut wanted, mut rest, mut retry) = (pattern.chars(), name.chars(), None);
    loop {
        match (wanted.next(), rest.clone().next()) {
            (None, None) => return true,
            (Some('*'), _) => retry = Some((wanted.clone(), rest.clone())),
            (Some(letter), Some(other)) if letter == other || letter == '?' => _ = rest.next(),
            _ => {
                let Some((after_star, taken)) = &mut retry else { return false };
                if taken.next().is_none() {
                    return false;
                }
                (wanted, rest) = (after_star.clone(), taken.clone());
            }
        }
    }
}
