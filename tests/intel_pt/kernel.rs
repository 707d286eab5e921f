//! Kernels, modules, generated kernel code, live patches and context switches.

use std::io::Write;

use unspool_testkit::elf_file::{ElfFile, FUNCTION, LABEL, X86_64};
use unspool_testkit::perf_data::{PerfData, fields};

use super::case::Case;
use crate::support::program::Program;

/// Where KASLR put the kernel, and how far that is from where it was linked.
const TEXT: u64 = 0xffff_ffff_8120_0000;
const SHIFT: u64 = 0x20_0000;
const MODULES: u64 = 0xffff_ffff_c000_0000;

/// The first section is the kernel's text, and is in the file `vmlinux`.
pub fn kernel(source: &str) -> Case {
    let mut data = PerfData::per_cpu();
    data.traces_kernel = true;
    data.kernel_mmap(TEXT, 0x1000, TEXT, "[kernel.kallsyms]_text");
    let case = Case::new(&format!("org {TEXT:#x}; _text: hlt; {source}"), data);
    case.write("vmlinux", case.elf(X86_64, 0, SHIFT).bytes());
    case
}

/// Adds what `perf record --kcore` copies. What lies past the first section belongs to the module `sound`.
pub fn with_kcore(case: Case) -> Case {
    let owner = |address: u64| if address >= MODULES { "\t[sound]" } else { "" };
    let symbols = case.program.labels.iter().map(|(name, at)| format!("{at:x} T {name}{}\n", owner(*at)));
    case.write("perf.data/kcore_dir/kallsyms", symbols.collect::<String>());
    case.write("perf.data/kcore_dir/modules", format!("sound 4096 0 - Live {MODULES:#x}\n"));
    let core = case.program.sections.iter().fold(ElfFile::new(X86_64), |core, section| {
        let mut page = section.code.clone();
        page.resize(0x1000, 0xcc);
        core.code(&section.start.to_string(), section.start, &page)
    });
    case.write("perf.data/kcore_dir/kcore", core.bytes());
    case
}

#[test]
fn a_vmlinux_is_moved_to_where_kaslr_put_the_kernel() {
    let mut case = kernel("entry: call work; leave: sysret; work: ret");
    case.trace("sync(entry,100) tnt(T) pgd");
    let places = ["entry", "work", "leave"].map(|name| format!("{name} {name} ([kernel.kallsyms])"));
    assert_eq!(case.places("-k vmlinux"), places);
}

#[test]
fn a_kernel_without_code_is_reported_like_perf_and_names_the_remedy() {
    let mut case = kernel("entry: jmp*; leave: sysret");
    case.trace("sync(entry,100) tip(leave) tip(entry) tip(leave) tip(entry) tip(leave)");
    assert_eq!(case.flow(""), "no-code@entry no-code@entry");
    // perf has by then tried to read the sample's instruction.
    case.data.at(50).sample(TEXT);
    assert_eq!(case.flow(""), "_text no-code@entry");
    assert!(case.complaints("").contains("--kcore"));
}

#[test]
fn a_vmlinux_that_the_kernel_patched_asks_for_a_kcore() {
    // The kernel had made a NOP of the conditional branch.
    let mut case = kernel("entry: nop; patched: jcc entry; jump: jmp*; leave: sysret");
    case.trace("sync(entry,100) tip(leave) pgd");
    assert_eq!(case.flow("-k vmlinux"), "entry mismatch@patched leave");
    assert!(case.complaints("-k vmlinux").contains("a vmlinux is not the code that ran; record with --kcore"));
}

fn kernel_and_module() -> Case {
    let mut case =
        kernel(&format!("entry: call*; leave: sysret; helper: ret; org {MODULES:#x}; play: call helper; played: ret"));
    case.data.kernel_mmap(MODULES, 0x1000, 0, "/lib/modules/sound.ko.gz");
    case.trace("sync(entry,100) tip(play) tnt(TT) pgd");
    case
}

#[test]
fn a_compressed_module_is_linked_against_the_kernel() {
    const PLT32: u64 = 4;
    let module = (ElfFile::relocatable(X86_64).code(".text", 0, &[0xe8, 0, 0, 0, 0, 0xc3]))
        .symbol("", "helper", 0, 0, LABEL)
        .symbol(".text", "play", 0, 6, FUNCTION)
        .relocation(".rela.text", 1, PLT32, 1, -4);
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&module.bytes()).unwrap();
    let case = kernel_and_module();
    case.write("root/lib/modules/sound.ko.gz", packed.finish().unwrap());
    assert_eq!(case.flow("-k vmlinux"), "entry play helper played leave");
    assert_eq!(case.places("-k vmlinux")[3], "played play ([sound])");
}

#[test]
fn a_kcore_has_the_modules_too() {
    let names = ["entry", "play", "helper", "played", "leave"].map(|name| format!("{name} {name}"));
    assert_eq!(with_kcore(kernel_and_module()).script("--itrace=i0nse -F ip,sym"), names);
}

#[test]
fn an_entry_trampoline_runs_the_code_that_it_is_a_view_of() {
    let mut case = kernel(
        "body: sysret; _entry_trampoline: nop; jmp*
         org 0xfffffe0000006000; view: nop; view_exit: jmp*",
    );
    let original = case.program.address("_entry_trampoline");
    case.data.kernel_mmap(0xffff_fe00_0000_6000, 0x1000, original, "__entry_SYSCALL_64_trampoline");
    case.trace("sync(off,100) pge(view) tip(body) pgd");
    assert_eq!(
        case.script("--itrace=i0nse -F ip,sym -k vmlinux"),
        ["view _entry_trampoline", "view_exit _entry_trampoline", "body body"]
    );
}

