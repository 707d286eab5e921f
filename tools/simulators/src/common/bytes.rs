//! Builds little-endian byte strings.

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn new() -> Bytes {
        Bytes::default()
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn raw(mut self, bytes: &[u8]) -> Bytes {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u16s(self, values: &[u16]) -> Bytes {
        values.iter().fold(self, |bytes, value| bytes.raw(&value.to_le_bytes()))
    }

    pub fn u32s(self, values: &[u32]) -> Bytes {
        values.iter().fold(self, |bytes, value| bytes.raw(&value.to_le_bytes()))
    }

    pub fn u64s(self, values: &[u64]) -> Bytes {
        values.iter().fold(self, |bytes, value| bytes.raw(&value.to_le_bytes()))
    }

    /// Pads the whole with zeros to a multiple of `alignment`.
    pub fn align(mut self, alignment: usize) -> Bytes {
        self.0.resize(self.0.len().next_multiple_of(alignment), 0);
        self
    }

    /// `text` and at least one NUL, in a field whose size is a multiple of `alignment`.
    pub fn text(self, text: &str, alignment: usize) -> Bytes {
        self.raw(&Bytes::new().raw(text.as_bytes()).raw(&[0]).align(alignment).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_fills_its_field_gets_another_for_the_nul() {
        assert_eq!(Bytes::new().u16s(&[0x0102]).text("abc", 4).0, b"\x02\x01abc\0");
        assert_eq!(Bytes::new().text("abcd", 4).0, b"abcd\0\0\0\0");
    }
}
