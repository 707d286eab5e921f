//! The slices of `timeline`, and that `calls` and `export` have the same.

mod support;

use std::collections::BTreeSet;

use serde_json::Value;
use support::command::{on, refusal, text, trace};
use support::database::Database;
use support::perfetto::{Slice, View, written};
use support::sketch::Op::*;
use support::sketch::{Functions, Sketch};
use unspool_testkit::perf_data::{PerfData, config};

const DEMOS: [&str; 5] = ["pt-demo", "pt-thread", "etm-demo", "ete-cpu", "etm-thumb"];
const PROGRAM: Functions = &[
    ("main", &[CallAny, CallAny, SystemCall, CallAny, SystemCall]),
    ("outer", &[CallAny, Return]),
    ("leaf", &[Return]),
    ("long", &[Work, Work, Return]),
    ("tail", &[Jump("leaf")]),
    ("sleep", &[Call("leaf"), SystemCall, Return]),
    ("write", &[Ptwrite, Return]),
    ("</script><b>\"';--", &[Return]),
];

fn durations(view: &View) -> Vec<(&str, u64)> {
    view.slices.iter().map(|slice| (slice.path.as_str(), slice.duration())).collect()
}

#[test]
fn all_three_commands_find_the_one_slow_request_of_200() {
    for case in DEMOS.map(trace) {
        let view = View::of(&case, "");
        let requests = view.named("handle_request");
        assert_eq!(requests.len(), 200, "{case:?}");
        assert!(requests.iter().all(|slice| slice.path == "_start main handle_request"));
        let [rebuild] = view.named("rebuild_cache")[..] else { panic!("{case:?}") };
        assert!(requests[137].start <= rebuild.start && rebuild.end <= requests[137].end);

        let report = text(&case, "calls handle_request --top 200");
        assert!(report.starts_with("handle_request: 200 calls\n"), "{report}");
        let slowest = (0..200).max_by_key(|index| requests[*index].duration()).unwrap();
        assert!(report.contains(&format!("\nWhere handle_request#{slowest} spent more")), "{report}");

        let query = "SELECT call_time, return_time FROM calls_view WHERE symbol = 'handle_request' ORDER BY id";
        let spans: Vec<_> = requests.iter().map(|slice| format!("{} {}", slice.start, slice.end)).collect();
        assert_eq!(Database::of(&case).rows(query), spans);
    }
}

#[test]
fn odd_control_flow_nests_as_the_program_did() {
    let view = View::of(&trace("pt-stacks"), "--no-inline");
    for path in [
        "_start main try_tail_calls tail_first",
        "_start main try_tail_calls tail_middle",
        "_start main try_tail_calls tail_last at_tail_target",
        "_start main try_retpoline thunk_target at_thunk_target",
        "_start main try_longjmp dive dive dive dive longjmp",
        "_start main try_longjmp at_after_longjmp",
        "_start main try_signal raise_signal on_signal at_in_handler",
        "_start main try_signal at_after_signal",
        "coroutine_main produce at_in_coroutine",
        "_start main try_coroutine at_after_switch",
        "_start main try_own_address at_after_own_address",
    ] {
        assert_eq!(view.paths().iter().filter(|found| **found == path).count(), 20, "{path}");
    }
    for (function, count) in [("tail_last", 20), ("on_signal", 20), ("dive", 80), ("descend", 2020), ("main", 1)] {
        assert!(
            text(&trace("pt-stacks"), &format!("calls {function}")).starts_with(&format!("{function}: {count} call"))
        );
    }
}

