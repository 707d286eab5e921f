//! Narrowing the page to a lane and a span of time, against `report` and `calls` with the same choice.

use std::collections::BTreeMap;
use std::process::Command;

use tempfile::TempDir;

use crate::support::browser::Browser;
use crate::support::command::{once, run, trace, unspool};
use crate::support::truth::truth;
use crate::{ORDERS, browse, data, grouped, items, page};

/// What a function ran itself, and its percentage of all instructions with its callees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct FunctionFigures {
    instructions: f64,
    calls: f64,
    nanoseconds: f64,
    with_callees: f64,
}

/// By full name.
type Figures = BTreeMap<String, FunctionFigures>;

fn figures(rows: impl Iterator<Item = (String, [f64; 4])>) -> Figures {
    let mut sums = Figures::new();
    for (name, [with_callees, instructions, calls, nanoseconds]) in rows {
        let sum = sums.entry(name.trim_end_matches(" (inlined)").into()).or_default();
        sum.instructions += instructions;
        sum.calls += calls;
        sum.nanoseconds += nanoseconds;
        sum.with_callees += with_callees;
    }
    sums
}

fn of_report(words: &str) -> Figures {
    let text = once(&trace(ORDERS), &format!("report -q --sort sym --children -g none {words}"));
    figures(text.lines().filter_map(|line| {
        let (numbers, name) = line.split_once("[.] ")?;
        let numbers: Vec<f64> =
            numbers.split_whitespace().map(|it| it.trim_end_matches('%').parse().unwrap()).collect();
        Some((name.trim_end().into(), [0, 2, 3, 4].map(|column| numbers[column])))
    }))
}

fn of_table(page: &mut Browser) -> Figures {
    while !page.texts("#more").is_empty() {
        page.click("#more", "");
    }
    let number = "parseFloat(cell.firstChild.data.replaceAll(',', '')) * (cell.textContent.endsWith('µs') ? 1000 : 1)";
    let numbers = format!("[3, 2, 4, 5].map((index) => it.cells[index]).map((cell) => {number})");
    let rows = page.map("#table-body tr", &format!("[it.querySelector('.name').title, {numbers}]"));
    let mut figures = figures(serde_json::from_value::<Vec<_>>(rows).unwrap().into_iter());
    let total = total(&figures) as f64;
    figures.values_mut().for_each(|row| row.with_callees *= 100.0 / total);
    figures
}

fn total(figures: &Figures) -> u64 {
    figures.values().map(|row| row.instructions as u64).sum()
}

/// Counts are the same. Shares and times are rounded, each in its own way.
#[track_caller]
fn assert_same(found: &Figures, wanted: &Figures) {
    for name in wanted.keys().chain(found.keys()) {
        let [found, wanted] = [found, wanted].map(|rows| rows.get(name).copied().unwrap_or_default());
        let agree = (found.instructions, found.calls) == (wanted.instructions, wanted.calls)
            && (found.with_callees - wanted.with_callees).abs() < 0.02
            && (found.nanoseconds - wanted.nanoseconds).abs() <= 10.0 + wanted.nanoseconds / 100.0;
        assert!(agree, "{name} has {found:?}, not {wanted:?}");
    }
}

/// The selecting options of the command that the page offers.
fn offered(page: &mut Browser) -> String {
    let command = page.text("#scope-command");
    let start = ["--time", "--tid", "--cpu"].iter().filter_map(|flag| command.find(flag)).min().unwrap();
    command[start..].trim_end_matches(" --html closer.html").into()
}

/// Returns the instructions that the page shows.
#[track_caller]
fn agrees_with_report(page: &mut Browser, flags: &[&str]) -> u64 {
    let options = offered(page);
    assert_eq!(options.split(' ').step_by(2).collect::<Vec<_>>(), flags);
    let wanted = of_report(&options);
    assert_same(&of_table(page), &wanted);
    let total = total(&wanted);
    page.click(".frame", "all");
    assert!(total != 0 && page.text("#flame-readout").starts_with(&format!("all{} instructions", grouped(total))));
    let (_, handle) = wanted.iter().find(|(name, _)| name.starts_with("exchange::Engine::handle")).unwrap();
    let frames = page.map(".frame[title*='Engine::handle']", "parseFloat(it.style.width)");
    let share = items(&frames).map(|width| width.as_f64().unwrap()).sum::<f64>();
    assert!((share - handle.with_callees).abs() < 0.02, "{options}: {share}");
    total
}

#[test]
fn the_page_of_cxx_is_the_same_every_way_and_has_all_instructions() {
    let data = data(&page(&trace(ORDERS), ""));
    let own: u64 = items(&data["functions"]).map(|function| function[3].as_u64().unwrap()).sum();
    assert!(own == truth(ORDERS, "instructions") && data["summary"]["threads"] == 3);
    for annotation in items(&data["annotations"]) {
        let counted: u64 = items(&annotation["rows"]).filter_map(|row| row["count"].as_u64()).sum();
        assert_eq!(annotation["instructions"], counted);
    }
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn a_span_a_thread_and_a_cpu_have_the_figures_of_the_report() {
    browse(&trace(ORDERS), "", |page| {
        let whole = of_table(page);
        assert_same(&whole, &of_report(""));
        page.drag_over(".lane", "", [0.62, 0.26]);
        assert!(page.text("#activity-readout").contains("orders 400"), "{}", page.text("#activity-readout"));
        let in_span = agrees_with_report(page, &["--time"]);
        assert!(in_span < truth(ORDERS, "instructions") / 2);
        page.click(".lane-name", "CPU 1");
        assert!(agrees_with_report(page, &["--time", "--cpu"]) < in_span);
        page.click("#widen", "");
        assert!(of_table(page) == whole && page.texts("#scope, .narrowed").is_empty());

        page.click("#grouping button", "Threads");
        page.click(".lane-name", "orders 4001");
        assert_eq!(agrees_with_report(page, &["--tid"]), truth(ORDERS, "thread 4001 insns"));
        page.eval("document.getElementById('lanes').focus()");
        page.press("Home Space End ArrowLeft ArrowLeft Enter");
        assert!(page.text("#activity-readout").starts_with("orders 400"));
        agrees_with_report(page, &["--time", "--tid"]);
        page.eval("document.getElementById('lanes').focus()");
        page.press("Escape");
        assert_eq!(of_table(page), whole);
    });
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn the_slowest_call_leads_to_its_moment_and_to_a_command_that_goes_further() {
    let calls = once(&trace(ORDERS), "calls Engine::handle --top 1");
    let slowest: Vec<_> =
        calls.split_once("Slowest:\n").unwrap().1.lines().nth(1).unwrap().split_whitespace().collect();
    let [.., start] = slowest[..6] else { panic!("{calls}") };
    browse(&trace(ORDERS), "", |page| {
        page.click(".mark", "handle");
        let options = offered(page);
        assert!(
            options.starts_with(&format!("--time {start},")) && options.ends_with(slowest[3]),
            "{options}: {calls}"
        );
        assert!(page.text("#scope-advice").contains("no finer steps"));
        assert!(page.text(".frame.current").contains("handle") && page.text("#slowest .quiet").contains(slowest[3]));

        let (folder, program) = (TempDir::new().unwrap(), unspool().get_program().to_owned());
        let script = format!("unspool() {{ \"$0\" \"$@\"; }}; {}", page.text("#scope-command"));
        run(Command::new("sh").args(["-c", &script]).arg(program).current_dir(&folder));
        page.open(&folder.path().join("closer.html"));
        assert!(page.text("#notes").contains(&options));
        assert_same(&of_table(page), &of_report(&options));
    });
}
