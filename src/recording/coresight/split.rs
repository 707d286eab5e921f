//! Splits formatted buffers by trace ID, in parallel and in flat memory.
//!
//! One pass counts the bytes of each source in each slice of a buffer. That gives every slice its first source and
//! its places in the output, so that a second pass can write the slices in any order.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;
use unspool_coresight::frames::{self, FRAME, Output};

use crate::recording::Bytes;
use crate::threads::ThreadPool;

const SLICE: usize = 256 << 10;
/// More trace than this goes to a temporary file.
const IN_MEMORY: usize = 4 << 20;
/// The others are padding, triggers and the like.
const SOURCE_IDS: Range<u8> = 1..0x70;

/// The trace of one source in one buffer, or in the part of it between two barriers.
pub(super) struct SourcePart {
    /// The index of the buffer.
    pub buffer: usize,
    /// Where in the buffer the frames start that it was taken from.
    pub offset: usize,
    pub trace_id: u8,
    pub bytes: Bytes,
}

/// Frames with no barrier among them.
#[derive(Default)]
struct FrameSlice {
    buffer: usize,
    range: Range<usize>,
    /// Whether it starts its buffer, or follows a barrier.
    restarts: bool,
    /// The source of the bytes before its first ID, and their number.
    inherited: (u8, usize),
    /// The other sources, in the order in which they appear, and their bytes.
    counts: Vec<(u8, usize)>,
    /// The index in `counts` of the source that it ends with.
    last: Option<usize>,
    /// For each source, its part and how far into that this slice's bytes go.
    places: Vec<(u8, usize, usize)>,
}

/// Counts bytes for a [`FrameSlice`].
struct ByteCounter<'a>(&'a mut FrameSlice, usize);

impl ByteCounter<'_> {
    fn settle(&mut self) {
        let ByteCounter(slice, count) = self;
        slice.last.map_or(&mut slice.inherited, |last| &mut slice.counts[last]).1 += std::mem::take(count);
    }
}

impl Output for ByteCounter<'_> {
    fn frame(&mut self, data: &[u8; FRAME - 1]) {
        self.1 += data.len();
    }

    fn byte(&mut self, _: u8) {
        self.1 += 1;
    }

    fn source(&mut self, id: u8) {
        self.settle();
        let counts = &mut self.0.counts;
        self.0.last = Some(counts.iter().position(|count| count.0 == id).unwrap_or_else(|| {
            counts.push((id, 0));
            counts.len() - 1
        }));
    }
}

/// Collects the bytes of each source. Those of the current one are kept out of the table.
struct ByteSorter {
    by_id: Vec<Vec<u8>>,
    id: u8,
    current: Vec<u8>,
}

impl Output for ByteSorter {
    fn frame(&mut self, data: &[u8; FRAME - 1]) {
        self.current.extend_from_slice(data);
    }

    fn byte(&mut self, byte: u8) {
        self.current.push(byte);
    }

    fn source(&mut self, id: u8) {
        std::mem::swap(&mut self.current, &mut self.by_id[usize::from(self.id)]);
        std::mem::swap(&mut self.current, &mut self.by_id[usize::from(id)]);
        self.id = id;
    }
}

enum PartStore {
    Memory(Mutex<Vec<u8>>),
    File(File),
}