#[test]
fn json_holds_the_same_slices_for_threads_gaps_and_kernels() {
    for case in ["pt-multi", "pt-threads", "pt-kernel", "etm-threads"].map(trace) {
        let json: Value = serde_json::from_slice(&written(&case, "timeline", "out.JSON")).unwrap();
        let nanos = |value: &Value| (value.as_f64().unwrap() * 1000.0).round() as u64;
        let events = json["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        let mut ours: Vec<_> = events
            .map(|it| (it["tid"].as_u64().unwrap(), nanos(&it["ts"]), nanos(&it["dur"]), it["name"].as_str().unwrap()))
            .collect();
        let view = View::of(&case, "");
        let mut theirs: Vec<_> = view.slices.iter().map(|it| (it.tid, it.start, it.duration(), it.name())).collect();
        ours.sort();
        theirs.sort();
        assert!(ours.len() > 20 && ours == theirs, "{case:?}");
    }
}

#[test]
fn options_keep_a_part_of_the_whole() {
    let case = trace("pt-demo");
    let whole = View::of(&case, "");
    let long: Vec<_> = whole.slices.iter().filter(|slice| slice.duration() >= 1000).cloned().collect();
    assert_eq!(View::of(&case, "--min-duration 1us").slices, long);

    let clipped = |from: u64, to: u64| -> Vec<_> {
        let inside = whole.slices.iter().filter(|slice| slice.start <= to && from <= slice.end);
        inside.map(|it| Slice { start: it.start.max(from), end: it.end.min(to), ..it.clone() }).collect()
    };
    let slow = whole.named("handle_request")[137];
    let margin = slow.duration() / 10;
    assert_eq!(View::of(&case, "--around handle_request").slices, clipped(slow.start - margin, slow.end + margin));
    let seconds = |time: u64| format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
    let range = format!("--time {},{}", seconds(slow.start), seconds(slow.end));
    assert_eq!(View::of(&case, &range).slices, clipped(slow.start, slow.end));
    let last = View::of(&case, "--last 5us");
    assert!(last.named("main").iter().map(|main| main.duration()).eq([last.named("main")[0].duration().min(5000)]));

    assert!(refusal(&mut on(&case, "timeline -o /nonexistent/x --around no_such")).contains("no_such"));
    assert!(refusal(&mut on(&case, "export -o /nonexistent/x")).contains("/nonexistent/x"));
    let threads: BTreeSet<_> = View::of(&trace("pt-multi"), "--tid 4001").slices.iter().map(|it| it.tid).collect();
    assert_eq!(threads, BTreeSet::from([4001]));
}

#[test]
fn without_time_the_clock_is_instructions() {
    let case = Sketch::new(PROGRAM, 0).begin("main").to("long main+1 tail main+2").end().case(PerfData::per_thread());
    let view = View::of(case.path(), "");
    assert_eq!(durations(&view), [("main long", 24), ("main tail", 4), ("main leaf", 8), ("main", 36 + 3 * 7)]);
    let query = "SELECT symbol, insn_count, branch_count, flags FROM calls_view WHERE id > 0 ORDER BY id";
    let rows = ["main 57 6 no return", "long 24 1 ", "tail 4 1 ", "leaf 8 1 jump"];
    assert_eq!(Database::of(case.path()).rows(query), rows);
}

#[test]
fn calls_between_two_times_are_spread_by_instructions() {
    let run = Sketch::new(PROGRAM, 1000).begin("main").to("long main+1 leaf main+2").time(1000 + 53 * 100).end();
    let view = View::of(run.case(PerfData::per_cpu()).path(), "");
    assert_eq!(durations(&view), [("main long", 2400), ("main leaf", 800), ("main", 5300)]);
}

#[test]
fn a_wait_goes_to_the_call_that_waited() {
    let run = Sketch::new(PROGRAM, 1000).begin("main").to("sleep sleep+1").end();
    let run = run.time(501_000).begin("sleep+2").to("main+1 leaf main+2").end();
    let view = View::of(run.case(PerfData::per_cpu()).path(), "");
    assert!(view.named("sleep")[0].duration() > 499_000 && view.named("leaf").iter().all(|leaf| leaf.duration() < 100));
}

#[test]
fn a_call_spans_cpus_even_if_their_clocks_disagree() {
    let first = Sketch::new(PROGRAM, 1000).begin("main").to("sleep").time(2000).to("sleep+1").end();
    let second = Sketch::new(PROGRAM, 9000).begin("sleep+2").time(8000).to("main+1 leaf main+2").end();
    let case = first.case_with(PerfData::per_cpu(), |data| {
        data.on(0).at(500).itrace_start().at(3000).switch(true).on(1).at(7000).switch(false).itrace_start();
        data.at(20_000).trace(&second.packets).on(0).trace(&first.packets);
    });
    let view = View::of(case.path(), "");
    assert_eq!(view.paths(), ["main sleep leaf", "main sleep", "main leaf", "main"]);
    assert_eq!(view.marks, [(3000, "switch out: CPU 0".into()), (7000, "switch in: CPU 1".into())]);
}

#[test]
fn callers_that_a_trace_returns_into_enclose_their_callees() {
    let run = Sketch::new(PROGRAM, 1000).begin("long+1").time(2000).to("outer+1").time(3000).to("main+1 leaf main+2");
    let case = run.time(4000).end().case(PerfData::per_cpu());
    assert_eq!(View::of(case.path(), "").paths(), ["main outer long", "main outer", "main leaf", "main"]);
    assert_eq!(View::of(case.path(), "--time 0.0000015,").paths(), View::of(case.path(), "").paths());
    assert!(text(case.path(), "calls outer").starts_with("outer: 0 calls"));
}

#[test]
fn a_gap_closes_what_is_open() {
    let run = Sketch::new(PROGRAM, 0).begin("main").to("outer long").overflow_until("outer").to("leaf outer+1 main+2");
    let case = run.end().case(PerfData::per_thread());
    let view = View::of(case.path(), "");
    assert_eq!(view.paths(), ["main outer long", "main outer", "main", "main outer leaf", "main outer", "main"]);
    assert_eq!(view.marks(), ["gap: overflow"]);
    assert!(text(case.path(), "calls outer").contains("the end of the trace: 1"));
}

#[test]
fn payloads_and_frequencies_are_marked_and_exported() {
    let run = Sketch::new(PROGRAM, 1000).bytes(&[2, 3, 30, 0]).begin("main").to("write");
    let run = run.bytes(&[2, 0x12, 0xef, 0xbe, 0, 0]).to("main+1 leaf main+2").end();
    let mut data = PerfData::per_cpu();
    data.config |= config::PTWRITE;
    let case = run.case(data);
    let view = View::of(case.path(), "");
    let marks: Vec<_> = view.marks().into_iter().filter(|mark| !mark.starts_with("switch")).collect();
    assert!(marks[0].starts_with("frequency: ") && marks[1..] == ["ptwrite: 0xbeef"], "{marks:?}");
    let database = Database::of(case.path());
    assert_eq!(database.rows("SELECT payload_hex FROM ptwrite_view"), ["beef"]);
    assert_eq!(database.rows("SELECT event, cbr, cstate FROM power_events_view"), ["cbr 30 "]);
}

#[test]
fn a_symbol_stays_text() {
    let name = PROGRAM[7].0;
    let case =
        Sketch::new(PROGRAM, 0).begin("main").to(name).to("main+1 leaf main+2").end().case(PerfData::per_thread());
    let file = written(case.path(), "timeline", "out.json");
    let json: Value = serde_json::from_slice(&file).unwrap();
    assert!(!String::from_utf8_lossy(&file).contains("</"));
    assert!(json["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == name));
    assert_eq!(Database::of(case.path()).rows("SELECT symbol FROM calls_view WHERE id = 2"), [name]);
    let lines = text(case.path(), "script --json --itrace=r -F ip,sym");
    assert!(lines.lines().any(|line| serde_json::from_str::<Value>(line).unwrap()["sym"] == name), "{lines}");
}

#[test]
fn the_calls_of_a_thread_that_has_gone_do_not_wait_for_the_end() {
    let first = Sketch::new(PROGRAM, 1000).begin("main").to("long main+1 leaf main+2").end();
    let both = first.time(5000).begin("main").to("tail main+1 leaf main+2").time(6000).end();
    let case = both.case_with(PerfData::per_cpu(), |data| {
        data.at(400).fork(8, 8).at(500).itrace_start().at(3000).exit().at(3500).switch_to(8, 8);
        data.at(20_000).trace(&both.packets);
    });
    let json: Value = serde_json::from_slice(&written(case.path(), "timeline", "out.json")).unwrap();
    let slices = json["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let order: Vec<_> = slices.map(|it| format!("{} {}", it["tid"], it["name"].as_str().unwrap())).collect();
    assert_eq!(order, ["7 long", "7 leaf", "8 tail", "8 leaf", "8 leaf", "7 main", "8 main"]);
}
