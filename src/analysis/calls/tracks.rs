//! Follows the cues of one slice after another through all threads.

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use super::clock::ThreadClock;
use super::cues::{SliceProgress, StackEvent, StackEventReader};
use super::nest::OpenCalls;
use super::{CallEvent, CallEventKind, CallEvents, CallMark, End, RunCounts, Track, timed_records};
use crate::analysis::stack::ops::StackOp;
use crate::analysis::{Resolver, Stamp};
use crate::decode::Session;
use crate::recording::{SidebandIndex, kind};
use crate::synth::threads::Owner;

struct TrackState<'a> {
    nest: OpenCalls<'a>,
    clock: ThreadClock<'a>,
    counts: RunCounts,
    stream: usize,
    moment: SidebandIndex,
    /// The cue of a pre-empted branch, which waits for its exception.
    preempted: Option<Box<StackEvent<'a>>>,
    has_exited: bool,
    /// The last slice that it ran in, while it is in [`Tracks::recent`].
    slice: Option<u64>,
}

pub struct Tracks<'a> {
    session: &'a Session,
    /// Switches are marked from records and not from the flow.
    has_switch_records: bool,
    numbers: FxHashMap<Owner, usize>,
    tracks: Vec<Track>,
    threads: Vec<TrackState<'a>>,
    /// The track that ran last on each stream.
    running: Vec<Option<usize>>,
    /// The track of the latest flow on any stream.
    latest: Option<usize>,
    /// The tracks whose buffers may have room to spare.
    recent: Vec<usize>,
    slices: u64,
    branches: u64,
    dated: Vec<CallEvent<'a>>,
}

