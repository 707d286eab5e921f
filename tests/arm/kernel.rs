//! An arm64 kernel with KPTI.

use unspool_testkit::elf_file::{self, AARCH64, ElfFile, FUNCTION};
use unspool_testkit::perf_data::EteClock;

use super::case::Case;
use crate::support::command::{on, run};

const TEXT: u64 = 0xffff_8000_8000_0000;
const IMAGE_OF_TRAMPOLINE: u64 = TEXT + 0x1000;
/// Linux 6.12 with pages of 4 KiB has it near here.
const TRAMPOLINE: u64 = 0xffff_ffff_ff5f_7000;
const NOP: u32 = 0xd503_201f;

/// The addresses of the instructions and what is said, with a kcore that has only the text, a vmlinux, or both.
fn system_call(has_kcore: bool, has_vmlinux: bool) -> (String, String) {
    let bytes = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    // mov x29, #TRAMPOLINE + 0x800, as the GNU assembler has it; br x29
    let text = bytes(&[0x92c0_001d, 0xf2bf_ebfd, 0xf28f_001d, 0xd61f_03a0]);
    // The vector of a system call is `ret`, and `tramp_exit` is `eret`.
    let mut trampoline = [NOP; 0x201];
    (trampoline[0x100], trampoline[0x200]) = (0xd65f_03c0, 0xd69f_03e0);
    let symbols = [
        (".text", "_text", TEXT),
        (".text", "ret_to_user", TEXT),
        (".rodata.text", "tramp_vectors", IMAGE_OF_TRAMPOLINE),
        (".rodata.text", "tramp_exit", IMAGE_OF_TRAMPOLINE + 0x800),
    ];
    let mut case = Case::new(EteClock::Absent);
    case.data.traces_kernel = true;
    case.data.kernel_mmap(TEXT, 0x2000, TEXT, "[kernel.kallsyms]_text").itrace_start();
    let (entry, exit) = (TRAMPOLINE + 0x400, TRAMPOLINE + 0x800);
    case.piece(
        100,
        &format!("sync on(work,7) irq(work+1) to({entry:#x}) E to({TEXT:#x}) E to({exit:#x}) E to(work+1) N"),
    );
    let folder = case.folder();
    let kcore = ElfFile::new(AARCH64).code(".text", TEXT, &text);
    let vmlinux = kcore.clone().code(".rodata.text", IMAGE_OF_TRAMPOLINE, &bytes(&trampoline));
    let vmlinux =
        symbols.iter().fold(vmlinux, |file, (section, name, at)| file.symbol(section, name, *at, 4, FUNCTION));
    let kallsyms: String = symbols.iter().map(|(_, name, at)| format!("{at:x} t {name}\n")).collect();
    vmlinux.write(folder.path().join("vmlinux"));
    kcore.write(folder.path().join("kcore"));
    elf_file::write(folder.path().join("kallsyms"), kallsyms);
    let mut command = on(folder.path(), "script --itrace=i1i -F ip");
    command.current_dir(folder.path()).args(has_kcore.then_some("--kallsyms=kallsyms"));
    let printed = run(command.args(has_vmlinux.then_some("--vmlinux=vmlinux")));
    (printed.out.split_whitespace().map(|ip| &ip[ip.len() - 4..]).collect::<Vec<_>>().join(" "), printed.err)
}

#[test]
fn the_entry_trampoline_runs_the_code_that_the_vmlinux_has_elsewhere() {
    for has_kcore in [false, true] {
        assert_eq!(system_call(has_kcore, true).0, "1100 7400 0000 0004 0008 000c 7800 1104 1108");
    }
}

#[test]
fn without_its_code_the_entry_trampoline_is_named() {
    let (flow, said) = system_call(true, false);
    assert_eq!(flow, "1100 0000 0004 0008 000c 1104 1108");
    assert!(said.contains("entry trampoline"), "{said}");
}
