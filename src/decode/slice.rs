//! A bounded, consecutive part of the merged flow.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::Stretch;
use super::merge::{Cut, Part};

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
    runs: Vec<(usize, Range<usize>)>,
}

impl Slice {
    pub(super) fn new(Cut { number, parts }: Cut) -> Slice {
        let head = |index: usize, mark: usize| {
            let part = &parts[index];
            (mark < part.marks.end).then(|| Reverse(((part.path.marks[mark].order, part.queue), index, mark)))
        };
        let mut heap: BinaryHeap<_> =
            (0..parts.len()).filter_map(|index| head(index, parts[index].marks.start)).collect();
        let mut runs = Vec::new();
        while let Some(Reverse((_, index, start))) = heap.pop() {
            let part = &parts[index];
            let rest = &part.path.marks[start..part.marks.end];
            let count = match heap.peek() {
                Some(Reverse((next, ..))) => rest.iter().take_while(|mark| (mark.order, part.queue) < *next).count(),
                None => rest.len(),
            };
            runs.push((index, start..start + count));
            heap.extend(head(index, start + count));
        }
        Slice { number, parts, runs }
    }

    /// In order of time.
    #[inline]
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        self.runs.iter().flat_map(|(part, marks)| {
            let path = &*self.parts[*part].path;
            marks.clone().map(|mark| match path.stream {
                Some(_) => Entry::Flow(path.stretch(mark)),
                None => Entry::Record(path.record(mark)),
            })
        })
    }

    /// The entries that are flow.
    #[inline]
    pub fn stretches(&self) -> impl DoubleEndedIterator<Item = Stretch<'_>> {
        self.entries().filter_map(|entry| if let Entry::Flow(stretch) = entry { Some(stretch) } else { None })
    }
}
