//! The true call stacks, which follow the stack pointer where a decoder sees only branches.
//!
//! A frame lives until it returns or the stack pointer rises above it. User code may also load the stack pointer with
//! a place on another stack. If it calls from there, it has borrowed that stack, and its frames nest in the others. If
//! it jumps or returns from there, it has switched coroutines: the old frames wait, and those that waited at the new
//! place go on.

use super::guest::Abi;
use super::insn::InsnKind;
use crate::system::in_kernel;
use crate::system::truth::{FrameChange, Link};

/// The kernel's frames are small, so a stack pointer this far from one is on another stack.
const KERNEL_REACH: u64 = 4096;
/// A load of the stack pointer that lowers it by no more than this stays on its stack.
const SLACK: u64 = 256;
/// A call to at most this far beyond itself may be there only to prime the return predictor.
const LOCAL_CALL: u64 = 16;
/// A restarted system call resumes one instruction early, and an instruction that the kernel emulates one late.
const ONE_INSN: u64 = 4;

/// What made a frame.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Call,
    LocalCall,
    Exception,
    SystemCall(u64),
}

/// A call, a signal, or an entry to the kernel.
#[derive(Clone, Copy)]
struct Frame {
    id: u64,
    cause: Cause,
    resume: u64,
    /// The stack pointer at the callee's first instruction.
    entry_sp: u64,
    goroutine: u64,
    last_jump: u64,
    /// Whether the trace showed its beginning. A decoder cannot know the others.
    traced: bool,
}

impl Frame {
    fn is_call(&self) -> bool {
        matches!(self.cause, Cause::Call | Cause::LocalCall)
    }

    fn link(&self) -> Option<Link> {
        let link = if self.cause == Cause::LocalCall { Link::Optional } else { Link::Return };
        self.traced.then(|| link(self.resume))
    }
}

/// How user code came to be on a stack.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    /// It loaded the stack pointer, and has not yet shown why.
    Undecided,
    /// The frames beneath wait under this number, since Go may resume them on another thread meanwhile.
    Borrowed(u64),
    /// It began there, or a signal took it there.
    Settled,
}

/// The frames that lie together on one stack of user code.
#[derive(Clone)]
struct Segment {
    frames: Vec<Frame>,
    /// The latest and the highest stack pointer that were seen on it.
    latest: u64,
    highest: u64,
    arrival: Arrival,
}

impl Segment {
    fn new(sp: u64, arrival: Arrival) -> Segment {
        Segment { frames: Vec::new(), latest: sp, highest: sp, arrival }
    }
}

/// The frames of one thread.
#[derive(Default)]
pub struct Stack {
    /// The outermost is the entry from user code, if that was seen.
    kernel: Vec<Frame>,
    user: Vec<Segment>,
    /// Where each signal handler that is running interrupted the thread.
    interrupted: Vec<u64>,
}

impl Stack {
    /// Notes where the stack pointer of user code is.
    pub fn touch(&mut self, sp: u64) {
        if self.user.is_empty() {
            self.user.push(Segment::new(sp, Arrival::Settled));
        }
        if let Some(segment) = self.user.last_mut() {
            segment.latest = sp;
            segment.highest = segment.highest.max(sp);
        }
    }

    fn frames(&mut self, kernel: bool) -> &mut Vec<Frame> {
        match self.user.last_mut() {
            Some(segment) if !kernel => &mut segment.frames,
            _ => &mut self.kernel,
        }
    }
}

/// A change of flow that has happened.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// The address after the instruction.
    pub end: u64,
    pub to: u64,
    /// These two are as it left them.
    pub sp: u64,
    pub goroutine: u64,
    pub traced: bool,
}

/// Applies the rules to the stack of any thread, and keeps the coroutines that wait.
pub struct StackTracker {
    abi: &'static Abi,
    /// The coroutines that no thread is running, each with a number.
    waiting: Vec<(u64, Vec<Segment>)>,
    numbers_used: u64,
    /// What happened to traced frames, each with its number and a target, until the caller takes it.
    pub changes: Vec<(FrameChange, u64, u64)>,
}

impl StackTracker {
    pub fn new(abi: &'static Abi) -> StackTracker {
        StackTracker { abi, waiting: Vec::new(), numbers_used: 0, changes: Vec::new() }
    }

    fn open(&mut self, frames: &mut Vec<Frame>, cause: Cause, resume: u64, transfer: Transfer) {
        self.numbers_used += 1;
        let Transfer { to, sp: entry_sp, goroutine, traced, .. } = transfer;
        let frame = Frame { id: self.numbers_used, cause, resume, entry_sp, goroutine, last_jump: 0, traced };
        if traced && frame.is_call() {
            self.changes.push((FrameChange::Open, frame.id, to));
        }
        frames.push(frame);
    }

