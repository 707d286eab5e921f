//! The functions and files that the page lists.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use crate::analysis::{Function, UNKNOWN, Weight};
use crate::decode::Session;
use crate::dso::{last_word, shorten};
use crate::machine::DsoId;

/// Besides those that have a frame.
const MOST_FUNCTIONS: usize = 10_000;
/// The width of a name in a row or a frame.
pub const SHORT_NAME: usize = 64;
/// Once the names of hotter functions take this many bytes, the rest have only their short forms.
const ALL_NAMES: usize = 1_000_000;
const LONGEST_NAME: usize = 10_000;

/// A function with its own weight, and that with its callees.
pub struct ListedFunction {
    pub function: Function,
    pub own: Weight,
    pub all: Weight,
}

/// The functions and files that the page lists, hottest first.
pub struct PageFunctions<'a> {
    session: &'a Session,
    pub listed: Vec<ListedFunction>,
    numbers: FxHashMap<Function, usize>,
    /// With the instructions that each ran in code that no symbol names.
    files: Vec<(Option<DsoId>, u64)>,
    /// Including those that are not listed.
    pub count: usize,
}

impl<'a> PageFunctions<'a> {
    pub fn new(
        session: &'a Session,
        sums: BTreeMap<Function, (Weight, Weight)>,
        needed: impl Iterator<Item = Function>,
    ) -> PageFunctions<'a> {
        let needed: FxHashSet<_> = needed.collect();
        let mut all: Vec<_> =
            sums.into_iter().map(|(function, (own, all))| ListedFunction { function, own, all }).collect();
        all.sort_by_key(|it| Reverse(it.own.instructions));
        let mut sums = BTreeMap::<_, (u64, u64)>::new();
        for ListedFunction { function, own, .. } in &all {
            let (sum, unnamed) = sums.entry(function.dso).or_default();
            *sum += own.instructions;
            if function.symbol(session).is_none_or(|symbol| symbol.is_made_up()) {
                *unnamed += own.instructions;
            }
        }
        let mut files: Vec<_> = sums.iter().map(|(file, (_, unnamed))| (*file, *unnamed)).collect();
        files.sort_by_key(|(file, _)| Reverse(sums[file].0));
        let count = all.len();
        let is_listed = |(rank, it): &(usize, ListedFunction)| *rank < MOST_FUNCTIONS || needed.contains(&it.function);
        let listed: Vec<_> = all.into_iter().enumerate().filter(is_listed).map(|(_, it)| it).collect();
        let numbers = listed.iter().map(|it| it.function).zip(0..).collect();
        PageFunctions { session, listed, numbers, files, count }
    }

    /// The page's number for a function.
    pub fn number(&self, function: Function) -> Option<usize> {
        self.numbers.get(&function).copied()
    }

    pub fn files_json(&self) -> Value {
        let file = |&(id, unnamed): &(Option<DsoId>, u64)| {
            let dso = id.map(|id| self.session.machine.dso(id));
            let is_stripped = |dso: &&crate::dso::Dso| dso.debug_info().is_some_and(|info| !info.has_symbols);
            json!({
                "name": dso.map_or(UNKNOWN, |dso| dso.short_name()),
                "kernel": dso.is_some_and(|dso| dso.is_kernel()),
                "unnamed": unnamed,
                "remedy": dso.filter(|_| unnamed != 0).filter(is_stripped).map(|dso| dso.debug_info_remedy()),
            })
        };
        self.files.iter().map(file).collect()
    }

    pub fn json(&self) -> Value {
        let files: FxHashMap<_, usize> = self.files.iter().map(|(file, _)| *file).zip(0..).collect();
        let mut spent = 0;
        let row = |ListedFunction { function, own, all }: &ListedFunction| {
            let label = function.label(self.session);
            let short = shorten(&label, SHORT_NAME);
            let name = if spent < ALL_NAMES { shorten(&label, LONGEST_NAME) } else { short.clone() };
            spent += name.len();
            // A made-up name is that of a file, whose dots part no scopes.
            let has_scopes = function.symbol(self.session).is_some_and(|symbol| !symbol.is_made_up());
            let word = Some(last_word(&short)).filter(|_| has_scopes);
            let scope = word.and_then(|word| word.as_ptr().addr().checked_sub(short.as_ptr().addr()));
            let scope = scope.and_then(|length| short.get(..length)).unwrap_or_default();
            json!([
                name,
                files[&function.dso],
                function.symbol.map(|_| own.calls),
                own.instructions,
                all.instructions,
                own.nanoseconds,
                all.nanoseconds,
                if short == name { "" } else { &short },
                scope.encode_utf16().count(),
                u8::from(function.is_inlined()),
            ])
        };
        self.listed.iter().map(row).collect()
    }
}
