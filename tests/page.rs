//! `report --html`: its data against the true paths, and the page in a browser.
//!
//! The tests that need Chromium run with `--include-ignored`.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;
use support::browser::Browser;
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
        let (data, wanted) = (data(&page(&trace(name), "")), truth::instructions_by_function(name));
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
    assert!(data["filtered"] == true && data["title"] == "sort" && data["summary"]["instructions"] == total);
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

/// Lets `visit` use the page, which has to stay silent and offline meanwhile.
fn browse(case: &Path, words: &str, visit: impl FnOnce(&mut Browser)) {
    let file = NamedTempFile::with_suffix(".html").unwrap();
    run(on(case, &format!("report {words}")).arg("--html").arg(file.path()));
    let mut browser = Browser::open(file.path(), 1280);
    visit(&mut browser);
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}

const NAMES: &str = "#table-body .name";

fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

#[test]
#[ignore = "needs Chromium"]
fn the_mouse_zooms_sorts_and_opens_code() {
    let counts = truth::instructions_by_function("pt-demo");
    browse(&trace("pt-demo"), "", |page| {
        assert_eq!(page.text("#verdict-word"), "Complete");
        assert!(page.texts("#figures dd").contains(&grouped(counts.values().sum())));

        page.click(".frame", "rebuild_cache");
        assert_eq!(page.texts(".frame.outer"), ["look_up", "handle_request", "main", "_start", "all"]);
        assert_eq!(page.texts(".frame:not(.outer)"), ["rebuild_cache", "checksum", "next_random"]);
        assert_eq!(page.eval("document.querySelector('.current').offsetWidth"), page.eval("flame.clientWidth"));
        page.click(".frame", "checksum");
        assert!(page.text("#flame-readout").contains("256 calls"));
        page.click("#reset", "");
        assert!(page.texts(".frame.outer") == ["all"] && page.texts("#reset").is_empty());

        assert!(page.texts(NAMES).is_sorted_by_key(|name| std::cmp::Reverse(counts[name])));
        page.click("#table th button", "Function");
        assert!(page.texts(NAMES).iter().eq(counts.keys()));
        page.click("#table th button", "Function");
        assert!(page.texts(NAMES).iter().eq(counts.keys().rev()));
        page.click("#table th button", "Calls");
        assert!(page.texts(NAMES)[0] == "next_random" && page.text("[aria-sort=descending]") == "Calls");

        page.click(NAMES, "look_up");
        assert_eq!(page.text("#annotated [aria-pressed=true] .name"), "look_up");
        assert!(page.text("#listing").contains("if (id == STALE_AT)") && page.text("#listing").contains("taken 1 "));

        let background = "getComputedStyle(document.body).backgroundColor";
        let first = page.eval(background);
        page.click("#scheme", "");
        assert_ne!(page.eval(background), first);
    });
}

#[test]
#[ignore = "needs Chromium"]
fn the_keyboard_alone_searches_zooms_and_sorts() {
    let counts = truth::instructions_by_function("pt-demo");
    let tab_to = |page: &mut Browser, selector: &str| {
        let mut press = |_| {
            page.press("Tab");
            page.eval(&format!("document.activeElement.matches('{selector}')")) == true
        };
        assert!((0..20).any(&mut press), "Tab does not reach {selector}");
    };
    browse(&trace("pt-demo"), "", |page| {
        page.press("/ F i b");
        assert_eq!(page.texts(NAMES), ["fibonacci"]);
        let share = 100.0 * counts["fibonacci"] as f64 / counts.values().sum::<u64>() as f64;
        assert!(page.text("#matches").starts_with(&format!("{share:.1}%")));
        assert!(page.texts(".frame.match").contains(&"fibonacci".into()));
        assert!(!page.texts(".frame:not(.match)").contains(&"fibonacci".into()));
        page.press("Escape");
        assert_eq!(page.texts(NAMES).len(), counts.len());

        tab_to(page, "#lanes");
        page.press("End");
        assert!(page.text("#activity-readout").starts_with("CPU 0at "));
        page.press("ArrowDown");
        assert!(page.text("#activity-readout").starts_with("CPU 1at "));

        tab_to(page, "#flame");
        page.press("ArrowDown ArrowDown ArrowDown ArrowDown");
        assert_eq!(page.text("#flame-readout strong"), "look_up");
        page.press("ArrowRight Enter");
        assert_eq!(page.texts(".frame:not(.outer)")[0], "execute");
        page.press("ArrowUp");
        assert!(
            page.text("#flame-readout").starts_with("handle_request")
                && page.text("#flame-readout").contains("200 calls")
        );
        page.press("Escape");
        assert_eq!(page.texts(".frame.outer"), ["all"]);

        tab_to(page, "#table th button");
        page.press("Enter");
        assert!(page.texts(NAMES).iter().eq(counts.keys()));
    });
}

#[test]
#[ignore = "needs Chromium"]
fn a_symbol_stays_text_in_the_page() {
    browse(marked_up().path(), "", |page| {
        for place in [".frame", NAMES, "#annotated .name"] {
            assert!([MARKUP, COMMENT].iter().all(|name| page.texts(place).contains(&name.to_string())), "{place}");
        }
        page.click(".frame", MARKUP);
        page.click("#grouping button", "Threads");
        page.click("#annotated button", "main");
        for place in ["#title", "#flame-readout", ".lane-name", "#listing"] {
            assert!(page.text(place).contains(MARKUP), "{place}");
        }
        page.press("/ < b >");
        assert_eq!(page.texts(NAMES), [MARKUP]);
        assert_eq!(page.eval("document.querySelectorAll('b').length"), 0);
    });
}

#[test]
#[ignore = "needs Chromium"]
fn every_kind_of_recording_fits_a_narrow_window() {
    for (name, words, verdict) in [
        ("pt-multi", "", "9 gaps"),
        ("pt-kernel", "", "Complete"),
        ("etm-thumb", "", "Complete"),
        ("pt-demo", "--tid 7", "Nothing ran"),
    ] {
        browse(&trace(name), words, |page| {
            assert_eq!(page.text("#verdict-word"), verdict, "{name}");
            page.resize(380);
            page.press("Tab");
            assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{name}");
        });
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_browser_notices_errors_and_requests() {
    let file = NamedTempFile::with_suffix(".html").unwrap();
    fs::write(file.path(), "<link rel=icon href=data:,><img src=absent.png><script>absent()</script>").unwrap();
    let complaints = Browser::open(file.path(), 800).complaints();
    for method in ["Network.requestWillBeSent", "Runtime.exceptionThrown"] {
        assert!(complaints.iter().any(|event| event["method"] == method), "{complaints:?}");
    }
}
