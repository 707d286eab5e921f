//! The commands on Arm CoreSight recordings and snapshots.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use tempfile::TempDir;

const RECORDINGS: [&str; 3] = ["etm-demo", "ete-cpu", "etm-thumb"];

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("traces").join(name)
}

fn unspool(arguments: &str, input: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unspool"));
    command.args(arguments.split(' ')).arg("-i").arg(input);
    command
}

fn on(name: &str, arguments: &str) -> Command {
    let mut command = unspool(arguments, &folder(name).join("perf.data"));
    command.arg("--symfs").arg(folder(name).join("root"));
    command
}

/// Standard output and standard error of a command that succeeds.
fn run(command: &mut Command) -> (String, String) {
    let output = command.assert().success().get_output().clone();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn refusal(mut command: Command) -> String {
    String::from_utf8(command.assert().code(1).get_output().stderr.clone()).unwrap()
}

fn rows(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

fn truth(name: &str) -> String {
    fs::read_to_string(folder(name).join("truth.txt")).unwrap()
}

fn total(name: &str, key: &str) -> usize {
    rows(&truth(name)).iter().find(|row| row[0] == key).unwrap()[1].parse().unwrap()
}

#[test]
fn every_thread_runs_its_true_path() {
    for name in RECORDINGS {
        let (text, notes) = run(&mut on(name, "script --itrace=i1i -F tid,ip"));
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
            let whole = run(&mut on(name, &format!("script {view} -j1"))).0;
            let cut = run(on(name, &format!("script {view} -j5")).env("UNSPOOL_SEGMENT_BYTES", "1")).0;
            assert!(!whole.is_empty() && whole == cut, "{name} {view}");
        }
    }
}

#[test]
fn system_calls_end_the_trace() {
    let text = run(&mut on("etm-thumb", "script --itrace=b -F flags,ip")).0;
    let count = |flags: &str| text.lines().filter(|line| line.contains(flags)).count();
    // As in perf, the end of the stream makes no branch, so the last call, `exit`, has none.
    assert_eq!(count("tr end  syscall"), total("etm-thumb", "system_calls") - 1);
    assert_eq!(count("tr strt"), count("tr end") + 1);
}

#[test]
fn a_period_of_time_samples_once_in_each() {
    let times = |letters: &str| -> Vec<u64> {
        let text = run(&mut on("etm-demo", &format!("script --itrace={letters}T -C 0 --ns -F time"))).0;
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
    assert!(refusal(on("etm-demo", "script --itrace=iq")).contains("only for Intel PT"));
}

#[test]
fn cycle_counts_give_an_ipc() {
    // The simulated core runs an instruction in each cycle.
    let text = run(&mut on("ete-cpu", "script --itrace=i5000iA -F ip,ipc")).0;
    let ratios: Vec<f64> = rows(&text).iter().map(|row| row[2].parse().unwrap()).collect();
    assert!(ratios.len() > 20 && ratios.iter().all(|ratio| (0.8..1.5).contains(ratio)), "{text}");
}

#[test]
fn call_stacks_do_not_drift() {
    let text = run(&mut on("etm-demo", "script --itrace=i50ig64 -F ip,sym --no-inline")).0;
    let chains: Vec<Vec<&str>> =
        text.split("\n\n").map(|chain| rows(chain.trim()).iter().map(|row| row[1]).collect()).collect();
    let is_sound = |chain: &Vec<&str>| chain.iter().filter(|name| **name == "_start").count() == 1;
    assert!(chains.len() > 900 && chains.iter().filter(|chain| !chain.is_empty()).all(is_sound), "{text}");
}

#[test]
fn a_cut_file_gives_the_start_of_the_flow() {
    let (scratch, bytes) = (TempDir::new().unwrap(), fs::read(folder("etm-thumb").join("perf.data")).unwrap());
    let path = scratch.path().join("cut.data");
    fs::write(&path, &bytes[..bytes.len() * 3 / 5]).unwrap();
    let view = "script --itrace=i1i -F ip";
    let (part, notes) = run(unspool(view, &path).arg("--symfs").arg(folder("etm-thumb").join("root")));
    let whole = run(&mut on("etm-thumb", view)).0;
    assert!(part.len() > whole.len() / 4 && whole.starts_with(&part) && notes.contains("cut short"), "{notes}");
}

#[test]
fn dump_lists_every_byte_of_either_architecture() {
    for (name, first) in [("ete-cpu", "ASYNC"), ("pt-demo", "PSB")] {
        let text = run(&mut on(name, "dump")).0;
        let (headings, packets): (Vec<&str>, _) =
            text.lines().filter(|line| line.starts_with('.')).partition(|line| line.contains("..."));
        let stated: usize =
            headings.iter().map(|line| line.rsplit(' ').nth(1).unwrap().parse::<usize>().unwrap()).sum();
        let listed: usize = packets.iter().map(|line| line[13..61].split_whitespace().count()).sum();
        assert!(
            stated == listed && packets[0].ends_with(first) && !text.contains("BAD") && !text.contains("Bad"),
            "{name}"
        );
        let with_records = run(&mut on(name, "script -D")).0;
        assert!(with_records.strip_suffix(&text).unwrap().contains("PERF_RECORD_MMAP2"), "{name}");
    }
    assert_eq!(total("ete-cpu", "aux_records"), run(&mut on("ete-cpu", "dump")).0.matches("ETE Trace data").count());
}

/// Two cores that share a formatted buffer. The first has other code at 0x1000 in the Secure state.
fn snapshot(edit: impl Fn(&str) -> String) -> TempDir {
    let scratch = TempDir::with_prefix("a snapshot").unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(scratch.path().join(name), bytes).unwrap();
    let ini = |name: &str, text: &str| write(name, edit(&text.replace(' ', "\n")).as_bytes());
    ini("snapshot.ini", "[device_list] a=cpu0.ini b=cpu1.ini c=etm0.ini d=etm1.ini [trace] metadata=trace.ini");
    ini(
        "trace.ini",
        "[trace_buffers] buffers=b [b] name=ETB file=trace.bin format=coresight \
         [source_buffers] etm0=ETB etm1=ETB [core_trace_sources] cpu0=etm0 cpu1=etm1",
    );
    let dump =
        |offset: u32, space: &str| format!("[dump{offset}] file=code.bin address=0x1000 offset={offset} space={space}");
    ini("cpu0.ini", &format!("[device] name=cpu0 class=core type=Cortex-A53 {} {}", dump(0, "N"), dump(8, "S")));
    ini("cpu1.ini", &format!("[device] name=cpu1 class=core type=Cortex-A53 {}", dump(4, "EL1N")));
    for unit in 0..2 {
        let registers = format!("TRCCONFIGR=0x1 TRCTRACEIDR(0x10)=0x1{unit} TRCIDR0=0x28000ea1 TRCIDR2=0x488");
        ini(
            &format!("etm{unit}.ini"),
            &format!("[device] name=etm{unit} class=trace_source type=ETM4 [regs] {registers}"),
        );
    }
    // nop; nop; b .
    write("code.bin", &[0xd503_201f_u32, 0xd503_201f, 0x1400_0000].map(u32::to_le_bytes).concat());
    let sync = [&[0; 11][..], &[0x80, 0x01, 0x00]].concat();
    // Trace On, address 0x1000 at EL1, an E.
    let run = |security: u8| [0x04, 0x82, 0x00, 0x08, 0x00, 0x00, 0x11 | security << 5, 0xf7];
    write(
        "trace.bin",
        &[frames(0x10, &[&sync[..], &run(1), &run(0)].concat()), frames(0x11, &[&sync[..], &run(1)].concat())].concat(),
    );
    scratch
}

/// Each frame names the source and has 14 bytes of it. The last is padded with Context packets that change nothing.
fn frames(id: u8, trace: &[u8]) -> Vec<u8> {
    let frame = |data: &[u8]| {
        let mut frame = [[id << 1 | 1].as_slice(), data, &[0x80; 14][data.len()..], &[0]].concat();
        for index in 1..8 {
            frame[15] |= (frame[2 * index] & 1) << index;
            frame[2 * index] &= !1;
        }
        frame
    };
    trace.chunks(14).flat_map(frame).collect()
}

fn path_of(snapshot: &TempDir, more: &str) -> String {
    let text = run(&mut unspool(&format!("script --itrace=i1i -F cpu,ip{more}"), snapshot.path())).0;
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

const SNAPSHOT_PATH: &str = "[000] 1000 [000] 1004 [000] 1008 [000] 1000 [001] 1000 [001] 1004";

#[test]
fn each_core_and_security_state_of_a_snapshot_has_its_own_memory() {
    assert_eq!(path_of(&snapshot(str::to_owned), ""), SNAPSHOT_PATH);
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
    assert!(refusal(unspool("summary --trace-id 5", snapshot.path())).contains("has 0x10, 0x11"));
}

#[test]
fn faults_in_a_snapshot_are_named() {
    let edited = |from: &str, to: &str| snapshot(|text| text.replace(from, to));
    let notes = run(&mut unspool("summary", edited("TRCCONFIGR=0x1", "TRCCONFIGR=0x30007").path())).1;
    assert!(notes.contains("etm0.ini") && notes.contains("data trace is not supported"), "{notes}");
    for (from, to, named) in [
        ("etm1=ETB", "etm1=ETR", "etm1=ETR is skipped: no buffer"),
        ("name=cpu1", "name=cpu9", "cpu1=etm1 is skipped: no core"),
        ("code.bin", "lost.bin", "file=lost.bin is skipped"),
    ] {
        let notes = run(&mut unspool("summary", edited(from, to).path())).1;
        assert!(notes.contains(named), "{notes}");
    }
    for (from, to, named) in [
        ("=ETB\nfile", "=\nfile", "name=: the value is missing"),
        ("0x488", "48B", "trcidr2=48B: this is no number"),
        ("=coresight", "=stm", "format=stm"),
        ("TRCIDR0", "TRCIDR9", "no `TRCIDR0` under [regs]"),
        ("=trace.bin", "=lost.bin", "lost.bin"),
    ] {
        let message = refusal(unspool("summary", edited(from, to).path()));
        assert!(message.contains(named), "{message}");
    }
}
