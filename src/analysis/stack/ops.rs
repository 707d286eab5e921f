//! What a branch or an event does to a call stack.

use unspool_flow::{Address, BlockRef, Branch, Cause, Event, Flags, Graphs, Kind, Note, Step};

use super::USUAL_DEEPEST;
use crate::analysis::Resolver;
use crate::decode::{Stretch, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackOp {
    Call {
        back: Address,
    },
    /// An interrupt, exception or system call whose handler is traced.
    Trap {
        back: Address,
    },
    Return {
        from: Address,
        to: Address,
        task: Task,
    },
    TrapReturn {
        to: Address,
        task: Task,
    },
    /// An indirect jump into the middle of another function, as `longjmp` and unwinders make.
    Escape {
        from: Address,
        to: Address,
        task: Task,
    },
    /// A return to code that is not traced.
    ReturnOut {
        to: Address,
    },
    /// A trap whose handler is not traced.
    Suspend {
        back: Address,
    },
    Resume {
        to: Address,
        task: Task,
    },
    /// The flow is lost. If only for lack of code, it will probably come back to its callers.
    Gap {
        may_return: bool,
    },
    TransactionBegin,
    TransactionAbort,
    /// Stands for calls that went this deep and all returned.
    Reach(usize),
}

/// A taken branch.
#[derive(Clone, Copy)]
pub struct Taken {
    pub from: Address,
    pub to: Address,
    pub flags: Flags,
    pub length: u8,
    pub block: Option<BlockRef>,
    pub is_indirect: bool,
    /// A jump that has the flags of a return.
    is_disguised: bool,
    /// Where a handler returns to, if the trace says.
    back: Address,
}

impl Taken {
    /// The branch of `stretch.exits()[index]`.
    #[inline(always)]
    pub fn of_step(stretch: &Stretch<'_>, index: usize, graphs: &Graphs) -> Taken {
        let steps = stretch.steps_on();
        let block = graphs.block(steps[index].site());
        Taken {
            from: block.address + block.last(),
            to: stretch.address(steps[index + 1], graphs),
            flags: block.shape.flags() | stretch.mode,
            length: block.shape.size() - block.last() as u8,
            block: Some(steps[index].site()),
            is_indirect: !block.shape.is_direct(),
            is_disguised: block.shape.is(Kind::RegisterJump),
            back: Address::NONE,
        }
    }

    pub fn of_event(branch: &Branch) -> Taken {
        let Branch { from, to, flags, length, back, .. } = *branch;
        Taken { from, to, flags, length, block: None, is_indirect: true, is_disguised: false, back }
    }

    #[inline(always)]
    pub fn as_move(&self, task: Task, resolver: &mut Resolver<'_>) -> Option<StackOp> {
        let Taken { from, to, flags, .. } = *self;
        let back = if self.back == Address::NONE { from + self.length.into() } else { self.back };
        let is_trap = flags.intersects(Flags::SYSTEM | Flags::INTERRUPT | Flags::ASYNC | Flags::VM_ENTRY);
        let returns = flags.contains(Flags::RETURN) && !self.is_disguised;
        Some(if flags.contains(Flags::TX_ABORT) {
            StackOp::TransactionAbort
        } else if from == Address::NONE {
            StackOp::Resume { to, task }
        } else if returns && (to == Address::NONE || flags.contains(Flags::TRACE_END)) {
            StackOp::ReturnOut { to }
        } else if to == Address::NONE {
            return is_trap.then_some(StackOp::Suspend { back });
        } else if returns {
            if is_trap { StackOp::TrapReturn { to, task } } else { StackOp::Return { from, to, task } }
        } else if is_trap {
            StackOp::Trap { back }
        } else if flags.contains(Flags::CALL) {
            // A call to the next instruction only fetches its own address.
            return (back != to).then_some(StackOp::Call { back });
        } else {
            return (self.is_indirect && escapes(task, from, to, resolver)).then_some(StackOp::Escape {
                from,
                to,
                task,
            });
        })
    }
}

/// Jump tables stay in their function, and tail calls and PLT stubs go to the entry of another.
fn escapes(task: Task, from: Address, to: Address, resolver: &mut Resolver<'_>) -> bool {
    let target = resolver.resolve(task, to);
    target.symbol_offset().is_some_and(|offset| offset != 0 || !target.is_entry())
        && !target.shares_function(&resolver.resolve(task, from))
}

impl StackOp {
    pub fn of_event(stretch: &Stretch<'_>, resolver: &mut Resolver<'_>) -> Option<StackOp> {
        match stretch.event? {
            Event::Branch(branch) | Event::Note(_, Note::Preempted(branch)) => {
                Taken::of_event(branch).as_move(stretch.task, resolver)
            }
            Event::Gap(gap) if gap.cause == Cause::BrokenPayload => None,
            Event::Gap(gap) => {
                Some(StackOp::Gap { may_return: gap.cause.is_lack_of_code() || gap.cause == Cause::UnknownCaller })
            }
            Event::Note(_, Note::Transaction(flags)) if flags.contains(Flags::IN_TX) => Some(StackOp::TransactionBegin),
            _ => None,
        }
    }
}

/// Lists the indices of the taken steps in `exits`, leaving out direct jumps unless `all`.
#[inline]
pub fn choose(steps: &[Step], exits: std::ops::Range<usize>, all: bool, chosen: &mut Vec<u32>) {
    chosen.clear();
    for (chunk, first) in steps[exits.clone()].chunks(64).zip((exits.start as u32..).step_by(64)) {
        let mut mask = if all { Step::mask(chunk, Step::taken) } else { Step::mask(chunk, Step::turns) };
        chosen.extend((0..mask.count_ones()).map(|_| {
            let index = first + mask.trailing_zeros();
            mask &= mask - 1;
            index
        }));
    }
}

/// Moves, less the calls that return to where they were made, which leave a stack as it was.
#[derive(Default)]
pub struct NetMoves {
    moves: Vec<StackOp>,
    /// Where the calls since the last of `moves` that are still open return to, and how many were open at most.
    open: Vec<Address>,
    height: usize,
}

impl NetMoves {
    #[inline]
    pub fn call(&mut self, back: Address) {
        self.open.push(back);
        self.height = self.height.max(self.open.len());
        // A stack would forget the outermost of them, and then not match their returns.
        if self.height == USUAL_DEEPEST {
            self.flush();
        }
    }

    /// Cancels the innermost call if `to` is where it returns to, and says whether it did.
    #[inline]
    pub fn return_to(&mut self, to: Address) -> bool {
        self.open.pop_if(|back| *back == to).is_some()
    }

    pub fn push(&mut self, next: StackOp) {
        match next {
            StackOp::Call { back } => self.call(back),
            StackOp::Return { to, .. } if self.return_to(to) => {}
            _ => {
                self.flush();
                self.moves.push(next);
            }
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.moves.extend((self.height != 0).then(|| StackOp::Reach(std::mem::take(&mut self.height))));
        self.moves.extend(self.open.drain(..).map(|back| StackOp::Call { back }));
    }

    pub fn finish(mut self) -> Vec<StackOp> {
        self.flush();
        self.moves
    }
}
