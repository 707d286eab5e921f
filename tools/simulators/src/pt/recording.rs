//! Plays the part of `perf record -e intel_pt//`: opens the events, and drains the buffers into perf.data.

use super::clock::{TIME_MULTIPLIER, TIME_SHIFT, TIME_ZERO, TSC_PER_CTC, TSC_RATIO, nanoseconds, tsc};
use super::kernel;
use super::machine::{FIRST_PID, Trace};
use super::options::{Options, Switches, UnitOptions};
use super::run::Run;
use super::stream::{Sideband, Stream};
use crate::common::perf_data::{
    Auxtrace, Event, Events, Features, Host, Origin, Preamble, Record, Ring, TaskId, TimeConversion, Writer, flag,
};
use crate::common::{bits_if, files};
use anyhow::Result;
use std::ops::Range;
use std::path::Path;

const PT_PMU: u32 = 8;
const AUXTRACE_INTEL_PT: u32 = 1;

// Fields of the event's config.
const PT: u64 = 1 << 0;
const CYC: u64 = 1 << 1;
const MTC: u64 = 1 << 9;
const TSC: u64 = 1 << 10;
const NORETCOMP: u64 = 1 << 11;
const BRANCH: u64 = 1 << 13;
const MTC_PERIOD_SHIFT: u32 = 14;
const CYC_THRESH_SHIFT: u32 = 19;
const PSB_PERIOD_SHIFT: u32 = 24;

// Places in the list of events.
const TRACE_EVENT: usize = 0;
const TRACKING_EVENT: usize = 1;
const SYSTEM_WIDE_EVENT: usize = 2;

/// Returns the number of AUXTRACE records.
pub fn write(trace: &Trace, runs: &[Run], options: &Options, path: &Path) -> Result<u64> {
    let mut writer = Writer::new(events(options), &preamble(options));
    drain(trace, options, &mut writer);
    let name = event_name(options);
    let features = features(runs, options, &name);
    files::write_with(path, |file| {
        if options.pipe { writer.write_pipe(&features, file) } else { writer.write_file(&features, file) }
    })?;
    Ok(writer.auxtrace_records())
}

fn event_name(options: &Options) -> String {
    let unit = &options.unit;
    let flags = [(unit.no_tsc, "tsc=0"), (unit.no_mtc, "mtc=0"), (unit.cyc, "cyc"), (unit.noretcomp, "noretcomp")];
    let mut terms: Vec<String> = flags.iter().filter(|(on, _)| *on).map(|(_, term)| term.to_string()).collect();
    for (name, value, default) in [
        ("psb_period", unit.psb_period, UnitOptions::USUAL_PERIOD),
        ("mtc_period", unit.mtc_period, UnitOptions::USUAL_PERIOD),
        ("cyc_thresh", unit.cyc_thresh, 0),
    ] {
        terms.extend((value != default).then(|| format!("{name}={value}")));
    }
    format!("intel_pt/{}/{}", terms.join(","), if options.kernel { "k" } else { "u" })
}

fn event_config(unit: &UnitOptions) -> u64 {
    PT | BRANCH
        | bits_if(!unit.no_tsc, TSC)
        | bits_if(!unit.no_mtc, MTC | unit.mtc_period << MTC_PERIOD_SHIFT)
        | bits_if(unit.cyc, CYC | unit.cyc_thresh << CYC_THRESH_SHIFT)
        | bits_if(unit.noretcomp, NORETCOMP)
        | unit.psb_period << PSB_PERIOD_SHIFT
}

fn events(options: &Options) -> Events {
    let per_cpu = !options.per_thread;
    let common = flag::EXCLUDE_HV | flag::SAMPLE_ID_ALL;
    let workload = common | flag::DISABLED | flag::ENABLE_ON_EXEC | bits_if(per_cpu, flag::INHERIT);
    let trace = Event {
        name: event_name(options),
        pmu: PT_PMU,
        config: event_config(&options.unit),
        flags: workload | if options.kernel { flag::EXCLUDE_USER } else { flag::EXCLUDE_KERNEL },
        aux_watermark: if options.snapshot.is_some() { 0 } else { options.watermark },
        system_wide: false,
    };
    let own_switches = bits_if(options.switches() == Switches::OwnTasks, flag::CONTEXT_SWITCH);
    let tracking = flag::TRACKING | flag::KSYMBOL | flag::BPF_EVENT | own_switches;
    let mut list = vec![trace, Event::dummy(workload | flag::EXCLUDE_KERNEL | tracking)];
    if options.switches() == Switches::CpuWide {
        let flags = common | flag::EXCLUDE_KERNEL | flag::CONTEXT_SWITCH | bits_if(options.kernel, flag::TEXT_POKE);
        list.push(Event { system_wide: true, ..Event::dummy(flags) });
    }
    let ring = |index| Ring { cpu: per_cpu.then_some(index), tid: Some(FIRST_PID + if per_cpu { 0 } else { index }) };
    let rings = (0..options.streams() as u32).map(ring).collect();
    Events { list, rings, sample_time: per_cpu || options.timestamp, sample_cpu: per_cpu }
}

