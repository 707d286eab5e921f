//! Trace without times, whose thread had other code before an exec or a new mapping.

use unspool_testkit::elf_file::X86_64;
use unspool_testkit::perf_data::PerfData;

use super::case::Case;

/// `/demo` calls `/a` at `entry`, where `/b` may be mapped in its place.
fn with_plugin(data: PerfData) -> Case {
    let source = "main: call*; one: syscall; two: call*; end: syscall; org 0x5000; entry: nop; out: ret";
    let mut case = Case::user(source, data);
    case.write("root/a", case.elf(X86_64, 1, 0).bytes());
    case.write("root/b", case.elf(X86_64, 1, 0).bytes());
    case.map(1, "/a");
    case
}

const FIRST_CALL: &str = "sync pge(main) tip(entry) tip(one) pgd";
const SECOND_CALL: &str = "pge(two) tip(entry) tip(end) pgd";

/// `/demo` is replaced by the program `new`, whose file `/new` lies elsewhere.
fn with_exec(data: PerfData) -> Case {
    let mut case = Case::user("old: nop; exec: syscall; org 0x5000; new: nop; end: syscall", data);
    case.write("root/new", case.elf(X86_64, 1, 0).bytes());
    case.data.exec("new");
    case.map(1, "/new");
    case
}

fn owners(case: &Case, itrace: &str) -> String {
    case.script(&format!("--itrace={itrace} -F comm,ip,dso")).join(", ")
}

const BOTH_PROGRAMS: &str = "demo old (/demo), demo exec (/demo), new new (/new), new end (/new)";

#[test]
fn a_library_that_was_replaced_between_two_aux_records_is_a_gap() {
    let mut case = with_plugin(PerfData::per_thread());
    case.map(1, "/b");
    case.trace(&format!("{FIRST_CALL} {SECOND_CALL}")).trace(SECOND_CALL);
    assert_eq!(case.flow(""), "main no-code@entry one two no-code@entry end two entry out end");
    assert_eq!(case.places("")[7], "entry entry (/b)");
    assert!(case.complaints("").contains("2 gaps: an address had other code"));
}

#[test]
fn an_aux_record_between_two_libraries_tells_them_apart() {
    let mut case = with_plugin(PerfData::per_thread());
    case.trace(FIRST_CALL).map(1, "/b");
    case.trace("pge(two) pgd").trace(SECOND_CALL);
    let entries: Vec<_> = case.places("").into_iter().filter(|line| line.starts_with("entry")).collect();
    assert_eq!(entries, ["entry entry (/a)", "entry entry (/b)"]);
}

#[test]
fn no_address_in_doubt_is_named_where_the_flow_starts_or_in_a_quick_decode() {
    let mut case = with_plugin(PerfData::per_thread());
    case.map(1, "/b");
    case.trace("sync pge(entry) tip(one) pgd pge(two) tip(entry) tip(end) pgd");
    assert_eq!(case.script("--itrace=be -F ip,addr")[..2], ["no-code@entry", "0 => one"]);
    let quick = "no-code@entry, demo one (/demo), demo two (/demo), no-code@entry, demo end (/demo)";
    assert_eq!(owners(&case, "qi0nse"), quick);
}

#[test]
fn code_from_before_an_exec_has_the_earlier_program() {
    for packets in ["sync pge(old) pgd pge(new) pgd", "sync(old) pgd sync(new) pgd", "sync(old) tip(new) pgd"] {
        let mut case = with_exec(PerfData::per_thread());
        assert_eq!(owners(case.trace(packets), "i0nse"), BOTH_PROGRAMS, "{packets}");
        assert_eq!(owners(&case, "qi0nse"), "demo old (/demo), new new (/new)", "{packets}");
    }
}

#[test]
fn trace_that_no_aux_record_tells_of_may_have_run_at_any_time() {
    for snapshot in [false, true] {
        let mut data = PerfData::per_thread();
        data.snapshot = snapshot;
        let mut case = with_exec(data.clone());
        case.data.auxtrace(&case.program.trace("sync pge(old) pgd pge(new) pgd"));
        assert_eq!(owners(&case, "i0nse"), BOTH_PROGRAMS);

        let mut case = with_plugin(data);
        case.map(1, "/b");
        case.data.auxtrace(&case.program.trace(FIRST_CALL));
        assert_eq!(case.flow(""), "main no-code@entry one");
    }
}

#[test]
fn what_was_mapped_before_the_exec_that_enabled_the_trace_does_not_count() {
    let mut data = PerfData::per_thread();
    data.enable_on_exec = true;
    let mut case = with_plugin(data);
    case.data.exec("new");
    case.map(0, "/demo");
    case.map(1, "/b");
    assert_eq!(case.trace(FIRST_CALL).places("")[1], "entry entry (/b)");
}