    fn close(&mut self, frames: impl IntoIterator<Item = Frame>, change: FrameChange, traced: bool) {
        let change = if traced { change } else { FrameChange::Cut };
        let known = frames.into_iter().filter(|frame| frame.traced && frame.is_call());
        self.changes.extend(known.map(|frame| (change, frame.id, 0)));
    }

    /// Ends the calls that `sp` has risen above.
    fn unwind(&mut self, frames: &mut Vec<Frame>, sp: u64, traced: bool) {
        let reach = if in_kernel(sp) { KERNEL_REACH } else { u64::MAX };
        while let Some(frame) = frames.pop_if(|top| top.is_call() && top.entry_sp < sp && sp - top.entry_sp < reach) {
            self.close([frame], FrameChange::Exit, traced);
        }
    }

    /// The kernel drops return addresses without a branch, after it has filled the return predictor.
    pub fn unwind_kernel(&mut self, stack: &mut Stack, sp: u64, traced: bool) {
        self.unwind(&mut stack.kernel, sp, traced);
    }

    /// A call, a return or a jump.
    pub fn branch(&mut self, stack: &mut Stack, kind: InsnKind, transfer: Transfer) {
        let (kernel, Transfer { end, to, sp, traced, .. }) = (in_kernel(transfer.end), transfer);
        let is_call = matches!(kind, InsnKind::Call | InsnKind::IndirectCall);
        let is_indirect = matches!(kind, InsnKind::Return | InsnKind::IndirectJump);
        if !kernel {
            match stack.user.split_last_mut().filter(|(segment, _)| segment.arrival == Arrival::Undecided) {
                Some((segment, beneath)) if is_call => segment.arrival = Arrival::Borrowed(self.wait(beneath.to_vec())),
                Some(_) if is_indirect => self.switch_coroutines(stack, transfer),
                _ => {}
            }
            stack.touch(if is_call { sp + self.abi.return_bytes } else { sp });
        }
        let frames = stack.frames(kernel);
        if is_call {
            self.unwind(frames, sp + self.abi.return_bytes, traced);
            let is_local = kind == InsnKind::Call && to.wrapping_sub(end) <= LOCAL_CALL;
            return self.open(frames, if is_local { Cause::LocalCall } else { Cause::Call }, end, transfer);
        }
        if is_indirect && self.leave(frames, kind, transfer) {
            return;
        }
        if let Some(top) = frames.last_mut().filter(|top| top.is_call() && top.entry_sp == sp && top.traced && traced)
            && std::mem::replace(&mut top.last_jump, to) != to
        {
            self.changes.push((FrameChange::Jump, top.id, to));
        }
    }

    /// Ends the frames that a return or an indirect jump leaves, and says whether it went back to the last caller.
    fn leave(&mut self, frames: &mut Vec<Frame>, kind: InsnKind, transfer: Transfer) -> bool {
        let Transfer { to, sp, traced, .. } = transfer;
        let Some(&top) = frames.last().filter(|top| top.is_call()) else { return false };
        let (is_return, return_bytes) = (kind == InsnKind::Return, self.abi.return_bytes);
        // The kernel's `error_entry` moves its return address to another stack, so a return counts wherever it is.
        let went_back = top.resume == to && (is_return || sp >= top.entry_sp + return_bytes);
        // Where calls push nothing, a return that goes elsewhere ends its frame unless it is made from inside that.
        let is_inside = (1..KERNEL_REACH).contains(&top.entry_sp.wrapping_sub(sp));
        if went_back || (is_return && return_bytes == 0 && !is_inside) {
            self.close(frames.pop(), FrameChange::Exit, traced);
        }
        self.unwind(frames, sp, traced);
        // After `longjmp` or an exception, the stack pointer is where the catcher's last call found it.
        if !went_back && !in_kernel(sp) && sp > top.entry_sp {
            self.close(frames.pop_if(|frame| frame.entry_sp + return_bytes == sp), FrameChange::Exit, traced);
        }
        went_back
    }

    /// User code has loaded the stack pointer.
    pub fn load_sp(&mut self, stack: &mut Stack, sp: u64, traced: bool) {
        let holds = |segment: &Segment| (segment.latest.saturating_sub(SLACK)..=segment.highest).contains(&sp);
        let mut is_still_there = |index: &usize| match stack.user.get(index + 1).map(|above| above.arrival) {
            Some(Arrival::Borrowed(number)) => self.waiting.extract_if(.., |(it, _)| *it == number).count() != 0,
            _ => true,
        };
        match stack.user.iter().rposition(holds).filter(&mut is_still_there) {
            Some(index) => self.abandon(&mut stack.user, index + 1, traced),
            None => stack.user.push(Segment::new(sp, Arrival::Undecided)),
        }
    }

