//! Recordings on disk, as sideband records and trace streams.

mod amend;
pub mod archive;
mod attr;
mod auxtrace;
mod build_id;
mod bundle;
mod bytes;
mod clock;
mod compressed;
mod coresight;
mod cursor;
mod encode;
mod error;
mod events;
pub mod files;
mod frames;
mod header;
mod image;
mod input;
pub mod kind;
mod layout;
mod limits;
mod overlap;
mod perf_data;
mod probe;
mod pt;
mod raw;
mod record;
mod sample;
mod scan;
mod sideband;
mod starts;
mod streams;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod time;
mod trace;
mod tracepoints;
mod writer;

use std::path::{Path, PathBuf};

pub use attr::{Attr, sample_type};
pub use build_id::{BuildId, BuildIdEntry};
pub use bytes::Bytes;
pub use clock::Clock;
pub use coresight::CoreSightSetup;
pub use cursor::{Cursor, Words};
pub use encode::{NewError, NewSample};
pub use error::{Damage, Error};
pub use events::{Event, Origin};
pub use header::{Header, feature};
pub use image::Image;
pub use probe::Probe;
pub use pt::{AddressFilter, CpuModel, FilterAction, PtSetup, Switches};
pub use raw::RawPt;
pub use record::{Aux, Body, Comm, CpuMode, FileIdentity, Ksymbol, Mmap, Record, Switch, Task, TextPoke};
pub use sample::{BranchEntry, BranchFlags, Sample};
pub use sideband::Sideband;
pub use time::{Moment, Nanos};
pub use trace::{Bound, Hardware, Join, Piece, Stream, Trace};
pub use tracepoints::{Field, Tracepoint, Tracepoints};
pub use writer::{Description, Writer};

pub struct Recording {
    /// As it was given.
    pub path: PathBuf,
    pub events: Vec<Event>,
    pub header: Header,
    pub sideband: Sideband,
    pub trace: Option<Trace>,
    /// The code of a trace that has no MMAP records.
    pub images: Vec<Image>,
    /// The copy of the kernel that `perf record --kcore` made.
    pub kcore_dir: Option<PathBuf>,
    /// What could not be read.
    pub damage: Vec<Damage>,
}

impl Recording {
    /// Opens a perf.data file or directory, an LLDB bundle, a CoreSight snapshot or an archive of one.
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Recording, Error> {
        let Some(archive) = archive::Archive::open(path)? else { return Recording::open_unpacked(path) };
        let mut recording = Recording::open_unpacked(&archive.recording)?;
        recording.damage.splice(0..0, archive.damage);
        Ok(recording)
    }

    fn open_unpacked(path: &Path) -> Result<Recording, Error> {
        if let Some(index) = coresight::snapshot::index_of(path) {
            return coresight::snapshot::read(path, &index);
        }
        let input = input::Input::open(path)?;
        if bundle::is_bundle(&input.main) { bundle::read(path, &input.main) } else { perf_data::read(path, input) }
    }

    /// Takes the trace's timestamps for readings of perf's clock, where the recording does not say that they are.
    pub fn trust_timestamps(&mut self) {
        if let Some(trace) = &mut self.trace {
            trace.timed |= trace.has_time() && self.sideband.is_timed();
        }
    }

    /// Decodes the trace as if it had no time.
    pub fn ignore_timestamps(&mut self) {
        let Some(trace) = &mut self.trace else { return };
        trace.timed = false;
        if let Hardware::CoreSight(setup) = &mut trace.hardware {
            setup.timestamps = false;
        }
    }

    /// Makes each of `times` start a new moment, for changes that no record tells of. Later moments move up.
    pub fn add_moments(&mut self, mut times: Vec<Nanos>) {
        if times.is_empty() || !self.sideband.is_timed() {
            return;
        }
        times.sort_unstable();
        times.dedup();
        for stream in self.trace.iter_mut().flat_map(|trace| &mut trace.streams) {
            let bounds = stream.bounds.iter_mut();
            for moment in bounds.flat_map(|Bound { moment, since, .. }| [since, moment]) {
                let index = moment.0 as usize;
                let end = if index < self.sideband.len() { self.sideband.time(index) } else { Nanos(u64::MAX) };
                moment.0 = moment.0.saturating_add(times.partition_point(|&time| time < end) as u32);
            }
        }
        self.sideband.add_placeholders(&times);
    }

    /// The format of a sample's raw data, if its event is a tracepoint.
    pub fn tracepoint(&self, origin: &Origin) -> Option<&Tracepoint> {
        let attr = &self.events.get(origin.event?)?.attr;
        self.header.tracepoints.get(attr.config).filter(|_| attr.kind == Attr::TRACEPOINT)
    }

    /// For a sample of `sched:sched_switch`, the thread that runs next.
    pub fn switched_to(&self, record: &Record<'_>) -> Option<i32> {
        let Body::Sample(sample) = &record.body else { return None };
        let format = self.tracepoint(&record.origin).filter(|format| format.name == "sched:sched_switch")?;
        Some(format.field("next_pid")?.integer(sample.raw)? as i32)
    }
}
