//! Follows the code as any of the protocols directs.
//!
//! Arm's trace says what became of an instruction only after the fact: a later packet gives its target, dates it,
//! turns it into an exception or cancels it. So the newest block is always *held*: the sink gets it when the next one
//! is known to run, or the trace ends. The cursor stands at the held block, and changes of context wait with it, so
//! that a branch belongs to the thread and exception level that ran it.

mod atoms;
mod exits;
mod ranges;
mod remarks;
mod returns;

use unspool_flow::{
    Address, BlockRef, Branch, Cause, Code, Event, Flags, Graphs, Isa, Kind, Reason, Sink, Ticks, Walker,
};

use crate::config::{Config, Unit};
pub(crate) use exits::Exception;
use remarks::Remarks;
use returns::Returns;

/// A security state. With the exception level it decides which memory an address means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Security {
    /// Non-secure.
    NonSecure,
    /// Secure.
    Secure,
    /// Realm.
    Realm,
    /// Root.
    Root,
}

impl Security {
    /// The [`TraceContext::world`](unspool_flow::Cue::world) of an exception level in this state. It is below 16.
    pub const fn world(self, level: u8) -> u8 {
        (self as u8) << 2 | level & 3
    }
}

/// Where tracing that stops without an exception is a break in the flow, and so a [`Cause::Unrecorded`] gap.
///
/// A strobed trace unit stops anywhere, and the program runs on unseen. An address filter stops it at a branch out of
/// the range, and all that runs within the range is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Breaks {
    /// Nowhere.
    Never,
    /// Unless it stops at a call, a return or a jump that has no condition: there may be an address filter.
    OffBranches,
    /// Everywhere: there is no address filter.
    Always,
}

/// The settings that bear on following the code.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    waits: bool,
    barriers: bool,
    return_stack: bool,
    cycles: bool,
    breaks: Breaks,
    pub time: bool,
}

/// What the caller of a decoder has asked for.
#[derive(Clone, Copy)]
pub(crate) struct Wishes {
    pub time: bool,
    pub cycles: bool,
    pub breaks: Breaks,
}

impl Rules {
    pub fn new(config: Config, Wishes { time, cycles, breaks }: Wishes) -> Rules {
        let (waits, barriers, return_stack) = match config.0 {
            Unit::Etm4(config) => (config.traces_waits, false, config.return_stack),
            Unit::Etm3(config) | Unit::Ptm(config) => (false, config.traces_barriers, config.return_stack),
        };
        Rules { waits, barriers, return_stack, cycles, breaks, time: time && config.has_timestamps() }
    }

    /// Whether an atom stands for an instruction of this kind: a P0 instruction in ETMv4's words, a waypoint in PTM's.
    fn takes_atom(&self, kind: Kind) -> bool {
        match kind {
            Kind::Plain | Kind::Undefined => false,
            Kind::Wait => self.waits,
            Kind::Barrier => self.barriers,
            _ => true,
        }
    }
}

/// Who is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Context {
    pub thread: Option<u32>,
    pub guest: bool,
    pub world: u8,
}

/// The newest block that ran.
#[derive(Clone, Copy, Debug)]
struct Held {
    site: BlockRef,
    /// How many of its instructions have not run. ETMv3 traces them one by one.
    left: u8,
    taken: bool,
    /// The flags of the exception or exception return that ended it, if one did.
    exit: Flags,
}

/// Where the flow goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    At(Address, Isa),
    /// After this calling block, by the return stack.
    After(BlockRef, Isa),
}

impl Target {
    fn locate(self, graphs: &Graphs) -> (Address, Isa) {
        match self {
            Target::At(address, isa) => (address, isa),
            Target::After(caller, isa) => (graphs.destination(caller, false), isa),
        }
    }
}

bitflags::bitflags! {
    /// What waits for the held block to be released.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    struct Due: u8 {
        const CONTEXT = 1;
        /// The scope has expired, or the mode has changed.
        const REFRESH = 1 << 1;
        const FORGET_RETURNS = 1 << 2;
    }
}

/// The state of the flow, beside the cursor.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trail {
    held: Option<Held>,
    /// What the trace has stated. Without it, the held block decides.
    target: Option<Target>,
    /// Where the exception that ended the held block returns to.
    back: Address,
    remarks: Remarks,
    /// Whether `remarks` has any, in a form that the hot loop tests quickly.
    has_remarks: bool,
    returns: Returns,
    due: Due,
    context: Context,
    mode: Flags,
    /// The time from the next block on.
    upcoming: Option<Ticks>,
    /// The sync mark whose seam the next atoms pass.
    restated: Option<u64>,
    /// One more than the position of the sync mark of the last seam.
    passed: u64,
}

impl Trail {
    #[inline]
    pub fn has_passed(&self, seam: u64) -> bool {
        self.passed > seam
    }

    pub fn agrees(&self, other: &Trail, graphs: &Graphs) -> bool {
        let state = |trail: &Trail| {
            let held = trail.held.map(|held| (held.site.step(held.taken).edge(), held.left, held.exit));
            let target = trail.target.map(|target| target.locate(graphs));
            let returns: Vec<_> = trail.returns.iter().map(|target| target.locate(graphs)).collect();
            (held, target, trail.back, returns, trail.due, trail.context, trail.mode, trail.upcoming, trail.restated)
        };
        state(self) == state(other) && self.remarks == other.remarks
    }
}

