//! The code of the traced address space: what the caller has added, and the pages that its callback has given.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use unspool_flow::Address;

/// How many bytes [`read_pages_with`](crate::TraceDecoder::read_pages_with) asks for at a time.
pub const PAGE_SIZE: usize = 4096;

pub(crate) type PageReader = Box<dyn FnMut(Address, &mut [u8; PAGE_SIZE]) -> bool + Send>;

/// Code at consecutive addresses.
struct Piece {
    bytes: Vec<u8>,
    /// Blocks may have been decoded from it.
    was_read: bool,
}

/// Pieces of code that do not overlap. Methods that change it return whether decoded blocks may now be wrong.
#[derive(Default)]
pub(crate) struct Image {
    /// By address. None is empty, and none ends past the last address.
    pieces: BTreeMap<u64, Piece>,
    /// Where code was lacking when blocks were decoded, which have ended there.
    holes: BTreeSet<u64>,
    reader: Option<PageReader>,
}

impl Image {
    pub(crate) fn set_reader(&mut self, reader: PageReader) -> bool {
        self.reader = Some(reader);
        !self.holes.is_empty()
    }

    pub(crate) fn has(&mut self, address: u64) -> bool {
        if self.piece_at(address).is_none() {
            self.read_page(address);
        }
        self.piece_at(address).is_some()
    }

    /// Copies code from `address` on into `buffer`, up to the first byte that is missing. Returns how many it has.
    pub(crate) fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut size = 0;
        while size < buffer.len() {
            let at = address + size as u64;
            let Some((piece, index)) = self.has(at).then(|| self.piece_at(at)).flatten() else {
                self.holes.insert(at);
                break;
            };
            let count = (piece.bytes.len() - index).min(buffer.len() - size);
            buffer[size..][..count].copy_from_slice(&piece.bytes[index..][..count]);
            (piece.was_read, size) = (true, size + count);
        }
        size
    }

    pub(crate) fn write(&mut self, address: u64, code: &[u8]) -> bool {
        if code.is_empty() {
            return false;
        }
        if let Some((piece, index)) = self.piece_at(address)
            && let Some(old) = piece.bytes[index..].get_mut(..code.len())
        {
            let is_stale = piece.was_read && old != code;
            old.copy_from_slice(code);
            return is_stale;
        }
        let is_stale = self.remove(address..address + code.len() as u64);
        self.pieces.insert(address, Piece { bytes: code.to_vec(), was_read: false });
        is_stale
    }

    pub(crate) fn remove(&mut self, addresses: Range<u64>) -> bool {
        if addresses.is_empty() {
            return false;
        }
        self.split_at(addresses.end);
        self.split_at(addresses.start);
        let has_hole = self.holes.range(addresses.clone()).next().is_some();
        self.pieces.extract_if(addresses, |_, _| true).filter(|(_, piece)| piece.was_read).count() != 0 || has_hole
    }

    /// All decoded blocks have been dropped.
    pub(crate) fn mark_unread(&mut self) {
        self.pieces.values_mut().for_each(|piece| piece.was_read = false);
        self.holes.clear();
    }

    /// The piece that holds `address`, and the index of that in it.
    fn piece_at(&mut self, address: u64) -> Option<(&mut Piece, usize)> {
        let (start, piece) = self.pieces.range_mut(..=address).next_back()?;
        let index = usize::try_from(address - start).ok().filter(|index| *index < piece.bytes.len())?;
        Some((piece, index))
    }

    fn split_at(&mut self, address: u64) {
        if let Some((piece, index @ 1..)) = self.piece_at(address) {
            let tail = Piece { bytes: piece.bytes.split_off(index), was_read: piece.was_read };
            piece.bytes.shrink_to_fit();
            self.pieces.insert(address, tail);
        }
    }

    /// Fills the hole at `address` from its page. Code that has been added stays as it is.
    fn read_page(&mut self, address: u64) {
        let Some(reader) = &mut self.reader else { return };
        let (first, mut page) = (address - address % PAGE_SIZE as u64, [0; PAGE_SIZE]);
        // Blocks rest on an earlier refusal, so it stands.
        let was_refused = self.holes.range(first..=first + (PAGE_SIZE as u64 - 1)).next().is_some();
        if was_refused || !reader(Address(first), &mut page) {
            return;
        }
        let before = self.pieces.range(..address).next_back().map(|(start, piece)| start + piece.bytes.len() as u64);
        let after = self.pieces.range(address..).next().map(|(start, _)| *start);
        let start = before.unwrap_or(0).max(first);
        let end = after.unwrap_or(u64::MAX).min(first.saturating_add(PAGE_SIZE as u64));
        let bytes = page[(start - first) as usize..(end - first) as usize].to_vec();
        self.pieces.extend((!bytes.is_empty()).then_some((start, Piece { bytes, was_read: false })));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected bytes are those of a plain array that gets the same changes.
    #[test]
    fn pieces_read_as_an_array_would() {
        unspool_fuzz::run(300, |random| {
            let (mut image, mut array) = (Image::default(), [None; 64]);
            for round in 0..20 {
                let (start, size) = (random.index(48), random.index(16));
                let (addresses, before) = (start as u64..(start + size) as u64, array);
                image.mark_unread();
                (0..64).for_each(|address| _ = image.read(address, &mut [0]));
                let byte = (!random.one_in(3)).then_some(round % 3);
                let is_stale = match byte {
                    Some(byte) => image.write(addresses.start, &vec![byte; size]),
                    None => image.remove(addresses),
                };
                array[start..start + size].fill(byte);
                assert!(is_stale || before == array);

                let (from, mut buffer) = (random.index(48), [0; 16]);
                let size = image.read(from as u64, &mut buffer);
                assert_eq!(buffer[..size], array[from..from + 16].iter().map_while(|byte| *byte).collect::<Vec<_>>());
            }
        });
    }

    #[test]
    fn a_page_fills_only_the_holes() {
        let (mut image, mut buffer) = (Image::default(), [0; 6]);
        image.set_reader(Box::new(|address, page| {
            page.fill((address.0 >> 12) as u8);
            true
        }));
        image.write(0x1ffd, &[9, 9]);
        assert_eq!((image.read(0x1ffc, &mut buffer), buffer), (6, [1, 9, 9, 1, 2, 2]));
        assert_eq!(image.read(u64::MAX - 2, &mut buffer), 2);
    }
}
