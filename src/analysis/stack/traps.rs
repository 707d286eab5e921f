//! What traps, signals, transactions and the edges of the trace do to a stack.

use unspool_flow::{Address, Branch, Flags};

use super::context::Landing;
use super::ops::TransferKind;
use super::rules::Rules;
use super::{Away, End, Opener, StackFrame, StackObserver, Start};
use crate::analysis::functions::FunctionId;
use crate::recording::SidebandIndex;

/// Linux switches every thread out and in again within one call of this function. A per-task trace is turned off and
/// on in its callees.
const SCHEDULER: &str = "__schedule";

impl<O: StackObserver> Rules<'_, '_, O> {
    pub fn is_kernel(&self, address: Address) -> bool {
        self.context.session.machine.is_kernel(address)
    }

    /// How many frames lie above the innermost trap.
    pub fn kernel_frames(&self) -> usize {
        self.stack.frames.iter().rev().take_while(|frame| !frame.opener.is_trap()).count()
    }

    pub fn branch(&mut self, branch: Branch) {
        let Branch { from, flags, .. } = branch;
        let back = if branch.back == Address::NONE { from + branch.length.into() } else { branch.back };
        let is_trap = flags.intersects(Flags::SYSTEM | Flags::INTERRUPT | Flags::ASYNC | Flags::VM_ENTRY);
        let (calls, returns) = (flags.contains(Flags::CALL), flags.contains(Flags::RETURN));
        let ends_trace = branch.to == Address::NONE || flags.contains(Flags::TRACE_END);
        let to = self.landing(branch.to);
        if flags.contains(Flags::TX_ABORT) {
            return self.abort(to);
        }
        if from == Address::NONE {
            return self.resume(to);
        }
        match (ends_trace, is_trap, returns) {
            (true, true, true) => {
                self.stack.clear(End::Return, End::Cut, self.observer);
                self.stack.away = Some(Away::Lost);
            }
            (true, true, false) => self.stack.away = Some(Away::Trapped(back)),
            (true, false, true) => self.return_out(),
            (true, false, false) => {
                if calls && to.address != Address::NONE {
                    self.call(back, Opener::Call, to);
                }
                self.stack.away = Some(if calls { Away::Called } else { Away::Left });
            }
            // An IRET to the next instruction only serialises.
            (false, true, true) if to.address == from + branch.length.into() => self.jump(to),
            (false, true, true) => self.return_from_trap(to),
            (false, true, false) if flags.intersects(Flags::SYSTEM | Flags::VM_ENTRY) => {
                self.call(back, Opener::SystemCall, to)
            }
            (false, true, false) => self.call(back, Opener::Interrupt, to),
            (false, false, true) => self.transfer(to, TransferKind::Return),
            (false, false, false) if calls && back != to.address => self.call(back, Opener::Call, to),
            (false, false, false) => self.transfer(to, TransferKind::IndirectJump),
        }
    }

    fn call(&mut self, back: Address, opener: Opener, to: Landing) {
        if opener == Opener::Interrupt {
            self.observer.interrupt(true);
        }
        self.observer.open(&StackFrame { back, caller: self.stack.running, opener, doubted: 0 });
        self.stack.push(back, opener);
        self.stack.begin(to.code, to.address, self.observer);
        self.stack.code = to.code.function();
    }

    /// A return to where the trace does not show, which is taken to be the caller.
    fn return_out(&mut self) {
        let top = self.stack.frames.iter().rposition(|frame| frame.opener.begins_activation());
        let opener = top.map(|index| self.stack.frames[index].opener);
        match top {
            Some(index) => self.unwind(index, End::Return, End::Return),
            None => self.stack.clear(End::Return, End::Return, self.observer),
        }
        self.stack.away = Some(if opener == Some(Opener::Unseen) { Away::Called } else { Away::Left });
    }

    fn abort(&mut self, to: Landing) {
        let (frames, running) = self.stack.rare.before_transaction.take().unwrap_or(([].into(), FunctionId::NONE));
        let shared = self.stack.frames.iter().zip(&*frames).take_while(|(ours, theirs)| ours == theirs).count();
        self.unwind(shared, End::Unwound, End::Unwound);
        self.stack.restore(&frames[shared..], running, self.observer);
        // The flow goes on at the transaction's handler, which may not be traced.
        (self.stack.code, self.stack.away) = (running, (to.address == Address::NONE).then_some(Away::Left));
    }

    /// Returns whether the thread has become another program since it last ran in user space.
    fn follow_exec(&mut self, to: Landing) -> bool {
        let machine = &self.context.session.machine;
        let image = self.task.thread().map_or(SidebandIndex(0), |thread| machine.last_exec(thread, self.task.moment));
        // Untimed kernel code may be given to either program, and only one that has code at `to` can be the right one.
        let is_telling =
            to.location.is_some() || self.context.session.recording.trace.as_ref().is_some_and(|it| it.timed);
        let has_changed = is_telling
            && !self.is_kernel(to.address)
            && self.stack.rare.image.replace(image).is_some_and(|it| it != image);
        if has_changed {
            self.parked.clear(self.process());
            if let Some(trap) = self.stack.frames.iter().rposition(|frame| frame.opener.is_trap()) {
                self.unwind(trap, End::Return, End::Cut);
            }
            self.stack.clear(End::Cut, End::Cut, self.observer);
            self.appear(to, Start::Found);
        }
        has_changed
    }

    fn return_from_trap(&mut self, to: Landing) {
        self.return_to_interrupted(to);
        // If it was interrupted on its way into another function, it is still to arrive there.
        self.stack.code = if to.code.enters() { self.stack.running } else { to.code.function() };
    }

