//! A part of one thread's flow, such as one call.

use std::ops::Range;

use super::path::Stretch;
use crate::decode::Session;
use crate::machine::ThreadId;

/// Some of a thread's instructions, counted from its first.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub thread: Option<ThreadId>,
    /// Only where the thread's number does not tell threads apart.
    pub cpu: Option<u32>,
    pub instructions: Range<u64>,
}

impl Excerpt {
    /// Whether a stretch is the thread's.
    pub fn owns(&self, session: &Session, stretch: &Stretch<'_>) -> bool {
        stretch.task.thread() == self.thread
            && (self.cpu.is_none() || self.cpu == session.streams()[stretch.stream].cpu)
    }
}
