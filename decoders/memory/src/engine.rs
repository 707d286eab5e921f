//! Runs the decoder of either architecture over one trace, with the code and the caches that outlast it.

use std::sync::Arc;

use parking_lot::Mutex;
use unspool_coresight::CoreSight;
use unspool_flow::{
    Address, Cause, Chunk, Code, Cursor, Decoder, Graphs, Halt, Isa, Join, Offset, PlaceId, Reason, Region, Scope,
    Sink, Targets, Ticks, TraceContext,
};
use unspool_pt::PtDecoder;

use crate::Error;
use crate::image::Image;

/// The hardware that wrote the traces, and how it was set up.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum TraceUnit {
    /// Intel PT. The default settings decode the path of any trace. Times and errata need the others.
    IntelPt(unspool_pt::Config),
    /// ETMv4, ETE, ETMv3 or PTM.
    CoreSight(unspool_coresight::Config),
}

impl From<unspool_pt::Config> for TraceUnit {
    fn from(config: unspool_pt::Config) -> TraceUnit {
        TraceUnit::IntelPt(config)
    }
}

impl From<unspool_coresight::Config> for TraceUnit {
    fn from(config: unspool_coresight::Config) -> TraceUnit {
        TraceUnit::CoreSight(config)
    }
}

/// What a decoder keeps from one trace to the next.
pub(crate) struct Engine {
    unit: TraceUnit,
    /// The graphs read their code from it too.
    pub(crate) image: Arc<Mutex<Image>>,
    graphs: Graphs,
    targets: Targets,
    /// Each instruction set has one graph for the whole address space, so that links lead from file to file.
    places: Vec<(Isa, PlaceId)>,
}

impl Engine {
    pub(crate) fn new(unit: TraceUnit) -> Result<Engine, Error> {
        let graphs = Graphs::new().ok_or(Error::OutOfMemory)?;
        Ok(Engine { unit, image: Arc::default(), graphs, targets: Targets::default(), places: Vec::new() })
    }

    /// Drops all decoded blocks if `change` says that they may be wrong.
    pub(crate) fn change_code(&mut self, change: impl FnOnce(&mut Image) -> bool) -> Result<(), Error> {
        let mut image = self.image.lock();
        if !change(&mut image) {
            return Ok(());
        }
        image.mark_unread();
        // If there is no memory for new graphs, nothing leads into the old ones any more.
        self.places.clear();
        self.targets = Targets::default();
        self.graphs = Graphs::new().ok_or(Error::OutOfMemory)?;
        Ok(())
    }

    pub(crate) fn begin<'a>(&'a mut self, trace: &'a [u8]) -> Decoding<'a> {
        let decoder = match self.unit {
            TraceUnit::IntelPt(config) => UnitDecoder::Pt(PtDecoder::new(config)),
            TraceUnit::CoreSight(config) => UnitDecoder::CoreSight(CoreSight::new(config)),
        };
        let Engine { image, graphs, targets, places, .. } = self;
        let chunk = Chunk::new(trace, 0, Join::Restarts, Ticks(0));
        Decoding { decoder, chunk, graphs, targets, code: ImageCode { image, graphs, places } }
    }
}

/// The decoder of a [`TraceUnit`].
#[expect(clippy::large_enum_variant, reason = "a box would be allocated for each trace")]
enum UnitDecoder {
    Pt(PtDecoder),
    CoreSight(CoreSight),
}

/// One trace, while it is being decoded.
pub(crate) struct Decoding<'a> {
    decoder: UnitDecoder,
    chunk: Chunk<'a>,
    pub(crate) graphs: &'a Graphs,
    pub(crate) targets: &'a mut Targets,
    code: ImageCode<'a>,
}

impl Decoding<'_> {
    /// Runs until the sink is full or the trace is used up. Returns whether there is more.
    pub(crate) fn run(&mut self, sink: &mut impl Sink) -> bool {
        let Decoding { decoder, chunk, graphs, targets, code } = self;
        let halt = match decoder {
            UnitDecoder::Pt(decoder) => decoder.run(*chunk, u64::MAX, graphs, targets, code, sink),
            UnitDecoder::CoreSight(decoder) => decoder.run(*chunk, u64::MAX, graphs, targets, code, sink),
        };
        halt != Halt::End
    }

    /// Reports what the decoder has held back, and returns the address that the last step led to.
    pub(crate) fn finish(&mut self, sink: &mut impl Sink) -> Address {
        let Decoding { decoder, graphs, targets, code, .. } = self;
        let cursor: &Cursor = match decoder {
            UnitDecoder::Pt(decoder) => decoder.cursor(),
            UnitDecoder::CoreSight(decoder) => {
                decoder.finish(graphs, targets, code, sink);
                decoder.cursor()
            }
        };
        cursor.address(graphs)
    }
}

/// The [`Image`] as a decoder's source of code. It has one scope, since the code does not change during a trace.
struct ImageCode<'a> {
    image: &'a Arc<Mutex<Image>>,
    graphs: &'a Graphs,
    places: &'a mut Vec<(Isa, PlaceId)>,
}

impl Code for ImageCode<'_> {
    fn scope(&mut self, _: &Scope, _: Reason, _: Ticks, _: &TraceContext) -> Scope {
        Scope::new(0, 0, Ticks(u64::MAX))
    }

    fn place(&mut self, _: &Scope, address: Address, isa: Isa) -> Result<PlaceId, Cause> {
        if !self.image.lock().has(address.0) {
            return Err(Cause::Unmapped);
        }
        if let Some(&(_, place)) = self.places.iter().find(|known| known.0 == isa) {
            return Ok(place);
        }
        let image = Arc::clone(self.image);
        let graph = self.graphs.add(Region::read_by(move |offset, buffer| image.lock().read(offset.0, buffer), isa));
        let place = self.graphs.place(graph, Offset(0), Address(0))?;
        self.places.push((isa, place));
        Ok(place)
    }
}
