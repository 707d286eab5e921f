//! What differs between two recordings: the cost of each function, or the point at which their paths part.

mod changes;
mod divergence;
mod runs;
mod verdict;

use std::collections::BTreeSet;
use std::io::{self, Write};

pub use self::changes::{Changes, DiffMeasure};
use self::divergence::{Comparison, pair_threads};
use self::verdict::{Verdict, thread_name};
use crate::decode::{Request, Session};
use crate::machine::ThreadId;

const SIDES: [&str; 2] = ["A", "B"];

/// The threads that ran any instruction, in the order of their creation.
pub fn threads_that_ran(session: &Session) -> Vec<ThreadId> {
    let tallies = session.count(&Request::default());
    let tasks = tallies.iter().flat_map(|tally| &tally.tasks).filter(|(_, counts)| counts.instructions != 0);
    tasks.filter_map(|(task, _)| task.thread()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Says where each thread of A and its counterpart in B part ways.
pub fn write_divergences(out: &mut impl Write, sessions: [&Session; 2], threads: [Vec<ThreadId>; 2]) -> io::Result<()> {
    for pair in pair_threads(sessions, threads) {
        if let [Some(a), Some(b)] = pair {
            let verdict = Verdict { sessions, threads: [a, b], comparison: Comparison::of(sessions, [a, b]) };
            out.write_all(verdict.to_string().as_bytes())?;
        } else if let Some((side, thread)) = (0..2).find_map(|side| Some((side, pair[side]?))) {
            let name = thread_name(sessions[side], thread);
            writeln!(out, "{} ({name}) has no counterpart; name a pair with --threads", SIDES[side])?;
        }
    }
    Ok(())
}
