//! The program under the name `perf`, and `as-perf`. A script stands for the real perf.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use unspool_testkit::perf_data::fields;

use crate::support::command::{on, refusal, run, same_every_way, trace, unspool};

/// It prints its process ID, its arguments and how many bytes it can read, and ends with 42.
const MOCK: &str = "#!/bin/sh\n[ \"$1\" = --version ] && echo 'perf version 5.15.9' && exit
echo \"$$\"; printf '%s|' \"$@\"; echo; /usr/bin/wc -c; exit 42\n";

/// `ours/perf` is a link to unspool, `real/perf` the mock, and `tmp/` is empty.
struct Folders(TempDir);

/// A child writes it: a file that this process has open while another test forks cannot be run.
fn write_script(path: &Path, text: &str) {
    run(Command::new("sh").args(["-c", "printf %s \"$1\" >\"$0\" && chmod +x \"$0\""]).arg(path).arg(text));
}

impl Folders {
    fn new() -> Folders {
        let folders = Folders(TempDir::with_prefix("stand in ").unwrap());
        ["ours", "real", "tmp"].iter().for_each(|name| fs::create_dir(folders.at(name)).unwrap());
        symlink(env!("CARGO_BIN_EXE_unspool"), folders.at("ours/perf")).unwrap();
        write_script(&folders.at("real/perf"), MOCK);
        folders
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn isolate(&self, mut command: Command, path: &[&str]) -> Command {
        let path = std::env::join_paths(path.iter().map(|name| self.at(name))).unwrap();
        command.env_clear().env("PATH", path).env("TMPDIR", self.at("tmp")).env("HOME", "/nonexistent");
        command.current_dir(trace("pt-demo")).stdin(Stdio::null());
        command
    }

    /// In the folder of `pt-demo`.
    fn perf(&self, path: &[&str], words: &str) -> Command {
        let mut command = self.isolate(Command::new(self.at("ours/perf")), path);
        command.args(words.split_whitespace()).env("UNSPOOL_SYMFS", "root");
        command
    }

    fn as_perf(&self, script: &str) -> Command {
        let mut command = self.isolate(unspool(), &["real"]);
        command.args(["as-perf", "--symfs", "root", "--", "/bin/sh", "-c", script]);
        command
    }

    fn left_behind(&self) -> usize {
        self.at("tmp").read_dir().unwrap().count()
    }
}

const BOTH: &[&str] = &["ours", "real"];

/// Checks that the mock took the process over, and returns its arguments.
#[track_caller]
fn handed_over(command: &mut Command) -> String {
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (pid, output) = (child.id().to_string(), child.wait_with_output().unwrap());
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!((output.status.code(), text.lines().next()), (Some(42), Some(&*pid)), "{command:?}");
    text.lines().nth(1).unwrap().trim_end_matches('|').replace('|', " ")
}

fn piped(command: &mut Command, input: Vec<u8>) -> (Option<i32>, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    std::thread::spawn(move || pipe.write_all(&input));
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

/// The pipe form of a recording that goes on with `record`.
fn pipe_with(record: Vec<u8>) -> Vec<u8> {
    fields().bytes(b"PERFILE2").u64s(&[16]).bytes(&record).bytes(&[0; 100_000]).0
}

#[test]
fn the_version_is_in_perfs_form_and_no_later_than_the_real_ones() {
    let folders = Folders::new();
    for words in ["--version", "version", "-v", "--no-pager version"] {
        assert!(run(&mut folders.perf(&["ours"], words)).out.starts_with("perf version 7.3.unspool"), "{words}");
    }
    assert!(run(&mut folders.perf(BOTH, "--version")).out.starts_with("perf version 5.15.unspool"));
}

#[test]
fn our_commands_run_here_after_perfs_own_options() {
    let folders = Folders::new();
    for words in ["script --itrace=b -F tid,ip,sym", "buildid-list", "report --stdio --itrace=i100i"] {
        let expected = run(&mut on(&trace("pt-demo"), words)).out;
        let words = format!("--no-pager -p --debugfs-dir /x --buildid-dir root {words} -f -i missing -i perf.data");
        assert!(!expected.is_empty() && run(&mut folders.perf(BOTH, &words)).out == expected, "{words}");
    }
    run(folders.perf(BOTH, "inject --itrace=i1000il --strip -i perf.data -o").arg(folders.at("tmp/lbr.data")));
    assert!(fs::read(folders.at("tmp/lbr.data")).unwrap().starts_with(b"PERFILE2"));
    assert!(refusal(&mut folders.perf(BOTH, "--buildid-dir nowhere script")).contains("--buildid-dir nowhere"));
}

const OTHERS: [(&str, &str); 10] = [
    ("record -e intel_pt//u -- true", "`perf record`"),
    ("--buildid-dir x stat", "`perf stat`"),
    ("--debug verbose=1 script", "--debug"),
    ("version --build-options", "`perf version`"),
    ("script --gen-script python", "--gen-script"),
    ("script -F ip,uregs", "`uregs`"),
    ("script --itrace=bd", "`d`"),
    ("inject -b -i perf.data -o /nonexistent/out", "without --itrace"),
    ("report --stdio --sort mem", "mem"),
    ("buildid-list --with-hits", "--with-hits"),
];

#[test]
fn all_else_becomes_the_real_perf_or_is_named() {
    let folders = Folders::new();
    for (words, named) in OTHERS {
        assert_eq!(handed_over(&mut folders.perf(BOTH, words)), words);
        let message = refusal(&mut folders.perf(&["ours"], words));
        assert!(message.contains(named) && message.contains("UNSPOOL_PERF"), "{words}: {message}");
    }
}

#[test]
fn the_real_perf_may_be_named_and_is_never_ourselves() {
    let folders = Folders::new();
    handed_over(folders.perf(&["ours"], "top").env("UNSPOOL_PERF", folders.at("real/perf")));
    assert!(refusal(folders.perf(BOTH, "top").env("UNSPOOL_PERF", "/nonexistent/perf")).contains("/nonexistent/perf"));
    for ourselves in [folders.at("ours/perf"), PathBuf::new()] {
        assert!(refusal(folders.perf(BOTH, "top").env("UNSPOOL_PERF", ourselves)).contains("`perf top`"));
    }
    let wrapper = format!("#!/bin/sh\nexec '{}' \"$@\"\n", folders.at("ours/perf").display());
    write_script(&folders.at("tmp/perf"), &wrapper);
    handed_over(&mut folders.perf(&["tmp", "real"], "top"));
    assert!(refusal(&mut folders.perf(&["tmp"], "top")).contains("`perf top`"));
}

#[test]
fn a_recording_without_our_trace_goes_to_the_real_perf_whole() {
    let folders = Folders::new();
    let arm_spe = pipe_with(fields().u32s(&[4, 0]).record(70, 0));
    let samples = pipe_with(fields().u64s(&[0x1000]).record(9, 2));
    for recording in [arm_spe, samples, b"2ELIFREP".to_vec()] {
        let (file, size) = (folders.at("tmp/other.data"), format!("\n{}\n", recording.len()));
        fs::write(&file, &recording).unwrap();
        handed_over(folders.perf(BOTH, "script -i").arg(&file));
        let redirected = folders.perf(BOTH, "script -i -").stdin(File::open(&file).unwrap()).output().unwrap();
        assert!(redirected.stdout.ends_with(size.as_bytes()));
        let (status, text) = piped(&mut folders.perf(BOTH, "script"), recording);
        assert!(status == Some(42) && text.ends_with(&size), "{text}");
    }
}

#[test]
fn a_trace_is_read_from_a_pipe() {
    let (folders, bytes) = (Folders::new(), fs::read(trace("pt-multi").join("perf.data")).unwrap());
    let expected = run(&mut on(&trace("pt-multi"), "script --itrace=b")).out;
    for path in [BOTH, &["ours"]] {
        let mut command = folders.perf(path, "script --itrace=b");
        command.env("UNSPOOL_SYMFS", trace("pt-multi").join("root"));
        assert!(piped(&mut command, bytes.clone()) == (Some(0), expected.clone()));
    }
    let (status, text) = piped(&mut folders.perf(BOTH, "script -F uregs"), bytes.clone());
    assert!(status == Some(42) && text.ends_with(&format!("\n{}\n", bytes.len())), "{text}");
}

/// `FROM/TO` of each entry, oldest first.
fn stacked_branches(text: &str) -> Vec<String> {
    let entries = text.lines().flat_map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>().into_iter().rev());
    entries.map(|entry| entry.replace("0x", "").splitn(3, '/').take(2).collect::<Vec<_>>().join("/")).collect()
}

#[test]
fn implied_branch_stacks_hold_each_branch_once() {
    let folders = Folders::new();
    for name in ["pt-demo", "etm-thumb"] {
        let command = || {
            let mut command = folders.perf(BOTH, "script -F ip,brstack");
            command.current_dir(trace(name));
            command
        };
        let stacked = stacked_branches(&same_every_way(command, |command| run(command).out));
        let all = run(&mut on(&trace(name), "script --itrace=b -F ip,addr")).out;
        let mut all: Vec<_> = all.lines().map(|line| line.replace(' ', "").replace("=>", "/")).collect();
        // On Intel an interrupt ends tracing and starts it again at one address, which is no branch.
        let is_interrupt = |pair: &[String]| pair[1].strip_prefix("0/").is_some_and(|at| pair[0] == format!("{at}/0"));
        let count = all.len();
        while let Some(at) = all.windows(2).position(is_interrupt) {
            all.drain(at..at + 2);
        }
        assert_eq!(all.len() < count, name == "pt-demo");
        // Only what follows the last sample is in no stack.
        assert!(stacked == all[..stacked.len()] && all.len() - stacked.len() < 300, "{name}");
    }
    let asked = run(&mut folders.perf(BOTH, "script -F ip,brstack --itrace=i100il64")).out;
    assert!(asked == run(&mut on(&trace("pt-demo"), "script -F ip,brstack --itrace=i100il64")).out);
}

#[test]
fn passes_that_converters_waste_leave_the_trace_alone() {
    let folders = Folders::new();
    assert_eq!(run(&mut folders.perf(BOTH, "script -F pid,event,addr,ip -f -i perf.data")).out, "");
    let maps = run(&mut folders.perf(BOTH, "script --show-mmap-events -F comm,pid -i perf.data")).out;
    assert!(maps.contains("/usr/bin/demo") && maps.lines().all(|line| line.contains("PERF_RECORD_MMAP")), "{maps}");
    let names = run(&mut folders.perf(BOTH, "script -F comm -i perf.data")).out;
    assert_eq!(names.split_whitespace().collect::<BTreeSet<_>>(), ["demo"].into());
}

#[test]
fn as_perf_passes_on_the_status_and_leaves_nothing() {
    let folders = Folders::new();
    let script = format!("cd /; perf script --itrace=b -i '{}'", trace("pt-demo").join("perf.data").display());
    assert!(run(&mut folders.as_perf(&script)).out == run(&mut on(&trace("pt-demo"), "script --itrace=b")).out);
    for (script, status) in [("exit 7", 7), ("perf record", 42), ("kill -9 $$", 137)] {
        assert_eq!(folders.as_perf(script).output().unwrap().status.code(), Some(status), "{script}");
    }
    let missing = folders.isolate(unspool(), &[]).args(["as-perf", "--", "/nonexistent"]).output().unwrap();
    assert_eq!((missing.status.code(), folders.left_behind()), (Some(127), 0));
}

#[test]
fn as_perf_passes_on_a_signal_and_leaves_nothing() {
    let folders = Folders::new();
    let mut child = folders.as_perf("echo started; exec /bin/sleep 60").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(folders.left_behind(), 1);
    run(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]));
    assert_eq!((child.wait().unwrap().code(), folders.left_behind()), (Some(128 + 15), 0));
}

#[test]
fn as_perf_leaves_an_ignored_signal_ignored() {
    let mut command = Folders::new().isolate(Command::new("/bin/sh"), &[]);
    let script = "trap '' HUP; exec \"$0\" as-perf -- /bin/sh -c 'kill -HUP $$ $PPID; echo alive'";
    command.env_remove("TMPDIR").args(["-c", script, env!("CARGO_BIN_EXE_unspool")]);
    assert_eq!(run(&mut command).out, "alive\n");
}
