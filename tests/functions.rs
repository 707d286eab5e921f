//! `unspool functions`, and the ways to name a function in every command.

mod support;

use serde_json::Value;
use support::command::{on, once, refusal, text, trace};

fn listed(words: &str) -> Vec<Value> {
    serde_json::from_str(&text(&trace("pt-demo"), &format!("functions --json {words}"))).unwrap()
}

#[test]
fn a_pattern_lists_what_ran_with_its_counts_and_its_line() {
    let source = std::fs::read_to_string(trace("src/demo.c")).unwrap();
    let [function] = &listed("handle_req*")[..] else { panic!("not one function") };
    assert_eq!((&function["name"], &function["calls"]), (&"handle_request".into(), &200.into()));
    let line = function["line"].as_u64().unwrap() as usize;
    assert!(source.lines().skip(line - 2).take(2).any(|text| text.contains("handle_request(")));
    let summary: Value = serde_json::from_str(&once(&trace("pt-demo"), "summary --json")).unwrap();
    let sum: u64 = listed("").iter().map(|function| function["instructions"].as_u64().unwrap()).sum();
    assert_eq!(summary["instructions"], sum);
}

#[test]
fn every_command_takes_every_form() {
    let place = format!("demo.c:{}", listed("handle_request")[0]["line"].as_u64().unwrap() + 1);
    let commands = [
        "calls",
        "annotate",
        "functions",
        "script --itrace=c -S",
        "script --call-trace --graph-function",
        "script --itrace=i1000ig --stop-bt",
        "profile --format folded -o - -S",
    ];
    for command in commands {
        // `calls` starts with what was typed and what that stands for, and names single calls after it.
        let printed = |name: &str| {
            once(&trace("pt-demo"), &format!("{command} {name}")).replace(&format!("{name}#"), "handle_request#")
        };
        let expected = printed("handle_request");
        let expected = expected.strip_prefix("handle_request: 200 calls\n").unwrap_or(&expected);
        assert!(!expected.is_empty());
        for name in ["::handle_request", "handle_r*t", &place] {
            assert!(printed(name).ends_with(expected), "{command} {name}");
        }
    }
}

#[test]
fn calls_lists_the_functions_that_a_name_stands_for() {
    let printed = once(&trace("pt-demo"), "calls *_c*");
    let expected = listed("*_c*");
    assert!(expected.len() > 1);
    for function in expected {
        let remark = if function["inlined"] == true { " (inlined)" } else { "" };
        let row = format!("{} {}{remark} in demo", function["calls"], function["name"].as_str().unwrap());
        assert!(
            printed.lines().any(|line| Vec::from_iter(line.split_whitespace()).join(" ") == row),
            "{row}: {printed}"
        );
    }
}

#[test]
fn a_name_that_matches_nothing_brings_suggestions() {
    for command in ["calls", "annotate", "functions", "timeline -o - --around", "report -S"] {
        let said = refusal(&mut on(&trace("pt-demo"), &format!("{command} handle_reqest")));
        assert!(said.contains("handle_request"), "{command}: {said}");
    }
}

#[test]
fn summary_says_which_files_lack_lines() {
    let case = tempfile::tempdir().unwrap();
    let mut program = std::fs::read(trace("pt-demo/root/usr/bin/demo")).unwrap();
    let name = program.windows(12).rposition(|bytes| bytes == b".debug_line\0").unwrap();
    program[name] = b'_';
    unspool_testkit::elf_file::write(case.path().join("root/usr/bin/demo"), program);
    std::fs::copy(trace("pt-demo/perf.data"), case.path().join("perf.data")).unwrap();
    for (case, has_lines) in [(case.path(), false), (&trace("pt-demo"), true)] {
        let summary: Value = serde_json::from_str(&once(case, "summary --json")).unwrap();
        assert_eq!([&summary["files"][0]["symbols"], &summary["files"][0]["lines"]], [true, has_lines]);
        assert_eq!(once(case, "summary").ends_with("or set DEBUGINFOD_URLS:\n  /usr/bin/demo\n"), !has_lines);
    }
}
