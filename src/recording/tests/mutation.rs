//! Random damage must never cause a panic or an unsound recording.

use std::fs;
use std::path::Path;

use serde_json::json;
use unspool_fuzz::{Random, mutate};
use unspool_testkit::snapshot;

use super::*;

/// Small, so that most of each is structure.
fn pt_recordings() -> Vec<Vec<u8>> {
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

/// The offsets of a perf.data's headers and records, without its trace.
fn structure(file: &[u8]) -> Vec<usize> {
    let (mut at, size) = (word(file, 40), word(file, 48));
    let (end, mut offsets) = (at + size, Vec::from_iter(0..at));
    while at < end {
        let (kind, size) = (word(file, at) as u32, word(file, at) >> 48);
        // These say how to read all the rest.
        let weight = if matches!(kind, kind::AUXTRACE_INFO | kind::AUX_OUTPUT_HW_ID | kind::AUXTRACE) { 4 } else { 1 };
        offsets.extend(std::iter::repeat_n(at..at + size, weight).flatten());
        at += size + if kind == kind::AUXTRACE { word(file, at + 8) } else { 0 };
    }
    offsets.into_iter().chain(end..file.len()).collect()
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
        let is_moment = |moment: SidebandIndex| (moment.0 as usize) < sideband.len() || moment == SidebandIndex::END;
        assert!(stream.bounds.iter().all(|bound| bound.end <= end && is_moment(bound.moment)));
        assert!(stream.bounds.iter().all(|bound| bound.since <= bound.moment));
    }
    if let Some(Trace { hardware: Hardware::CoreSight(setup), streams, .. }) = &recording.trace {
        assert_eq!(setup.sources.len(), streams.len());
        // The registers decide how packets read.
        for (source, piece) in setup.sources.iter().zip(streams).filter_map(|(it, its)| Some((it, its.pieces.last()?)))
        {
            let bytes = piece.bytes.slice(0..256);
            let listed = unspool_coresight::packets(source.config_at(piece.start), &bytes).map(|it| it.bytes.len());
            assert_eq!(listed.sum::<usize>(), bytes.len());
        }
    }
    assert!(recording.images.iter().all(|image| image.offset.0.checked_add(image.len).is_some()));
    let description = FileDescription {
        header: &recording.header,
        events: &recording.events,
        build_ids: &recording.header.build_ids,
    };
    let _ = Writer::pipe(&mut Vec::new(), &description).map(Writer::finish);
}

