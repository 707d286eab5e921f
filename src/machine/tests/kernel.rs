//! Kernels and modules, from each kind of file.

use std::io::Write;
use std::path::Path;

use tempfile::tempdir;
use unspool_flow::{Address, Offset};
use unspool_testkit::elf_file::{AARCH64, ElfFile, FUNCTION, LABEL, LOCAL_FUNCTION, X86_64, write};

use super::{Replay, TEXT};
use crate::dso::Search;
use crate::dso::tests::symfs;
use crate::machine::DsoId;
use crate::recording::testing::{self, PerfData, fields};

/// Where KASLR put the kernel.
const LOADED: u64 = TEXT + 0x20_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const ID: &str = "0101010101010101";

fn recording() -> PerfData {
    let mut data = PerfData::per_cpu();
    data.kernel_mmap(LOADED, 0x1000, LOADED, "[kernel.kallsyms]_text").build_id("[kernel.kallsyms]", &[1; 8]);
    data.kernel_mmap(MODULE, 0x1000, 0, "/lib/modules/6.1/snd-seq.ko");
    data
}

fn vmlinux(id: u8) -> ElfFile {
    (ElfFile::new(X86_64).code(".text", TEXT, &(0..0x80).collect::<Vec<u8>>()).build_id(&[id; 8]))
        .symbol(".text", "_text", TEXT, 0, LABEL)
        .symbol(".text", "__switch_to", TEXT + 0x40, 0x10, FUNCTION)
        .symbol(".text", "_entry_trampoline", TEXT + 0x60, 0x10, FUNCTION)
}

fn kallsyms(text: u64) -> String {
    format!("{text:x} T _text\n{:x} T __switch_to\n{:x} t snd_open\t[snd_seq]\n", text + 0x40, MODULE + 0x10)
}

fn write_kcore(folder: &Path, text: u64) {
    write(folder.join("kallsyms"), kallsyms(text));
    ElfFile::new(X86_64).code("a", text, &[0xaa; 0x80]).code("b", MODULE, &[0xbb; 0x80]).write(folder.join("kcore"));
}

#[test]
fn without_files_the_records_give_the_names() {
    let replay = Replay::of(&recording());
    assert_eq!(replay.place(0, LOADED, 0), format!("{LOADED:#x} ([kernel.kallsyms])"));
    assert_eq!(replay.place(0, MODULE + 8, 0), "0x8 (/lib/modules/6.1/snd-seq.ko)");
    assert_eq!(replay.machine.dso(DsoId(1)).short_name(), "[snd_seq]");
    assert!(replay.problem(0, LOADED).contains("perf record --kcore"));
    assert_eq!(replay.machine.switch_address(), None);
}

#[test]
fn a_32_bit_kernel_starts_where_its_first_module_does() {
    let mut data = PerfData::per_cpu();
    data.kernel_mmap(0xc000_8000, 0x1000, 0xc000_8000, "[kernel.kallsyms]_text").kernel_mmap(0xbf00_0000, 1, 0, "[a]");
    let machine = Replay::of(&data).machine;
    assert_eq!([0xbeff_ffff, 0xbf00_0000].map(|address| machine.is_kernel(Address(address))), [false, true]);
}

#[test]
fn a_vmlinux_is_moved_to_where_the_kernel_was() {
    for place in ["given", "boot/vmlinux", &format!(".debug/[kernel.kallsyms]/{ID}/elf")] {
        let root = tempdir().unwrap();
        vmlinux(1).write(root.path().join(place));
        let given = Some(root.path().join("given")).filter(|path| path.exists());
        let replay = Replay::with(&recording(), Search { vmlinux: given, ..symfs(root.path()) });
        assert_eq!(replay.place(0, LOADED + 0x42, 0), "__switch_to+0x2 ([kernel.kallsyms])", "{place}");
        assert_eq!(replay.code(0, LOADED + 0x42, 0, 2), [0x42, 0x43]);
        assert_eq!(replay.machine.switch_address(), Some(Address(LOADED + 0x40)));
        assert!(replay.machine.dso(DsoId(0)).is_vmlinux());
    }
}

