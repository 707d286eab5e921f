//! What to do about a loss, in the terms of the hardware and the tool that made the recording.

use unspool_flow::{Address, Cause};

use super::kernel_gaps;
use crate::decode::Session;
use crate::recording::{Hardware, Image, ImageKind, Recorder, Recording, feature, kind};

/// A message names no more images than this.
const MOST_IMAGES: usize = 4;

/// The ways to make a trace that call for different advice.
#[derive(Clone, Copy, PartialEq)]
enum Tooling {
    PerfPt,
    PerfArm,
    Simpleperf,
    /// Intel PT with no perf.data around it.
    BarePt,
    /// CoreSight trace that a debugger or a probe took.
    BareArm,
}

use Tooling::{BareArm, BarePt, PerfArm, PerfPt, Simpleperf};

fn tooling(recording: &Recording) -> Tooling {
    let is_arm = match &recording.trace {
        Some(trace) => matches!(trace.hardware, Hardware::CoreSight(_)),
        None => recording.header.arch.as_ref().is_some_and(|arch| arch.starts_with("arm") || arch.starts_with("aarch")),
    };
    match (recording.recorder, is_arm) {
        (Recorder::Simpleperf, _) => Simpleperf,
        (Recorder::Perf, false) => PerfPt,
        (Recorder::Perf, true) => PerfArm,
        (_, false) => BarePt,
        (_, true) => BareArm,
    }
}

/// For a recording that has no trace at all.
pub fn to_get_trace(recording: &Recording) -> &'static str {
    match tooling(recording) {
        Simpleperf if recording.header.features.contains_key(&feature::ETM_BRANCH_LIST) => {
            "record without --decode-etm"
        }
        Simpleperf => "record with -e cs-etm",
        PerfArm => "record with -e cs_etm//",
        _ if recording.header.arch.is_some() => "record with -e intel_pt//",
        _ => "record with -e intel_pt// or -e cs_etm//",
    }
}

/// For a trace that has no bytes.
pub fn to_get_data(recording: &Recording) -> &'static str {
    match tooling(recording) {
        BarePt | BareArm => "check that tracing was on, and that the whole buffer was saved",
        Simpleperf if recording.header.features.contains_key(&feature::ETM_BRANCH_LIST) => {
            "record without --decode-etm"
        }
        _ if !recording.damage.is_empty() => "the reason is below",
        _ if recording.trace.as_ref().is_some_and(|trace| trace.snapshot) => {
            "in snapshot mode, take a snapshot with SIGUSR2 or --snapshot=e"
        }
        _ => "check that the program ran, and that any address filter lets some of it through",
    }
}

pub fn to_get_times(recording: &Recording) -> &'static str {
    let has_some = recording.trace.as_ref().is_some_and(|trace| trace.has_timestamps() && !trace.has_durations());
    match tooling(recording) {
        _ if recording.trace.is_none() => "record with --timestamp",
        BareArm if has_some => "have a counter of the trace unit request more timestamps (TRCTSCTLR, or ETMTSEVR)",
        PerfArm | Simpleperf if has_some => "record under a kernel whose driver has a counter request more timestamps",
        PerfPt => "record with tsc, per CPU or with --timestamp",
        PerfArm => "record with cs_etm/timestamp/",
        Simpleperf => "record with --record-timestamp",
        BarePt => "trace with TSCEn set",
        BareArm => "turn timestamps on in the trace unit (TRCCONFIGR.TS, or bit 28 of ETMCR)",
    }
}

pub fn to_get_cycles(recording: &Recording) -> &'static str {
    match tooling(recording) {
        PerfPt => "record with intel_pt/cyc/",
        PerfArm => "record with cs_etm/cycacc/",
        Simpleperf => "record with --record-cycles",
        BarePt => "trace with CYCEn set",
        BareArm => "turn cycle counts on in the trace unit (TRCCONFIGR.CCI, or bit 12 of ETMCR)",
    }
}

