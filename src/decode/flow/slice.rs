//! A bounded, consecutive part of the merged flow.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use crate::decode::schedule::merge::{Cut, PathPart};
use crate::decode::{Excerpt, Path, Session, Stretch};

/// What comes next in a slice.
pub enum SliceEntry<'a> {
    Flow(Stretch<'a>),
    /// The sideband record with this index.
    Record(usize),
}

/// The stretches and records of all streams between two times, in order.
pub struct Slice {
    /// Slices are numbered from zero, without holes.
    pub number: u64,
    parts: Vec<PathPart>,
    /// The index of a part and of a mark in its path, for each entry in order.
    marks: Vec<(u32, u32)>,
}

/// With no more parts than this, comparing them all is quicker than a heap.
const FEW_PARTS: usize = 4;
const NO_MORE: u64 = u64::MAX;

/// Of parts that have the same, the one of the first queue goes first.
#[inline(always)]
fn order(part: &PathPart, mark: usize) -> u64 {
    if mark < part.marks.end { part.path.marks[mark].order.min(NO_MORE - 1) } else { NO_MORE }
}

/// Which part comes next cannot be predicted where every branch has a time, so it is chosen without a branch.
fn interleave_few(parts: &[PathPart], marks: &mut Vec<(u32, u32)>, count: usize) {
    let mut next: [usize; FEW_PARTS] = std::array::from_fn(|index| parts.get(index).map_or(0, |part| part.marks.start));
    let mut orders: [u64; FEW_PARTS] =
        std::array::from_fn(|index| parts.get(index).map_or(NO_MORE, |part| order(part, next[index])));
    let earlier = |one: (u64, usize), other: (u64, usize)| select_unpredictable(other.0 < one.0, other, one);
    marks.extend((0..count).map(|_| {
        let (_, index) = earlier(earlier((orders[0], 0), (orders[1], 1)), earlier((orders[2], 2), (orders[3], 3)));
        next[index] += 1;
        orders[index] = order(&parts[index], next[index]);
        (index as u32, next[index] as u32 - 1)
    }));
}

fn interleave_many(parts: &[PathPart], marks: &mut Vec<(u32, u32)>) {
    let key = |index: usize, mark: usize| Reverse((order(&parts[index], mark), index as u32, mark as u32));
    let mut heap: BinaryHeap<_> = (0..parts.len()).map(|index| key(index, parts[index].marks.start)).collect();
    while let Some(mut earliest) = heap.peek_mut().filter(|earliest| earliest.0.0 != NO_MORE) {
        let Reverse((_, index, mark)) = *earliest;
        marks.push((index, mark));
        *earliest = key(index as usize, mark as usize + 1);
    }
}

impl Slice {
    pub fn new(Cut { number, parts }: Cut) -> Slice {
        let count = parts.iter().map(|part| part.marks.len()).sum();
        let mut marks = Vec::with_capacity(count);
        if parts.len() <= FEW_PARTS {
            interleave_few(&parts, &mut marks, count);
        } else {
            interleave_many(&parts, &mut marks);
        }
        Slice { number, parts, marks }
    }

    /// What it has of an excerpt. `seen` counts the thread's instructions from slice to slice.
    pub fn within(&self, session: &Session, excerpt: &Excerpt, seen: &mut u64) -> Slice {
        let (mut parts, Range { start, end }) = (Vec::new(), excerpt.instructions.clone());
        for (part, mark) in self.marks.iter().map(|&(part, mark)| (&self.parts[part as usize], mark as usize)) {
            let (before, is_inside) = (*seen, start < *seen && *seen < end);
            let Some(stretch) = part.path.stream.map(|_| part.path.stretch(mark)) else {
                parts.extend(is_inside.then(|| PathPart { path: Arc::clone(&part.path), marks: mark..mark + 1 }));
                continue;
            };
            if excerpt.owns(session, &stretch) {
                *seen += stretch.instructions;
                if start < *seen && before < end {
                    let path =
                        part.path.excerpt(mark, start.saturating_sub(before)..end - before, is_inside, &session.graphs);
                    parts.push(PathPart { path: Arc::new(path), marks: 0..1 });
                }
            }
        }
        let marks = parts.iter().zip(0..).map(|(part, index)| (index, part.marks.start as u32)).collect();
        Slice { number: self.number, parts, marks }
    }

    /// In order of time.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = SliceEntry<'_>> {
        let mut marks = self.marks();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let (path, mark) = marks.next()?;
                Some(if path.stream.is_some() {
                    SliceEntry::Flow(path.stretch(mark))
                } else {
                    SliceEntry::Record(path.record(mark))
                })
            },
        )
    }

    /// The entries that are flow.
    #[inline]
    pub fn stretches(&self) -> impl Iterator<Item = Stretch<'_>> {
        let mut marks = self.marks();
        std::iter::from_fn(
            #[inline(always)]
            move || marks.find(|(path, _)| path.stream.is_some()).map(|(path, mark)| path.stretch(mark)),
        )
    }

    pub fn stretches_backwards(&self) -> impl Iterator<Item = Stretch<'_>> {
        self.marks().rev().filter(|(path, _)| path.stream.is_some()).map(|(path, mark)| path.stretch(mark))
    }

    /// Stretches are made of these last, since passing them through adapters would copy them through memory.
    #[inline]
    fn marks(&self) -> impl DoubleEndedIterator<Item = (&Path, usize)> {
        self.marks.iter().map(|&(part, mark)| (&*self.parts[part as usize].path, mark as usize))
    }
}
