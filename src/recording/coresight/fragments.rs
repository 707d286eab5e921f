//! Cuts AUXTRACE buffers where AUX records say that tracing stopped and started.

use std::collections::BTreeMap;
use std::ops::Range;

use unspool_coresight::frames::FRAME;
use unspool_flow::Ticks;

use crate::recording::error::DamageLog;
use crate::recording::perf::auxtrace::AuxBuffer;
use crate::recording::perf::records::kind;
use crate::recording::streams::RingFinder;
use crate::recording::{Aux, Body, Bytes, Join, Sideband, SidebandIndex};

/// What a sink wrote between being started and being stopped. It is empty if it only marks a hole.
pub(super) struct Fragment {
    pub bytes: Bytes,
    pub file_offset: u64,
    pub ring: u32,
    /// The thread of the ring, unless it is a CPU's.
    pub tid: Option<i32>,
    /// The CPU of the ring, unless it is a thread's.
    pub ring_cpu: Option<u32>,
    /// The CPU that stopped the sink, if that is known.
    pub cpu: Option<u32>,
    /// That of its AUX record, or of the next one.
    pub moment: SidebandIndex,
    /// That of the ring's AUX record before, or zero.
    pub since: SidebandIndex,
    /// `None` if no AUX record of the ring says.
    pub is_raw: Option<bool>,
    /// How the next trace of its sink follows, if some is missing in between.
    pub hole: Option<Join>,
}

/// The buffers of a ring, by offset, each with how much of it fragments have taken.
#[derive(Default)]
struct Ring {
    buffers: Vec<(AuxBuffer, u64)>,
    is_raw: Option<bool>,
    last_record: SidebandIndex,
}

fn end_of(buffer: &AuxBuffer) -> u64 {
    buffer.offset.saturating_add(buffer.bytes.len() as u64)
}

/// perf pads a buffer with zeros, and Linux fills what a TRBE skips with Ignore packets.
fn holds_trace(buffer: &AuxBuffer, range: Range<u64>) -> bool {
    buffer.bytes.slice(range.start as usize..range.end as usize).iter().any(|byte| !matches!(byte, 0 | 0x70))
}

fn fragment(buffer: &AuxBuffer, range: Range<u64>, moments: Range<SidebandIndex>, is_raw: Option<bool>) -> Fragment {
    Fragment {
        bytes: buffer.bytes.slice(range.start as usize..range.end as usize),
        file_offset: buffer.file_offset + range.start,
        ring: buffer.ring,
        tid: buffer.tid,
        ring_cpu: buffer.cpu,
        cpu: buffer.cpu,
        moment: moments.end,
        since: moments.start,
        is_raw,
        hole: None,
    }
}

/// Notes that trace of a ring is missing here. Other CPUs may share its sink, so that cannot wait for its next trace.
fn add_hole(fragments: &mut Vec<Fragment>, ring: u32, cpu: Option<u32>, hole: Join) {
    if fragments.last().is_some_and(|last| last.hole.is_some() && (last.ring, last.ring_cpu) == (ring, cpu)) {
        return;
    }
    let buffer =
        AuxBuffer { bytes: Vec::new().into(), file_offset: 0, offset: 0, reference: Ticks(0), ring, tid: None, cpu };
    fragments.push(Fragment {
        hole: Some(hole),
        ..fragment(&buffer, 0..0, SidebandIndex(0)..SidebandIndex(0), Some(false))
    });
}

impl Ring {
    /// The buffer that has the most of a record's trace, and the range of it.
    fn find(&self, aux: Aux) -> Option<(usize, Range<u64>)> {
        // In a ring that is overwritten, a record gives its end.
        let start = if aux.flags & Aux::OVERWRITE != 0 { aux.offset.checked_sub(aux.size) } else { Some(aux.offset) };
        let end = start.map_or(aux.offset, |start| start.saturating_add(aux.size));
        let after = self.buffers.partition_point(|(buffer, _)| buffer.offset <= start.unwrap_or(0));
        let overlap = |index: usize| {
            let (buffer, _) = self.buffers.get(index)?;
            let to = end.min(end_of(buffer)).checked_sub(buffer.offset)?;
            let from = match start.and_then(|start| start.checked_sub(buffer.offset)) {
                Some(from) => from,
                // Its start is overwritten, and what is left has to start with a frame.
                None => (end - buffer.offset) % FRAME as u64,
            };
            (from < to).then_some((index, from..to))
        };
        [after, after.wrapping_sub(1)].into_iter().filter_map(overlap).max_by_key(|(_, range)| range.end - range.start)
    }
}

