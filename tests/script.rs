//! `script`, `summary` and the library on the Intel recordings in `traces/`, against their true paths.

mod support;

mod script {
    mod caches;
    mod json;
    mod perf_text;
    mod source;
}

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;
use support::command::{on, refusal, run, text, trace, unspool};
use tempfile::TempDir;

const RECORDINGS: [&str; 6] = ["pt-demo", "pt-multi", "pt-thread", "pt-kernel", "pt-stacks", "pt-threads"];

/// The lines of `truth.txt` that start with `key`, as words.
fn truth(name: &str, key: &str) -> Vec<Vec<String>> {
    let all = std::fs::read_to_string(trace(name).join("truth.txt")).unwrap();
    all.lines()
        .filter_map(|line| line.strip_prefix(key))
        .map(|rest| rest.split_whitespace().map(String::from).collect())
        .collect()
}

fn total(name: &str, key: &str) -> u64 {
    truth(name, &format!("{key} "))[0][0].parse().unwrap()
}

/// Lines of a thread and addresses, in the form of `truth.txt`.
fn digests(lines: &str, kind: &str) -> Vec<Vec<String>> {
    let mut threads: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for mut words in lines.lines().map(str::split_whitespace) {
        let (count, hash) = threads.entry(words.next().unwrap()).or_insert((0, 0xcbf2_9ce4_8422_2325));
        *count += 1;
        for address in words.filter(|word| *word != "=>") {
            *hash = (*hash ^ u64::from_str_radix(address, 16).unwrap()).wrapping_mul(0x100_0000_01b3);
        }
    }
    threads
        .iter()
        .map(|(tid, (count, hash))| vec![tid.to_string(), kind.into(), count.to_string(), format!("{hash:016x}")])
        .collect()
}

fn summary(case: &Path) -> Value {
    serde_json::from_str(&text(case, "summary --json")).unwrap()
}

/// The time of each line that starts with one.
fn times(lines: &str) -> Vec<u64> {
    lines.lines().map(|line| line.split(':').next().unwrap().trim().replace('.', "").parse().unwrap()).collect()
}

#[test]
fn every_instruction_and_branch_is_the_true_one() {
    for name in RECORDINGS {
        for (kind, words) in
            [("insns", "script --itrace=i0ns -F tid,ip"), ("branches", "script --itrace=b -F tid,ip,addr")]
        {
            let wanted: Vec<_> = truth(name, "thread ").into_iter().filter(|words| words[1] == kind).collect();
            assert_eq!(digests(&text(&trace(name), words), kind), wanted, "{name}");
        }
    }
}

#[test]
fn the_summary_counts_each_thread_and_gap() {
    for name in RECORDINGS {
        let summary = summary(&trace(name));
        for (ours, theirs) in [("instructions", "instructions"), ("branches", "branches"), ("errors", "overflows")] {
            assert_eq!(summary[ours], total(name, theirs), "{name}: {ours}");
        }
        for words in truth(name, "thread ") {
            let thread = summary["threads"]
                .as_array()
                .unwrap()
                .iter()
                .find(|thread| thread["tid"].as_u64() == words[0].parse().ok());
            assert_eq!(
                thread.unwrap()[if words[1] == "insns" { "instructions" } else { "branches" }].to_string(),
                words[2]
            );
        }
    }
}

#[test]
fn cpus_are_merged_by_time() {
    assert!(times(&text(&trace("pt-multi"), "script --itrace=b --ns -F time,ip")).is_sorted());
}

#[test]
fn a_period_takes_every_nth_instruction() {
    let all = text(&trace("pt-thread"), "script --itrace=i1i -F ip");
    assert!(all.lines().skip(96).step_by(97).eq(text(&trace("pt-thread"), "script --itrace=i97i -F ip").lines()));
    assert!(all.lines().skip(500).eq(text(&trace("pt-thread"), "script --itrace=i1is500 -F ip").lines()));
}

#[test]
fn a_branch_stack_holds_the_last_branches() {
    let samples = text(&trace("pt-thread"), "script --itrace=i50ibl4 -F event,ip,addr,brstack");
    let mut recent: Vec<String> = Vec::new();
    for words in samples.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
        if let [_, from, "=>", to] = words[..] {
            recent.push(format!("0x{from}/0x{to}/-/-/-/0//-"));
        } else {
            assert!(words[3..].iter().eq(recent.iter().rev().take(4)), "{words:?}");
        }
    }
    assert_eq!(recent.len() as u64, total("pt-thread", "branches"));
}

