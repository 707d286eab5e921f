//! Works out in which order a thread ran on several CPUs, in a trace that has no time.
//!
//! Each piece is divided into *runs* of one thread, and each run gets the narrowest window of records that it must lie
//! in. Runs are merged by the ends of their windows. Where the windows of a thread's runs on different CPUs overlap,
//! nothing orders them, and the thread may have left and come back wherever its trace resumes:
//!
//! ```text
//! CPU 0   |--A--|     |----A----|             |--A--|
//! CPU 1          |-A-|      |----A----|
//! cuts                 ^  ^  ^ ^  ^   ^        ^
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use unspool_coresight::{Config, Landmark, landmarks};

use super::CoreSightSetup;
use crate::recording::turns::{CpuTurn, CpuTurns};
use crate::recording::{Bound, Piece, Sideband, SidebandIndex, Stream};
use crate::threads::ThreadPool;

/// What one thread ran on one CPU, with no other traced in between.
#[derive(Clone)]
struct ThreadRun {
    /// `None` if the trace does not name threads.
    tid: Option<i32>,
    /// Its start, and each later position at which tracing resumes.
    resumptions: Vec<u64>,
    window: Range<SidebandIndex>,
}

/// The runs of a piece. Another starts at each change of thread, and wherever the trace unit seems to be switched on.
fn scan(config: Config, piece: &Piece, window: &Range<SidebandIndex>) -> Vec<ThreadRun> {
    let mut runs: Vec<ThreadRun> = Vec::new();
    // What has come since instructions last ran, and from where on.
    let (mut tid, mut start, mut has_sync, mut has_trace_on) = (None, None, false, false);
    for (at, landmark) in landmarks(config, &piece.bytes) {
        match landmark {
            Landmark::Sync => has_sync = true,
            Landmark::TraceOn => has_trace_on = true,
            Landmark::Thread(thread) => tid = Some(thread as i32),
            Landmark::Flow | Landmark::Exception => {
                let Some(start) = start.take() else { continue };
                match runs.last_mut().filter(|run| run.tid == tid && !(has_sync && has_trace_on)) {
                    Some(run) => run.resumptions.extend(has_trace_on.then_some(start)),
                    None => runs.push(ThreadRun { tid, resumptions: vec![start], window: window.clone() }),
                }
                (has_sync, has_trace_on) = (false, false);
                continue;
            }
            _ => continue,
        }
        start.get_or_insert(piece.start + at as u64);
    }
    piece.bytes.release(0..usize::MAX);
    runs
}

/// Narrows the windows of `runs` down to the turns that they may have been.
fn narrow(runs: &mut [ThreadRun], turns: &[CpuTurn]) {
    let fits = |run: &ThreadRun, turn: &CpuTurn| run.tid.is_none_or(|tid| tid == turn.tid);
    let is_exact = runs.len() == turns.len() && runs.iter().zip(turns).all(|(run, turn)| fits(run, turn));
    let matched = if is_exact {
        Some(((0..runs.len()).collect(), (0..runs.len()).collect()))
    } else {
        // A turn may have left no trace, and a run may take several. A periodic sync mark can look like a new start,
        // so two runs of one thread may also share a turn.
        let (mut first, mut last) = (0, turns.len());
        let earliest = runs.iter().map(|run| {
            first += turns[first..].iter().position(|turn| fits(run, turn))?;
            Some(first)
        });
        let latest = runs.iter().rev().map(|run| {
            last = turns[..last].iter().rposition(|turn| fits(run, turn))? + 1;
            Some(last - 1)
        });
        let latest = latest.collect::<Option<Vec<_>>>().map(|latest| latest.into_iter().rev().collect());
        earliest.collect::<Option<Vec<_>>>().zip(latest)
    };
    let Some((earliest, latest)): Option<(Vec<usize>, Vec<usize>)> = matched else { return };
    for (run, (first, last)) in runs.iter_mut().zip(earliest.into_iter().zip(latest)) {
        run.window = run.window.start.max(turns[first].since)..run.window.end.min(turns[last].until);
        run.tid = run.tid.or((first == last).then_some(turns[first].tid));
    }
}

