//! `--itrace`: turns the flow into samples, with their branch stacks and call stacks.
//!
//! What a sample holds may depend on all the flow before it. Each slice therefore first boils its flow down to a
//! digest; in its turn it copies the carried state that it needs and advances that by the digest; and then it makes
//! its samples from the copy, in parallel with other slices.

mod chain;
mod events;
mod histories;
mod history;
mod itrace;
mod meter;
mod pebs;
mod sample;
mod sampler;

use rustc_hash::FxHashMap;
use unspool_flow::Flags;

pub use self::chain::context;
pub use self::events::SynthEvent;
use self::histories::{Histories, HistoriesDigest};
pub use self::itrace::{BadLetters, Branches, Itrace, Period, Wanted};
use self::meter::{Meter, Pace};
use self::pebs::PebsEvents;
pub use self::sample::{CallRetSample, Sample, SampleKind, Samples};
use self::sampler::Sampler;
use crate::analysis::stack::{StackContext, Stacks, StacksDigest};
use crate::analysis::{FunctionEdges, Stamp, ThreadKey};
use crate::decode::{Detail, InOrder, Request, Selection, Session, Slice, SliceEntry};
use crate::recording::{Body, Hardware, kind};

/// What slices hand on to each other.
#[derive(Default)]
struct Carried {
    histories: Histories,
    stacks: Stacks,
    meters: FxHashMap<usize, Meter>,
    /// How many more samples are to be dropped.
    skip: u64,
}

/// What one worker keeps from slice to slice.
pub struct Scratch<'a> {
    context: StackContext<'a>,
    edges: FunctionEdges<'a>,
    buffers: SampleBuffers,
}

/// Room in which samples are put together.
#[derive(Default)]
struct SampleBuffers {
    call_rets: Vec<CallRetSample>,
    chosen: Vec<u32>,
    hits: Vec<u64>,
    callchain: Vec<u64>,
    branches: Vec<crate::recording::BranchEntry>,
}

/// How the branches of steps get to the sink.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BranchRoute {
    /// They make no samples.
    Unsampled,
    /// Each is a sample with no more than its addresses and flags, so a sink may take a stretch's at once.
    Plain,
    /// Only calls and returns are samples, with their depths, so a sink may take those in bulk.
    CallRet,
    OneByOne,
}

impl BranchRoute {
    fn of(itrace: &Itrace) -> BranchRoute {
        match itrace.branches {
            Branches::None => BranchRoute::Unsampled,
            _ if itrace.ipc => BranchRoute::OneByOne,
            Branches::All if !itrace.follows_calls() => BranchRoute::Plain,
            Branches::All => BranchRoute::OneByOne,
            _ if itrace.follows_calls() && itrace.skip == 0 => BranchRoute::CallRet,
            _ => BranchRoute::OneByOne,
        }
    }
}

/// Makes the samples of one pass.
pub struct Synth<'a> {
    session: &'a Session,
    itrace: Itrace,
    /// The period in ticks, if it is one of time.
    ticks: Option<Pace>,
    /// The flags of the branches that are breaks in the flow.
    breaks: Flags,
    /// A branch is sampled if it has one of these flags.
    wanted: Flags,
    route: BranchRoute,
    /// How many branches a thread remembers.
    history: usize,
    /// They go with it to another CPU. Only times tell in which order it ran on them.
    history_migrates: bool,
    /// Every sample has a count of cycles, since none is exact anyway or the user does not mind.
    loose_cycles: bool,
    counters: PebsEvents,
    carried: InOrder<Carried>,
}

impl<'a> Synth<'a> {
    pub fn new(session: &'a Session, mut itrace: Itrace) -> Synth<'a> {
        let trace = session.recording.trace.as_ref();
        let is_fine = trace.is_none_or(|trace| trace.has_fine_clock());
        // With no clock at all, an instruction stands for each unit of time.
        if let Period::Ticks(count) | Period::Nanoseconds(count) = itrace.period
            && trace.is_some_and(|trace| !is_fine && !trace.has_time())
        {
            itrace.period = Period::Instructions(count);
        }
        let has_breaks = trace.is_some_and(|trace| trace.edges_are_breaks());
        let ticks = match itrace.period {
            _ if !itrace.has_periodic_samples() || itrace.quickness != 0 => None,
            Period::Instructions(_) => None,
            Period::Ticks(ticks) => Some(ticks),
            Period::Nanoseconds(span) => {
                Some(session.clock().span_to_ticks(span).max(u64::from(!is_fine && span != 0)))
            }
        };
        // A recorded sample is delivered late, after the branches of the interrupt that took it.
        let late = match trace {
            Some(trace) if itrace.branch_stacks.recorded != 0 && trace.traces_kernel => 1024,
            _ => usize::from(itrace.branch_stacks.recorded != 0),
        };
        let counts_cycles =
            trace.is_some_and(|trace| !matches!(&trace.hardware, Hardware::IntelPt(setup) if !setup.cyc));
        let breaks = if has_breaks { Flags::TRACE_BEGIN | Flags::TRACE_END } else { Flags::empty() };
        let calls = Flags::CALL | Flags::ASYNC | Flags::TRACE_END | breaks;
        let returns = Flags::RETURN | Flags::TRACE_BEGIN | breaks;
        let wanted = match itrace.branches {
            Branches::None => Flags::empty(),
            Branches::All => Flags::all(),
            Branches::Calls => calls,
            Branches::Returns => returns,
            Branches::CallsAndReturns => calls | returns,
        };
        Synth {
            session,
            wanted,
            route: BranchRoute::of(&itrace),
            ticks: ticks.filter(|ticks| *ticks != 0).map(|ticks| Pace { ticks, is_fine }),
            breaks,
            history: itrace.branch_stacks.size() + late,
            history_migrates: itrace.disjoint_stacks && trace.is_some_and(|trace| trace.timed),
            loose_cycles: itrace.approximate_ipc || !counts_cycles,
            counters: if itrace.wants(Wanted::COUNTERS) { PebsEvents::of(session) } else { PebsEvents::default() },
            carried: InOrder::new(Carried { skip: itrace.skip, ..Carried::default() }),
            itrace,
        }
    }

    pub fn scratch(&self) -> Scratch<'a> {
        Scratch {
            context: StackContext::new(self.session),
            edges: FunctionEdges::new(self.session),
            buffers: SampleBuffers::default(),
        }
    }

