//! Atoms: the inner loop, which follows links, and the general way, which takes one atom at a time.

use std::hint::select_unpredictable;

use unspool_flow::{BlockRef, Cause, Code, Event, Flags, Isa, Kind, Sink, Ticks};

use super::{Follower, HeldBlock, Target};

/// Up to 63 atoms, and the timestamps among them. Real trace often has a timestamp after every atom or two, of which
/// only the lowest seven bits change.
pub(crate) struct DatedAtoms {
    /// The oldest is the lowest.
    pub bits: u64,
    pub count: u32,
    /// Bit `n` is set if a timestamp follows the first `n` atoms.
    pub dated: u64,
    /// What all the timestamps share. It must not be zero, and its lowest seven bits must.
    pub high: u64,
    /// The lowest seven bits of each timestamp, at its index in `dated`. The rest is junk.
    pub lows: [u8; 64],
}

impl DatedAtoms {
    /// The timestamp that follows the first `index` atoms, or else `otherwise`.
    #[inline(always)]
    fn time_or(&self, index: u32, otherwise: Ticks) -> Ticks {
        let time = Ticks(self.high | u64::from(self.lows[index as usize % 64]));
        select_unpredictable(self.dated >> (index % 64) & 1 != 0, time, otherwise)
    }
}

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// Takes `count` atoms, the oldest in the lowest bit. Each runs the code up to the next waypoint.
    #[inline(always)]
    pub fn atoms(&mut self, bits: u64, count: u32) {
        self.take_atoms(bits, count, None);
    }

    /// As if the atoms and the timestamps had come one packet at a time.
    #[inline(always)]
    pub fn dated_atoms(&mut self, run: &DatedAtoms) {
        if run.count != 0 {
            self.take_atoms(run.bits, run.count, Some(run));
        }
        self.timestamp(run.time_or(run.count, Ticks(0)));
    }

    #[inline(always)]
    fn take_atoms(&mut self, bits: u64, count: u32, times: Option<&DatedAtoms>) {
        // A time that is still pending is superseded by a timestamp before the first atom.
        if let Some(times) = times.filter(|_| self.state.has_pending) {
            self.timestamp(times.time_or(0, Ticks(0)));
        }
        // The first atom releases the held block, of which these protocols always run all or nothing.
        self.report_pending();
        // A bit above the atoms marks their end, so that the loop needs no counter.
        let mut atoms = bits | 1 << count;
        loop {
            atoms = match self.rules.return_stack {
                true => self.take_linked::<true>(atoms, times),
                false => self.take_linked::<false>(atoms, times),
            };
            if atoms == 1 {
                break;
            }
            if let Some(times) = times {
                self.timestamp(times.time_or(count - atoms.ilog2(), Ticks(0)));
                self.report_pending();
            }
            self.atom(atoms & 1 != 0);
            atoms >>= 1;
        }
        self.pass_seam();
    }

    /// The inner loop. Takes atoms for as long as each leads along a link to a block that ends in an ordinary branch,
    /// and returns the rest. It takes the timestamp before an atom together with that atom.
    #[inline(always)]
    fn take_linked<const RETURN_STACK: bool>(&mut self, mut atoms: u64, times: Option<&DatedAtoms>) -> u64 {
        let Some(HeldBlock { mut block, left: 0, mut taken, exit }) = self.state.held else { return atoms };
        let may_expire = times.is_some_and(|times| Ticks(times.high | 0x7f) >= self.walker.cursor.scope().until);
        if atoms == 1 || !exit.is_empty() || !self.state.due.is_empty() || may_expire {
            return atoms;
        }
        let (graphs, isa) = (self.walker.graphs, self.walker.cursor.isa);
        let mut shape = graphs.shape(block);
        let mut next = match self.state.target {
            None => block.follow(graphs.node(block).next(taken)),
            Some(Target::At(address, stated)) if stated == isa && taken && !shape.is_direct() => {
                self.walker.cached_block(address).unwrap_or(BlockRef::ELSEWHERE)
            }
            Some(_) => return atoms,
        };
        let all = atoms;
        let (mut instructions, mut branches) = (self.walker.cursor.instructions, self.walker.cursor.branches);
        let (mut time, mut index) = (self.walker.cursor.time, times.map_or(0, |times| times.count - atoms.ilog2()));
        loop {
            if !next.is_block() {
                let is_owed = taken && !shape.is_direct() && (atoms != all || self.state.target.is_none());
                let Some(predicted) = (RETURN_STACK && is_owed).then(|| self.quick_return(isa)).flatten() else {
                    break;
                };
                next = predicted;
            }
            let node = graphs.node(next);
            let next_shape = node.shape();
            if !next_shape.takes_bit() {
                break;
            }
            if let Some(times) = times {
                let before = time;
                (time, index) = (times.time_or(index, time), index + 1);
                if S::READS.is_ordered() && time != before {
                    let cursor = &mut *self.walker.cursor;
                    (cursor.time, cursor.instructions, cursor.branches) = (time, instructions, branches);
                    self.walker.event_before_exit(shape, Event::Changed);
                }
            }
            self.walker.sink.step(block.step(taken));
            instructions += u64::from(shape.instructions());
            branches += u64::from(taken);
            if RETURN_STACK && taken && shape.pushes() {
                self.state.returns.push(block, isa);
            }
            (block, shape, taken) = (next, next_shape, atoms & 1 != 0);
            next = block.follow(node.next(taken));
            atoms >>= 1;
            if atoms == 1 {
                break;
            }
        }
        if atoms != all {
            let cursor = &mut *self.walker.cursor;
            (cursor.block, cursor.time, cursor.instructions, cursor.branches) = (block, time, instructions, branches);
            self.state.held = Some(HeldBlock { block, left: 0, taken, exit: Flags::empty() });
            self.state.target = None;
        }
        atoms
    }

    /// Pops the return stack, if that leads to a block which the inner loop can take.
    #[inline(always)]
    fn quick_return(&mut self, isa: Isa) -> Option<BlockRef> {
        let graphs = self.walker.graphs;
        let (caller, _) = self.state.returns.peek().filter(|&(caller, its_isa)| caller.is_block() && its_isa == isa)?;
        let next = caller.follow(graphs.node(caller).edge(false));
        (next.is_block() && graphs.shape(next).takes_bit()).then(|| self.state.returns.pop().map(|_| next))?
    }

    #[inline(never)]
    fn atom(&mut self, executed: bool) {
        self.check_untaken();
        self.pass_untraced_handler();
        while let Some(block) = self.arrive() {
            let shape = self.walker.graphs.shape(block);
            if shape.is(Kind::Undefined) {
                return self.stop_at_trap(block);
            }
            let is_waypoint = self.rules.takes_atom(shape.kind());
            self.hold(block, executed && !shape.flags().is_empty());
            if is_waypoint {
                return;
            }
        }
    }

    /// Runs a block up to the UDF that ends it, and reports a gap there, since the trace has no exception for it.
    #[cold]
    fn stop_at_trap(&mut self, block: BlockRef) {
        let graphs = self.walker.graphs;
        let stepped = self.walker.step_part(block, graphs.shape(block).instructions() - 1);
        self.gap(stepped.err().unwrap_or(Cause::Mismatch), graphs.exit(block));
    }

    /// Reports a gap if the newest atom said of a branch without a condition that it was not taken.
    fn check_untaken(&mut self) {
        let Some(held) = self.state.held.filter(|held| !held.taken && held.exit.is_empty()) else { return };
        let (graphs, shape) = (self.walker.graphs, self.walker.graphs.shape(held.block));
        // T32 has its conditions in IT blocks, and some cores trace a branch to the next instruction as not taken.
        let refuted = self.state.target.is_none()
            && shape.takes_bit()
            && !shape.is_conditional()
            && self.walker.cursor.isa != Isa::T32
            && !(shape.is_direct() && graphs.destination(held.block, true) == graphs.destination(held.block, false));
        if refuted {
            let address = self.pause();
            self.gap(Cause::Mismatch, address);
        }
    }

    /// One instruction ran, or failed its condition, as ETMv3 traces it.
    #[inline]
    pub fn instruction(&mut self, executed: bool) {
        let is_open = |held: &HeldBlock| held.left != 0 && held.exit.is_empty();
        let open = self.state.held.filter(is_open).filter(|_| self.state.target.is_none() && self.state.due.is_empty());
        let next = open.map(|held| (held.block, held.left)).or_else(|| {
            let block = self.arrive()?;
            Some((block, self.walker.graphs.shape(block).instructions()))
        });
        match next {
            Some((block, 1)) => {
                let shape = self.walker.graphs.shape(block);
                self.hold(block, executed && (shape.takes_bit() || shape.kind() == Kind::InterruptReturn));
            }
            Some((block, left)) => {
                self.state.held = Some(HeldBlock { block, left: left - 1, taken: false, exit: Flags::empty() })
            }
            None => {}
        }
        self.pass_seam();
    }

    /// The newest instruction did not run after all.
    pub fn cancel(&mut self) {
        if let (Some(held), None) = (&mut self.state.held, self.state.target)
            && held.left < self.walker.graphs.shape(held.block).instructions()
        {
            *held = HeldBlock { left: held.left + 1, taken: false, exit: Flags::empty(), ..*held };
        }
    }
}
