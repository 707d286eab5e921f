//! Sorts the buffers of a recording into streams, and works out how each follows the one before.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_flow::Ticks;

use super::error::{DamageLog, RECORD_LESS};
use super::perf::auxtrace::AuxBuffer;
use super::perf::records::kind;
use super::pt::overlap;
use super::starts::Starts;
use super::{Body, Bytes, Clock, Join, Origin, Piece, PtSetup, Sideband, SidebandIndex, Stream, limits};

/// Streams by the number of their ring buffer.
struct Rings<T>(BTreeMap<u32, (Stream, T)>);

impl<T: Default> Rings<T> {
    /// `None` for a new ring past the limit.
    fn of(&mut self, buffer: &AuxBuffer, log: &mut DamageLog) -> Option<&mut (Stream, T)> {
        if self.0.len() >= limits::STREAMS && !self.0.contains_key(&buffer.ring) {
            let lost = format!("trace is skipped, since there are more than {} streams", limits::STREAMS);
            log.report_with_remedy(buffer.file_offset, lost, RECORD_LESS);
            return None;
        }
        let new = || (Stream { cpu: buffer.cpu, tid: buffer.tid, ..Stream::default() }, T::default());
        Some(self.0.entry(buffer.ring).or_insert_with(new))
    }
}

/// Appends `buffer`, less its first `skip` bytes.
fn append(stream: &mut Stream, buffer: &AuxBuffer, skip: usize, join: Join, tid: Option<i32>) {
    stream.pieces.push(Piece {
        bytes: buffer.bytes.slice(skip..usize::MAX),
        start: stream.end(),
        file_offset: buffer.file_offset + skip as u64,
        join,
        reference: buffer.reference,
        tid,
    });
}

/// Trace that no record tells of may have run at any time after the last one that does.
fn bound_the_rest(mut stream: Stream, starts: &Starts) -> Stream {
    let end = stream.end();
    if stream.bounds.last().map_or(0, |bound| bound.end) < end {
        starts.add_bound(&mut stream, end, SidebandIndex(0)..SidebandIndex::END);
    }
    stream
}

/// For a full trace, in which each buffer goes on where the one before ended. No trace bytes are read.
pub(super) fn continuous(
    buffers: Vec<AuxBuffer>,
    sideband: &Sideband,
    starts: &Starts,
    log: &mut DamageLog,
) -> Vec<Stream> {
    // Beside each stream, the offsets of its pieces as AUX records count.
    let mut rings = Rings::<Vec<u64>>(BTreeMap::new());
    for buffer in buffers {
        let Some((stream, offsets)) = rings.of(&buffer, log) else { continue };
        let join = match stream.pieces.last().zip(offsets.last()) {
            None => Join::Restarts,
            Some((last, &offset)) if buffer.offset.saturating_sub(offset) > last.bytes.len() as u64 => Join::AfterDrop,
            Some(_) => Join::Continues,
        };
        append(stream, &buffer, 0, join, None);
        offsets.push(buffer.offset);
    }
    let finder = RingFinder::new(rings.0.iter().map(|(&ring, (stream, _))| (ring, stream.cpu, stream.tid)));
    let mut ends: FxHashMap<u32, Vec<(u64, SidebandIndex)>> = FxHashMap::default();
    let mut losses: FxHashMap<u32, Vec<u64>> = FxHashMap::default();
    for (index, record) in sideband.select(|kind| kind == kind::AUX) {
        let (Body::Aux(aux), Some(ring)) = (record.body, finder.find(&record.origin, sideband)) else { continue };
        let Some((stream, offsets)) = rings.0.get(&ring) else { continue };
        let Some(end) = position(&stream.pieces, offsets, aux.offset.wrapping_add(aux.size)) else { continue };
        ends.entry(ring).or_default().push((end, SidebandIndex(index as u32)));
        if aux.is_lossy() {
            losses.entry(ring).or_default().push(end);
        }
    }
    let finish = |(ring, (mut stream, _)): (u32, (Stream, _))| {
        let mut ends = ends.remove(&ring).unwrap_or_default();
        ends.sort_unstable();
        for (end, moment) in ends {
            starts.add_bound(&mut stream, end, SidebandIndex(0)..moment);
        }
        let mut stream = bound_the_rest(stream, starts);
        stream.bounds.dedup_by_key(|bound| bound.end);
        if let Some(losses) = losses.remove(&ring) {
            stream.pieces = cut(stream.pieces, losses);
        }
        stream
    };
    rings.0.into_iter().map(finish).collect()
}

/// Tells which ring buffer an AUX record is about.
pub(super) struct RingFinder {
    by_cpu: FxHashMap<u32, u32>,
    by_tid: FxHashMap<i32, u32>,
}

impl RingFinder {
    /// From the number, CPU and thread of each ring.
    pub fn new(rings: impl Iterator<Item = (u32, Option<u32>, Option<i32>)>) -> RingFinder {
        let mut finder = RingFinder { by_cpu: FxHashMap::default(), by_tid: FxHashMap::default() };
        for (ring, cpu, tid) in rings {
            match cpu {
                Some(cpu) => finder.by_cpu.insert(cpu, ring),
                None => finder.by_tid.insert(tid.unwrap_or(-1), ring),
            };
        }
        finder
    }