/// Checks `count` results of `open`, of which the short run wants at least `least` to have trace.
fn fuzz(count: u64, least: u64, mut open: impl FnMut(&mut Random) -> Result<Recording, Error>) {
    let mut traced = 0;
    let is_seeded = unspool_fuzz::run(count, |random| match open(random) {
        Ok(recording) => {
            check(&recording);
            traced += u64::from(recording.trace.is_some());
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    });
    assert!(!is_seeded || traced >= least, "only {traced} of {count} had trace");
}

/// Writes the files to the folder with up to three changes, and opens it.
fn open_mutated(files: &[(String, Vec<u8>)], folder: &Path, random: &mut Random) -> Result<Recording, Error> {
    let mut files = files.to_vec();
    for _ in 0..=random.below(3) {
        let chosen = random.index(files.len());
        let (name, bytes) = &mut files[chosen];
        if name.ends_with(".ini") || name.ends_with(".json") {
            mutate::text(bytes, random);
            // No path may lead out of the folder.
            bytes.retain(|byte| !b"/\\".contains(byte));
        } else {
            let at = random.index(bytes.len());
            mutate::field(bytes, at, random);
        }
    }
    files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    Recording::open(folder, &[])
}

#[test]
fn mutated_pt_recordings() {
    let originals = pt_recordings();
    fuzz(4000, 2000, |random| {
        let mut bytes = random.pick(&originals);
        for _ in 0..=random.below(4) {
            let at = random.index(bytes.len());
            mutate::field(&mut bytes, at, random);
        }
        open(&bytes)
    });
}

#[test]
fn mutated_arm_recordings() {
    let traces = Path::new(env!("CARGO_MANIFEST_DIR")).join("traces");
    let files = ["etm-demo", "ete-cpu", "etm-thumb"].map(|name| fs::read(traces.join(name).join("perf.data")).unwrap());
    let originals = files.map(|file| (structure(&file), file));
    fuzz(1000, 600, |random| {
        let (structure, bytes) = &originals[random.index(originals.len())];
        let mut bytes = bytes.clone();
        for _ in 0..=random.below(4) {
            let at = if random.one_in(8) { random.index(bytes.len()) } else { random.pick(structure) };
            mutate::field(&mut bytes, at, random);
        }
        open(&bytes)
    });
}

#[test]
fn mutated_snapshots() {
    let edits = [
        ("", ""),
        ("=coresight", "=dstream_coresight"),
        ("=coresight", "=source_data"),
        ("space=", "length=8\nspace="),
        ("ETM4\n[regs]", "PTM\n[regs]\nETMCR=0x1000\nETMTRACEIDR=0x10\nETMIDR=0x411cf312\nETMCCER=0"),
        ("TRCIDR2", "TRCIDR1=0x4100fff0\nTRCIDR8=8\nTRCDEVARCH=0x47705a13\nTRCIDR2"),
        ("Cortex-A53", "Cortex-M33"),
    ];
    let originals = edits.map(|(from, to)| snapshot::files(|text| text.replace(from, to)));
    let folder = tempfile::tempdir().unwrap();
    fuzz(1000, 200, |random| open_mutated(&originals[random.index(originals.len())], folder.path(), random));
}

#[test]
fn mutated_bundles() {
    let module = json!({"systemPath": "gone", "file": "code", "loadAddress": "0x500", "uuid": "0011-2233445566778899"});
    let threads = json!({
        "type": "intel-pt",
        "cpuInfo": {"family": 6, "model": 79, "stepping": 1},
        "processes": [{"pid": 7, "threads": [{"tid": 8, "iptTrace": "trace"}], "modules": [module]}],
    });
    let mut cpus = threads.clone();
    cpus["cpus"] = json!([4, 5].map(|id| json!({"id": id, "iptTrace": "trace", "contextSwitchTrace": "switches"})));
    cpus["tscPerfZeroConversion"] = json!({"timeMult": 1, "timeShift": 1, "timeZero": "9"});
    cpus["kernel"] = json!({"file": "code", "loadAddress": 4096});
    let switches = [10, 30].map(|time| fields().u32s(&[0, 0, 7, 8]).u64s(&[time]).record(kind::SWITCH_CPU_WIDE, 0));
    let originals = [threads, cpus].map(|bundle| {
        let text = format!("{bundle:#}").into_bytes();
        [("trace.json", text), ("trace", block(0, 5)), ("code", vec![0x90; 3]), ("switches", switches.concat())]
            .map(|(name, bytes)| (name.to_owned(), bytes))
    });
    let folder = tempfile::tempdir().unwrap();
    fuzz(1000, 200, |random| open_mutated(&originals[random.index(originals.len())], folder.path(), random));
}

#[test]
fn mutated_simpleperf_recordings() {
    let mut data = PerfData::per_thread();
    data.is_ete = true;
    let plain =
        fields().bytes(b"/a\0").u32s(&[2]).u64s(&[0]).u32s(&[1]).u64s(&[8]).u32s(&[4]).bytes(b"f\0").u64s(&[0]).0;
    let message = b"\x0a\x02/b\x10\x02\x22\x07\x08\x20\x10\x0c\x1a\x01g\x32\x02\x08\x30";
    let counted = |entry: &[u8]| fields().u32s(&[entry.len() as u32]).bytes(entry).0;
    let maps = data.comm("a").mmap2(1, 2, 3, "/a").take_records();
    data.sections = [(128, counted(&plain)), (129, vec![0]), (132, counted(message)), (134, maps)].into();
    let symbols = fields().bytes(&counted(b"10 T _stext\n")).record(kind::KERNEL_SYMBOL, 0);
    let records = data.aux(64, 0x100).take_records();
    data.raw(&fields().bytes(&symbols).record(kind::SPLIT, 0)).raw(&fields().record(kind::SPLIT_END, 0));
    data.raw(&fields().u64s(&[1, 0, 77]).record(kind::EVENT_ID, 0)).raw(&compress(&records, kind::COMPRESSED, 50));
    let frame = zstd::encode_all(&[0x70; 64][..], 1).unwrap();
    let head = fields().u64s(&[frame.len() as u64, 0, 0]).u32s(&[0, 1, u32::MAX, 0]).record(kind::AUXTRACE, 0);
    let file = data.raw(&head).raw(&frame).file();

    let whole = open(&file).unwrap();
    assert_eq!((&whole.damage, whole.header.files.len(), whole.events[0].ids.last()), (&Vec::new(), 2, Some(&77)));
    fuzz(1500, 750, |random| {
        let mut file = file.clone();
        for _ in 0..=random.below(3) {
            let at = random.index(file.len());
            file[at] = random.below(256) as u8;
        }
        open(&file)
    });
}

#[test]
fn mutated_boards() {
    let folder = tempfile::tempdir().unwrap();
    let (buffer, unit) = (folder.path().join("trace"), folder.path().join("unit"));
    let trace = snapshot::frames(0x10, &[&[0; 11][..], &[0x80, 0x01, 0x00, 0x04], &[0xf7; 20]].concat().repeat(3));
    fuzz(300, 100, |random| {
        let mut text = b"TRCIDR0(0x78)=0x28000ea1\nTRCIDR1=0x4100f403\nTRCIDR2:0x488\nTRCCONFIGR 1\n".to_vec();
        let mut trace = trace[random.index(20)..].to_vec();
        let at = random.index(trace.len());
        trace[at] = random.below(256) as u8;
        if random.below(2) == 0 {
            mutate::text(&mut text, random);
        }
        fs::write(&buffer, trace).and_then(|()| fs::write(&unit, text)).unwrap();
        Recording::raw_etm(&RawEtm {
            file: buffer.clone(),
            registers: UnitRegisters::read(&unit)?,
            ..RawEtm::default()
        })
    });
}
