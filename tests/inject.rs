//! The recordings that `inject` writes.

mod support;

use std::fs;
use std::path::Path;

use support::command::{on, once, refusal, run, same_every_way, trace, unspool};
use support::demo::{folder_with, running_demo};
use tempfile::TempDir;

/// A folder with the injected recording and the files of `case`.
fn injected(case: &Path, flags: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    std::os::unix::fs::symlink(case.join("root"), folder.path().join("root")).unwrap();
    let write = |command: &mut std::process::Command| (run(command.arg("-o").arg(&path)).out, fs::read(&path).unwrap());
    same_every_way(|| on(case, &format!("inject {flags}")), write);
    folder
}

#[test]
fn an_injected_file_has_the_samples_that_script_prints() {
    // Long branch stacks make more than a megabyte, which is more than one round of records.
    let cases = [("pt-multi", "i2000iglp"), ("pt-thread", "i1000ibl8"), ("etm-demo", "i50il"), ("etm-thumb", "i100ig")];
    for (name, letters) in cases {
        let copy = injected(&trace(name), &format!("--itrace={letters} --strip"));
        let printed = once(&trace(name), &format!("script --ns -F +brstack --itrace={letters}"));
        assert!(printed.lines().count() > 400 && once(copy.path(), "script --ns -F +brstack") == printed, "{name}");
    }
}

#[test]
fn inject_takes_pipes_on_both_sides() {
    let case = trace("pt-demo");
    let mut inject = unspool();
    inject.args(["inject", "-i", "-", "--symfs"]).arg(case.join("root"));
    // The recording is smaller than a pipe's buffer.
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &fs::read(case.join("perf.data")).unwrap()).unwrap();
    drop(writer);
    let piped = inject.stdin(reader).output().unwrap().stdout;
    let copy = injected(&case, "");
    let from_file = once(copy.path(), "script");
    fs::write(copy.path().join("perf.data"), piped).unwrap();
    assert_eq!(once(copy.path(), "script"), from_file);
    assert_eq!(from_file, once(&case, "script --itrace=iybxwpoI"));
}

#[test]
fn inject_adds_stacks_to_recorded_samples_and_strip_drops_those() {
    const PSB: [u8; 16] = [2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82];
    // At 2500 ticks, tracing starts at `main`, which calls two functions and then waits for the next packet.
    let packets = [&PSB[..], b"\x19\xc4\x09\0\0\0\0\0\x99\x01\x02\x23\x71\x00\x50\x55\x55\x55\x55\x06"].concat();
    let case = folder_with(running_demo("demo").itrace_start().trace(&packets).at(3000).sample(0x5555_5555_5250));
    let fields = "-F comm,time,ip,sym,brstack";
    let printed = once(case.path(), &format!("script --itrace=GL {fields}"));
    assert!(printed.contains(" main\n") && printed.contains("/0x555555555250/"), "{printed}");
    assert_eq!(once(injected(case.path(), "--itrace=GL").path(), &format!("script {fields}")), printed);
    assert_eq!(once(injected(case.path(), "--itrace=GL --strip").path(), "script"), "");

    let ids = |case: &Path| run(unspool().arg("buildid-list").arg("-i").arg(case.join("perf.data"))).out;
    assert_eq!(ids(case.path()).trim(), "/usr/bin/demo");
    assert_eq!(ids(injected(case.path(), "--itrace=b").path()), ids(&trace("pt-demo")));
}

#[test]
fn inject_never_writes_over_its_input() {
    let case = folder_with(&running_demo("demo"));
    let message = refusal(on(case.path(), "inject").arg("-o").arg(case.path().join("perf.data")));
    assert!(message.contains("also an input"), "{message}");
}
