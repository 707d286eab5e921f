//! Parses the numbers of options, such as `20k` and `4Ki`.

const UNITS: [(&str, u64); 5] = [("Ki", 1 << 10), ("Mi", 1 << 20), ("k", 1000), ("M", 1_000_000), ("G", 1_000_000_000)];
/// Far above any use, and low enough that sums and small multiples of counts do not overflow.
const LARGEST: u64 = 1 << 56;

pub fn count(text: &str) -> Result<u64, String> {
    let suffixed = UNITS.iter().find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)));
    let (digits, unit) = suffixed.unwrap_or((text, 1));
    let value = digits.parse::<u64>().ok().and_then(|value| value.checked_mul(unit));
    value
        .filter(|&value| value <= LARGEST)
        .ok_or("give a whole number up to 2^56, with k, M, G, Ki or Mi if you like".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_multiply() {
        assert_eq!(["7", "20k", "3M", "4Ki", "1Mi"].map(count), [7, 20_000, 3_000_000, 4096, 1 << 20].map(Ok));
    }

    #[test]
    fn other_text_and_overflow_are_refused() {
        for text in ["", "k", "1.5M", "-1", "4KB", "99999999999G", "18446744073709551615"] {
            assert!(count(text).is_err(), "{text}");
        }
    }
}
