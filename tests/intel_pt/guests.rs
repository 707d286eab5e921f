//! Virtual machines, whose addresses are also the host's.

use unspool_testkit::elf_file::{ElfFile, FUNCTION, X86_64};
use unspool_testkit::perf_data::{PerfData, fields};

use super::case::{Case, TEXT_OFFSET};

const TEXT: u64 = 0xffff_ffff_8100_0000;
/// Two NOPs in one, where the host has a HLT and a VMRESUME, and a VMCALL.
const GUEST_CODE: [u8; 7] = [0x0f, 0x1f, 0x40, 0x00, 0x0f, 0x01, 0xc1];

fn host() -> Case {
    let mut data = PerfData::per_cpu();
    data.traces_kernel = true;
    data.kernel_mmap(TEXT, 0x1000, TEXT, "[kernel.kallsyms]_text");
    let case = Case::new(&format!("org {TEXT:#x}; _text: hlt; enter: vmresume; exit: sysret; nop"), data);
    case.write("vmlinux", case.elf(X86_64, 0, 0).bytes());
    case
}

fn guest_file(start: u64) -> Vec<u8> {
    ElfFile::new(X86_64).code(".text", start, &GUEST_CODE).symbol(".text", "inner", start, 7, FUNCTION).bytes()
}

/// The host enters the guest at `start`, which runs one instruction.
fn visit(start: u64) -> String {
    format!("sync(enter,100) pip(guest) tip({start}) fup({start}+4) pip(host) tip(exit) pgd")
}

#[test]
fn an_unknown_guest_is_a_gap_and_not_the_hosts_code() {
    let mut case = host();
    assert_eq!(case.trace(&visit(TEXT)).flow("-k vmlinux"), "enter no-code@_text exit");
    // The line of the entry's second half is in the guest.
    assert_eq!(case.script("--itrace=c -F tid,addr -k vmlinux")[1], "7 => _text");
}

#[test]
fn a_guest_kernel_comes_from_its_vmlinux_its_kcore_or_its_mount() {
    let mut case = host();
    case.write("guest-vmlinux", guest_file(TEXT));
    case.write("guests/7/proc/kcore", guest_file(TEXT));
    case.write("guests/7/proc/kallsyms", format!("{TEXT:x} T inner\n{:x} T _etext\n", TEXT + 7));
    case.trace(&visit(TEXT));
    for option in ["--guestvmlinux guest-vmlinux", "--guestkallsyms guests/7/proc/kallsyms", "--guestmount guests"] {
        // perf has no name for an asynchronous VM exit, and spells out its flags.
        let branches = [
            "vmentry enter enter => 0 [unknown]",
            "vmentry 0 [unknown] => _text inner",
            "bcyh exit inner => 0 [unknown]",
            "bcyh 0 [unknown] => exit exit",
            "tr end sysret exit exit => 0 [unknown]",
        ];
        assert_eq!(case.script(&format!("--itrace=be -F flags,ip,addr,sym -k vmlinux {option}")), branches, "{option}");
    }
}

#[test]
fn guest_code_is_what_the_hypervisor_has_mapped() {
    let mut case = host();
    case.write("root/selftest", guest_file(0x400000));
    case.data.mmap2(0x400000, 0x1000, TEXT_OFFSET, "/selftest");
    case.trace(&visit(0x400000));
    assert_eq!(case.flow("-k vmlinux"), "enter no-code@0x400000 exit");
    assert_eq!(case.places("-k vmlinux --guest-code")[1], "400000 inner (/selftest)");
}

#[test]
fn guest_sideband_gives_the_guests_threads_and_files() {
    const ID_INDEX: u32 = 69;
    let mut case = host();
    case.write("guests/7/app", guest_file(0x400000));
    case.trace(&visit(0x400000));
    // The sample ID of a second ring becomes that of virtual CPU 3 of process 7, which thread 7 runs.
    let host_records = case.data.take_records();
    let id = case.data.on(3).itrace_start().take_records().last_chunk().map(|&id| u64::from_le_bytes(id)).unwrap();
    case.data.raw(&fields().u64s(&[1, id, 1, u64::MAX, 7, 7, 3]).record(ID_INDEX, 0)).raw(&host_records);
    case.data.task(7, 7).at(10).comm("guest-app").mmap2(0x400000, 0x1000, TEXT_OFFSET, "/app").at(20).switch(false);
    assert_eq!(
        case.script("--itrace=i0nse -F machine_pid,vcpu,comm,ip,sym -k vmlinux --guestmount guests"),
        ["demo enter enter", "VM: 7 VCPU:003 guest-app 400000 inner", "demo exit exit"]
    );
}
