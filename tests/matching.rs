//! Names that match nothing, in every command that takes names.

mod support;

use support::command::{on, trace, unspool};

/// An option, a value that matches in `pt-demo`, and one that does not.
type List = [&'static str; 3];
const LISTS: [List; 5] = [
    ["--pid", "4000", "987654"],
    ["--tid", "4000", "987654"],
    ["--comms", "demo", "no_such"],
    ["--dsos", "demo", "no_such"],
    ["--symbols", "handle_request", "no_such"],
];
/// Each with how many of the lists it takes.
const COMMANDS: [(&str, usize); 12] = [
    ("script --itrace=c --show-task-events", 5),
    ("report", 5),
    ("report --html out", 5),
    ("profile --format folded -o out", 5),
    ("profile --format bolt -o out", 5),
    ("inject --itrace=i1000i -o out", 5),
    ("diff", 5),
    ("annotate", 4),
    ("summary", 3),
    ("calls handle_request", 3),
    ("timeline -o out", 3),
    ("export -o out", 3),
];

/// The exit status, standard error, and whether a file was left.
fn outcome(words: &str) -> (Option<i32>, String, bool) {
    let (folder, case) = (tempfile::tempdir().unwrap(), trace("pt-demo"));
    let mut command = on(&case, words);
    if words.starts_with("diff") {
        command = unspool();
        command.args(words.split(' ')).args([case.join("perf.data"), case.join("perf.data")]);
        command.arg("--symfs").arg(case.join("root"));
    }
    let output = command.current_dir(folder.path()).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap(), folder.path().read_dir().unwrap().count() != 0)
}

fn cases() -> impl Iterator<Item = (&'static str, List)> {
    let lists = COMMANDS.into_iter().flat_map(|(words, count)| LISTS[..count].iter().map(move |list| (words, *list)));
    lists.chain([("script --call-trace", ["--graph-function", "handle_request", "no_such"])])
}

#[test]
fn an_item_that_matches_nothing_is_named() {
    for (words, [option, known, unknown]) in cases() {
        let (status, said, _) = outcome(&format!("{words} {option} {known},{unknown}"));
        let lines: Vec<_> = said.lines().filter(|line| line.contains(unknown)).collect();
        assert!(status == Some(0) && lines.len() == 1 && !lines[0].contains(known), "{words} {option}: {said}");
    }
}

#[test]
fn a_list_that_matches_nothing_fails_and_writes_no_file() {
    let lists = cases().map(|(words, [option, _, unknown])| (format!("{words} {option}"), unknown));
    let single = ["calls", "annotate", "timeline -o out --around"].map(|words| (words.into(), "no_such"));
    for (words, unknown) in lists.chain(single) {
        let (status, said, has_file) = outcome(&format!("{words} {unknown}"));
        assert!(status == Some(1) && said.contains(unknown) && !has_file, "{words}: {status:?} {said}");
    }
}

#[test]
fn an_address_is_no_name_and_a_chain_needs_no_end() {
    let (status, said, _) = outcome("script --itrace=c -S 0x555555555000,no_such");
    assert!(status == Some(0) && said.contains("symbol no_such;") && !said.contains("symbol 0x"), "{said}");
    let (status, said, _) = outcome("script --itrace=i1000ig --stop-bt no_such");
    assert!(status == Some(0) && said.contains("no_such"), "{said}");
}

#[test]
fn a_cpu_and_a_name_that_looks_like_an_address_are_names_too() {
    for words in ["script --itrace=c", "report", "annotate", "profile --format folded -o out"] {
        assert_eq!(outcome(&format!("{words} -C 77")).0, Some(1), "{words}");
        let (status, said, _) = outcome(&format!("{words} -C 0-3,77"));
        assert!(status == Some(0) && said.contains("--cpu 77;"), "{words}: {said}");
    }
    assert!(outcome("report -S main,f32").1.contains("symbol f32;"));
}
