//! The examples in the manual print what it shows.

mod support;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use support::command::trace;

/// Each command after a `$`, with the lines that are shown for it.
fn examples(page: &str) -> Vec<(&str, Vec<&str>)> {
    let (mut examples, mut is_open) = (Vec::<(&str, Vec<&str>)>::new(), false);
    for line in page.lines().filter(|line| !line.is_empty()) {
        let command = line.strip_prefix("    $ ");
        is_open = command.is_some() || is_open && line.starts_with("    ");
        match (command, examples.last_mut()) {
            (Some(command), _) => examples.push((command, Vec::new())),
            (None, Some((_, shown))) if is_open && line.trim() != "..." => shown.push(line),
            _ => {}
        }
    }
    examples
}

#[test]
fn each_example_on_a_recording_in_traces_is_true() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_unspool")));
    std::os::unix::fs::symlink(trace(""), folder.path().join("traces")).unwrap();
    let path = format!("{}:{}", program.parent().unwrap().display(), env::var("PATH").unwrap());
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let (mut tried, mut wrong) = (0, Vec::new());
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/commands")).unwrap() {
        let page = fs::read_to_string(entry.unwrap().path()).unwrap();
        let is_ours = |command: &str| {
            command.starts_with("unspool") && (command.contains("traces/") || command.contains("$DEMO"))
        };
        for (command, shown) in examples(&page).into_iter().filter(|(command, _)| is_ours(command)) {
            let mut shell = Command::new("sh");
            shell.args(["-c", &format!("({command}) 2>&1")]).current_dir(folder.path()).env_clear().env("PATH", &path);
            shell.env("DEMO", "-i traces/pt-demo/perf.data --symfs traces/pt-demo/root");
            let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
            let mut lines = printed.lines().map(words);
            if let Some(lacking) = shown.iter().find(|line| !lines.any(|printed| printed == words(line))) {
                wrong.push(format!("{command}\nlacks\n{lacking}\nin\n{printed:.3000}"));
            }
            tried += 1;
        }
    }
    assert!(tried > 15 && wrong.is_empty(), "{tried} tried\n{}", wrong.join("\n"));
}
