//! Makes a [`Trace`] of the CoreSight data in a perf.data, as perf and Android's simpleperf write it.

use std::collections::{BTreeMap, BTreeSet};

use super::fragments::{self, Fragment};
use super::metadata::{Metadata, TraceUnit};
use super::split::{SourcePart, split};
use super::{CoreSightSetup, TraceSource};
use crate::recording::error::{COPY_AGAIN, DamageLog};
use crate::recording::perf::auxtrace::AuxData;
use crate::recording::perf::records::kind;
use crate::recording::starts::Starts;
use crate::recording::{Body, Bytes, Clock, ClockKind, Error, Hardware, Join, Stream, Trace, feature};

/// `None` if the recording has no intact description of a trace unit.
pub(in crate::recording) fn trace(data: AuxData<'_>, log: &mut DamageLog) -> Result<Option<Trace>, Error> {
    let Some((metadata, place)) = read_metadata(&data, log) else { return Ok(None) };
    let per_cpu = data.buffers.iter().any(|buffer| buffer.cpu.is_some());
    // simpleperf drops a buffer for which it has no room, and keeps the AUX record.
    let is_simpleperf = data.header.features.contains_key(&feature::META_INFO);
    let if_missing = if is_simpleperf { "record less, or with a larger --user-buffer-size" } else { COPY_AGAIN };
    let fragments = fragments::cut(data.buffers, data.sideband, metadata.snapshot, if_missing, log);
    let attrs = || data.events.iter().map(|event| &event.attr);
    let own_attrs = || attrs().filter(|attr| attr.kind == metadata.pmu);
    let starts = Starts::new(data.sideband, own_attrs().any(|attr| attr.enable_on_exec()));
    let mut streams = Streams { metadata: &metadata, starts, streams: BTreeMap::new(), unknown_ids: BTreeSet::new() };
    streams.fill(&fragments).map_err(Error::spool(&log.file))?;
    if !streams.unknown_ids.is_empty() {
        let lost = format!("the trace with the IDs {:?} is skipped, since no CPU has them", streams.unknown_ids);
        log.report_with_remedy(place, lost, "that is as it should be if other sources, such as an STM, share the sink");
    }

    let (streams, sources) = streams.streams.into_values().map(|open| (open.stream, open.source)).unzip();
    let timestamps = metadata.units.iter().any(|unit| unit.config.is_ok_and(|config| config.has_timestamps()));
    let is_virtual = metadata.units.iter().all(|unit| unit.has_virtual_time) && data.header.clock.is_some();
    let event = attrs().position(|attr| attr.kind == metadata.pmu);
    Ok(Some(Trace {
        hardware: Hardware::CoreSight(CoreSightSetup { sources }),
        streams,
        clock: data.header.clock.unwrap_or(Clock::IDENTITY),
        clock_kind: match (timestamps, is_virtual) {
            (true, true) => ClockKind::Perf,
            (true, false) => ClockKind::Ticks,
            (false, _) => ClockKind::None,
        },
        dates_only_starts: false,
        timed: timestamps && is_virtual && data.sideband.is_timed(),
        per_cpu,
        snapshot: metadata.snapshot,
        traces_kernel: own_attrs().any(|attr| !attr.exclude_kernel()),
        traces_user: event.is_none() || own_attrs().any(|attr| !attr.exclude_user()),
        event,
    }))
}

/// Also returns where it lies in the file.
fn read_metadata(data: &AuxData<'_>, log: &mut DamageLog) -> Option<(Metadata, u64)> {
    let info = data.info.as_ref()?;
    let (mut metadata, place) = (Metadata::parse(info.words()), info.file_offset);
    if let Some(fault) = metadata.fault.take() {
        log.report(place, fault);
    }
    let mut refusals = BTreeMap::<String, Vec<u32>>::new();
    for unit in &metadata.units {
        unit.config.err().into_iter().for_each(|why| refusals.entry(why.to_string()).or_default().push(unit.cpu));
    }
    for (why, cpus) in refusals {
        log.report_with_remedy(
            place,
            format!("the trace of the CPUs {cpus:?} is skipped: {why}"),
            "see docs/coresight.md",
        );
    }
    let mut are_known = true;
    for (_, record) in data.sideband.select(|kind| kind == kind::AUX_OUTPUT_HW_ID) {
        let cpu = record.origin.cpu.or_else(|| data.sideband.place_of(record.origin.id)?.cpu);
        if let (Body::AuxOutputHwId { hw_id }, Some(cpu)) = (record.body, cpu) {
            are_known &= metadata.assign_id(cpu, hw_id);
        }
    }
    if !are_known {
        let lost =
            "AUX_OUTPUT_HW_ID records of an unknown version are skipped, so trace may be lost or on the wrong CPU";
        log.report_with_remedy(place, lost, "use a newer unspool");
    }
    (!metadata.units.is_empty()).then_some((metadata, place))
}

