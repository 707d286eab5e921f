//! Boils a slice down to the few places where a thread, its time or its function changes.

use unspool_flow::{Address, Event, Note, Step, Ticks};

use super::{Callee, Mark};
use crate::decode::{Entry, Session, Slice, Stretch, Task};
use crate::recording::{Body, Nanos};
use crate::synth::moves::{Move, Taken};
use crate::synth::threads::Owner;
use crate::synth::{Filter, Resolver, Stamp};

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
    /// Any other move, and where it leads.
    Move(Move, Address, Task),
    /// A jump to another function.
    Jump(Address, Task),
    /// A branch that leaves the trace and does nothing to the stack.
    Untraced,
    Mark(Mark),
    /// A context switch that a record tells of, in any thread.
    Switch(Owner, Nanos, Mark),
    End,
}

/// How much of the slice lies before a cue, counting the branch that makes it.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub instructions: u64,
    pub branches: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Unseen,
    /// It never leaves its function.
    Dull,
    Notable,
}

/// What one worker keeps from slice to slice.
pub struct Scout<'a> {
    pub(super) resolver: Resolver<'a>,
    pub(super) cues: Vec<(Progress, Cue<'a>)>,
    filter: &'a Filter,
    edges: Vec<Edge>,
    progress: Progress,
}

impl<'a> Scout<'a> {
    pub(super) fn new(session: &'a Session, filter: &'a Filter) -> Scout<'a> {
        let (cues, edges, progress) = Default::default();
        Scout { resolver: Resolver::new(session), cues, filter, edges, progress }
    }

    #[inline]
    fn cue(&mut self, cue: Cue<'a>) {
        self.cues.push((self.progress, cue));
    }

    pub(super) fn read(&mut self, slice: &Slice) {
        let session = self.resolver.session;
        self.cues.clear();
        self.progress = Progress::default();
        self.edges.resize(session.graphs.edges().max(self.edges.len()), Edge::Unseen);
        let (mut context, mut time, mut is_wanted, mut is_placed) = (None, Ticks(0), false, false);
        for entry in slice.entries() {
            let stretch = match entry {
                Entry::Flow(stretch) if stretch.event.is_none() && stretch.instructions == 0 => continue,
                Entry::Flow(stretch) => stretch,
                Entry::Record(index) => {
                    self.record(index);
                    continue;
                }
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
            self.exits(&stretch);
        }
        self.cue(Cue::End);
    }

    fn record(&mut self, index: usize) {
        let session = self.resolver.session;
        let record = session.recording.sideband.record(index);
        if let (Body::Switch(switch), Some(cpu)) = (record.body, record.origin.cpu) {
            let mark = if switch.out { Mark::SwitchOut(cpu) } else { Mark::SwitchIn(cpu) };
            self.cue(Cue::Switch(Owner::of(&Stamp::of_record(session, index, &record)), record.origin.time, mark));
        }
    }

    fn event(&mut self, stretch: &Stretch<'_>, event: &Event) {
        match event {
            Event::Branch(branch) | Event::Note(_, Note::Preempted(branch)) => {
                self.progress.branches += u64::from(matches!(event, Event::Branch(_)));
                return self.branch(Taken::of_event(branch), stretch.task);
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
    fn exits(&mut self, stretch: &Stretch<'_>) {
        let (graphs, exits) = (&self.resolver.session.graphs, stretch.exits());
        let size = |step: &Step| u64::from(graphs.node(step.site()).shape().instructions());
        let Progress { instructions: start, mut branches } = self.progress;
        let earlier = exits.first().filter(|_| stretch.starts_at_exit()).map_or(0, |step| size(step).saturating_sub(1));
        let mut run = 0;
        for (index, step) in exits.iter().enumerate() {
            run += size(step);
            branches += u64::from(step.taken());
            if self.edges[step.edge()] != Edge::Dull {
                self.progress = Progress { instructions: start + (run - earlier).min(stretch.instructions), branches };
                self.exit(stretch, index, *step);
            }
        }
        self.progress = Progress { instructions: start + stretch.instructions, branches };
    }

    fn exit(&mut self, stretch: &Stretch<'_>, index: usize, step: Step) {
        let mut is_dull = true;
        if step.taken() {
            let (taken, before) = (Taken::of_step(stretch, index, &self.resolver.session.graphs), self.cues.len());
            self.branch(taken, stretch.task);
            is_dull = !taken.is_indirect && self.cues.len() == before;
        }
        self.edges[step.edge()] = if is_dull { Edge::Dull } else { Edge::Notable };
    }

    #[inline]
    fn branch(&mut self, taken: Taken, task: Task) {
        let cue = match taken.as_move(task, &mut self.resolver) {
            Some(Move::Call { back }) => Cue::Call(back, Callee::at(self.resolver.resolve(task, taken.to))),
            Some(next) => Cue::Move(next, taken.to, task),
            None if taken.to == Address::NONE => Cue::Untraced,
            None => {
                let (from, to) = (self.resolver.resolve(task, taken.from), self.resolver.resolve(task, taken.to));
                // What lies at a target that is not mapped may differ in another process.
                if to.location.is_some() && Callee::at(from).holds(&to) {
                    return;
                }
                Cue::Jump(taken.to, task)
            }
        };
        self.cue(cue);
    }
}
