//! Snapshot folders, as Arm's debuggers and OpenCSD write them: trace buffers, registers and dumps of memory.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use unspool_coresight::{Config, Etm3Registers, Etm4Registers, Profile, Unsupported};

use super::TraceSource;
use super::cores::profile_of_core;
use super::framing::{BufferFormat, PacketFit, list_of_ids};
use super::ini::Ini;
use super::memory::Memories;
use super::raw::{bare_recording, source_stream};
use super::split::SourcePart;
use crate::recording::error::DamageLog;
use crate::recording::io::access::Access;
use crate::recording::{Error, Files, Recorder, Recording, Stream, limits};

const INDEX: &str = "snapshot.ini";

/// The `snapshot.ini` that `path` is or holds.
pub(in crate::recording) fn index_of(path: &Path, files: &Files) -> Option<PathBuf> {
    let is_ini = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ini"));
    Some(if is_ini && !path.is_dir() { path.to_owned() } else { path.join(INDEX) }).filter(|index| files.exists(index))
}

/// A source of instruction trace.
struct SnapshotUnit<'a> {
    /// With its place among the cores.
    core: Option<(u32, &'a Ini)>,
    trace_id: u8,
    config: Config,
}

struct Snapshot {
    metadata: Ini,
    devices: Vec<Ini>,
    /// By their names in lower case.
    device_numbers: HashMap<String, usize>,
}

/// What the buffers so far have held.
struct SnapshotStreams {
    memories: Memories,
    streams: Vec<(Stream, TraceSource)>,
    log: DamageLog,
}

pub(in crate::recording) fn read(path: &Path, index: &Path, files: &Files) -> Result<Recording, Error> {
    let access = Access::beside(index, files);
    if index != path {
        access.admit(INDEX)?;
    }
    let snapshot = Snapshot::open(&Ini::read(index, access)?)?;
    let mut found = SnapshotStreams { memories: Memories::default(), streams: Vec::new(), log: DamageLog::new(index) };
    let (sections, names) = snapshot.buffers()?;
    snapshot.check_names(&names, &mut found.log);
    for section in sections {
        found.add_buffer(&snapshot, section)?;
    }
    let recording = bare_recording(files, path, Recorder::Debugger, found.streams, found.log);
    Ok(Recording { images: found.memories.images, ..recording })
}

impl SnapshotStreams {
    fn add_buffer(&mut self, snapshot: &Snapshot, section: &str) -> Result<(), Error> {
        let name = &snapshot.metadata.need(section, "name")?.value;
        let units = snapshot.units(&name.to_lowercase(), &mut self.log)?;
        let Some(first) = units.first() else { return Ok(()) };
        let configs: Vec<_> = units.iter().map(|unit| unit.config).collect();
        let parts = read_buffer(&snapshot.metadata, section, &configs, first.trace_id)?;
        if let Some(lost) = wrong_ids(name, &units, &parts) {
            self.log.file.clone_from(&snapshot.metadata.path);
            self.log.report_with_remedy(0, lost, "set each source's TRCTRACEIDR or ETMTRACEIDR to the ID that it had");
        }
        for SnapshotUnit { core, trace_id, config } in units {
            let (cpu, buffer) = (core.map(|core| core.0), Some(name.clone()));
            let stream = Stream { cpu, buffer, trace_id: Some(trace_id), ..Stream::default() };
            let (stream, mut source) = source_stream(stream, config, &parts);
            source.memories = self.memories.of_core(core.map(|core| core.1), &mut self.log)?;
            self.streams.push((stream, source));
        }
        Ok(())
    }
}

