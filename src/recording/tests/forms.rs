//! The forms of perf.data, and the records in them.

use std::fs;

use unspool_flow::Address;

use super::*;
use crate::recording::sample_type::*;

#[test]
fn a_file_and_a_pipe_say_the_same() {
    let (file, pipe) = (open(&busy().file()).unwrap(), open(&busy().pipe()).unwrap());
    for recording in [&file, &pipe] {
        let names: Vec<_> = recording.events.iter().map(|event| event.name.as_str()).collect();
        assert_eq!(names, ["intel_pt//", "branches", "sched:sched_switch"]);
        assert_eq!(recording.damage, []);
        assert_eq!(recording.sideband.len(), 2 + 8 * 7 + 1);
        assert_eq!(recording.header.build_ids[0].id, BuildId::new(&[0xab; 20]));
        assert_eq!(
            recording.sideband.iter().filter_map(|record| recording.switched_to(&record)).collect::<Vec<_>>(),
            [8; 8]
        );
        assert_eq!(setup(recording).cpu, Some(CpuModel { family: 6, model: 143, stepping: 8 }));
        let filter =
            AddressFilter { action: FilterAction::Filter, offset: 0x10, size: 0x20, file: Some("/demo".into()) };
        assert_eq!(setup(recording).filters, [filter]);
    }
    assert_eq!(raw_records(&file), raw_records(&pipe));
    assert_eq!(pieces(&file), pieces(&pipe));
}

fn comms(recording: &Recording) -> String {
    let name = |record: Record<'_>| if let Body::Comm(comm) = record.body { comm.name[0] as char } else { '?' };
    recording.sideband.iter().map(name).collect()
}

#[test]
fn records_are_ordered_by_time_or_else_by_place() {
    for (mut data, expected) in [(PerfData::per_cpu(), "debac"), (PerfData::per_thread(), "abcde")] {
        data.at(20).comm("a").at(10).comm("b").at(20).comm("c").at(0).comm("d").at(u64::MAX).comm("e");
        let recording = open(&data.file()).unwrap();
        assert_eq!(comms(&recording), expected);
        let moments = [9, 10, 20].map(|time| recording.sideband.moment_at(Nanos(time)).0);
        assert_eq!(moments, if data.timestamps { [2, 3, 5] } else { [5; 3] });
    }
}

#[test]
fn unknown_records_are_skipped() {
    let unknown = |kind| fields().u64s(&[1, 2]).record(kind, 0);
    let mut data = PerfData::per_thread();
    let recording =
        open(&data.comm("a").raw(&[40, 99, 200, 1000, 41].map(unknown).concat()).comm("b").raw(&unknown(99)).file())
            .unwrap();
    assert_eq!((comms(&recording).as_str(), &recording.damage[..]), ("ab", &[][..]));
}

#[test]
fn an_event_may_be_described_after_its_records() {
    let mut pipe = PerfData::per_cpu().at(20).comm("a").pipe();
    // Only a thread and an ID end this record, but by the first event it has a time of 30.
    pipe.extend(fields().u32s(&[1, 1]).text("b").u64s(&[9, 9, 30, 30, 5]).record(kind::COMM, 0));
    let attr = fields().u32s(&[1, 64]).u64s(&[9, 1, TID | IDENTIFIER, 0, 1 << 18, 0, 0]);
    pipe.extend(attr.u64s(&[5]).record(kind::ATTR, 0));
    assert_eq!(comms(&open(&pipe).unwrap()), "ba");
}

#[test]
fn compressed_records_may_span_chunks() {
    for kind in [kind::COMPRESSED, kind::COMPRESSED2] {
        let mut data = PerfData::per_thread();
        let inner = (0..10_000).fold(&mut data, |data, _| data.comm("b")).take_records();
        let recording = open(&data.comm("a").raw(&compress(&inner, kind, 13)).comm("c").file()).unwrap();
        assert_eq!(comms(&recording), format!("a{}c", "b".repeat(10_000)));
        assert_eq!(recording.damage, []);
    }
}

#[test]
fn a_small_file_cannot_expand_without_bound() {
    let big = fields().bytes(&[0; 0xfff0]).record(99, 0);
    let stream = zstd::encode_all(&big.repeat(16)[..], 1).unwrap().repeat(200);
    let file = PerfData::per_thread().raw(&fields().bytes(&stream).record(kind::COMPRESSED, 0)).file();
    assert!(refusal(open(&file)).contains("expands past the limit"));
}

