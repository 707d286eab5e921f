//! Numbers and padding, written straight into a buffer. `core::fmt` is several times too slow for a line a branch.

use crate::recording::Nanos;

pub trait Text {
    fn text(&mut self, text: &str);
    fn spaces(&mut self, count: usize);
    /// Right-aligned in `width` columns.
    fn right(&mut self, text: &[u8], width: usize);
    /// Right-aligned in `width` columns, at most 16.
    fn hex(&mut self, value: u64, width: usize);
    /// Right-aligned in `width` columns.
    fn decimal(&mut self, value: impl itoa::Integer, width: usize);
    /// Seconds, right-aligned in `width` columns, then nine decimals or six.
    fn time(&mut self, time: Nanos, width: usize, nanoseconds: bool);
}

/// The eight hexadecimal digits of `value`, the highest in the highest byte.
#[inline]
fn hex_digits(value: u32) -> u64 {
    let value = u64::from(value);
    let halves = (value << 16 | value) & 0x0000_ffff_0000_ffff;
    let bytes = (halves << 8 | halves) & 0x00ff_00ff_00ff_00ff;
    let nibbles = (bytes << 4 | bytes) & 0x0f0f_0f0f_0f0f_0f0f;
    let letters = (nibbles + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101;
    nibbles + 0x3030_3030_3030_3030 + letters * u64::from(b'a' - b'0' - 10)
}

/// The hexadecimal digits of `value`, followed by others that mean nothing, and how many they are.
#[inline]
pub fn hex(value: u64) -> ([u8; 16], usize) {
    let count = (value | 1).ilog2() as usize / 4 + 1;
    (padded_hex(value << (64 - 4 * count)), count)
}

/// With zeros in front.
#[inline]
pub fn padded_hex(value: u64) -> [u8; 16] {
    (u128::from(hex_digits((value >> 32) as u32)) << 64 | u128::from(hex_digits(value as u32))).to_be_bytes()
}

/// The nine decimal digits of `value`, which is below a billion. As two numbers they stay in registers.
#[inline(always)]
pub fn nine_digits(value: u32) -> (u8, [u8; 8]) {
    let (first, rest) = (value / 100_000_000, u64::from(value % 100_000_000));
    let fours = (rest / 10_000) | (rest % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x0000_007f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    (b'0' + first as u8, ((tens | (twos - tens * 10) << 8) + 0x3030_3030_3030_3030).to_le_bytes())
}

impl Text for Vec<u8> {
    #[inline]
    fn text(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn spaces(&mut self, count: usize) {
        self.resize(self.len() + count, b' ');
    }

    #[inline]
    fn right(&mut self, text: &[u8], width: usize) {
        self.spaces(width.saturating_sub(text.len()));
        self.extend_from_slice(text);
    }

    #[inline]
    fn hex(&mut self, value: u64, width: usize) {
        let (digits, count) = hex(value);
        // Copies of a fixed size, cut back afterwards, need no call to `memcpy`.
        let start = self.len() + width.saturating_sub(count);
        if width != 0 {
            self.extend_from_slice(&[b' '; 16]);
            self.truncate(start);
        }
        self.extend_from_slice(&digits);
        self.truncate(start + count);
    }

    #[inline]
    fn decimal(&mut self, value: impl itoa::Integer, width: usize) {
        self.right(itoa::Buffer::new().format(value).as_bytes(), width);
    }

    fn time(&mut self, time: Nanos, width: usize, nanoseconds: bool) {
        self.decimal(time.0 / 1_000_000_000, width);
        self.push(b'.');
        let (first, rest) = nine_digits((time.0 % 1_000_000_000) as u32);
        self.push(first);
        self.extend_from_slice(&rest[..if nanoseconds { 8 } else { 5 }]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_as_fmt_writes_them() {
        for value in (0..64).flat_map(|shift| [0x9e37_79b9_7f4a_7c15 >> shift, (1 << shift) - 1, 10u64.pow(shift % 20)])
        {
            let mut text = Vec::new();
            text.hex(value, 16);
            text.hex(value, 0);
            text.time(Nanos(value), 5, true);
            let (seconds, rest) = (value / 1_000_000_000, value % 1_000_000_000);
            assert_eq!(String::from_utf8(text).unwrap(), format!("{value:16x}{value:x}{seconds:5}.{rest:09}"));
        }
    }
}
