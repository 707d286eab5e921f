//! The true path: what QEMU executed, less what the simulated hardware lost.

use super::machine::Trace;
use crate::common::digest::Digest;
use crate::common::files;
use anyhow::Result;
use std::io::{self, Write};
use std::path::Path;

const HEADING: &str = "\
# Per thread, in execution order: h = 0xcbf29ce484222325, then for each word
# h = (h xor word) * 0x100000001b3 mod 2^64. Words: each instruction's address;
# each branch's source, then target (0 on the untraced side of a trace edge).";

#[derive(Default)]
pub struct Losses {
    pub overflows: u64,
    pub truncations: u64,
}

/// A digest with checkpoints at powers of ten, so that the start of a long trace can be checked alone.
struct Checkpointed {
    all: Digest,
    prefixes: Vec<Digest>,
    next_prefix: u64,
}

impl Checkpointed {
    fn new() -> Checkpointed {
        Checkpointed { all: Digest::default(), prefixes: Vec::new(), next_prefix: 10_000 }
    }

    #[inline]
    fn add(&mut self, words: &[u64]) {
        self.all.add(words);
        if self.all.count == self.next_prefix {
            self.prefixes.push(self.all);
            self.next_prefix *= 10;
        }
    }
}

/// One thread's part.
pub struct Truth {
    insns: Checkpointed,
    branches: Checkpointed,
    /// Those of `branches` that only mark where the trace starts or stops.
    edges: u64,
    listing: bool,
    insn_list: Vec<u64>,
    branch_list: Vec<(u64, u64)>,
}

impl Truth {
    pub fn new(listing: bool) -> Truth {
        let (insns, branches) = (Checkpointed::new(), Checkpointed::new());
        Truth { insns, branches, edges: 0, listing, insn_list: Vec::new(), branch_list: Vec::new() }
    }

    #[inline]
    pub fn instruction(&mut self, ip: u64) {
        self.insns.add(&[ip]);
        if self.listing {
            self.insn_list.push(ip);
        }
    }

    #[inline]
    pub fn branch(&mut self, from: u64, to: u64, is_edge: bool) {
        self.branches.add(&[from, to]);
        self.edges += u64::from(is_edge);
        if self.listing {
            self.branch_list.push((from, to));
        }
    }

    pub fn listed_insns(&self) -> &[u64] {
        &self.insn_list
    }
}

pub fn write_totals(trace: &Trace, auxtrace_records: u64, out: &mut impl Write) -> io::Result<()> {
    let total = |count: fn(&Truth) -> u64| trace.tasks.iter().map(|task| count(&task.truth)).sum();
    writeln!(out, "{HEADING}")?;
    for (name, value) in [
        ("instructions", total(|truth| truth.insns.all.count)),
        ("branches", total(|truth| truth.branches.all.count)),
        ("trace_edges", total(|truth| truth.edges)),
        ("aux_bytes", trace.streams.iter().map(|stream| stream.unit.bytes.len() as u64).sum()),
        ("auxtrace_records", auxtrace_records),
        ("overflows", trace.losses.overflows),
        ("lost", trace.losses.truncations),
    ] {
        writeln!(out, "{name} {value}")?;
    }
    for task in &trace.tasks {
        let tid = task.lineage.id.tid;
        writeln!(out, "comm {tid} {}", task.run.comm)?;
        task.lineage.truth_line().iter().try_for_each(|line| writeln!(out, "{line}"))?;
        for (kind, digests) in [("insns", &task.truth.insns), ("branches", &task.truth.branches)] {
            writeln!(out, "thread {tid} {kind} {} {:016x}", digests.all.count, digests.all.hash)?;
            for prefix in &digests.prefixes {
                writeln!(out, "prefix {tid} {kind} {} {:016x}", prefix.count, prefix.hash)?;
            }
        }
    }
    Ok(())
}

pub fn write_lists(trace: &Trace, folder: &Path) -> Result<()> {
    let (mut insns, mut branches) =
        (files::create(&folder.join("insns.txt"))?, files::create(&folder.join("branches.txt"))?);
    for task in &trace.tasks {
        let tid = task.lineage.id.tid;
        task.truth.listed_insns().iter().try_for_each(|ip| writeln!(insns, "{tid} {ip:x}"))?;
        task.truth.branch_list.iter().try_for_each(|(from, to)| writeln!(branches, "{tid} {from:x} => {to:x}"))?;
    }
    insns.flush()?;
    Ok(branches.flush()?)
}