/// A [`Trail`] with all that it takes to move it.
pub(crate) struct Follower<'a, C, S> {
    pub trail: &'a mut Trail,
    pub walker: Walker<'a, C, S>,
    pub rules: Rules,
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// The next instruction is at `address`.
    #[inline]
    pub fn go(&mut self, address: Address, isa: Isa) {
        self.trail.target = Some(Target::At(address, isa));
    }

    /// The address that was stated last, if nothing has run there yet.
    pub fn stated(&self) -> Option<(Address, Isa)> {
        self.trail.target.map(|target| target.locate(self.walker.graphs))
    }

    pub fn set_context(&mut self, context: Context) {
        if std::mem::replace(&mut self.trail.context, context) != context {
            self.trail.due |= Due::CONTEXT;
        }
    }

    /// The trace has restated address and context after the A-sync at `sync`.
    pub fn restate(&mut self, sync: u64) {
        self.trail.restated = Some(sync);
        self.trail.due |= Due::CONTEXT | Due::FORGET_RETURNS;
    }

    /// The trace unit has emptied its return stack.
    pub fn forget_returns(&mut self) {
        self.trail.due |= Due::FORGET_RETURNS;
    }

    /// What runs next is dated by a timestamp that is still to come.
    pub fn foresee(&mut self, time: Option<Ticks>) {
        self.trail.upcoming = time.filter(|&time| time != Ticks(0));
        self.trail.due |= Due::CONTEXT;
    }

    /// Says whether what runs next is in a transaction.
    pub fn set_transaction(&mut self, inside: bool) {
        self.trail.mode.set(Flags::IN_TX, inside);
        self.trail.due |= Due::REFRESH;
    }

    /// Releases the held block, and returns the one that runs next. The caller has to hold that.
    fn arrive(&mut self) -> Option<BlockRef> {
        let continues = self.release();
        let stated = if continues { None } else { Some(self.trail.target.take()?.locate(self.walker.graphs)) };
        self.settle(continues);
        self.enter(stated).map_or_else(|cause| self.enter_elsewhere(stated, cause), Some)
    }

    /// The block at the cursor, or the one at which the flow begins.
    #[inline]
    fn enter(&mut self, stated: Option<(Address, Isa)>) -> Result<BlockRef, Cause> {
        if let Some((address, isa)) = stated {
            self.walker.cursor.isa = isa;
            self.walker.look_up(address)?;
            self.walker.branch(Branch::begin(address));
        }
        self.walker.enter()
    }

    /// Tries the scope that the address points to, and reports a gap if that has no code there either.
    #[cold]
    fn enter_elsewhere(&mut self, stated: Option<(Address, Isa)>, cause: Cause) -> Option<BlockRef> {
        let (address, mut found) = (stated.map_or_else(|| self.walker.address(), |stated| stated.0), Err(cause));
        if self.walker.rescope_at(address) {
            self.trail.returns.make_stale();
            found = self.enter(stated);
        }
        found.map_err(|cause| self.gap(cause, address)).ok()
    }

    fn hold(&mut self, site: BlockRef, taken: bool) {
        let returns = taken && self.walker.graphs.node(site).shape().kind() == Kind::InterruptReturn;
        let exit = if returns { exits::EXCEPTION_RETURN } else { Flags::empty() };
        self.trail.held = Some(Held { site, left: 0, taken, exit });
    }

    /// Applies what was due. `continues` says that a step may still be waiting for its target.
    fn settle(&mut self, continues: bool) {
        let due = std::mem::take(&mut self.trail.due);
        if due.contains(Due::FORGET_RETURNS) {
            self.trail.returns.clear();
        }
        if (due - Due::FORGET_RETURNS).is_empty() {
            return;
        }
        if continues {
            self.walker.event(Event::Changed);
        }
        let cursor = &mut *self.walker.cursor;
        let Context { thread, guest, world } = self.trail.context;
        (cursor.cue.context, cursor.cue.guest, cursor.cue.world, cursor.mode) = (thread, guest, world, self.trail.mode);
        let time = self.trail.upcoming.take().unwrap_or(cursor.time);
        cursor.time = time;
        let moved =
            if due.contains(Due::CONTEXT) { self.walker.rescope(Reason::Resumed) } else { self.walker.set_time(time) };
        if moved {
            self.trail.returns.make_stale();
        }
        self.walker.event(Event::Changed);
    }

    /// Reports a gap, with nothing held. Calls in it may have moved the return stack.
    #[cold]
    fn gap(&mut self, cause: Cause, address: Address) {
        self.trail.returns.clear();
        self.walker.gap(cause, address);
    }

    /// Atoms have been taken, so the state that a sync restated is in use.
    #[inline]
    fn pass_seam(&mut self) {
        if let Some(sync) = self.trail.restated {
            (self.trail.restated, self.trail.passed) = (None, sync + 1);
        }
    }
}
