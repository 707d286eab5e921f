//! Snapshot folders, as Arm's debuggers and OpenCSD write them: trace buffers, registers and dumps of memory.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use unspool_coresight::{Config, Etm3Registers, Etm4Registers, Profile, Unsupported, frames};

use super::ini::Ini;
use super::memory::Memories;
use super::split::{Part, split};
use super::{CoreSightSetup, Source};
use crate::recording::error::DamageLog;
use crate::recording::{Bytes, Clock, Error, Hardware, Header, Join, Recording, Sideband, Stream, Trace, limits};

const INDEX: &str = "snapshot.ini";
/// A DSTREAM probe ends each block of its capture with 8 bytes of its own.
const DSTREAM_BLOCK: usize = 512;
const DSTREAM_DATA: usize = DSTREAM_BLOCK - 8;

/// The `snapshot.ini` that `path` is or holds.
pub(in crate::recording) fn index_of(path: &Path) -> Option<PathBuf> {
    let is_ini = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ini"));
    Some(if is_ini && !path.is_dir() { path.to_owned() } else { path.join(INDEX) }).filter(|index| index.exists())
}

/// A source of instruction trace.
struct Unit<'a> {
    device: &'a Ini,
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
    log: DamageLog,
}

pub(in crate::recording) fn read(path: &Path, index: &Path) -> Result<Recording, Error> {
    let mut snapshot = Snapshot::open(&Ini::read(index)?)?;
    let (mut memories, mut streams, mut sources) = (Memories::default(), Vec::new(), Vec::new());
    let mut refusals = Vec::new();
    let metadata = &snapshot.metadata;
    for section in
        metadata.need("trace_buffers", "buffers")?.value.split(',').map(str::trim).filter(|name| !name.is_empty())
    {
        let name = &metadata.need(section, "name")?.value;
        let units = snapshot.units(name, &mut refusals)?;
        let Some(first) = units.first() else { continue };
        let parts = read_buffer(metadata, section, first.trace_id)?;
        for Unit { core, trace_id, config, device } in units {
            let (cpu, buffer) = (core.map(|core| core.0), Some(name.clone()));
            let mut stream = Stream { cpu, buffer, trace_id: Some(trace_id), ..Stream::default() };
            let mut source = Source::starting_with(config);
            source.memories = memories.of_core(core.map(|core| core.1))?;
            for part in parts.iter().filter(|part| part.trace_id == trace_id) {
                source.append(&mut stream, config, part.bytes.clone(), part.offset as u64, Join::Restarts);
            }
            if streams.len() == limits::SNAPSHOT_DEVICES {
                return Err(Error::past_limit(&device.path, 0, limits::SNAPSHOT_DEVICES, "trace sources"));
            }
            streams.push(stream);
            sources.push(source);
        }
    }
    for (file, why) in refusals {
        snapshot.log.file = file;
        snapshot.log.report_with_remedy(
            0,
            format!("the trace of this source is skipped: {why}"),
            "see docs/coresight.md",
        );
    }
    let timestamps = sources.iter().any(|source| source.config_at(0).has_timestamps());
    let trace = Trace {
        hardware: Hardware::CoreSight(CoreSightSetup { sources, timestamps, code_is_dumped: true }),
        streams,
        clock: Clock::IDENTITY,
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
        images: memories.images,
        kcore_dir: None,
        damage: snapshot.log.finish(),
    })
}

impl Snapshot {
    fn open(index: &Ini) -> Result<Snapshot, Error> {
        if index.entries("device_list").count() > limits::SNAPSHOT_DEVICES {
            return Err(Error::past_limit(&index.path, 0, limits::SNAPSHOT_DEVICES, "devices"));
        }
        let metadata = Ini::read(&index.file(&index.need("trace", "metadata")?.value))?;
        let devices = index.entries("device_list").map(|entry| Ini::read(&index.file(&entry.value)));
        let devices: Vec<Ini> = devices.collect::<Result<_, _>>()?;
        let names = devices.iter().map(|device| Ok(device.need("device", "name")?.value.to_lowercase()));
        let device_numbers = names.zip(0..).map(|(name, number)| Ok((name?, number))).collect::<Result<_, Error>>()?;
        Ok(Snapshot { metadata, devices, device_numbers, log: DamageLog::new(&index.path) })
    }

    /// The sources of instruction trace that write to a buffer.
    fn units(&self, buffer: &str, refusals: &mut Vec<(PathBuf, Unsupported)>) -> Result<Vec<Unit<'_>>, Error> {
        let mut units = Vec::new();
        for entry in self.metadata.entries("source_buffers").filter(|entry| entry.value.eq_ignore_ascii_case(buffer)) {
            // A snapshot may leave out some of the devices that its metadata lists.
            let Some(&number) = self.device_numbers.get(&entry.key) else { continue };
            let (device, core) = (&self.devices[number], self.core_of(&entry.key));
            match describe(device, core.map_or(Profile::Application, |core| profile(core.1)))? {
                Some((trace_id, Ok(config))) => units.push(Unit { device, core, trace_id, config }),
                Some((_, Err(why))) => refusals.push((device.path.clone(), why)),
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

type Description = (u8, Result<Config, Unsupported>);

/// The trace ID and the configuration of a device, unless it makes no instruction trace.
fn describe(device: &Ini, profile: Profile) -> Result<Option<Description>, Error> {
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
fn read_buffer(metadata: &Ini, section: &str, only_id: u8) -> Result<Vec<Part>, Error> {
    let (name, format) = (metadata.need(section, "file")?, metadata.need(section, "format")?);
    let path = metadata.file(&name.value);
    if !path.metadata().map_err(Error::io(&path))?.is_file() {
        return Err(metadata.refuse(name, "this is no regular file"));
    }
    let bytes = File::open(&path).and_then(|file| Bytes::map(&file)).map_err(Error::io(&path))?;
    let frames = match format.value.to_lowercase().as_str() {
        "source_data" if bytes.is_empty() => return Ok(Vec::new()),
        "source_data" => return Ok(vec![Part { buffer: 0, offset: 0, trace_id: only_id, bytes }]),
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
