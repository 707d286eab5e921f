//! `system judge`: compares what a decoder says of whole-system recordings with their truth.

mod calls;
mod chains;
mod functions;
mod path;

use super::truth::{Traits, TruthReader};
use crate::tasks::commands::{decoder, read_output};
use anyhow::{Result, ensure};
use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A kind of answer that has a truth.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Aspect {
    /// Every instruction and its thread
    Path,
    /// The call chain of every 1,000th instruction
    Chains,
    /// The calls and durations of the most called functions
    Calls,
}

/// The options of `system judge`.
#[derive(clap::Args)]
pub struct Options {
    /// The unspool to judge
    #[arg(long, value_name = "PROGRAM", required_unless_present = "perf")]
    decoder: Option<PathBuf>,
    /// Also show the figures of this perf, which do not count towards the exit status
    #[arg(long, value_name = "PROGRAM")]
    perf: Option<PathBuf>,
    /// What to judge
    #[arg(long, value_delimiter = ',', default_value = "path,chains,calls")]
    only: Vec<Aspect>,
    /// How many of the most called functions to judge
    #[arg(long, value_name = "N", default_value_t = 20)]
    functions: usize,
    /// List so many differences of each kind
    #[arg(long, value_name = "N", default_value_t = 0)]
    show: usize,
    /// Folders that `system record` or `system script` wrote
    #[arg(required = true)]
    recordings: Vec<PathBuf>,
}

/// How one aspect of one recording came out.
struct Verdict {
    holds: bool,
    summary: String,
    differences: Vec<String>,
}

/// A decoder with a recording to read.
struct Subject<'a> {
    program: &'a Path,
    is_perf: bool,
    recording: &'a Path,
    traits: Traits,
}

/// A line of `script`: a sample's stream and thread, an address, or both.
#[derive(Clone, Copy, PartialEq, Debug)]
struct Line {
    sample: Option<(u32, u32)>,
    address: Option<u64>,
}

impl Line {
    fn parse(text: &str) -> Line {
        let hex = |word| u64::from_str_radix(word, 16).ok();
        let mut words = text.split_ascii_whitespace().peekable();
        if text.starts_with('\t') {
            return Line { sample: None, address: words.next().and_then(hex) };
        }
        let Some(tid) = words.next().and_then(|word| word.parse().ok()).map(i32::cast_unsigned) else {
            return Line { sample: None, address: None };
        };
        let cpu = words.next_if(|word| word.starts_with('[')).and_then(|it| it.trim_matches(['[', ']']).parse().ok());
        Line { sample: Some((cpu.unwrap_or(tid), tid)), address: words.next().and_then(hex) }
    }
}

impl Subject<'_> {
    fn command(&self, arguments: &str) -> Command {
        let mut command = decoder(self.program, arguments, self.recording);
        if !self.is_perf && self.recording.join(".debug").is_dir() {
            command.arg("--buildid-dir").arg(self.recording.join(".debug"));
        }
        command
    }

    fn script(&self, options: &str, mut each: impl FnMut(Line)) -> Result<()> {
        let fields = if self.traits.per_thread { "tid,ip" } else { "tid,cpu,ip" };
        read_output(&mut self.command(&format!("script {options} -F {fields}")), |mut output| {
            let mut text = String::new();
            while output.read_line(&mut text)? != 0 {
                each(Line::parse(&text));
                text.clear();
            }
            Ok(())
        })
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut failures = 0;
    for recording in &options.recordings {
        let truth = TruthReader::open(recording)?;
        println!("{}", recording.display());
        for aspect in &options.only {
            for (program, is_perf) in [(&options.decoder, false), (&options.perf, true)] {
                let Some(program) = program else { continue };
                let subject = Subject { program, is_perf, recording, traits: truth.traits };
                let (name, outcome) = match aspect {
                    Aspect::Path => ("path", path::judge(&subject, &truth)),
                    Aspect::Chains => ("chains", chains::judge(&subject, &truth)),
                    Aspect::Calls if is_perf => continue,
                    Aspect::Calls => ("calls", calls::judge(&subject, &truth, options.functions)),
                };
                let failed = |error| Verdict { holds: false, summary: format!("{error:#}"), differences: Vec::new() };
                let verdict = outcome.unwrap_or_else(failed);
                let mark = match (is_perf, verdict.holds) {
                    (true, _) => "perf",
                    (false, true) => "ok",
                    (false, false) => "FAILS",
                };
                println!("  {mark:5} {name:6} {}", verdict.summary);
                verdict.differences.iter().take(options.show).for_each(|line| println!("        {line}"));
                failures += usize::from(!is_perf && !verdict.holds);
            }
        }
    }
    ensure!(failures == 0, "{failures} of the checks fail; --show lists the differences");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_of_a_sample_is_its_cpu_or_else_its_thread() {
        assert_eq!(Line::parse("   91 [001]   7f00\n"), Line { sample: Some((1, 91)), address: Some(0x7f00) });
        assert_eq!(Line::parse("   91 \n"), Line { sample: Some((91, 91)), address: None });
        assert_eq!(Line::parse("\t   1234\n"), Line { sample: None, address: Some(0x1234) });
    }
}
