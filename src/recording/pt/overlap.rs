//! Finds what is new in a snapshot of Intel PT trace, given the snapshot before it.
//!
//! ```text
//! earlier   ..|--A0--|--A1--|--A2--|-tail-00       | is a PSB, 00 is padding
//! later           ...|--B0--|--B1--|--------new--|---
//! ```
//!
//! The overlap is the longest end of `earlier` that starts at a PSB and with which `later` begins at its first PSB.
//! Knuth-Morris-Pratt over whole blocks finds it in linear time, however often the trace repeats itself.

use memchr::memmem;

use crate::recording::Join;

const PSB: &[u8; 16] = b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
/// perf pads a buffer to a multiple of eight bytes.
const MOST_PADDING: usize = 7;
/// A PSB and a TSC packet, less the zeros that could be taken for padding.
const DATED_LEN: usize = PSB.len() + 4;

pub fn first_psb(trace: &[u8]) -> Option<usize> {
    memmem::find(trace, PSB)
}

/// Where the new bytes of `later` start, and how they follow `earlier`. With `tsc`, each PSB has a time of its own.
pub fn new_part(earlier: &[u8], later: &[u8], tsc: bool) -> (usize, Join) {
    let Some(first) = first_psb(later) else { return (later.len(), Join::Restarts) };
    let padding = earlier.iter().rev().take(MOST_PADDING).take_while(|&&byte| byte == 0).count();
    let earlier = &earlier[..earlier.len() - padding];
    let shared =
        longest_overlap(earlier, &later[first..]).filter(|&len| !tsc || len >= DATED_LEN).map(|len| first + len);
    match shared.or_else(|| end_of_last_block(earlier, later).filter(|_| tsc)) {
        // Zeros that `later` has too were trace, and `earlier` has delivered them.
        Some(end) => (end + later[end..].iter().take(padding).take_while(|&&byte| byte == 0).count(), Join::Continues),
        None => (first, Join::Restarts),
    }
}

/// The parts that each start with a PSB.
fn blocks(trace: &[u8]) -> Vec<&[u8]> {
    let starts: Vec<usize> = memmem::find_iter(trace, PSB).chain([trace.len()]).collect();
    starts.windows(2).map(|pair| &trace[pair[0]..pair[1]]).collect()
}

fn longest_overlap(earlier: &[u8], later: &[u8]) -> Option<usize> {
    let (mut text, pattern) = (blocks(earlier), blocks(later));
    let tail = text.pop()?;
    // `borders[n]`: the longest proper end of the pattern's first n blocks that is also its start.
    let mut borders = vec![0; pattern.len() + 1];
    let advance = |borders: &[usize], mut matched: usize, block: &[u8]| loop {
        if pattern.get(matched) == Some(&block) {
            break matched + 1;
        } else if matched == 0 {
            break 0;
        }
        matched = borders[matched];
    };
    for index in 1..pattern.len() {
        borders[index + 1] = advance(&borders, borders[index], pattern[index]);
    }
    let mut matched = text.iter().fold(0, |matched, block| advance(&borders, matched, block));
    loop {
        let start = pattern.get(matched).map(|block| block.as_ptr().addr() - later.as_ptr().addr());
        if let Some(start) = start.filter(|&start| later[start..].starts_with(tail)) {
            return Some(start + tail.len());
        } else if matched == 0 {
            return None;
        }
        matched = borders[matched];
    }
}

/// For a `later` that reaches further back than `earlier`: where the last block of `earlier` ends in it.
fn end_of_last_block(earlier: &[u8], later: &[u8]) -> Option<usize> {
    let start = memmem::rfind(&earlier[..earlier.len().saturating_sub(DATED_LEN - PSB.len())], PSB)?;
    Some(memmem::find(later, &earlier[start..])? + earlier.len() - start)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` is a PSB and `0` a zero byte.
    fn rest(earlier: &str, later: &str, tsc: bool) -> (String, Join) {
        let bytes = |text: &str| {
            text.replace('0', "\0").as_bytes().split(|&byte| byte == b'|').collect::<Vec<_>>().join(&PSB[..])
        };
        let (start, join) = new_part(&bytes(earlier), &bytes(later), tsc);
        let psbs = (0..later.len()).map(|end| bytes(&later[..end]).len()).take_while(|&len| len < start).count();
        (later[psbs..].to_owned(), join)
    }

    #[test]
    fn keeps_only_what_is_new() {
        let continues = |text: &str| (text.to_owned(), Join::Continues);
        assert_eq!(rest("x|aaaa|bbbb|cc", "a|bbbb|cccc|d", true), continues("cc|d"));
        assert_eq!(rest("|aaaa|bbbb000", "|bbbb0cc", true), continues("cc"));
        assert_eq!(rest("|aaaa|bbbb", "|aaaa|bbbb", true), continues(""));
        assert_eq!(rest("|bbbb|cccc", "|aaaa|bbbb|ccccd", true), continues("d"));
        assert_eq!(rest("|b|a|a|a|a", "|a|a|ac", false), continues("c"));
    }

    #[test]
    fn starts_again_at_a_psb_without_overlap() {
        assert_eq!(rest("|aaaa|bbbb", "xx|cccc", true), ("|cccc".to_owned(), Join::Restarts));
        assert_eq!(rest("|aaaa|", "|cccc", true), ("|cccc".to_owned(), Join::Restarts));
        assert_eq!(rest("aaaa", "a|b", false), ("|b".to_owned(), Join::Restarts));
        assert_eq!(rest("|aaaa", "bbbb", true).0, "");
    }
}
