//! `archive`, and reading what it writes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tar::{EntryType, Header};
use tempfile::TempDir;
use unspool_testkit::perf_data::{PerfData, fields};

use crate::support::command::{on, refusal, run, same_every_way, trace, unspool};

fn pack(case: &Path, folder: &TempDir) -> PathBuf {
    let archive = folder.path().join("my run.tar");
    run(on(case, "archive").arg("-o").arg(&archive));
    archive
}

fn reading(archive: &Path, words: &str) -> Command {
    let mut command = unspool();
    command.args(words.split_whitespace()).arg("-i").arg(archive).env("TMPDIR", "/nonexistent");
    command
}

fn names(archive: &Path) -> Vec<String> {
    let mut archive = tar::Archive::new(File::open(archive).unwrap());
    archive.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().display().to_string()).collect()
}

#[test]
fn an_archive_alone_gives_the_same_text() {
    let folder = TempDir::new().unwrap();
    for name in ["pt-multi", "pt-kernel", "ete-cpu", "etm-thumb"] {
        let (archive, words) = (pack(&trace(name), &folder), "script --itrace=i53ie -F +insn,+srcline");
        let expected = run(&mut on(&trace(name), words)).out;
        assert!(expected.contains("+0x"));
        assert!(run(&mut reading(&archive, words)).out == expected, "{name}");

        let again = folder.path().join("again.tar");
        run(reading(&archive, "archive").arg("-o").arg(&again));
        assert!(fs::read(again).unwrap() == fs::read(archive).unwrap(), "{name}");
    }
}

