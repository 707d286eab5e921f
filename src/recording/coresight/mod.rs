//! Arm CoreSight trace, from a perf.data, a snapshot folder or a raw buffer, as one stream for each CPU, thread or source.

mod cores;
mod fragments;
mod framing;
mod ini;
mod memory;
mod metadata;
mod order;
mod perf;
mod raw;
mod registers;
pub(super) mod snapshot;
mod split;
mod timestamps;

use std::collections::BTreeSet;

use unspool_coresight::{Config, CoreSight};
use unspool_flow::Ticks;

use super::{Bytes, Hardware, Join, Piece, Recording, Stream, Trace};
pub use cores::profile_of_core;
pub use framing::BufferFormat;
pub(super) use order::order_runs;
pub(super) use perf::trace;
pub use raw::RawEtm;
pub use registers::UnitRegisters;
pub(super) use timestamps::TimestampSample;

/// How the trace was made.
#[derive(Clone, Default)]
pub struct CoreSightSetup {
    /// One for each stream.
    pub sources: Vec<TraceSource>,
}

/// Where a stream came from.
#[derive(Clone, Default)]
pub struct TraceSource {
    /// From which position on each trace unit wrote it. There is one at zero.
    units: Vec<(u64, Config)>,
    /// In a snapshot: for each `TraceContext::world`, the `Image::pid` of its memory.
    pub memories: Vec<i32>,
}

impl TraceSource {
    fn starting_with(config: Config) -> TraceSource {
        TraceSource { units: vec![(0, config)], memories: Vec::new() }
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

#[derive(Debug, thiserror::Error)]
#[error("no stream has the trace ID {wanted:#x}; the recording has {known}")]
pub struct NoSuchSource {
    wanted: u8,
    known: String,
}

impl Recording {
    /// Drops the streams that have none of these trace IDs.
    pub fn keep_sources(&mut self, trace_ids: &[u8]) -> Result<(), NoSuchSource> {
        let streams = self.trace.iter().flat_map(|trace| &trace.streams);
        let known: BTreeSet<u8> = streams.filter_map(|stream| stream.trace_id).collect();
        if let Some(&wanted) = trace_ids.iter().find(|id| !known.contains(id)) {
            let known = known.iter().map(|id| format!("{id:#x}")).reduce(|list, id| format!("{list}, {id}"));
            let known = known.unwrap_or("none, as it is no CoreSight snapshot or per-CPU CoreSight recording".into());
            return Err(NoSuchSource { wanted, known });
        }
        if let Some(Trace { hardware: Hardware::CoreSight(setup), streams, .. }) = &mut self.trace {
            let all = std::mem::take(streams).into_iter().zip(std::mem::take(&mut setup.sources));
            (*streams, setup.sources) =
                all.filter(|(stream, _)| stream.trace_id.is_some_and(|id| trace_ids.contains(&id))).unzip();
        }
        Ok(())
    }
}

impl CoreSightSetup {
    pub fn decoder(&self, stream: usize) -> CoreSight {
        let units = &self.sources[stream].units;
        CoreSight::new(units[0].1).with_changes(units[1..].iter().copied())
    }
}
