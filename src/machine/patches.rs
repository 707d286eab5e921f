//! The versions that text pokes make of a file's code.
//!
//! A file is divided into aligned cells. A cell has versions if an instruction that starts in it may overlap a poked
//! byte. A version holds all the bytes that such an instruction can have, so it can be decoded on its own.

use std::ops::Range;
use std::sync::Arc;

use unspool_flow::Offset;

use crate::dso::Dso;
use crate::recording::SidebandIndex;

const CELL: u64 = 32;
/// The longest instruction.
const REACH: u64 = 15;
const WINDOW: usize = (CELL + REACH) as usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub cell: Range<Offset>,
    /// How many pokes have touched the cell's bytes.
    pub number: u32,
}

pub(super) struct Poke<'a> {
    pub moment: SidebandIndex,
    pub offset: Offset,
    pub old: &'a [u8],
    pub new: &'a [u8],
}

/// What the pokes say about the bytes of one cell, from `since` on.
#[derive(Clone, Copy)]
struct Overlay {
    since: SidebandIndex,
    bytes: [u8; WINDOW],
    /// A bit for each of `bytes`. The others are as in the file.
    known: u64,
}

impl Overlay {
    fn write(&mut self, cell: Offset, offset: Offset, bytes: &[u8]) {
        for (index, byte) in self.bytes.iter_mut().enumerate() {
            if let Some(&poked) = usize::try_from(cell + index as u64 - offset).ok().and_then(|at| bytes.get(at)) {
                *byte = poked;
                self.known |= 1 << index;
            }
        }
    }
}

#[derive(Default)]
pub struct Patches {
    cells: Arc<[Range<Offset>]>,
    /// For each cell, where its versions are in `overlays`.
    versions: Vec<Range<usize>>,
    overlays: Vec<Overlay>,
}

impl Patches {
    /// `pokes` are in order of moment.
    pub(super) fn new(pokes: &[Poke]) -> Patches {
        let touched = |(index, poke): (usize, &Poke)| {
            let end = poke.offset.0.saturating_add(poke.old.len().max(poke.new.len()) as u64);
            let cells = poke.offset.0.saturating_sub(REACH) / CELL..end.div_ceil(CELL).min(u64::MAX / CELL);
            cells.map(move |cell| (Offset(cell * CELL), index))
        };
        let mut touches: Vec<_> = pokes.iter().enumerate().flat_map(touched).collect();
        touches.sort_unstable();
        let (mut cells, mut versions, mut overlays) = (Vec::new(), Vec::new(), Vec::new());
        for touches in touches.chunk_by(|one, other| one.0 == other.0) {
            let (cell, pokes) = (touches[0].0, touches.iter().map(|&(_, index)| &pokes[index]));
            let mut overlay = Overlay { since: SidebandIndex(0), bytes: [0; WINDOW], known: 0 };
            // The file may have been copied at any time, so what came first is known only from the pokes.
            pokes.clone().rev().for_each(|poke| overlay.write(cell, poke.offset, poke.old));
            let first = overlays.len();
            overlays.push(overlay);
            for poke in pokes {
                overlay.since = poke.moment;
                overlay.write(cell, poke.offset, poke.new);
                overlays.push(overlay);
            }
            cells.push(cell..cell + CELL);
            versions.push(first..overlays.len());
        }
        Patches { cells: cells.into(), versions, overlays }
    }

    /// Sorted.
    pub fn cells(&self) -> Arc<[Range<Offset>]> {
        Arc::clone(&self.cells)
    }

    fn versions_at(&self, offset: Offset) -> Option<(&Range<Offset>, &[Overlay])> {
        let index = self.cells.partition_point(|cell| cell.end <= offset);
        let cell = self.cells.get(index).filter(|cell| cell.start <= offset)?;
        Some((cell, &self.overlays[self.versions[index].clone()]))
    }

    /// `None` outside [`Patches::cells`].
    pub fn version(&self, offset: Offset, moment: SidebandIndex) -> Option<Version> {
        let (cell, overlays) = self.versions_at(offset)?;
        let number = overlays[1..].partition_point(|overlay| overlay.since <= moment) as u32;
        Some(Version { cell: cell.clone(), number })
    }

    /// The cell and the 15 bytes after it, or as many of them as the file has.
    pub fn bytes(&self, dso: &Dso, version: &Version) -> Vec<u8> {
        let from_file = dso.code().ok().and_then(|code| code.get(usize::try_from(version.cell.start.0).ok()?..));
        let mut bytes: Vec<_> = from_file.unwrap_or_default().iter().take(WINDOW).copied().collect();
        self.apply(version, version.cell.start, &mut bytes);
        bytes
    }

    /// Turns `bytes`, read from the file at `offset`, into what they were at `moment`.
    pub(super) fn rewind(&self, offset: Offset, moment: SidebandIndex, bytes: &mut [u8]) {
        let cells = &self.cells[self.cells.partition_point(|cell| cell.end <= offset)..];
        let end = offset.0.saturating_add(bytes.len() as u64);
        for version in
            cells.iter().take_while(|cell| cell.start.0 < end).filter_map(|cell| self.version(cell.start, moment))
        {
            self.apply(&version, offset, bytes);
        }
    }

    fn apply(&self, version: &Version, offset: Offset, bytes: &mut [u8]) {
        let overlays = self.versions_at(version.cell.start).map_or(&[][..], |(_, overlays)| overlays);
        let Some(overlay) = overlays.get(version.number as usize) else { return };
        for index in (0..WINDOW).filter(|index| overlay.known >> index & 1 != 0) {
            if let Some(byte) =
                usize::try_from(version.cell.start + index as u64 - offset).ok().and_then(|at| bytes.get_mut(at))
            {
                *byte = overlay.bytes[index];
            }
        }
    }
}
