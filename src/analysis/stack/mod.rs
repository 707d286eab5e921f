//! One thread's call stack, inferred from its branches.
//!
//! A trace shows no stack pointer. So a return is matched to a frame by its address, and where programs leave frames
//! in other ways, by the function that it lands in.

pub mod ops;

use std::collections::VecDeque;
use std::sync::Arc;

use unspool_flow::Address;

use self::ops::StackOp;
use super::Resolver;
use crate::decode::Task;
use crate::recording::SidebandIndex;
use crate::synth::context;

/// Beyond this the outermost frames are forgotten.
pub const USUAL_DEEPEST: usize = 4096;
const MOST_PARKED: usize = 64;
/// A retpoline's RET follows its call within this many bytes.
const RETPOLINE: u64 = 32;
/// A trap may return to its own instruction, to restart it, or to the one after.
const TRAP_SLACK: u64 = 4;
/// Parts of the names of functions that leave frames, or that call nameless helpers to do so.
const UNWINDERS: [&str; 2] = ["longjmp", "_Unwind_"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    Call,
    Trap,
    /// The kernel ran a signal handler before it went on with the thread.
    Signal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    /// Where the caller goes on.
    pub back: Address,
    pub opener: Opener,
}

impl StackFrame {
    /// An address in the caller. A call that never returns can be the last instruction of its function.
    pub fn site(&self) -> Address {
        Address(self.back.0.wrapping_sub(u64::from(self.opener == Opener::Call)))
    }

    fn resumes_at(&self, address: Address) -> bool {
        self.back == address || self.opener != Opener::Call && self.back.0.abs_diff(address.0) <= TRAP_SLACK
    }
}

type Frames = VecDeque<StackFrame>;

#[derive(Clone, Default)]
pub struct CallStack<const DEEPEST: usize = USUAL_DEEPEST> {
    /// Outermost first.
    frames: Frames,
    /// Where the thread should go on, while an untraced handler runs.
    suspended: Option<StackFrame>,
    /// The stacks of coroutines that are not running, and those cut off by missing code; the latest last.
    parked: VecDeque<Arc<Frames>>,
    before_transaction: Option<Arc<Frames>>,
    /// The thread's last exec.
    image: SidebandIndex,
}

impl<const DEEPEST: usize> CallStack<DEEPEST> {
    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    pub fn shrink(&mut self) {
        self.frames.shrink_to_fit();
    }

    /// An address in each caller, outermost first.
    pub fn sites(&self) -> impl Iterator<Item = Address> {
        self.frames.iter().map(StackFrame::site)
    }

    #[inline]
    pub fn call(&mut self, back: Address) {
        self.push(StackFrame { back, opener: Opener::Call });
    }

    /// Closes the innermost frame if `to` is where its caller goes on, and says whether it did.
    #[inline]
    pub fn return_to(&mut self, to: Address) -> bool {
        self.frames.pop_back_if(|frame| frame.back == to).is_some()
    }

    /// Counted from the outermost.
    pub fn frame(&self, index: usize) -> StackFrame {
        self.frames[index]
    }

    #[inline]
    pub fn apply(&mut self, next: StackOp, resolver: &mut Resolver<'_>) {
        match next {
            StackOp::Call { back } => self.call(back),
            StackOp::Return { to, .. } if self.return_to(to) => {}
            _ => self.apply_rare(next, resolver),
        }
    }

    #[inline(never)]
    fn apply_rare(&mut self, next: StackOp, resolver: &mut Resolver<'_>) {
        match next {
            StackOp::Call { .. } => self.apply(next, resolver),
            StackOp::Trap { back } => self.push(StackFrame { back, opener: Opener::Trap }),
            StackOp::Return { from, to, task } => self.return_elsewhere(from, to, task, resolver),
            StackOp::TrapReturn { to, task } => self.return_from_trap(to, task, resolver),
            StackOp::Escape { from, to, task } => self.escape(from, to, task, resolver),
            StackOp::ReturnOut { to: Address::NONE } => self.frames.clear(),
            StackOp::ReturnOut { to } => _ = self.unwind_to(to),
            StackOp::Suspend { back } => self.suspended = Some(StackFrame { back, opener: Opener::Signal }),
            StackOp::Resume { to, task } => self.resume(to, task, resolver),
            StackOp::Gap { may_return: true } => {
                self.park();
                self.suspended = None;
            }
            StackOp::Gap { may_return: false } => *self = CallStack { image: self.image, ..CallStack::default() },
            StackOp::TransactionBegin => self.before_transaction = Some(Arc::new(self.frames.clone())),
            StackOp::TransactionAbort => {
                self.frames = self.before_transaction.take().map(Arc::unwrap_or_clone).unwrap_or_default()
            }
            StackOp::Reach(height) => self.keep_at_most(DEEPEST.saturating_sub(height)),
        }
    }

    #[inline]
    fn push(&mut self, frame: StackFrame) {
        self.keep_at_most(DEEPEST - 1);
        self.frames.push_back(frame);
    }

    #[inline]
    fn keep_at_most(&mut self, depth: usize) {
        if self.frames.len() > depth {
            self.forget_outermost(self.frames.len() - depth);
        }
    }

    #[cold]
    fn forget_outermost(&mut self, count: usize) {
        self.frames.drain(..count);
    }

    /// Closes the innermost frame that `closes` accepts, and all inside it.
    fn unwind(&mut self, closes: impl FnMut(&StackFrame) -> bool) -> bool {
        self.frames.iter().rposition(closes).map(|index| self.frames.truncate(index)).is_some()
    }

    fn unwind_to(&mut self, to: Address) -> bool {
        self.unwind(|frame| frame.resumes_at(to))
    }

