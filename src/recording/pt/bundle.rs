//! LLDB's trace bundles: a JSON file that names raw Intel PT traces, context switches and modules.

use std::path::Path;

use encoding_rs::UTF_8;
use serde_json::Value;
use unspool_flow::Address;

use super::raw::{any_setup, bare_recording, bare_trace, whole_stream};
use crate::recording::error::DamageLog;
use crate::recording::image::CodeFile;
use crate::recording::io::access::Access;
use crate::recording::io::cursor::ByteCursor;
use crate::recording::io::input::InputFile;
use crate::recording::perf::file::layout::MAGIC;
use crate::recording::perf::records::kind;
use crate::recording::perf::write::encode::{Put, record};
use crate::recording::{
    BuildId, Clock, ClockKind, CpuModel, Error, Files, Image, Recorder, Recording, Stream, Switches, Trace, limits, pt,
};

const SEE_SCHEMA: &str = "`trace schema intel-pt` in LLDB shows what a bundle holds";
/// Where an x86-64 kernel lies without KASLR.
const KERNEL_START: u64 = 0xffff_ffff_8100_0000;

pub fn is_bundle(file: &InputFile) -> bool {
    let is_named_so = file.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    !file.bytes.starts_with(MAGIC)
        && (is_named_so || UTF_8.decode(&file.bytes.slice(0..256)).0.trim_start().starts_with('{'))
}

/// A value, and where it is in the file.
#[derive(Clone)]
struct JsonNode<'a> {
    value: &'a Value,
    name: String,
    file: &'a Path,
}

impl<'a> JsonNode<'a> {
    fn get(&self, key: &str) -> JsonNode<'a> {
        let name = if self.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.name) };
        JsonNode { value: &self.value[key], name, file: self.file }
    }

    fn optional(self) -> Option<JsonNode<'a>> {
        (!self.value.is_null()).then_some(self)
    }

    fn invalid(&self, expected: &str) -> Error {
        Error::Invalid {
            path: self.file.to_owned(),
            problem: format!("`{}` must be {expected}", self.name),
            remedy: SEE_SCHEMA,
        }
    }

    /// None if the list is absent.
    fn items(&self) -> Result<impl Iterator<Item = JsonNode<'a>> + use<'a>, Error> {
        let items =
            if self.value.is_null() { &[][..] } else { self.value.as_array().ok_or_else(|| self.invalid("a list"))? };
        let (name, file) = (self.name.clone(), self.file);
        Ok(items.iter().enumerate().map(move |(index, value)| JsonNode {
            value,
            name: format!("{name}[{index}]"),
            file,
        }))
    }

    fn number<T: TryFrom<u64>>(&self) -> Result<T, Error> {
        let number = self.value.as_u64().or_else(|| pt::number(self.value.as_str()?));
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| self.invalid("a whole number within its range"))
    }

    /// As it is written, which may be relative to the bundle.
    fn path(&self) -> Result<&'a Path, Error> {
        self.value.as_str().map(Path::new).ok_or_else(|| self.invalid("a path"))
    }
}

struct BundleReader {
    access: Access,
    streams: Vec<Stream>,
    images: Vec<Image>,
    records: Vec<u8>,
    per_cpu: bool,
    log: DamageLog,
}

pub fn read(path: &Path, file: &InputFile, files: &Files) -> Result<Recording, Error> {
    if file.bytes.len() > limits::BUNDLE_BYTES {
        return Err(Error::past_limit(&file.path, 0, limits::BUNDLE_BYTES, "bytes in a bundle's description"));
    }
    let invalid = |error| Error::Invalid {
        path: file.path.clone(),
        problem: format!("it is not JSON: {error}"),
        remedy: SEE_SCHEMA,
    };
    let json: Value = serde_json::from_str(&UTF_8.decode(&file.bytes).0).map_err(invalid)?;
    let root = JsonNode { value: &json, name: String::new(), file: &file.path };
    if !root.get("type").value.as_str().is_some_and(|name| name.eq_ignore_ascii_case("intel-pt")) {
        return Err(root.get("type").invalid("\"intel-pt\""));
    }
    let cpu = root.get("cpuInfo");
    let (family, model, stepping) =
        (cpu.get("family").number()?, cpu.get("model").number()?, cpu.get("stepping").number()?);
    let mut setup = any_setup(Some(CpuModel { family, model, stepping }));
    let (cpus, kernel) = (root.get("cpus"), root.get("kernel").optional());
    let per_cpu = !cpus.value.is_null();
    let clock = root.get("tscPerfZeroConversion");
    let clock = if per_cpu || !clock.value.is_null() { Some(read_clock(&clock)?) } else { None };
    clock.inspect(|&clock| setup.derive_ratio(clock));
    setup.switches = if per_cpu { Switches::CpuWide } else { Switches::None };

    let mut reader = BundleReader {
        access: Access::beside(&file.path, files),
        streams: Vec::new(),
        images: Vec::new(),
        records: Vec::new(),
        per_cpu,
        log: DamageLog::new(&file.path),
    };
    root.get("processes").items()?.try_for_each(|process| reader.process(&process))?;
    cpus.items()?.try_for_each(|cpu| reader.cpu(&cpu))?;
    if let Some(kernel) = &kernel {
        let start = kernel.get("loadAddress").optional().map_or(Ok(KERNEL_START), |address| address.number())?;
        reader.module(kernel.get("file").path()?, None, Address(start), None);
    }
    if reader.streams.is_empty() {
        return Err(root
            .get("processes")
            .invalid("a list of processes whose threads have an `iptTrace`, unless there are `cpus`"));
    }
    let trace = bare_trace(setup, reader.streams, clock.map(|clock| (clock, ClockKind::Perf)));
    let trace =
        Trace { timed: per_cpu, per_cpu, traces_kernel: kernel.is_some(), traces_user: kernel.is_none(), ..trace };
    Ok(Recording {
        recorder: Recorder::Lldb,
        images: reader.images,
        damage: reader.log.finish(),
        ..bare_recording(files, path, trace, reader.records)
    })
}

