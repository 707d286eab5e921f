//! Tests of whole recordings, and what they share.

mod bare;
mod forms;
mod mutation;
mod salvage;
mod streams;
mod writing;

use super::testing::{PerfData, fields, open};
use super::*;

const PSB: &[u8] = b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

/// A PSB and `len` bytes that differ from those of any other `seed`. None is zero.
fn block(seed: u8, len: usize) -> Vec<u8> {
    PSB.iter().copied().chain((0..len).map(|index| (index as u8).wrapping_mul(37).wrapping_add(seed) | 4)).collect()
}

/// Two CPUs and most kinds of record, over a few pages.
fn busy() -> PerfData {
    let mut data = PerfData::per_cpu();
    data.filter = "filter 0x10/0x20@/demo".to_owned();
    data.task(7, 7).comm("demo").mmap2(0x1000, 0x1000, 0, "/demo").build_id("/demo", &[0xab; 20]);
    for round in 0..8 {
        data.at(100 * round + 10).on(round as u32 % 2).switch_to(7, 7).fork(7, 8 + round as u32).text_poke(
            0x1000,
            &[1],
            &[2],
        );
        data.branch_sample(0x1000, &[[1, 2, 0]])
            .sched_switch(1, 7, 8)
            .trace(&block(round as u8 * 8, 1500 + round as usize));
    }
    data.at(1000).exit();
    data
}

/// COMPRESSED or COMPRESSED2 records that carry `records`, cut without regard to where those end.
fn compress(records: &[u8], kind: u32, chunk: usize) -> Vec<u8> {
    let stream = zstd::encode_all(records, 1).unwrap();
    let wrap = |chunk: &[u8]| match kind {
        kind::COMPRESSED => fields().bytes(chunk).record(kind, 0),
        _ => fields().u64s(&[chunk.len() as u64]).bytes(chunk).pad().record(kind, 0),
    };
    stream.chunks(chunk).flat_map(wrap).collect()
}

fn raw_records(recording: &Recording) -> Vec<Vec<u8>> {
    (0..recording.sideband.len()).map(|index| recording.sideband.raw(index).to_vec()).collect()
}

/// The pieces of each stream.
fn pieces(recording: &Recording) -> Vec<Vec<(Join, Vec<u8>)>> {
    let streams = recording.trace.iter().flat_map(|trace| &trace.streams);
    streams.map(|stream| stream.pieces.iter().map(|piece| (piece.join, piece.bytes.to_vec())).collect()).collect()
}

fn setup(recording: &Recording) -> &PtSetup {
    match &recording.trace.as_ref().unwrap().hardware {
        Hardware::IntelPt(setup) => setup,
        _ => panic!("not Intel PT"),
    }
}

fn refusal(result: Result<Recording, Error>) -> String {
    result.err().expect("a refusal").to_string()
}

fn word(bytes: &[u8], offset: usize) -> usize {
    u64::from_le_bytes(bytes[offset..offset + 8].try_into().unwrap()) as usize
}
