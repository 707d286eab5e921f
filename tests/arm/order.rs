//! The order of a thread's trace on several CPUs, where it has no time.

use unspool_testkit::perf_data::EteClock;

use super::case::Case;

/// A call of `work` that is interrupted after its first instruction, and the rest of it.
const BEGINS: &str = "on(main,7) E irq(work+1)";
const ENDS: &str = "on(work+1,7) NE to(main+1) E irq(main)";
const ONE_CALL: &str = "1000 1100 1104 1108 110c 1004";

fn path(case: &Case) -> String {
    case.words("script --itrace=i1i -F ip --tid 7")
}

#[test]
fn pieces_follow_each_other_as_their_aux_records_do() {
    let mut case = Case::new(EteClock::Absent);
    for (step, (cpu, text)) in (0..).zip([(3, BEGINS), (0, ENDS), (3, BEGINS), (1, ENDS)]) {
        case.data.on(cpu).at(1000 * step + 1).itrace_start();
        case.piece(1000 * step + 500, &format!("sync {text}"));
    }
    assert_eq!(path(&case), [ONE_CALL; 2].join(" "));
    assert!(case.words("calls work").starts_with("work: 2 calls") && case.durations().ends_with("max 4"));
}

#[test]
fn a_buffer_with_several_turns_is_ordered_by_the_records_of_their_starts() {
    // A shared sink is read only when its last user stops.
    let mut case = Case::new(EteClock::Absent);
    for (time, cpu) in [(100, 1), (200, 0), (300, 1), (400, 0)] {
        case.data.on(cpu).at(time).itrace_start();
    }
    case.piece(900, &format!("sync {ENDS} sync {ENDS}")).data.on(1);
    case.piece(901, &format!("sync {BEGINS} sync {BEGINS}"));
    assert_eq!(path(&case), [ONE_CALL; 2].join(" "));
    assert!(case.durations().starts_with("min 4") && !case.run("summary").out.contains("cut"));
}

/// Both CPUs are traced all the time. Thread 7 begins a call on CPU 1 and ends it on CPU 0, where thread 8 ran before.
fn whole_machine(has_switches: bool) -> Case {
    let mut case = Case::new(EteClock::Absent);
    case.data.task(0, 0).at(10).on(0).itrace_start().on(1).itrace_start();
    if has_switches {
        case.data.at(100).switch_to(7, 7).at(200).switch_to(0, 0);
        case.data.on(0).at(150).switch_to(7, 8).at(300).switch_to(7, 7);
    }
    case.data.on(0);
    case.piece(900, &format!("sync on(other,8) E irq(work) {ENDS} {BEGINS} {ENDS}")).data.on(1);
    case.piece(901, &format!("sync {BEGINS}"));
    case
}

#[test]
fn switch_records_order_the_threads_within_a_buffer() {
    let case = whole_machine(true);
    assert_eq!(path(&case), [ONE_CALL; 2].join(" "));
    assert!(case.words("calls work --tid 7").starts_with("work: 2 calls The trace has no time"));
}

#[test]
fn where_nothing_orders_two_cpus_no_call_lasts_across_a_pause() {
    let case = whole_machine(false);
    assert_eq!(case.durations(), "");
    let summary = case.run("summary --strict").out;
    assert!(summary.contains("call stacks are cut at 4 places"), "{summary}");
}
