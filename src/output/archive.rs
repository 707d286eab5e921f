//! Packs a recording, with the files that its trace and samples touch, in a tar file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use tar::{EntryType, Header};
use unspool_flow::{Address, Cause};

use crate::analysis::{EdgeCounts, Filter, Stamp, WHOLE_FILE};
use crate::decode::{Selection, Session, Stretch};
use crate::dso::{ArchivePlace, Packed};
use crate::machine::{DsoId, Location};
use crate::recording::archive::place;
use crate::recording::{Bytes, Files, Recording, access};
use crate::synth::{Itrace, Sample, Samples, Synth};

/// Pages are given back after each part of this size, so that memory does not grow with the recording.
const PART_BYTES: usize = 8 << 20;

/// What an archive is to hold, in order.
#[derive(Default)]
pub struct Contents {
    files: Vec<(PathBuf, Bytes)>,
    names: BTreeSet<PathBuf>,
    /// Each entry of `.build-id`, and the folder that it leads to from the top of the cache.
    links: BTreeMap<PathBuf, PathBuf>,
    /// The files that are not by their content what they should be.
    pub left_out: Vec<PathBuf>,
}

impl Contents {
    /// Takes the files that were read to open the recording, so no code may have been looked for yet. They come first:
    /// a cut archive can be made up for with code from elsewhere, but not with trace.
    pub fn of_recording(recording: &Recording) -> Result<Contents> {
        let mut contents = Contents::default();
        let (path, files) = (&recording.path, &recording.files);
        let read = files.mapped();
        let is_folder = files.is_folder(path);
        if !read.values().any(|bytes| bytes.starts_with(b"PERFILE2")) {
            let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
            for (file, bytes) in read {
                let index = if recording.events.is_empty() { "snapshot.ini" } else { "trace.json" };
                let name = if file == *path { Path::new(index) } else { name_below(folder, &file)? };
                let is_description = (name == Path::new(index) || name.extension().is_some_and(|end| end == "ini"))
                    && !recording.images.iter().any(|image| image.path == file);
                if is_text(&bytes) && !is_description {
                    contents.left_out.push(file);
                } else {
                    contents.add(Path::new(place::FOLDER).join(name), bytes);
                }
            }
        } else if is_folder {
            let copies = contents.kernel_copies(files, path)?;
            for (file, bytes) in read.into_iter().chain(copies) {
                contents.add(Path::new(place::PERF_DATA).join(name_below(path, &file)?), bytes);
            }
        } else {
            read.into_values().for_each(|bytes| contents.add(place::PERF_DATA.into(), bytes));
        }
        Ok(contents)
    }

    fn add(&mut self, name: PathBuf, bytes: Bytes) {
        if self.names.insert(name.clone()) {
            self.files.push((name, bytes));
        }
    }

    /// Decodes the trace to learn which files it needs.
    pub fn add_code(&mut self, session: &Session, with_sources: bool) {
        let (touched, sampled) = touched_files(session, with_sources);
        let dsos = session.machine.dsos();
        let touches_kernel = touched.iter().any(|&id| session.machine.dso(id).is_kernel());
        // Even a jitdump file that is never entered says what lies where, and a module is linked against its kernel.
        let needed = dsos.iter().zip(0..).filter(|(dso, index)| {
            touched.contains(&DsoId(*index)) || dso.is_jit_dump() || touches_kernel && dso.is_kernel_proper()
        });
        for dso in needed.map(|(dso, _)| dso) {
            let copy = dso.found_at().filter(|_| dso.is_kernel_proper());
            if !copy.is_some_and(|copy| copy.starts_with(&session.recording.path)) {
                dso.packed().into_iter().for_each(|packed| self.add_packed(packed));
            }
            self.left_out.extend(dso.found_at().filter(|_| dso.is_unfit_to_pack()).map(Path::to_owned));
        }
        if with_sources {
            self.add_sources(session, sampled);
        }
    }

    /// Adds the files that hold the lines of the instructions that ran, and those of `sampled`.
    fn add_sources(&mut self, session: &Session, sampled: FxHashSet<Location>) {
        let counts = EdgeCounts::new(session, &Filter::default());
        let ran = counts.files.iter().flat_map(|(&dso, file)| {
            file.instructions(WHOLE_FILE).into_iter().map(move |ran| Location { dso, offset: ran.offset })
        });
        let file_of = |at: Location| Some((at.dso, session.machine.dso(at.dso).line(at.offset)?.file));
        let paths: BTreeSet<_> = ran.chain(sampled).filter_map(file_of).collect();
        for (dso, path) in paths {
            let packed = session.machine.dso(dso).packed_source(&session.sources, &path);
            packed.into_iter().for_each(|packed| self.add_packed(packed));
        }
    }

