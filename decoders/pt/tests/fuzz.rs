//! Whatever the trace, the code and the settings, a decode ends, and gives the same flow wherever it is cut.

use unspool_flow::{
    Address, Cause, Chunk, Code, Decoder, Event, FixedCode, Flags, Graphs, Halt, Isa, Join, Now, PlaceId, Reason,
    Scope, Sink, Step, Targets, Ticks, TraceContext,
};
use unspool_fuzz::intel_pt::{BASE, KERNEL_START, generate};
use unspool_fuzz::{Random, mutate};
use unspool_pt::{Config, Depth, Errata, Packets, PtDecoder};

/// A byte holds six TNT bits, and between two of them the flow passes each block of the program at most a few times.
const MOST_OUTPUT_PER_BYTE: usize = 1000;

/// Two address spaces that take turns as time passes.
struct Alternating<'a>([FixedCode<'a>; 2]);

impl Code for Alternating<'_> {
    fn scope(&mut self, _: &Scope, _: Reason, time: Ticks, _: &TraceContext) -> Scope {
        let turn = time.0 >> 9;
        Scope::new(turn, turn % 2, Ticks((time.0 | 0x1ff).saturating_add(1)))
    }

    fn place(&mut self, scope: &Scope, address: Address, isa: Isa) -> Result<PlaceId, Cause> {
        self.0[scope.generation as usize % 2].place(scope, address, isa)
    }
}

#[derive(Debug, PartialEq)]
enum Entry {
    Step { start: Address, end: Address, taken: bool },
    Event { event: Event, address: Address, time: Ticks, task: u64, mode: Flags },
}

struct Log<'a> {
    graphs: &'a Graphs,
    entries: Vec<Entry>,
    limit: usize,
    is_full: bool,
}

impl Log<'_> {
    fn push(&mut self, entry: Entry) {
        assert!(self.entries.len() < self.limit, "the output does not end: {entry:?}");
        self.entries.push(entry);
    }
}

impl Sink for Log<'_> {
    fn step(&mut self, step: Step) {
        let block = self.graphs.block(step.site());
        self.push(Entry::Step { start: block.address, end: block.end(), taken: step.taken() });
    }

    fn event(&mut self, now: &Now, event: Event) {
        self.push(Entry::Event { event, address: now.address, time: now.time, task: now.scope.task, mode: now.mode });
    }

    fn is_full(&self) -> bool {
        self.is_full
    }
}

struct Bench<'a> {
    graphs: &'a Graphs,
    targets: Targets,
    code: Alternating<'a>,
    chunks: Vec<Chunk<'a>>,
}

impl<'a> Bench<'a> {
    fn log(&self, is_full: bool) -> Log<'a> {
        let bytes: usize = self.chunks.iter().map(|chunk| chunk.bytes.len()).sum();
        Log { graphs: self.graphs, entries: Vec::new(), limit: bytes * MOST_OUTPUT_PER_BYTE, is_full }
    }

    fn run(&mut self, decoder: &mut PtDecoder, seam: u64, log: &mut Log<'_>) -> Halt {
        for &chunk in &self.chunks {
            loop {
                match decoder.run(chunk, seam, self.graphs, &mut self.targets, &mut self.code, log) {
                    Halt::Full | Halt::Pause => {}
                    Halt::End => break,
                    halt => return halt,
                }
            }
        }
        Halt::End
    }

    /// Decodes each segment with a decoder of its own if that agrees, as workers do, and halts wherever a full sink
    /// lets it. Also returns how many agreed.
    fn run_in_segments(&mut self, new: &PtDecoder, trace: &[u8]) -> (Vec<Entry>, usize) {
        let (mut decoder, mut log, mut agreed, mut from) = (new.clone(), self.log(true), 0, 1);
        while let Some(seam) = trace.get(from..).and_then(|rest| new.find_sync(rest)).map(|found| from + found) {
            let mut next = new.clone();
            // Every other one warms up on the seam before.
            next.seek(if seam % 2 == 0 { seam } else { from - 1 } as u64);
            self.run(&mut decoder, seam as u64, &mut log);
            if self.run(&mut next, seam as u64, &mut self.log(false)) == Halt::Seam
                && next.agrees(&decoder, self.graphs)
            {
                (decoder, agreed) = (next, agreed + 1);
            }
            from = seam + 1;
        }
        self.run(&mut decoder, u64::MAX, &mut log);
        (log.entries, agreed)
    }
}

