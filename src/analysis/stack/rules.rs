//! Where a jump or a return leaves the stack, if it is not simply to the caller or to another function's entry.

use unspool_flow::{Address, Cause};

use super::context::{Landing, StackContext, TableQuery};
use super::ops::TransferKind;
use super::parked::{Candidate, ParkedStacks};
use super::{Away, CallStack, DEEPEST, End, Opener, StackFrame, StackObserver, StackOp, Start};
use crate::analysis::functions::{CodeKind, FunctionId};
use crate::decode::Task;

/// A stack that may be one of more than this many is parked as one whose outer frames are unknown.
const MOST_CANDIDATES: usize = 64;

/// One [`StackOp`] at work on one stack. `traps.rs` has the rules for traps and for the edges of the trace.
pub struct Rules<'r, 'a, O> {
    pub context: &'r mut StackContext<'a>,
    pub parked: &'r mut ParkedStacks,
    pub stack: &'r mut CallStack,
    pub task: Task,
    pub observer: &'r mut O,
}

impl<O: StackObserver> Rules<'_, '_, O> {
    pub fn apply(&mut self, op: StackOp) {
        let mut height = 0;
        match op {
            StackOp::Transfer { to, by } => {
                let to = self.landing(to);
                self.transfer(to, by);
            }
            StackOp::Branch(branch) => {
                self.stack.rare.preempted.take().into_iter().chain([branch]).for_each(|branch| self.branch(branch))
            }
            StackOp::Preempted(branch) => self.stack.rare.preempted = Some(branch),
            StackOp::Arrive { to, code } if self.stack.away.is_some() || code != self.stack.code => {
                let to = self.landing(to);
                if self.stack.away.is_some() {
                    self.resume(to)
                } else {
                    self.jump(to)
                }
                self.stack.code = code;
            }
            StackOp::Arrive { .. } => {}
            // A function that loads the stack pointer a second time has come back to its own stack.
            StackOp::LoadStack if self.is_switching() => self.unwind(self.stack.frames.len() - 1, End::Cut, End::Cut),
            StackOp::LoadStack => self.stack.push(Address::NONE, Opener::Switch),
            StackOp::SaveContext => self.save_context(),
            StackOp::Gap(cause) => self.gap(cause),
            StackOp::TransactionBegin => {
                self.stack.rare.before_transaction = Some((self.stack.frames[..].into(), self.stack.running))
            }
            StackOp::Reach(more) => height = more,
            StackOp::Push { back, opener, running } => {
                self.stack.push(back, opener);
                self.stack.running = if opener == Opener::Call { running } else { self.stack.running };
            }
            StackOp::Settle(code) => self.stack.code = code,
        }
        if self.stack.frames.len() + height >= DEEPEST {
            self.forget_outer_half();
        }
    }

    pub fn landing(&mut self, address: Address) -> Landing {
        self.context.landing(self.task, address)
    }

    pub fn process(&self) -> i32 {
        self.task.thread().map_or(-1, |thread| self.context.session.machine.pid(thread))
    }

    pub fn unwind(&mut self, kept: usize, first: End, rest: End) {
        self.stack.unwind(kept, first, rest, self.observer);
    }

    fn is_switching(&self) -> bool {
        self.stack.frames.last().is_some_and(|top| top.opener == Opener::Switch)
    }

    fn gap(&mut self, cause: Cause) {
        self.stack.rare.preempted = None;
        if cause.is_lack_of_code() || cause == Cause::UnknownCaller {
            self.stack.away = Some(Away::Missing);
        } else {
            self.stack.clear(End::Cut, End::Cut, self.observer);
            (self.stack.away, self.stack.rare.before_transaction) = (Some(Away::Lost), None);
        }
    }

    fn forget_outer_half(&mut self) {
        let (mut inner, running) = (self.stack.frames[DEEPEST / 2..].to_vec(), self.stack.running);
        inner[0] = StackFrame { back: Address::NONE, caller: FunctionId::NONE, opener: Opener::Unseen, doubted: 0 };
        self.stack.clear(End::Cut, End::Cut, self.observer);
        self.stack.restore(&inner, running, self.observer);
    }

    /// Marks the caller of `setjmp`, which is where a `longjmp` to its return address will go.
    fn save_context(&mut self) {
        let frames = &mut self.stack.frames;
        let Some((&call, below)) = frames.split_last().filter(|(top, _)| top.opener == Opener::Call) else { return };
        let mark = StackFrame { opener: Opener::Checkpoint, ..call };
        if !below.iter().rev().take_while(|frame| !frame.opener.begins_activation()).any(|frame| *frame == mark) {
            frames.insert(frames.len() - 1, mark);
            self.stack.marks += 1;
        }
    }

