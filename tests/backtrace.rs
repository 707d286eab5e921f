//! `backtrace`, against the sources of programs that crash. A frame is written as its function and the text of its line.
//!
//! The tests that build and simulate a program run with `--include-ignored`.

mod support;

use std::path::Path;

use support::command::{on, once, refusal, text, trace};
use support::simulated::Simulated;
use support::truth::paths;

const SOURCES: [(&str, &str); 4] = [
    ("smash.c", include_str!("../traces/src/smash.c")),
    ("spike.cc", include_str!("../traces/src/spike.cc")),
    ("system.h", include_str!("../traces/src/system.h")),
    ("crash.cc", include_str!("backtrace/crash.cc")),
];
const START: &str = "_start: system_call(SYS_EXIT, main(), 0, 0);";

/// The text at a place such as `smash.c:12`, or only its closing comment if it has one. `None` outside these sources.
fn source_at(place: &str) -> Option<&'static str> {
    let (file, line) = place.rsplit('/').next()?.split_once(':')?;
    let source = SOURCES.iter().find(|source| source.0 == file)?.1;
    source.lines().nth(line.parse::<usize>().ok()? - 1)?.trim().rsplit("// ").next()
}

/// The frames of a paragraph with recursion unfolded, innermost first. Those outside the sources are bare names.
fn frames(paragraph: &str) -> Vec<String> {
    let mut frames = Vec::new();
    for row in paragraph.lines().map(str::trim) {
        if let Some((number, rest)) = row.strip_prefix('#').and_then(|row| row.split_once(' ')) {
            assert_eq!(number.parse(), Ok(frames.len()), "{paragraph}");
            let (name, place) = rest.trim().split_once("  ").unwrap_or((rest.trim(), ""));
            let remark = if name.ends_with(" (inlined)") { " inlined" } else { "" };
            let name = name.split('(').next().unwrap().trim().rsplit("::").next().unwrap();
            frames.push(
                source_at(place.trim_start_matches("at "))
                    .map_or(name.into(), |line| format!("{name}{remark}: {line}")),
            );
        } else if let Some(fold) = row.strip_prefix("... #") {
            let words: Vec<_> = fold.split(' ').collect();
            let (first, times): (usize, usize) = (words[0].parse().unwrap(), words[words.len() - 3].parse().unwrap());
            let cycle = frames[first..].to_vec();
            (0..times).for_each(|_| frames.extend_from_slice(&cycle));
        }
    }
    frames
}

#[track_caller]
fn paragraph<'a>(printed: &'a str, words: &str) -> &'a str {
    let found = printed.split("\n\n").find(|paragraph| paragraph.trim_start().lines().next().unwrap().contains(words));
    found.unwrap_or_else(|| panic!("no `{words}` in\n{printed}"))
}

fn stack(printed: &str) -> Vec<String> {
    frames(paragraph(printed, "Thread 4000"))
}

/// The callers of the last `add_name`, which is four lists deep.
fn callers_in_smash() -> Vec<&'static str> {
    let list = "parse_list: names += parse_item();";
    let outer = ["parse_item inlined: return parse_list();", list].repeat(3);
    [&["parse_item inlined: add_name();", list][..], &outer, &["main: return parse_list() == 0;", START]].concat()
}

#[test]
fn a_smashed_return_is_shown_with_the_stack_that_it_left() {
    let printed = text(&trace("smash"), "backtrace");
    assert_eq!(stack(&printed)[0], "0x414141414141");
    assert!(printed.contains("fatal signal"), "{printed}");
    let stray = paragraph(&printed, "did not go to its caller, but to 0x414141414141");
    assert_eq!(frames(stray), [vec!["add_name: }"], callers_in_smash()].concat());
    assert!(stray.contains("more times"), "{stray}");
}

#[test]
fn the_last_lines_lead_up_to_the_smashed_return() {
    let printed = once(&trace("smash"), "backtrace --lines 3");
    let rows = paragraph(&printed, "The last lines").lines().skip(1).map(|row| row.trim().split_once(' ').unwrap());
    let (places, shown): (Vec<_>, Vec<_>) = rows.map(|(place, text)| (source_at(place).unwrap(), text.trim())).unzip();
    assert_eq!(places, ["}", "total += hash(name);", "}"]);
    assert_eq!(shown, places);
}

#[test]
fn without_inlined_frames_a_function_stands_at_the_inlined_call() {
    let printed = once(&trace("smash"), "backtrace --no-inline");
    let callers = callers_in_smash().into_iter().filter(|frame| !frame.contains(" inlined"));
    assert_eq!(frames(paragraph(&printed, "did not go"))[1..], callers.collect::<Vec<_>>());
}