    /// The pass that yields these samples within `selection`, and the records of the kinds that `shown` accepts.
    pub fn request(&self, selection: &Selection, shown: impl Fn(u32) -> bool, bytes_per_block: usize) -> Request {
        let sideband = &self.session.recording.sideband;
        let is_loss = |index| matches!(sideband.record(index).body, Body::Aux(aux) if aux.is_lossy());
        let wanted = |&index: &usize| match sideband.kind(index) {
            kind::SAMPLE => true,
            kind::AUX if self.itrace.wants(Wanted::LOST_ERRORS) && is_loss(index) => true,
            other => shown(other),
        };
        let mut selection = selection.clone();
        // A thread's stacks are built on every CPU and from the start, and a stream's period counts every thread.
        if self.follows_threads() || self.itrace.skip != 0 {
            selection.cpus.clear();
        }
        let counts_along = self.itrace.skip != 0 || self.is_metered() || self.instruction_period() > 1;
        if self.follows_threads() || counts_along {
            selection = selection.with_all_before();
        }
        if counts_along {
            (selection.pids, selection.tids) = Default::default();
        }
        Request {
            selection,
            detail: Detail {
                quickness: self.itrace.quickness,
                clock: self.ticks.is_some(),
                cycles: self.counts_cycles(),
            },
            skip_trace: self.itrace.is_off(),
            records: (0..sideband.len()).filter(wanted).map(|index| index as u32).collect(),
            bytes_per_block,
            takes_no_turns: self.carries_nothing(),
            has_large_results: false,
        }
    }

    /// About how many instruction samples a block of a few instructions makes.
    pub fn samples_per_block(&self) -> f64 {
        let period = self.ticks.map_or(self.instruction_period(), |pace| pace.ticks);
        if self.itrace.has_periodic_samples() { 5.0 / period as f64 } else { 0.0 }
    }

    /// A period of zero, in any unit, means every instruction.
    fn instruction_period(&self) -> u64 {
        match self.itrace.period {
            Period::Instructions(count) if self.itrace.has_periodic_samples() => count.max(1),
            _ => 1,
        }
    }

    fn follows_calls(&self) -> bool {
        self.itrace.follows_calls()
    }

    fn follows_threads(&self) -> bool {
        self.follows_calls() || self.history != 0
    }

    fn counts_cycles(&self) -> bool {
        self.itrace.ipc || self.itrace.wants(Wanted::CYCLES)
    }

    fn is_metered(&self) -> bool {
        self.ticks.is_some() || self.counts_cycles()
    }

    fn carries_nothing(&self) -> bool {
        !self.follows_threads() && !self.is_metered() && self.itrace.skip == 0
    }

    /// What a slice does to the state of its threads. If calls are followed, it leaves the slice's edges in `edges`.
    fn digest(&self, slice: &Slice, edges: &mut FunctionEdges<'_>) -> (HistoriesDigest, StacksDigest) {
        let session = self.session;
        let mut histories =
            if self.history == 0 { HistoriesDigest::default() } else { HistoriesDigest::of(self, slice) };
        let mut stacks = StacksDigest::default();
        if self.follows_calls() {
            edges.read(slice);
            stacks = StacksDigest::of(session, slice, edges);
        }
        if self.itrace.completes_recorded() {
            for entry in slice.entries() {
                let SliceEntry::Record(index) = entry else { continue };
                let stamp = Stamp::of_record(session, index, &session.recording.sideband.record(index));
                histories.include(ThreadKey::of(session, &stamp));
                stacks.threads.insert(ThreadKey::of(session, &stamp));
            }
        }
        (histories, stacks)
    }

    /// Sends the samples of `slice` to `sink`. It has to be called for every slice of the pass.
    pub fn run(&self, slice: &Slice, scratch: &mut Scratch<'a>, sink: &mut impl Samples) {
        if self.carries_nothing() {
            return Sampler::new(self, &mut Carried::default(), scratch, sink).run(slice);
        }
        let (histories, stacks) = self.digest(slice, &mut scratch.edges);
        let entry = self.carried.take(slice.number, |carried| {
            // What these carry on depends on each sample made, so making them is the only digest there is.
            if carried.skip != 0 || self.counts_cycles() || self.itrace.disjoint_stacks {
                Sampler::new(self, carried, scratch, sink).run(slice);
                return None;
            }
            let histories = carried.histories.advance(histories, self.history);
            let stacks = carried.stacks.advance(stacks, &mut scratch.context);
            let mut meters = FxHashMap::default();
            if let Some(ticks) = self.ticks {
                for stretch in slice.stretches() {
                    let meter = carried.meters.entry(stretch.stream).or_default();
                    meters.entry(stretch.stream).or_insert(*meter);
                    meter.skip(&stretch, ticks, &self.session.graphs, &mut scratch.buffers.hits);
                }
            }
            Some(Carried { histories, stacks, meters, skip: 0 })
        });
        if let Some(mut entry) = entry {
            Sampler::new(self, &mut entry, scratch, sink).run(slice);
        }
    }
}
