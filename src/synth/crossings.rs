//! Picks out the few steps of a slice after which the function or the call stack may be another.
//!
//! Which steps those are cannot be predicted, so they are sifted out without a branch, by a byte for each edge. What
//! is known of their blocks is then fetched in a loop of its own, in which the cache misses overlap.

use std::hint::select_unpredictable;

use unspool_flow::{Address, Flags, Kind, Step};

use super::moves::{Move, Taken};
use super::{Function, Numbering, Resolver, Spot};
use crate::decode::{Session, Slice, Stretch};
use crate::machine::Location;

/// Steps are sifted this many at a time, so that a [`Sum`] cannot overflow.
const BATCH: usize = 512;
/// In an edge's byte, beside one less than the number of its instructions.
const CROSSES: u8 = 0x80;
/// Also the byte of a crossing of 128 instructions, which is rare enough to be looked at each time.
const UNSEEN_EDGE: u8 = u8::MAX;

/// What a crossing does to the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// A plain call.
    Call,
    /// A plain return, which may or may not be to the caller.
    Return,
    /// A jump that leaves the stack alone.
    Jump,
    /// No branch is taken.
    Onward,
    /// [`Crossing::as_move`] has to tell.
    Other,
}

#[derive(Clone, Copy)]
pub struct Crossing {
    /// For a call, where it is to return to. Otherwise the address of the step's last instruction.
    pub at: Address,
    /// Unless the way is [`Way::Other`] or [`Way::Onward`], where it leads.
    pub to: Address,
    /// The step's place among the exits of its stretch.
    pub index: u32,
    /// How many of each the stretch has up to and including the step.
    pub instructions: u32,
    pub branches: u32,
    /// The number of the function in which the step starts.
    pub function: u32,
    /// It means nothing unless the stretch goes on or the way is a call, a return or a jump.
    pub next: Landing,
    pub way: Way,
    /// It jumps back to the entry of its own function.
    pub loops: bool,
    /// The step runs from one function into another, so its instructions have to be looked at one by one.
    pub straddles: bool,
}

/// Where a step starts.
#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
pub struct Landing {
    pub function: u32,
    /// At the entry of that function, and it stays within it.
    pub enters: bool,
}

impl Crossing {
    pub fn taken(&self, session: &Session, stretch: &Stretch<'_>) -> Option<Taken> {
        let index = self.index as usize;
        stretch.exits()[index].taken().then(|| Taken::of_step(stretch, index, &session.graphs))
    }

    #[inline(never)]
    pub fn as_move(&self, stretch: &Stretch<'_>, resolver: &mut Resolver<'_>) -> Option<Move> {
        self.taken(resolver.session, stretch)?.as_move(stretch.task, resolver)
    }
}

/// The way of one stretch through functions.
#[derive(Clone, Copy)]
pub struct Route<'r> {
    pub start: Landing,
    pub crossings: &'r [Crossing],
    /// If the stretch ends inside a step that straddles functions, how many of that step's instructions it has.
    pub straddling_tail: u8,
}

impl Route<'_> {
    /// How many of its stretch's exits are taken.
    #[inline]
    pub fn branches(&self, stretch: &Stretch<'_>) -> u64 {
        let (counted, before) = self.crossings.last().map_or((0, 0), |last| (last.index as usize + 1, last.branches));
        u64::from(before) + stretch.exits()[counted..].iter().filter(|step| step.taken()).count() as u64
    }

    /// The number of the function that the stretch is in after so many instructions.
    pub fn function_after(&self, instructions: u64) -> u32 {
        let passed = self.crossings.partition_point(|crossing| u64::from(crossing.instructions) <= instructions);
        self.crossings[..passed].last().map_or(self.start, |crossing| crossing.next).function
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Traits: u8 {
        const SEEN = 1;
        const ENTERS = 1 << 1;
        const STRADDLES = 1 << 2;
        const LOOPS = 1 << 3;
        /// It ends in an indirect jump, which may turn out to leave frames.
        const MAY_ESCAPE = 1 << 4;
        /// It starts at an entry or has no symbol, so a jump to it leaves no frames.
        const IS_OPEN = 1 << 5;
    }
}

/// What is known of a block, at any load address.
#[derive(Clone, Copy)]
struct Facts {
    offset: u64,
    function: u32,
    /// From its start to [`Crossing::at`].
    at: u8,
    /// If its branch is taken.
    way: Way,
    traits: Traits,
}

impl Facts {
    const UNSEEN: Facts = Facts { offset: 0, function: 0, at: 0, way: Way::Other, traits: Traits::empty() };

    #[inline]
    fn landing(&self) -> Landing {
        Landing { function: self.function, enters: self.traits.contains(Traits::ENTERS) }
    }
}

/// Steps, taken steps, and instructions beyond one a step, in one word so that one addition counts them all.
#[derive(Clone, Copy, Default)]
struct Sum(u64);

impl Sum {
    #[inline(always)]
    fn after(self, step: Step, edge: u8) -> Sum {
        Sum(self.0 + (1 << 48 | u64::from(step.taken()) << 32 | u64::from(edge & !CROSSES)))
    }

