//! `script --dlfilter`, with the filter in `filter.c`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::command::{on, refusal, run, same_every_way, trace};

fn compile(name: &str, options: &[&str]) -> PathBuf {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/as_perf/filter.c");
    let flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"];
    run(Command::new("cc").args(flags).args(options).arg(source).arg("-o").arg(&library));
    library
}

static FILTER: LazyLock<PathBuf> = LazyLock::new(|| compile("filter.so", &[]));

fn filtered(case: &str, words: &str) -> Command {
    let mut command = on(&trace(case), words);
    command.arg("--dlfilter").arg(&*FILTER);
    command
}

fn text(case: &str, words: &str) -> String {
    same_every_way(|| filtered(case, words), |command| run(command).out)
}

fn unfiltered(case: &str, words: &str) -> String {
    run(&mut on(&trace(case), words)).out
}

#[test]
fn magic_traces_filter_drops_branches_within_a_function() {
    let words = "script --ns --itrace=bep -F pid,tid,time,flags,ip,addr,sym,symoff,synth,dso,event,period";
    let stays_within = |line: &&str| {
        let names: Vec<_> = line.split(' ').filter_map(|word| Some(word.split_once("+0x")?.0)).collect();
        line.contains("=>") && matches!(names[..], [from, to] if from == to)
    };
    for case in ["pt-demo", "etm-demo"] {
        let all = unfiltered(case, words);
        let expected: Vec<_> = all.lines().filter(|line| !stays_within(line)).collect();
        assert!((100..all.lines().count()).contains(&expected.len()));
        assert!(text(case, &format!("{words} --dlarg leaving")).lines().eq(expected), "{case}");
    }
}

#[test]
fn what_a_filter_prints_goes_before_the_line_of_its_sample() {
    let words = "script --itrace=i0ns -F ip";
    let lines = unfiltered("pt-demo", words);
    let expected = lines.lines().zip(1..).map(|(line, number)| format!("{number}:{line}"));
    assert!(text("pt-demo", &format!("{words} --dlarg number")).lines().eq(expected));
}

#[test]
fn callbacks_agree_with_the_fields_of_the_same_names() {
    for case in ["pt-demo", "etm-demo"] {
        let described = text(case, "script --itrace=i97i --dlarg describe");
        let printed = unfiltered(case, "script --itrace=i97i -F comm,tid,event,ip,sym,symoff,dso,insn");
        assert!(printed.lines().count() > 100);
        assert!(described.lines().step_by(2).flat_map(str::split_whitespace).eq(printed.split_whitespace()), "{case}");
        let sources = unfiltered(case, "script --itrace=i97i -F ip,srcline");
        let agrees =
            |(ours, theirs): (&str, &str)| ours == theirs.trim() || ours == ":0" || ours.starts_with("system.h");
        let mut pairs = described.lines().skip(1).step_by(2).zip(sources.lines().skip(1).step_by(2));
        assert!(described.contains("\ndemo.c:") && pairs.all(agrees), "{case}");
    }
}

#[test]
fn a_sample_has_its_stacks() {
    let newest = unfiltered("pt-demo", "script --itrace=i500il -F ip,brstack");
    let expected = newest.lines().map(|line| {
        let words: Vec<_> = line.split([' ', '/']).filter(|word| !word.is_empty()).collect();
        format!("{}/{} {}", words[1], words[2], words[0])
    });
    assert!(text("pt-demo", "script --itrace=i500igl --dlarg stacks").lines().eq(expected));
}

#[test]
fn only_the_early_function_sees_what_the_options_leave_out() {
    let count = |options| unfiltered("pt-multi", &format!("script --itrace=b {options}")).lines().count();
    let (all, chosen, others) = (count(""), count("-C 1 --comms sort"), count("--comms demo"));
    assert!(chosen != 0);
    let expected = format!("early {all}, late {chosen}, filtered {others}\n");
    assert_eq!(text("pt-multi", "script --itrace=b -C 1 --comms sort --dlarg count"), expected);
}

#[test]
fn an_error_ends_the_output_at_its_sample() {
    let observe = |command: &mut Command| command.output().unwrap();
    let output = same_every_way(|| filtered("pt-demo", "script --itrace=b --dlarg keep --dlarg 3001"), observe);
    let lines = unfiltered("pt-demo", "script --itrace=b");
    assert!(String::from_utf8_lossy(&output.stdout).lines().eq(lines.lines().take(3000)));
    assert!(String::from_utf8_lossy(&output.stderr).contains("filter_event_early returned -5"));
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_filter_that_cannot_run_is_named() {
    assert!(refusal(&mut filtered("pt-demo", "script --dlarg refuse")).contains("start returned -7"));
    assert!(refusal(&mut filtered("pt-demo", "script --graph-function main")).contains("--graph-function"));
    let with = |file: &Path| refusal(on(&trace("pt-demo"), "script").arg("--dlfilter").arg(file));
    assert!(with(Path::new("no-such-filter.so")).contains("no-such-filter.so: it cannot be loaded"));
    assert!(with(&compile("hidden.so", &["-fvisibility=hidden"])).contains("exports none"));
}

#[test]
fn a_bare_name_is_found_in_the_current_folder() {
    let mut command = on(&trace("pt-demo"), "script --itrace=b --dlfilter filter.so --dlarg count");
    assert_eq!(run(command.current_dir(FILTER.parent().unwrap())).out, "early 7599, late 7599, filtered 0\n");
}
