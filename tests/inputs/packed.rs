//! Archives and recordings that are compressed, piped or unpacked, and the file of `perf archive`.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use niffler::Format;
use unspool_testkit::perf_data::PerfData;

use super::android::add_trace;
use super::kit::{Folder, LOOP, program, turns};

const ID: [u8; 20] = [0xcd; 20];
const SPIN: &str = "8000 spin 8004 spin 8008 spin";
const FORMATS: [Format; 4] = [Format::Gzip, Format::Bzip, Format::Lzma, Format::Zstd];

fn compress(bytes: &[u8], format: Format) -> Vec<u8> {
    let mut packed = Vec::new();
    niffler::get_writer(Box::new(&mut packed), format, niffler::Level::One).unwrap().write_all(bytes).unwrap();
    packed
}

fn app() -> Vec<u8> {
    program(0x8000, &LOOP).build_id(&ID).bytes()
}

/// Has `perf.data` and `run.tar`, and returns the bytes of both.
fn recorded() -> (Folder, Vec<u8>, Vec<u8>) {
    let (folder, mut data) = (Folder::new(), PerfData::per_thread());
    data.is_ete = true;
    add_trace(data.build_id("/app", &ID).mmap2(0x8000, 0x1000, 0x1000, "/app").itrace_start(), &turns(0x8000, 1), 0);
    folder.with("perf.data", data.file()).with("code/app", app()).run("archive --symfs code -o run.tar");
    let archive = fs::read(folder.0.path().join("run.tar")).unwrap();
    (folder, data.file(), archive)
}

#[test]
fn an_archive_or_a_recording_may_be_compressed() {
    let (folder, data, archive) = recorded();
    for format in FORMATS {
        assert_eq!(folder.with("mail", compress(&archive, format)).flow("ip,sym", "-i mail"), SPIN, "{format:?}");
        assert_eq!(folder.with("mail", compress(&data, format)).flow("ip,sym", "-i mail --symfs code"), SPIN);
    }
}

#[test]
fn an_archive_may_be_piped() {
    let (folder, _, archive) = recorded();
    for bytes in [compress(&archive, Format::Zstd), archive] {
        let mut command = folder.command("script --itrace=i1i --strict -F ip,sym -i -");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        let text = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(text.split_whitespace().collect::<Vec<_>>().join(" "), SPIN);
    }
}

#[test]
fn an_unpacked_archive_leads_nowhere_else() {
    let (folder, _, archive) = recorded();
    let unpacked = folder.0.path().join("unpacked");
    tar::Archive::new(&archive[..]).unpack(&unpacked).unwrap();
    assert_eq!(folder.flow("ip,sym", "-i unpacked"), SPIN);

    fs::create_dir(unpacked.join("root/proc")).unwrap();
    std::os::unix::fs::symlink(folder.0.path().join("code/app"), unpacked.join("root/proc/kallsyms")).unwrap();
    assert!(folder.refusal("summary -i unpacked").contains("leads out of"));
    fs::remove_dir_all(unpacked.join("root")).unwrap();
    std::os::unix::fs::symlink(folder.0.path().join("code"), unpacked.join("root")).unwrap();
    assert!(folder.refusal("summary -i unpacked").contains("leads out of"));
}

#[test]
fn what_survives_of_a_compressed_archive_is_read() {
    let (folder, _, archive) = recorded();
    let packed = compress(&archive, Format::Gzip);
    let printed = folder.with("mail", &packed[..packed.len() - 6]).run("script --itrace=i1i -i mail");
    assert!(
        printed.out.lines().count() == 3 && printed.err.contains("cannot be read from about here on"),
        "{}",
        printed.err
    );
    assert!(folder.with("mail", &packed[..20]).refusal("summary -i mail").contains("copy the file again"));
    assert!(
        folder.with("mail", compress(b"a letter", Format::Gzip)).refusal("summary -i mail").contains("not a recording")
    );
}

#[test]
fn expansion_has_a_limit() {
    let (folder, data, _) = recorded();
    let zeros = compress(&vec![0; 1 << 20], Format::Zstd).repeat(100);
    let message = folder.with("mail", [compress(&data, Format::Zstd), zeros].concat()).refusal("summary -i mail");
    assert!(message.contains("expands past the limit of 1024 bytes"), "{message}");
}

#[test]
fn buildid_dir_takes_the_file_of_perf_archive() {
    let (folder, ..) = recorded();
    let (mut cache, id) = (tar::Builder::new(Vec::new()), "cd".repeat(20));
    let mut header = tar::Header::new_gnu();
    header.set_size(app().len() as u64);
    cache.append_data(&mut header, format!("app/{id}/elf"), &app()[..]).unwrap();
    header.set_size(0);
    header.set_entry_type(tar::EntryType::Symlink);
    cache.append_link(&mut header, format!(".build-id/cd/{}", &id[2..]), format!("../../app/{id}")).unwrap();
    folder.with("perf.data.tar.bz2", compress(&cache.into_inner().unwrap(), Format::Bzip));
    assert_eq!(folder.flow("ip,sym", "--buildid-dir perf.data.tar.bz2"), SPIN);

    // It also supplies what an archive lacks.
    folder.run("archive -o bare.tar");
    assert_eq!(folder.flow("ip,sym", "-i bare.tar --buildid-dir perf.data.tar.bz2"), SPIN);
    assert!(folder.refusal("summary --buildid-dir code/app").contains("neither a folder nor"));
}