    /// What `perf record --kcore` and `perf inject --guest-data` put in a recording's folder.
    fn kernel_copies(&mut self, files: &Files, recording: &Path) -> Result<BTreeMap<PathBuf, Bytes>> {
        let is_copy = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"kcore_dir"))
                && access::kernel_copy_lies_in(recording, &path.join("kallsyms"))
        };
        let entries = files.entries(recording).with_context(|| format!("cannot read {}", recording.display()))?;
        let paths =
            entries.into_iter().filter(is_copy).flat_map(|folder| access::KERNEL_COPIES.map(|name| folder.join(name)));
        let mut copies = BTreeMap::new();
        for path in paths.filter(|path| files.is_file(path)).collect::<BTreeSet<_>>() {
            let bytes = files.map(&path).with_context(|| format!("cannot read {}", path.display()))?;
            match Packed::kernel_copy(&path, bytes) {
                Some(bytes) => _ = copies.insert(path, bytes),
                None => self.left_out.push(path),
            }
        }
        Ok(copies)
    }

    fn add_packed(&mut self, Packed { place, bytes }: Packed) {
        let name = match place {
            ArchivePlace::Path(path) => path,
            ArchivePlace::Cache { name, id, leaf } => {
                let id = id.to_string();
                let link = Path::new(place::CACHE).join(".build-id").join(&id[..2]).join(&id[2..]);
                Path::new(place::CACHE).join(self.links.entry(link).or_insert_with(|| name.join(id))).join(leaf)
            }
        };
        self.add(name, bytes);
    }

    /// The name and the size of each file.
    pub fn listing(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.files.iter().map(|(name, bytes)| (&**name, bytes.len() as u64))
    }

    /// Headers have no times or owners, so the same input gives the same bytes.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut builder = tar::Builder::new(out);
        for (name, bytes) in &self.files {
            let mut header = header(EntryType::Regular, bytes.len() as u64);
            builder.append_data(&mut header, name, Releasing { bytes, position: 0 })?;
        }
        for (name, folder) in &self.links {
            builder.append_link(&mut header(EntryType::Symlink, 0), name, Path::new("../..").join(folder))?;
        }
        builder.into_inner()?.flush()
    }
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Code and trace of any length have bytes that text has not.
fn is_text(bytes: &[u8]) -> bool {
    const SHORTEST: usize = 8;
    let is_plain = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    bytes.len() >= SHORTEST && bytes.iter().all(is_plain) && str::from_utf8(bytes).is_ok()
}

fn name_below<'a>(folder: &Path, file: &'a Path) -> Result<&'a Path> {
    let is_plain =
        |name: &&Path| name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    file.strip_prefix(folder).ok().filter(|name| is_plain(name) && access::lies_in(folder, file)).with_context(|| {
        format!("{} lies outside the recording's folder; copy it there, and name it by a relative path", file.display())
    })
}

struct Releasing<'a> {
    bytes: &'a Bytes,
    position: usize,
}

impl io::Read for Releasing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.bytes[self.position..]).read(buffer)?;
        let part = self.position / PART_BYTES;
        self.position += count;
        if self.position / PART_BYTES != part {
            self.bytes.release(part * PART_BYTES..(part + 1) * PART_BYTES);
        }
        Ok(count)
    }
}

/// The files that the trace enters, and those in which any other address that could be printed lies.
/// With `with_samples`, also where the recorded samples lie.
fn touched_files(session: &Session, with_samples: bool) -> (BTreeSet<DsoId>, FxHashSet<Location>) {
    let synth = Synth::new(session, Itrace::parse("bxwpoIe").unwrap_or_default());
    let request = synth.request(&Selection::default(), |_| false, 1);
    let new_worker = || {
        (synth.scratch(), Touched { session, files: BTreeSet::new(), sampled: with_samples.then(FxHashSet::default) })
    };
    let Ok(workers) = session.for_each_slice(&request, new_worker, |(scratch, touched), slice| {
        synth.run(slice, scratch, touched);
        Ok::<(), std::convert::Infallible>(())
    });
    let sampled = workers.iter().flat_map(|(_, touched)| touched.sampled.iter().flatten()).copied().collect();
    (workers.into_iter().flat_map(|(_, touched)| touched.files).chain(session.entered_files()).collect(), sampled)
}

struct Touched<'a> {
    session: &'a Session,
    files: BTreeSet<DsoId>,
    sampled: Option<FxHashSet<Location>>,
}

impl Touched<'_> {
    fn touch(&mut self, stamp: &Stamp, address: Address) {
        self.files.extend(self.session.locate(stamp.task, address).map(|at| at.dso));
    }
}

impl Samples for Touched<'_> {
    fn sample(&mut self, sample: &Sample<'_>) {
        if let Some(sampled) = &mut self.sampled {
            sampled.extend(self.session.locate(sample.stamp.task, sample.ip));
        }
        let callers = sample.callchain.into_iter().flatten().map(|&address| Address(address));
        let branches = sample.branches.iter().flat_map(|entry| [entry.from, entry.to]);
        // In a recorded sample it may be an address in a file of data, which is not ours to pass on.
        let target = (!sample.flags.is_empty()).then_some(sample.addr);
        for address in [sample.ip].into_iter().chain(target).chain(callers).chain(branches) {
            self.touch(sample.stamp, address);
        }
    }

    fn gap(&mut self, stamp: &Stamp, _: Cause, address: Address) {
        self.touch(stamp, address);
    }

    /// These lie within the files that the trace enters.
    fn branches(&mut self, _: &Stretch<'_>, _: Range<usize>) -> bool {
        true
    }
}