#[test]
fn the_vmlinux_of_another_build_is_refused() {
    let root = tempdir().unwrap();
    vmlinux(2).write(root.path().join("vmlinux"));
    let replay =
        Replay::with(&recording(), Search { vmlinux: Some(root.path().join("vmlinux")), ..symfs(root.path()) });
    assert!(replay.problem(0, LOADED).contains("vmlinux has build ID 0202020202020202"));
}

#[test]
fn entry_trampolines_show_the_original() {
    let root = tempdir().unwrap();
    vmlinux(1).write(root.path().join("boot/vmlinux"));
    let mut listed = recording();
    listed.kernel_mmap(0xffff_fe00_0003_2000, 0x1000, LOADED + 0x60, "__entry_SYSCALL_64_trampoline");
    for (data, address) in [(recording(), 0xffff_fe00_0000_6001), (listed, 0xffff_fe00_0003_2001)] {
        assert_eq!(
            Replay::with(&data, symfs(root.path())).place(0, address, 0),
            "_entry_trampoline+0x1 ([kernel.kallsyms])"
        );
    }
}

#[test]
fn kallsyms_is_split_among_modules_unless_it_is_from_another_boot() {
    for (text, in_module) in [(LOADED, "snd_open+0x4"), (TEXT, "0x14")] {
        let root = tempdir().unwrap();
        write(root.path().join(format!(".debug/[kernel.kallsyms]/{ID}/kallsyms")), kallsyms(text));
        let replay = Replay::with(&recording(), symfs(root.path()));
        assert_eq!(replay.place(0, LOADED + 0x42, 0), "__switch_to+0x2 ([kernel.kallsyms])");
        assert_eq!(replay.place(0, MODULE + 0x14, 0), format!("{in_module} (/lib/modules/6.1/snd-seq.ko)"));
        assert_eq!(replay.machine.switch_address(), Some(Address(LOADED + 0x40)));
    }
}

#[test]
fn a_kcore_holds_modules_too_wherever_it_is_found() {
    for place in ["kcore_dir", "given", &format!(".debug/[kernel.kcore]/{ID}/2026010100000000")] {
        let root = tempdir().unwrap();
        write_kcore(&root.path().join(place), LOADED);
        let mut recording = testing::open(&recording().file()).unwrap();
        let existing = |name| Some(root.path().join(name)).filter(|path| path.exists());
        recording.kcore_dir = existing("kcore_dir");
        let replay = Replay::from(recording, Search { kallsyms: existing("given/kallsyms"), ..symfs(root.path()) });
        assert_eq!(replay.place(0, MODULE + 0x14, 0), "snd_open+0x4 ([kernel.kallsyms])", "{place}");
        assert_eq!([LOADED, MODULE].map(|address| replay.code(0, address, 0, 1)), [[0xaa], [0xbb]]);
        let kernel = replay.machine.dso(DsoId(0));
        assert!(!kernel.is_vmlinux() && kernel.printed_offset(Offset(0)).unwrap().0.ends_with("/kcore"));
    }
}

#[test]
fn the_kcore_of_another_boot_is_refused() {
    let root = tempdir().unwrap();
    write_kcore(root.path(), TEXT);
    let replay =
        Replay::with(&recording(), Search { kallsyms: Some(root.path().join("kallsyms")), ..symfs(root.path()) });
    assert!(replay.problem(0, LOADED).contains("kcore is from another boot"));
}

#[test]
fn a_bpf_program_comes_from_the_kcore_only_if_it_was_there_first() {
    let root = tempdir().unwrap();
    write_kcore(root.path(), LOADED);
    let mut data = recording();
    data.ksymbol(MODULE + 0x20, 2, 1, false, "bpf_prog_early").at(10).ksymbol(
        MODULE + 0x30,
        2,
        1,
        false,
        "bpf_prog_late",
    );
    data.ksymbol(MODULE + 0x40, 2, 1, false, "bpf_prog_saved");
    // The code, the address and the length of one function.
    let saved = fields().u64s(&[0xc390, MODULE + 0x40]).u32s(&[2]).0;
    let info = fields().u64s(&[0; 13]).u32s(&[1, 1]).u64s(&[8, 16]).0;
    let section = fields().u32s(&[1, info.len() as u32, saved.len() as u32]).u64s(&[0x19]).bytes(&info).bytes(&saved);
    let mut recording = testing::open(&data.file()).unwrap();
    recording.header.features.insert(25, section.0.into());
    let replay = Replay::from(recording, Search { kallsyms: Some(root.path().join("kallsyms")), ..symfs(root.path()) });
    let code = [0x20, 0x30, 0x40].map(|offset| replay.code(0, MODULE + offset, 10, 2));
    assert_eq!(code, [vec![0xbb; 2], vec![], vec![0x90, 0xc3]]);
    assert!(replay.problem(0, MODULE + 0x30).starts_with("bpf_prog_late: the kernel generated this code"));
}

