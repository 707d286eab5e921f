//! Follows one slice after another through all threads, and tells what their stacks go through.

use rustc_hash::FxHashMap;
use unspool_flow::{Event, Note, Ticks};

use super::clock::ThreadClock;
use super::probes::LineProbes;
use super::teller::{EventTeller, OpenCopies};
use super::{CallEvent, CallEventKind, CallEvents, CallMark, End, RunCounts, Track, timed_records};
use crate::analysis::functions::{BlockFacts, FunctionEdges, FunctionId, InlineReader, StepCursor, StretchEdges};
use crate::analysis::stack::{CallStack, ParkedStacks, StackContext};
use crate::analysis::{Filter, Stamp, ThreadKey};
use crate::decode::{Session, Slice, SliceEntry, Stretch, Task};
use crate::recording::{Body, SidebandIndex, kind};

/// All that is carried along for one [`Track`].
struct TrackState {
    stack: CallStack,
    copies: OpenCopies,
    clock: ThreadClock,
    counts: RunCounts,
    stream: usize,
    moment: SidebandIndex,
    /// The time that its clock was last given.
    ticks: Ticks,
    has_exited: bool,
    /// The last slice that it ran in, while it is in [`Tracks::recent`].
    slice: Option<u64>,
}

/// The threads of one pass.
pub struct Tracks<'a> {
    session: &'a Session,
    filter: &'a Filter,
    context: StackContext<'a>,
    parked: ParkedStacks,
    inlined: Option<InlineReader<'a>>,
    pub probes: Option<LineProbes>,
    /// Switches are marked from records and not from the flow.
    has_switch_records: bool,
    is_timed: bool,
    numbers: FxHashMap<ThreadKey, usize>,
    new_tracks: Vec<Track>,
    threads: Vec<TrackState>,
    /// The task that ran last on each stream, and its track if it was asked for.
    running: Vec<Option<(Task, Option<usize>)>>,
    /// The track of the latest flow on any stream.
    latest: Option<usize>,
    /// The tracks whose buffers may have room to spare.
    recent: Vec<usize>,
    slices: u64,
    branches: u64,
    dated: Vec<CallEvent>,
}

