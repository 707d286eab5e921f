//! What a file has to hold before it is packed. A name proves nothing, since the recording chose it.

use crate::dso::elf::Elf;
use crate::dso::text::{TextFile, hexadecimal, is_line_end, word};
use crate::recording::{Bytes, access};

/// What a file is taken for.
#[derive(Clone, Copy)]
pub enum PackedContent {
    Program,
    Kcore,
    Kallsyms,
    Modules,
    PerfMap,
}

impl PackedContent {
    /// That of a file that `perf record --kcore` makes.
    pub fn of_kernel_copy(name: &str) -> Option<PackedContent> {
        match name {
            "kcore" => Some(PackedContent::Kcore),
            "kallsyms" => Some(PackedContent::Kallsyms),
            "modules" => Some(PackedContent::Modules),
            _ => None,
        }
    }

    /// What may be packed of `bytes`. Of a list, that is the lines which have its form.
    pub fn keep(self, bytes: Bytes) -> Option<Bytes> {
        let is_number = |word: &[u8]| hexadecimal(word).is_some();
        match self {
            PackedContent::Program => access::is_program(&bytes).then_some(bytes),
            PackedContent::Kcore => Elf::has_magic(&bytes).then_some(bytes),
            PackedContent::Kallsyms => {
                lines(bytes, |words| matches!(words, [address, [_], _, ..] if is_number(address)))
            }
            PackedContent::Modules => {
                lines(bytes, |words| matches!(words, [_, size, _, _, _, at] if is_number(size) && is_number(at)))
            }
            PackedContent::PerfMap => {
                lines(bytes, |words| matches!(words, [start, size, _, ..] if is_number(start) && is_number(size)))
            }
        }
    }
}

/// `has_form` sees the first six words of a line. `None` if there are lines, and it takes none of them.
fn lines(bytes: Bytes, has_form: impl Fn(&[&[u8]]) -> bool) -> Option<Bytes> {
    let text = TextFile(bytes);
    let fits = |line: &&[u8]| {
        let mut rest = line.trim_ascii();
        rest.is_empty() || has_form(&std::iter::from_fn(|| word(&mut rest)).take(6).collect::<Vec<_>>())
    };
    let all = || text.body().split_inclusive(is_line_end);
    if all().all(|line| fits(&line)) {
        return Some(text.0.clone());
    }
    let kept: Vec<u8> = all().filter(fits).flatten().copied().collect();
    (!kept.trim_ascii().is_empty()).then(|| kept.into())
}