    fn wait(&mut self, segments: Vec<Segment>) -> u64 {
        self.numbers_used += 1;
        self.waiting.push((self.numbers_used, segments));
        self.numbers_used
    }

    fn abandon(&mut self, segments: &mut Vec<Segment>, first: usize, traced: bool) {
        self.close(segments.drain(first..).flat_map(|segment| segment.frames), FrameChange::Abandon, traced);
    }

    fn switch_coroutines(&mut self, stack: &mut Stack, transfer: Transfer) {
        let Transfer { to, sp, goroutine, traced, .. } = transfer;
        stack.user.pop();
        let mut left = std::mem::take(&mut stack.user);
        match left.iter().position(|segment| matches!(segment.arrival, Arrival::Borrowed(_))) {
            Some(borrowed) => self.abandon(&mut left, borrowed, traced),
            None => _ = self.wait(left),
        }

        let return_bytes = self.abi.return_bytes;
        let find = |is_it: &dyn Fn(&Frame) -> bool| {
            let top = |segments: &Vec<Segment>| segments.last()?.frames.last().copied();
            let fits = |frame: &Frame| frame.goroutine == goroutine && is_it(frame);
            self.waiting.iter().enumerate().rev().find_map(|(index, (_, it))| Some((index, top(it).filter(fits)?)))
        };
        // Go moves the stacks of goroutines that wait. Those are known by their register.
        let found = find(&|top| top.entry_sp + return_bytes == sp).or_else(|| find(&|top| top.resume == to));
        let Some((index, top)) = found else { return };
        stack.user = self.waiting.remove(index).1;
        if let Some(segment) = stack.user.last_mut() {
            let distance = sp.wrapping_sub(top.entry_sp + return_bytes);
            let places = segment.frames.iter_mut().map(|frame| &mut frame.entry_sp).chain([&mut segment.highest]);
            places.for_each(|place| *place = place.wrapping_add(distance));
        }
    }

    /// A system call of this number, or else an exception, that would return to `transfer.end`.
    pub fn enter_kernel(&mut self, stack: &mut Stack, system_call: Option<u64>, transfer: Transfer) {
        if !in_kernel(transfer.end) {
            stack.touch(transfer.sp);
        }
        self.open(&mut stack.kernel, system_call.map_or(Cause::Exception, Cause::SystemCall), transfer.end, transfer);
    }

    pub fn exception_return(&mut self, stack: &mut Stack, transfer: Transfer) {
        let Transfer { to, sp, traced, .. } = transfer;
        let is_entry = |frame: &Frame| !frame.is_call() && in_kernel(frame.resume) == in_kernel(to);
        let index = stack.kernel.iter().rposition(is_entry);
        let entry = index.map(|index| stack.kernel[index]);
        let first = if in_kernel(to) { index.unwrap_or(stack.kernel.len()) } else { 0 };
        self.close(stack.kernel.drain(first..), FrameChange::Abandon, traced);
        let Some(entry) = entry.filter(|_| !in_kernel(to)) else { return };

        let resume = match entry.cause {
            Cause::SystemCall(number) if number == self.abi.rt_sigreturn => {
                stack.user.pop_if(|handler| handler.frames.is_empty());
                stack.interrupted.pop().unwrap_or(to)
            }
            _ if entry.resume.abs_diff(to) <= ONE_INSN => return,
            Cause::SystemCall(number) if number == self.abi.execve => {
                self.close(stack.user.drain(..).flat_map(|segment| segment.frames), FrameChange::Cut, false);
                return stack.interrupted.clear();
            }
            _ => entry.resume,
        };
        if resume.abs_diff(to) <= ONE_INSN {
            return;
        }
        // The kernel runs a signal handler, or Go's handler has made the thread call its scheduler. Only the kernel
        // puts a frame of its own on the stack.
        if stack.user.last().is_none_or(|segment| segment.latest.wrapping_sub(sp) > SLACK) {
            stack.interrupted.push(resume);
            stack.user.push(Segment::new(sp, Arrival::Settled));
        }
        self.open(stack.frames(false), Cause::Call, resume, Transfer { traced: entry.traced, ..transfer });
    }

    /// The chain that a decoder can know.
    pub fn chain(&self, stack: &Stack) -> Vec<Link> {
        let mut links = Vec::new();
        for frame in stack.kernel.iter().rev() {
            let replaces = (frame.cause == Cause::SystemCall(self.abi.execve)).then_some(Link::Boundary);
            links.extend([replaces, frame.link(), replaces].into_iter().flatten());
        }
        for segment in stack.user.iter().rev() {
            links.extend(segment.frames.iter().rev().filter_map(Frame::link));
            links.extend((segment.arrival != Arrival::Settled).then_some(Link::Boundary));
        }
        links
    }
}

#[cfg(test)]
mod tests;