struct OpenStream {
    stream: Stream,
    source: TraceSource,
    /// How its next piece will follow, if trace is missing after the last.
    hole: Option<Join>,
}

struct Streams<'a> {
    metadata: &'a Metadata,
    starts: Starts,
    /// By CPU, or by ring where the trace follows threads.
    streams: BTreeMap<u32, OpenStream>,
    unknown_ids: BTreeSet<u8>,
}

impl Streams<'_> {
    fn fill(&mut self, fragments: &[Fragment]) -> std::io::Result<()> {
        let metadata = self.metadata;
        let own_unit = |fragment: &Fragment| metadata.of_cpu(fragment.cpu).or(metadata.units.first());
        // With no record to say, the guess is that an ETE writes to a TRBE.
        let is_ete = |unit: &TraceUnit| unit.config.is_ok_and(|config| config.protocol() == "ETE");
        let is_raw = |fragment: &Fragment| fragment.is_raw.unwrap_or_else(|| own_unit(fragment).is_some_and(is_ete));
        let frames = |fragment: &Fragment| fragment.bytes.slice(0..if is_raw(fragment) { 0 } else { usize::MAX });
        let parts = split(&fragments.iter().map(frames).collect::<Vec<_>>())?;
        let is_others = |part: &SourcePart| {
            let fragment = &fragments[part.buffer];
            metadata
                .of_id(part.trace_id, fragment.cpu)
                .zip(fragment.ring_cpu)
                .is_some_and(|(unit, cpu)| unit.cpu != cpu)
        };
        let shares_sinks = parts.iter().any(is_others);
        let mut parts = parts.into_iter().peekable();
        for (index, fragment) in fragments.iter().enumerate() {
            if let Some(unit) = own_unit(fragment).filter(|_| is_raw(fragment)) {
                self.append(fragment, unit, fragment.bytes.clone(), 0);
            }
            while let Some(part) = parts.next_if(|part| part.buffer == index) {
                match metadata.of_id(part.trace_id, fragment.cpu) {
                    Some(unit) => self.append(fragment, unit, part.bytes, part.offset),
                    None => drop(self.unknown_ids.insert(part.trace_id)),
                }
            }
            self.add_hole(fragment, shares_sinks);
        }
        Ok(())
    }

    /// Notes that trace is missing after `fragment` from its sink, and so from every stream that writes to it.
    fn add_hole(&mut self, fragment: &Fragment, shares_sinks: bool) {
        let Some(hole) = fragment.hole else { return };
        let own = fragment.ring_cpu.unwrap_or(fragment.ring);
        for (&key, open) in self.streams.range_mut(if shares_sinks { 0..=u32::MAX } else { own..=own }) {
            if key == own || self.metadata.may_share_sink(key, own) {
                open.hole.get_or_insert(hole);
            }
        }
    }

    /// Does nothing if the unit's trace cannot be decoded.
    fn append(&mut self, fragment: &Fragment, unit: &TraceUnit, bytes: Bytes, offset: usize) {
        let Ok(config) = unit.config else { return };
        let cpu = fragment.ring_cpu.map(|_| unit.cpu);
        let key = cpu.unwrap_or(fragment.ring);
        let OpenStream { stream, source, hole } = self.streams.entry(key).or_insert_with(|| OpenStream {
            stream: Stream { cpu, tid: fragment.tid, trace_id: cpu.map(|_| unit.trace_id), ..Stream::default() },
            source: TraceSource::starting_with(config),
            hole: None,
        });
        let join = hole.take().unwrap_or(Join::Restarts);
        source.append(stream, config, bytes, fragment.file_offset + offset as u64, join);
        // Where CPUs share a sink, the record before may be another ring's.
        self.starts.add_bound(stream, stream.end(), fragment.since..fragment.moment);
    }
}
