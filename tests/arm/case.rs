//! A small A64 program, an ETE trace of it written packet by packet, and the recording around that.

use tempfile::TempDir;
use unspool_testkit::elf_file::{self, AARCH64, ElfFile, FUNCTION};
use unspool_testkit::perf_data::{EteClock, PerfData};

use crate::support::command::{Printed, on, run, text};

/// The flag of an AUX record whose trace has no frames.
pub const RAW: u64 = 0x100;
const NOP: u32 = 0xd503_201f;
const RET: u32 = 0xd65f_03c0;

/// Each starts at a multiple of 0x100, from 0x1000 on.
const FUNCTIONS: [(&str, &[u32]); 9] = [
    // bl work; b main
    ("main", &[0x9400_0040, 0x17ff_ffff]),
    // nop; nop; b.ne work; ret
    ("work", &[NOP, NOP, 0x54ff_ffc1, RET]),
    // bl work; b other
    ("other", &[0x97ff_ffc0, 0x17ff_ffff]),
    // bl .+8; b .; ret
    ("trampoline", &[0x9400_0002, 0x1400_0000, RET]),
    // b setcontext; bti j; mov x30, x1; ret
    ("swapcontext", &[0x1400_0040, 0xd503_249f, 0xaa01_03fe, RET]),
    // ldr x2, [x0]; mov sp, x2; br x16
    ("setcontext", &[0xf940_0002, 0x9100_005f, 0xd61f_0200]),
    // bl .+12; nop; ret; bl swapcontext; nop; ret
    ("yield", &[0x9400_0003, NOP, RET, 0x97ff_ff7d, NOP, RET]),
    // bl setcontext; bti j; mov x30, x1; ret
    ("swap_by_call", &[0x97ff_ff80, 0xd503_249f, 0xaa01_03fe, RET]),
    // bl .+12; nop; ret; bl swap_by_call; nop; ret
    ("pause", &[0x9400_0003, NOP, RET, 0x97ff_ffbd, NOP, RET]),
];

/// A place is written `function+instructions`, or as a number.
fn address(place: &str) -> u64 {
    if let Some(digits) = place.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).unwrap();
    }
    let (name, index) = place.split_once('+').unwrap_or((place, "0"));
    let function = FUNCTIONS.iter().position(|(known, _)| *known == name).expect(name) as u64;
    0x1000 + 0x100 * function + 4 * index.parse::<u64>().unwrap()
}

fn encode(packet: &str) -> Vec<u8> {
    let long = |header: u8, place: &str| {
        let at = address(place);
        [&[header, (at >> 2 & 0x7f) as u8, (at >> 9 & 0x7f) as u8], &(at >> 16).to_le_bytes()[..6]].concat()
    };
    match packet.split(['(', ',', ')']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
        ["sync"] => [&[0; 11][..], &[0x80, 0x01, 0x00]].concat(),
        // Trace On, and an address with its context.
        ["on", place, tid] => {
            [vec![0x04], long(0x85, place), vec![0xb0], tid.parse::<u32>().unwrap().to_le_bytes().into()].concat()
        }
        ["as", place, tid] => encode(&format!("on({place},{tid})")).split_off(1),
        ["to", place] => long(0x9d, place),
        ["irq", place] => [vec![0x06, 14 << 1 | 1], long(0x9d, place)].concat(),
        ["time", ticks] => {
            let ticks: u64 = ticks.parse().unwrap();
            [0x02]
                .into_iter()
                .chain((0..8).map(|index| (ticks >> (7 * index)) as u8 | 0x80))
                .chain([(ticks >> 56) as u8])
                .collect()
        }
        [atoms] => atoms.bytes().map(|atom| if atom == b'E' { 0xf7 } else { 0xf6 }).collect(),
        _ => panic!("`{packet}` is no packet"),
    }
}

pub fn packets(text: &str) -> Vec<u8> {
    let mut trace: Vec<u8> = text.split_whitespace().flat_map(encode).collect();
    trace.resize(trace.len().next_multiple_of(8), 0x70);
    trace
}

/// Rounds of `main`'s loop. Each has a call of `work` that takes 8 steps of the clock, and then 2 more steps.
pub fn rounds(count: u64, first: u64, step: u64) -> String {
    let round = |start: u64| format!("E time({start}) NE to(main+1) time({}) E ", start + 8 * step);
    (0..count).map(|index| round(first + (10 * index + 1) * step)).collect()
}

pub struct Case {
    pub data: PerfData,
}

impl Case {
    /// Threads 7 and 8 of one process have the program, in a recording with a ring for each CPU.
    pub fn new(clock: EteClock) -> Case {
        let mut data = PerfData::per_cpu();
        (data.is_ete, data.ete_clock) = (true, clock);
        data.task(7, 8).comm("app").task(7, 7).comm("app").mmap2(0x1000, 0x1000, 0x1000, "/app");
        Case { data }
    }

    /// Adds trace of the current CPU, and its AUX record at `time`.
    pub fn piece(&mut self, time: u64, text: &str) -> &mut Case {
        let trace = packets(text);
        self.data.at(time).aux(trace.len() as u64, RAW).auxtrace(&trace);
        self
    }

    pub fn folder(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        let padded = |code: &[u32]| {
            code.iter().copied().chain([NOP; 0x40]).take(0x40).flat_map(u32::to_le_bytes).collect::<Vec<_>>()
        };
        let code: Vec<u8> = FUNCTIONS.iter().flat_map(|(_, code)| padded(code)).collect();
        let file = FUNCTIONS.iter().fold(ElfFile::new(AARCH64).code(".text", 0x1000, &code), |file, (name, code)| {
            file.symbol(".text", name, address(name), 4 * code.len() as u64, FUNCTION)
        });
        file.write(folder.path().join("root/app"));
        elf_file::write(folder.path().join("perf.data"), self.data.file());
        folder
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Printed {
        run(&mut on(self.folder().path(), words))
    }

    /// The output, with single spaces for all white space.
    #[track_caller]
    pub fn words(&self, words: &str) -> String {
        text(self.folder().path(), words).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The line of `calls work` that sums up the durations, or nothing.
    #[track_caller]
    pub fn durations(&self) -> String {
        let text = text(self.folder().path(), "calls work");
        text.lines().find_map(|line| line.strip_prefix("Durations: ")).unwrap_or_default().into()
    }
}
