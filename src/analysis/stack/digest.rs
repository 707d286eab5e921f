//! Advances the stacks of all threads past a slice, so that the next slice need not wait until this one is followed.
//!
//! Each worker first follows its slice on empty stacks. Calls that return within the slice cancel out there, and the
//! little that is left is applied in the slice's turn.

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::ContextRules;
use super::parked::ParkedStacks;
use super::{CallStack, StackContext, StackObserver, StackOp, StackRules};
use crate::analysis::ThreadKey;
use crate::analysis::functions::{FunctionEdges, FunctionId};
use crate::decode::{Session, Slice, Task};

/// Open calls are listed when there are this many. A full stack forgets only frames that lie far below those.
const MOST_OPEN: usize = 4096;

/// The stacks of some threads, and those that their processes have parked.
#[derive(Default)]
pub struct Stacks {
    threads: FxHashMap<ThreadKey, CallStack>,
    parked: ParkedStacks,
}

impl Stacks {
    /// A thread's stack, and the rules by which to follow it.
    #[inline]
    pub fn of<'r, 'a>(
        &'r mut self,
        thread: ThreadKey,
        context: &'r mut StackContext<'a>,
    ) -> (&'r mut CallStack, ContextRules<'r, 'a>) {
        (self.threads.entry(thread).or_default(), context.rules(&mut self.parked))
    }

    pub fn stack(&mut self, thread: ThreadKey) -> &CallStack {
        self.threads.entry(thread).or_default()
    }

    /// Applies a digest, and returns the stacks that it names as they were before.
    pub fn advance(&mut self, digest: StacksDigest, context: &mut StackContext<'_>) -> Stacks {
        let copy = |thread| (thread, self.threads.get(&thread).cloned().unwrap_or_default());
        let before = Stacks { threads: digest.threads.into_iter().map(copy).collect(), parked: self.parked.clone() };
        for ops in digest.ops.chunk_by(|one, other| one.0 == other.0) {
            let (stack, mut rules) = self.of(ops[0].0, context);
            ops.iter().for_each(|&(_, task, op)| rules.apply(stack, task, op, &mut ()));
        }
        before
    }
}

/// What a slice does to the stacks of its threads.
#[derive(Default)]
pub struct StacksDigest {
    /// In the order of the slice, since threads resume each other's coroutines.
    ops: Vec<(ThreadKey, Task, StackOp)>,
    /// Those whose stacks the slice needs.
    pub threads: FxHashSet<ThreadKey>,
}

impl StacksDigest {
    pub fn of(session: &Session, slice: &Slice, edges: &FunctionEdges<'_>) -> StacksDigest {
        let (mut ops, mut stacks) = (Vec::new(), FxHashMap::<ThreadKey, (Task, CallStack)>::default());
        let mut current = None;
        for (index, stretch) in slice.stretches().enumerate() {
            let context = (stretch.task, stretch.stream);
            if current.as_ref().is_none_or(|(known, _, _)| *known != context) {
                let thread = ThreadKey::of_stretch(session, &stretch);
                let (_, stack) =
                    stacks.entry(thread).or_insert_with(|| (stretch.task, CallStack::above_earlier_frames()));
                current = Some((context, thread, stack));
            }
            let Some((_, thread, stack)) = &mut current else { continue };
            let recorder = &mut OpRecorder { session, thread: *thread, ops: &mut ops };
            stack.follow_stretch(&stretch, edges.of(index), recorder, &mut ());
        }
        for (&thread, (task, stack)) in &mut stacks {
            OpRecorder { session, thread, ops: &mut ops }.flush(stack, *task);
        }
        StacksDigest { ops, threads: stacks.into_keys().collect() }
    }
}

impl CallStack {
    /// Its limit is always one more than the most frames that it has had, so that each new height is reported.
    fn above_earlier_frames() -> CallStack {
        CallStack { running: FunctionId::EARLIER, away: None, limit: 1, ..CallStack::default() }
    }
}

/// Lists each [`StackOp`] for later, after the frames that are open before it.
struct OpRecorder<'r> {
    session: &'r Session,
    thread: ThreadKey,
    ops: &'r mut Vec<(ThreadKey, Task, StackOp)>,
}

impl OpRecorder<'_> {
    fn flush(&mut self, stack: &mut CallStack, task: Task) {
        let mut add = |op| self.ops.push((self.thread, task, op));
        if stack.limit > 1 {
            add(StackOp::Reach(stack.limit - 1));
        }
        let above = stack.frames.iter().skip(1).map(|frame| frame.caller).chain([stack.running]);
        for (frame, running) in stack.frames.iter().zip(above) {
            add(StackOp::Push { back: frame.back, opener: frame.opener, running });
        }
        if stack.code != FunctionId::NONE {
            add(StackOp::Settle(stack.code));
        }
        stack.frames.clear();
        (stack.running, stack.code, stack.limit) = (FunctionId::EARLIER, FunctionId::NONE, 1);
    }
}

impl StackRules for OpRecorder<'_> {
    fn session(&self) -> &Session {
        self.session
    }

    #[inline(never)]
    fn apply(&mut self, stack: &mut CallStack, task: Task, op: StackOp, _: &mut impl StackObserver) {
        if matches!(op, StackOp::Reach(_)) {
            stack.limit += 1;
            if stack.limit <= MOST_OPEN {
                return;
            }
        }
        self.flush(stack, task);
        self.ops.push((self.thread, task, op));
    }
}
