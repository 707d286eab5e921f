//! `diff`, against the true paths of the recordings in `traces/` and of traces that are written here.

mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSymbol};
use support::command::{refusal, run, same_every_way, trace, unspool};
use support::sketch::Op::*;
use support::sketch::{Functions, Sketch};
use support::truth;
use tempfile::TempDir;
use unspool_testkit::perf_data::PerfData;

fn command(a: &Path, b: &Path, words: &str) -> Command {
    let mut command = unspool();
    command
        .args(["diff", "--no-inline"])
        .args([a, b].map(|case| case.join("perf.data")))
        .args(words.split_whitespace());
    command.arg("--symfs").arg(a.join("root")).arg("--symfs-b").arg(b.join("root"));
    command
}

fn diff(a: &Path, b: &Path, words: &str) -> String {
    same_every_way(|| command(a, b, words), |command| run(command).out)
}

#[derive(Debug, PartialEq)]
struct Row {
    function: String,
    file: String,
    instructions: [u64; 2],
    more_calls: i64,
}

/// Those after the total.
fn rows(table: &str) -> Vec<Row> {
    let name_at = table.lines().find_map(|line| line.find("Function")).unwrap();
    let lines = table.lines().skip_while(|line| !line.ends_with("[total]")).skip(1).take_while(|line| !line.is_empty());
    let row = |line: &str| {
        let (function, file) = line[name_at..].split_once(' ').unwrap();
        let [change, a, b, more_calls] = [0..12, 22..35, 35..48, 48..59].map(|at| line[at].trim().parse().unwrap());
        assert_eq!(change, b - a, "{line}");
        Row { function: function.into(), file: file.trim().into(), instructions: [a as u64, b as u64], more_calls }
    };
    lines.map(row).collect()
}

/// The functions whose true counts differ.
fn true_changes(names: [&str; 2]) -> BTreeMap<String, [u64; 2]> {
    let sides = names.map(truth::instructions_by_function);
    let counts = |name: &String| (name.clone(), sides.each_ref().map(|side| side.get(name).copied().unwrap_or(0)));
    sides.iter().flat_map(BTreeMap::keys).map(counts).filter(|(_, [a, b])| a != b).collect()
}

fn changes(rows: &[Row]) -> BTreeMap<String, [u64; 2]> {
    let changed = rows.iter().filter(|row| row.instructions[0] != row.instructions[1]);
    changed.map(|row| (row.function.clone(), row.instructions)).collect()
}

fn program(name: &str) -> Vec<u8> {
    fs::read(trace(name).join("root/usr/bin/demo")).unwrap()
}

fn build_id_at(program: &[u8]) -> usize {
    program.windows(8).position(|bytes| bytes == b"\x03\0\0\0GNU\0").unwrap() + 8
}

