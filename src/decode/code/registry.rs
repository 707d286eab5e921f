//! Which block graph belongs to which part of which file.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use unspool_flow::{Address, Cause, GraphId, Isa, Offset, PlaceId, Region};

use crate::decode::Session;
use crate::machine::{DsoId, Location, Map};
use crate::recording::SidebandIndex;

/// What makes two pieces of code share a block graph.
#[derive(Clone, PartialEq, Eq, Hash)]
struct GraphKey {
    dso: DsoId,
    isa: Isa,
    offsets: Range<Offset>,
    /// Each version of patched code is a small graph of its own.
    version: Option<u32>,
}

/// Finds the block graph of mapped code, and makes it when it is first entered.
#[derive(Default)]
pub struct GraphRegistry {
    graphs: Mutex<FxHashMap<GraphKey, GraphId>>,
    /// By graph, and the distance from its offsets to its addresses. Every worker asks for each new target, so the
    /// usual answer takes only a shared lock.
    places: RwLock<FxHashMap<(GraphKey, u64), PlaceId>>,
    /// The files that were entered and have no code.
    missing: RwLock<BTreeSet<DsoId>>,
}

impl GraphRegistry {
    /// The graph of the code that `map` had at `address` at `moment`.
    pub fn place(
        &self,
        session: &Session,
        map: Map,
        address: Address,
        moment: SidebandIndex,
        isa: Isa,
    ) -> Result<PlaceId, Cause> {
        let (dso, owner, offset) = (session.machine.dso(map.dso), map.dso.0, map.offset_of(address));
        let patches = session.machine.patches(map.dso);
        let mapped = map.offset..map.offset_of(map.end);
        let version = patches.version(offset, moment);
        let offsets =
            version.as_ref().map_or(mapped.clone(), |it| it.cell.start.max(mapped.start)..it.cell.end.min(mapped.end));
        let graph =
            GraphKey { dso: map.dso, isa, offsets: offsets.clone(), version: version.as_ref().map(|it| it.number) };
        let key = (graph, address.0.wrapping_sub(offset.0));
        if let Some(&known) = self.places.read().get(&key) {
            return Ok(known);
        }
        let graph = if let Some(version) = version {
            self.graph(session, key.0.clone(), || {
                Region::new(Arc::new(patches.bytes(dso, &version)), offsets, isa, owner)
                    .excerpt_from(version.cell.start)
            })
        } else {
            let Ok(code) = dso.code() else {
                if !self.missing.read().contains(&map.dso) {
                    self.missing.write().insert(map.dso);
                }
                return Err(Cause::NoCode { owner });
            };
            self.graph(session, key.0.clone(), || {
                Region::new(Arc::new(code.clone()), offsets, isa, owner).fenced(fences(session, map.dso))
            })
        };
        let place = session.graphs.place(graph, offset, address)?;
        self.places.write().insert(key, place);
        Ok(place)
    }

    pub fn entered_files(&self) -> BTreeSet<DsoId> {
        let mut files = self.missing.read().clone();
        files.extend(self.graphs.lock().keys().map(|key| key.dso));
        files
    }

    fn graph(&self, session: &Session, key: GraphKey, region: impl FnOnce() -> Region) -> GraphId {
        let mut graphs = self.graphs.lock();
        *graphs.entry(key).or_insert_with(|| session.graphs.add(region()))
    }
}

/// The patched parts of a file, and the entry of the function that switches threads.
fn fences(session: &Session, dso: DsoId) -> Arc<[Range<Offset>]> {
    let (machine, cells) = (&session.machine, session.machine.patches(dso).cells());
    let watched = machine.dso(dso).is_kernel().then(|| super::threads::watched_address(session)).flatten();
    match watched.and_then(|address| machine.locate(None, address, SidebandIndex::END)) {
        Some(Location { dso: kernel, offset }) if kernel == dso && !cells.iter().any(|cell| cell.contains(&offset)) => {
            let (before, after) = cells.split_at(cells.partition_point(|cell| cell.start < offset));
            [before, std::slice::from_ref(&(offset..offset + 1)), after].concat().into()
        }
        _ => cells,
    }
}
