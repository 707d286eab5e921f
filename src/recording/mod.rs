//! Recordings on disk, as sideband records and trace streams.

mod build_id;
mod clock;
mod coresight;
mod error;
mod fit;
mod image;
mod io;
mod limits;
mod perf;
mod pt;
mod recorder;
mod sideband;
mod starts;
mod streams;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod time;
mod timing;
mod trace;
mod turns;

use std::path::{Path, PathBuf};

pub use self::build_id::{BuildId, BuildIdEntry};
pub use self::clock::{Clock, ClockKind};
pub use self::coresight::{BufferFormat, CoreSightSetup, RawEtm, UnitRegisters, profile_of_core};
pub use self::error::{Damage, Error};
pub use self::image::{GivenImage, Image, ImageKind};
pub use self::io::bytes::Bytes;
pub use self::io::cursor::{ByteCursor, Words};
pub use self::io::files::Files;
pub use self::io::{access, archive, files};
pub use self::perf::file::header::{Header, feature};
pub use self::perf::file::tracepoints::{Field, Tracepoint, Tracepoints};
pub use self::perf::probe::Probe;
pub use self::perf::records::attr::{Attr, sample_type};
pub use self::perf::records::events::{Event, Origin};
pub use self::perf::records::kind;
pub use self::perf::records::record::{
    Aux, Body, Comm, CpuMode, FileIdentity, Ksymbol, Mmap, Record, Switch, TaskRecord, TextPoke,
};
pub use self::perf::records::sample::{BranchEntry, BranchFlags, RecordedSample};
pub use self::perf::simpleperf::RecordedFile;
pub use self::perf::write::encode::{NewError, NewSample};
pub use self::perf::write::writer::{FileDescription, Writer};
pub use self::pt::raw::RawPt;
pub use self::pt::{AddressFilter, CpuModel, FilterAction, PtSetup, Switches};
pub use self::recorder::Recorder;
pub use self::sideband::Sideband;
pub use self::time::{Nanos, SidebandIndex};
pub use self::timing::ClockStep;
pub use self::trace::{Bound, Hardware, Join, Piece, Stream, Trace};

pub struct Recording {
    /// As it was given.
    pub path: PathBuf,
    pub recorder: Recorder,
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
    /// What it was read from. Its code is read through them too.
    pub files: Files,
}

impl Recording {
    /// Opens a perf.data file or directory, an LLDB bundle, a CoreSight snapshot or an archive of one.
    /// A file may be compressed, and `-` is standard input. Its files may also lie in the folders that the user `named`.
    pub fn open(path: &Path, named: &[PathBuf]) -> Result<Recording, Error> {
        Recording::open_among(path, &Files::new(named))
    }

    /// The same, with its files read through `files`.
    pub fn open_among(path: &Path, files: &Files) -> Result<Recording, Error> {
        let plain = io::plain::PlainInput::open(path, files)?;
        let (path, damage) = match archive::Archive::open(&plain.path, files)? {
            Some(archive) => (archive.recording, archive.damage),
            None => (plain.path, None),
        };
        let mut recording = Recording::open_unpacked(&path, files)?;
        recording.damage.splice(0..0, plain.damage.into_iter().chain(damage));
        Ok(recording)
    }

    fn open_unpacked(path: &Path, files: &Files) -> Result<Recording, Error> {
        if let Some(index) = coresight::snapshot::index_of(path, files) {
            return coresight::snapshot::read(path, &index, files);
        }
        let input = io::input::Input::open(path, files)?;
        if pt::bundle::is_bundle(&input.main) {
            pt::bundle::read(path, &input.main, files)
        } else {
            perf::read(path, input, files)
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
