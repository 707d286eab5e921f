//! All commands count the same instructions, branches and calls, on every recording in `traces/`.
//!
//! The expected counts are made from the list of every instruction, whose length is that of the true path.

mod support;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use support::command::{self, on, trace};
use support::database::Database;
use support::perfetto::View;
use support::truth::{recordings, tally, truth};

/// By the name of a function, without those that have none.
type Counts = BTreeMap<String, u64>;

/// Makes each name one word, and that of a symbol in every command.
const PLAIN: &str = "--no-demangle --no-inline";

fn once(case: &Path, words: &str) -> String {
    command::once(case, &format!("{words} {}", if words.starts_with("summary") { "" } else { PLAIN }))
}

fn sums<'a>(counts: impl IntoIterator<Item = (&'a str, &'a str)>) -> Counts {
    let mut sums = Counts::new();
    counts.into_iter().for_each(|(name, count)| *sums.entry(name.into()).or_default() += count.parse::<u64>().unwrap());
    sums.retain(|_, sum| *sum != 0);
    sums
}

fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).filter(|words| !words.is_empty()).collect()
}

fn is_stub(name: &str) -> bool {
    name.ends_with("@plt") || name.starts_with("__x86_indirect_thunk")
}

/// The instructions and the calls of each function.
///
/// A call is each execution of a function's first instruction, except after a direct jump from within itself.
/// Pieces of a function and stubs have none.
fn from_instructions(case: &Path) -> [Counts; 2] {
    let listed = once(case, "script --itrace=i1i -F tid,flags,ip,sym,symoff");
    let (mut ran, mut called, mut jumped_from) = (Vec::new(), Vec::new(), BTreeMap::new());
    for words in words(&listed) {
        let (name, offset) = words.last().unwrap().split_once("+0x").unwrap();
        // None of these programs jumps to the start of the running function indirectly.
        let last = jumped_from.insert(words[0], matches!(words[1], "jmp" | "jcc").then_some(name)).flatten();
        if offset == "0" && last != Some(name) && !name.contains(".cold") && !is_stub(name) {
            called.push(name);
        }
        ran.push(name);
    }
    [ran, called].map(|names| tally(names).into_iter().map(|(name, count)| (name.into(), count)).collect())
}

fn from_report(case: &Path) -> [Counts; 2] {
    let report = once(case, "report -q --sort sym");
    [1, 2].map(|column| sums(words(&report).iter().map(|row| (*row.last().unwrap(), row[column]))))
}

/// From headings such as `main in /usr/bin/demo: 4745 instructions (2.6%), 1 calls`.
fn from_annotate(case: &Path) -> [Counts; 2] {
    let listing = once(case, "annotate --top 1000");
    let headings: Vec<_> = words(&listing).into_iter().filter(|row| row.len() == 8 && row[1] == "in").collect();
    [3, 6].map(|column| sums(headings.iter().map(|row| (row[0], row[column]))))
}

fn from_profile(case: &Path) -> [Counts; 2] {
    ["instructions", "calls"].map(|weight| {
        let folded = once(case, &format!("profile --format folded --weight {weight} -o -"));
        sums(folded.lines().map(|line| line.rsplit(';').next().unwrap().rsplit_once(' ').unwrap()))
    })
}

/// The calls of a function, and how often the trace found it running without having seen it called.
fn from_calls(case: &Path, name: &str) -> (u64, u64) {
    let text = once(case, &format!("calls {name}"));
    let found = text.lines().find(|line| line.contains("found running")).map(|line| line.rsplit(' ').next().unwrap());
    (words(&text)[0][1].parse().unwrap(), found.unwrap_or("0").parse().unwrap())
}

/// Collects the disagreements of all recordings, so that one run shows them all.
#[derive(Default)]
struct Disagreements(Vec<String>);

impl Disagreements {
    fn compare(&mut self, what: String, found: &Counts, expected: &Counts) {
        let names = expected.keys().chain(found.keys().filter(|name| !expected.contains_key(*name)));
        for name in names.filter(|name| found.get(*name) != expected.get(*name)) {
            self.0.push(format!("{what}: {name} has {:?}, not {:?}", found.get(name), expected.get(name)));
        }
    }
}

#[test]
fn instructions_and_calls_agree() {
    let mut wrong = Disagreements::default();
    for name in recordings() {
        let case = trace(&name);
        let [instructions, calls] = from_instructions(&case);
        let summary: Value = serde_json::from_str(&once(&case, "summary --json")).unwrap();
        let totals = [instructions.values().sum(), summary["instructions"].as_u64().unwrap()];
        assert_eq!(totals, [truth(&name, "instructions"); 2], "{name}");

        for (command, [ran, called]) in
            [("report", from_report(&case)), ("annotate", from_annotate(&case)), ("profile", from_profile(&case))]
        {
            wrong.compare(format!("{name}: instructions in {command}"), &ran, &instructions);
            wrong.compare(format!("{name}: calls in {command}"), &called, &calls);
        }

        // A timeline and a database also have a row for each time that a function was found running.
        let slices = View::read(&on(&case, &format!("timeline -o - {PLAIN}")).output().unwrap().stdout).slices;
        let slices = tally(slices.iter().map(|slice| slice.name().to_owned()).filter(|name| name != "[unknown]"));
        let database = Database::with(&case, PLAIN);
        let rows = tally(database.rows("SELECT symbol FROM calls_view WHERE id > 0 AND symbol != 'unknown'"));
        // A gap may come between a call and the first instruction of its function.
        let unborn = "SELECT symbol FROM calls_view WHERE insn_count = 0 AND call_id != 0";
        let unborn = tally(database.rows(unborn));
        wrong.compare(format!("{name}: calls in export"), &rows, &slices);
        for function in instructions.keys() {
            let [expected, slices, unborn] =
                [&calls, &slices, &unborn].map(|it| it.get(function).copied().unwrap_or(0));
            // Each run of `calls` is a pass over the trace, so it is asked only where there is something to explain.
            if slices != expected || calls.keys().take(2).any(|first| first == function) {
                let (count, found) = from_calls(&case, function);
                if count != expected || slices != count + found + unborn {
                    let said = format!("`calls` has {count} and {found} found running, and timeline {slices}");
                    wrong.0.push(format!("{name}: {function} has {expected} calls, but {said}"));
                }
            }
        }
    }
    assert!(wrong.0.is_empty(), "{}", wrong.0.join("\n"));
}

#[test]
fn branches_agree() {
    let mut wrong = Vec::new();
    for name in recordings() {
        let case = trace(&name);
        let summary: Value = serde_json::from_str(&once(&case, "summary --json")).unwrap();
        let report = once(&case, "report -b -q --sort dso_from");
        let exported = Database::of(&case).rows("SELECT count(*) FROM samples_view WHERE event LIKE 'branches%'");
        let counts = [
            once(&case, "script --itrace=b -F ip").lines().count() as u64,
            summary["branches"].as_u64().unwrap(),
            words(&report).iter().map(|row| row[1].parse::<u64>().unwrap()).sum(),
            exported[0].parse().unwrap(),
        ];
        if counts != [counts[0]; 4] {
            wrong.push(format!("{name}: script, summary, report and export have {counts:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
