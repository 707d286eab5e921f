//! Arm CoreSight trace, from a perf.data or a snapshot folder, as one stream for each CPU, thread or source.

mod fragments;
mod ini;
mod memory;
mod metadata;
mod perf;
pub(super) mod snapshot;
mod split;

use unspool_coresight::{Config, CoreSight};
use unspool_flow::Ticks;

use super::{Bytes, Join, Piece, Stream};
pub(super) use perf::trace;

/// How the trace was made.
#[derive(Clone, Default)]
pub struct CoreSightSetup {
    /// One for each stream.
    pub sources: Vec<Source>,
    /// Whether the trace has timestamps, on whatever clock, and they are to be heeded.
    pub timestamps: bool,
    /// Whether the code is a dump of memory, which may have changed since it ran.
    pub code_is_dumped: bool,
}

/// Where a stream came from.
#[derive(Clone, Default)]
pub struct Source {
    /// From which position on each trace unit wrote it. There is one at zero.
    units: Vec<(u64, Config)>,
    /// In a snapshot: for each `Cue::world`, the `Image::pid` of its memory.
    pub memories: Vec<i32>,
}

impl Source {
    fn starting_with(config: Config) -> Source {
        Source { units: vec![(0, config)], memories: Vec::new() }
    }

    pub fn config_at(&self, position: u64) -> Config {
        self.units[self.units.partition_point(|&(start, _)| start <= position) - 1].1
    }

    /// Adds trace to the stream of this source. Each piece stands alone, since tracing stopped in between.
    fn append(&mut self, stream: &mut Stream, config: Config, bytes: Bytes, file_offset: u64, join: Join) {
        let start = stream.pieces.last().map_or(0, Piece::end);
        if self.config_at(start) != config {
            self.units.push((start, config));
        }
        stream.pieces.push(Piece { bytes, start, file_offset, join, reference: Ticks(0), tid: None });
    }
}

impl CoreSightSetup {
    pub fn decoder(&self, stream: usize) -> CoreSight {
        let units = &self.sources[stream].units;
        let decoder = CoreSight::new(units[0].1).with_changes(units[1..].iter().copied());
        decoder.with_time(self.timestamps).with_persistence(self.code_is_dumped)
    }
}
