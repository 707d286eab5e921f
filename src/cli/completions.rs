//! `unspool completions` and `unspool manual`, which are made from the definition of the command line.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::outcome::print;

/// Print a script that completes unspool's commands and options in a shell
#[derive(Args)]
#[command(after_help = "Example:\n  unspool completions bash > ~/.local/share/bash-completion/completions/unspool")]
pub struct Completions {
    /// The shell to write it for
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Print the man page, with every command
#[derive(Args)]
#[command(after_help = "Example:\n  unspool manual | man -l -")]
pub struct Manual {}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut text = Vec::new();
        clap_complete::generate(self.shell, &mut super::Arguments::command(), "unspool", &mut text);
        print(&text)
    }
}

impl Manual {
    pub fn run(self) -> Result<()> {
        let mut whole = super::Arguments::command().disable_help_subcommand(true);
        whole.build();
        let (mut text, page) = (Vec::new(), Man::new(whole.clone()));
        page.render_title(&mut text)?;
        page.render_name_section(&mut text)?;
        page.render_synopsis_section(&mut text)?;
        page.render_options_section(&mut text)?;
        for command in whole.get_subcommands() {
            write_command(&mut text, command)?;
        }
        print(&text)
    }
}

/// A section, in which those of the command's own page are subsections.
fn write_command(out: &mut Vec<u8>, command: &clap::Command) -> io::Result<()> {
    let (page, mut sections) = (Man::new(command.clone()), Vec::new());
    page.render_description_section(&mut sections)?;
    page.render_synopsis_section(&mut sections)?;
    page.render_options_section(&mut sections)?;
    Roff::new().control("SH", [&*format!("UNSPOOL {}", command.get_name().to_uppercase())]).to_writer(out)?;
    out.write_all(String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ").as_bytes())?;
    let example = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    Roff::new().control("PP", []).control("nf", []).text([roman(example)]).control("fi", []).to_writer(out)
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::Arguments;

    /// Up to a pipe or a redirection. Quotes only group.
    fn words(line: &str) -> Vec<String> {
        let mut quote = None;
        let is_space = |letter| {
            if quote.is_none_or(|open| open == letter) && matches!(letter, '\'' | '"') {
                quote = quote.xor(Some(letter));
            }
            letter == ' ' && quote.is_none()
        };
        let words = line.split(is_space).filter(|word| !word.is_empty());
        words.take_while(|word| !["|", ">", "&&"].contains(word)).map(|word| word.replace(['\'', '"'], "")).collect()
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let whole = Arguments::command();
        whole.clone().debug_assert();
        for command in whole.get_subcommands() {
            let help = command.clone().render_long_help().to_string();
            let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let start = format!("unspool {}", command.get_name());
            let examples: Vec<_> = after.lines().map(str::trim).filter(|line| line.starts_with(&start)).collect();
            assert!(!examples.is_empty() && help.contains("Example"), "`{start} --help` has no example");
            for example in examples {
                Arguments::try_parse_from(words(example))
                    .map(drop)
                    .unwrap_or_else(|error| panic!("{example}: {error}"));
            }
        }
    }
}
