//! Remedies speak of the hardware and the tool that made the recording.

use unspool_testkit::perf_data::{PerfData, fields};

use super::android::{add_trace, simpleperf};
use super::kit::{ETM4, Folder, LOOP, program, turns, turns_at};

const OVERFLOW: [u8; 2] = [0x00, 0x05];
const CODE: [u32; 5] = [LOOP[0], LOOP[1], LOOP[2], 0, LOOP[2]];
const TRUNCATED: u64 = 1;

/// An overflow, a jump to where nothing is mapped, and one through the UDF after the loop.
fn troubled() -> Vec<u8> {
    [turns(0x8000, 1), OVERFLOW.to_vec(), turns(0x5000, 1), turns(0x800c, 1)].concat()
}

fn notes_on(mut data: PerfData) -> String {
    data.kernel_mmap(0xffff_ffd0_0000_0000, 0x1000, 0, "[kernel.kallsyms]_stext");
    data.mmap2(0x8000, 0x1000, 0x1000, "/app").mmap2(0x9000, 0x1000, 0, "/gone").itrace_start();
    add_trace(&mut data, &[troubled(), turns(0x9000, 1), turns_at(1, 0xffff_ffd0_0000_0000, 1)].concat(), TRUNCATED);
    let folder = Folder::new();
    folder
        .with("perf.data", data.file())
        .with("root/app", program(0x8000, &CODE).bytes())
        .run("summary --symfs root")
        .err
}

#[track_caller]
fn check(notes: &str, wanted: &[&str], unwanted: &[&str]) {
    wanted.iter().for_each(|words| assert!(notes.contains(words), "no {words:?} in {notes}"));
    unwanted.iter().for_each(|words| assert!(!notes.contains(words), "{words:?} in {notes}"));
}

fn perf() -> PerfData {
    let mut data = simpleperf();
    data.sections.clear();
    data
}

#[test]
fn perf_on_arm_gets_no_terms_of_intels() {
    check(&notes_on(perf()), &["no cycacc", "perf record -m", "perf record --kcore"], &["noretcomp", "mtc", "--image"]);
}

#[test]
fn simpleperf_gets_no_options_of_perfs() {
    let wanted = ["--record-cycles", "--aux-buffer-size", "binary_cache", "vmlinux with -k"];
    check(&notes_on(simpleperf()), &wanted, &["perf record", "--kcore", "cycacc", "noretcomp"]);
}

#[test]
fn a_record_is_called_lost_only_if_one_was() {
    check(&notes_on(perf()), &["noted no mapping there"], &["dropped", "record was lost"]);
    let mut data = perf();
    data.record(2, 0, fields().u64s(&[0, 3]));
    check(&notes_on(data), &["among those that the kernel dropped"], &["noted no mapping"]);
}

#[test]
fn a_raw_trace_has_its_image_named() {
    let folder = Folder::new();
    folder.with("trace", troubled()).with("firmware", program(0x8000, &CODE).bytes());
    let raw = format!("--raw-etm trace --registers {ETM4} --image firmware");
    let wanted = ["stall the core", "add an --image", "firmware at 0x8000 may not be the code that ran"];
    check(&folder.run(&format!("summary {raw}")).err, &wanted, &["perf", "--kcore", "--symfs", "record"]);
    check(&folder.refusal(&format!("script --last 1ms {raw}")), &["TRCCONFIGR.TS"], &["record with"]);
}
