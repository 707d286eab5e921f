//! What a recording says about the machine and the command: its feature sections.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::recording::io::cursor::ByteCursor;
use crate::recording::perf::records::events::EventTable;
use crate::recording::perf::simpleperf::{RecordedFile, read_files};
use crate::recording::{Attr, BuildIdEntry, Bytes, Clock, Tracepoints, limits};

/// The numbers of feature sections: `HEADER_*`.
pub mod feature {
    pub const TRACING_DATA: u8 = 1;
    pub const BUILD_ID: u8 = 2;
    pub const HOSTNAME: u8 = 3;
    pub const OSRELEASE: u8 = 4;
    pub const VERSION: u8 = 5;
    pub const ARCH: u8 = 6;
    pub const NRCPUS: u8 = 7;
    pub const CPUDESC: u8 = 8;
    pub const CPUID: u8 = 9;
    pub const CMDLINE: u8 = 11;
    pub const EVENT_DESC: u8 = 12;
    pub const BRANCH_STACK: u8 = 15;
    pub const PMU_MAPPINGS: u8 = 16;
    pub const GROUP_DESC: u8 = 17;
    pub const AUXTRACE: u8 = 18;
    pub const DIR_FORMAT: u8 = 24;
    pub const COMPRESSED: u8 = 27;
    /// These are simpleperf's.
    pub const FILE: u8 = 128;
    pub const META_INFO: u8 = 129;
    pub const FILE2: u8 = 132;
    pub const ETM_BRANCH_LIST: u8 = 133;
    pub const INIT_MAP: u8 = 134;
}

#[derive(Default)]
pub struct Header {
    /// As `uname -m` prints it.
    pub arch: Option<String>,
    pub cpuid: Option<String>,
    pub cpu_description: Option<String>,
    /// CPUs that are available, online or not.
    pub cpu_count: Option<u32>,
    pub cmdline: Vec<String>,
    pub perf_version: Option<String>,
    pub os_release: Option<String>,
    pub hostname: Option<String>,
    /// The number and name of each PMU.
    pub pmu_mappings: Vec<(u32, String)>,
    pub build_ids: Vec<BuildIdEntry>,
    pub tracepoints: Tracepoints,
    /// The copy of `/proc/kallsyms` that simpleperf puts in a record.
    pub kallsyms: Option<Bytes>,
    /// What simpleperf saved of the traced machine's files, by their paths.
    pub files: FxHashMap<Vec<u8>, Arc<RecordedFile>>,
    /// From the TIME_CONV record.
    pub clock: Option<Clock>,
    /// Whether the recording has the form that perf writes to a pipe.
    pub is_pipe: bool,
    /// Where a perf.data says that its records lie. It is empty in the pipe form.
    pub data: Option<Range<usize>>,
    /// Every section as it was recorded, by its number.
    pub features: BTreeMap<u8, Bytes>,
    /// perf's own records that describe the recording, such as ID_INDEX, THREAD_MAP and TIME_CONV, whole and in order.
    pub tool_records: Vec<Bytes>,
}

impl Header {
    pub fn has_auxtrace(&self) -> bool {
        self.features.contains_key(&feature::AUXTRACE)
    }

    /// Fails with the section's name if it is damaged. What came before the damage is kept.
    pub fn add_feature(&mut self, number: u8, bytes: Bytes, events: &mut EventTable) -> Result<(), &'static str> {
        let mut input = ByteCursor(&bytes);
        let mut string = |field: &mut Option<String>| input.string().map(|text| *field = Some(text));
        let (read, name) = match number {
            feature::HOSTNAME => (string(&mut self.hostname), "host name"),
            feature::OSRELEASE => (string(&mut self.os_release), "kernel version"),
            feature::VERSION => (string(&mut self.perf_version), "perf version"),
            feature::ARCH => (string(&mut self.arch), "architecture"),
            // perf leaves these empty where it cannot tell.
            feature::CPUDESC | feature::CPUID if bytes.is_empty() => (Some(()), ""),
            feature::CPUDESC => (string(&mut self.cpu_description), "CPU description"),
            feature::CPUID => (string(&mut self.cpuid), "CPU model"),
            feature::NRCPUS => (self.read_cpu_count(input), "CPU count"),
            feature::CMDLINE => (self.read_cmdline(input), "command line"),
            feature::PMU_MAPPINGS => (self.read_pmus(input), "list of PMUs"),
            feature::BUILD_ID => (self.read_build_ids(input), "list of build IDs"),
            feature::EVENT_DESC => (read_event_names(input, events), "list of event names"),
            feature::TRACING_DATA => (self.read_tracepoints(input, events), "description of tracepoints"),
            feature::FILE | feature::FILE2 => {
                (read_files(input, number == feature::FILE2, &mut self.files), "list of symbols")
            }
            _ => (Some(()), ""),
        };
        read.ok_or(name)?;
        self.features.insert(number, bytes);
        Ok(())
    }

    fn read_cpu_count(&mut self, mut input: ByteCursor<'_>) -> Option<()> {
        self.cpu_count = Some(input.u32().filter(|&count| count <= limits::CPUS)?);
        Some(())
    }

    fn read_cmdline(&mut self, mut input: ByteCursor<'_>) -> Option<()> {
        self.cmdline = (0..input.u32()?).map(|_| input.string()).collect::<Option<_>>()?;
        Some(())
    }

    fn read_pmus(&mut self, mut input: ByteCursor<'_>) -> Option<()> {
        self.pmu_mappings = (0..input.u32()?).map(|_| Some((input.u32()?, input.string()?))).collect::<Option<_>>()?;
        Some(())
    }

    pub fn read_build_ids(&mut self, mut input: ByteCursor<'_>) -> Option<()> {
        while !input.0.is_empty() {
            self.build_ids.push(BuildIdEntry::read(&mut input)?);
        }
        Some(())
    }

    fn read_tracepoints(&mut self, input: ByteCursor<'_>, events: &mut EventTable) -> Option<()> {
        let read = self.tracepoints.read(input);
        for event in events.events.iter_mut().filter(|event| event.attr.kind == Attr::TRACEPOINT) {
            if let Some(format) = self.tracepoints.get(event.attr.config)
                && event.name == event.attr.default_name()
            {
                event.name.clone_from(&format.name);
            }
        }
        read
    }
}

fn read_event_names(mut input: ByteCursor<'_>, events: &mut EventTable) -> Option<()> {
    let (count, attr_size) = (input.u32()?, input.u32()?);
    for position in 0..count as usize {
        input.take(attr_size.into())?;
        let (id_count, name) = (input.u32()?, input.string()?);
        let owner = match ByteCursor(input.items(id_count.into(), 8)?).u64() {
            Some(id) => events.owner(id),
            None => Some(position).filter(|_| count as usize == events.events.len()),
        };
        if let Some(owner) = owner {
            events.events[owner].name = name;
        }
    }
    Some(())
}