/// No errata, and those of Broadwell, Skylake, a server and Goldmont.
fn errata(random: &mut Random) -> Errata {
    Errata::of(6, random.pick(&[0, 0x3d, 0x5e, 0x55, 0x5c]))
}

fn config(random: &mut Random) -> Config {
    let mut config = Config::default();
    if random.one_in(4) {
        config.depth = random.pick(&[Depth::Addresses, Depth::SyncMarks, Depth::Events]);
    }
    config.errata = errata(random);
    config.cycle_accurate = random.one_in(2);
    config.cycle_threshold = config.cycle_accurate && random.one_in(2);
    config.may_defer_tips = random.one_in(2);
    config.mtc_period = random.pick(&[0, 3, 3, 9, 15]);
    config.tsc_per_crystal = random.pick(&[(0, 0), (2, 1), (2, 1), (250, 3), (1, u32::MAX), (u32::MAX, 1)]);
    config.nominal_ratio = random.pick(&[0, 1, 20, 255]);
    config.kernel_start = Address(random.pick(&[0, KERNEL_START, 1 << 63]));
    [config.traces_interrupt_flag, config.report_clock, config.report_cycles] = [(); 3].map(|()| random.one_in(2));
    config
}

fn chunks<'a>(trace: &'a [u8], random: &mut Random) -> Vec<Chunk<'a>> {
    let mut edges: Vec<usize> = (0..random.below(4)).map(|_| random.index(trace.len())).collect();
    edges.extend([0, trace.len()]);
    edges.sort_unstable();
    edges.dedup();
    let chunk = |edges: &[usize]| {
        let join = random.pick(&[Join::Continues, Join::AfterLoss, Join::Restarts]);
        let reference = Ticks(random.pick(&[0, 0, 1 << 20, u64::MAX]));
        Chunk::new(&trace[edges[0]..edges[1]], edges[0] as u64, join, reference)
    };
    edges.windows(2).map(chunk).collect()
}

#[test]
fn damaged_flow() {
    let (mut steps, mut seams) = (0, 0);
    let is_seeded = unspool_fuzz::run(1500, |random| {
        let (program, mut trace) = generate(random);
        let mut other_program = program.clone();
        random.one_in(4).then(|| mutate::stream(&mut other_program, random));
        random.one_in(2).then(|| mutate::stream(&mut trace, random));
        let (graphs, new) = (&Graphs::new().unwrap(), PtDecoder::new(config(random)));
        let code = Alternating([program, other_program].map(|code| FixedCode::new(graphs, [(Address(BASE), code)])));
        let mut bench = Bench { graphs, targets: Targets::default(), code, chunks: chunks(&trace, random) };

        let mut whole = bench.log(false);
        bench.run(&mut new.clone(), u64::MAX, &mut whole);
        let (cut, agreed) = bench.run_in_segments(&new, &trace);
        let same = whole.entries.iter().zip(&cut).take_while(|(whole, cut)| whole == cut).count();
        assert_eq!(whole.entries.get(same), cut.get(same), "entry {same}, after {:?}", &cut[same - same.min(4)..same]);
        steps += cut.iter().filter(|entry| matches!(entry, Entry::Step { .. })).count();
        seams += agreed;
    });
    assert!(!is_seeded || steps > 200_000 && seams > 500, "too little was decoded: {steps} steps, {seams} seams");
}

#[test]
fn damaged_packets() {
    unspool_fuzz::run(500, |random| {
        let (_, mut trace) = generate(random);
        mutate::stream(&mut trace, random);
        let (mut packets, mut end) = (Packets::new(&trace, errata(random)), 0);
        while let Some(packet) = packets.next() {
            assert!((end + 1..=end + 16).contains(&packets.offset()), "{packet:?} at {end}");
            assert!(packet.iter().all(|packet| (3..100).contains(&packet.to_string().len())), "{packet:?}");
            end = packets.offset();
        }
        assert_eq!(end, trace.len());
    });
}
