//! `--last`, as a time and as a number of instructions.

mod support;

use support::command::{on, run, text, trace};

#[test]
fn a_number_of_instructions_gives_exactly_the_end_of_the_flow() {
    for name in ["pt-multi", "pt-thread", "ete-cpu", "etm-thumb"] {
        let view = "script --itrace=i1i -F tid,ip";
        let all = run(&mut on(&trace(name), view)).out;
        let all: Vec<&str> = all.lines().collect();
        for count in [1, 7, 20_011] {
            let last = text(&trace(name), &format!("{view} --last {count}i"));
            assert!(last.lines().eq(all[all.len() - count..].iter().copied()), "{name} {count}");
        }
    }
}

#[test]
fn every_command_sees_only_those_instructions() {
    let report = |words: &str| text(&trace("pt-demo"), &format!("report {words}"));
    for words in ["--last 777i", "-g --last 777i"] {
        assert!(report(words).lines().any(|line| line.starts_with("# Exact count") && line.ends_with(": 777")));
    }
    assert_eq!(report("--last 99999999i"), report(""));
}
