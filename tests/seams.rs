//! Generated traces give their true path wherever they are cut.
//!
//! A random little kernel runs on two CPUs under several threads, and is patched as it runs. Its trace has overflows,
//! interrupts, a sync mark every few packets, and bytes that only look like sync marks.

mod support;

use std::path::Path;

use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};
use support::command::text;
use unspool_testkit::perf_data::{PerfData, fields};

const TEXT: u64 = 0xffff_ffff_8100_0000;
/// Each slot of the program is a NOP, a site that is patched between NOP and JMP, and a branch.
const SLOT: u64 = 16;
const SLOTS: u64 = 24;
const SITE: u64 = 1;
const EXIT: u64 = 11;
const NOP5: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
/// Over the five one-byte NOPs that follow the site.
const JMP5: [u8; 5] = [0xe9, 5, 0, 0, 0];
const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

#[derive(Clone, Copy)]
enum Exit {
    Conditional(u64),
    Call(u64),
    Return,
    Indirect,
}

impl Exit {
    /// Five bytes, so that each ends its slot.
    fn code(self, slot: u64) -> Vec<u8> {
        let distance = |target: u64| (target as i32 - slot as i32 - 1) * SLOT as i32;
        match self {
            Exit::Conditional(target) => vec![0x3e, 0x3e, 0x3e, 0x74, distance(target) as u8],
            Exit::Call(target) => [&[0xe8][..], &distance(target).to_le_bytes()].concat(),
            Exit::Return => vec![0x3e, 0x3e, 0x3e, 0x3e, 0xc3],
            Exit::Indirect => vec![0x3e, 0x3e, 0x3e, 0xff, 0xe0],
        }
    }
}

/// One CPU's trace unit.
#[derive(Default)]
struct Unit {
    bytes: Vec<u8>,
    outcomes: Vec<bool>,
    returns: Vec<u64>,
}

impl Unit {
    fn put(&mut self, packet: &[u8]) {
        for bits in std::mem::take(&mut self.outcomes).chunks(6) {
            self.bytes.push(bits.iter().fold(1, |byte, bit| byte << 1 | u8::from(*bit)) << 1);
        }
        self.bytes.extend(packet);
    }

    fn put_address(&mut self, opcode: u8, address: u64) {
        self.put(&[&[0xc0 | opcode][..], &address.to_le_bytes()].concat());
    }

    fn put_time(&mut self, time: u64) {
        self.put(&[&[0x19][..], &time.to_le_bytes()[..7]].concat());
    }

    fn put_psb(&mut self, time: u64, address: Option<u64>) {
        self.put(&PSB);
        self.put_time(time);
        self.put(&[0x99, 1]);
        address.into_iter().for_each(|address| self.put_address(0x1d, address));
        self.put(&[0x02, 0x23]);
        self.returns.clear();
    }
}

struct Simulation {
    random: TestRng,
    exits: Vec<Exit>,
    patched: Vec<bool>,
    data: PerfData,
    units: [Unit; 2],
    time: u64,
    /// The thread and address of each instruction.
    truth: Vec<(u32, u64)>,
}

fn address(slot: u64) -> u64 {
    TEXT + slot * SLOT
}

impl Simulation {
    fn new(seed: u8) -> Simulation {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let mut exit = |slot: u64| match random.random_range(0..6) {
            _ if slot >= SLOTS - 2 => Exit::Indirect,
            0..3 => Exit::Conditional((slot + random.random_range(0..12)).saturating_sub(6).min(SLOTS - 1)),
            // Calls lead forwards, so that none loops without leaving trace.
            3 => Exit::Call(random.random_range(slot + 2..SLOTS)),
            4 => Exit::Return,
            _ => Exit::Indirect,
        };
        let exits = (0..SLOTS).map(&mut exit).collect();
        let mut data = PerfData::per_cpu();
        data.traces_kernel = true;
        data.kernel_mmap(TEXT, SLOTS * SLOT, TEXT, "[kernel.kallsyms]_text");
        let mut units: [Unit; 2] = Default::default();
        units.iter_mut().for_each(|unit| unit.put_psb(1, None));
        Simulation { random, exits, patched: vec![false; SLOTS as usize], data, units, time: 1000, truth: Vec::new() }
    }

    fn tick(&mut self) -> u64 {
        self.time += 10;
        self.time
    }

    fn patch(&mut self) {
        let slot = self.random.random_range(0..SLOTS);
        let (time, patched) = (self.tick(), &mut self.patched[slot as usize]);
        let (old, new) = if *patched { (JMP5, NOP5) } else { (NOP5, JMP5) };
        *patched = !*patched;
        self.data.at(time).text_poke(address(slot) + SITE, &old, &new);
    }

    /// Switches a thread in, runs it for a while, and interrupts it.
    fn run_thread(&mut self) {
        let (cpu, tid, time) = (self.random.random_range(0..2), self.random.random_range(10..14), self.tick());
        self.data.at(time).on(cpu as u32).switch_to(tid, tid);
        let (mut slot, time) = (self.random.random_range(0..SLOTS), self.tick());
        self.units[cpu].put_time(time);
        self.units[cpu].put_address(0x11, address(slot));
        for _ in 0..self.random.random_range(1..150) {
            slot = self.run_slot(cpu, tid, slot);
        }
        self.units[cpu].put_address(0x1d, address(slot));
        self.units[cpu].put(&[0x01]);
        self.units[cpu].returns.clear();
    }

