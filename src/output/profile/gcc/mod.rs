//! The profile that GCC's `-fauto-profile` reads: counts by line within each function and each call inlined into it.

mod file;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_flow::{Kind, Offset};

use super::binary::BinaryCounts;
use super::code::{self, StaticInstruction};
use crate::dso::{Dso, FunctionCopy, InlineScope, Symbol};

/// The major version of the GCC that is to read a profile. Each reads only its own form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GccVersion(u32);

impl GccVersion {
    pub const OLDEST: GccVersion = GccVersion(12);

    fn new(major: u32) -> Option<GccVersion> {
        (major >= GccVersion::OLDEST.0).then_some(GccVersion(major))
    }

    /// That of the GCC that compiled most of what ran.
    pub fn of_binary(dso: &Dso, counts: &BinaryCounts) -> Option<GccVersion> {
        let mut weights = BTreeMap::<u32, u64>::new();
        for symbol in dso.symbols() {
            let ran: u64 = counts.instructions.range(symbol.start..symbol.end).map(|(_, it)| it.count).sum();
            if let Some(major) = (ran != 0).then(|| major_version(&dso.producer(symbol.start)?)).flatten() {
                *weights.entry(major).or_default() += ran;
            }
        }
        GccVersion::new(weights.into_iter().max_by_key(|(_, weight)| *weight)?.0)
    }

    /// GCC 12 drops discriminators as it reads, and so keeps only the last count of a line.
    fn has_discriminators(self) -> bool {
        self.0 >= 13
    }

    /// Version 3 of the file adds a summary and the files of functions, and keeps the suffixes of names.
    fn file_version(self) -> u32 {
        if self.0 >= 16 { 3 } else { 2 }
    }
}

impl FromStr for GccVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<GccVersion, Self::Err> {
        let major = text.trim().split('.').next().and_then(|major| major.parse().ok());
        major.and_then(GccVersion::new).ok_or("give the version of GCC 12 or later, such as 14 or 14.2.0")
    }
}

impl fmt::Display for GccVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// From a producer such as `GNU C17 12.2.0 -O2`. The assembler signs in the same way.
fn major_version(producer: &str) -> Option<u32> {
    let (language, rest) = producer.strip_prefix("GNU ")?.split_once(' ')?;
    rest.split('.').next().filter(|_| language != "AS")?.parse().ok()
}

/// The distance of a line from the declaration of its function in the upper half, and its discriminator in the lower.
type LineKey = u32;

/// How often a line ran.
#[derive(Default)]
struct LineCount {
    count: u64,
    /// The functions that its indirect calls reached.
    targets: BTreeMap<String, u64>,
}

/// A function, on its own or inlined at one call. GCC has the same name for it.
#[derive(Default)]
struct FunctionInstance {
    entries: u64,
    lines: BTreeMap<LineKey, LineCount>,
    /// By the line of the call and the name of the callee.
    inlined: BTreeMap<(LineKey, String), FunctionInstance>,
}

impl FunctionInstance {
    /// The counts of its lines and of those inlined into it.
    fn counts(&self) -> Vec<u64> {
        let own = self.lines.values().map(|line| line.count);
        own.chain(self.inlined.values().flat_map(FunctionInstance::counts)).collect()
    }
}

/// The counts of the functions that ran.
pub struct GccProfile {
    version: GccVersion,
    /// By name and the file that declares it.
    functions: BTreeMap<(String, Option<String>), FunctionInstance>,
}

/// No compiler inlines this deep, and the tree is walked by recursion.
const DEEPEST: usize = 256;