#[test]
fn an_ftrace_trampoline_has_its_code_from_pokes() {
    const OUT_OF_LINE: u16 = 2;
    let mut case = kernel(
        "site: nop5; leave: sysret; tracer: ret
         org 0xffffffffc0100000; trampoline: call tracer; back: ret; end:",
    );
    let (start, code) = (case.program.address("trampoline"), case.program.bytes("trampoline", "end"));
    case.data.at(200).ksymbol(start, 6, OUT_OF_LINE, false, "ftrace_trampoline").text_poke(start, &[], code);
    let call = Program::new(&format!("org {}; site: call {start}", case.program.address("site")));
    case.data.at(210).text_poke(call.address("site"), case.program.bytes("site", "leave"), &call.sections[0].code);
    case.trace("sync(site,100) pgd tsc(300) pge(site) tnt(TT) pgd");
    assert_eq!(case.flow("-k vmlinux"), "site leave site trampoline tracer back leave");
    assert!(case.output("annotate -k vmlinux site").contains("| patched to callq"));
    assert_eq!(case.places("-k vmlinux")[3], "trampoline ftrace_trampoline (ftrace_trampoline)");
}

#[test]
fn a_bpf_program_has_its_name_from_a_record_and_its_code_from_the_kcore() {
    const BPF: u16 = 1;
    let mut case =
        with_kcore(kernel(&format!("run: call*; leave: sysret; org {MODULES:#x}; filter: nop; verdict: ret")));
    case.write("perf.data/kcore_dir/kallsyms", format!("{TEXT:x} T _text\n{MODULES:x} t bpf_prog_filter\t[bpf]\n"));
    case.data.at(0).ksymbol(MODULES, 2, BPF, false, "bpf_prog_filter");
    case.trace("sync(run,100) tip(filter) tnt(T) pgd");
    assert_eq!(case.flow(""), "run filter verdict leave");
    assert_eq!(case.script("--itrace=i0nse -F ip,sym")[2], "verdict bpf_prog_filter");
}

#[test]
fn other_cpus_run_through_each_step_of_a_live_patch() {
    // The kernel writes INT3, then the tail, then the record, and then the first byte.
    let mut case = with_kcore(kernel("site: nop5; old: sysret; new: sysret; int3: iret"));
    let jump_to_new = [0xe9, 3, 0, 0, 0];
    case.data.at(300).text_poke(case.program.address("site"), case.program.bytes("site", "old"), &jump_to_new);
    case.data.on(1).task(8, 8).at(2).comm("other").itrace_start();
    case.trace("sync(site,110) pgd tsc(310) pge(site) fup(site) tip(int3) tip(new) pgd tsc(410) pge(site) pgd");
    case.data.on(0).task(7, 7);
    case.trace("sync(site,100) pgd tsc(200) pge(site) fup(site) tip(int3) tip(new) pgd tsc(400) pge(site) pgd");
    let runs = [(0, "site old"), (1, "site old"), (0, "int3 new"), (1, "int3 new"), (0, "site new"), (1, "site new")];
    let expected = runs.iter().flat_map(|(cpu, run)| run.split(' ').map(move |name| format!("[00{cpu}] {name}")));
    assert_eq!(case.script("--itrace=i0nse -F cpu,ip"), expected.collect::<Vec<_>>());
}

#[test]
fn a_switch_happens_where_the_flow_enters_switch_to() {
    const SWITCH_CPU_WIDE: u32 = 15;
    const OUT: u16 = 1 << 13;
    // The trace's clock may pass the first record's time before that, or only after.
    for packets in ["tsc(600) tnt(N) tnt(TN) pgd", "tnt(N) tnt(TN) tsc(600) pgd"] {
        let mut case = with_kcore(kernel(
            "schedule: call __perf_event_task_sched_out; test: jcc test; switch: call __switch_to
             finish: jcc finish; leave: sysret; __perf_event_task_sched_out: ret; __switch_to: ret",
        ));
        case.data.at(2).task(8, 8).comm("next").switch_to(7, 7);
        case.data.at(500).record(SWITCH_CPU_WIDE, OUT, fields().u32s(&[8, 8]));
        case.data.at(700).task(8, 8).record(SWITCH_CPU_WIDE, 0, fields().u32s(&[7, 7]));
        case.trace(&format!("sync(off,100) pge(schedule) tnt(T) {packets}"));
        let before = ["demo schedule", "demo __perf_event_task_sched_out", "demo test", "demo switch"];
        let expected = [&before[..], &["next __switch_to", "next finish", "next leave"]].concat();
        assert_eq!(case.script("--itrace=i0nse -F comm,ip"), expected, "{packets}");
    }
}

#[test]
fn a_trace_of_tasks_changes_threads_in_switch_to_and_starts_in_the_next_one() {
    let mut case = kernel("out: call __switch_to; back: nop; leave: sysret; __switch_to: ret");
    // Thread 8 takes over with tracing on. Later thread 7 comes back, and is traced before its record says so.
    case.data.at(200).switch(true).task(7, 8).at(300).switch(false).at(400).switch(true);
    case.data.task(7, 7).at(900).switch(false);
    case.trace("sync(out,210) tnt(T) pgd tsc(890) pge(back) pgd");
    assert_eq!(
        case.script("--itrace=i0nse -F tid,ip -k vmlinux"),
        ["7 out", "8 __switch_to", "8 back", "8 leave", "7 back", "7 leave"]
    );
}

#[test]
fn a_thunk_that_the_kernel_made_against_its_is_named() {
    let mut case = with_kcore(kernel("entry: jmp*; leave: sysret; its_return_thunk: ret"));
    case.trace("sync(entry,100) tip(0xffffffffc0400020) tip(leave) pgd");
    assert!(case.complaints("").contains("indirect_target_selection=off"));
}
