//! Judges the counts and durations that `unspool calls` gives for the most called functions.
//!
//! A call is an arrival at a function's entry, by a call, by a signal, or by a jump from another function that has no
//! frame left. It lasts until its frame ends or it makes such a jump itself, whatever the thread did in between.

use super::functions::{FunctionId, Functions, Landing};
use super::{Subject, Verdict};
use crate::system::truth::{FrameChange, FrameEvent, TruthReader};
use crate::tasks::commands::cannot_start;
use anyhow::{Context, Result};
use std::cmp::Reverse;
use std::collections::HashMap;

/// How far off a duration may be, in nanoseconds: a few branches with a fine clock, or else two MTC periods.
const FINE_TOLERANCE: u64 = 150;
const COARSE_TOLERANCE: u64 = 700;
/// And one part in this many, for rounding and for a clock that was fitted.
const RELATIVE_TOLERANCE: u64 = 200;
/// A vCPU stands still while another has its turn, and the trace cannot say between which two branches it did.
const LEAST_AGREEING: f64 = 0.99;

/// The calls of one function.
#[derive(Default, Clone, PartialEq, Debug)]
struct CallTimes {
    count: u64,
    /// Of those whose entry and exit were both traced.
    durations: Vec<u64>,
    /// Of those that were abandoned, which a decoder need not time.
    optional: Vec<u64>,
}

fn true_calls(events: &[FrameEvent], functions: &Functions) -> Vec<CallTimes> {
    let mut calls = vec![CallTimes::default(); functions.names.len()];
    let mut running: HashMap<u64, (FunctionId, u64)> = HashMap::new();
    for &FrameEvent { change, frame, target, time } in events {
        let landing = matches!(change, FrameChange::Open | FrameChange::Jump).then(|| functions.landing(target));
        let current = running.get(&frame).map(|(function, _)| Landing::Entry(*function));
        if landing.is_some_and(|landing| landing == Landing::Inside || Some(landing) == current) {
            continue;
        }
        match (running.remove(&frame), change) {
            (None, _) | (_, FrameChange::Cut) => {}
            (Some((function, start)), FrameChange::Abandon) => {
                calls[function].optional.push(time.saturating_sub(start))
            }
            (Some((function, start)), _) => calls[function].durations.push(time.saturating_sub(start)),
        }
        if let Some(Landing::Entry(function)) = landing {
            calls[function].count += 1;
            running.insert(frame, (function, time));
        }
    }
    calls
}

/// Reads the text of `calls`. The flag is false if the trace has no time.
fn parse(text: &str) -> Option<(CallTimes, bool)> {
    let count = text.lines().next()?.rsplit(' ').nth(1)?.parse().ok()?;
    let rows = text.lines().skip_while(|line| !line.starts_with("Slowest")).skip(2).take_while(|line| !line.is_empty());
    let nanoseconds = |row: &str| {
        let mut words = row.split_whitespace();
        let (number, unit) = (words.next()?.parse::<f64>().ok()?, words.next()?);
        let power = ["ns", "us", "ms", "s"].iter().position(|known| *known == unit)?;
        Some((number * 1000_f64.powi(power as i32)).round() as u64)
    };
    let durations: Option<Vec<u64>> = rows.map(nanoseconds).collect();
    let is_timed = durations.is_some();
    Some((CallTimes { count, durations: durations.unwrap_or_default(), optional: Vec::new() }, is_timed))
}

/// Pairs durations that are near enough, and leaves the others in both lists.
fn remove_pairs(want: &mut Vec<u64>, got: &mut Vec<u64>, tolerance: u64) {
    want.sort_unstable();
    got.sort_unstable();
    let (mut unpaired, mut others) = (Vec::new(), std::mem::take(got).into_iter().peekable());
    for &duration in want.iter() {
        let slack = tolerance + duration / RELATIVE_TOLERANCE;
        got.extend(std::iter::from_fn(|| others.next_if(|other| other + slack < duration)));
        if others.next_if(|other| *other <= duration + slack).is_none() {
            unpaired.push(duration);
        }
    }
    got.extend(others);
    *want = unpaired;
}

/// The share of durations that agree.
fn agreement(mut want: CallTimes, mut got: Vec<u64>, tolerance: u64) -> f64 {
    let total = want.durations.len().max(got.len()).max(1);
    remove_pairs(&mut want.durations, &mut got, tolerance);
    remove_pairs(&mut want.optional, &mut got, tolerance);
    1.0 - want.durations.len().max(got.len()) as f64 / total as f64
}

