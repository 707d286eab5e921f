//! A program, a recording of it and the files that go with them, in a temporary folder.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use unspool_testkit::elf_file::{self, ElfFile, FUNCTION, X86_64};
use unspool_testkit::perf_data::PerfData;

use crate::support::command::{on, run, same_every_way};
use crate::support::program::{Program, Section};

/// Where [`ElfFile`] puts its first code.
pub const TEXT_OFFSET: u64 = 0x1000;

pub struct Case {
    pub program: Program,
    pub data: PerfData,
    folder: TempDir,
}

impl Case {
    /// Thread 7, `demo`, runs on CPU 0 from time 1 on.
    pub fn new(source: &str, mut data: PerfData) -> Case {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("root")).unwrap();
        data.task(7, 7).comm("demo").at(1).itrace_start();
        Case { program: Program::new(source), data, folder }
    }

    /// The first section is the file `/demo`.
    pub fn user(source: &str, data: PerfData) -> Case {
        let mut case = Case::new(source, data);
        case.write("root/demo", case.elf(X86_64, 0, 0).bytes());
        case.map(0, "/demo");
        case
    }

    /// A section as a file that was linked `shift` below where it ran. Each label is a function.
    pub fn elf(&self, machine: u16, section: usize, shift: u64) -> ElfFile {
        let Section { start, code } = &self.program.sections[section];
        let (end, labels) = (start + code.len() as u64, &self.program.labels);
        let size = |at: u64| labels.iter().map(|label| label.1).filter(|next| *next > at).fold(end, u64::min) - at;
        let own = labels.iter().filter(|label| (*start..end).contains(&label.1));
        own.fold(ElfFile::new(machine).code(".text", start - shift, code), |file, (name, address)| {
            file.symbol(".text", name, address - shift, size(*address), FUNCTION)
        })
    }

    pub fn map(&mut self, section: usize, path: &str) {
        self.data.mmap2(self.program.sections[section].start, 0x1000, TEXT_OFFSET, path);
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        elf_file::write(self.folder.path().join(path), contents);
    }

    /// Adds trace of the current CPU or thread, after all else that happens.
    pub fn trace(&mut self, packets: &str) -> &mut Case {
        self.data.at(1_000_000).trace(&self.program.trace(packets));
        self
    }

    /// Paths in `words` are relative to the folder.
    pub fn command(&self, words: &str) -> impl Fn() -> Command {
        let is_folder = self.folder.path().join("perf.data").is_dir();
        self.write(if is_folder { "perf.data/data" } else { "perf.data" }, self.data.file());
        move || {
            let mut command = on(self.folder.path(), words);
            command.current_dir(self.folder.path());
            command
        }
    }

    #[track_caller]
    pub fn output(&self, words: &str) -> String {
        same_every_way(self.command(words), |command| run(command).out)
    }

    /// What `script` prints, with labels for addresses.
    #[track_caller]
    pub fn script(&self, options: &str) -> Vec<String> {
        self.program.labelled(&self.output(&format!("script {options}")))
    }

    /// Each instruction that ran, and each gap.
    #[track_caller]
    pub fn flow(&self, options: &str) -> String {
        self.script(&format!("--itrace=i0nse -F ip {options}")).join(" ")
    }

    /// Each instruction as `ADDRESS SYMBOL (FILE)`.
    #[track_caller]
    pub fn places(&self, options: &str) -> Vec<String> {
        self.script(&format!("--itrace=i0nse -F ip,sym,dso {options}"))
    }

    /// What is said about the losses.
    #[track_caller]
    pub fn complaints(&self, options: &str) -> String {
        run(&mut self.command(&format!("summary {options}"))()).err
    }
}
