//! Snapshot folders, as Arm's debuggers and OpenCSD write them: trace buffers, registers and dumps of memory.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use unspool_coresight::{Config, Etm3Registers, Etm4Registers, Profile, Unsupported, frames};

use super::ini::Ini;
use super::memory::Memories;
use super::split::{SourcePart, split};
use super::{CoreSightSetup, TraceSource};
use crate::recording::error::DamageLog;
use crate::recording::io::access::Access;
use crate::recording::{
    Clock, ClockKind, Error, Files, Hardware, Header, Join, Recording, Sideband, Stream, Trace, limits,
};

const INDEX: &str = "snapshot.ini";
/// A DSTREAM probe ends each block of its capture with 8 bytes of its own.
const DSTREAM_BLOCK: usize = 512;
const DSTREAM_DATA: usize = DSTREAM_BLOCK - 8;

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
    let (streams, sources): (_, Vec<TraceSource>) = found.streams.into_iter().unzip();
    let timestamps = sources.iter().any(|source| source.config_at(0).has_timestamps());
    let trace = Trace {
        hardware: Hardware::CoreSight(CoreSightSetup { sources }),
        streams,
        clock: Clock::IDENTITY,
        clock_kind: if timestamps { ClockKind::Ticks } else { ClockKind::None },
        timed: timestamps,
        per_cpu: true,
        snapshot: true,
        traces_kernel: true,
        traces_user: true,
        event: None,
    };
    Ok(Recording {
        path: path.to_owned(),
        events: Vec::new(),
        header: Header::default(),
        sideband: Sideband::default(),
        trace: Some(trace),
        images: found.memories.images,
        kcore_dir: None,
        damage: found.log.finish(),
        files: files.clone(),
    })
}

impl SnapshotStreams {
    fn add_buffer(&mut self, snapshot: &Snapshot, section: &str) -> Result<(), Error> {
        let name = &snapshot.metadata.need(section, "name")?.value;
        let units = snapshot.units(&name.to_lowercase(), &mut self.log)?;
        let Some(first) = units.first() else { return Ok(()) };
        let parts = read_buffer(&snapshot.metadata, section, first.trace_id)?;
        for SnapshotUnit { core, trace_id, config } in units {
            let (cpu, buffer) = (core.map(|core| core.0), Some(name.clone()));
            let mut stream = Stream { cpu, buffer, trace_id: Some(trace_id), ..Stream::default() };
            let mut source = TraceSource::starting_with(config);
            source.memories = self.memories.of_core(core.map(|core| core.1), &mut self.log)?;
            for part in parts.iter().filter(|part| part.trace_id == trace_id) {
                source.append(&mut stream, config, part.bytes.clone(), part.offset as u64, Join::Restarts);
            }
            self.streams.push((stream, source));
        }
        Ok(())
    }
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
    let name = core.need("device", "type").map_or(String::new(), |entry| entry.value.to_lowercase());
    match name.strip_prefix("cortex-m") {
        Some("0" | "0+" | "1" | "3" | "4" | "7") => Profile::MicrocontrollerV7,
        Some(_) => Profile::MicrocontrollerV8,
        None if name == "armv7-m" => Profile::MicrocontrollerV7,
        None if name.starts_with("armv") && name.contains("-m") => Profile::MicrocontrollerV8,
        None => Profile::Application,
    }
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
fn read_buffer(metadata: &Ini, section: &str, only_id: u8) -> Result<Vec<SourcePart>, Error> {
    let (name, format) = (metadata.need(section, "file")?, metadata.need(section, "format")?);
    let (path, files) = (metadata.file(&name.value)?, &metadata.access.files);
    if files.exists(&path) && !files.is_file(&path) {
        return Err(metadata.refuse(name, "this is no regular file"));
    }
    let bytes = files.map(&path).map_err(Error::io(&path))?;
    let frames = match format.value.to_lowercase().as_str() {
        "source_data" if bytes.is_empty() => return Ok(Vec::new()),
        "source_data" => return Ok(vec![SourcePart { buffer: 0, offset: 0, trace_id: only_id, bytes }]),
        "coresight" if frames::is_from_port(&bytes) => frames::from_port(&bytes).into(),
        "coresight" => bytes,
        "dstream_coresight" => {
            let blocks = bytes.chunks(DSTREAM_BLOCK).flat_map(|block| &block[..block.len().min(DSTREAM_DATA)]);
            frames::from_port(&blocks.copied().collect::<Vec<u8>>()).into()
        }
        _ => return Err(metadata.refuse(format, "the formats are coresight, dstream_coresight and source_data")),
    };
    split(&[frames]).map_err(Error::spool(&path))
}
