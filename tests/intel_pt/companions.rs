//! What is said of the files beside a recording that cannot be verified, are damaged, or change.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use unspool_testkit::elf_file::{ElfFile, X86_64};
use unspool_testkit::perf_data::PerfData;

use super::case::{Case, TEXT_OFFSET};
use crate::support::command::{on, refusal, run, trace, unspool};

const PROGRAM: &str = "org 0x401000; main: call work; leave: jmp*; work: ret";
const PACKETS: &str = "sync(main,100) tnt(T) pgd";
const TEXT: u64 = 0xffff_ffff_8120_0000;

fn program() -> Case {
    let mut case = Case::user(PROGRAM, PerfData::per_cpu());
    case.trace(PACKETS);
    case
}

fn set_time(path: impl AsRef<std::path::Path>, time: SystemTime) {
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_file_without_a_recorded_build_id_is_marked() {
    let mut case = program();
    case.write("root/demo", case.elf(X86_64, 0, 0).build_id(&[7; 20]).bytes());
    for (status, verified) in [("unverified  /demo", false), ("found       /demo", true)] {
        let summary: Value = serde_json::from_str(&case.output("summary --json")).unwrap();
        assert_eq!(
            (&summary["files"][0]["status"], &summary["files"][0]["verified"]),
            (&"found".into(), &verified.into())
        );
        assert!(case.output("summary").contains(status));
        assert_eq!(case.complaints(""), "");
        case.data.build_id("/demo", &[7; 20]);
    }
}

#[test]
fn what_speaks_against_an_unverified_file_is_said() {
    let case = program();
    set_time(case.path("root/demo"), SystemTime::now() + Duration::from_secs(60));
    assert!(case.complaints("").contains("root/demo may not be the file that ran"));
    assert!(case.complaints("").contains("changed after the recording"));

    let mut longer = case.program.sections[0].code.clone();
    longer.resize(0x1800, 0xcc);
    case.write("root/demo", ElfFile::new(X86_64).code(".text", 0x401000, &longer).bytes());
    assert!(case.complaints("").contains("does not lie where the recording mapped code"));

    let mut other = Case::new(PROGRAM, PerfData::per_cpu());
    other.write("root/demo", ElfFile::new(X86_64).code(".text", 0x401000, b"\x74\x00\xc3").bytes());
    other.data.mmap2(0x401000, 0x1000, TEXT_OFFSET, "/demo");
    other.trace("sync(main,100) tip(work) pgd");
    assert!(other.complaints("").contains("the trace does not match its code at 0x401000"));
}

#[test]
fn a_profile_is_for_the_given_binary_or_refused() {
    let case = program();
    let profile = |binary: &str| case.command(&format!("profile --format bolt -o - --binary {binary}"))();
    case.write("copy", case.elf(X86_64, 0, 0).data(".comment", b"the same code").bytes());
    assert_eq!(run(&mut profile("copy")).out, run(&mut profile("root/demo")).out);
    let rebuilt = ElfFile::new(X86_64).code(".text", 0x401000, b"\x90\xc3");
    for file in [rebuilt.clone(), rebuilt.build_id(&[7; 20]), case.elf(X86_64, 0, 0x1000)] {
        case.write("new/demo", file.bytes());
        assert!(refusal(&mut profile("new/demo")).contains("--binary is another build of demo"));
    }
}

#[test]
fn a_program_that_is_cut_after_its_code_is_decoded_and_named() {
    let case = program();
    let whole = fs::read(case.path("root/demo")).unwrap();
    for length in [whole.len() - 1, 0x1010] {
        case.write("root/demo", &whole[..length]);
        assert_eq!(case.flow(""), "main work leave");
        assert!(
            case.complaints("").contains(&format!("root/demo is cut short: it has {length} bytes of {}", whole.len()))
        );
    }
}

/// The names of samples at `first` and `second`, and the warnings, for a kernel whose map has `size` bytes.
fn kernel_names(size: u64, module: bool, kallsyms: &str) -> (String, String) {
    let mut data = PerfData::per_cpu();
    data.traces_kernel = true;
    data.kernel_mmap(TEXT, size, TEXT, "[kernel.kallsyms]_text");
    if module {
        data.kernel_mmap(TEXT + size, 0x1000, 0, "[sound]");
    }
    let mut case = Case::new(PROGRAM, data);
    case.data.at(50).sample(TEXT + 0x40).sample(TEXT + 0x80);
    case.write("list", kallsyms);
    let printed = run(&mut case.command("script -F ip,sym --kallsyms list")());
    let names: Vec<_> = printed.out.split_whitespace().skip(1).step_by(2).collect();
    (names.join(" "), printed.err.lines().filter(|line| line.contains(" list: ")).collect())
}

fn kallsyms() -> String {
    let symbols =
        [(0, "_text"), (0, "_stext"), (0x40, "first"), (0x80, "second"), (0x1000, "_etext"), (0x3000, "_edata")];
    symbols.map(|(offset, name)| format!("{:x} T {name}\n", TEXT + offset)).concat()
}

#[test]
fn a_kallsyms_has_to_end_where_the_recorded_kernel_does() {
    for (size, module) in [(0x1000, false), (0x3000, false), (0x20_0000, true), (u64::MAX - TEXT, false)] {
        assert_eq!(kernel_names(size, module, kallsyms().trim_end()), ("first second".into(), String::new()));
    }
    for size in [0x800, 0x2000, 0x4000] {
        let (names, warning) = kernel_names(size, false, &kallsyms());
        assert!(names == "[unknown] [unknown]" && warning.contains("of another kernel"), "{names}: {warning}");
    }
}

#[test]
fn a_cut_kallsyms_is_named_and_gives_no_wrong_name() {
    let whole = kallsyms();
    for length in whole.find("first").unwrap()..whole.find("_etext").unwrap() + 5 {
        let (names, warning) = kernel_names(0x1000, false, &whole[..length]);
        assert!(["[unknown] [unknown]", "first [unknown]", "first second"].contains(&&*names), "{length}: {names}");
        assert!(warning.contains("cut short"), "{length}: {warning}");
    }
    let in_module = whole + "ffffffffc0000000 t play\t[sound]\nffffffffc0000040 t st";
    assert!(kernel_names(0x1000, false, &in_module).1.contains("cut short"));
}

#[test]
fn a_recording_that_is_overwritten_during_the_decode_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bytes) = (folder.path().join("perf.data"), fs::read(trace("pt-demo/perf.data")).unwrap());
    fs::write(&path, bytes).unwrap();
    set_time(&path, SystemTime::now() - Duration::from_secs(60));
    let mut command = on(folder.path(), "script --itrace=i0ns --strict");
    command.arg("--symfs").arg(trace("pt-demo/root")).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // The text is more than a pipe holds, so the command is still at work.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let file = File::options().write(true).open(&path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &[0xff; 8000], 1000).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("perf.data changed while it was being read"));
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn the_gaps_in_an_injected_file_are_counted() {
    let mut case = Case::user(PROGRAM, PerfData::per_cpu());
    case.trace("sync(leave,100) tip(0x9000) tip(leave) pgd");
    run(&mut case.command("inject --itrace=be --strip -o samples.data")());
    let read = run(unspool().args(["script", "--symfs", "root", "-i", "samples.data"]).current_dir(case.path("")));
    assert!(read.err.contains("1 gap: the decode that made these samples lost flow"), "{}", read.err);
}