/// Divides windows, which are sorted by their starts, into groups that follow each other for certain.
fn groups<T>(sorted: &[T], window: impl Fn(&T) -> Range<SidebandIndex>) -> impl Iterator<Item = &[T]> {
    let mut end = SidebandIndex(0);
    sorted.chunk_by(move |before, next| {
        end = end.max(window(before).end);
        window(next).start <= end
    })
}

fn window_of(stream: &Stream, piece: &Piece) -> Range<SidebandIndex> {
    let (earlier, own) = stream.bounds.split_at(stream.bounds.partition_point(|bound| bound.end <= piece.start));
    let Some(&Bound { since, moment, .. }) = own.first() else { return SidebandIndex(0)..SidebandIndex::END };
    // The AUX record that ended the piece before has been written by then.
    let follows_aux = since < moment && earlier.last().is_some_and(|last| last.moment == since);
    SidebandIndex(since.0 + u32::from(follows_aux))..moment
}

/// Gives each run of the streams a bound of its own, and cuts where nothing orders them.
pub(in crate::recording) fn order_runs(
    streams: &mut [Stream],
    setup: &CoreSightSetup,
    sideband: &Sideband,
    threads: &ThreadPool,
) {
    let mut pieces = Vec::new();
    for (index, stream) in streams.iter().enumerate() {
        pieces.extend(stream.pieces.iter().map(|piece| (index, piece, window_of(stream, piece))));
    }
    pieces.sort_by_key(|(_, piece, window)| (window.start, window.end, piece.start));
    // Records without times are in order within each CPU only.
    let is_dated = sideband.is_timed();
    let is_mixed = |group: &[(usize, _, _)]| group.iter().any(|piece| piece.0 != group[0].0);
    if is_dated && !groups(&pieces, |piece| piece.2.clone()).any(is_mixed) {
        return;
    }
    pieces.sort_by_key(|(index, piece, _)| (*index, piece.start));
    let turns = CpuTurns::new(sideband);
    let read = |_: &mut (), (index, piece, window): &(usize, &Piece, Range<SidebandIndex>)| {
        let mut runs = scan(setup.sources[*index].config_at(piece.start), piece, window);
        if let Some(cpu) = streams[*index].cpu.filter(|_| is_dated) {
            narrow(&mut runs, turns.between(cpu, window.start, window.end));
        }
        let ends = runs.iter().skip(1).map(|run| run.resumptions[0]).chain([piece.end()]);
        let bound = |(run, end): (&ThreadRun, u64)| Bound { end, moment: run.window.end, since: run.window.start };
        let bounds: Vec<Bound> = runs.iter().zip(ends).map(bound).collect();
        (*index, runs, bounds)
    };
    let read = threads.map(&pieces, || (), read);

    streams.iter_mut().for_each(|stream| stream.bounds.clear());
    let mut by_thread = BTreeMap::<Option<i32>, Vec<(usize, ThreadRun)>>::new();
    for (index, runs, bounds) in read {
        streams[index].bounds.extend(bounds);
        // Each CPU has an idle thread of its own.
        for run in runs.into_iter().filter(|run| run.tid != Some(0)) {
            by_thread.entry(run.tid).or_default().push((index, run));
        }
    }
    let everything = SidebandIndex(0)..SidebandIndex::END;
    for runs in by_thread.values_mut() {
        runs.sort_by_key(|(_, run)| (run.window.start, run.window.end));
        let mut follows_doubt = false;
        for group in groups(runs, |(_, run)| if is_dated { run.window.clone() } else { everything.clone() }) {
            let is_in_doubt = group.iter().any(|(index, _)| *index != group[0].0);
            if is_in_doubt {
                group.iter().for_each(|(index, run)| streams[*index].cuts.extend(&run.resumptions));
            } else if follows_doubt {
                streams[group[0].0].cuts.push(group[0].1.resumptions[0]);
            }
            follows_doubt = is_in_doubt;
        }
    }
    for stream in streams {
        stream.cuts.sort_unstable();
        // Trace ran no later than that which follows it.
        stream.bounds.iter_mut().rfold(SidebandIndex::END, |later, bound| {
            bound.moment = bound.moment.min(later);
            bound.moment
        });
    }
}
