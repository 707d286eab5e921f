//! The cache of what follows the start of a branch's line: the text of its source and its target.
//!
//! All workers share it, so each tail is rendered and kept once. They read it without a lock: an entry is written
//! before the slot that leads to it, and neither changes afterwards. A table that fills up is replaced by a new one,
//! which each worker takes up at its next miss.

use std::cell::UnsafeCell;
use std::hint::select_unpredictable;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use unspool_flow::Step;

/// Enough that the branches of a small program seldom meet in a slot, which costs a mispredicted branch each time.
const FIRST_SLOTS: usize = 1 << 15;
pub const CACHE_LINE: usize = 64;
const KEY: usize = size_of::<u128>();
/// Shorter tails are padded to this, so that most can be copied in one piece. With its key it is three cache lines.
pub const PIECE: usize = 3 * CACHE_LINE - KEY;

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

/// A tail's hash in the low half, then its length, then the cache line at which its entry starts. Zero is a free slot,
/// since no entry starts at line zero. A tail whose length does not fit is not kept.
#[derive(Clone, Copy)]
struct TailSlot(u64);

impl TailSlot {
    const LONGEST: usize = (1 << 12) - 1;
    const MOST_LINES: usize = 1 << 20;

    #[inline(always)]
    fn len(self) -> usize {
        (self.0 >> 32) as usize & TailSlot::LONGEST
    }

    #[inline(always)]
    fn first_line(self) -> usize {
        (self.0 >> 44) as usize
    }
}

/// The bytes of an entry with this much text: its key, the text and padding.
#[inline(always)]
fn entry_size(len: usize) -> usize {
    (KEY + len.max(PIECE)).next_multiple_of(CACHE_LINE)
}

/// A part of the entries' memory.
#[repr(C, align(64))]
struct CacheLine(UnsafeCell<[u8; CACHE_LINE]>);

#[expect(unsafe_code, reason = "a hot path: a copy for each worker took gigabytes, and a lock is too slow")]
// SAFETY: a line is written once, under the writer's lock, and read only through a slot that is stored afterwards.
unsafe impl Sync for CacheLine {}

/// Finds entries by the ends of their branches.
struct TailTable {
    /// With open addressing. Its length is a power of two, and at most a quarter is in use.
    slots: Box<[AtomicU64]>,
    /// Only the pages that are written take memory.
    entries: Arc<[MaybeUninit<CacheLine>]>,
}

impl TailTable {
    fn new(slots: usize, entries: Arc<[MaybeUninit<CacheLine>]>) -> TailTable {
        TailTable { slots: (0..slots).map(|_| AtomicU64::new(0)).collect(), entries }
    }

    #[inline(always)]
    fn known(&self) -> KnownTails<'_> {
        KnownTails { slots: &self.slots, entries: &self.entries }
    }

    fn insert(&self, slot: u64) {
        let from_home = (slot as u32 as usize..).map(|index| &self.slots[index & (self.slots.len() - 1)]);
        for free in from_home.filter(|other| other.load(Ordering::Relaxed) == 0).take(1) {
            free.store(slot, Ordering::Release);
        }
    }
}

/// A table as the loop that copies lines keeps it, in registers.
#[derive(Clone, Copy)]
pub struct KnownTails<'a> {
    slots: &'a [AtomicU64],
    entries: &'a [MaybeUninit<CacheLine>],
}

/// The text of a tail, padded to [`PIECE`] and whole cache lines more.
pub struct PaddedTail<'a> {
    pub first_piece: &'a [u8; PIECE],
    pub text: &'a [u8],
    /// Without the padding.
    pub len: usize,
}

impl<'a> KnownTails<'a> {
    #[inline(always)]
    #[expect(unsafe_code, reason = "see `CacheLine`")]
    pub fn get(self, ends: Ends) -> Option<PaddedTail<'a>> {
        let (hash, [from, to]) = (ends.hash(), ends.key());
        let mut index = hash as usize;
        loop {
            let slot = TailSlot(self.slots.get(index & self.slots.len().wrapping_sub(1))?.load(Ordering::Acquire));
            if slot.0 == 0 {
                return None;
            }
            if slot.0 as u32 == hash {
                // SAFETY: `TailWriter::add` wrote all these bytes of `entries` before it stored the slot.
                let (key, first_piece, text) = unsafe {
                    let start = self.entries.as_ptr().add(slot.first_line()).cast::<[u64; 2]>();
                    let text = std::slice::from_raw_parts(start.add(1).cast(), entry_size(slot.len()) - KEY);
                    (*start, &*start.add(1).cast(), text)
                };
                if (key[0] ^ from) | (key[1] ^ to) == 0 {
                    return Some(PaddedTail { first_piece, text, len: slot.len() });
                }
            }
            index += 1;
        }
    }
}

