//! Each thread's call stack, inferred from its branches. docs/call-stacks.md states the model.
//!
//! This file has what the edges alone decide: calls, their returns, and tail calls. All else becomes a [`StackOp`],
//! which [`StackContext`] applies with the help of the binaries' tables.

mod context;
mod digest;
mod frame;
mod ops;
mod parked;
mod rules;
mod traps;

use std::sync::Arc;

use unspool_flow::{Address, Branch};

pub use self::context::{ContextRules, StackContext};
pub use self::digest::{Stacks, StacksDigest};
pub use self::frame::{Opener, StackFrame};
pub use self::ops::StackOp;
use self::ops::TransferKind;
use self::parked::Candidate;
pub use self::parked::ParkedStacks;
use super::functions::{BlockFacts, BranchKind, CodeKind, FunctionEdge, FunctionId, StretchEdges};
use crate::decode::{Session, Stretch, Task};
use crate::recording::SidebandIndex;

/// At this depth the outer half of a stack is forgotten.
const DEEPEST: usize = u16::MAX as usize;

/// How an activation began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At its entry: by a call, a trap or a signal, or as the first thing that a stack or a trace shows.
    Call,
    /// At its entry, by a jump from a function that has ended.
    TailCall,
    /// By a call or a jump that led past its entry, or into code whose entries are not known.
    Inside,
    /// Inlined code goes on after instructions of other code.
    Continued,
    /// It was running already: the trace began, went on after a gap, or switched stacks.
    Found,
    /// The outermost function known has returned to it.
    ReturnedInto,
}

/// How an activation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Return,
    TailCall,
    /// By `longjmp`, an exception or an aborted transaction.
    Unwound,
    /// Its real end is not known: the trace ended, had a gap, or switched stacks.
    Cut,
}

/// Is told what a stack goes through. Activations nest: each [`leave`](Self::leave) ends the latest that is open.
pub trait StackObserver {
    /// The flow has got to an edge, which has not changed the stack yet.
    #[inline(always)]
    fn reach(&mut self, _stack: &CallStack, _edge: &FunctionEdge) {}

    /// The edge has been followed.
    #[inline(always)]
    fn pass(&mut self, _stack: &CallStack, _edge: &FunctionEdge) {}

    /// A trap, a signal or a call that is no edge is about to open this frame.
    fn open(&mut self, _frame: &StackFrame) {}

    /// `address` is where it was entered, if that was seen.
    #[inline(always)]
    fn enter(&mut self, _function: FunctionId, _start: Start, _address: Address) {}

    #[inline(always)]
    fn leave(&mut self, _end: End) {}

    /// An interrupt or exception has begun, or the latest has ended.
    fn interrupt(&mut self, _begins: bool) {}

    /// A return is about to go to none of its callers, and no exception or switch of stacks explains that.
    fn stray_return(&mut self, _stack: &CallStack, _to: Address) {}

    /// Frames may have come into doubt, or out of it.
    fn doubt_changed(&mut self) {}
}

impl StackObserver for () {}

/// Deals with what the edges alone do not decide.
pub trait StackRules {
    fn session(&self) -> &Session;

    fn apply(&mut self, stack: &mut CallStack, task: Task, op: StackOp, observer: &mut impl StackObserver);
}

/// Why a thread is where the trace does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Away {
    /// It has no frames to come back to.
    Lost,
    /// In an untraced handler, or in a kernel that turned tracing off. It is to go on at this address.
    Trapped(Address),
    /// In a call of code that a filter leaves out.
    Called,
    /// In such code, by a jump or a return.
    Left,
    /// In code that is missing, after which the trace is picked up wherever it next states an address.
    Missing,
}

/// What few stacks ever need.
#[derive(Clone, Default)]
struct RareState {
    /// The stacks that an [`Opener::Resumed`] at the bottom stands for.
    candidates: Vec<Candidate>,
    /// The frames and the running function when a transaction began.
    before_transaction: Option<(Arc<[StackFrame]>, FunctionId)>,
    /// A branch that is told just before its own instruction, and waits for the exception that pre-empted it.
    preempted: Option<Branch>,
    /// The thread's last exec.
    image: Option<SidebandIndex>,
}

