//! Call stacks, against those that the programs really had.

mod support;

use std::collections::BTreeSet;
use std::path::Path;

use support::command::{text, trace};
use support::sketch::Op::*;
use support::sketch::{Functions, Sketch};
use unspool_testkit::perf_data::PerfData;

/// The chain at each instruction of `functions`, innermost first.
fn chains(case: &Path, functions: &str) -> Vec<String> {
    let samples = text(case, &format!("script --itrace=i1ig200 --no-inline -F ip,sym -S {functions}"));
    let names = |sample: &str| sample.split_whitespace().skip(1).step_by(2).collect::<Vec<_>>().join(" ");
    samples.split("\n\n").map(names).filter(|chain| !chain.is_empty()).collect()
}

/// The chains that the function `probe` is called with.
fn probed(sketch: Sketch) -> Vec<String> {
    let mut chains = chains(sketch.case(PerfData::per_thread()).path(), "probe");
    chains.dedup();
    chains
}

#[test]
fn markers_have_the_stacks_that_the_source_lists() {
    let deep = format!("at_bottom {}try_recursion main _start", "descend ".repeat(101));
    let truth = BTreeSet::from([
        "at_tail_target tail_last try_tail_calls main _start",
        "at_after_tail try_tail_calls main _start",
        "at_thunk_target thunk_target try_retpoline main _start",
        "at_after_thunk try_retpoline main _start",
        "at_before_longjmp dive dive dive dive try_longjmp main _start",
        "at_after_longjmp try_longjmp main _start",
        "at_in_handler on_signal raise_signal try_signal main _start",
        "at_after_signal try_signal main _start",
        "at_in_coroutine produce coroutine_main",
        "at_after_switch try_coroutine main _start",
        &deep,
        "at_after_recursion try_recursion main _start",
        "at_after_own_address try_own_address main _start",
    ]);
    let markers: Vec<_> = truth.iter().filter_map(|chain| chain.split(' ').next()).collect();
    let found = chains(&trace("pt-stacks"), &markers.join(","));
    assert_eq!(found.iter().map(String::as_str).collect::<BTreeSet<_>>(), truth);
}

#[test]
fn depth_does_not_drift_over_system_calls_interrupts_and_cpus() {
    for case in ["pt-demo", "pt-thread", "etm-demo", "ete-cpu", "etm-thumb"] {
        let found = BTreeSet::from_iter(chains(&trace(case), "handle_request"));
        assert_eq!(found, BTreeSet::from(["handle_request main _start".into()]), "{case}");
        let calls = text(&trace(case), "script --itrace=c -F callindent");
        let lines: Vec<_> = calls.lines().map(str::trim_end).filter(|line| line.ends_with("next_random")).collect();
        // It is called by `handle_request`, by `execute` within that, and by `rebuild_cache` within `look_up`.
        let depths: BTreeSet<_> = lines.iter().map(|line| (line.len() - lines[0].len()) / 4).collect();
        assert_eq!(depths, BTreeSet::from([0, 1, 2]), "{case}");
    }
}

const PROGRAM: Functions = &[
    ("main", &[CallAny, CallAny, CallAny, SystemCall]),
    ("outer", &[Work, CallAny, CallAny, Return]),
    ("outer.cold", &[Work, CallAny, Jump("outer+2")]),
    ("inner", &[Work, CallAny, SystemCall, CallAny, Return]),
    ("probe", &[Work, Return]),
    ("stub@plt", &[JumpAny]),
    ("resolver", &[CallAny, JumpAny]),
    ("_Unwind_RaiseException", &[LongJump]),
];

fn from(place: &str) -> Sketch {
    Sketch::new(PROGRAM, 0).begin(place)
}

#[test]
fn stubs_and_lazy_binding_leave_no_frame() {
    let run = from("main").to("stub@plt resolver probe resolver+1 outer probe outer+2");
    assert_eq!(probed(run), ["probe resolver main", "probe outer main"]);
}

#[test]
fn a_jump_into_the_middle_of_a_function_keeps_the_callers() {
    assert_eq!(probed(from("main").to("stub@plt inner+1 probe inner+2")), ["probe inner main"]);
}

#[test]
fn an_exception_lands_in_the_cold_part_of_a_caller() {
    let run = from("main").to("outer inner _Unwind_RaiseException outer.cold probe outer.cold+2 probe outer+3");
    assert_eq!(probed(run.to("main+1 probe main+2")), ["probe outer.cold main", "probe outer main", "probe main"]);
}

#[test]
fn a_trace_that_starts_deep_learns_nothing_false() {
    let run = from("inner+3").to("probe inner+4 outer+2 probe outer+3 main+1 probe main+2");
    assert_eq!(probed(run), ["probe inner", "probe outer", "probe main"]);
}

#[test]
fn an_exception_may_go_to_a_frame_from_before_the_trace() {
    assert_eq!(probed(from("inner").to("_Unwind_RaiseException outer+2 probe outer+3")), ["probe outer"]);
}

#[test]
fn a_gap_forgets_frames_that_may_have_ended_in_it() {
    let run = from("main").to("outer probe outer+2 inner").overflow_until("main+1").to("probe main+2");
    assert_eq!(probed(run), ["probe outer main", "probe main"]);
}

#[test]
fn a_thread_that_goes_on_in_the_middle_of_another_function_has_no_signal() {
    let run = from("main").to("inner probe inner+2").end().begin("outer+2").to("probe outer+3");
    assert_eq!(probed(run), ["probe inner main", "probe outer"]);
    let run = from("main").to("inner probe inner+2").end().begin("outer").to("probe outer+2");
    assert_eq!(probed(run), ["probe inner main", "probe outer inner main"]);
}

#[test]
fn an_abort_undoes_the_calls_of_its_transaction() {
    let run = from("main").to("outer").transaction_begins("outer+1").to("inner probe");
    let run = run.transaction_aborts("probe+1", "outer+2").to("probe outer+3");
    assert_eq!(probed(run), ["probe inner outer main", "probe outer main"]);
}

#[test]
fn an_abort_undoes_the_returns_of_its_transaction() {
    let run = from("main").to("outer inner+4 outer+2").transaction_begins("outer+2").to("inner+4 outer+3 main+1 probe");
    let run = run.transaction_aborts("probe+1", "outer+2").to("probe outer+3");
    assert_eq!(probed(run), ["probe main", "probe outer main"]);
}
