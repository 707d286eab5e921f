//! Text from a recording stays text, on a terminal and in files of lines.

mod support;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use rustix::pty::{self, OpenptFlags};
use support::command::{on, run, trace, unspool};
use tempfile::TempDir;

/// ESC, BEL, DEL, CSI and a right-to-left override, in as many bytes as `handle_request` has.
const SYMBOL: &str = "odd\x1b\x07\x7f\u{9b}\u{202e}sym";

fn replace(bytes: &mut [u8], old: &str, new: &[u8]) {
    let starts: Vec<_> = memchr::memmem::find_iter(bytes, old).collect();
    assert!(!starts.is_empty(), "{old}");
    starts.into_iter().for_each(|start| bytes[start..][..old.len()].copy_from_slice(new));
}

/// `pt-demo` with other names for its program and thread, for its event, and for `handle_request`.
fn renamed_demo(program: &[u8; 4], symbol: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let [mut data, mut code] =
        ["perf.data", "root/usr/bin/demo"].map(|it| fs::read(trace("pt-demo").join(it)).unwrap());
    replace(&mut data, "demo", program);
    replace(&mut code, "handle_request", symbol.as_bytes());
    replace(&mut code, "demo.c", &[program, &b".c"[..]].concat());
    let bin = folder.path().join("root/usr/bin");
    fs::create_dir_all(&bin).unwrap();
    fs::write(bin.join(OsStr::from_bytes(program)), code).unwrap();
    fs::write(folder.path().join("perf.data"), data).unwrap();
    folder
}

/// What a terminal gets of both standard output and standard error.
fn on_terminal(mut command: Command) -> Vec<u8> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).unwrap();
    pty::unlockpt(&master).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
    // No progress bar is drawn on a dumb terminal.
    command.env("TERM", "dumb").stdin(Stdio::null()).stdout(terminal.try_clone().unwrap()).stderr(terminal);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Linux ends it with EIO.
    let _ = File::from(master).read_to_end(&mut shown);
    child.wait().unwrap();
    shown
}

#[track_caller]
fn assert_harmless(command: Command, expected: &str) {
    let name = format!("{command:?}");
    let shown = String::from_utf8(on_terminal(command)).expect(&name).replace("\r\n", "\n");
    let is_harmful = |letter: char| letter.is_control() && !"\n\t".contains(letter) || letter == '\u{202e}';
    assert_eq!(shown.lines().find(|line| line.contains(is_harmful)), None, "{name}");
    assert!(shown.contains(expected), "{name} shows no {expected:?}: {shown:.500}");
}

#[test]
fn no_command_sends_a_control_character_to_a_terminal() {
    const REPLACED: &str = "\u{fffd}";
    const REFUSED: &str = "not for a terminal";
    let case = renamed_demo(b"d\x1b\xc2\x9b", SYMBOL);
    let raw = renamed_demo(b"d\x1b\x9bo", SYMBOL);
    let commands = [
        ("script --itrace=c --show-mmap-events --show-task-events -F +srcline,+disasm", REPLACED),
        ("script --itrace=i1000ig --json", REPLACED),
        ("script --call-trace", REPLACED),
        ("script --header-only", REPLACED),
        ("dump --records", REPLACED),
        ("summary", REPLACED),
        ("summary --json", REPLACED),
        ("annotate main", REPLACED),
        ("annotate odd", REPLACED),
        (&format!("calls {SYMBOL}"), REPLACED),
        ("backtrace", REPLACED),
        ("functions", REPLACED),
        ("report -g", REPLACED),
        ("report --html -", REPLACED),
        ("report --html /dev/stdout", REPLACED),
        ("profile --format folded -o /dev/stdout", "odd"),
        ("profile --format lcov -o -", "odd"),
        ("profile --format bolt -o -", REPLACED),
        ("profile --format pprof -o -", REFUSED),
        ("buildid-list", REPLACED),
        ("export -o /dev/stdout", "regular file"),
        ("timeline -o /dev/stdout", REFUSED),
        ("inject -o /dev/stdout", REFUSED),
        ("archive -o /dev/stdout", REFUSED),
    ];
    for (words, expected) in commands {
        assert_harmless(on(case.path(), words), expected);
    }
    for words in ["script --itrace=c --show-mmap-events --show-task-events", "dump --records", "buildid-list"] {
        assert_harmless(on(raw.path(), words), REPLACED);
    }
    let mut diff = unspool();
    diff.current_dir(case.path()).args(["diff", "perf.data", "--symfs", "root", "--symfs-b"]);
    diff.args([trace("pt-demo").join("root"), trace("pt-demo").join("perf.data")]);
    assert_harmless(diff, REPLACED);

    let help = run(unspool().arg("--help")).out;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next()) {
        let is_tried = name == "diff" || commands.iter().any(|(words, _)| words.starts_with(name));
        assert!(is_tried || ["as-perf", "completions", "manual", "help"].contains(&name), "{name} is not tried");
    }
}

