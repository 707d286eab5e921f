//! A perf.data in which samples stand for the trace.

mod events;

use std::fs::File;
use std::io::{self, Write};

use unspool_flow::{Address, Cause};

use self::events::InjectedEvents;
use super::payloads;
use super::script::error_of;
use crate::analysis::{Filter, Resolver, Stamp};
use crate::decode::{ReorderBuffer, Session, Slice};
use crate::recording::{
    BuildIdEntry, CpuMode, Event, FileDescription, Nanos, NewError, NewSample, Origin, Record, Writer, kind,
};
use crate::synth::{Itrace, Sample, SampleKind, Samples, Synth, SynthEvent};

/// A slice that has made this many bytes waits for its turn to write them.
const MOST_BYTES: usize = 4 << 20;

pub struct Injection<'a> {
    pub session: &'a Session,
    pub itrace: &'a Itrace,
    pub filter: &'a Filter,
    /// Leaves out recorded samples and context switches.
    pub strip: bool,
}

impl Injection<'_> {
    /// Writes the form that suits `file`, and returns how many samples that took.
    pub fn write_to(&self, file: &mut File) -> io::Result<u64> {
        if !file.metadata()?.is_file() {
            return self.write_pipe(file);
        }
        let events = InjectedEvents::new(&self.session.recording, self.itrace);
        self.write(Writer::file(file, &self.describe(&events))?, &events)
    }

    /// Writes the form that needs no seeking, and returns how many samples that took.
    pub fn write_pipe(&self, out: &mut (impl Write + Send)) -> io::Result<u64> {
        let events = InjectedEvents::new(&self.session.recording, self.itrace);
        self.write(Writer::pipe(out, &self.describe(&events))?, &events)
    }

    fn describe<'d>(&'d self, events: &'d InjectedEvents) -> FileDescription<'d> {
        let header = &self.session.recording.header;
        FileDescription { header, events: &events.all, build_ids: &header.build_ids }
    }

    fn keeps(&self, kind: u32) -> bool {
        match kind {
            kind::AUX | kind::ITRACE_START | kind::AUX_OUTPUT_HW_ID => false,
            kind::SAMPLE | kind::SWITCH | kind::SWITCH_CPU_WIDE => !self.strip,
            _ => true,
        }
    }

    fn write(&self, mut writer: Writer<'_>, events: &InjectedEvents) -> io::Result<u64> {
        let (session, itrace) = (self.session, self.itrace);
        if events.has_other_clock {
            writer.allow_any_order();
        }
        let synth = Synth::new(session, itrace.clone());
        let sample_size = 64 + 24 * itrace.branch_stacks.synthesised;
        let bytes_per_block =
            64 * usize::from(itrace.has_branches()) + (synth.samples_per_block() * sample_size as f64) as usize;
        let request = synth.request(&self.filter.selection, |kind| self.keeps(kind), bytes_per_block);
        let reorder = ReorderBuffer::new(|records: &mut Vec<u8>| writer.append(records).map(|()| records.clear()));
        let new_worker = || (synth.scratch(), Encoder::new(self, events, &reorder));
        let workers = session.for_each_slice(&request, new_worker, |(scratch, encoder), slice: &Slice| {
            encoder.slice = slice.number;
            synth.run(slice, scratch, encoder);
            let delivered = reorder.finish(slice.number, &mut encoder.records);
            std::mem::replace(&mut encoder.failure, Ok(())).and(delivered)
        })?;
        let samples = workers.into_iter().map(|(_, encoder)| encoder.samples).sum();
        drop(reorder);
        writer.add_build_ids(&self.found_build_ids())?;
        writer.finish().map(|()| samples)
    }

    /// Those of the files that the trace entered, where the recording's own list lacks them.
    fn found_build_ids(&self) -> Vec<BuildIdEntry> {
        let recorded = &self.session.recording.header.build_ids;
        let files = self.session.entered_files().map(|id| self.session.machine.dso(id));
        let new = files.filter(|dso| !recorded.iter().any(|entry| entry.path.as_os_str() == dso.path()));
        new.filter_map(|dso| {
            let cpumode = if dso.is_kernel() { CpuMode::Kernel } else { CpuMode::User };
            Some(BuildIdEntry { path: dso.path().into(), id: *dso.build_id()?, cpumode, pid: -1 })
        })
        .collect()
    }
}

