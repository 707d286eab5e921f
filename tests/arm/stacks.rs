//! Call chains through what only A64 code does.

use unspool_testkit::elf_file::{AARCH64, ElfFile, FUNCTION};
use unspool_testkit::perf_data::EteClock;

use super::case::Case;
use crate::support::command::{on, run};

const TEXT: u64 = 0xffff_8000_8000_0000;
const NOP: u32 = 0xd503_201f;

/// The functions in the chain of the last instruction.
fn last_chain(trace: &str) -> String {
    let mut case = Case::new(EteClock::Absent);
    case.data.itrace_start();
    last_chain_in(&case.piece(100, trace).run("script --itrace=i1ig -F ip,sym").out)
}

fn last_chain_in(text: &str) -> String {
    let frames = text.trim_end().rsplit("\n\n").next().unwrap().lines();
    frames.filter_map(|line| line.split_whitespace().nth(1)).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_return_of_an_entry_trampoline_is_a_jump() {
    assert_eq!(last_chain("sync on(main,7) E irq(work+1) to(trampoline) E E to(other+1) E"), "other work main");
}

#[test]
fn swapcontext_resumes_a_stack_by_the_return_after_its_jump() {
    let waits = "sync on(yield,7) E E E E to(swapcontext) E E";
    assert_eq!(last_chain(&format!("{waits} to(swapcontext+1) E to(yield+4) E")), "yield yield");
}

#[test]
fn swapcontext_may_call_the_function_that_switches() {
    let waits = "sync on(pause,7) E E E E to(swap_by_call) E E";
    assert_eq!(last_chain(&format!("{waits} to(swap_by_call+1) E to(pause+4) E")), "pause pause");
}

/// The chain of the last instruction, where the kernel is `bl .+8; nop; ret`, `ret_from_fork: nop; b .`, and `eret`.
fn last_chain_with_kernel(mut case: Case, trace: &str) -> String {
    let code = [0x9400_0002, NOP, 0xd65f_03c0, NOP, 0x1400_0000, 0xd69f_03e0].map(u32::to_le_bytes).concat();
    let symbols = [("_text", 0, 8), ("cpu_switch_to", 8, 4), ("ret_from_fork", 12, 8), ("vectors", 20, 4)];
    let vmlinux = symbols.iter().fold(ElfFile::new(AARCH64).code(".text", TEXT, &code), |file, (name, at, size)| {
        file.symbol(".text", name, TEXT + at, *size, FUNCTION)
    });
    let folder = case.piece(100, trace).folder();
    vmlinux.write(folder.path().join("vmlinux"));
    let mut command = on(folder.path(), "script --itrace=i1ig -F ip,sym");
    last_chain_in(&run(command.arg("--vmlinux").arg(folder.path().join("vmlinux"))).out)
}

fn kernel_case() -> Case {
    let mut case = Case::new(EteClock::Absent);
    case.data.traces_kernel = true;
    case.data.kernel_mmap(TEXT, 0x1000, TEXT, "[kernel.kallsyms]_text").itrace_start();
    case
}

#[test]
fn a_new_thread_has_no_frame_of_the_switch_to_it() {
    let trace = format!("sync on({TEXT:#x},7) E E to({:#x}) E", TEXT + 12);
    assert_eq!(last_chain_with_kernel(kernel_case(), &trace), "ret_from_fork");
}

#[test]
fn an_exec_later_in_an_untimed_piece_leaves_the_frames_before_it_alone() {
    let mut case = kernel_case();
    case.data.exec("next").mmap2(0x5000, 0x1000, 0x1000, "/app");
    // Thread 8 runs in between, so the kernel's code is next given to the latest program of thread 7.
    let (vectors, idle) = (TEXT + 20, TEXT + 16);
    let interrupt = format!("irq(work+1) to({vectors:#x})");
    let trace = format!(
        "sync on(main,7) E {interrupt} E to(work+1) irq(work+1) to({idle:#x}) E as({idle:#x},8) E as({vectors:#x},7) E to(work+1) N"
    );
    assert_eq!(last_chain_with_kernel(case, &trace), "work main");
}
