//! Shows our own tables as perf shows its: in colour and through a pager, if a person is reading.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::outcome::print;
use crate::output::terminal::printable_lines;

/// From these shares on, perf shows a figure in red and in green.
const COLOURS: [(f64, &str); 2] = [(5.0, "31"), (0.5, "32")];
const BOLD: &str = "1";

/// Whether standard output is a terminal that can do more than print.
pub fn is_watched() -> bool {
    io::stdout().is_terminal() && env::var_os("TERM").is_some_and(|name| name != "dumb")
}

/// Headings are bold, and shares have the colour of their size.
fn colour(line: &str) -> String {
    let paint = |code, text| format!("\x1b[{code}m{text}\x1b[0m");
    if !line.starts_with(' ') && line.ends_with(':') || line.starts_with("# ") {
        return paint(BOLD, line);
    }
    let painted = line.split(' ').map(|word| {
        let share = word.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
        let code = COLOURS.iter().find(|(least, _)| share.is_some_and(|share| share.abs() >= *least));
        code.map_or_else(|| word.into(), |(_, code)| paint(code, word))
    });
    painted.collect::<Vec<_>>().join(" ")
}

/// The user's pager, unless the text fits the terminal or nobody is there to turn pages.
fn pager(lines: usize) -> Option<Command> {
    let (_, height) = terminal_size::terminal_size_of(io::stdout()).filter(|_| io::stdin().is_terminal())?;
    let chosen = env::var_os("PERF_PAGER").or_else(|| env::var_os("PAGER"));
    let mut command = Command::new(if chosen.is_some() { "sh" } else { "less" });
    command.args(chosen.iter().flat_map(|line| ["-c".as_ref(), line.as_os_str()]));
    command.env("LESS", env::var_os("LESS").unwrap_or("FRSX".into())).stdin(Stdio::piped());
    (lines >= height.0.into() && chosen.is_none_or(|line| !line.is_empty())).then_some(command)
}

/// Writes text to standard output.
pub fn show(text: impl AsRef<[u8]>) -> Result<()> {
    if !is_watched() {
        return print(text);
    }
    let plain = printable_lines(&String::from_utf8_lossy(text.as_ref()));
    let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let text: String = plain.lines().map(|line| if is_plain { line.into() } else { colour(line) } + "\n").collect();
    if let Some(mut child) = pager(plain.lines().count()).and_then(|mut command| command.spawn().ok()) {
        // The reader may leave before the end.
        let _ = child.stdin.take().map(|mut pipe| pipe.write_all(text.as_bytes()));
        // With these codes, the shell says that it could not run the pager.
        if !matches!(child.wait().context("cannot wait for the pager")?.code(), Some(126 | 127)) {
            return Ok(());
        }
    }
    io::stdout().write_all(text.as_bytes()).context("cannot write to standard output")
}

#[cfg(test)]
#[test]
fn shares_have_the_colour_of_their_size() {
    assert_eq!(colour("  43.58%  -0.7%  0.1%  f%"), "  \x1b[31m43.58%\x1b[0m  \x1b[32m-0.7%\x1b[0m  0.1%  f%");
    assert_eq!(colour("Slowest:"), "\x1b[1mSlowest:\x1b[0m");
}