fn preamble(options: &Options) -> Preamble<'static> {
    let (has_time_zero, address_filter_len, has_event_trace) = (1, 0, 0);
    let (tsc_ctc_numerator, tsc_ctc_denominator) = (2 * TSC_PER_CTC, 2);
    let auxtrace_info = [
        &[PT_PMU.into(), TIME_SHIFT, TIME_MULTIPLIER, TIME_ZERO, has_time_zero, TSC, NORETCOMP][..],
        &[options.switches() as u64, options.snapshot.is_some().into(), (!options.per_thread).into()],
        &[MTC, 15 << MTC_PERIOD_SHIFT, tsc_ctc_numerator, tsc_ctc_denominator, CYC, TSC_RATIO],
        &[address_filter_len, has_event_trace],
    ];
    Preamble {
        time: TimeConversion { shift: TIME_SHIFT, multiplier: TIME_MULTIPLIER, zero: TIME_ZERO, mask: None },
        auxtrace_type: AUXTRACE_INTEL_PT,
        auxtrace_info: auxtrace_info.concat(),
        kernel_text: options.kernel.then_some(kernel::TEXT),
        processes: FIRST_PID..FIRST_PID + if options.per_thread { options.streams() as u32 } else { 1 },
        comm: "perf-exec",
    }
}

fn features<'a>(runs: &'a [Run], options: &Options, event_name: &'a str) -> Features<'a> {
    let mut command = vec!["/usr/bin/perf", "record", "-e", event_name];
    command.extend(options.per_thread.then_some("--per-thread"));
    command.extend(options.snapshot.map(|_| "-S"));
    command.extend(["--", &runs[0].comm]);
    let modules = runs.iter().flat_map(|run| &run.modules);
    let mut files: Vec<_> = modules.map(|module| (module.path.as_str(), module.elf.build_id.as_slice())).collect();
    files.sort();
    Features {
        hostname: "ptgen",
        os_release: "6.1.0-ptgen",
        arch: "x86_64",
        cpus: options.cpus,
        host: Some(Host {
            perf_version: "6.1.0",
            cpu_description: "Simulated Intel CPU @ 2.40GHz",
            cpu_id: "GenuineIntel,6,142,10",
            memory_kib: 16 << 20,
        }),
        command,
        pmus: &[(4, "cpu"), (Event::SOFTWARE_PMU, "software"), (PT_PMU, "intel_pt")],
        files,
    }
}

/// At each wakeup perf drains the buffers one after another, so time order holds only within a buffer.
fn drain(trace: &Trace, options: &Options, writer: &mut Writer) {
    for round in trace.sideband.split_inclusive(|sideband| sideband.wakes_perf) {
        let reference = tsc(round[round.len() - 1].time + 50_000);
        let mut by_stream: Vec<&Sideband> = round.iter().collect();
        by_stream.sort_by_key(|sideband| sideband.stream);
        for ring in by_stream.chunk_by(|a, b| a.stream == b.stream) {
            ring.iter().for_each(|sideband| write_sideband(sideband, options, writer));
            let stream = &trace.streams[ring[0].stream];
            for piece in pieces_to_copy(stream, published(ring), options) {
                let start = piece.start as u64;
                let offset = options.snapshot.map_or(start, |size| start % size);
                writer.auxtrace(Auxtrace { ring: stream.index, offset, reference, trace: &stream.unit.bytes[piece] });
            }
        }
        writer.finish_round();
    }
}

/// The bytes that the AUX records among `ring` announce.
fn published(ring: &[&Sideband]) -> Range<usize> {
    let ranges = ring.iter().filter_map(|sideband| match sideband.record {
        Record::Aux { offset, size, .. } => Some(offset as usize..(offset + size) as usize),
        _ => None,
    });
    ranges.reduce(|first, last| first.start..last.end).unwrap_or_default()
}

fn pieces_to_copy(stream: &Stream, new: Range<usize>, options: &Options) -> Vec<Range<usize>> {
    if options.snapshot.is_some() {
        stream.snapshots.iter().filter(|snapshot| new.contains(&(snapshot.end - 1))).cloned().collect()
    } else {
        Vec::from_iter((!new.is_empty()).then_some(new))
    }
}

fn write_sideband(sideband: &Sideband, options: &Options, writer: &mut Writer) {
    let (event, record) = match (sideband.record, options.switches()) {
        // The kernel does not report AUX updates that only say "overwrite mode".
        (Record::Aux { .. }, _) if options.snapshot.is_some() => return,
        (Record::Aux { .. } | Record::ItraceStart, _) => (TRACE_EVENT, sideband.record),
        (Record::SwitchCpuWide { .. } | Record::TextPoke { .. }, Switches::CpuWide) => {
            (SYSTEM_WIDE_EVENT, sideband.record)
        }
        (Record::SwitchCpuWide { direction, .. }, Switches::OwnTasks) if sideband.task != TaskId::IDLE => {
            (TRACKING_EVENT, Record::Switch(direction))
        }
        (Record::SwitchCpuWide { .. }, _) => return,
        (record, _) => (TRACKING_EVENT, record),
    };
    let origin = Origin { task: sideband.task, cpu: sideband.stream, time: nanoseconds(sideband.time) };
    writer.append(&writer.encode(event, sideband.stream, origin, record));
}
