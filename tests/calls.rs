//! `calls`, and the traces of calls that `script` prints.

mod support;

use serde_json::Value;
use support::command::{on, refusal, run, text, trace};
use support::sketch::Op::*;
use support::sketch::{Functions, Sketch};
use unspool_testkit::perf_data::PerfData;

const PROGRAM: Functions = &[
    ("main", &[CallAny, CallAny, SystemCall]),
    ("outer", &[CallAny, Return]),
    ("leaf", &[Return]),
    ("long", &[Work, Work, Return]),
];

#[test]
fn calls_says_what_the_slowest_did() {
    let report = text(&trace("pt-thread"), "calls handle_request");
    let rows = report.lines().skip_while(|line| !line.starts_with("Where the slowest")).skip(2);
    let rows: Vec<Vec<_>> = rows.map(|line| line.split_whitespace().collect()).collect();
    let counts: Vec<_> = rows.iter().map(|row| [row[5], row[2], row[4]]).collect();
    let expected =
        [["handle_request", "1", "1"], ["look_up", "1", "1"], ["rebuild_cache", "1", "0"], ["checksum", "256", "0"]];
    assert_eq!(counts[..4], expected, "{report}");
    let unknown = refusal(&mut on(&trace("pt-demo"), "calls no_such"));
    assert!(unknown.contains("has a symbol no_such"), "{unknown}");
}

#[test]
fn a_function_that_never_ran_is_named_with_its_file() {
    let case = Sketch::new(PROGRAM, 0).begin("main").to("leaf main+1 leaf main+2").end().case(PerfData::per_thread());
    for words in ["calls long", "script --call-trace --graph-function long"] {
        let said = run(&mut on(case.path(), words)).err;
        assert!(said.contains("long is in /sketch, but it was not called"), "{said}");
    }
}

#[test]
fn a_call_trace_in_json_names_its_functions() {
    let case = Sketch::new(PROGRAM, 0).begin("main").to("long main+1 leaf main+2").end().case(PerfData::per_thread());
    for (view, expected) in [("--call-trace", "long leaf"), ("--call-ret-trace", "main long long leaf leaf")] {
        let lines = text(case.path(), &format!("script --json {view}"));
        let samples: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let names: Vec<_> = samples.iter().filter_map(|sample| sample["function"].as_str()).collect();
        assert_eq!(names.join(" "), expected, "{lines}");
        let call = samples.iter().find(|sample| sample["function"] == "long").unwrap();
        assert_eq!([&call["dso"], &call["function_dso"], &call["function_addr"]], ["/sketch", "/sketch", "0x400400"]);
    }
}
