//! The stacks of coroutines that are not running. Any thread of their process may resume them.
//!
//! A trace does not say which stack is resumed, only where. So a stack stays listed until it is sure to have been
//! resumed, and the list may hold too many but not too few.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_flow::Address;

use super::{Opener, StackFrame};
use crate::analysis::functions::FunctionId;

/// Beyond this many different stacks, or frames in all, a process forgets those that were parked longest ago.
const MOST_STACKS: usize = 1024;
const MOST_FRAMES: usize = 1 << 17;

/// The outermost `len` frames of a parked stack, which are what is left of it if it is the one that was resumed.
#[derive(Clone)]
pub struct Candidate {
    pub stack: Arc<[StackFrame]>,
    pub len: usize,
}

impl Candidate {
    pub fn frames(&self) -> &[StackFrame] {
        &self.stack[..self.len]
    }

    /// What is left after a return to `address`, if its innermost call returns there.
    pub fn after_return(&self, address: Address) -> Option<Candidate> {
        let len = self.frames().iter().rposition(|frame| frame.opener.begins_activation())?;
        self.stack[len].resumes_at(address).then(|| Candidate { stack: self.stack.clone(), len })
    }
}

/// Stacks with the same frames, and how many of them may be parked.
#[derive(Clone)]
struct Parked {
    frames: Arc<[StackFrame]>,
    count: u64,
    has_checkpoints: bool,
}

/// By process, the latest last. Copies share all that neither has changed.
#[derive(Clone, Default)]
pub struct ParkedStacks(Arc<FxHashMap<i32, Arc<Vec<Parked>>>>);

impl ParkedStacks {
    fn of(&mut self, process: i32) -> &mut Vec<Parked> {
        Arc::make_mut(Arc::make_mut(&mut self.0).entry(process).or_default())
    }

    pub fn add(&mut self, process: i32, frames: &[StackFrame]) {
        let list = self.of(process);
        if let Some(index) = list.iter().rposition(|parked| *parked.frames == *frames) {
            list[index].count += 1;
            return list[index..].rotate_left(1);
        }
        let has_checkpoints = frames.iter().any(|frame| frame.opener == Opener::Checkpoint);
        list.push(Parked { frames: frames.into(), count: 1, has_checkpoints });
        let mut total = 0;
        let fits = |parked: &&Parked| {
            total += parked.frames.len();
            total <= MOST_FRAMES
        };
        let kept = list.iter().rev().take(MOST_STACKS).take_while(fits).count();
        list.drain(..list.len() - kept);
    }

    /// One stack with these frames has been resumed.
    pub fn take(&mut self, process: i32, frames: &Arc<[StackFrame]>) {
        let list = self.of(process);
        if let Some(index) = list.iter().rposition(|parked| parked.frames == *frames) {
            list[index].count -= 1;
            if list[index].count == 0 {
                list.remove(index);
            }
        }
    }

    pub fn clear(&mut self, process: i32) {
        if self.0.contains_key(&process) {
            Arc::make_mut(&mut self.0).remove(&process);
        }
    }

    fn all(&self, process: i32) -> impl Iterator<Item = &Parked> {
        self.0.get(&process).into_iter().flat_map(|list| list.iter())
    }

    /// The stacks that go on at `address`: by the return of their innermost call, or of a `setjmp`.
    pub fn waiting_at(&self, process: i32, address: Address) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for Parked { frames, has_checkpoints, .. } in self.all(process) {
            let candidate = |len| Candidate { stack: frames.clone(), len };
            let is_saved =
                |len: &usize| frames[len - 1].opener == Opener::Checkpoint && frames[len - 1].back == address;
            match frames.iter().rposition(|frame| frame.opener.begins_activation()) {
                Some(top) if frames[top].resumes_at(address) => candidates.push(candidate(top)),
                _ if *has_checkpoints => candidates.extend((1..=frames.len()).filter(is_saved).map(candidate)),
                _ => {}
            }
        }
        candidates
    }

    /// The stacks that go on at a label in `function`: it switched away from them, or called the function that did.
    pub fn waiting_in(&self, process: i32, function: FunctionId) -> Vec<Candidate> {
        let waits = |Parked { frames, .. }: &Parked| {
            let (switch, below) = frames.split_last().filter(|(last, _)| last.opener == Opener::Switch)?;
            let call = below.iter().rposition(|frame| frame.opener.begins_activation());
            let len = if switch.caller == function { Some(below.len()) } else { call };
            Some(Candidate { stack: frames.clone(), len: len.filter(|len| frames[*len].caller == function)? })
        };
        self.all(process).filter_map(waits).collect()
    }
}
