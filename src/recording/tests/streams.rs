//! How buffers become streams.

use unspool_flow::Ticks;

use super::*;

fn shape(stream: &Stream) -> Vec<(u64, usize, Join)> {
    stream.pieces.iter().map(|piece| (piece.start, piece.bytes.len(), piece.join)).collect()
}

#[test]
fn positions_count_padding_and_bounds_follow_aux_records() {
    let mut data = PerfData::per_thread();
    data.comm("a").trace(&[1; 13]).task(2, 2).trace(&[2; 8]).task(1, 1).aux(3, 0).comm("b").trace(&[3; 10]);
    let trace = open(&data.file()).unwrap().trace.unwrap();
    assert!(!trace.timed && !trace.per_cpu);
    assert_eq!(shape(&trace.streams[0]), [(0, 16, Join::Restarts), (16, 16, Join::Continues)]);
    let bounds: Vec<_> =
        trace.streams[0].bounds.iter().map(|bound| (bound.end, bound.since.0, bound.moment.0)).collect();
    assert_eq!(bounds, [(16, 0, 1), (19, 1, 3), (26, 3, 5), (32, 5, SidebandIndex::END.0)]);
    assert_eq!((trace.streams[1].tid, trace.streams[1].bounds.len()), (Some(2), 1));
}

#[test]
fn a_truncated_aux_record_cuts_the_stream() {
    let mut data = PerfData::per_cpu();
    data.at(1).aux(5, 1).at(2).aux(21, 1).auxtrace(&[1; 21]).at(3).aux(9, 1).auxtrace(&[2; 9]);
    let trace = open(&data.file()).unwrap().trace.unwrap();
    assert_eq!(shape(&trace.streams[0]), [(0, 5, Join::Restarts), (5, 19, Join::AfterLoss), (24, 16, Join::AfterLoss)]);
    assert_eq!(trace.streams[0].pieces[1].file_offset, trace.streams[0].pieces[0].file_offset + 5);
}

#[test]
fn snapshots_give_each_byte_once() {
    let whole: Vec<u8> = (0..10).flat_map(|seed| block(seed * 8, 84)).collect();
    for mut data in [PerfData::per_cpu(), PerfData::per_thread()] {
        data.snapshot = true;
        for range in [50..341, 150..450, 150..450, 730..1000] {
            data.auxtrace(&whole[range]);
        }
        let padded = |bytes: &[u8], padding| [bytes, &vec![0; padding]].concat();
        let expected = [
            (Join::Restarts, padded(&whole[50..341], 5)),
            (Join::Continues, padded(&whole[341..450], 4)),
            (Join::Restarts, padded(&whole[800..], 2)),
        ];
        assert_eq!(pieces(&open(&data.file()).unwrap()), [expected]);
    }
}

#[test]
fn aux_samples_are_pieces_of_their_thread() {
    let whole = [block(0, 48), block(8, 48)].concat();
    let mut data = PerfData::per_cpu();
    data.on(3)
        .at(5)
        .task(1, 2)
        .aux_sample(0, &whole[..96])
        .aux_sample(0, &[])
        .at(6)
        .task(1, 4)
        .aux_sample(0, &whole[8..]);
    let recording = open(&data.file()).unwrap();
    let stream = &recording.trace.as_ref().unwrap().streams[0];
    assert!(setup(&recording).sampling);
    assert_eq!((stream.cpu, shape(stream)), (Some(3), vec![(0, 96, Join::Restarts), (96, 32, Join::Continues)]));
    assert_eq!((stream.pieces[1].tid, stream.pieces[1].reference), (Some(4), Ticks(6)));
    assert_eq!(stream.bounds[1], Bound { end: 128, moment: SidebandIndex(2), since: SidebandIndex(0) });
}
