//! Trace without times, and the records around it.

use std::fs;

use tempfile::TempDir;
use unspool_testkit::perf_data::PerfData;

use crate::support::command::{on, run, text, trace};

const RAW: u64 = 0x100;
const COLLISION: u64 = 8;

/// A thread called `old` that has `/a` at 0x1000 and is being traced.
fn started() -> PerfData {
    let mut data = PerfData::per_thread();
    data.is_ete = true;
    data.task(7, 7).comm("old").mmap2(0x1000, 0x1000, 0, "/a").itrace_start();
    data
}

/// Adds one fragment, which syncs at each address and takes the branch there.
fn fragment<'a>(data: &'a mut PerfData, addresses: &[u16], flags: u64) -> &'a mut PerfData {
    let visit = |address: &u16| {
        let packets =
            [0x80, 0x01, 0x00, 0x04, 0x82, (address >> 2 & 0x7f) as u8, (address >> 9) as u8, 0, 0, 0x30, 0xf7];
        [&[0; 11][..], &packets, &[0x70; 2]].concat()
    };
    let trace: Vec<u8> = addresses.iter().flat_map(visit).collect();
    data.aux(trace.len() as u64, RAW | flags).auxtrace(&trace)
}

/// Every instruction of `/a` and `/b` is `b .`, and `/demo` is an ELF file.
fn case(data: &PerfData) -> TempDir {
    let (folder, code) = (TempDir::new().unwrap(), 0x1400_0000_u32.to_le_bytes().repeat(0x800));
    let demo = fs::read(trace("etm-demo").join("root/usr/bin/demo")).unwrap();
    fs::create_dir(folder.path().join("root")).unwrap();
    for (name, bytes) in [("perf.data", &data.file()), ("root/a", &code), ("root/b", &code), ("root/demo", &demo)] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

/// Each instruction as `COMM ADDRESS (FILE)`, and each gap as its address.
fn flow(data: &PerfData) -> String {
    let line = |line: &str| match line.split_once(" ip ") {
        Some((_, gap)) => format!("gap {}", gap.split(' ').next().unwrap()),
        None => line.split_whitespace().collect::<Vec<_>>().join(" "),
    };
    text(case(data).path(), "script --itrace=i1ie -F comm,ip,dso").lines().map(line).collect::<Vec<_>>().join(", ")
}

#[test]
fn trace_from_before_an_exec_has_the_earlier_program() {
    let mut data = started();
    fragment(data.exec("new").mmap2(0x5000, 0x1000, 0, "/b"), &[0x1000, 0x1004, 0x5000, 0x5004], 0);
    fragment(&mut data, &[0x5000, 0x1000], 0);
    assert_eq!(flow(&data), "old 1000 (/a), old 1004 (/a), new 5000 (/b), new 5004 (/b), new 5000 (/b), gap 0x1000");
}

#[test]
fn an_address_with_other_code_in_one_fragment_is_a_gap() {
    let mut replaced = started();
    replaced.mmap2(0x1000, 0x2000, 0, "/b");
    let mut restored = started();
    restored.mmap2(0x1000, 0x2000, 0, "/b").mmap2(0x1000, 0x1000, 0, "/a");
    let mut executed = started();
    executed.exec("old").mmap2(0x1000, 0x2000, 0, "/b");
    for (mut data, last) in [(replaced, "/b"), (restored, "/a"), (executed, "/b")] {
        fragment(fragment(&mut data, &[0x1000, 0x2000, 0x1000], 0), &[0x1000], 0);
        assert_eq!(flow(&data), format!("gap 0x1000, old 2000 (/b), gap 0x1000, old 1000 ({last})"));
        assert!(run(&mut on(case(&data).path(), "summary")).err.contains("2 gaps: an address had other code"));
    }
}

#[test]
fn the_same_code_again_is_no_other() {
    let mut data = started();
    fragment(data.mmap2(0x1000, 0x2000, 0, "/a").exec("new").mmap2(0x1000, 0x1000, 0, "/a"), &[0x1000], 0);
    assert_eq!(flow(&data), "new 1000 (/a)");
}

#[test]
fn what_was_mapped_only_while_nothing_was_traced_does_not_count() {
    let mut asleep = started();
    fragment(fragment(&mut asleep, &[0x1000], 0).mmap2(0x1000, 0x1000, 0, "/b").itrace_start(), &[0x1000], 0);
    assert_eq!(flow(&asleep), "old 1000 (/a), old 1000 (/b)");

    let mut launched = started();
    launched.enable_on_exec = true;
    fragment(launched.exec("new").mmap2(0x1000, 0x1000, 0, "/b"), &[0x1000], 0);
    assert_eq!(flow(&launched), "new 1000 (/b)");
}

#[test]
fn room_that_a_loader_reserved_had_no_code() {
    let mut data = started();
    data.mmap2(0x4000, 0x8000, 0, "/demo").mmap2(0x6000, 0x1000, 0, "/b");
    fragment(data.mmap2(0xc000, 0x1000, 0, "//anon").mmap2(0xc000, 0x1000, 0, "/b"), &[0x6000, 0xc000], 0);
    assert_eq!(flow(&data), "old 6000 (/b), old c000 (/b)");
}

#[test]
fn a_trbe_that_filled_up_has_lost_trace() {
    for (flags, status) in [(0, 0), (COLLISION, 3)] {
        let mut data = started();
        fragment(fragment(&mut data, &[0x1000], flags), &[0x1000], 0);
        let output = on(case(&data).path(), "summary --strict").output().unwrap();
        let is_told =
            String::from_utf8_lossy(&output.stderr).contains("1 gap: trace was lost because its buffer was full");
        assert_eq!((output.status.code(), is_told), (Some(status), status != 0));
    }
}
