//! The flow of one segment in compact form: its steps, and marks wherever anything else happened.
//!
//! A mark can fall before a block or before its last instruction, so places are counted in half steps: `2n` is before
//! step `n`, and `2n + 1` before its exit. From each mark to the next, time and thread stay the same.

use std::ops::Range;

use parking_lot::Mutex;
use unspool_flow::{Address, Branch, Event, Flags, Graphs, Now, Sink, Step, Steps, Ticks};

use crate::decode::segment::SegmentSink;
use crate::decode::{Session, Task};

/// Marks are at most about this many steps apart, so that a path can be cut anywhere into bounded slices.
const LONGEST_STRETCH: usize = 2048;
/// Steps and marks that the paths of all streams may hold at a time, and the bounds for one path.
const ROOM: (usize, usize, usize) = (32 << 20, 32 << 10, 1 << 20);
const NO_EVENT: u32 = u32::MAX;

/// The numbers fit, since a path stops growing at about a million steps of at most 128 instructions.
#[derive(Clone, Copy)]
pub struct Mark {
    half_steps: u32,
    instructions: u32,
    context: u32,
    /// An index into the path's events or, in a path of records, into the sideband.
    event: u32,
    time: Ticks,
    /// Its place among the marks of all streams. It never falls within a path.
    pub order: u64,
}

/// The thread and mode from a mark on. Marks share one until it changes.
#[derive(Clone, Copy, PartialEq)]
struct MarkContext {
    task: Task,
    mode: Flags,
    rank: u32,
}

/// Fresh memory costs a page fault every 512 steps, so paths hand their buffers on.
static SPARE: Mutex<Vec<(Vec<Step>, Vec<Mark>)>> = Mutex::new(Vec::new());
const MOST_SPARE: usize = 16;

/// The steps and marks of one segment, or a run of sideband records in the same form.
pub struct Path {
    /// `None` for a path of sideband records.
    pub stream: Option<usize>,
    steps: Vec<Step>,
    /// The last one only ends the stretch before it.
    pub marks: Vec<Mark>,
    events: Vec<Event>,
    contexts: Vec<MarkContext>,
    /// Targets of taken steps that no step follows. Each has a filler step that holds its index.
    targets: Vec<Address>,
    /// The decoder's count at the start, and then the stream's.
    first_instruction: u64,
    pause_at: usize,
    room: usize,
}

impl Path {
    fn empty(stream: Option<usize>) -> Path {
        let (steps, marks) = SPARE.lock().pop().unwrap_or_default();
        Path {
            stream,
            steps,
            marks,
            events: Default::default(),
            contexts: Default::default(),
            targets: Default::default(),
            first_instruction: 0,
            pause_at: 0,
            room: 0,
        }
    }

    /// Takes the index of each record, with its place among all marks.
    pub fn of_records(records: impl Iterator<Item = (u32, u64)>) -> Path {
        let mut path = Path::empty(None);
        let mark = |(event, order)| Mark { half_steps: 0, instructions: 0, context: 0, event, time: Ticks(0), order };
        path.marks.extend(records.map(mark));
        path.marks.extend(path.marks.last().copied());
        path
    }

    /// The number of stretches.
    pub fn len(&self) -> usize {
        self.marks.len().saturating_sub(1)
    }

    /// A measure of the work that lies before a mark, in blocks.
    pub fn weight(&self, mark: usize) -> usize {
        let each = if self.stream.is_some() { 1 } else { 16 };
        self.marks[mark].half_steps as usize / 2 + mark * each
    }

    pub fn record(&self, mark: usize) -> usize {
        self.marks[mark].event as usize
    }

