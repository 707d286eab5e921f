//! Damaged recordings: what survives is read, and what does not is reported.

use std::ops::Range;

use super::*;

/// Each record, its type, and the end of its payload.
fn records(bytes: &[u8]) -> Vec<(Range<usize>, u32, usize)> {
    let is_pipe = word(bytes, 8) == 16;
    let (mut at, end) = if is_pipe { (16, bytes.len()) } else { (word(bytes, 40), word(bytes, 40) + word(bytes, 48)) };
    let mut found = Vec::new();
    while at < end {
        let (kind, size) = (word(bytes, at) as u32, word(bytes, at) >> 48);
        let payload = if matches!(kind, kind::AUXTRACE | kind::TRACING_DATA) { word(bytes, at + 8) } else { 0 };
        found.push((at..at + size, kind, at + size + payload));
        at += size + payload;
    }
    found
}

fn trace_len(recording: &Recording) -> usize {
    pieces(recording).iter().flatten().map(|(_, bytes)| bytes.len()).sum()
}

#[test]
fn a_cut_file_is_read_up_to_its_last_byte() {
    let mut unfinished = busy().file();
    unfinished[48..56].fill(0);
    for (whole, layout) in [(busy().file(), busy().file()), (busy().pipe(), busy().pipe()), (unfinished, busy().file())]
    {
        let records = records(&layout);
        let start = records.iter().find(|record| record.1 == kind::AUXTRACE_INFO).unwrap().2;
        let edges =
            records.iter().flat_map(|(record, _, end)| [record.start + 3, record.start + 8, record.end - 1, *end]);
        for len in (start..whole.len()).step_by(41).chain(edges.filter(|len| (start..whole.len()).contains(len))) {
            let recording = open(&whole[..len]).unwrap();
            let traces = records.iter().filter(|record| record.1 == kind::AUXTRACE);
            assert_eq!(
                trace_len(&recording),
                traces.map(|(record, _, end)| len.min(*end).saturating_sub(record.end)).sum::<usize>(),
                "{len}"
            );
            assert_eq!(
                recording.sideband.len(),
                records.iter().filter(|record| record.1 < 64 && record.2 <= len).count(),
                "{len}"
            );
            assert_eq!(recording.header.arch.as_deref(), Some("x86_64"));
            assert!(recording.events[0].name.starts_with("intel_pt//"));
            let is_whole_pipe = recording.header.is_pipe && records.iter().any(|record| record.2 == len);
            let is_among_records = len < records.last().unwrap().2;
            assert_eq!(recording.damage.is_empty(), is_whole_pipe, "{len}");
            assert!(recording.damage.len() <= 1 || !is_among_records, "{len}: {:?}", recording.damage);
        }
    }
}

#[test]
fn a_wrong_size_is_reported_once_and_costs_nothing() {
    for whole in [busy().file(), busy().pipe()] {
        let good = open(&whole).unwrap();
        let mut places = vec![(8, 8)];
        if !good.header.is_pipe {
            places.extend([(16, 8), (32, 8), (48, 8)]);
        }
        for (record, kind, _) in records(&whole) {
            places.push((record.start + 6, 2));
            places.extend((kind == kind::AUXTRACE).then_some((record.start + 8, 8)));
        }
        for (at, width) in places {
            let top = u64::MAX >> (64 - 8 * width);
            for value in [0, top, top - 7, top / 2 + 1, (top / 4 + 1).min(1 << 36), 0x2000] {
                let mut bytes = whole.clone();
                bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
                let recording = open(&bytes).unwrap();
                let context = format!("{value:#x} at {at:#x}: {:?}", recording.damage);
                assert_eq!(recording.damage.len(), 1, "{context}");
                assert!((at.saturating_sub(8)..=at).contains(&(recording.damage[0].offset as usize)), "{context}");
                assert!(
                    raw_records(&recording) == raw_records(&good) && pieces(&recording) == pieces(&good),
                    "{context}"
                );
                assert_eq!(recording.header.build_ids, good.header.build_ids, "{context}");
            }
        }
    }
}

#[test]
fn zeroed_pages_cost_their_records_and_break_the_streams() {
    for whole in [busy().file(), busy().pipe()] {
        let (good, records) = (open(&whole).unwrap(), records(&whole));
        for page in [4096..8192, 8192..12288] {
            let mut bytes = whole.clone();
            bytes[page.clone()].fill(0);
            let recording = open(&bytes).unwrap();
            assert_eq!(recording.damage.len(), 1, "{:?}", recording.damage);
            let is_spared =
                |record: &&(Range<usize>, u32, usize)| record.0.end <= page.start || record.0.start >= page.end;
            let spared = records.iter().filter(is_spared).filter(|record| record.1 < 64);
            assert_eq!(
                raw_records(&recording),
                spared.map(|record| whole[record.0.clone()].to_vec()).collect::<Vec<_>>()
            );
            for (stream, good) in pieces(&recording).iter().zip(pieces(&good)) {
                assert!(stream.iter().all(|(_, bytes)| good.iter().any(|(_, whole)| whole.starts_with(bytes))));
                let losses = stream.iter().filter(|(join, _)| *join == Join::AfterDrop).count();
                assert_eq!(losses, usize::from(good[0].1.starts_with(&stream[0].1)), "one, unless the start was lost");
            }
        }
    }
}

#[test]
fn trace_is_recognised_without_its_description() {
    let mut bytes = busy().file();
    let (info, ..) = records(&bytes).into_iter().find(|record| record.1 == kind::AUXTRACE_INFO).unwrap();
    bytes[info.start + 8..info.end].fill(0);
    let recording = open(&bytes).unwrap();
    assert_eq!(recording.damage.len(), 1);
    assert_eq!(pieces(&recording), pieces(&open(&busy().file()).unwrap()));
    assert!(setup(&recording).tsc && setup(&recording).switches == Switches::CpuWide);
}

#[test]
fn much_damage_is_summed_up() {
    let mut data = PerfData::per_thread();
    for _ in 0..150 {
        data.comm("a").comm("b").comm("c").raw(&[0xff; 24]);
    }
    let recording = open(&data.file()).unwrap();
    assert_eq!((recording.sideband.len(), recording.damage.len()), (450, limits::DAMAGE_REPORTS + 1));
    assert_eq!(recording.damage.last().unwrap().lost, "the first of 50 more damaged places");
}
