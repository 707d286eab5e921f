//! One worker's counts: an increment for each step, and a hash table for what that cannot hold.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Event, Flags, Kind, Note, Step};

use super::{BlockCount, BranchCount, EdgeCounts};
use crate::analysis::functions::FactReader;
use crate::analysis::group::GroupSorter;
use crate::analysis::{Filter, Function, Group, Grouping, Resolver};
use crate::decode::{Session, Stretch, Task};
use crate::machine::Location;

/// How often an edge was followed by the block that followed it first.
#[derive(Clone, Copy, Default)]
struct EdgeSlot {
    /// See [`successor`]. Zero if the slot is free.
    successor: u32,
    /// A full slot passes further counts to the hash table.
    count: u32,
}

const NOT_TAKEN: u32 = 2;

/// Names what followed a step: an odd number for each block, or [`NOT_TAKEN`].
#[inline]
fn successor(step: Step, next: Step) -> u32 {
    std::hint::select_unpredictable(step.taken(), next.edge() as u32 | 1, NOT_TAKEN)
}

/// A step, at any of its load addresses, and the one after it.
#[derive(Clone, Copy)]
pub struct Pair {
    pub step: Step,
    pub next: Step,
    pub count: u64,
}

#[derive(Default)]
pub struct EdgeSums {
    /// By edge and successor.
    pairs: FxHashMap<(u32, u32), Pair>,
    /// Branches whose target is known by its address only.
    branches: FxHashMap<(Option<Location>, Option<Location>, Flags), u64>,
    gaps: FxHashMap<Location, u64>,
}

impl EdgeSums {
    #[inline]
    pub fn add(&mut self, pair: Pair) {
        let key = (pair.step.edge() as u32, successor(pair.step, pair.next));
        self.pairs.entry(key).or_insert(Pair { count: 0, ..pair }).count += pair.count;
    }

    /// Adds a taken step whose target is known by its address only.
    pub fn add_by_address(&mut self, resolver: &mut Resolver<'_>, stretch: &Stretch<'_>, step: Step, next: Step) {
        self.add_exit(resolver, stretch.task, step, stretch.address(next, &resolver.session.graphs), 1);
    }

    /// The same, `count` times over.
    pub fn add_exit(&mut self, resolver: &mut Resolver<'_>, task: Task, step: Step, to: Address, count: u64) {
        let (from, flags) = exit_of(resolver.session, step);
        *self.branches.entry((Some(from), resolver.resolve(task, to).location, flags)).or_default() += count;
        self.add(Pair { step: step.site().step(false), next: step, count });
    }

    /// Adds a branch that an event reported, by its source and its target.
    pub fn add_branch(
        &mut self,
        resolver: &mut Resolver<'_>,
        task: Task,
        ends: [Address; 2],
        flags: Flags,
        count: u64,
    ) {
        let [from, to] = ends.map(|address| resolver.resolve(task, address).location);
        let modes = Flags::IN_TX | Flags::INTERRUPTS_OFF | Flags::INTERRUPTS_TOGGLED;
        *self.branches.entry((from, to, flags - modes)).or_default() += count;
    }

    pub fn add_gap(&mut self, resolver: &mut Resolver<'_>, task: Task, address: Address, count: u64) {
        resolver.resolve(task, address).location.into_iter().for_each(|at| *self.gaps.entry(at).or_default() += count);
    }

    pub fn merge(&mut self, more: EdgeSums) {
        more.pairs.into_values().for_each(|pair| self.add(pair));
        more.branches.into_iter().for_each(|(key, count)| *self.branches.entry(key).or_default() += count);
        more.gaps.into_iter().for_each(|(at, count)| *self.gaps.entry(at).or_default() += count);
    }

    pub fn finish(self, session: &Session, mut pairs: Vec<Pair>) -> EdgeCounts {
        let mut counts = EdgeCounts::default();
        pairs.extend(self.pairs.into_values());
        pairs.retain(|pair| pair.step.as_filler().is_none());
        pairs.sort_unstable_by_key(|pair| pair.step.edge());
        pairs
            .chunk_by(|one, other| one.step.edge() / 2 == other.step.edge() / 2)
            .for_each(|pairs| add_block(session, &mut counts, pairs));
        for ((from, to, flags), count) in self.branches.into_iter().filter(|((.., flags), _)| !flags.is_empty()) {
            counts.add_branch(BranchCount { from, to, flags, count });
        }
        for (at, count) in self.gaps {
            counts.files.entry(at.dso).or_default().gaps.insert(at.offset, count);
        }
        counts
    }
}

