//! Follows the code as any of the protocols directs.
//!
//! Arm's trace says what became of an instruction only after the fact: a later packet gives its target, dates it,
//! turns it into an exception or cancels it. So the newest block is always *held*: the sink gets it when the next one
//! is known to run, or the trace ends. The cursor stands at the held block, and changes of context wait with it, so
//! that a branch belongs to the thread and exception level that ran it.

mod atoms;
mod exits;
mod pending;
mod ranges;
mod return_stack;

use unspool_flow::internal::Walker;
use unspool_flow::{Address, BlockRef, Branch, Cause, Code, Event, Flags, Graphs, Isa, Kind, Reason, Sink, Ticks};

use crate::config::{Config, Unit};
pub(crate) use atoms::DatedAtoms;
pub(crate) use exits::Exception;
use pending::PendingNotes;
use return_stack::ReturnStack;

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
    /// The [`TraceContext::world`](unspool_flow::TraceContext::world) of an exception level in this state. It is below 16.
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
pub(crate) struct FollowRules {
    waits: bool,
    barriers: bool,
    return_stack: bool,
    cycles: bool,
    breaks: Breaks,
    pub time: bool,
}

/// What the caller of a decoder has asked for.
#[derive(Clone, Copy)]
pub(crate) struct Reporting {
    pub time: bool,
    pub cycles: bool,
    pub breaks: Breaks,
}

impl FollowRules {
    pub fn new(config: Config, Reporting { time, cycles, breaks }: Reporting) -> FollowRules {
        let (waits, barriers, return_stack) = match config.0 {
            Unit::Etm4(config) => (config.traces_waits, false, config.return_stack),
            Unit::Etm3(config) | Unit::Ptm(config) => (false, config.traces_barriers, config.return_stack),
        };
        FollowRules { waits, barriers, return_stack, cycles, breaks, time: time && config.has_timestamps() }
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
pub(crate) struct ThreadContext {
    pub thread: Option<u32>,
    pub guest: bool,
    pub world: u8,
}

/// The newest block that ran.
#[derive(Clone, Copy, Debug)]
struct HeldBlock {
    block: BlockRef,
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
    /// Changes that take effect when the held block is released.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    struct DueChanges: u8 {
        const CONTEXT = 1;
        /// The scope has expired, or the mode has changed.
        const REFRESH = 1 << 1;
        const FORGET_RETURNS = 1 << 2;
    }
}

/// The state of the flow, beside the cursor.
#[derive(Clone, Debug, Default)]
pub(crate) struct FlowState {
    held: Option<HeldBlock>,
    /// What the trace has stated. Without it, the held block decides.
    target: Option<Target>,
    /// Where the exception that ended the held block returns to.
    back: Address,
    pending: PendingNotes,
    /// Whether `pending` has any, in a form that the hot loop tests quickly.
    has_pending: bool,
    returns: ReturnStack,
    due: DueChanges,
    context: ThreadContext,
    mode: Flags,
    /// The time from the next block on.
    upcoming: Option<Ticks>,
    /// The position of an A-sync that has restated address and context. Its seam is passed with the next atoms.
    restated: Option<u64>,
    /// One more than the position of the sync mark of the last seam.
    passed: u64,
}

impl FlowState {
    #[inline]
    pub fn has_passed(&self, seam: u64) -> bool {
        self.passed > seam
    }

    pub fn agrees(&self, other: &FlowState, graphs: &Graphs) -> bool {
        let state = |state: &FlowState| {
            let held = state.held.map(|held| (held.block.step(held.taken).edge(), held.left, held.exit));
            let target = state.target.map(|target| target.locate(graphs));
            let returns: Vec<_> = state.returns.iter().map(|target| target.locate(graphs)).collect();
            (held, target, state.back, returns, state.due, state.context, state.mode, state.upcoming, state.restated)
        };
        state(self) == state(other) && self.pending == other.pending
    }
}

/// A [`FlowState`] with all that it takes to move it.
pub(crate) struct Follower<'a, C, S> {
    pub state: &'a mut FlowState,
    pub walker: Walker<'a, C, S>,
    pub rules: FollowRules,
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// The next instruction is at `address`.
    #[inline]
    pub fn go(&mut self, address: Address, isa: Isa) {
        self.state.target = Some(Target::At(address, isa));
    }

