//! The tracefile format of lcov's geninfo(1), within what lcov 2 takes to be consistent.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Coverage, FileCoverage};
use crate::output::profile::one_line;

pub fn write(out: &mut impl Write, coverage: &Coverage) -> io::Result<()> {
    for (path, file) in &coverage.files {
        writeln!(out, "TN:\nSF:{}", one_line(path, '\n'))?;
        write_functions(out, file)?;
        write_branches(out, file)?;
        file.lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        let run = file.lines.values().filter(|count| **count != 0).count();
        writeln!(out, "LF:{}\nLH:{run}\nend_of_record", file.lines.len())?;
    }
    Ok(())
}

fn write_functions(out: &mut impl Write, file: &FileCoverage) -> io::Result<()> {
    // A name may stand for one line only, but local C++ functions can share theirs.
    let mut named = BTreeMap::new();
    for ((line, name), function) in &file.functions {
        let name = one_line(function.linkage_name.as_ref().unwrap_or(name), ',');
        let is_taken = named.get(&name).is_some_and(|(other, _)| other != line);
        named.entry(if is_taken { format!("{name}@{line}") } else { name }).or_insert((*line, 0)).1 += function.entries;
    }
    // To lcov, the functions of one line are one.
    let mut starts = BTreeMap::<u32, u64>::new();
    named.values().for_each(|(line, entries)| *starts.entry(*line).or_default() += entries);
    for (name, &(line, _)) in &named {
        // lcov 2 lets a function reach to the next, and refuses one that did not run around a line that did. That is
        // a closure, and only then is an end stated, since lcov 1 takes it for the name.
        let next = starts.range(line..).nth(1).map_or(u32::MAX, |(next, _)| *next);
        match file.lines.range(line..next).find(|(_, count)| **count != 0).filter(|_| starts[&line] == 0) {
            Some((run, _)) => writeln!(out, "FN:{line},{},{name}", (run - 1).max(1))?,
            None => writeln!(out, "FN:{line},{name}")?,
        }
    }
    named.iter().try_for_each(|(name, (_, entries))| writeln!(out, "FNDA:{entries},{name}"))?;
    writeln!(out, "FNF:{}\nFNH:{}", named.len(), named.values().filter(|(_, entries)| *entries != 0).count())
}

fn write_branches(out: &mut impl Write, file: &FileCoverage) -> io::Result<()> {
    let (mut found, mut taken) = (0, 0);
    for (line, branches) in &file.branches {
        let branches = branches.counts();
        // lcov 2 refuses a line that ran unless one of its branches did. Leaving the line before them is one more way.
        let count = file.lines.get(line).copied().unwrap_or(0);
        let bypass = (count != 0 && branches.iter().flatten().all(|count| *count == 0)).then(|| vec![count]);
        for (block, ways) in branches.iter().chain(&bypass).enumerate() {
            let has_run = ways.iter().any(|count| *count != 0);
            for (way, count) in ways.iter().enumerate() {
                writeln!(out, "BRDA:{line},{block},{way},{}", if has_run { count.to_string() } else { "-".into() })?;
                (found, taken) = (found + 1, taken + usize::from(*count != 0));
            }
        }
    }
    writeln!(out, "BRF:{found}\nBRH:{taken}")
}
