//! Raw traces and LLDB's bundles.

use std::path::Path;

use serde_json::json;
use unspool_testkit::elf_file::{ElfFile, FUNCTION, X86_64, write};
use unspool_testkit::perf_data::fields;

use crate::support::command::{refusal, run, same_every_way, unspool};
use crate::support::program::Program;

/// The first section is in `app`, which was linked at another address, and the second in `flat`.
fn program(folder: &Path) -> Program {
    let program = Program::new("org 0x555000; main: call stub; end: syscall; org 0x9000; stub: ret");
    let app = ElfFile::new(X86_64).code(".text", 0x1000, &program.sections[0].code);
    app.symbol(".text", "app_main", 0x1000, 7, FUNCTION).write(folder.join("app"));
    write(folder.join("flat"), &program.sections[1].code);
    program
}

#[track_caller]
fn lines(program: &Program, folder: &Path, words: &str) -> Vec<String> {
    let command = || {
        let mut command = unspool();
        command.args(words.split_whitespace()).current_dir(folder);
        command
    };
    program.labelled(&same_every_way(command, |command| run(command).out))
}

#[test]
fn images_are_elf_or_flat_and_the_clock_comes_from_options() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, program) = (folder.path(), program(folder.path()));
    // An MTC comes every 4 crystal ticks of 50 TSC ticks, which take half a nanosecond each.
    write(folder.join("pt"), program.trace("psb tsc(2000) tma(0,0) mode(64) fup(main) psbend tnt(T) mtc(3) pgd"));
    let raw = "script --raw-pt pt --image app@0x555000 --image flat@9000 --itrace=be";
    assert_eq!(
        lines(&program, folder, &format!("{raw} --ns -F time,ip,sym --mtc-freq 2 --tsc-ctc-ratio 100/2 --nom-freq 20")),
        ["0.000001000: main app_main", "0.000001000: stub [unknown]", "0.000001300: end app_main"]
    );
}

#[test]
fn bad_options_of_a_raw_trace_are_named() {
    for (option, problem) in [
        ("--image Cargo.toml", "FILE@ADDRESS"),
        ("--image absent@1000", "absent"),
        ("--cpu-model skylake", "FAMILY/MODEL"),
        ("--addr-filter 2000-1000", "ends before it starts"),
    ] {
        let message = refusal(unspool().args(["script", "--raw-pt", "Cargo.toml"]).args(option.split(' ')));
        assert!(message.contains(problem), "{message}");
    }
}

fn bundle(threads: serde_json::Value) -> serde_json::Value {
    let modules = [("app", "0x555000"), ("flat", "0x9000")]
        .map(|(file, address)| json!({"systemPath": format!("/bin/{file}"), "file": file, "loadAddress": address}));
    json!({
        "type": "intel-pt",
        "cpuInfo": {"vendor": "GenuineIntel", "family": 6, "model": 85, "stepping": 4},
        "processes": [{"pid": 7, "triple": "x86_64-*-linux", "threads": threads, "modules": modules}],
    })
}

#[test]
fn a_bundle_with_a_trace_for_each_thread() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, program) = (folder.path(), program(folder.path()));
    write(folder.join("7.pt"), program.trace("sync pge(main) tnt(T) pgd"));
    write(folder.join("8.pt"), program.trace("sync pge(end) pgd"));
    let threads = json!([{"tid": 7, "iptTrace": "7.pt"}, {"tid": 8, "iptTrace": "8.pt"}]);
    write(folder.join("trace.json"), bundle(threads).to_string());
    let flow = lines(&program, folder, "script -i trace.json --itrace=i0nse -F tid,ip");
    assert_eq!(flow, ["7 main", "7 stub", "7 end", "8 end"]);
}

#[test]
fn a_bundle_with_a_trace_for_each_cpu_has_its_threads_from_switches() {
    const SWITCH_CPU_WIDE: u32 = 15;
    let folder = tempfile::tempdir().unwrap();
    let (folder, program) = (folder.path(), program(folder.path()));
    let switch = |out: bool, tid: u32, other: u32, time: u64| {
        fields().u32s(&[7, other, 7, tid]).u64s(&[time]).record(SWITCH_CPU_WIDE, u16::from(out) << 13)
    };
    write(
        folder.join("switches"),
        [switch(false, 7, 8, 50), switch(true, 7, 8, 150), switch(false, 8, 7, 151)].concat(),
    );
    write(folder.join("cpu.pt"), program.trace("sync(off,100) pge(end) pgd sync(off,200) pge(main) tnt(T) pgd"));
    let mut bundle = bundle(json!([{"tid": 7}, {"tid": 8}]));
    bundle["cpus"] = json!([{"id": 2, "iptTrace": "cpu.pt", "contextSwitchTrace": "switches"}]);
    bundle["tscPerfZeroConversion"] = json!({"timeMult": 1, "timeShift": 0, "timeZero": 0});
    write(folder.join("trace.json"), bundle.to_string());
    let flow = lines(&program, folder, "script -i trace.json --itrace=i0nse -F tid,cpu,ip");
    assert_eq!(flow, ["7 [002] end", "8 [002] main", "8 [002] stub", "8 [002] end"]);
}