    #[inline(always)]
    pub fn stretch(&self, mark: usize) -> Stretch<'_> {
        let (this, next) = (&self.marks[mark], &self.marks[mark + 1]);
        let context = &self.contexts[this.context as usize];
        Stretch {
            stream: self.stream.unwrap_or(0),
            time: this.time,
            task: context.task,
            mode: context.mode,
            event: self.events.get(this.event as usize),
            first_instruction: self.first_instruction + u64::from(this.instructions),
            instructions: u64::from(next.instructions - this.instructions),
            path: self,
            mark,
            half_steps: (this.half_steps as usize, next.half_steps as usize),
        }
    }

    pub fn stretches(&self) -> impl Iterator<Item = Stretch<'_>> {
        (0..self.len()).map(|mark| self.stretch(mark))
    }

    #[inline(always)]
    fn mark(&mut self, now: &Now, event: u32) {
        let context = MarkContext { task: Task::of(&now.scope), mode: now.mode, rank: now.scope.rank };
        if self.contexts.last() != Some(&context) {
            self.contexts.push(context);
        }
        self.marks.push(Mark {
            half_steps: 2 * self.steps.len() as u32 + u32::from(now.before_exit),
            instructions: (now.instructions - self.first_instruction) as u32,
            context: self.contexts.len() as u32 - 1,
            event,
            time: now.time,
            order: now.time.0,
        });
    }

    #[inline(always)]
    pub fn mark_event(&mut self, now: &Now, event: Event) {
        if matches!(event, Event::Changed) {
            return self.mark(now, NO_EVENT);
        }
        self.mark(now, self.events.len() as u32);
        self.events.push(event);
    }

    /// Adds the first `count` of `steps`, by a copy of a fixed size.
    #[inline(always)]
    pub fn push_some<const N: usize>(&mut self, steps: [Step; N], count: usize) {
        let end = self.steps.len() + count;
        self.steps.extend_from_slice(&steps);
        self.steps.truncate(end);
    }

    pub fn end(&mut self, session: &Session, now: &Now) {
        self.mark(now, NO_EVENT);
        let fixed = self.stream.and_then(|stream| crate::decode::schedule::order::of_untimed_stream(session, stream));
        let mut latest = 0;
        for mark in &mut self.marks {
            let context = &self.contexts[mark.context as usize];
            let own = fixed.map_or(mark.order, |fixed| fixed.at(context.task, context.rank));
            latest = own.max(latest);
            mark.order = latest;
        }
    }

    /// A path of one stretch: the steps of that at `mark` which hold its `wanted` instructions.
    pub fn excerpt(&self, mark: usize, wanted: Range<u64>, keeps_event: bool, graphs: &Graphs) -> Path {
        let (stretch, [mut first, mut last]) = (self.stretch(mark), [self.marks[mark], self.marks[mark + 1]]);
        let mut done = 0;
        for (step, index) in stretch.exits().iter().zip(first.half_steps / 2 + 1..) {
            done += match step.as_filler() {
                Some(_) => 0,
                None if done == 0 && stretch.starts_at_exit() => 1,
                None => u64::from(graphs.shape(step.site()).instructions()),
            };
            let instructions = self.marks[mark].instructions + done as u32;
            let after = Mark { half_steps: 2 * index, instructions, event: NO_EVENT, ..first };
            if done >= wanted.end {
                last = after;
                break;
            } else if done <= wanted.start && done != 0 {
                first = after;
            }
        }
        let mut path = Path::empty(self.stream);
        let skipped = first.half_steps / 2;
        for &step in self.steps.iter().take(last.half_steps as usize / 2 + 2).skip(skipped as usize) {
            path.steps.push(step.as_filler().map_or(step, |_| Step::filler(path.targets.len() as u32)));
            path.targets.extend(step.as_filler().map(|index| self.targets[index as usize]));
        }
        for (mark, keeps_event) in [(first, keeps_event), (last, true)] {
            let kept = self.events.get(mark.event as usize).filter(|_| keeps_event);
            let event = kept.map_or(NO_EVENT, |_| path.events.len() as u32);
            path.events.extend(kept.cloned());
            path.marks.push(Mark { half_steps: mark.half_steps - 2 * skipped, context: 0, event, ..mark });
        }
        (path.contexts, path.first_instruction) = (vec![self.contexts[first.context as usize]], self.first_instruction);
        path
    }

    fn state_target(&mut self, address: Address) {
        if self.steps.last().is_some_and(|step| step.taken()) {
            self.steps.push(Step::filler(self.targets.len() as u32));
            self.targets.push(address);
        }
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        let mut spare = SPARE.lock();
        if spare.len() < MOST_SPARE {
            self.steps.clear();
            self.marks.clear();
            spare.push((std::mem::take(&mut self.steps), std::mem::take(&mut self.marks)));
        }
    }
}

impl Sink for Path {
    #[inline(always)]
    fn step(&mut self, step: Step) {
        self.steps.push(step);
    }