pub struct EdgeCounter<'a> {
    session: &'a Session,
    sorter: GroupSorter<'a>,
    resolver: Resolver<'a>,
    skips_returns: bool,
    skips_preempted: bool,
    /// By edge.
    slots: Vec<EdgeSlot>,
    /// Those that have a slot.
    holders: Vec<(Step, Step)>,
    /// Whose counts `slots` and `sums` hold.
    group: Group<'a>,
    sums: EdgeSums,
    others: FxHashMap<Group<'a>, EdgeSums>,
}

impl<'a> EdgeCounter<'a> {
    pub fn new(session: &'a Session, filter: &Filter, grouping: Grouping) -> EdgeCounter<'a> {
        let (slots, holders, group, sums, others) = Default::default();
        let (sorter, resolver) = (GroupSorter::new(session, filter, grouping), Resolver::new(session));
        EdgeCounter {
            session,
            sorter,
            resolver,
            skips_returns: false,
            skips_preempted: false,
            slots,
            holders,
            group,
            sums,
            others,
        }
    }

    /// Counts returns as if they were not taken, which is much quicker where functions have many callers.
    pub fn without_returns(self) -> EdgeCounter<'a> {
        EdgeCounter { skips_returns: true, ..self }
    }

    /// See [`EdgeCounts::as_sampled`].
    pub fn skipping_preempted(self, skips_preempted: bool) -> EdgeCounter<'a> {
        EdgeCounter { skips_preempted, ..self }
    }

    pub fn add<'s>(&mut self, stretches: impl Iterator<Item = Stretch<'s>>) {
        self.slots.resize(self.session.graphs.edges(), EdgeSlot::default());
        for stretch in stretches {
            if self.sorter.turns_to(&stretch)
                && let Some(group) = self.sorter.group().filter(|group| *group != self.group)
            {
                self.empty_slots();
                let sums = std::mem::replace(&mut self.sums, self.others.remove(&group).unwrap_or_default());
                self.others.insert(std::mem::replace(&mut self.group, group), sums);
            }
            if self.sorter.admits(&stretch) {
                self.add_event(&stretch);
                if self.skips_returns {
                    self.add_steps(&stretch, |step| step.site().step(step.taken() & !step.ends_in_return()));
                } else {
                    self.add_steps(&stretch, |step| step);
                }
            }
        }
    }

    #[inline]
    fn add_steps(&mut self, stretch: &Stretch<'_>, adjust: impl Fn(Step) -> Step) {
        let (steps, exits) = (stretch.steps_on(), stretch.exits().len());
        let mut done = 0;
        while done < exits {
            done += add_usual(&mut self.slots, &steps[done..steps.len().min(exits + 1)], &adjust);
            if done < exits {
                let step = adjust(steps[done]);
                self.add_rare(stretch, step, steps.get(done + 1).copied().unwrap_or(step));
                done += 1;
            }
        }
    }

    #[inline(never)]
    fn add_rare(&mut self, stretch: &Stretch<'_>, step: Step, next: Step) {
        let slot = &mut self.slots[step.edge()];
        if step.taken() && next.as_filler().is_some() {
            self.sums.add_by_address(&mut self.resolver, stretch, step, next);
        } else if slot.successor == successor(step, next) && slot.count != u32::MAX {
            slot.count += 1;
        } else if slot.successor == 0 {
            *slot = EdgeSlot { successor: successor(step, next), count: 1 };
            self.holders.push((step, next));
        } else {
            self.sums.add(Pair { step, next, count: 1 });
        }
    }

    #[inline]
    fn add_event(&mut self, stretch: &Stretch<'_>) {
        match stretch.event {
            Some(Event::Note(_, Note::Preempted(_))) if self.skips_preempted => {}
            Some(Event::Branch(branch) | Event::Note(_, Note::Preempted(branch))) => {
                self.sums.add_branch(&mut self.resolver, stretch.task, [branch.from, branch.to], branch.flags, 1);
            }
            Some(Event::Gap(gap)) => self.sums.add_gap(&mut self.resolver, stretch.task, gap.address, 1),
            _ => {}
        }
    }

    fn empty_slots(&mut self) {
        for (step, next) in self.holders.drain(..) {
            let count = std::mem::take(&mut self.slots[step.edge()]).count.into();
            self.sums.add(Pair { step, next, count });
        }
    }

    /// Edges have the same numbers for all workers.
    pub fn merge(mut self, mut other: EdgeCounter<'a>) -> EdgeCounter<'a> {
        self.slots.resize(self.session.graphs.edges(), EdgeSlot::default());
        if other.group == self.group {
            other.holders.retain(|&(step, next)| {
                let (ours, theirs) = (&mut self.slots[step.edge()], other.slots[step.edge()]);
                let fits = ours.successor == 0 || ours.successor == theirs.successor;
                let Some(count) = ours.count.checked_add(theirs.count).filter(|_| fits) else { return true };
                self.holders.extend((ours.successor == 0).then_some((step, next)));
                *ours = EdgeSlot { count, ..theirs };
                false
            });
        }
        other.empty_slots();
        other.others.insert(other.group, other.sums);
        for (group, more) in other.others {
            let sums = if group == self.group { &mut self.sums } else { self.others.entry(group).or_default() };
            sums.merge(more);
        }
        self
    }

    /// The counts of these functions, and of the branches to them. It must have only one group.
    pub fn around(mut self, functions: &[Function]) -> EdgeCounts {
        let (session, mut facts) = (self.session, FactReader::new(self.session));
        let is_wanted = Vec::from_iter(
            (0..session.facts.functions()).map(|number| functions.contains(&Function::numbered(session, number))),
        );
        let mut is_near = |step: Step| {
            let facts = step.as_filler().is_none().then(|| facts.place(step));
            facts.is_some_and(|facts| facts.straddles() || is_wanted.get(facts.function().index()) == Some(&true))
        };
        self.holders.retain(|&(step, next)| is_near(step) || is_near(next));
        self.sums.pairs.retain(|_, pair| is_near(pair.step) || is_near(pair.next));
        self.finish().pop_first().unwrap_or_default().1.settle(session, &Filter::default())
    }

    /// The counts of each group in which anything ran, out of order.
    pub fn finish(mut self) -> BTreeMap<Group<'a>, EdgeCounts> {
        let held = |&(step, next): &(Step, Step)| Pair { step, next, count: self.slots[step.edge()].count.into() };
        let mut groups =
            BTreeMap::from([(self.group, self.sums.finish(self.session, self.holders.iter().map(held).collect()))]);
        groups.extend(self.others.drain().map(|(group, sums)| (group, sums.finish(self.session, Vec::new()))));
        groups.retain(|_, counts| !counts.files.is_empty());
        groups
    }
}

