//! perf's own options, which come before its command.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use super::stand_in::COMMANDS;

pub enum PerfRequest {
    Version,
    Ours(Invocation),
    /// What only the real perf has.
    Other(String),
}

pub struct Invocation {
    pub command: &'static str,
    pub arguments: Vec<OsString>,
    buildid_dir: Option<OsString>,
}

fn is_dlfilter(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"--dlfilter")
}

impl PerfRequest {
    pub fn parse(words: &[OsString]) -> PerfRequest {
        let (mut words, mut buildid_dir) = (words.iter(), None);
        while let Some(word) = words.next() {
            let word = word.to_string_lossy();
            match &*word {
                "--version" | "-v" | "version" if words.len() == 0 => return PerfRequest::Version,
                // It is where perf has its helpers, of which we use only filters.
                _ if word.starts_with("--exec-path=") && !words.clone().any(is_dlfilter) => {}
                "--buildid-dir" if words.len() != 0 => buildid_dir = words.next().cloned(),
                // We start no pager, and neither does perf unless it writes to a terminal.
                "--no-pager" => {}
                "-p" | "--paginate" if !io::stdout().is_terminal() => {}
                // Only recording looks at debugfs.
                "--debugfs-dir" if words.next().is_some() => {}
                _ if word.starts_with("--debugfs-dir=") => {}
                _ => {
                    return match COMMANDS.into_iter().find(|command| *command == word) {
                        Some(command) => {
                            PerfRequest::Ours(Invocation { command, arguments: words.cloned().collect(), buildid_dir })
                        }
                        None => PerfRequest::Other(format!("`perf {word}`")),
                    };
                }
            }
        }
        PerfRequest::Other("`perf` without a command".into())
    }
}

impl Invocation {
    pub fn has(&self, word: &str) -> bool {
        self.arguments.iter().any(|argument| argument == word)
    }

    pub fn add(&mut self, words: &[&str]) {
        self.arguments.extend(words.iter().map(OsString::from));
    }

    /// As `unspool` takes it.
    pub fn command_line(&self) -> Vec<OsString> {
        let cache = self.buildid_dir.iter().flat_map(|folder| ["--buildid-dir".into(), folder.clone()]);
        ["unspool".into(), self.command.into()].into_iter().chain(cache).chain(self.arguments.clone()).collect()
    }
}