/// Readers find a sample's name and code by its time. If that of the trace would lead them astray, the sample takes
/// the time of the last record that it has to follow.
fn fitting_time(session: &Session, &Stamp { task, time, .. }: &Stamp, ip: Address) -> Nanos {
    let (machine, sideband) = (&session.machine, &session.recording.sideband);
    let (Some(thread), then) = (task.thread(), sideband.moment_at(time)) else { return time };
    let is_alive = |moment| machine.exit(thread).is_none_or(|exit| exit > moment);
    let (comm, space) = (machine.comm(thread, task.moment), machine.space(Some(thread), task.moment));
    let fits = time != Nanos(0)
        && is_alive(then)
        && (comm.since..comm.until).contains(&then)
        && machine.locate(Some(thread), ip, then) == session.locate(task, ip);
    let last_record = comm.since.max(space.since).0.checked_sub(1).filter(|_| !fits);
    last_record.map_or(time, |index| sideband.time(index as usize))
}

/// One worker's sink.
struct Encoder<'a, 'c> {
    injection: &'a Injection<'a>,
    events: &'a InjectedEvents,
    reorder: &'a ReorderBuffer<'c, Vec<u8>>,
    resolver: Resolver<'a>,
    records: Vec<u8>,
    payload: Vec<u8>,
    samples: u64,
    slice: u64,
    failure: io::Result<()>,
}

impl<'a, 'c> Encoder<'a, 'c> {
    fn new(injection: &'a Injection<'a>, events: &'a InjectedEvents, reorder: &'a ReorderBuffer<'c, Vec<u8>>) -> Self {
        let (resolver, (records, payload, samples, slice)) = (Resolver::new(injection.session), Default::default());
        Encoder { injection, events, reorder, resolver, records, payload, samples, slice, failure: Ok(()) }
    }

    fn bound_records(&mut self) {
        if self.records.len() > MOST_BYTES
            && let Err(error) = self.reorder.flush(self.slice, &mut self.records)
        {
            self.failure = Err(error);
        }
    }

    fn origin(&self, stamp: &Stamp, ip: Address) -> Origin {
        let time =
            if self.events.has_other_clock { fitting_time(self.injection.session, stamp, ip) } else { stamp.time };
        Origin { pid: stamp.pid, tid: stamp.tid, cpu: stamp.cpu, time, ..Origin::UNKNOWN }
    }

    fn synthesized(&mut self, sample: &Sample<'_>, event: &Event) {
        let session = self.injection.session;
        let address = if sample.ip == Address::NONE { sample.addr } else { sample.ip };
        let mode = match (sample.stamp.guest(session), session.machine.is_kernel(address)) {
            (None, true) => CpuMode::Kernel,
            (None, false) => CpuMode::User,
            (Some(_), true) => CpuMode::GuestKernel,
            (Some(_), false) => CpuMode::GuestUser,
        };
        self.payload.clear();
        if let SampleKind::Note(note) = sample.what {
            payloads::write(&mut self.payload, session, note);
        }
        let new = NewSample {
            origin: Origin { id: event.ids[0], ..self.origin(sample.stamp, address) },
            misc: mode as u16,
            ip: sample.ip,
            addr: sample.addr,
            period: sample.period,
            callchain: sample.callchain.unwrap_or_default(),
            raw: &self.payload,
            branches: sample.branches,
        };
        new.encode(&mut self.records, &event.attr);
        self.samples += 1;
    }

    fn copy(&mut self, index: usize, record: &Record<'_>, sample: Option<&Sample<'_>>) {
        let recording = &self.injection.session.recording;
        let (raw, event) = (recording.sideband.raw(index), record.origin.event.unwrap_or(0));
        let (callchain, branches) =
            sample.map_or((&[][..], &[][..]), |it| (it.callchain.unwrap_or_default(), it.branches));
        record.amend(
            &mut self.records,
            raw,
            &recording.events[event].attr,
            &self.events.all[event],
            callchain,
            branches,
        );
    }
}

impl Samples for Encoder<'_, '_> {
    fn sample(&mut self, sample: &Sample<'_>) {
        let Injection { session, filter, strip, .. } = *self.injection;
        if !filter.has_stamp(session, sample.stamp) || !sample.is_in(filter, &mut self.resolver) {
            return;
        }
        let event = match sample.what {
            SampleKind::Counter(event) => self.events.all.get(event),
            _ => SynthEvent::of(&sample.what).and_then(|kind| self.events.synthesized(kind)),
        };
        if let Some(event) = event {
            self.synthesized(sample, event);
        } else if let (SampleKind::Recorded(index, record, _), false) = (sample.what, strip) {
            self.copy(index, record, Some(sample));
            self.samples += 1;
        }
        self.bound_records();
    }

    fn gap(&mut self, stamp: &Stamp, cause: Cause, ip: Address) {
        if self.injection.filter.has_stamp(self.injection.session, stamp) {
            let (code, message) = error_of(cause);
            NewError { origin: self.origin(stamp, ip), ip, code, message }.encode(&mut self.records);
            self.bound_records();
        }
    }

    fn record(&mut self, index: usize, record: &Record<'_>) {
        if self.injection.keeps(self.injection.session.recording.sideband.kind(index)) {
            self.copy(index, record, None);
            self.bound_records();
        }
    }
}
