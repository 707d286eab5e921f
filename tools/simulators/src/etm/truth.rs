//! The true path: what QEMU executed, less what the simulated hardware lost.

use crate::common::clones::Lineage;
use crate::common::digest::Digest;
use std::collections::BTreeMap;
use std::io::{self, Write};

const PREFIX: u64 = 1_000_000;
const PERIOD: u64 = 10_007;

/// The instructions of one thread or one CPU, in order. The partial digests let a long trace be checked quickly.
#[derive(Default)]
struct Stream {
    all: Digest,
    prefix: Digest,
    periodic: Digest,
}

impl Stream {
    fn add(&mut self, addresses: &[u64]) {
        for &address in addresses {
            self.all.add(&[address]);
            if self.all.count <= PREFIX {
                self.prefix.add(&[address]);
            }
            if self.all.count.is_multiple_of(PERIOD) {
                self.periodic.add(&[address]);
            }
        }
    }
}

#[derive(Default)]
pub struct Truth {
    pub taken_branches: u64,
    pub untaken_branches: u64,
    pub system_calls: u64,
    pub other_exceptions: u64,
    pub lost_instructions: u64,
    pub overflows: u64,
    pub truncated_aux_records: u64,
    pub aux_records: u64,
    pub aux_bytes: u64,
    pub clones: Vec<Lineage>,
    threads: BTreeMap<u32, Stream>,
    cpus: BTreeMap<u32, Stream>,
    /// The CPU, thread and address of each instruction, if they are to be listed.
    list: Option<Vec<(u32, u32, u64)>>,
}

impl Truth {
    pub fn new(listing: bool) -> Truth {
        Truth { list: listing.then(Vec::new), ..Truth::default() }
    }

    pub fn executed(&mut self, cpu: u32, tid: u32, addresses: &[u64]) {
        self.threads.entry(tid).or_default().add(addresses);
        self.cpus.entry(cpu).or_default().add(addresses);
        if let Some(list) = &mut self.list {
            list.extend(addresses.iter().map(|&address| (cpu, tid, address)));
        }
    }

    pub fn write_list(&self, out: &mut impl Write) -> io::Result<()> {
        self.list.iter().flatten().try_for_each(|(cpu, tid, address)| writeln!(out, "{cpu} {tid} {address:x}"))
    }

    pub fn write_totals(&self, per_cpu: bool, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "# hash: h = 0xcbf29ce484222325, then h = (h ^ address) * 0x100000001b3 mod 2^64 for each instruction\n\
             # prefix_hash: the first {PREFIX} only; \
             period_hash: numbers {PERIOD}, 2 * {PERIOD}, ... only, counting from 1"
        )?;
        writeln!(out, "mode {}", if per_cpu { "per-cpu" } else { "per-thread" })?;
        self.counts().iter().try_for_each(|(name, value)| writeln!(out, "{name} {value}"))?;
        self.clones.iter().filter_map(Lineage::truth_line).try_for_each(|line| writeln!(out, "{line}"))?;
        for (kind, streams) in [("thread", &self.threads), ("cpu", &self.cpus)] {
            for (key, Stream { all, prefix, periodic }) in streams {
                write!(out, "{kind} {key} instructions {} hash {:016x} ", all.count, all.hash)?;
                writeln!(out, "prefix_hash {:016x} period_hash {:016x}", prefix.hash, periodic.hash)?;
            }
        }
        Ok(())
    }

    fn counts(&self) -> [(&str, u64); 10] {
        [
            ("instructions", self.threads.values().map(|stream| stream.all.count).sum()),
            ("taken_branches", self.taken_branches),
            ("untaken_branches", self.untaken_branches),
            ("system_calls", self.system_calls),
            ("other_exceptions", self.other_exceptions),
            ("lost_instructions", self.lost_instructions),
            ("overflows", self.overflows),
            ("truncated_aux_records", self.truncated_aux_records),
            ("aux_records", self.aux_records),
            ("aux_bytes", self.aux_bytes),
        ]
    }
}
