//! Seeded generators. Each simulator has its own mixer, and changing one changes all its recordings.

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// A Weyl sequence through a multiply-and-fold mixer, for the Intel PT simulator.
pub struct FoldMix(pub u64);

impl FoldMix {
    #[inline]
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_RATIO);
        let product = u128::from(self.0) * u128::from(self.0 ^ 0xd1b5_4a32_d192_ed03);
        product as u64 ^ (product >> 64) as u64
    }

    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.word()) * u128::from(bound)) >> 64) as u64
    }

    /// A point on average `mean` after `now`; never, if `mean` is 0.
    pub fn after(&mut self, now: u64, mean: u64) -> u64 {
        if mean == 0 { u64::MAX } else { now + 1 + self.below(2 * mean) }
    }
}

/// SplitMix64, for the CoreSight simulator.
pub struct SplitMix(pub u64);

impl SplitMix {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_RATIO);
        let mut mixed = self.0;
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    /// Uniform between a half and one and a half times `mean`; longer than any run, if `mean` is 0.
    pub fn around(&mut self, mean: u64) -> u64 {
        if mean == 0 { u64::MAX / 4 } else { mean / 2 + 1 + self.below(mean) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_mix_gives_the_reference_sequence() {
        let mut random = SplitMix(0);
        assert_eq!([(); 2].map(|()| random.below(u64::MAX)), [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn intervals_stay_in_their_ranges() {
        let (mut fold, mut split) = (FoldMix(1), SplitMix(1));
        for _ in 0..1000 {
            assert!((101..=120).contains(&fold.after(100, 10)));
            assert!((6..=15).contains(&split.around(10)));
        }
    }
}
