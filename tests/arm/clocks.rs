//! Timestamps on perf's clock, on another, and on one that stands still.

use serde_json::{Value, json};
use unspool_testkit::perf_data::{EteClock, PerfData};

use super::case::{Case, rounds};
use crate::support::command::{on, refusal, text};

/// As on a Neoverse N1, whose counter is thousands of times as fast as perf's.
const FAR: u64 = 0x79c_f2fe_5c4f_7100;

fn clock(case: &Case) -> Value {
    serde_json::from_str::<Value>(&case.run("summary --json").out).unwrap()["recording"]["clock"].take()
}

fn five_calls(first: u64, step: u64) -> String {
    format!("sync on(main,7) time({first}) {} time({})", rounds(5, first, step), first + 50 * step)
}

#[test]
fn a_foreign_clock_is_fitted_between_the_records() {
    let mut case = Case::new(EteClock::Foreign);
    case.data.at(1_000_000).itrace_start();
    case.piece(1_050_000, &five_calls(FAR, 1 << 22)).data.at(1_051_000).exit();
    assert_eq!(clock(&case), json!({"kind": "fitted", "unit": "ns", "step": 2000, "excess": null}));
    assert!(case.durations().ends_with("max 8.000 us"), "{}", case.durations());
    assert!(case.run("calls work").out.contains("durations are upper bounds"));
    assert!(case.words("calls work --time 0.001020,0.001050").starts_with("work: 3 calls"));
    let lines = case.run("script --itrace=b --show-task-events").out;
    assert!(lines.lines().last().unwrap().contains("PERF_RECORD_EXIT"), "{lines}");
}

#[test]
fn pieces_far_apart_give_the_rate() {
    // A tick takes 50 ns, and each piece has 10 us of the kernel's work at both ends.
    let mut case = Case::new(EteClock::Foreign);
    for start in [1_000_000, 101_000_000] {
        case.data.at(start - 10_000).itrace_start();
        case.piece(start + 35_000, &five_calls(777 + start / 50, 10));
    }
    assert_eq!(clock(&case)["excess"], 0.001);
    assert!(case.durations().starts_with("min 4.00"), "{}", case.durations());
}

#[test]
fn a_fitted_time_tells_which_of_two_files_at_one_address_ran() {
    // A tick takes 50 ns. The program is replaced at 51 ms, and a fitted time is good to 0.1 ms.
    let calls = |time: u64| format!("{} irq(main) ", five_calls(777 + time / 50, 10));
    let files_and_gaps = |third_run: u64| {
        let mut case = Case::new(EteClock::Foreign);
        case.data.at(890_000).itrace_start();
        case.piece(935_000, &calls(900_000));
        case.data.at(990_000).itrace_start().at(51_000_000).mmap2(0x1000, 0x1000, 0x1000, "/twin");
        case.piece(101_035_000, &[1_000_000, 50_000_000, third_run, 101_000_000].map(calls).concat());
        case.data.at(101_040_000).itrace_start();
        case.piece(101_085_000, &calls(101_050_000));
        let folder = case.folder();
        std::fs::copy(folder.path().join("root/app"), folder.path().join("root/twin")).unwrap();
        let lines = text(folder.path(), "script --itrace=i1ie -F ip,dso");
        let mut runs: Vec<_> = lines.lines().map(|line| line.split_once('(').map_or("gap", |it| it.1)).collect();
        runs.dedup();
        runs.join(" ").replace(')', "")
    };
    assert_eq!(files_and_gaps(52_000_000), "/app /twin");
    assert_eq!(files_and_gaps(51_000_100), "/app gap /twin");
}

#[test]
fn switch_records_leave_out_the_time_in_which_the_thread_did_not_run() {
    let mut case = Case::new(EteClock::Foreign);
    case.data.task(0, 0).at(1000).itrace_start().at(5_000_000).switch_to(7, 7).at(5_050_000).switch_to(0, 0);
    case.piece(9_000_000, &five_calls(FAR, 1 << 22));
    assert!(case.durations().ends_with("max 8.000 us"), "{}", case.durations());
}

#[test]
fn perfs_own_counter_is_known_by_its_readings() {
    let mut case = Case::new(EteClock::Foreign);
    case.data.time_conv(20).at(1_000_000).itrace_start();
    case.piece(1_900_000, &five_calls(60_000, 5));
    assert_eq!(clock(&case)["kind"], "perf");
    assert!(case.durations().ends_with("max 800 ns"), "{}", case.durations());
}

#[test]
fn a_clock_that_no_record_dates_is_shown_in_ticks() {
    let mut case = Case::new(EteClock::Foreign);
    let mut data = PerfData::per_thread();
    (data.is_ete, data.ete_clock) = (true, EteClock::Foreign);
    data.task(7, 7).time_conv(20).mmap2(0x1000, 0x1000, 0x1000, "/app");
    case.data = data;
    case.piece(0, &five_calls(5_000_000_000, 100));
    assert_eq!(clock(&case), json!({"kind": "ticks", "unit": "ticks", "step": 200, "excess": null}));
    assert!(case.durations().ends_with("max 800 ticks"), "{}", case.durations());
    assert_eq!(case.words("script --itrace=c -F time,sym,ip --time 5000000100t,5000000200t"), "5000000100: 1000 main");
    assert!(case.words("report -g").contains("Time (ticks)"));
    assert!(refusal(&mut on(case.folder().path(), "script --last 1ms")).contains("give ticks"));
    assert!(case.words("calls work --last 1500t").starts_with("work: 1 call"));
}

#[test]
fn timestamps_that_stand_still_are_no_clock() {
    for (kind, time) in [(EteClock::Foreign, 0), (EteClock::Foreign, 12345), (EteClock::Perfs, 0)] {
        let mut case = Case::new(kind);
        case.data.time_conv(1).at(1000).itrace_start();
        case.piece(9_000_000, &five_calls(time, 0));
        assert_eq!((&clock(&case)["kind"], case.durations().ends_with("max 4")), (&json!("stopped"), true));
        assert!(case.run("calls work").err.contains("timestamps stand still"));
    }
}

#[test]
fn timestamps_only_where_tracing_starts_give_no_durations() {
    let mut case = Case::new(EteClock::Perfs);
    case.data.time_conv(1).at(1000).itrace_start();
    let run = |time: u64| format!("on(main,7) E time({time}) NE to(main+1) E irq(main) ");
    case.piece(9_000_000, &format!("sync {}", [2000, 5000, 9000].map(run).concat()));
    assert!(case.durations().ends_with("max 4"), "{}", case.durations());
    assert!(case.run("calls work").err.contains("timestamps only where tracing starts"));
    assert!(case.words("script --itrace=c --ns -F time").contains("0.000005000"));
    let folder = case.folder();
    assert!(refusal(&mut on(folder.path(), "calls work --last 1ms")).contains("cannot be selected by time"));
    let message = refusal(&mut on(folder.path(), "profile --format folded --weight time -o -"));
    assert!(message.contains("more timestamps"), "{message}");
}
