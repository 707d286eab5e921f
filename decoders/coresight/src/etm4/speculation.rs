//! Holds elements back until the trace unit says whether they happened.
//!
//! Atoms, exceptions and the like are *P0* elements, which commits and cancels count. The others share the fate of
//! the P0 element before them. So the queue is empty or starts with a P0 element, once those that are ready are taken.

use std::collections::VecDeque;

use unspool_flow::Ticks;

use super::packet::Etm4Packet;
use crate::config::{Etm4Config, MAX_SPECULATION, Profile};
use crate::reader::{Atoms, ParseError};

/// Real trace has a few other elements for each P0 element at most.
const CAPACITY: usize = 8 * MAX_SPECULATION as usize;

/// A packet, with what was known only while it was being read. An atom packet has one atom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Element {
    pub packet: Etm4Packet,
    /// For Trace Info, the position of its A-sync.
    pub sync: Option<u64>,
    /// For Trace Info and Trace On, the next timestamp.
    pub upcoming: Option<Ticks>,
}

impl Element {
    pub fn new(packet: Etm4Packet) -> Element {
        Element { packet, sync: None, upcoming: None }
    }
}

/// The elements that have been traced and not yet committed or cancelled.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Speculation {
    /// The oldest first, each with whether it is P0.
    queue: VecDeque<(Element, bool)>,
    /// The P0 elements in the queue.
    depth: u32,
    /// How many of those have been committed.
    committed: u32,
}

impl Speculation {
    /// Starts with `depth` elements that were traced before the sync.
    pub fn start(&mut self, depth: u32) {
        self.depth = depth.min(MAX_SPECULATION);
        self.queue = (0..self.depth).map(|_| (Element::new(Etm4Packet::Ignore), true)).collect();
    }

    pub fn push(&mut self, element: Element, config: &Etm4Config) -> Result<(), ParseError> {
        let (mut commits, mut is_p0) = (0, false);
        match element.packet {
            Etm4Packet::Sync | Etm4Packet::Ignore => return Ok(()),
            Etm4Packet::Atoms(atoms) => self.push_atoms(atoms),
            Etm4Packet::Commit(count) => commits = count,
            Etm4Packet::Cancel { atoms, count, mispredict } => {
                self.push_atoms(atoms);
                self.cancel(count)?;
                if mispredict {
                    self.mispredict()?;
                }
            }
            Etm4Packet::Discard | Etm4Packet::Overflow => {
                self.cancel(self.depth)?;
                self.queue.push_back((element, false));
            }
            packet => {
                match packet {
                    Etm4Packet::CycleCount { commits: count, .. } => commits = count,
                    Etm4Packet::Exception { .. } | Etm4Packet::Reset | Etm4Packet::Q { .. } => is_p0 = true,
                    Etm4Packet::SourceAddress(_) | Etm4Packet::FunctionReturn => is_p0 = true,
                    Etm4Packet::ExceptionReturn => is_p0 = config.profile == Profile::MicrocontrollerV7,
                    Etm4Packet::TransactionStart => is_p0 = config.transaction_start_commits,
                    _ => {}
                }
                self.depth += u32::from(is_p0);
                self.queue.push_back((element, is_p0));
            }
        }
        // What is deeper than the trace unit can speculate is committed without a word.
        self.committed = commits.max(self.depth.saturating_sub(config.max_speculation));
        if self.committed > self.depth || self.queue.len() > CAPACITY { Err(ParseError::Bad) } else { Ok(()) }
    }

    /// The oldest element, if it is certain.
    pub fn pop(&mut self) -> Option<Element> {
        let is_p0 = u32::from(self.queue.front()?.1);
        self.committed = self.committed.checked_sub(is_p0)?;
        self.depth -= is_p0;
        self.queue.pop_front().map(|(element, _)| element)
    }

    fn push_atoms(&mut self, atoms: Atoms) {
        self.queue
            .extend(atoms.iter().map(|taken| (Element::new(Etm4Packet::Atoms(Atoms::new(taken.into(), 1))), true)));
        self.depth += u32::from(atoms.count);
    }

    fn cancel(&mut self, count: u32) -> Result<(), ParseError> {
        let remaining = self.depth.checked_sub(count).ok_or(ParseError::Bad)?;
        let mut kept = Vec::new();
        while self.depth > remaining
            && let Some((element, is_p0)) = self.queue.pop_back()
        {
            self.depth -= u32::from(is_p0);
            // These tell of the trace unit and its clock, not of the path.
            let survives = matches!(
                element.packet,
                Etm4Packet::Timestamp { .. }
                    | Etm4Packet::CycleCount { .. }
                    | Etm4Packet::Event(_)
                    | Etm4Packet::TraceInfo { .. }
            );
            kept.extend(survives.then_some((element, false)));
        }
        self.queue.extend(kept.into_iter().rev());
        Ok(())
    }

    /// Inverts the newest atom, and drops the addresses that it led to.
    fn mispredict(&mut self) -> Result<(), ParseError> {
        for index in (0..self.queue.len()).rev() {
            match &mut self.queue[index].0.packet {
                Etm4Packet::Atoms(atoms) => {
                    atoms.bits ^= 1;
                    return Ok(());
                }
                // It was traced before the sync.
                Etm4Packet::Ignore => return Ok(()),
                packet @ &mut Etm4Packet::Address(_, context) => *packet = Etm4Packet::Context(context),
                _ => {}
            }
        }
        Err(ParseError::Bad)
    }
}