fn short_id(program: &[u8]) -> String {
    program[build_id_at(program)..][..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn functions_change_by_their_true_counts() {
    for names @ [a, b] in [["pt-demo", "pt-threads"], ["etm-threads", "etm-demo"]] {
        let rows = rows(&diff(&trace(a), &trace(b), ""));
        assert_eq!(changes(&rows), true_changes(names), "{names:?}");
        assert!(rows.is_sorted_by_key(|row| std::cmp::Reverse(row.instructions[0].abs_diff(row.instructions[1]))));
        assert!(rows.iter().all(|row| row.file == "demo"), "{rows:?}");
    }
}

#[test]
fn calls_change_by_their_true_counts_and_can_order_the_rows() {
    let entries = |name, function: &str| {
        let path = truth::paths(name).into_values().flatten();
        path.filter(|place| place.function == function && place.offset == 0).count() as i64
    };
    let rows = rows(&diff(&trace("pt-demo"), &trace("pt-threads"), "--sort calls --top 2"));
    assert!(rows.len() == 2 && rows[0].more_calls >= rows[1].more_calls, "{rows:?}");
    assert_eq!(rows[0].function, "next_random");
    assert_eq!(rows[0].more_calls, entries("pt-threads", "next_random") - entries("pt-demo", "next_random"));
}

#[test]
fn a_recording_does_not_differ_from_itself() {
    let table = diff(&trace("pt-demo"), &trace("pt-demo"), "");
    let functions = truth::instructions_by_function("pt-demo").len();
    assert!(table.ends_with(&format!("Functions: 0 changed, {functions} unchanged\n")), "{table}");
    assert!(refusal(&mut command(&trace("pt-demo"), &trace("pt-thread"), "--sort time")).contains("needs times"));
}

#[test]
fn an_old_and_a_new_build_meet_in_one_row() {
    let names @ [a, b] = ["pt-demo", "etm-demo"];
    let rows = rows(&diff(&trace(a), &trace(b), ""));
    assert_eq!(changes(&rows), true_changes(names));
    let label = format!("demo ({} => {})", short_id(&program(a)), short_id(&program(b)));
    assert_eq!(BTreeSet::from_iter(rows.iter().map(|row| &row.file)), [&label].into());
}

/// Part of a trace: a build of the demo is mapped at `base`, and is entered at `function` until its first return.
struct Visit<'a> {
    build: &'a [u8],
    path: &'a str,
    base: u64,
    function: &'a str,
    /// TNT packets.
    outcomes: &'a [u8],
    times: usize,
}

fn recording_of(visits: &[Visit<'_>]) -> TempDir {
    let (folder, mut data) = (tempfile::tempdir().unwrap(), PerfData::per_thread());
    let mut packets = Vec::new();
    data.task(7, 7).at(10).comm("demo");
    for Visit { build, path, base, function, outcomes, times } in visits {
        let copy = folder.path().join(format!("root{path}"));
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::write(copy, build)).unwrap();
        data.mmap2_with_id(base + 0x1000, 0x1000, 0x1000, path, &build[build_id_at(build)..][..20]);
        let file = object::File::parse(*build).unwrap();
        let address = base + file.symbol_by_name(function).unwrap().address();
        let once = Sketch::new(&[], 0).bytes(&[0xd1]).bytes(&address.to_le_bytes()).bytes(outcomes).end();
        packets.extend(once.packets.repeat(*times));
    }
    data.itrace_start().at(1_000_000).trace(&packets);
    fs::write(folder.path().join("perf.data"), data.file()).unwrap();
    folder
}

#[test]
fn two_builds_of_one_name_in_one_recording_are_kept_apart_wherever_they_lie() {
    let (old, mut new) = (program("pt-demo"), program("pt-demo"));
    new[build_id_at(&old)] ^= 0xff;
    let visit = |build, path, base, times| Visit { build, path, base, function: "next_random", outcomes: &[], times };
    let a = recording_of(&[visit(&old, "/one/demo", 0x10_0000, 3), visit(&new, "/two/demo", 0x20_0000, 40)]);
    let b = recording_of(&[visit(&new, "/one/demo", 0x30_0000, 10), visit(&old, "/two/demo", 0x10_0000, 4)]);
    let length =
        truth::paths("pt-demo")[&4000].iter().filter(|it| it.function == "next_random").collect::<BTreeSet<_>>().len();
    let row = |build, calls: [u64; 2]| Row {
        function: "next_random".into(),
        file: format!("demo ({})", short_id(build)),
        instructions: calls.map(|calls| calls * length as u64),
        more_calls: calls[1] as i64 - calls[0] as i64,
    };
    assert_eq!(rows(&diff(a.path(), b.path(), "")), [row(&new, [40, 10]), row(&old, [3, 4])]);
}

fn divergence(a: &str, b: &str, words: &str) -> String {
    diff(&trace(a), &trace(b), &format!("--first-divergence {words}"))
}

#[test]
fn load_addresses_interrupts_and_cpus_make_no_divergence() {
    for (a, b, [x, y]) in [
        ("pt-demo", "pt-multi", [4000, 4002]),
        ("pt-threads", "pt-threads", [4001, 4003]),
        ("etm-threads", "ete-cpu", [4100, 4100]),
    ] {
        let path = &truth::paths(a)[&x];
        assert!(*path == truth::paths(b)[&y]);
        let wanted = format!("A (demo {x}) and B (demo {y}) ran the same {} instructions\n", path.len());
        assert_eq!(divergence(a, b, &format!("--threads {x},{y}")), wanted);
    }
}

#[test]
fn agreement_ends_at_a_gap() {
    let (whole, gapped) = (&truth::paths("pt-demo")[&4000], &truth::paths("pt-multi")[&4000]);
    let common = whole.iter().zip(gapped).take_while(|(a, b)| a == b).count();
    let verdicts = divergence("pt-demo", "pt-multi", "");
    assert!(
        verdicts.starts_with(&format!("A (demo 4000) and B (demo 4000) agree for {common} instructions, up to a gap")),
        "{verdicts}"
    );
    assert!(verdicts.contains("B has a gap") && verdicts.contains("B (sort 4001) has no counterpart"), "{verdicts}");
}

#[test]
fn other_starts_and_builds_are_named() {
    let first = &truth::paths("pt-threads")[&4001][0];
    let verdict = divergence("pt-threads", "pt-threads", "--threads 4000,4001");
    assert!(verdict.contains("start in different places") && verdict.contains("A starts at _start"), "{verdict}");
    assert!(verdict.contains(&format!("B starts at {}+{:#x} ", first.function, first.offset)), "{verdict}");
    let verdict = divergence("pt-demo", "etm-demo", "");
    assert!(verdict.contains(&format!("in another build of demo ({}", short_id(&program("etm-demo")))), "{verdict}");
    let absent = refusal(&mut command(&trace("pt-demo"), &trace("pt-demo"), "--first-divergence --threads 4000,9"));
    assert!(absent.contains("no thread 9"), "{absent}");
}

#[test]
fn a_condition_that_goes_two_ways_is_shown_with_its_source() {
    const NOT_TAKEN: &[u8] = &[0b100];
    const TAKEN: &[u8] = &[0b110];
    let (build, path) = (&program("pt-demo"), "/usr/bin/demo");
    let visit = |base, outcomes, times| Visit { build, path, base, function: "look_up", outcomes, times };
    let good = recording_of(&[visit(0x10_0000, NOT_TAKEN, 200)]);
    let bad = recording_of(&[visit(0x70_0000, NOT_TAKEN, 137), visit(0x70_0000, TAKEN, 1)]);

    // In the true path too, the first 137 look-ups find the cache fresh and the next does not.
    let path = truth::paths("pt-demo").remove(&4000).unwrap();
    let inside: Vec<_> = path.iter().filter(|place| place.function == "look_up").collect();
    let calls: Vec<_> = inside.chunk_by(|_, next| next.offset != 0).collect();
    let (fresh, stale) = (calls[0], calls[137]);
    let common = fresh.iter().zip(stale).take_while(|(a, b)| a == b).count();

    let verdict = diff(good.path(), bad.path(), "--first-divergence --source-map .=.");
    for wanted in [
        format!("part ways after {} instructions\n", 137 * fresh.len() + common),
        format!("both ran:\n    look_up+{:#x} (demo.c:44)  je ", fresh[common - 1].offset),
        "| if (id == STALE_AT)\n".into(),
        format!("A goes on to look_up+{:#x} (demo.c:46)\n", fresh[common].offset),
        format!("B branches to look_up+{:#x} (demo.c:45)\n      | rebuild_cache();\n", stale[common].offset),
    ] {
        assert!(verdict.contains(&wanted), "{wanted} is not in {verdict}");
    }
}

const PROGRAM: Functions =
    &[("main", &[CallAny, SystemCall]), ("usual", &[Work, Return]), ("odd", &[Return]), ("handler", &[SystemCall])];
/// Of a round that calls `usual`: the call with its 6 NOPs, 16 in the callee, and the system call with its 6.
const ROUND: usize = 7 + 16 + 7;

/// Has a seam before each round.
fn rounds_then(rounds: usize, last: impl FnOnce(Sketch) -> Sketch) -> TempDir {
    let round = Sketch::new(PROGRAM, 0).begin("main").to("usual main+1").end().packets;
    let mut sketch = last(Sketch::new(PROGRAM, 0));
    sketch.packets.splice(0..0, round.repeat(rounds));
    sketch.case(PerfData::per_thread())
}

#[test]
fn a_late_divergence_is_found_across_seams() {
    let usual = rounds_then(300, |end| end);
    let verdict = |other: TempDir| diff(usual.path(), other.path(), "--first-divergence");

    let called = verdict(rounds_then(250, |last| last.begin("main").to("odd main+1").end()));
    assert!(called.contains(&format!("part ways after {} instructions", 250 * ROUND + 7)), "{called}");
    assert!(called.contains("A branches to usual (") && called.contains("B branches to odd ("), "{called}");

    let signalled =
        verdict(rounds_then(250, |last| last.begin("main").to("usual").at("usual+1").end().begin("handler").end()));
    assert!(signalled.contains(&format!("part ways after {} instructions", 250 * ROUND + 7 + 8)), "{signalled}");
    assert!(
        signalled.contains("A goes on to usual+0x8 (") && signalled.contains("B resumes at handler ("),
        "{signalled}"
    );

    let ended = verdict(rounds_then(250, |end| end));
    assert!(ended.contains(&format!("agree for {} instructions, until one ends", 250 * ROUND)), "{ended}");
    assert!(ended.contains("B ends"), "{ended}");
}

#[test]
fn a_divergence_has_its_stack_and_missing_code_is_refused() {
    let (usual, odd) = (rounds_then(3, |end| end), rounds_then(2, |last| last.begin("main").to("odd main+1").end()));
    let verdict = diff(usual.path(), odd.path(), "--first-divergence");
    assert!(verdict.contains("The stack there:\n    #0    main "), "{verdict}");

    let (demo, empty) = (trace("pt-demo"), tempfile::tempdir().unwrap());
    for more in ["--top=1", "--first-divergence"] {
        let mut command = unspool();
        command.args(["diff", more]).args([demo.join("perf.data"), demo.join("perf.data")]);
        let said = refusal(command.arg("--symfs").arg(demo.join("root")).arg("--symfs-b").arg(empty.path()));
        assert!(said.contains("the code of /usr/bin/demo is missing for B"), "{said}");
    }
}

#[test]
fn the_lines_of_a_function_add_up_to_its_change() {
    let [by_line, by_function] = ["--lines --top 1000", "--top 1000"].map(|words| {
        let text = diff(&trace("pt-demo"), &trace("pt-threads"), words);
        assert_eq!(text.contains(" Calls "), !words.contains("--lines"));
        let rows = text.lines().filter(|line| line.contains("  checksum "));
        Vec::from_iter(rows.map(|row| row.split_whitespace().next().unwrap().parse::<i64>().unwrap()))
    });
    assert!(by_line.len() > 1);
    assert_eq!([by_line.iter().sum::<i64>()], by_function[..]);
}
