//! `verify`: compares every instruction, and on Intel PT every branch, that a decoder prints with truth.txt.

use super::commands::{decoder, read_output};
use crate::common::digest::Digest;
use crate::common::files;
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// perf or unspool
    #[arg(long, value_name = "PROGRAM", env = "PERF", default_value = "perf")]
    decoder: PathBuf,
    /// Folders that a simulator wrote
    #[arg(required = true)]
    recordings: Vec<PathBuf>,
}

/// Something that truth.txt has a digest of for each thread.
struct View {
    /// The word after the thread's ID in truth.txt.
    name: &'static str,
    arguments: &'static str,
}

const VIEWS: [View; 3] = [
    View { name: "insns", arguments: "script --itrace=i0ns -F tid,ip" },
    View { name: "branches", arguments: "script --itrace=b -F tid,ip,addr" },
    View { name: "instructions", arguments: "script --itrace=i1i -F tid,ip" },
];

type ByThread = BTreeMap<i64, Digest>;

pub fn run(options: &Options) -> Result<()> {
    let mut wrong = 0;
    for recording in &options.recordings {
        let faults = faults(&options.decoder, recording)?;
        println!("{} {}", if faults.is_empty() { "exact  " } else { "DIFFERS" }, recording.display());
        faults.iter().for_each(|fault| println!("        {fault}"));
        wrong += usize::from(!faults.is_empty());
    }
    ensure!(wrong == 0, "{wrong} of {} recordings differ from their truth", options.recordings.len());
    Ok(())
}

fn faults(program: &Path, recording: &Path) -> Result<Vec<String>> {
    let path = recording.join("truth.txt");
    let truth = files::read_text(&path)?;
    let (mut faults, mut compared) = (Vec::new(), false);
    for view in VIEWS {
        let expected = expected(&truth, view.name).with_context(|| format!("{} is damaged", path.display()))?;
        if !expected.is_empty() {
            let found = read_output(&mut decoder(program, view.arguments, recording), digest_lines)?;
            faults.extend(differences(view.name, &expected, &found));
            compared = true;
        }
    }
    ensure!(compared, "{} lists no thread that ran", path.display());
    Ok(faults)
}

fn expected(truth: &str, view: &str) -> Result<ByThread> {
    let mut digests = ByThread::new();
    for line in truth.lines() {
        if let ["thread", tid, name, count, "hash", hash, ..] | ["thread", tid, name, count, hash] =
            line.split_whitespace().collect::<Vec<_>>()[..]
            && name == view
            && count != "0"
        {
            digests.insert(tid.parse()?, Digest { count: count.parse()?, hash: u64::from_str_radix(hash, 16)? });
        }
    }
    Ok(digests)
}

/// Reads lines of `TID ADDRESS` or `TID FROM => TO`.
fn digest_lines(output: impl BufRead) -> Result<ByThread> {
    let mut digests = ByThread::new();
    for line in output.lines() {
        let line = line?;
        let mut fields = line.split_whitespace().filter(|&field| field != "=>");
        let tid = fields.next().and_then(|tid| tid.parse().ok());
        let words: Option<Vec<u64>> = fields.map(|field| u64::from_str_radix(field, 16).ok()).collect();
        let (tid, words) = tid.zip(words).with_context(|| format!("unexpected line: {line}"))?;
        digests.entry(tid).or_default().add(&words);
    }
    Ok(digests)
}

fn differences(view: &str, expected: &ByThread, found: &ByThread) -> Vec<String> {
    let difference = |tid: &i64| {
        let [want, got] = [expected, found].map(|digests| digests.get(tid).copied().unwrap_or_default());
        if want.count != got.count {
            Some(format!("thread {tid}: {} {view}, not {}", got.count, want.count))
        } else {
            (want != got).then(|| format!("thread {tid}: as many {view} as there were, but not the same"))
        }
    };
    expected.keys().chain(found.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(difference).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hash is the published FNV-1a of "foobar", whose letters are the addresses.
    fn compare(output: &str) -> Vec<String> {
        let truth = expected("instructions 9\nthread 7 branches 3 85944171f73967e8\n", "branches").unwrap();
        differences("branches", &truth, &digest_lines(output.as_bytes()).unwrap())
    }

    #[test]
    fn the_true_path_passes() {
        assert_eq!(compare(" 7 66 => 6f\n 7 6f => 62\n 7 61 => 72\n"), [""; 0]);
    }

    #[test]
    fn a_wrong_order_and_a_wrong_thread_are_found() {
        let reordered = compare("7 6f => 62\n7 66 => 6f\n7 61 => 72\n");
        assert_eq!(reordered, ["thread 7: as many branches as there were, but not the same"]);
        let misplaced = compare("7 66 => 6f\n7 6f => 62\n8 61 => 72\n");
        assert_eq!(misplaced, ["thread 7: 2 branches, not 3", "thread 8: 1 branches, not 0"]);
    }
}
