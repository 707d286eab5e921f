//! Guests, whose addresses are often the same as the host's.

use tempfile::tempdir;
use unspool_testkit::elf_file::{ElfFile, FUNCTION, X86_64, write};

use super::{Replay, TEXT};
use crate::dso::Search;
use crate::dso::tests::symfs;
use crate::recording::testing::{PerfData, fields};

/// The hypervisor is process 50, and its thread 51 runs the guest.
fn host() -> PerfData {
    let mut data = PerfData::per_cpu();
    data.kernel_mmap(TEXT, 0x1000, TEXT, "[kernel.kallsyms]_text");
    data.task(50, 51).comm("vcpu").mmap2(0x1000, 0x1000, 0, "/qemu");
    data
}

fn in_guest(replay: &Replay, address: u64, time: u64) -> Option<String> {
    let guest = replay.machine.guest(replay.thread(51, time).unwrap(), replay.at(time)).value?;
    Some(replay.describe(Some(guest), address, time))
}

#[test]
fn an_unknown_guest_has_no_thread() {
    assert_eq!(in_guest(&Replay::of(&host()), TEXT, 0), None);
}

#[test]
fn a_guest_kernel_comes_from_its_own_files() {
    let root = tempdir().unwrap();
    let path = |name| Some(root.path().join(name));
    ElfFile::new(X86_64)
        .code(".text", TEXT, &[0; 8])
        .symbol(".text", "start", TEXT, 8, FUNCTION)
        .write(root.path().join("vmlinux"));
    write(root.path().join("50/proc/kallsyms"), format!("{TEXT:x} T start\nffffffffc0000000 t probe\t[virtio]\n"));
    write(root.path().join("50/proc/modules"), "virtio 4096 0 - Live 0xffffffffc0000000\n");
    let cases = [
        (Search { guest_vmlinux: path("vmlinux"), ..symfs(root.path()) }, "[guest.kernel.kallsyms]"),
        (Search { guest_kallsyms: path("50/proc/kallsyms"), ..symfs(root.path()) }, "[guest.kernel.kallsyms]"),
        (Search { guest_mount: path(""), ..symfs(root.path()) }, "[guest.kernel.kallsyms.50]"),
    ];
    for (search, name) in cases {
        let is_mounted = search.guest_mount.is_some();
        let replay = Replay::with(&host(), search);
        assert_eq!(in_guest(&replay, TEXT + 1, 0).unwrap(), format!("start+0x1 ({name})"));
        assert_eq!(in_guest(&replay, 0x1000, 0).unwrap(), "");
        assert_eq!(replay.place(51, TEXT, 0), format!("{TEXT:#x} ([kernel.kallsyms])"));
        assert_eq!(in_guest(&replay, 0xffff_ffff_c000_0000, 0).unwrap() == "probe+0x0 ([virtio])", is_mounted);
    }
}

#[test]
fn guest_code_is_in_the_hypervisor() {
    let root = tempdir().unwrap();
    let replay = Replay::with(&host(), Search { guest_code: true, ..symfs(root.path()) });
    assert_eq!([0x1004, TEXT].map(|address| in_guest(&replay, address, 0).unwrap()), ["0x4 (/qemu)", ""]);
}

#[test]
fn guest_sideband_says_what_each_virtual_cpu_runs() {
    let mut data = host();
    // The sample ID of CPU 1 becomes that of virtual CPU 3.
    let record = data.on(1).task(50, 51).take_records();
    let id = data.itrace_start().take_records().last_chunk().map(|&id| u64::from_le_bytes(id)).unwrap();
    data.raw(&fields().u64s(&[1, id, 1, 1, 51, 50, 3]).record(69, 0)).raw(&record);
    data.task(51, 51).at(10).comm("inner").mmap2(0x1000, 0x1000, 0, "/inner").at(20).switch(false);
    let replay = Replay::of(&data);
    let (machine, host) = (&replay.machine, replay.thread(51, 30).unwrap());
    let guest = machine.guest(host, replay.at(30)).value.unwrap();
    assert_eq!([15, 30].map(|time| in_guest(&replay, 0x1004, time).unwrap()), ["", "0x4 (/inner)"]);
    assert_eq!(replay.place(51, 0x1004, 30), "0x4 (/qemu)");
    assert_eq!([host, guest].map(|thread| machine.comm(thread, replay.at(30)).value), ["vcpu", "inner"]);
    assert_eq!([host, guest].map(|thread| machine.machine_pid(thread)), [None, Some(50)]);
    assert_eq!((machine.vcpu(host), machine.guest_thread(50, 51, replay.at(30)).value), (Some(3), Some(guest)));
}
