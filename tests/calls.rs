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
    let rows = report.lines().skip_while(|line| !line.starts_with("Where handle_request#137 ")).skip(2);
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

/// In `traces/src/spike.cc`, the book is full at the 257th order, and the inlined `compact` then runs once.
#[test]
fn a_spike_in_inlined_code_is_found_by_any_name() {
    let case = trace("spike");
    for (name, calls) in [("submit", 300), ("insert", 300), ("spike.cc:62", 300), ("spike.cc:39..41", 300)] {
        let found: serde_json::Value = serde_json::from_str(&text(&case, &format!("calls {name} --json"))).unwrap();
        assert_eq!((&found["calls"], &found["slowest"][0]["index"]), (&calls.into(), &256.into()), "{name}");
        let paths = found["explained"][0]["paths"].as_array().unwrap();
        let culprit = &paths[paths.len() - 1];
        assert_eq!(culprit["function"], "ex::Book<unsigned long>::compact()", "{name}");
        assert_eq!([&culprit["calls"], &culprit["typical_calls"]], [1, 0], "{name}");
    }
    assert!(text(&case, "calls next_order").starts_with("next_order: 300 calls"));
    assert_eq!(text(&case, "calls submit --explain 3").matches("\nWhere submit#").count(), 3);
}

#[test]
fn one_call_is_the_same_instructions_in_every_command() {
    let case = trace("spike");
    let script = "script --itrace=i1i -F ip,sym,symoff --no-demangle";
    let all = support::command::once(&case, script);
    let lines: Vec<_> = all.lines().collect();
    let starts: Vec<_> = (0..lines.len()).filter(|at| lines[*at].ends_with("5OrderE+0x0")).collect();
    for index in [0, 256, 299] {
        let truth: Vec<_> =
            lines[starts[index]..].iter().copied().take_while(|line| !line.contains(" main+")).collect();
        assert_eq!(Vec::from_iter(text(&case, &format!("{script} --call submit#{index}")).lines()), truth);

        let found: serde_json::Value =
            serde_json::from_str(&text(&case, &format!("calls submit#{index} --json"))).unwrap();
        assert_eq!(found["explained"][0]["call"]["instructions"], truth.len());
        let own = truth.iter().filter(|line| line.contains("submit")).count();
        assert!(text(&case, &format!("annotate submit#{index}")).contains(&format!("spike: {own} instructions")));
    }
    assert!(refusal(&mut on(&case, "calls submit#300")).contains("there are 300 in all"));
    assert!(refusal(&mut on(&trace("pt-threads"), "calls handle_request#0")).contains("handle_request#0@"));
}
