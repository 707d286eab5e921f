//! Random damage must never cause a panic or an unsound recording.
//!
//! With `UNSPOOL_FUZZ_SECONDS` set, the test runs for that long on fresh seeds.

use std::time::{Duration, Instant, SystemTime};

use super::*;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }
}

/// Small, so that most of each is structure.
fn originals() -> Vec<Vec<u8>> {
    let mut full = PerfData::per_cpu();
    full.filter = "filter 0x10/0x20@/demo,stop 0x30".to_owned();
    full.at(1).comm("a").mmap2_with_id(1, 2, 3, "/a", &[1; 20]).build_id("/a", &[1; 20]).sched_switch(1, 2, 2);
    full.branch_sample(1, &[[1, 2, 3]]).text_poke(1, &[1], &[2]).ksymbol(1, 2, 1, false, "k").switch_to(3, 3);
    full.aux(20, 1).trace(&block(0, 21)).on(1).trace(&block(8, 9)).on(0).trace(&block(16, 30)).exit();
    let trace: Vec<u8> = (0..4).flat_map(|seed| block(seed * 8, 16)).collect();
    let mut snapshots = PerfData::per_thread();
    snapshots.snapshot = true;
    snapshots.auxtrace(&trace[..90]).auxtrace(&trace[20..]);
    let mut sampled = PerfData::per_cpu();
    sampled.at(1).aux_sample(1, &trace[..90]).at(2).aux_sample(1, &trace[20..]);
    let mut compressed = sampled.clone();
    let inner = compressed.take_records();
    compressed.raw(&compress(&inner, kind::COMPRESSED2, 50));
    [full, snapshots, sampled, compressed].iter().flat_map(|data| [data.file(), data.pipe()]).collect()
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Random) {
    let at = random.below(bytes.len());
    let end = bytes.len().min(at + 1 + random.below(200));
    match random.below(8) {
        0 => bytes.truncate(at + 1),
        1 => bytes[at..end].fill([0, 0xff][random.below(2)]),
        2 => {
            let (copy, to) = (bytes[at & !7..end & !7].to_vec(), random.below(bytes.len()) & !7);
            bytes.splice(to..to, copy);
        }
        3 | 4 => bytes[at] ^= 1 << random.below(8),
        _ => {
            let width = 1 << random.below(4);
            let top = u64::MAX >> (64 - 8 * width);
            let value = [0, 1, top, top - 7, top / 2, top / 2 + 1, random.below(256) as u64][random.below(7)];
            bytes[at / width * width..]
                .iter_mut()
                .zip(&value.to_le_bytes()[..width])
                .for_each(|(byte, new)| *byte = *new);
        }
    }
}

fn check(recording: &Recording) {
    let sideband = &recording.sideband;
    for (index, record) in sideband.iter().enumerate() {
        assert_eq!((record.body.kind(), record.origin.time), (sideband.kind(index), sideband.time(index)));
        recording.switched_to(&record);
    }
    for stream in recording.trace.iter().flat_map(|trace| &trace.streams) {
        let end = stream.pieces.iter().fold(0, |start, piece| {
            assert!(piece.start == start && !piece.bytes.is_empty());
            piece.end()
        });
        assert!(stream.bounds.is_sorted());
        assert!(stream.bounds.iter().all(|bound| bound.end <= end && (bound.moment.0 as usize) < sideband.len()));
    }
    let description =
        Description { header: &recording.header, events: &recording.events, build_ids: &recording.header.build_ids };
    let _ = Writer::pipe(&mut Vec::new(), &description).map(Writer::finish);
}

#[test]
fn mutated_recordings_are_refused_or_sound() {
    let originals = originals();
    let seconds = std::env::var("UNSPOOL_FUZZ_SECONDS").ok().map(|text| text.parse().expect("a number of seconds"));
    let deadline = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let first = if deadline.is_some() { SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64 } else { 0 };
    let mut opened = 0;
    for seed in (first..).take_while(|&seed| deadline.map_or(seed < 4000, |deadline| Instant::now() < deadline)) {
        let mut random = Random(seed);
        let mut bytes = originals[random.below(originals.len())].clone();
        (0..=random.below(4)).for_each(|_| mutate(&mut bytes, &mut random));
        let outcome = std::panic::catch_unwind(|| open(&bytes).map(|recording| check(&recording)).is_ok());
        opened += usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}")));
    }
    assert!(opened > 3000, "only {opened} were opened");
}
