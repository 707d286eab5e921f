//! Disassembly, listings of branch stacks, source lines, JSON and injected recordings.

mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;
use support::command::{on, refusal, run, same_every_way, text, trace, unspool};
use tempfile::TempDir;
use unspool_testkit::perf_data::PerfData;

/// One for each of x86-64, i386, A64 and T32.
const EVERY_SET: [&str; 4] = ["pt-demo", "pt-thread", "etm-demo", "etm-thumb"];
const DEMO_SOURCE: &str = include_str!("../traces/src/demo.c");

fn once(case: &Path, words: &str) -> String {
    run(&mut on(case, words)).out
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The address and the text of each instruction in a listing.
fn listed(listing: &str) -> Vec<(u64, &str)> {
    let columns = listing.lines().filter_map(|line| line.trim_start().split_once('\t'));
    columns.filter_map(|(address, rest)| Some((u64::from_str_radix(address, 16).ok()?, rest))).collect()
}

fn folder_with(recording: &PerfData) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("perf.data"), recording.file()).unwrap();
    std::os::unix::fs::symlink(trace("pt-demo").join("root"), folder.path().join("root")).unwrap();
    folder
}

fn running_demo(name: &str) -> PerfData {
    let mut recording = PerfData::per_cpu();
    recording.at(1000).task(7, 7).exec(name).mmap2(0x5555_5555_5000, 0x1000, 0x1000, "/usr/bin/demo").at(2000);
    recording
}

#[test]
fn a_direct_call_names_the_function_that_the_trace_enters() {
    for name in EVERY_SET {
        let calls = text(&trace(name), "script --itrace=c -F addr,sym,symoff,disasm");
        let mut checked = 0;
        // A call that an interrupt came before has no target.
        for (target, instruction) in
            calls.lines().filter(|line| !line.contains("[unknown]")).filter_map(|line| line.split_once("\t\t"))
        {
            if let Some(("callq" | "calll" | "bl", named)) =
                instruction.split_once(' ').filter(|_| !instruction.contains('*'))
            {
                assert!(target.ends_with(&format!(" {named}")), "{name}: {instruction} goes to {target}");
                checked += 1;
            }
        }
        assert!(checked > 1000, "{name}: {checked}");
    }
}

#[test]
fn variables_are_named_although_their_pages_are_not_on_record() {
    let shown = once(&trace("pt-demo"), "script --itrace=i7i -F disasm -S next_random,rebuild_cache,look_up");
    assert!(shown.contains("  # random_state+0x0\n") && shown.contains("  # cache+0x0\n"));
}

#[test]
fn xed_and_the_syntax_flag_choose_how_instructions_are_shown() {
    let shown = |flags: &str| once(&trace("pt-demo"), &format!("script --itrace=r -S checksum {flags}"));
    assert!(shown("-F insn").starts_with(" insn: c3\n"));
    assert!(shown("-F insn --xed").starts_with("\t\tretq\n"));
    assert!(shown("-F disasm -M intel").starts_with("\t\tret\n"));
    let whole = |flags: &str| once(&trace("etm-thumb"), &format!("script {flags}"));
    assert_eq!(whole("--insn-trace=disasm"), whole("--insn-trace --xed"));
}

#[test]
fn a_listing_is_a_stretch_of_the_path_that_ends_at_the_sample() {
    for name in EVERY_SET {
        let path = once(&trace(name), "script --itrace=i1i -F ip");
        let path: Vec<u64> = path.lines().map(|line| u64::from_str_radix(line.trim(), 16).unwrap()).collect();
        let samples = text(&trace(name), "script --itrace=i499il6 -F ip,brstack,brstackinsn");
        // Where the trace stops and starts again, a stack has an address of zero.
        let unbroken =
            samples.split_terminator("\n\n").filter(|sample| !sample.contains("0x0/") && sample.contains('#'));
        assert!(unbroken.clone().count() > 50, "{name}");
        for sample in unbroken {
            let addresses: Vec<u64> = listed(sample).iter().map(|(address, _)| *address).collect();
            assert!(path.windows(addresses.len()).any(|ran| ran == addresses), "{name}: {sample}");
            assert_eq!(sample.split_whitespace().next().unwrap(), format!("{:x}", addresses.last().unwrap()));
        }
    }
}

