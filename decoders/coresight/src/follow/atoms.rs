//! Atoms: the hot loop, and the careful way that it falls back on.

use unspool_flow::{BlockRef, Cause, Code, Flags, Isa, Kind, Sink};

use super::{Follower, Held, Target};

impl<C: Code, S: Sink> Follower<'_, C, S> {
    /// Takes `count` atoms, the oldest in the lowest bit. Each runs the code up to the next waypoint.
    #[inline(always)]
    pub fn atoms(&mut self, bits: u64, count: u32) {
        // The first atom releases the held block, of which these protocols always run all or nothing.
        self.tell_remarks();
        // A bit above the atoms marks their end, so that the loop needs no counter.
        let mut atoms = bits | 1 << count;
        loop {
            atoms = if self.rules.return_stack { self.sprint::<true>(atoms) } else { self.sprint::<false>(atoms) };
            if atoms == 1 {
                break;
            }
            self.atom(atoms & 1 != 0);
            atoms >>= 1;
        }
        self.pass_seam();
    }

    /// Takes atoms for as long as each leads to a known block that ends in an ordinary branch. Returns the rest.
    #[inline(always)]
    fn sprint<const RETURN_STACK: bool>(&mut self, mut atoms: u64) -> u64 {
        let Some(Held { mut site, left: 0, mut taken, exit }) = self.trail.held else { return atoms };
        if atoms == 1 || !exit.is_empty() || !self.trail.due.is_empty() {
            return atoms;
        }
        let (graphs, isa) = (self.walker.graphs, self.walker.cursor.isa);
        let mut shape = graphs.node(site).shape();
        let mut next = match self.trail.target {
            None => site.follow(graphs.node(site).next(taken)),
            Some(Target::At(address, stated)) if stated == isa && taken && !shape.is_direct() => {
                self.walker.go(address);
                std::mem::replace(&mut self.walker.cursor.site, site)
            }
            Some(_) => return atoms,
        };
        let all = atoms;
        let (mut instructions, mut branches) = (self.walker.cursor.instructions, self.walker.cursor.branches);
        loop {
            if !next.is_block() {
                let is_owed = taken && !shape.is_direct() && (atoms != all || self.trail.target.is_none());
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
            self.walker.sink.step(site.step(taken));
            instructions += u64::from(shape.instructions());
            branches += u64::from(taken);
            if RETURN_STACK && taken && shape.pushes() {
                self.trail.returns.push(site, isa);
            }
            (site, shape, taken) = (next, next_shape, atoms & 1 != 0);
            next = site.follow(node.next(taken));
            atoms >>= 1;
            if atoms == 1 {
                break;
            }
        }
        if atoms != all {
            let cursor = &mut *self.walker.cursor;
            (cursor.site, cursor.instructions, cursor.branches) = (site, instructions, branches);
            self.trail.held = Some(Held { site, left: 0, taken, exit: Flags::empty() });
            self.trail.target = None;
        }
        atoms
    }

    /// Pops the return stack, if that leads to a block which the sprint can take.
    #[inline(always)]
    fn quick_return(&mut self, isa: Isa) -> Option<BlockRef> {
        let graphs = self.walker.graphs;
        let (caller, _) = self.trail.returns.peek().filter(|&(caller, its_isa)| caller.is_block() && its_isa == isa)?;
        let next = caller.follow(graphs.node(caller).edge(false));
        (next.is_block() && graphs.node(next).shape().takes_bit()).then(|| self.trail.returns.pop().map(|_| next))?
    }

    #[inline(never)]
    fn atom(&mut self, executed: bool) {
        self.check_untaken();
        while let Some(site) = self.arrive() {
            let shape = self.walker.graphs.node(site).shape();
            if shape.is(Kind::Undefined) {
                return self.stop_at_trap(site);
            }
            let is_waypoint = self.rules.takes_atom(shape.kind());
            self.hold(site, executed && !shape.flags().is_empty());
            if is_waypoint {
                return;
            }
        }
    }

    /// Runs a block up to the UDF that ends it, and reports a gap there, since the trace has no exception for it.
    #[cold]
    fn stop_at_trap(&mut self, site: BlockRef) {
        let graphs = self.walker.graphs;
        let stepped = self.walker.step_part(site, graphs.node(site).shape().instructions() - 1);
        self.gap(stepped.err().unwrap_or(Cause::Mismatch), graphs.exit(site));
    }

    /// Reports a gap if the newest atom said of a branch without a condition that it was not taken.
    fn check_untaken(&mut self) {
        let Some(held) = self.trail.held.filter(|held| !held.taken && held.exit.is_empty()) else { return };
        let (graphs, shape) = (self.walker.graphs, self.walker.graphs.node(held.site).shape());
        // T32 has its conditions in IT blocks, and some cores trace a branch to the next instruction as not taken.
        let refuted = self.trail.target.is_none()
            && shape.takes_bit()
            && !shape.is_conditional()
            && self.walker.cursor.isa != Isa::T32
            && !(shape.is_direct() && graphs.destination(held.site, true) == graphs.destination(held.site, false));
        if refuted {
            let address = self.pause();
            self.gap(Cause::Mismatch, address);
        }
    }

    /// One instruction ran, or failed its condition, as ETMv3 traces it.
    #[inline]
    pub fn instruction(&mut self, executed: bool) {
        let is_open = |held: &Held| held.left != 0 && held.exit.is_empty();
        let open = self.trail.held.filter(is_open).filter(|_| self.trail.target.is_none() && self.trail.due.is_empty());
        let next = open.map(|held| (held.site, held.left)).or_else(|| {
            let site = self.arrive()?;
            Some((site, self.walker.graphs.node(site).shape().instructions()))
        });
        match next {
            Some((site, 1)) => {
                let shape = self.walker.graphs.node(site).shape();
                self.hold(site, executed && (shape.takes_bit() || shape.kind() == Kind::InterruptReturn));
            }
            Some((site, left)) => {
                self.trail.held = Some(Held { site, left: left - 1, taken: false, exit: Flags::empty() })
            }
            None => {}
        }
        self.pass_seam();
    }

    /// The newest instruction did not run after all.
    pub fn cancel(&mut self) {
        if let (Some(held), None) = (&mut self.trail.held, self.trail.target)
            && held.left < self.walker.graphs.node(held.site).shape().instructions()
        {
            *held = Held { left: held.left + 1, taken: false, exit: Flags::empty(), ..*held };
        }
    }
}
