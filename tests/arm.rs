//! The commands on Arm CoreSight recordings and snapshots.

mod support;

mod arm {
    mod breaks;
    mod case;
    mod clocks;
    mod kernel;
    mod order;
    mod stacks;
    mod untimed;
}

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use support::command::{Printed, on, refusal, run, text, trace, unspool};
use tempfile::TempDir;

const RECORDINGS: [&str; 3] = ["etm-demo", "ete-cpu", "etm-thumb"];

/// The command with `words`, on a file or a snapshot.
fn reading(input: &Path, words: &str) -> Command {
    let mut command = unspool();
    command.args(words.split(' ')).arg("-i").arg(input);
    command
}

fn once(name: &str, words: &str) -> String {
    run(&mut on(&trace(name), words)).out
}

fn rows(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

fn truth(name: &str) -> String {
    fs::read_to_string(trace(name).join("truth.txt")).unwrap()
}

fn total(name: &str, key: &str) -> usize {
    rows(&truth(name)).iter().find(|row| row[0] == key).unwrap()[1].parse().unwrap()
}

#[test]
fn every_thread_runs_its_true_path() {
    for name in RECORDINGS {
        let Printed { out: text, err: notes } = run(&mut on(&trace(name), "script --itrace=i1i -F tid,ip"));
        let mut hashes = BTreeMap::new();
        for row in rows(&text) {
            let hash = hashes.entry(row[0]).or_insert(0xcbf2_9ce4_8422_2325_u64);
            *hash = (*hash ^ u64::from_str_radix(row[1], 16).unwrap()).wrapping_mul(0x100_0000_01b3);
        }
        let truth = truth(name);
        let threads = rows(&truth).into_iter().filter(|row| row[0] == "thread");
        let expected = threads.map(|row| (row[1], u64::from_str_radix(row[5], 16).unwrap())).collect();
        assert_eq!((hashes, notes.as_str()), (expected, ""), "{name}");
    }
}

#[test]
fn the_output_is_the_same_for_any_threads_and_segments() {
    for name in RECORDINGS {
        for view in ["--itrace=be -F +flags --ns", "--itrace=i97ig", "--itrace=i1usT --ns", "--itrace=bZ"] {
            assert!(!text(&trace(name), &format!("script {view}")).is_empty(), "{name} {view}");
        }
    }
}

#[test]
fn system_calls_end_the_trace() {
    let text = once("etm-thumb", "script --itrace=b -F flags,ip");
    let count = |flags: &str| text.lines().filter(|line| line.contains(flags)).count();
    // As in perf, the end of the stream makes no branch, so the last call, `exit`, has none.
    assert_eq!(count("tr end  syscall"), total("etm-thumb", "system_calls") - 1);
    assert_eq!(count("tr strt"), count("tr end") + 1);
}

#[test]
fn a_period_of_time_samples_once_in_each() {
    let times = |letters: &str| -> Vec<u64> {
        let text = once("etm-demo", &format!("script --itrace={letters}T -C 0 --ns -F time"));
        rows(&text).iter().map(|row| row[0].replace(['.', ':'], "").parse().unwrap()).collect()
    };
    let (all, sampled) = (times("i1i"), times("i2us"));
    let mut firsts = all.clone();
    firsts.dedup_by_key(|time| *time / 2000);
    assert!(all.is_sorted() && sampled.len() > 5);
    assert_eq!(sampled, firsts);
}

#[test]
fn a_quick_decode_is_refused() {
    assert!(refusal(&mut on(&trace("etm-demo"), "script --itrace=iq")).contains("only for Intel PT"));
}

#[test]
fn cycle_counts_give_an_ipc() {
    // The simulated core runs an instruction in each cycle.
    let text = once("ete-cpu", "script --itrace=i5000iA -F ip,ipc");
    let ratios: Vec<f64> = rows(&text).iter().map(|row| row[2].parse().unwrap()).collect();
    assert!(ratios.len() > 20 && ratios.iter().all(|ratio| (0.8..1.5).contains(ratio)), "{text}");
}

#[test]
fn call_stacks_do_not_drift() {
    let text = once("etm-demo", "script --itrace=i50ig64 -F ip,sym --no-inline");
    let chains: Vec<Vec<&str>> =
        text.split("\n\n").map(|chain| rows(chain.trim()).iter().map(|row| row[1]).collect()).collect();
    let is_sound = |chain: &Vec<&str>| chain.iter().filter(|name| **name == "_start").count() == 1;
    assert!(chains.len() > 900 && chains.iter().filter(|chain| !chain.is_empty()).all(is_sound), "{text}");
}

#[test]
fn a_cut_file_gives_the_start_of_the_flow() {
    let (scratch, bytes) = (TempDir::new().unwrap(), fs::read(trace("etm-thumb").join("perf.data")).unwrap());
    let path = scratch.path().join("cut.data");
    fs::write(&path, &bytes[..bytes.len() * 3 / 5]).unwrap();
    let view = "script --itrace=i1i -F ip";
    let Printed { out: part, err: notes } =
        run(reading(&path, view).arg("--symfs").arg(trace("etm-thumb").join("root")));
    let whole = once("etm-thumb", view);
    assert!(part.len() > whole.len() / 4 && whole.starts_with(&part) && notes.contains("cut short"), "{notes}");
}

#[test]
fn dump_lists_every_byte_of_either_architecture() {
    for (name, first) in [("ete-cpu", "ASYNC"), ("pt-demo", "PSB")] {
        let text = once(name, "dump");
        let (headings, packets): (Vec<&str>, _) =
            text.lines().filter(|line| line.starts_with('.')).partition(|line| line.contains("..."));
        let stated: usize =
            headings.iter().map(|line| line.rsplit(' ').nth(1).unwrap().parse::<usize>().unwrap()).sum();
        let listed: usize = packets.iter().map(|line| line[13..61].split_whitespace().count()).sum();
        assert!(
            stated == listed && packets[0].ends_with(first) && !text.contains("BAD") && !text.contains("Bad"),
            "{name}"
        );
        let with_records = once(name, "script -D");
        assert!(with_records.strip_suffix(&text).unwrap().contains("PERF_RECORD_MMAP2"), "{name}");
    }
    assert_eq!(total("ete-cpu", "aux_records"), once("ete-cpu", "dump").matches("ETE Trace data").count());
}

fn snapshot(edit: impl Fn(&str) -> String) -> TempDir {
    let scratch = TempDir::with_prefix("a snapshot").unwrap();
    for (name, bytes) in unspool_testkit::snapshot::files(edit) {
        fs::write(scratch.path().join(name), bytes).unwrap();
    }
    scratch
}

fn path_of(snapshot: &TempDir, more: &str) -> String {
    let text = run(&mut reading(snapshot.path(), &format!("script --itrace=i1i -F cpu,ip{more}"))).out;
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

const SNAPSHOT_PATH: &str = "[000] 1000 [000] 1004 [000] 1008 [000] 1000 [001] 1000 [001] 1004";

#[test]
fn each_core_and_security_state_of_a_snapshot_has_its_own_memory() {
    assert_eq!(path_of(&snapshot(str::to_owned), ""), SNAPSHOT_PATH);
}

#[test]
fn after_a_mismatch_a_snapshot_waits_for_the_next_address() {
    let snapshot = snapshot(str::to_owned);
    // udf; nop; b . The first run of the first core cannot have passed the UDF.
    fs::write(snapshot.path().join("code.bin"), [0, 0xd503_201f_u32, 0x1400_0000].map(u32::to_le_bytes).concat())
        .unwrap();
    assert_eq!(path_of(&snapshot, ""), "[000] 1000 [001] 1000 [001] 1004");
    assert!(run(&mut reading(snapshot.path(), "summary")).err.contains("1 gap: the trace does not match the code"));
}

#[test]
fn a_snapshot_may_be_written_as_on_windows() {
    let windows = |text: &str| {
        format!("\u{feff}; note\n{}", text.replace("name=", "Name = ").replace("[regs]", "[REGS]"))
            .replace('\n', "\r\n\r\n")
    };
    assert_eq!(path_of(&snapshot(windows), ""), SNAPSHOT_PATH);
}

#[test]
fn a_trace_id_chooses_a_source() {
    let snapshot = snapshot(str::to_owned);
    assert_eq!(path_of(&snapshot, " --trace-id 0x11"), "[001] 1000 [001] 1004");
    assert!(refusal(&mut reading(snapshot.path(), "summary --trace-id 5")).contains("has 0x10, 0x11"));
}

#[test]
fn faults_in_a_snapshot_are_named() {
    let edited = |from: &str, to: &str| snapshot(|text| text.replace(from, to));
    let notes = run(&mut reading(edited("TRCCONFIGR=0x1", "TRCCONFIGR=0x30007").path(), "summary")).err;
    assert!(notes.contains("etm0.ini") && notes.contains("data trace is not supported"), "{notes}");
    for (from, to, named) in [
        ("etm1=ETB", "etm1=ETR", "etm1=ETR is skipped: no buffer"),
        ("name=cpu1", "name=cpu9", "cpu1=etm1 is skipped: no core"),
        ("code.bin", "lost.bin", "file=lost.bin is skipped"),
    ] {
        let notes = run(&mut reading(edited(from, to).path(), "summary")).err;
        assert!(notes.contains(named), "{notes}");
    }
    for (from, to, named) in [
        ("=ETB\nfile", "=\nfile", "name=: the value is missing"),
        ("0x488", "48B", "trcidr2=48B: this is no number"),
        ("=coresight", "=stm", "format=stm"),
        ("TRCIDR0", "TRCIDR9", "no `TRCIDR0` under [regs]"),
        ("=trace.bin", "=lost.bin", "lost.bin"),
    ] {
        let message = refusal(&mut reading(edited(from, to).path(), "summary"));
        assert!(message.contains(named), "{message}");
    }
}
