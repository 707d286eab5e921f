//! On random programs, the four kinds of result agree with the true path and with each other.

use std::collections::HashMap;

use unspool_fuzz::coresight::{Protocol, simulate};
use unspool_fuzz::{coresight, intel_pt, mutate};
use unspool_memory::coresight::{Config, Etm3Registers, Etm4Registers, Profile};
use unspool_memory::{Address, Block, Edge, Error, Flags, Ticks, TraceDecoder, pt};

type Counts = HashMap<Edge, u64>;

const CELLS: usize = 1000;

fn count(edges: impl IntoIterator<Item = Edge>) -> Counts {
    let mut counts = Counts::new();
    edges.into_iter().for_each(|edge| *counts.entry(edge).or_default() += 1);
    counts
}

fn bitmap_of(counts: &Counts) -> Vec<u8> {
    let mut sums = vec![0; CELLS];
    counts.iter().for_each(|(edge, count)| sums[edge.cell(CELLS)] += count);
    sums.into_iter().map(|sum| sum.min(255) as u8).collect()
}

/// With timestamps, context IDs and a return stack, as the simulation writes them.
fn arm_config(protocol: Protocol) -> Config {
    if let Protocol::Etm4 { speculates } = protocol {
        let mut it = Etm4Registers::default();
        (it.configr, it.idr0, it.idr1, it.idr2, it.idr8) =
            (0x1800, 0x0801_8ea1, 0x4100_f460, 0x1088, 8 * u32::from(speculates));
        return Config::etm4(it, Profile::Application).unwrap();
    }
    let mut it = Etm3Registers::default();
    (it.cr, it.idr, it.ccer) =
        (0x3000_c000, if protocol == Protocol::Ptm { 0x411c_f312 } else { 0x410c_f250 }, 0x3000_0000);
    Config::etm3(it, Profile::Application).unwrap()
}

#[test]
fn arm_gives_the_true_path_times_and_edges() {
    unspool_fuzz::run(120, |random| {
        let etm4 = [false, false, true].map(|speculates| Protocol::Etm4 { speculates });
        let protocol = random.pick(&[&etm4[..], &[Protocol::Etm3, Protocol::Ptm]].concat());
        let (truth, mut decoder) = (simulate(protocol, random), TraceDecoder::new(arm_config(protocol)).unwrap());
        decoder.add_code(Address(coresight::BASE), &truth.program).unwrap();

        let (mut blocks, mut path, mut times) = (decoder.blocks(&truth.trace), Vec::new(), HashMap::new());
        while let Some(block) = blocks.next().transpose().unwrap() {
            path.extend(block.instructions().map(|(start, _)| block.address.0 + start));
            times.insert(path.len(), blocks.time());
        }
        assert_eq!(path, truth.path, "{protocol:?}");
        for (instructions, time) in truth.times {
            assert_eq!(times[&instructions], Ticks(time), "{protocol:?} after {instructions}");
        }

        // Whether the trace tells where its last instruction led depends on the protocol.
        if truth.path.len() <= 2000 {
            let edge = |&(from, to, _): &(u64, u64, bool)| Edge { from: Address(from), to: Address(to) };
            let (mut counts, mut map) = (Counts::new(), vec![0; CELLS]);
            decoder.edges(&truth.trace, &mut counts).unwrap();
            decoder.bitmap(&truth.trace, &mut map).unwrap();
            assert_eq!(counts, count(truth.edges.iter().map(edge)), "{protocol:?}");
            assert_eq!(map, bitmap_of(&count(truth.edges.iter().filter(|it| it.2).map(edge))), "{protocol:?}");
        }
    });
}

/// Blocks and branches come from the path in order, and the counts and the bitmap from other entries of the cache.
#[test]
fn intel_pt_counts_agree_with_the_path() {
    let (mut decoder, mut edges) = (TraceDecoder::new(pt::Config::default()).unwrap(), 0);
    let is_seeded = unspool_fuzz::run(400, |random| {
        let (program, mut trace) = intel_pt::generate(random);
        random.one_in(3).then(|| mutate::stream(&mut trace, random));
        decoder.add_code(Address(intel_pt::BASE), &program).unwrap();

        let (mut counts, mut map) = (Counts::new(), vec![0; CELLS]);
        let result = decoder.edges(&trace, &mut counts);
        assert_eq!(decoder.bitmap(&trace, &mut map), result);
        let gaps: Vec<_> = decoder.blocks(&trace).filter_map(Result::err).collect();
        assert_eq!(gaps.first().map(|&first| Error::Gaps { first, count: gaps.len() as u64 }), result.err());

        // Each run of a conditional branch fell through, unless it is among the branches.
        let blocks: Vec<Block> = decoder.blocks(&trace).flatten().collect();
        let exit = |block: &Block| block.address + block.last();
        let conditional = || blocks.iter().filter(|block| block.shape.is_conditional());
        let mut expected = count(conditional().map(|block| Edge { from: exit(block), to: block.end() }));
        for branch in decoder.branches(&trace).flatten().filter(|branch| branch.length != 0) {
            if branch.flags.contains(Flags::CONDITIONAL) {
                let to = branch.from + branch.length.into();
                expected.entry(Edge { from: branch.from, to }).and_modify(|count| *count -= 1);
            }
            *expected.entry(Edge { from: branch.from, to: branch.to }).or_default() += 1;
        }
        expected.retain(|edge, count| edge.to != Address::NONE && *count != 0);
        assert_eq!(counts, expected);

        let is_implied = |block: &&Block| block.shape.is_direct() && !block.shape.is_conditional();
        let implied: Vec<_> = blocks.iter().filter(is_implied).map(exit).collect();
        counts.retain(|edge, _| !implied.contains(&edge.from));
        assert_eq!(map, bitmap_of(&counts));
        edges += counts.values().sum::<u64>();
    });
    assert!(!is_seeded || edges > 20_000, "too little was decoded: {edges} edges");
}