/// One thread's frames, and the function that runs above them.
#[derive(Clone)]
pub struct CallStack {
    /// Outermost first.
    frames: Vec<StackFrame>,
    /// How many of them are no [level](Opener::is_level).
    marks: usize,
    /// The rules are told before it gets this many frames.
    limit: usize,
    /// The innermost activation. Parts and stubs leave it as it is, so after a call to a stub there is none yet.
    running: FunctionId,
    /// The function, part or stub that the thread is in.
    code: FunctionId,
    away: Option<Away>,
    rare: RareState,
}

impl Default for CallStack {
    fn default() -> CallStack {
        let (running, code) = (FunctionId::NONE, FunctionId::NONE);
        CallStack {
            frames: Vec::new(),
            marks: 0,
            limit: DEEPEST,
            running,
            code,
            away: Some(Away::Lost),
            rare: RareState::default(),
        }
    }
}

impl CallStack {
    /// How many calls are open.
    #[inline]
    pub fn depth(&self) -> usize {
        self.frames.len() - self.marks
    }

    #[inline]
    pub fn running(&self) -> FunctionId {
        self.running
    }

    /// Whether the trace does not show where the thread is.
    pub fn is_away(&self) -> bool {
        self.away.is_some()
    }

    pub fn shrink(&mut self) {
        self.frames.shrink_to_fit();
    }

    /// The frames that are not in doubt, innermost first. One that [is unknown](StackFrame::is_unknown) stands for
    /// those that are.
    pub fn certain_frames(&self) -> impl Iterator<Item = &StackFrame> {
        frame::certain(&self.frames)
    }

    /// The call chain, innermost first. [`Address::NONE`] stands for frames that are in doubt.
    pub fn return_addresses(&self) -> impl Iterator<Item = Address> {
        self.certain_frames().filter_map(|frame| match frame.opener {
            _ if frame.is_unknown() => Some(Address::NONE),
            Opener::Detour => None,
            opener => opener.is_level().then_some(frame.back),
        })
    }

    /// The activations, innermost first, each with an address in the instruction at which it waits if that is known.
    /// [`FunctionId::UNKNOWN`] stands for those that were not seen or are in doubt.
    pub fn activations(&self) -> impl Iterator<Item = (FunctionId, Address)> {
        let [unknown, none] = [FunctionId::UNKNOWN, FunctionId::NONE].map(|function| (function, Address::NONE));
        let callers = self.certain_frames().flat_map(move |frame| match frame.opener {
            _ if frame.is_unknown() => [unknown, none],
            Opener::Unseen => [unknown, (frame.caller, Address::NONE)],
            opener => [none, if opener.begins_activation() { (frame.caller, frame.site()) } else { none }],
        });
        [(self.running, Address::NONE)].into_iter().chain(callers).filter(|(function, _)| *function != FunctionId::NONE)
    }

    /// Follows all of a stretch.
    #[inline(always)]
    pub fn follow_stretch(
        &mut self,
        stretch: &Stretch<'_>,
        edges: StretchEdges<'_>,
        rules: &mut impl StackRules,
        observer: &mut impl StackObserver,
    ) {
        self.follow_event(stretch, rules, observer);
        if stretch.instructions != 0 {
            self.arrive(stretch, edges.start, rules, observer);
            self.follow(stretch, edges.edges, rules, observer);
        }
    }

    /// Applies the event with which a stretch starts.
    #[inline(always)]
    pub fn follow_event(
        &mut self,
        stretch: &Stretch<'_>,
        rules: &mut impl StackRules,
        observer: &mut impl StackObserver,
    ) {
        if let Some(op) = stretch.event.and_then(StackOp::of_event) {
            rules.apply(self, stretch.task, op, observer);
        }
    }