    pub fn transfer(&mut self, to: Landing, by: TransferKind) {
        self.stack.code = to.code.function();
        match by {
            TransferKind::Jump => self.jump(to),
            // glibc's `swapcontext` on A64 resumes at a return of its own, and that tells which stack this is.
            TransferKind::IndirectJump
                if self.is_switching() && !to.may_begin && self.context.ask(to.location, TableQuery::OnlyReturns) =>
            {
                self.stack.frames.last_mut().into_iter().for_each(|switch| switch.back = to.address)
            }
            _ if self.is_switching() && self.is_kernel(to.address) => self.switch_in_kernel(to),
            _ if self.is_switching() => self.switch(to),
            TransferKind::Return => self.return_elsewhere(to),
            TransferKind::IndirectJump => {
                let is_plain = to.may_begin || to.code.function().kind() == CodeKind::Stub;
                let leaves_frames = !is_plain
                    && (self.catch(to)
                        || to.function != self.stack.running && (self.return_to(to) || self.escape_into(to, 0)));
                if !leaves_frames {
                    self.jump(to);
                }
            }
        }
    }

    /// A jump that leaves the frames alone. It is a tail call unless the code that it leads to continues a function.
    pub fn jump(&mut self, to: Landing) {
        let (session, running) = (self.context.session, self.stack.running);
        let continues = match to.code.function().kind() {
            _ if to.code.enters() => false,
            CodeKind::Stub | CodeKind::Part => true,
            _ if running == FunctionId::NONE => false,
            CodeKind::Loose => running.function(session).dso == to.location.map(|at| at.dso),
            CodeKind::Function => {
                running == to.function
                    || running.kind() == CodeKind::Function && self.context.ask(to.location, TableQuery::HasFrame)
            }
        };
        if !continues {
            self.stack.replace(to.function, to.code.enters(), to.address, self.observer);
        }
    }

    /// Begins an activation where the thread turns up, with nothing running.
    pub fn appear(&mut self, to: Landing, start: Start) {
        if to.function.kind() != CodeKind::Stub {
            self.stack.running = to.function;
            self.observer.enter(to.function, if to.code.enters() { Start::Call } else { start }, Address::NONE);
        }
    }

    /// The index of the outermost frame that could be the innermost in truth, given that the one at `index` could.
    fn outermost_in_doubt(&self, index: usize) -> usize {
        let (frames, mut floor) = (&self.stack.frames, index);
        for at in (0..frames.len()).rev() {
            if at < floor {
                break;
            }
            if frames[at].doubted != 0 {
                let certain = &frames[..at.saturating_sub(frames[at].doubted.into())];
                floor = floor.min(certain.iter().rposition(|frame| frame.opener.begins_activation()).unwrap_or(0));
            }
        }
        floor
    }

    /// Keeps `inner` frames, of which all but `outer` may have ended too.
    fn unwind_in_doubt(&mut self, outer: usize, inner: usize, first: End) {
        self.unwind(inner, first, if first == End::Cut { End::Cut } else { End::Unwound });
        if outer < inner {
            self.doubt(Opener::Doubt, inner - outer);
        }
    }

    pub fn doubt(&mut self, opener: Opener, frames: usize) {
        self.stack.push(Address::NONE, opener);
        self.stack.frames.last_mut().into_iter().for_each(|mark| mark.doubted = frames as u16);
        self.observer.doubt_changed();
    }

    /// Ends the innermost frame that `ends` accepts, with all inside it, and says whether there is one.
    pub fn leave_frame(&mut self, first: End, mut ends: impl FnMut(&mut Self, StackFrame) -> bool) -> bool {
        let mut ends_at = |rules: &mut Self, index: usize| ends(rules, rules.stack.frames[index]);
        let Some(inner) = (0..self.stack.frames.len()).rfind(|index| ends_at(self, *index)) else { return false };
        let outer = (self.outermost_in_doubt(inner)..inner).find(|index| ends_at(self, *index));
        self.unwind_in_doubt(outer.unwrap_or(inner), inner, first);
        true
    }

    fn return_to(&mut self, to: Landing) -> bool {
        let returns =
            self.leave_frame(End::Return, |_, frame| frame.back == to.address && frame.resumes_at(to.address));
        if returns && to.code.enters() {
            self.jump(to);
        }
        returns
    }