impl<'a> Tracks<'a> {
    pub fn new(session: &'a Session, filter: &'a Filter) -> Tracks<'a> {
        Tracks {
            session,
            filter,
            context: StackContext::new(session),
            parked: ParkedStacks::default(),
            inlined: InlineReader::new(session),
            probes: None,
            has_switch_records: timed_records(session, &[kind::SWITCH, kind::SWITCH_CPU_WIDE]).next().is_some(),
            is_timed: CallEvents::are_timed(session),
            numbers: FxHashMap::default(),
            new_tracks: Vec::new(),
            threads: Vec::new(),
            running: vec![None; session.streams().len()],
            latest: None,
            recent: Vec::new(),
            slices: 0,
            branches: 0,
            dated: Vec::new(),
        }
    }

    pub fn without_inlined(self) -> Tracks<'a> {
        Tracks { inlined: None, ..self }
    }

    #[inline]
    pub fn follow(&mut self, slice: &Slice, edges: &FunctionEdges<'_>, mut after_stretch: impl FnMut(&mut Self)) {
        let mut stretches = 0;
        for entry in slice.entries() {
            match entry {
                SliceEntry::Record(index) => self.record(index),
                SliceEntry::Flow(stretch) => {
                    if stretch.event.is_some() || stretch.instructions != 0 {
                        self.stretch(&stretch, edges.of(stretches));
                        after_stretch(self);
                    }
                    stretches += 1;
                }
            }
        }
        self.shrink_idle();
    }

    #[inline(always)]
    fn stretch(&mut self, stretch: &Stretch<'_>, edges: StretchEdges<'_>) {
        let (track, arrives_on) = match self.running[stretch.stream] {
            Some((task, track)) if task == stretch.task && self.is_still_on(track, stretch.stream) => (track, None),
            _ => self.switch(stretch),
        };
        let own_branch = u64::from(matches!(stretch.event, Some(Event::Branch(_))));
        let first_branch = self.branches + own_branch;
        self.branches = first_branch + u64::from(edges.branches);
        let Some(track) = track else { return };
        self.recent.extend(self.threads[track].slice.replace(self.slices).is_none().then_some(track));

        let TrackState { stack, copies, clock, counts, moment, ticks, .. } = &mut self.threads[track];
        counts.branches += own_branch;
        if let Some(Event::Note(_, Note::Cycles { count, .. })) = stretch.event {
            counts.cycles = counts.cycles.wrapping_add(*count);
        }
        let (session, start) = (self.session, *counts);
        let now = CallEvent { track, time: 0, counts: start, branch: first_branch, moment: *moment, kind: NOTHING };
        if std::mem::replace(ticks, stretch.time) != stretch.time {
            let instructions = start.instructions + u64::from(stretch.starts_at_exit());
            clock.read(CallEvent { time: session.nanos(stretch.time).0, ..now }, instructions, &mut self.dated);
        }
        let mut teller = EventTeller {
            session,
            task: stretch.task,
            clock,
            dated: &mut self.dated,
            open: copies,
            inlined: self.inlined.as_ref().map(|reader| (reader, StepCursor::new(stretch))),
            probes: self.probes.as_mut(),
            code: edges.start,
            start: now,
            instructions: 0,
            branches: 0,
        };
        let rules = &mut self.context.rules(&mut self.parked);
        arrives_on.into_iter().for_each(|cpu| teller.mark(CallMark::SwitchIn(cpu)));
        if let Some(event) = stretch.event {
            mark_of(session, stretch, event).into_iter().for_each(|mark| teller.mark(mark));
            stack.follow_event(stretch, rules, &mut teller);
            teller.clock.is_paused |= stack.is_away();
            if matches!(event, Event::Gap(_)) && stack.is_away() {
                teller.clock.skip_gap(start.instructions, teller.dated);
            }
        }
        if stretch.instructions != 0 {
            teller.clock.is_paused = false;
            stack.arrive(stretch, edges.start, rules, &mut teller);
            stack.follow(stretch, edges.edges, rules, &mut teller);
            teller.pass_steps(stack, None);
            counts.instructions += stretch.instructions;
            counts.branches += u64::from(edges.branches);
        }
    }

    /// A clock of instructions has to know of every change of track, and any other only of those on one stream.
    #[inline(always)]
    fn is_still_on(&self, track: Option<usize>, stream: usize) -> bool {
        (self.is_timed || self.latest == track) && track.is_none_or(|track| self.threads[track].stream == stream)
    }

    /// Frees the spare room of the threads that did not run in this slice. It changes no result, as it must not.
    fn shrink_idle(&mut self) {
        self.recent.retain(|track| {
            let TrackState { stack, clock, slice, .. } = &mut self.threads[*track];
            if slice.take_if(|slice| *slice != self.slices).is_some() {
                stack.shrink();
                clock.shrink();
            }
            slice.is_some()
        });
        self.slices += 1;
    }

    fn record(&mut self, index: usize) {
        let record = self.session.recording.sideband.record(index);
        let thread = ThreadKey::of(self.session, &Stamp::of_record(self.session, index, &record));
        let Some(&track) = self.numbers.get(&thread) else { return };
        match (record.body, record.origin.cpu) {
            (Body::Switch(switch), Some(cpu)) => {
                let time = record.origin.time.0;
                let mark = if switch.out { CallMark::SwitchOut(cpu) } else { CallMark::SwitchIn(cpu) };
                self.threads[track].clock.switch(switch.out, time);
                self.dated.push(CallEvent { time, ..self.event(track, CallEventKind::Mark(mark)) });
            }
            (Body::Exit(_), _) => {
                self.threads[track].has_exited = true;
                self.date_if_gone(track);
            }
            _ => {}
        }
    }

    fn event(&self, track: usize, kind: CallEventKind) -> CallEvent {
        let TrackState { counts, moment, .. } = self.threads[track];
        CallEvent { track, time: 0, counts, branch: self.branches, moment, kind }
    }

    /// No reading will come for what is waiting. Activations stay open, since a kernel runs on after the exit record.
    fn date_if_gone(&mut self, track: usize) {
        let TrackState { clock, counts, has_exited, .. } = &mut self.threads[track];
        if *has_exited && clock.is_paused {
            clock.run_on(counts.instructions, &mut self.dated);
            clock.shrink();
        }
    }

    /// Returns the stretch's track, and its CPU if it has to be marked as arriving there.
    #[inline(never)]
    fn switch(&mut self, stretch: &Stretch<'_>) -> (Option<usize>, Option<u32>) {
        let (stream, stamp) = (stretch.stream, Stamp::of_task(self.session, stretch.stream, stretch.task));
        let track = self.filter.has_task(self.session, &stamp).then(|| self.track_of(&stamp));
        // A clock of instructions has no reading to wait for.
        let latest = std::mem::replace(&mut self.latest, track);
        if let Some(left) = latest.filter(|_| latest != track && !self.is_timed) {
            let TrackState { clock, counts, .. } = &mut self.threads[left];
            clock.run_on(counts.instructions, &mut self.dated);
        }
        let last = self.running[stream].replace((stretch.task, track)).and_then(|(_, track)| track);
        let cpu = stamp.cpu.filter(|_| !self.has_switch_records);
        if let Some(last) = last.filter(|last| Some(*last) != track && self.threads[*last].stream == stream) {
            let mark = cpu.map(|cpu| self.event(last, CallEventKind::Mark(CallMark::SwitchOut(cpu))));
            let TrackState { stack, clock, .. } = &mut self.threads[last];
            mark.into_iter().for_each(|mark| clock.add(mark, &mut self.dated));
            // The trace has shown all that it did until another thread ran.
            clock.leave_cpu(!stack.is_away());
            self.date_if_gone(last);
        }
        let Some(track) = track else { return (None, None) };
        let thread = &mut self.threads[track];
        let has_moved = std::mem::replace(&mut thread.stream, stream) != stream;
        (thread.moment, thread.clock.is_paused) = (stretch.task.moment, thread.clock.is_paused || has_moved);
        (Some(track), cpu.filter(|_| has_moved || last != Some(track)))
    }

    fn track_of(&mut self, stamp: &Stamp) -> usize {
        *self.numbers.entry(ThreadKey::of(self.session, stamp)).or_insert_with(|| {
            let (number, Stamp { pid, tid, .. }) = (self.threads.len(), *stamp);
            self.new_tracks.push(Track {
                number,
                thread: stamp.task.thread(),
                pid,
                tid,
                cpu: stamp.cpu.filter(|_| tid <= 0),
            });
            self.threads.push(TrackState {
                stack: CallStack::default(),
                copies: OpenCopies::default(),
                clock: ThreadClock::new(self.is_timed),
                counts: RunCounts::default(),
                stream: usize::MAX,
                moment: SidebandIndex(0),
                ticks: Ticks(0),
                has_exited: false,
                slice: None,
            });
            number
        })
    }

    pub fn finish(&mut self) {
        for track in 0..self.threads.len() {
            let (now, task) = (self.event(track, NOTHING), Task::new(None, SidebandIndex(0)));
            let code = BlockFacts::at(FunctionId::NONE, false);
            let (TrackState { stack, copies, clock, .. }, dated) = (&mut self.threads[track], &mut self.dated);
            stack.clear(
                End::Cut,
                End::Cut,
                &mut EventTeller {
                    session: self.session,
                    task,
                    clock,
                    dated,
                    open: copies,
                    inlined: None,
                    probes: None,
                    code,
                    start: now,
                    instructions: 0,
                    branches: 0,
                },
            );
            clock.run_on(now.counts.instructions, dated);
        }
    }

    /// Shows and forgets the events so far, if there are enough. The tracks stay new.
    #[inline]
    pub fn show_a_few(&mut self, watch: impl FnOnce(&[Track], &[CallEvent])) {
        const FEW: usize = 64;
        if self.dated.len() >= FEW {
            watch(&self.new_tracks, &self.dated);
            self.dated.clear();
        }
    }

    /// The tracks and the events that are new since the last call.
    pub fn hand_over(&mut self) -> (Vec<Track>, Vec<CallEvent>) {
        let room = Vec::with_capacity(self.dated.len() + self.dated.len() / 2);
        (std::mem::take(&mut self.new_tracks), std::mem::replace(&mut self.dated, room))
    }
}

fn mark_of(session: &Session, stretch: &Stretch<'_>, event: &Event) -> Option<CallMark> {
    match *event {
        Event::Gap(gap) => Some(CallMark::Gap(gap.cause)),
        Event::Note(_, Note::Payload { value, .. }) => Some(CallMark::Payload(value)),
        Event::Note(_, Note::Frequency(ratio)) => {
            Some(CallMark::Frequency(ratio, session.streams()[stretch.stream].cpu))
        }
        _ => None,
    }
}

/// The kind of an event that is only a pattern for others.
const NOTHING: CallEventKind = CallEventKind::Leave(End::Cut);
