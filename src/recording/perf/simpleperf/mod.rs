//! What Android's simpleperf adds to a perf.data: records and sections of its own, and compressed trace.

mod files;
mod trace;

pub use self::files::{RecordedFile, read_files};
pub(super) use self::trace::expand_buffers;
use super::records::events::EventTable;
use super::records::kind;
use crate::recording::io::cursor::ByteCursor;
use crate::recording::{Bytes, Header, feature, limits};

/// Reads simpleperf's own records. One that is too long for a header comes in SPLIT records.
#[derive(Default)]
pub struct OwnRecords {
    /// The parts so far.
    split: Vec<u8>,
}

impl OwnRecords {
    /// `None` if the record is damaged.
    pub fn take(&mut self, kind: u32, record: &[u8], header: &mut Header, events: &mut EventTable) -> Option<()> {
        let body = record.get(8..)?;
        match kind {
            // What does not fit is missed when the parts are joined.
            kind::SPLIT => self.split.extend(body.iter().take(limits::SPLIT_RECORD_BYTES - self.split.len())),
            kind::SPLIT_END => {
                let whole = Bytes::from(std::mem::take(&mut self.split));
                let mut input = ByteCursor(&whole);
                // The upper half of the size takes the place of `misc`.
                let (kind, upper, lower) = (input.u32()?, input.u16()?, input.u16()?);
                (usize::from(upper) << 16 | usize::from(lower) == whole.len()).then_some(())?;
                read(kind, whole.slice(8..usize::MAX), header, events)?;
            }
            _ => read(kind, body.to_vec().into(), header, events)?,
        }
        Some(())
    }
}

fn read(kind: u32, body: Bytes, header: &mut Header, events: &mut EventTable) -> Option<()> {
    let mut input = ByteCursor(&body);
    let mut counted = || input.u32().and_then(|len| input.take(len.into())).map(|data| body.slice(4..4 + data.len()));
    match kind {
        kind::KERNEL_SYMBOL => header.kallsyms = Some(counted()?),
        kind::SIMPLEPERF_TRACING_DATA => header.add_feature(feature::TRACING_DATA, counted()?, events).ok()?,
        // A CPU that comes online, or a new thread, gets events of its own.
        kind::EVENT_ID => {
            for _ in 0..input.u64()? {
                events.add_id(usize::try_from(input.u64()?).ok()?, input.u64()?)?;
            }
        }
        _ => {}
    }
    Some(())
}
