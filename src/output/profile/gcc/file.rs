//! The bytes of a profile, in the order in which GCC's `auto-profile.cc` reads them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{FunctionInstance, GccProfile};
use crate::analysis::Numbering;

const MAGIC: u32 = u32::from_be_bytes(*b"gcda");
const TAG_SUMMARY: u32 = 0xa800_0000;
const TAG_NAMES: u32 = 0xaa00_0000;
const TAG_FUNCTIONS: u32 = 0xac00_0000;
const TAG_MODULES: u32 = 0xae00_0000;
/// GCC skips this kind of a list of targets. It has the value that AutoFDO gives it.
const INDIRECT_CALL_TOPN: u32 = 7;
const UNKNOWN_FILE: u32 = u32::MAX;
/// The shares of all counts, in millionths, for which the summary says how hot a line has to be. GCC wants sixteen.
const CUTOFFS: [u32; 16] = [
    10_000, 100_000, 200_000, 300_000, 400_000, 500_000, 600_000, 700_000, 800_000, 900_000, 950_000, 990_000, 999_000,
    999_900, 999_990, 999_999,
];

/// Words in the byte order of this machine, which is where GCC is taken to run.
#[derive(Default)]
struct GcovBytes(Vec<u8>);

impl GcovBytes {
    fn word(&mut self, word: u32) {
        self.0.extend(word.to_ne_bytes());
    }

    fn length(&mut self, length: usize) {
        self.word(length as u32);
    }

    fn counter(&mut self, counter: u64) {
        self.word(counter as u32);
        self.word((counter >> 32) as u32);
    }

    fn string(&mut self, text: &str) {
        self.length(text.len() + 1);
        self.0.extend(text.bytes().chain([0]));
    }

    fn section(&mut self, tag: u32, content: GcovBytes) {
        self.word(tag);
        self.length(content.0.len());
        self.0.extend(content.0);
    }

    fn instance(&mut self, name: &str, instance: &FunctionInstance, names: &mut Numbering<String>) {
        self.word(names.number(name.into()));
        self.length(instance.lines.len());
        self.length(instance.inlined.len());
        for (key, line) in &instance.lines {
            self.word(*key);
            self.length(line.targets.len());
            self.counter(line.count);
            for (target, count) in &line.targets {
                self.word(INDIRECT_CALL_TOPN);
                self.counter(names.number(target.clone()).into());
                self.counter(*count);
            }
        }
        for ((key, callee), inlined) in &instance.inlined {
            self.word(*key);
            self.instance(callee, inlined, names);
        }
    }

    fn summary(&mut self, functions: &[NamedFunction<'_>]) {
        let mut counts: Vec<u64> = functions.iter().flat_map(|function| function.instance.counts()).collect();
        counts.sort_unstable_by(|one, other| other.cmp(one));
        let total: u64 = counts.iter().sum();
        let most_entries = functions.iter().map(|function| function.instance.entries).max();
        self.word(TAG_SUMMARY);
        [total, counts.first().copied().unwrap_or(0), most_entries.unwrap_or(0)]
            .into_iter()
            .for_each(|it| self.counter(it));
        [counts.len(), functions.len(), CUTOFFS.len()].into_iter().for_each(|it| self.counter(it as u64));
        let (mut equals, mut sum, mut least, mut lines) = (counts.chunk_by(u64::eq), 0, 0, 0);
        for cutoff in CUTOFFS {
            while u128::from(sum) < u128::from(total) * u128::from(cutoff) / 1_000_000
                && let Some(run) = equals.next()
            {
                least = run[0];
                sum += least * run.len() as u64;
                lines += run.len() as u64;
            }
            self.word(cutoff);
            self.counter(least);
            self.counter(lines);
        }
    }
}

/// A function under a name that no other has in the profile.
struct NamedFunction<'a> {
    name: String,
    file: Option<&'a str>,
    instance: &'a FunctionInstance,
}

impl GccProfile {
    /// Static functions of several files may share a name, but a name has one file and one profile.
    fn named_functions(&self) -> Vec<NamedFunction<'_>> {
        let all: Vec<_> = self.functions.iter().collect();
        let mut named = Vec::new();
        for namesakes in all.chunk_by(|(one, _), (other, _)| one.0 == other.0) {
            let hottest = namesakes.iter().max_by_key(|(_, instance)| instance.counts().iter().sum::<u64>());
            match hottest {
                // GCC takes this suffix off again, as that of its own renaming, and then goes by the file.
                _ if namesakes.len() > 1 && self.version.file_version() >= 3 => {
                    named.extend(namesakes.iter().enumerate().map(|(number, ((name, file), instance))| {
                        NamedFunction { name: format!("{name}.lto_priv.{number}"), file: file.as_deref(), instance }
                    }));
                }
                // A name without a file matches in any, so a source may be renamed.
                Some(((name, _), instance)) => named.push(NamedFunction { name: name.clone(), file: None, instance }),
                None => {}
            }
        }
        named
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (version, functions) = (self.version.file_version(), self.named_functions());
        let (mut names, mut files) = (Numbering::default(), Numbering::default());
        // GCC takes no function by the number zero.
        names.number(String::new());
        let mut file_of = BTreeMap::new();
        let mut profiles = GcovBytes::default();
        profiles.length(functions.len());
        for NamedFunction { name, file, instance } in &functions {
            file_of.extend(file.map(|file| (name, files.number(file))));
            profiles.counter(instance.entries);
            if version >= 3 {
                // When it first ran, which is not counted.
                profiles.counter(0);
            }
            profiles.instance(name, instance, &mut names);
        }

        let mut table = GcovBytes::default();
        if version >= 3 {
            table.length(files.values.len());
            files.values.iter().for_each(|file| table.string(file));
        }
        table.length(names.values.len());
        for name in &names.values {
            table.string(name);
            if version >= 3 {
                table.word(file_of.get(name).copied().unwrap_or(UNKNOWN_FILE));
            }
        }

        let mut bytes = GcovBytes::default();
        [MAGIC, version, 0].into_iter().for_each(|word| bytes.word(word));
        if version >= 3 {
            bytes.summary(&functions);
        }
        bytes.section(TAG_NAMES, table);
        bytes.section(TAG_FUNCTIONS, profiles);
        // No groups of modules.
        bytes.section(TAG_MODULES, GcovBytes(vec![0; 4]));
        out.write_all(&bytes.0)
    }
}
