//! Boils a slice down to the few places where a thread, its time or its function changes.

use unspool_flow::{Address, Event, Note, Ticks};

use super::{CallMark, Callee};
use crate::analysis::functions::edges::BranchKind;
use crate::analysis::stack::ops::{StackOp, Taken};
use crate::analysis::{AddrLocation, Filter, FunctionEdges, Resolver, Stamp, StretchEdges};
use crate::decode::{Session, Slice, SliceEntry, Stretch, Task};
use crate::recording::{Body, Nanos};
use crate::synth::threads::Owner;

#[derive(Clone, Copy)]
pub enum StackEvent<'a> {
    /// The cues after it are about this thread on this stream, or about one that was not asked for.
    Thread(Option<Stamp>, usize),
    /// The time, and whether that is the time of the next instruction.
    Clock(Nanos, bool),
    Cycles(u64),
    /// The thread is running here, in case that is news.
    Here(Address, Task),
    /// A call that is to return to the address.
    Call(Address, Callee<'a>),
    Return {
        from: Address,
        to: Address,
        task: Task,
    },
    /// Any other move, and where it leads.
    Move(StackOp, Address, Task),
    /// A jump to another function.
    Jump(AddrLocation<'a>),
    /// A branch that leaves the trace and does nothing to the stack.
    Untraced,
    Mark(CallMark),
    /// A context switch that a record tells of, in any thread.
    Switch(Owner, Nanos, CallMark),
    /// A record tells that a thread has exited.
    Exit(Owner),
    /// The next cue is of a branch that is told early, and whose sample is that of the exception that follows.
    Preempted,
    End,
}

/// How much of the slice lies before a cue, counting the branch that makes it.
#[derive(Clone, Copy, Default)]
pub struct SliceProgress {
    pub instructions: u64,
    pub branches: u64,
}

pub struct StackEventReader<'a> {
    pub resolver: Resolver<'a>,
    pub cues: Vec<(SliceProgress, StackEvent<'a>)>,
    filter: &'a Filter,
    progress: SliceProgress,
}

impl<'a> StackEventReader<'a> {
    pub fn new(session: &'a Session, filter: &'a Filter) -> StackEventReader<'a> {
        StackEventReader {
            resolver: Resolver::new(session),
            cues: Vec::new(),
            filter,
            progress: SliceProgress::default(),
        }
    }

    #[inline]
    fn cue(&mut self, cue: StackEvent<'a>) {
        self.cues.push((self.progress, cue));
    }

    pub fn read(&mut self, slice: &Slice, crossings: &FunctionEdges<'a>) {
        let session = self.resolver.session;
        self.cues.clear();
        self.progress = SliceProgress::default();
        let mut routes = (0..).map(|stretch| crossings.route(stretch));
        let (mut context, mut time, mut is_wanted, mut is_placed) = (None, Ticks(0), false, false);
        for entry in slice.entries() {
            let stretch = match entry {
                SliceEntry::Flow(stretch) => stretch,
                SliceEntry::Record(index) => {
                    self.record(index);
                    continue;
                }
            };
            let Some(route) = routes.next().filter(|_| stretch.event.is_some() || stretch.instructions != 0) else {
                continue;
            };
            if context.replace((stretch.stream, stretch.task)) != Some((stretch.stream, stretch.task)) {
                let stamp = Stamp::of_task(session, stretch.stream, stretch.task);
                (is_wanted, is_placed, time) = (self.filter.has_stamp(session, &stamp), false, Ticks(0));
                self.cue(StackEvent::Thread(is_wanted.then_some(stamp), stretch.stream));
            }
            if std::mem::replace(&mut time, stretch.time) != stretch.time {
                self.cue(StackEvent::Clock(session.nanos(time), stretch.starts_at_exit()));
            }
            if let Some(event) = stretch.event {
                self.event(&stretch, event);
                is_placed = false;
            }
            if let Some(first) =
                stretch.steps_on().first().filter(|_| is_wanted && !is_placed && stretch.instructions != 0)
            {
                self.cue(StackEvent::Here(stretch.address(*first, &session.graphs), stretch.task));
                is_placed = true;
            }
            self.exits(&stretch, route, crossings);
        }
        self.cue(StackEvent::End);
    }

    fn record(&mut self, index: usize) {
        let session = self.resolver.session;
        let record = session.recording.sideband.record(index);
        let owner = Owner::of(&Stamp::of_record(session, index, &record));
        match (record.body, record.origin.cpu) {
            (Body::Switch(switch), Some(cpu)) => {
                let mark = if switch.out { CallMark::SwitchOut(cpu) } else { CallMark::SwitchIn(cpu) };
                self.cue(StackEvent::Switch(owner, record.origin.time, mark));
            }
            (Body::Exit(_), _) => self.cue(StackEvent::Exit(owner)),
            _ => {}
        }
    }

    fn event(&mut self, stretch: &Stretch<'_>, event: &Event) {
        match event {
            Event::Branch(branch) => {
                self.progress.branches += 1;
                return self.branch(Taken::of_event(branch), stretch.task);
            }
            Event::Note(_, Note::Preempted(branch)) => {
                let cue = self.cue_of(Taken::of_event(branch), stretch.task);
                return cue.into_iter().flat_map(|cue| [StackEvent::Preempted, cue]).for_each(|cue| self.cue(cue));
            }
            Event::Gap(gap) => self.cue(StackEvent::Mark(CallMark::Gap(gap.cause))),
            Event::Note(_, Note::Payload { value, .. }) => self.cue(StackEvent::Mark(CallMark::Payload(*value))),
            Event::Note(_, Note::Frequency(ratio)) => {
                self.cue(StackEvent::Mark(CallMark::Frequency(
                    *ratio,
                    self.resolver.session.streams()[stretch.stream].cpu,
                )));
            }
            Event::Note(_, Note::Cycles { count, .. }) => self.cue(StackEvent::Cycles(*count)),
            _ => {}
        }
        if let Some(next) = StackOp::of_event(stretch, &mut self.resolver) {
            self.cue(StackEvent::Move(next, Address::NONE, stretch.task));
        }
    }

    #[inline]
    fn exits(&mut self, stretch: &Stretch<'_>, route: StretchEdges<'_>, crossings: &FunctionEdges<'a>) {
        let (session, task, start) = (self.resolver.session, stretch.task, self.progress);
        for crossing in route.crossings {
            self.progress = SliceProgress {
                instructions: start.instructions + u64::from(crossing.instructions),
                branches: start.branches + u64::from(crossing.branches),
            };
            let callee = || {
                let (entry, next) = (crossings.entry(crossing.next.function), crossing.index as usize + 1);
                let place = || session.locate_block(stretch.steps_on()[next].site());
                Callee(if entry.symbol.is_some() {
                    entry
                } else {
                    AddrLocation { location: Some(place()), symbol: None }
                })
            };
            match crossing.way() {
                BranchKind::Call => self.cue(StackEvent::Call(crossing.at, callee())),
                BranchKind::Return => self.cue(StackEvent::Return { from: crossing.at, to: crossing.to, task }),
                BranchKind::Jump if crossing.source.function == crossing.next.function => {}
                BranchKind::Jump if crossing.next.enters() => self.cue(StackEvent::Jump(callee().0)),
                BranchKind::Onward => {}
                _ => crossing.taken(session, stretch).into_iter().for_each(|taken| self.branch(taken, task)),
            }
        }
        let branches = start.branches + u64::from(route.branches);
        self.progress = SliceProgress { instructions: start.instructions + stretch.instructions, branches };
    }

    fn branch(&mut self, taken: Taken, task: Task) {
        self.cue_of(taken, task).into_iter().for_each(|cue| self.cue(cue));
    }

    fn cue_of(&mut self, taken: Taken, task: Task) -> Option<StackEvent<'a>> {
        Some(match taken.as_move(task, &mut self.resolver) {
            Some(StackOp::Call { back }) => StackEvent::Call(back, Callee::at(self.resolver.resolve(task, taken.to))),
            Some(next) => StackEvent::Move(next, taken.to, task),
            None if taken.to == Address::NONE => StackEvent::Untraced,
            None => {
                let (from, to) = (self.resolver.resolve(task, taken.from), self.resolver.resolve(task, taken.to));
                if to.location.is_some() && Callee::at(from).holds(&to) {
                    return None;
                }
                StackEvent::Jump(to)
            }
        })
    }
}