    #[inline(always)]
    fn steps(self) -> u32 {
        (self.0 >> 48) as u32
    }

    #[inline(always)]
    fn branches(self) -> u32 {
        u32::from((self.0 >> 32) as u16)
    }

    #[inline(always)]
    fn instructions(self) -> u32 {
        self.0 as u32 + self.steps()
    }
}

/// One worker's. It numbers functions in its own way.
pub struct Crossings<'a> {
    session: &'a Session,
    edges: Vec<u8>,
    blocks: Vec<Facts>,
    functions: Numbering<Function>,
    /// The entry of each function, by number.
    entries: Vec<Spot<'a>>,
    sifted: Box<[Sum; BATCH]>,
    found: Vec<Crossing>,
    /// For each stretch of the slice, its start, its straddling tail and where its crossings end.
    routes: Vec<(Landing, u8, u32)>,
}

impl<'a> Crossings<'a> {
    pub fn new(session: &'a Session) -> Crossings<'a> {
        let (edges, blocks, functions, entries, found, routes) = Default::default();
        Crossings { session, edges, blocks, functions, entries, sifted: Box::new([Sum(0); _]), found, routes }
    }

    /// By number.
    pub fn functions(&self) -> &[Function] {
        &self.functions.values
    }

    /// The first instruction of a function or, for code without symbols, the start of its file.
    #[inline]
    pub fn entry(&self, function: u32) -> Spot<'a> {
        self.entries[function as usize]
    }

    pub fn number(&mut self, spot: &Spot<'_>) -> u32 {
        let function = Function::of(spot);
        let number = self.functions.number(function);
        if number as usize == self.entries.len() {
            self.entries.push(function.spot(self.session));
        }
        number
    }

