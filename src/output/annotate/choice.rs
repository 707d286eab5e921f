//! Which functions to annotate.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::analysis::{EdgeCounts, Function, WHOLE_FILE};
use crate::decode::Session;
use crate::dso::Symbol;
use crate::machine::Location;
use crate::output::terminal::printable;

const MOST_SUGGESTIONS: usize = 5;

/// The functions that ran, with the most instructions first.
pub fn hottest(session: &Session, counts: &EdgeCounts) -> Vec<Function> {
    let mut sums = FxHashMap::<Function, u64>::default();
    for (&dso, file) in &counts.files {
        for ran in file.instructions(WHOLE_FILE) {
            *sums.entry(Function::at(session, Location { dso, offset: ran.offset })).or_default() += ran.count;
        }
    }
    let mut functions: Vec<_> = sums.into_iter().collect();
    functions.sort_unstable_by_key(|&(function, sum)| (Reverse(sum), function));
    functions.into_iter().map(|(function, _)| function).collect()
}

/// Every function of that name that ran, or else why there is none.
pub fn named(session: &Session, counts: &EdgeCounts, name: &str) -> Result<Vec<Function>, String> {
    let is_it = |symbol: &Symbol| symbol.name() == name || symbol.mangled() == name;
    let ran = hottest(session, counts);
    let matches = |function: &Function| function.name(session) == name || function.symbol(session).is_some_and(is_it);
    let found: Vec<_> = ran.iter().copied().filter(matches).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let mut files = session.entered_files().map(|dso| session.machine.dso(dso));
    let reason = match files.find(|dso| dso.symbols().iter().any(is_it)) {
        Some(dso) => format!("{name} is in {}, but none of it ran in what was decoded", dso.path()),
        None => format!("no file that ran has a symbol {name}; it may be inlined or stripped"),
    };
    let near = near_names(ran.iter().map(|function| function.name(session)), name);
    Err(printable(&if near.is_empty() {
        reason
    } else {
        format!("{reason}. Near names that ran: {}", near.join(", "))
    }))
}

fn near_names<'a>(names: impl Iterator<Item = &'a str>, wanted: &str) -> Vec<&'a str> {
    let wanted = wanted.to_lowercase();
    let slips = (wanted.len() / 3).max(1);
    let distance = |name: &'a str| {
        let (lower, extra) = (name.to_lowercase(), name.len().abs_diff(wanted.len()));
        let edits = (extra <= slips).then(|| strsim::osa_distance(&lower, &wanted)).filter(|edits| *edits <= slips);
        Some((edits.or(lower.contains(&wanted).then_some(extra))?, name))
    };
    let mut near: Vec<_> = names.filter_map(distance).collect();
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(MOST_SUGGESTIONS).map(|(_, name)| name).collect()
}
