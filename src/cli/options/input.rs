//! The options that every command has: which recording, where its code is, and how many threads decode it.

use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::raw::{NamedInput, RawOptions, refuse_any};
use crate::cli::outcome::{Incomplete, say};
use crate::decode::{Session, Tuning};
use crate::dso::{Search, SourceMap};
use crate::output::losses::Losses;
use crate::recording::{GivenImage, Recording, files};

/// More threads than any machine has cores.
const MOST_JOBS: i64 = 4096;

#[derive(Args, Clone)]
pub struct InputOptions {
    /// The recording: a perf.data, an archive, a CoreSight snapshot, an LLDB trace.json, or - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data", conflicts_with_all = ["raw_pt", "raw_etm"])]
    pub input: PathBuf,
    #[command(flatten)]
    pub decoding: Decoding,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Decoding")]
pub struct Decoding {
    /// The most threads to decode with [default: all cores]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_JOBS))]
    jobs: Option<u16>,
    /// Exit with status 3 if any trace or record was lost
    #[arg(long)]
    strict: bool,
    /// For perf's sake: unspool reads a file whoever owns it
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    code: CodeOptions,
    #[command(flatten)]
    pub raw: RawOptions,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Finding code")]
struct CodeOptions {
    /// Look for code under this copy of the traced machine's root, not at its recorded paths. A link out of it is
    /// followed only to a file with the recorded build ID. Source text has to lie under it too, or in another folder that you name
    #[arg(long, value_name = "DIR", env = "UNSPOOL_SYMFS")]
    symfs: Option<PathBuf>,
    /// perf's build-ID cache, or the tar file of `perf archive` [default: $PERF_BUILDID_DIR, .debug in the --symfs folder, buildid.dir of ~/.perfconfig, or ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// Find any file under this folder by its build ID; may be repeated
    #[arg(long, value_name = "DIR")]
    search_dir: Vec<PathBuf>,
    #[arg(skip)]
    files: Vec<PathBuf>,
    /// The kernel's image
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// A copy of /proc/kallsyms from the traced machine
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// A folder with the root of each guest, named after its hypervisor's process ID
    #[arg(long, value_name = "DIR")]
    guestmount: Option<PathBuf>,
    /// The guest kernel's image
    #[arg(long, value_name = "FILE")]
    guestvmlinux: Option<PathBuf>,
    /// A copy of the guest's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    guestkallsyms: Option<PathBuf>,
    /// Guests run code that the hypervisor has mapped at the same addresses
    #[arg(long)]
    guest_code: bool,
    /// Show symbols as they are in the file
    #[arg(long, overrides_with = "demangle")]
    no_demangle: bool,
    /// Demangle C++ and Rust symbols, as is the default
    #[arg(long)]
    demangle: bool,
    /// Look for sources under NEW whose recorded paths start with OLD, and allow those under NEW to be read; may be repeated
    #[arg(long, value_name = "OLD=NEW")]
    source_map: Vec<SourceMap>,
}

impl Decoding {
    /// Lets files that the command was given be found by their build IDs.
    pub fn also_search(&mut self, files: impl IntoIterator<Item = PathBuf>) {
        self.code.files.extend(files);
    }

    fn search(&self) -> Search {
        let code = self.code.clone();
        // perf sets this for every program that it starts, even where the cache is missing or turned off.
        let inherited = || std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from).filter(|folder| folder.is_dir());
        Search {
            symfs: code.symfs,
            buildid_dir: code.buildid_dir.or_else(inherited),
            search_dirs: code.search_dir,
            files: code.files,
            vmlinux: code.vmlinux,
            kallsyms: code.kallsyms,
            demangle: !code.no_demangle,
            source_maps: code.source_map,
            guest_mount: code.guestmount,
            guest_vmlinux: code.guestvmlinux,
            guest_kallsyms: code.guestkallsyms,
            guest_code: code.guest_code,
            ..Search::default()
        }
    }

    fn jobs(&self) -> usize {
        self.jobs.map_or_else(crate::threads::all_cores, usize::from)
    }