/// `archive-v1.tar` is `traces/pt-demo` as unspool 0.1.0 packed it. It is never made again.
#[test]
fn an_archive_of_the_first_release_opens_whole() {
    let (stored, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/archive-v1.tar"), TempDir::new().unwrap());
    let words = "script --strict --itrace=i53ie -F +insn,+srcline";
    let read = run(&mut reading(&stored, words));
    assert!(read.err.is_empty() && read.out.contains("checksum+0x") && read.out.contains("demo.c:"), "{}", read.err);
    tar::Archive::new(File::open(&stored).unwrap()).unpack(folder.path()).unwrap();
    assert!(read.out == run(&mut on(folder.path(), words)).out);
}

#[test]
fn a_trace_of_the_library_owns_its_files() {
    let folder = TempDir::new().unwrap();
    let open = |name| unspool::Options::new().map_files(true).open(pack(&trace(name), &folder)).unwrap();
    let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains(folder.path().to_str().unwrap());
    // The second archive takes the name of the first before any code of that is read.
    let traces = ["pt-demo", "etm-demo"].map(open);
    for trace in &traces {
        trace.count();
        assert_eq!(trace.losses(), [""; 0]);
    }
    assert!(is_mapped());
    drop(traces);
    assert!(!is_mapped());
}

#[test]
fn an_archive_has_the_same_bytes_every_way() {
    let folder = TempDir::new().unwrap();
    let archive = folder.path().join("a.tar");
    let observe = |command: &mut Command| (run(command.arg("-o").arg(&archive)).out, fs::read(&archive).unwrap());
    same_every_way(|| on(&trace("pt-multi"), "archive"), observe);
    assert_eq!(names(&archive).iter().filter(|name| name.ends_with("/elf")).count(), 2);
}

#[test]
fn unpacked_it_is_a_recording_and_a_root_with_perfs_cache() {
    let folder = TempDir::new().unwrap();
    tar::Archive::new(File::open(pack(&trace("pt-demo"), &folder)).unwrap()).unpack(folder.path()).unwrap();
    let id = run(&mut on(&trace("pt-demo"), "buildid-list")).out;
    let id = &id.lines().find(|line| line.ends_with("/demo")).unwrap()[..40];
    let cached = fs::read(folder.path().join(format!("root/.debug/.build-id/{}/{}/elf", &id[..2], &id[2..]))).unwrap();
    assert!(cached == fs::read(trace("pt-demo").join("root/usr/bin/demo")).unwrap());
    assert!(run(&mut on(folder.path(), "script")).out == run(&mut on(&trace("pt-demo"), "script")).out);
}

/// A root with a file of each kind that has no build ID, and a recording with a sample in each.
fn case_without_build_ids() -> TempDir {
    const BUILD: &str = "mkdir -p root/opt/.debug root/tmp && cd root && cd opt
        echo 'int stripped(void) { return 1; }' >a.c && echo 'int unused(void) { return 2; }' >b.c
        cc -g -gsplit-dwarf -O1 -fPIC -c a.c && cc -shared -nostdlib -Wl,--build-id=none a.o -o 'a b.so'
        cc -shared -nostdlib -fPIC b.c -o unused.so && cp unused.so '../[vdso]'
        objcopy --only-keep-debug 'a b.so' .debug/a.debug && objcopy --strip-all --add-gnu-debuglink=.debug/a.debug 'a b.so'
        echo '600000 10 from_map' >../tmp/perf-1.map";
    let case = TempDir::new().unwrap();
    run(Command::new("sh").args(["-ec", BUILD]).current_dir(&case));
    let load = fields().u32s(&[1, 1]).u64s(&[0x70_0000, 0x70_0000, 1, 0]).bytes(b"from_dump\0\xc3").0;
    let dump = fields().u32s(&[0x4a69_5444, 1, 40, 62, 0, 1]).u64s(&[0, 0]);
    let dump = dump.u32s(&[0, 16 + load.len() as u32]).u64s(&[0]).bytes(&load);
    fs::write(case.path().join("root/tmp/jit-1.dump"), dump.0).unwrap();

    let mut data = PerfData::per_thread();
    data.comm("app").mmap2(0x40_0000, 0x2_0000, 0, "/opt/../opt/a b.so").mmap2(0x50_0000, 0x2000, 0, "/opt/unused.so");
    data.mmap2(0x60_0000, 0x20_0000, 0, "//anon").mmap2(0x90_0000, 0x1000, 0, "/tmp/jit-1.dump");
    data.mmap2(0x7fff_0000_0000, 0x2_0000, 0, "[vdso]");
    for start in [0x40_0000, 0x7fff_0000_0000] {
        (0..0x2000).step_by(4).for_each(|offset| _ = data.sample(start + offset));
    }
    data.sample(0x60_0000).sample(0x70_0000);
    fs::write(case.path().join("perf.data"), data.pipe()).unwrap();
    case
}

#[test]
fn files_without_build_ids_are_packed_and_those_not_needed_are_not() {
    let (case, folder) = (case_without_build_ids(), TempDir::new().unwrap());
    let words = "script -F ip,sym,dso,srcline";
    let expected = run(&mut on(case.path(), words)).out;
    for part in ["stripped (", "a.c:1", "unused ([vdso])", "from_map", "from_dump"] {
        assert!(expected.contains(part), "{part}");
    }
    let archive = folder.path().join("piped.tar");
    let mut command = unspool();
    command.args(["archive", "-i", "-", "--symfs"]).arg(case.path().join("root")).arg("-o").arg(&archive);
    run(command.stdin(File::open(case.path().join("perf.data")).unwrap()));
    drop(case);
    assert!(run(&mut reading(&archive, words)).out == expected);
    let names = names(&archive);
    assert!(names.iter().any(|name| name.ends_with("/a.dwo")) && !names.iter().any(|name| name.contains("unused")));
}

#[test]
fn a_bundle_is_packed_with_the_files_that_it_names() {
    let folder = TempDir::new().unwrap();
    let bundle = |code: &str| {
        let json = format!(
            r#"{{"type": "intel-pt", "cpuInfo": {{"family": 6, "model": 85, "stepping": 4}}, "processes": [{{"pid": 1,
            "threads": [{{"tid": 1, "iptTrace": "t.pt"}}], "modules": [{{"file": {code:?}, "loadAddress": 4096}}]}}]}}"#
        );
        fs::write(folder.path().join("mine.json"), json).unwrap();
        let mut command = unspool();
        command.args(["archive", "-i", "mine.json", "-o", "a.tar"]).current_dir(&folder);
        command
    };
    // PSB, PSBEND, MODE.Exec, TIP.PGE to 0x1000 and TIP.PGD, for two NOPs and a SYSCALL.
    let packets = [&[0x02, 0x82].repeat(8)[..], &[0x02, 0x23, 0x99, 0x01, 0x71, 0, 0x10, 0, 0, 0, 0, 0x01]].concat();
    fs::write(folder.path().join("t.pt"), packets).unwrap();
    fs::write(folder.path().join("code"), [0x90, 0x90, 0x0f, 0x05]).unwrap();
    run(&mut bundle("code"));
    let text = run(&mut reading(&folder.path().join("a.tar"), "script --itrace=i0ns -F ip")).out;
    assert_eq!(text.split_whitespace().collect::<Vec<_>>(), ["1000", "1001", "1002"]);
    // The archive finds its own files where the bundle names them by absolute paths.
    let absolute = folder.path().join("code");
    bundle(absolute.to_str().unwrap());
    run(reading(&folder.path().join("mine.json"), "archive").arg("-o").arg(folder.path().join("b.tar")));
    assert_eq!(run(&mut reading(&folder.path().join("b.tar"), "script --itrace=i0ns -F ip")).out, text);
    assert!(
        refusal(&mut bundle(folder.path().join("code").to_str().unwrap())).contains("outside the recording's folder")
    );
}