    /// Goes to the first instruction of a stretch that has any. The thread may have run on into another function.
    #[inline(always)]
    pub fn arrive(
        &mut self,
        stretch: &Stretch<'_>,
        start: BlockFacts,
        rules: &mut impl StackRules,
        observer: &mut impl StackObserver,
    ) {
        if start.function() != self.code || self.away.is_some() {
            let op = StackOp::Arrive { to: stretch.first_address(&rules.session().graphs), code: start.function() };
            rules.apply(self, stretch.task, op, observer);
            self.code = start.function();
        }
    }

    /// Follows some edges of a stretch. This is the one loop through which every command gets its stacks.
    #[inline(always)]
    pub fn follow(
        &mut self,
        stretch: &Stretch<'_>,
        edges: &[FunctionEdge],
        rules: &mut impl StackRules,
        observer: &mut impl StackObserver,
    ) {
        for edge in edges {
            observer.reach(self, edge);
            if let Some(op) = self.cross(rules, stretch, edge, observer) {
                rules.apply(self, stretch.task, op, observer);
            }
            observer.pass(self, edge);
        }
        self.code = edges.last().map_or(self.code, |edge| edge.next.function());
    }

    /// Returns what is left to do.
    #[inline(always)]
    fn cross(
        &mut self,
        rules: &mut impl StackRules,
        stretch: &Stretch<'_>,
        edge: &FunctionEdge,
        observer: &mut impl StackObserver,
    ) -> Option<StackOp> {
        let FunctionEdge { at, to, next, .. } = *edge;
        match edge.kind() {
            BranchKind::Call => {
                self.make_room(stretch, rules, observer);
                self.push(at, Opener::Call);
                self.begin(next, to, observer);
                None
            }
            BranchKind::Return | BranchKind::StoredReturn => {
                match self
                    .frames
                    .pop_if(|top| (top.opener == Opener::Call && top.back == to) | (top.opener == Opener::Retpoline))
                {
                    Some(StackFrame { opener: Opener::Call, caller, .. }) => {
                        self.end(End::Return, observer);
                        self.running = caller;
                        // The call was the last instruction of its function.
                        next.enters().then_some(StackOp::Transfer { to, by: TransferKind::Jump })
                    }
                    Some(_) => self.jump(edge, TransferKind::IndirectJump, observer),
                    None if edge.kind() == BranchKind::Return => {
                        Some(StackOp::Transfer { to, by: TransferKind::Return })
                    }
                    None => Some(StackOp::Transfer { to, by: TransferKind::IndirectJump }),
                }
            }
            BranchKind::Jump | BranchKind::FallThrough => self.jump(edge, TransferKind::Jump, observer),
            BranchKind::IndirectJump => self.jump(edge, TransferKind::IndirectJump, observer),
            BranchKind::RetpolineCall => {
                self.make_room(stretch, rules, observer);
                self.push(at, Opener::Retpoline);
                None
            }
            BranchKind::LoadsStack => Some(StackOp::LoadStack),
            BranchKind::SavesContext => Some(StackOp::SaveContext),
            BranchKind::Trap => Some(StackOp::of_trap(stretch, edge, &rules.session().graphs)),
        }
    }

    #[inline(always)]
    fn jump(&mut self, edge: &FunctionEdge, by: TransferKind, observer: &mut impl StackObserver) -> Option<StackOp> {
        let FunctionEdge { to, source, next, .. } = *edge;
        let (is_direct, function) = (by == TransferKind::Jump, next.function());
        let stays = match next.enters() {
            true => source.loops(),
            false if is_direct => {
                function == source.function() || matches!(function.kind(), CodeKind::Part | CodeKind::Stub)
            }
            false => function == source.function() && !source.loads_stack(),
        };
        if stays {
            return None;
        }
        let is_switching = self.frames.last().is_some_and(|top| top.opener == Opener::Switch);
        if self.running != FunctionId::EARLIER && !is_switching {
            if next.enters() {
                self.replace(function, true, to, observer);
                return None;
            }
            if function.kind() == CodeKind::Stub || function == self.running && is_direct {
                return None;
            }
        }
        Some(StackOp::Transfer { to, by })
    }