    pub fn find(&self, origin: &Origin, sideband: &Sideband) -> Option<u32> {
        // The ID is surer than the thread, whose number changes with `exec` and is -1 late in `exit`.
        let by_cpu = origin.cpu.and_then(|cpu| self.by_cpu.get(&cpu).copied());
        by_cpu.or_else(|| Some(sideband.place_of(origin.id)?.ring)).or_else(|| self.by_tid.get(&origin.tid).copied())
    }
}

/// Turns the end of an AUX record into a position in the stream, which also counts padding.
fn position(pieces: &[Piece], offsets: &[u64], end: u64) -> Option<u64> {
    let index = offsets.partition_point(|&offset| offset < end).checked_sub(1)?;
    let piece = &pieces[index];
    let inside = end.checked_sub(offsets[index])?.min(piece.bytes.len() as u64);
    Some(if offsets.get(index + 1) == Some(&end) { piece.end() } else { piece.start + inside })
}

/// Makes a piece start at each of these positions, after a loss.
fn cut(pieces: Vec<Piece>, mut losses: Vec<u64>) -> Vec<Piece> {
    losses.sort_unstable();
    let stream_end = pieces.last().map_or(0, Piece::end);
    // What follows a loss at the very end is only padding.
    let mut losses = losses.into_iter().filter(|&loss| loss + 8 <= stream_end).peekable();
    let mut result: Vec<Piece> = Vec::with_capacity(pieces.len());
    for mut piece in pieces {
        // The loss before the padding has told of it.
        let is_told = |last: &Piece| last.join == Join::AfterLoss && last.bytes.len() < 8;
        if piece.join == Join::AfterDrop && result.last().is_some_and(is_told) {
            piece.join = Join::AfterLoss;
        }
        while let Some(loss) = losses.next_if(|&loss| loss < piece.end()) {
            let len = loss - piece.start;
            if len > 0 {
                result.push(Piece { bytes: piece.bytes.slice(0..len as usize), ..piece.clone() });
            }
            let bytes = piece.bytes.slice(len as usize..usize::MAX);
            piece = Piece { bytes, start: loss, file_offset: piece.file_offset + len, join: Join::AfterLoss, ..piece };
        }
        result.push(piece);
    }
    result
}

/// For snapshots and AUX samples of Intel PT, each of which may repeat the end of the one before.
pub(super) fn overlapping(
    buffers: Vec<AuxBuffer>,
    sideband: &Sideband,
    starts: &Starts,
    clock: Clock,
    setup: &PtSetup,
    log: &mut DamageLog,
) -> Vec<Stream> {
    // Beside each stream, the whole of the last buffer that added to it.
    let mut rings = Rings::<Option<Bytes>>(BTreeMap::new());
    let samples = setup.sampling.then(|| aux_samples(sideband, clock)).into_iter().flatten();
    for (buffer, sample) in buffers.into_iter().map(|buffer| (buffer, None)).chain(samples) {
        let Some((stream, earlier)) = rings.of(&buffer, log) else { continue };
        let (skip, join) = match earlier {
            Some(earlier) => overlap::new_part(earlier, &buffer.bytes, setup.tsc),
            None => (0, Join::Restarts),
        };
        // The pages of samples go with those of the sideband.
        if let (Some(earlier), None) = (&earlier, sample) {
            earlier.release(0..usize::MAX);
            buffer.bytes.release(0..usize::MAX);
        }
        if skip < buffer.bytes.len() {
            append(stream, &buffer, skip, join, sample.map(|(tid, _)| tid));
            if let Some((_, moment)) = sample {
                starts.add_bound(stream, stream.end(), SidebandIndex(0)..moment);
            }
            *earlier = Some(buffer.bytes);
        }
    }
    rings.0.into_values().map(|(stream, _)| bound_the_rest(stream, starts)).collect()
}

/// The trace in each sample that has some, with the sample's thread and place in the sideband.
fn aux_samples(sideband: &Sideband, clock: Clock) -> impl Iterator<Item = (AuxBuffer, Option<(i32, SidebandIndex)>)> {
    sideband.select(|kind| kind == kind::SAMPLE).filter_map(move |(index, record)| {
        let (Body::Sample(sample), origin) = (record.body, record.origin) else { return None };
        if sample.aux.is_empty() {
            return None;
        }
        let (ring, cpu, tid) = match sideband.place_of(origin.id) {
            Some(place) => (place.ring, place.cpu, place.tid),
            None => (origin.cpu.unwrap_or(origin.tid as u32), origin.cpu, Some(origin.tid)),
        };
        let (bytes, file_offset) = sideband.share(index, sample.aux);
        let reference = if origin.time.0 == 0 { Ticks(0) } else { clock.to_ticks(origin.time) };
        let buffer = AuxBuffer { bytes, file_offset, offset: 0, reference, ring, tid, cpu };
        Some((buffer, Some((origin.tid, SidebandIndex(index as u32)))))
    })
}
