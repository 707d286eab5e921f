//! What people type because perf takes it.

mod support;

use std::fs;

use support::command::{once, run, trace, unspool};

#[test]
fn other_spellings_mean_the_same() {
    let case = trace("pt-demo");
    for (habit, usual) in [
        ("report --comm demo --dso demo", "report --comms demo --dsos demo"),
        ("annotate --stdio main", "annotate main"),
    ] {
        assert_eq!(once(&case, habit), once(&case, usual));
    }
    let records = once(&case, "script -D --no-itrace");
    assert!(records.contains("PERF_RECORD_MMAP") && !records.contains("PSB"), "{records}");
}

#[test]
fn a_recording_needs_no_flag() {
    let case = trace("pt-demo");
    for words in ["summary", "calls main", "annotate"] {
        let mut command = unspool();
        command.args(words.split(' ')).arg(case.join("perf.data")).arg("--symfs").arg(case.join("root"));
        assert_eq!(run(&mut command).out, once(&case, words));
    }
}

#[test]
fn a_separator_parts_columns_and_no_name() {
    let report = once(&trace("spike"), "report -q -t , --sort srcfile,sym");
    let rows = Vec::from_iter(report.lines().filter(|line| !line.is_empty()).map(|row| Vec::from_iter(row.split(','))));
    assert!(rows.iter().all(|row| row.len() == 4), "{report}");
    assert_eq!(
        [rows[0][2].trim(), rows[0][3]],
        ["spike.cc", "[.] ex::next_order(unsigned int. unsigned int&) (inlined)"]
    );
}

#[test]
fn the_cache_is_where_perfs_configuration_says() {
    let (case, home) = (trace("pt-demo"), tempfile::tempdir().unwrap());
    let listed = once(&case, "buildid-list");
    let id = listed.lines().find(|line| line.ends_with("/usr/bin/demo")).unwrap().split(' ').next().unwrap();
    let entry = home.path().join("my cache/usr/bin/demo").join(id);
    fs::create_dir_all(&entry).unwrap();
    fs::copy(case.join("root/usr/bin/demo"), entry.join("elf")).unwrap();
    let settings = format!("[buildid]\r\n\tdir = {}\r\n", home.path().join("my cache").display());
    fs::write(home.path().join(".perfconfig"), settings).unwrap();
    let shown = run(unspool().env("HOME", home.path()).args(["calls", "main", "-i"]).arg(case.join("perf.data")));
    assert!(shown.out.starts_with("main: 1 call"));
}
