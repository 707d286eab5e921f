//! Recordings with the records, sections and paths that simpleperf writes.

use unspool_testkit::elf_file::{AARCH64, ElfFile, FUNCTION};
use unspool_testkit::perf_data::{PerfData, fields};

use super::kit::{Folder, LOOP, bytes, program, repeated, turns, turns_at};

const RAW: u64 = 0x100;
const ID: [u8; 20] = [0xab; 20];
const KERNEL: u64 = 0xffff_ffd0_0000_0000;
const SPIN: &str = "8000 spin 8004 spin 8008 spin";

pub fn simpleperf() -> PerfData {
    let mut data = PerfData::per_thread();
    (data.is_ete, data.traces_kernel) = (true, true);
    data.sections.insert(129, b"simpleperf_version\x001.build.1\0".to_vec());
    data.task(7, 7);
    data
}

/// Pads the trace with Ignore packets.
pub fn add_trace<'a>(data: &'a mut PerfData, trace: &[u8], flags: u64) -> &'a mut PerfData {
    let trace = [trace, &vec![0x70; trace.len().next_multiple_of(8) - trace.len()]].concat();
    data.aux(trace.len() as u64, RAW | flags).auxtrace(&trace)
}

fn compressed(records: &[u8]) -> Vec<u8> {
    let frame = zstd::encode_all(records, 3).unwrap();
    frame.chunks(37).flat_map(|part| fields().bytes(part).record(81, 0)).collect()
}

/// The kernel's symbols, in as many records as they take.
fn kernel_symbols(text: &str) -> Vec<u8> {
    let body = fields().u32s(&[text.len() as u32]).bytes(text.as_bytes()).bytes(&vec![
        0;
        text.len().next_multiple_of(8)
            - text.len()
    ]);
    let size = body.0.len() + 8;
    let whole = fields().u32s(&[32769]).u16s(&[(size >> 16) as u16, size as u16]).bytes(&body.0).0;
    if size <= 0xffff {
        return whole;
    }
    let parts = whole.chunks(0xffff - 8).flat_map(|part| fields().bytes(part).record(32772, 0));
    parts.chain(fields().record(32773, 0)).collect()
}

/// A zip file that stores one member at offset 0x1000.
fn apk(name: &str, member: &[u8]) -> Vec<u8> {
    let (size, padding) = (member.len() as u32, 0x1000 - 30 - name.len());
    let mut crc = flate2::Crc::new();
    crc.update(member);
    let shared = fields().u16s(&[10, 0, 0, 0, 0]).u32s(&[crc.sum(), size, size]).u16s(&[name.len() as u16]).0;
    let local = fields().bytes(b"PK\x03\x04").bytes(&shared).u16s(&[padding as u16]).bytes(name.as_bytes());
    let local = local.bytes(&vec![0; padding]).bytes(member);
    let central = fields().bytes(b"PK\x01\x02").u16s(&[10]).bytes(&shared).bytes(&[0; 16]).bytes(name.as_bytes());
    let places = [central.0.len() as u32, local.0.len() as u32];
    local.bytes(&central.0).bytes(b"PK\x05\x06").u16s(&[0, 0, 1, 1]).u32s(&places).u16s(&[0]).0
}

#[test]
fn the_maps_of_running_processes_come_from_their_section() {
    let folder = Folder::new();
    folder.with("root/app", program(0x8000, &LOOP).bytes());
    for form in [<[u8]>::to_vec, compressed] {
        let mut data = simpleperf();
        let maps = data.comm("zygote").mmap2(0x8000, 0x1000, 0x1000, "/app").take_records();
        data.sections.insert(134, form(&maps));
        add_trace(data.comm("app").itrace_start(), &turns(0x8000, 1), 0);
        let flow = folder.with("perf.data", data.file()).flow("comm,ip", "--symfs root");
        assert_eq!(flow, "app 8000 app 8004 app 8008");
    }
}

/// A recording of `-z` with two buffers of 31 turns. `edit` gets the frame of the first.
fn with_zstd(edit: impl Fn(Vec<u8>) -> Vec<u8>) -> Vec<u8> {
    let (mut data, trace) = (simpleperf(), turns(0x8000, 31));
    let mut records = compressed(&data.mmap2(0x8000, 0x1000, 0x1000, "/app").itrace_start().take_records());
    let frame = zstd::encode_all(&trace[..], 3).unwrap();
    for (frame, offset) in [(edit(frame.clone()), 0), (frame, trace.len() as u64)] {
        let aux = data.record(11, 0, fields().u64s(&[offset, trace.len() as u64, RAW])).take_records();
        let head = fields().u64s(&[frame.len() as u64, offset, 0]).u32s(&[0, 7, u32::MAX, 0]).record(71, 0);
        records.extend([compressed(&aux), head, frame].concat());
    }
    data.raw(&records).file()
}