/// Says so if a source has no trace while the buffer holds some that could be its.
fn wrong_ids(buffer: &str, units: &[SnapshotUnit<'_>], parts: &[SourcePart]) -> Option<String> {
    let idle: Vec<_> = units.iter().filter(|unit| parts.iter().all(|part| part.trace_id != unit.trace_id)).collect();
    let configs: Vec<_> = idle.iter().map(|unit| unit.config).collect();
    // A core may be idle beside an STM or ITM, whose trace makes no packets of a core's.
    let could_be_theirs = |part: &&SourcePart| {
        idle.len() == units.len()
            || matches!(PacketFit::of_start(&part.bytes, &configs), PacketFit { good: 32.., bad: 0, .. })
    };
    let unclaimed = parts.iter().filter(|part| units.iter().all(|unit| unit.trace_id != part.trace_id));
    let held: BTreeSet<u8> = unclaimed.filter(could_be_theirs).map(|part| part.trace_id).collect();
    (!held.is_empty()).then(|| {
        let (stated, held) = (list_of_ids(idle.iter().map(|unit| unit.trace_id)), list_of_ids(held));
        format!("{buffer} holds no trace with the ID {stated}, and that of {held} is skipped, since no source has it")
    })
}

impl Snapshot {
    fn open(index: &Ini) -> Result<Snapshot, Error> {
        let metadata = index.read_named(&index.need("trace", "metadata")?.value)?;
        for (ini, section) in [(index, "device_list"), (&metadata, "source_buffers"), (&metadata, "core_trace_sources")]
        {
            if ini.entries(section).count() > limits::SNAPSHOT_DEVICES {
                return Err(Error::past_limit(&ini.path, 0, limits::SNAPSHOT_DEVICES, "devices"));
            }
        }
        let (mut devices, mut device_numbers, mut bytes) = (Vec::new(), HashMap::new(), 0);
        for entry in index.entries("device_list") {
            let device = index.read_named(&index.filled(entry)?.value)?;
            bytes += device.len;
            if bytes > limits::SNAPSHOT_INI_BYTES {
                return Err(Error::past_limit(&index.path, 0, limits::SNAPSHOT_INI_BYTES, "bytes of ini files"));
            }
            device_numbers.insert(device.need("device", "name")?.value.to_lowercase(), devices.len());
            devices.push(device);
        }
        Ok(Snapshot { metadata, devices, device_numbers })
    }

    /// The sections that describe buffers, and the buffers' names in lower case. No two are the same.
    fn buffers(&self) -> Result<(Vec<&str>, HashSet<String>), Error> {
        let list = self.metadata.need("trace_buffers", "buffers")?;
        let sections: Vec<&str> = list.value.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        if sections.len() > limits::SNAPSHOT_DEVICES {
            return Err(Error::past_limit(&self.metadata.path, 0, limits::SNAPSHOT_DEVICES, "buffers"));
        }
        let mut names = HashSet::new();
        for section in &sections {
            let name = self.metadata.need(section, "name")?;
            if !names.insert(name.value.to_lowercase()) {
                return Err(self.metadata.refuse(name, "two buffers have this name"));
            }
        }
        Ok((sections, names))
    }

    /// Reports the links in the metadata that lead nowhere.
    fn check_names(&self, buffers: &HashSet<String>, log: &mut DamageLog) {
        let is_device = |name: &str| self.device_numbers.contains_key(&name.to_lowercase());
        for entry in self.metadata.entries("source_buffers") {
            if !is_device(&entry.key) {
                self.metadata.skip(entry, "no device has that name", log);
            } else if !buffers.contains(&entry.value.to_lowercase()) {
                self.metadata.skip(entry, "no buffer has that name", log);
            }
        }
        let links = self.metadata.entries("core_trace_sources");
        for entry in links.filter(|entry| is_device(&entry.value) && !is_device(&entry.key)) {
            self.metadata.skip(entry, "no core has that name, so the source has no code", log);
        }
    }

    /// The sources of instruction trace that write to the buffer with this name in lower case.
    fn units(&self, buffer: &str, log: &mut DamageLog) -> Result<Vec<SnapshotUnit<'_>>, Error> {
        let mut units = Vec::new();
        for entry in self.metadata.entries("source_buffers").filter(|entry| entry.value.to_lowercase() == buffer) {
            let Some(&number) = self.device_numbers.get(&entry.key) else { continue };
            let (device, core) = (&self.devices[number], self.core_of(&entry.key));
            match describe(device, core.map_or(Profile::Application, |core| profile(core.1)))? {
                Some((trace_id, Ok(config))) => units.push(SnapshotUnit { core, trace_id, config }),
                Some((_, Err(why))) => {
                    log.file.clone_from(&device.path);
                    log.report_with_remedy(
                        0,
                        format!("the trace of this source is skipped: {why}"),
                        "see docs/coresight.md",
                    );
                }
                None => {}
            }
        }
        units.sort_by_key(|unit| unit.trace_id);
        units.dedup_by_key(|unit| unit.trace_id);
        Ok(units)
    }

    fn core_of(&self, source: &str) -> Option<(u32, &Ini)> {
        let entry = self.metadata.entries("core_trace_sources").find(|entry| entry.value.to_lowercase() == source)?;
        let number = *self.device_numbers.get(&entry.key)?;
        let is_core =
            |device: &&Ini| device.need("device", "class").is_ok_and(|class| class.value.eq_ignore_ascii_case("core"));
        Some((self.devices[..number].iter().filter(is_core).count() as u32, &self.devices[number]))
    }
}

