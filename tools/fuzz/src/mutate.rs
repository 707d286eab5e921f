//! Ways to damage an input. None leaves it empty.

use crate::Random;

/// Words that parsers of text are likely to trip on.
const WORDS: [&str; 14] = [
    "",
    "0",
    "1",
    "-1",
    "0x",
    "0x7f",
    "0xffffffff",
    "4294967296",
    "0xfffffffffffffffc",
    "18446744073709551615",
    "18446744073709551616",
    "1e400",
    "null",
    "\u{130}\u{feff}",
];

/// One change at `at`, or as near as the bytes reach, to a format of aligned little-endian fields.
pub fn field(bytes: &mut Vec<u8>, at: usize, random: &mut Random) {
    let at = at.min(bytes.len() - 1);
    let end = bytes.len().min(at + 1 + random.index(200));
    match random.below(8) {
        0 => bytes.truncate(at + 1),
        1 => bytes[at..end].fill(random.pick(&[0, 0xff])),
        2 => {
            let (copy, to) = (bytes[at & !7..end & !7].to_vec(), random.index(bytes.len()) & !7);
            bytes.splice(to..to, copy);
        }
        3 | 4 => bytes[at] ^= 1 << random.below(8),
        _ => {
            let width = 1 << random.below(4);
            let (top, small) = (u64::MAX >> (64 - 8 * width), random.below(256));
            let value = random.pick(&[0, 1, top, top - 7, top / 2, top / 2 + 1, small]).to_le_bytes();
            bytes[at / width * width..].iter_mut().zip(&value[..width]).for_each(|(byte, new)| *byte = *new);
        }
    }
}

/// Up to 40 small changes to packets or code.
pub fn stream(bytes: &mut Vec<u8>, random: &mut Random) {
    for _ in 0..=random.below(40) {
        let at = random.index(bytes.len());
        let end = bytes.len().min(at + 1 + random.index(12));
        match random.below(4) {
            0 => bytes[at] ^= 1 << random.below(8),
            1 => bytes[at..end].fill_with(|| random.word() as u8),
            2 => bytes.insert(at, random.word() as u8),
            _ => drop(bytes.drain(at + 1..end)),
        }
    }
}

/// One change to text. Most keep its syntax, and replace a word or move a line.
pub fn text(bytes: &mut Vec<u8>, random: &mut Random) {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let pieces: Vec<&[u8]> = bytes.chunk_by(|a, b| is_word(a) == is_word(b)).collect();
    let lines: Vec<&[u8]> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
    let (kind, any) = (random.below(8), [random.word() as u8]);
    let mut parts = if kind < 2 { lines } else { pieces };
    let starts_word = |part: &[u8]| is_word(&part[0]);
    let word = |random: &mut Random| {
        let at = random.index(parts.len());
        if starts_word(parts[at]) { at } else { (at + 1) % parts.len() }
    };
    let (at, other) = (word(random), word(random));
    match kind {
        0 => parts[at] = b"\n",
        1 => parts.insert(at, parts[other]),
        2 | 3 => parts[at] = parts[other],
        4 | 5 => parts[at] = random.pick(&WORDS).as_bytes(),
        6 => parts.insert(at, &any),
        _ if random.one_in(4) => parts.truncate(at),
        _ => parts.swap(at, other),
    }
    *bytes = Some(parts.concat()).filter(|text| !text.is_empty()).unwrap_or(any.to_vec());
}
