//! The feature sections, which describe the machine and the recording.

use super::events::{ATTR_SIZE, Events};
use super::records::{Kind, MISC_USER, framed};
use crate::common::bytes::Bytes;

const NAME_ALIGNMENT: usize = 64;
const BUILD_ID_FIELD: usize = 20;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    BuildId = 2,
    Hostname = 3,
    OsRelease = 4,
    Version = 5,
    Arch = 6,
    NrCpus = 7,
    CpuDesc = 8,
    CpuId = 9,
    TotalMem = 10,
    Cmdline = 11,
    EventDesc = 12,
    PmuMappings = 16,
    Auxtrace = 18,
    /// perf 6.1 ends the features of a pipe with the first number that it does not know.
    End = 32,
}

/// The sections that a recording can do without.
pub struct Host {
    pub perf_version: &'static str,
    pub cpu_description: &'static str,
    pub cpu_id: &'static str,
    pub memory_kib: u64,
}

pub struct Features<'a> {
    pub hostname: &'a str,
    pub os_release: &'a str,
    pub arch: &'a str,
    pub cpus: u32,
    pub host: Option<Host>,
    pub command: Vec<&'a str>,
    pub pmus: &'a [(u32, &'a str)],
    /// The path and build ID of each mapped file.
    pub files: Vec<(&'a str, &'a [u8])>,
}

fn with_string(bytes: Bytes, text: &str) -> Bytes {
    let field = Bytes::new().text(text, NAME_ALIGNMENT);
    bytes.u32s(&[field.len() as u32]).raw(&field.0)
}

fn string(text: &str) -> Bytes {
    with_string(Bytes::new(), text)
}

fn counted(count: usize) -> Bytes {
    Bytes::new().u32s(&[count as u32])
}

impl Features<'_> {
    /// The sections that both a file and a pipe have, in the order of their numbers.
    pub(super) fn sections(&self, events: &Events) -> Vec<(Feature, Bytes)> {
        let command = self.command.iter().copied().fold(counted(self.command.len()), with_string);
        let add_pmu = |bytes: Bytes, &(pmu, name): &(u32, &str)| with_string(bytes.u32s(&[pmu]), name);
        let mut sections = vec![
            (Feature::Hostname, string(self.hostname)),
            (Feature::OsRelease, string(self.os_release)),
            (Feature::Arch, string(self.arch)),
            (Feature::NrCpus, Bytes::new().u32s(&[self.cpus, self.cpus])),
            (Feature::Cmdline, command),
            (Feature::EventDesc, event_descriptions(events)),
            (Feature::PmuMappings, self.pmus.iter().fold(counted(self.pmus.len()), add_pmu)),
        ];
        if let Some(host) = &self.host {
            sections.extend([
                (Feature::Version, string(host.perf_version)),
                (Feature::CpuDesc, string(host.cpu_description)),
                (Feature::CpuId, string(host.cpu_id)),
                (Feature::TotalMem, Bytes::new().u64s(&[host.memory_kib])),
            ]);
        }
        sections.sort_by_key(|(feature, _)| *feature);
        sections
    }

    /// Each file once, unless none has a build ID that fits.
    pub(super) fn build_ids(&self) -> Option<Bytes> {
        let mut seen = std::collections::HashSet::new();
        let mut section = Bytes::new();
        for &(path, id) in &self.files {
            if (1..=BUILD_ID_FIELD).contains(&id.len()) && seen.insert(path) {
                let id = Bytes::new().raw(id).align(BUILD_ID_FIELD).u32s(&[id.len() as u32]);
                let host_pid = u32::MAX;
                let body = Bytes::new().u32s(&[host_pid]).raw(&id.0).text(path, NAME_ALIGNMENT);
                section = section.raw(&framed(Kind::Untyped, MISC_BUILD_ID_SIZE | MISC_USER, &body));
            }
        }
        (!seen.is_empty()).then_some(section)
    }
}

fn event_descriptions(events: &Events) -> Bytes {
    events.list.iter().enumerate().fold(counted(events.list.len()).u32s(&[ATTR_SIZE]), |bytes, (index, event)| {
        let bytes = bytes.raw(&events.attr(event).0).u32s(&[events.rings.len() as u32]);
        with_string(bytes, &event.name).u64s(&events.ids(index))
    })
}