impl<'a> Tracks<'a> {
    pub fn new(session: &'a Session) -> Tracks<'a> {
        let (numbers, tracks, threads, latest, recent, slices, branches, dated) = Default::default();
        let has_switch_records = timed_records(session, &[kind::SWITCH, kind::SWITCH_CPU_WIDE]).next().is_some();
        let running = vec![None; session.streams().len()];
        Tracks {
            session,
            has_switch_records,
            numbers,
            tracks,
            threads,
            running,
            latest,
            recent,
            slices,
            branches,
            dated,
        }
    }

    pub fn follow(&mut self, StackEventReader { cues, resolver, .. }: &mut StackEventReader<'a>) {
        let (mut current, mut done): (Option<usize>, _) = (None, SliceProgress::default());
        let mut arrives_on = None;
        let mut cues = cues.iter();
        while let Some((progress, cue)) = cues.next() {
            self.branches += progress.branches - done.branches;
            // A copy, since reading the counts back from where they were just stored would stall.
            let mut now = RunCounts::default();
            if let Some(track) = current {
                let counts = &mut self.threads[track].counts;
                now.instructions = counts.instructions + (progress.instructions - done.instructions);
                now.branches = counts.branches + (progress.branches - done.branches);
                now.cycles = counts.cycles;
                *counts = now;
            }
            done = *progress;
            match (cue, current) {
                (StackEvent::Thread(stamp, stream), _) => (current, arrives_on) = self.switch(stamp.as_ref(), *stream),
                (&StackEvent::Switch(owner, time, mark), _) => self.recorded_switch(owner, time.0, mark),
                (&StackEvent::Exit(owner), _) => self.exit(owner),
                (StackEvent::Preempted, Some(track)) => {
                    self.threads[track].preempted = cues.next().map(|it| Box::new(it.1))
                }
                (_, Some(track)) => {
                    if self.threads[track].preempted.is_some() && matches!(cue, StackEvent::Move(..)) {
                        self.take_preempted(track, now, resolver);
                    }
                    self.step(track, now, cue, resolver);
                    // After the thread's first cue, which dates it.
                    if let Some(cpu) = arrives_on.take() {
                        self.mark(track, CallMark::SwitchIn(cpu));
                    }
                }
                _ => {}
            }
        }
        self.shrink_idle();
    }

    #[cold]
    fn take_preempted(&mut self, track: usize, now: RunCounts, resolver: &mut Resolver<'a>) {
        self.threads[track].preempted.take().into_iter().for_each(|cue| self.step(track, now, &cue, resolver));
    }

    /// Frees the spare room of the threads that did not run in this slice. It changes no result, as it must not.
    fn shrink_idle(&mut self) {
        self.recent.retain(|track| {
            let TrackState { nest, clock, slice, .. } = &mut self.threads[*track];
            if slice.take_if(|slice| *slice != self.slices).is_some() {
                nest.shrink();
                clock.shrink();
            }
            slice.is_some()
        });
        self.slices += 1;
    }

    fn exit(&mut self, owner: Owner) {
        if let Some(&track) = self.numbers.get(&owner) {
            self.threads[track].has_exited = true;
            self.date_if_gone(track);
        }
    }

    /// No reading will come for what is waiting. Activations stay open, since a kernel runs on after the exit record.
    fn date_if_gone(&mut self, track: usize) {
        let TrackState { clock, counts, has_exited, .. } = &mut self.threads[track];
        if *has_exited && clock.is_paused {
            clock.run_on(counts.instructions, &mut self.dated);
            clock.shrink();
        }
    }

    /// Returns the track, and its CPU if it has to be marked as arriving there.
    fn switch(&mut self, stamp: Option<&Stamp>, stream: usize) -> (Option<usize>, Option<u32>) {
        let track = stamp.map(|stamp| self.track_of(stamp));
        if let Some((track, stamp)) = track.zip(stamp) {
            let thread = &mut self.threads[track];
            thread.moment = stamp.task.moment;
            self.recent.extend(thread.slice.replace(self.slices).is_none().then_some(track));
        }
        // A clock of instructions has no reading to wait for.
        let latest = std::mem::replace(&mut self.latest, track);
        if let Some(left) = latest.filter(|_| latest != track && !CallEvents::are_timed(self.session)) {
            let TrackState { clock, counts, .. } = &mut self.threads[left];
            clock.run_on(counts.instructions, &mut self.dated);
        }
        let last = std::mem::replace(&mut self.running[stream], track);
        let cpu = self.session.streams()[stream].cpu.filter(|_| !self.has_switch_records);
        if let Some(last) = last.filter(|last| Some(*last) != track && self.threads[*last].stream == stream) {
            self.threads[last].clock.is_paused = true;
            cpu.into_iter().for_each(|cpu| self.mark(last, CallMark::SwitchOut(cpu)));
            self.date_if_gone(last);
        }
        let has_moved = track.is_some_and(|track| std::mem::replace(&mut self.threads[track].stream, stream) != stream);
        if let Some(track) = track.filter(|_| has_moved) {
            self.threads[track].clock.is_paused = true;
        }
        (track, cpu.filter(|_| has_moved || last != track))
    }

    fn track_of(&mut self, stamp: &Stamp) -> usize {
        *self.numbers.entry(Owner::of(stamp)).or_insert_with(|| {
            let (number, Stamp { pid, tid, .. }) = (self.tracks.len(), *stamp);
            self.tracks.push(Track {
                number,
                thread: stamp.task.thread(),
                pid,
                tid,
                cpu: stamp.cpu.filter(|_| tid <= 0),
            });
            let clock = ThreadClock::new(CallEvents::are_timed(self.session));
            self.threads.push(TrackState {
                nest: OpenCalls::default(),
                clock,
                counts: RunCounts::default(),
                stream: usize::MAX,
                moment: SidebandIndex(0),
                preempted: None,
                has_exited: false,
                slice: None,
            });
            number
        })
    }

    fn recorded_switch(&mut self, owner: Owner, time: u64, mark: CallMark) {
        if let Some(&track) = self.numbers.get(&owner) {
            let TrackState { counts, moment, .. } = self.threads[track];
            self.dated.push(CallEvent {
                track,
                time,
                counts,
                branch: self.branches,
                moment,
                act: CallEventKind::Mark(mark),
            });
        }
    }

    fn mark(&mut self, track: usize, mark: CallMark) {
        let TrackState { clock, counts, moment, .. } = &mut self.threads[track];
        let act = CallEventKind::Mark(mark);
        clock.add(
            CallEvent { track, time: 0, counts: *counts, branch: self.branches, moment: *moment, act },
            &mut self.dated,
        );
    }

    #[inline(always)]
    fn step(&mut self, track: usize, now: RunCounts, cue: &StackEvent<'a>, resolver: &mut Resolver<'a>) {
        let (TrackState { nest, clock, counts, moment, .. }, dated) = (&mut self.threads[track], &mut self.dated);
        let (branch, moment) = (self.branches, *moment);
        let tell = &mut |act| clock.add(CallEvent { track, time: 0, counts: now, branch, moment, act }, dated);
        match *cue {
            StackEvent::Call(back, callee) => nest.call(back, callee, tell),
            StackEvent::Return { to, .. } if nest.return_to(to, tell) => {}
            StackEvent::Return { from, to, task } => {
                nest.apply(StackOp::Return { from, to, task }, to, task, resolver, tell)
            }
            StackEvent::Move(next, to, task) => {
                nest.apply(next, to, task, resolver, tell);
                clock.is_paused |= to == Address::NONE && next != StackOp::TransactionBegin;
                if matches!(next, StackOp::Gap { .. }) {
                    clock.skip_gap(now.instructions, dated);
                }
            }
            StackEvent::Jump(target) => nest.jump(target, tell),
            StackEvent::Here(at, task) => {
                if nest.is_unknown() {
                    nest.settle(None, at, task, resolver, tell);
                }
                clock.is_paused = false;
            }
            StackEvent::Clock(time, is_of_next) => clock.read(time.0, now.instructions + u64::from(is_of_next), dated),
            StackEvent::Cycles(count) => counts.cycles = counts.cycles.wrapping_add(count),
            StackEvent::Untraced => clock.is_paused = true,
            StackEvent::Mark(mark) => tell(CallEventKind::Mark(mark)),
            StackEvent::Thread(..)
            | StackEvent::Switch(..)
            | StackEvent::Exit(_)
            | StackEvent::Preempted
            | StackEvent::End => {}
        }
    }

    pub fn finish(&mut self) {
        for (track, TrackState { nest, clock, counts, moment, .. }) in self.threads.iter_mut().enumerate() {
            let happening =
                |act| CallEvent { track, time: 0, counts: *counts, branch: self.branches, moment: *moment, act };
            nest.close(0, End::Cut, &mut |act| clock.add(happening(act), &mut self.dated));
            clock.run_on(counts.instructions, &mut self.dated);
        }
    }

    pub fn show(&mut self, watch: impl FnOnce(&[Track], &[CallEvent<'a>])) {
        watch(&self.tracks, &self.dated);
        self.dated.clear();
    }
}
