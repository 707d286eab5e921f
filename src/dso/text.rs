//! Reads text files with one entry on each line: kallsyms, `/proc/modules` and perf maps.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use crate::recording::{Bytes, Files, files};

/// The kallsyms of a large kernel has 20 MiB, and the perf map of a long-lived server a few hundred.
const LIMIT: u64 = 1 << 30;

pub struct TextFile(pub Bytes);

impl TextFile {
    /// Reads rather than maps, since files of `/proc` cannot be mapped.
    pub fn read(files: &Files, path: &Path) -> io::Result<TextFile> {
        if let Some(member) = files.member(path) {
            return member.map(TextFile);
        }
        let file = files::open_regular(path)?;
        let size = file.metadata()?.len();
        if size > LIMIT {
            return Err(io::Error::other(format!("it is larger than the limit of {LIMIT} bytes")));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(LIMIT).read_to_end(&mut bytes)?;
        Ok(TextFile(bytes.into()))
    }

    /// Without a byte order mark.
    pub fn body(&self) -> &[u8] {
        self.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.0)
    }

    /// Gives each line that is not blank to `parse`. The error describes those that it did not take.
    pub fn parse_lines<'a>(&'a self, form: &str, mut parse: impl FnMut(&'a [u8]) -> Option<()>) -> Result<(), String> {
        let (body, mut start) = (self.body(), 0);
        let ends = memchr::memchr2_iter(b'\n', b'\r', body).chain([body.len()]);
        let lines = ends.map(|end| body[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
        let mut refused = lines.filter(|line| !line.is_empty() && parse(line).is_none());
        let Some(first) = refused.next() else { return Ok(()) };
        let first = memchr::memchr_iter(b'\n', &self.0[..self.range_of(first).start]).count() + 1;
        let count = refused.count() + 1;
        Err(format!("line {first} is not UTF-8 text of the form {form}; lines skipped: {count}"))
    }

    /// Where `part`, which is a slice of this text, lies.
    pub fn range_of(&self, part: &[u8]) -> Range<usize> {
        let start = part.as_ptr().addr() - self.0.as_ptr().addr();
        start..start + part.len()
    }
}

pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Takes the first word off `line`.
pub fn word<'a>(line: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (word, rest) = line.split_at(memchr::memchr2(b' ', b'\t', line).unwrap_or(line.len()));
    *line = rest.trim_ascii_start();
    (!word.is_empty()).then_some(word)
}

/// A hexadecimal number, with or without `0x`.
pub fn hexadecimal(word: &[u8]) -> Option<u64> {
    let digits = word.strip_prefix(b"0x").or_else(|| word.strip_prefix(b"0X")).unwrap_or(word);
    const VALUES: [u8; 256] = {
        let (mut values, mut byte) = ([u8::MAX; 256], 0);
        while byte < 128 {
            if let Some(value) = (byte as u8 as char).to_digit(16) {
                values[byte] = value as u8;
            }
            byte += 1;
        }
        values
    };
    // A kernel's list has 200,000 of these, and `from_str_radix` mispredicts a branch on most digits.
    let (mut number, mut all, mut overflow) = (0u64, 0, 0);
    for digit in digits {
        let value = VALUES[usize::from(*digit)];
        (number, all, overflow) = (number << 4 | u64::from(value), all | value, overflow | number >> 60);
    }
    (all < 16 && overflow == 0 && !digits.is_empty()).then_some(number)
}
