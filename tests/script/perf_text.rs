//! Our text against that of perf 7.3, which `tests/stored/perf-text.tsv` holds as digests.
//!
//! It leaves out what docs/perf-differences.md lists, such as the order of CPUs and the stacks of threads that migrate.
//! To make that file again: `PERF=perf cargo test --test script perf_text`.

use std::process::Command;

use crate::support::command::{once, run, trace};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/perf-text.tsv");

/// The number of lines, their FNV-1a hash, and the middle one, for a reader to see what the text is like.
fn digest(text: &str) -> String {
    let hash = text
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let lines = text.lines().count();
    format!("{lines}\t{hash:016x}\t{:?}", text.lines().nth(lines / 2).unwrap_or_default())
}

fn printed_by(perf: &str, name: &str, words: &str) -> String {
    let mut command = Command::new(perf);
    command.args(words.split(' ')).arg("-f").arg("-i").arg(trace(name).join("perf.data")).env("HOME", "/nonexistent");
    if trace(name).join("root").is_dir() {
        command.arg("--symfs").arg(trace(name).join("root"));
    }
    run(&mut command).out
}

#[test]
fn the_text_is_perfs() {
    let stored = std::fs::read_to_string(STORED).unwrap();
    let rows = |print: &dyn Fn(&str, &str) -> String| -> Vec<String> {
        let commands = stored.lines().map(|row| row.split('\t').collect::<Vec<_>>());
        commands.map(|row| format!("{}\t{}\t{}", row[0], row[1], digest(&print(row[0], row[1])))).collect()
    };
    let expected = match std::env::var("PERF") {
        Ok(perf) => {
            let remade = rows(&|name, words| printed_by(&perf, name, words)).join("\n") + "\n";
            std::fs::write(STORED, &remade).unwrap();
            remade
        }
        Err(_) => stored.clone(),
    };
    let ours = rows(&|name, words| once(&trace(name), words));
    let wrong: Vec<_> = expected.lines().zip(&ours).filter(|(perfs, ours)| perfs != ours).collect();
    assert!(wrong.is_empty() && ours.len() > 50, "perf's, and ours: {wrong:#?}");
}
