//! Call chains through what only A64 code does.

use unspool_testkit::perf_data::EteClock;

use super::case::Case;

/// The functions in the chain of the last instruction.
fn last_chain(trace: &str) -> String {
    let mut case = Case::new(EteClock::Absent);
    case.data.itrace_start();
    let text = case.piece(100, trace).run("script --itrace=i1ig -F ip,sym").out;
    let frames = text.trim_end().rsplit("\n\n").next().unwrap().lines();
    frames.filter_map(|line| line.split_whitespace().nth(1)).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_return_of_an_entry_trampoline_is_a_jump() {
    assert_eq!(last_chain("sync on(main,7) E irq(work+1) to(trampoline) E E to(other+1) E"), "other work main");
}

#[test]
fn swapcontext_resumes_a_stack_by_the_return_after_its_jump() {
    let waits = "sync on(yield,7) E E E E to(swapcontext) E E";
    assert_eq!(last_chain(&format!("{waits} to(swapcontext+1) E to(yield+4) E")), "yield yield");
}