/// In the order in which they were made. Unless `snapshot`, trace that no record tells of is kept too.
pub(super) fn cut(
    buffers: Vec<AuxBuffer>,
    sideband: &Sideband,
    snapshot: bool,
    if_missing: &'static str,
    log: &mut DamageLog,
) -> Vec<Fragment> {
    let finder = RingFinder::new(buffers.iter().map(|buffer| (buffer.ring, buffer.cpu, buffer.tid)));
    let is_per_cpu = buffers.iter().any(|buffer| buffer.cpu.is_some());
    let mut rings = BTreeMap::<u32, Ring>::new();
    buffers.into_iter().for_each(|buffer| rings.entry(buffer.ring).or_default().buffers.push((buffer, 0)));
    rings.values_mut().for_each(|ring| ring.buffers.sort_by_key(|(buffer, _)| buffer.offset));

    let (mut fragments, mut strays) = (Vec::new(), Vec::new());
    let (mut missing, mut first_missing, mut last_cpu) = (0, None, None);
    for (index, record) in sideband.select(|kind| matches!(kind, kind::AUX | kind::AUX_OUTPUT_HW_ID)) {
        last_cpu = record.origin.cpu.or(last_cpu);
        let Body::Aux(aux) = record.body else { continue };
        let moment = SidebandIndex(index as u32);
        let number = finder.find(&record.origin, sideband);
        let mut ring = number.and_then(|ring| rings.get_mut(&ring));
        let cpu = record.origin.cpu.or_else(|| sideband.place_of(record.origin.id)?.cpu).filter(|_| is_per_cpu);
        let mut add_hole = |hole| add_hole(&mut fragments, number.unwrap_or(u32::MAX), cpu, hole);
        if aux.size == 0 {
            // Linux writes it when there is no room to start, and then keeps the event off until perf has made some.
            aux.is_lossy().then(|| add_hole(Join::AfterLoss));
            continue;
        }
        let since = ring.as_mut().map_or(SidebandIndex(0), |ring| std::mem::replace(&mut ring.last_record, moment));
        let found = ring.as_ref().and_then(|ring| ring.find(aux));
        let is_whole = found.as_ref().is_some_and(|(_, range)| range.end - range.start >= aux.size);
        // A snapshot keeps only the newest trace, and simpleperf drops a buffer for which its own queue has no room.
        if found.is_none() || snapshot && !is_whole {
            add_hole(if snapshot || aux.is_lossy() { Join::AfterLoss } else { Join::AfterDrop });
        }
        let Some(((place, range), ring)) = found.zip(ring) else {
            missing += 1;
            first_missing.get_or_insert(sideband.offset(index));
            continue;
        };
        let (buffer, taken) = &mut ring.buffers[place];
        ring.is_raw = Some(aux.flags & Aux::CORESIGHT_RAW != 0);
        if !snapshot && holds_trace(buffer, *taken..range.start) {
            strays.push(buffer.file_offset + *taken);
            fragments.push(fragment(buffer, *taken..range.start, since..moment, ring.is_raw));
        }
        // No byte is decoded twice, whatever the records say.
        let range = range.start.max(*taken)..range.end;
        if !range.is_empty() {
            *taken = range.end;
            let ends_in_loss = aux.is_lossy() || aux.has_filled_trbe();
            let (cpu, hole) = (buffer.cpu.or(last_cpu), ends_in_loss.then_some(Join::AfterLoss));
            fragments.push(Fragment { cpu, hole, ..fragment(buffer, range, since..moment, ring.is_raw) });
        }
    }
    for ring in rings.values().filter(|ring| !snapshot || ring.is_raw.is_none()) {
        for (buffer, taken) in ring.buffers.iter().filter(|(buffer, taken)| holds_trace(buffer, *taken..u64::MAX)) {
            strays.push(buffer.file_offset + taken);
            let rest = *taken..buffer.bytes.len() as u64;
            fragments.push(fragment(buffer, rest, ring.last_record..SidebandIndex::END, ring.is_raw));
        }
    }
    if let Some(offset) = first_missing.filter(|_| !snapshot) {
        let lost = format!("the file lacks the trace that this AUX record tells of (in all, {missing})");
        log.report_with_remedy(offset, lost, if_missing);
    }
    if let Some(&offset) = strays.first() {
        let lost = format!("no AUX record tells of this trace, so its time is a guess (in all, {})", strays.len());
        log.report(offset, lost);
    }
    fragments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(spans: &[(u64, usize)]) -> Ring {
        let buffer = |&(offset, len): &(u64, usize)| {
            let bytes = vec![0; len].into();
            (AuxBuffer { bytes, file_offset: 0, offset, reference: Ticks(0), ring: 0, tid: None, cpu: None }, 0)
        };
        Ring { buffers: spans.iter().map(buffer).collect(), ..Ring::default() }
    }

    #[test]
    fn a_record_is_found_in_its_buffer_even_if_that_is_cut() {
        let ring = ring(&[(0, 64), (64, 40)]);
        let find = |offset, size| ring.find(Aux { offset, size, flags: 0 });
        assert_eq!(
            [find(16, 48), find(64, 16), find(80, 64)],
            [Some((0, 16..64)), Some((1, 0..16)), Some((1, 16..40))]
        );
        assert_eq!(find(144, 16), None);
    }

    #[test]
    fn in_a_snapshot_a_record_gives_its_end_and_may_have_lost_its_start() {
        let ring = ring(&[(1024, 256)]);
        let find = |offset, size| ring.find(Aux { offset, size, flags: Aux::OVERWRITE });
        assert_eq!([find(1280, 64), find(1216, 4096), find(512, 64)], [Some((0, 192..256)), Some((0, 0..192)), None]);
    }
}