fn profile(core: &Ini) -> Profile {
    core.need("device", "type").ok().and_then(|entry| profile_of_core(&entry.value)).unwrap_or_default()
}

type UnitDescription = (u8, Result<Config, Unsupported>);

/// The trace ID and the configuration of a device, unless it makes no instruction trace.
fn describe(device: &Ini, profile: Profile) -> Result<Option<UnitDescription>, Error> {
    let kind = device.need("device", "type")?.value.to_uppercase();
    let need = |name| Ok::<_, Error>(device.number(device.need("regs", name)?)? as u32);
    let optional = |name, default| if device.need("regs", name).is_ok() { need(name) } else { Ok(default) };
    let (trace_id, config) = if kind.starts_with("ETM4") || kind.starts_with("ETE") {
        let mut registers = Etm4Registers::default();
        (registers.configr, registers.idr0, registers.idr2) = (need("TRCCONFIGR")?, need("TRCIDR0")?, need("TRCIDR2")?);
        registers.idr1 = optional("TRCIDR1", if kind.starts_with("ETE") { 0x4100_fff0 } else { 0x4100_f400 })?;
        (registers.idr8, registers.devarch) = (optional("TRCIDR8", 0)?, optional("TRCDEVARCH", 0)?);
        (need("TRCTRACEIDR")?, Config::etm4(registers, profile))
    } else if ["ETM3", "PTM", "PFT"].iter().any(|prefix| kind.starts_with(prefix)) {
        let mut registers = Etm3Registers::default();
        (registers.cr, registers.idr, registers.ccer) = (need("ETMCR")?, need("ETMIDR")?, need("ETMCCER")?);
        (need("ETMTRACEIDR")?, Config::etm3(registers, profile))
    } else {
        return Ok(None);
    };
    Ok(Some((trace_id as u8 & 0x7f, config)))
}

/// The trace of each source in a buffer. One without frames holds only that of `only_id`.
fn read_buffer(metadata: &Ini, section: &str, configs: &[Config], only_id: u8) -> Result<Vec<SourcePart>, Error> {
    let (name, format) = (metadata.need(section, "file")?, metadata.need(section, "format")?);
    let (path, files) = (metadata.file(&name.value)?, &metadata.access.files);
    if files.exists(&path) && !files.is_file(&path) {
        return Err(metadata.refuse(name, "this is no regular file"));
    }
    let bytes = files.map(&path).map_err(Error::io(&path))?;
    let format = match format.value.to_lowercase().as_str() {
        "source_data" => BufferFormat::Raw,
        "coresight" => BufferFormat::Frames,
        "dstream_coresight" => BufferFormat::Dstream,
        _ => return Err(metadata.refuse(format, "the formats are coresight, dstream_coresight and source_data")),
    };
    format.sources(bytes, configs, only_id).map_err(Error::spool(&path))
}
