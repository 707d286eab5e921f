//! Which functions to annotate.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::analysis::functions::InlineReader;
use crate::analysis::{EdgeCounts, Function, WHOLE_FILE};
use crate::decode::Session;
use crate::dso::FunctionNames;
use crate::machine::Location;
use crate::output::functions::is_named;
use crate::output::terminal::printable;
use crate::output::unmatched::{home_of, near_names};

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

/// The inlined functions that ran, if they are to be shown.
fn inlined(session: &Session, counts: &EdgeCounts) -> BTreeSet<Function> {
    let Some(reader) = InlineReader::new(session) else { return BTreeSet::new() };
    let files = counts.files.iter().filter(|(dso, _)| session.machine.dso(**dso).has_debug_data());
    let places = files.flat_map(|(&dso, file)| {
        file.instructions(WHOLE_FILE).into_iter().map(move |ran| Location { dso, offset: ran.offset })
    });
    places.flat_map(|at| reader.functions_at(at)).collect()
}

/// Every function that ran and that `name` stands for, or else why there is none.
pub fn named(session: &Session, counts: &EdgeCounts, name: &str) -> Result<Vec<Function>, String> {
    let (mut ran, names) = (hottest(session, counts), FunctionNames::new([name]));
    ran.extend(inlined(session, counts));
    let found: Vec<_> = ran.iter().copied().filter(|function| is_named(session, *function, &names)).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let reason = match home_of(session, name) {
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
