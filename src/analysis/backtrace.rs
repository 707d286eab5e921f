//! Where each thread stands at one moment of the trace, and what led there.

use std::collections::VecDeque;
use std::convert::Infallible;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, BlockRef, Branch, Cause, Event, Flags, Note};

use super::functions::{FunctionEdge, FunctionEdges, FunctionId, StretchEdges};
use super::stack::{CallStack, Opener, ParkedStacks, StackContext, StackFrame, StackObserver, Start};
use super::{Filter, Function, Stamp, ThreadKey};
use crate::decode::{Excerpt, InOrder, Request, Selection, Session, Slice, Stretch, Task};
use crate::machine::Location;
use crate::recording::Nanos;

/// How many of a thread's last blocks are kept, of user space and of the kernel each.
const RECENT_BLOCKS: usize = 256;
/// How many stray returns are kept, and how many activations of the stack of each.
const KEPT_STRAYS: usize = 3;
const DEEPEST_STRAY: usize = 1024;

/// Where the flow is stopped.
pub enum Moment<'a> {
    End,
    /// After the last instruction that the trace dates no later.
    Time(Nanos),
    /// At the first instruction of an excerpt, for its thread alone. Only the blocks that are accepted count.
    Start(Excerpt, &'a (dyn Fn(BlockRef) -> bool + Sync)),
}

/// One activation, at the instruction that it is to run next or waits in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BacktraceFrame {
    pub function: Function,
    /// [`Address::NONE`] if that is not known.
    pub address: Address,
    pub location: Option<Location>,
}

/// A return that went to none of its callers.
pub struct StrayReturn {
    pub time: Nanos,
    pub to: Address,
    pub target: Option<Location>,
    /// The stack at the return, innermost first.
    pub frames: Vec<BacktraceFrame>,
}

/// A signal whose handler ran.
pub struct HandledSignal {
    pub time: Nanos,
    pub interrupted: Option<Location>,
    pub handler: Option<Function>,
}

/// What is known of one thread.
pub struct Backtrace {
    /// Of its last instruction.
    pub stamp: Stamp,
    stack: CallStack,
    /// Where it is to go on.
    address: Address,
    /// The blocks that it ran last in user space and in the kernel, oldest first.
    pub recent: [VecDeque<BlockRef>; 2],
    /// The latest last.
    pub strays: VecDeque<StrayReturn>,
    pub stray_count: u64,
    pub signal: Option<HandledSignal>,
    /// An exception or an interrupt came after its last instruction.
    pub is_interrupted: bool,
    /// The trace was lost after its last instruction.
    pub gap: Option<Cause>,
    /// Counts stretches, to tell which thread ran last.
    order: u64,
}

fn frames_of(session: &Session, task: Task, stack: &CallStack, address: Address, most: usize) -> Vec<BacktraceFrame> {
    let frame = |function, address| BacktraceFrame { function, address, location: session.locate(task, address) };
    let mut frames = Vec::from_iter(stack.activations().take(most).map(|(id, site)| frame(id.function(session), site)));
    let function = session.locate(task, address).map_or(Function::default(), |at| Function::at(session, at));
    let running = (stack.running() != FunctionId::NONE).then(|| stack.running().function(session));
    if running == Some(function.whole(session)) {
        frames[0] = frame(function.whole(session), address);
    } else if address != Address::NONE {
        frames.insert(0, frame(function, address));
    }
    frames
}

/// Notes signals and stray returns.
struct Witness<'r> {
    session: &'r Session,
    stamp: Stamp,
    /// The latest branch.
    from: Address,
    strays: &'r mut VecDeque<StrayReturn>,
    stray_count: &'r mut u64,
    signal: &'r mut Option<HandledSignal>,
}