    #[inline(always)]
    fn steps(&mut self, steps: Steps<'_>) {
        self.push_some(steps.padded(), steps.count());
    }

    #[inline(always)]
    fn event(&mut self, now: &Now, event: Event) {
        if !now.before_exit {
            self.state_target(now.address);
        }
        self.mark_event(now, event);
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.steps.len() + self.marks.len() >= self.pause_at
    }
}

impl SegmentSink<'_> for Path {
    const SEGMENT_BYTES: u64 = 12 << 10;

    fn open(session: &Session, stream: usize, now: &Now) -> Path {
        let mut path = Path::empty(Some(stream));
        path.first_instruction = now.instructions;
        path.room = (ROOM.0 / session.streams().len()).clamp(ROOM.1, ROOM.2);
        path.make_room(now);
        path
    }

    fn make_room(&mut self, now: &Now) -> bool {
        self.mark(now, NO_EVENT);
        self.pause_at = self.steps.len() + self.marks.len() + LONGEST_STRETCH;
        self.steps.len() + 8 * self.marks.len() < self.room
    }

    fn close(&mut self, session: &Session, now: &Now) {
        self.state_target(now.address);
        self.end(session, now);
    }

    fn accept(&mut self, instructions: u64) {
        self.first_instruction = instructions;
    }
}

/// An event, and the flow after it up to the next, all at one time in one thread.
///
/// It may start with the last instruction of a block, and end just before that of another.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub stream: usize,
    /// Zero if the trace has no time.
    pub time: Ticks,
    pub task: Task,
    /// Flags that all its instructions have.
    pub mode: Flags,
    pub event: Option<&'a Event>,
    /// How many instructions its stream has run before it.
    pub first_instruction: u64,
    pub instructions: u64,
    path: &'a Path,
    mark: usize,
    half_steps: (usize, usize),
}

impl<'a> Stretch<'a> {
    /// The steps whose last instruction is in this stretch. Some may be fillers, which are empty and never taken.
    #[inline]
    pub fn exits(&self) -> &'a [Step] {
        &self.path.steps[self.half_steps.0 / 2..self.half_steps.1 / 2]
    }

    /// The exits, and all steps of the path after them. A step follows each taken one, and tells its target.
    #[inline]
    pub fn steps_on(&self) -> &'a [Step] {
        &self.path.steps[self.half_steps.0 / 2..]
    }

    /// Whether all but the last instruction of its first step lie in an earlier stretch.
    #[inline]
    pub fn starts_at_exit(&self) -> bool {
        self.half_steps.0 % 2 == 1
    }

    /// Whether it has all but the last instruction of one more step after its exits.
    #[inline]
    pub fn ends_before_exit(&self) -> bool {
        self.half_steps.1 % 2 == 1 && self.half_steps.1 / 2 < self.path.steps.len()
    }

    /// Where a step of this path starts.
    #[inline]
    pub fn address(&self, step: Step, graphs: &Graphs) -> Address {
        match step.as_filler() {
            Some(index) => self.path.targets[index as usize],
            None => graphs.start(step.site()),
        }
    }

    /// Where its first instruction lies, if it has any.
    pub fn first_address(&self, graphs: &Graphs) -> Address {
        let block = self.steps_on()[0].site();
        if self.starts_at_exit() { graphs.exit(block) } else { graphs.start(block) }
    }

    /// The branch of the taken exit with this index.
    #[inline(always)]
    pub fn branch(&self, index: usize, graphs: &Graphs) -> Branch {
        let steps = self.steps_on();
        let (block, to) = (graphs.block(steps[index].site()), self.address(steps[index + 1], graphs));
        let mut branch = Branch::new(block.address + block.last(), to, Flags::empty());
        (branch.flags, branch.length) = (block.shape.flags() | self.mode, block.shape.size() - block.last() as u8);
        branch
    }

    /// The branch of the last exit, if the next event reports that and the step does not.
    pub fn last_branch(&self) -> Option<&'a Branch> {
        match self.path.events.get(self.path.marks[self.mark + 1].event as usize) {
            Some(Event::Branch(branch)) if branch.length != 0 => Some(branch),
            _ => None,
        }
    }
}

#[cfg(test)]
#[test]
fn a_step_is_8_bytes_and_a_mark_32() {
    assert_eq!((size_of::<Step>(), size_of::<Mark>()), (8, 32));
}
