//! Moves through the block graph as a decoder directs, and tells the sink.

use crate::{
    Address, BlockRef, Branch, Cause, Code, Event, Flags, Gap, Graphs, Isa, Now, Reason, Scope, Shape, Sink, Targets,
    Ticks, TntCacheEntry, TraceContext, Window,
};

/// Where the flow stands: the part of a decoder's state that does not depend on its protocol.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cursor {
    /// What runs next. A decoder's own inner loop may move it along links, if it keeps the counts.
    pub site: BlockRef,
    /// See [`Now::instructions`].
    pub instructions: u64,
    /// See [`Now::branches`].
    pub branches: u64,
    /// How addresses that are looked up from now on read.
    pub isa: Isa,
    /// What the [`Code`] is told.
    pub cue: TraceContext,
    /// See [`Now::time`].
    pub time: Ticks,
    /// See [`Now::mode`].
    pub mode: Flags,
    scope: Scope,
    /// What [`BlockRef::ELSEWHERE`] stands for.
    address: Address,
    /// `instructions` when the scope was last found, so that one arrival at a watched address counts once.
    asked_at: u64,
}

impl Cursor {
    /// A cursor that is nowhere yet.
    pub fn new(isa: Isa) -> Cursor {
        Cursor {
            site: BlockRef::ELSEWHERE,
            instructions: 0,
            branches: 0,
            isa,
            cue: TraceContext::default(),
            time: Ticks(0),
            mode: Flags::empty(),
            scope: Scope::UNKNOWN,
            address: Address::NONE,
            asked_at: 0,
        }
    }

    /// The address of the next instruction, or [`Address::NONE`].
    #[inline]
    pub fn address(&self, graphs: &Graphs) -> Address {
        if self.site == BlockRef::ELSEWHERE { self.address } else { graphs.address(self.site) }
    }

    /// Who is running.
    #[inline]
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The state between two steps.
    pub fn now(&self, graphs: &Graphs) -> Now {
        Now { address: self.address(graphs), before_exit: false, ..self.now_before_exit(1) }
    }

    #[inline]
    fn now_before_exit(&self, instructions: u8) -> Now {
        Now {
            address: Address::NONE,
            before_exit: true,
            instructions: self.instructions + u64::from(instructions) - 1,
            branches: self.branches,
            time: self.time,
            scope: self.scope,
            mode: self.mode,
        }
    }

    /// Whether both stand at the same point, whatever their counts.
    pub fn agrees(&self, other: &Cursor, graphs: &Graphs) -> bool {
        let state = |cursor: &Cursor| {
            let address = cursor.address(graphs);
            let watching = address == cursor.scope.watch && cursor.asked_at != cursor.instructions;
            let cue = TraceContext { position: 0, ..cursor.cue };
            (address, watching, cursor.isa, cue, cursor.time, cursor.mode, cursor.scope)
        };
        state(self) == state(other)
    }
}

/// A [`Cursor`] with all that it takes to move it.
pub struct Walker<'a, C, S> {
    /// Where the flow stands.
    pub cursor: &'a mut Cursor,
    /// The decoded code.
    pub graphs: &'a Graphs,
    /// Where the flow goes.
    pub sink: &'a mut S,
    targets: &'a mut Targets,
    code: &'a mut C,
}

impl<'a, C: Code, S: Sink> Walker<'a, C, S> {
    /// `code` must place its regions in `graphs`, and `targets` must have served no other.
    pub fn new(
        cursor: &'a mut Cursor,
        graphs: &'a Graphs,
        targets: &'a mut Targets,
        code: &'a mut C,
        sink: &'a mut S,
    ) -> Self {
        targets.strides.serve(S::READS);
        Walker { cursor, graphs, sink, targets, code }
    }

    /// The address of the next instruction, or [`Address::NONE`].
    #[inline]
    pub fn address(&self) -> Address {
        self.cursor.address(self.graphs)
    }

