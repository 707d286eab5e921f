//! `profile --format llvm-cs`, unwound as llvm-profgen unwinds it, against the programs' sources and the flat profile.

mod support;

use std::collections::BTreeMap;
use std::fs;

use object::{Object, ObjectSymbol};
use support::command::{text, trace};
use support::truth::REQUESTS;

/// A range, with the branch that led to it, and the stack and target after the branch that ends it.
struct CountedSample {
    count: u64,
    callers: Vec<u64>,
    source: u64,
    first: u64,
    last: u64,
    target: u64,
}

fn hex(word: &str) -> u64 {
    u64::from_str_radix(word.trim().trim_start_matches("0x"), 16).unwrap()
}

fn samples(case: &str, words: &str) -> Vec<CountedSample> {
    let profile = text(&trace(case), &format!("profile --format llvm-cs -o - {words}"));
    let lines: Vec<_> = profile.lines().collect();
    assert!(lines[0].starts_with("PERF_RECORD_MMAP2 "));
    let sample = |lines: &[&str]| {
        let [count, _leaf, callers @ .., branches] = lines else { panic!("{lines:?}") };
        let ends = branches.split_whitespace().flat_map(|branch| branch.split('/').take(2)).map(hex);
        let [last, target, source, first] = ends.collect::<Vec<_>>()[..] else { panic!("{branches}") };
        let callers = callers.iter().copied().map(hex).collect();
        CountedSample { count: count.parse().unwrap(), callers, source, first, last, target }
    };
    lines[1..].split_inclusive(|line| line.starts_with(" 0x")).map(sample).collect()
}

/// The entries of each function, by the callers and the source of the branch, as in `main;f>g`.
fn entries(case: &str, program: &str) -> BTreeMap<String, u64> {
    let bytes = fs::read(trace(case).join("root/usr/bin").join(program)).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let functions = file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text && symbol.size() != 0);
    let functions: BTreeMap<_, _> = functions.map(|symbol| (symbol.address() & !1, symbol.name().unwrap())).collect();
    let name = |address: u64| functions.range(..=address).next_back().map_or("", |(_, name)| name);
    let mut entries = BTreeMap::new();
    for sample in samples(case, "").iter().filter(|sample| functions.contains_key(&sample.first)) {
        let has_called = sample.callers.first().is_some_and(|back| (1..=7).contains(&back.wrapping_sub(sample.last)));
        let callers = sample.callers.iter().skip((has_called && sample.target == 0).into()).rev();
        let callers: Vec<_> =
            callers.chain((sample.target != 0).then_some(&sample.target)).map(|it| name(it - 1)).collect();
        let key = format!("{} {}>{}", callers.join(";"), name(sample.source), name(sample.first));
        *entries.entry(key).or_default() += sample.count;
    }
    entries
}

#[test]
fn a_function_has_its_entries_in_each_context() {
    for case in ["pt-demo", "etm-demo"] {
        let entries = entries(case, "demo");
        let count = |key: &str| *entries.get(key).unwrap_or_else(|| panic!("{case} lacks {key}: {entries:#?}"));
        assert_eq!(count("_start;main main>handle_request"), REQUESTS);
        assert_eq!(count("_start;main;handle_request;look_up;rebuild_cache rebuild_cache>checksum"), 256);
        // A tail call keeps the context of its caller.
        let context = "_start;main;handle_request;send_reply";
        assert_eq!(
            count(&format!("{context} encode_checked>checksum")),
            count(&format!("{context} send_reply>encode_checked"))
        );
    }
}

#[test]
fn contexts_follow_the_true_stack_and_fold_recursion() {
    let entries = entries("pt-stacks", "stacks");
    for key in [
        "_start;main;try_longjmp try_longjmp>at_after_longjmp",
        "_start;main;try_longjmp;dive;dive dive>at_before_longjmp",
        "_start;main;try_recursion;descend;descend descend>at_bottom",
        "_start;main;try_recursion try_recursion>at_after_recursion",
        "_start;main;try_retpoline;thunk_target thunk_target>at_thunk_target",
        "_start;main;try_coroutine try_coroutine>at_after_switch",
        "_start;main;try_signal try_signal>at_after_signal",
        "on_signal on_signal>at_in_handler",
        " >on_signal",
    ] {
        assert_eq!(entries.get(key), Some(&20), "{key}: {entries:#?}");
    }
}

#[test]
fn the_contexts_add_up_to_the_flat_profile() {
    /// How often the byte at each address of `ranges` ran, at the first and the last instruction of each.
    fn counts(ranges: &[(u64, u64, u64)], at: &[u64]) -> Vec<u64> {
        at.iter().map(|at| ranges.iter().filter(|it| (it.0..=it.1).contains(at)).map(|it| it.2).sum()).collect()
    }
    let cases =
        [("pt-multi", ""), ("pt-threads", ""), ("pt-stacks", ""), ("etm-threads", "--tid 4102"), ("ete-cpu", "")];
    for (case, words) in cases.into_iter().chain([("pt-demo", "--time 10%-100%")]) {
        let flat = text(&trace(case), &format!("profile --format bolt -o - {words}"));
        let flat = flat.lines().filter(|line| !line.starts_with('B')).map(|line| line.split(' ').collect::<Vec<_>>());
        let flat: Vec<_> = flat.map(|words| (hex(words[1]), hex(words[2]), words[3].parse().unwrap())).collect();
        let ours: Vec<_> = samples(case, words).iter().map(|it| (it.first, it.last, it.count)).collect();
        let ends: Vec<_> = flat.iter().chain(&ours).flat_map(|range| [range.0, range.1]).collect();
        assert_eq!(counts(&ours, &ends), counts(&flat, &ends), "{case}");
    }
}
