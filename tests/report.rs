//! `report`, against what the programs' sources and the simulators' truth files say.

mod support;

use std::collections::BTreeMap;

use support::command::{on, refusal, run, text, trace};
use support::sketch::{Op, Sketch};
use support::truth::{DEMOS, REQUESTS, truth};
use unspool_testkit::perf_data::PerfData;

fn report(case: &str, words: &str) -> String {
    text(&trace(case), &format!("report {words}"))
}

/// The word in `column` of each row, by the row's last word.
fn column(report: &str, column: usize) -> BTreeMap<&str, u64> {
    let rows =
        report.lines().filter(|line| line.starts_with(' ')).map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.map(|words| (*words.last().unwrap(), words[column].parse().unwrap())).collect()
}

#[test]
fn the_exact_report_counts_every_instruction() {
    for case in ["pt-demo", "pt-multi", "pt-kernel", "pt-stacks", "pt-threads", "ete-cpu", "etm-threads", "etm-thumb"] {
        let total = truth(case, "instructions");
        let by_function = report(case, "--sort sym");
        assert!(by_function.contains(&format!("# Exact count of instructions: {total}\n")), "{case}: {by_function}");
        assert_eq!(column(&report(case, "-q --sort srcline"), 1).values().sum::<u64>(), total, "{case}");
    }
}

#[test]
fn the_exact_report_has_the_calls_of_the_source() {
    for (case, _) in DEMOS {
        let report = report(case, "-q --sort sym");
        let calls = column(&report, 2);
        assert_eq!([calls["main"], calls["handle_request"], calls["rebuild_cache"]], [1, REQUESTS, 1], "{case}");
        assert_eq!(calls["encode_plain"] + calls["encode_checked"], REQUESTS, "{case}");
    }
}

#[test]
fn exact_counts_are_those_of_a_sample_at_every_instruction() {
    for (case, keys) in [("pt-multi", "sym"), ("pt-stacks", "sym"), ("ete-cpu", "sym"), ("pt-demo", "srcline")] {
        let [exact, sampled] =
            ["--no-inline", "--itrace=i1i -n"].map(|how| report(case, &format!("-q --sort {keys} {how}")));
        assert_eq!(column(&exact, 1), column(&sampled, 1), "{case}");
    }
}

#[test]
fn threads_and_cpus_have_their_true_shares() {
    let (by_thread, by_cpu) = (report("etm-threads", "-q --sort tid"), report("etm-threads", "-q --sort cpu"));
    for tid in 4100..=4103 {
        let expected = truth("etm-threads", &format!("thread {tid} instructions"));
        assert_eq!(column(&by_thread, 1)[format!("{tid}:demo").as_str()], expected);
    }
    assert_eq!(column(&by_cpu, 1)["001"], truth("etm-threads", "cpu 1 instructions"));
}

#[test]
fn the_exact_report_counts_every_branch() {
    let report = report("pt-demo", "-b");
    assert!(report.contains(&format!("of branches: {}\n", truth("pt-demo", "branches"))), "{report}");
    let calls = report.lines().find(|line| line.contains("[.] main ") && line.ends_with("[.] handle_request")).unwrap();
    assert_eq!(calls.split_whitespace().nth(1), Some("200"));
}

#[test]
fn exact_call_graphs_are_those_of_a_sample_at_every_instruction() {
    for form in ["graph,0,count", "fractal,0,callee,count --no-children", "folded,0,count --no-children"] {
        let [exact, sampled] =
            ["--no-inline", "--itrace=i1ig"].map(|how| report("pt-demo", &format!("-q --sort dso -g {form} {how}")));
        // A sample at a call or a return has the same stack as any other of its function.
        assert!(exact.lines().count() > 20);
        assert_eq!(exact.lines().skip(1).collect::<Vec<_>>(), sampled.lines().skip(1).collect::<Vec<_>>(), "{form}");
    }
}

#[test]
fn a_call_graph_has_the_form_of_perfs() {
    let report = report("pt-demo", "-q --sort sym -S encode_plain --no-children -g count,0");
    let callers = "            |\n            ---send_reply\n               handle_request\n               main\n               _start\n";
    assert!(report.contains(&format!("[.] encode_plain\n{callers}")), "{report}");
}

#[test]
fn branch_history_names_every_frame() {
    let report = report("pt-demo", "-q --itrace=i100il4 --branch-history");
    assert!(report.contains("checksum demo.c:24") && !report.contains("0x"), "{report}");
}

#[test]
fn a_report_that_cannot_be_made_is_refused() {
    let refused = |words| refusal(&mut on(&trace("pt-demo"), &format!("report {words}")));
    assert!(refused("--sort parent").contains("`parent` is not implemented"));
    assert!(refused("--sort symbol_from").contains("add -b"));
    assert!(refused("--itrace=i100i -g").contains("call chains"));
    assert!(refused("--branch-history").contains("--itrace=i1000il"));
    assert!(refused("-g --max-stack 2").contains("an exact report has none"));
    for words in ["--percent-limit 200", "--percent-limit nan", "--percent-limit=-1", "-g graph,inf"] {
        assert!(refused(words).contains("no number from 0 to 100"), "{words}");
    }
}

#[test]
fn a_limit_that_hides_every_row_is_named() {
    let said = |limit| run(&mut on(&trace("pt-demo"), &format!("report --percent-limit {limit}"))).err;
    assert!(said(99).contains("--percent-limit") && said(1).is_empty());
}

#[test]
fn the_period_of_an_exact_report_is_its_count() {
    let report = report("pt-demo", "--sort sym --show-total-period");
    assert!(report.contains(" Period  Instructions ") && column(&report, 1) == column(&report, 2), "{report}");
}

#[test]
fn names_cannot_drive_the_terminal_or_split_rows() {
    const ODD: &str = "a\x1b[2J\nb";
    let sketch = Sketch::new(&[("main", &[Op::Call(ODD), Op::SystemCall]), (ODD, &[Op::Return])], 0);
    let sketch = sketch.begin("main").to("main+1").end();
    let case =
        sketch.case_with(PerfData::per_thread(), |data| _ = data.comm(ODD).itrace_start().trace(&sketch.packets));
    for words in ["--sort comm", "--sort pid,tgid", "--sort sym", "-b", "--sort dso -g", "--itrace=i1ig -g folded"] {
        let report = run(&mut on(case.path(), &format!("report {words}"))).out;
        assert!(report.contains("a\u{fffd}[2J\u{fffd}b") && !report.contains('\x1b'), "{words}: {report}");
    }
}

#[test]
fn a_sample_of_every_instruction_has_the_exact_inlined_functions() {
    let rows = |words: &str| {
        let report = text(&trace("spike"), &format!("report -q --sort sym {words}"));
        let row =
            |line: &str| Some((line.split_once("[.] ")?.1.to_owned(), line.split_whitespace().nth(1)?.to_owned()));
        BTreeMap::from_iter(report.lines().filter_map(row))
    };
    let exact = rows("");
    assert!(exact.contains_key("ex::Book<unsigned long>::compact() (inlined)"));
    assert_eq!(rows("--itrace=i1i -n --inline"), exact);
    assert_eq!(rows("--itrace=i1i -n"), rows("--no-inline"));
}

#[test]
fn gaps_outside_the_selected_time_are_not_reported() {
    let said = |words: &str| run(&mut on(&trace("pt-multi"), words)).err;
    assert!(said("report").contains(" gaps"));
    assert_eq!([said("report --time 0%-10% --strict"), said("report -g --time 0%-10% --strict")], ["", ""]);
}