impl StackObserver for Witness<'_> {
    #[inline(always)]
    fn reach(&mut self, _: &CallStack, edge: &FunctionEdge) {
        self.from = edge.at;
    }

    fn open(&mut self, frame: &StackFrame) {
        if frame.opener == Opener::Signal {
            let interrupted = self.session.locate(self.stamp.task, frame.back);
            *self.signal = Some(HandledSignal { time: self.stamp.time, interrupted, handler: None });
        }
    }

    #[inline(always)]
    fn enter(&mut self, function: FunctionId, _: Start, _: Address) {
        if let Some(HandledSignal { handler: handler @ None, .. }) = self.signal {
            *handler = Some(function.function(self.session));
        }
    }

    fn stray_return(&mut self, stack: &CallStack, to: Address) {
        let Stamp { task, time, .. } = self.stamp;
        let frames = frames_of(self.session, task, stack, self.from, DEEPEST_STRAY);
        self.strays.drain(..usize::from(self.strays.len() == KEPT_STRAYS));
        self.strays.push_back(StrayReturn { time, to, target: self.session.locate(task, to), frames });
        *self.stray_count += 1;
    }
}

/// All threads, while the flow is followed.
struct BacktraceFollower<'a> {
    session: &'a Session,
    filter: &'a Filter,
    moment: &'a Moment<'a>,
    context: StackContext<'a>,
    parked: ParkedStacks,
    threads: FxHashMap<ThreadKey, Backtrace>,
    stretches: u64,
    /// For [`Moment::Start`], until it has come: how many instructions are still to pass.
    left: Option<u64>,
}

impl BacktraceFollower<'_> {
    /// How many instructions of a stretch come before the moment, the blocks that they complete, and the address of
    /// the next. `None` if the moment is later.
    fn find_moment(&mut self, stretch: &Stretch<'_>) -> Option<(u32, usize, Address)> {
        let (Moment::Start(_, counts), left) = (self.moment, self.left.as_mut()?) else { return None };
        let (steps, mut done) = (stretch.exits().len() + usize::from(stretch.ends_before_exit()), 0);
        for (index, step) in stretch.steps_on()[..steps].iter().enumerate().filter(|(_, it)| it.as_filler().is_none()) {
            let block = self.session.graphs.block(step.site());
            let (size, is_head) = (u64::from(block.shape.instructions()), index == stretch.exits().len());
            let first = if index == 0 && stretch.starts_at_exit() { size.saturating_sub(1) } else { 0 };
            let count = size.saturating_sub(first + u64::from(is_head));
            if counts(step.site()) {
                if *left < count {
                    let (distance, _) = block.instructions().nth((first + *left) as usize)?;
                    return Some(((done + self.left.take()?) as u32, index, block.address + distance));
                }
                *left -= count;
            }
            done += count;
        }
        None
    }

    fn follow(&mut self, stretch: &Stretch<'_>, edges: StretchEdges<'_>) {
        let (session, stamp) = (self.session, Stamp::of_stretch(self.session, stretch));
        let is_wanted = match self.moment {
            Moment::End => true,
            Moment::Time(time) => stamp.time <= *time,
            Moment::Start(excerpt, _) => self.left.is_some() && excerpt.owns(session, stretch),
        };
        if !is_wanted || !self.filter.has_task(session, &stamp) {
            return;
        }
        let stop = self.find_moment(stretch);
        let thread = self.threads.entry(ThreadKey::of(session, &stamp)).or_insert_with(|| Backtrace::new(stamp));
        thread.see_event(stretch.event);
        let from = match stretch.event {
            Some(Event::Branch(branch) | Event::Note(_, Note::Preempted(branch))) => branch.from,
            _ => Address::NONE,
        };
        let Backtrace { stack, strays, stray_count, signal, .. } = thread;
        let witness = &mut Witness { session, stamp, from, strays, stray_count, signal };
        let before = edges.edges.partition_point(|edge| stop.is_none_or(|(done, ..)| edge.instructions <= done));
        let edges = StretchEdges { edges: &edges.edges[..before], ..edges };
        stack.follow_stretch(stretch, edges, &mut self.context.rules(&mut self.parked), witness);
        if stretch.instructions != 0 {
            self.stretches += 1;
            (thread.stamp, thread.order, thread.is_interrupted, thread.gap) = (stamp, self.stretches, false, None);
            thread.see_steps(session, stretch, stop.map_or(stretch.exits().len(), |stop| stop.1));
            thread.address = stop.map_or(thread.address, |stop| stop.2);
        }
    }
}

