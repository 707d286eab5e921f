//! The instructions of inlined functions, against `llvm-symbolizer --inlines` applied to the true path.
//!
//! The tests that build and simulate a program run with `--include-ignored`.

mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use support::command::{objects, on, once, refusal, run, text, unspool};
use support::simulated::Simulated;
use support::truth::tally;

const CXX_FLAGS: &str = "-g -no-pie -static-libstdc++ -static-libgcc";

/// Instructions by some key.
type Counts<Key> = BTreeMap<Key, u64>;

fn sums<Key: Ord>(counts: impl IntoIterator<Item = (Key, u64)>) -> Counts<Key> {
    let mut sums = Counts::new();
    counts.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
    sums.retain(|_, sum| *sum != 0);
    sums
}

/// By the inlined functions around an instruction, outermost first. The function that holds them all is left out,
/// since it may have several symbols.
fn from_symbolizer(case: &Simulated) -> Counts<Vec<String>> {
    // The program is not relocated, and libraries lie far above it.
    let ran = tally(case.path().into_iter().filter(|address| *address < 1 << 32));
    let list = case.folder().join("addresses");
    fs::write(&list, ran.keys().map(|address| format!("{address:#x}\n")).collect::<String>()).unwrap();
    let mut symbolizer = Command::new("llvm-symbolizer");
    symbolizer.args(["--inlines", "--no-demangle", "--output-style=JSON", "--obj"]).arg(case.program());
    let places = objects(&run(symbolizer.env_remove("DEBUGINFOD_URLS").stdin(fs::File::open(list).unwrap())).out);
    assert_eq!(places.len(), ran.len());
    let inlined = places.iter().map(|place| {
        let frames = place["Symbol"].as_array().unwrap().iter().rev().skip(1);
        frames.map(|frame| frame["FunctionName"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    });
    sums(inlined.zip(ran.into_values()).filter(|(chain, _)| !chain.is_empty()))
}

/// By the innermost inlined function.
fn from_report(case: &Path) -> Counts<String> {
    let report = text(case, "report -q --sort sym --no-demangle --dsos program");
    sums(report.lines().filter_map(|row| {
        let (columns, name) = row.trim_end().strip_suffix(" (inlined)")?.split_once("[.] ")?;
        Some((name.to_owned(), columns.split_whitespace().nth(1)?.parse().unwrap()))
    }))
}

/// The names of the functions that ran out of line.
fn symbols(case: &Path) -> BTreeSet<String> {
    let report = once(case, "report -q --sort sym --no-demangle --no-inline");
    report.lines().filter_map(|row| Some(row.split_once("[.] ")?.1.trim_end().to_owned())).collect()
}

fn from_folded(case: &Path) -> Counts<Vec<String>> {
    let folded = text(case, "profile --format folded --no-demangle --dsos program -o -");
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    sums(stacks.map(|(stack, count)| (stack.split(';').map(String::from).collect(), count.parse().unwrap())))
}

/// Folded stacks do not mark inlined frames, so each is cut after the last name that may be a symbol's.
fn inlined_ends(stacks: &Counts<Vec<String>>, symbols: &BTreeSet<String>) -> Counts<Vec<String>> {
    let end =
        |stack: &[String]| stack.rsplit(|name| symbols.contains(name) || name.contains("+0x")).next().unwrap().to_vec();
    sums(stacks.iter().map(|(stack, count)| (end(stack), *count)).filter(|(end, _)| !end.is_empty()))
}

#[track_caller]
fn assert_same<Key: Ord + std::fmt::Debug>(found: &Counts<Key>, expected: &Counts<Key>) {
    let keys = expected.keys().chain(found.keys().filter(|key| !expected.contains_key(key)));
    let counts = keys.map(|key| (key, found.get(key), expected.get(key)));
    let wrong: Vec<_> = counts.filter(|(_, found, expected)| found != expected).collect();
    assert!(wrong.is_empty(), "{} differ, such as (ours, LLVM's) {:#?}", wrong.len(), &wrong[..wrong.len().min(5)]);
}

fn agrees(compiler: &str, source: &str) {
    let case = Simulated::new(compiler, &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inlined").join(source), "");
    let chains = from_symbolizer(&case);
    let innermost = sums(chains.iter().map(|(chain, count)| (chain.last().unwrap().clone(), *count)));
    assert!(innermost.len() > 30 && chains.keys().any(|chain| chain.len() > 4), "{compiler} inlined little");
    assert_same(&from_report(case.folder()), &innermost);
    let symbols = symbols(case.folder());
    assert_same(&inlined_ends(&from_folded(case.folder()), &symbols), &inlined_ends(&chains, &symbols));
}

#[test]
#[ignore = "needs G++, LLVM and QEMU"]
fn counts_agree_for_gcc() {
    agrees(&format!("g++ -O2 {CXX_FLAGS}"), "words.cc");
}

#[test]
#[ignore = "needs G++, LLVM and QEMU"]
fn counts_agree_for_gcc_with_lto_and_dwarf_4() {
    agrees(&format!("g++ -O3 -flto -gdwarf-4 {CXX_FLAGS}"), "words.cc");
}

#[test]
#[ignore = "needs Clang, LLVM and QEMU"]
fn counts_agree_for_clang() {
    agrees(&format!("clang++ -O2 {CXX_FLAGS}"), "words.cc");
}

#[test]
#[ignore = "needs LLVM and QEMU"]
fn counts_agree_for_rustc() {
    agrees("rustc -O -g -C relocation-model=static", "words.rs");
}

#[test]
#[ignore = "needs G++, binutils and QEMU"]
fn local_functions_keep_their_scopes_and_folders() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inlined");
    let case = Simulated::new("g++ -O2 -g", &folder.join("local.cc"), "");
    for (name, calls) in [("a::work", 100), ("b::work", 50), ("Worker::run", 20), ("inlined/local.cc:4", 50)] {
        assert!(once(case.folder(), &format!("calls {name}")).starts_with(&format!("{name}: {calls} calls")), "{name}");
    }
    assert!(refusal(&mut on(case.folder(), "calls other/local.cc:4")).contains("other/local.cc:4"));
    let complaints = |name| {
        let mut report = on(case.folder(), "report --sort srcline --dsos program");
        run(report.args(["--lines-under", name]).current_dir(&folder)).err.matches("--lines-under").count()
    };
    assert_eq!([".", "../inlined", "../page"].map(complaints), [0, 0, 1]);

    // The same run without debug data has not changed.
    let bare = case.folder().join("bare");
    run(Command::new("cp").arg("-rL").arg(case.folder().join("root")).arg(&bare));
    run(Command::new("objcopy").arg("--strip-debug").arg(bare.join("usr/bin/program")));
    let diff = |words: &[&str]| {
        let (mut command, recording) = (unspool(), case.folder().join("perf.data"));
        command
            .args(["diff", "--dsos", "program"])
            .args([&recording; 2])
            .arg("--symfs")
            .arg(case.folder().join("root"));
        command.arg("--symfs-b").arg(&bare).args(words);
        command
    };
    let printed = run(&mut diff(&[]));
    assert!(
        printed.out.contains("Functions: 0 changed") && printed.err.contains("no debug data in B"),
        "{}",
        printed.out
    );
    assert!(refusal(&mut diff(&["--lines"])).contains("no debug data in B"));
}

#[test]
#[ignore = "needs G++ and QEMU"]
fn code_without_symbols_can_be_named() {
    let case = Simulated::new("g++ -O2 -s", &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inlined/local.cc"), "");
    assert!(once(case.folder(), "annotate [unknown] --dsos program").starts_with("program+0x"));
    assert!(once(case.folder(), "script --itrace=b -S strlen").contains("/usr/bin/program"));
}

#[test]
#[ignore = "needs G++ and QEMU"]
fn a_line_is_reached_where_its_statement_begins() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inlined/hoisted.cc");
    for compiler in ["g++ -O2 -g", "g++ -O2 -g -gsplit-dwarf"] {
        let case = Simulated::new(compiler, &source, "");
        // No statement begins on line 11, which is a closing brace.
        for lines in ["5..9", "7..9", "5..11"] {
            let found = once(case.folder(), &format!("calls hoisted.cc:{lines} --json"));
            let found: serde_json::Value = serde_json::from_str(&found).unwrap();
            let slowest = &found["slowest"][0];
            assert_eq!([&found["calls"], &slowest["index"]], [50, 30], "{compiler}: {lines}");
            // A thousand turns of five instructions.
            assert_eq!(slowest["instructions"].as_u64().unwrap() / 100, 50, "{compiler}: {lines}");
        }
    }
}

#[test]
#[ignore = "needs G++, Clang and QEMU"]
fn each_way_between_two_lines_counts_once() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inlined/hoisted.cc");
    for compiler in ["g++ -O0 -g", "g++ -O2 -g", "clang++ -O1 -g"] {
        let case = Simulated::new(compiler, &source, "");
        let ways = |lines| {
            let found = once(case.folder(), &format!("calls hoisted.cc:{lines} --json"));
            let found: serde_json::Value = serde_json::from_str(&found).unwrap();
            ["calls", "unfinished"].map(|key| found[key].as_u64().unwrap())
        };
        assert_eq!(ways("14..15"), [150, 0], "{compiler}");
        assert_eq!(ways("19..22"), [50, 0], "{compiler}");
        // The test that ends the loop leads to no turn, also at the end of the trace.
        assert_eq!(ways("19..20"), [250, 50], "{compiler}");
    }
}
