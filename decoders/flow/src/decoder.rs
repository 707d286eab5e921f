//! What every protocol's decoder offers, so that one pipeline can split any stream among threads.

use crate::{Code, Cursor, Graphs, Sink, Targets, Ticks};

/// How a chunk follows the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Join {
    /// No trace is missing between them.
    Continues,
    /// Trace was dropped between them. The decoder waits for the next stated address.
    AfterLoss,
    /// The same, where nothing else tells of the loss. The gap is a [`Cause::Dropped`](crate::Cause::Dropped).
    AfterDrop,
    /// It is unrelated, and may start in the middle of a packet.
    Restarts,
}

/// A stretch of a stream that no packet straddles.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Chunk<'a> {
    /// The trace.
    pub bytes: &'a [u8],
    /// The position of its first byte in the stream.
    pub start: u64,
    /// How it follows the chunk before.
    pub join: Join,
    /// A time shortly after its end, which supplies the bits that the trace leaves out; zero if unknown.
    pub reference: Ticks,
    /// Whether [`Decoder::run`] may return [`Halt::Pause`].
    pub may_pause: bool,
}

impl<'a> Chunk<'a> {
    /// See the fields.
    pub fn new(bytes: &'a [u8], start: u64, join: Join, reference: Ticks) -> Chunk<'a> {
        Chunk { bytes, start, join, reference, may_pause: false }
    }

    /// Lets [`Decoder::run`] return [`Halt::Pause`].
    pub fn with_pauses(self) -> Chunk<'a> {
        Chunk { may_pause: true, ..self }
    }
}

/// Why [`Decoder::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Halt {
    /// The chunk is used up.
    End,
    /// The seam that was asked for has been passed.
    Seam,
    /// The sink is full.
    Full,
    /// Many bytes have been read, whose pages the caller may want to give back before it runs the decoder again.
    /// Only for a chunk [`with_pauses`](Chunk::with_pauses).
    Pause,
}

/// Turns one stream of trace into flow.
///
/// A *seam* is a point at which the trace has restated what a decoder needs; it is named by the position of its sync
/// mark. To decode from a seam on, make a decoder, [`seek`](Decoder::seek) to it or to an earlier one, run it to
/// that seam while dropping its output, and run it on. That is exact if it [`agrees`](Decoder::agrees) there with the
/// decoder that came from the start.
pub trait Decoder: Clone + Send + Sync {
    /// The index of the first sync mark in `bytes`, which may be a false one.
    fn find_sync(&self, bytes: &[u8]) -> Option<usize>;

    /// Makes a new decoder skip all that lies before `position`.
    fn seek(&mut self, position: u64);

    /// How far into its stream the decoder is.
    fn position(&self) -> u64;

    /// Where the flow stands.
    fn cursor(&self) -> &Cursor;

    /// Decodes `chunk` from [`position`](Decoder::position) on, until it has passed a seam whose sync mark lies at or
    /// after `seam`. If the last one that it passed does, it returns at once. A chunk's [`Join`] applies when the
    /// decoder is not yet past the chunk's start. Halting sends the sink nothing, so that the output is the same
    /// wherever the halts fall.
    ///
    /// A `seam` of `u64::MAX` asks for all of the chunk. Once such a run has reached the end, a chunk that starts before
    /// that end begins a new stream: the decoder forgets the old one, and reads the chunk from its first byte.
    fn run(
        &mut self,
        chunk: Chunk<'_>,
        seam: u64,
        graphs: &Graphs,
        targets: &mut Targets,
        code: &mut impl Code,
        sink: &mut impl Sink,
    ) -> Halt;

    /// Reports what is still held back when the stream ends.
    fn finish(&mut self, graphs: &Graphs, targets: &mut Targets, code: &mut impl Code, sink: &mut impl Sink);

    /// Whether both will make the same flow of any further trace. Their counts so far may differ.
    fn agrees(&self, other: &Self, graphs: &Graphs) -> bool;
}