#[test]
fn a_call_selects_the_stack_at_its_start() {
    let path = &paths("smash")[&4000];
    let calls = path.iter().filter(|place| place.function == "add_name" && place.offset == 0).count();
    let printed = text(&trace("smash"), &format!("backtrace --at add_name#{}", calls - 1));
    assert_eq!(stack(&printed), [vec!["add_name: {"], callers_in_smash()].concat());
    assert!(!printed.contains("did not go") && !printed.contains("fatal signal"), "{printed}");
    refusal(&mut on(&trace("smash"), &format!("backtrace --at add_name#{calls}")));
}

#[test]
fn the_spike_is_found_in_its_inlined_function() {
    let callers = [
        "insert inlined: compact();",
        "submit: insert(order);",
        "main: volume += ex::book.submit(ex::next_order(id, state));",
        START,
    ];
    // The longest stretch of branches without a call or a return is the loop of `compact`.
    let branches = once(&trace("spike"), "script --ns --itrace=b -F time,flags");
    let rows: Vec<_> = branches.lines().collect();
    let spike = rows.split(|row| !row.contains("jcc")).max_by_key(|run| run.len()).unwrap();
    for at in ["compact#0", spike[spike.len() / 2].split_once(':').unwrap().0] {
        let frames = stack(&text(&trace("spike"), &format!("backtrace --at {at}")));
        assert!(frames[0].starts_with("compact inlined: "), "{at}: {frames:#?}");
        assert_eq!(frames[1..], callers, "{at}");
    }
}

#[test]
fn a_run_that_ends_well_shows_no_crash() {
    for name in ["spike", "pt-demo", "pt-stacks", "pt-threads", "etm-demo", "etm-threads", "ete-cpu"] {
        let printed = once(&trace(name), "backtrace");
        assert!(!printed.contains("did not go") && !printed.contains("fatal signal"), "{name}: {printed}");
        let threads: Vec<_> = printed.split("\n\n").filter(|paragraph| paragraph.starts_with("Thread ")).collect();
        assert_eq!(threads.len(), paths(name).len(), "{name}");
        for frames in threads.into_iter().map(frames) {
            assert_eq!(frames.last().unwrap(), START, "{name}");
        }
    }
}

/// What is printed for `crash.cc`, and its stack above the frames that lead to `die`, which are checked.
fn crash(how: &str) -> (String, Vec<String>) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/backtrace/crash.cc");
    let case = Simulated::new("g++ -O2 -g -static-libstdc++ -static-libgcc", &source, how);
    let printed = text(case.folder(), "backtrace");
    assert!(!printed.contains("did not go"), "{printed}");
    let callers = ["arrive inlined: arrive", "descend: descend: last", "descend: descend", "main: main"];
    let frames = stack(&printed);
    let depth = frames.windows(callers.len()).position(|run| run == callers).unwrap_or_else(|| panic!("{printed}"));
    (printed, frames[..depth].to_vec())
}

#[test]
#[ignore = "needs G++ and QEMU"]
fn a_fault_stands_at_the_instruction_that_did_not_run() {
    let (printed, frames) = crash("load");
    assert_eq!(frames, ["load inlined: load", "die: die: load"]);
    assert!(printed.contains("fatal signal"), "{printed}");
    assert_eq!(crash("call").1[1..], ["die: die: call"]);
    // A return to an address that is not canonical faults itself.
    assert_eq!(crash("overrun").1, ["overrun: overrun", "die: die: overrun"]);
}

#[test]
#[ignore = "needs G++ and QEMU"]
fn an_abort_keeps_the_frames_of_a_cold_part() {
    for (how, callee) in [("abort", "abort"), ("throw", "__cxa_throw")] {
        let (printed, frames) = crash(how);
        assert_eq!(frames[frames.len() - 2..], [callee.into(), format!("die: die: {how}")], "{printed}");
    }
}

#[test]
#[ignore = "needs G++ and QEMU"]
fn an_overflow_of_the_stack_is_folded() {
    let (printed, frames) = crash("recursion");
    let depth = frames.iter().filter(|frame| *frame == "forever: forever").count();
    assert!(depth > 1000 && frames.len() - depth <= 2 && printed.lines().count() < 40, "{printed}");
}

#[test]
#[ignore = "needs G++ and QEMU"]
fn a_handler_stands_on_the_stack_that_it_interrupted() {
    let (printed, frames) = crash("signal");
    assert!(frames.contains(&"on_signal: handler".into()) && frames.last().unwrap() == "die: die: signal", "{printed}");
    assert!(paragraph(&printed, "The last signal").contains("on_signal"));
}
