//! What an edge or an event does to a call stack, where that takes more than a look at the innermost frame.

use unspool_flow::{Address, Branch, Cause, Event, Flags, Graphs, Note};

use super::Opener;
use crate::analysis::functions::{FunctionEdge, FunctionId};
use crate::decode::Stretch;

/// A branch that opens no frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferKind {
    /// A direct jump, or none at all.
    Jump,
    IndirectJump,
    Return,
}

/// One change of a call stack.
#[derive(Clone, Copy, Debug)]
pub enum StackOp {
    Transfer {
        to: Address,
        by: TransferKind,
    },
    /// A trap, the return from one, an edge of the trace, or any other branch that an event reports.
    Branch(Branch),
    /// A branch that takes effect just before the next one, the exception that pre-empted it.
    Preempted(Branch),
    /// The thread runs here, which may be news.
    Arrive {
        to: Address,
        code: FunctionId,
    },
    LoadStack,
    SaveContext,
    Gap(Cause),
    TransactionBegin,
    /// Calls go this much deeper. It matters only near the limit on depth.
    Reach(usize),
    /// From a digest: a frame that is still open, and the function that runs above it.
    Push {
        back: Address,
        opener: Opener,
        running: FunctionId,
    },
    /// From a digest: the code that the thread has got to.
    Settle(FunctionId),
}

impl StackOp {
    #[inline]
    pub fn of_event(event: &Event) -> Option<StackOp> {
        match *event {
            Event::Branch(branch) => Some(StackOp::Branch(branch)),
            Event::Note(_, Note::Preempted(branch)) => Some(StackOp::Preempted(branch)),
            Event::Gap(gap) if gap.cause != Cause::BrokenPayload => Some(StackOp::Gap(gap.cause)),
            Event::Note(_, Note::Transaction(flags)) if flags.contains(Flags::IN_TX) => Some(StackOp::TransactionBegin),
            _ => None,
        }
    }

    #[inline(never)]
    pub(super) fn of_trap(stretch: &Stretch<'_>, edge: &FunctionEdge, graphs: &Graphs) -> StackOp {
        StackOp::Branch(stretch.branch(edge.index as usize, graphs))
    }
}
