//! Recordings of samples alone, with stacks that were copied for unwinding.

mod support;

use std::fs;

use support::command::{on, refusal, run, trace, unspool};
use tempfile::TempDir;
use unspool_testkit::perf_data::fields;

const MAIN: u64 = 0x5555_5555_5000;

/// As `perf record --call-graph dwarf` writes it, in the pipe form: one sample in `main`, with an empty call chain.
fn dwarf_samples() -> TempDir {
    // IP, TID, CALLCHAIN, REGS_USER and STACK_USER.
    const SAMPLE_TYPE: u64 = 0x3023;
    const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    let attr = fields().u32s(&[0, 128]).u64s(&[0, 1000, SAMPLE_TYPE, 0, EXCLUDE_CALLCHAIN_USER, 0, 0, 0, 0, 1 << 8, 8]);
    let records = [
        fields().bytes(b"PERFILE2").u64s(&[16]).0,
        attr.u64s(&[0; 4]).u64s(&[1]).record(64, 0),
        fields().u32s(&[7, 7]).u64s(&[MAIN, 0x1000, 0x1000]).text("/usr/bin/demo").record(1, 2),
        fields().u64s(&[MAIN]).u32s(&[7, 7]).u64s(&[0, 2, MAIN, 8, 0, 8]).record(9, 2),
    ];
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("perf.data"), records.concat()).unwrap();
    std::os::unix::fs::symlink(trace("pt-demo").join("root"), folder.path().join("root")).unwrap();
    folder
}

#[test]
fn a_sample_keeps_its_place_and_its_callers_are_said_to_be_missing() {
    let case = dwarf_samples();
    for (words, shows_callers) in [
        ("script -F ip,sym", true),
        ("script -F ip,sym -G", false),
        ("report --children", true),
        ("report --no-children -g none", false),
    ] {
        let printed = run(&mut on(case.path(), words));
        assert!(printed.out.contains(" main"), "{words}: {}", printed.out);
        assert_eq!(printed.err.contains("callers in user space are missing"), shows_callers, "{words}");
    }
    assert!(
        run(&mut on(case.path(), "script -F ip,sym --json")).out.contains(r#""callchain":[{"ip":"0x555555555000""#)
    );
}

#[test]
fn commands_that_need_a_trace_say_that_there_is_none() {
    let case = dwarf_samples();
    for words in ["annotate", "annotate main", "calls main"] {
        assert!(refusal(&mut on(case.path(), words)).contains("has no trace"), "{words}");
    }
    for options in [&[][..], &["--first-divergence"]] {
        let mut diff = unspool();
        diff.arg("diff").args([trace("pt-demo").join("perf.data"), case.path().join("perf.data")]).args(options);
        assert!(refusal(&mut diff).contains(&format!("{}/perf.data has no trace", case.path().display())));
    }
}
