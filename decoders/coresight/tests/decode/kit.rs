//! Configurations, and a sink that writes the flow as lines.

use unspool_coresight::{Config, CoreSight, Etm3Registers, Etm4Registers, Profile};
use unspool_flow::{Address, Chunk, Decoder, Event, FixedCode, Flags, Graphs, Join, Now, Sink, Step, Targets, Ticks};

pub use unspool_fuzz::coresight::{BASE, hex, words};

/// Bits of TRCCONFIGR.
pub const TIMESTAMPS: u32 = 1 << 11;
pub const RETURN_STACK: u32 = 1 << 12;

/// Bits of ETMCR.
pub const V7_CYCLES: u32 = 1 << 12;
pub const V7_CONTEXT_ID: u32 = 3 << 14;
pub const V7_TIMESTAMPS: u32 = 1 << 28;
pub const V7_RETURN_STACK: u32 = 1 << 29;

/// ETMv4.6 with Q elements, commits in cycle counts, and 32-bit context IDs and VMIDs.
pub fn etm4_registers(configr: u32, speculation: u32) -> Etm4Registers {
    let mut registers = Etm4Registers::default();
    (registers.configr, registers.idr0, registers.idr1) = (configr, 0x0801_8ea1, 0x4100_f460);
    (registers.idr2, registers.idr8) = (0x1088, speculation);
    registers
}

pub fn etm4(configr: u32, speculation: u32) -> Config {
    Config::etm4(etm4_registers(configr, speculation), Profile::Application).unwrap()
}

/// ETE 1.3, which also traces WFI and WFE.
pub fn ete() -> Config {
    let mut registers = etm4_registers(0, 0);
    (registers.devarch, registers.idr2) = (0x4773_5a13, registers.idr2 | 1 << 31);
    Config::etm4(registers, Profile::Application).unwrap()
}

pub fn armv7(cr: u32, idr: u32, ccer: u32) -> Config {
    let mut registers = Etm3Registers::default();
    (registers.cr, registers.idr, registers.ccer) = (cr, idr, ccer);
    Config::etm3(registers, Profile::Application).unwrap()
}

/// ETMv3.5 with the original branch encoding and 64-bit binary timestamps.
pub fn etm3(cr: u32) -> Config {
    armv7(cr, 0x410c_f250, 0x3000_0000)
}

pub fn ptm(cr: u32) -> Config {
    armv7(cr, 0x411c_f312, 0x3000_0000)
}

pub struct Log<'a> {
    graphs: &'a Graphs,
    /// `FIRST..END` for a step, with a `>` if it is taken; and events, with the time where that has changed.
    pub lines: Vec<String>,
    /// The address of every instruction.
    pub path: Vec<u64>,
    pub is_full: bool,
    time: Ticks,
}

impl<'a> Log<'a> {
    pub fn new(graphs: &'a Graphs, time: Ticks) -> Log<'a> {
        Log { graphs, lines: Vec::new(), path: Vec::new(), is_full: false, time }
    }
}

impl Sink for Log<'_> {
    fn step(&mut self, step: Step) {
        let block = self.graphs.block(step.site());
        self.lines.push(format!("{:x}..{:x}{}", block.address, block.end(), if step.taken() { ">" } else { "" }));
        self.path.extend(block.instructions().map(|(start, _)| block.address.0 + start));
    }

    fn event(&mut self, now: &Now, event: Event) {
        if std::mem::replace(&mut self.time, now.time) != now.time {
            self.lines.push(format!("time {}", now.time.0));
        }
        match event {
            Event::Branch(branch) => {
                let names: Vec<_> = (branch.flags - Flags::BRANCH).iter_names().map(|(name, _)| name).collect();
                self.lines.push(format!("{:x}>{:x} {}", branch.from, branch.to, names.join(" ")));
            }
            Event::Gap(gap) => self.lines.push(format!("{:?} {:x}", gap.cause, gap.address)),
            Event::Note(address, note) => {
                let text = format!("{note:?}");
                self.lines.push(format!("{address:x} {}", text.split("(Branch").next().unwrap()));
            }
            _ => {}
        }
    }

    fn is_full(&self) -> bool {
        self.is_full
    }
}

/// A program, and all that decoding on it takes.
pub struct Bench<'a> {
    pub graphs: &'a Graphs,
    pub targets: Targets,
    pub code: FixedCode<'a>,
}

impl<'a> Bench<'a> {
    pub fn new(graphs: &'a Graphs, program: &[u8]) -> Bench<'a> {
        Bench { graphs, targets: Targets::default(), code: FixedCode::new(graphs, [(Address(BASE), program.to_vec())]) }
    }

    /// Decodes chunks that each restart.
    pub fn decode(&mut self, mut decoder: CoreSight, chunks: &[&[u8]]) -> Log<'a> {
        let (mut log, mut start) = (Log::new(self.graphs, Ticks(0)), 0);
        for bytes in chunks {
            let chunk = Chunk::new(bytes, start, Join::Restarts, Ticks(0));
            decoder.run(chunk, u64::MAX, self.graphs, &mut self.targets, &mut self.code, &mut log);
            start += bytes.len() as u64;
        }
        decoder.finish(self.graphs, &mut self.targets, &mut self.code, &mut log);
        log
    }
}

/// The flow of some chunks of trace, which `|` separates, with commas between its lines.
pub fn flow(decoder: CoreSight, program: &[u8], trace: &str) -> String {
    let (graphs, chunks) = (Graphs::new().unwrap(), trace.split('|').map(hex).collect::<Vec<_>>());
    Bench::new(&graphs, program).decode(decoder, &chunks.iter().map(Vec::as_slice).collect::<Vec<_>>()).lines.join(", ")
}
