//! Source lines, source text and inlined functions.

use crate::support::command::{on, refusal, run, text, trace};

const DEMO_SOURCE: &str = include_str!("../../traces/src/demo.c");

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
fn source_lines_need_an_address() {
    assert!(refusal(&mut on(&trace("pt-demo"), "script -F sym,srcline")).contains("need ip"));
}
