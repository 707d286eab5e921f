//! The bytes of a CoreSight buffer or trace port, with no perf.data or snapshot around them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use unspool_coresight::{Config, Profile, packets};

use super::cores::profile_of_elf;
use super::framing::{BufferFormat, list_of_ids};
use super::registers::UnitRegisters;
use super::split::SourcePart;
use super::{CoreSightSetup, TraceSource};
use crate::recording::error::DamageLog;
use crate::recording::io::input::InputFile;
use crate::recording::{
    Clock, ClockKind, Error, Files, GivenImage, Hardware, Header, Join, Recorder, Recording, Sideband, Stream, Trace,
};

/// A file of trace, and what the trace does not say.
#[derive(Clone, Debug, Default)]
pub struct RawEtm {
    /// `-` is standard input.
    pub file: PathBuf,
    pub images: Vec<GivenImage>,
    pub registers: UnitRegisters,
    /// `None`: as the ELF images say.
    pub profile: Option<Profile>,
    /// `None`: whichever the packets make sense in.
    pub format: Option<BufferFormat>,
    /// The sources to decode. If there are none, that of the registers, or else all.
    pub trace_ids: Vec<u8>,
}

impl Recording {
    pub fn raw_etm(raw: &RawEtm) -> Result<Recording, Error> {
        let files = &Files::default();
        let InputFile { path, bytes } = InputFile::open_raw(files, &raw.file)?;
        let refuse = |problem, remedy| Error::Invalid { path: path.clone(), problem, remedy };
        let of_images = || raw.images.iter().find_map(|image| profile_of_elf(&files.map(&image.path).ok()?));
        let config = raw.registers.config(raw.profile.or_else(of_images).unwrap_or_default());
        let config = config.map_err(|problem| refuse(problem, "see --registers and --register-file"))?;
        let format = raw.format.or_else(|| BufferFormat::of(&bytes, config)).ok_or_else(|| {
            let problem = format!("no {} packets follow a sync mark in it, in frames or without", config.protocol());
            refuse(problem, "check the registers and the capture, or name its format with --buffer-format")
        })?;
        let stated = raw.registers.trace_id();
        let parts = format.sources(bytes, &[config], stated.unwrap_or(0)).map_err(Error::spool(&path))?;

        let mut log = DamageLog::new(&path);
        let wanted: BTreeSet<u8> =
            raw.trace_ids.iter().copied().chain(stated.filter(|_| raw.trace_ids.is_empty())).collect();
        let ids = match format {
            BufferFormat::Raw if raw.trace_ids.is_empty() => vec![stated],
            BufferFormat::Raw => {
                return Err(refuse("it has no frames, and so no trace IDs".into(), "leave out --trace-id"));
            }
            _ => choose_sources(&parts, wanted, config, &mut log)?.into_iter().map(Some).collect(),
        };
        // As in a snapshot, sources stand for cores.
        let has_several = ids.len() > 1;
        let streams = ids.into_iter().zip(0..).map(|(trace_id, cpu)| {
            let stream = Stream { cpu: has_several.then_some(cpu), trace_id, ..Stream::default() };
            source_stream(stream, config, &parts)
        });
        let mut recording = bare_recording(files, &raw.file, Recorder::Raw, streams.collect(), log);
        recording.add_images(&raw.images)?;
        Ok(recording)
    }
}

fn choose_sources(
    parts: &[SourcePart],
    wanted: BTreeSet<u8>,
    config: Config,
    log: &mut DamageLog,
) -> Result<BTreeSet<u8>, Error> {
    let held: BTreeSet<u8> = parts.iter().map(|part| part.trace_id).collect();
    if !wanted.is_subset(&held) {
        let others =
            if held.is_empty() { "none at all".into() } else { format!("that of {}", list_of_ids(held.clone())) };
        return Err(Error::Invalid {
            path: log.file.clone(),
            problem: format!("it holds no trace with the ID {}, and {others}", list_of_ids(&wanted - &held)),
            remedy: "choose among those with --trace-id",
        });
    } else if !wanted.is_empty() {
        return Ok(wanted);
    }
    let has_sync = |part: &&SourcePart| packets(config, &part.bytes).any(|packet| packet.text != "UNSYNCED");
    let synced: BTreeSet<u8> = parts.iter().filter(has_sync).map(|part| part.trace_id).collect();
    if synced != held {
        let lost =
            format!("the trace with the IDs {} is skipped, as it has no sync mark", list_of_ids(&held - &synced));
        log.report_with_remedy(0, lost, "if other sources share the buffer, choose the cores' with --trace-id");
    }
    Ok(synced)
}

/// Fills `stream` with the parts that have its trace ID, or with all if it has none.
pub(super) fn source_stream(mut stream: Stream, config: Config, parts: &[SourcePart]) -> (Stream, TraceSource) {
    let (mut source, id) = (TraceSource::starting_with(config), stream.trace_id);
    for part in parts.iter().filter(|part| id.is_none_or(|id| id == part.trace_id)) {
        source.append(&mut stream, config, part.bytes.clone(), part.offset as u64, Join::Restarts);
    }
    (stream, source)
}

/// A recording of trace alone, as a debugger or a probe takes it.
pub(super) fn bare_recording(
    files: &Files,
    path: &Path,
    recorder: Recorder,
    streams: Vec<(Stream, TraceSource)>,
    log: DamageLog,
) -> Recording {
    let (streams, sources): (_, Vec<TraceSource>) = streams.into_iter().unzip();
    let timestamps = sources.iter().any(|source| source.config_at(0).has_timestamps());
    let trace = Trace {
        hardware: Hardware::CoreSight(CoreSightSetup { sources }),
        streams,
        clock: Clock::IDENTITY,
        clock_kind: if timestamps { ClockKind::Ticks } else { ClockKind::None },
        dates_only_starts: false,
        timed: timestamps,
        per_cpu: true,
        snapshot: true,
        traces_kernel: true,
        traces_user: true,
        event: None,
    };
    Recording {
        path: path.to_owned(),
        recorder,
        events: Vec::new(),
        header: Header::default(),
        sideband: Sideband::default(),
        trace: Some(trace),
        images: Vec::new(),
        kcore_dir: None,
        damage: log.finish(),
        files: files.clone(),
    }
}

impl Recording {
    /// Turns ticks into time, for Arm trace that nothing else gives a clock.
    pub fn set_clock_rate(&mut self, hertz: u64) -> Result<(), Error> {
        let refuse =
            |problem: &str, remedy| Error::Invalid { path: self.path.clone(), problem: problem.into(), remedy };
        let is_bare = !self.recorder.records_maps();
        let is_arm = |trace: &&mut Trace| is_bare && matches!(trace.hardware, Hardware::CoreSight(_));
        let Some(trace) = self.trace.as_mut().filter(is_arm) else {
            return Err(refuse("--clock-rate applies only to --raw-etm and to snapshots", "leave it out"));
        };
        if !trace.has_timestamps() {
            return Err(refuse("its registers say that it has no timestamps", "leave out --clock-rate"));
        }
        // The finest scale whose multiplier has 32 bits.
        let scale = |shift| Clock::new(shift, ((1_000_000_000 << shift) + hertz / 2).checked_div(hertz)?, 0);
        trace.clock = (0..=32).rev().find_map(scale).unwrap_or(trace.clock);
        trace.clock_kind = ClockKind::Rated;
        Ok(())
    }
}
