//! Long lists of numbers as short text, in the base64 VLQ of source maps. `page/common.js` unpacks it.

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

fn sign_last(number: i64) -> u128 {
    u128::from(number.unsigned_abs()) << 1 | u128::from(number < 0)
}

pub fn pack(numbers: impl Iterator<Item = i64>) -> String {
    let mut text = String::new();
    for mut rest in numbers.map(sign_last) {
        while rest >= 32 {
            text.push(DIGITS[rest as usize % 32 + 32].into());
            rest /= 32;
        }
        text.push(DIGITS[rest as usize].into());
    }
    text
}

/// The length of what [`pack`] gives.
pub fn packed_length(numbers: impl Iterator<Item = i64>) -> usize {
    numbers.map(|number| (u64::BITS + 1 - number.unsigned_abs().leading_zeros()).div_ceil(5) as usize).sum()
}

#[cfg(test)]
#[test]
fn numbers_are_packed_as_in_source_maps() {
    let numbers = [0, 1, -1, 15, 16, 123, 123_456_789];
    assert_eq!(pack(numbers.into_iter()), "ACDegB2HqxmvrH");
    assert_eq!(packed_length(numbers.into_iter()), 14);
}