#[test]
fn seeking_gives_what_filtering_the_whole_gives() {
    let case = trace("pt-multi");
    let view = |filter: &str| text(&case, &format!("script --itrace=b --ns -F tid,cpu,time,ip,addr {filter}"));
    let (all, column) =
        (view(""), |line: &str, index| line.split_whitespace().nth(index).unwrap().trim_end_matches(':').to_owned());
    let kept = |keep: &dyn Fn(&str) -> bool| {
        all.lines().filter(|line| keep(line)).map(|line| format!("{line}\n")).collect::<String>()
    };
    assert_eq!(view("--tid 4002"), kept(&|line| column(line, 0) == "4002"));
    assert_eq!(view("--cpu 1"), kept(&|line| column(line, 1) == "[001]"));
    let [start, end] = [20_000, 23_000].map(|index| column(all.lines().nth(index).unwrap(), 2));
    assert_eq!(view(&format!("--time {start},{end}")), kept(&|line| (&start..=&end).contains(&&column(line, 2))));
    assert_eq!((1..=4).map(|part| view(&format!("--time 25%/{part}"))).collect::<String>(), all);
    let last = view("--last 5us");
    assert!(!last.is_empty() && last.len() < all.len() / 4 && all.ends_with(&last));
}

#[test]
fn standard_input_reads_like_a_file() {
    let (case, words) = (trace("pt-demo"), ["script", "--itrace=b"]);
    let mut command = unspool();
    command.args(words).args(["-i", "-"]).env("UNSPOOL_SYMFS", case.join("root"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&std::fs::read(case.join("perf.data")).unwrap()).unwrap();
    assert!(child.wait_with_output().unwrap().stdout == text(&case, &words.join(" ")).as_bytes());
}

#[test]
fn the_cache_that_perf_names_to_its_children_need_not_exist() {
    let (case, words) = (trace("pt-demo"), "script --itrace=b");
    // The second is how perf's settings turn the cache off.
    for cache in ["/nonexistent/.debug", "/dev/null"] {
        let output = on(&case, words).env("PERF_BUILDID_DIR", cache).output().unwrap();
        assert!(output.status.success() && output.stdout == text(&case, words).as_bytes(), "{cache}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut command = on(&trace("pt-demo"), "script --insn-trace");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_full_disk_is_reported() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert!(refusal(on(&trace("pt-demo"), "script --itrace=b").stdout(full)).contains("No space left"));
}

/// `pt-demo` with its program changed, or with none.
fn with_program(change: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) -> TempDir {
    let (case, folder) = (trace("pt-demo"), tempfile::tempdir().unwrap());
    std::fs::copy(case.join("perf.data"), folder.path().join("perf.data")).unwrap();
    std::fs::create_dir_all(folder.path().join("root/usr/bin")).unwrap();
    if let Some(program) = change(std::fs::read(case.join("root/usr/bin/demo")).unwrap()) {
        std::fs::write(folder.path().join("root/usr/bin/demo"), program).unwrap();
    }
    folder
}

#[test]
fn a_missing_file_is_named_once_with_its_build_id_and_the_remedy() {
    let (case, listed) = (with_program(|_| None), run(&mut on(&trace("pt-demo"), "buildid-list")).out);
    let said = run(&mut on(case.path(), "script --itrace=b")).err;
    let [line] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
    assert!(line.contains("/usr/bin/demo") && line.contains(&listed[..40]) && line.contains("--search-dir"), "{line}");
    assert_eq!(summary(case.path())["files"][0]["status"], "missing");
    assert_eq!(on(case.path(), "summary --strict").output().unwrap().status.code(), Some(3));

    let found = run(on(case.path(), "summary --strict").arg("--search-dir").arg(trace("pt-demo"))).out;
    assert!(found.contains(&total("pt-demo", "instructions").to_string()), "{found}");
}

#[test]
fn another_build_is_not_used() {
    let case = with_program(|mut program| {
        let note = program.windows(8).position(|bytes| bytes == b"\x03\0\0\0GNU\0").unwrap();
        program[note + 8] ^= 1;
        Some(program)
    });
    let summary = summary(case.path());
    assert_eq!((&summary["files"][0]["status"], &summary["instructions"]), (&"mismatch".into(), &0.into()));
}

#[test]
fn gaps_and_empty_results_are_explained() {
    let said = |name, words| run(&mut on(&trace(name), words)).err;
    assert!(
        said("pt-multi", "script")
            .contains(&format!("{} gaps: the trace unit overflowed", total("pt-multi", "overflows")))
    );
    assert_eq!(said("pt-demo", "script"), "");
    for (words, reason) in [
        ("script --itrace=i100ms", "period"),
        ("script --time 1,2", "outside the recording"),
        ("script --no-itrace", "not asked for"),
    ] {
        assert!(said("pt-demo", words).contains(reason), "{words}: {}", said("pt-demo", words));
    }
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    for (words, named) in
        [("--itrace=bd", "`d`"), ("-F uregs", "uregs"), ("--stitch-lbr", "--stitch-lbr"), ("--last 1ms", "no times")]
    {
        assert!(refusal(&mut on(&trace("pt-thread"), &format!("script {words}"))).contains(named), "{words}");
    }
}

#[test]
fn the_library_gives_the_true_path_and_can_stop() {
    let case = trace("pt-multi");
    let opened =
        unspool::Options::new().symfs(case.join("root")).instructions(true).open(case.join("perf.data")).unwrap();
    let (mut lines, mut gaps) = (String::new(), 0);
    opened.for_each(|context, item| {
        match item {
            unspool::Item::Instruction(address) => lines += &format!("{} {address:x}\n", context.tid().unwrap()),
            unspool::Item::Gap(gap) => gaps += u64::from(gap.cause == "overflow"),
            _ => {}
        }
        ControlFlow::Continue(())
    });
    let wanted: Vec<_> = truth("pt-multi", "thread ").into_iter().filter(|words| words[1] == "insns").collect();
    assert_eq!((digests(&lines, "insns"), gaps), (wanted, total("pt-multi", "overflows")));
    assert_eq!(opened.count().branches, total("pt-multi", "branches"));

    let mut seen = 0;
    opened.for_each(|_, _| {
        seen += 1;
        if seen == 10 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert_eq!(seen, 10);
}

#[test]
fn a_panic_in_the_librarys_visitor_reaches_its_caller() {
    let case = trace("pt-demo");
    let options = unspool::Options::new().symfs(case.join("root")).instructions(true).jobs(4.try_into().unwrap());
    let opened = options.open(case.join("perf.data")).unwrap();
    let visit = |_: &unspool::Context, _| {
        // Long enough for the other workers to run out of room.
        std::thread::sleep(std::time::Duration::from_millis(200));
        panic!("the visitor gives up")
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| opened.for_each(visit))).is_err());
}

#[test]
fn an_output_file_that_is_standard_output_is_added_to() {
    let mut log = tempfile::NamedTempFile::new().unwrap();
    log.write_all(b"earlier\n").unwrap();
    let appending = std::fs::File::options().append(true).open(log.path()).unwrap();
    run(on(&trace("pt-demo"), "profile --format folded -o /dev/stdout").stdout(appending));
    let text = std::fs::read_to_string(log.path()).unwrap();
    assert!(text.starts_with("earlier\n") && text.contains("main;handle_request"), "{text}");
}

#[test]
fn a_period_stops_the_decode_at_the_end_of_a_window() {
    let said = |words| run(on(&trace("pt-multi"), words).env("UNSPOOL_SEGMENT_BYTES", "1")).err;
    assert_ne!(said("script --itrace=i100i --time 0%-1%"), said("script --itrace=i100i"));
}

/// Starts a long `script` on a copy of `pt-demo`, and does something to its program once output has begun.
fn meddle(change: impl FnOnce(&std::fs::File)) -> std::process::Output {
    let case = with_program(Some);
    let mut child =
        on(case.path(), "script --insn-trace -j1").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
    change(&std::fs::File::options().append(true).open(case.path().join("root/usr/bin/demo")).unwrap());
    child.wait_with_output().unwrap()
}

#[test]
fn a_program_that_changes_meanwhile_is_reported() {
    let grown = meddle(|mut file| file.write_all(b"more").unwrap());
    assert!(String::from_utf8_lossy(&grown.stderr).contains("demo changed while it was being read"));
    let cut = meddle(|file| file.set_len(0).unwrap());
    assert!(
        cut.status.code() == Some(1) && String::from_utf8_lossy(&cut.stderr).contains("cut short"),
        "{:?}",
        cut.status
    );
}