impl GccProfile {
    /// `None` if nothing ran that has debug data.
    pub fn new(dso: &Dso, counts: &BinaryCounts, version: GccVersion) -> Option<GccProfile> {
        let mut profile = GccProfile { version, functions: BTreeMap::new() };
        let mut most = FxHashMap::default();
        let has_run = |symbol: &&Symbol| counts.instructions.range(symbol.start..symbol.end).next().is_some();
        let ran: FxHashSet<_> = dso.symbols().iter().filter(has_run).map(|it| code::function_index(dso, it)).collect();
        // Lines that never ran are listed too, also in cold parts, so that GCC need not guess.
        for symbol in dso.symbols().iter().filter(|symbol| ran.contains(&code::function_index(dso, symbol))) {
            for instruction in code::instructions(dso, symbol.start..symbol.end) {
                profile.add(dso, counts, symbol, instruction, &mut most);
            }
        }
        profile.functions.retain(|_, function| function.entries != 0 || function.counts().iter().any(|it| *it != 0));
        (!profile.functions.is_empty()).then_some(profile)
    }

    /// A line counts as its most frequent instruction in each copy, which `most` holds, and the copies add up.
    fn add(
        &mut self,
        dso: &Dso,
        counts: &BinaryCounts,
        symbol: &Symbol,
        instruction: StaticInstruction,
        most: &mut FxHashMap<(usize, LineKey), u64>,
    ) -> Option<()> {
        let (offset, version) = (instruction.offset, self.version);
        let scopes = code::source_scopes(dso, offset);
        let outermost = &scopes.first().filter(|_| scopes.len() <= DEEPEST)?.copy;
        let key = (function_name(symbol, outermost, version)?, outermost.file_name().map(String::from));
        let mut instance = self.functions.entry(key).or_default();
        if offset == symbol.start && code::is_entry(dso, symbol) {
            instance.entries += counts.entries.get(&offset).copied().unwrap_or(0);
        }
        for pair in scopes.windows(2) {
            let call = (line_key(&pair[0], version)?, name_of(&pair[1].copy, version)?.to_owned());
            instance = instance.inlined.entry(call).or_default();
        }
        let innermost = scopes.last()?;
        let key = line_key(innermost, version)?;
        let (line, most) =
            (instance.lines.entry(key).or_default(), most.entry((innermost.copy.number, key)).or_default());
        let more = counts.instructions.get(&offset).map_or(0, |ran| ran.count).saturating_sub(*most);
        line.count += more;
        *most += more;

        let StaticInstruction { decoded, .. } = instruction;
        if decoded.target.is_none() && matches!(decoded.kind, Kind::Call | Kind::Jump | Kind::RegisterJump) {
            for (to, count) in counts.targets(offset) {
                if let Some(callee) = function_at(dso, to, version) {
                    *line.targets.entry(callee).or_default() += count;
                }
            }
        }
        Some(())
    }
}

fn line_key(scope: &InlineScope, version: GccVersion) -> Option<LineKey> {
    let line = scope.line.as_ref().filter(|line| line.line != 0)?;
    let discriminator = if version.has_discriminators() { line.discriminator & 0xffff } else { 0 };
    Some(line.line.wrapping_sub(scope.copy.declared_at?) << 16 | discriminator)
}

/// A clone has the name of its origin in the debug data. A dot is left only in code that was outlined, as for OpenMP,
/// and older GCCs would take its counts for those of the function that it came from.
fn name_of(copy: &FunctionCopy, version: GccVersion) -> Option<&str> {
    copy.name.as_deref().filter(|name| !name.is_empty() && (version.file_version() >= 3 || !name.contains('.')))
}

fn function_name(symbol: &Symbol, copy: &FunctionCopy, version: GccVersion) -> Option<String> {
    let name = name_of(copy, version)?;
    Some(code::missing_linkage_name(symbol, name).unwrap_or(name).into())
}

/// The name of the function that starts at `offset`.
fn function_at(dso: &Dso, offset: Offset, version: GccVersion) -> Option<String> {
    let symbol = dso.symbol(offset).filter(|symbol| symbol.start == offset && code::is_entry(dso, symbol))?;
    function_name(symbol, &dso.scopes(offset).first()?.copy, version)
}

#[cfg(test)]
mod tests {
    use super::major_version;

    #[test]
    fn only_gcc_has_a_version() {
        let producers = ["GNU C17 12.2.0 -O2", "GNU GIMPLE 16.2.0", "GNU AS 2.40", "Debian clang version 19.1.7"];
        assert_eq!(producers.map(major_version), [Some(12), Some(16), None, None]);
    }
}
