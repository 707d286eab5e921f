//! Adds up a batch of steps, and notes the sum so far at each that crosses, with one addition a step.

use std::sync::atomic::Ordering;

use unspool_flow::Step;

use super::FactReader;
use crate::decode::room_at;

/// Few enough that no field of a sum overflows: a step has at most 128 instructions.
pub const BATCH: usize = 255;
const TAKEN: u32 = 1 << 15;
const CROSSES: u32 = 1 << 23;
/// It carries into the upper half of a sum, which so counts the edges that are known.
const SEEN: u32 = 1 << 31;

/// What a batch has up to and including one of its steps, and the index of that.
#[derive(Clone, Copy)]
pub struct BatchSum(u32, u32);

impl BatchSum {
    #[inline(always)]
    pub fn instructions(self) -> u32 {
        self.0 % TAKEN
    }

    #[inline(always)]
    pub fn branches(self) -> u32 {
        self.0 % CROSSES / TAKEN
    }

    #[inline(always)]
    pub fn index(self) -> u32 {
        self.1
    }
}

/// Picks the steps that cross out of a batch, by the word that the table of facts has for each edge.
pub struct EdgeFilter {
    crossing: Box<[BatchSum; BATCH + 1]>,
    count: usize,
    /// No step of the slice has a greater edge.
    pub edges: usize,
}

impl EdgeFilter {
    pub fn new() -> EdgeFilter {
        EdgeFilter { crossing: Box::new([BatchSum(0, 0); _]), count: 0, edges: 0 }
    }

    /// The sums at the steps of the last batch that cross.
    #[inline]
    pub fn crossing(&self) -> &[BatchSum] {
        &self.crossing[..self.count]
    }

    /// Returns the sum of the whole batch.
    #[inline]
    pub fn filter(&mut self, batch: &[Step], facts: &mut FactReader<'_>) -> BatchSum {
        let (table, edges) = (&facts.session.facts, self.edges);
        let mut add_up = || match table.edges.quick_reader(edges) {
            Some(word) => add_up(move |edge| word(edge).load(Ordering::Relaxed), batch, &mut self.crossing),
            None => {
                let word = |edge| table.edges.get(edge).map_or(0, |word| word.load(Ordering::Relaxed));
                add_up(word, batch, &mut self.crossing)
            }
        };
        let mut sum = add_up();
        if sum / u64::from(SEEN) != batch.len() as u64 {
            for &step in batch {
                let word = room_at(&table.edges, step.edge());
                if word.load(Ordering::Relaxed) == 0 {
                    word.store(word_of(step, facts), Ordering::Relaxed);
                }
            }
            sum = add_up();
        }
        self.count = (sum as u32 % SEEN / CROSSES) as usize;
        BatchSum(sum as u32, 0)
    }
}

#[inline(never)]
fn word_of(step: Step, facts: &mut FactReader<'_>) -> u32 {
    if step.as_filler().is_some() {
        return SEEN;
    }
    let instructions = u32::from(facts.block(step).instructions());
    SEEN + instructions + u32::from(step.taken()) * TAKEN + u32::from(facts.crosses(step)) * CROSSES
}

#[inline(never)]
fn add_up(word: impl Fn(usize) -> u32, batch: &[Step], crossing: &mut [BatchSum; BATCH + 1]) -> u64 {
    let (mut sum, mut index) = (0u64, 0);
    let mut add = |step: &Step| {
        let slot = &mut crossing[usize::from((sum / u64::from(CROSSES)) as u8)];
        sum += u64::from(word(step.edge()));
        *slot = BatchSum(sum as u32, index);
        index += 1;
    };
    let (fours, rest) = batch.as_chunks::<4>();
    fours.iter().for_each(|four| four.iter().for_each(&mut add));
    rest.iter().for_each(add);
    sum
}
