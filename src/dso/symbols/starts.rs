//! A search among sorted offsets that touches a few cache lines, however many there are.

use unspool_flow::Offset;

/// About how many offsets share a bucket if they are spread evenly.
const PER_BUCKET: usize = 4;

/// Offsets in order, and for each equal part of their span how many lie before it.
#[derive(Default)]
pub struct SortedStarts {
    pub all: Vec<Offset>,
    shift: u32,
    before: Vec<usize>,
}

impl SortedStarts {
    pub fn new(all: Vec<Offset>) -> SortedStarts {
        let (Some(&first), Some(&last)) = (all.first(), all.last()) else { return SortedStarts::default() };
        let shift = ((last - first) / all.len().div_ceil(PER_BUCKET) as u64).max(1).ilog2();
        let mut before = Vec::new();
        for (index, &start) in all.iter().enumerate() {
            before.resize(((start - first) >> shift) as usize + 1, index);
        }
        SortedStarts { all, shift, before }
    }

    /// How many are no greater than `offset`.
    #[inline]
    pub fn count_up_to(&self, offset: Offset) -> usize {
        let Some(distance) = self.all.first().and_then(|first| offset.0.checked_sub(first.0)) else { return 0 };
        let bound = |bucket: u64| self.before.get(bucket as usize).copied().unwrap_or(self.all.len());
        let (low, high) = (bound(distance >> self.shift), bound((distance >> self.shift).saturating_add(1)));
        low + self.all[low..high].partition_point(|start| *start <= offset)
    }
}

#[cfg(test)]
#[test]
fn it_counts_as_a_plain_search_does() {
    let uneven = (0..300).map(|index| index * index / 7 + 5).collect();
    for all in [vec![], vec![0], vec![3, 3, 9], vec![0, 1, u64::MAX], uneven] {
        let starts = SortedStarts::new(all.iter().copied().map(Offset).collect());
        for offset in (0..14_000).chain([u64::MAX - 1, u64::MAX]) {
            assert_eq!(starts.count_up_to(Offset(offset)), all.partition_point(|start| *start <= offset));
        }
    }
}
