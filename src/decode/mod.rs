//! Streams become segments, workers decode them, and an ordered stage joins the results into one flow.

mod code;
mod flow;
mod health;
mod protocol;
mod schedule;
mod segment;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use unspool_flow::{Address, BlockRef, Graphs, Ticks};

use self::code::pauses::Pauses;
use self::code::registry::GraphRegistry;
pub use self::code::scope::Task;
use self::code::window::SidebandWindows;
pub use self::flow::excerpt::Excerpt;
pub use self::flow::fact_table::{FactTable, room_at};
pub use self::flow::inline_table::{CopyFacts, CopyId, InlineRun, InlineTable};
pub use self::flow::path::{Path, Stretch};
pub use self::flow::slice::{Slice, SliceEntry};
pub use self::health::{GapCount, Health};
pub use self::protocol::Detail;
use self::schedule::budget::MemoryLimits;
pub use self::schedule::in_order::{InOrder, ReorderBuffer};
use self::schedule::merge::{self, Merge};
use self::schedule::pool;
use self::schedule::queues::StreamQueues;
use self::schedule::unordered::Unordered;
pub use self::segment::SegmentSink;
pub use self::segment::seek::Selection;
use self::segment::tail::FlowStart;
pub use self::segment::tally::{FlowCounts, Tally};
use crate::dso::{Search, SearchError, Sources};
use crate::machine::{DsoId, Location, Machine};
use crate::recording::{Clock, ClockKind, Nanos, Recording, SidebandIndex, Stream};
use crate::threads::{self, ThreadPool};

/// How the work is spread. Results never depend on it.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The most threads. A session lowers it to what memory allows, and a pass to what it can feed.
    pub jobs: usize,
    /// The least size of a segment; chosen from the trace if `None`.
    pub segment_bytes: Option<u64>,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning { jobs: threads::all_cores(), segment_bytes: None }
    }
}

/// What one pass over a recording is to cover.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Segments outside it are skipped. The rest still has to be filtered.
    pub selection: Selection,
    pub detail: Detail,
    /// Leaves the trace alone, for a pass over records only.
    pub skip_trace: bool,
    /// The sideband records to merge into the flow, by index and in order.
    pub records: Vec<u32>,
    /// About how many bytes of output a block makes, which sets the size of slices.
    pub bytes_per_block: usize,
    /// No slice needs anything of those before it, so they can be smaller.
    pub takes_no_turns: bool,
    /// Each worker gathers a result as large as the code that ran, and these are joined one by one. Fewer workers pay.
    pub has_large_results: bool,
}

/// Why a recording that could be read cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Search(#[from] SearchError),
    #[error(transparent)]
    Cache(#[from] crate::recording::Error),
    #[error("cannot reserve address space for decoded code; raise the limit that `ulimit -v` shows to 4 GiB")]
    NoAddressSpace,
}

/// A recording, ready to be decoded any number of times.
pub struct Session {
    pub recording: Recording,
    pub machine: Machine,
    pub sources: Sources,
    pub graphs: Graphs,
    pub facts: FactTable,
    /// `None` unless inlined functions are to be shown.
    pub inlined: Option<InlineTable>,
    /// If there is one, slices hold nothing else.
    pub excerpt: Option<Excerpt>,
    pub tuning: Tuning,
    pub threads: ThreadPool,
    /// What all caches may take together, in bytes.
    cache_bytes: usize,
    /// The most workers of the current pass.
    workers: AtomicUsize,
    registry: GraphRegistry,
    windows: SidebandWindows,
    pauses: Option<Pauses>,
    /// Once only the end of the flow is wanted: where each stream begins, if it has any of that.
    starts: Mutex<Option<Vec<Option<FlowStart>>>>,
    health: Mutex<Health>,
    /// Bytes of trace that the current pass has decoded, and that it has in all.
    progress: [AtomicU64; 2],
}

