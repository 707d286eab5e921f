//! Intel PT trace with no perf.data around it.

use std::path::{Path, PathBuf};

use unspool_flow::Ticks;

use crate::recording::io::input::InputFile;
use crate::recording::perf::records::events::EventTable;
use crate::recording::sample_type::{CPU, IP, TID, TIME};
use crate::recording::{
    AddressFilter, Attr, Clock, ClockKind, CpuModel, Error, Files, GivenImage, Hardware, Header, Join, Piece, PtSetup,
    Recorder, Recording, Sideband, Stream, Trace,
};

/// A file of packets, and what the packets do not say.
#[derive(Clone, Debug, Default)]
pub struct RawPt {
    /// `-` is standard input.
    pub file: PathBuf,
    pub images: Vec<GivenImage>,
    pub cpu: Option<CpuModel>,
    pub filters: Vec<AddressFilter>,
    /// MTCFreq.
    pub mtc_period: u8,
    /// EBX and EAX of CPUID 0x15.
    pub tsc_ctc_ratio: Option<(u32, u32)>,
    /// The frequency of the TSC in units of 100 MHz. Without it, times are in ticks.
    pub nominal_ratio: Option<u8>,
}

impl Recording {
    /// The trace has times if a ratio of its clocks is given.
    pub fn raw_pt(raw: RawPt) -> Result<Recording, Error> {
        let files = &Files::default();
        let file = InputFile::open_raw(files, &raw.file)?;
        let stream = whole_stream(file, None, None);
        let nominal_ratio = raw.nominal_ratio.filter(|&ratio| ratio != 0);
        let setup = PtSetup {
            mtc_period: raw.mtc_period,
            tsc_ctc_ratio: raw.tsc_ctc_ratio.filter(|&(tsc, crystal)| tsc != 0 && crystal != 0),
            max_non_turbo_ratio: nominal_ratio.unwrap_or(0).into(),
            filters: raw.filters,
            ..any_setup(raw.cpu)
        };
        // A tick takes 10 / ratio nanoseconds.
        let clock = nominal_ratio.and_then(|ratio| Clock::new(28, (10 << 28) / u64::from(ratio), 0));
        let timed = clock.is_some() || setup.tsc_ctc_ratio.is_some();
        let trace = Trace {
            timed,
            traces_kernel: true,
            ..bare_trace(setup, vec![stream], clock.map(|clock| (clock, ClockKind::Rated)))
        };
        let mut recording = bare_recording(files, &raw.file, trace, Vec::new());
        recording.add_images(&raw.images)?;
        Ok(recording)
    }
}

/// A setup under which any packet may come.
pub fn any_setup(cpu: Option<CpuModel>) -> PtSetup {
    const TSC_MTC_CYC: u64 = 1 << 10 | 1 << 9 | 1 << 1;
    PtSetup { cpu, ..PtSetup::from_config(TSC_MTC_CYC) }
}

pub fn whole_stream(file: InputFile, cpu: Option<u32>, tid: Option<i32>) -> Stream {
    let piece =
        Piece { bytes: file.bytes, start: 0, file_offset: 0, join: Join::Restarts, reference: Ticks(0), tid: None };
    Stream {
        cpu,
        tid,
        pieces: Some(piece).into_iter().filter(|piece| !piece.bytes.is_empty()).collect(),
        ..Stream::default()
    }
}

/// An untimed trace of user space, thread by thread.
pub fn bare_trace(setup: PtSetup, mut streams: Vec<Stream>, clock: Option<(Clock, ClockKind)>) -> Trace {
    let (clock, clock_kind) = clock.unwrap_or((Clock::IDENTITY, ClockKind::Ticks));
    streams.retain(|stream| !stream.pieces.is_empty());
    let hardware = Hardware::IntelPt(setup);
    Trace {
        hardware,
        streams,
        clock,
        clock_kind,
        dates_only_starts: false,
        timed: false,
        per_cpu: false,
        snapshot: false,
        traces_kernel: false,
        traces_user: true,
        event: Some(0),
    }
}

/// Gives `trace` the event that perf would have. `records` end with a thread, then a time and a CPU if it has those.
pub fn bare_recording(files: &Files, path: &Path, trace: Trace, records: Vec<u8>) -> Recording {
    const SOME_PMU: u32 = 8;
    const SAMPLE_ID_ALL: u64 = 1 << 18;
    let attr = Attr {
        kind: SOME_PMU,
        sample_period: 1,
        sample_type: IP | TID | if trace.timed { TIME } else { 0 } | if trace.per_cpu { CPU } else { 0 },
        flags: SAMPLE_ID_ALL | u64::from(!trace.traces_user) << 4 | u64::from(!trace.traces_kernel) << 5,
        ..Attr::default()
    };
    let table = EventTable::single("intel_pt//", attr);
    Recording {
        path: path.to_owned(),
        recorder: Recorder::Raw,
        events: table.events.clone(),
        header: Header { arch: Some("x86_64".to_owned()), ..Header::default() },
        sideband: Sideband::from_records(records, table),
        trace: Some(trace),
        images: Vec::new(),
        kcore_dir: None,
        damage: Vec::new(),
        files: files.clone(),
    }
}
