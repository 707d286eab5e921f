//! Boils a slice down to the few places where a thread, its time or its function changes.

use unspool_flow::{Address, Event, Note, Ticks};

use super::{Callee, Mark};
use crate::analysis::functions::edges::Way;
use crate::analysis::stack::ops::{Move, Taken};
use crate::analysis::{Crossings, Filter, Resolver, Route, Spot, Stamp};
use crate::decode::{Entry, Session, Slice, Stretch, Task};
use crate::recording::{Body, Nanos};
use crate::synth::threads::Owner;

#[derive(Clone, Copy)]
pub enum Cue<'a> {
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
    Move(Move, Address, Task),
    /// A jump to another function.
    Jump(Spot<'a>),
    /// A branch that leaves the trace and does nothing to the stack.
    Untraced,
    Mark(Mark),
    /// A context switch that a record tells of, in any thread.
    Switch(Owner, Nanos, Mark),
    /// A record tells that a thread has exited.
    Exit(Owner),
    /// The next cue is of a branch that is told early, and whose sample is that of the exception that follows.
    Preempted,
    End,
}

/// How much of the slice lies before a cue, counting the branch that makes it.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub instructions: u64,
    pub branches: u64,
}

pub struct Reader<'a> {
    pub resolver: Resolver<'a>,
    pub cues: Vec<(Progress, Cue<'a>)>,
    filter: &'a Filter,
    progress: Progress,
}

impl<'a> Reader<'a> {
    pub fn new(session: &'a Session, filter: &'a Filter) -> Reader<'a> {
        Reader { resolver: Resolver::new(session), cues: Vec::new(), filter, progress: Progress::default() }
    }

    #[inline]
    fn cue(&mut self, cue: Cue<'a>) {
        self.cues.push((self.progress, cue));
    }

    pub fn read(&mut self, slice: &Slice, crossings: &Crossings<'a>) {
        let session = self.resolver.session;
        self.cues.clear();
        self.progress = Progress::default();
        let mut routes = (0..).map(|stretch| crossings.route(stretch));
        let (mut context, mut time, mut is_wanted, mut is_placed) = (None, Ticks(0), false, false);
        for entry in slice.entries() {
            let stretch = match entry {
                Entry::Flow(stretch) => stretch,
                Entry::Record(index) => {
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
                self.cue(Cue::Thread(is_wanted.then_some(stamp), stretch.stream));
            }
            if std::mem::replace(&mut time, stretch.time) != stretch.time {
                self.cue(Cue::Clock(session.nanos(time), stretch.starts_at_exit()));
            }
            if let Some(event) = stretch.event {
                self.event(&stretch, event);
                is_placed = false;
            }
            if let Some(first) =
                stretch.steps_on().first().filter(|_| is_wanted && !is_placed && stretch.instructions != 0)
            {
                self.cue(Cue::Here(stretch.address(*first, &session.graphs), stretch.task));
                is_placed = true;
            }
            self.exits(&stretch, route, crossings);
        }
        self.cue(Cue::End);
    }

    fn record(&mut self, index: usize) {
        let session = self.resolver.session;
        let record = session.recording.sideband.record(index);
        let owner = Owner::of(&Stamp::of_record(session, index, &record));
        match (record.body, record.origin.cpu) {
            (Body::Switch(switch), Some(cpu)) => {
                let mark = if switch.out { Mark::SwitchOut(cpu) } else { Mark::SwitchIn(cpu) };
                self.cue(Cue::Switch(owner, record.origin.time, mark));
            }
            (Body::Exit(_), _) => self.cue(Cue::Exit(owner)),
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
                return cue.into_iter().flat_map(|cue| [Cue::Preempted, cue]).for_each(|cue| self.cue(cue));
            }
            Event::Gap(gap) => self.cue(Cue::Mark(Mark::Gap(gap.cause))),
            Event::Note(_, Note::Payload { value, .. }) => self.cue(Cue::Mark(Mark::Payload(*value))),
            Event::Note(_, Note::Frequency(ratio)) => {
                self.cue(Cue::Mark(Mark::Frequency(*ratio, self.resolver.session.streams()[stretch.stream].cpu)));
            }
            Event::Note(_, Note::Cycles { count, .. }) => self.cue(Cue::Cycles(*count)),
            _ => {}
        }
        if let Some(next) = Move::of_event(stretch, &mut self.resolver) {
            self.cue(Cue::Move(next, Address::NONE, stretch.task));
        }
    }

    #[inline]
    fn exits(&mut self, stretch: &Stretch<'_>, route: Route<'_>, crossings: &Crossings<'a>) {
        let (session, task, start) = (self.resolver.session, stretch.task, self.progress);
        for crossing in route.crossings {
            self.progress = Progress {
                instructions: start.instructions + u64::from(crossing.instructions),
                branches: start.branches + u64::from(crossing.branches),
            };
            let callee = || {
                let (entry, next) = (crossings.entry(crossing.next.function), crossing.index as usize + 1);
                let place = || session.locate_block(stretch.steps_on()[next].site());
                Callee(if entry.symbol.is_some() { entry } else { Spot { location: Some(place()), symbol: None } })
            };
            match crossing.way() {
                Way::Call => self.cue(Cue::Call(crossing.at, callee())),
                Way::Return => self.cue(Cue::Return { from: crossing.at, to: crossing.to, task }),
                Way::Jump if crossing.source.function == crossing.next.function => {}
                Way::Jump if crossing.next.enters() => self.cue(Cue::Jump(callee().0)),
                Way::Onward => {}
                _ => crossing.taken(session, stretch).into_iter().for_each(|taken| self.branch(taken, task)),
            }
        }
        let branches = start.branches + u64::from(route.branches);
        self.progress = Progress { instructions: start.instructions + stretch.instructions, branches };
    }

    fn branch(&mut self, taken: Taken, task: Task) {
        self.cue_of(taken, task).into_iter().for_each(|cue| self.cue(cue));
    }

    fn cue_of(&mut self, taken: Taken, task: Task) -> Option<Cue<'a>> {
        Some(match taken.as_move(task, &mut self.resolver) {
            Some(Move::Call { back }) => Cue::Call(back, Callee::at(self.resolver.resolve(task, taken.to))),
            Some(next) => Cue::Move(next, taken.to, task),
            None if taken.to == Address::NONE => Cue::Untraced,
            None => {
                let (from, to) = (self.resolver.resolve(task, taken.from), self.resolver.resolve(task, taken.to));
                if to.location.is_some() && Callee::at(from).holds(&to) {
                    return None;
                }
                Cue::Jump(to)
            }
        })
    }
}
