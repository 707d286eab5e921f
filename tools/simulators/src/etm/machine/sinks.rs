//! Starts the trace units, gathers their bytes in the sinks, and empties those into perf's AUX areas.

use super::Machine;
use crate::common::perf_data::{AUX_TRUNCATED, Record};
use crate::etm::options::{Options, Sink};
use crate::etm::packets::Exception;
use crate::etm::{frames, registers};

/// The mean time that copying a shared sink takes.
const DRAIN_TIME: u64 = 100_000;

#[derive(Default)]
pub struct Buffer {
    /// Each byte with its trace ID before it.
    bytes: Vec<(u8, u8)>,
    /// If the buffer wraps, its first A-sync is overwritten, and nothing can be decoded until its unit has written
    /// this many in all.
    readable_from_sync: Option<u64>,
}

impl Machine<'_> {
    fn sink(&self, cpu: usize) -> &Buffer {
        &self.sinks[self.options.sink_of(cpu)]
    }

    pub(super) fn sink_is_full(&self, cpu: usize) -> bool {
        self.sink(cpu).bytes.len() as u64 >= self.options.aux_bytes
    }

    /// Whether a decoder can know what the CPU is doing now.
    pub(super) fn is_visible(&self, cpu: usize) -> bool {
        let core = &self.cpus[cpu];
        core.losing == 0 && self.sink(cpu).readable_from_sync.is_none_or(|sync| core.unit.syncs >= sync)
    }

    pub(super) fn enable(&mut self, cpu: usize) {
        self.cpus[cpu].enabled = true;
        self.record(cpu, Record::ItraceStart);
        if self.options.hw_id && !std::mem::replace(&mut self.cpus[cpu].hw_id_sent, true) {
            self.record(cpu, Record::HwId(registers::hw_id(self.options, cpu)));
        }
        if self.options.wrap_one_in > 0 && self.random.below(self.options.wrap_one_in) == 0 {
            self.sinks[self.options.sink_of(cpu)].readable_from_sync = Some(self.cpus[cpu].unit.syncs + 2);
        }
    }

    fn disable(&mut self, cpu: usize) {
        if let Some(task) = self.cpus[cpu].task
            && self.cpus[cpu].unit.is_tracing()
        {
            self.exception(cpu, Exception::Irq, self.tasks[task].next_address());
        }
        self.cpus[cpu].unit.disable();
        self.cpus[cpu].enabled = false;
        self.collect(cpu);
    }

    pub(super) fn collect(&mut self, cpu: usize) {
        let id = registers::trace_id(self.options, cpu);
        let output = self.cpus[cpu].unit.take_output();
        self.sinks[self.options.sink_of(cpu)].bytes.extend(output.into_iter().map(|byte| (id, byte)));
    }

    /// Stops every unit that feeds the CPU's sink, and moves the trace to that CPU's AUX area.
    pub(super) fn empty_sink(&mut self, cpu: usize, mut flags: u64) {
        let shared = self.options.sink == Sink::Shared;
        let sources = if shared { 0..self.cpus.len() } else { cpu..cpu + 1 };
        sources.for_each(|source| self.disable(source));

        let buffer = std::mem::take(&mut self.sinks[self.options.sink_of(cpu)]);
        let wrapped = buffer.readable_from_sync.is_some();
        // What is overwritten ends well before the second A-sync.
        let overwritten = if wrapped { self.random.around(self.options.sync_bytes / 4) as usize } else { 0 };
        let Some(kept) = buffer.bytes.get(overwritten..).filter(|kept| !kept.is_empty()) else { return };
        let mut trace = as_stored(kept, self.options);
        if wrapped {
            trace[..frames::BARRIER.len()].copy_from_slice(&frames::BARRIER);
            flags |= AUX_TRUNCATED;
        }
        self.truth.aux_records += 1;
        self.truth.aux_bytes += trace.len() as u64;
        self.truth.truncated_aux_records += u64::from(flags & AUX_TRUNCATED != 0);
        self.recording.aux(self.origin(cpu), &trace, flags);
        if shared {
            // Every CPU waits while the buffer is copied.
            let done = self.cpus[cpu].clock + self.random.around(DRAIN_TIME);
            self.cpus.iter_mut().for_each(|core| core.clock = core.clock.max(done));
        }
        if self.random.below(3) == 0 {
            self.recording.round();
        }
    }
}

fn as_stored(bytes: &[(u8, u8)], options: &Options) -> Vec<u8> {
    match options.sink {
        Sink::Trbe => bytes.iter().map(|&(_, byte)| byte).collect(),
        _ if options.tight_end => frames::format(bytes),
        _ => [frames::format(bytes), frames::PADDING.into()].concat(),
    }
}
