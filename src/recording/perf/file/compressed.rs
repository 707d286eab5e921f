//! The zstd stream that COMPRESSED and COMPRESSED2 records carry. A record inside it may span two of them.

use std::io;

use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use super::frames;
use crate::recording::io::cursor::ByteCursor;
use crate::recording::limits;
use crate::recording::perf::records::kind;

/// Output is taken in steps of this size, so that memory does not depend on the ratio.
const STEP: usize = 1 << 17;

pub struct Inflater {
    decoder: Decoder<'static>,
    /// Output that is not yet a whole record.
    pending: Vec<u8>,
    bytes_in: u64,
    bytes_out: u64,
    records_out: u64,
}

pub enum ExpandFailure<E> {
    /// The stream cannot be read past this point.
    Damaged,
    PastLimit,
    Sink(E),
}

impl Inflater {
    pub fn new() -> io::Result<Inflater> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(limits::ZSTD_WINDOW_LOG))?;
        Ok(Inflater { decoder, pending: Vec::new(), bytes_in: 0, bytes_out: 0, records_out: 0 })
    }

    /// Hands each record that `outer` completes to `sink`, with its type.
    pub fn feed<E>(
        &mut self,
        outer_kind: u32,
        outer: &[u8],
        mut sink: impl FnMut(u32, &[u8]) -> Result<(), E>,
    ) -> Result<(), ExpandFailure<E>> {
        let mut body = ByteCursor::at(outer, 8);
        let data =
            if outer_kind == kind::COMPRESSED2 { body.u64().and_then(|len| body.take(len)) } else { Some(body.0) };
        let mut input = InBuffer::around(data.ok_or(ExpandFailure::Damaged)?);
        self.bytes_in += input.src.len() as u64;
        loop {
            let kept = self.pending.len();
            self.pending.reserve(STEP);
            self.decoder
                .run(&mut input, &mut OutBuffer::around_pos(&mut self.pending, kept))
                .map_err(|_| ExpandFailure::Damaged)?;
            let is_full = self.pending.len() == self.pending.capacity();
            self.bytes_out += (self.pending.len() - kept) as u64;
            if self.bytes_out > limits::FREE_EXPANSION + limits::EXPANSION * self.bytes_in
                || self.records_out > limits::FREE_RECORDS + limits::RECORDS_PER_COMPRESSED_BYTE * self.bytes_in
            {
                return Err(ExpandFailure::PastLimit);
            }
            self.drain(&mut sink)?;
            if input.pos() == input.src.len() && !is_full {
                return Ok(());
            }
        }
    }

    fn drain<E>(&mut self, sink: &mut impl FnMut(u32, &[u8]) -> Result<(), E>) -> Result<(), ExpandFailure<E>> {
        let mut rest = ByteCursor(&self.pending);
        while let Some(header) = ByteCursor(rest.0).u64() {
            let (kind, size) = (header as u32, header >> 48);
            // perf compresses neither trace nor what is compressed already.
            if !frames::fits(kind, size as usize)
                || matches!(kind, kind::AUXTRACE | kind::COMPRESSED | kind::COMPRESSED2)
            {
                return Err(ExpandFailure::Damaged);
            }
            let Some(record) = rest.take(size) else { break };
            sink(kind, record).map_err(ExpandFailure::Sink)?;
            self.records_out += 1;
        }
        self.pending.drain(..self.pending.len() - rest.0.len());
        Ok(())
    }

    /// Whether the stream so far ends inside a record.
    pub fn is_unfinished(&self) -> bool {
        !self.pending.is_empty()
    }
}
