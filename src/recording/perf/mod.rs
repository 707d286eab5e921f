//! Reads a perf.data in any of its forms, and makes up for the parts that are missing.

pub mod auxtrace;
pub mod file;
pub mod probe;
pub mod records;
pub mod simpleperf;
pub mod write;

use std::path::Path;

use self::auxtrace::{AuxData, CS_ETM, INTEL_PT};
use self::file::frames::RecordRegion;
use self::file::layout::{DataLayout, FileLayout, PIPE_HEADER_SIZE};
use self::file::scan::{ScanEnding, Scanner};
use self::records::kind;
use super::error::{COPY_AGAIN, DamageLog};
use super::io::input::{Input, InputFile};
use super::{Body, CpuMode, Error, Files, Recorder, Recording, Sideband, feature};

pub(super) fn read(path: &Path, input: Input, files: &Files) -> Result<Recording, Error> {
    let Input { main, more, kcore_dir, refused } = input;
    let mut scanner = Scanner::new(DamageLog::new(&main.path));
    let mut recorder = Recorder::Perf;
    match DataLayout::read(&main, &mut scanner.events, &mut scanner.log)? {
        DataLayout::File(layout) => {
            read_file_form(&mut scanner, &main, &layout)?;
            if layout.features.contains(&feature::META_INFO) {
                recorder = Recorder::Simpleperf;
                scanner.scan_initial_maps(&main)?;
                if scanner.is_compressed {
                    simpleperf::expand_buffers(&mut scanner.buffers, &mut scanner.log)?;
                }
            }
        }
        DataLayout::Pipe => {
            (scanner.header.is_pipe, scanner.header.data) = (true, Some(0..0));
            read_records(&mut scanner, &main, PIPE_HEADER_SIZE)?;
        }
    }
    if scanner.events.events.is_empty() {
        let problem = "it describes no event, and no record can be read without one";
        return Err(Error::refused(&main.path, PIPE_HEADER_SIZE as u64, problem, COPY_AGAIN));
    }
    for file in &more {
        read_records(&mut scanner, file, 0)?;
    }

    let Scanner { events: table, header, entries, info, buffers, spool, mut log, has_late_event, .. } = scanner;
    log.file.clone_from(&main.path);
    let spool = spool.finish().map_err(Error::spool(&main.path))?;
    let sources = [spool, main.bytes].into_iter().chain(more.into_iter().map(|file| file.bytes)).collect();
    let events = table.events.clone();
    let index = if has_late_event { Sideband::with_late_events } else { Sideband::new };
    let sideband = index(entries, sources, table);
    let trace_kind = info.as_ref().map(|info| info.kind);
    let trace =
        AuxData { info, buffers, events: &events, header: &header, sideband: &sideband }.into_trace(&mut log)?;
    let (path, images, damage) = (path.to_owned(), Vec::new(), [refused, log.finish()].concat());
    let mut recording =
        Recording { path, recorder, events, header, sideband, trace, images, kcore_dir, damage, files: files.clone() };
    infer_features(&mut recording, trace_kind);
    Ok(recording)
}

/// Reads a file that has only records from `start` on.
fn read_records(scanner: &mut Scanner, file: &InputFile, start: usize) -> Result<(), Error> {
    if let ScanEnding::Cut(offset) = scanner.scan(file, RecordRegion::closed(&file.bytes), start)? {
        let lost =
            format!("the file ends {} bytes into a record, and all after that is lost", file.bytes.len() - offset);
        scanner.log.report(offset as u64, lost);
    }
    Ok(())
}

fn read_file_form(scanner: &mut Scanner, file: &InputFile, layout: &FileLayout) -> Result<(), Error> {
    let len = file.bytes.len();
    let stated_end = layout.data_start.saturating_add(layout.data_size);
    scanner.header.data = Some(layout.data_start..stated_end);
    let is_confirmed = layout.data_size != 0
        && (layout.has_table_at(&file.bytes, stated_end) || layout.features.is_empty() && stated_end == len);
    let region = if is_confirmed {
        RecordRegion::closed(&file.bytes[..stated_end])
    } else {
        RecordRegion::open(&file.bytes, layout)
    };
    let ending = scanner.scan(file, region, layout.data_start)?;
    let log = &mut scanner.log;
    let table = match ending {
        ScanEnding::At(end) if end == stated_end && layout.data_size != 0 => end,
        ScanEnding::Cut(offset) if is_confirmed => {
            log.report(offset as u64, "the last record runs past the end of the records, and what it lacks is lost");
            stated_end
        }
        ScanEnding::At(end) if end < len => {
            log.report(48, format!("the header's size of the records is wrong; they end at {end:#x}"));
            end
        }
        ScanEnding::At(offset) | ScanEnding::Cut(offset) if layout.data_size == 0 => {
            let lost =
                "the recording was not finished: it ends here, without build IDs or a description of the machine";
            log.report_with_remedy(
                offset as u64,
                lost,
                "stop `perf record` with SIGINT or SIGTERM, and leave it room on the disk",
            );
            return Ok(());
        }
        ScanEnding::At(offset) | ScanEnding::Cut(offset) if stated_end > len => {
            let missing = stated_end - len;
            log.report(offset as u64, format!("the file is cut short: {missing} bytes of records are lost, with the build IDs and the description of the machine"));
            return Ok(());
        }
        ScanEnding::At(_) | ScanEnding::Cut(_) => {
            log.report(48, "the records do not end where the header says, and the build IDs and the description of the machine are lost");
            return Ok(());
        }
    };
    layout.read_features(file, table, &mut scanner.header, &mut scanner.events, log);
    Ok(())
}

/// Works out from the records what lost feature sections would have said.
fn infer_features(recording: &mut Recording, trace_kind: Option<u32>) {
    let (pmu, narrow, wide) = match trace_kind.or(recording.trace.as_ref().map(|_| INTEL_PT)) {
        Some(INTEL_PT) => ("intel_pt", "i686", "x86_64"),
        Some(CS_ETM) => ("cs_etm", "armv7l", "aarch64"),
        _ => return,
    };
    if recording.header.arch.is_none() {
        recording.header.arch = Some(if has_32_bit_kernel(&recording.sideband) { narrow } else { wide }.to_owned());
    }
    if !recording.damage.is_empty()
        && !recording.header.features.contains_key(&feature::EVENT_DESC)
        && let Some(index) = recording.trace.as_ref().and_then(|trace| trace.event)
        && let event = &mut recording.events[index]
        && event.name == event.attr.default_name()
    {
        event.name = format!("{pmu}//{}", event.attr.modifiers().trim_end_matches('H'));
    }
}

fn has_32_bit_kernel(sideband: &Sideband) -> bool {
    let mut maps = sideband.select(|kind| kind == kind::MMAP || kind == kind::MMAP2);
    maps.find(|(_, record)| record.cpumode() == CpuMode::Kernel)
        .is_some_and(|(_, record)| matches!(record.body, Body::Mmap(map) if (1..1 << 32).contains(&map.start.0)))
}