impl Backtrace {
    fn new(stamp: Stamp) -> Backtrace {
        Backtrace {
            stamp,
            stack: CallStack::default(),
            address: Address::NONE,
            recent: Default::default(),
            strays: VecDeque::new(),
            stray_count: 0,
            signal: None,
            is_interrupted: false,
            gap: None,
            order: 0,
        }
    }

    /// Those of the threads of `filter` that had run by then, the latest to run first.
    pub fn at(session: &Session, filter: &Filter, moment: &Moment<'_>) -> Vec<Backtrace> {
        let left = if let Moment::Start(excerpt, _) = moment { Some(excerpt.instructions.start) } else { None };
        let (context, parked, threads) = (StackContext::new(session), ParkedStacks::default(), FxHashMap::default());
        let follower =
            InOrder::new(BacktraceFollower { session, filter, moment, context, parked, threads, stretches: 0, left });
        let Selection { pids, tids, .. } = filter.selection.clone();
        let request = Request { selection: Selection { pids, tids, ..Selection::default() }, ..Request::default() };
        let visit = |edges: &mut FunctionEdges<'_>, slice: &Slice| {
            edges.read(slice);
            follower.take(slice.number, |follower| {
                slice.stretches().enumerate().for_each(|(index, stretch)| follower.follow(&stretch, edges.of(index)));
            });
            Ok::<(), Infallible>(())
        };
        let Ok(_) = session.for_each_slice(&request, || FunctionEdges::new(session), visit);
        let mut threads = Vec::from_iter(follower.into_inner().threads.into_values().filter(|it| it.order != 0));
        threads.sort_unstable_by_key(|thread| std::cmp::Reverse(thread.order));
        threads
    }

    /// Innermost first.
    pub fn frames(&self, session: &Session) -> Vec<BacktraceFrame> {
        // The last instruction of a function may be a system call that does not return.
        let (task, graphs) = (self.stamp.task, &session.graphs);
        let function = |address| session.locate(task, address).map(|at| Function::at(session, at));
        let mut last = self.recent.iter().filter_map(|blocks| blocks.back());
        let ended = last.find(|block| graphs.block(**block).end() == self.address).map(|block| graphs.exit(*block));
        let running = (self.stack.running() != FunctionId::NONE).then(|| self.stack.running().function(session));
        let address = ended.filter(|exit| function(*exit) == running && function(self.address) != running);
        frames_of(session, task, &self.stack, address.unwrap_or(self.address), usize::MAX)
    }

    fn see_event(&mut self, event: Option<&Event>) {
        match event {
            Some(Event::Branch(Branch { from, to, flags, .. })) => {
                let leaves = *to == Address::NONE || flags.contains(Flags::TRACE_END) && !flags.contains(Flags::RETURN);
                let next = if leaves { *from } else { *to };
                self.address = if next == Address::NONE { self.address } else { next };
                self.is_interrupted |= flags.contains(Flags::ASYNC);
            }
            Some(Event::Gap(gap)) if gap.cause.is_lack_of_code() => {
                (self.address, self.gap) = (gap.address, Some(gap.cause));
            }
            Some(Event::Gap(gap)) if gap.cause != Cause::BrokenPayload => self.gap = Some(gap.cause),
            _ => {}
        }
    }

    fn see_steps(&mut self, session: &Session, stretch: &Stretch<'_>, count: usize) {
        let (graphs, steps) = (&session.graphs, stretch.steps_on());
        for step in steps[count.saturating_sub(RECENT_BLOCKS)..count].iter().filter(|step| step.as_filler().is_none()) {
            let recent = &mut self.recent[usize::from(session.machine.is_kernel(graphs.start(step.site())))];
            recent.drain(..usize::from(recent.len() == RECENT_BLOCKS));
            recent.push_back(step.site());
        }
        self.address = match (steps[..count].last(), steps.get(count)) {
            (_, Some(next)) if stretch.ends_before_exit() && next.as_filler().is_none() => graphs.exit(next.site()),
            (Some(last), Some(next)) if last.taken() => stretch.address(*next, graphs),
            (Some(last), _) if last.as_filler().is_none() => graphs.block(last.site()).end(),
            (Some(last), _) => stretch.address(*last, graphs),
            _ => self.address,
        };
    }
}