#[test]
fn a_directory_merges_its_files() {
    let (folder, mut data) = (tempfile::tempdir().unwrap(), PerfData::per_cpu());
    fs::write(folder.path().join("data.0"), data.at(1).comm("a").at(3).comm("c").take_records()).unwrap();
    let second = data.on(1).at(2).comm("b").take_records();
    fs::write(folder.path().join("data.1"), compress(&second, kind::COMPRESSED2, 99)).unwrap();
    assert!(refusal(Recording::open(folder.path(), &[])).contains("no file called `data`"));
    fs::write(folder.path().join("data"), data.at(4).comm("d").file()).unwrap();
    fs::create_dir(folder.path().join("kcore_dir")).unwrap();
    let recording = Recording::open(folder.path(), &[]).unwrap();
    assert_eq!(comms(&recording), "abcd");
    assert_eq!(recording.kcore_dir, Some(folder.path().join("kcore_dir")));
}

#[test]
fn what_is_no_recording_is_named() {
    assert!(refusal(open(b"")).contains("empty"));
    assert!(refusal(open(b"2ELIFREP")).contains("big-endian"));
    assert!(refusal(Recording::open("/dev/zero".as_ref(), &[])).contains("not a recording"));
}

#[test]
fn every_field_of_a_sample_is_stepped_over() {
    let attr = Attr {
        sample_type: (WEIGHT_STRUCT - 1) & !(IDENTIFIER | ID | STREAM_ID | TID | TIME | CPU),
        read_format: 0b1_1101,
        branch_sample_type: Attr::BRANCH_HW_INDEX | Attr::BRANCH_COUNTERS,
        sample_regs_user: 0b101,
        sample_regs_intr: 1,
        ..Attr::default()
    };
    let body = fields().u64s(&[0x10, 0x20, 3]).u64s(&[2, 9, 9, 9, 9, 9, 9, 9]).u64s(&[1, 0x30]).u32s(&[4, 0x40]);
    let body = body.u64s(&[1, 5, 0x50, 0x60, 0x71, 9]).u64s(&[2, 9, 9]).u64s(&[8, 9, 8]).u64s(&[11, 12, 9]);
    let body = body.u64s(&[6, 9, 1, 2, 1, 1, 9, 9, 9]).u64s(&[9; 4]).u64s(&[8]).bytes(b"theauxil").0;
    let sample = RecordedSample::parse(&attr, &body).unwrap();
    assert_eq!((sample.ip, sample.addr, sample.period), (Address(0x10), Address(0x20), 3));
    assert_eq!((sample.callchain.get(0), sample.raw), (Some(0x30), &[0x40, 0, 0, 0][..]));
    let branch = sample.branch_stack.iter().next().unwrap();
    assert_eq!((branch.to, branch.flags.mispredicted(), branch.flags.cycles()), (Address(0x60), true, 7));
    assert_eq!((sample.weight, sample.data_src, sample.aux), (11, 12, &b"theauxil"[..]));
    assert!(RecordedSample::parse(&attr, &body[..body.len() - 1]).is_none());
}

#[test]
fn events_without_a_name_get_perfs() {
    let name = |kind, config, flags| Attr { kind, config, flags, ..Attr::default() }.default_name();
    assert_eq!(name(Attr::HARDWARE, 0, 0x60 | 2 << 15), "cycles:upp");
    assert_eq!(name(Attr::SOFTWARE, 9, 1 << 20), "dummy:H");
    assert_eq!(name(Attr::HW_CACHE, 0x1_0002, 0), "LLC-load-misses");
    assert_eq!(name(8, 0x400, 0), "unknown event PMU=8 config=0x400");
}

#[test]
fn build_ids_match_under_padding() {
    let (short, padded) = (BuildId::new(&[1, 2]), BuildId::new(&[1, 2, 0, 0]));
    assert!(std::collections::HashSet::from([short]).contains(&padded));
    assert_ne!(short, BuildId::new(&[1, 2, 3]));
    assert_eq!(padded.to_string(), "01020000");
}