    /// An exception goes to the innermost call whose site the tables give this landing pad.
    fn catch(&mut self, to: Landing) -> bool {
        let Some(pad) = to.location.filter(|_| self.context.ask(to.location, TableQuery::IsLandingPad)) else {
            return false;
        };
        let is_caught = self.leave_frame(End::Unwound, |rules, frame| {
            let site = rules.landing(frame.back).location.filter(|site| site.dso == pad.dso);
            frame.opener == Opener::Call && rules.context.ask(site, TableQuery::IsCaughtAt(pad.offset))
        });
        if !is_caught && !self.escape_into(to, 0) && to.function != self.stack.running {
            // The call was made before the trace began.
            self.stack.clear(End::Unwound, End::Unwound, self.observer);
            self.appear(to, Start::ReturnedInto);
        }
        true
    }

    /// Goes back to an activation of the function that holds `to`, among the callers in the frames from `floor` on.
    pub fn escape_into(&mut self, to: Landing, floor: usize) -> bool {
        self.land_in(to, floor, End::Unwound)
    }

    pub fn land_in(&mut self, to: Landing, floor: usize, first: End) -> bool {
        let is_its = |frame: &StackFrame| frame.caller == to.function && frame.opener.begins_activation();
        let frames = if to.may_begin { &[] } else { &self.stack.frames[floor..] };
        let found = frames.iter().position(is_its).zip(frames.iter().rposition(is_its));
        found.map(|(outer, inner)| self.unwind_in_doubt(floor + outer, floor + inner, first)).is_some()
    }

    /// `longjmp` goes to an activation whose `setjmp` returned there.
    fn long_jump(&mut self, to: Landing) -> bool {
        let is_it = |frame: &StackFrame| frame.opener == Opener::Checkpoint && frame.back == to.address;
        let found = self.stack.frames.iter().position(is_it).zip(self.stack.frames.iter().rposition(is_it));
        found.map(|(outer, inner)| self.unwind_in_doubt(outer + 1, inner + 1, End::Unwound)).is_some()
    }

    /// A return or an indirect jump after the stack pointer was loaded.
    fn switch(&mut self, to: Landing) {
        let process = self.process();
        let mut candidates = self.parked.waiting_at(process, to.address);
        if !to.code.enters() && (self.catch(to) || candidates.is_empty() && self.long_jump(to)) {
            return;
        }
        let frames = &self.stack.frames;
        let is_saved = frames.iter().any(|frame| frame.opener == Opener::Checkpoint && frame.back == to.address);
        let waits = |pair: &[StackFrame]| pair[1].opener == Opener::Switch && pair[0].resumes_at(to.address);
        let own = frames.windows(2).rposition(waits);
        // A function that switches to a stack itself does not choose its own, but a scheduler that it calls may.
        let is_direct = own.is_some_and(|index| index + 2 == frames.len());
        if candidates.is_empty() && own.is_none() && !to.may_begin {
            candidates = self.waiting_at_label(to);
        }
        match own {
            Some(index) if candidates.is_empty() => {
                self.unwind(index, if is_direct { End::Return } else { End::Unwound }, End::Unwound)
            }
            None if candidates.is_empty() && self.escape_into(to, 0) => {}
            None if candidates.is_empty() && to.function == self.stack.running && !to.code.enters() => {
                self.unwind(self.stack.frames.len() - 1, End::Cut, End::Cut)
            }
            _ => {
                self.park();
                if is_saved || own.is_some() && !is_direct {
                    candidates = self.parked.waiting_at(process, to.address);
                }
                self.unpark(candidates, to);
            }
        }
    }

    /// The parked stacks that a switch may resume at a place which follows none of their calls.
    fn waiting_at_label(&mut self, to: Landing) -> Vec<Candidate> {
        let process = self.process();
        match self.stack.frames.last().map_or(Address::NONE, |switch| switch.back) {
            Address::NONE => self.parked.waiting_in(process, to.function),
            label => {
                let function = self.landing(label).function;
                self.parked.waiting_in(process, function).iter().filter_map(|it| it.after_return(to.address)).collect()
            }
        }
    }

    /// The trace has already turned to the next thread. A new one has no frames, and starts at a function's entry.
    fn switch_in_kernel(&mut self, to: Landing) {
        self.unwind(self.stack.frames.len() - 1, End::Cut, End::Cut);
        if !to.code.enters() {
            self.return_elsewhere(to);
        } else if !self.return_to(to) {
            self.stack.clear(End::Return, End::Cut, self.observer);
            self.appear(to, Start::Found);
        }
    }

