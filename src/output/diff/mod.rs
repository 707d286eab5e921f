//! What differs between two recordings: the cost of each function, or the point at which their paths part.

mod changes;
mod divergence;
mod runs;
mod verdict;

use std::collections::BTreeMap;
use std::io::{self, Write};

pub use self::changes::{Changes, DiffMeasure};
use self::divergence::{Comparison, pair_threads};
use self::verdict::{Verdict, thread_name};
use crate::decode::{Request, Session};
use crate::machine::ThreadId;

const SIDES: [&str; 2] = ["A", "B"];

/// What a held instruction may take, if each is a block of its own.
const BYTES_PER_INSTRUCTION: u64 = 64;

/// How many instructions each thread ran, if any. Threads are in the order of their creation.
pub fn threads_that_ran(session: &Session) -> BTreeMap<ThreadId, u64> {
    let (tallies, mut threads) = (session.count(&Request::default()), BTreeMap::new());
    for (task, counts) in tallies.iter().flat_map(|tally| &tally.tasks).filter(|(_, counts)| counts.instructions != 0) {
        task.thread().into_iter().for_each(|thread| *threads.entry(thread).or_default() += counts.instructions);
    }
    threads
}

/// Says where each thread of A and its counterpart in B part ways.
pub fn write_divergences(
    out: &mut impl Write,
    sessions: [&Session; 2],
    threads: [BTreeMap<ThreadId, u64>; 2],
) -> io::Result<()> {
    let all = pair_threads(sessions, threads.each_ref().map(|side| side.keys().copied().collect()));
    let mut pairs = all.iter().filter_map(|&[a, b]| Some([a?, b?])).peekable();
    let next_batch = || {
        let (mut batch, mut room) = (Vec::new(), 4 * sessions[0].shared_cache_bytes() as u64 / BYTES_PER_INSTRUCTION);
        let size = |[a, b]: &[ThreadId; 2]| threads[0][a] + threads[1][b];
        while let Some(pair) = pairs.next_if(|pair| batch.is_empty() || size(pair) <= room) {
            room = room.saturating_sub(size(&pair));
            batch.push(pair);
        }
        (!batch.is_empty()).then(|| Comparison::of_each(sessions, &batch))
    };
    let mut comparisons = std::iter::from_fn(next_batch).flatten();
    for &pair in &all {
        if let [Some(a), Some(b)] = pair
            && let Some(comparison) = comparisons.next()
        {
            out.write_all(Verdict { sessions, threads: [a, b], comparison }.to_string().as_bytes())?;
        } else if let Some((side, thread)) = (0..2).find_map(|side| Some((side, pair[side]?))) {
            let name = thread_name(sessions[side], thread);
            writeln!(out, "{} ({name}) has no counterpart; name a pair with --threads", SIDES[side])?;
        }
    }
    Ok(())
}
