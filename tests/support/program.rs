//! A program, its Intel PT packets and the flow that they stand for, on one screen. It shares no code with the product.
//!
//! ```ignore
//! let program = Program::new("main: call f; back: syscall; f: jcc f; out: ret");
//! assert_eq!(program.flow("sync(main) tnt(TNT) pgd"), "main f f out back");
//! ```
//!
//! Statements end with `;` or a line, and may have labels:
//!
//! | Statement | Meaning |
//! |---|---|
//! | `call L`, `jmp L`, `jcc L` | Direct branches; five, five and six bytes long, two less in 16-bit code |
//! | a name in [`PLAIN`] | That instruction |
//! | `db 0f1f00` | Any bytes |
//! | `org 0x2000` | Starts another section. The first starts at 0x1000 unless it says otherwise. |
//! | `bits 16` | The mode of the code from here on |
//!
//! [`packets`] lists the packets. An address is a label, `label+N` or a number.

mod packets;

use std::path::Path;
use std::process::Command;

use super::command::{run, same_every_way, unspool};

const PLAIN: [(&str, &str); 18] = [
    ("nop", "90"),
    ("nop5", "0f1f440000"),
    ("ret", "c3"),
    ("call*", "ffd0"),
    ("jmp*", "ffe0"),
    ("retf", "cb"),
    ("syscall", "0f05"),
    ("sysret", "480f07"),
    ("iret", "48cf"),
    ("hlt", "f4"),
    ("cli", "fa"),
    ("sti", "fb"),
    ("mwait", "0f01c9"),
    ("ptwrite", "f30faee0"),
    ("xbegin", "c7f800000000"),
    ("xend", "0f01d5"),
    ("vmresume", "0f01c3"),
    ("mov-cr3", "0f22d8"),
];

pub struct Section {
    pub start: u64,
    pub code: Vec<u8>,
}

pub struct Program {
    pub sections: Vec<Section>,
    /// In the order of the source.
    pub labels: Vec<(String, u64)>,
}

impl Program {
    pub fn new(source: &str) -> Program {
        // No size depends on an address, so the first pass finds every label.
        Program::assemble(source, Some(&Program::assemble(source, None)))
    }

    fn assemble(source: &str, first_pass: Option<&Program>) -> Program {
        let (mut sections, mut labels) = (vec![Section { start: 0x1000, code: Vec::new() }], Vec::new());
        let mut displacement_size = 4;
        for statement in source.split([';', '\n']) {
            let Section { start, code } = sections.last_mut().unwrap();
            let here = *start + code.len() as u64;
            let (names, words): (Vec<_>, Vec<_>) = statement.split_whitespace().partition(|word| word.ends_with(':'));
            labels.extend(names.iter().map(|name| (name.trim_end_matches(':').to_owned(), here)));
            match words[..] {
                [] => {}
                ["org", start] => sections.push(Section { start: number(start), code: Vec::new() }),
                ["bits", bits] => displacement_size = if bits == "16" { 2 } else { 4 },
                ["db", bytes] => code.extend(hex(bytes)),
                [branch @ ("call" | "jmp" | "jcc"), target] => {
                    let opcode = hex(if branch == "call" {
                        "e8"
                    } else if branch == "jmp" {
                        "e9"
                    } else {
                        "0f85"
                    });
                    let next = here + (opcode.len() + displacement_size) as u64;
                    let distance = first_pass.map_or(0, |known| known.address(target).wrapping_sub(next));
                    code.extend(opcode.iter().chain(&distance.to_le_bytes()[..displacement_size]));
                }
                [name] => code.extend(hex(PLAIN.iter().find(|plain| plain.0 == name).expect(statement).1)),
                _ => panic!("`{statement}` is no statement"),
            }
        }
        sections.retain(|section| !section.code.is_empty());
        Program { sections, labels }
    }

    pub fn address(&self, text: &str) -> u64 {
        let (base, offset) = text.split_once('+').unwrap_or((text, "0"));
        self.labels.iter().find(|label| label.0 == base).map_or_else(|| number(base), |label| label.1) + number(offset)
    }

