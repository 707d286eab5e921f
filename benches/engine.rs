//! The three stages of a decode, each on one thread, on a simulated recording.
//!
//! `tools/benchmark` compares whole commands with perf and libipt on long traces.

use std::hint::black_box;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use unspool::{Options, Trace};
use unspool_pt::{Errata, Packets};

fn case() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("traces/pt-demo")
}

fn open() -> Trace {
    Options::new().symfs(case().join("root")).jobs(NonZeroUsize::MIN).open(case().join("perf.data")).unwrap()
}

/// The payloads of the recording's AUXTRACE records.
fn trace_bytes() -> Vec<u8> {
    const AUXTRACE: u32 = 71;
    let file = std::fs::read(case().join("perf.data")).unwrap();
    let word = |at: usize| u64::from_le_bytes(file[at..at + 8].try_into().unwrap()) as usize;
    let (mut at, mut bytes) = (word(40), Vec::new());
    while at < word(40) + word(48) {
        let payload = if word(at) as u32 == AUXTRACE { word(at + 8) } else { 0 };
        at += word(at) >> 48;
        bytes.extend_from_slice(&file[at..at + payload]);
        at += payload;
    }
    bytes
}

fn packets(criterion: &mut Criterion) {
    let bytes = trace_bytes();
    let mut group = criterion.benchmark_group("packets");
    group.throughput(Throughput::Bytes(bytes.len() as u64));
    group.bench_function("parse", |bencher| {
        bencher.iter(|| Packets::new(&bytes, Errata::default()).map(black_box).count())
    });
}

fn walk(criterion: &mut Criterion) {
    let trace = open();
    let mut group = criterion.benchmark_group("walk");
    group.throughput(Throughput::Elements(trace.count().instructions));
    group.bench_function("known code", |bencher| bencher.iter(|| trace.count()));
    group.bench_function("from the file", |bencher| bencher.iter(|| open().count()));
}

fn text(criterion: &mut Criterion) {
    let trace = open();
    let mut group = criterion.benchmark_group("text");
    group.throughput(Throughput::Elements(trace.count().branches));
    group.bench_function("branches", |bencher| bencher.iter(|| trace.write_branches(io::sink()).unwrap()));
}

criterion_group!(benches, packets, walk, text);
criterion_main!(benches);
