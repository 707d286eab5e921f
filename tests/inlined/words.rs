//! Counts and sorts words with iterators and closures, nearly all of which are inlined.

use std::collections::BTreeMap;
use std::hint::black_box;

/// A linear congruential generator.
struct Random(u32);

impl Random {
    fn below(&mut self, limit: u32) -> u32 {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.0 >> 8) % limit
    }
}

fn make_word(random: &mut Random) -> String {
    (0..=random.below(3)).map(|_| char::from(b'a' + random.below(4) as u8)).collect()
}

fn main() {
    let (mut random, mut counts) = (Random(black_box(1)), BTreeMap::<String, u64>::new());
    for _ in 0..200 {
        *counts.entry(make_word(&mut random)).or_default() += 1;
    }
    let mut ranked: Vec<_> = counts.into_iter().collect();
    ranked.sort_by_key(|(word, count)| (*count, word.len()));
    black_box(ranked.iter().filter(|(word, _)| word.contains('a')).map(|(_, count)| count).sum::<u64>());
}