#[test]
fn max_blocks_keeps_the_newest_blocks() {
    let listing = |flags: &str| once(&trace("pt-demo"), &format!("script -F ip,brstackinsnlen {flags}"));
    assert_eq!(listing("--itrace=i1000il32 --max-blocks 2"), listing("--itrace=i1000il3"));
}

#[test]
fn thumb_code_is_listed_without_any_symbols() {
    let (case, stripped) = (trace("etm-thumb"), tempfile::tempdir().unwrap());
    let mut program = fs::read(case.join("root/usr/bin/demo32")).unwrap();
    // `e_shoff`, then `e_shnum` and `e_shstrndx`.
    program[32..36].fill(0);
    program[48..52].fill(0);
    fs::create_dir_all(stripped.path().join("root/usr/bin")).unwrap();
    fs::write(stripped.path().join("root/usr/bin/demo32"), program).unwrap();
    fs::copy(case.join("perf.data"), stripped.path().join("perf.data")).unwrap();
    let [whole, bare] = [&*case, stripped.path()].map(|case| once(case, "script --itrace=i499il6 -F ip,brstackinsn"));
    assert!(whole.contains("\tfibonacci:") && !bare.contains("fibonacci"));
    assert_eq!(listed(&bare), listed(&whole));
}

#[test]
fn a_listing_has_the_code_of_its_time() {
    let listing = text(&trace("pt-kernel"), "script --itrace=i50il4 -F ip,brstackdisasm");
    let mnemonics: BTreeSet<_> = listed(&listing).into_iter().map(|(at, rest)| (at, rest.get(..3).unwrap())).collect();
    assert!(mnemonics.iter().any(|&(at, word)| word == "nop" && mnemonics.contains(&(at, "jmp"))));
}

#[test]
fn a_recorded_stack_is_listed_with_what_the_hardware_said() {
    let first = &objects(&once(&trace("pt-demo"), "script --json --itrace=i1000il2 -F ip,brstack"))[0];
    let number = |value: &Value| u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap();
    let entry = |index: usize, flags| {
        ["from", "to"].map(|end| number(&first["brstack"][index][end])).into_iter().chain([flags])
    };
    let (mispredicted, predicted, not_taken, cycles) = (1, 2, 1 << 33, |count: u64| count << 4);
    let entries = [entry(0, mispredicted | cycles(4)), entry(1, predicted | not_taken | cycles(9))];
    let entries = entries.map(|entry| entry.collect::<Vec<_>>().try_into().unwrap());
    let case = folder_with(running_demo("demo").branch_sample(number(&first["ip"]), &entries));

    let stack = once(case.path(), "script -F brstack");
    assert!(stack.contains("/M/-/-/4//- ") && stack.ends_with("/PN/-/-/9//- \n"), "{stack}");
    let listing = once(case.path(), "script -F brstackinsn");
    let branches: Vec<_> = listed(&listing)
        .into_iter()
        .enumerate()
        .filter_map(|(at, (_, rest))| Some((at, rest.split_once('#')?.1)))
        .collect();
    let second = format!(" MISPRED 4 cycles [13] {:.2} IPC", branches[1].0 as f32 / 4.0);
    assert_eq!(branches, [(0, " PRED 9 cycles [9]"), (branches[1].0, &*second)]);
}

