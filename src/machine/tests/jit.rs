//! JIT code from jitdump files, and its names from perf maps.

use tempfile::tempdir;
use unspool_flow::Address;
use unspool_testkit::elf_file::write;
use unspool_testkit::jit_file::JitFile;

use super::Replay;
use crate::dso::tests::symfs;
use crate::recording::testing::PerfData;

const DUMP: &str = "/home/me/jit-7.dump";

fn recording() -> PerfData {
    let mut data = PerfData::per_cpu();
    data.task(7, 7).at(100).mmap2(0x9000, 0x1000, 0, DUMP).at(110).mmap2(0x1000, 0x2000, 0x1000, "//anon");
    // Changing the protection of a page maps it again.
    data.at(400).mmap2(0x1000, 0x1000, 0x1000, "//anon").at(900).trace(&[0; 8]);
    data
}

/// Its clock is `ahead` of the recording's.
fn dump(ahead: u64, uses_tsc: bool) -> JitFile {
    (JitFile::new(ahead + 100, uses_tsc).lines(0x1000, &[(0x1000, 3, b"a.js"), (0x1002, 4, b"\xff")]))
        .load(ahead + 200, 1, 0x1000, "first", &[1, 1, 1, 1])
        .moved(ahead + 250, 1, 0x1000, 0x2000, 4)
        .load(ahead + 300, 2, 0x1000, "second", &[2, 2])
}

fn replay(dump: &[u8]) -> Replay {
    let root = tempdir().unwrap();
    write(root.path().join(&DUMP[1..]), dump);
    Replay::with(&recording(), symfs(root.path()))
}

#[test]
fn code_is_replaced_at_its_time() {
    let replay = replay(&dump(0, true).0);
    let code = [150, 299, 300, 500].map(|time| replay.code(7, 0x1000, time, 2));
    assert_eq!(code, [[1, 1], [1, 1], [2, 2], [2, 2]]);
    assert_eq!(replay.place(7, 0x2001, 500), format!("first+0x1 ({DUMP})"));
    assert_eq!(replay.place(7, 0x1004, 500), "0x1004 (/tmp/perf-7.map)");
    assert_eq!(replay.machine.space(replay.thread(7, 299), replay.at(299)).until, replay.at(300));
    assert!(replay.machine.warnings().is_empty());
}

#[test]
fn on_another_clock_code_is_unknown_around_the_time_of_its_replacement() {
    const MS: u64 = 1_000_000;
    let load = |dump: JitFile, (code, time): (u8, u64)| dump.load(5000 + time * MS, code.into(), 0x1000, "f", &[code]);
    let replay = replay(&[(1, 1), (2, 100), (3, 200), (4, 205)].into_iter().fold(JitFile::new(5000, false), load).0);
    let code = [80, 95, 105, 120, 195, 212, 220].map(|time| replay.code(7, 0x1000, time * MS, 1));
    assert_eq!(code, [&[1][..], &[], &[], &[2], &[], &[], &[4]]);
    assert!(replay.machine.warnings()[0].contains("its clock is not the recording's"));
}

#[test]
fn the_bounds_of_the_trace_keep_their_records() {
    let Replay { recording, .. } = replay(&dump(0, true).0);
    let bound = recording.trace.unwrap().streams[0].bounds[0];
    assert_eq!(recording.sideband.kind(bound.moment.0 as usize), crate::recording::kind::AUX);
    assert_eq!((recording.sideband.len(), recording.sideband.iter().count()), (5, 4));
}

#[test]
fn moved_code_keeps_its_lines() {
    let replay = replay(&dump(0, true).0);
    let lines = [0x2001, 0x2002, 0x1000].map(|address| {
        let location = replay.machine.locate(replay.thread(7, 500), Address(address), replay.at(500)).unwrap();
        replay.machine.dso(location.dso).line(location.offset).map(|line| format!("{}:{}", line.file, line.line))
    });
    assert_eq!(lines, [Some("a.js:3".to_owned()), Some("a.js:4".to_owned()), None]);
}

#[test]
fn a_cut_dump_gives_what_came_before_the_cut() {
    let whole = dump(0, true).0;
    let replay = replay(&whole[..whole.len() - 1]);
    assert_eq!(replay.code(7, 0x2000, 500, 4), [1; 4]);
    assert!(replay.machine.warnings()[0].contains("is cut or damaged"));
}

#[test]
fn names_without_bytes_are_explained() {
    let root = tempdir().unwrap();
    let replay = Replay::with(&recording(), symfs(root.path()));
    assert!(replay.problem(7, 0x1000).contains("anonymous memory"));
    assert!(replay.machine.warnings()[0].starts_with(&format!("{DUMP}: not found")));
    write(root.path().join("tmp/perf-7.map"), "1000 10 interpreter stub\n");
    let replay = Replay::with(&recording(), symfs(root.path()));
    assert_eq!(replay.place(7, 0x1004, 500), "interpreter stub+0x4 (/tmp/perf-7.map)");
    assert!(replay.problem(7, 0x1000).contains("names the JIT code but does not hold its bytes"));
}