    /// Says that `address` runs next, or with [`Address::NONE`] that nothing is known to.
    /// The code there is not needed until it is entered.
    #[inline]
    pub fn go(&mut self, address: Address) {
        let Cursor { scope, isa, .. } = *self.cursor;
        let known = self.targets.get(address, scope.generation, isa).filter(|_| address != scope.watch);
        self.cursor.site = known.unwrap_or(BlockRef::ELSEWHERE);
        self.cursor.address = address;
    }

    /// The block that runs next.
    #[inline]
    pub fn enter(&mut self) -> Result<BlockRef, Cause> {
        if self.cursor.site.is_block() { Ok(self.cursor.site) } else { Ok(self.resolve()?.0) }
    }

    /// As [`enter`](Self::enter), but fails if `guard` finds that the flow goes round without using any trace.
    #[inline]
    pub fn enter_guarded(&mut self, guard: &mut LoopGuard) -> Result<BlockRef, Cause> {
        if self.cursor.site.is_block() {
            return Ok(self.cursor.site);
        }
        let (site, never_linked) = self.resolve()?;
        if never_linked && guard.is_stuck_at(self.address()) { Err(Cause::EndlessLoop) } else { Ok(site) }
    }

    /// Also says whether the way here was an edge that can have no link.
    #[inline(never)]
    fn resolve(&mut self) -> Result<(BlockRef, bool), Cause> {
        let from = self.cursor.site;
        let edge = from.unlinked_edge().filter(|_| !from.is_stale());
        if let Some(site) = edge.and_then(|taken| self.graphs.link(from, taken)) {
            self.cursor.site = site;
            return Ok((site, false));
        }
        let address = self.address();
        if address == self.cursor.scope.watch && self.cursor.asked_at != self.cursor.instructions {
            // The branch that led here belongs to the old scope, and the sink needs its target first.
            self.event(Event::Changed);
            self.rescope(Reason::Watched);
            self.event(Event::Changed);
        }
        self.cursor.site = self.look_up(address)?;
        Ok((self.cursor.site, edge.is_some()))
    }

    /// The block at any address, without going there.
    pub fn look_up(&mut self, address: Address) -> Result<BlockRef, Cause> {
        let Cursor { scope, isa, .. } = *self.cursor;
        if let Some(site) = self.targets.get(address, scope.generation, isa) {
            return Ok(site);
        }
        let site = self.graphs.site(self.code.place(&scope, address, isa)?, address)?;
        self.targets.put(address, scope.generation, isa, site);
        Ok(site)
    }

    /// See [`Code::is_filtered_out`].
    pub fn is_filtered_out(&mut self, address: Address) -> bool {
        self.code.is_filtered_out(&self.cursor.scope, address)
    }

    /// Runs the block at `site` and follows its edge. After an indirect branch, [`go`](Self::go) to its target.
    #[inline]
    pub fn step(&mut self, site: BlockRef, taken: bool) {
        let node = self.graphs.node(site);
        self.cursor.instructions += u64::from(node.shape().instructions());
        self.cursor.branches += u64::from(taken);
        self.cursor.site = site.follow(node.edge(taken));
        self.sink.step(site.step(taken));
    }

    /// Runs the stride from the block at `site` through `window`, unless `accept` refuses it. The cursor's site and
    /// counts are left to the caller, which can keep them in registers.
    #[inline(always)]
    pub fn stride(
        &mut self,
        site: BlockRef,
        window: Window,
        accept: impl FnOnce(&TntCacheEntry) -> bool,
    ) -> Option<&TntCacheEntry> {
        self.targets.strides.take(self.graphs, site, window, accept, self.sink)
    }

    /// Runs only the first `count` instructions of the block at `site`, which must have more.
    pub fn step_part(&mut self, site: BlockRef, count: u8) -> Result<(), Cause> {
        if count != 0 {
            self.step(self.graphs.part(site, count)?, false);
        }
        Ok(())
    }