    /// Returns the next slot.
    fn run_slot(&mut self, cpu: usize, tid: u32, slot: u64) -> u64 {
        let (time, unit, random) = (self.tick(), &mut self.units[cpu], &mut self.random);
        if random.random_ratio(1, 12) {
            if random.random_ratio(1, 3) {
                // A PTWRITE whose payload is the first half of a sync mark.
                unit.put(&[&[0x02, 0x32], &PSB[..8]].concat());
            }
            unit.put_psb(time, Some(address(slot) + random.random_range(0..=SITE)));
        }
        let skipped = if self.patched[slot as usize] { 0..0 } else { SITE + 5..EXIT };
        self.truth.extend([0, SITE].into_iter().chain(skipped).chain([EXIT]).map(|at| (tid, address(slot) + at)));

        let anywhere = random.random_range(0..SLOTS);
        let next = match self.exits[slot as usize] {
            Exit::Call(target) => {
                unit.returns.push(slot + 1);
                return target;
            }
            Exit::Conditional(target) => {
                let taken = random.next_u32() & 1 != 0;
                unit.outcomes.push(taken);
                if taken { target } else { slot + 1 }
            }
            Exit::Return if unit.returns.len() < 64 && !unit.returns.is_empty() => {
                unit.outcomes.push(true);
                unit.returns.pop().unwrap()
            }
            exit => {
                unit.returns.truncate(unit.returns.len().saturating_sub(matches!(exit, Exit::Return).into()));
                unit.put_address(0x0d, address(anywhere));
                anywhere
            }
        };
        if !random.random_ratio(1, 60) {
            return next;
        }
        let resumed = random.random_range(0..SLOTS);
        unit.put(&[0x02, 0xf3]);
        unit.put_address(0x1d, address(resumed));
        unit.returns.clear();
        resumed
    }

    fn write(&mut self, folder: &Path) {
        let slot = |(exit, slot): (&Exit, u64)| [&[0x90][..], &NOP5, &[0x90; 5], &exit.code(slot)].concat();
        let code: Vec<u8> = self.exits.iter().zip(0..).flat_map(slot).collect();
        let header =
            fields().bytes(b"\x7fELF\x02\x01\x01\0").u64s(&[0]).u16s(&[4, 62]).u32s(&[1]).u64s(&[0, 64, 0]).u32s(&[0]);
        let size = code.len() as u64;
        let core = header.u16s(&[64, 56, 1, 0, 0, 0]).u32s(&[1, 7]).u64s(&[120, TEXT, 0, size, size, 8]).bytes(&code);
        let kcore_dir = folder.join("perf.data/kcore_dir");
        std::fs::create_dir_all(&kcore_dir).unwrap();
        std::fs::write(kcore_dir.join("kcore"), core.0).unwrap();
        std::fs::write(kcore_dir.join("kallsyms"), format!("{TEXT:x} T _text\n{:x} T _etext\n", TEXT + size)).unwrap();
        for (unit, cpu) in self.units.iter().zip(0..) {
            self.data.at(self.time + 10).on(cpu).trace(&unit.bytes);
        }
        std::fs::write(folder.join("perf.data/data"), self.data.file()).unwrap();
    }
}

fn simulate(seed: u8) -> Simulation {
    let mut simulation = Simulation::new(seed);
    for _ in 0..40 {
        simulation.patch();
        simulation.run_thread();
    }
    simulation
}

#[test]
fn every_cut_gives_the_true_path() {
    for seed in 0..8 {
        let (mut simulation, folder) = (simulate(seed), tempfile::tempdir().unwrap());
        simulation.write(folder.path());
        let truth: String = simulation.truth.iter().map(|(tid, address)| format!("{tid:7}  {address:16x}\n")).collect();
        assert!(text(folder.path(), "script --itrace=i0ns -F tid,ip") == truth, "seed {seed}");
        for words in
            ["script --itrace=bewp -F +flags --ns", "script --itrace=i7ig4l8 -F +brstack", "script --itrace=i64t"]
        {
            assert!(text(folder.path(), words).lines().count() > 100, "seed {seed}: {words}");
        }
    }
}

#[test]
fn every_cut_of_damaged_trace_gives_the_same_text() {
    for seed in 0..8 {
        let (mut simulation, folder) = (simulate(seed), tempfile::tempdir().unwrap());
        for unit in &mut simulation.units {
            for round in 0..20 {
                let at = simulation.random.random_range(0..unit.bytes.len() - PSB.len());
                let noise = simulation.random.next_u32().to_le_bytes();
                let damage = if round % 2 == 0 { &PSB[..] } else { &noise };
                unit.bytes[at..at + damage.len()].copy_from_slice(damage);
            }
        }
        simulation.write(folder.path());
        assert!(text(folder.path(), "script --itrace=i5ibepg -F +flags --ns").contains("trace error"), "seed {seed}");
        assert!(text(folder.path(), "summary --json").contains("mismatch"), "seed {seed}");
    }
}