impl PartStore {
    fn new(len: usize) -> io::Result<PartStore> {
        Ok(if len <= IN_MEMORY {
            PartStore::Memory(vec![0; len].into())
        } else {
            PartStore::File(tempfile::tempfile()?)
        })
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        match self {
            PartStore::File(file) => return file.write_all_at(bytes, offset as u64),
            PartStore::Memory(memory) => {
                memory.lock()[offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn finish(self) -> io::Result<Bytes> {
        match self {
            PartStore::File(file) => Bytes::map(&file),
            PartStore::Memory(memory) => Ok(memory.into_inner().into()),
        }
    }
}

/// The parts of each buffer in turn, in the order in which they start. None is empty.
pub(super) fn split(buffers: &[Bytes]) -> io::Result<Vec<SourcePart>> {
    let starts = |(index, buffer): (usize, &Bytes)| (0..buffer.len()).step_by(SLICE).map(move |start| (index, start));
    let starts: Vec<_> = buffers.iter().enumerate().flat_map(starts).collect();
    let total: usize = buffers.iter().map(|buffer| buffer.len()).sum();
    let threads = if total < SLICE { ThreadPool::new(1) } else { ThreadPool::installed() };
    let is_large = total > 16 * IN_MEMORY;

    let count = |_: &mut (), &(buffer, start): &(usize, usize)| {
        let slices = count(&buffers[buffer], buffer, start);
        is_large.then(|| buffers[buffer].release(start..start + SLICE));
        slices
    };
    let mut slices: Vec<FrameSlice> = threads.map(&starts, || (), count).into_iter().flatten().collect();
    let mut parts = lay_out(&mut slices);
    let mut end = 0;
    for (_, range) in &mut parts {
        *range = end..end + range.len();
        end = range.end;
    }

    let store = PartStore::new(end)?;
    let sorter = || ByteSorter { by_id: vec![Vec::new(); 128], id: 0, current: Vec::new() };
    let write = |sorter: &mut ByteSorter, slice: &FrameSlice| {
        sorter.source(slice.inherited.0);
        frames::unpack(&buffers[slice.buffer][slice.range.clone()], sorter);
        (total > IN_MEMORY).then(|| buffers[slice.buffer].release(slice.range.clone()));
        sorter.source(0);
        let written = slice.places.iter().try_for_each(|&(id, part, offset)| {
            let (bytes, range) = (&sorter.by_id[usize::from(id)], &parts[part].1);
            // They are more than were counted only if the file has changed since.
            store.write(range.start + offset, &bytes[..bytes.len().min(range.len() - offset)])
        });
        slice.counts.iter().chain([&slice.inherited]).for_each(|&(id, _)| sorter.by_id[usize::from(id)].clear());
        sorter.current.clear();
        written
    };
    threads.map(&slices, sorter, write).into_iter().collect::<io::Result<()>>()?;
    let bytes = store.finish()?;
    let part = |((buffer, offset, trace_id), range)| SourcePart { buffer, offset, trace_id, bytes: bytes.slice(range) };
    Ok(parts.into_iter().map(part).collect())
}

/// The slices that the `SLICE` bytes from `start` on fall into.
fn count(bytes: &[u8], buffer: usize, mut start: usize) -> Vec<FrameSlice> {
    let (end, mut restarts) = (bytes.len().min(start + SLICE), start == 0);
    let mut slices = Vec::new();
    loop {
        let mut slice = FrameSlice { buffer, restarts, ..FrameSlice::default() };
        let mut counter = ByteCounter(&mut slice, 0);
        let stop = start + frames::unpack(&bytes[start..end], &mut counter);
        counter.settle();
        if stop > start || restarts {
            // A run of barriers is as good as one.
            slices.pop_if(|last: &mut FrameSlice| last.range.is_empty());
            slices.push(FrameSlice { range: start..stop, ..slice });
        }
        if stop + FRAME > end {
            return slices;
        }
        (start, restarts) = (stop + FRAME, true);
    }
}

/// A part's buffer, offset and trace ID, and the range of its bytes.
type PartLayout = ((usize, usize, u8), Range<usize>);

/// Gives each slice its first source and its places. The ranges of the parts all start at zero.
fn lay_out(slices: &mut [FrameSlice]) -> Vec<PartLayout> {
    let mut parts: Vec<PartLayout> = Vec::new();
    let (mut first_open, mut source) = (0, 0);
    for slice in slices {
        if slice.restarts {
            (first_open, source) = (parts.len(), 0);
        }
        slice.inherited.0 = source;
        source = slice.last.map_or(source, |last| slice.counts[last].0);
        let counts = [&slice.inherited].into_iter().chain(&slice.counts);
        for &(id, count) in counts.filter(|&(id, count)| SOURCE_IDS.contains(id) && *count != 0) {
            let part = (first_open..parts.len()).find(|&part| parts[part].0.2 == id).unwrap_or_else(|| {
                parts.push(((slice.buffer, slice.range.start, id), 0..0));
                parts.len() - 1
            });
            if slice.places.iter().all(|place| place.0 != id) {
                slice.places.push((id, part, parts[part].1.end));
            }
            parts[part].1.end += count;
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame that names a source and has 14 bytes of it, and `more` frames with 15 each.
    fn frames(id: u8, byte: u8, more: usize) -> Vec<u8> {
        let mut frame = [byte; FRAME];
        frame[FRAME - 1] = 0;
        let mut frames = frame.repeat(more + 1);
        frames[0] = id << 1 | 1;
        frames
    }

    fn parts(buffers: &[Vec<u8>]) -> Vec<(usize, u8, Vec<u8>)> {
        let buffers: Vec<Bytes> = buffers.iter().map(|buffer| buffer.clone().into()).collect();
        split(&buffers).unwrap().into_iter().map(|part| (part.buffer, part.trace_id, part.bytes.to_vec())).collect()
    }

    #[test]
    fn a_source_goes_on_across_slices() {
        for more in [SLICE / FRAME, IN_MEMORY / FRAME] {
            let buffer = [frames(0x12, 2, more), frames(0x10, 4, more), frames(0, 0, 1), frames(0x12, 6, 0)].concat();
            let len = 14 + 15 * more;
            assert!(parts(&[buffer]) == [(0, 0x12, [vec![2; len], vec![6; 14]].concat()), (0, 0x10, vec![4; len])]);
        }
    }

    #[test]
    fn no_source_goes_on_across_barriers_or_buffers() {
        let (barrier, nameless) = ([0xff, 0xff, 0xff, 0x7f].repeat(4), vec![8; FRAME]);
        let first = [frames(0x10, 2, 0), barrier, nameless.clone(), frames(0x10, 4, 0)].concat();
        let expected = [(0, 0x10, vec![2; 14]), (0, 0x10, vec![4; 14]), (1, 0x10, vec![6; 14])];
        assert_eq!(parts(&[first, [nameless, frames(0x10, 6, 0)].concat()]), expected);
    }
}
