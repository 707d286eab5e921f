//! How often each function was entered, as each tool has it.

use std::collections::{BTreeMap, BTreeSet};

/// Entries by the name of the function.
#[derive(Default)]
pub struct EntryCounts(pub BTreeMap<String, u64>);

impl<'a> FromIterator<(&'a str, u64)> for EntryCounts {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(entries: I) -> EntryCounts {
        let mut sums = BTreeMap::new();
        entries.into_iter().for_each(|(name, count)| *sums.entry(name.into()).or_default() += count);
        EntryCounts(sums)
    }
}

/// With pseudo probes Clang mangles the name of a static function: `_ZL`, its length, and then itself.
fn plain_name(mangled: &str) -> Option<&str> {
    let rest = mangled.strip_prefix("_ZL")?;
    let (length, rest) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
    rest.get(..length.parse().ok()?)
}

impl EntryCounts {
    /// A profile's text has `NAME:TOTAL:ENTRIES`, or with contexts `[CALLER:LINE @ NAME]:TOTAL:ENTRIES`.
    pub fn of_llvm(text: &str) -> EntryCounts {
        fn head(line: &str) -> Option<(&str, u64)> {
            let (rest, entries) = line.rsplit_once(':')?;
            let name = rest.rsplit_once(':')?.0.trim_matches(['[', ']']).rsplit(' ').next()?;
            Some((plain_name(name).unwrap_or(name), entries.parse().ok()?))
        }
        text.lines().filter(|line| !line.starts_with(' ')).filter_map(head).collect()
    }

    /// A line is a branch: two ends, each a kind, a name and an offset, then mispredictions and a count.
    pub fn of_bolt(text: &str) -> EntryCounts {
        fn call(line: &str) -> Option<(&str, u64)> {
            let [_, _, _, _, callee, "0", _, count] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some((callee.split('/').next()?, count.parse().ok()?))
        }
        text.lines().filter_map(call).collect()
    }

    /// GCC 16 prints the profile that it read as `NAME total:N head:N`. Older ones show the entries in their call
    /// graph, as `NAME/NUMBER (NAME)` and below it `Function flags: count:N`.
    pub fn of_gcc(dump: &str) -> EntryCounts {
        let annotated = dump.split("\nAnnotating BB profile of ").skip(1);
        let head = |part| -> Option<(&str, u64)> {
            let [name, _, head] = str::lines(part).nth(2)?.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some((name, head.strip_prefix("head:")?.parse().ok()?))
        };
        let heads: EntryCounts = annotated.filter_map(head).collect();
        if !heads.0.is_empty() {
            return heads;
        }
        let (mut name, mut entries) = ("", BTreeMap::new());
        for line in dump.lines() {
            if let Some(count) = line.strip_prefix("  Function flags: count:") {
                entries.extend(count.split(' ').next().and_then(|it| it.parse().ok()).map(|count| (name, count)));
            } else if !line.starts_with(' ') {
                name = line.split('/').next().unwrap_or(line);
            }
        }
        entries.into_iter().collect()
    }

    /// The functions that ran and that a binary has only out of line, each with its entries here and in `ours`.
    /// `debug_info` is what `readelf --debug-dump=info` prints for the binary.
    pub fn beside<'a>(&'a self, ours: &EntryCounts, debug_info: &str) -> Vec<(&'a str, u64, u64)> {
        let mut whole = BTreeMap::new();
        for entry in debug_info.split("Abbrev Number").filter(|entry| entry.contains("(DW_TAG_subprogram)")) {
            let name = entry.lines().find(|line| line.contains("DW_AT_name")).and_then(|it| it.rsplit(' ').next());
            if let Some(name) = name.filter(|_| !entry.contains("DW_AT_declaration")) {
                *whole.entry(name).or_insert(true) &= entry.contains("DW_AT_frame_base");
            }
        }
        let whole: BTreeSet<_> = whole.into_iter().filter(|(_, is_whole)| *is_whole).map(|(name, _)| name).collect();
        let ran = self.0.iter().filter(|(name, count)| **count != 0 && whole.contains(name.as_str()));
        ran.map(|(name, count)| (name.as_str(), *count, ours.0.get(name).copied().unwrap_or(0))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::EntryCounts;

    #[test]
    fn entries_add_up_over_contexts_and_callers() {
        let llvm = EntryCounts::of_llvm(
            "[main:1 @ f]:90:3\n 1: 3\n[main:2.1 @ g:4 @ _ZL1fi.__uniq.7]:30:2\nmain:9:1\n 1: h:5\n",
        );
        assert_eq!(Vec::from_iter(llvm.0), [("f".into(), 5), ("main".into(), 1)]);
        let bolt = EntryCounts::of_bolt("1 main 1a 1 f/a.c/1 0 0 3\n1 g 4 1 f/a.c/1 0 0 2\n1 g 8 1 g 1c 0 7\n");
        assert_eq!(Vec::from_iter(bolt.0), [("f".into(), 5)]);
    }
}