#[test]
fn compressed_trace_is_expanded_within_a_limit() {
    let folder = Folder::new();
    folder.with("root/app", program(0x8000, &LOOP).bytes());
    assert_eq!(folder.with("perf.data", with_zstd(|frame| frame)).flow("ip,sym", "--symfs root"), repeated(SPIN, 62));

    let cut = folder.with("perf.data", with_zstd(|frame| frame[..9].to_vec())).run("script --itrace=i1i --symfs root");
    assert!(cut.out.lines().count() == 93 && cut.err.contains("compressed trace is damaged"), "{}", cut.err);

    let zeros = |_| zstd::encode_all(&vec![0; 1 << 20][..], 3).unwrap().repeat(80);
    assert!(folder.with("perf.data", with_zstd(zeros)).refusal("summary").contains("expands past the limit"));
}

/// As simpleperf does, it first maps all addresses for BPF, and gives the kernel no offset.
fn with_kernel() -> PerfData {
    let mut data = simpleperf();
    data.build_id("[kernel.kallsyms]", &ID).kernel_mmap(0, u64::MAX, 0, "[bpf]");
    data.kernel_mmap(KERNEL, u64::MAX - KERNEL, 0, "[kernel.kallsyms]_stext");
    data
}

#[test]
fn a_vmlinux_is_moved_to_where_the_kernel_ran() {
    let (folder, mut data, linked) = (Folder::new(), with_kernel(), 0xffff_ffc0_0801_0000);
    let vmlinux = ElfFile::new(AARCH64).code(".text", linked, &bytes(&[LOOP, LOOP].concat())).build_id(&ID);
    let vmlinux =
        vmlinux.symbol(".text", "_stext", linked, 12, FUNCTION).symbol(".text", "idle", linked + 12, 12, FUNCTION);
    add_trace(data.itrace_start(), &turns_at(1, KERNEL + 12, 1), 0);
    folder.with("perf.data", data.file()).with("vmlinux", vmlinux.bytes());
    assert_eq!(
        folder.flow("ip,sym", "-k vmlinux"),
        "ffffffd00000000c idle ffffffd000000010 idle ffffffd000000014 idle"
    );
}

#[test]
fn the_kernel_is_named_by_the_list_in_the_recording() {
    let folder = Folder::new();
    for count in [3, 5000] {
        let lines = (1..=count).map(|number| format!("{:x} T function_{number}\n", KERNEL + 64 * number));
        let text = format!("{KERNEL:x} T _stext\n{}", lines.collect::<String>());
        let mut data = with_kernel();
        data.raw(&kernel_symbols(&text)).sample(KERNEL + 64 * count - 4);
        let printed = folder.with("perf.data", data.file()).run("script --strict -F ip,sym");
        assert!(printed.out.ends_with(&format!(" function_{}\n", count - 1)), "{}", printed.out);
    }
}

/// An entry of the FILE section.
fn plain_entry(path: &str, kind: u32, min_vaddr: u64, offset: u64, symbols: &[(u64, &str)]) -> Vec<u8> {
    let head =
        fields().bytes(path.as_bytes()).bytes(&[0]).u32s(&[kind]).u64s(&[min_vaddr]).u32s(&[symbols.len() as u32]);
    let add = |entry: unspool_testkit::perf_data::Fields, &(address, name): &(u64, &str)| {
        entry.u64s(&[address]).u32s(&[12]).bytes(name.as_bytes()).bytes(&[0])
    };
    let entry = symbols.iter().fold(head, add).u64s(&[offset]).0;
    fields().u32s(&[entry.len() as u32]).bytes(&entry).0
}

