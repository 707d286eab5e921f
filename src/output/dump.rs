//! Lists the packets of a trace with their offsets and bytes, in the layout of `perf script -D`.

use std::fmt::Display;
use std::io::{self, Write};

use unspool_pt::{Errata, Packets};

use super::sideband::write_record;
use crate::recording::{Hardware, Join, Piece, Recording, Stream, Trace};

/// The column for a packet's bytes is this many wide. Longer stretches take several lines.
const COLUMNS: usize = 16;
/// perf lists the padding after an Intel packet with it, up to this length in all.
const PADDED: usize = 8;
/// Pages are given back after this many bytes.
const WINDOW: usize = 4 << 20;

/// Lists the sideband records of the CPUs that are `wanted` in the order of time, each with its CPU, time, offset and size.
pub fn write_records(
    out: &mut impl Write,
    recording: &Recording,
    wanted: impl Fn(Option<u32>) -> bool,
) -> io::Result<()> {
    let (sideband, mut text) = (&recording.sideband, Vec::new());
    for (index, record) in sideband.select(|_| true).filter(|(_, record)| wanted(record.origin.cpu)) {
        text.clear();
        write_record(&mut text, &record.body, None);
        if let Some(cpu) = record.origin.cpu {
            write!(out, "{cpu} ")?;
        }
        if sideband.is_timed() {
            write!(out, "{} ", record.origin.time.0)?;
        }
        write!(out, "{:#x} [{:#x}]: ", sideband.offset(index), sideband.raw(index).len())?;
        out.write_all(&text)?;
    }
    Ok(())
}

/// Lists the packets of the streams that are `wanted`.
pub fn write_packets(out: &mut impl Write, trace: &Trace, wanted: impl Fn(&Stream) -> bool) -> io::Result<()> {
    for (index, stream) in trace.streams.iter().enumerate().filter(|(_, stream)| wanted(stream)) {
        for piece in &stream.pieces {
            write_heading(out, stream, piece)?;
            let (mut lines, size) = (PacketLines { out, piece, released: 0 }, piece.bytes.len());
            match &trace.hardware {
                Hardware::IntelPt(setup) => {
                    writeln!(lines.out, ". ... Intel Processor Trace data: size {size} bytes")?;
                    lines.intel_pt(setup.cpu.map_or(Errata::default(), |cpu| Errata::of(cpu.family, cpu.model)))?;
                }
                Hardware::CoreSight(setup) => {
                    let config = setup.sources[index].config_at(piece.start);
                    writeln!(lines.out, ". ... CoreSight {} Trace data: size {size} bytes", config.protocol())?;
                    for packet in unspool_coresight::packets(config, &piece.bytes) {
                        lines.write(packet.bytes.start, packet.bytes.end, packet.text)?;
                    }
                }
            }
            piece.bytes.release(0..size);
        }
    }
    Ok(())
}

fn write_heading(out: &mut impl Write, stream: &Stream, piece: &Piece) -> io::Result<()> {
    write!(out, "\n{:#x}: position: {:#x}", piece.file_offset, piece.start)?;
    stream.cpu.map_or(Ok(()), |cpu| write!(out, "  cpu: {cpu}"))?;
    piece.tid.or(stream.tid).map_or(Ok(()), |tid| write!(out, "  tid: {tid}"))?;
    stream.buffer.as_ref().map_or(Ok(()), |buffer| write!(out, "  buffer: {}", buffer.escape_debug()))?;
    stream.trace_id.map_or(Ok(()), |id| write!(out, "  trace ID: {id:#x}"))?;
    writeln!(out, "{}", if piece.join == Join::AfterLoss { "  after a loss" } else { "" })
}

struct PacketLines<'a, W> {
    out: &'a mut W,
    piece: &'a Piece,
    released: usize,
}

impl<W: Write> PacketLines<'_, W> {
    fn intel_pt(&mut self, errata: Errata) -> io::Result<()> {
        let bytes = &self.piece.bytes[..];
        let (mut packets, mut start) = (Packets::new(bytes, errata), 0);
        while let Some(packet) = packets.next() {
            while packet.is_ok() && packets.offset() - start < PADDED && bytes.get(packets.offset()) == Some(&0) {
                packets.next();
            }
            match packet {
                Ok(packet) => self.write(start, packets.offset(), packet)?,
                Err(_) => self.write(start, packets.offset(), "Bad packet!")?,
            }
            start = packets.offset();
        }
        Ok(())
    }

    fn write(&mut self, start: usize, end: usize, text: impl Display) -> io::Result<()> {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        for (bytes, offset) in self.piece.bytes[start..end].chunks(COLUMNS).zip((start..).step_by(COLUMNS)) {
            let mut column = [[b' '; 3]; COLUMNS];
            for (cell, byte) in column.iter_mut().zip(bytes) {
                *cell = [b' ', DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 0xf)]];
            }
            write!(self.out, ".  {offset:08x}: ")?;
            self.out.write_all(column.as_flattened())?;
            writeln!(self.out, " {text}")?;
        }
        if end - self.released >= WINDOW {
            self.piece.bytes.release(std::mem::replace(&mut self.released, end)..end);
        }
        Ok(())
    }
}
