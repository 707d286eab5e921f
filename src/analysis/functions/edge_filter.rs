//! Adds up a batch of steps, and notes the sum so far at each that crosses, with one addition a step.

use unspool_flow::Step;

/// Few enough that no field of a sum overflows: a step has at most 128 instructions.
pub const BATCH: usize = 255;
const TAKEN: u32 = 1 << 15;
const CROSSES: u32 = 1 << 23;
/// It carries into the upper half, where no field is.
const UNSEEN: u32 = 1 << 31;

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

pub struct EdgeFilter {
    /// What each edge adds. Its length is a power of two, so that a mask can stand in for a check of the index.
    edges: Vec<u32>,
    sifted: Box<[BatchSum; BATCH + 1]>,
    count: usize,
}

impl EdgeFilter {
    pub fn new() -> EdgeFilter {
        // Fillers have edge 0, and add nothing.
        EdgeFilter { edges: vec![0], sifted: Box::new([BatchSum(0, 0); _]), count: 0 }
    }

    pub fn make_room(&mut self, edges: usize) {
        self.edges.resize(edges.next_power_of_two(), UNSEEN);
    }

    /// The sums at the steps of the last batch that cross.
    #[inline]
    pub fn sifted(&self) -> &[BatchSum] {
        &self.sifted[..self.count]
    }

    /// Returns the sum of all. `look` says how many instructions a new edge has, and whether it crosses.
    #[inline]
    pub fn sift(&mut self, batch: &[Step], mut look: impl FnMut(Step) -> (u8, bool)) -> BatchSum {
        let mut sum = add_up(&self.edges, batch, &mut self.sifted);
        if sum >= UNSEEN.into() {
            for &step in batch {
                if self.edges[step.edge()] == UNSEEN {
                    let (instructions, crosses) = look(step);
                    self.edges[step.edge()] =
                        u32::from(instructions) + u32::from(step.taken()) * TAKEN + u32::from(crosses) * CROSSES;
                }
            }
            sum = add_up(&self.edges, batch, &mut self.sifted);
        }
        self.count = (sum as u32 / CROSSES) as usize;
        BatchSum(sum as u32, 0)
    }
}

#[inline(never)]
fn add_up(edges: &[u32], batch: &[Step], sifted: &mut [BatchSum; BATCH + 1]) -> u64 {
    let Some(mask) = edges.len().checked_sub(1) else { return 0 };
    let (mut sum, mut index) = (0u64, 0);
    let mut add = |step: &Step| {
        let slot = &mut sifted[usize::from((sum / u64::from(CROSSES)) as u8)];
        sum += u64::from(edges[step.edge_within(mask)]);
        *slot = BatchSum(sum as u32, index);
        index += 1;
    };
    let (fours, rest) = batch.as_chunks::<4>();
    fours.iter().for_each(|four| four.iter().for_each(&mut add));
    rest.iter().for_each(add);
    sum
}
