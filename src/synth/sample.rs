//! Samples, and the sink that they go to.

use unspool_flow::{Address, BlockRef, Branch, Cause, Flags, Isa, Note};

use crate::analysis::{Filter, FunctionId, Resolver, Stamp};
use crate::decode::Stretch;
use crate::recording::{self, BranchEntry, Record};

/// What a sample is of.
#[derive(Clone, Copy)]
pub enum SampleKind<'a> {
    Branch,
    Instructions,
    Cycles,
    /// Something that the hardware reported beside the flow.
    Note(&'a Note),
    /// A sample that the recording's event with this index wrote into the trace.
    Counter(usize),
    /// A sample that is in the recording as such, with its index there.
    Recorded(usize, &'a Record<'a>, &'a recording::RecordedSample<'a>),
}

/// One sample, made from the trace or recorded as such.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub stamp: &'a Stamp,
    pub what: SampleKind<'a>,
    pub ip: Address,
    /// The target, if the instruction branched. For a recorded sample, whatever its event puts there.
    pub addr: Address,
    pub flags: Flags,
    pub period: u64,
    /// A cost that the hardware measured, such as a latency.
    pub weight: u64,
    /// That of the instruction; zero if it was not decoded.
    pub length: u8,
    /// The block that holds the instruction, if it was decoded. [`Resolver::isa_of`](crate::analysis::Resolver::isa_of) asks it.
    pub block: Option<BlockRef>,
    /// Instructions and cycles since the last sample of this kind that had them.
    pub ipc: Option<(u64, u64)>,
    /// How many calls are open after it, if calls are followed and the thread has made a branch.
    pub depth: Option<usize>,
    /// For a return through a thunk, the function that returns.
    pub returning: Option<FunctionId>,
    /// Innermost first, with [`context`](super::context) marks.
    pub callchain: Option<&'a [u64]>,
    /// Newest first.
    pub branches: &'a [BranchEntry],
}

impl<'a> Sample<'a> {
    #[inline]
    pub(super) fn new(stamp: &'a Stamp, what: SampleKind<'a>, ip: Address) -> Sample<'a> {
        let (addr, flags) = (Address::NONE, Flags::empty());
        Sample {
            stamp,
            what,
            ip,
            addr,
            flags,
            period: 1,
            weight: 0,
            length: 0,
            block: None,
            ipc: None,
            depth: None,
            returning: None,
            callchain: None,
            branches: &[],
        }
    }

    #[inline]
    pub(super) fn of_branch(stamp: &'a Stamp, branch: &Branch, block: Option<BlockRef>) -> Sample<'a> {
        let Branch { from, to, flags, length, .. } = *branch;
        Sample { addr: to, flags, length, block, ..Sample::new(stamp, SampleKind::Branch, from) }
    }

    /// The instruction set that its instruction ran in.
    pub fn isa(&self, resolver: &mut Resolver<'_>) -> Option<Isa> {
        let traced = self.block.map(|block| resolver.session.graphs.region(block).isa);
        traced.or_else(|| resolver.isa(self.stamp.task, self.ip))
    }

    /// Whether it lies in the code that `filter` selects.
    #[inline]
    pub fn is_in(&self, filter: &Filter, resolver: &mut Resolver<'_>) -> bool {
        !filter.looks_at_code()
            || filter.has_spot(resolver.session, self.ip, &resolver.resolve(self.stamp.task, self.ip))
    }
}

/// The sample of a plain call or return, with no more than its line in a trace of calls needs.
#[derive(Clone, Copy)]
pub struct CallRetSample {
    pub is_return: bool,
    /// The function that it is made in, and the one that it calls or returns from.
    pub source: FunctionId,
    pub function: FunctionId,
    /// The target of a call, or the address of a return.
    pub address: Address,
    /// How many calls are open after it.
    pub depth: u32,
}

/// Takes the samples of a slice, in order and unfiltered.
pub trait Samples {
    fn sample(&mut self, sample: &Sample<'_>);

    /// A gap that `--itrace=e` asks for.
    fn gap(&mut self, _stamp: &Stamp, _cause: Cause, _address: Address) {}

    /// A record that was asked for and is no sample.
    fn record(&mut self, _index: usize, _record: &Record<'_>) {}

    /// Offers the taken steps among `stretch.exits()[exits]` all at once, as branch samples that have only addresses
    /// and flags. Returns false to get them one by one.
    fn branches(&mut self, _stretch: &Stretch<'_>, _exits: std::ops::Range<usize>) -> bool {
        false
    }

    /// Whether plain calls and returns in this stretch are to come as [`call_rets`](Self::call_rets).
    fn takes_call_rets(&self, _stretch: &Stretch<'_>) -> bool {
        false
    }

    fn call_rets(&mut self, _stamp: &Stamp, _samples: &[CallRetSample]) {}
}