#[test]
fn a_name_adds_no_line_on_a_terminal() {
    let case = renamed_demo(b"d\n\to", "a\nFORGED\tbcdef");
    let views = ["--itrace=c --show-mmap-events --show-task-events -F +srcline", "--itrace=i100ig", "--call-trace"];
    for words in views.map(|view| format!("script {view}")).into_iter().chain(["dump --records".into()]) {
        let shown = String::from_utf8(on_terminal(on(case.path(), &words))).unwrap();
        assert!(
            shown.contains("d\u{fffd}\u{fffd}o") && !shown.contains("\nFORGED") && !shown.contains("\to"),
            "{words}"
        );
    }
}

#[test]
fn a_message_is_one_harmless_line() {
    let folder = tempfile::tempdir().unwrap();
    let ini = format!("[snapshot]\nversion=1.0\n[device_list]\nd0={SYMBOL}\n[trace]\nmetadata={SYMBOL}\n");
    fs::write(folder.path().join("snapshot.ini"), ini).unwrap();
    let mut summary = unspool();
    summary.args(["summary", "-i"]).arg(folder.path());
    assert_harmless(summary, "odd");

    let case = renamed_demo(b"d\n\x1bo", SYMBOL);
    fs::remove_dir_all(case.path().join("root/usr")).unwrap();
    let said = run(&mut on(case.path(), "summary")).err;
    assert!(said.contains("d\u{fffd}\u{fffd}o") && said.lines().all(|line| line.starts_with("unspool: ")), "{said}");
}

#[test]
fn piped_script_text_has_names_as_they_are() {
    let case = renamed_demo(b"d\x1b\x07o", SYMBOL);
    let text = run(&mut on(case.path(), "script --itrace=c")).out;
    assert!(text.contains(SYMBOL) && text.contains("d\x1b\x07o"));
}

#[test]
fn a_name_adds_no_line_or_field_to_a_file() {
    let case = renamed_demo(b"d\n;o", "a\n\r;,\u{2028}bcd 12");
    let shape = |text: String, separator: char| -> Vec<usize> {
        let mut fields: Vec<_> =
            text.split(['\n', '\r', '\u{2028}']).map(|line| line.split(separator).count()).collect();
        fields.sort_unstable();
        fields
    };
    let (lcov, folded) = ("profile --format lcov -o -", "profile --format folded -o -");
    for (words, separator) in [(lcov, ','), (folded, ';'), ("buildid-list", ' ')] {
        let [odd, plain] = [case.path(), &trace("pt-demo")].map(|it| shape(run(&mut on(it, words)).out, separator));
        assert!(plain.len() > 1 && odd == plain, "{words}");
    }
    let stacks = run(&mut on(case.path(), folded)).out;
    assert!(stacks.contains("bcd_12 "), "{stacks}");
}
