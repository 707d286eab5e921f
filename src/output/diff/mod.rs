//! What differs between two recordings: the cost of each function, or the point at which their paths part.

mod changes;
mod divergence;
mod runs;
mod verdict;

use std::collections::BTreeMap;
use std::io::{self, Write};

pub use self::changes::{Changes, DiffItem, DiffMeasure};
use self::divergence::{Comparison, Sequel, pair_threads};
pub use self::runs::DiffSide;
use self::verdict::{Verdict, thread_name};
use crate::analysis::Filter;
use crate::analysis::backtrace::{Backtrace, BacktraceFrame, Moment};
use crate::decode::{Excerpt, Request, Selection, Session};
use crate::dso::{Dso, Status};
use crate::machine::ThreadId;

const SIDES: [&str; 2] = ["A", "B"];

/// Each stack takes a pass, so only so many pairs of threads get theirs.
const MOST_STACKS: usize = 8;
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

/// The stack of a thread at the instruction that has this index among those that are compared.
fn stack_at(side: DiffSide<'_>, thread: ThreadId, index: u64) -> Vec<BacktraceFrame> {
    let excerpt = Excerpt { thread: Some(thread), cpu: None, instructions: index..index + 1 };
    let selection = Selection { tids: vec![side.session.machine.tid(thread)], ..Selection::default() };
    let filter = Filter { selection, ..Filter::default() };
    let found = Backtrace::at(side.session, &filter, &Moment::Start(excerpt, &|block| side.compares(block)));
    found.first().map_or(Vec::new(), |thread| thread.frames(side.session))
}

/// A side and a file whose code it lacks, if the other side has that code or this one has none at all.
pub fn missing_code(sides: [DiffSide<'_>; 2]) -> Option<(&'static str, &Dso)> {
    let entered = |index: usize, is_found: bool| {
        let side = sides[index];
        let files = side.session.entered_files().filter(move |file| side.has_file(*file));
        let files = files.map(move |file| side.session.machine.dso(file));
        files.filter(move |dso| dso.status().is_some_and(|status| (status == Status::Found) == is_found))
    };
    (0..2).find_map(|side| {
        let is_needed = |dso: &&Dso| {
            entered(side, true).next().is_none()
                || entered(1 - side, true).any(|it| it.short_name() == dso.short_name())
        };
        Some((SIDES[side], entered(side, false).find(is_needed)?))
    })
}

/// A side and a file that ran there without the debug data that it has on the other side. It takes a pass over each.
pub fn missing_debug_data(sides: [DiffSide<'_>; 2]) -> Option<(&'static str, &Dso)> {
    let ran = sides.map(|side| {
        side.session.count(&Request::default());
        let files = side.session.entered_files().filter(|file| side.has_file(*file));
        Vec::from_iter(files.map(|file| side.session.machine.dso(file)))
    });
    (0..2).find_map(|side| {
        let other_has =
            |dso: &Dso| ran[1 - side].iter().any(|it| it.short_name() == dso.short_name() && it.has_debug_data());
        Some((SIDES[side], *ran[side].iter().find(|dso| !dso.has_debug_data() && other_has(dso))?))
    })
}

/// Says where each thread of A and its counterpart in B part ways.
pub fn write_divergences(
    out: &mut impl Write,
    sides: [DiffSide<'_>; 2],
    threads: [BTreeMap<ThreadId, u64>; 2],
) -> io::Result<()> {
    let (sessions, mut stacks) = (sides.map(|side| side.session), 0..MOST_STACKS);
    let all = pair_threads(sessions, threads.each_ref().map(|side| side.keys().copied().collect()));
    let mut pairs = all.iter().filter_map(|&[a, b]| Some([a?, b?])).peekable();
    let next_batch = || {
        let (mut batch, mut room) = (Vec::new(), 4 * sessions[0].shared_cache_bytes() as u64 / BYTES_PER_INSTRUCTION);
        let size = |[a, b]: &[ThreadId; 2]| threads[0][a] + threads[1][b];
        while let Some(pair) = pairs.next_if(|pair| batch.is_empty() || size(pair) <= room) {
            room = room.saturating_sub(size(&pair));
            batch.push(pair);
        }
        (!batch.is_empty()).then(|| Comparison::of_each(sides, &batch))
    };
    let mut comparisons = std::iter::from_fn(next_batch).flatten();
    for &pair in &all {
        if let [Some(a), Some(b)] = pair
            && let Some(comparison) = comparisons.next()
        {
            let has_parted = !matches!(comparison.sequels, [Sequel::End, Sequel::End]);
            let last = comparison.instructions.checked_sub(1).filter(|_| has_parted && stacks.next().is_some());
            let stack = last.map_or(Vec::new(), |last| stack_at(sides[0], a, last));
            out.write_all(Verdict { sessions, threads: [a, b], comparison, stack }.to_string().as_bytes())?;
        } else if let Some((side, thread)) = (0..2).find_map(|side| Some((side, pair[side]?))) {
            let name = thread_name(sessions[side], thread);
            writeln!(out, "{} ({name}) has no counterpart; name a pair with --threads", SIDES[side])?;
        }
    }
    Ok(())
}