fn with_module(ending: &str, module: &[u8]) -> (tempfile::TempDir, Replay) {
    let root = tempdir().unwrap();
    vmlinux(1).write(root.path().join("boot/vmlinux"));
    write(root.path().join(format!("lib/modules/6.1/snd-seq.ko{ending}")), module);
    let replay = Replay::with(&recording(), symfs(root.path()));
    (root, replay)
}

#[test]
fn a_module_is_decompressed_laid_out_and_linked() {
    // call cold; call __switch_to; call unknown
    let module = (ElfFile::relocatable(X86_64).code(".text", 0, &[0xe8, 0, 0, 0, 0].repeat(3)))
        .code(".init.text", 0, &[0xcc; 64])
        .code(".text.unlikely", 0, &[0xc3])
        .symbol(".text.unlikely", "cold", 0, 1, LOCAL_FUNCTION)
        .symbol("", "__switch_to", 0, 0, LABEL)
        .symbol("", "unknown", 0, 0, LABEL);
    let module =
        (1..=3).fold(module, |file, symbol| file.relocation(".rela.text", 5 * symbol - 4, 4, symbol, -4)).bytes();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&module).unwrap();
    let mut xz = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    xz.write_all(&module).unwrap();
    let packed = [
        (".gz", gzip.finish().unwrap()),
        (".xz", xz.finish().unwrap()),
        (".zst", zstd::encode_all(&*module, 1).unwrap()),
    ];
    let to_kernel = ((LOADED + 0x40).wrapping_sub(MODULE + 10) as u32).to_le_bytes();
    let expected = [&[0xe8, 11, 0, 0, 0, 0xe8][..], &to_kernel, &[0x06, 0, 0, 0, 0, 0, 0xc3]].concat();
    for (ending, bytes) in packed.into_iter().chain([("", module)]) {
        let (_root, replay) = with_module(ending, &bytes);
        assert_eq!(replay.code(0, MODULE, 0, 64), expected, "{ending}");
        assert_eq!(replay.place(0, MODULE + 16, 0), "cold+0x0 (/lib/modules/6.1/snd-seq.ko)");
    }
}

#[test]
fn an_aarch64_module_is_linked() {
    const BL: u32 = 0x9400_0000;
    let module = (ElfFile::relocatable(AARCH64).code(".text", 0, &[BL; 4].map(u32::to_le_bytes).concat()))
        .symbol(".text", "first", 0, 16, FUNCTION)
        .symbol("", "unknown", 0, 0, LABEL)
        .relocation(".rela.text", 4, 283, 2, 0)
        .relocation(".rela.text", 8, 283, 1, 0);
    let (_root, replay) = with_module("", &module.bytes());
    assert_eq!(replay.code(0, MODULE + 4, 0, 8), [BL | 3, BL | 0x3ff_fffe].map(u32::to_le_bytes).concat());
}

#[test]
fn a_module_that_disagrees_with_kallsyms_is_refused() {
    for (offset, is_used) in [(0x10, true), (0x20, false)] {
        let root = tempdir().unwrap();
        write(root.path().join("symbols"), kallsyms(LOADED));
        let module =
            ElfFile::relocatable(X86_64).code(".text", 0, &[0xc3; 64]).symbol(".text", "snd_open", offset, 1, FUNCTION);
        module.write(root.path().join("lib/modules/6.1/snd-seq.ko"));
        let replay =
            Replay::with(&recording(), Search { kallsyms: Some(root.path().join("symbols")), ..symfs(root.path()) });
        assert_eq!(replay.place(0, MODULE + 0x10, 0), "snd_open+0x0 (/lib/modules/6.1/snd-seq.ko)");
        assert_eq!(replay.machine.dso(DsoId(1)).code().is_ok(), is_used);
    }
}
