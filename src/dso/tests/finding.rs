//! Which file is taken for a recorded one, and what is said when none is.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::tempdir;
use unspool_flow::Offset;
use unspool_testkit::elf_file::{ElfFile, FUNCTION, X86_64, write};

use super::{listing, recorded, symfs};
use crate::dso::{Finder, Search, Status};

const ID: &[u8] = &[0xab; 16];
const HEX: &str = "abababababababababababababababab";

fn program(id: &[u8]) -> ElfFile {
    ElfFile::new(X86_64).code(".text", 0x40_1000, &[0xc3; 32]).build_id(id)
}

#[test]
fn an_option_that_names_nothing_is_an_error() {
    let error = Finder::new(symfs("/no/such/root".as_ref()), &Default::default()).err().unwrap();
    assert!(error.to_string().starts_with("--symfs /no/such/root: No such file"), "{error}");
}

#[test]
fn a_file_is_looked_for_on_first_use() {
    let root = tempdir().unwrap();
    program(ID).write(root.path().join("bin/app"));
    let dso = recorded(symfs(root.path()), "/bin/app", Some(ID));
    assert_eq!(dso.status(), None);
    assert_eq!(dso.code().unwrap()[0x1000], 0xc3);
    assert_eq!((dso.status(), dso.name(), dso.short_name()), (Some(Status::Found), "/bin/app", "app"));
    assert_eq!(dso.link_address(Offset(0x1010)), Some(0x40_1010));
    assert_eq!(dso.offset_of_link_address(0x40_1010), Some(Offset(0x1010)));
    assert_eq!(dso.link_address(Offset(0x1020)), None);
}

#[test]
fn a_padded_build_id_finds_the_file_in_every_place() {
    let padded = [ID, &[0; 4]].concat();
    let places = [
        format!("root/.debug/.build-id/ab/{}/elf", &HEX[2..]),
        format!("root/.debug/.build-id/ab/{}00000000", &HEX[2..]),
        format!("root/.debug/bin/app/{HEX}/elf"),
        "builds/deep/down/another name".to_owned(),
    ];
    for place in places {
        let folder = tempdir().unwrap();
        program(&[1; 16]).write(folder.path().join("root/bin/app"));
        program(&[2; 16]).write(folder.path().join("builds/app"));
        program(ID).write(folder.path().join(&place));
        let search = Search { search_dirs: vec![folder.path().join("builds")], ..symfs(&folder.path().join("root")) };
        assert_eq!(recorded(search, "/bin/app", Some(&padded)).found_at(), Some(&*folder.path().join(place)));
    }
}

#[test]
fn a_file_that_cannot_be_used_is_explained() {
    let whole = program(ID).bytes();
    let cases = [
        (program(&[1; 4]).bytes(), Status::Mismatch, "has build ID 01010101"),
        (ElfFile::new(X86_64).code(".text", 0, &[0]).bytes(), Status::Mismatch, "has no build ID"),
        (whole[..0x1008].to_vec(), Status::Unreadable, "is cut short: it has 4104 bytes and its code ends at 4128"),
        (whole[..70].to_vec(), Status::Unreadable, "is damaged"),
        (b"#!/bin/sh\n".to_vec(), Status::Unreadable, "is not an ELF file"),
        (Vec::new(), Status::Unreadable, "is empty"),
    ];
    for (bytes, status, cause) in cases {
        let root = tempdir().unwrap();
        write(root.path().join("app"), bytes);
        let dso = recorded(symfs(root.path()), "/app", Some(ID));
        let message = dso.code().err().unwrap().to_string();
        assert!(
            message.starts_with(&format!("/app (build ID {HEX}): {}/app {cause}", root.path().display())),
            "{message}"
        );
        assert!(message.contains("--search-dir"), "{message}");
        assert_eq!(dso.status(), Some(status));
    }
}

#[test]
fn only_regular_files_are_opened() {
    let root = tempdir().unwrap();
    assert!(std::process::Command::new("mkfifo").arg(root.path().join("pipe")).status().unwrap().success());
    let dso = recorded(symfs(root.path()), "/pipe", None);
    assert!(dso.code().err().unwrap().to_string().contains("not a regular file"));
}

#[test]
fn nothing_outside_symfs_is_taken_on_trust() {
    let folder = tempdir().unwrap();
    let (root, outside) = (folder.path().join("root"), folder.path().join("app"));
    program(ID).write(&outside);
    program(ID).write(root.join("usr/lib/inside"));
    symlink(&outside, root.join("escape")).unwrap();
    symlink("/usr/lib", root.join("lib")).unwrap();
    symlink("/loop", root.join("loop")).unwrap();
    for path in [outside.to_str().unwrap(), "/../app", "/escape", "/loop"] {
        assert!(recorded(symfs(&root), path, None).code().is_err(), "{path}");
    }
    assert_eq!(recorded(symfs(&root), "/lib/inside", None).found_at(), Some(&*root.join("usr/lib/inside")));
    assert!(recorded(symfs(&root), "/escape", Some(ID)).code().is_ok());
}

#[test]
fn the_successor_of_a_deleted_file_needs_its_build_id() {
    let root = tempdir().unwrap();
    program(ID).write(root.path().join("app"));
    let dso = recorded(symfs(root.path()), "/app (deleted)", Some(ID));
    assert!(dso.code().is_ok() && dso.name() == "/app (deleted)");
    assert!(recorded(symfs(root.path()), "/app (deleted)", None).code().is_err());
}

#[test]
fn a_debug_file_is_found_by_build_id_and_must_have_it() {
    let by_id = format!("usr/lib/debug/.build-id/ab/{}.debug", &HEX[2..]);
    for place in [&by_id, "usr/lib/debug/bin/app.debug", &format!(".debug/bin/app/{HEX}/debug")] {
        for (id, expected) in [(ID, vec!["0x1000..0x1004 main"]), (&[1; 16], vec![])] {
            let root = tempdir().unwrap();
            program(ID).write(root.path().join("bin/app"));
            program(id).symbol(".text", "main", 0x40_1000, 4, FUNCTION).write(root.path().join(place));
            assert_eq!(listing(&recorded(symfs(root.path()), "/bin/app", None)), expected, "{place}");
        }
    }
}

#[test]
fn a_container_is_entered_through_its_process() {
    // This process stands for one in a container. Its root is ours, so only the place tried tells them apart.
    let folder = tempdir().unwrap();
    let path = folder.path().join("app");
    program(&[1; 4]).write(&path);
    fs::create_dir(folder.path().join("cache")).unwrap();
    let search = Search { buildid_dir: Some(folder.path().join("cache")), ..Search::default() };
    let message = recorded(search, path.to_str().unwrap(), Some(ID)).code().err().unwrap().to_string();
    assert!(message.contains(&format!("/proc/{}/root/", std::process::id())), "{message}");
}
