//! Counts the edges of a per-thread recording of `ptgen` as a fuzzer would: with iptr and its caches, into a bitmap.

use std::error::Error;
use std::path::PathBuf;

use iptr_edge_analyzer::EdgeAnalyzer;
use iptr_edge_analyzer::control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler;
use iptr_edge_analyzer::memory_reader::perf_mmap::PerfMmapBasedMemoryReader;

/// The size of AFL's map.
const CELLS: usize = 1 << 16;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name the folder of a recording")?).canonicalize()?;
    let recording = std::fs::read(folder.join("perf.data"))?;
    let (records, mut mappings) = iptr_perf_pt_reader::extract_pt_auxtraces_and_mmap_data(&recording)?;
    mappings.retain_mut(|mapping| {
        let copy = folder.join("root").join(mapping.filename.trim_start_matches('/'));
        mapping.filename = copy.display().to_string();
        copy.is_file()
    });
    let mut trace = Vec::new();
    for record in &records {
        trace.extend_from_slice(record.auxtrace_data);
    }

    let mut cells = vec![0; CELLS];
    let counter = FuzzBitmapControlFlowHandler::new(cells.as_mut_slice(), None);
    let mut analyzer = EdgeAnalyzer::new(counter, PerfMmapBasedMemoryReader::new(&mappings)?);
    iptr_decoder::decode(&trace, Default::default(), &mut analyzer).map_err(|error| format!("{error:?}"))?;
    drop(analyzer);
    if cells.iter().all(|count| *count == 0) { Err("iptr has counted no edge".into()) } else { Ok(()) }
}
