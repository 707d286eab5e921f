//! The decoder of one stream, and the state that it keeps between chunks.

use unspool_flow::internal::Walker;
use unspool_flow::{Chunk, Code, Cursor, Decoder, Graphs, Halt, Isa, Sink, Targets};

use crate::dispatch::Dispatcher;
use crate::follower::{Follower, WalkState};
use crate::psb::find_psb;
use crate::tracker::{FlowState, FlowTracker};
use crate::{Config, Packets};

/// How far the packets of a stream have been read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReadState {
    position: u64,
    /// The position of the last PSB.
    pub(crate) last_seam: Option<u64>,
    /// See [`Packets::item_size`].
    item_size: u8,
    /// The last chunk ended inside a packet.
    pub(crate) cut_short: bool,
    /// The last run had no seam to stop at, and read its chunk to the end.
    has_ended: bool,
}

/// Decodes one stream of Intel PT. Its seams are the ends of PSB+.
#[derive(Clone, Debug)]
pub struct PtDecoder {
    config: Config,
    cursor: Cursor,
    read: ReadState,
    flow: FlowState,
    walk: WalkState,
}

impl PtDecoder {
    /// A decoder at the start of a stream.
    pub fn new(config: Config) -> PtDecoder {
        PtDecoder {
            config,
            cursor: Cursor::new(Isa::X86_64),
            read: ReadState::default(),
            flow: FlowState::new(),
            walk: WalkState::new(config),
        }
    }
}

impl Decoder for PtDecoder {
    fn find_sync(&self, bytes: &[u8]) -> Option<usize> {
        find_psb(bytes)
    }

    fn seek(&mut self, position: u64) {
        self.read.position = position;
    }

    fn position(&self) -> u64 {
        self.read.position
    }

    fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    fn run(
        &mut self,
        chunk: Chunk<'_>,
        seam: u64,
        graphs: &Graphs,
        targets: &mut Targets,
        code: &mut impl Code,
        sink: &mut impl Sink,
    ) -> Halt {
        if self.read.has_ended && chunk.start < self.read.position {
            *self = PtDecoder::new(self.config);
        }
        if self.read.last_seam.is_some_and(|last| last >= seam) {
            return Halt::Seam;
        }
        let mut packets = Packets::new(chunk.bytes, self.config.errata);
        packets.at = usize::try_from(self.read.position.saturating_sub(chunk.start)).unwrap_or(usize::MAX);
        if packets.at >= chunk.bytes.len() {
            return Halt::End;
        }
        packets.item_size = self.read.item_size;
        let walker = Walker::new(&mut self.cursor, graphs, targets, code, sink);
        let follower = Follower { walker, state: &mut self.walk, config: &self.config };
        let tracker = FlowTracker {
            follower,
            packets,
            chunk_start: chunk.start,
            reference: chunk.reference,
            state: &mut self.flow,
        };
        let mut dispatcher = Dispatcher { tracker, chunk, read: &mut self.read };
        let halt = dispatcher.run(seam);
        let Packets { at, item_size, .. } = dispatcher.tracker.packets;
        let has_ended = halt == Halt::End && seam == u64::MAX;
        self.read = ReadState { position: chunk.start + at as u64, item_size, has_ended, ..self.read };
        halt
    }

    fn finish(&mut self, _: &Graphs, _: &mut Targets, _: &mut impl Code, _: &mut impl Sink) {}

    fn agrees(&self, other: &PtDecoder, graphs: &Graphs) -> bool {
        // The return stack, the TNT queue and the pending events are empty at every seam.
        (self.read.position, self.read.last_seam) == (other.read.position, other.read.last_seam)
            && self.flow.agrees(&other.flow)
            && self.walk.timing.agrees(&self.cursor, &other.walk.timing, &other.cursor)
            && self.cursor.agrees(&other.cursor, graphs)
    }
}