#[test]
fn saved_symbols_name_a_file_that_is_missing() {
    // The path, the type, min_vaddr 0x10, a symbol at 0x20 of 12 bytes, and the offset 0x30 of min_vaddr.
    let message = b"\x0a\x04/app\x10\x02\x18\x10\x22\x0e\x08\x20\x10\x0c\x1a\x08_ZN1a1bE\x32\x02\x08\x30";
    let protobuf = fields().u32s(&[message.len() as u32]).bytes(message).0;
    let folder = Folder::new();
    for (number, section) in [(128, plain_entry("/app", 2, 0x10, 0x30, &[(0x20, "_ZN1a1bE")])), (132, protobuf)] {
        let mut data = simpleperf();
        data.mmap2(0x8000, 0x1000, 0, "/app").sample(0x8044).sample(0x8024);
        data.sections.insert(number, section.clone());
        let names = folder.with("perf.data", data.file()).run("script -F ip,sym --symfs .").out;
        assert_eq!(names.split_whitespace().collect::<Vec<_>>(), ["8044", "a::b", "8024", "[unknown]"]);

        data.sections.insert(number, section[..section.len() - 1].to_vec());
        assert!(folder.with("perf.data", data.file()).run("script").err.contains("the list of symbols is damaged"));
    }
}

#[test]
fn a_module_lies_where_the_recording_says_that_its_text_did() {
    let (folder, mut data, start) = (Folder::new(), with_kernel(), KERNEL - 0x10_0000);
    let module = ElfFile::relocatable(AARCH64).code(".text", 0, &bytes(&LOOP)).symbol(".text", "spin", 0, 12, FUNCTION);
    data.sections.insert(128, plain_entry("/vendor/m.ko", 1, 0, 0x240, &[]));
    add_trace(data.kernel_mmap(start, 0x1000, 0, "/vendor/m.ko").itrace_start(), &turns_at(1, start + 0x240, 1), 0);
    folder.with("perf.data", data.file()).with("root/vendor/m.ko", module.bytes());
    assert_eq!(
        folder.flow("ip,sym", "--symfs root"),
        "ffffffcffff00240 spin ffffffcffff00244 spin ffffffcffff00248 spin"
    );
}

#[test]
fn a_library_is_read_from_its_apk() {
    let folder = Folder::new();
    folder.with("root/data/base.apk", apk("lib/libapp.so", &program(0x1000, &LOOP).build_id(&ID).bytes()));
    let record = |path: &str, offset, has_id: bool| {
        let mut data = simpleperf();
        has_id.then(|| data.build_id(path, &ID));
        add_trace(data.mmap2(0x8000, 0x1000, offset, path).itrace_start(), &turns(0x8000, 1), 0);
        folder.with("perf.data", data.file());
    };
    record("/data/base.apk!/lib/libapp.so", 0x1000, true);
    assert_eq!([folder.flow("ip,sym", "--symfs root"), folder.flow("ip,sym", "--search-dir root")], [SPIN; 2]);
    // The maps of processes that were already running give only an offset in the APK.
    for (path, offset) in [("/data/base.apk!/lib/libapp.so", 0x1000), ("/data/base.apk", 0x2000)] {
        record(path, offset, false);
        folder.run("archive --symfs root -o run.tar");
        assert_eq!([folder.flow("ip,sym", "--symfs root"), folder.flow("ip,sym", "-i run.tar")], [SPIN; 2], "{path}");
    }
}

#[test]
fn a_recording_leads_to_no_apk_outside_the_folders_that_the_user_named() {
    let folder = Folder::new();
    folder.with("private.apk", apk("libapp.so", &program(0x1000, &LOOP).bytes())).with("root/other", "");
    let private = folder.0.path().join("private.apk");
    std::os::unix::fs::symlink(&private, folder.0.path().join("root/link.apk")).unwrap();
    for (path, options) in [(private.to_str().unwrap(), ""), ("/link.apk", "--symfs root")] {
        let mut data = simpleperf();
        add_trace(
            data.mmap2(0x8000, 0x1000, 0x1000, &format!("{path}!/libapp.so")).itrace_start(),
            &turns(0x8000, 1),
            0,
        );
        assert_eq!(folder.with("perf.data", data.file()).run(&format!("script --itrace=i1i {options}")).out, "");
    }
}

#[test]
fn symfs_takes_a_binary_cache() {
    let (folder, mut data) = (Folder::new(), simpleperf());
    data.build_id("/system/bin/app", &ID).mmap2(0x8000, 0x1000, 0x1000, "/system/bin/app").itrace_start();
    let name = format!("{}/app", "ab".repeat(20));
    folder.with("perf.data", add_trace(&mut data, &turns(0x8000, 1), 0).file());
    folder.with(&format!("binary_cache/{name}"), program(0x1000, &LOOP).build_id(&ID).bytes());
    folder.with("binary_cache/build_id_list", format!("0x{}={name}\n", "ab".repeat(20)));
    assert_eq!(folder.flow("ip,sym", "--symfs binary_cache"), SPIN);
}
