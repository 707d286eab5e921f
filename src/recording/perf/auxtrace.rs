//! perf's AUXTRACE_INFO and AUXTRACE records, and the choice of the code that makes a [`Trace`] of them.

use unspool_flow::Ticks;

use super::records::events::{some_cpu, some_tid};
use crate::recording::error::DamageLog;
use crate::recording::io::cursor::{ByteCursor, Words};
use crate::recording::{Bytes, Error, Event, Header, Sideband, Trace, coresight, pt};

/// `PERF_AUXTRACE_*`.
pub const INTEL_PT: u32 = 1;
pub const CS_ETM: u32 = 3;

/// An AUXTRACE_INFO record.
pub struct AuxInfo {
    pub kind: u32,
    /// What follows the type: its meaning depends on the hardware.
    pub private: Bytes,
    pub file_offset: u64,
}

impl AuxInfo {
    pub fn parse(record: Bytes, file_offset: u64) -> Option<AuxInfo> {
        Some(AuxInfo { kind: ByteCursor::at(&record, 8).u32()?, private: record.slice(16..usize::MAX), file_offset })
    }

    pub fn words(&self) -> Words<'_> {
        Words::new(&self.private)
    }
}

/// An AUXTRACE record: what perf copied out of a ring buffer at one time.
#[derive(Clone)]
pub struct AuxBuffer {
    /// Padded with zeros to a multiple of eight bytes, unless the file was cut. Never empty.
    pub bytes: Bytes,
    /// Of the first byte, in the file.
    pub file_offset: u64,
    /// Of the first byte, as AUX records count.
    pub offset: u64,
    pub reference: Ticks,
    /// `idx`: the number of the ring buffer.
    pub ring: u32,
    pub tid: Option<i32>,
    pub cpu: Option<u32>,
}

impl AuxBuffer {
    pub fn parse(record: &[u8], bytes: Bytes, file_offset: u64) -> Option<AuxBuffer> {
        let mut input = ByteCursor::at(record, 16);
        let (offset, reference, ring) = (input.u64()?, Ticks(input.u64()?), input.u32()?);
        let (tid, cpu) = (some_tid(input.i32()?), some_cpu(input.u32()?));
        Some(AuxBuffer { bytes, file_offset, offset, reference, ring, tid, cpu })
    }
}

/// All that a perf.data holds about its trace.
pub struct AuxData<'a> {
    /// `None` if the record is lost.
    pub info: Option<AuxInfo>,
    /// In the order of the file.
    pub buffers: Vec<AuxBuffer>,
    pub events: &'a [Event],
    pub header: &'a Header,
    pub sideband: &'a Sideband,
}

impl AuxData<'_> {
    pub fn into_trace(self, log: &mut DamageLog) -> Result<Option<Trace>, Error> {
        if self.info.as_ref().is_some_and(|info| info.kind == CS_ETM) {
            return coresight::trace(self, log);
        }
        Ok(self.into_other_trace(log))
    }

    fn into_other_trace(self, log: &mut DamageLog) -> Option<Trace> {
        let first_offset = self.buffers.first().map(|buffer| buffer.file_offset);
        match self.info.as_ref().map(|info| info.kind) {
            Some(INTEL_PT) => Some(pt::trace(self, log)),
            Some(kind @ 2..=8) => {
                let lost = format!("trace of AUXTRACE type {kind} is skipped");
                log.report_with_remedy(first_offset?, lost, "only Intel PT and CoreSight are decoded: use perf for it");
                None
            }
            _ if pt::recognises(&self) => Some(pt::trace(self, log)),
            _ => {
                log.report(first_offset?, "the trace is lost, since no intact AUXTRACE_INFO record describes it");
                None
            }
        }
    }
}
