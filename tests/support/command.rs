//! Runs the built command.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// Thread counts and least segment sizes. With a size of 1, every seam is cut.
const WAYS: [(&str, Option<&str>); 4] = [("1", None), ("2", Some("1")), ("3", Some("3000")), ("7", None)];

/// The folder of a recording in `traces/`.
pub fn trace(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("traces").join(name)
}

/// The command, cut off from this machine's build-ID cache and settings.
pub fn unspool() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unspool"));
    command.env("HOME", "/nonexistent").env_remove("PERF_BUILDID_DIR").env_remove("DEBUGINFOD_URLS");
    command.env_remove("PERF_CONFIG").env_remove("UNSPOOL_SYMFS").env_remove("UNSPOOL_SEGMENT_BYTES");
    command
}

/// The command with `words`, split at spaces, on the `perf.data` and `root` of a folder.
pub fn on(case: &Path, words: &str) -> Command {
    let mut command = unspool();
    command.args(words.split_whitespace()).args([OsStr::new("-i"), case.join("perf.data").as_os_str()]);
    if case.join("root").is_dir() {
        command.arg("--symfs").arg(case.join("root"));
    }
    command
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

/// Runs a command that has to succeed.
#[track_caller]
pub fn run(command: &mut Command) -> Printed {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(status.success(), "{command:?} ended with {status}: {err}");
    Printed { out, err }
}

/// Runs a command that has to fail with status 1 or 2, and returns its message.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let Output { status, stderr, .. } = command.output().unwrap();
    assert!(matches!(status.code(), Some(1 | 2)), "{command:?} ended with {status}");
    String::from_utf8_lossy(&stderr).into_owned()
}

/// What `observe` makes of the command, checked to be the same for several thread counts and segment sizes.
#[track_caller]
pub fn same_every_way<T: PartialEq>(command: impl Fn() -> Command, observe: impl Fn(&mut Command) -> T) -> T {
    let [first, others @ ..] = WAYS.map(|(jobs, segment_bytes)| {
        let mut command = command();
        command.args(["-j", jobs]).envs(segment_bytes.map(|bytes| ("UNSPOOL_SEGMENT_BYTES", bytes)));
        observe(&mut command)
    });
    for (other, way) in others.iter().zip(&WAYS[1..]) {
        assert!(*other == first, "{:?} gives another result with {way:?}", command());
    }
    first
}

/// The standard output of [`on`], checked to be the same every way.
#[track_caller]
pub fn text(case: &Path, words: &str) -> String {
    same_every_way(|| on(case, words), |command| run(command).out)
}

/// The standard output of [`on`], run one way only.
#[track_caller]
pub fn once(case: &Path, words: &str) -> String {
    run(&mut on(case, words)).out
}

/// Parses lines of JSON.
pub fn objects(lines: &str) -> Vec<serde_json::Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