pub fn to_get_build_ids(recording: &Recording) -> &'static str {
    match tooling(recording) {
        PerfPt | PerfArm => "record with --buildid-mmap or without --no-buildid",
        Simpleperf => "record without --no-dump-build-id",
        BarePt | BareArm => "only a perf.data lists them, and `unspool summary` names the files that ran",
    }
}

/// For a buffer that was full.
pub fn to_keep_trace(recording: &Recording) -> &'static str {
    match tooling(recording) {
        PerfPt | PerfArm => "record with a larger buffer (perf record -m,64M), with a filter, or in snapshot mode",
        Simpleperf => "record with a larger --aux-buffer-size and --user-buffer-size, or with an --addr-filter",
        BarePt | BareArm => "trace into a larger buffer, or trace less",
    }
}

pub fn to_keep_records(recording: &Recording) -> &'static str {
    match tooling(recording) {
        BarePt | BareArm => "trace for a shorter time",
        _ => "record with a larger -m",
    }
}

/// For a gap whose first place is `address`.
pub fn for_gap(session: &Session, cause: Cause, address: Address) -> String {
    let recording = &session.recording;
    let advice = match (cause, tooling(recording)) {
        (Cause::Overflow, PerfPt) => "record less: no cyc or noretcomp, a longer mtc_period, or an address filter",
        (Cause::Overflow, PerfArm) => "record less: no cycacc, timestamp or branch_broadcast, or an address filter",
        (Cause::Overflow, Simpleperf) => "record less: no --record-cycles or --record-timestamp, or an --addr-filter",
        (Cause::Overflow, BarePt) => "trace less: no CYC packets, fewer MTC packets, or an address range",
        (Cause::Overflow, BareArm) => {
            "trace less (no cycle counts or branch broadcast, or an address range), let the unit stall the core, or \
             use a faster trace port"
        }
        (Cause::LostData, _) => to_keep_trace(recording),
        (Cause::Dropped, Simpleperf) => "record less, or with a larger --user-buffer-size",
        (Cause::Dropped, _) => "record less, or with a larger buffer",
        (Cause::Unrecorded, _) => return format!("{}, and without pauses", to_get_times(recording)),
        (Cause::BadPacket, BareArm) => "decoding resumed at the next sync mark; check the trace unit's registers",
        (Cause::BadPacket, _) => "decoding resumed at the next sync mark; copy the file again if you can",
        (Cause::Mismatch | Cause::EndlessLoop | Cause::UnknownInstruction | Cause::NoCode { .. }, _) => {
            return for_wrong_code(session, address);
        }
        (Cause::UnknownCaller, PerfPt) => "cure that gap, or record with noretcomp",
        (Cause::UnknownCaller, BarePt) => "cure that gap, or trace with DisRETC set",
        (Cause::UnknownCaller, PerfArm) => "cure that gap, or record without retstack",
        (Cause::UnknownCaller, Simpleperf) => "cure that gap",
        (Cause::UnknownCaller, BareArm) => "cure that gap, or turn the trace unit's return stack off",
        (Cause::Unmapped, BarePt | BareArm) => {
            return format!("add an --image that holds the code there{}", list_images(recording, ", or move "));
        }
        (Cause::Unmapped, Simpleperf) => for_unmapped(session, address),
        (Cause::Unmapped, _) => {
            kernel_gaps::explain(session, address).unwrap_or_else(|| for_unmapped(session, address))
        }
        (Cause::Ambiguous, Simpleperf) => "record with a shorter --etm-flush-interval",
        (Cause::Ambiguous, PerfArm) if recording.trace.as_ref().is_some_and(|trace| trace.has_timestamps()) => {
            "its timestamps are not known to be on perf's clock, so only a smaller buffer narrows that down"
        }
        (Cause::Ambiguous, _) => return format!("{}, or with a smaller buffer", to_get_times(recording)),
        (Cause::TooMuchCode, _) => "decode a part at a time with --time or --pid",
        (Cause::BrokenPayload, _) => "its value is lost, but no flow is",
        (Cause::Unsynced, _) => "that is usual where a buffer has wrapped; a larger one keeps more",
        (Cause::Elided, _) => "record with TRCCONFIGR.QE clear",
        _ => "see `unspool dump` for the packets there",
    };
    advice.into()
}

