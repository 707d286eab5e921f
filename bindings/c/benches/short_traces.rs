//! Decodes ten thousand traces of about 2 KB against one program into a bitmap, as a fuzzer does. `../benchmark` runs it.
//!
//! Each trace is the start of one PSB period of a recording. Every decoder starts with empty caches and keeps them from
//! trace to trace. A time is the least of a few such runs, and leaves out loading the code and clearing the bitmap.

use std::collections::HashMap;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use iptr_edge_analyzer::control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler;
use iptr_edge_analyzer::{EdgeAnalyzer, ReadMemory};
use unspool_memory::pt::{self, Packet, Packets};
use unspool_memory::{Address, TraceDecoder};

const TRACES: usize = 10_000;
const TRACE_BYTES: usize = 2048;
const CELLS: usize = 1 << 16;
const RUNS: usize = 5;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The executable mappings of the program.
struct Code(Vec<(u64, Vec<u8>)>);

impl ReadMemory for &Code {
    type Error = std::io::Error;

    fn at_decode_begin(&mut self) -> std::io::Result<()> {
        Ok(())
    }

    fn read_memory<T>(&mut self, address: u64, size: usize, callback: impl FnOnce(&[u8]) -> T) -> std::io::Result<T> {
        let rest = self.0.iter().find_map(|(start, bytes)| {
            bytes.get(address.checked_sub(*start)? as usize..).filter(|rest| !rest.is_empty())
        });
        rest.map(|rest| callback(&rest[..size.min(rest.len())])).ok_or_else(|| std::io::Error::other("no code"))
    }
}

/// From each PSB to the last TNT or TIP within [`TRACE_BYTES`], if that is at least half as far.
fn cut(stream: &[u8]) -> Vec<&[u8]> {
    let (mut packets, mut spans) = (Packets::new(stream, pt::Errata::default()), Vec::new());
    while let (start, Some(packet)) = (packets.offset(), packets.next()) {
        match (packet, spans.last_mut()) {
            (Ok(Packet::Psb), _) => spans.push(start..start),
            (Ok(Packet::Tnt { .. } | Packet::Tip(_)), Some(span)) if packets.offset() - span.start <= TRACE_BYTES => {
                span.end = packets.offset();
            }
            _ => {}
        }
    }
    spans.into_iter().filter(|span| span.len() >= TRACE_BYTES / 2).map(|span| &stream[span]).collect()
}

fn new_decoder(code: &Code) -> Result<TraceDecoder> {
    let mut decoder = TraceDecoder::new(pt::Config::default())?;
    code.0.iter().try_for_each(|(start, bytes)| decoder.add_code(Address(*start), bytes))?;
    Ok(decoder)
}

fn cells_hit(map: &[u8]) -> u64 {
    map.iter().filter(|count| **count != 0).count() as u64
}

fn time_unspool(code: &Code, traces: &[&[u8]]) -> Result<(Duration, u64)> {
    let (mut decoder, mut map, start) = (new_decoder(code)?, vec![0; CELLS], Instant::now());
    traces.iter().try_for_each(|trace| decoder.bitmap(trace, &mut map))?;
    Ok((start.elapsed(), cells_hit(&map)))
}

fn time_iptr(code: &Code, traces: &[&[u8]]) -> Result<(Duration, u64)> {
    let mut map = vec![0; CELLS];
    let mut analyzer = EdgeAnalyzer::new(FuzzBitmapControlFlowHandler::new(&mut map[..], None), code);
    let start = Instant::now();
    for trace in traces {
        iptr_decoder::decode(trace, Default::default(), &mut analyzer).map_err(|error| format!("iptr: {error:?}"))?;
    }
    let time = start.elapsed();
    drop(analyzer);
    Ok((time, cells_hit(&map)))
}

/// Runs short_traces.c, which prints its seconds and a count.
fn time_c(work: &Path, decoder: &str) -> Result<(Duration, u64)> {
    let output = Command::new(work.join("short_traces")).arg(decoder).current_dir(work).output()?;
    let text = String::from_utf8(output.stdout)?;
    let (seconds, count) = text.trim().split_once(' ').ok_or_else(|| String::from_utf8_lossy(&output.stderr))?;
    Ok((Duration::from_secs_f64(seconds.parse()?), count.parse()?))
}

/// Writes the code and the traces for short_traces.c: their bytes, and an index with a line for each.
fn write_work(work: &Path, code: &Code, traces: &[&[u8]]) -> Result<()> {
    let (mut bytes, mut index) = (Vec::new(), String::new());
    let code = code.0.iter().map(|(start, bytes)| ('c', *start, &bytes[..]));
    for (kind, address, part) in code.chain(traces.iter().map(|trace| ('t', 0, *trace))) {
        writeln!(index, "{kind} {address} {} {}", bytes.len(), part.len())?;
        bytes.extend(part);
    }
    std::fs::write(work.join("bytes"), bytes)?;
    Ok(std::fs::write(work.join("index"), index)?)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [work, recording] = &arguments[..] else { return Err("run bindings/c/benchmark".into()) };
    let (work, file) = (Path::new(work), std::fs::read(format!("{recording}/perf.data"))?);
    let (pieces, maps) = iptr_perf_pt_reader::extract_pt_auxtraces_and_mmap_data(&file)?;
    let stream: Vec<u8> = pieces.iter().flat_map(|piece| piece.auxtrace_data).copied().collect();
    let mut code = Code(Vec::new());
    for map in maps {
        let Ok(binary) = std::fs::read(format!("{recording}/root{}", map.filename)) else { continue };
        code.0.push((map.addr, binary.into_iter().skip(map.pgoff as usize).take(map.len as usize).collect()));
    }
    let distinct = cut(&stream);
    let traces: Vec<&[u8]> = distinct.iter().copied().cycle().take(TRACES).collect();
    write_work(work, &code, &traces)?;

    // What the bitmaps must hold, from the exact counts.
    let (mut decoder, mut edges) = (new_decoder(&code)?, HashMap::new());
    traces.iter().try_for_each(|trace| decoder.edges(trace, &mut edges))?;
    let mut best = [(Duration::MAX, 0); 4];
    for _ in 0..RUNS {
        let run = [
            time_unspool(&code, &traces)?,
            time_c(work, "unspool")?,
            time_iptr(&code, &traces)?,
            time_c(work, "libipt")?,
        ];
        best.iter_mut().zip(run).for_each(|(best, run)| *best = run.min(*best));
    }
    let [rust, c, iptr, libipt] = best;
    if rust.1 != c.1 || !(edges.len() as u64 / 2..=edges.len() as u64).contains(&rust.1) {
        return Err(format!("{} and {} cells were hit by {} edges", rust.1, c.1, edges.len()).into());
    }

    let bytes: usize = traces.iter().map(|trace| trace.len()).sum();
    println!("{recording}: {} traces, {} distinct, {bytes} bytes", traces.len(), distinct.len().min(TRACES));
    println!("{:<16} {:>8} {:>7} {:>8} {:>9}", "decoder", "seconds", "cells", "x iptr", "x libipt");
    for (name, (time, cells)) in [("unspool, Rust", rust), ("unspool, C", c), ("iptr", iptr), ("libipt", libipt)] {
        let [seconds, of_iptr, of_libipt] = [time, iptr.0, libipt.0].map(|time| time.as_secs_f64());
        println!("{name:<16} {seconds:8.3} {cells:7} {:8.2} {:9.1}", of_iptr / seconds, of_libipt / seconds);
    }
    Ok(())
}
