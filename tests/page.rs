//! `report --html`: its data against the true paths, and the page in a browser.
//!
//! The tests that need Chromium and Firefox run with `--include-ignored`.

mod support;

mod page {
    mod closer;
    mod controls;
    mod health;
    mod names;
}

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use support::browser::{Browser, Engine};
use support::command::{on, refusal, run, same_every_way, trace};
use support::sketch::Op::*;
use support::sketch::{Functions, Sketch};
use support::truth;
use tempfile::{NamedTempFile, TempDir};
use unspool_testkit::perf_data::PerfData;

fn page(case: &Path, words: &str) -> String {
    let file = NamedTempFile::new().unwrap();
    same_every_way(
        || on(case, &format!("report {words}")),
        |command| {
            run(command.arg("--html").arg(file.path()));
            fs::read_to_string(file.path()).unwrap()
        },
    )
}

fn data(page: &str) -> Value {
    let rest = page.split_once("<script id=\"data\" type=\"application/json\">").unwrap().1;
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn sum(lanes: &Value, key: &str) -> u64 {
    items(lanes).flat_map(|lane| items(&lane[key])).map(|count| count.as_u64().unwrap()).sum()
}

#[test]
fn every_section_adds_up_to_the_true_path() {
    for (name, gaps) in [("pt-demo", 0), ("pt-multi", 9), ("pt-thread", 0), ("etm-threads", 0), ("etm-thumb", 0)] {
        let (data, wanted) = (data(&page(&trace(name), "--no-inline")), truth::instructions_by_function(name));
        let total: u64 = wanted.values().sum();
        let mut found = BTreeMap::<String, u64>::new();
        for function in items(&data["functions"]) {
            *found.entry(function[0].as_str().unwrap().into()).or_default() += function[3].as_u64().unwrap();
        }
        assert_eq!(found, wanted, "{name}");
        assert_eq!([&data["summary"]["instructions"], &data["stacks"][0][2]], [total; 2], "{name}");
        assert!(data["summary"]["errors"] == gaps && items(&data["activity"]["groups"]).count() > 0, "{name}");
        for group in items(&data["activity"]["groups"]) {
            assert_eq!([sum(&group["lanes"], "instructions"), sum(&group["lanes"], "gaps")], [total, gaps], "{name}");
        }
        assert!(items(&data["annotations"]).count() >= 10, "{name}");
        for annotation in items(&data["annotations"]) {
            let counted: u64 = items(&annotation["rows"]).filter_map(|row| row["count"].as_u64()).sum();
            assert_eq!(data["functions"][annotation["routine"].as_u64().unwrap() as usize][3], counted, "{name}");
        }
    }
}

#[test]
fn a_thread_can_be_selected() {
    let (data, total) = (data(&page(&trace("pt-multi"), "--tid 4001")), truth::paths("pt-multi")[&4001].len() as u64);
    assert!(items(&data["options"]).any(|it| *it == json!({"flag": "--tid", "value": "4001", "selects": true})));
    assert!(data["title"] == "sort" && data["summary"]["instructions"] == total);
    assert!(items(&data["activity"]["groups"]).all(|group| sum(&group["lanes"], "instructions") == total));
}

#[test]
fn what_makes_no_page_is_explained() {
    let folder = TempDir::new().unwrap();
    let report = |case: &Path, words: &str, file: &str| {
        let mut command = on(case, &format!("report {words}"));
        command.arg("--html").arg(folder.path().join(file));
        command
    };
    let samples = Sketch::new(&[], 0).case_with(PerfData::per_cpu(), |data| _ = data.sample(0x40_0000));
    assert!(refusal(&mut report(samples.path(), "", "page")).contains("has no trace"));
    assert!(refusal(&mut report(&trace("pt-demo"), "--sort sym", "page")).contains("--sort"));
    assert!(refusal(&mut report(&trace("pt-demo"), "", "absent/page")).contains("cannot write"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert!(run(&mut report(&trace("pt-demo"), "--time 1,2", "page")).err.contains("the page is empty"));
}

const MARKUP: &str = "</script><b>";
const COMMENT: &str = "<!--<script>&amp;\"'";
const PROGRAM: Functions =
    &[("main", &[CallAny, SystemCall]), (MARKUP, &[Call(COMMENT), Return]), (COMMENT, &[Return])];

/// Its functions and its thread are named in markup.
fn marked_up() -> TempDir {
    let sketch = Sketch::new(PROGRAM, 1000).begin("main").to(&format!("{MARKUP} {MARKUP}+1 main+1")).time(2000).end();
    sketch.case_with(PerfData::per_cpu(), |data| {
        data.comm(MARKUP).itrace_start().at(1_000_000).trace(&sketch.packets);
    })
}

#[test]
fn no_name_reaches_the_file_as_markup() {
    let page = page(marked_up().path(), "");
    assert!(!page.contains("<b>") && !page.contains("<!--"));
    assert!([MARKUP, COMMENT].iter().all(|name| items(&data(&page)["functions"]).any(|it| it[0] == *name)));
}

/// Lets `visit` use a page in each browser. It has to stay silent and offline meanwhile.
fn in_each_browser(visit: impl Fn(&mut Browser)) {
    for engine in [Engine::Chromium, Engine::Firefox] {
        eprintln!("in {engine:?}");
        let mut browser = Browser::start(engine);
        visit(&mut browser);
        assert_eq!(browser.complaints(), Vec::<String>::new());
    }
}

fn page_file(case: &Path, words: &str) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(".html").unwrap();
    run(on(case, &format!("report {words}")).arg("--html").arg(file.path()));
    file
}

fn browse(case: &Path, words: &str, visit: impl Fn(&mut Browser)) {
    let file = page_file(case, words);
    in_each_browser(|page| {
        page.open(file.path());
        visit(page);
    });
}

/// Optimised C++ in three threads.
const ORDERS: &str = "pt-orders";
const NAMES: &str = "#table-body .name";

fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// Types a word into the search box.
fn search(page: &mut Browser, word: &str) {
    page.press("/");
    word.chars().for_each(|letter| page.press(&letter.to_string()));
}

/// Whether all of the first visible element that `selector` matches is in the window, and within the element `within`.
fn is_in_sight(page: &mut Browser, selector: &str, within: &str) -> bool {
    let code = format!(
        "[it.getBoundingClientRect()].every((box) => [document.querySelector('{within}').getBoundingClientRect(), new DOMRect(0, 48, innerWidth, innerHeight - 48)]
            .every((room) => box.top >= room.top - 1 && box.bottom <= room.bottom + 1 && box.left >= room.left - 1 && box.right <= room.right + 1))"
    );
    page.map(selector, &code)[0] == true
}