#[test]
fn what_an_archive_lacks_is_reported_and_can_be_supplied() {
    let (folder, case) = (TempDir::new().unwrap(), trace("pt-demo"));
    let (archive, expected) = (folder.path().join("a.tar"), run(&mut on(&case, "script")).out);
    assert!(run(reading(&case.join("perf.data"), "archive").arg("-o").arg(&archive)).err.contains("/usr/bin/demo"));
    assert!(run(reading(&archive, "script").arg("--symfs").arg(case.join("root"))).out == expected);

    let whole = fs::read(pack(&case, &folder)).unwrap();
    fs::write(&archive, &whole[..fs::read(case.join("perf.data")).unwrap().len() + 4000]).unwrap();
    let cut = run(reading(&archive, "script").arg("--search-dir").arg(case.join("root")));
    assert!(cut.out == expected && cut.err.contains("cut short"), "{}", cut.err);
    assert!(refusal(reading(&archive, "archive").arg("-o").arg(&archive)).contains("also an input"));
}

/// Headers are filled in by hand, since the library refuses such names.
fn tar_of(members: &[(EntryType, &str, &str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, link, data) in members {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_cksum();
        builder.append(&header, data).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn members_that_lead_out_or_pass_a_limit_are_refused() {
    use EntryType::{Fifo, GNULongName, Link, Regular, Symlink};
    let folder = TempDir::new().unwrap();
    let (file, long) = ((Regular, "x", "", &b"x"[..]), [b'a'; 70_000]);
    let cases: [(&[_], _); 10] = [
        (&[(Regular, "../x", "", &b"x"[..])], "leads out"),
        (&[(Regular, "/x", "", b"x")], "leads out"),
        (&[(Symlink, "root/a", "../../x", b"")], "link that leads out"),
        (&[(Symlink, "perf.data", "/x", b"")], "link that leads out"),
        (&[(Link, "root/a", "../x", b"")], "link that leads out"),
        (&[(Fifo, "perf.data", "", b"")], "a pipe"),
        (&[(Symlink, "perf.data", "a", b""), (Symlink, "a", "perf.data", b"")], "neither `perf.data`"),
        (&[file], "neither `perf.data`"),
        (&[(GNULongName, "name", "", &long[..9000]), file], "limit of 8192"),
        (&[(GNULongName, "name", "", &long), file], "limit of 65536"),
    ];
    for (members, named) in cases {
        fs::write(folder.path().join("a.tar"), tar_of(members)).unwrap();
        let message = refusal(&mut reading(&folder.path().join("a.tar"), "script"));
        assert!(message.contains(named) && message.contains("a.tar"), "{named}: {message}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
