//! The cache of what follows the start of a branch's line: the text of its source and its target.

use std::hint::select_unpredictable;
use std::ops::Range;

use unspool_flow::Step;

use crate::output::text::Text;

const SLOTS: Range<usize> = 1 << 12..1 << 21;
/// When the text of all tails outgrows this, it is dropped and rendered again.
const MOST_TEXT: usize = 40 << 20;
/// Entries start at cache lines.
const ALIGNMENT: usize = 64;
const KEY: usize = size_of::<u128>();
/// So many bytes can be read from anywhere in a tail. With its key they are three cache lines.
pub const PIECE: usize = 3 * ALIGNMENT - KEY;

/// A taken step, and the block that it leads to.
#[derive(Clone, Copy)]
pub struct Ends(pub Step, pub Step);

impl Ends {
    #[inline(always)]
    fn key(self) -> [u64; 2] {
        [self.0.key(), self.1.site().step(false).key()]
    }

    /// Jumps that were found one after the other get neighbouring slots.
    #[inline(always)]
    fn hash(self) -> u32 {
        let [from, to] = self.key();
        let scattered = from >> 32 ^ select_unpredictable(self.0.turns(), to << 8, 0);
        (from as u32).wrapping_add((scattered.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32)
    }
}

/// Where an entry lies: its key, and then its text. No line is printed for one without text.
#[derive(Clone, Copy, Default, PartialEq)]
struct Tail {
    start: u32,
    len: u32,
}

pub struct Tails {
    /// With open addressing. Its length is a power of two, and at most a quarter is in use.
    table: Vec<Tail>,
    /// The hash of each tail in `table`.
    all: Vec<(u32, Tail)>,
    /// It starts with a key that no branch has, for empty slots, and ends in [`PIECE`] spare bytes.
    entries: Vec<u8>,
}

impl Tails {
    pub fn new() -> Tails {
        // Only the pages that are written take memory, whereas growing would leave copies behind.
        let mut entries = Vec::with_capacity(MOST_TEXT + MOST_TEXT / 8);
        entries.resize(KEY + PIECE, 0);
        Tails { table: vec![Tail::default(); SLOTS.start], all: Vec::new(), entries }
    }

    /// The text of `ends` with at least [`PIECE`] more bytes, and its length, if that is in the first slot it may have.
    #[inline(always)]
    pub fn at_hand(&self, ends: Ends) -> Option<(&[u8], usize)> {
        self.confirm(*self.table.get(ends.hash() as usize & self.table.len().wrapping_sub(1))?, ends)
    }

    #[inline(always)]
    fn confirm(&self, tail: Tail, ends: Ends) -> Option<(&[u8], usize)> {
        let (entry, [from, to]) = (self.entries.get(tail.start as usize..)?, ends.key());
        let (words, _) = entry.get(..KEY + PIECE)?.as_chunks();
        let is_same = (u64::from_ne_bytes(words[0]) ^ from) | (u64::from_ne_bytes(words[1]) ^ to) == 0;
        is_same.then_some((&entry[KEY..], tail.len as usize))
    }

    /// The text of `ends`, which `render` appends if it is new. From now on it is [at hand](Self::at_hand).
    pub fn find(&mut self, ends: Ends, render: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        self.make_room();
        let slot = self.search(ends.hash(), |tail| self.confirm(tail, ends).is_some());
        if self.table[slot] == Tail::default() {
            self.table[slot] = self.append(ends, render);
        }
        // Both lie in one run of used slots, so either can still be found.
        let first = ends.hash() as usize & (self.table.len() - 1);
        self.table.swap(first, slot);
        let Tail { start, len } = self.table[first];
        &self.entries[start as usize + KEY..][..len as usize]
    }

    /// The slot that holds what is wanted, or else a free one.
    fn search(&self, hash: u32, is_wanted: impl Fn(Tail) -> bool) -> usize {
        let mask = self.table.len() - 1;
        let mut slot = hash as usize & mask;
        while self.table[slot] != Tail::default() && !is_wanted(self.table[slot]) {
            slot = (slot + 1) & mask;
        }
        slot
    }

    fn make_room(&mut self) {
        if self.entries.len() > MOST_TEXT || self.all.len() >= SLOTS.end / 4 {
            self.table.fill(Tail::default());
            self.all.clear();
            self.entries.truncate(KEY + PIECE);
        } else if self.all.len() >= self.table.len() / 4 {
            self.table = vec![Tail::default(); 2 * self.table.len()];
            for &(hash, tail) in &self.all {
                let slot = self.search(hash, |_| false);
                self.table[slot] = tail;
            }
        }
    }

    fn append(&mut self, ends: Ends, render: impl FnOnce(&mut Vec<u8>)) -> Tail {
        let end = self.entries.len() - PIECE;
        let start = end + self.entries[end..].as_ptr().align_offset(ALIGNMENT).min(ALIGNMENT);
        self.entries.truncate(start);
        self.entries.extend(ends.key().map(u64::to_ne_bytes).as_flattened());
        render(&mut self.entries);
        let tail = Tail { start: start as u32, len: (self.entries.len() - start - KEY) as u32 };
        self.entries.spaces(PIECE);
        self.all.push((ends.hash(), tail));
        tail
    }
}