    /// Whether timestamps are heeded.
    #[inline]
    pub fn wants_time(&self) -> bool {
        self.rules.time
    }

    /// The address that was stated last, if nothing has run there yet.
    pub fn stated(&self) -> Option<(Address, Isa)> {
        self.state.target.map(|target| target.locate(self.walker.graphs))
    }

    pub fn set_context(&mut self, context: ThreadContext) {
        if std::mem::replace(&mut self.state.context, context) != context {
            self.state.due |= DueChanges::CONTEXT;
        }
    }

    /// The trace has restated address and context after the A-sync at `sync`.
    pub fn restate(&mut self, sync: u64) {
        self.state.restated = Some(sync);
        self.state.due |= DueChanges::CONTEXT | DueChanges::FORGET_RETURNS;
    }

    /// The trace unit has emptied its return stack.
    pub fn forget_returns(&mut self) {
        self.state.due |= DueChanges::FORGET_RETURNS;
    }

    /// What runs next is dated by a timestamp that is still to come.
    pub fn date_next_block(&mut self, time: Option<Ticks>) {
        self.state.upcoming = time.filter(|&time| time != Ticks(0));
        self.state.due |= DueChanges::CONTEXT;
    }

    /// Says whether what runs next is in a transaction.
    pub fn set_transaction(&mut self, inside: bool) {
        self.state.mode.set(Flags::IN_TX, inside);
        self.state.due |= DueChanges::REFRESH;
    }

    /// Releases the held block, and returns the one that runs next. The caller has to hold that.
    fn arrive(&mut self) -> Option<BlockRef> {
        let continues = self.release();
        let stated = if continues { None } else { Some(self.state.target.take()?.locate(self.walker.graphs)) };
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

    /// The current scope has no code at the address. Tries the scope that it points to, and reports a gap if that has no code there either.
    #[cold]
    fn enter_elsewhere(&mut self, stated: Option<(Address, Isa)>, cause: Cause) -> Option<BlockRef> {
        let (address, mut found) = (stated.map_or_else(|| self.walker.address(), |stated| stated.0), Err(cause));
        if self.walker.rescope_at(address) {
            self.state.returns.make_stale();
            found = self.enter(stated);
        }
        found.map_err(|cause| self.gap(cause, address)).ok()
    }

    fn hold(&mut self, block: BlockRef, taken: bool) {
        let returns = taken && self.walker.graphs.shape(block).kind() == Kind::InterruptReturn;
        let exit = if returns { exits::EXCEPTION_RETURN } else { Flags::empty() };
        self.state.held = Some(HeldBlock { block, left: 0, taken, exit });
    }

    /// Makes the changes that are due. If the flow `continues`, the last step gets its target under the old scope first.
    fn settle(&mut self, continues: bool) {
        let due = std::mem::take(&mut self.state.due);
        if due.contains(DueChanges::FORGET_RETURNS) {
            self.state.returns.clear();
        }
        if (due - DueChanges::FORGET_RETURNS).is_empty() {
            return;
        }
        if continues {
            self.walker.event(Event::Changed);
        }
        let cursor = &mut *self.walker.cursor;
        let ThreadContext { thread, guest, world } = self.state.context;
        (cursor.context.context, cursor.context.guest, cursor.context.world, cursor.mode) =
            (thread, guest, world, self.state.mode);
        let time = self.state.upcoming.take().unwrap_or(cursor.time);
        cursor.time = time;
        let moved = if due.contains(DueChanges::CONTEXT) {
            self.walker.rescope(Reason::Resumed)
        } else {
            self.walker.set_time(time)
        };
        if moved {
            self.state.returns.make_stale();
        }
        self.walker.event(Event::Changed);
    }

    /// Reports a gap, with nothing held. Calls in it may have moved the return stack.
    #[cold]
    fn gap(&mut self, cause: Cause, address: Address) {
        self.state.returns.clear();
        self.walker.gap(cause, address);
    }

    /// Atoms have been taken, so the state that a sync restated is in use.
    #[inline]
    fn pass_seam(&mut self) {
        if let Some(sync) = self.state.restated {
            (self.state.restated, self.state.passed) = (None, sync + 1);
        }
    }
}
