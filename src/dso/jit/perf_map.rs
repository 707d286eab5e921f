//! `/tmp/perf-PID.map`, in which a JIT compiler names its functions. It has neither code nor times.

use std::path::Path;

use unspool_flow::Offset;

use crate::dso::symbols::Symbol;
use crate::dso::text::{TextFile, hexadecimal, word};
use crate::recording::Files;

pub const NO_CODE: &str = "this is anonymous memory, probably with JIT code, whose bytes were not recorded; \
    have the runtime write a jitdump file, with JITDUMP_USE_ARCH_TIMESTAMP=1";
pub const NAMES_ONLY: &str = "this perf map names the JIT code but does not hold its bytes; \
    have the runtime write a jitdump file, with JITDUMP_USE_ARCH_TIMESTAMP=1";

/// Offsets are addresses. Where an address was used again, the later line wins. Also returns any warning.
pub fn read(files: &Files, path: &Path) -> (Vec<Symbol>, Option<String>) {
    let mut symbols = Vec::new();
    let parsed = TextFile::read(files, path).map_err(|error| error.to_string()).and_then(|text| {
        text.parse_lines("START SIZE NAME", |mut line| {
            let (start, size) = (hexadecimal(word(&mut line)?)?, hexadecimal(word(&mut line)?)?);
            let name = text.0.slice(text.range_of(line));
            (!line.is_empty()).then(|| symbols.push(Symbol::new(Offset(start), size, name, false)))
        })
    });
    (symbols, parsed.err().map(|why| format!("{}: {why}", path.display())))
}