    /// The inverse of [`address`](Self::address).
    pub fn name(&self, address: u64) -> String {
        let section = self.sections.iter().find(|it| address.wrapping_sub(it.start) <= it.code.len() as u64);
        let before =
            self.labels.iter().filter(|label| section.is_some_and(|it| (it.start..=address).contains(&label.1)));
        match before.max_by_key(|label| label.1) {
            Some((name, start)) if *start == address => name.clone(),
            Some((name, start)) => format!("{name}+{}", address - start),
            None if address == 0 => "0".to_owned(),
            None => format!("{address:#x}"),
        }
    }

    /// The code from one address up to another.
    pub fn bytes(&self, from: &str, to: &str) -> &[u8] {
        let (from, to) = (self.address(from), self.address(to));
        let section = self.sections.iter().find(|it| from.wrapping_sub(it.start) < it.code.len() as u64).unwrap();
        &section.code[(from - section.start) as usize..(to - section.start) as usize]
    }

    pub fn trace(&self, packets: &str) -> Vec<u8> {
        packets.split_whitespace().flat_map(|packet| packets::encode(packet, |text| self.address(text))).collect()
    }

    /// Writes the sections and the trace to `folder`, and returns what makes the command with `words` on them.
    pub fn raw(&self, folder: &Path, packets: &str, words: &str) -> impl Fn() -> Command + use<> {
        let mut arguments: Vec<String> = words.split_whitespace().map(str::to_owned).collect();
        let mut add = |option: &str, name: String, suffix: String, bytes: &[u8]| {
            std::fs::write(folder.join(&name), bytes).unwrap();
            arguments.extend([option.to_owned(), format!("{}{suffix}", folder.join(name).display())]);
        };
        add("--raw-pt", "trace.pt".to_owned(), String::new(), &self.trace(packets));
        for Section { start, code } in &self.sections {
            add("--image", format!("{start:x}.bin"), format!("@{start:#x}"), code);
        }
        move || {
            let mut command = unspool();
            command.args(&arguments);
            command
        }
    }

    /// The output of the command with `words` on a raw trace, checked to be the same every way.
    #[track_caller]
    pub fn text(&self, packets: &str, words: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        same_every_way(self.raw(folder.path(), packets, words), |command| run(command).out)
    }

    /// Each instruction that ran, and each gap as `CAUSE@ADDRESS`.
    #[track_caller]
    pub fn flow(&self, packets: &str) -> String {
        self.flow_with(packets, "")
    }

    #[track_caller]
    pub fn flow_with(&self, packets: &str, options: &str) -> String {
        self.labelled(&self.text(packets, &format!("script --itrace=i0nse -F ip {options}"))).join(" ")
    }

    /// Each branch as `KIND FROM => TO`, and each gap.
    #[track_caller]
    pub fn branches(&self, packets: &str) -> Vec<String> {
        self.labelled(&self.text(packets, "script --itrace=be -F flags,ip,addr"))
    }

    /// The lines of `script`, with single spaces, labels for addresses and short gaps.
    pub fn labelled(&self, text: &str) -> Vec<String> {
        let word = |word: &str| match u64::from_str_radix(word, 16) {
            Ok(address) if word.len() >= 4 && !self.name(address).starts_with("0x") => self.name(address),
            _ => word.to_owned(),
        };
        let line = |line: &str| match line.split_whitespace().collect::<Vec<_>>() {
            words if words.starts_with(&["instruction", "trace", "error"]) => self.gap(&words),
            words => words.into_iter().map(word).collect::<Vec<_>>().join(" "),
        };
        text.lines().map(line).collect()
    }

    fn gap(&self, words: &[&str]) -> String {
        let after = |key: &str| words[words.iter().position(|word| *word == key).unwrap() + 1];
        let cause = match after("code") {
            "3:" => "bad-packet",
            "5:" => "no-code",
            "6:" => "mismatch",
            "7:" => "overflow",
            "8:" => "lost",
            "10:" => "endless",
            other => other,
        };
        format!("{cause}@{}", self.name(number(after("ip"))))
    }
}

fn number(text: &str) -> u64 {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).expect(text)
}

fn hex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).expect(text)).collect()
}
