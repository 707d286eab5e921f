//! A loop of A64 code, its trace, and a folder to run commands in.

use std::process::Command;

use tempfile::TempDir;
use unspool_testkit::elf_file::{AARCH64, ElfFile, FUNCTION, write};

use crate::support::command::{Printed, refusal, run, same_every_way, unspool};

pub const NOP: u32 = 0xd503_201f;
/// `nop; nop; b .-8`
pub const LOOP: [u32; 3] = [NOP, NOP, 0x17ff_fffe];
pub const ETM4: &str = "TRCCONFIGR=1,TRCIDR0=0x28000ea1,TRCIDR1=0x4100f403,TRCIDR2=0x488";

pub fn bytes(code: &[u32]) -> Vec<u8> {
    code.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A program whose one function is `spin`. Its code lies at offset 0x1000.
pub fn program(address: u64, code: &[u32]) -> ElfFile {
    ElfFile::new(AARCH64).code(".text", address, &bytes(code)).symbol(
        ".text",
        "spin",
        address,
        4 * code.len() as u64,
        FUNCTION,
    )
}

/// A-sync, Trace Info, Trace On, an address at `level`, and so many taken branches.
pub fn turns_at(level: u8, address: u64, count: usize) -> Vec<u8> {
    let low = [0x80, 0x01, 0x00, 0x04, 0x85, (address >> 2 & 0x7f) as u8, (address >> 9 & 0x7f) as u8];
    [&[0; 11][..], &low, &(address >> 16).to_le_bytes()[..6], &[0x30 | level], &vec![0xf7; count]].concat()
}

pub fn turns(address: u64, count: usize) -> Vec<u8> {
    turns_at(0, address, count)
}

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(TempDir::with_prefix("an input").unwrap())
    }

    pub fn with(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Folder {
        write(self.0.path().join(name), bytes);
        self
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = unspool();
        command.args(words.split_whitespace()).current_dir(self.0.path());
        command
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Printed {
        run(&mut self.command(words))
    }

    #[track_caller]
    pub fn refusal(&self, words: &str) -> String {
        refusal(&mut self.command(words))
    }

    /// These fields of each instruction, all on one line. Nothing may be lost.
    #[track_caller]
    pub fn flow(&self, fields: &str, words: &str) -> String {
        let command = || self.command(&format!("script --itrace=i1i --strict -F {fields} {words}"));
        same_every_way(command, |command| run(command).out).split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

pub fn repeated(text: &str, count: usize) -> String {
    vec![text; count].join(" ")
}
