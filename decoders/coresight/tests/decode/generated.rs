//! Properties of generated traces, whole and damaged.

use unspool_coresight::frames::{self, FRAME, Output};
use unspool_coresight::{Config, CoreSight, packets};
use unspool_flow::{Chunk, Decoder, Graphs, Halt, Join, Ticks};
use unspool_fuzz::{Random, mutate};

use crate::kit::*;
use unspool_fuzz::coresight::{Protocol, simulate};

const PROTOCOLS: [Protocol; 4] =
    [Protocol::Etm4 { speculates: false }, Protocol::Etm4 { speculates: true }, Protocol::Etm3, Protocol::Ptm];

fn config(protocol: Protocol) -> Config {
    match protocol {
        Protocol::Etm4 { speculates } => etm4(TIMESTAMPS | RETURN_STACK, if speculates { 8 } else { 0 }),
        Protocol::Etm3 => etm3(V7_CONTEXT_ID | V7_TIMESTAMPS),
        Protocol::Ptm => ptm(V7_CONTEXT_ID | V7_TIMESTAMPS | V7_RETURN_STACK),
    }
}

/// Decodes each segment with a decoder of its own, as workers do, and halts wherever a full sink lets it.
/// Also returns at how many seams the new decoder agreed, and at how many it did not.
fn decode_in_segments(bench: &mut Bench<'_>, new: &CoreSight, trace: &[u8]) -> (Vec<String>, [usize; 2]) {
    let Bench { graphs, targets, code } = bench;
    let chunk = Chunk::new(trace, 0, Join::Restarts, Ticks(0));
    let (mut decoder, mut log, mut verdicts) = (new.clone(), Log::new(graphs, Ticks(0)), [0, 0]);
    log.is_full = true;
    let mut from = 1;
    while let Some(seam) = trace.get(from..).and_then(|rest| new.find_sync(rest)).map(|found| from + found) {
        while decoder.run(chunk, seam as u64, graphs, targets, code, &mut log) == Halt::Full {}
        let mut next = new.clone();
        next.seek(seam as u64);
        if next.run(chunk, seam as u64, graphs, targets, code, &mut Log::new(graphs, Ticks(0))) == Halt::Seam {
            let agrees = next.agrees(&decoder, graphs);
            verdicts[usize::from(!agrees)] += 1;
            decoder = if agrees { next } else { decoder };
        }
        from = seam + 1;
    }
    while decoder.run(chunk, u64::MAX, graphs, targets, code, &mut log) == Halt::Full {}
    decoder.finish(graphs, targets, code, &mut log);
    (log.lines, verdicts)
}

#[test]
fn every_protocol_gives_the_true_path_wherever_it_is_cut() {
    for protocol in PROTOCOLS {
        let (graphs, mut verdicts) = (Graphs::new().unwrap(), [0, 0]);
        for seed in 0..30 {
            let simulation = simulate(protocol, &mut Random(seed));
            let (mut bench, new) = (Bench::new(&graphs, &simulation.program), CoreSight::new(config(protocol)));
            let whole = bench.decode(new.clone(), &[&simulation.trace]);
            assert!(whole.path == simulation.path, "{protocol:?}, seed {seed}");
            assert!(!whole.lines.iter().any(|line| line.starts_with(char::is_uppercase)), "{protocol:?}, seed {seed}");
            let (lines, [agreed, disagreed]) = decode_in_segments(&mut bench, &new, &simulation.trace);
            assert!(lines == whole.lines, "{protocol:?}, seed {seed}");
            verdicts = [verdicts[0] + agreed, verdicts[1] + disagreed];
        }
        // A disagreement is no error, but the segment has to be decoded again.
        assert!(verdicts[0] > 500 && verdicts[1] * 50 < verdicts[0], "{protocol:?}: {verdicts:?}");
    }
}

/// Damaged trace and code cause no panic, and give the same flow wherever they are cut.
fn survives_damage(protocol: Protocol, configs: &[Config]) {
    unspool_fuzz::run(150, |random| {
        let graphs = Graphs::new().unwrap();
        let mut simulation = simulate(protocol, random);
        mutate::stream(if random.below(4) == 0 { &mut simulation.program } else { &mut simulation.trace }, random);
        let config = configs[random.below(configs.len() as u64) as usize];
        let new = CoreSight::new(config).with_cycles(random.below(2) == 0);
        let mut bench = Bench::new(&graphs, &simulation.program);
        let whole = bench.decode(new.clone(), &[&simulation.trace]);
        assert!(decode_in_segments(&mut bench, &new, &simulation.trace).0 == whole.lines);
        let listed: usize = packets(config, &simulation.trace).map(|packet| packet.bytes.len()).sum();
        assert_eq!(listed, simulation.trace.len());
    });
}

#[test]
fn damaged_etm4_and_ete() {
    survives_damage(PROTOCOLS[0], &[config(PROTOCOLS[0]), ete()]);
}

#[test]
fn damaged_speculation() {
    survives_damage(PROTOCOLS[1], &[config(PROTOCOLS[1])]);
}

#[test]
fn damaged_etm3() {
    survives_damage(Protocol::Etm3, &[config(Protocol::Etm3), armv7(V7_CONTEXT_ID | V7_CYCLES, 0x411c_f250, 0)]);
}

#[test]
fn damaged_ptm() {
    survives_damage(Protocol::Ptm, &[config(Protocol::Ptm), armv7(V7_CONTEXT_ID | V7_CYCLES, 0x411c_f301, 1 << 24)]);
}

#[derive(Default)]
struct Tally(usize);

impl Output for Tally {
    fn frame(&mut self, data: &[u8; FRAME - 1]) {
        self.0 += data.len();
    }

    fn byte(&mut self, _: u8) {
        self.0 += 1;
    }

    fn source(&mut self, id: u8) {
        assert!(id < 128);
        self.0 += 1;
    }
}

#[test]
fn damaged_frames_account_for_every_byte() {
    let frames = hex(&"ffffff7f 21020304 ff7f 06070809 230b0c0d 0e0f1005".repeat(60));
    unspool_fuzz::run(150, |random| {
        let mut capture = frames.clone();
        mutate::stream(&mut capture, random);
        for bytes in [frames::from_port(&capture), capture] {
            let mut tally = Tally::default();
            let taken = frames::unpack(&bytes, &mut tally);
            assert_eq!(tally.0, taken / FRAME * (FRAME - 1));
            assert!(!frames::is_from_port(&bytes) || bytes.windows(4).any(|word| word == [0xff, 0xff, 0xff, 0x7f]));
        }
    });
}