    fn return_to_interrupted(&mut self, to: Landing) {
        if self.follow_exec(to) {
            return;
        }
        let (frames, is_kernel) = (&self.stack.frames, self.is_kernel(to.address));
        let is_its_trap = |frame: &StackFrame| frame.opener.is_trap() && self.is_kernel(frame.back) == is_kernel;
        let Some(index) = frames.iter().rposition(is_its_trap) else {
            // The trace began inside the handler.
            if is_kernel && frames.iter().any(|frame| frame.opener.is_trap()) {
                return self.come_back(to, self.kernel_frames());
            }
            self.stack.clear(End::Return, End::Cut, self.observer);
            return self.appear(to, Start::ReturnedInto);
        };
        let mut interrupted = frames[index];
        self.unwind(index, End::Return, End::Unwound);
        // This is `sigreturn`, so the thread goes on where the signal found it.
        if !interrupted.resumes_at(to.address)
            && let Some(&signal) = self.stack.frames.last().filter(|top| top.opener == Opener::Detour && !is_kernel)
        {
            self.unwind(index - 1, End::Return, End::Return);
            interrupted = signal;
        }
        if interrupted.resumes_at(to.address) {
            return;
        }
        if to.may_begin && !(is_kernel && to.function == self.stack.running) {
            // In user space it has a signal. The kernel does this to emulate a call that it is patching.
            self.call(interrupted.back, if is_kernel { Opener::Detour } else { Opener::Signal }, to);
        } else if is_kernel || to.function == self.stack.running {
            // An exception goes on at its fix-up.
            self.jump(to);
        } else if !self.leave_frame(End::Cut, |_, frame| frame.resumes_at(to.address)) {
            self.go_astray(to);
        }
    }

    /// The trace shows the thread again.
    pub fn resume(&mut self, to: Landing) {
        let (session, is_kernel, away) = (self.context.session, self.is_kernel(to.address), self.stack.away.take());
        let was_in_kernel = self.stack.running != FunctionId::NONE
            && self.stack.running.function(session).dso.is_some_and(|dso| session.machine.dso(dso).is_kernel());
        match away {
            Some(Away::Trapped(back)) if !is_kernel && !self.is_kernel(back) => {
                self.stack.push(back, Opener::SystemCall);
                self.stack.running = FunctionId::NONE;
                return self.return_from_trap(to);
            }
            Some(Away::Trapped(back)) if back == to.address => return,
            _ if was_in_kernel && !is_kernel => return self.return_from_trap(to),
            _ if self.follow_exec(to) => {}
            _ if !is_kernel || !self.resume_in_scheduler(to) => self.resume_after(away, to),
            _ => {}
        }
        self.stack.code = to.code.function();
    }

    fn resume_in_scheduler(&mut self, to: Landing) -> bool {
        let session = self.context.session;
        let is_scheduler = |frame: &StackFrame| {
            let symbol = (frame.caller != FunctionId::NONE).then(|| frame.caller.function(session).symbol(session));
            symbol.flatten().is_some_and(|symbol| symbol.mangled() == SCHEDULER)
        };
        let Some(index) = self.stack.frames.iter().rposition(is_scheduler) else { return false };
        self.unwind(index, End::Cut, End::Cut);
        if to.function != self.stack.running {
            self.come_back(to, 0);
        }
        true
    }

    fn resume_after(&mut self, away: Option<Away>, to: Landing) {
        let frames = self.stack.frames.len();
        let returns = |_: &mut Self, frame: StackFrame| frame.opener == Opener::Call && frame.back == to.address;
        // After a filter, code that is traced has not run meanwhile.
        let doubted = match away {
            Some(Away::Called | Away::Left) if to.code.enters() => 0,
            _ if self.is_kernel(to.address) => self.kernel_frames(),
            _ => frames,
        };
        let is_where_it_was = to.function == self.stack.running || to.code.function() == self.stack.code;
        let goes_on = is_where_it_was && (away.is_none() || !to.code.enters() && away != Some(Away::Lost));
        // Missing code may have returned to an outer activation of the same function.
        let may_have_returned = !goes_on || away == Some(Away::Missing);
        if may_have_returned && self.leave_frame(End::Cut, returns) || goes_on {
            return;
        }
        // Without a frame below it, a function that ran into missing code cannot be put in doubt.
        if away == Some(Away::Left) && to.code.enters() || away == Some(Away::Missing) && frames == 0 {
            self.stack.end(End::Cut, self.observer);
        }
        if away == Some(Away::Called) && to.code.enters() {
            self.hide_frames(0);
            self.appear(to, Start::Found);
        } else if !self.land_in(to, frames - doubted, End::Cut) {
            self.come_back(to, doubted);
        }
    }

    /// The thread turns up above frames that the trace has not shown. Its innermost `doubted` frames may have ended.
    pub fn come_back(&mut self, to: Landing, doubted: usize) {
        match self.stack.frames.last_mut() {
            Some(top) if top.opener == Opener::Unseen => {
                top.doubted = top.doubted.max(doubted.saturating_sub(1) as u16);
                self.stack.end(End::Cut, self.observer);
                self.observer.doubt_changed();
            }
            _ => self.hide_frames(doubted),
        }
        self.appear(to, Start::Found);
    }

    fn hide_frames(&mut self, doubted: usize) {
        if self.stack.running != FunctionId::NONE || !self.stack.frames.is_empty() {
            self.doubt(Opener::Unseen, doubted);
            self.stack.running = FunctionId::NONE;
            self.observer.enter(FunctionId::UNKNOWN, Start::Found, Address::NONE);
        }
    }
}
