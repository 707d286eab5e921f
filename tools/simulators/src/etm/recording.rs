//! Plays the part of `perf record -e cs_etm//u`: opens the events, and drains the rings into perf.data.

use super::options::Options;
use super::program::Program;
use super::registers;
use crate::common::bits_if;
use crate::common::perf_data::{
    AUX_RAW_FORMAT, Auxtrace, Direction, Event, Events, Features, Origin, Preamble, Record, Ring, TaskId,
    TimeConversion, Writer, flag,
};
use std::io::{self, Write};

/// The parent of the traced processes.
pub const SHELL_PID: u32 = 4000;

const CS_ETM_PMU: u32 = 9;
const AUXTRACE_CS_ETM: u32 = 3;
const TRBE_ALIGNMENT: u64 = 64;
const ETE_IGNORE_PACKET: u8 = 0x70;

// Places in the list of events.
const TRACE_EVENT: usize = 0;
const TRACKING_EVENT: usize = 1;

/// What the kernel has written to one ring and perf has not read yet.
#[derive(Default)]
struct Unread {
    records: Vec<u8>,
    aux: Vec<u8>,
    aux_tail: u64,
}

pub struct Recording<'a> {
    options: &'a Options,
    writer: Writer,
    rings: Vec<Unread>,
}

impl<'a> Recording<'a> {
    /// `target` is the traced thread of a per-thread recording.
    pub fn new(options: &'a Options, target: u32) -> Self {
        let events = events(options, target);
        let rings = events.rings.iter().map(|_| Unread::default()).collect();
        Recording { options, writer: Writer::new(events, &preamble(options, target)), rings }
    }

    fn ring_of(&self, cpu: usize) -> usize {
        if self.options.per_cpu { cpu } else { 0 }
    }

    pub fn record(&mut self, origin: Origin, record: Record) {
        let of_trace = matches!(record, Record::ItraceStart | Record::HwId(_) | Record::Aux { .. });
        let (event, ring) = (if of_trace { TRACE_EVENT } else { TRACKING_EVENT }, self.ring_of(origin.cpu));
        self.rings[ring].records.extend(self.writer.encode(event, ring, origin, record));
    }

    /// The pair of records for a switch from the task of `origin` to `next`.
    pub fn switch(&mut self, origin: Origin, next: TaskId) {
        self.record(origin, Record::SwitchCpuWide { direction: Direction::Out, other: next });
        let after = Origin { task: next, time: origin.time + 1, ..origin };
        self.record(after, Record::SwitchCpuWide { direction: Direction::In, other: origin.task });
    }

    /// Appends trace to the AUX area, and reports it with an AUX record.
    pub fn aux(&mut self, origin: Origin, trace: &[u8], mut flags: u64) {
        let ring = self.ring_of(origin.cpu);
        let ring = &mut self.rings[ring];
        let mut offset = ring.aux_tail + ring.aux.len() as u64;
        if self.options.is_ete() {
            // A TRBE starts at an aligned address. No AUX record covers the padding.
            offset = offset.next_multiple_of(TRBE_ALIGNMENT);
            ring.aux.resize((offset - ring.aux_tail) as usize, ETE_IGNORE_PACKET);
            flags |= AUX_RAW_FORMAT;
        }
        ring.aux.extend_from_slice(trace);
        self.record(origin, Record::Aux { offset, size: trace.len() as u64, flags });
    }

    /// perf wakes up and empties every ring into the file.
    pub fn round(&mut self) {
        for (index, ring) in self.rings.iter_mut().enumerate() {
            self.writer.append(&std::mem::take(&mut ring.records));
            let trace = std::mem::take(&mut ring.aux);
            if !trace.is_empty() {
                let reference = self.writer.auxtrace_records() + 1;
                self.writer.auxtrace(Auxtrace { ring: index, offset: ring.aux_tail, reference, trace: &trace });
                ring.aux_tail += trace.len() as u64;
            }
        }
        self.writer.finish_round();
    }

    pub fn finish(mut self, programs: &[Program], out: &mut impl Write) -> io::Result<()> {
        self.round();
        let (options, name) = (self.options, event_name(self.options));
        let modules = programs.iter().flat_map(|program| &program.modules);
        let features = Features {
            hostname: "etmgen",
            os_release: if options.hw_id { "6.12.0" } else { "6.1.0" },
            arch: "aarch64",
            cpus: options.cpus as u32,
            host: None,
            command: vec!["perf", "record", "-e", &name, if options.per_cpu { "-a" } else { "--per-thread" }],
            pmus: &[(CS_ETM_PMU, "cs_etm"), (Event::SOFTWARE_PMU, "software")],
            files: modules.map(|module| (module.path.as_str(), module.elf.build_id.as_slice())).collect(),
        };
        self.writer.write_file(&features, out)
    }
}

fn event_name(options: &Options) -> String {
    let terms = [options.cycle_counts.then_some("cycacc"), options.return_stack.then_some("retstack")];
    format!("cs_etm/{}/u", terms.into_iter().flatten().collect::<Vec<_>>().join(","))
}

fn events(options: &Options, target: u32) -> Events {
    let scope = if options.per_cpu { flag::INHERIT } else { flag::ENABLE_ON_EXEC };
    let flags = flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV | flag::SAMPLE_ID_ALL | scope;
    let (name, config) = (event_name(options), registers::event_config(options));
    let trace = Event { name, pmu: CS_ETM_PMU, config, flags, aux_watermark: 0, system_wide: false };
    let tracking = Event::dummy(flags | flag::TRACKING | bits_if(options.per_cpu, flag::CONTEXT_SWITCH));
    let rings = if options.per_cpu {
        (0..options.cpus as u32).map(|cpu| Ring { cpu: Some(cpu), tid: None }).collect()
    } else {
        vec![Ring { cpu: None, tid: Some(target) }]
    };
    Events {
        list: vec![trace, tracking],
        rings,
        sample_time: options.per_cpu,
        sample_cpu: options.per_cpu || options.hw_id,
    }
}

fn preamble(options: &Options, target: u32) -> Preamble<'static> {
    let (version, snapshot) = (if options.hw_id { 2 } else { 1 }, 0);
    let mut auxtrace_info = vec![version, u64::from(CS_ETM_PMU) << 32 | options.cpus as u64, snapshot];
    auxtrace_info.extend((0..options.cpus).flat_map(|cpu| registers::metadata(options, cpu)));
    let (pid, comm) = if options.per_cpu { (SHELL_PID, "sh") } else { (target, "perf-exec") };
    let (shift, counter_mask) = (21, (1 << 56) - 1);
    Preamble {
        time: TimeConversion {
            shift,
            multiplier: options.nanoseconds_per_tick() << shift,
            zero: 0,
            mask: Some(counter_mask),
        },
        auxtrace_type: AUXTRACE_CS_ETM,
        auxtrace_info,
        kernel_text: None,
        processes: pid..pid + 1,
        comm,
    }
}