#[test]
fn source_is_shown_when_the_line_changes() {
    for name in ["pt-demo", "etm-demo"] {
        let shown = text(&trace(name), "script --itrace=i7i -F ip,srcline,srccode -S fibonacci,checksum");
        let (mut expected, mut last) = (Vec::new(), 0);
        for number in shown.lines().filter_map(|line| line.strip_prefix("  demo.c:")?.parse::<usize>().ok()) {
            assert!((20..=34).contains(&number), "{name}: line {number} is in neither function");
            if std::mem::replace(&mut last, number) != number {
                expected.push(format!("|{number:<8} {}", DEMO_SOURCE.lines().nth(number - 1).unwrap()));
            }
        }
        assert!(expected.len() > 500);
        assert_eq!(shown.lines().filter(|line| line.starts_with('|')).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_missing_source_is_named_once_and_can_be_mapped() {
    let elsewhere = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(elsewhere.path().join("root/usr/bin")).unwrap();
    for file in ["perf.data", "root/usr/bin/demo"] {
        std::fs::copy(trace("pt-demo").join(file), elsewhere.path().join(file)).unwrap();
    }
    let command = || on(elsewhere.path(), "script --itrace=i100i -F ip,srcline,srccode --full-source-path -S checksum");
    let missing = run(command().current_dir(elsewhere.path()));
    assert!(missing.out.contains("traces/src/demo.c:") && !missing.out.contains('|'));
    assert!(missing.err.matches("demo.c").count() == 1 && missing.err.contains("--source-map"), "{}", missing.err);
    let map = format!(".={}", env!("CARGO_MANIFEST_DIR"));
    let mapped = run(command().current_dir(elsewhere.path()).args(["--source-map", &map]));
    assert!(mapped.out.contains("sum = sum * 31") && mapped.err.is_empty(), "{}", mapped.err);
}

#[test]
fn call_chains_show_inlined_functions_unless_told_not_to() {
    let chains = |flag: &str| text(&trace("pt-multi"), &format!("script --itrace=i1001ig -F ip,sym {flag}"));
    let inlined = chains("");
    assert!(inlined.contains(" swap (inlined)\n"));
    let real: String = inlined.split_inclusive('\n').filter(|line| !line.ends_with("(inlined)\n")).collect();
    assert_eq!(real, chains("--no-inline"));
}

#[test]
fn fields_that_cannot_be_printed_are_refused() {
    assert!(refusal(&mut on(&trace("pt-demo"), "script -F sym,srcline")).contains("need ip"));
    assert!(refusal(&mut on(&trace("pt-demo"), "script --json --reltime")).contains("--reltime"));
}

#[test]
fn json_has_what_the_text_has() {
    let words = "script --itrace=c --ns -F comm,tid,time,flags,ip,addr,sym,symoff";
    let (lines, json) = (once(&trace("pt-demo"), words), text(&trace("pt-demo"), &format!("{words} --json")));
    assert_eq!(lines.lines().count(), json.lines().count());
    for (line, object) in lines.lines().zip(objects(&json)) {
        let word = |key: &str| object[key].as_str().unwrap();
        let place = |key: &str, prefix: &str| match object[format!("{prefix}symoff")].as_u64() {
            Some(offset) => format!("{} {}+{offset:#x}", &word(key)[2..], word(&format!("{prefix}sym"))),
            None => format!("{} [unknown]", &word(key)[2..]),
        };
        let (time, from, to) = (object["time"].as_u64().unwrap(), place("ip", ""), place("addr", "addr_"));
        let time = format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
        let expected = format!("{} {} {time}: {} {from} => {to}", word("comm"), object["tid"], word("flags"));
        assert!(line.split_whitespace().eq(expected.split_whitespace()), "{line} is not {object}");
    }
}

#[test]
fn every_line_of_json_is_an_object_whatever_it_holds() {
    let name = "</b>\"\\\n";
    let case = folder_with(running_demo(name).sample(0x5555_5555_5010));
    let [record, sample] = &objects(&once(case.path(), "script --json --show-task-events"))[..] else { panic!() };
    assert_eq!((&record["type"], &sample["comm"], &sample["sym"]), (&"record".into(), &name.into(), &"main".into()));

    let fields = "+insn,+insnlen,+disasm,+srcline,+srccode,+brstacksym,+brstackdisasm,+callindent,+dsoff,+ipc";
    let all = objects(&text(&trace("pt-multi"), &format!("script --json --itrace=i2000igl3pe -F {fields}")));
    let kinds: BTreeSet<_> = all.iter().filter_map(|object| object["type"].as_str()).collect();
    assert_eq!(kinds, BTreeSet::from(["error", "sample"]));
    let sample = all.iter().find(|object| object["period"] == 2000).unwrap();
    assert_eq!((&sample["callchain"][0]["ip"], sample["brstack"].as_array().unwrap().len()), (&sample["ip"], 3));
}

/// A folder with the injected recording and the files of `case`.
fn injected(case: &Path, flags: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    std::os::unix::fs::symlink(case.join("root"), folder.path().join("root")).unwrap();
    let write = |command: &mut std::process::Command| (run(command.arg("-o").arg(&path)).out, fs::read(&path).unwrap());
    same_every_way(|| on(case, &format!("inject {flags}")), write);
    folder
}

#[test]
fn an_injected_file_has_the_samples_that_script_prints() {
    // Long branch stacks make more than a megabyte, which is more than one round of records.
    let cases = [("pt-multi", "i2000iglp"), ("pt-thread", "i1000ibl8"), ("etm-demo", "i50il"), ("etm-thumb", "i100ig")];
    for (name, letters) in cases {
        let copy = injected(&trace(name), &format!("--itrace={letters} --strip"));
        let printed = once(&trace(name), &format!("script --ns -F +brstack --itrace={letters}"));
        assert!(printed.lines().count() > 400 && once(copy.path(), "script --ns -F +brstack") == printed, "{name}");
    }
}

#[test]
fn inject_takes_pipes_on_both_sides() {
    let case = trace("pt-demo");
    let mut inject = unspool();
    inject.args(["inject", "-i", "-", "--symfs"]).arg(case.join("root"));
    // The recording is smaller than a pipe's buffer.
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &fs::read(case.join("perf.data")).unwrap()).unwrap();
    drop(writer);
    let piped = inject.stdin(reader).output().unwrap().stdout;
    let copy = injected(&case, "");
    let from_file = once(copy.path(), "script");
    fs::write(copy.path().join("perf.data"), piped).unwrap();
    assert_eq!(once(copy.path(), "script"), from_file);
    assert_eq!(from_file, once(&case, "script --itrace=iybxwpoI"));
}

#[test]
fn inject_adds_stacks_to_recorded_samples_and_strip_drops_those() {
    const PSB: [u8; 16] = [2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82];
    // At 2500 ticks, tracing starts at `main`, which calls two functions and then waits for the next packet.
    let packets = [&PSB[..], b"\x19\xc4\x09\0\0\0\0\0\x99\x01\x02\x23\x71\x00\x50\x55\x55\x55\x55\x06"].concat();
    let case = folder_with(running_demo("demo").itrace_start().trace(&packets).at(3000).sample(0x5555_5555_5250));
    let fields = "-F comm,time,ip,sym,brstack";
    let printed = once(case.path(), &format!("script --itrace=GL {fields}"));
    assert!(printed.contains(" main\n") && printed.contains("/0x555555555250/"), "{printed}");
    assert_eq!(once(injected(case.path(), "--itrace=GL").path(), &format!("script {fields}")), printed);
    assert_eq!(once(injected(case.path(), "--itrace=GL --strip").path(), "script"), "");

    let ids = |case: &Path| run(unspool().arg("buildid-list").arg("-i").arg(case.join("perf.data"))).out;
    assert_eq!(ids(case.path()).trim(), "/usr/bin/demo");
    assert_eq!(ids(injected(case.path(), "--itrace=b").path()), ids(&trace("pt-demo")));
}

#[test]
fn inject_never_writes_over_its_input() {
    let case = folder_with(&running_demo("demo"));
    let message = refusal(on(case.path(), "inject").arg("-o").arg(case.path().join("perf.data")));
    assert!(message.contains("also an input"), "{message}");
}