    /// Goes back to the innermost activation of the function that holds `to`.
    fn unwind_into(&mut self, to: Address, task: Task, resolver: &mut Resolver<'_>) -> bool {
        let target = resolver.resolve(task, to);
        target.symbol.is_some()
            && !target.is_entry()
            && self.unwind(|f| resolver.resolve(task, f.site()).shares_function(&target))
    }

    fn park(&mut self) {
        if !self.frames.is_empty() {
            self.parked.push_back(Arc::new(std::mem::take(&mut self.frames)));
            self.parked.drain(..self.parked.len().saturating_sub(MOST_PARKED));
        }
    }

    /// Switches to the parked stack that was left last of those that wait at `to`.
    fn unpark(&mut self, to: Address) -> bool {
        // Coroutines yield through the same few functions, so the wrong one may have been taken to resume.
        const SHARED_FRAMES: usize = 8;
        let waits = |frames: &Arc<Frames>| frames.iter().rev().take(SHARED_FRAMES).any(|frame| frame.resumes_at(to));
        let Some(frames) = self.parked.iter().rposition(waits).and_then(|index| self.parked.remove(index)) else {
            return false;
        };
        self.park();
        self.frames = Arc::unwrap_or_clone(frames);
        self.unwind_to(to)
    }

    fn escape(&mut self, from: Address, to: Address, task: Task, resolver: &mut Resolver<'_>) {
        if self.unpark(to) || self.unwind_into(to, task, resolver) {
            return;
        }
        // An unwinder has gone to a frame from before the trace began. Any other such jump leaves no frame.
        let is_unwinder = |at| {
            let name = resolver.resolve(task, at).symbol.map_or("", |symbol| symbol.mangled());
            UNWINDERS.iter().any(|part| name.contains(part))
        };
        if self.frames.iter().rev().take(3).map(StackFrame::site).chain([from]).any(is_unwinder) {
            self.frames.clear();
        }
    }

    /// A return that is not to the innermost caller.
    fn return_elsewhere(&mut self, from: Address, to: Address, task: Task, resolver: &mut Resolver<'_>) {
        let top = self.frames.back().copied();
        if self.unwind_to(to) || top.is_some_and(|top| top.opener == Opener::Signal) {
            // A handler returns to the code that asks the kernel to go on with the thread.
            return;
        }
        if top.is_some_and(|top| from - top.back < RETPOLINE) {
            self.frames.pop_back();
        } else if !self.unpark(to) && !self.unwind_into(to, task, resolver) {
            self.park();
        }
    }

    fn return_from_trap(&mut self, to: Address, task: Task, resolver: &mut Resolver<'_>) {
        if self.follow_exec(task, resolver) || self.unwind_to(to) {
            return;
        }
        let Some(index) = self.frames.iter().rposition(|frame| frame.opener == Opener::Trap) else {
            return self.frames.clear();
        };
        // In the kernel, an exception goes on at a fix-up; in user space, a thread that goes elsewhere has a signal.
        let is_signal = !resolver.session.machine.is_kernel(to);
        self.frames[index].opener = Opener::Signal;
        self.frames.truncate(index + usize::from(is_signal));
    }

    fn resume(&mut self, to: Address, task: Task, resolver: &mut Resolver<'_>) {
        let suspended = self.suspended.take();
        if self.follow_exec(task, resolver) || suspended.is_some_and(|frame| frame.resumes_at(to)) || self.unwind_to(to)
        {
            return;
        }
        let Some(frame) = suspended else {
            _ = self.frames.is_empty() && self.unpark(to);
            return;
        };
        let target = resolver.resolve(task, to);
        if target.symbol.is_none() || target.is_entry() {
            self.push(frame);
        } else if !resolver.resolve(task, frame.back).shares_function(&target) && !self.unwind_into(to, task, resolver)
        {
            // No handler starts in the middle of a function, so the thread has run where it was not traced.
            self.park();
        }
    }

    /// Returns whether the thread has become another program.
    fn follow_exec(&mut self, task: Task, resolver: &Resolver<'_>) -> bool {
        let image =
            task.thread().map_or(SidebandIndex(0), |thread| resolver.session.machine.last_exec(thread, task.moment));
        let changed = image != self.image;
        if changed {
            *self = CallStack { image, ..CallStack::default() };
        }
        changed
    }

    /// Writes the chain of a sample at `ip`, with at most `size` entries after the first mark.
    pub fn write_chain(&self, ip: Address, size: usize, kernel_start: Address, chain: &mut Vec<u64>) {
        write_chain(
            std::iter::once(ip).chain(self.frames.iter().rev().map(|frame| frame.back)),
            size,
            kernel_start,
            chain,
        );
    }

    /// The same for a recorded sample, which the trace has run past: into the interrupt that took it, and further.
    pub fn write_late_chain(&self, ip: Address, size: usize, kernel_start: Address, chain: &mut Vec<u64>) {
        let callers = self.frames.iter().rev().map(|frame| frame.back);
        let mut callers = callers.skip_while(|back| *back >= kernel_start && *back != ip).peekable();
        callers.next_if_eq(&ip);
        write_chain(std::iter::once(ip).chain(callers), size, kernel_start, chain);
    }
}

fn write_chain(addresses: impl Iterator<Item = Address>, size: usize, kernel_start: Address, chain: &mut Vec<u64>) {
    chain.clear();
    let mut current = None;
    for address in addresses {
        let mark = if address >= kernel_start { context::KERNEL } else { context::USER };
        let changes = current.replace(mark) != Some(mark);
        if chain.len() + usize::from(changes) > size {
            break;
        }
        chain.extend(changes.then_some(mark));
        chain.push(address.0);
    }
}
