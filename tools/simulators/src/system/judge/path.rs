//! Judges every instruction and its thread.

use super::{Subject, Verdict};
use crate::system::truth::{Executed, TruthReader};
use anyhow::Result;
use std::collections::{BTreeMap, HashMap};

/// Two paths are in step again once this many instructions agree.
const ANCHOR: usize = 24;
/// How far ahead to look for that, nearest first.
const REACHES: [usize; 5] = [64, 1 << 10, 1 << 14, 1 << 18, 1 << 22];

/// The differences between two paths.
#[derive(Default)]
struct PathDifferences {
    missing: usize,
    invented: usize,
    misplaced: usize,
    lines: Vec<String>,
}

/// How many instructions to skip on each side until the paths agree again, or both end.
fn realign(want: &[Executed], got: &[Executed]) -> (usize, usize) {
    let digest = |window: &[Executed]| {
        window.iter().fold(0_u64, |all, insn| (all.rotate_left(23) ^ insn.address).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    };
    let within = |reach: usize| {
        let mut first = HashMap::new();
        for (lost, window) in want.windows(ANCHOR).take(reach).enumerate() {
            first.entry(digest(window)).or_insert(lost);
        }
        let places = got.windows(ANCHOR).take(reach).enumerate();
        let skips = places.filter_map(|(extra, window)| Some((*first.get(&digest(window))?, extra)));
        // A decoder that loses instructions is likelier than one that invents them.
        skips.min_by_key(|(lost, extra)| lost + 16 * extra)
    };
    REACHES.into_iter().find_map(within).unwrap_or((want.len(), got.len()))
}

/// How many of `got` are in `want`, in order and in their thread. A run between two gaps can be too short to anchor.
fn common(want: &[Executed], got: &[Executed]) -> usize {
    let mut rest = want.iter();
    got.iter().take_while(|insn| rest.any(|wanted| wanted == *insn)).count()
}

impl PathDifferences {
    fn compare(&mut self, stream: u32, want: &[Executed], got: &[Executed]) {
        let (mut i, mut j) = (0, 0);
        while i < want.len() || j < got.len() {
            let pairs = || want[i..].iter().zip(&got[j..]).take_while(|(w, g)| w.address == g.address);
            let right = pairs().take_while(|(w, g)| w.tid == g.tid).count();
            let astray = pairs().take_while(|(w, g)| w.tid != g.tid).count();
            let (mut lost, mut extra) = (0, 0);
            let mut between = 0;
            if astray != 0 {
                let (Executed { tid, address }, other) = (want[i], got[j].tid.cast_signed());
                self.lines
                    .push(format!("{stream} at {i}: {astray} of thread {tid} given to {other}, from {address:x}"));
            } else if right == 0 {
                (lost, extra) = realign(&want[i..], &got[j..]);
                between = common(&want[i..i + lost], &got[j..j + extra]);
                let (lost, extra) = (lost - between, extra - between);
                let near = [want.get(i.wrapping_sub(1)), want.get(i), got.get(j)];
                let [last, wanted, other] = near.map(|insn| insn.map_or(0, |insn| insn.address));
                let place = format!("after {last:x} wanted {wanted:x} got {other:x}");
                self.lines.push(format!("{stream} at {i}: {lost} missing, {extra} invented; {place}"));
            }
            (self.missing, self.invented) = (self.missing + lost - between, self.invented + extra - between);
            self.misplaced += astray;
            (i, j) = (i + right + astray + lost, j + right + astray + extra);
        }
    }
}

pub fn judge(subject: &Subject, truth: &TruthReader) -> Result<Verdict> {
    let mut decoded: BTreeMap<u32, Vec<Executed>> = BTreeMap::new();
    subject.script(if truth.traits.coresight { "--itrace=i1i" } else { "--itrace=i0ns" }, |line| {
        if let (Some((stream, tid)), Some(address)) = (line.sample, line.address) {
            decoded.entry(stream).or_default().push(Executed { tid, address });
        }
    })?;
    let (mut differences, mut total) = (PathDifferences::default(), 0);
    for (stream, want) in truth.paths()? {
        differences.compare(stream, &want, &decoded.remove(&stream).unwrap_or_default());
        total += want.len();
    }
    decoded.iter().for_each(|(stream, got)| differences.compare(*stream, &[], got));
    let PathDifferences { missing, invented, misplaced, lines } = differences;
    Ok(Verdict {
        holds: total != 0 && missing + invented + misplaced == 0,
        summary: format!(
            "{total} instructions: {missing} missing, {invented} invented, {misplaced} in the wrong thread"
        ),
        differences: lines,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_difference_is_counted_apart() {
        let run = |tid, addresses: std::ops::Range<u64>| addresses.map(move |address| Executed { tid, address });
        let want: Vec<_> = run(1, 0..1000).collect();
        let got: Vec<_> = [
            run(1, 0..100),
            run(1, 200..205),
            run(1, 400..500),
            run(1, 5000..5007),
            run(1, 500..600),
            run(2, 600..1000),
        ]
        .into_iter()
        .flatten()
        .collect();
        let mut differences = PathDifferences::default();
        differences.compare(0, &want, &got);
        assert_eq!((differences.missing, differences.invented, differences.misplaced), (295, 7, 400));
    }
}
