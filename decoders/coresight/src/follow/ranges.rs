//! Stretches of code that the trace gives by their end or their length, and not by atoms.

use unspool_flow::{Address, Block, BlockRef, Cause, Code, Flags, Isa, Kind, Sink};

use super::{Follower, HeldBlock};

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// Holds the first `count` instructions of a block.
    pub(super) fn hold_part(&mut self, block: BlockRef, count: u8) {
        let left = self.walker.graphs.shape(block).instructions() - count;
        self.state.held = Some(HeldBlock { block, left, taken: false, exit: Flags::empty() });
        self.cut();
    }

    /// Walks straight on until `count` says how much of a block ran. Only blocks that `may_pass` lie on the way.
    /// Returns the last block, if all of it ran.
    fn run_until(
        &mut self,
        count: impl Fn(&Block) -> Option<u8>,
        may_pass: impl Fn(&Self, &Block) -> bool,
    ) -> Option<BlockRef> {
        while let Some(block) = self.arrive() {
            let decoded = self.walker.graphs.block(block);
            if let Some(count) = count(&decoded) {
                self.hold_part(block, count);
                return (count == decoded.shape.instructions()).then_some(block);
            } else if !may_pass(self, &decoded) {
                self.gap(Cause::Mismatch, decoded.address);
                break;
            }
            self.hold(block, false);
        }
        None
    }

    fn is_straight_before(&self, decoded: &Block, address: Address) -> bool {
        decoded.end() <= address && !self.rules.takes_atom(decoded.shape.kind()) && !decoded.shape.is(Kind::Undefined)
    }

    /// All instructions before the one at `end` ran, and none of them is a waypoint.
    pub fn run_before(&mut self, end: Address) {
        let count = |decoded: &Block| {
            let whole = (decoded.end() == end).then(|| decoded.shape.instructions());
            // An M-profile core that interrupts a 32-bit instruction gives the address of its second half.
            decoded.count_before(end).or(whole).or_else(|| decoded.count_before(Address(end.0.wrapping_sub(2))))
        };
        match self.next_instruction() {
            Some((address, _)) if address < end => {
                self.run_until(count, |follower, block| follower.is_straight_before(block, end));
            }
            Some((address, _)) if address > end => self.lose(Cause::Mismatch),
            None if self.state.held.is_some_and(|held| !held.is_preempted()) => drop(self.release()),
            _ => {}
        }
    }

    /// All instructions up to the one at `last` ran, and none before that is a waypoint.
    pub fn run_through(&mut self, last: Address) {
        let count = |decoded: &Block| Some(decoded.count_before(last)? + 1);
        self.run_until(count, |follower, block| follower.is_straight_before(block, last));
    }

    /// The branch at `source` was taken, and those on the way there were not.
    pub fn run_to_source(&mut self, source: Address, isa: Isa) {
        match self.next_instruction() {
            Some((address, _)) if address <= source => {}
            Some(_) => {
                self.lose(Cause::Mismatch);
                self.go(source, isa);
            }
            None => {
                self.release();
                self.go(source, isa);
            }
        }
        let may_pass = |_: &Self, decoded: &Block| {
            let may_fall_through = decoded.shape.is_conditional() || !decoded.shape.takes_bit() || isa == Isa::T32;
            decoded.end() <= source && may_fall_through && !decoded.shape.is(Kind::Undefined)
        };
        if let Some(block) = self.run_until(|decoded| Some(decoded.count_before(source)? + 1), may_pass) {
            self.hold(block, !self.walker.graphs.shape(block).flags().is_empty());
        }
        self.pass_seam();
    }

    /// A Q element: `count` instructions ran, if it says how many, and led to `address`.
    /// Their path is known only if none but the last can branch.
    pub fn skip(&mut self, count: Option<u32>, address: Address, isa: Isa) {
        let start = self.next_instruction();
        // The code has to be looked at in the context that it ran in.
        if self.state.held.is_none() {
            self.settle(false);
        } else if start.is_some() && !self.state.due.is_empty() {
            self.arrive().into_iter().for_each(|block| self.hold_part(block, 0));
        }
        match start.zip(count).and_then(|(start, count)| self.straight_run(start, count, address)) {
            Some((last, taken)) => {
                let may_pass = |_: &Self, decoded: &Block| decoded.end() <= last;
                if let Some(block) = self.run_until(|decoded| Some(decoded.count_before(last)? + 1), may_pass) {
                    self.hold(block, taken);
                }
            }
            None if count == Some(0) => {}
            None => {
                if start.is_some() {
                    self.release();
                }
                self.pause();
                self.gap(Cause::Elided, start.map_or(Address::NONE, |start| start.0));
            }
        }
        self.go(address, isa);
    }

    /// The last of `count` instructions from `start` on, and whether it branched, if they lead to `to` by one path.
    fn straight_run(&mut self, start: (Address, Isa), mut count: u32, to: Address) -> Option<(Address, bool)> {
        let own_isa = std::mem::replace(&mut self.walker.cursor.isa, start.1);
        let mut address = start.0;
        let mut walk = || loop {
            let decoded = self.walker.graphs.block(self.walker.look_up(address).ok()?);
            let branches = !decoded.shape.flags().is_empty();
            if let Some((start, length)) = decoded.instructions().nth(count.checked_sub(1)? as usize) {
                let falls_through = decoded.address + (start + u64::from(length)) == to;
                return (falls_through || branches && start == decoded.last())
                    .then_some((decoded.address + start, !falls_through));
            } else if branches || decoded.shape.is(Kind::Undefined) {
                return None;
            }
            (address, count) = (decoded.end(), count - u32::from(decoded.shape.instructions()));
        };
        let found = walk();
        self.walker.cursor.isa = own_isa;
        found
    }
}