    /// Runs the block at `site`, whose branch the sink is to get as an [`Event::Branch`] with more flags.
    pub fn step_out(&mut self, site: BlockRef, to: Address, more: Flags) {
        let block = self.graphs.block(site);
        let length = (u64::from(block.shape.size()) - block.last()) as u8;
        self.step(site, false);
        let flags = block.shape.flags() | self.cursor.mode | more;
        self.branch(Branch { length, ..Branch::new(block.address + block.last(), to, flags) });
    }

    /// Reports a branch that is no step, and goes to its target.
    pub fn branch(&mut self, branch: Branch) {
        self.cursor.branches += 1;
        self.event(Event::Branch(branch));
        self.go(branch.to);
    }

    /// Reports a gap, and forgets where the flow stands.
    #[cold]
    pub fn gap(&mut self, cause: Cause, address: Address) {
        self.event(Event::Gap(Gap { cause, address, position: self.cursor.cue.position }));
        self.go(Address::NONE);
    }

    /// Reports an event between two steps, with the cursor's time, scope and mode.
    pub fn event(&mut self, event: Event) {
        self.sink.event(&self.cursor.now(self.graphs), event);
    }

    /// Reports an event just before the last instruction of the next step, which has this shape.
    #[inline(always)]
    pub fn event_before_exit(&mut self, shape: Shape, event: Event) {
        self.sink.event(&self.cursor.now_before_exit(shape.instructions()), event);
    }

    /// Asks the code for the scope; the next event tells the sink.
    ///
    /// Returns whether the address space has changed. The cursor's site is then [stale](Site::stale), and the caller
    /// has to make those that it holds stale too.
    pub fn rescope(&mut self, reason: Reason) -> bool {
        let cursor = &mut *self.cursor;
        let scope = self.code.scope(&cursor.scope, reason, cursor.time, &cursor.cue);
        let moved = scope.generation != cursor.scope.generation;
        let is_broken = scope.epoch != cursor.scope.epoch;
        cursor.scope = scope;
        if matches!(reason, Reason::Resumed | Reason::Watched) {
            cursor.asked_at = cursor.instructions;
        }
        if moved {
            cursor.site = cursor.site.stale();
        }
        if is_broken {
            let position = cursor.cue.position;
            self.event(Event::Gap(Gap { cause: Cause::Unrecorded, address: Address::NONE, position }));
        }
        moved
    }

    /// See [`Code::confirm`].
    pub fn confirm(&mut self, address: Address) -> Result<(), Cause> {
        let Cursor { scope, isa, .. } = *self.cursor;
        let is_known = self.targets.get(address, scope.generation, isa).is_some();
        if is_known { Ok(()) } else { self.code.confirm(&scope, address) }
    }

    /// [Rescopes](Self::rescope) if the flow is about to run `address` and that speaks against the scope. In an untimed
    /// trace, nothing else can show that an exec has happened or is yet to.
    pub fn rescope_at(&mut self, address: Address) -> bool {
        if self.confirm(address).is_ok() {
            return false;
        }
        // The branch that led here belongs to the old scope.
        self.event(Event::Changed);
        let moved = self.rescope(Reason::Missed(address));
        if moved {
            self.event(Event::Changed);
        }
        moved
    }

    /// Sets the time, and [rescopes](Self::rescope) if the scope has expired by then.
    #[inline]
    pub fn set_time(&mut self, time: Ticks) -> bool {
        self.cursor.time = time;
        time >= self.cursor.scope.until && self.rescope(Reason::Expired)
    }
}

/// Notices code that loops without using any trace, by Brent's method. Make a new one whenever trace is used.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoopGuard {
    passes: u32,
    landmark: Address,
}

impl LoopGuard {
    /// No real code makes this many jumps in a row that leave no trace.
    const LIMIT: u32 = 100_000;

    fn is_stuck_at(&mut self, address: Address) -> bool {
        let stuck = self.passes != 0 && address == self.landmark || self.passes > Self::LIMIT;
        self.passes += 1;
        if self.passes.is_power_of_two() {
            self.landmark = address;
        }
        stuck
    }
}