    #[inline(always)]
    fn make_room(&mut self, stretch: &Stretch<'_>, rules: &mut impl StackRules, observer: &mut impl StackObserver) {
        if self.frames.len() + 1 >= self.limit {
            rules.apply(self, stretch.task, StackOp::Reach(1), observer);
        }
    }

    #[inline(always)]
    fn push(&mut self, back: Address, opener: Opener) {
        self.frames.push(StackFrame { back, caller: self.running, opener, doubted: 0 });
        self.marks += usize::from(!opener.is_level());
    }

    /// Begins the activation above a new frame. A call to a stub or a part has none until it gets to a function.
    #[inline(always)]
    fn begin(&mut self, code: BlockFacts, address: Address, observer: &mut impl StackObserver) {
        self.running = FunctionId::NONE;
        if code.enters() || !matches!(code.function().kind(), CodeKind::Part | CodeKind::Stub) {
            self.running = code.function();
            observer.enter(self.running, if code.enters() { Start::Call } else { Start::Inside }, address);
        }
    }

    #[inline(always)]
    fn end(&mut self, end: End, observer: &mut impl StackObserver) {
        if std::mem::replace(&mut self.running, FunctionId::NONE) != FunctionId::NONE {
            observer.leave(end);
        }
    }

    /// `function` takes the place of the running one.
    #[inline(always)]
    fn replace(&mut self, function: FunctionId, enters: bool, address: Address, observer: &mut impl StackObserver) {
        let start = match (enters, self.running) {
            (false, _) => Start::Inside,
            (true, FunctionId::NONE) => Start::Call,
            (true, _) => Start::TailCall,
        };
        self.end(End::TailCall, observer);
        self.running = function;
        observer.enter(function, start, address);
    }

    /// Ends all but the outermost `kept` frames, and the activations above them. The innermost of those ends by
    /// `first`, and the others by `rest`.
    fn unwind(&mut self, kept: usize, mut first: End, mut rest: End, observer: &mut impl StackObserver) {
        while self.frames.len() > kept
            && let Some(frame) = self.frames.pop()
        {
            self.marks -= usize::from(!frame.opener.is_level());
            if frame.opener.begins_activation() {
                self.end(std::mem::replace(&mut first, rest), observer);
                self.running = frame.caller;
            }
            match frame.opener {
                Opener::Interrupt => observer.interrupt(false),
                Opener::Unseen => observer.leave(End::Cut),
                _ => {}
            }
            if frame.is_unknown() || frame.opener == Opener::Unseen {
                // What lies below may have ended long ago.
                (first, rest) = (End::Cut, End::Cut);
                observer.doubt_changed();
            }
        }
    }

    /// Ends every activation, as at the end of the trace.
    pub fn clear(&mut self, first: End, rest: End, observer: &mut impl StackObserver) {
        let last = match self.frames.iter().any(|frame| frame.opener.begins_activation()) {
            _ if self.frames.iter().any(|frame| frame.doubted != 0) => End::Cut,
            true => rest,
            false => first,
        };
        self.unwind(0, first, rest, observer);
        self.end(last, observer);
        self.rare.candidates.clear();
    }

    /// Puts back frames that the thread had before, with their callers as activations that are found running.
    fn restore(&mut self, frames: &[StackFrame], running: FunctionId, observer: &mut impl StackObserver) {
        for frame in frames {
            if frame.opener.begins_activation() {
                self.find(frame.caller, observer);
                self.running = FunctionId::NONE;
            }
            match frame.opener {
                Opener::Interrupt => observer.interrupt(true),
                Opener::Unseen => observer.enter(FunctionId::UNKNOWN, Start::Found, Address::NONE),
                _ => {}
            }
            self.frames.push(*frame);
            self.marks += usize::from(!frame.opener.is_level());
        }
        self.find(running, observer);
        observer.doubt_changed();
    }

    /// `function` turns out to be the running one.
    fn find(&mut self, function: FunctionId, observer: &mut impl StackObserver) {
        if function != self.running {
            self.end(End::Cut, observer);
            self.running = function;
            if function != FunctionId::NONE {
                observer.enter(function, Start::Found, Address::NONE);
            }
        }
    }
}