/// Counts each step but the last that is followed as its slot says, up to the first that is not. Returns how many.
#[inline(never)]
fn add_usual(slots: &mut [EdgeSlot], steps: &[Step], adjust: impl Fn(Step) -> Step) -> usize {
    let mut is_counted = |step: Step, next: Step| {
        let slot = &mut slots[step.edge()];
        let is_usual = slot.successor == successor(step, next) && slot.count != u32::MAX;
        if is_usual {
            slot.count += 1;
        }
        is_usual
    };
    steps.windows(2).take_while(|pair| is_counted(adjust(pair[0]), pair[1])).count()
}

/// `pairs` are all the ways out of one block.
fn add_block(session: &Session, counts: &mut EdgeCounts, pairs: &[Pair]) {
    let (graphs, site, (from, flags)) = (&session.graphs, pairs[0].step.site(), exit_of(session, pairs[0].step));
    let count = pairs.iter().map(|pair| pair.count).sum();
    let block = BlockCount { block: graphs.block(site), isa: graphs.region(site).isa, count };
    counts.files.entry(from.dso).or_default().blocks.push(block);
    for &Pair { next, count, .. } in pairs.iter().filter(|pair| pair.step.taken() && !flags.is_empty()) {
        counts.add_branch(BranchCount { from: Some(from), to: Some(session.locate_block(next.site())), flags, count });
    }
}

/// Where the last instruction of a step lies, and what kind of branch it is, if any.
fn exit_of(session: &Session, step: Step) -> (Location, Flags) {
    let (block, start) = (session.graphs.block(step.site()), session.locate_block(step.site()));
    let flags = if block.shape.is(Kind::RegisterJump) { Flags::BRANCH } else { block.shape.flags() };
    (Location { offset: start.offset + block.last(), ..start }, flags)
}