impl Session {
    pub fn new(mut recording: Recording, search: Search, tuning: Tuning) -> Result<Session, SessionError> {
        if let Some(cache) = search.buildid_dir.as_ref().filter(|path| path.exists() && !path.is_dir()) {
            recording.open_packed_cache(cache)?;
        }
        let search = match recording.files.archive_around(&recording.path) {
            Some(archive) => search.within(&recording.files, archive),
            None => search,
        };
        recording.settle_clock();
        recording.settle_order(&ThreadPool::new(tuning.jobs));
        Machine::add_jit_moments(&mut recording, &search)?;
        Session::with_code(recording, search.clone(), tuning)?.with_fitting_vdso(search)
    }

    fn with_code(recording: Recording, search: Search, tuning: Tuning) -> Result<Session, SessionError> {
        let (graphs, facts) = Graphs::new().zip(FactTable::new()).ok_or(SessionError::NoAddressSpace)?;
        let limits = MemoryLimits::of_process();
        let jobs = tuning.jobs.clamp(1, limits.workers());
        Ok(Session {
            sources: Sources::default(),
            pauses: Pauses::of(&recording),
            machine: Machine::new(&recording, search)?,
            graphs,
            facts,
            inlined: None,
            excerpt: None,
            recording,
            tuning: Tuning { jobs, ..tuning },
            threads: ThreadPool::new(jobs),
            cache_bytes: limits.caches(),
            workers: AtomicUsize::new(1),
            registry: GraphRegistry::default(),
            windows: SidebandWindows::default(),
            starts: Mutex::default(),
            health: Mutex::default(),
            progress: Default::default(),
        })
    }

    /// Makes inlined functions frames of call trees and activations. It has to come before the first pass.
    pub fn with_inlined(self) -> Result<Session, SessionError> {
        Ok(Session { inlined: Some(InlineTable::new().ok_or(SessionError::NoAddressSpace)?), ..self })
    }

    pub fn streams(&self) -> &[Stream] {
        self.recording.trace.as_ref().map_or(&[], |trace| &trace.streams)
    }

    /// The most bytes for a cache that all workers share.
    pub fn shared_cache_bytes(&self) -> usize {
        self.cache_bytes / 6
    }

    /// The most bytes for each of one worker's caches. A pass uses about three at a time.
    pub fn worker_cache_bytes(&self) -> usize {
        (self.cache_bytes / 3 / self.workers.load(Ordering::Relaxed)).max(1 << 20)
    }

    pub fn has_cycles(&self) -> bool {
        self.recording.trace.as_ref().is_some_and(|trace| trace.has_cycles())
    }

    pub fn clock(&self) -> Clock {
        self.recording.trace.as_ref().map_or(Clock::IDENTITY, |trace| trace.clock)
    }

    /// Samples alone are on perf's clock.
    pub fn clock_kind(&self) -> ClockKind {
        self.recording.trace.as_ref().map_or(ClockKind::Perf, |trace| trace.clock_kind)
    }

    #[inline]
    pub fn nanos(&self, time: Ticks) -> Nanos {
        self.clock().stamp(time)
    }

    pub fn ticks(&self, time: Nanos) -> Ticks {
        if time == Nanos(0) { Ticks(0) } else { self.clock().to_ticks(time) }
    }

    /// When the record that brings about `moment` happened.
    fn time_of(&self, moment: SidebandIndex) -> Ticks {
        match moment {
            SidebandIndex::END => Ticks(u64::MAX),
            SidebandIndex(0) => Ticks(0),
            SidebandIndex(count) => self.ticks(self.recording.sideband.time(count as usize - 1)),
        }
    }

    /// Where an address of the flow lies.
    pub fn locate(&self, task: Task, address: Address) -> Option<Location> {
        task.map(&self.machine, address).map(|map| Location { dso: map.dso, offset: map.offset_of(address) })
    }

    /// Where a block starts.
    pub fn locate_block(&self, site: BlockRef) -> Location {
        Location { dso: DsoId(self.graphs.region(site).owner), offset: self.graphs.block(site).offset }
    }