fn for_unmapped(session: &Session, address: Address) -> &'static str {
    let recording = &session.recording;
    let is_perf = recording.recorder == Recorder::Perf;
    if recording.sideband.select(|kind| kind == kind::LOST).next().is_some() {
        "the mapping's record may be among those that the kernel dropped; record with a larger -m"
    } else if !recording.damage.is_empty() {
        "the mapping's record may have been in a damaged part of the recording"
    } else if !session.machine.is_kernel(address) {
        "the recorder noted no mapping there: the process was not among those that it followed, or the trace is \
         credited to another"
    } else if is_perf && recording.kcore_dir.is_none() {
        "the kernel generated that code or hid its address; record as root, with --kcore"
    } else {
        "the kernel generated that code without telling the recorder, or hid its address"
    }
}

fn for_wrong_code(session: &Session, address: Address) -> String {
    const OTHER_FILE: &str = "a file is probably not the one that ran, or the code changed as it ran; \
        pass the right files with --symfs or --search-dir";
    let recording = &session.recording;
    let is_kernel = session.machine.is_kernel(address);
    let in_vmlinux = is_kernel && session.entered_files().any(|dso| session.machine.dso(dso).is_vmlinux());
    match recording.recorder {
        Recorder::Perf if in_vmlinux => {
            "the kernel patches itself, so a vmlinux is not the code that ran; record with --kcore".into()
        }
        Recorder::Perf if is_kernel && recording.kcore_dir.is_none() => format!("{OTHER_FILE}, or record with --kcore"),
        Recorder::Simpleperf if in_vmlinux => {
            "the kernel patches itself, so a vmlinux is not quite the code that ran, and simpleperf keeps no copy"
                .into()
        }
        Recorder::Perf | Recorder::Simpleperf => OTHER_FILE.into(),
        _ if in_vmlinux => "the kernel patches itself, so a vmlinux is not the code that ran; pass a dump of its \
            memory with --image FILE@ADDRESS"
            .into(),
        _ => for_wrong_image(recording, address),
    }
}

fn for_wrong_image(recording: &Recording, address: Address) -> String {
    const DOUBT: &str = "may not be the code that ran, or not at the address that it had";
    let Some(image) = recording.images.iter().rfind(|image| (image.start..image.end()).contains(&address)) else {
        return format!("an image {DOUBT}{}", list_images(recording, ": "));
    };
    let rule = match image.kind {
        ImageKind::Dump => "a dump's address is that of its first byte",
        _ => "an ELF file's address is that of its first loadable segment, not of its code",
    };
    format!("{} {DOUBT} ({rule})", describe_image(recording, image))
}

fn describe_image(recording: &Recording, image: &Image) -> String {
    let parts = recording.images.iter().filter(|part| part.path == image.path && part.pid == image.pid);
    format!("{} at {:#x}", image.path.display(), parts.map(|part| part.start).fold(image.start, Address::min))
}

/// Empty if there are none.
fn list_images(recording: &Recording, lead: &str) -> String {
    let mut files: Vec<&Image> = Vec::new();
    for image in &recording.images {
        if files.len() <= MOST_IMAGES && files.iter().all(|file| file.path != image.path) {
            files.push(image);
        }
    }
    let names: Vec<_> = files.iter().take(MOST_IMAGES).map(|image| describe_image(recording, image)).collect();
    let more = if files.len() > MOST_IMAGES { " or another" } else { "" };
    if names.is_empty() { String::new() } else { format!("{lead}{}{more}", names.join(" or ")) }
}