/// The newest table, and how full it is.
struct TailWriter {
    table: Arc<TailTable>,
    count: usize,
    next_line: usize,
}

impl TailWriter {
    fn new(lines: usize) -> TailWriter {
        TailWriter {
            table: Arc::new(TailTable::new(FIRST_SLOTS, Arc::new_uninit_slice(lines))),
            count: 0,
            next_line: 1,
        }
    }

    /// `entry` is the key of `ends`, `len` bytes of text, and padding.
    #[expect(unsafe_code, reason = "see `CacheLine`")]
    fn add(&mut self, ends: Ends, entry: &[u8], len: usize) {
        let (lines, TailTable { slots, entries }) = (entry_size(len) / CACHE_LINE, &*self.table);
        if self.next_line + lines > entries.len() {
            *self = TailWriter::new(entries.len());
        } else if self.count >= slots.len() / 4 {
            let larger = TailTable::new(2 * slots.len(), entries.clone());
            let used = slots.iter().map(|slot| slot.load(Ordering::Relaxed)).filter(|slot| *slot != 0);
            used.for_each(|slot| larger.insert(slot));
            self.table = Arc::new(larger);
        }
        let (room, entry) = (&self.table.entries[self.next_line..][..lines], &entry[..lines * CACHE_LINE]);
        // SAFETY: `room` is as long as `entry` and made of cells, and no slot leads there yet.
        unsafe { std::ptr::copy_nonoverlapping(entry.as_ptr(), room.as_ptr().cast::<u8>().cast_mut(), entry.len()) };
        self.table.insert((self.next_line as u64) << 44 | (len as u64) << 32 | u64::from(ends.hash()));
        (self.count, self.next_line) = (self.count + 1, self.next_line + lines);
    }
}

/// The tails of one pass.
pub struct SharedTails(Mutex<TailWriter>);

impl SharedTails {
    /// When the tails outgrow `most_bytes`, they are dropped and rendered again.
    pub fn new(most_bytes: usize) -> SharedTails {
        let least = 2 * entry_size(TailSlot::LONGEST) / CACHE_LINE;
        SharedTails(Mutex::new(TailWriter::new((most_bytes / CACHE_LINE).clamp(least, TailSlot::MOST_LINES))))
    }
}

/// One worker's way to the shared tails. No line is printed for a tail without text.
pub struct Tails<'a> {
    shared: &'a SharedTails,
    table: Arc<TailTable>,
    entry: Vec<u8>,
}

impl<'a> Tails<'a> {
    pub fn new(shared: &'a SharedTails) -> Tails<'a> {
        Tails { shared, table: shared.0.lock().table.clone(), entry: Vec::new() }
    }

    pub fn known(&self) -> KnownTails<'_> {
        self.table.known()
    }

    /// The text of `ends`, which `render` appends if it is new.
    pub fn find(&mut self, ends: Ends, render: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        if self.known().get(ends).is_some() {
            return self.known().get(ends).map_or(&[], |tail| &tail.text[..tail.len]);
        }
        self.entry.clear();
        self.entry.extend(ends.key().map(u64::to_ne_bytes).as_flattened());
        render(&mut self.entry);
        let len = self.entry.len() - KEY;
        if len <= TailSlot::LONGEST {
            self.entry.resize(entry_size(len), 0);
            let mut writer = self.shared.0.lock();
            if writer.table.known().get(ends).is_none() {
                writer.add(ends, &self.entry, len);
            }
            if !Arc::ptr_eq(&self.table, &writer.table) {
                self.table = writer.table.clone();
            }
        }
        &self.entry[KEY..][..len]
    }
}

#[cfg(test)]
#[test]
fn workers_get_the_right_text_while_tables_grow_and_are_dropped() {
    let shared = SharedTails::new(2 << 20);
    let work = |_: &mut (), seed: &u32| {
        let mut tails = Tails::new(&shared);
        for number in (0..30_000u32).map(|round| round * seed % 12_000) {
            // The ends differ in their targets alone, or in their sources too.
            let ends = Ends(Step::filler(number / 2), Step::filler(number));
            let text = number.to_string().repeat(if number % 999 == 0 { 2000 } else { number as usize % 45 });
            assert_eq!(tails.find(ends, |out| out.extend(text.bytes())), text.as_bytes());
            let known = tails.known().get(ends).map(|tail| &tail.text[..tail.len]);
            assert_eq!(known, Some(text.as_bytes()).filter(|text| text.len() <= TailSlot::LONGEST));
        }
    };
    crate::threads::ThreadPool::new(3).map(&[1, 7, 11], || (), work);
}