    fn tuning(&self) -> Result<Tuning> {
        let bytes =
            std::env::var_os("UNSPOOL_SEGMENT_BYTES").map(|text| text.to_string_lossy().trim().parse::<NonZeroU64>());
        let segment_bytes =
            bytes.transpose().context("UNSPOOL_SEGMENT_BYTES must be a positive number")?.map(u64::from);
        Ok(Tuning { jobs: self.jobs(), segment_bytes })
    }

    /// Takes another root, or other images, where they are given.
    pub fn with_code(&self, root: Option<&PathBuf>, images: &[GivenImage]) -> Decoding {
        let mut other = self.clone();
        other.code.symfs = root.cloned().or(other.code.symfs);
        if !images.is_empty() {
            other.raw.image = images.to_vec();
        }
        other
    }

    /// The raw traces if there are any, and else these recordings.
    pub fn inputs<'a>(&'a self, recordings: &'a [PathBuf]) -> Vec<NamedInput<'a>> {
        let raw = Some(self.raw.inputs()).filter(|raw| !raw.is_empty());
        raw.unwrap_or_else(|| recordings.iter().map(|path| NamedInput::Recording(path)).collect())
    }

    /// Opens one of the inputs of a command that takes several.
    pub fn open(&self, input: NamedInput<'_>) -> Result<Session> {
        self.session(self.recording(input)?)
    }

    fn recording(&self, input: NamedInput<'_>) -> Result<Recording> {
        let recording = crate::threads::install(self.jobs(), || self.raw.open(input, &self.search().folders()))?;
        let CodeOptions { guestmount, guestvmlinux, guestkallsyms, guest_code, .. } = &self.code;
        let of_guests = [
            ("--guestmount", guestmount.is_some()),
            ("--guestvmlinux", guestvmlinux.is_some()),
            ("--guestkallsyms", guestkallsyms.is_some()),
            ("--guest-code", *guest_code),
        ];
        refuse_any(if recording.recorder.records_maps() { &[] } else { &of_guests }, "a perf.data")?;
        Ok(recording)
    }

    pub fn session(&self, recording: Recording) -> Result<Session> {
        let CodeOptions { vmlinux, kallsyms, guestvmlinux, guestkallsyms, .. } = &self.code;
        // They are opened only if the trace needs them.
        [vmlinux, kallsyms, guestvmlinux, guestkallsyms].into_iter().flatten().for_each(|path| files::protect(path));
        let session = Session::new(recording, self.search(), self.tuning()?)?;
        // Without records, nothing else would check the file or move it to where a kernel runs.
        if let Some(path) = vmlinux.as_ref().filter(|_| !session.recording.recorder.records_maps()) {
            ensure!(
                session.machine.has_kernel_code(),
                "--vmlinux (-k) does not apply: {} is no ELF file with code at a 64-bit kernel's addresses; \
                pass other code with --image",
                path.display()
            );
        }
        Ok(session)
    }

    /// Says what the latest pass lost. Every command that has read a recording ends with it.
    pub fn conclude(&self, session: &Session) -> Result<()> {
        session.sources.complaints().iter().for_each(say);
        let losses = Losses::of(session, &session.health(), session.progress().1 != 0);
        losses.lines.iter().for_each(say);
        if self.strict && losses.has_holes { Err(Incomplete.into()) } else { Ok(()) }
    }
}

impl InputOptions {
    pub fn recording(&self) -> Result<Recording> {
        let [input] = self.decoding.inputs(std::slice::from_ref(&self.input))[..] else {
            bail!("this command reads one trace; only `profile` and `diff` take several");
        };
        self.decoding.recording(input)
    }

    pub fn open(&self) -> Result<Session> {
        self.decoding.session(self.recording()?)
    }

    /// Says what was lost, and ends the session. Freeing it would only make the user wait.
    pub fn conclude(&self, session: Session) -> Result<()> {
        self.decoding.conclude(Box::leak(Box::new(session)))
    }
}
