//! What the binaries say about the addresses that a stack's rules ask about, cached by one worker.

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Offset};

use super::parked::ParkedStacks;
use super::rules::Rules;
use super::{CallStack, StackObserver, StackOp, StackRules};
use crate::analysis::functions::{BlockFacts, CodeKind, FactReader, FunctionId, a64_only_returns};
use crate::decode::{Session, Task};
use crate::machine::Location;

/// A cache with more entries than this is emptied.
const MOST_CACHED: usize = 1 << 16;

/// Where a branch leads.
#[derive(Clone, Copy)]
pub struct Landing {
    pub address: Address,
    pub location: Option<Location>,
    pub code: BlockFacts,
    /// The function that the code is, or is a part of.
    pub function: FunctionId,
    /// Code may begin to run here: it is the start of a function or stub, or nothing is known of it.
    pub may_begin: bool,
}

/// The questions that are put to the code, and to its unwind and exception tables.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TableQuery {
    HasFrame,
    IsLandingPad,
    /// Whether an exception out of the call that returns to the address goes to this landing pad.
    IsCaughtAt(Offset),
    /// Whether the code there does nothing but return.
    OnlyReturns,
}

/// One worker's means of applying a [`StackOp`].
pub struct StackContext<'a> {
    pub session: &'a Session,
    facts: FactReader<'a>,
    /// The last task asked about, and the state of its address space.
    recent: Option<(Task, u64)>,
    landings: FxHashMap<(u64, Address), Landing>,
    answers: FxHashMap<(Location, TableQuery), bool>,
}

impl<'a> StackContext<'a> {
    pub fn new(session: &'a Session) -> StackContext<'a> {
        let facts = FactReader::new(session);
        StackContext { session, facts, recent: None, landings: FxHashMap::default(), answers: FxHashMap::default() }
    }

    /// The rules for threads whose processes have these stacks parked.
    #[inline]
    pub fn rules<'r>(&'r mut self, parked: &'r mut ParkedStacks) -> ContextRules<'r, 'a> {
        ContextRules { context: self, parked }
    }

    pub(super) fn landing(&mut self, task: Task, address: Address) -> Landing {
        let generation = match self.recent {
            Some((recent, generation)) if recent == task => generation,
            _ => self.recent.insert((task, task.generation(&self.session.machine))).1,
        };
        if self.landings.len() == MOST_CACHED {
            self.landings.clear();
        }
        *self.landings.entry((generation, address)).or_insert_with(|| {
            let (session, location) = (self.session, self.session.locate(task, address));
            let (code, enters) = location.map_or((FunctionId::UNKNOWN, false), |at| self.facts.function_at(at));
            let starts = |start| code.kind() == CodeKind::Stub && location.is_some_and(|at| at.offset == start);
            let may_begin = enters || code.function(session).symbol(session).is_none_or(|symbol| starts(symbol.start));
            Landing { address, location, code: BlockFacts::at(code, enters), function: code.whole(session), may_begin }
        })
    }

    /// False where no table says.
    pub(super) fn ask(&mut self, location: Option<Location>, query: TableQuery) -> bool {
        let Some(at) = location else { return false };
        if self.answers.len() == MOST_CACHED {
            self.answers.clear();
        }
        let dso = self.session.machine.dso(at.dso);
        *self.answers.entry((at, query)).or_insert_with(|| match query {
            TableQuery::HasFrame => dso.has_frame(at.offset) == Some(true),
            TableQuery::IsLandingPad => dso.is_landing_pad(at.offset),
            TableQuery::IsCaughtAt(pad) => dso.landing_pad(at.offset) == Some(pad),
            TableQuery::OnlyReturns => {
                dso.code().ok().and_then(|code| code.get(at.offset.0 as usize..)).is_some_and(a64_only_returns)
            }
        })
    }
}

/// Applies each [`StackOp`] at once.
pub struct ContextRules<'r, 'a> {
    context: &'r mut StackContext<'a>,
    parked: &'r mut ParkedStacks,
}

impl StackRules for ContextRules<'_, '_> {
    fn session(&self) -> &Session {
        self.context.session
    }

    #[inline(never)]
    fn apply(&mut self, stack: &mut CallStack, task: Task, op: StackOp, observer: &mut impl StackObserver) {
        Rules { context: self.context, parked: self.parked, stack, task, observer }.apply(op);
    }
}
