//! Judges the call chains of sampled instructions.

use super::functions::Functions;
use super::{Subject, Verdict};
use crate::system::truth::{CHAIN_PERIOD, Link, TruthReader};
use anyhow::Result;
use std::collections::BTreeMap;

const LEAST_RIGHT: f64 = 0.995;
/// Samples line up with the truth only as long as the path is exact. Those at another address cannot be judged.
const LEAST_JUDGED: f64 = 0.5;
/// The address by which a decoder stands for frames that are in doubt.
const UNKNOWN: u64 = 0;

/// How a decoder's chain stands to the true one.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Agreement {
    Right,
    /// Right, but for frames that it says are in doubt.
    Unknown,
    Short,
    Long,
    Wrong,
}

/// Also says how many links of each were alike.
fn compare(want: &[Link], got: &[u64]) -> (Agreement, usize, usize) {
    let mut used = 0;
    for (index, link) in want.iter().enumerate() {
        match (*link, got.get(used)) {
            (_, Some(&UNKNOWN)) => {
                let fits =
                    |rest| matches!(compare(&want[rest..], &got[used + 1..]).0, Agreement::Right | Agreement::Unknown);
                return (
                    if (index..=want.len()).any(fits) { Agreement::Unknown } else { Agreement::Wrong },
                    index,
                    used,
                );
            }
            (Link::Return(address) | Link::Optional(address), Some(&next)) if next == address => used += 1,
            (Link::Boundary, None) => break,
            (Link::Optional(_) | Link::Boundary, _) => {}
            (Link::Return(_), None) => return (Agreement::Short, index, used),
            (Link::Return(_), Some(_)) => return (Agreement::Wrong, index, used),
        }
    }
    let agreement = match got[used..] {
        [] => Agreement::Right,
        [UNKNOWN] => Agreement::Unknown,
        _ => Agreement::Long,
    };
    (agreement, want.len(), used)
}

pub fn judge(subject: &Subject, truth: &TruthReader) -> Result<Verdict> {
    let (mut decoded, mut stream) = (BTreeMap::<u32, Vec<Vec<u64>>>::new(), 0);
    subject.script(&format!("--itrace=i{CHAIN_PERIOD}ig1000 --no-inline"), |line| {
        if let Some((number, _)) = line.sample {
            stream = number;
            decoded.entry(stream).or_default().push(Vec::new());
        }
        if let Some(chain) = decoded.get_mut(&stream).and_then(|chains| chains.last_mut()) {
            chain.extend(line.address);
        }
    })?;

    let functions = Functions::read(subject.recording)?;
    let describe = |links: &mut dyn Iterator<Item = Link>| {
        let name = |link| match link {
            Link::Return(address) | Link::Optional(address) => functions.describe(address),
            Link::Boundary => link.to_string(),
        };
        links.take(4).map(name).collect::<Vec<_>>().join(" ")
    };
    // A script leaves this file if its stacks are more than a trace can tell.
    let may_be_unknown = subject.recording.join("ambiguous").exists();
    let (mut counts, mut total, mut differences) = ([0; 5], 0, Vec::new());
    for (stream, chains) in truth.chains()? {
        total += chains.len();
        let mut was_right = true;
        for (index, (want, got)) in chains.iter().zip(decoded.remove(&stream).unwrap_or_default()).enumerate() {
            let Some((_, got)) = got.split_first().filter(|(first, _)| **first == want.insn.address) else { continue };
            let (agreement, wanted, used) = compare(&want.links, got);
            counts[agreement as usize] += 1;
            // A fault spoils the chains that follow it, so only the first of a run is listed.
            let is_right = agreement == Agreement::Right || (may_be_unknown && agreement == Agreement::Unknown);
            if std::mem::replace(&mut was_right, is_right) && !is_right {
                differences.push(format!(
                    "{stream} at {}, thread {}, in {}: {agreement:?} after {used} frames: wanted [{}] got [{}]",
                    (index as u64 + 1) * CHAIN_PERIOD - 1,
                    want.insn.tid,
                    functions.describe(want.insn.address),
                    describe(&mut want.links[wanted..].iter().copied()),
                    describe(&mut got[used..].iter().copied().map(Link::Return)),
                ));
            }
        }
    }
    let ([right, unknown, short, long, wrong], judged) = (counts, counts.iter().sum::<usize>());
    let share = |count: usize| count as f64 / judged.max(1) as f64;
    let accepted = right + if may_be_unknown { unknown } else { 0 };
    Ok(Verdict {
        holds: share(accepted) >= LEAST_RIGHT && judged as f64 >= LEAST_JUDGED * total as f64,
        summary: format!(
            "{:.2}% of {judged} right: {unknown} partly unknown, {short} short, {long} long, {wrong} wrong; {} not judged",
            100.0 * share(right),
            total - judged
        ),
        differences,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frames_on_both_sides_of_an_unknown_one_must_be_true() {
        let agreement = |got: &[u64]| compare(&[1, 2, 3, 4].map(Link::Return), got).0;
        assert_eq!([[1, 0].as_slice(), &[1, 0, 4], &[0, 2, 3, 4]].map(agreement), [Agreement::Unknown; 3]);
        assert_eq!([[2, 0].as_slice(), &[1, 0, 3]].map(agreement), [Agreement::Wrong; 2]);
    }

    #[test]
    fn a_chain_may_skip_optional_links_and_end_at_a_boundary() {
        let want = [Link::Optional(1), Link::Return(2), Link::Boundary, Link::Return(3), Link::Return(4)];
        let agreement = |got: &[u64]| compare(&want, got).0;
        assert_eq!([[1, 2, 3, 4].as_slice(), &[2, 3, 4], &[2]].map(agreement), [Agreement::Right; 3]);
        let faults = [[2, 3].as_slice(), &[2, 3, 4, 5], &[2, 4]].map(agreement);
        assert_eq!(faults, [Agreement::Short, Agreement::Long, Agreement::Wrong]);
    }
}
