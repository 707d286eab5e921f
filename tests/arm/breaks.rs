//! Holes and pauses in a trace, across which no call may last.

use serde_json::{Value, json};
use unspool_testkit::perf_data::{EteClock, fields};

use super::case::{Case, RAW, packets, rounds};

const TRUNCATED: u64 = 1;
const OVERWRITE: u64 = 2;
const COLLISION: u64 = 8;

/// A whole call of 8 ns, and one that an interrupt stops.
fn before() -> String {
    format!("sync on(main,7) time(2000) {} E time(2011) irq(work+1)", rounds(1, 2000, 1))
}

/// A second later, the end of a call.
const AFTER: &str = "on(work+1,7) time(1000002000) NE to(main+1) time(1000002005) E";
const END: u64 = 1_000_009_000;

fn started() -> Case {
    let mut case = Case::new(EteClock::Perfs);
    case.data.time_conv(1).at(1000).itrace_start();
    case
}

fn gaps(case: &Case) -> Value {
    serde_json::from_str::<Value>(&case.run("summary --json").out).unwrap()["gaps"].take()
}

fn spans_the_second(case: &Case) -> bool {
    let durations = case.durations();
    assert!(durations.starts_with("min "), "{durations}");
    durations.ends_with(" s") || durations.ends_with(" ms")
}

/// The case in which `between` adds records between two pieces.
fn with_records(between: impl Fn(&mut Case)) -> Case {
    let mut case = started();
    between(case.piece(3000, &before()));
    case.piece(END, &format!("sync {AFTER}"));
    case
}

#[test]
fn a_call_lasts_while_its_thread_sleeps() {
    let case = with_records(|case| _ = case.data.aux(0, RAW));
    assert_eq!((spans_the_second(&case), gaps(&case)), (true, json!({})));
}

#[test]
fn an_empty_truncated_record_is_a_loss() {
    let case = with_records(|case| _ = case.data.aux(0, RAW | TRUNCATED));
    assert_eq!((spans_the_second(&case), gaps(&case)), (false, json!({"lost_data": 1})));
}

#[test]
fn a_buffer_that_the_recorder_dropped_is_a_gap() {
    let case = with_records(|case| _ = case.data.aux(4096, RAW).skip(4096).aux(64, RAW).skip(64));
    assert_eq!((spans_the_second(&case), gaps(&case)), (false, json!({"dropped": 1})));
    assert_eq!(case.words("script --itrace=e").matches("Lost trace data").count(), 1);
}

#[test]
fn a_pause_by_another_event_is_a_break() {
    let case = with_records(|case| _ = case.data.at(4000).pause());
    assert_eq!((spans_the_second(&case), gaps(&case)), (false, json!({})));
}

#[test]
fn trace_that_stops_without_an_exception_was_strobed_unless_a_filter_explains_it() {
    let at_a_loop = before().replace("irq(work+1)", "E");
    // The trace stops at the call of a function that the filter leaves out.
    let at_a_call = format!("sync on(main,7) time(2000) {} E time(2011)", rounds(1, 2000, 1));
    for (command, first, is_break) in [
        ("", &at_a_loop, true),
        ("perf record --filter x", &at_a_loop, true),
        ("perf record", &at_a_call, true),
        ("perf record --filter x", &at_a_call, false),
        // perf 7.3 keeps no more of its command line than this.
        ("/usr/bin/perf", &at_a_call, false),
    ] {
        let mut case = started();
        case.data.command = command;
        case.piece(END, &format!("{first} {AFTER}"));
        let marks = case.run("timeline -o - ").out;
        assert_eq!(marks.contains("gap: unrecorded"), is_break, "{command}: {first}");
        assert!(!is_break || !spans_the_second(&case));
        assert_eq!(gaps(&case), json!({}));
    }
}

#[test]
fn a_snapshot_has_lost_nothing_by_wrapping_but_does_not_go_on_from_the_one_before() {
    let mut case = started();
    case.data.snapshot = true;
    let mut end = 0;
    for (time, text) in [(3000, before()), (END, format!("sync {AFTER}"))] {
        // In a ring that is overwritten, a record gives its end.
        let mut record = |case: &mut Case, size: u64, flags: u64| {
            end += size;
            case.data.record(11, 0, fields().u64s(&[end, size, RAW | OVERWRITE | flags]));
        };
        case.data.at(time - 1).skip(4096);
        record(&mut case, 4096, COLLISION);
        case.data.at(time);
        record(&mut case, packets(&text).len() as u64, 0);
        case.data.auxtrace(&packets(&text));
    }
    assert_eq!((spans_the_second(&case), gaps(&case)), (false, json!({})));
    assert_eq!(case.run("summary --strict").err, "");
}