fn figures(calls: &CallTimes) -> String {
    let mut durations = calls.durations.clone();
    durations.sort_unstable();
    let [median, most] = [durations.get(durations.len() / 2), durations.last()].map(|it| it.copied().unwrap_or(0));
    format!("{} calls, {} timed, median {median} ns, max {most} ns", calls.count, durations.len())
}

/// A function may have several names, of which the decoder knows it by one.
fn decoded_calls(subject: &Subject, names: &[String]) -> Result<(CallTimes, bool)> {
    for name in names {
        let mut command = subject.command("calls --no-inline --explain 0 --top 1000000000");
        let output = command.arg(name).output().with_context(|| cannot_start(&command))?;
        if let Some(found) = parse(&String::from_utf8_lossy(&output.stdout)).filter(|(calls, _)| calls.count != 0) {
            return Ok(found);
        }
    }
    Ok((CallTimes::default(), true))
}

pub fn judge(subject: &Subject, truth: &TruthReader, how_many: usize) -> Result<Verdict> {
    let functions = Functions::read(subject.recording)?;
    let mut calls: Vec<_> = true_calls(&truth.frame_events()?, &functions).into_iter().enumerate().collect();
    calls.retain(|(_, calls)| calls.count != 0);
    // Where two functions share only some of their names, as the kernel's memcpy and libc's do, a name could mean both.
    let mut bearers = HashMap::<&String, usize>::new();
    calls.iter().flat_map(|(id, _)| &functions.names[*id]).for_each(|name| *bearers.entry(name).or_default() += 1);
    calls.retain(|(id, _)| !functions.collided.contains(id) && functions.names[*id].iter().all(|it| bearers[it] == 1));
    calls.sort_by_key(|(_, calls)| Reverse(calls.count));
    calls.truncate(how_many);

    let tolerance = if truth.traits.fine_clock { FINE_TOLERANCE } else { COARSE_TOLERANCE };
    let (judged, mut counted, mut timed, mut agreeing, mut differences) = (calls.len(), 0, 0, 0, Vec::new());
    for (function, want) in calls {
        let names = &functions.names[function];
        let (got, is_timed) = decoded_calls(subject, names)?;
        let (both, same_count) = (format!("wanted {}; got {}", figures(&want), figures(&got)), want.count == got.count);
        let share = agreement(want, got.durations, tolerance);
        let agrees = is_timed && share >= LEAST_AGREEING;
        counted += usize::from(same_count);
        (timed, agreeing) = (timed + usize::from(is_timed), agreeing + usize::from(agrees));
        if !same_count || (is_timed && !agrees) {
            differences.push(format!("{}: {both}; {:.1}% of durations agree", names[0], 100.0 * share));
        }
    }
    Ok(Verdict {
        holds: judged != 0 && differences.is_empty(),
        summary: format!(
            "{counted} of {judged} functions have the true count, {agreeing} of {timed} the true durations"
        ),
        differences,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use FrameChange::{Cut, Exit, Jump, Open};

    #[test]
    fn a_tail_call_ends_a_call_and_a_thunk_or_a_cold_part_does_not() {
        let kallsyms = "f0 T __pfx_f\n100 T f\n200 t f.cold\n300 T g\n400 T __x86_return_thunk\n";
        let functions = Functions::of_kallsyms(kallsyms);
        let events = [
            (Open, 0xf7, 10),
            (Jump, 0x100, 12),
            (Jump, 0x200, 15),
            (Jump, 0x300, 20),
            (Jump, 0x400, 40),
            (Exit, 0, 50),
            (Open, 0x300, 60),
            (Cut, 0, 70),
        ];
        let events = events.map(|(change, target, time)| FrameEvent { change, frame: 1, target, time });
        let times = |count, duration| CallTimes { count, durations: vec![duration], optional: Vec::new() };
        assert_eq!(true_calls(&events, &functions), [times(1, 10), times(2, 30)]);
    }

    #[test]
    fn a_wrong_a_missing_and_an_extra_duration_each_count() {
        let want = CallTimes { count: 5, durations: vec![100, 200, 300, 9000], optional: vec![5000] };
        let share = |got: &[u64]| agreement(want.clone(), got.to_vec(), 10);
        assert_eq!([share(&[9040, 95, 205, 300]), share(&[100, 200, 300, 5000, 9000])], [1.0, 1.0]);
        assert_eq!([share(&[100, 200, 300, 800]), share(&[100, 200, 300])], [0.75, 0.75]);
        assert_eq!(share(&[100, 200, 300, 800, 9000]), 0.8);
    }
}
