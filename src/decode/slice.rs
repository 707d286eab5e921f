//! A bounded, consecutive part of the merged flow.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::merge::{Cut, Part};
use super::{Path, Stretch};

pub enum Entry<'a> {
    Flow(Stretch<'a>),
    /// The sideband record with this index.
    Record(usize),
}

pub struct Slice {
    /// Slices are numbered from zero, without holes.
    pub number: u64,
    parts: Vec<Part>,
    /// Stretches of one part that no other part's come between, in order.
    runs: Vec<(u32, Range<u32>)>,
}

impl Slice {
    pub(super) fn new(Cut { number, parts }: Cut) -> Slice {
        // A key and the index of a part in one number, which is quicker to compare. Parts are in order of queue.
        let key = |index: usize, mark: usize| u128::from(parts[index].path.marks[mark].order) << 64 | index as u128;
        let mut next: Vec<usize> = parts.iter().map(|part| part.marks.start).collect();
        let unfinished = (0..parts.len()).filter(|index| !parts[*index].marks.is_empty());
        let mut heap: BinaryHeap<_> = unfinished.map(|index| Reverse(key(index, next[index]))).collect();
        let mut runs = Vec::new();
        let mut earliest = heap.pop();
        while let Some(Reverse(index)) = earliest {
            let index = index as u64 as usize;
            let (start, last) = (next[index], parts[index].marks.end);
            let rival = heap.peek().map_or(u128::MAX, |rival| rival.0);
            let end = (start + 1..last).find(|mark| key(index, *mark) > rival).unwrap_or(last);
            runs.push((index as u32, start as u32..end as u32));
            next[index] = end;
            earliest = match end < last {
                true => heap.peek_mut().map(|mut rival| std::mem::replace(&mut *rival, Reverse(key(index, end)))),
                false => heap.pop(),
            };
        }
        Slice { number, parts, runs }
    }

    /// In order of time.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut marks = self.marks();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let (path, mark) = marks.next()?;
                Some(if path.stream.is_some() {
                    Entry::Flow(path.stretch(mark))
                } else {
                    Entry::Record(path.record(mark))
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
        self.runs.iter().flat_map(|(part, marks)| {
            let path = &*self.parts[*part as usize].path;
            marks.clone().map(move |mark| (path, mark as usize))
        })
    }
}