    /// That of the slice's stretch with this index.
    #[inline]
    pub fn route(&self, stretch: usize) -> Route<'_> {
        let first = stretch.checked_sub(1).map_or(0, |before| self.routes[before].2);
        let (start, straddling_tail, end) = self.routes[stretch];
        Route { start, crossings: &self.found[first as usize..end as usize], straddling_tail }
    }

    pub fn read(&mut self, slice: &Slice) {
        let edges = self.session.graphs.edges();
        self.edges.resize(edges, UNSEEN_EDGE);
        self.blocks.resize(edges / 2, Facts::UNSEEN);
        self.found.clear();
        self.routes.clear();
        for stretch in slice.stretches() {
            let (start, tail) = if stretch.instructions == 0 { Default::default() } else { self.follow(&stretch) };
            self.routes.push((start, tail, self.found.len() as u32));
        }
    }

    #[inline]
    fn follow(&mut self, stretch: &Stretch<'_>) -> (Landing, u8) {
        let steps = stretch.steps_on();
        // A filler only ever comes last.
        let exits =
            stretch.exits().len() - usize::from(stretch.exits().last().is_some_and(|it| it.as_filler().is_some()));
        let size = |step: Step| u32::from(self.session.graphs.node(step.site()).shape().instructions());
        let earlier = if stretch.starts_at_exit() { size(steps[0]) - 1 } else { 0 };
        let (mut instructions, mut branches) = (0u32.wrapping_sub(earlier), 0);
        for first in (0..exits).step_by(BATCH) {
            let (count, sum) = self.sift(&steps[first..exits.min(first + BATCH)]);
            self.gather(&steps[first..], count, first as u32, instructions, branches);
            (instructions, branches) = (instructions.wrapping_add(sum.instructions()), branches + sum.branches());
        }
        let tail = (stretch.instructions as u32).wrapping_sub(instructions);
        let straddles = tail != 0 && self.facts(steps[exits]).traits.contains(Traits::STRADDLES);
        (self.facts(steps[0]).landing(), if straddles { tail as u8 } else { 0 })
    }

    /// Returns how many of `steps` cross, and the sum of all.
    #[inline]
    fn sift(&mut self, steps: &[Step]) -> (usize, Sum) {
        let (count, sum, highest) = sift(&self.edges, steps, &mut self.sifted);
        if highest != UNSEEN_EDGE {
            return (count, sum);
        }
        self.look_at_edges(steps);
        let (count, sum, _) = sift(&self.edges, steps, &mut self.sifted);
        (count, sum)
    }

    /// Makes crossings of the first `count` that were sifted. The other numbers are those before `steps`.
    #[inline]
    fn gather(&mut self, steps: &[Step], count: usize, first: u32, instructions: u32, branches: u32) {
        let graphs = &self.session.graphs;
        for nth in 0..count {
            let sum = self.sifted[nth % BATCH];
            let index = sum.steps() as usize - 1;
            let (step, next) = (steps[index], steps.get(index + 1).copied().unwrap_or(Step::filler(0)));
            let (source, target) = (self.blocks[step.edge() / 2], self.facts(next));
            let at = graphs.origin(step.site()) + source.offset.wrapping_add(source.at.into());
            let to = graphs.origin(next.site()) + target.offset;
            let is_within = source.function == target.function;
            let may_escape =
                source.traits.contains(Traits::MAY_ESCAPE) & !(is_within | target.traits.contains(Traits::IS_OPEN));
            // A call to the next instruction only fetches its own address.
            let is_odd = may_escape | (at == to) | next.as_filler().is_some();
            let straddles = source.traits.contains(Traits::STRADDLES);
            let way = select_unpredictable(is_odd, Way::Other, source.way);
            self.found.push(Crossing {
                at,
                to,
                index: first + index as u32,
                instructions: instructions.wrapping_add(sum.instructions()),
                branches: branches + sum.branches(),
                function: source.function,
                next: target.landing(),
                way: select_unpredictable(step.taken() | straddles, way, Way::Onward),
                loops: step.taken() & source.traits.contains(Traits::LOOPS),
                straddles,
            });
        }
    }

    #[inline(always)]
    fn facts(&mut self, step: Step) -> Facts {
        let facts = self.blocks[step.edge() / 2];
        if facts.traits.contains(Traits::SEEN) { facts } else { self.look_at_block(step) }
    }

    #[inline(never)]
    fn look_at_edges(&mut self, steps: &[Step]) {
        for &step in steps {
            if self.edges[step.edge()] == UNSEEN_EDGE {
                let instructions = self.session.graphs.node(step.site()).shape().instructions();
                self.edges[step.edge()] = (instructions - 1) | if self.stays(step) { 0 } else { CROSSES };
            }
        }
    }

    /// Whether an edge always leads on within its function, and not to the entry.
    fn stays(&mut self, step: Step) -> bool {
        let (graphs, site, facts) = (&self.session.graphs, step.site(), self.facts(step));
        let shape = graphs.node(site).shape();
        if facts.traits.contains(Traits::STRADDLES) || step.taken() && !(shape.is_direct() && shape.is(Kind::Jump)) {
            return false;
        }
        let start = self.session.locate_block(site);
        let offset = start.offset + (graphs.destination(site, step.taken()) - graphs.start(site));
        let target = Spot::at(self.session, Some(Location { offset, ..start }));
        graphs.region(site).offsets.contains(&offset)
            && Function::of(&target) == self.functions()[facts.function as usize]
            && !target.is_entry()
    }

    #[inline(never)]
    fn look_at_block(&mut self, step: Step) -> Facts {
        if step.as_filler().is_some() {
            return Facts::UNSEEN;
        }
        let session = self.session;
        let (block, start) = (session.graphs.block(step.site()), session.locate_block(step.site()));
        let spot = |distance| Spot::at(session, Some(Location { offset: start.offset + distance, ..start }));
        let first = spot(0);
        let straddles = block.last() >= first.extent(session)
            && block.instructions().any(|(distance, _)| Function::of(&spot(distance)) != Function::of(&first));
        let is_jump = block.shape.is(Kind::Jump) || block.shape.is(Kind::RegisterJump);
        let way = match block.shape.flags() {
            _ if straddles => Way::Other,
            _ if is_jump => Way::Jump,
            flags if flags == Flags::BRANCH | Flags::CALL => Way::Call,
            flags if flags == Flags::BRANCH | Flags::RETURN => Way::Return,
            _ => Way::Other,
        };
        let mut traits = Traits::SEEN;
        traits.set(Traits::ENTERS, first.is_entry() && !straddles);
        traits.set(Traits::STRADDLES, straddles);
        traits.set(Traits::LOOPS, !straddles && loops_to_entry(session, step.site().step(true), &first));
        traits.set(Traits::MAY_ESCAPE, is_jump && !block.shape.is_direct());
        traits.set(Traits::IS_OPEN, first.is_entry() || first.symbol.is_none());
        let at = if way == Way::Call { block.shape.size() } else { block.last() as u8 };
        self.blocks[step.edge() / 2] = Facts { offset: block.offset.0, function: self.number(&first), at, way, traits };
        self.blocks[step.edge() / 2]
    }
}

/// Returns how many sums it has left in `sifted`, one for each step that crosses; the sum of all; and the highest byte.
#[inline(never)]
fn sift(edges: &[u8], steps: &[Step], sifted: &mut [Sum; BATCH]) -> (usize, Sum, u8) {
    let (mut count, mut sum, mut highest) = (0, Sum(0), 0);
    for &step in steps {
        let edge = edges[step.edge()];
        sum = sum.after(step, edge);
        sifted[count % BATCH] = sum;
        count += usize::from(edge / CROSSES);
        highest = highest.max(edge);
    }
    (count, sum, highest)
}

/// Whether a step jumps to the entry of the function that holds `spot`.
pub(super) fn loops_to_entry(session: &Session, step: Step, spot: &Spot<'_>) -> bool {
    let (graphs, block) = (&session.graphs, session.graphs.block(step.site()));
    let target = || block.offset + (graphs.destination(step.site(), true) - block.address);
    step.taken()
        && block.shape.is_direct()
        && !block.shape.flags().contains(Flags::CALL)
        && spot.symbol.is_some_and(|symbol| symbol.start == target())
        && Function::of(spot).spot(session).is_entry()
}

#[cfg(test)]
#[test]
fn hot_types_stay_small() {
    assert_eq!((size_of::<Facts>(), size_of::<Crossing>()), (16, 40));
}
