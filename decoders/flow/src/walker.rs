//! Moves through the block graph as a decoder directs, and tells the sink.

use crate::tnt_cache::TntCacheEntry;
use crate::{
    Address, BlockRef, Branch, Cause, Code, Event, Flags, Gap, Graphs, Isa, Now, Reason, Scope, Shape, Sink, Targets,
    Ticks, TraceContext,
};

/// Where the flow stands: the part of a decoder's state that does not depend on its protocol.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cursor {
    /// What runs next. A decoder's own inner loop may move it along links, if it keeps the counts.
    #[doc(hidden)]
    pub block: BlockRef,
    /// See [`Now::instructions`].
    pub instructions: u64,
    /// See [`Now::branches`].
    pub branches: u64,
    /// How addresses that are looked up from now on read.
    pub isa: Isa,
    /// What the [`Code`] is told.
    pub context: TraceContext,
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
    #[doc(hidden)]
    pub fn new(isa: Isa) -> Cursor {
        Cursor {
            block: BlockRef::ELSEWHERE,
            instructions: 0,
            branches: 0,
            isa,
            context: TraceContext::default(),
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
        if self.block == BlockRef::ELSEWHERE { self.address } else { graphs.address(self.block) }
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
            let context = TraceContext { position: 0, ..cursor.context };
            (address, watching, cursor.isa, context, cursor.time, cursor.mode, cursor.scope)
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
    /// `code` must place its regions in `graphs`.
    pub fn new(
        cursor: &'a mut Cursor,
        graphs: &'a Graphs,
        targets: &'a mut Targets,
        code: &'a mut C,
        sink: &'a mut S,
    ) -> Self {
        targets.serve(graphs);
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
        self.cursor.block = self.cached_block(address).unwrap_or(BlockRef::ELSEWHERE);
        self.cursor.address = address;
    }

    /// The block at `address`, if the flow can go there without asking the [`Code`].
    #[inline(always)]
    pub fn cached_block(&self, address: Address) -> Option<BlockRef> {
        let Cursor { scope, isa, .. } = &*self.cursor;
        self.targets.get(address, scope.generation, *isa).filter(|_| address != scope.watch)
    }

    /// The block that runs next.
    #[inline]
    pub fn enter(&mut self) -> Result<BlockRef, Cause> {
        if self.cursor.block.is_block() { Ok(self.cursor.block) } else { Ok(self.resolve()?.0) }
    }

    /// As [`enter`](Self::enter), but fails if `guard` finds that the flow goes round without using any trace.
    #[inline]
    pub fn enter_guarded(&mut self, guard: &mut LoopGuard) -> Result<BlockRef, Cause> {
        if self.cursor.block.is_block() {
            return Ok(self.cursor.block);
        }
        let (block, never_linked) = self.resolve()?;
        if never_linked && guard.is_stuck_at(self.address()) { Err(Cause::EndlessLoop) } else { Ok(block) }
    }

    /// Looks up the block that runs next. Also returns whether the edge that led to it can have no link.
    #[inline(never)]
    fn resolve(&mut self) -> Result<(BlockRef, bool), Cause> {
        let from = self.cursor.block;
        let edge = from.unlinked_edge().filter(|_| !from.is_stale());
        if let Some(block) = edge.and_then(|taken| self.graphs.link(from, taken)) {
            self.cursor.block = block;
            return Ok((block, false));
        }
        let address = self.address();
        if address == self.cursor.scope.watch && self.cursor.asked_at != self.cursor.instructions {
            // The branch that led here belongs to the old scope, and the sink needs its target first.
            self.event(Event::Changed);
            self.rescope(Reason::Watched);
            self.event(Event::Changed);
        }
        self.cursor.block = self.look_up(address)?;
        Ok((self.cursor.block, edge.is_some()))
    }

    /// The block at any address, without going there.
    pub fn look_up(&mut self, address: Address) -> Result<BlockRef, Cause> {
        let Cursor { scope, isa, .. } = *self.cursor;
        if let Some(block) = self.targets.get(address, scope.generation, isa) {
            return Ok(block);
        }
        let block = self.graphs.block_at(self.code.place(&scope, address, isa)?, address)?;
        self.targets.put(address, scope.generation, isa, block);
        Ok(block)
    }

    /// See [`Code::is_filtered_out`].
    pub fn is_filtered_out(&mut self, address: Address) -> bool {
        self.code.is_filtered_out(&self.cursor.scope, address)
    }

    /// Runs `block` and follows its edge. After an indirect branch, [`go`](Self::go) to its target.
    #[inline]
    pub fn step(&mut self, block: BlockRef, taken: bool) {
        let node = self.graphs.node(block);
        self.cursor.instructions += u64::from(node.shape().instructions());
        self.cursor.branches += u64::from(taken);
        self.cursor.block = block.follow(node.edge(taken));
        self.sink.step(block.step(taken));
    }

    /// Runs the steps that the TNT cache has for `block` and the first bits of `queue`, and returns the block after them.
    ///
    /// `queue` has its oldest bit highest and a 1 after its newest. `then_tip` says that a TIP follows it, whose branch
    /// may be taken too. `caller` is the top of the return stack; if the steps return to it and it is not given or
    /// needs a look-up,
    /// nothing is run. The cursor is left to the caller, which can keep its block and counts in registers.
    #[inline(always)]
    pub fn take_cached(
        &mut self,
        block: BlockRef,
        queue: u64,
        then_tip: bool,
        caller: Option<BlockRef>,
    ) -> Option<(BlockRef, &TntCacheEntry)> {
        self.targets.tnt_cache.take(self.graphs, block, queue, then_tip, caller, self.sink)
    }

    /// Runs only the first `count` instructions of `block`, which must have more.
    pub fn step_part(&mut self, block: BlockRef, count: u8) -> Result<(), Cause> {
        if count != 0 {
            self.step(self.graphs.part(block, count)?, false);
        }
        Ok(())
    }

    /// Runs `block`, whose branch the sink is to get as an [`Event::Branch`] with more flags.
    pub fn step_out(&mut self, block: BlockRef, to: Address, more: Flags) {
        let decoded = self.graphs.block(block);
        let length = (u64::from(decoded.shape.size()) - decoded.last()) as u8;
        self.step(block, false);
        let flags = decoded.shape.flags() | self.cursor.mode | more;
        self.branch(Branch { length, ..Branch::new(decoded.address + decoded.last(), to, flags) });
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
        self.event(Event::Gap(Gap { cause, address, position: self.cursor.context.position }));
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
    /// Returns whether the address space has changed. The cursor's block is then [stale](BlockRef::stale), and the caller
    /// has to make those that it holds stale too.
    pub fn rescope(&mut self, reason: Reason) -> bool {
        let cursor = &mut *self.cursor;
        let scope = self.code.scope(&cursor.scope, reason, cursor.time, &cursor.context);
        let moved = scope.generation != cursor.scope.generation;
        let is_broken = scope.epoch != cursor.scope.epoch;
        cursor.scope = scope;
        if matches!(reason, Reason::Resumed | Reason::Watched) {
            cursor.asked_at = cursor.instructions;
        }
        if moved {
            cursor.block = cursor.block.stale();
        }
        if is_broken {
            let position = cursor.context.position;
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
