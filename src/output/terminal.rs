//! Keeps text from a recording from driving a terminal.
//!
//! Names stay as they were recorded until they leave the program, since filters match them and piped text is perf's.
//! All text leaves through [`TextOutput`], and every message through [`printable`].

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use crate::dso::shorten;

/// A shorter name would say nothing, so the line wraps instead.
const SHORTEST_NAME: usize = 24;
const REPLACEMENT: &str = "\u{fffd}";

/// Whether a terminal or a reader of lines would act on it: C0, DEL and C1, Unicode's separators of lines and
/// paragraphs, and the marks, overrides and isolates that reorder text (its property `Bidi_Control`).
pub fn is_control(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that stays on its line.
pub fn printable(text: &str) -> String {
    text.replace(is_control, REPLACEMENT)
}

/// The same for text whose line feeds and tabs are our own.
pub fn printable_lines(text: &str) -> String {
    text.replace(|letter| is_control(letter) && !matches!(letter, '\n' | '\t'), REPLACEMENT)
}

/// How many characters a name may have in a line of standard output that has `others`. `None` unless it is a terminal.
#[cfg(feature = "cli")]
pub fn room_for_name(others: usize) -> Option<usize> {
    static COLUMNS: LazyLock<Option<usize>> =
        LazyLock::new(|| terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into()));
    COLUMNS.map(|columns| columns.saturating_sub(others).max(SHORTEST_NAME))
}

/// A function's name, printable and shortened to the [room](room_for_name) for it.
#[cfg(feature = "cli")]
pub fn fit_name(name: &str, others: usize) -> String {
    printable(&shorten(name, room_for_name(others).unwrap_or(usize::MAX)))
}

/// Like [`printable`], for a path that another program is to open. Bytes that are no UTF-8 stay.
pub fn push_printable(out: &mut Vec<u8>, text: &[u8]) {
    for chunk in text.utf8_chunks() {
        out.extend_from_slice(printable(chunk.valid()).as_bytes());
        out.extend_from_slice(chunk.invalid());
    }
}

/// Appends a name to perf's text. [`TextOutput`] cannot tell a line feed or a tab in a name from one of ours, so for a
/// terminal they are replaced here.
#[inline]
pub fn push_name(out: &mut Vec<u8>, name: impl AsRef<[u8]>) {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    if *IS_TERMINAL { push_printable(out, name.as_ref()) } else { out.extend_from_slice(name.as_ref()) }
}

/// Where text goes. A terminal gets U+FFFD for each control character but the line feed and the tab, and for bytes that
/// are no UTF-8. Anything else gets the bytes as they are.
pub struct TextOutput {
    file: File,
    filter: Option<ControlFilter>,
}

impl TextOutput {
    pub fn new(file: File) -> TextOutput {
        TextOutput { filter: file.is_terminal().then(ControlFilter::default), file }
    }

    /// The file itself, for what is no text. `None` if it is a terminal.
    pub fn binary(&mut self) -> Option<&mut File> {
        self.filter.is_none().then_some(&mut self.file)
    }

    pub fn get_ref(&self) -> &File {
        &self.file
    }
}

impl Write for TextOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.filter {
            None => self.file.write(bytes),
            Some(filter) => self.file.write_all(filter.pass(bytes).as_bytes()).map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Replaces control characters in text that comes in pieces, which may end within a character.
#[derive(Default)]
struct ControlFilter {
    /// The start of a character that the last piece did not finish.
    unfinished: Vec<u8>,
}

impl ControlFilter {
    fn pass(&mut self, piece: &[u8]) -> String {
        let bytes = [&std::mem::take(&mut self.unfinished), piece].concat();
        let (mut text, mut chunks) = (String::new(), bytes.utf8_chunks().peekable());
        while let Some(chunk) = chunks.next() {
            text += &printable_lines(chunk.valid());
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    self.unfinished = chunk.invalid().to_vec();
                }
                Err(_) => text += REPLACEMENT,
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_replaced_wherever_the_text_is_cut() {
        let text = ["é\x1b[2J\r\x7f\u{9b}\u{202e}漢\t".as_bytes(), b"\x9b\xe2\x80.\n"].concat();
        for size in 1..=text.len() {
            let mut filter = ControlFilter::default();
            let passed: String = text.chunks(size).map(|piece| filter.pass(piece)).collect();
            assert_eq!(passed.replace(REPLACEMENT, "?"), "é?[2J????漢\t??.\n", "in pieces of {size}");
        }
    }

    #[test]
    fn a_path_keeps_its_bytes_but_not_its_line_ends() {
        let mut out = Vec::new();
        push_printable(&mut out, b"caf\xe9 a\nb");
        assert_eq!(out, b"caf\xe9 a\xef\xbf\xbdb");
    }
}