    /// The files that the trace has been found to enter, whether or not their code is to be had.
    pub fn entered_files(&self) -> impl Iterator<Item = DsoId> + use<> {
        self.registry.entered_files().into_iter()
    }

    /// What the latest pass over the trace found and lost.
    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Keeps of the latest pass's gaps only those of a part of the flow.
    pub fn keep_gaps(&self, gaps: Health) {
        let health = &mut *self.health.lock();
        (health.gaps, health.lost_data) = (gaps.gaps, gaps.lost_data);
    }

    /// Bytes of trace that the current pass has decoded, and that it has in all.
    pub fn progress(&self) -> (u64, u64) {
        self.progress.each_ref().map(|bytes| bytes.load(Ordering::Relaxed)).into()
    }

    /// Counts the instructions and branches of each thread on each stream.
    pub fn count(&self, request: &Request) -> Vec<Tally> {
        let queues = StreamQueues::<Tally>::new(self, request);
        let totals = || self.streams().iter().enumerate().map(|(stream, _)| Tally::empty(stream)).collect::<Vec<_>>();
        let add = |totals: &mut Vec<Tally>, tally: Tally| {
            totals[tally.stream].add(&tally);
            Ok::<(), std::convert::Infallible>(())
        };
        let Ok(parts) = pool::run(self, Unordered::new(&queues), queues, totals, add);
        let mut all = totals();
        parts.iter().flatten().for_each(|part| all[part.stream].add(part));
        all
    }

    /// Hands every path to `visit`, on any worker and in no order. Returns what each worker has gathered.
    pub fn for_each_path<W: Send>(
        &self,
        request: &Request,
        new_worker: impl Fn() -> W + Sync,
        visit: impl Fn(&mut W, &Path) + Sync,
    ) -> Vec<W> {
        self.for_each_segment(request, new_worker, |worker, path: Path| visit(worker, &path))
    }

    /// The same for what any other sink makes of each segment.
    pub fn for_each_segment<'a, T: SegmentSink<'a>, W: Send>(
        &'a self,
        request: &Request,
        new_worker: impl Fn() -> W + Sync,
        visit: impl Fn(&mut W, T) + Sync,
    ) -> Vec<W> {
        let visit = |worker: &mut W, sink: T| {
            visit(worker, sink);
            Ok::<(), std::convert::Infallible>(())
        };
        let queues = StreamQueues::new(self, request);
        let Ok(workers) = pool::run(self, Unordered::new(&queues), queues, new_worker, visit);
        workers
    }

    /// Merges all streams and the requested records by time, and hands the result to `visit` in numbered slices.
    ///
    /// Slices are begun in order and run in parallel; an [`InOrder`] or a [`ReorderBuffer`] orders what has to be.
    /// Where they are cut varies from run to run. After an error no more are begun. Returns each worker's state.
    pub fn for_each_slice<W: Send, E: Send>(
        &self,
        request: &Request,
        new_worker: impl Fn() -> W + Sync,
        visit: impl Fn(&mut W, &Slice) -> Result<(), E> + Sync,
    ) -> Result<Vec<W>, E> {
        self.merge::<Path, W, E>(request, new_worker, visit)
    }

    /// The same for paths that another sink makes.
    pub fn merge<'a, T: SegmentSink<'a> + Into<Path>, W: Send, E: Send>(
        &'a self,
        request: &Request,
        new_worker: impl Fn() -> W + Sync,
        visit: impl Fn(&mut W, &Slice) -> Result<(), E> + Sync,
    ) -> Result<Vec<W>, E> {
        let seen = InOrder::new(0);
        let visit = |worker: &mut W, cut: merge::Cut| {
            let slice = Slice::new(cut);
            let part = self.excerpt.as_ref().map(|it| seen.take(slice.number, |seen| slice.within(self, it, seen)));
            visit(worker, part.as_ref().unwrap_or(&slice))
        };
        let queues = StreamQueues::<T>::new(self, request);
        pool::run(self, Merge::new(self, request, &queues), queues, new_worker, visit)
    }
}
