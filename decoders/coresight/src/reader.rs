//! Checked reads of packet fields, and the search for sync marks.

/// Why there is no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParseError {
    /// The trace ends inside it.
    Cut,
    /// The bytes are none.
    Bad,
}

/// A position in some trace.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl Reader<'_> {
    #[inline]
    pub fn peek(&self) -> Option<u8> {
        self.bytes.get(self.at).copied()
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, ParseError> {
        Ok(self.array::<1>()?[0])
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], ParseError> {
        let array = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk).ok_or(ParseError::Cut)?;
        self.at += N;
        Ok(*array)
    }

    /// A little-endian number of up to four bytes.
    pub fn number(&mut self, bytes: u8) -> Result<u32, ParseError> {
        (0..bytes).try_fold(0, |number, index| Ok(number | u32::from(self.byte()?) << (8 * index)))
    }

    /// Seven bits a byte while the top bit is set, except that the last of `bits` fill their byte.
    /// Returns the value and a mask of the bits that were given.
    pub fn continued(&mut self, bits: u32) -> Result<(u64, u64), ParseError> {
        let (mut value, mut given) = (0, 0);
        loop {
            let byte = self.byte()?;
            let width = if bits - given <= 8 { bits - given } else { 7 };
            value |= (u64::from(byte) & ((1 << width) - 1)) << given;
            given += width;
            if given == bits || byte & 0x80 == 0 {
                return Ok((value, u64::MAX >> (64 - given)));
            }
        }
    }

    /// A [continued](Self::continued) number of up to 32 bits.
    pub fn count(&mut self) -> Result<u32, ParseError> {
        Ok(self.continued(32)?.0 as u32)
    }

    /// The rest of an A-sync, of which `zeros` zeros are still due. More do no harm: sinks pad with them.
    pub fn finish_sync(&mut self, zeros: usize) -> Result<(), ParseError> {
        let found = self.bytes[self.at..].iter().take_while(|&&byte| byte == 0).count();
        self.at += found;
        if self.byte()? == 0x80 && found >= zeros { Ok(()) } else { Err(ParseError::Bad) }
    }
}

/// The index of the first A-sync: so many zeros, then 0x80.
pub(crate) fn find_sync(bytes: &[u8], zeros: usize) -> Option<usize> {
    const LONGEST: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
    memchr::memmem::find(bytes, &LONGEST[LONGEST.len() - 1 - zeros..])
}

/// A run of atoms, the oldest in the lowest bit. A set bit is an E: the instruction ran, or the branch was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Atoms {
    pub bits: u32,
    pub count: u8,
}

impl Atoms {
    pub const fn new(bits: u32, count: u8) -> Atoms {
        Atoms { bits, count }
    }

    pub fn iter(self) -> impl Iterator<Item = bool> {
        (0..self.count).map(move |index| self.bits >> index & 1 != 0)
    }
}

impl std::fmt::Display for Atoms {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.iter().try_for_each(|taken| f.write_str(if taken { "E" } else { "N" }))
    }
}
