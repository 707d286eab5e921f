//! Counts by function where blocks and functions do not line up.

use unspool_testkit::perf_data::PerfData;

use super::case::Case;

/// `head` runs into `body` within one block, `spin` loops to its own entry, and `tail` is entered by a jump.
fn case() -> Case {
    let mut case = Case::user(
        "main: call head; call spin; call head; jmp tail
         head: nop; nop; body: nop; ret
         spin: nop; jcc spin; ret
         tail: nop; syscall",
        PerfData::per_cpu(),
    );
    // The times fall before the last instruction of the block that straddles, and of one that loops.
    case.trace("sync(main,100) tsc(200) tnt(TT) tsc(300) tnt(TNTT) pgd");
    case
}

#[test]
fn a_flat_report_gives_each_instruction_and_entry_to_its_function() {
    let rows = case().output("report -q --sort sym");
    let figures = |row: &str| {
        let words: Vec<_> = row.split_whitespace().collect();
        format!("{} {} {}", words[words.len() - 1], words[1], words[2])
    };
    let mut rows: Vec<_> = rows.lines().filter(|row| !row.is_empty()).map(figures).collect();
    rows.sort();
    assert_eq!(rows, ["body 4 2", "head 4 2", "main 4 1", "spin 7 1", "tail 2 1"]);
}

#[test]
fn so_do_whole_stacks() {
    let folded = |weight: &str| case().output(&format!("profile --format folded -o - --weight {weight}"));
    assert_eq!(
        folded("instructions"),
        "demo;main 4\ndemo;main;head 4\ndemo;main;body 4\ndemo;main;spin 7\ndemo;tail 2\n"
    );
    assert_eq!(folded("calls"), "demo;main 1\ndemo;main;head 2\ndemo;main;body 2\ndemo;main;spin 1\ndemo;tail 1\n");
}
