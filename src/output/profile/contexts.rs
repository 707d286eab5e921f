//! Ranges with their calling contexts, as the counted samples that `llvm-profgen --perfscript` reads.
//!
//! llvm-profgen's unsymbolized format has contexts too, but it cannot read them for a binary with pseudo probes.
//!
//! A sample is a call stack and the last branches, and llvm-profgen counts each branch and what lies between two. So
//! each range gets a sample with the branch that led to it and the one that ends it. The latter is said to leave the
//! binary, or is a return, and neither of those counts.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use unspool_flow::{Flags, Isa, Kind, Offset};

use super::code::StaticInstruction;
use super::compilers::{LLVM_PAGE, linked};
use super::one_line;
use crate::analysis::{CallingContext, ContextCounts, FileCounts, WHOLE_FILE};
use crate::dso::Dso;
use crate::machine::DsoId;

/// How a range was entered.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RangeEntry {
    Jump(Offset),
    /// By the innermost call of its context.
    Call,
    /// By a return, from another file, or after a gap.
    Outside,
}

/// The ranges of one binary, by context.
#[derive(Default)]
pub struct ContextProfile {
    /// By first and last instruction, and entry.
    ranges: BTreeMap<CallingContext, BTreeMap<(Offset, Offset, RangeEntry), u64>>,
    /// Where each call lies, by where it returns to.
    calls: FxHashMap<Offset, Offset>,
    /// The fewest calls to which the contexts of a recording were cut.
    pub depth: Option<usize>,
}

impl ContextProfile {
    /// `binary` are the IDs of `dso` in the recording.
    pub fn add(&mut self, dso: &Dso, binary: &[DsoId], counts: &ContextCounts) {
        self.depth = self.depth.into_iter().chain([counts.depth]).min();
        for (context, counts) in &counts.contexts {
            for (&id, file) in counts.files.iter().filter(|(id, _)| binary.contains(id)) {
                self.add_file(dso, id, context, file);
            }
        }
    }

    fn add_file(&mut self, dso: &Dso, id: DsoId, context: &CallingContext, file: &FileCounts) {
        let calls = file.branches_from(WHOLE_FILE).iter().filter(|branch| branch.flags.contains(Flags::CALL));
        let calls = calls.filter_map(|branch| StaticInstruction::at(dso, branch.from?.offset));
        self.calls.extend(calls.map(|call| (call.end(), call.offset)));
        let sums = self.ranges.entry(context.clone()).or_default();
        for ranges in file.ranges(dso).chunk_by(|one, other| one.first == other.first) {
            let first = ranges[0].first;
            let is_entry = dso.symbol(first).is_some_and(|symbol| symbol.start == first);
            // Only an entry into a function counts as a branch, so only there does each source matter.
            let jumps = file.branches_to(first..first + 1).iter().filter_map(|branch| {
                let from = branch.from.filter(|_| !branch.flags.intersects(Flags::CALL | Flags::RETURN))?;
                let entry = if from.dso == id { RangeEntry::Jump(from.offset) } else { RangeEntry::Outside };
                Some((entry, if is_entry { branch.count } else { u64::MAX }))
            });
            let rest = (if is_entry { RangeEntry::Call } else { RangeEntry::Outside }, u64::MAX);
            let (mut entries, mut entry) = (jumps, (RangeEntry::Outside, 0));
            for range in ranges {
                let mut left = range.count;
                while left != 0 {
                    if entry.1 == 0 {
                        entry = entries.next().unwrap_or(rest);
                    }
                    let count = left.min(entry.1);
                    *sums.entry((first, range.last, entry.0)).or_default() += count;
                    (left, entry.1) = (left - count, entry.1 - count);
                }
            }
        }
    }

    /// An address to stand for the innermost frame of every sample. llvm-profgen takes that frame from the last branch,
    /// but first drops a sample that has it in the first two instructions of a function or next to a return.
    fn neutral_address(&self, dso: &Dso) -> Option<u64> {
        let is_neutral = |&(back, call): &(&Offset, &Offset)| {
            dso.symbol(*call).is_some_and(|symbol| *call - symbol.start > 2 * Isa::LONGEST as u64)
                && StaticInstruction::at(dso, *back).is_some_and(|next| next.decoded.kind == Kind::Plain)
        };
        self.calls.iter().filter(is_neutral).map(|(_, call)| linked(dso, *call)).min()
    }

    pub fn write(&self, out: &mut impl Write, dso: &Dso, name: &str) -> io::Result<()> {
        /// No binary has code here.
        const OUTSIDE: u64 = 0;
        // The addresses are those of the link, so the binary is said to be mapped there.
        if let Some(text) = dso.segments().iter().find(|segment| segment.executable) {
            let [address, offset] = [text.address, text.offset.0].map(|start| start / LLVM_PAGE * LLVM_PAGE);
            let (size, name) = ((text.address - address).saturating_add(text.memory_size), one_line(name, '\n'));
            writeln!(out, "PERF_RECORD_MMAP2 1/1: [{address:#x}({size:#x}) @ {offset:#x} 00:00 0 0]: r-xp /{name}")?;
        }
        let leaf = self.neutral_address(dso).unwrap_or(OUTSIDE);
        for (context, ranges) in &self.ranges {
            let callers: Vec<_> = context.iter().rev().map(|back| linked(dso, *back)).collect();
            let stack = |callers: &[u64]| callers.iter().map(|back| format!("\t{back:x}\n")).collect::<String>();
            let (all, outer) = (stack(&callers), stack(callers.get(1..).unwrap_or_default()));
            for (&(first, last, entry), count) in ranges {
                let source = match entry {
                    RangeEntry::Jump(source) => Some(source),
                    RangeEntry::Call => context.last().and_then(|back| self.calls.get(back).copied()),
                    RangeEntry::Outside => None,
                };
                // The stack is that after the last branch.
                writeln!(out, "{count}\n\t{leaf:x}")?;
                let exit = StaticInstruction::at(dso, last);
                let (callers, target) = match exit.map(|it| (it.decoded.kind, it.end())) {
                    Some((Kind::Return, _)) => (&outer, callers.first().copied().unwrap_or(OUTSIDE)),
                    Some((Kind::Call, back)) => {
                        writeln!(out, "\t{:x}", linked(dso, back))?;
                        (&all, OUTSIDE)
                    }
                    _ => (&all, OUTSIDE),
                };
                let (source, [first, last]) =
                    (source.map_or(OUTSIDE, |it| linked(dso, it)), [first, last].map(|it| linked(dso, it)));
                writeln!(out, "{callers} {last:#x}/{target:#x}/P/-/-/0 {source:#x}/{first:#x}/P/-/-/0")?;
            }
        }
        Ok(())
    }
}
