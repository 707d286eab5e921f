//! The three text formats of ranges and branches. They differ in where their addresses count from.

use std::io::{self, Write};

use unspool_flow::Offset;

use super::binary::BinaryCounts;
use crate::dso::Dso;

/// llvm-profgen rounds the first executable segment down to this, whatever the size of a page.
pub const LLVM_PAGE: u64 = 4096;

pub fn linked(dso: &Dso, offset: Offset) -> u64 {
    dso.link_address(offset).unwrap_or(offset.0)
}

/// For `perf2bolt --pa`, by link-time address.
pub fn write_bolt(out: &mut impl Write, dso: &Dso, counts: &BinaryCounts) -> io::Result<()> {
    let end = |at: Option<Offset>| at.map_or("X:0".into(), |offset| format!("{:x}", linked(dso, offset)));
    for (&(from, to), count) in &counts.branches {
        writeln!(out, "B {} {} {count} 0", end(from), end(to))?;
    }
    // BOLT counts the edge from a call to what follows it only for a range that is said to be entered from outside.
    let mut returns = counts.returns.clone();
    // It does not take the stubs of the PLT apart, and would call their ranges mismatches.
    let is_stub =
        |offset| dso.symbol(offset).is_some_and(|it| it.mangled().ends_with("@plt") || it.mangled() == ".plt");
    for (&(first, last), &count) in counts.ranges.iter().filter(|((first, _), _)| !is_stub(*first)) {
        let left = returns.entry(first).or_default();
        let after_return = count.min(*left);
        *left -= after_return;
        for (kind, count) in [('f', after_return), ('F', count - after_return)].into_iter().filter(|it| it.1 != 0) {
            writeln!(out, "{kind} {:x} {:x} {count}", linked(dso, first), linked(dso, last))?;
        }
    }
    Ok(())
}

/// For `llvm-profgen --unsymbolized-profile`, from the first executable segment.
pub fn write_llvm(out: &mut impl Write, dso: &Dso, counts: &BinaryCounts) -> io::Result<()> {
    /// Its address for all code of other files.
    const OUTSIDE: u64 = 1;
    let base =
        dso.segments().iter().find(|segment| segment.executable).map_or(0, |it| it.address / LLVM_PAGE * LLVM_PAGE);
    let address = |at: Option<Offset>| at.map_or(OUTSIDE, |offset| linked(dso, offset)).wrapping_sub(base);
    write_ranges(out, counts, address)?;
    write_branches(out, counts, address, |_, to| to.is_some())
}

/// For `create_llvm_prof` with `--profiler=text`, by file offset.
pub fn write_autofdo(out: &mut impl Write, dso: &Dso, counts: &BinaryCounts) -> io::Result<()> {
    // Our offsets in a kernel module count from its load address.
    let in_file = |offset| dso.printed_offset(offset).filter(|_| dso.is_module()).map_or(offset.0, |(_, it)| it);
    let address = |at: Option<Offset>| at.map_or(0, in_file);
    write_ranges(out, counts, address)?;
    // The ranges say all that samples of single addresses could.
    writeln!(out, "0")?;
    write_branches(out, counts, address, |from, to| from.is_some() && to.is_some())
}

fn write_ranges(
    out: &mut impl Write,
    counts: &BinaryCounts,
    address: impl Fn(Option<Offset>) -> u64,
) -> io::Result<()> {
    writeln!(out, "{}", counts.ranges.len())?;
    let mut ranges = counts.ranges.iter();
    ranges.try_for_each(|(&(first, last), count)| {
        writeln!(out, "{:x}-{:x}:{count}", address(Some(first)), address(Some(last)))
    })
}

fn write_branches(
    out: &mut impl Write,
    counts: &BinaryCounts,
    address: impl Fn(Option<Offset>) -> u64,
    is_wanted: impl Fn(Option<Offset>, Option<Offset>) -> bool,
) -> io::Result<()> {
    let mut branches = counts.branches.iter().filter(|((from, to), _)| is_wanted(*from, *to));
    writeln!(out, "{}", branches.clone().count())?;
    branches.try_for_each(|(&(from, to), count)| writeln!(out, "{:x}->{:x}:{count}", address(from), address(to)))
}

/// AutoFDO 0.19 counts from the first loadable segment. That is not the file offset in what lld links.
pub fn misleads_old_autofdo(dso: &Dso) -> bool {
    let first = dso.segments().first().map_or(0, |segment| segment.address);
    dso.segments().iter().any(|segment| segment.executable && segment.address.wrapping_sub(first) != segment.offset.0)
}
