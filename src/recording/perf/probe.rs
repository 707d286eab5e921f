//! Tells from the first records of a perf.data whether it holds a trace that we decode.

use std::io::{self, Read};

use super::auxtrace::{CS_ETM, INTEL_PT};
use super::file::layout::{MAGIC, PIPE_HEADER_SIZE};
use super::records::kind;

/// perf describes a trace ahead of all else but events, features and IDs, which never take this much.
const MOST_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Intel PT or CoreSight.
    Trace,
    /// Samples alone, another kind of trace, or a form of the file that only perf reads.
    OtherPerfData,
    /// No perf.data, or one that ends or is damaged before it tells.
    Unknown,
}

impl Probe {
    /// Reads no further than it must, so a recording that is still being made does not hold it up.
    pub fn of(input: impl Read) -> Probe {
        read(&mut input.take(MOST_BYTES)).unwrap_or(Probe::Unknown)
    }
}

fn array<const N: usize>(input: &mut impl Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).ok().map(|()| bytes)
}

fn skip(input: &mut impl Read, count: u64) -> Option<()> {
    (io::copy(&mut input.take(count), &mut io::sink()).ok()? == count).then_some(())
}

fn read(input: &mut impl Read) -> Option<Probe> {
    match &array(input)? {
        b"2ELIFREP" | b"PERFFILE" => return Some(Probe::OtherPerfData),
        magic if magic[..] != MAGIC[..] => return None,
        _ => {}
    }
    let mut remaining = u64::MAX;
    if u64::from_le_bytes(array(input)?) != PIPE_HEADER_SIZE as u64 {
        skip(input, 24)?;
        let start = u64::from_le_bytes(array(input)?);
        remaining = Some(u64::from_le_bytes(array(input)?)).filter(|size| *size != 0).unwrap_or(remaining);
        skip(input, start.checked_sub(56)?)?;
    }
    while remaining != 0 {
        let (kind, _misc) = (u32::from_le_bytes(array(input)?), array::<2>(input)?);
        let mut size = u64::from(u16::from_le_bytes(array(input)?));
        let mut read = 8;
        match kind {
            kind::AUXTRACE_INFO => {
                let is_ours = matches!(u32::from_le_bytes(array(input)?), INTEL_PT | CS_ETM);
                return Some(if is_ours { Probe::Trace } else { Probe::OtherPerfData });
            }
            kind::SAMPLE | kind::FINISHED_INIT | kind::COMPRESSED | kind::COMPRESSED2 => break,
            // Its data follows it, and is not counted in its size.
            kind::TRACING_DATA => (size, read) = (size + u64::from(u32::from_le_bytes(array(input)?)), 12),
            _ if kind == kind::AUXTRACE || !kind::is_known(kind) => return None,
            _ => {}
        }
        skip(input, size.checked_sub(read)?)?;
        remaining = remaining.saturating_sub(size);
    }
    Some(Probe::OtherPerfData)
}