fn read_clock(node: &JsonNode<'_>) -> Result<Clock, Error> {
    let clock =
        Clock::new(node.get("timeShift").number()?, node.get("timeMult").number()?, node.get("timeZero").number()?);
    clock.ok_or_else(|| {
        node.invalid("a conversion whose shift is at most 32 and whose multiplier has 32 bits and is not 0")
    })
}

impl BundleReader {
    fn open(&self, name: &JsonNode<'_>) -> Result<InputFile, Error> {
        InputFile::open_regular(&self.access.files, &self.access.admit(name.path()?)?)
    }

    fn process(&mut self, process: &JsonNode<'_>) -> Result<(), Error> {
        let pid: i32 = process.get("pid").number()?;
        let mut program = None;
        for module in process.get("modules").items()? {
            let path = module.get("file").optional().unwrap_or_else(|| module.get("systemPath")).path()?;
            let id = module.get("uuid").value.as_str().and_then(build_id_of_uuid);
            self.module(path, Some(pid), Address(module.get("loadAddress").number()?), id);
            program.get_or_insert(path);
        }
        let name = program.and_then(Path::file_name).unwrap_or_default().as_encoded_bytes();
        for thread in process.get("threads").items()? {
            let tid: i32 = thread.get("tid").number()?;
            // A COMM record puts the thread in its process.
            record(&mut self.records, kind::COMM, 0, |out| {
                out.halves(pid as u32, tid as u32);
                out.text(&name[..name.len().min(15)]);
                out.pad();
                out.halves(pid as u32, tid as u32);
                out.words(if self.per_cpu { &[0, 0] } else { &[] });
            });
            if !self.per_cpu {
                let trace = self.open(&thread.get("iptTrace"))?;
                self.streams.push(whole_stream(trace, None, Some(tid)));
            }
        }
        Ok(())
    }

    /// A module that cannot be used costs only the trace that runs in it.
    fn module(&mut self, path: &Path, pid: Option<i32>, start: Address, id: Option<BuildId>) {
        let problem = match self
            .access
            .admit_code(path, id.as_ref())
            .and_then(|path| CodeFile::open(&self.access.files, &path)?.whole())
        {
            Ok(file) if id.is_none() || id == file.build_id => {
                return self.images.extend(file.place(pid, start));
            }
            Ok(_) => format!("the build ID of {} is not its `uuid`", path.display()),
            Err(error) => error.to_string(),
        };
        self.log.report_with_remedy(
            0,
            format!("a module is left out: {problem}"),
            "set its `file` to the binary that ran",
        );
    }

    fn cpu(&mut self, cpu: &JsonNode<'_>) -> Result<(), Error> {
        let id = cpu.get("id").number()?;
        self.streams.push(whole_stream(self.open(&cpu.get("iptTrace"))?, Some(id), None));
        let switches = self.open(&cpu.get("contextSwitchTrace"))?;
        let mut rest = ByteCursor(&switches.bytes);
        while !rest.0.is_empty() {
            let offset = (switches.bytes.len() - rest.0.len()) as u64;
            if self.copy_switch(&mut rest, id).is_none() {
                let bundle = std::mem::replace(&mut self.log.file, switches.path);
                self.log.report(offset, "a record is damaged, and the context switches from it on are lost");
                self.log.file = bundle;
                break;
            }
        }
        Ok(())
    }

    /// These records end with a thread and a time. The copy also has the CPU.
    fn copy_switch(&mut self, input: &mut ByteCursor<'_>, cpu: u32) -> Option<()> {
        let (kind, misc, size) = (input.u32()?, input.u16()?, input.u16()?);
        let mut body = ByteCursor(input.take(size.checked_sub(8)?.into())?);
        let len = match kind {
            kind::SWITCH_CPU_WIDE => 24,
            kind::LOST => 32,
            _ => return Some(()),
        };
        let body = body.take(len)?;
        record(&mut self.records, kind, misc, |out| {
            out.extend(body);
            out.words(&[cpu.into()]);
        });
        Some(())
    }
}

/// LLDB makes a UUID of four bytes from a checksum where a file has no build ID.
fn build_id_of_uuid(uuid: &str) -> Option<BuildId> {
    let digits: Vec<u32> =
        uuid.chars().filter(|&letter| letter != '-').map(|letter| letter.to_digit(16)).collect::<Option<_>>()?;
    let bytes: Vec<u8> = digits.chunks_exact(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect();
    (bytes.len() >= 8).then(|| BuildId::new(&bytes))
}
