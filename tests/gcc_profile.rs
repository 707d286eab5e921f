//! `profile --format gcc`, read as GCC's `auto-profile.cc` reads it, and by this machine's GCC.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use support::command::{on, refusal, run, same_every_way, trace};
use support::truth::{DEMOS, REQUESTS};

fn profile(case: &str, words: &str) -> Vec<u8> {
    let command = || on(&trace(case), &format!("profile --format gcc -o - {words}"));
    same_every_way(command, |command| command.output().unwrap().stdout)
}

/// Turns a profile into counts by paths such as `main`, `main:3`, `main:3>callee` and `main:3@inlined:1.2`.
struct AfdoReader<'a> {
    rest: &'a [u8],
    names: Vec<String>,
    counts: BTreeMap<String, u64>,
}

impl AfdoReader<'_> {
    fn word(&mut self) -> u32 {
        u32::from_ne_bytes(self.rest.split_off(..4).unwrap().try_into().unwrap())
    }

    fn counter(&mut self) -> u64 {
        u64::from(self.word()) | u64::from(self.word()) << 32
    }

    fn string(&mut self) -> String {
        let length = self.word() as usize;
        String::from_utf8(self.rest.split_off(..length).unwrap().strip_suffix(&[0]).unwrap().into()).unwrap()
    }

    fn section(&mut self, tag: u32) {
        assert_eq!(self.word(), tag);
        self.word();
    }

    fn line(&mut self) -> String {
        let key = self.word();
        if key & 0xffff == 0 { format!("{}", key >> 16) } else { format!("{}.{}", key >> 16, key & 0xffff) }
    }

    /// Returns the path of the instance, and the sum of its lines.
    fn instance(&mut self, caller: &str) -> (String, u64) {
        let [name, lines, calls] = [(); 3].map(|()| self.word());
        let (path, mut total) = (format!("{caller}{}", self.names[name as usize]), 0);
        for _ in 0..lines {
            let (line, targets, count) = (self.line(), self.word(), self.counter());
            assert_eq!(self.counts.insert(format!("{path}:{line}"), count), None);
            total += count;
            for _ in 0..targets {
                let (_, target, count) = (self.word(), self.counter(), self.counter());
                self.counts.insert(format!("{path}:{line}>{}", self.names[target as usize]), count);
            }
        }
        for _ in 0..calls {
            let line = self.line();
            total += self.instance(&format!("{path}:{line}@")).1;
        }
        (path, total)
    }

    fn read(bytes: &[u8], version: u32) -> BTreeMap<String, u64> {
        let mut reader = AfdoReader { rest: bytes, names: Vec::new(), counts: BTreeMap::new() };
        assert_eq!([(); 3].map(|()| reader.word()), [0x6763_6461, version, 0]);
        let summary = (version == 3).then(|| {
            assert_eq!(reader.word(), 0xa800_0000);
            let [total, most, _, _, _, cutoffs] = [(); 6].map(|()| reader.counter());
            let least: Vec<_> = (0..cutoffs).map(|_| (reader.word(), reader.counter(), reader.counter()).1).collect();
            assert!(least.len() == 16 && least[0] == most && least.is_sorted_by(|one, other| one >= other));
            total
        });
        reader.section(0xaa00_0000);
        if version == 3 {
            (0..reader.word()).for_each(|_| _ = reader.string());
        }
        reader.names = (0..reader.word()).map(|_| (reader.string(), (version == 3).then(|| reader.word())).0).collect();
        assert_eq!(reader.names[0], "");
        reader.section(0xac00_0000);
        let mut total = 0;
        for _ in 0..reader.word() {
            let (entries, _first_run) = (reader.counter(), (version == 3).then(|| reader.counter()));
            let (name, sum) = reader.instance("");
            assert_eq!(reader.counts.insert(name, entries), None);
            total += sum;
        }
        reader.section(0xae00_0000);
        assert!(reader.word() == 0 && reader.rest.is_empty() && summary.is_none_or(|it| it == total));
        reader.counts
    }
}

#[test]
fn every_form_has_the_counts_of_the_source() {
    let source = fs::read_to_string(trace("src/demo.c")).unwrap();
    let line = |code: &str| source.lines().position(|line| line.contains(code)).unwrap();
    for (case, _) in DEMOS {
        for (words, version) in [("", 2), ("--gcc-version 14.2.0", 2), ("--gcc-version 16", 3)] {
            let counts = AfdoReader::read(&profile(case, words), version);
            let sum = |ending: &str| counts.iter().filter(|it| it.0.ends_with(ending)).map(|it| it.1).sum::<u64>();
            assert_eq!([counts["main"], counts["handle_request"], counts["rebuild_cache"]], [1, REQUESTS, 1], "{case}");
            let distance = line("if (id == STALE_AT)") - line(" look_up(");
            assert_eq!(counts[&format!("look_up:{distance}")], REQUESTS, "{case}: {counts:?}");
            assert_eq!(sum(">encode_plain") + sum(">encode_checked"), REQUESTS, "{case}: {counts:?}");
            assert!(counts.keys().any(|path| path.contains("@system_call:")), "{case}: {counts:?}");
            assert_eq!(counts.keys().any(|path| path.contains('.')), !words.is_empty(), "{case}: {counts:?}");
        }
    }
}

#[test]
fn gcc_reads_the_entries() {
    let printed = |words: &[&str]| run(Command::new("cc").args(words)).out;
    let version = printed(&["-dumpversion"]).trim().to_owned();
    if !printed(&["--version"]).contains("Free Software Foundation") || version.parse().is_ok_and(|it: u32| it < 12) {
        return eprintln!("cc is not GCC 12 or later");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, profile("pt-demo", &format!("--gcc-version {version}"))).unwrap();
    let (option, source) = (format!("-fauto-profile={}", file.path().display()), trace("src/demo.c"));
    let dump =
        printed(&["-O2", "-g", "-S", "-o/dev/null", "-fdump-ipa-afdo=stdout", &option, source.to_str().unwrap()]);
    // Up to GCC 15 a block shows its plain count.
    assert!(dump.contains(&format!("[count: {REQUESTS}]")) || dump.contains(&format!("head:{REQUESTS}\n")), "{dump}");
}

#[test]
fn a_version_that_does_not_apply_is_refused() {
    let refused = |words| refusal(&mut on(&trace("pt-demo"), &format!("profile -o - {words}")));
    assert!(refused("--format gcc --gcc-version 11").contains("12 or later"));
    assert!(refused("--format llvm --gcc-version 14").contains("the format gcc only"));
}