    /// Puts the stack aside. Where a function called another on a new stack, the frames on each side are parked apart.
    pub fn park(&mut self) {
        let (process, CallStack { frames, rare, .. }) = (self.process(), &mut *self.stack);
        let is_switch = |frame: &StackFrame| frame.opener == Opener::Switch;
        frames.iter_mut().filter(|frame| is_switch(frame)).for_each(|switch| switch.back = Address::NONE);
        for part in frames.split_inclusive(is_switch) {
            if part[0].opener == Opener::Resumed && (1..=MOST_CANDIDATES).contains(&rare.candidates.len()) {
                rare.candidates
                    .iter()
                    .for_each(|outer| self.parked.add(process, &[outer.frames(), &part[1..]].concat()));
            } else {
                self.parked.add(process, part);
            }
        }
        self.stack.clear(End::Cut, End::Cut, self.observer);
    }

    /// Gives an empty stack the innermost frames that all candidates share. Without any, it is a new stack.
    pub fn unpark(&mut self, mut candidates: Vec<Candidate>, to: Landing) {
        let Some(first) = candidates.first().cloned() else { return self.appear(to, Start::Found) };
        let shared_with = |other: &Candidate| {
            let pairs = first.frames().iter().rev().zip(other.frames().iter().rev());
            pairs.take_while(|(ours, theirs)| ours == theirs).count()
        };
        let shared = candidates.iter().map(shared_with).min().unwrap_or(0);
        if candidates.len() == 1 {
            self.parked.take(self.process(), &first.stack);
        }
        if candidates.iter().any(|candidate| candidate.len != shared) {
            self.stack.push(Address::NONE, Opener::Resumed);
            candidates.iter_mut().for_each(|candidate| candidate.len -= shared);
            self.stack.rare.candidates = candidates;
        }
        self.stack.restore(&first.frames()[first.len - shared..], to.function, self.observer);
    }

    /// A return that is not to the caller in the innermost frame.
    fn return_elsewhere(&mut self, to: Landing) {
        let index = self.stack.frames.iter().rposition(|frame| frame.opener.begins_activation());
        if self.return_to(to) || !to.code.enters() && self.catch(to) {
            return;
        }
        let Some(index) = index else { return self.return_from_outermost(to) };
        let top = self.stack.frames[index];
        match top.opener {
            // A handler returns to the code that asks the kernel to go on with the thread.
            Opener::Signal => {
                self.unwind(index + 1, End::Return, End::Return);
                self.stack.end(End::Return, self.observer);
                self.stack.frames[index].opener = Opener::Detour;
                self.stack.begin(to.code, to.address, self.observer);
            }
            Opener::Detour if top.caller == to.function => self.unwind(index, End::Return, End::Return),
            Opener::Unseen if self.land_in(to, index.saturating_sub(top.doubted.into()), End::Return) => {}
            Opener::Unseen => {
                self.unwind(index + 1, End::Return, End::Return);
                self.stack.end(End::Return, self.observer);
                self.appear(to, Start::Found);
            }
            // arm64's kernel names a new thread before it calls the function that loads its stack, and returns to its start.
            Opener::Call if index == 0 && to.code.enters() && self.is_kernel(to.address) => {
                self.return_from_outermost(to)
            }
            // The return address was replaced by that of a trampoline, or the return only stands for a jump.
            _ if to.code.enters() || to.function == self.stack.running => {
                if !self.is_kernel(to.address) {
                    self.observer.stray_return(self.stack, to.address);
                }
                self.jump(to);
            }
            _ => {
                self.observer.stray_return(self.stack, to.address);
                self.go_astray(to);
            }
        }
    }

    /// The return tells more of a stack that was resumed, or shows a caller from before the trace began.
    fn return_from_outermost(&mut self, to: Landing) {
        let candidates = self.stack.rare.candidates.iter().filter_map(|candidate| candidate.after_return(to.address));
        let candidates: Vec<_> = candidates.collect();
        self.stack.clear(End::Return, End::Return, self.observer);
        if candidates.is_empty() { self.appear(to, Start::ReturnedInto) } else { self.unpark(candidates, to) }
    }

    /// The thread goes on in the middle of a function that no frame leads to.
    pub fn go_astray(&mut self, to: Landing) {
        if self.escape_into(to, 0) {
            return;
        }
        if self.is_kernel(to.address) {
            return self.come_back(to, self.kernel_frames());
        }
        // No stack can be waiting where there is no code, so the frames are still there.
        if to.location.is_none() {
            return self.come_back(to, 0);
        }
        let candidates = self.parked.waiting_at(self.process(), to.address);
        self.park();
        self.unpark(candidates, to);
    }
}
