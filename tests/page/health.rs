//! What the page says of what it lacks.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::command::{on, once, run, trace};
use crate::{ORDERS, data, grouped, in_each_browser, items, page, page_file, sum};

#[test]
fn only_the_gaps_of_the_selected_times_are_reported() {
    let case = trace("pt-multi");
    let errors = once(&case, "script --itrace=e");
    let times = errors.lines().filter_map(|line| line.split_once(" time ")?.1.split(' ').next());
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    assert_eq!(times.len(), 9);
    let nanosecond_before = |time: &str| {
        let time = time.replace('.', "").parse::<u64>().unwrap() - 1;
        format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000)
    };
    for count in [0, 3] {
        let words = format!("--time ,{}", nanosecond_before(times[count]));
        assert_eq!(data(&page(&case, &words))["summary"]["errors"], count);
        let said = run(&mut on(&case, &format!("report --html - {words}"))).err;
        assert!(if count == 0 { said.is_empty() } else { said.starts_with("unspool: 3 gaps") }, "{said}");
    }
}

#[test]
fn all_totals_are_of_the_selected_code() {
    let whole = data(&page(&trace(ORDERS), ""));
    let own = items(&whole["functions"]).find(|function| function[0] == "memcmp").unwrap()[3].as_u64().unwrap();
    let data = data(&page(&trace(ORDERS), "-S memcmp"));
    assert!(data["summary"]["instructions"] == own && data["summary"]["branches"].is_null());
    let sums: Vec<_> = items(&data["activity"]["groups"]).map(|group| sum(&group["lanes"], "instructions")).collect();
    assert_eq!(sums, [own; 2]);
}

/// A recording with an empty root.
fn without_code(name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::copy(trace(name).join("perf.data"), folder.path().join("perf.data")).unwrap();
    fs::create_dir_all(folder.path().join("root/usr/bin")).unwrap();
    folder
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn missing_code_missing_symbols_and_options_are_explained() {
    let (missing, stripped) = (without_code("pt-multi"), without_code(ORDERS));
    let [from, to] = [&trace(ORDERS), stripped.path()].map(|case| case.join("root/usr/bin/orders"));
    run(Command::new("objcopy").arg("--strip-all").args([from, to]));
    let [missing, stripped] = [missing, stripped].map(|case| page_file(case.path(), ""));
    let [selected, nothing] = ["-S memcmp --tid 4001", "--time 1,2"].map(|words| page_file(&trace(ORDERS), words));
    let own = data(&fs::read_to_string(&selected).unwrap())["summary"]["instructions"].as_u64().unwrap();
    in_each_browser(|page| {
        page.open(missing.path());
        assert_eq!(page.text("#verdict-word"), "Nothing could be decoded");
        assert_eq!(page.text("#losses").matches("--search-dir").count(), 1);
        assert!(page.texts("#losses ul li").len() == 2 && !page.text("#activity-about").contains("no time"));

        page.open(stripped.path());
        assert_eq!(page.text("#verdict-word"), "Symbols are missing");
        assert!(page.text("#losses").contains("orders (100.0%)") && page.text("#losses").contains("-dbgsym"));
        assert!(page.texts("#figures dt").starts_with(&["start to end".into(), "traced".into()]));
        assert!(page.text("#notes").contains("Traced time is summed over all CPUs"));

        page.open(selected.path());
        assert_eq!(page.text("#notes code"), "--tid 4001 --symbols memcmp");
        assert!(page.texts("#figures dd").contains(&grouped(own)) && !page.text("#figures").contains("branches"));

        page.open(nothing.path());
        assert_eq!(page.text("#verdict-word"), "Nothing was selected");
    });
}
