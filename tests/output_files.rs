//! What holds for every command that writes a file.

mod support;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use support::command::{on, refusal, run, trace, unspool};
use tempfile::TempDir;

/// Each lacks only the name of its output.
const WRITERS: [&str; 6] =
    ["profile --format bolt -o", "timeline -o", "export -o", "inject -o", "archive -o", "report --html"];
const PROGRAM: &str = "root/usr/bin/demo";

fn copy_of_demo() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("root/usr/bin")).unwrap();
    for name in ["perf.data", PROGRAM] {
        fs::copy(trace("pt-demo").join(name), folder.path().join(name)).unwrap();
    }
    folder
}

fn inside(case: &TempDir, words: &str) -> Command {
    let mut command = on(case.path(), words);
    command.current_dir(case.path());
    command
}

#[test]
fn no_file_that_is_read_is_replaced() {
    let case = copy_of_demo();
    let at = |name| case.path().join(name);
    std::os::unix::fs::symlink(PROGRAM, at("link")).unwrap();
    fs::write(at("list"), "demo").unwrap();
    for writer in WRITERS {
        for output in ["perf.data", PROGRAM, "link", "list --kallsyms list"] {
            let message = refusal(&mut inside(&case, &format!("{writer} {output}")));
            assert!(message.contains("also an input"), "{writer} {output}: {message}");
        }
    }
    assert!(refusal(&mut inside(&case, "timeline -o list --comms file://list")).contains("also an input"));
    let mut piped = unspool();
    piped.args(["timeline", "-i", "-", "-o"]).arg(at("perf.data")).stdin(fs::File::open(at("perf.data")).unwrap());
    assert!(refusal(&mut piped).contains("also an input"));
    assert_eq!(fs::read(at(PROGRAM)).unwrap(), fs::read(trace("pt-demo").join(PROGRAM)).unwrap());
    assert_eq!(at("root/usr/bin").read_dir().unwrap().count(), 1);
}

#[test]
fn an_old_output_in_a_search_folder_is_no_input() {
    let case = copy_of_demo();
    fs::write(case.path().join("out"), "old").unwrap();
    fs::rename(case.path().join("root"), case.path().join("elsewhere")).unwrap();
    run(&mut inside(&case, "profile --format folded --search-dir . -o out"));
    assert!(fs::read_to_string(case.path().join("out")).unwrap().contains("handle_request"));
}

#[test]
fn a_dash_is_standard_output() {
    let case = copy_of_demo();
    for writer in ["profile --format bolt -o", "timeline -o", "archive -o", "report --html"] {
        run(&mut inside(&case, &format!("{writer} out")));
        let printed = inside(&case, &format!("{writer} -")).output().unwrap();
        assert!(printed.status.success() && printed.stdout == fs::read(case.path().join("out")).unwrap(), "{writer}");
        let (reader, unread) = std::io::pipe().unwrap();
        drop(reader);
        run(inside(&case, &format!("{writer} -")).stdout(Stdio::from(unread)));
    }
    assert!(refusal(&mut inside(&case, "export -o -")).contains("has to be a regular file"));
    assert!(!case.path().join("-").exists());
}

/// Waits until `is_so`, or gives up after a minute.
fn eventually(mut is_so: impl FnMut() -> bool) -> bool {
    (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        is_so()
    })
}

#[test]
fn a_killed_command_leaves_no_file() {
    for writer in WRITERS {
        let folder = tempfile::tempdir().unwrap();
        let place = folder.path().canonicalize().unwrap();
        // A quick command may be done before it is seen to write, and is then run again.
        let was_killed = (0..200).any(|_| {
            let mut command = on(&trace("pt-demo"), &format!("{writer} out"));
            let mut child = command.current_dir(&place).stderr(Stdio::null()).spawn().unwrap();
            let open_files = format!("/proc/{}/fd", child.id());
            let is_draft = |path: PathBuf| path.starts_with(&place) && path.to_string_lossy().ends_with("(deleted)");
            let drafts = || {
                let open = fs::read_dir(&open_files).into_iter().flatten().flatten();
                open.filter(|it| it.path().read_link().is_ok_and(is_draft)).count()
            };
            // `export` also has SQLite's file, which is open twice.
            let expected = if writer.starts_with("export") { 3 } else { 1 };
            while drafts() < expected && child.try_wait().unwrap().is_none() {}
            child.kill().unwrap();
            child.wait().unwrap();
            fs::remove_file(place.join("out")).is_err()
        });
        assert!(was_killed && place.read_dir().unwrap().count() == 0, "{writer}");
    }
}

#[test]
fn a_killed_stand_in_leaves_no_folder() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = unspool();
    let status = command.args(["as-perf", "--", "sh", "-c", "kill -KILL $PPID"]).env("TMPDIR", folder.path()).status();
    assert_eq!(status.unwrap().code(), None);
    assert!(eventually(|| folder.path().read_dir().unwrap().count() == 0));
}
