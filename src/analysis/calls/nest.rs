//! One thread's open activations, kept in step with its call stack.
//!
//! There is one for the caller of each frame and one for the code that is running, or none while that is unknown.

use unspool_flow::Address;

use super::{CallEventKind, Callee, End, Start};
use crate::analysis::stack::CallStack;
use crate::analysis::stack::ops::StackOp;
use crate::analysis::{AddrLocation, Resolver};
use crate::decode::Task;

/// At this depth all activations are cut, as by a gap.
const DEEPEST: usize = 1 << 16;

#[derive(Default)]
pub struct OpenCalls<'a> {
    stack: CallStack<{ DEEPEST + 1 }>,
    /// Outermost first, each with the address that it returns to. That of the first is not known.
    open: Vec<(Callee<'a>, Address)>,
    /// The thread is in code that is missing. Its activations stay open, in case it comes back to them.
    is_astray: bool,
}

impl<'a> OpenCalls<'a> {
    #[inline]
    pub fn is_unknown(&self) -> bool {
        self.open.is_empty() || self.is_astray
    }

    pub fn shrink(&mut self) {
        self.open.shrink_to_fit();
        self.stack.shrink();
    }

    #[inline]
    pub fn call(&mut self, back: Address, callee: Callee<'a>, tell: &mut impl FnMut(CallEventKind<'a>)) {
        self.stack.call(back);
        if self.stack.depth() >= DEEPEST {
            self.stack = CallStack::default();
            self.close(0, End::Cut, tell);
        }
        self.enter(callee, back, Start::Call, tell);
    }

    /// Ends the innermost activation if `to` is where its caller goes on, and says whether it did.
    #[inline]
    pub fn return_to(&mut self, to: Address, tell: &mut impl FnMut(CallEventKind<'a>)) -> bool {
        let returns = matches!(self.open[..], [_, .., (_, back)] if back == to) && self.stack.return_to(to);
        if returns {
            self.open.pop();
            tell(CallEventKind::Leave(End::Return));
        }
        returns
    }

    pub fn jump(&mut self, target: AddrLocation<'a>, tell: &mut impl FnMut(CallEventKind<'a>)) {
        if let Some(&(_, back)) = self.open.last().filter(|(running, _)| !running.holds(&target)) {
            self.close(self.open.len() - 1, End::TailCall, tell);
            self.enter(
                Callee::at(target),
                back,
                if may_be_entry(&target) { Start::TailCall } else { Start::Found },
                tell,
            );
        }
    }

    #[inline]
    pub fn apply(
        &mut self,
        next: StackOp,
        to: Address,
        task: Task,
        resolver: &mut Resolver<'a>,
        tell: &mut impl FnMut(CallEventKind<'a>),
    ) {
        self.stack.apply(next, resolver);
        match (next, &self.open[..]) {
            (StackOp::Return { .. }, [_, .., (_, back)]) if *back == to => {
                self.close(self.open.len() - 1, End::Return, tell)
            }
            (StackOp::Suspend { .. } | StackOp::TransactionBegin, _) => {}
            (StackOp::Gap { may_return: true }, _) => self.is_astray = true,
            (StackOp::ReturnOut { .. }, _) if to == Address::NONE => {
                self.close(self.open.len().saturating_sub(1), End::Return, tell);
                self.close(0, End::Cut, tell);
            }
            _ if to == Address::NONE => self.close(0, End::Cut, tell),
            _ => self.settle(Some(next), to, task, resolver, tell),
        }
    }

    /// Ends and begins activations until they match the call stack, with the thread at `to`.
    pub fn settle(
        &mut self,
        by: Option<StackOp>,
        to: Address,
        task: Task,
        resolver: &mut Resolver<'a>,
        tell: &mut impl FnMut(CallEventKind<'a>),
    ) {
        let was_known = !self.is_unknown();
        self.is_astray = false;
        let (depth, was_open) = (self.stack.depth(), self.open.len());
        let backs = self.open.iter().skip(1).map(|(_, back)| *back);
        let shared = backs.zip(0..depth).take_while(|(ours, index)| *ours == self.stack.frame(*index).back).count();
        let sites: Vec<_> = (shared..depth).map(|index| self.stack.frame(index).site()).chain([to]).collect();
        let mut spots = sites.into_iter().map(|at| resolver.resolve(task, at)).peekable();

        let returns = was_known
            && matches!(by, Some(StackOp::Return { .. } | StackOp::TrapReturn { .. } | StackOp::ReturnOut { .. }));
        let escapes = was_known && matches!(by, Some(StackOp::Escape { .. }));
        // A function can return into another activation of itself.
        let leaves_all = returns && was_open == 1 && depth == 0;
        let stays =
            !leaves_all && self.open.get(shared).zip(spots.peek()).is_some_and(|((open, _), at)| open.holds(at));
        let is_outer =
            depth == 0 && (leaves_all || escapes || returns && matches!(by, Some(StackOp::TrapReturn { .. })));
        let kept = shared + usize::from(stays);
        if returns && was_open > kept {
            self.close(was_open - 1, End::Return, tell);
        }
        let is_same_stack = was_known && shared == depth && (kept != 0 || is_outer);
        self.close(kept, if is_same_stack { End::Unwound } else { End::Cut }, tell);

        for (level, spot) in (shared..).zip(spots).skip(usize::from(stays)) {
            let is_called = was_known && level == depth && depth == was_open && kept == was_open;
            let start = match level == depth {
                true if is_called && (may_be_entry(&spot) || matches!(by, Some(StackOp::Trap { .. }))) => Start::Call,
                true if was_known && spot.is_entry() => Start::TailCall,
                true if is_outer => Start::ReturnedInto,
                _ => Start::Found,
            };
            let back = level.checked_sub(1).map(|index| self.stack.frame(index).back);
            self.enter(Callee::at(spot), back.unwrap_or(Address::NONE), start, tell);
        }
    }

    #[inline]
    fn enter(&mut self, function: Callee<'a>, back: Address, start: Start, tell: &mut impl FnMut(CallEventKind<'a>)) {
        self.open.push((function, back));
        tell(CallEventKind::Enter(function, start));
    }

    /// Leaves only the outermost `kept` open.
    #[inline]
    pub fn close(&mut self, kept: usize, end: End, tell: &mut impl FnMut(CallEventKind<'a>)) {
        while self.open.len() > kept {
            self.open.pop();
            tell(CallEventKind::Leave(end));
        }
    }
}

fn may_be_entry(spot: &AddrLocation<'_>) -> bool {
    spot.symbol.is_none() || spot.is_entry()
}
