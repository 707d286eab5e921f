//! Checked little-endian reads. `None` means that the bytes ran out.

#[derive(Clone, Copy)]
pub struct ByteCursor<'a>(pub &'a [u8]);

impl<'a> ByteCursor<'a> {
    /// Empty if `offset` is past the end.
    #[inline]
    pub fn at(bytes: &'a [u8], offset: usize) -> ByteCursor<'a> {
        ByteCursor(bytes.get(offset..).unwrap_or_default())
    }

    #[inline]
    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    /// `count` items of `size` bytes each.
    #[inline]
    pub fn items(&mut self, count: u64, size: u64) -> Option<&'a [u8]> {
        self.take(count.checked_mul(size)?)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A word that is there only if `present`, and otherwise counts as `default`.
    #[inline]
    pub fn u64_if(&mut self, present: bool, default: u64) -> Option<u64> {
        if present { self.u64() } else { Some(default) }
    }

    /// Text up to a NUL, which is consumed too.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0)? as u64 + 1)?;
        Some(until_nul(text))
    }

    /// A string of a feature section: a length, then text padded with NULs.
    pub fn string(&mut self) -> Option<String> {
        let len = self.u32()?;
        Some(text(self.take(len.into())?))
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}

/// 64-bit words, read in place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Words<'a>(&'a [[u8; 8]]);

impl<'a> Words<'a> {
    pub fn new(bytes: &'a [u8]) -> Words<'a> {
        Words(bytes.as_chunks().0)
    }

    pub fn get(self, index: usize) -> Option<u64> {
        self.0.get(index).copied().map(u64::from_le_bytes)
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + use<'a> {
        self.0.iter().copied().map(u64::from_le_bytes)
    }
}
